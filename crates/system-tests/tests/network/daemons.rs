//! `falcon node` and `falcon responder` as an operator runs them, and `falcon trace` in a pipe.

use falcon_lab::topology::link_mac;
use falcon_linux::socket::{Batch, Neighbour, PacketSocket};
use falcon_testkit::require_root;
use falcon_wire::header::Request;
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::net::{Net, Process, column, datagram};

const BARE: &str = "s:host a:plain d:host:responder=false";
const RESPONDER: &str = "responder --allow fd00:fa1c::/32";

#[test]
fn the_node_follows_qdiscs_and_interfaces_that_are_replaced() {
    require_root!();
    let net = Net::up("s:host a:falcon d:host", &["s a", "a d"]);
    let capacity_becomes =
        |rate: u64| net.answer_where("", |line| line["hops"][0]["capacity_bps"] == rate);
    capacity_becomes(10_000_000_000);
    net.sh("a", "tc qdisc replace dev eth1 root handle 1: tbf rate 5mbit burst 5000 limit 1mb");
    capacity_becomes(5_000_000);
    net.sh("a", "tc qdisc replace dev eth1 root handle 2: htb default 5; tc class add dev eth1 parent 2: classid 2:5 htb rate 7mbit");
    capacity_becomes(7_000_000);
    net.sh("a", "tc class change dev eth1 parent 2: classid 2:5 htb rate 9mbit");
    capacity_becomes(9_000_000);

    let old = net.ifindex("a", "eth1");
    net.sh(
        "a",
        &format!(
            "ip link del eth1; ip link add eth1 up type veth peer name eth0 netns {}
             ip address add fd00:fa1c:2::2/64 dev eth1 nodad",
            net.namespace("d").path().display()
        ),
    );
    net.sh("d", "ip link set eth0 up; ip address add fd00:fa1c:2::3/64 dev eth0 nodad");
    net.sh("a", "ip route add fd00:fa1c::3 via fd00:fa1c:2::3");
    let line = capacity_becomes(10_000_000_000);
    assert!(
        line["hops"][0]["egress"] == net.ifindex("a", "eth1") && line["hops"][0]["egress"] != old,
        "{line}"
    );
}

#[test]
fn the_daemons_take_their_settings_from_files_and_flags_override_them() {
    require_root!();
    let net = Net::up(BARE, &["s a", "a d"]);
    let directory = tempfile::tempdir().unwrap();
    let file = |name, text: &str| {
        let path = directory.path().join(name);
        std::fs::write(
            &path,
            format!("version = 1\nblock = 'fcbb:bb00::/32'\nnamespace = 99\n{text}"),
        )
        .unwrap();
        path.display().to_string()
    };
    let node = file(
        "node.toml",
        "id = 4\ninterface = ['eth0', 'eth1']\ncapacity = ['eth1=1Gbit']\ncongested_above = '5ms'",
    );
    let responder = file(
        "responder.toml",
        "allow = ['fd00:fa1c::1']\nport = 4000\nrate = 500\nreturn_dscp = ['EF', 48]",
    );
    let node = net.daemon("a", &format!("node --config {node} --id 44"));
    let _responder = net.daemon("d", &format!("responder --config {responder}"));

    let line = net.answer("--namespace 99 --port 4000");
    assert_eq!(
        (column(&line, "node"), column(&line, "capacity_bps")),
        (json!([44]), json!([1_000_000_000]))
    );
    assert!(node.end(Signal::SIGTERM).0);
    assert_eq!(
        net.answer("--namespace 99 --port 4000")["unobserved_hops"],
        1,
        "the programs went with their daemon"
    );
}

