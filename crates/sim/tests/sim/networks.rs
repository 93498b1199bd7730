//! Topologies, routes and failures; and what must hold in any network.

use std::collections::BTreeSet;

use falcon_proto::{PathReport, Time};
use falcon_sim::{BUILT_IN, Observer};
use proptest::prelude::*;
use proptest::sample::select;

use crate::{built_in, completions, parse, parse_beside, run};

#[test]
fn each_shape_has_its_nodes_and_its_longest_path() {
    let shapes = [
        ("fat_tree = { k = 4 }", 16, 20, 6),
        ("fat_tree = { k = 8, pods = 5, hosts_per_edge = 16 }", 320, 56, 6),
        ("leaf_spine = { leaves = 3, spines = 2, hosts_per_leaf = 4 }", 12, 5, 4),
        ("dumbbell = { hosts_per_side = 3 }", 6, 2, 3),
        ("parking_lot = { switches = 4, hosts_per_switch = 2 }", 8, 4, 5),
        ("two_sites = { leaves = 2, spines = 2, hosts_per_leaf = 2, wan_delay = '1ms' }", 8, 10, 7),
    ];
    for (shape, hosts, switches, links) in shapes {
        let results = run(
            &format!(
                "topology.{shape}\nflow = [{{ from = 'h0', to = 'h{}', size = '1B' }}]",
                hosts - 1
            ),
            &[],
        );
        assert_eq!(
            (results.hosts, results.switches, results.data_packet_hops),
            (hosts, switches, links),
            "{shape}"
        );
    }
}

#[test]
fn every_built_in_scenario_runs_the_same_for_a_seed_and_otherwise_for_another() {
    for (name, text) in BUILT_IN {
        let results = run(text, &["duration=1500us"]);
        assert!(results.data_packet_hops > 0, "{name}");
        assert_eq!(results.to_json(), run(text, &["duration=1500us"]).to_json(), "{name}");
    }
    assert_ne!(
        run(built_in("incast"), &[]).slowdown,
        run(built_in("incast"), &["seed=2"]).slowdown
    );
}

/// The switches and egress ports that reports name, and how many routers they say are unobserved.
#[derive(Default)]
struct Paths(BTreeSet<(Vec<(u16, u16)>, u8)>);

impl Observer for Paths {
    fn on_report(&mut self, _: Time, _: u64, report: &PathReport) {
        self.0.insert((
            report.hops.iter().map(|hop| (hop.hop.node.0, hop.hop.egress.0)).collect(),
            report.unobserved_hops,
        ));
    }
}

const TWO_LEAVES: &str = "
    topology.leaf_spine = { leaves = 2, spines = 2, hosts_per_leaf = 1, parallel_links = 2 }
    poisson = [{ from = 'h0', to = 'h1', load = 0.5, sizes = '200KB', until = '5ms' }]
";

#[test]
fn flows_spread_over_parallel_links_and_probes_follow_them() {
    let paths = |settings: &[&str]| {
        let mut paths = Paths::default();
        parse(TWO_LEAVES, settings).run(&mut paths).unwrap();
        paths.0
    };
    assert_eq!(paths(&[]).len(), 8);
    assert_eq!(paths(&["transport.signal=falcon"]), paths(&[]));

    let plain = "topology.without_falcon=['spine0']";
    let partly_observed = paths(&[plain, "transport.signal=falcon"]);
    assert_eq!(
        partly_observed
            .iter()
            .filter(|(hops, unobserved)| (hops.len(), *unobserved) == (2, 1))
            .count(),
        2
    );
    assert_eq!(partly_observed, paths(&[plain]));
}

#[test]
fn flows_survive_a_failed_link_and_give_up_on_a_lost_host() {
    for recovery in ["transport.recovery=go-back-n", "transport.recovery=selective"] {
        let results = run(built_in("link-failure"), &[recovery, "permutation.size=8MB"]);
        assert_eq!((results.flows.completed, results.bytes.goodput), (16, 16 * 8_000_000));
        assert!(results.flows.retransmissions > 0 && results.drops.keys().eq(["link"]));
    }
    let results = run(TWO_LEAVES, &["failure=[{ link = 'h1:leaf1', at = '1ms' }]"]);
    assert!(results.flows.failed > 0 && results.flows.completed > 0);
    assert_eq!(results.flows.failed + results.flows.completed, results.flows.started);
}

