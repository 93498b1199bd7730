//! Probes among equal paths: following a flow, finding them all, and seeing a change.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::process::Command;

use falcon_lab::topology::Family;
use falcon_linux::socket::FrameSocket;
use falcon_testkit::{output_of, require_root};
use serde_json::{Value, json};

use crate::flows::flow_of;
use crate::net::{Net, Process, column, number};

/// Two stages of two parallel links. The first link has a delay and so is no veth, over which policy 1
/// would go by the sending socket's own hash in place of the headers.
fn two_stages(family: Family, policy: u8, first: &str) -> Net {
    let nodes = format!(
        "s:host a:{first}:hash_policy={policy} b:falcon:hash_policy={policy} c:falcon d:host"
    );
    Net::over(family, &nodes, &["s a; delay = '1us'", "a b", "a b", "b c", "b c", "c d"])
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

    /// Notes the interfaces that each protocol and source port has used since the last call.
    fn drain_into(&self, taken: &mut BTreeMap<(u8, u16), Vec<u32>>) {
        for (stage, (ifindex, socket)) in self.0.iter().enumerate() {
            while let Some(frame) = socket.receive(&mut [0; 64]) {
                if let Some(flow) = flow_of(frame) {
                    taken.entry(flow).or_insert(vec![0; self.0.len()])[stage] = *ifindex;
                }
            }
        }
    }
}

/// Of what [`Taps::drain_into`] has noted for one flow.
fn used(links: &[u32]) -> Vec<u32> {
    links.iter().copied().filter(|&ifindex| ifindex != 0).collect()
}

/// Of each protocol. A trace spends most of its time waiting for the kernel to close packet sockets.
const FLOWS_AT_ONCE: usize = 25;

fn assert_every_probe_follows_its_flow(family: Family, policy: u8) {
    let net = two_stages(family, policy, "falcon");
    let (taps, mut paths, to) = (Taps::new(&net), BTreeSet::new(), net.socket_address("d", 7000));
    let (sink, listener) = net
        .namespace("d")
        .run(|| (UdpSocket::bind(to).unwrap(), TcpListener::bind(to).unwrap()))
        .unwrap();
    sink.set_nonblocking(true).unwrap();
    // Open to the end, so that no two flows have one port.
    let mut finished = Vec::new();
    for _ in 0..200 / FLOWS_AT_ONCE {
        let connect = |_| (UdpSocket::bind("[::]:0").unwrap(), TcpStream::connect(to).unwrap());
        let sockets: Vec<_> =
            net.namespace("s").run(|| (0..FLOWS_AT_ONCE).map(connect).collect()).unwrap();
        let port = |address: io::Result<SocketAddr>| address.unwrap().port();
        let flows: Vec<_> = (sockets.iter())
            .flat_map(|(udp, tcp)| [(UDP, port(udp.local_addr())), (TCP, port(tcp.local_addr()))])
            .collect();
        let follow = |&(protocol, port): &(u8, u16)| {
            format!("--json --follow {}:{port}:7000", if protocol == UDP { "udp" } else { "tcp" })
        };
        let (mut taken, mut sent) = (BTreeMap::new(), 0);
        let lines = net.traces_while("s", flows.iter().map(follow), || {
            for (udp, tcp) in &sockets {
                udp.send_to(b"x", to).unwrap();
                (&*tcp).write_all(b"x").unwrap();
            }
            sent += 1;
            taps.drain_into(&mut taken);
            assert!(
                std::iter::from_fn(|| sink.recv(&mut [0; 8]).ok()).all(|len| len == 1),
                "a probe has no payload"
            );
        });
        for (flow, line) in flows.iter().zip(lines) {
            let line: Value = serde_json::from_str(&line).unwrap();
            let probed = [1, 2].map(|hop| number(&line["hops"][hop]["ingress"]) as u32);
            assert_eq!(used(&taken[flow]), probed, "policy {policy}, flow {flow:?}: {line}");
            assert_eq!(column(&line, "on_flows_path"), json!([true, true, true]));
            paths.insert(probed);
        }
        sockets.iter().for_each(|(_, tcp)| tcp.shutdown(Shutdown::Write).unwrap());
        for _ in &sockets {
            assert_eq!(listener.accept().unwrap().0.read_to_end(&mut Vec::new()).unwrap(), sent);
        }
        finished.push(sockets);
    }
    assert!(paths.len() >= 2, "{paths:?}");
}

const TCP: u8 = 6;
const UDP: u8 = 17;

#[test]
fn every_probe_follows_its_flow_under_the_default_hash() {
    require_root!();
    assert_every_probe_follows_its_flow(Family::Ipv6, 0);
}

#[test]
fn every_probe_follows_its_flow_under_policies_1_and_3() {
    require_root!();
    [1, 3].into_iter().for_each(|policy| assert_every_probe_follows_its_flow(Family::Ipv6, policy));
}

/// The default hash of IPv4 gives all flows of two hosts one path.
#[test]
fn every_probe_follows_its_flow_over_ipv4() {
    require_root!();
    [1, 3].into_iter().for_each(|policy| assert_every_probe_follows_its_flow(Family::Ipv4, policy));
}

