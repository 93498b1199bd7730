//! The responder's rate, and the memory of both daemons.

use std::time::{Duration, Instant};

use falcon_lab::topology::link_mac;
use falcon_linux::netlink::Netlink;
use falcon_linux::socket::{Batch, FrameSocket, Neighbour, PacketSocket};
use falcon_wire::header::{Header, MAX_HOPS, Request, is_claimed};
use falcon_wire::{Adjacency, InterfaceId, Namespace, NodeId, ipv6};

use crate::net::{Net, Process, datagram};
use crate::{Target, cores, median, pin_to, report};

const HOPS: u8 = 5;
const IN_FLIGHT: u64 = 512;

/// The responder has one core, and the sender of the probes another.
pub(crate) fn run() {
    let (own_core, responder_core) = cores();
    let net =
        Net::up("s:host:responder=false d:host:responder=false r:plain", &["s d", "s r", "r d"]);
    let node = net.daemon("r", "node --id 1 --interface eth0,eth1");
    pin_to(responder_core);
    let responder = net.daemon("d", "responder --allow fd00:fa1c::/32 --rate 1000000000");
    pin_to(own_core);
    // Over veth the source's own stack would run on the responder's core.
    net.sh("s", "echo 1 > /proc/sys/net/ipv6/conf/eth0/disable_ipv6");

    let socket = net.namespace("s").run(PacketSocket::sender).unwrap().unwrap();
    let (to, probe) = (
        Neighbour { ifindex: net.ifindex("s", "eth0"), mac: link_mac(0, 1) },
        recorded_probe(&net),
    );
    let mut probes = Batch::default();
    (0..Batch::CAPACITY).for_each(|_| probes.push(to, &probe));
    let (mut netlink, link) =
        (net.namespace("d").run(Netlink::open).unwrap().unwrap(), net.ifindex("d", "eth0"));
    let answer_len = answer_len(&net, &socket, &mut probes);
    let mut answers = || netlink.link_at(link).unwrap().unwrap().sent / answer_len;

    let mut sent = answers();
    let mut rate = || {
        let rounds = [(); 9].map(|()| {
            let (start, before, busy_before) =
                (Instant::now(), answers(), busy_seconds(&responder));
            while start.elapsed() < Duration::from_millis(500) {
                let answered = answers();
                while sent < answered + IN_FLIGHT {
                    sent += (Batch::CAPACITY - socket.send(&mut probes)) as u64;
                }
            }
            let (answered, seconds) = ((answers() - before) as f64, start.elapsed().as_secs_f64());
            [answered / seconds, 100.0 * (busy_seconds(&responder) - busy_before) / seconds]
        });
        [0, 1].map(|figure| median(rounds.map(|round| round[figure])))
    };
    let [answered, busy] = rate();
    report("probes answered a second on one core", answered, "", Target::AtLeast(200_000.0));
    report("the part of that core that it needed", busy, "%", Target::None);
    let steer =
        format!("printf %x $((1 << {responder_core})) > /sys/class/net/eth0/queues/rx-0/rps_cpus");
    net.sh("d", &format!("unshare --mount sh -ec 'mount -t sysfs sysfs /sys; {steer}'"));
    report(
        "the same, with the kernel's receive path on that core too",
        rate()[0],
        "",
        Target::None,
    );
    report(
        "falcon responder: peak resident memory",
        peak_megabytes(&responder),
        "MB",
        Target::AtMost(20.0),
    );
    report("falcon node: peak resident memory", peak_megabytes(&node), "MB", Target::AtMost(20.0));
    let log = responder.end(nix::sys::signal::Signal::SIGTERM).1;
    let counted: u64 = log.rsplit("answered=").next().unwrap().trim().parse().expect(&log);
    assert!(counted.abs_diff(answers()) < IN_FLIGHT, "the link and the responder disagree: {log}");
}

/// The bytes of an answer's frame, by which the link's counter tells their number.
fn answer_len(net: &Net, socket: &PacketSocket, probes: &mut Batch) -> u64 {
    let tap = net.namespace("s").run(|| FrameSocket::open("eth0", 1 << 20)).unwrap().unwrap();
    socket.send(probes);
    falcon_testkit::eventually(|| {
        while let Some(frame) = tap.receive(&mut [0; 1500]) {
            if frame[6..12] == link_mac(0, 1) && is_claimed(&frame[14..], Namespace::DEFAULT) {
                return Ok(frame.len() as u64);
            }
        }
        Err("no answer has come".to_owned())
    })
}

/// A full-size probe that has crossed five nodes.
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

pub(crate) fn busy_seconds(daemon: &Process) -> f64 {
    let counts = std::fs::read_to_string(format!("/proc/{}/schedstat", daemon.child.id())).unwrap();
    counts.split(' ').next().unwrap().parse::<f64>().unwrap() / 1e9
}

pub(crate) fn peak_megabytes(daemon: &Process) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", daemon.child.id())).unwrap();
    let kibibytes = status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:"))
        .unwrap()
        .trim_end_matches("kB")
        .trim();
    kibibytes.parse::<f64>().unwrap() * 1024.0 / 1e6
}
