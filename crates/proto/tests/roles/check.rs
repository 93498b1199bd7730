//! Check probes: what they must find, and when they must stay quiet. In a line, `F` is a FALCON node
//! and `p` a plain router.

mod network;

use std::num::NonZeroU32;
use std::ops::Range;
use std::time::Duration;

use falcon_proto::{Doubt, PathReport, Receiver, Source, Stretch, source};
use falcon_wire::Fields;

use self::network::{Curve, Network, Sensor, line};
use crate::path::receiver_config;

type Reports = [(f64, PathReport)];

const FULL: Curve = |_| 110.0;
const FULL_FROM_2_TO_40: Curve = |now| if (2.0..40.0).contains(&now) { 110.0 } else { 0.0 };
/// As under loss-based TCP.
const SAWTOOTH: Curve = |now| 60.0 + 50.0 * (now / 3.0).fract();

#[track_caller]
fn assert_during(reports: &Reports, seconds: Range<f64>, holds: impl Fn(&PathReport) -> bool) {
    let within = || reports.iter().filter(|(now, _)| seconds.contains(now));
    assert!(within().count() > 0);
    if let Some((now, report)) = within().find(|(_, report)| !holds(report)) {
        panic!("at {now:.3} s: {:?} in all, {:?}", report.total_queue_delay(), report.check);
    }
}

fn is_near(delay: Option<Duration>, millis: f64) -> bool {
    delay.is_some_and(|delay| (delay.as_secs_f64() * 1e3 - millis).abs() <= 1.0 + millis / 100.0)
}

/// The nodes at its ends, with 0 for a host.
fn ends(stretch: Stretch) -> [u16; 2] {
    [stretch.from, stretch.to].map(|end| end.map_or(0, |hop| hop.node.0))
}

fn is_placed(report: &PathReport, millis: f64, between: [u16; 2]) -> bool {
    report.check.explains_path == Some(false)
        && is_near(report.check.unexplained_delay, millis)
        && report.check.stretch.map(ends) == Some(between)
}

fn is_clear(report: &PathReport) -> bool {
    report.check.explains_path == Some(true)
        && report.check.unexplained_delay == Some(Duration::ZERO)
}

fn is_quiet(report: &PathReport) -> bool {
    report.check.explains_path != Some(false)
}

fn gives_no_all_clear(report: &PathReport) -> bool {
    report.check.explains_path != Some(true) && !is_near(report.total_queue_delay(), 0.0)
}

fn is_in_doubt(report: &PathReport, between: [u16; 2], at_least: u64) -> bool {
    matches!(report.check.doubt, Some(Doubt::StandingQueue { stretch, at_most })
        if ends(stretch) == between && at_most > Duration::from_millis(at_least))
}

fn with_plain_bottleneck(forward: Curve, has_priority: bool) -> Network {
    let mut network = line("FpF");
    network.routers[1].forward = forward;
    network.routers[1].has_priority = has_priority;
    network
}

fn agreeing_clocks(mut network: Network) -> Network {
    network.routers.iter_mut().for_each(|router| router.clock = |_| 0.3);
    network
}

#[test]
fn an_idle_path_is_explained_by_few_check_probes() {
    let mut network = agreeing_clocks(line("FpF"));
    let reports = network.run(20.0);
    assert_during(&reports, 0.4..20.0, is_clear);
    assert_during(&reports, 0.4..20.0, |report| report.total_queue_delay() == Some(Duration::ZERO));
    assert_eq!(reports[0].1.total_queue_delay(), None, "nothing is known of the plain router yet");
    assert!((78..=92).contains(&network.checks), "{}", network.checks);
    assert!(reports.iter().map(|(_, report)| report.sequence).eq(1..=reports.len() as u32));
}

#[test]
fn a_queue_on_a_plain_router_is_placed_from_the_start_if_probes_have_priority() {
    let mut network = with_plain_bottleneck(FULL, true);
    let reports = network.run(20.0);
    assert_during(&reports, 0.0..20.0, gives_no_all_clear);
    assert_during(&reports, 0.4..20.0, |report| is_placed(report, 110.0, [1, 3]));
    assert_during(&reports, 0.4..20.0, |report| is_near(report.total_queue_delay(), 110.0));
    assert_during(&reports, 0.0..20.0, |report| report.rtt < Duration::from_millis(40));
    assert_eq!(network.timeouts, 0);
}

