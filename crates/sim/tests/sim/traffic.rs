//! The patterns of traffic, and the files that list flows.

use std::collections::BTreeSet;

use falcon_sim::results::Series;

use crate::{assert_near, completions, parse, parse_beside, run};

const STAR: &str =
    "topology.parking_lot = { switches = 1, hosts_per_switch = 8 }\ntransport.cc = 'none'\n";

#[test]
fn poisson_flows_have_their_load_and_sizes_under_every_scheme_alike() {
    let text = format!(
        "{STAR}poisson = [{{ load = 0.2, sizes = [['1KB', 0], ['3KB', 50], ['19KB', 100]], until = '10ms' }}]"
    );
    let (flows, results) = completions(&parse(&text, &[]));
    assert_near(results.bytes.goodput as f64, 0.2 * 8.0 * 12.5e9 * 0.01, 0.03, "bytes");
    assert_near(
        flows.iter().filter(|flow| flow.size <= 3000).count() as f64,
        flows.len() as f64 / 2.0,
        0.03,
        "small flows",
    );
    let mut slowdowns: Vec<_> = flows.iter().map(|flow| flow.slowdown()).collect();
    slowdowns.sort_by(f64::total_cmp);
    assert_near(results.slowdown.p99, slowdowns[slowdowns.len() * 99 / 100], 0.002, "p99");
    assert_eq!(
        run(&text, &["transport.cc=dcqcn", "transport.signal=falcon"]).bytes.goodput,
        results.bytes.goodput
    );
}

#[test]
fn in_a_permutation_each_host_sends_once_and_receives_once() {
    let (flows, _) = completions(&parse(&format!("{STAR}permutation = [{{ size = '1KB' }}]"), &[]));
    let [senders, receivers]: [BTreeSet<_>; 2] =
        [flows.iter().map(|flow| flow.from).collect(), flows.iter().map(|flow| flow.to).collect()];
    assert_eq!((flows.len(), senders.len(), receivers.len()), (8, 8, 8));
    assert!(flows.iter().all(|flow| flow.from != flow.to));
}

#[test]
fn an_incast_repeats_with_its_number_of_senders() {
    let text = format!(
        "{STAR}incast = [{{ senders = 5, size = '1KB', start = '1ms', every = '1ms', until = '3.5ms' }}]"
    );
    let (flows, _) = completions(&parse(&text, &[]));
    assert_eq!(flows.len(), 15);
    for (burst, milliseconds) in flows.chunks(5).zip(1..) {
        assert!(burst.iter().all(
            |flow| (flow.to, flow.start.as_nanos()) == (burst[0].to, milliseconds * 1_000_000)
        ));
    }
}

#[test]
fn each_step_of_an_all_reduce_waits_for_the_last() {
    let results = run(&format!("{STAR}all_reduce = [{{ size = '8MB', rounds = 2 }}]"), &[]);
    assert_eq!((results.flows.completed, results.flows.never_started), (8 * 28, 0));
    // A megabyte with its headers, beside the acknowledgments of another.
    assert_near(results.end_ns as f64, 28.0 * (1000.0 * 1108.0 * 0.08 + 2100.0), 0.02, "28 steps");
    assert!(
        run(&format!("{STAR}duration = '1ms'\nall_reduce = [{{ size = '8MB' }}]"), &[])
            .flows
            .never_started
            > 0
    );
}

#[test]
fn cross_traffic_keeps_its_rate_and_its_silences() {
    let text = format!(
        "{STAR}duration = '4ms'\non_off = [{{ from = 'h0', to = 'h1', rate = '10Gbit', on = '1ms', off = '1ms' }}]"
    );
    let results = run(&text, &["output.watch=['s0:h1']", "output.sample=500us"]);
    let gigabits: Vec<_> =
        results.series.port_rates[0].values.iter().map(|rate| (rate / 1e9).round()).collect();
    assert_eq!(
        (&gigabits[..6], results.flows.started),
        (&[10.0, 10.0, 0.0, 0.0, 10.0, 10.0][..], 0)
    );
}

