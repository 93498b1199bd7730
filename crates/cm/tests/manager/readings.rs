//! Probes, grouping by bottleneck, and what the `falcon` controller does when readings come and go.

use std::collections::VecDeque;
use std::time::Duration;

use falcon_cm::controller::Regime;
use falcon_cm::{Event, Feedback, LossMode, StreamId};
use falcon_proto::{HopReport, PathReport};
use falcon_wire::path_record::Hop;
use falcon_wire::{InterfaceId, NodeId, Reading, Utilization};

use crate::link::{Bench, MTU, RTT, config, info, ms};

/// The nodes of a path, each with the bytes in its queue. All links have 80 Mb/s, and are full if they
/// have a queue.
type Path<'a> = &'a [(u16, u32)];

fn bench() -> Bench {
    let mut config = config("falcon");
    config.has_prober = true;
    Bench::new(config)
}

fn report(bench: &Bench, path: Path<'_>) -> PathReport {
    let now = bench.now.as_nanos();
    let hop = |(&(node, depth), distance): (&(u16, u32), u8)| {
        let mut reading = Reading::default();
        let load = if depth > 0 { 1.0 } else { 0.1 };
        reading.depth = Some(depth);
        reading.queue_id = Some((node / CLASS).into());
        reading.capacity_kbps = Some(80_000);
        reading.delay = Some(Duration::from_nanos(100 * u64::from(depth)));
        reading.utilization = Some(Utilization::of_fraction(load));
        reading.timestamp_ns = Some(now as u32);
        reading.link_sent = Some((now as f64 * load / 100.0) as u64 as u32);
        let ingress = InterfaceId(1);
        let egress = InterfaceId(2);
        HopReport::new(Hop { distance, node: NodeId(node % CLASS), ingress, egress }, reading)
    };
    let mut report = PathReport::default();
    report.rtt = RTT;
    report.baseline_rtt = RTT;
    report.hops = path.iter().zip(1..).map(hop).collect();
    report
}

