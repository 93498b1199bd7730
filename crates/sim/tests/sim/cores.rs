//! Networks of 512 hosts or more, whose hosts and fabric run apart.

use falcon_proto::Time;
use falcon_sim::observer::{Step, Throttle};
use falcon_sim::{Observer, Port};

use crate::{assert_near, parse, run};

const LARGE: &str = "topology.leaf_spine = { leaves = 16, spines = 4, hosts_per_leaf = 32 }
    transport.payload = '4000B'
    permutation = [{ hosts = 'h0..h127', size = '200KB' }]
    incast = [{ from = 'h128..h191', to = 'h255', size = '100KB' }]
    output = { watch = ['leaf7:h255', 'h0:leaf0'], measure_from = '10us', measure_until = '60us' }";

#[test]
fn one_core_and_two_give_the_same_bytes() {
    let lossy_link = "topology.link=[{ between = ['h0..h31', 'leaf0'], loss = 0.01 }]";
    let flapping = "failure=[{ link = 'leaf1:spine0', until = '20us', every = '50us', reroute_after = '5us' }]";
    let cases: [&[&str]; 7] = [
        &[],
        &["transport.cc=dcqcn", "switch.limit=50KB"],
        &["transport.cc=falcon", "switch.flow_control=credit", lossy_link],
        &[
            "transport.cc=falcon",
            "transport.path_choice=falcon-spray",
            "switch.trim=true",
            flapping,
        ],
        &["transport.cc=nscc", lossy_link],
        &[
            "transport.cc=cubic",
            "switch.queue=fq_codel",
            "switch.target=10us",
            "switch.limit=200KB",
        ],
        &["transport.cc=falcon", "duration=70us"],
    ];
    for settings in cases {
        let scenario = parse(LARGE, settings);
        let [one, two, many] = [1, 2, 8].map(|cores| scenario.run_on(cores, &mut ()).unwrap());
        assert!(one.to_json() == two.to_json() && one == many, "{settings:?}");
        assert!(
            one.flows.completed == 192 || one.end_ns == 70_000,
            "{settings:?}: {:?}",
            one.flows
        );
    }
}

#[test]
fn running_apart_changes_only_the_order_within_a_nanosecond() {
    for settings in [&[][..], &["transport.cc=none", "switch.limit=50KB"], &["transport.cc=falcon"]]
    {
        let apart = run(LARGE, settings);
        // Leaves that nothing uses make the difference.
        let whole = run(&LARGE.replace("leaves = 16", "leaves = 8"), settings);
        let figures = |results: &falcon_sim::Results| {
            let series = &results.series;
            [
                results.end_ns as f64,
                results.data_packet_hops as f64,
                results.bytes.on_links as f64,
                results.peak_queue_bytes as f64,
                results.paused_ns as f64 + 1e5,
                series.port_rates.iter().flat_map(|line| &line.values).sum::<f64>()
                    * series.interval_ns as f64,
                series.deepest_queue_bytes.iter().copied().fold(0.0, f64::max),
            ]
        };
        for (index, (apart, whole)) in figures(&apart).into_iter().zip(figures(&whole)).enumerate()
        {
            assert_near(apart, whole, 0.25, (settings, index));
        }
    }
}

#[test]
fn an_observer_hears_of_both_sides_in_the_order_of_time_and_changes_nothing() {
    #[derive(Default)]
    struct Log(Vec<(Time, bool)>);
    impl Observer for Log {
        fn wants_packets(&self) -> bool {
            true
        }

        fn on_packet(&mut self, now: Time, step: &Step) {
            self.0.push((now, step.port.node < 512));
        }

        fn on_probe(&mut self, now: Time, port: Port, _: &[u8]) {
            self.0.push((now, port.node < 512));
        }

        fn on_throttle(&mut self, now: Time, port: Port, _: Throttle) {
            self.0.push((now, port.node < 512));
        }
    }
    let scenario = parse(LARGE, &["transport.cc=falcon", "switch.limit=50KB"]);
    let mut log = Log::default();
    assert!(scenario.run_on(2, &mut log).unwrap() == scenario.run_on(1, &mut ()).unwrap());
    assert!(log.0.is_sorted_by_key(|note| note.0));
    assert!(log.0.iter().any(|note| note.1) && log.0.iter().any(|note| !note.1));
}

#[test]
fn a_deadlock_in_the_fabric_ends_the_run() {
    let text = "topology.parking_lot = { switches = 5, hosts_per_switch = 103 }
        topology.link = [{ between = ['s4', 's0'] }]
        switch = { buffer = '8MiB', limit = '50KB' }
        transport.cc = 'none'
        flow = [{ from = 'h0, h103, h206, h309, h412', to = 'h206, h309, h412, h0, h103', size = '100MB' }]";
    assert_eq!(run(text, &[]).deadlock.unwrap().len(), 5);
}