#[test]
fn a_router_follows_a_flow_that_it_forwards_and_a_plain_router_leaves_the_match_unverified() {
    require_root!();
    let net = two_stages(Family::Ipv6, 0, "plain");
    let (taps, mut taken, flow) = (Taps::new(&net), BTreeMap::new(), net.flow(0));
    let line = flow.answer("a", "");
    taps.drain_into(&mut taken);
    assert_eq!(column(&line, "ingress"), json!(used(&taken[&(UDP, flow.port())])));
    assert_eq!(column(&line, "on_flows_path"), json!([true, true]));
    assert_eq!(column(&flow.answer("s", ""), "on_flows_path"), json!([null, null]));
    let table = flow.trace("s", "--aggregate");
    for said in [" path ", "unobserved routers: 1 of 3.", "The match with the flow is unverified."]
    {
        assert!(table.contains(said), "{table}");
    }
    assert!(!flow.trace("a", "--aggregate").contains("unverified"));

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
    assert_all_paths_are_listed(Family::Ipv6, 0);
    assert_all_paths_are_listed(Family::Ipv4, 3);
}

fn assert_all_paths_are_listed(family: Family, policy: u8) {
    let net = Net::over(
        family,
        &format!("s:host a:falcon:hash_policy={policy} b:falcon d:host"),
        &["s a", "a b", "a b", "a b; delay = '20ms'", "b d"],
    );
    let flags =
        format!("trace {} --all-paths --count 200 --interval 1ms --timeout 60s", net.address("d"));
    let table = output_of(&mut net.falcon("s", &flags));
    let rows: Vec<_> = table.lines().rev().skip(1).take(5).collect();
    assert_eq!(rows[4], "Paths: 3, from 200 answered and 0 lost", "{table}");
    let words: Vec<_> = rows[0].split_whitespace().collect();
    assert!(
        words[1].parse::<f64>().unwrap() >= 40.0
            && words[2] == "ms"
            && rows[0].ends_with("a:eth3 b:eth3"),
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

#[test]
fn a_move_to_a_shorter_path_is_one_change_though_the_old_ones_answers_still_come() {
    require_root!();
    let net = Net::up(
        "s:host a:falcon b:falcon d:host",
        &["s a", "a b; delay = '300ms'", "a b; cost_from = { a = 9 }", "b d"],
    );
    let mut trace = Process::spawn(
        &mut net.falcon("s", &format!("trace {} --json --timeout 60s", net.address("d"))),
    );
    let mut lines = trace.output().map(|line| serde_json::from_str::<Value>(&line).unwrap());
    lines.next().unwrap();
    net.sh("a", &format!("ip -6 route replace {} via fd00:fa1c:3::3", net.address("d")));
    let changed = lines.find(|line| line["path_changed"] == true).unwrap();
    for line in lines.take(100) {
        let is_old = number(&line["seq"]) < number(&changed["seq"]);
        assert!(line["path_changed"] == false && line["outdated"] == is_old, "{line}");
    }
}

#[test]
fn a_probe_is_routed_by_its_flows_class_under_every_policy_and_keeps_its_own() {
    require_root!();
    let classed = "a b; rate = '10Mbit', buffer = '1MB', classes = [{ dscp = 10, ceiling = '64kbit' }], cost_from = { a = 5 }";
    for policy in 0..=3 {
        let nodes = format!("s:host a:falcon:id=1:hash_policy={policy} b:falcon d:host");
        let net = Net::up(&nodes, &["s a; delay = '1us'", "a b", classed, "b d"]);
        net.sh(
            "a",
            &format!(
                "ip -6 route add {} via fd00:fa1c:3::3 table 100; ip -6 rule add tos 0x28 table 100",
                net.address("d")
            ),
        );
        net.sender("s", "d", 10).burst(700);
        let tap = net.namespace("b").run(|| FrameSocket::open("eth1", 1 << 20)).unwrap().unwrap();
        let flow = net.flow(10);
        let line = flow.answer("s", "");
        assert_eq!(line["hops"][0]["egress"], net.ifindex("a", "eth2"), "policy {policy}: {line}");
        assert_eq!(
            [&line["dscp"], &line["bottleneck"], &line["on_flows_path"]],
            [&json!(10), &json!(1), &json!(true)]
        );
        let class_of_probe = |frame: &[u8]| {
            let class = u16::from_be_bytes([frame[14], frame[15]]) >> 6 & 63;
            (frame[20] == 0 && frame[54] == 60 && frame[56] == 0x3e).then_some(class)
        };
        let classes = std::iter::from_fn(|| tap.receive(&mut [0; 64]).map(&class_of_probe));
        assert_eq!(classes.flatten().collect::<BTreeSet<_>>(), [48].into());
        let other = flow.answer("s", "--dscp 0");
        assert_eq!(column(&other, "on_flows_path"), json!([null, null]), "{other}");
    }
}

#[test]
fn a_node_that_goes_by_the_sockets_hash_leaves_the_match_unverified() {
    require_root!();
    let nodes = "s:host a:falcon:hash_policy=0 b:falcon:hash_policy=1 c:falcon d:host";
    let net = Net::up(nodes, &["s a", "a b", "b c", "b c", "c d"]);
    let flow = net.flow(0);
    assert_eq!(column(&flow.answer("s", ""), "on_flows_path"), json!([true, null, null]));
    assert!(flow.trace("s", "").contains("From node 2 on, the match with the flow is unverified."));
    assert!(flow.answer("s", "--aggregate")["on_flows_path"].is_null());
}