#[test]
fn faults_are_counted_by_name_and_harm_nothing() {
    require_root!();
    let net = Net::up(BARE, &["s a", "a d"]);
    let (node, responder) =
        (net.daemon("a", "node --id 1 --interface eth0,eth1"), net.daemon("d", RESPONDER));
    let (source, destination) = (net.0.node("s").unwrap().1, net.0.node("d").unwrap().1);
    let good = datagram(source, &[destination], Request::new(1, 1).probe_header(4).as_ref(), 0);

    let router = Neighbour { ifindex: net.ifindex("s", "eth0"), mac: link_mac(0, 1) };
    let mut batch = Batch::default();
    batch.push(router, &good[..100]);
    // The version, a DSCP, the number of marks, the checksum, and the namespace, which makes it foreign.
    for (at, value) in [(46, 9), (48, 64), (71, 3), (135, good[135] ^ 1), (44, 0)] {
        let mut bad = good.clone();
        bad[at] = value;
        batch.push(router, &bad);
    }
    // Sent last over the same links, its answer shows that all the others have been handled. A check
    // probe goes before it, and a query for the node's name after it.
    assert_eq!(
        net.namespace("s").run(|| PacketSocket::sender().unwrap().send(&mut batch)).unwrap(),
        0
    );
    assert_eq!(column(&net.trace("--count 1 --timeout 60s")[0], "node"), json!([1]));

    let last_counts = |daemon: Process| {
        daemon.end(Signal::SIGINT).1.rsplit("stopping; packets: ").next().unwrap().trim().to_owned()
    };
    assert_eq!(
        last_counts(node),
        "recorded=4 returned=2 diverted=1 truncated=1 unknown_version=1 bad_option=1 bad_trace=1"
    );
    assert_eq!(
        last_counts(responder),
        "answered=2 unknown_version=1 bad_option=1 bad_trace=1 bad_payload=1"
    );
}

#[test]
fn the_responder_keeps_to_its_rate() {
    require_root!();
    let net = Net::up(BARE, &["s a", "a d"]);
    let responder = net.daemon("d", &format!("{RESPONDER} --rate 1"));
    let started = std::time::Instant::now();
    let lines = net.trace("--count 200 --interval 1ms");
    let answered = lines.iter().filter(|line| line["status"] == "ok").count() as u64;
    assert!(
        lines.len() == 200 && answered <= started.elapsed().as_secs() + 2,
        "{answered} answered"
    );
    assert!(responder.end(Signal::SIGTERM).1.contains("rate_limited="));

    let lost = lines.iter().find(|line| line["status"] == "timeout").unwrap();
    assert!(
        ["rtt_us", "baseline_rtt_us", "path_queue_delay_us", "bottleneck", "unobserved_hops"]
            .iter()
            .all(|field| lost[field].is_null())
    );
    assert_eq!((&lost["version"], &lost["hops"]), (&json!(1), &json!([])));
}

#[test]
fn probes_are_pipelined_and_each_line_is_flushed() {
    require_root!();
    let net = Net::up("s:host a:falcon d:host", &["s a", "a d; delay = '1s'"]);
    // One at a time, 300 probes would take ten minutes.
    let mut sequences: Vec<_> = net
        .trace("--count 300 --interval 2ms --timeout 60s")
        .iter()
        .map(|line| line["seq"].as_u64())
        .collect();
    sequences.sort_unstable();
    assert_eq!(sequences, (1..=300).map(Some).collect::<Vec<_>>());

    let mut trace = Process::spawn(
        &mut net
            .falcon("s", &format!("trace {} --json --interval 1h --timeout 60s", net.address("d"))),
    );
    assert_eq!(serde_json::from_str::<Value>(&trace.output().next().unwrap()).unwrap()["seq"], 1);
    assert_eq!(trace.end(Signal::SIGINT), (true, String::new()));
}

#[test]
fn trace_ends_quietly_when_its_reader_does() {
    require_root!();
    let net = Net::up("s:host d:host", &["s d"]);
    let mut trace =
        Process::spawn(&mut net.falcon("s", &format!("trace {} --json", net.address("d"))));
    assert!(trace.output().any(|line| line.contains("\"ok\"")));
    assert!(trace.child.wait().unwrap().success());
}
