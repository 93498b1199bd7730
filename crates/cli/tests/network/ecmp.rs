//! Probes among equal paths: following a flow, finding them all, and seeing a change.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::process::Command;
use std::time::Duration;

use falcon_linux::socket::FrameSocket;
use falcon_testkit::{output_of, require_root};
use serde_json::{Value, json};

use crate::net::{Net, Process, column, number};

/// Two stages of two parallel links. The first link has a delay and so is no veth, over which policy 1
/// would go by the sending socket's own hash in place of the headers.
fn two_stages(policy: u8, first: &str) -> Net {
    let nodes = format!(
        "s:host a:{first}:hash_policy={policy} b:falcon:hash_policy={policy} c:falcon d:host"
    );
    Net::up(&nodes, &["s a; delay = '1us'", "a b", "a b", "b c", "b c", "c d"])
}

/// Runs a trace on `node` to its end, and has the flow `send` all the while.
fn trace_while(net: &Net, node: &str, follow: &str, mut send: impl FnMut()) -> Value {
    let flags =
        format!("trace {} --json --count 1 --timeout 60s --follow {follow}", net.address("d"));
    let mut trace = Process::spawn(&mut net.falcon(node, &flags));
    while trace.child.try_wait().unwrap().is_none() {
        send();
        std::thread::sleep(Duration::from_millis(1));
    }
    serde_json::from_str(&trace.output().next().unwrap()).unwrap()
}

/// The interfaces by which data reaches the second and the third router.
struct Taps(Vec<(u32, FrameSocket)>);

impl Taps {
    fn new(net: &Net) -> Self {
        let tap = |(node, interface)| {
            (
                net.ifindex(node, interface),
                net.namespace(node).run(|| FrameSocket::open(interface, 1 << 20)).unwrap().unwrap(),
            )
        };
        Self([("b", "eth0"), ("b", "eth1"), ("c", "eth0"), ("c", "eth1")].map(tap).into())
    }

    /// Those that have had packets of a protocol and source port since the last call.
    fn taken_by(&self, protocol: u8, port: u16) -> Vec<u32> {
        let has_seen = |socket: &FrameSocket| {
            let is_flows = || {
                socket.receive(&mut [0; 64]).map(|frame| {
                    frame[20] == protocol && frame.get(54..56) == Some(&port.to_be_bytes())
                })
            };
            std::iter::from_fn(is_flows).filter(|&is_flows| is_flows).count() > 0
        };
        self.0.iter().filter(|(_, socket)| has_seen(socket)).map(|&(ifindex, _)| ifindex).collect()
    }
}

fn assert_every_probe_follows_its_flow(policy: u8) {
    let net = two_stages(policy, "falcon");
    let (taps, mut paths, to) =
        (Taps::new(&net), BTreeSet::new(), format!("[{}]:7000", net.address("d")));
    let (sink, listener) = net
        .namespace("d")
        .run(|| (UdpSocket::bind(&to).unwrap(), TcpListener::bind(&to).unwrap()))
        .unwrap();
    sink.set_nonblocking(true).unwrap();
    let mut check = |line: Value, protocol, port| {
        let probed = [1, 2].map(|hop| number(&line["hops"][hop]["ingress"]) as u32);
        assert_eq!(
            taps.taken_by(protocol, port),
            probed,
            "policy {policy}, protocol {protocol}: {line}"
        );
        assert_eq!(column(&line, "on_flows_path"), json!([true, true, true]));
        paths.insert(probed);
    };
    for _ in 0..200 {
        let connect = || (UdpSocket::bind("[::]:0").unwrap(), TcpStream::connect(&to).unwrap());
        let (udp, mut tcp) = net.namespace("s").run(connect).unwrap();
        let [udp_port, tcp_port] =
            [udp.local_addr(), tcp.local_addr()].map(|address| address.unwrap().port());
        check(
            trace_while(&net, "s", &format!("udp:{udp_port}:7000"), || {
                drop(udp.send_to(b"x", &to))
            }),
            17,
            udp_port,
        );
        assert!(
            std::iter::from_fn(|| sink.recv(&mut [0; 8]).ok()).all(|len| len == 1),
            "a probe has no payload"
        );

        let (mut sent, mut received) = (0, Vec::new());
        check(
            trace_while(&net, "s", &format!("tcp:{tcp_port}:7000"), || {
                sent += tcp.write(b"x").unwrap()
            }),
            6,
            tcp_port,
        );
        drop(tcp);
        assert_eq!(listener.accept().unwrap().0.read_to_end(&mut received).unwrap(), sent);
    }
    assert!(paths.len() >= 2, "{paths:?}");
}

