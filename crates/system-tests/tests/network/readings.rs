//! The reading is that of the monitored class, in the forward direction, wherever routes lead.

use std::time::Duration;

use falcon_testkit::{eventually, holds, require_root};
use serde_json::json;

use crate::net::{FAMILIES, Net, column, number};

/// DSCP 10 drains so slowly that a burst stands in it for the whole test. DSCP 20 stays idle.
const CLASSES: &str =
    "rate = '10Mbit', buffer = '1MB', classes = [{ dscp = 10, ceiling = '64kbit' }, { dscp = 20 }]";
const STANDING_FRAMES: u64 = 700;
/// What a trace's first check probe and a node's copy of a probe add to the queue that they measure.
const OWN_BYTES: u64 = 1200;
const LOAD_LIMIT: Duration = Duration::from_secs(120);

/// Fills DSCP 10 at `router` towards `d`, and the `reverse` queue in both DSCP 10 and 20 from `from`
/// to `to`. Then checks every hop's reading in both classes.
fn assert_reads_only_the_forward_queue(
    net: &Net,
    nodes: &[u64],
    router: (&str, usize, &str),
    reverse: [&str; 4],
) {
    let (name, place, interface) = router;
    let [from, to, reverse_router, reverse_interface] = reverse;
    net.sender("s", "d", 10).burst(STANDING_FRAMES);
    net.sender(from, to, 10).burst(STANDING_FRAMES / 2);
    let _reverse_load = net.sender(from, to, 20).start(20_000_000, LOAD_LIMIT).unwrap();
    eventually(|| {
        holds(
            net.backlog(reverse_router, reverse_interface, "31:") > 200_000,
            "the reverse queue is short",
        )
    });

    let before = net.backlog(name, interface, "30:");
    let loaded = net.answer("--dscp 10");
    let after = net.backlog(name, interface, "30:");
    assert_eq!(column(&loaded, "node"), json!(nodes));
    let hop = &loaded["hops"][place];
    let depth = number(&hop["queue_bytes"]);
    assert!(
        after > 200_000 && (after..=before + OWN_BYTES).contains(&depth),
        "tc showed {before}, then {after}: {loaded}"
    );
    assert_eq!(
        (&hop["egress"], &hop["congested"]),
        (&json!(net.ifindex(name, interface)), &json!(true))
    );
    assert_eq!((&hop["capacity_bps"], &loaded["bottleneck"]), (&json!(64_000), &hop["node"]));
    assert!(
        number(&hop["queue_delay_us"]) >= depth * 125,
        "it cannot drain faster than its ceiling: {hop}"
    );
    assert_eq!(loaded["path_queue_delay_us"], hop["queue_delay_us"]);
    let mut depths = vec![0; nodes.len()];
    assert_eq!(column(&net.answer("--dscp 20"), "queue_bytes"), json!(depths));
    depths[place] = depth;
    assert_eq!(column(&loaded, "queue_bytes"), json!(depths));
}

#[test]
fn a_standing_queue_reads_as_tc_shows_it_and_other_queues_do_not_show() {
    require_root!();
    for family in FAMILIES {
        let net = Net::over(
            family,
            "s:host a:falcon b:falcon c:falcon d:host",
            &["s a", &format!("a b; {CLASSES}"), "b c", "c d"],
        );
        assert_reads_only_the_forward_queue(
            &net,
            &[1, 2, 3],
            ("a", 0, "eth1"),
            ["d", "s", "b", "eth0"],
        );
    }
}

#[test]
fn the_same_holds_when_every_route_home_leads_another_way() {
    require_root!();
    let net = Net::up(
        "s:host a:falcon b:falcon d:host home:plain x:host y:host",
        &[
            "s a",
            &format!("a b; {CLASSES}"),
            "b d",
            "s home; cost_from = { s = 99 }",
            "home a",
            "home b",
            "home d; cost_from = { home = 99 }",
            "x a",
            "y b",
        ],
    );
    for (node, link) in [("a", 5), ("b", 6), ("d", 7)] {
        net.sh(node, &format!("ip -6 route replace {} via fd00:fa1c:{link}::5", net.address("s")));
        net.sh(node, "ip -6 route flush root 5f00::/32");
    }
    net.sh(
        "home",
        "ip -6 route flush root 5f00::/32; ip -6 route replace blackhole fd00:fa1c::1/128",
    );
    assert_reads_only_the_forward_queue(&net, &[1, 2], ("a", 0, "eth1"), ["y", "x", "b", "eth0"]);
}

