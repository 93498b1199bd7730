//! CoDel, flow queuing and DualPI2, on 100 Mb/s and 20 ms with a buffer of 400 ms.

use falcon_sim::Results;

use crate::{assert_near, parse_beside, run};

fn link(flows: &str, settings: &[&str]) -> Results {
    let text = format!(
        "duration = '30s'
        topology = {{ dumbbell = {{ hosts_per_side = 16, delay = '10ms' }}, rate = '1Gbit', fabric_rate = '100Mbit' }}
        switch = {{ flow_control = 'none', limit = '5MB' }}
        transport = {{ cc = 'cubic', payload = '1400B', min_timeout = '200ms' }}
        output = {{ measure_from = '15s', flows = ['h0:h16', 'h1:h17'] }}
        {flows}"
    );
    run(&text, settings)
}

const TWO: &str = "flow = [{ from = 'h0..h1', to = 'h16..h17' }]";

/// Of the link, in whole frames.
fn used(results: &Results) -> f64 {
    results.window.unwrap().delivered_load * 320.0 * 1448.0 / 1400.0
}

fn median_ms(results: &Results) -> f64 {
    results.queuing_delay.unwrap().p50_ns as f64 / 1e6
}

fn mbps(results: &Results, line: usize) -> f64 {
    let values = &results.series.flow_rates[line].values;
    values[values.len() / 2..].iter().sum::<f64>() / values.len().div_ceil(2) as f64 / 1e6
}

#[test]
fn codel_holds_cubic_near_its_target_by_marks() {
    assert!(median_ms(&link(TWO, &[])) > 100.0);
    for queue in ["codel", "fq_codel"] {
        let results = link(TWO, &[&format!("switch.queue={queue}")]);
        assert!(median_ms(&results) < 6.0 && used(&results) > 0.85, "{queue}: {results:?}");
        assert!(results.drops.is_empty());
    }
    let slack = link(TWO, &["switch.queue=codel", "switch.target=40ms"]);
    assert!((15.0..50.0).contains(&median_ms(&slack)), "{}", median_ms(&slack));
}

#[test]
fn flow_queuing_keeps_half_the_link_from_a_flood() {
    let flood = "flow = [{ from = 'h0', to = 'h16' }]
        on_off = [{ from = 'h1', to = 'h17', rate = '150Mbit', on = '30s', off = '1s' }]";
    assert!(mbps(&link(flood, &[]), 0) < 10.0);
    let shared = link(flood, &["switch.queue=fq"]);
    assert_near(mbps(&shared, 0), 48.3, 0.1, "fq");
    let managed = link(flood, &["switch.queue=fq_codel", "transport.cc=falcon"]);
    assert_near(mbps(&managed, 0), 48.3, 0.05, "fq_codel");
    assert!(median_ms(&managed) < 2.0 && managed.drops["aqm"] > 1000);
}

#[test]
fn prague_agrees_with_its_authors_code() {
    // udp_prague at e8e3435 behind a step of 1 ms: the part of the link, and the p99 wait in ms.
    for (last, part, p99) in [(0, 0.999, 1.07), (3, 0.988, 1.33), (15, 0.944, 2.63)] {
        let results = link(
            &format!("flow = [{{ from = 'h0..h{last}', to = 'h16' }}]"),
            &["transport.cc=prague"],
        );
        assert_near(used(&results), part, 0.02, last);
        assert_near(results.queuing_delay.unwrap().p99_ns as f64 / 1e6, p99, 0.1, last);
    }
}

#[test]
fn dualpi2_couples_prague_to_a_classic_flow_whose_queue_it_does_not_share() {
    let flows = "flow = [{ from = 'h0', to = 'h16' }, { from = 'h1', to = 'h17', rival = true }]";
    let results = link(flows, &["transport.cc=prague"]);
    let ratio = mbps(&results, 0) / mbps(&results, 1);
    assert!((0.4..2.5).contains(&ratio) && used(&results) > 0.95, "{ratio}");
    let delays = results.queuing_delay.unwrap();
    assert!((10e6..40e6).contains(&(delays.p99_ns as f64)), "{delays:?}");
    let classic = link(TWO, &["switch.queue=dualpi2"]);
    assert!((5.0..20.0).contains(&median_ms(&classic)), "{}", median_ms(&classic));
}

#[test]
fn a_queue_that_drops_is_refused_under_flow_control_and_a_target_without_one_is_named() {
    let text =
        "topology.dumbbell.hosts_per_side = 1\nflow = [{ from = 'h0', to = 'h1', size = '1KB' }]";
    let refused = parse_beside(text, &["switch.queue=fq", "switch.flow_control=pfc"], &[]);
    assert!(refused.unwrap_err().to_string().contains("needs `flow_control"));
    for queue in ["switch.queue=fq", "switch.queue=fifo"] {
        assert!(run(text, &[queue, "switch.target=1ms"]).unused_keys.contains_key("switch.target"));
    }
}
