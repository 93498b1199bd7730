//! `node --answer`, and IPv4 through NAT.

use std::time::{Duration, Instant};

use falcon_lab::topology::Family;
use falcon_lab::trial::{self, Gauge};
use falcon_testkit::{eventually, holds, output_of, require_root};
use serde_json::json;

use crate::net::{FAMILIES, Net, column, number};
use crate::site::{self, Outside};

const STANDING: &str =
    "rate = '10Mbit', buffer = '1MB', classes = [{ dscp = 10, ceiling = '64kbit' }]";

fn site(family: Family, uplink: &str) -> Net {
    let nodes = "s:host a:plain isp:plain d:host:responder=false x:host";
    let net = Net::over(
        family,
        nodes,
        &["s a; delay = '100us'", &format!("a isp; {uplink}"), "isp d; delay = '30ms'", "x a"],
    );
    site::masquerade(&net);
    net
}

#[test]
fn the_boundary_answers_with_its_uplinks_queue_and_lets_nothing_out() {
    require_root!();
    for family in FAMILIES {
        let net = site(family, STANDING);
        let _node = net.daemon("a", &format!("{} --interface eth2", site::NODE));
        let outside = Outside::watch(&net, "isp");
        let _load = net.sender("s", "d", 10).start(1_000_000, Duration::from_secs(120)).unwrap();
        let line = net.answer_where("--dscp 10", |line| {
            line["hops"][0]["queue_bytes"].as_u64() > Some(50_000)
        });
        assert_eq!(
            (&line["partial"], &line["hops"][0]["capacity_bps"]),
            (&json!(true), &json!(64_000))
        );
        assert_eq!(line["hops"][0]["egress"], net.ifindex("a", "eth1"));
        assert!(number(&line["rtt_us"]) < 60_000, "{line}");
        // In a class without traffic, the trace's pings show the queue.
        eventually(|| {
            let line = net.trace("--count 20").pop().unwrap();
            holds(line["hops"][0]["queue_bytes"] == 0, line)
        });

        let table = output_of(
            &mut net.falcon("s", &format!("trace {} --count 15 --dscp 0", net.address("d"))),
        );
        for said in ["edge", "eth0>eth1", &net.address("d")] {
            assert!(table.contains(said), "{table}");
        }
        let stranger =
            net.refusal("x", &format!("trace {} --count 1 --timeout 300ms", net.address("d")));
        assert!(stranger.contains("no reply from"), "{stranger}");
        assert!(matches!(outside.count(), [0, (1..)]));
    }
}

#[test]
fn the_last_node_answers_for_a_host_without_a_responder_until_one_starts() {
    require_root!();
    for family in FAMILIES {
        let nodes = "s:host a:falcon:id=1 b:plain d:host:responder=false";
        let net = Net::over(family, nodes, &["s a", "a b", &format!("b d; {STANDING}")]);
        let _node = net.daemon(
            "b",
            &format!("node --id 2 --interface eth0,eth1 --answer {}", family.prefix()),
        );
        net.sender("s", "d", 10).burst(700);
        let line = net.answer_where("--dscp 10", |line| line["bottleneck"] == 2);
        assert_eq!((column(&line, "node"), &line["partial"]), (json!([1, 2]), &json!(true)));

        let mut trace = crate::net::Process::spawn(
            &mut net.falcon("s", &format!("trace {} --json", net.address("d"))),
        );
        let mut lines = trace.output();
        assert!(lines.any(|line| line.contains("\"partial\":true")));
        let _responder = net.daemon("d", &format!("responder --allow {}", family.prefix()));
        assert!(lines.take(1000).any(|line| line.contains("\"partial\":false")));
    }
}

#[test]
fn a_reply_retraces_its_way_through_nat_at_a_node_or_a_plain_router() {
    require_root!();
    for (kind, nodes) in [("falcon", json!([1, 2, 3])), ("plain", json!([1, 3]))] {
        let all = format!("s:host i:falcon:id=1 a:{kind}:id=2 b:falcon:id=3 d:host");
        let net =
            Net::over(Family::Ipv4, &all, &["s i", "i a", "a b", &format!("b d; {STANDING}")]);
        site::masquerade(&net);
        net.sender("s", "d", 10).burst(700);
        let line = net.answer_where("--dscp 10", |line| line["bottleneck"] == 3);
        assert_eq!((column(&line, "node"), &line["translated"]), (nodes, &json!(true)));
        assert_eq!(line["hops"][0]["queue_bytes"], 0, "{line}");
        assert_eq!(net.flow(0).answer("s", "")["status"], "ok");
    }
}

#[test]
fn tcp_to_a_stranger_keeps_the_uplinks_queue_short() {
    require_root!();
    for family in FAMILIES {
        let net = site(family, "rate = '10Mbit', buffer = '400ms'");
        let _daemons = [net.daemon("a", site::NODE), net.daemon("s", site::EVERYBODY)];
        let outside = Outside::watch(&net, "isp");
        eventually(|| {
            let gauge = Gauge::start(&net.0).unwrap();
            let transfer =
                trial::tcp(&net.0, ["s", "d"], "falcon", Duration::from_secs(4)).unwrap();
            let span =
                Instant::now() + Duration::from_secs(2)..Instant::now() + Duration::from_secs(4);
            let rate = transfer.finish(Duration::from_secs(60)).unwrap().frame_rate(&span);
            let delay = gauge.stop().unwrap().delay(&span, 90);
            holds(rate > 8e6 && delay < Duration::from_millis(20), (family, rate, delay))
        });
        assert!(matches!(outside.count(), [0, (1000..)]));
    }
}
