//! What a node does on the interfaces that its settings do not name. The node is `a`, and `o` is outside.

use falcon_lab::topology::link_mac;
use falcon_linux::socket::{Batch, FrameSocket, Neighbour, PacketSocket};
use falcon_testkit::{eventually, holds, require_root};
use falcon_wire::follow::{self, Flow, Protocol};
use falcon_wire::header::Request;
use falcon_wire::ioam::{Field, Trace, TraceType};
use falcon_wire::{Block, Dscp, Namespace, NodeId};
use nix::sys::signal::Signal;
use serde_json::json;

use crate::boundary::programs;
use crate::net::{FALCON, Net, Process, column, datagram};

const NODE: &str = "node --id 1 --interface eth0,eth1";
const PADDING: [u8; 8] = [0, 0, 1, 4, 0, 0, 0, 0];

fn domain() -> Net {
    Net::up("s:host a:plain d:host o:host", &["s a", "a d", "o a"])
}

fn ioam(namespace: Namespace) -> Vec<u8> {
    let mut header = vec![0; 24];
    header[1] = 2;
    Trace::emit(&mut header[4..], namespace, TraceType::of(&[Field::HopLimitAndNode]), 1).unwrap();
    header
}

#[test]
fn only_the_domains_own_packets_are_stopped_there_both_ways() {
    require_root!();
    let net = domain();
    net.sh("o", &format!("ping -c 1 {}", net.address("d")));
    let node = net.daemon("a", NODE);
    let probe = Request::new(1, 1).probe_header(0).as_ref().to_vec();
    let mut request = Request::new(1, 1);
    request.namespace = Namespace(1);
    let foreign = request.probe_header(0).as_ref().to_vec();
    let sid = Block::DEFAULT.locator(NodeId(9));

    for (from, to, link, gateway) in [("o", "d", 2, "2::3"), ("d", "o", 1, "3::4")] {
        net.sh("a", &format!("ip -6 route replace 5f00::/32 via fd00:fa1c:{gateway}"));
        let [source, host] = [from, to].map(|node| net.0.node(node).unwrap().1);
        let mac = link_mac(link, 1);
        let router = Neighbour { ifindex: net.ifindex(from, "eth0"), mac };
        let socket = net.namespace(from).run(PacketSocket::sender).unwrap().unwrap();
        let tap = net.namespace(to).run(|| FrameSocket::open("eth0", 1 << 20)).unwrap().unwrap();
        let crosses = |(header, destination): (&[u8], _)| {
            let mut batch = Batch::default();
            batch.push(router, &datagram(source, &[destination], header, 777 - header.len()));
            assert_eq!(socket.send(&mut batch), 0);
            let lens = std::iter::from_fn(|| tap.receive(&mut [0; 1000]).map(<[u8]>::len));
            lens.filter(|&len| len == 14 + 48 + 777).count() == 1
        };
        eventually(|| holds(crosses((&PADDING, host)), "the neighbour is not yet known"));
        let (ours, theirs) = (ioam(Namespace::DEFAULT), ioam(Namespace(1)));
        assert_eq!([(&probe[..], host), (&ours, host), (&PADDING, sid)].map(crosses), [false; 3]);
        assert_eq!([(&foreign[..], host), (&theirs, host)].map(crosses), [true; 2]);
    }
    let (_, log) = node.end(Signal::SIGTERM);
    assert!(log.contains("outside=6"), "{log}");
}

#[test]
fn no_bare_probe_enters_by_such_an_interface_or_a_boundary() {
    require_root!();
    let net = domain();
    let [source, destination] = ["s", "d"].map(|node| net.0.node(node).unwrap().1);
    let tap = net.namespace("d").run(|| FrameSocket::open("eth0", 1 << 20)).unwrap().unwrap();
    let socket = net.namespace("o").run(PacketSocket::sender).unwrap().unwrap();
    let router = Neighbour { ifindex: net.ifindex("o", "eth0"), mac: link_mac(2, 1) };
    let crosses = |(protocol, is_long)| {
        let flow = Flow { source, destination, label: 0, protocol, ports: [7, 7] };
        let header = follow::bare_header(Request::new(0, 1));
        let mut packet = [0; 1280];
        flow.emit_probe(header.as_ref(), Dscp::BEST_EFFORT, 64, [1, 2], &mut packet).unwrap();
        let len = follow::make_bare(&mut packet, is_long);
        let packet = &packet[..len];
        let mut batch = Batch::default();
        batch.push(router, packet);
        assert_eq!(socket.send(&mut batch), 0);
        let is_it = |frame: &[u8]| frame.ends_with(&packet[8..]);
        std::iter::from_fn(|| tap.receive(&mut [0; 1300]).map(is_it)).filter(|&is| is).count() > 0
    };
    let kinds = [(Protocol::Tcp, false), (Protocol::Udp, true)];
    for kind in kinds {
        eventually(|| holds(crosses(kind), "the neighbour is not yet known"));
    }
    for flags in ["", "--boundary eth2"] {
        let node = net.daemon("a", &format!("{NODE} {flags}"));
        assert_eq!(kinds.map(crosses), [false; 2], "{flags}");
        node.end(Signal::SIGTERM);
    }
}

