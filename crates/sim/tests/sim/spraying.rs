//! Packets that each take their own path, and fabrics that trim.

use falcon_sim::Results;

use crate::{assert_near, built_in, parse_beside, run};

/// Eight hosts send 1 MB each over eight spines: 81 µs on a link, and an RTT of 9.
const ACROSS: &str = "topology.leaf_spine = { leaves = 2, spines = 8, hosts_per_leaf = 8 }
    switch.trim = true
    transport = { cc = 'nscc', payload = '4000B', initial_window_bdp = 1.5 }
    flow = [{ from = 'h0..h7', to = 'h8..h15', size = '1MB' }]";
const FALCON: [&str; 2] = ["transport.cc=falcon", "transport.path_choice=falcon-spray"];
const SPRAYERS: [&[&str]; 3] = [&["transport.path_choice=spray"], &[], &FALCON];

#[track_caller]
fn time_us(results: &Results) -> f64 {
    assert_eq!(results.flows.unfinished(), 0);
    results.slowdown.max_fct_ns as f64 / 1e3
}

#[test]
fn spraying_fills_a_fabric_in_which_flows_would_collide_and_repeats_nothing() {
    assert!(time_us(&run(ACROSS, &["transport.path_choice=ecmp"])) > 160.0);
    for settings in SPRAYERS {
        let results = run(ACROSS, settings);
        assert!((90.0..108.0).contains(&time_us(&results)), "{settings:?}: {}", time_us(&results));
        assert!(results.flows.reordered > 100);
        assert_eq!(results.flows.retransmissions, results.drops.values().sum::<u64>());
    }
}

#[test]
fn reps_and_the_readings_each_take_less_of_a_slow_link() {
    let [random, reps, falcon] =
        SPRAYERS.map(|settings| time_us(&run(built_in("spraying"), settings)));
    assert!(falcon < 0.95 * reps && reps < 0.9 * random, "{random}, {reps}, {falcon}");
}

#[test]
fn every_byte_arrives_past_a_link_that_routing_does_not_know_has_failed() {
    for failure in ["", ", until = '45us', every = '70us'"] {
        let text = format!(
            "{ACROSS}\nfailure = [{{ link = 'leaf0:spine3', at = '20us', reroute_after = '1s'{failure} }}]"
        );
        let [_, reps, falcon] = SPRAYERS.map(|settings| {
            let results = run(&text, settings);
            assert_eq!(results.bytes.goodput, 8_000_000);
            assert!(results.drops["link"] > 0);
            time_us(&results)
        });
        assert!(falcon < 170.0 && falcon < 1.1 * reps, "{reps}, {falcon}");
    }
}

#[test]
fn the_readings_take_packets_off_a_paused_link() {
    // Cross traffic from a third leaf overloads one spine's slow link to a fourth, and pauses its own way there.
    let text = "duration = '2ms'
        topology.hosts = ['a', 'b', 'c', 'd']
        topology.switches = ['in', 'left', 'right', 'out']
        topology.link = [
            { between = ['a', 'in'] }, { between = ['c', 'in'] }, { between = ['b', 'out'] },
            { between = ['in', 'left'] }, { between = ['in', 'right'] },
            { between = ['left', 'out'] }, { between = ['right', 'out'] },
            { between = ['d', 'left'], rate = '2Gbit' },
        ]
        switch.limit = '100KB'
        transport = { cc = 'falcon', payload = '4000B' }
        flow = [{ from = 'a', to = 'b' }]
        on_off = [{ from = 'c', to = 'd', rate = '4Gbit', on = '2ms', off = '1ms' }]
        output = { measure_from = '1ms' }";
    let [blind, read] = ["spray", "falcon-spray"].map(|choice| {
        let results = run(text, &[&format!("transport.path_choice={choice}")]);
        assert!(results.pauses > 0);
        results.window.unwrap().delivered_load
    });
    assert!(read > 2.0 * blind, "{blind}, {read}");
}

#[test]
fn a_trimmed_packet_is_sent_again_without_a_timeout_under_any_recovery() {
    let text = "topology.parking_lot = { switches = 1, hosts_per_switch = 9 }
        switch.trim = true
        transport = { cc = 'none', min_timeout = '1s' }
        flow = [{ from = 'h1..h8', to = 'h0', size = '50KB' }]";
    for recovery in ["unordered", "selective"] {
        let results = run(text, &[&format!("transport.recovery={recovery}")]);
        assert_eq!(results.drops.keys().collect::<Vec<_>>(), ["trimmed"]);
        assert_eq!(results.flows.retransmissions, results.drops["trimmed"]);
        assert!(time_us(&results) < 60.0);
    }
    assert!(time_us(&run(text, &["transport.recovery=go-back-n"])) < 1e4);
}

