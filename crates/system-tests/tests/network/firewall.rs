//! Probes and replies at a node with a firewall, which is always `a`.

use std::net::Ipv6Addr;

use falcon_lab::topology::link_mac;
use falcon_linux::socket::{Batch, FrameSocket, Neighbour, PacketSocket};
use falcon_testkit::{eventually, holds, output_of, require_root};
use falcon_wire::header::{Form, Request};
use falcon_wire::{Adjacency, Block, Namespace, NodeId, Sid, tunnel};
use serde_json::json;

use crate::net::{Net, column, datagram};

/// What the manual gives for a stateful firewall.
const STATEFUL: &str = "ct state established accept; udp dport 31260 accept";
const PAYLOAD_LEN: usize = 600;

fn forward_only(net: &Net, rules: &str) {
    let chain = format!("chain c {{ type filter hook forward priority 0; policy drop; {rules}\n}}");
    net.sh("a", &format!("nft flush ruleset; nft 'table inet t {{ {chain}\n}}'"));
}

/// The packets with a Hop-by-Hop header that reach a host from beyond its link.
struct Arrivals(FrameSocket);

impl Arrivals {
    fn at(net: &Net, host: &str) -> Self {
        Self(net.namespace(host).run(|| FrameSocket::open("eth0", 4 << 20)).unwrap().unwrap())
    }

    fn take(&self) -> usize {
        let is_routed = |frame: &[u8]| {
            frame[12] == 0x86 && frame[20] == 0 && frame[21] < 64 && frame[22] == 0xfd
        };
        let frames = std::iter::from_fn(|| self.0.receive(&mut [0; 64]).map(is_routed));
        frames.filter(|&is_routed| is_routed).count()
    }
}

fn address(net: &Net, node: &str) -> Ipv6Addr {
    net.0.node(node).unwrap().1
}

/// The SID of `a` for the neighbour on one of its interfaces.
fn sid(net: &Net, interface: &str) -> Ipv6Addr {
    let adjacency = Adjacency(net.ifindex("a", interface) as u16);
    Block::DEFAULT.address(Sid { node: NodeId(1), adjacency })
}

/// Sends `a` a reply with a payload from `d`, in each form. Over veth, all have had their fate on return.
fn forge(net: &Net, segments: &[Ipv6Addr]) {
    let router = Neighbour { ifindex: net.ifindex("d", "eth0"), mac: link_mac(1, 1) };
    let mut batch = Batch::default();
    for form in [Form::Trace, Form::Aggregate, Form::InUdp] {
        let mut request = Request::new(1, 1);
        request.form = form;
        let header = request.return_header(20);
        let mut packet = datagram(address(net, "d"), segments, header.as_ref(), PAYLOAD_LEN);
        batch.push(router, &packet);
        tunnel::swap(&mut packet, Namespace::DEFAULT, Block::DEFAULT);
        batch.push(router, &packet);
    }
    let socket = net.namespace("d").run(PacketSocket::sender).unwrap().unwrap();
    assert_eq!(socket.send(&mut batch), 0);
}

#[test]
fn no_probe_or_reply_crosses_a_router_that_drops_by_default() {
    require_root!();
    let net = Net::up("s:host a:falcon d:host", &["s a", "a d"]);
    net.answer("");
    let (at_s, home) = (Arrivals::at(&net, "s"), address(&net, "s"));
    let end = Block::DEFAULT.address(Sid { node: NodeId(1), adjacency: Adjacency::ROUTED });
    let forge_all = || [sid(&net, "eth0"), end].map(|sid| forge(&net, &[sid, home]));
    forge_all();
    assert_eq!(at_s.take(), 12, "without a firewall, they do arrive");

    let netdev = "table netdev t { chain c { type filter hook ingress device eth1 priority 0; policy drop; }; }";
    let elsewhere = "ip link add sink type ifb; tc qdisc add dev eth1 ingress
        tc filter add dev eth1 ingress u32 match u8 0 0 action mirred egress redirect dev sink";
    for (block, undo) in [
        (format!("nft '{netdev}'"), "nft flush ruleset"),
        (
            format!("nft '{}'", netdev.replace("ingress device eth1", "egress device eth0")),
            "nft flush ruleset",
        ),
        (
            "ip xfrm policy add src ::/0 dst ::/0 dir fwd action block".to_owned(),
            "ip xfrm policy flush",
        ),
        ("ip -6 rule add iif eth1 prohibit".to_owned(), "ip -6 rule del iif eth1 prohibit"),
        (format!("ip route add prohibit {home} metric 1"), "ip -6 route flush type prohibit"),
        (format!("ip route add blackhole {home} metric 1"), "ip -6 route flush type blackhole"),
        (elsewhere.to_owned(), "tc qdisc del dev eth1 ingress"),
        (
            "sysctl net.ipv6.conf.all.forwarding=0".to_owned(),
            "sysctl net.ipv6.conf.all.forwarding=1",
        ),
    ] {
        net.sh("a", &block);
        forge_all();
        assert_eq!(at_s.take(), 0, "{block}");
        net.sh("a", undo);
    }

    forward_only(&net, "counter");
    let (at_d, _server) = (Arrivals::at(&net, "d"), net.perf_server());
    forge_all();
    net.perf("--in-band 1ms --time 300ms").output().unwrap();
    let flow = net.flow(0);
    let follow =
        format!("trace {} -c 3 --timeout 20ms --follow udp:{}:7000", net.address("d"), flow.port());
    let mut trace = net.falcon("s", &follow).spawn().unwrap();
    let status = eventually(|| {
        flow.send(b"x");
        trace.try_wait().unwrap().ok_or_else(|| "it still runs".to_owned())
    });
    assert_eq!((status.success(), at_s.take(), at_d.take()), (false, 0, 0));
    assert!(!net.sh("a", "nft list ruleset").contains("packets 0 "));
}