#[test]
fn a_queue_that_comes_and_goes_is_placed_while_it_stands() {
    for has_priority in [true, false] {
        let reports =
            agreeing_clocks(with_plain_bottleneck(FULL_FROM_2_TO_40, has_priority)).run(45.0);
        assert_during(&reports, 0.4..2.0, is_clear);
        assert_during(&reports, 2.8..40.0, |report| is_placed(report, 110.0, [1, 3]));
        assert_during(&reports, 2.8..40.0, |report| is_near(report.total_queue_delay(), 110.0));
        assert_during(&reports, 2.8..40.0, |report| is_near(Some(report.baseline_rtt), 32.0));
        assert_during(&reports, 40.6..45.0, is_clear);
    }
}

#[test]
fn between_unrelated_clocks_such_a_queue_is_a_lower_bound() {
    let reports = with_plain_bottleneck(FULL_FROM_2_TO_40, false).run(5.0);
    assert_during(&reports, 2.8..5.0, |report| {
        is_placed(report, 110.0, [1, 3]) && is_in_doubt(report, [1, 3], 110)
    });
}

#[test]
fn the_first_and_the_last_stretch_end_at_a_host() {
    for (kinds, place, between) in [("pFF", 0, [0, 2]), ("FFp", 2, [2, 0]), ("ppp", 1, [0, 0])] {
        let mut network = line(kinds);
        network.routers[place].forward = FULL;
        assert_during(&network.run(2.0), 0.4..2.0, |report| is_placed(report, 110.0, between));
    }
}

#[test]
fn a_hop_that_reads_too_little_or_nothing_has_its_delay_placed() {
    let readings: [(Sensor, f64); 2] = [(|_| None, 110.0), (|_| Some(10.0), 100.0)];
    for (reports, unexplained) in readings {
        let mut network = line("FFF");
        network.routers[0].forward = |_| 20.0;
        network.routers[1].forward = FULL;
        network.routers[1].reports = reports;
        assert_during(&network.run(2.0), 0.5..2.0, |report| {
            is_placed(report, unexplained, [2, 3]) && is_near(report.total_queue_delay(), 130.0)
        });
    }
}

#[test]
fn an_unavailable_reading_has_no_sum_until_it_has_been_measured() {
    let mut network = agreeing_clocks(line("FF"));
    network.routers[0].reports = |_| None;
    network.routers[0].forward = |_| 1.2;
    network.routers[0].jitter = 0.0;
    let reports = network.run(2.0);
    assert_eq!(reports[0].1.total_queue_delay(), None);
    assert_during(&reports, 0.4..2.0, |report| {
        report.total_queue_delay().is_some_and(|delay| (1100..1300).contains(&delay.as_micros()))
    });
}

#[test]
fn an_aggregate_is_checked_from_end_to_end() {
    let mut network = line("pFF");
    let mut config = source::Config::default();
    config.aggregate = true;
    network.source = Source::new(config, [7; 32]);
    network.routers[0].forward = FULL_FROM_2_TO_40;
    network.routers[1].forward = |_| 20.0;
    let reports = network.run(4.0);
    assert_during(&reports, 0.5..2.0, |report| is_clear(report) && report.hops.is_empty());
    assert_during(&reports, 2.8..4.0, |report| is_placed(report, 110.0, [0, 0]));
}

#[test]
fn every_length_of_path_is_checked_and_up_to_12_nodes_by_stretch() {
    for nodes in 1..=30 {
        let mut network = line(&"F".repeat(nodes));
        let mut config = source::Config::default();
        config.fields = Fields::FORWARD_QUEUE | Fields::FLOW_CONTROL | Fields::DIAGNOSTICS;
        network.source = Source::new(config, [7; 32]);
        network.routers.iter_mut().for_each(|router| router.link = |_| 0.1);
        network.routers[0].forward = FULL;
        network.routers[0].reports = |_| Some(0.0);
        assert_during(&network.run(0.6), 0.5..0.6, |report| {
            is_placed(report, 110.0, [1, if nodes > 1 { 2 } else { 0 }])
                || nodes > 12 && is_placed(report, 110.0, [0, 0])
        });
    }
}

#[test]
fn a_queue_that_was_never_seen_empty_gets_no_all_clear() {
    for forward in [FULL, SAWTOOTH] {
        let reports = with_plain_bottleneck(forward, false).run(30.0);
        assert_during(&reports, 0.0..30.0, |report| report.total_queue_delay().is_none());
        assert_during(&reports, 1.0..30.0, |report| is_in_doubt(report, [1, 3], 75));
    }
}

