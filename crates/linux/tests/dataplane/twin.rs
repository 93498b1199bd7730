//! BPF and `falcon_proto::Transit` give the same bytes, verdict and count for any packet.

use std::net::Ipv6Addr;
use std::time::Duration;

use falcon_linux::clock;
use falcon_linux::dataplane::Hook;
use falcon_linux::netlink::Handle;
use falcon_linux::queues::{InterfaceQueues, Settings};
use falcon_proto::transit::{Action, Outcome, Router};
use falcon_proto::{Counters, Reason, Transit};
use falcon_testkit::require_root;
use falcon_wire::header::{self, Capabilities, Form, Header, Ranging, Reader, Request};
use falcon_wire::udp::Udp;
use falcon_wire::{
    Adjacency, Block, Datagram, Dscp, Fields, InterfaceId, NodeId, Reading, Sid, ipv6, udp_trace,
};
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;

use crate::rig::{
    DROP, ETHERNET_LEN, FROZEN, HOST, NODE, OWN_MAC, PASS, REDIRECT, Rig, enqueue, frame, mac, sh,
};

/// The router as Rust sees it: the same queues, but read over netlink.
struct Model {
    ports: Vec<Port>,
    /// The index in `ports` and the MAC address of each adjacency.
    neighbours: Vec<(Adjacency, usize, [u8; 6])>,
    arrival: Adjacency,
    timestamp_ns: u32,
}

struct Port {
    queues: InterfaceQueues,
    /// What each queue and the link have sent.
    sent: Vec<Option<(u32, u32)>>,
}

impl Model {
    fn port(&self, id: InterfaceId) -> &Port {
        self.ports.iter().find(|port| port.queues.link().index == u32::from(id.0)).unwrap()
    }

    fn id(&self, port: usize) -> InterfaceId {
        InterfaceId(self.ports[port].queues.link().index as u16)
    }
}

impl Router for Model {
    fn arrival_adjacency(&mut self, _: InterfaceId) -> Option<Adjacency> {
        Some(self.arrival)
    }

    fn interface_of(&self, adjacency: Adjacency) -> Option<InterfaceId> {
        self.neighbours
            .iter()
            .find(|neighbour| neighbour.0 == adjacency)
            .map(|neighbour| self.id(neighbour.1))
    }

    fn read_queue(&self, interface: InterfaceId, _: InterfaceId, class: Dscp) -> Reading {
        let port = self.port(interface);
        let mut reading = port.queues.read(class);
        let sent = port
            .queues
            .layout()
            .class(class)
            .queues
            .clone()
            .next()
            .and_then(|queue| port.sent[queue]);
        (reading.queue_sent, reading.link_sent) = sent.unzip();
        reading.timestamp_ns = Some(self.timestamp_ns);
        reading
    }

    fn wait(&self, interface: InterfaceId, class: Dscp) -> Option<Duration> {
        self.port(interface).queues.wait(class)
    }
}

/// No queue; a delay of minutes; and classes with delays of milliseconds, one of them unreadable.
/// The slowest queues hold the one packet that would take days, so nothing moves during the test.
fn build(rig: &mut Rig) -> Model {
    let [bare, slow, classful] = ["bare", "slow", "classful"].map(|name| rig.add_veth(name, ""));
    sh(&format!(
        "tc qdisc add dev slow root tbf {FROZEN} limit 1mb
         tc qdisc add dev classful root handle 1: htb default 2
         for leaf in 2 3 4; do
             tc class add dev classful parent 1: classid 1:$leaf htb rate ${{leaf}}mbit
             tc qdisc add dev classful parent 1:$leaf handle $leaf: tbf rate 9mbit burst 1600 limit 1mb
         done
         tc filter add dev classful parent 1: protocol ipv6 u32 match ip6 priority 0x28 0xfc flowid 1:3"
    ));
    let named = [(10, 0x3_0000), (12, 0x9_0000)]
        .map(|(dscp, handle)| (Dscp::new(dscp).unwrap(), Handle(handle)));
    let settings = Settings { queues: named.to_vec(), ..Settings::default() };
    let mut described = [bare, slow, classful].map(|ifindex| rig.describe(ifindex, &settings));
    // The gauges keep the rates above.
    sh(&format!(
        "for leaf in 2 3; do tc qdisc change dev classful handle $leaf: tbf {FROZEN} limit 1mb; done"
    ));
    for (ifindex, class, frames) in [(slow, 0, 3), (classful, 0, 3), (classful, 10, 40)] {
        enqueue(ifindex, class, 0, frames);
    }

    let qdiscs = rig.netlink.qdiscs().unwrap();
    let ports = described.iter_mut().map(|queues| {
        queues
            .observe(&mut rig.netlink, clock::now() + Duration::from_millis(100), &qdiscs)
            .unwrap();
        rig.plane.describe(queues).unwrap();
        let sent = |parent| {
            let own = qdiscs
                .iter()
                .filter(|qdisc| qdisc.ifindex == queues.link().index && qdisc.kind != "noqueue");
            own.filter(|qdisc| qdisc.parent == parent).map(|qdisc| qdisc.sent as u32).next()
        };
        Port {
            sent: queues
                .layout()
                .queues
                .iter()
                .map(|queue| sent(queue.parent).zip(sent(Handle::ROOT)))
                .collect(),
            queues: queues.clone(),
        }
    });
    let ports: Vec<_> = ports.collect();
    let learn = |(port, number): (usize, u32)| {
        (rig.learn(ports[port].queues.link().index, mac(number)).unwrap(), port, mac(number))
    };
    let neighbours = [(0, 1), (0, 2), (1, 3), (2, 4)].map(learn).to_vec();
    Model { ports, neighbours, arrival: Adjacency(0), timestamp_ns: 0 }
}