#[test]
fn every_probe_follows_its_flow_under_the_default_hash() {
    require_root!();
    assert_every_probe_follows_its_flow(0);
}

#[test]
fn every_probe_follows_its_flow_under_policies_1_and_3() {
    require_root!();
    [1, 3].into_iter().for_each(assert_every_probe_follows_its_flow);
}

#[test]
fn a_router_follows_a_flow_that_it_forwards_and_a_plain_router_leaves_the_match_unverified() {
    require_root!();
    let net = two_stages(0, "plain");
    let (taps, udp) = (
        Taps::new(&net),
        net.namespace("s").run(|| UdpSocket::bind("[::]:6000").unwrap()).unwrap(),
    );
    let send = || drop(udp.send_to(b"x", format!("[{}]:7000", net.address("d"))));
    let line = trace_while(&net, "a", "udp:6000:7000", send);
    assert_eq!(column(&line, "ingress"), json!(taps.taken_by(17, 6000)));
    assert_eq!(column(&line, "on_flows_path"), json!([true, true]));
    assert_eq!(
        column(&trace_while(&net, "s", "udp:6000:7000", send), "on_flows_path"),
        json!([null, null])
    );

    let silent = net
        .falcon("s", &format!("trace {} --follow tcp:1:2 --timeout 10ms", net.address("d")))
        .output()
        .unwrap();
    assert!(String::from_utf8(silent.stderr).unwrap().contains("no packet of that flow"));
}

#[test]
fn tshark_finds_the_probe_of_a_tcp_flow_well_formed() {
    use falcon_wire::follow::{Flow, Protocol};
    let (address, mut packet) = (std::net::Ipv6Addr::LOCALHOST, [0; 200]);
    let flow = Flow {
        source: address,
        destination: address,
        label: 5,
        protocol: Protocol::Tcp,
        ports: [40_000, 7000],
    };
    let header = falcon_wire::header::Request::new(1, 2).probe_header(1);
    let len = flow
        .emit_probe(header.as_ref(), falcon_wire::Dscp::PRIORITY, 64, [1, 2], &mut packet)
        .unwrap();
    let hex: String = packet[..len].iter().map(|byte| format!(" {byte:02x}")).collect();
    let fields = "-o tcp.check_checksum:TRUE -T fields -e tcp.checksum.status -e tcp.dstport -e ipv6.flow -e _ws.malformed";
    let script = format!("echo 0000{hex} | text2pcap -q -l 229 - - | tshark -r - {fields}");
    assert_eq!(output_of(Command::new("sh").args(["-c", &script])).trim(), "1\t7000\t0x000005");
}

#[test]
fn all_paths_are_listed_with_their_shares() {
    require_root!();
    let net = Net::up(
        "s:host a:falcon:hash_policy=0 b:falcon d:host",
        &["s a", "a b", "a b", "a b; delay = '20ms'", "b d"],
    );
    let flags =
        format!("trace {} --all-paths --count 200 --interval 1ms --timeout 60s", net.address("d"));
    let table = output_of(&mut net.falcon("s", &flags));
    let rows: Vec<_> = table.lines().rev().take(5).collect();
    assert_eq!(rows[4], "Paths: 3, from 200 answered and 0 lost", "{table}");
    let words: Vec<_> = rows[0].split_whitespace().collect();
    assert!(
        words[1].parse::<f64>().unwrap() >= 40.0
            && words[2] == "ms"
            && rows[0].ends_with("1:5 2:5"),
        "{table}"
    );
}

#[test]
fn a_new_path_is_shown_as_a_change_and_starts_a_new_baseline() {
    require_root!();
    let net = Net::up(
        "s:host a:falcon b:falcon d:host",
        &["s a", "a b", "a b; delay = '20ms', cost_from = { a = 9 }", "b d"],
    );
    let mut trace = Process::spawn(
        &mut net.falcon("s", &format!("trace {} --json --timeout 60s", net.address("d"))),
    );
    let mut lines = trace.output().map(|line| serde_json::from_str::<Value>(&line).unwrap());
    assert_eq!(lines.next().unwrap()["path_changed"], false);
    net.sh("a", &format!("ip -6 route replace {} via fd00:fa1c:3::3", net.address("d")));
    let changed = lines
        .by_ref()
        .inspect(|line| assert_eq!(line["status"], "ok"))
        .find(|line| line["path_changed"] == true)
        .unwrap();
    assert_eq!(changed["hops"][0]["egress"], net.ifindex("a", "eth2"));
    assert!(
        number(&changed["baseline_rtt_us"]) >= 40_000
            && lines.next().unwrap()["path_changed"] == false
    );
}