#[test]
fn headers_leave_room_for_data_whatever_the_law() {
    let text = "duration = '100ms'\ntopology.parking_lot = { switches = 1, hosts_per_switch = 32 }
        switch.trim = true\nincast = [{ to = 'h0', size = '200KB' }]";
    for cc in ["dcqcn", "timely", "dctcp", "none"] {
        assert!(time_us(&run(text, &[&format!("transport.cc={cc}")])) < 20e3, "{cc}");
    }
}

#[test]
fn what_a_receiver_discards_out_of_order_is_sent_again_in_a_lossless_class() {
    let text =
        "duration = '1s'\ntopology.leaf_spine = { leaves = 2, spines = 4, hosts_per_leaf = 4 }
        topology.link = [{ between = ['leaf0', 'spine0'], delay = '3us' }]
        transport = { path_choice = 'spray', recovery = 'go-back-n' }
        poisson = [{ load = 0.3, sizes = '10KB', until = '200us' }]";
    assert!(time_us(&run(text, &[])) < 1e5);
}

#[test]
fn the_timeout_allows_for_the_longest_of_equal_paths() {
    for spine in [0, 7] {
        let far =
            format!("topology.link=[{{ between = ['leaf0', 'spine{spine}'], delay = '100us' }}]");
        assert_eq!(run(ACROSS, &[&far]).flows.retransmissions, 0);
    }
}

#[test]
fn falcon_slows_down_where_all_paths_are_full() {
    let text = "topology.leaf_spine = { leaves = 2, spines = 2, hosts_per_leaf = 4 }
        switch.trim = true\nflow = [{ from = 'h0..h3', to = 'h4..h7', size = '10MB' }]";
    for seed in ["seed=1", "seed=2", "seed=3"] {
        let results = run(text, &[FALCON[0], FALCON[1], seed]);
        assert!(
            time_us(&results) < 2000.0 && results.flows.retransmissions < 1000,
            "{:?}",
            results.flows
        );
    }
}

#[test]
fn nscc_agrees_with_htsim() {
    // The mean and the longest times of Ultra Ethernet's htsim at 40ccb05, with REPS.
    let tree = "topology.fat_tree.k = 8\ntransport = { cc = 'nscc', payload = '4000B' }";
    let cases = [
        ("permutation = [{ size = '2MB' }]", 198.8, 211.4),
        ("incast = [{ to = 'h0', senders = 64, size = '2MB' }]", 9847.0, 10_445.0),
    ];
    for (traffic, mean, longest) in cases {
        let results = run(&format!("{tree}\n{traffic}"), &[]);
        assert_near(results.slowdown.mean_fct_ns / 1e3, mean, 0.1, traffic);
        assert_near(time_us(&results), longest, 0.11, traffic);
    }
}

#[test]
fn what_cannot_go_together_is_refused() {
    let cases = [
        ("switch.flow_control=pfc", "trimming needs `flow_control"),
        ("switch.queue=codel", "trimming needs `queue"),
        ("transport.path_choice=falcon-spray", "needs `signal"),
        ("failure=[{ link = 'leaf0:spine0', every = '1ms' }]", "needs an `until`"),
        (
            "failure=[{ link = 'leaf0:spine0', until = '2ms', every = '1ms' }]",
            "this time must be from 2",
        ),
    ];
    for (setting, cause) in cases {
        let error = parse_beside(ACROSS, &[setting], &[]).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_flow_that_was_granted_a_packet_while_it_had_none_sends_its_next_repair() {
    let text = "seed = 3\nduration = '20ms'\nswitch.trim = true\ntopology.fat_tree.k = 8
        topology.link = [{ between = ['edge0', 'agg0'], rate = '25Gbit' }]
        collective = [{ kind = 'all-to-all', size = '8192kB' }]
        transport = { cc = 'falcon', path_choice = 'falcon-spray', payload = '4000B', initial_window_bdp = 1.5 }";
    assert_eq!(run(text, &[]).flows.completed, 128 * 127);
}
