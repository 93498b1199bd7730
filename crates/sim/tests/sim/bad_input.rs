//! Each mistake is refused before the run, with its file and line.

use proptest::prelude::*;

use crate::parse_beside;

const TOPOLOGY: &str =
    "4 1 3\n3\n0 3 100Gbps 1000ns 0\n1 3 100Gbps 1000ns 0\n2 3 100Gbps 1000ns 0\n";
const FLOWS: &str = "2\n0 1 3 100 1000 2\n1 2 3 100 1000 2\n";
const MATRIX: &str = "Nodes 3\nConnections 2\nTriggers 1\n0->1 start 0 size 9 send_done_trigger 1\n1->2 trigger 1 size 9\ntrigger id 1 oneshot\n";
const PEER: &str = "model = 'hpcc'\ntopology.file = 'topology'\nflows = 'flows'";

#[track_caller]
fn assert_refused(scenario: &str, files: &[(&str, &str)], place: &str, cause: &str) {
    let error = parse_beside(scenario, &[], files).map(drop).expect_err(cause).to_string();
    assert!(error.contains(&format!("{place}: ")) && error.contains(cause), "{error}");
}

#[test]
fn mistakes_in_a_topology_file() {
    let cases = [
        ("1 3 100Gbps 1000ns 0", "1 3 100Gbps 1000ns", 4, "this line has 4 fields"),
        ("1 3 100Gbps", "1 3 100GB", 4, "`100GB` is not a rate"),
        ("1 3 100Gbps", "1 4 100Gbps", 4, "`4` is not a node"),
        ("1 3 100Gbps", "3 3 100Gbps", 4, "to itself"),
        ("1 3 100Gbps 1000ns 0", "1 3 100Gbps 1000ns NaN", 4, "chance of loss"),
        ("4 1 3", "4 1 4", 1, "counts 4 links, but the file lists 3"),
        ("4 1 3", "4 1 2", 1, "host `2` has no link"),
        ("4 1 3", "4 2 3", 1, "counts 2 switches, but the file lists 1"),
        ("4 1 3", "5 1 3", 1, "host `4` has no link"),
        ("4 1 3\n3\n0 3", "5 2 3\n3 4\n0 4", 3, "host `0` is disconnected"),
        ("4 1 3", "400000 1 3", 1, "the limit is 32768"),
        ("2 3 100Gbps 1000ns", "2 3 100Gbps 10ms", 5, "too small for the headroom"),
    ];
    for (right, wrong, line, cause) in cases {
        let files = [("topology", &*TOPOLOGY.replace(right, wrong)), ("flows", FLOWS)];
        assert_refused(PEER, &files, &format!("topology:{line}"), cause);
    }
}

#[test]
fn mistakes_in_a_flow_file_or_a_matrix() {
    let cases = [
        (FLOWS, "2\n0", "3\n0", 1, "counts 3 flows, but the file lists 2"),
        (FLOWS, "1 2 3", "1 3 3", 3, "node 3 is not a host"),
        (FLOWS, "1 2 3", "1 1 3", 3, "to itself"),
        (FLOWS, "0 1 3 100 1000", "0 1 3 100 0", 2, "`0` is not a size"),
        (FLOWS, "0 1 3 100 1000 2", "0 1 3 100 1000 -2", 2, "`-2` is not a start"),
        (MATRIX, "Connections 2", "Connections 3", 2, "counts 3 connections, but the file lists 2"),
        (MATRIX, "Nodes 3", "Nodes 4", 1, "the topology has 3"),
        (MATRIX, "1->2", "1->3", 5, "`3` is not a host"),
        (MATRIX, "1->2 trigger 1", "1->2", 5, "either `start` or `trigger`"),
        (MATRIX, "1->2 trigger 1", "1->2 trigger 2", 5, "trigger 2 is not defined"),
        (MATRIX, " send_done_trigger 1", "", 5, "nothing fires"),
    ];
    for (file, right, wrong, line, cause) in cases {
        let files = [("topology", TOPOLOGY), ("flows", &*file.replace(right, wrong))];
        assert_refused(PEER, &files, &format!("flows:{line}"), cause);
    }
}

#[test]
fn mistakes_in_a_scenario() {
    let good = "topology.dumbbell.hosts_per_side = 2\nincast = [{ size = '1MB' }]\n";
    let cases = [
        ("switch.headroom = '10KB'", "a headroom of 10000 B is too small"),
        (
            "topology.link = [{ between = ['s0', 's1'], delay = '1ms', headroom = '1MB' }]",
            "too small",
        ),
        ("switch.flow_control = 'pcf'", "did you mean `pfc`?"),
        ("transport.cc = 'dcqn'", "did you mean `dcqcn`?"),
        ("transport.parameters.hpcc.eta = 7", "from 0.01 to 1"),
        ("transport.parameters.timely.eta = 1", "did you mean `beta`?"),
        ("flow = [{ from = 'h0', to = 'h4', size = '1B' }]", "there is no node `h4`"),
        ("flow = [{ from = 'h0', to = 's0', size = '1B' }]", "is a switch"),
        ("flow = [{ from = 'h0', to = 'h1' }]", "needs a `duration`"),
        ("poisson = [{ load = 0.5, sizes = '1KB' }]", "never ends"),
        ("poisson = [{ load = 50, sizes = '1KB', until = '1ms' }]", "a fraction"),
        ("poisson = [{ load = 0.5, sizes = 'absent.txt', until = '1ms' }]", "cannot read"),
        ("failure = [{ link = 'h0:s1' }]", "no link between"),
        ("topology.fat_tree.k = 4", "just one of"),
        ("version = 2", "format version 2"),
    ];
    for (line, cause) in cases {
        assert_refused(&format!("{good}{line}"), &[], "scenario:3", cause);
    }
    let poisson = format!("{good}poisson = [{{ load = 0.5, sizes = 'sizes', until = '1ms' }}]");
    assert_refused(
        &poisson,
        &[("sizes", "0 0\n10 60\n20 50\n30 100")],
        "sizes:3",
        "must both rise",
    );
    assert_refused(&poisson, &[("sizes", "0 0\n10 60\n")], "sizes:2", "end at 100");
}

#[test]
fn a_scenario_past_the_limits_is_refused_without_being_built() {
    for (shape, cause) in [
        ("fat_tree.k = 1000000", "250000000000000000 hosts, but the limit is 32768"),
        (
            "leaf_spine = { leaves = 4000, spines = 4000, hosts_per_leaf = 1 }",
            "links, but the limit is 262144",
        ),
        (
            "parking_lot = { switches = 100, hosts_per_switch = 1 }",
            "100 switches, but the limit is 60",
        ),
    ] {
        assert_refused(
            &format!("incast = [{{ size = '1B' }}]\ntopology.{shape}"),
            &[],
            "scenario:2",
            cause,
        );
    }
}

proptest! {
    #[test]
    fn a_damaged_file_is_refused_or_runs(
        which in 0..3usize,
        edits in prop::collection::vec((any::<prop::sample::Index>(), "[0-9 \n.e>-]{0,2}"), 1..3),
    ) {
        let mut texts = [TOPOLOGY, FLOWS, MATRIX].map(String::from);
        for (place, text) in edits {
            let at = place.index(texts[which].len());
            texts[which].replace_range(at..=at, &text);
        }
        let files = [("topology", &*texts[0]), ("flows", &*texts[which.max(1)])];
        match parse_beside(PEER, &["duration=2.001s"], &files) {
            Ok(scenario) => prop_assert!(scenario.run(&mut ()).is_ok()),
            Err(error) => prop_assert!(error.to_string().contains(": ")),
        }
    }
}