#[test]
fn a_host_with_two_links_uses_both_forwards_nothing_and_fails_over() {
    let text = "
        topology = { hosts = ['a', 'b', 'c'], switches = ['x', 'y'], link = [{ between = ['a..b', 'x..y'] }, { between = ['c', 'y'] }] }
        incast = [{ from = 'a', to = 'b', size = '100KB', every = '20us', until = '2ms' }]
        output.watch = ['a:x', 'a:y']
    ";
    let sent = run(text, &[]).series.port_rates;
    assert!(sent.iter().all(|port| port.values.iter().any(|&rate| rate > 0.0)));
    assert_eq!(run(text, &["failure=[{ link = 'a:x', at = '505us' }]"]).flows.completed, 100);
    let through_a_host = "topology.link=[{ between = ['a..b', 'x'] }, { between = ['b..c', 'y'] }]";
    assert!(
        parse_beside(text, &[through_a_host], &[])
            .unwrap_err()
            .to_string()
            .contains("disconnected")
    );
}

#[test]
fn selective_repeat_sends_only_what_was_lost_and_cubic_fills_a_long_path() {
    let results = run(built_in("long-path"), &["on_off=[]"]);
    let lost = results.drops["queue_full"];
    assert!(
        lost > 0 && (lost * 9 / 10..=lost).contains(&results.flows.retransmissions),
        "{results:?}"
    );
    assert!(results.goodput() > 0.93 * 50e6 * 1400.0 / 1448.0, "{}", results.goodput());
}

#[test]
fn going_back_into_a_full_queue_does_not_go_on_for_ever() {
    let text = "
        topology = { dumbbell.hosts_per_side = 1, fabric_rate = '10Gbit' }
        switch.limit = '100KB'
        class = [{ name = 'lossy', lossless = false }, { name = 'other' }]
        transport.cc = 'none'
        flow = [{ from = 'h0', to = 'h1', size = '10MB' }]
    ";
    for settings in [
        &["transport.recovery=go-back-n"][..],
        &[],
        &["switch.limit=2KB", "transport.payload=16KB"],
    ] {
        assert_eq!(
            run(text, &[settings, &["duration=2s"]].concat()).flows.completed,
            1,
            "{settings:?}"
        );
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(200))]

    /// A run fails by itself if it loses a lossless packet or a byte.
    #[test]
    fn any_mix_of_settings_delivers_every_flow(
        cc in select(&["hpcc", "dcqcn", "timely", "dctcp", "aimd", "cubic", "none"][..]),
        signal in select(&["echo", "falcon", "switch"][..]),
        mechanism in select(&["none", "pfc", "credit", "backpressure"][..]),
        recovery in select(&["go-back-n", "selective"][..]),
        model in select(&["exact", "hpcc"][..]),
        loss in select(&[0.0, 0.0, 0.01][..]),
        (manager, priority_acks) in any::<(bool, bool)>(),
        (rate, delay_ns, limit, payload) in (1..=400u32, 0..5000u32, 10_000..200_000u32, 256..9000u32),
        seed in any::<u32>(),
    ) {
        let text = format!("
            seed = {seed}
            model = '{model}'
            switch = {{ flow_control = '{mechanism}', limit = '{limit}B' }}
            class = [{{ name = 'a' }}, {{ name = 'b', priority = 1 }}]
            incast = [{{ size = '150KB' }}]
            permutation = [{{ size = '77777B', class = 'b', every = '20us', until = '50us' }}]
            [topology]
            leaf_spine = {{ leaves = 2, spines = 2, hosts_per_leaf = 3 }}
            fabric_rate = '{rate}Gbit'
            delay = '{delay_ns}ns'
            link = [{{ between = ['leaf0', 'spine0'], loss = {loss:?} }}]
            without_falcon = ['spine1']
            [transport]
            cc = '{cc}'
            signal = '{signal}'
            interval = '5us'
            recovery = '{recovery}'
            payload = '{payload}B'
            manager = {manager}
            priority_acks = {priority_acks}
        ");
        let (flows, results) = completions(&parse(&text, &[]));
        prop_assert_eq!((flows.len(), results.bytes.goodput), (23, 5 * 150_000 + 18 * 77_777));
        if mechanism != "none" && loss == 0.0 && !priority_acks && model == "exact" {
            prop_assert_eq!(results.flows.retransmissions, 0);
        }
        prop_assert!(model == "hpcc" || flows.iter().all(|flow| flow.time.as_nanos() * 10 > flow.ideal.as_nanos() * 5));
    }
}