#[test]
fn the_same_holds_across_a_lan_shared_by_several_routers() {
    require_root!();
    for family in FAMILIES {
        let net = Net::over(
            family,
            "s:host rival:host a:falcon other:falcon b:falcon idle:falcon d:host",
            &["s a", "rival other", &format!("a other b idle; {CLASSES}"), "b d"],
        );
        // The rival's router becomes the first neighbour of `b` on the LAN, and stays in use.
        let mut rival = crate::net::Process::spawn(
            &mut net.falcon("rival", &format!("trace {} --json", net.address("d"))),
        );
        let mut rival_answers = rival.output().filter(|line| line.contains("\"ok\""));
        assert!(rival_answers.next().unwrap().contains("\"node\":2"));

        assert_reads_only_the_forward_queue(
            &net,
            &[1, 3],
            ("a", 0, "eth1"),
            ["d", "s", "b", "eth0"],
        );
        assert_eq!(net.answer("")["hops"][1]["ingress"], net.ifindex("b", "eth0"));
    }
}

#[test]
fn a_full_link_shows_in_utilization_and_in_the_table() {
    require_root!();
    let net = Net::up(
        "s:host a:falcon p:plain d:host",
        &["s a", "a p; rate = '2Mbit', buffer = '400ms'", "p d"],
    );
    // One trace after another would itself load so slow a link.
    eventually(|| {
        let line = net.trace("--count 4 --interval 200ms").pop().unwrap();
        holds(line["hops"][0]["utilization"].as_f64().is_some_and(|share| share < 0.1), line)
    });
    let _load = net.sender("s", "d", 0).start(4_000_000, LOAD_LIMIT).unwrap();
    net.answer_where("", |line| {
        let hop = &line["hops"][0];
        hop["utilization"].as_f64() > Some(0.9)
            && (360_000..440_000).contains(&number(&hop["queue_delay_us"]))
    });

    let table = falcon_testkit::output_of(
        &mut net.falcon("s", &format!("trace {} --count 3", net.address("d"))),
    );
    let lines: Vec<_> = table.rsplit("\n\n").next().unwrap().lines().collect();
    assert!(lines[0].starts_with("To fd00:fa1c::4, DSCP 0: "), "{table}");
    assert!(
        lines[4].starts_with("  1  a     eth0>eth1 fd00:fa1c:1::2 ")
            && lines[4].ends_with("2 Mb/s congested"),
        "{table}"
    );
    assert_eq!(lines[5], "  2  unobserved");
    assert!(lines[6].ends_with("s of queuing at a eth1."), "{table}");
    assert!(lines[..7].iter().all(|line| line.chars().count() <= 100), "{table}");
    assert!(!table.contains("to pings"), "{table}");
}

#[test]
fn the_senders_own_queue_is_reported_apart_from_the_hops() {
    require_root!();
    let net = Net::up("s:host a:falcon d:host", &[&format!("s a; {CLASSES}"), "a d"]);
    net.sender("s", "d", 10).burst(STANDING_FRAMES);
    let before = net.backlog("s", "eth0", "30:");
    let line = net.answer("--dscp 10 --queue 10=30:");
    let (local, after) = (&line["local"], net.backlog("s", "eth0", "30:"));
    // The check probe joins that queue, before or after it is read.
    let held = after.saturating_sub(1000)..=before + 1000;
    assert!(after > 200_000 && held.contains(&number(&local["queue_bytes"])), "{line}");
    assert_eq!((&local["interface"], &local["congested"]), (&json!("eth0"), &json!(true)));
    assert_eq!(
        (column(&line, "queue_bytes"), &line["path_queue_delay_us"]),
        (json!([0]), &json!(0))
    );
    let table = falcon_testkit::output_of(
        &mut net.falcon("s", "trace fd00:fa1c::3 --count 1 --timeout 60s --dscp 10 --queue 10=30:"),
    );
    assert!(table.contains("s of queuing at this host's own eth0, class AF11."), "{table}");
}

#[test]
fn a_reading_is_younger_than_an_echo_could_be() {
    require_root!();
    let net = Net::up("s:host a:falcon b:falcon d:host", &["s a", "a b; delay = '400ms'", "b d"]);
    // An echo of the first router would be 800 ms old.
    let line = net
        .answer_where("--synchronized-clocks", |line| number(&line["hops"][0]["age_us"]) < 200_000);
    assert!(
        number(&line["hops"][1]["age_us"]) >= 400_000 && number(&line["rtt_us"]) >= 800_000,
        "{line}"
    );
    assert_eq!(
        column(&net.answer(""), "age_us"),
        json!([null, null]),
        "clocks are not assumed to agree"
    );
}
