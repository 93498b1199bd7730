//! Swift, PowerTCP and windowed DCQCN, against the equilibria of their laws and their references' figures.

use falcon_sim::Results;

use crate::{assert_near, run};

/// Endless flows into one port of 100 Gb/s. The base RTT is 4.2 µs.
fn incast(senders: usize, settings: &[&str]) -> Results {
    let text = format!(
        "duration = '8ms'\ntopology.parking_lot = {{ switches = 1, hosts_per_switch = {} }}
        flow = [{{ from = 'h1..h{senders}', to = 'h0' }}]\noutput.watch = ['s0:h0']",
        senders + 1
    );
    run(&text, settings)
}

/// The mean over the later half.
fn settled(values: &[f64]) -> f64 {
    values[values.len() / 2..].iter().sum::<f64>() / values.len().div_ceil(2) as f64
}

#[test]
fn powertcp_settles_at_eta_and_its_steps_without_a_queue() {
    for senders in [2, 8] {
        let series = incast(senders, &["transport.cc=powertcp"]).series;
        let expected = 95e9 + senders as f64 * 150e6;
        assert_near(settled(&series.port_rates[0].values), expected, 0.03, senders);
        assert!(settled(&series.port_queue_bytes[0].values) < 5000.0);
    }
}

#[test]
fn swift_fills_the_link_and_holds_the_delay_near_a_target_that_grows_with_the_senders() {
    let delay_us = |senders| {
        let series = incast(senders, &["transport.cc=swift"]).series;
        assert_near(settled(&series.port_rates[0].values), 100e9, 0.01, senders);
        4.2 + settled(&series.port_queue_bytes[0].values) / 12_500.0
    };
    let [few, many] = [4, 64].map(delay_us);
    assert_near(few, 25.5, 0.15, "windows of near 100 packets");
    assert_near(many, 25.5 + 100.0 * (0.39 - 0.1) / 3.06, 0.15, "windows of seven packets");
    let far = "topology.dumbbell = { hosts_per_side = 1, delay = '100us' }\nflow = [{ from = 'h0', to = 'h1', size = '20MB' }]";
    assert!(run(far, &["transport.cc=swift"]).slowdown.mean < 1.1);
}

#[test]
fn a_window_bounds_dcqcns_queue_by_what_its_senders_have_in_flight() {
    let peak = |window| {
        incast(16, &["transport.cc=dcqcn", &format!("transport.parameters.dcqcn.window={window}")])
            .peak_queue_bytes
    };
    let in_flight = 16 * 56_000;
    assert!(peak(1) < in_flight && peak(0) > 2 * in_flight);
}

#[test]
fn incasts_take_as_long_as_in_the_references() {
    // The mean and the longest times in µs: of ns3-datacenter at 15b7af0, and of Broadcom's htsim.
    let cases = [
        (
            "model = 'hpcc'\ntopology.parking_lot = { switches = 1, hosts_per_switch = 17 }
            transport = { cc = 'powertcp', parameters.powertcp.min_rate_mbps = 100 }
            incast = [{ to = 'h0', size = '2MB' }]",
            [2840.0, 2945.0],
        ),
        (
            "topology.fat_tree.k = 8\nswitch = { flow_control = 'none', limit = '20MB' }
            transport = { cc = 'swift', payload = '4000B' }
            incast = [{ to = 'h0', senders = 64, size = '2MB' }]",
            [9733.0, 10_258.0],
        ),
    ];
    for (text, [mean, longest]) in cases {
        let times = run(text, &[]).slowdown;
        assert_near(times.mean_fct_ns / 1e3, mean, 0.1, text);
        assert_near(times.max_fct_ns as f64 / 1e3, longest, 0.03, text);
    }
}
