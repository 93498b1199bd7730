//! Collectives, schedules, incasts at random times, and the time that is measured.

use std::collections::BTreeSet;

use falcon_sim::Results;
use falcon_sim::observer::Completion;

use crate::{assert_near, completions, parse, parse_beside, run};

/// A byte of payload takes 0.08384 ns on a link, with its headers.
const STAR: &str =
    "topology.parking_lot = { switches = 1, hosts_per_switch = 8 }\ntransport.cc = 'none'\n";
const NS_PER_BYTE: f64 = 0.08384;

fn with(tables: &str) -> (Vec<Completion>, Results) {
    completions(&parse(&format!("{STAR}{tables}"), &[]))
}

#[test]
fn each_collective_moves_its_bytes_in_the_time_of_its_busiest_link() {
    for (keys, flows, moved, buffers_in_a_row) in [
        ("kind = 'all-to-all'", 56, 7.0, 7.0 / 8.0),
        ("kind = 'all-gather'", 56, 7.0, 7.0 / 8.0),
        ("kind = 'reduce-scatter'", 56, 7.0, 7.0 / 8.0),
        ("kind = 'ring-all-reduce'", 112, 14.0, 14.0 / 8.0),
        // The root's children are sent each chunk in turn, and so are theirs.
        ("kind = 'tree-all-reduce', chunks = 64", 14 * 64, 14.0, 3.0),
    ] {
        let (completed, results) = with(&format!("collective = [{{ size = '16MB', {keys} }}]"));
        assert_eq!(
            (completed.len(), results.bytes.goodput as f64),
            (flows, moved * 16e6),
            "{keys}"
        );
        let time = results.collectives[0].mean_ns.unwrap();
        let least = buffers_in_a_row * 16e6 * NS_PER_BYTE;
        assert!((least..1.3 * least).contains(&time), "{keys}: {time} against {least}");
    }
}

#[test]
fn a_ring_takes_as_long_in_either_table() {
    let [old, new] =
        ["all_reduce = [{", "collective = [{ kind = 'ring-all-reduce',"].map(|table| {
            with(&format!("{table} size = '1MB', rounds = 3 }}]")).1.collectives.remove(0)
        });
    assert_eq!((old.completed, old.end_ns), (3, new.end_ns));
}

#[test]
fn rounds_wait_for_computing_and_a_collective_for_those_that_it_names() {
    let (_, results) = with(
        "[[collective]]\nname = 'a'\nkind = 'all-gather'\nsize = '1MB'\nhosts = 'h0..h3'\nrounds = 2\ncompute = '1ms'
        [[collective]]\nkind = 'all-gather'\nsize = '1MB'\nhosts = 'h4..h7'\nafter = ['a']",
    );
    let [first, second] = &results.collectives[..] else { panic!("{results:?}") };
    let round = second.max_ns.unwrap();
    assert_eq!((first.max_ns, first.end_ns), (Some(round), Some(2 * (round + 1_000_000))));
    assert_eq!((&*second.name, second.end_ns), ("all-gather 2", Some(3 * round + 2_000_000)));

    let cut = run(
        &format!("{STAR}duration = '50us'\ncollective = [{{ kind = 'all-gather', size = '4MB' }}]"),
        &[],
    );
    assert_eq!((cut.collectives[0].mean_ns, cut.flows.never_started), (None, 40));
}

const GOAL: &str = "num_ranks 2
    rank 0 {
    l1: calc 1000 cpu 0 // These two take turns
    l2: calc 2000 cpu 0
    l3: send 1000b to 1 tag 7
    l3 requires l2
    l4: recv 1b from 1
    }
    rank 1 {
    l2 requires l1
    l1: recv 1000b from 0 tag 7
    l2: calc 500
    l3: send 0b to 0
    l3 irequires l2
    }";

#[test]
fn a_goal_schedule_keeps_its_order_or_is_refused_with_the_line() {
    let read = |goal: &str| parse_beside(&format!("{STAR}flows = 'goal'"), &[], &[("goal", goal)]);
    let end_ns = |goal: &str| read(goal).unwrap().run(&mut ()).unwrap().end_ns;
    let commented = GOAL.replace("rank 1 {", "/* a\nl9: calc 5 */ rank 1 { /* b */");
    assert_eq!(end_ns(&format!("/* c */\n{commented}")), end_ns(GOAL));
    let (flows, results) = completions(&read(GOAL).unwrap());
    // Two links of 1 µs, on each of which the packet takes 83 whole ns.
    assert_eq!(
        flows.iter().map(|it| (it.from, it.start.as_nanos())).collect::<Vec<_>>(),
        [(0, 3000), (1, 5166)]
    );
    assert_eq!(results.collectives[0].end_ns, Some((flows[1].start + flows[1].time).as_nanos()));

    for (right, wrong, cause) in [
        ("from 0 tag 7", "from 0 tag 8", "goal:11: nothing is sent"),
        ("l3 requires l2", "l3 requires l4", "goal:5: this can never start"),
        ("l3 requires l2", "l3 requires l9", "goal:6: this rank has no `l9`"),
        ("from 1", "from -1", "any rank"),
        ("to 1", "to 2", "`2` is not a rank"),
        ("num_ranks 2", "num_ranks 9", "the topology has 8"),
        ("l2: calc 500", "l1: calc 500", "this label twice"),
    ] {
        let error = read(&GOAL.replace(right, wrong)).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn incasts_by_load_come_at_random_times() {
    let (flows, results) =
        with("incast = [{ size = '5kB', senders = 4, load = 0.02, until = '20ms' }]");
    assert_near(results.bytes.goodput as f64, 0.02 * 8.0 * 12.5e9 * 0.02, 0.07, "bytes");
    let starts: Vec<_> =
        flows.iter().map(|it| it.start.as_nanos()).collect::<BTreeSet<_>>().into_iter().collect();
    let short = starts.windows(2).filter(|pair| pair[1] - pair[0] < 10_000).count();
    assert_near(
        short as f64 / starts.len() as f64,
        1.0 - (-1f64).exp(),
        0.07,
        "gaps below their mean",
    );
}

#[test]
fn only_the_measured_time_counts_for_slowdown_and_load() {
    let (flows, results) = with(
        "duration = '6ms'\noutput = { measure_from = '1ms', measure_until = '5ms' }
        poisson = [{ load = 0.4, sizes = '20kB' }]\nincast = [{ size = '500kB' }]",
    );
    let within: Vec<_> =
        flows.iter().filter(|it| (1_000_000..5_000_000).contains(&it.start.as_nanos())).collect();
    let window = results.window.unwrap();
    assert_eq!([results.slowdown.flows, window.flows], [within.len() as u64; 2]);
    assert_eq!(results.flows.completed, flows.len() as u64);
    assert_eq!(
        Some(results.slowdown.max_fct_ns.into()),
        within.iter().map(|it| it.time.as_nanos()).max()
    );
    assert_near(window.offered_load.unwrap(), 0.4, 0.04, "offered");
    assert_near(window.delivered_load, window.offered_load.unwrap(), 0.01, "delivered");
}

#[test]
fn drops_are_told_by_kind_of_packet() {
    let lossy = "topology.link = [{ between = ['h0', 's0'], loss = 0.05 }]\nflow = [{ from = 'h0', to = 'h1', size = '1MB' }]";
    let results = run(&format!("{STAR}{lossy}"), &["transport.recovery=selective"]);
    assert_eq!(results.drops_by_kind.keys().collect::<Vec<_>>(), ["ack", "data"]);
    assert_eq!(results.drops_by_kind.values().sum::<u64>(), results.drops["link"]);
}
