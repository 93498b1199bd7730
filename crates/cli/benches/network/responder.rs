//! The responder's rate, and the memory of both daemons.

use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use falcon_lab::topology::link_mac;
use falcon_linux::socket::{Batch, Neighbour, PacketSocket};
use falcon_linux::wait_readable;
use falcon_wire::header::{Header, Kind, MAX_HOPS, Request};
use falcon_wire::{Adjacency, InterfaceId, Namespace, NodeId, ipv6};

use crate::net::{Net, Process, datagram};
use crate::{Target, median, pin_to_one_core, report};

const HOPS: u8 = 5;
const BATCHES_IN_FLIGHT: usize = 8;

/// The probes are sent, answered and collected on one core, so the responder alone would be faster.
pub(crate) fn run() {
    pin_to_one_core();
    let net =
        Net::up("s:host:responder=false d:host:responder=false r:plain", &["s d", "s r", "r d"]);
    let responder = net.daemon("d", "responder --allow fd00:fa1c::/32 --rate 1000000000");
    let node = net.daemon("r", "node --id 1 --interface eth0,eth1");
    let socket = net
        .namespace("s")
        .run(|| PacketSocket::listen(Kind::Return, Namespace::DEFAULT))
        .unwrap()
        .unwrap();
    let (mut probes, mut answers) = (Batch::default(), Batch::default());
    let (to, probe) = (
        Neighbour { ifindex: net.ifindex("s", "eth0"), mac: link_mac(0, 1) },
        recorded_probe(&net),
    );
    (0..Batch::CAPACITY).for_each(|_| probes.push(to, &probe));

    let rate = median((0..9).map(|_| {
        let (start, mut answered) = (Instant::now(), 0);
        while start.elapsed() < Duration::from_millis(500) {
            let sent: usize =
                (0..BATCHES_IN_FLIGHT).map(|_| Batch::CAPACITY - socket.send(&mut probes)).sum();
            let expected = answered + sent;
            while answered < expected {
                assert_eq!(
                    wait_readable([socket.as_fd()], Some(Duration::from_secs(5))).unwrap(),
                    [true],
                    "an answer is missing"
                );
                socket.receive(&mut answers).unwrap();
                answered += answers.iter().len();
            }
        }
        answered as f64 / start.elapsed().as_secs_f64()
    }));
    report(
        "probes answered a second, on one core with their sender",
        rate,
        "",
        Target::AtLeast(200_000.0),
    );
    report(
        "falcon responder: peak resident memory",
        peak_megabytes(&responder),
        "MB",
        Target::AtMost(20.0),
    );
    report("falcon node: peak resident memory", peak_megabytes(&node), "MB", Target::AtMost(20.0));
}

/// A full-size P that has crossed five nodes.
fn recorded_probe(net: &Net) -> Vec<u8> {
    let request = Request::new(1, 1);
    let mut bytes = request.probe_header(MAX_HOPS).as_ref().to_vec();
    let mut header = Header::new(&mut bytes[..]).unwrap();
    for hop in 1..=HOPS {
        let (hop_limit, node) = (request.initial_hop_limit - hop, NodeId(hop.into()));
        header.record_arrival(hop_limit, node, InterfaceId(2), Adjacency(2));
        header.record_departure(hop_limit, node, InterfaceId(3));
    }
    let mut probe = datagram(net.0.node("s").unwrap().1, &[net.0.node("d").unwrap().1], &bytes, 0);
    probe[ipv6::HOP_LIMIT_AT] -= HOPS;
    probe
}

fn peak_megabytes(daemon: &Process) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", daemon.child.id())).unwrap();
    let kibibytes = status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:"))
        .unwrap()
        .trim_end_matches("kB")
        .trim();
    kibibytes.parse::<f64>().unwrap() * 1024.0 / 1e6
}
