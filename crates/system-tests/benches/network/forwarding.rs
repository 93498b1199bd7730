//! What the data plane costs a router. Over veth, the sender's core does the forwarding too.

use std::net::Ipv6Addr;
use std::time::Instant;

use falcon_lab::topology::link_mac;
use falcon_linux::boundary::Filter;
use falcon_linux::dataplane::{
    Allotment, DataPlane, EmptyProgram, Hook, Interface, NEIGHBOUR_LIFETIME, Policy, Role,
};
use falcon_linux::netlink::Netlink;
use falcon_linux::queues::Settings;
use falcon_linux::socket::{Batch, Neighbour, PacketSocket};
use falcon_proto::Transit;
use falcon_proto::transit::Outcome;
use falcon_wire::header::Request;
use falcon_wire::ioam::{Field, Trace, TraceType};
use falcon_wire::udp::Udp;
use falcon_wire::{Adjacency, Block, Key, Keys, Namespace, NodeId, Sid, ipv6};

use crate::net::Net;
use crate::{Target, cores, median, pin_to, report};

const ROUNDS: usize = 101;
const BATCHES_PER_ROUND: usize = 100;
const TEST_RUNS: u32 = 2_000_000;
const NODE: NodeId = NodeId(1);
const KEY: Key = Key { id: 1, secret: [1; 16] };
/// Frames to this address end at the far side of a veth, at the least possible cost.
const NOBODY: [u8; 6] = [2, 0, 0, 0, 0, 0x99];

struct Router {
    net: Net,
    plane: DataPlane,
    netlink: Netlink,
    /// Towards `s`, and towards `d`.
    interfaces: [Interface; 2],
    generator: PacketSocket,
    generator_ifindex: u32,
}

pub(crate) fn run() {
    pin_to(cores().1);
    let mut router = Router::new();
    ordinary_packet(&router);
    packet_rate(&mut router);
    returning_probe(&mut router);
}

fn ordinary_packet(router: &Router) {
    let frame = frame(link_mac(0, 1), link_mac(0, 0), &router.ordinary());
    let ifindex = router.interfaces[0].link.index;
    let each = |run: &dyn Fn() -> std::io::Result<_>| {
        nanoseconds_each(TEST_RUNS as usize, || drop(run().unwrap()))
    };
    let empty_program = EmptyProgram::load().unwrap();
    let extra = median((0..21).map(|_| {
        let empty = each(&|| empty_program.test_run(ifindex, &frame, TEST_RUNS));
        [Hook::Ingress, Hook::Egress]
            .map(|hook| each(&|| router.plane.test_run(hook, ifindex, &frame, TEST_RUNS)) - empty)
            .iter()
            .sum()
    }));
    report("ordinary packet: both programs beyond an empty one", extra, "ns", Target::AtMost(10.0));

    let filter = Filter::load(Block::DEFAULT, Namespace::DEFAULT).unwrap();
    let extra = median((0..21).map(|_| {
        each(&|| filter.test_run(Hook::Ingress, ifindex, &frame, TEST_RUNS))
            - each(&|| empty_program.test_run(ifindex, &frame, TEST_RUNS))
    }));
    report("the same for the boundary filter", extra, "ns", Target::None);
}

fn packet_rate(router: &mut Router) {
    let (packet, empty) = (router.ordinary(), EmptyProgram::load().unwrap());
    let rounds: Vec<_> = (0..ROUNDS)
        .map(|_| {
            let [bare, node] = [false, true].map(|attached| router.forward(attached, &packet));
            let _links = router
                .interfaces
                .each_ref()
                .map(|interface| empty.attach(interface.link.index).unwrap());
            [bare, node, router.forward(false, &packet)]
        })
        .collect();
    let of = |figure: fn(&[f64; 3]) -> f64| median(rounds.iter().map(figure));
    report(
        "64-byte frames forwarded without any program",
        of(|[bare, ..]| 1e3 / bare),
        "Mpps",
        Target::None,
    );
    report(
        "packet rate kept with the node",
        of(|[bare, node, _]| 100.0 * bare / node),
        "%",
        Target::AtLeast(97.0),
    );
    report(
        "packet rate kept with empty programs in its place",
        of(|[bare, _, empty]| 100.0 * bare / empty),
        "%",
        Target::None,
    );
}

fn returning_probe(router: &mut Router) {
    let [answer, sealed] = [None, Some(KEY.id)].map(|key| router.answer(key));
    let stock = router.stock_ioam();
    let rounds: Vec<_> = (0..ROUNDS)
        .map(|_| {
            let kernel = router.forward(false, &stock) - router.send(NOBODY, &stock);
            let unforwarded = router.send(NOBODY, &answer);
            let [plain, sealed] =
                [&answer, &sealed].map(|it| router.forward(true, it) - unforwarded);
            [kernel, plain, sealed]
        })
        .collect();
    assert_eq!(
        router.plane.counters().unwrap().get(Outcome::Returned),
        (2 * ROUNDS * BATCHES_PER_ROUND * Batch::CAPACITY) as u64
    );
    report(
        "kernel forwarding with its own IOAM trace",
        median(rounds.iter().map(|round| round[0])),
        "ns",
        Target::None,
    );
    report(
        "a reply read from an HTB leaf and sent on",
        median(rounds.iter().map(|round| round[1])),
        "ns",
        Target::None,
    );
    report(
        "a reply over kernel IOAM",
        median(rounds.iter().map(|[kernel, ours, _]| ours / kernel)),
        "x",
        Target::AtMost(1.5),
    );
    let seal = median(rounds.iter().map(|[_, plain, sealed]| sealed - plain));
    report("what a seal adds to that reply", seal, "ns", Target::None);
}

