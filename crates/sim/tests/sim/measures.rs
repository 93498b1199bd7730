//! Fairness, queuing delay and single flows' rates, on loads whose figures can be worked out.

use crate::{assert_near, parse_beside, run};

/// Three senders at their links' rates of 10, 20 and 40 Gb/s, of which the last two share one of 50.
const UNEQUAL: &str = "duration = '4ms'
    topology.parking_lot = { switches = 1, hosts_per_switch = 5 }
    topology.link = [
        { between = ['h0', 's0'], rate = '10Gbit' },
        { between = ['h1', 's0'], rate = '20Gbit' },
        { between = ['h2', 's0'], rate = '40Gbit' },
        { between = ['h4', 's0'], rate = '50Gbit' },
    ]
    switch = { flow_control = 'none', limit = '20MB' }
    transport.cc = 'none'
    flow = [{ from = 'h0', to = 'h3' }, { from = 'h1..h2', to = 'h4' }]
    output = { measure_from = '2ms', flows = [2, 'h1:h4', 'h3:h0'] }";

#[test]
fn fairness_is_of_the_flows_that_ran_throughout() {
    // A FIFO gives 10, 16.7 and 33.3, where max-min is 10, 20 and 30.
    let fairness = run(UNEQUAL, &[]).window.unwrap().fairness.unwrap();
    assert_eq!(fairness.flows, 3);
    assert_near(fairness.jain, 3600.0 / (3.0 * (100.0 + 277.8 + 1111.1)), 0.002, "Jain's index");
    assert_near(fairness.max_min_distance.unwrap(), 1.0 / 6.0, 0.02, "the distance");

    let visited =
        run(UNEQUAL, &["incast=[{ to = 'h3', from = 'h4', size = '1KB', start = '3ms' }]"]);
    let fairness = visited.window.unwrap().fairness.unwrap();
    assert_eq!((fairness.flows, fairness.max_min_distance), (3, None));
}

#[test]
fn queuing_delay_is_what_packets_met_in_the_measured_time() {
    // At 60 into 50, a packet that arrives at t has waited t / 6. A sixth of all meet no queue.
    let delays = run(UNEQUAL, &[]).queuing_delay.unwrap();
    assert_near(delays.max_ns as f64, 4e6 / 6.0, 0.02, "the most");
    assert_near(delays.p50_ns as f64, 2.8e6 / 6.0, 0.02, "the median");
    let alone = run(UNEQUAL, &["flow=[{ from = 'h0', to = 'h3' }]"]).queuing_delay.unwrap();
    assert!(alone.packets > 2000 && alone.max_ns <= 1, "{alone:?}");
}

#[test]
fn any_flow_has_a_series_by_its_number_or_its_hosts() {
    let lines = run(UNEQUAL, &[]).series.flow_rates;
    assert_eq!(
        lines.iter().map(|line| &*line.name).collect::<Vec<_>>(),
        ["flow 2", "h1 to h4", "h3 to h0"]
    );
    let gbps = |line: usize| {
        lines[line].values.iter().sum::<f64>() / lines[line].values.len() as f64 / 1e9
    };
    assert_near(gbps(0), 33.33 / 1.048, 0.01, 0);
    assert_near(gbps(1), 16.67 / 1.048, 0.01, 1);
    assert_eq!(gbps(2), 0.0);
    assert_eq!(run(UNEQUAL, &[]).notes, ["`output.flows` has h3 to h0, which no flow matched"]);
    for (flow, cause) in
        [("'h0'", "two hosts"), ("'h0:s0'", "two hosts"), ("'h0:h9'", "no node `h9`")]
    {
        let error = parse_beside(UNEQUAL, &[&format!("output.flows=[{flow}]")], &[]).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn rails_keep_a_server_and_a_rail_off_the_spines() {
    let text = "topology.rails = { servers = 4, gpus_per_server = 4, spines = 2, servers_per_leaf = 2, scale_up_rate = '800Gbit' }
        transport.cc = 'none'
        flow = [{ from = 'h0', to = 'h1', size = '100KB' }]";
    let to = |host| run(text, &[&format!("flow.to=h{host}")]);
    assert_eq!([1, 4, 5, 8].map(|host| to(host).data_packet_hops), [200, 200, 400, 400]);
    let loaded = run(text, &["poisson=[{ load = 0.5, sizes = '10KB', until = '200us' }]"]);
    assert_near(loaded.bytes.goodput as f64, 16.0 * 0.5 * 12.5 * 200e3, 0.1, "half the NICs' rate");
    assert!(to(1).end_ns < 6000 && to(4).end_ns > 12_000);
}
