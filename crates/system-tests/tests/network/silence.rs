//! What `trace` shows where Falcon is missing, stopped or filtered.

use falcon_lab::topology::Family;
use falcon_testkit::{eventually, holds, require_root};
use serde_json::json;

use crate::net::{FAMILIES, Net, column};
use crate::site;

/// The table and the error of a trace that gets no reply.
fn failure(net: &Net) -> [String; 2] {
    let output = net
        .falcon("s", &format!("trace {} --count 10 --timeout 500ms", net.address("d")))
        .output()
        .unwrap();
    assert_eq!(output.status.code(), Some(1));
    [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap())
}

#[test]
fn without_a_responder_the_routers_are_listed_and_a_black_hole_or_a_firewall_is_placed() {
    require_root!();
    for family in FAMILIES {
        let nodes = "s:host a:falcon b:plain c:plain d:host:responder=false";
        let net = Net::over(family, nodes, &["s a", "a b; delay = '10ms'", "b c", "c d"]);
        let routers = ["a", "b", "c"].map(|node| net.address(node));
        let expect = |listed: &[String], said: &[&str]| {
            eventually(|| {
                let [table, error] = failure(&net);
                let shown: Vec<_> =
                    routers.iter().filter(|it| table.contains(*it)).cloned().collect();
                holds(shown == listed && said.iter().all(|it| error.contains(it)), (table, error))
            });
        };
        expect(&routers, &["no responder listens", "--answer"]);

        let drop = |what| {
            format!(
                "nft 'flush ruleset; table inet t {{ chain c {{ type filter hook forward priority 0; {what} drop; }}; }}'"
            )
        };
        net.sh("b", &drop("udp dport 31260"));
        expect(&routers, &[&format!("no further than hop 2 ({})", routers[1]), "firewall"]);
        net.sh("b", &drop("iifname eth0"));
        expect(&routers[..2], &[&format!("ends after hop 2 ({})", routers[1]), "firewall"]);
    }
}

#[test]
fn a_rejecting_firewall_a_loop_and_a_dead_uplink_are_told_apart() {
    require_root!();
    let nodes = "s:host a:plain b:plain c:plain d:host";
    let net = Net::over(Family::Ipv4, nodes, &["s a", "a b", "b c", "c d"]);
    for node in ["a", "b"] {
        net.sh(node, "echo 0 > /proc/sys/net/ipv4/icmp_ratelimit");
    }
    let expect = |words: &str| {
        eventually(|| {
            let [table, error] = failure(&net);
            holds(error.contains(words), (table, error))
        });
    };
    net.sh(
        "b",
        "nft 'table inet t { chain c { type filter hook forward priority 0; udp dport 31260 reject; }; }'",
    );
    expect(&format!("a firewall at hop 2 ({}) rejects", net.address("b")));
    net.sh(
        "b",
        &format!("nft flush ruleset; ip route replace {} via 172.17.1.2", net.address("d")),
    );
    expect(&format!("routes loop from hop 2 back to hop 1 ({})", net.address("a")));
    let _node = net.daemon("a", site::NODE);
    net.sh("b", "ip link set eth0 down");
    net.sh("a", "ip neighbour flush dev eth1 nud all");
    expect(&format!("hop 1 ({})", net.address("a")));
}

#[test]
fn a_recording_goes_on_while_only_pings_are_answered() {
    require_root!();
    let net = Net::up("s:host a:plain d:host:responder=false", &["s a", "a d"]);
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("night.jsonl");
    let trace = format!("trace {} -i 100ms --record {}", net.address("d"), file.display());
    let _trace = crate::net::Process::spawn(&mut net.falcon("s", &format!("{trace} --report")));
    // Without a recording it gives up after ten.
    eventually(|| {
        let lines = std::fs::read_to_string(&file).unwrap_or_default().lines().count();
        holds(lines > 25, lines)
    });
}

#[test]
fn a_stopped_node_is_unobserved_and_no_outage_even_without_locator_routes() {
    require_root!();
    for family in FAMILIES {
        let mut net = Net::over(
            family,
            "s:host a:falcon b:falcon c:falcon d:host",
            &["s a", "a b", "b c", "c d"],
        );
        for node in ["a", "b", "c", "d"] {
            net.sh(node, "ip -6 route flush root 5f00::/32");
        }
        let mut trace = crate::net::Process::spawn(
            &mut net.falcon("s", &format!("trace {} --json --timeout 60s", net.address("d"))),
        );
        let mut lines =
            trace.output().map(|line| serde_json::from_str::<serde_json::Value>(&line).unwrap());
        assert_eq!(column(&lines.next().unwrap(), "node"), json!([1, 2, 3]));
        assert!(net.0.kill("b", "node"));
        let line = lines.find(|line| line["unobserved_hops"] == 1).unwrap();
        assert_eq!(
            (column(&line, "node"), column(&line, "queue_bytes")),
            (json!([1, 3]), json!([0, 0]))
        );
        let address = net.address("b");
        assert!(lines.take(1000).any(|line| line["routers"][1]["address"] == address));
    }
}