#[test]
fn a_series_stays_short_and_right_however_long_the_run() {
    let text = format!(
        "{STAR}duration = '100ms'\nflow = [{{ from = 'h0', to = 'h1' }}]\noutput.sample = '1us'"
    );
    let series = run(&text, &["topology.rate=1Gbit"]).series;
    assert!((Series::MAX_SAMPLES / 2..Series::MAX_SAMPLES).contains(&series.goodput.len()));
    assert_near(
        series.goodput.iter().sum::<f64>() / series.goodput.len() as f64,
        1e9 / 1.048,
        0.001,
        "goodput",
    );
}

#[test]
fn the_triggers_of_a_connection_matrix_start_its_flows() {
    let matrix = "# Three kinds\nNodes 8\nConnections 6\nTriggers 3
        0->1 id 1 start 5000000 size 100000 send_done_trigger 1 recv_done_trigger 2
        2->3 id 2 trigger 1 size 1000 send_done_trigger 3
        4->5 id 3 trigger 2 size 200000 send_done_trigger 3
        4->6 id 4 trigger 2 size 1000 recv_done_trigger 1
        6->7 id 5 trigger 3 size 1000
        7->0 id 6 trigger 1 size 1000
        trigger id 1 multishot\ntrigger id 2 oneshot\ntrigger id 3 barrier count 2";
    let (mut flows, _) =
        completions(&parse_beside(&format!("{STAR}flows = 'm'"), &[], &[("m", matrix)]).unwrap());
    flows.sort_by_key(|flow| (flow.from, flow.to));
    let times = |index: usize| (flows[index].start, flows[index].start + flows[index].time);
    assert_eq!((flows.len(), times(0).0.as_nanos()), (6, 5000));
    assert!(
        times(2).0 == times(3).0 && times(2).0 < times(0).1,
        "both start when the receiver has it all"
    );
    assert_eq!(times(4).0, times(1).1.max(times(2).1), "the barrier waits for two");
    assert_eq!(times(1).0, times(0).1);
    assert!(times(5).0 > times(1).0, "each firing starts one");
}

#[test]
fn a_failure_in_a_connection_matrix_takes_a_link_of_the_fat_tree_down() {
    let flows: String = (0..40).map(|_| "0->15 start 0 size 4000\n").collect();
    let matrix = format!(
        "Nodes 16\nConnections 40\nFailures 1\n{flows}failure switch_type AGG switch_id 0 link_id 1"
    );
    let scenario = parse_beside(
        "flows = 'm'",
        &["output.watch=['agg0:core0', 'agg0:core1']"],
        &[("m", &matrix)],
    );
    let results = scenario.unwrap().run(&mut ()).unwrap();
    let is_used: Vec<_> = results
        .series
        .port_rates
        .iter()
        .map(|port| port.values.iter().any(|&rate| rate > 0.0))
        .collect();
    assert_eq!((is_used, results.flows.completed, results.drops.len()), (vec![true, false], 40, 0));
}

#[test]
fn peer_files_are_read_as_people_and_scripts_write_them() {
    let topology = "3 1 2\r\n0\r\n\r\n0\t1  100Gbps 0.001ms 0\r\n0 2 100Gbps 1us 0.0 # last\r\n\r\nFirst line: counts\r\n";
    let flows = "\u{feff}2\r2 1 3 100 1e3 2.5\r1 2 5 100 1000.0 2\r";
    let scenario = parse_beside(
        "model = 'hpcc'\ntopology.file = 't'\nflows = 'f'",
        &["transport.cc=dcqcn"],
        &[("t", topology), ("f", flows)],
    )
    .unwrap();
    let flows: Vec<_> = (completions(&scenario).0.iter())
        .map(|flow| {
            (scenario.node_name(flow.from), flow.size, flow.start.as_nanos(), flow.time.as_nanos())
        })
        .collect();
    assert_eq!(flows, [("1", 1000, 2_000_000_000, 4174), ("2", 1000, 2_500_000_000, 4174)]);
}