/// A P or P' at any stage of its way, with up to three bytes changed and perhaps cut short or padded.
fn packets(adjacencies: Vec<Adjacency>) -> impl Strategy<Value = Vec<u8>> {
    let class =
        || prop::sample::select(vec![0, 10, 12, 48]).prop_map(|dscp| Dscp::new(dscp).unwrap());
    let fields = prop_oneof![Just(Fields::FORWARD_QUEUE.0), 0..128u16, any::<u16>()];
    let form = prop::sample::select(vec![Form::Trace, Form::Aggregate, Form::InUdp]);
    let request = (
        class(),
        fields,
        prop_oneof![Just(0), any::<u32>()],
        form,
        any::<u8>(),
        prop::option::of(0..3u16),
    )
        .prop_map(|(monitored, fields, waited, form, capabilities, ranged)| {
            let mut request = Request::new(1, 2);
            request.ranging = ranged.map(|distance| Ranging { distance, timestamp_ns: None });
            (request.monitored, request.fields, request.waited) =
                (monitored, Fields(fields), Duration::from_nanos(waited.into()));
            (request.form, request.capabilities) = (form, Capabilities(capabilities));
            request
        });
    let node = prop_oneof![4 => Just(NODE), 1 => Just(NodeId(8))];
    let adjacency = prop_oneof![8 => prop::sample::select(adjacencies), 1 => any::<u16>().prop_map(Adjacency), 1 => Just(Adjacency::ROUTED)];
    let sid = (node.clone(), adjacency).prop_map(|(node, adjacency)| Sid { node, adjacency });
    let sid = prop::collection::vec(sid, 1..=3).prop_map(|sids| Block::DEFAULT.container(&sids));
    let amount = prop::option::of(prop_oneof![0..100_000u32, any::<u32>()]);
    let earlier = prop::collection::vec((node, 62..=64u8, 0..3u16, amount), 0..4);
    let whole =
        (request, any::<bool>(), 0..=61usize, earlier, prop::collection::vec(sid, 0..4), class())
            .prop_map(whole_packet);

    let place = prop_oneof![3 => 0..90usize, 2 => 0..500usize, 1 => Just(ipv6::HOP_LIMIT_AT)];
    let damage = prop::collection::vec((place, prop_oneof![any::<u8>(), 0..5u8]), 0..=3);
    (whole, damage, prop::option::weighted(0.1, ipv6::HEADER_LEN..500)).prop_map(
        |(mut packet, damage, len)| {
            let whole_len = packet.len();
            damage.into_iter().for_each(|(at, value)| packet[at % whole_len] = value);
            packet.resize(len.unwrap_or(whole_len), 0xee);
            packet
        },
    )
}

type Parts = (Request, bool, usize, Vec<(NodeId, u8, u16, Option<u32>)>, Vec<Ipv6Addr>, Dscp);

fn whole_packet((request, is_probe, words, earlier, mut segments, dscp): Parts) -> Vec<u8> {
    let fresh = match (is_probe, words % 5) {
        (false, _) => request.return_header(words),
        (true, 0) => request.probe_header_for_sids(words / header::HOP_WORDS),
        (true, 1) => request.probe_header_supplying(&segments),
        (true, _) => request.probe_header(words / header::HOP_WORDS),
    };
    // A path record of one hop, and a UDP header before it.
    let (mut bytes, mut datagram) = (fresh.as_ref().to_vec(), [0; 1000]);
    datagram[9] = 1;
    let entries = header::reading_words(request.fields);
    let len =
        udp_trace::emit(&mut datagram[8..], 16, request.namespace, words % 8, entries).unwrap();
    let mut header = Header::new(&mut bytes[..]).unwrap();
    for (node, hop_limit, mark, amount) in earlier {
        header.record_arrival(hop_limit, node, InterfaceId(1), Adjacency(mark));
        let mut reading = Reading::default();
        (reading.depth, reading.delay) =
            (amount, amount.map(|micros| Duration::from_micros(micros.into())));
        let reader = Reader { hop_limit, node, ingress: InterfaceId(1), egress: InterfaceId(2) };
        header.record_reading(&reader, &reading, &mut datagram).unwrap();
    }
    segments.push(HOST);
    let udp = Udp { source_port: 1, destination_port: 2, payload: &datagram[8..][..len] };
    let whole = Datagram {
        source: HOST,
        segments: &segments,
        dscp,
        flow_label: 0,
        hop_limit: 64,
        hop_by_hop: &bytes,
        udp,
    };
    let mut packet = vec![0; 1500];
    let len = whole.emit(&mut packet).unwrap();
    packet[..len].to_vec()
}

