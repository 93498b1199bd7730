//! The `falcon` controller on long paths, with one set of gains for all of them.

use std::fmt::Write;

use falcon_sim::Results;

use crate::hosts::IDEAL_HOST;
use crate::{assert_near, run};

/// Senders `a0`... reach `b0`... over `s0`, `s1` and `s2`. The link from `s0` to `s1` is the slow one.
#[derive(Debug, Clone)]
struct Line {
    megabits: f64,
    buffer_ms: f64,
    /// For each sender, the one-way milliseconds before and after that link.
    delays: Vec<(f64, f64)>,
    seconds: f64,
    traffic: String,
}

impl Line {
    fn new(delays: &[(f64, f64)], seconds: f64) -> Self {
        let delays = delays.to_vec();
        let traffic = String::new();
        Self { megabits: 50.0, buffer_ms: 120.0, delays, seconds, traffic }
    }

    fn flow(mut self, sender: usize, keys: &str) -> Self {
        write!(self.traffic, "[[flow]]\nfrom = 'a{sender}'\nto = 'b{sender}'\n{keys}\n").unwrap();
        self
    }

    /// Takes half of the link, every other `half_period` seconds.
    fn square_wave(mut self, half_period: f64) -> Self {
        let rate = self.megabits / 2.0;
        let span = format!("'{half_period}s'");
        self.traffic += &format!(
            "[[on_off]]\nfrom = 'x'\nto = 'y'\nrate = '{rate}Mbit'\non = {span}\noff = {span}\n"
        );
        self
    }

    fn run(&self, settings: &[&str]) -> Outcome {
        let Self { megabits, seconds, traffic, .. } = self;
        let mut hosts = String::new();
        let mut links = String::new();
        for (index, (before, after)) in self.delays.iter().enumerate() {
            write!(hosts, "'a{index}', 'b{index}', ").unwrap();
            write!(links, "{{ between = ['a{index}', 's0'], delay = '{before}ms' }}, ").unwrap();
            write!(links, "{{ between = ['b{index}', 's2'], delay = '{after}ms' }}, ").unwrap();
        }
        let text = format!(
            "duration = '{seconds}s'
            topology.hosts = [{hosts}'x', 'y']
            topology.switches = ['s0', 's1', 's2']
            topology.rate = '{}Mbit'
            topology.link = [{links}{{ between = ['x', 's0'] }}, {{ between = ['y', 's2'] }},
                {{ between = ['s0', 's1'], rate = '{megabits}Mbit' }}, {{ between = ['s1', 's2'] }}]
            switch = {{ flow_control = 'none', limit = '{}B' }}
            transport = {{ cc = 'falcon', payload = '1440B', header = '74B', min_timeout = '200ms' }}
            output = {{ watch = ['s0:s1'], sample = '{}us' }}
            {traffic}",
            20.0 * megabits,
            (megabits * 125.0 * self.buffer_ms) as u64,
            (seconds * 1e6 / 2039.0) as u64,
        );
        Outcome { results: run(&text, settings), megabits: *megabits }
    }
}

struct Outcome {
    results: Results,
    megabits: f64,
}

impl Outcome {
    fn between<'a>(&self, values: &'a [f64], seconds: [f64; 2]) -> &'a [f64] {
        let [from, to] =
            seconds.map(|time| (time * 1e9) as usize / self.results.series.interval_ns as usize);
        &values[from..to.min(values.len())]
    }

    /// The part of the link that the frames of each flow take, in the order of their starts.
    fn shares(&self, seconds: [f64; 2]) -> Vec<f64> {
        let share = |rates: &[f64]| {
            rates.iter().sum::<f64>() / rates.len() as f64 * 1514.0 / 1440.0 / self.megabits / 1e6
        };
        let flows = &self.results.series.flow_rates;
        flows.iter().map(|flow| share(self.between(&flow.values, seconds))).collect()
    }

    fn p99_ms(&self, seconds: [f64; 2]) -> f64 {
        let depths = &self.results.series.port_queue_bytes[0].values;
        let mut depths = self.between(depths, seconds).to_vec();
        depths.sort_by(f64::total_cmp);
        depths[depths.len() * 99 / 100] / self.megabits / 125.0
    }
}

