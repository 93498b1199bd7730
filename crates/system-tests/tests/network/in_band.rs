//! Probes on the data of `falcon perf`, and replies on its acknowledgments.

use std::process::Command;

use falcon_linux::socket::FrameSocket;
use falcon_testkit::{eventually, holds, require_root};
use falcon_wire::header::Header;
use falcon_wire::{Namespace, Packet, header, udp_trace};
use serde_json::{Value, json};

use crate::net::{FALCON, Net, Process, column, number};

const STANDING: &str = "rate = '20Mbit', buffer = '1MB'";

pub(crate) fn server(net: &Net) -> Process {
    let mut server =
        Process::spawn(&mut net.falcon("d", "perf --server --interval 1h --allow fd00:fa1c::/32"));
    server.await_log("Listening");
    server
}

fn line(middle: &str) -> Net {
    Net::up("s:host a:falcon:id=1 b:falcon:id=2 d:host:responder=false", &["s a", middle, "b d"])
}

#[test]
fn samples_fit_the_mtu_and_leave_alone_and_their_answers_carry_the_acknowledgment() {
    require_root!();
    let net = line("a b");
    let _server = server(&net);
    // Only the routers' link is narrow, so the sender has to learn that.
    net.sh("a", "ip link set eth1 mtu 1400");
    net.perf_summary("--bytes 100KB");
    let capture = net.namespace("a").run(|| FrameSocket::open("eth0", 32 << 20)).unwrap().unwrap();
    let summary = net.perf_summary("--in-band 50KB --bytes 2MB");
    let (samples, reports) = (number(&summary["samples"]), number(&summary["path_reports"]));
    assert!((2..=50).contains(&samples) && (1..=samples).contains(&reports), "{summary}");
    assert_eq!(column(&summary["streams"][0]["path"], "node"), json!([1, 2]));

    let (mut buffer, mut probes, mut batches, mut carried) = (vec![0; 1 << 17], 0, 0, 0);
    while let Some(frame) = capture.receive(&mut buffer) {
        let bytes = &frame[14..];
        if !header::is_claimed(bytes, Namespace::DEFAULT) {
            batches += usize::from(bytes.len() > 1500);
            continue;
        }
        let packet = Packet::parse(bytes).unwrap();
        let payload = packet.udp().expect("the checksum is whole").payload;
        if Header::new(packet.hop_by_hop.unwrap()).unwrap().kind() == header::Kind::Probe {
            assert!(bytes.len() <= 1400 && payload.starts_with(&[0xc1, 0]), "{}", bytes.len());
            probes += 1;
        } else {
            assert!(
                udp_trace::data_after(payload, Namespace::DEFAULT).unwrap().starts_with(&[0xc1, 1])
            );
            carried += 1;
        }
    }
    assert!(
        probes == samples && carried >= reports && batches > 0,
        "{probes}, {carried}, {batches}: {summary}"
    );
}

#[test]
fn the_reports_name_the_flows_own_queue_and_reach_its_controller() {
    require_root!();
    let net = line(&format!("a b; delay = '10ms', {STANDING}"));
    let _server = server(&net);
    let queue_us = |summary: &Value| number(&summary["streams"][0]["path"]["queue_delay_us"]);
    let cubic = eventually(|| {
        let summary = net.perf_summary("--in-band 4/rtt --cc cubic --time 1s");
        holds(
            summary["streams"][0]["path"]["bottleneck"] == 1 && queue_us(&summary) > 50_000,
            &summary,
        )
        .map(|()| summary)
    });
    // Without readings `falcon` is CUBIC, and would fill the buffer as well.
    eventually(|| {
        let summary = net.perf_summary("--in-band 2ms --cc falcon --time 1s");
        holds(
            5 * queue_us(&summary) < queue_us(&cubic)
                && summary["lost_packets"] == 0
                && number(&summary["bits_per_second"]) > 5_000_000,
            &summary,
        )
    });
}

#[test]
fn samples_take_their_flows_link_under_the_default_hash() {
    require_root!();
    let net =
        Net::up("s:host a:falcon:hash_policy=0 b:falcon d:host", &["s a", "a b", "a b", "b d"]);
    let _server = server(&net);
    let sent = || {
        ["eth1", "eth2"].map(|name| {
            let links: Value =
                serde_json::from_str(&net.sh("a", &format!("ip -s -j link show {name}"))).unwrap();
            number(&links[0]["stats64"]["tx"]["bytes"])
        })
    };
    for _ in 0..12 {
        let before = sent();
        let summary = net.perf_summary("--in-band 1ms --bytes 200KB");
        let busier = if sent()[0] - before[0] > 100_000 { "eth1" } else { "eth2" };
        assert_eq!(summary["streams"][0]["path"]["hops"][0]["egress"], net.ifindex("a", busier));
    }
}

#[test]
fn data_flows_without_reports_where_the_server_does_not_answer() {
    require_root!();
    let net = line("a b");
    for flags in ["", "--allow 2001:db8::/32"] {
        let mut server = Process::spawn(&mut net.falcon("d", &format!("perf --server {flags}")));
        server.await_log("Listening");
        let summary = net.perf_summary("--in-band 1ms --bytes 200KB");
        assert!(number(&summary["samples"]) > 0 && number(&summary["delivered_bytes"]) >= 200_000);
        assert_eq!(
            (&summary["path_reports"], &summary["streams"][0]["path"]),
            (&json!(0), &json!(null))
        );
    }
}

#[test]
fn no_data_is_lost_where_answers_or_probes_are_dropped() {
    require_root!();
    let nodes = "s:host a:falcon:id=1 p:plain b:falcon d:host:responder=false";
    let net = Net::up(nodes, &["s a", "a p; delay = '5ms'", "p b", "b d"]);
    let _server = server(&net);
    // A FIFO without room drops every packet that has a Hop-by-Hop header.
    let drop_probes = "tc qdisc replace dev eth1 root handle 1: htb
        tc class add dev eth1 parent 1: classid 1:1 htb rate 1mbit
        tc qdisc add dev eth1 parent 1:1 pfifo limit 0
        tc filter add dev eth1 parent 1: protocol ipv6 u32 match ip6 protocol 0 0xff flowid 1:1";
    for fault in ["ip -6 route del 5f00:0:1::/48", drop_probes] {
        net.sh("p", fault);
        // The first sample is the only packet in flight, and then one among many.
        for bytes in [100, 200_000] {
            let summary = net.perf_summary(&format!("--in-band 1ms --bytes {bytes}B"));
            assert!(
                number(&summary["samples"]) > 0
                    && summary["path_reports"] == 0
                    && summary["lost_packets"] == 0
                    && number(&summary["delivered_bytes"]) >= bytes,
                "{fault}: {summary}"
            );
        }
    }
}

#[test]
fn a_bad_sampling_is_refused_with_its_cause() {
    for (arguments, cause) in [
        ("::1 --in-band 10", "is not a sampling"),
        ("::1 --in-band 0/rtt", "is not a sampling"),
        ("::1 --in-band 1us", "is not a sampling"),
        ("127.0.0.1 --in-band rtt", "need IPv6"),
        ("::1 --allow ::1", "--allow"),
        ("::1 --namespace 7", "are for in-band probes"),
    ] {
        let output = Command::new(FALCON).arg("perf").args(arguments.split(' ')).output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && said.contains(cause), "{said}");
    }
}