/// Each stream sends at its rate, reports it all as received an RTT later, and has its probes answered at once if it
/// has a path. Gives the probes of each.
fn drive(bench: &mut Bench, millis: u32, streams: &[(StreamId, Path<'_>)]) -> Vec<u32> {
    drive_at(bench, millis, streams, [RTT; 2])
}

/// The same, where the first stream and the others report these RTTs.
fn drive_at(
    bench: &mut Bench,
    millis: u32,
    streams: &[(StreamId, Path<'_>)],
    rtts: [Duration; 2],
) -> Vec<u32> {
    let mut probes = vec![0; streams.len()];
    let mut flying = VecDeque::new();
    for _ in 0..millis {
        for &(stream, _) in streams {
            let rate = bench.cm.allowance(bench.now, stream).unwrap().rate;
            let bytes = rate.map_or(MTU, |rate| (rate / 8000).max(1) as u32);
            bench.cm.notify(bench.now, stream, bytes).unwrap();
            let rtt = rtts[usize::from(stream != streams[0].0)];
            flying.push_back((stream, Feedback::received(bytes, Some(rtt))));
        }
        let landed = flying.len().saturating_sub(RTT.as_millis() as usize * streams.len());
        flying.drain(..landed).for_each(|(stream, feedback)| bench.update(stream, feedback));
        for event in bench.pass(ms(1)) {
            let Event::Probe { stream } = event else { continue };
            let index = streams.iter().position(|known| known.0 == stream).unwrap();
            probes[index] += 1;
            if !streams[index].1.is_empty() {
                bench
                    .cm
                    .stream_report(bench.now, stream, &report(bench, streams[index].1))
                    .unwrap();
            }
        }
    }
    flying.into_iter().for_each(|(stream, feedback)| bench.update(stream, feedback));
    probes
}

fn share(bench: &Bench, [one, other]: [StreamId; 2]) -> bool {
    bench.cm.get_macroflow(one).unwrap() == bench.cm.get_macroflow(other).unwrap()
}

const SHORT: u32 = 2000;
/// Added to a node of a [`Path`], it stands for another class of that node's interface.
const CLASS: u16 = 100;

#[test]
fn two_classes_of_one_interface_are_two_bottlenecks_whatever_the_destinations() {
    for other_host in [1, 2] {
        let mut bench = bench();
        let both @ [one, other] = [bench.open(1), bench.open(other_host)];
        drive(&mut bench, 1000, &[(one, &[(1, SHORT)]), (other, &[(1 + CLASS, SHORT)])]);
        assert!(!share(&bench, both));
        drive(&mut bench, 1000, &[(one, &[(1, SHORT)]), (other, &[(1, SHORT)])]);
        assert!(share(&bench, both));
    }
}

#[test]
fn two_destinations_share_while_one_link_holds_both_back() {
    let mut bench = bench();
    let both @ [one, other] = [bench.open(1), bench.open(2)];
    assert!(!share(&bench, both));
    let common = [(one, &[(1, SHORT), (2, 0)][..]), (other, &[(1, SHORT), (3, 0)])];
    drive(&mut bench, 1000, &common);
    assert!(share(&bench, both));
    drive(&mut bench, 1000, &[common[0], (other, &[(1, 0), (3, SHORT)])]);
    assert!(!share(&bench, both));
    drive(&mut bench, 1000, &common);
    assert!(share(&bench, both));
    drive(&mut bench, 2000, &[(one, &[(1, 0), (2, 0)]), (other, &[(1, 0), (3, 0)])]);
    assert!(!share(&bench, both));
}

#[test]
fn an_outdated_report_changes_nothing() {
    let mut bench = bench();
    let stream = bench.open(1);
    drive(&mut bench, 1000, &[(stream, &[(1, SHORT), (2, 0)])]);
    let state = |bench: &Bench| {
        let path = bench.cm.query_path(bench.now, stream).unwrap().unwrap().0.clone();
        (bench.cm.get_macroflow(stream).unwrap(), bench.status(stream).estimate, path)
    };
    let before = state(&bench);
    let mut old_path = report(&bench, &[(1, 5_000_000), (3, 5_000_000)]);
    old_path.is_outdated = true;
    bench.cm.stream_report(bench.now, stream, &old_path).unwrap();
    bench.cm.path_report(bench.now, before.0, &old_path).unwrap();
    assert_eq!(state(&bench), before);

    old_path.is_outdated = false;
    bench.cm.path_report(bench.now, before.0, &old_path).unwrap();
    assert_ne!(bench.status(stream).estimate, before.1);
}

#[test]
fn a_path_with_loss_or_delay_that_no_reading_explains_leaves_its_group_for_a_while() {
    let lossy = Feedback::new(0, 0, LossMode::LOSS_FEEDBACK, None);
    for is_lossy in [true, false] {
        let mut bench = bench();
        let both @ [one, other] = [bench.open(1), bench.open(2)];
        let common = [(one, &[(1, SHORT), (2, 0)][..]), (other, &[(1, SHORT), (3, 0)])];
        drive(&mut bench, 1000, &common);
        assert!(share(&bench, both));
        if is_lossy {
            bench.update(other, lossy);
            drive(&mut bench, 100, &common);
        } else {
            drive_at(&mut bench, 1000, &common, [RTT, 3 * RTT]);
        }
        assert!(!share(&bench, both));
        drive(&mut bench, 5000, &common);
        assert!(!share(&bench, both));
        drive(&mut bench, 7000, &common);
        assert!(share(&bench, both));

        drive(&mut bench, 20, &[(one, &[(1, 50_000), (2, 0)]), (other, &[(1, 50_000), (3, 0)])]);
        bench.update(other, lossy);
        drive(&mut bench, 500, &common);
        assert!(share(&bench, both), "the common queue explains that loss");
        drive(&mut bench, 1000, &common);
        bench.update(other, lossy);
        assert!(!share(&bench, both), "without waiting for a report");
    }
}

#[test]
fn losses_on_one_path_of_a_group_convict_no_stream_of_another() {
    let mut bench = bench();
    let both @ [one, other] = [bench.open(1), bench.open(2)];
    let common = [(one, &[(1, 30_000), (2, 0)][..]), (other, &[(1, 30_000), (3, 0)])];
    drive(&mut bench, 1000, &common);
    for _ in 0..100 {
        drive(&mut bench, 50, &common);
        bench.update(other, Feedback::new(0, 0, LossMode::LOSS_FEEDBACK, None));
    }
    assert!(share(&bench, both));
    bench.cm.close(bench.now, one).unwrap();
    assert_eq!(bench.status(other).destination, info(2).destination);
}

#[test]
fn one_destination_over_two_paths_does_not_share_unless_their_common_link_is_full() {
    let mut bench = bench();
    let both @ [one, other] = [bench.open(1), bench.open(1)];
    assert!(share(&bench, both));
    drive(&mut bench, 1000, &[(one, &[(1, 0), (2, SHORT)]), (other, &[(1, 0), (3, SHORT)])]);
    assert!(!share(&bench, both));
    drive(&mut bench, 1000, &[(one, &[(1, SHORT), (2, 0)]), (other, &[(1, SHORT), (3, 0)])]);
    assert!(share(&bench, both));
}

#[test]
fn an_explicit_macroflow_overrides_the_measured_one() {
    let mut bench = bench();
    let [together, with, apart] = [1, 2, 3].map(|host| bench.open(host));
    let chosen = bench.cm.set_macroflow(bench.now, None, together).unwrap();
    bench.cm.set_macroflow(bench.now, Some(chosen), with).unwrap();
    let first = &[(1, SHORT)][..];
    let second = &[(2, SHORT)][..];
    let probes = drive(&mut bench, 1000, &[(together, first), (with, second), (apart, first)]);
    assert!(share(&bench, [together, with]) && !share(&bench, [together, apart]));
    assert!(probes.iter().all(|&count| count > 10), "{probes:?}");
}

#[test]
fn a_path_has_one_stream_of_probes_and_only_while_there_is_traffic() {
    let probes = |count| {
        let mut bench = bench();
        let streams: Vec<_> = (0..count).map(|_| (bench.open(1), &[(1, 0)][..])).collect();
        assert_eq!(bench.pass(ms(1000)), []);
        drive(&mut bench, 300, &streams);
        let probes = drive(&mut bench, 1000, &streams);
        bench.pass(ms(1000));
        assert_eq!(bench.pass(ms(60_000)), []);
        probes
    };
    let alone = probes(1)[0];
    let many = probes(8);
    assert!((50..=400).contains(&alone), "{alone}");
    assert!(many.iter().sum::<u32>() < alone * 5 / 4 && !many.contains(&0), "{alone}, {many:?}");
}

#[test]
fn without_a_prober_or_under_another_controller_there_are_no_probes() {
    let mut cubic = config("cubic");
    cubic.has_prober = true;
    for config in [cubic, config("falcon")] {
        let mut bench = Bench::new(config);
        let stream = bench.open(1);
        assert_eq!(drive(&mut bench, 100, &[(stream, &[])]), [0]);
    }
}

#[test]
fn a_stream_that_is_not_probed_asks_for_no_probe_and_leaves_its_turns_to_its_sibling() {
    let mut bench = bench();
    let streams = [(); 2].map(|()| (bench.open(1), &[(1, 0)][..]));
    assert!(!drive(&mut bench, 300, &streams).contains(&0));
    bench.cm.set_probed(streams[0].0, false).unwrap();
    let probes = drive(&mut bench, 1000, &streams);
    assert!(probes[0] == 0 && probes[1] >= 50, "{probes:?}");
    bench.cm.set_probed(streams[1].0, false).unwrap();
    assert_eq!(drive(&mut bench, 1000, &streams), [0, 0]);
    bench.cm.set_probed(streams[0].0, true).unwrap();
    let probes = drive(&mut bench, 1000, &streams);
    assert!(probes[0] >= 50 && probes[1] == 0, "{probes:?}");
}

#[test]
fn it_is_cubic_while_readings_are_stale_and_returns_with_them() {
    let mut bench = bench();
    let stream = bench.open(1);
    let mut after = |millis, path| {
        let probes = drive(&mut bench, millis, &[(stream, path)])[0];
        (bench.cm.allowance(bench.now, stream).unwrap(), probes)
    };
    assert_eq!(after(100, &[]).0.regime, Regime::Blind);
    let (guided, _) = after(1000, &[(1, 0)]);
    assert_eq!(guided.regime, Regime::Guided);
    let (stale, _) = after(100, &[]);
    assert_eq!(stale.regime, Regime::Blind);
    assert!(stale.rate.unwrap() > guided.rate.unwrap() / 2, "{guided:?}, {stale:?}");
    after(2000, &[]);
    assert!(after(2000, &[]).1 <= 9);
    assert_eq!(after(300, &[(1, 0)]).0.regime, Regime::Guided);
}

#[test]
fn a_stream_that_waits_on_a_failed_path_keeps_probing_ever_more_rarely() {
    let mut bench = bench();
    let stream = bench.open(1);
    drive(&mut bench, 1000, &[(stream, &[(1, SHORT)])]);
    drive(&mut bench, 100, &[(stream, &[])]);
    // Its window is full, so nothing earns a probe.
    bench.cm.notify(bench.now, stream, 1 << 20).unwrap();
    (0..100).for_each(|_| bench.cm.request(bench.now, stream, 1).unwrap());
    let mut probes_in = |millis| {
        let mut probes = 0;
        for _ in 0..millis {
            for _ in bench.pass(ms(1)).iter().filter(|it| matches!(it, Event::Probe { .. })) {
                bench.cm.declare(bench.now, stream).unwrap();
                probes += 1;
            }
        }
        probes
    };
    let [first, second] = [probes_in(400), probes_in(400)];
    assert!(second > 0 && first > second && first < 20, "{first}, {second}");
}

#[test]
fn sockets_whose_turns_are_longer_than_the_rtt_stay_one_busy_sender() {
    let mut bench = bench();
    let mut socket = info(1);
    socket.is_self_paced = true;
    let stream = bench.cm.open(bench.now, &socket).unwrap();
    let mut joins = 0;
    for tick in 0..2000 {
        // All 80 Mb/s are reported in lumps.
        if tick % 8 == 0 {
            bench.cm.notify(bench.now, stream, 80_000).unwrap();
            bench.update(stream, Feedback::received(80_000, Some(RTT)));
        }
        bench.pass(ms(1));
        let declaration = bench.cm.declare(bench.now, stream).unwrap().unwrap();
        joins += u32::from(tick > 500 && declaration.joins);
        let mut report = report(&bench, &[(1, SHORT)]);
        (report.rtt, report.baseline_rtt) = (ms(1), ms(1));
        report.hops[0].feedback_delay = Some(ms(24));
        (report.hops[0].reading.share_bps, report.hops[0].reading.senders) =
            (Some(80_000_000), Some(1));
        bench.cm.stream_report(bench.now, stream, &report).unwrap();
    }
    assert_eq!(joins, 0);
    assert!(bench.cm.allowance(bench.now, stream).unwrap().rate > Some(70_000_000));
}

#[test]
fn readings_that_do_not_explain_the_path_are_set_aside_for_longer_each_time() {
    let mut bench = bench();
    let stream = bench.open(1);
    let path: Path<'_> = &[(1, 0)];
    let allowance = |bench: &mut Bench| bench.cm.allowance(bench.now, stream).unwrap();
    drive(&mut bench, 1000, &[(stream, path)]);
    for hold_millis in [5000, 10_000] {
        let guided = allowance(&mut bench);
        assert_eq!(guided.regime, Regime::Guided);
        let mut unexplained = report(&bench, path);
        unexplained.check.explains_path = Some(false);
        bench.cm.stream_report(bench.now, stream, &unexplained).unwrap();
        let fallen = allowance(&mut bench);
        assert_eq!(fallen.regime, Regime::Blind);
        assert!(fallen.rate.unwrap() > guided.rate.unwrap() / 2, "{guided:?}, {fallen:?}");

        let probes = drive(&mut bench, hold_millis - 100, &[(stream, path)])[0];
        assert_eq!(allowance(&mut bench).regime, Regime::Blind);
        assert!(probes >= hold_millis / 500, "the path is still checked: {probes}");
        drive(&mut bench, 1000, &[(stream, path)]);
    }
}

#[test]
fn a_loss_lowers_the_rate_at_a_short_queue_that_drops_or_beside_a_router_that_reports_nothing() {
    for (drops, unobserved, regime, is_cut) in
        [(1, 0, Regime::Guided, true), (0, 1, Regime::Blind, true), (0, 0, Regime::Guided, false)]
    {
        let mut bench = bench();
        let stream = bench.open(1);
        let path: Path<'_> = &[(1, SHORT)];
        drive(&mut bench, 1000, &[(stream, path)]);
        let mut latest = report(&bench, path);
        latest.hops[0].reading.drops_per_second = Some(drops);
        latest.unobserved_hops = unobserved;
        bench.cm.stream_report(bench.now, stream, &latest).unwrap();
        let before = bench.cm.allowance(bench.now, stream).unwrap();
        bench.update(stream, Feedback::new(0, 0, LossMode::LOSS_FEEDBACK, None));
        let after = bench.cm.allowance(bench.now, stream).unwrap();
        assert_eq!(
            (after.regime, after.rate < before.rate),
            (regime, is_cut),
            "{before:?}, {after:?}"
        );
    }
}

/// Ten seconds on an empty link of 80 Mb/s that loses `lost` of the bytes of each millisecond. Gives the
/// Mb/s that arrive in the second half, and the part that is lost then.
fn with_loss(lost: impl Fn(u32) -> u32) -> (f64, f64) {
    let mut bench = bench();
    let stream = bench.open(1);
    let mut flying = VecDeque::new();
    let mut totals = [0.0; 2];
    for millisecond in 0..10_000 {
        let rate = bench.cm.allowance(bench.now, stream).unwrap().rate;
        let bytes = rate.map_or(MTU, |rate| (rate / 8000).max(1) as u32);
        bench.cm.notify(bench.now, stream, bytes).unwrap();
        flying.push_back(bytes);
        if flying.len() > RTT.as_millis() as usize {
            let sent = flying.pop_front().unwrap();
            let mode =
                if lost(sent) > 0 { LossMode::LOSS_FEEDBACK } else { LossMode::NO_CONGESTION };
            bench.update(stream, Feedback::new(sent - lost(sent), lost(sent), mode, Some(RTT)));
            if millisecond >= 5000 {
                totals = [totals[0] + f64::from(sent), totals[1] + f64::from(lost(sent))];
            }
        }
        for _ in bench.pass(ms(1)) {
            bench.cm.stream_report(bench.now, stream, &report(&bench, &[(1, 0)])).unwrap();
        }
    }
    ((totals[0] - totals[1]) * 8.0 / 5e6, totals[1] / totals[0])
}

#[test]
fn loss_at_any_rate_is_no_congestion_but_a_policers_is() {
    assert!(with_loss(|sent| sent / 100).0 > 75.0);
    for megabits in [10, 40, 80] {
        let (goodput, lost) = with_loss(|sent| sent.saturating_sub(125 * megabits));
        assert!(
            goodput > 0.75 * f64::from(megabits) && lost < 0.003,
            "{megabits}: {goodput}, {lost}"
        );
    }
}

#[test]
fn a_policer_below_the_least_window_is_not_flooded() {
    let (goodput, lost) = with_loss(|sent| sent.saturating_sub(50));
    assert!(goodput > 0.3 && lost < 0.15, "{goodput}, {lost}");
}

#[test]
fn light_traffic_pays_for_each_probe_with_data() {
    let mut bench = bench();
    let stream = bench.open(1);
    let mut probes = 0;
    for sent in 1..=200 {
        bench.cm.notify(bench.now, stream, MTU).unwrap();
        bench.update(stream, Feedback::received(MTU, Some(RTT)));
        for _ in bench.pass(ms(500)) {
            bench.cm.stream_report(bench.now, stream, &report(&bench, &[(1, 0)])).unwrap();
            probes += 1;
        }
        assert!(6 * probes <= sent, "{probes} for {sent} packets");
    }
    assert!(probes >= 10, "{probes}");
}

#[test]
fn readings_overrule_a_stream_that_reports_no_loss() {
    let mut bench = bench();
    let stream = bench.open(1);
    let mut rate_after = |millis, depth| {
        drive(&mut bench, millis, &[(stream, &[(1, depth)])]);
        bench.cm.query(bench.now, stream).unwrap().unwrap().rate
    };
    assert!(rate_after(1000, 0) > 70_000_000);
    assert!(rate_after(100, 500_000) < 20_000_000);
    assert!(rate_after(10_000, 500_000) <= 40_000_000);
}

#[test]
fn the_path_query_gives_the_latest_report_with_its_age_to_a_new_stream_too() {
    let mut bench = bench();
    let first = bench.open(1);
    assert_eq!(bench.cm.query_path(bench.now, first), Ok(None));
    let sent = report(&bench, &[(1, SHORT), (2, 0)]);
    bench.cm.stream_report(bench.now, first, &sent).unwrap();
    bench.pass(ms(7));
    for stream in [first, bench.open(1)] {
        assert_eq!(bench.cm.query_path(bench.now, stream), Ok(Some((&sent, ms(7)))));
    }
}

#[test]
fn a_first_window_goes_ahead_of_other_macroflows_for_at_most_half_the_time() {
    let waits = |uplink_rate, newcomers: u8| {
        let mut config = config("cubic");
        config.uplink_rate = uplink_rate;
        let mut bench = Bench::new(config);
        let old = bench.open(0);
        bench.round(old, RTT);
        bench.pass(ms(100));
        let start = bench.now;
        for host in 1..=newcomers {
            let new = bench.open(host);
            bench.cm.request(bench.now, new, 10).unwrap();
            bench.pass(Duration::ZERO);
            bench.cm.notify(bench.now, new, 10 * MTU).unwrap();
        }
        bench.send(old, 1);
        bench.now - start
    };
    assert_eq!(waits(None, 1), Duration::ZERO);
    for newcomers in [1, 100] {
        let wait = waits(Some(8_000_000), newcomers);
        assert!((ms(10)..=ms(22)).contains(&wait), "{wait:?}");
    }
}

proptest::proptest! {
    #[test]
    fn no_readings_break_the_manager(
        steps in proptest::collection::vec(
            (0..6usize, 0..5u8, proptest::array::uniform5(proptest::prelude::any::<u32>()), 0..32u32),
            1..300,
        ),
    ) {
        let mut bench = bench();
        let mut streams: Vec<_> = (0..6).map(|index| bench.open(index % 3)).collect();
        for (index, action, [a, b, c, d, e], shift) in steps {
            let stream = streams[index];
            let mut wild = report(&bench, &[(1 + a as u16 % 2, b >> shift), (3 + c as u16 % 2, SHORT)]);
            match action {
                0 => {
                    bench.cm.close(bench.now, stream).unwrap();
                    streams[index] = bench.open(a as u8 % 3);
                }
                1 => drop(bench.pass(Duration::from_micros((a >> shift).into()) / 16)),
                2 => {
                    let reading = &mut wild.hops[0].reading;
        reading.timestamp_ns = Some(c);
        reading.link_sent = Some(d);
                    reading.capacity_kbps = Some(e >> shift);
                    wild.hops[0].feedback_delay = Some(Duration::from_nanos((d >> shift).into()));
                    wild.baseline_rtt = Duration::from_nanos((e >> shift).into());
                }
                _ => {}
            }
            for _ in 0..if action == 3 { 40 } else { 1 } {
                bench.cm.notify(bench.now, streams[index], MTU).unwrap();
                bench.cm.stream_report(bench.now, streams[index], &wild).unwrap();
                bench.pass(ms(u64::from(action)));
            }
            let allowance = bench.cm.allowance(bench.now, streams[index]).unwrap();
            proptest::prop_assert!(allowance.window >= MTU.into() && allowance.window < 1 << 40);
        }
        let seated: usize = bench.cm.status(bench.now).map(|macroflow| macroflow.streams.len()).sum();
        proptest::prop_assert_eq!(seated, streams.len());
    }
}