const NEAR: (f64, f64) = (0.05, 30.0);
const FAR: (f64, f64) = (30.0, 0.05);
const CUBIC: &str = "transport.cc=cubic";

#[test]
fn a_near_queue_stays_short_and_freed_capacity_is_taken_at_any_rate_delay_and_buffer() {
    let cases = [
        (50.0, 30.0, 120.0),
        (10.0, 100.0, 400.0),
        (200.0, 5.0, 3.0),
        (400.0, 40.0, 20.0),
        (10.0, 0.01, 800.0),
    ];
    for (megabits, one_way, buffer_ms) in cases {
        let line = Line { megabits, buffer_ms, ..Line::new(&[(0.05, one_way)], 6.0) };
        let outcome = line.flow(0, "").square_wave(1.0).run(&IDEAL_HOST[1..]);
        let packets = outcome.p99_ms([2.0, 6.0]) * megabits * 125.0 / 1514.0;
        let used = outcome.shares([2.0, 6.0])[0] / 0.75;
        assert!(packets < 12.0 && used > 0.96, "{megabits} Mb/s: {packets} packets, {used}");
        assert!(outcome.results.telemetry_share() < 0.025, "{megabits} Mb/s");
    }
}

#[test]
fn a_far_bottleneck_costs_little_goodput_and_no_delay_against_cubic() {
    let line = Line::new(&[FAR], 12.0).flow(0, "").square_wave(1.0);
    let falcon = line.run(&[]);
    let cubic = line.run(&[CUBIC]);
    let span = [2.0, 12.0];
    assert_near(falcon.shares(span)[0], cubic.shares(span)[0], 0.05, "goodput");
    assert!(falcon.p99_ms(span) < cubic.p99_ms(span) / 2.0);
}

#[test]
fn where_the_bottleneck_gives_no_readings_it_is_cubic() {
    let line = Line::new(&[NEAR], 20.0).flow(0, "").square_wave(1.0);
    let cubic = line.run(&[CUBIC]);
    let span = [2.0, 20.0];
    for plain in ["['s0']", "['s0', 's1', 's2']"] {
        let falcon = line.run(&[&format!("topology.without_falcon={plain}")]);
        assert_near(falcon.shares(span)[0], cubic.shares(span)[0], 0.02, plain);
        assert_near(falcon.p99_ms(span), cubic.p99_ms(span), 0.1, plain);
        let [ours, theirs] = [&falcon, &cubic].map(|run| run.results.flows.retransmissions);
        assert!(ours < 2 * theirs, "{plain}: {ours} against {theirs}");
    }
}

#[test]
fn a_plain_router_elsewhere_does_not_spoil_the_readings_of_the_bottleneck() {
    let line = Line::new(&[NEAR], 8.0).flow(0, "").square_wave(1.0);
    let outcome = line.run(&["topology.without_falcon=['s1']"]);
    assert!(outcome.p99_ms([2.0, 8.0]) < 3.0 && outcome.shares([2.0, 8.0])[0] > 0.72);
}

#[test]
fn hosts_with_different_loops_and_round_trips_share_equally_within_two_seconds() {
    let one_ways = [5.0, 15.0, 30.0, 50.0];
    let mut reversed = one_ways;
    reversed.reverse();
    let placements = [
        one_ways.map(|delay| (0.05, delay)),
        one_ways.map(|delay| (delay, 0.05)),
        reversed.map(|delay| (delay, 0.05)),
    ];
    for delays in placements {
        let start = |line: Line, host| line.flow(host, &format!("start = '{}s'", 3 * host));
        let outcome = (0..4).fold(Line::new(&delays, 12.0), start).run(&[]);
        for hosts in 2..=4 {
            let started = 3.0 * (hosts - 1) as f64;
            let shares = outcome.shares([started + 1.5, started + 2.5]);
            let sum: f64 = shares.iter().sum();
            let jain = sum * sum / shares.iter().map(|x| x * x).sum::<f64>() / hosts as f64;
            assert!(jain > 0.95 && sum > 0.95, "{delays:?}: {shares:?}");
        }
    }
}