/// The timestamp in the entry that BPF has just added, which Rust cannot know beforehand: the word that
/// differs from the one in the same packet as Rust would make it at two other times.
fn timestamp_in(frame: &[u8], made_at: impl FnMut(u32) -> Vec<u8>) -> Option<u32> {
    let [early, late] = [0x0101_0101, 0xfefe_fefe].map(made_at);
    let at = early
        .windows(4)
        .zip(late.windows(4))
        .position(|(early, late)| early == [1; 4] && late == [0xfe; 4])?;
    Some(u32::from_be_bytes(frame.get(ETHERNET_LEN + at..)?.first_chunk().copied()?))
}

#[test]
fn bpf_and_rust_give_the_same_bytes() {
    require_root!();
    let count = std::env::var("FALCON_TWIN_PACKETS").map_or(200_000, |set| set.parse().unwrap());
    let mut rig = Rig::new();
    let mut model = build(&mut rig);
    let transit = Transit::new(NODE);
    let mut expected_counts = rig.plane.counters().unwrap();
    let (mut runner, mut changed_at_egress, mut untouched) = (TestRunner::deterministic(), 0, 0);
    let packets = packets(model.neighbours.iter().map(|neighbour| neighbour.0).collect());

    for number in 0..count {
        let mut packet = packets.new_tree(&mut runner).unwrap().current();
        let (adjacency, port, from) = model.neighbours[number % model.neighbours.len()];
        let (id, input) = (model.id(port), frame(from, &packet));

        let mut departed = packet.clone();
        transit.depart(&mut departed, id, &model);
        let run = rig.plane.test_run(Hook::Egress, id.0.into(), &input, 1).unwrap();
        assert_eq!(
            (run.verdict, run.frame),
            (PASS, frame(from, &departed)),
            "egress of {input:02x?}"
        );
        changed_at_egress += usize::from(departed != packet);

        let before = clock::timestamp_ns();
        let run = rig.arrive(id.0.into(), from, &packet);
        let elapsed = clock::timestamp_ns().wrapping_sub(before);
        let in_time = |stamp: &u32| stamp.wrapping_sub(before) <= elapsed;
        model.arrival = adjacency;
        let stamped = timestamp_in(&run.frame, |timestamp_ns| {
            let mut copy = packet.clone();
            model.timestamp_ns = timestamp_ns;
            transit.arrive(&mut copy, id, &mut model);
            copy
        });
        model.timestamp_ns = stamped.filter(in_time).unwrap_or(before);
        let (action, outcome) = transit.arrive(&mut packet, id, &mut model);
        let mut expected = frame(from, &packet);
        let verdict = match action {
            Action::Continue => PASS,
            Action::Drop => DROP,
            Action::Redirect(adjacency) => {
                let to =
                    model.neighbours.iter().find(|neighbour| neighbour.0 == adjacency).unwrap().2;
                expected[..12].copy_from_slice(&[to, OWN_MAC].concat());
                REDIRECT
            }
        };
        assert_eq!((run.verdict, &run.frame), (verdict, &expected), "{outcome:?} for {input:02x?}");
        match outcome {
            Some(outcome) => expected_counts.add(outcome, 1),
            None => untouched += usize::from(run.frame == input),
        }
        if number % 16 == 0 {
            assert_eq!(rig.plane.counters().unwrap().to_string(), expected_counts.to_string());
        }
    }
    assert_covers_everything(&expected_counts, count as u64 / 2000);
    assert!(changed_at_egress.min(untouched) > count / 20, "{changed_at_egress}, {untouched}");
}

fn assert_covers_everything(counts: &Counters<Outcome>, least: u64) {
    let not_from_bytes = [Outcome::NeighboursFull, Outcome::NoMemory];
    let rare: Vec<_> = Outcome::ALL.iter().filter(|&&kind| counts.get(kind) < least).collect();
    assert_eq!(rare, not_from_bytes.each_ref(), "{counts}");
}