#[test]
fn a_probe_is_stopped_under_every_kind_of_vlan_tag() {
    require_root!();
    let net = domain();
    let _node = net.daemon("a", NODE);
    let [inside, outside] = [("a", "eth2"), ("o", "eth0")].map(|(node, interface)| {
        net.namespace(node).run(|| FrameSocket::open(interface, 1 << 20)).unwrap().unwrap()
    });
    let host = net.0.node("o").unwrap().1;
    let probe = Request::new(1, 1).probe_header(0);
    for tag in [0x8100_u16, 0x88a8, 0x9100] {
        let leaves = [&PADDING, probe.as_ref()].map(|header| {
            let packet = datagram(host, &[host], header, 0);
            inside.send(&[&[2; 12][..], &tag.to_be_bytes(), &[0, 5, 0x86, 0xdd], &packet].concat());
            let is_it = |frame: &[u8]| frame.ends_with(&packet);
            std::iter::from_fn(|| outside.receive(&mut [0; 200]).map(is_it)).any(|is| is)
        });
        assert_eq!(leaves, [true, false], "{tag:#x}");
    }
}

#[test]
fn a_second_node_of_the_domain_is_refused_since_each_would_close_the_others_interfaces() {
    require_root!();
    let net = domain();
    let node = net.daemon("a", NODE);
    let second = "node --id 2 --interface eth2";
    for flags in ["", "--namespace 7", "--block 5f00:7::/32"] {
        assert!(net.refusal("a", &format!("{second} {flags}")).contains("to one node"), "{flags}");
    }
    assert_eq!(column(&net.answer(""), "node"), json!([1]));
    net.daemon("a", &format!("{second} --namespace 7 --block 5f00:7::/32")).end(Signal::SIGTERM);
    node.end(Signal::SIGTERM);
    net.daemon("a", second);
}

#[test]
fn a_trace_that_aims_outside_puts_nothing_there() {
    require_root!();
    let net = domain();
    let _node = net.daemon("a", NODE);
    let tap = net.namespace("o").run(|| FrameSocket::open("eth0", 1 << 20)).unwrap().unwrap();
    for from in ["s", "a"] {
        let trace = format!("trace {} --count 5 --interval 1ms --timeout 20ms", net.address("o"));
        net.refusal(from, &trace);
    }
    let is_falcons = |frame: &[u8]| frame[20] == 0 && frame[56] & 0x3f == 0x3e;
    assert!(!std::iter::from_fn(|| tap.receive(&mut [0; 64]).map(is_falcons)).any(|is| is));
    assert_eq!(column(&net.answer(""), "node"), json!([1]));
}

#[test]
fn an_interface_that_comes_later_is_closed_too_unless_it_was_awaited() {
    require_root!();
    let net = domain();
    let mut node =
        net.daemon("a", "node --id 1 --interface inner --boundary edge --await-interfaces");
    net.sh("a", "for name in inner edge stray; do ip tuntap add dev $name mode tun; done");
    let counts = || ["inner", "edge", "stray"].map(|name| programs(&net, name));
    eventually(|| holds(counts() == [[1, 1]; 3], counts()));
    net.sh("a", "ip link set stray up; ip route add 2001:db8::/32 dev stray");
    net.refusal("a", "trace 2001:db8::1 --count 1 --timeout 1ms");
    node.await_log("packets: outside=");
    node.end(Signal::SIGTERM);
    assert_eq!(counts(), [[0, 0], [1, 1], [0, 0]]);
}

#[test]
fn a_macvlans_parent_is_closed_to_all_but_the_macvlans_frames() {
    require_root!();
    let net = Net::up("s:host a:plain d:host", &["s a", "a d"]);
    net.sh("a", "ip link add link eth1 name inner up type macvlan");
    let _node = net.daemon("a", "node --id 1 --interface eth0,inner");
    assert_eq!(net.trace("--count 1 --timeout 50ms")[0]["status"], "timeout");
    net.sh(
        "a",
        &format!(
            "ip address del fd00:fa1c:2::2/64 dev eth1; ip address add fd00:fa1c:2::2/64 dev inner nodad
             ip route replace {} via fd00:fa1c:2::3 dev inner",
            net.address("d")
        ),
    );
    net.answer_where("--timeout 100ms", |line| column(line, "queue_bytes") == json!([0]));
}

#[test]
fn a_node_serves_more_interfaces_than_its_first_limit_of_descriptors_allows() {
    require_root!();
    let net = domain();
    let names: Vec<_> = (0..40).map(|number| format!("tap{number}")).collect();
    net.sh(
        "a",
        &format!("for name in {}; do ip tuntap add dev $name mode tap; done", names.join(" ")),
    );
    let script = format!("ulimit -Sn 100; exec {FALCON} {NODE},{}", names.join(","));
    let mut node = Process::spawn(net.namespace("a").command("sh").args(["-c", &script]));
    node.await_log(" ready");
    assert_eq!(programs(&net, "tap39"), [1, 1]);
}