#[test]
fn many_peers_do_not_take_each_other_for_rivals() {
    for (hosts, gap, is_far) in [(16, 0.0, false), (12, 0.3, true)] {
        let one_way = |host| 5.0 + 45.0 * f64::from(host * 5 % hosts) / f64::from(hosts);
        let place = |delay| if is_far { (delay, 0.05) } else { (0.05, delay) };
        let delays: Vec<_> = (0..hosts).map(one_way).map(place).collect();
        let start =
            |line: Line, host| line.flow(host, &format!("start = '{}s'", gap * host as f64));
        let outcome = (0..delays.len()).fold(Line::new(&delays, 14.0), start).run(&[]);
        assert!(outcome.p99_ms([1.0, 14.0]) < 30.0, "{hosts} hosts");
        for share in outcome.shares([8.0, 14.0]) {
            assert_near(share, 1.0 / f64::from(hosts), 0.35, hosts);
        }
    }
}

#[test]
fn beside_cubic_it_takes_its_share_whoever_comes_first() {
    let mut shares = Vec::new();
    for buffer_ms in [30.0, 60.0, 240.0] {
        let line = Line { buffer_ms, ..Line::new(&[NEAR; 2], 33.0) };
        let first = line.clone().flow(0, "").flow(1, "rival = true\nstart = '3s'");
        let second = line.flow(1, "rival = true").flow(0, "start = '3s'");
        for (line, ours) in [(first, 0), (second, 1)] {
            let share = |settings: &[&str]| line.run(settings).shares([3.0, 33.0])[ours];
            let (share, cubics) = (share(&[]), share(&[CUBIC]));
            // CUBIC flows converge slowly, so the fair share is not all that one can ask.
            assert!((0.6 * cubics.min(0.5)..0.6).contains(&share), "{share}, CUBIC {cubics}");
            shares.push(share);
        }
    }
    assert!(shares.iter().sum::<f64>() / 6.0 > 0.35, "{shares:?}");
}

#[test]
fn queues_are_short_again_once_the_rival_has_left() {
    let rival = "rival = true\nstart = '1s'\nsize = '12MB'";
    let alone = Line::new(&[NEAR; 4], 30.0).flow(0, "");
    let with_peers = alone.clone().flow(2, "").flow(3, "");
    let beside_a_steady_load = Line {
        traffic: format!(
            "{}[[on_off]]\nfrom = 'x'\nto = 'y'\nrate = '30Mbit'\non = '30s'\noff = '1s'\n",
            alone.traffic
        ),
        ..alone.clone()
    };
    for (line, free, by) in
        [(alone, 1.0, 7.0), (with_peers, 1.0, 24.0), (beside_a_steady_load, 0.4, 24.0)]
    {
        let outcome = line.flow(1, rival).run(&IDEAL_HOST[1..]);
        let used = outcome.shares([by, 30.0]).iter().sum::<f64>();
        let after = outcome.p99_ms([by, 30.0]);
        assert!(outcome.p99_ms([2.0, 4.0]) > 60.0);
        assert!(
            after < 4.0 && used > 0.95 * free,
            "{line:?}: {after} ms, {used}",
            line = (free, by)
        );
    }
}

#[test]
fn a_hosts_flows_behind_one_bottleneck_take_one_share_together() {
    let mut line = Line::new(&[NEAR, (0.05, 10.0), (0.05, 20.0), NEAR], 6.0).flow(3, "");
    line.traffic += "[[flow]]\nfrom = 'a0'\nto = 'b0, b1, b2'\n";
    let shares = line.run(&[]).shares([3.0, 6.0]);
    assert_near(shares[0], 0.49, 0.15, &shares);
    shares[1..].iter().for_each(|&share| assert_near(share, 0.49 / 3.0, 0.15, &shares));
}