impl Router {
    fn new() -> Self {
        let nodes = "s:host:responder=false r:plain:ioam_namespace=123 d:host:responder=false";
        let net = Net::up(nodes, &["s r; rate = '1Gbit', shaped_from = ['r']", "r d"]);
        net.sh("r", "ip neighbour replace fd00:fa1c:2::3 lladdr 02:00:00:00:00:99 dev eth1");
        let (generator, generator_ifindex) = (
            net.namespace("s").run(PacketSocket::sender).unwrap().unwrap(),
            net.ifindex("s", "eth0"),
        );
        net.namespace("r").enter().unwrap();
        let mut netlink = Netlink::open().unwrap();
        let qdiscs = netlink.qdiscs().unwrap();
        let interfaces = ["eth0", "eth1"].map(|name| {
            let link = netlink.link_named(name).unwrap().unwrap();
            Interface::survey(&mut netlink, link, Role::Served, &qdiscs, &Settings::default())
                .unwrap()
        });
        let mut plane = DataPlane::load(Transit::new(NODE), NEIGHBOUR_LIFETIME).unwrap();
        // The policer counts each reply, and passes them all.
        let (allotment, keys) =
            (Allotment::Rate(100_000_000_000), Keys::default().with(KEY).unwrap());
        plane.enforce(&Policy { allotment, keys, ..Policy::default() }).unwrap();
        Self { net, plane, netlink, interfaces, generator, generator_ifindex }
    }

    /// The nanoseconds that each packet takes through the router, checking that all come out.
    fn forward(&mut self, attached: bool, packet: &[u8]) -> f64 {
        self.plane.retain(|_| attached);
        for interface in self.interfaces.iter().filter(|_| attached) {
            self.plane.describe(interface.clone()).unwrap();
            self.plane.attach(&interface.link, Role::Served).unwrap();
        }
        let before = self.forwarded();
        let each = self.send(link_mac(0, 1), packet);
        assert!(
            self.forwarded() - before
                >= (BATCHES_PER_ROUND * Batch::CAPACITY * packet.len()) as u64
        );
        each
    }

    fn forwarded(&mut self) -> u64 {
        self.netlink.link_at(self.interfaces[1].link.index).unwrap().unwrap().sent
    }

    fn send(&self, mac: [u8; 6], packet: &[u8]) -> f64 {
        let mut batch = Batch::default();
        (0..Batch::CAPACITY)
            .for_each(|_| batch.push(Neighbour { ifindex: self.generator_ifindex, mac }, packet));
        nanoseconds_each(BATCHES_PER_ROUND * Batch::CAPACITY, || {
            (0..BATCHES_PER_ROUND).for_each(|_| assert_eq!(self.generator.send(&mut batch), 0));
        })
    }

    fn destination(&self) -> Ipv6Addr {
        self.net.0.node("d").unwrap().1
    }

    fn ordinary(&self) -> Vec<u8> {
        let (source, destination) = (self.net.0.node("s").unwrap().1, self.destination());
        let mut udp = [0; 10];
        Udp { source_port: 1, destination_port: 9, payload: &[0; 2] }
            .emit(&mut udp, source, destination)
            .unwrap();
        let ip = ipv6::Header {
            traffic_class: 0,
            flow_label: 1,
            payload_len: 10,
            next_header: ipv6::UDP,
            hop_limit: 64,
            source,
            destination,
        };
        [&ip.to_bytes()[..], &udp].concat()
    }

    /// A reply for a path of three hops, after a probe has taught the router its neighbour.
    fn answer(&mut self, sealed_with: Option<u16>) -> Vec<u8> {
        let mut request = Request::new(1, 1);
        request.sealed_with = sealed_with;
        let id = self.plane.describe(self.interfaces[1].clone()).unwrap().unwrap();
        let probe = frame(
            link_mac(1, 1),
            NOBODY,
            &self.datagram(request.probe_header(1).as_ref(), &[self.destination()], 0),
        );
        self.plane.test_run(Hook::Ingress, self.interfaces[1].link.index, &probe, 1).unwrap();
        let sid = Block::DEFAULT.address(Sid { node: NODE, adjacency: Adjacency(id.0) });
        self.datagram(request.return_header(30).as_ref(), &[sid, sid, sid, self.destination()], 28)
    }

    /// As long as that reply, with ids and queue depth in its trace.
    fn stock_ioam(&self) -> Vec<u8> {
        let mut header = [0; 64];
        header[1] = 7;
        let fields = TraceType::of(&[Field::HopLimitAndNode, Field::Interfaces, Field::QueueDepth]);
        Trace::emit(&mut header[4..], Namespace(123), fields, 12).unwrap();
        self.datagram(&header, &[self.destination()], 204)
    }

    fn datagram(&self, hop_by_hop: &[u8], segments: &[Ipv6Addr], payload_len: usize) -> Vec<u8> {
        crate::net::datagram(self.net.0.node("s").unwrap().1, segments, hop_by_hop, payload_len)
    }
}

fn frame(to: [u8; 6], from: [u8; 6], packet: &[u8]) -> Vec<u8> {
    [&to[..], &from, &[0x86, 0xdd], packet].concat()
}

fn nanoseconds_each(count: usize, work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_nanos() as f64 / count as f64
}