#[test]
fn it_is_estimated_if_the_clocks_seem_to_agree() {
    let reports = agreeing_clocks(with_plain_bottleneck(FULL, false)).run(30.0);
    assert_during(&reports, 0.0..30.0, gives_no_all_clear);
    assert_during(&reports, 0.9..30.0, |report| {
        is_placed(report, 110.0, [1, 3]) && report.check.is_estimate
    });

    let mut steady = agreeing_clocks(with_plain_bottleneck(FULL, false));
    steady.routers[1].jitter = 0.0;
    assert_during(&steady.run(10.0), 0.0..10.0, |it| is_quiet(it) && gives_no_all_clear(it));
}

#[test]
fn a_queue_as_steady_as_a_cable_gets_no_all_clear() {
    // Between unrelated clocks; and between agreeing ones, where it is short beside the link's delay.
    let unrelated = with_plain_bottleneck(FULL, false);
    let mut agreeing = agreeing_clocks(with_plain_bottleneck(|_| 12.0, false));
    agreeing.routers[1].link = |_| 30.0;
    for (mut network, queue) in [(unrelated, 110), (agreeing, 12)] {
        network.routers[1].jitter = 0.0;
        let reports = network.run(10.0);
        assert_during(&reports, 0.0..10.0, gives_no_all_clear);
        assert_during(&reports, 1.0..10.0, |report| is_in_doubt(report, [1, 3], queue));
    }
}

#[test]
fn clocks_agree_despite_ntps_error_and_a_missing_tai_offset() {
    let clocks: [Curve; 4] = [|_| 2.0, |_| -2.0, |_| 37_001.0, |_| -37_000.0];
    for clock in clocks {
        let mut network = agreeing_clocks(line("FpF"));
        network.routers[2].clock = clock;
        assert_during(&network.run(2.0), 0.4..2.0, is_clear);
    }
}

fn with_port_filter(kinds: &str, router: usize, queue: Curve) -> Network {
    let mut network = agreeing_clocks(line(kinds));
    network.receiver_clock = |_| 0.0;
    network.routers[router].by_port = Some(queue);
    network.flows = Some(|_| Some(1));
    network
}

#[test]
fn a_queue_that_a_plain_router_picks_by_port_is_placed() {
    for (kinds, router, between) in [("FpF", 1, [1, 3]), ("Fp", 1, [1, 0]), ("pFpF", 2, [0, 4])] {
        let reports = with_port_filter(kinds, router, FULL).run(5.0);
        assert_during(&reports, 0.0..5.0, gives_no_all_clear);
        assert_during(&reports, 1.2..5.0, |report| is_placed(report, 110.0, between));
    }
    let reports = with_port_filter("FpF", 1, FULL_FROM_2_TO_40).run(45.0);
    assert_during(&reports, 0.4..2.0, is_clear);
    assert_during(&reports, 2.8..40.0, |report| is_placed(report, 110.0, [1, 3]));
    assert_during(&reports, 41.0..45.0, is_clear);
}

#[test]
fn a_flow_that_was_always_slower_by_the_same_time_may_be_on_a_longer_route() {
    let mut network = with_port_filter("FpF", 1, |_| 20.0);
    network.routers[1].jitter = 0.0;
    let reports = network.run(5.0);
    assert_during(&reports, 0.0..5.0, |report| is_quiet(report) && gives_no_all_clear(report));
    assert_during(&reports, 1.0..5.0, |report| is_in_doubt(report, [1, 3], 19));
}

#[test]
fn a_queue_that_the_flow_passes_by_or_that_a_node_reads_is_not_blamed() {
    let mut passed = with_port_filter("FpF", 1, |_| 0.0);
    passed.routers[1].forward = FULL;
    assert_during(&passed.run(5.0), 1.0..5.0, is_clear);
    assert_during(&with_port_filter("FpF", 0, FULL).run(5.0), 1.0..5.0, is_clear);
}

#[test]
fn a_queue_that_only_ordinary_probes_meet_makes_no_queue_of_a_delay_line() {
    for other_class in [FULL, SAWTOOTH] {
        let mut network = agreeing_clocks(line("FF"));
        network.routers[0].link = |_| 0.5;
        network.routers[0].one_way = 12.0;
        network.routers[0].other_class = other_class;
        assert_during(&network.run(10.0), 1.0..10.0, is_clear);
    }
}