#[test]
fn a_flow_that_one_link_holds_back_leaves_the_rest_of_another_to_its_sibling() {
    let text = "duration = '4s'
        topology.parking_lot = { switches = 3, hosts_per_switch = 4 }
        topology.rate = '1Gbit'
        topology.delay = '1ms'
        topology.link = [{ between = ['s0', 's1'], rate = '100Mbit' }, { between = ['s1', 's2'], rate = '60Mbit' }]
        switch = { flow_control = 'none', limit = '500KB' }
        transport = { cc = 'falcon', payload = '1440B', header = '74B' }
        flow = [{ from = 'h0', to = 'h8' }, { from = 'h0', to = 'h4' }, { from = 'h5..h6', to = 'h9..h10' }]";
    let outcome = Outcome { results: run(text, &[]), megabits: 1.0 };
    let megabits = outcome.shares([2.0, 4.0]);
    for (&rate, fair) in megabits.iter().zip([20.0, 80.0, 20.0, 20.0]) {
        assert_near(rate, fair, 0.15, &megabits);
    }
}

#[test]
fn a_new_flow_on_a_known_path_starts_at_its_share() {
    let line = Line::new(&[NEAR], 3.0).flow(0, "").flow(0, "start = '2s'");
    let shares = line.run(&[]).shares([2.035, 2.095]);
    assert_near(shares[1], 0.49, 0.15, &shares);
}

#[test]
fn pauses_are_few_against_dcqcn() {
    let text = "duration = '3ms'
        topology.leaf_spine = { leaves = 4, spines = 2, hosts_per_leaf = 8 }
        topology.fabric_rate = '400Gbit'
        switch.buffer = '1MiB'
        transport.cc = 'falcon'
        [[poisson]]
        from = 'h8..h31'
        to = 'h0..h3'
        load = 0.2
        sizes = [['500B', 0], ['8KB', 50], ['100KB', 90], ['1MB', 100]]";
    let [falcon, dcqcn] = [&[][..], &["transport.cc=dcqcn"]].map(|it| run(text, it).paused_ns);
    assert!(10 * falcon < dcqcn, "{falcon}, {dcqcn}");
}

#[test]
fn with_only_the_drafts_fields_queues_stay_short_and_the_link_full() {
    let fields = "transport.fields=['depth', 'capacity', 'timestamp', 'link_sent']";
    let line = (0..8).fold(Line::new(&[NEAR; 8], 10.0), |line, host| line.flow(host, ""));
    let outcome = line.run(&[fields]);
    let shares = outcome.shares([5.0, 10.0]);
    shares.iter().for_each(|&share| assert_near(share, 0.98 / 8.0, 0.1, &shares));
    assert!(outcome.p99_ms([5.0, 10.0]) < 10.0);
}

#[test]
fn a_gain_that_has_been_removed_has_no_effect_and_is_named() {
    let text = "duration = '1ms'\ntopology.dumbbell.hosts_per_side = 1\nflow = [{ from = 'h0', to = 'h1' }]\n[transport]\ncc = 'falcon'\n";
    let [plain, stored] = ["", "parameters.falcon = { fade = 0, headroom = 1 }"]
        .map(|it| run(&(text.to_owned() + it), &[]));
    assert_eq!(stored.bytes, plain.bytes);
    assert_eq!(
        stored.unused_keys["transport.parameters.falcon.fade"],
        "`falcon` no longer has this gain"
    );
}

#[test]
fn hosts_that_run_out_of_probes_in_an_overload_still_cause_few_pauses() {
    let text = "duration = '5ms'\nswitch.buffer = '1MiB'\ntransport.cc = 'falcon'
        topology = { leaf_spine = { leaves = 4, spines = 2, hosts_per_leaf = 8 }, fabric_rate = '400Gbit' }
        [[poisson]]\nfrom = 'h8..h31'\nto = 'h0..h3'\nload = 0.2
        sizes = [['100B', 0], ['1KB', 60], ['50KB', 80], ['300KB', 95], ['3MB', 100]]";
    let [falcon, dcqcn] = ["falcon", "dcqcn"].map(|cc| run(text, &[&format!("transport.cc={cc}")]));
    assert!(30 * falcon.paused_ns < dcqcn.paused_ns, "{}, {}", falcon.paused_ns, dcqcn.paused_ns);
}