#[test]
fn a_stateful_firewall_passes_the_replies_to_its_probes_and_no_others() {
    require_root!();
    let net = Net::up("s:host b:falcon:id=2 a:falcon:id=1 d:host", &["b a", "a d", "s b"]);
    forward_only(&net, "udp dport 31260 accept");
    assert_eq!(net.trace("--count 1 --timeout 50ms")[0]["status"], "timeout");
    forward_only(&net, STATEFUL);
    for flags in ["", "--record-sids"] {
        let line = net.answer(flags);
        assert_eq!(
            (column(&line, "node"), column(&line, "queue_bytes")),
            (json!([2, 1]), json!([0, 0]))
        );
    }
    assert_eq!(net.answer("--aggregate")["aggregate"]["on_path"], true);
}

#[test]
fn a_reply_cannot_reach_one_host_under_the_address_of_another() {
    require_root!();
    let net = Net::up("s:host a:falcon d:host v:host", &["s a", "a d", "v a"]);
    net.answer("");
    output_of(&mut net.falcon("v", &format!("trace {} --count 1", net.address("d"))));
    let [allowed, victim] = ["s", "v"].map(|host| address(&net, host));
    forward_only(&net, &format!("ip6 daddr {allowed} accept"));
    let [at_s, at_v] = ["s", "v"].map(|host| Arrivals::at(&net, host));
    let (to_s, to_v) = (sid(&net, "eth0"), sid(&net, "eth2"));
    for segments in
        [&[to_v, victim][..], &[to_v, allowed], &[to_v, victim, allowed], &[to_v, to_s, allowed]]
    {
        forge(&net, segments);
        assert_eq!((at_s.take(), at_v.take()), (0, 0), "{segments:?}");
    }
    forge(&net, &[to_s, allowed]);
    assert_eq!(at_s.take(), 6);
}

#[test]
fn behind_a_firewall_a_reply_still_retraces_its_probe_whatever_the_routes_home() {
    require_root!();
    let links = ["s b", "b a", "a d", "b a; cost_from = { b = 9 }", "b a; cost_from = { b = 9 }"];
    let net = Net::up("s:host b:falcon a:falcon:hash_policy=0 d:host", &links);
    forward_only(&net, "accept");
    // A reply that came by another link would have no reading there.
    let are_all_read = || {
        let lines = net.trace("--count 20 --interval 1ms --all-paths");
        assert!(lines.iter().all(|line| column(line, "queue_bytes") == json!([0, 0])), "{lines:?}");
    };
    are_all_read();
    net.sh("a", &format!("ip -6 route replace {} via fd00:fa1c:4::2", net.address("s")));
    are_all_read();
}

#[test]
fn a_probe_meets_the_rules_of_its_flows_link_and_no_others() {
    require_root!();
    let net =
        Net::up("s:host a:falcon:hash_policy=0 b:falcon d:host", &["s a", "a b", "a b", "b d"]);
    let flows: Vec<_> = (0..12).map(|_| net.flow(0)).collect();
    for flow in &flows {
        net.sh("a", "nft flush ruleset");
        let egress = flow.answer("s", "")["hops"][0]["egress"].clone();
        let only = format!("oif {egress} udp sport {} accept; oif eth0 accept", flow.port());
        forward_only(&net, &only);
        let line = flow.answer("s", "");
        assert_eq!((&line["hops"][0]["egress"], &line["on_flows_path"]), (&egress, &json!(true)));
    }
}

#[test]
fn a_probe_is_routed_by_the_mark_that_its_flow_gets() {
    require_root!();
    let links = ["s a", "a b", "a b; cost_from = { a = 5 }", "b d"];
    let net = Net::up("s:host a:falcon:hash_policy=0 b:falcon d:host", &links);
    net.sh(
        "a",
        &format!(
            "ip -6 route add {} via fd00:fa1c:3::3 table 100; ip -6 rule add fwmark 1 table 100
             nft 'table inet t {{ chain c {{ type filter hook prerouting priority 0; udp dport 7000 mark set 1; }}; }}'",
            net.address("d")
        ),
    );
    let flow = net.flow(0);
    eventually(|| {
        let line = flow.answer("s", "");
        assert_eq!(line["hops"][0]["egress"], net.ifindex("a", "eth2"), "{line}");
        holds(line["on_flows_path"].is_null(), "a node cannot look a marked packet's route up")
    });
}