#[test]
fn lost_bare_probes_are_no_all_clear_until_the_flow_ends() {
    let mut network = with_port_filter("FpF", 1, |_| 0.1);
    network.routers[1].loss = 1.0;
    network.flows = Some(|now| Some((now < 5.0).into()));
    let reports = network.run(7.0);
    assert_during(&reports, 0.0..5.0, |report| report.check.explains_path.is_none());
    assert_during(&reports, 3.0..5.0, |it| matches!(it.check.doubt, Some(Doubt::Loss { .. })));
    assert_during(&reports, 5.5..7.0, is_clear);
}

#[test]
fn bare_probes_go_only_beside_traffic() {
    let count = |flows| {
        let mut network = with_port_filter("FFF", 1, |_| 0.0);
        network.flows = Some(flows);
        assert_during(&network.run(5.0), 0.6..5.0, is_clear);
        (network.bare_probes, network.checks)
    };
    assert_eq!(count(|_| Some(0)).0, 0);
    let (bare_probes, checks) = count(|_| Some(1));
    assert_eq!(bare_probes, checks - 1);
}

#[test]
fn there_is_no_all_clear_while_the_flows_are_unknown() {
    let mut network = with_port_filter("FFF", 1, |_| 0.0);
    network.flows = Some(|now| (now > 3.0).then_some(0));
    let reports = network.run(5.0);
    assert_during(&reports, 0.0..3.0, |report| report.check.explains_path.is_none());
    assert_during(&reports, 3.5..5.0, is_clear);
}

/// Router 1 reports no queue, though it has one for the last of five flows.
fn with_one_flow_queued(queues_by_flow: bool) -> Vec<(f64, PathReport)> {
    let mut network = with_port_filter("FFF", 1, FULL);
    let mut config = *network.source.config();
    config.fields = config.fields | Fields::DIAGNOSTICS;
    network.source = Source::new(config, [7; 32]);
    network.routers[1].reports = |_| Some(0.0);
    network.routers[1].queues_by_flow = queues_by_flow;
    network.flows = Some(|_| Some(5));
    network.run(8.0)
}

#[test]
fn one_queued_flow_among_others_is_found_before_any_all_clear() {
    let reports = with_one_flow_queued(false);
    assert_during(&reports, 0.0..8.0, |report| report.check.explains_path != Some(true));
    assert_during(&reports, 4.0..8.0, |report| is_placed(report, 110.0, [0, 0]));
}

#[test]
fn a_flow_that_waits_in_its_own_queue_under_flow_queuing_holds_up_no_other() {
    assert_during(&with_one_flow_queued(true), 3.0..8.0, is_clear);
}

#[test]
fn the_doubt_ends_once_the_queue_has_drained() {
    let network = with_plain_bottleneck(|now| if now < 3.0 { 110.0 } else { 0.0 }, false);
    assert_during(&agreeing_clocks(network).run(8.0), 5.5..8.0, is_clear);
}

#[test]
fn lost_check_probes_are_no_timeouts_and_no_all_clear() {
    for loss in [0.65, 1.0] {
        let mut network = with_plain_bottleneck(|_| 0.1, true);
        network.routers[1].loss = loss;
        let reports = network.run(10.0);
        assert_during(&reports, 3.0..10.0, |report| {
            report.check.explains_path.is_none()
                && matches!(report.check.doubt, Some(Doubt::Loss { .. }))
        });
        assert_eq!(network.timeouts, 0);
    }
}

#[test]
fn loss_that_a_node_reports_is_explained() {
    let mut network = line("FFF");
    network.routers[1].forward = |_| 0.1;
    network.routers[1].loss = 0.5;
    network.routers[1].reports_loss = true;
    assert_during(&network.run(10.0), 2.0..10.0, is_clear);
}

#[test]
fn a_class_that_is_routed_another_way_is_not_vouched_for() {
    let mut network = line("FFF");
    network.detour = Some(line("FpF").routers);
    let reports = network.run(3.0);
    assert_during(&reports, 0.3..3.0, |report| {
        report.check.doubt == Some(Doubt::OtherPath) && report.total_queue_delay().is_none()
    });
    assert_during(&reports, 0.0..3.0, |report| !report.is_new_path);
}

#[test]
fn queues_that_are_read_are_explained_however_they_change() {
    let square: Curve = |now| if (now * 3.3).fract() < 0.5 { 80.0 } else { 0.0 };
    let bursts: Curve = |now| (30.0 - 1000.0 * (now % 0.173)).max(0.0);
    for forward in [FULL, SAWTOOTH, square, bursts] {
        for has_priority in [true, false] {
            let mut network = agreeing_clocks(line("FFF"));
            network.routers[1].forward = forward;
            network.routers[1].has_priority = has_priority;
            network.routers[1].reports = |delay| Some(0.87 * delay);
            network.uplink = |_| 15.0;
            let reports = network.run(30.0);
            assert_during(&reports, 0.0..30.0, is_quiet);
            let clear = reports.iter().filter(|(_, report)| is_clear(report)).count();
            assert!(clear * 100 > reports.len() * 95, "{clear} of {}", reports.len());
        }
    }
}

#[test]
fn drift_steps_and_reverse_queues_are_never_blamed() {
    let drifting: [Curve; 2] = [|now| 0.1 * now, |now| -0.1 * now];
    let corrected: [Curve; 3] = [
        |now| 0.5 * now.min(60.0),
        |now| if now < 45.0 { 0.0 } else { 300.0 },
        |now| if now < 45.0 { 0.0 } else { -300.0 },
    ];
    let quiet_run = |clock, reverse| {
        let mut network = agreeing_clocks(line("FpF"));
        network.interval = Duration::from_millis(50);
        network.routers[2].clock = clock;
        network.routers[1].reverse = reverse;
        let reports = network.run(120.0);
        assert_during(&reports, 0.0..120.0, is_quiet);
        reports
    };
    for clock in drifting.into_iter().chain(corrected) {
        for reverse in [|_| 0.0, FULL, FULL_FROM_2_TO_40, SAWTOOTH] {
            assert_during(&quiet_run(clock, reverse), 119.0..120.0, is_clear);
        }
    }
    // As Reno fills a buffer at 1 Gb/s, which is hardly faster than clocks drift.
    for clock in drifting {
        quiet_run(clock, |now| 0.25 * (now % 100.0));
    }
}

#[test]
fn drift_does_not_wear_a_standing_queue_away() {
    let clocks: [Curve; 2] = [|now| 0.09 * now, |now| -0.09 * now];
    for clock in clocks {
        let mut network = with_plain_bottleneck(|now| if now < 3.0 { 0.0 } else { 30.0 }, false);
        network.interval = Duration::from_millis(100);
        network.noise = 0.005;
        network.routers[2].clock = clock;
        assert_during(&network.run(900.0), 6.0..900.0, |report| is_placed(report, 30.0, [1, 3]));
    }
}

#[test]
fn a_node_with_a_wild_clock_and_wild_readings_cannot_make_up_more_than_the_rtt() {
    let mut network = line("FFF");
    network.routers[1].clock = |now| 40.0 * (1e4 * now).sin();
    network.routers[0].reports = |_| Some(1e12);
    let reports = network.run(30.0);
    assert_during(&reports, 0.0..30.0, |report| {
        report.check.unexplained_delay < Some(Duration::from_millis(40))
    });
}

#[test]
fn scheduling_noise_is_not_blamed() {
    let mut network = agreeing_clocks(line("FpF"));
    network.noise = 0.3;
    let reports = network.run(120.0);
    assert_during(&reports, 0.0..120.0, is_quiet);
    let clear = reports.iter().filter(|(_, report)| is_clear(report)).count();
    assert!(clear * 100 > reports.len() * 98, "{clear} of {}", reports.len());
}

#[test]
fn a_longer_path_is_no_queue_whether_or_not_its_hops_change() {
    let ids: [fn(f64) -> u16; 2] = [|now| if now < 3.1 { 2 } else { 9 }, |_| 0];
    for id in ids {
        let mut network = agreeing_clocks(line("FFF"));
        network.routers[1].id = id;
        network.routers[1].link = |now| if now < 3.0 { 5.0 } else { 45.0 };
        let reports = network.run(10.0);
        assert_during(&reports, 0.0..10.0, is_quiet);
        assert_during(&reports, 7.0..10.0, is_clear);
    }
}

#[test]
fn checks_back_off_from_silence_a_blocked_class_and_the_receivers_limit() {
    let mut silent = line("F");
    silent.receiver = Receiver::new(falcon_proto::receiver::Config::new(Vec::new()));
    assert_eq!((silent.run(10.0).len(), silent.checks), (0, 1));

    let mut blocked = with_plain_bottleneck(FULL, true);
    blocked.routers[1].loss = 1.0;
    blocked.run(60.0);
    assert!((45..=55).contains(&blocked.checks), "{}", blocked.checks);

    let mut limited = line("F");
    let mut config = receiver_config();
    config.source_rate = NonZeroU32::new(1);
    limited.receiver = Receiver::new(config);
    let reports = limited.run(20.0);
    assert_eq!((reports[0].1.sequence, limited.checks), (1, 1));
}
