//! BPF and `falcon_proto::Transit` on the same router. The fuzzer uses this file too.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use falcon_linux::clock;
use falcon_linux::dataplane::{Allotment, Hook, Interface, Policy};
use falcon_linux::netlink::Handle;
use falcon_linux::queues::Settings;
use falcon_proto::transit::{Action, Outcome, Router, Trust};
use falcon_proto::{Counters, Transit};
use falcon_wire::ipv4::{ENVELOPE_LEN, Envelope};
use falcon_wire::{Adjacency, Dscp, InterfaceId, Key, Keys, Reading, header, ipv6, tunnel};

use crate::rig::{
    DROP, ETHERNET_LEN, FROZEN, NODE, OWN_MAC, PASS, REDIRECT, Rig, enqueue, frame, mac, sh,
};

pub(crate) const KEY: Key = Key { id: 1, secret: *b"of the twin test" };
pub(crate) const UNTRUSTED: [(Ipv6Addr, Trust); 2] = [
    (Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 2), Trust::Aggregate),
    (Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 3), Trust::Anonymous),
];

pub(crate) const UNTRUSTED_IPV4: [(Ipv6Addr, Trust); 2] = [
    (Ipv4Addr::new(192, 0, 2, 2).to_ipv6_mapped(), Trust::Aggregate),
    (Ipv4Addr::new(192, 0, 2, 3).to_ipv6_mapped(), Trust::Anonymous),
];

fn untrusted() -> impl Iterator<Item = (Ipv6Addr, Trust)> {
    UNTRUSTED.into_iter().chain(UNTRUSTED_IPV4)
}

pub(crate) struct Pair {
    pub(crate) rig: Rig,
    model: Model,
    /// What Rust has counted.
    pub(crate) counts: Counters<Outcome>,
    pub(crate) changed_at_egress: usize,
    pub(crate) untouched: usize,
    turn: usize,
}

impl Pair {
    /// Moves this thread into a new namespace.
    pub(crate) fn new(has_queues: bool) -> Self {
        let mut rig = Rig::new();
        let policy = Policy {
            allotment: Allotment::Rate(u64::MAX),
            untrusted: untrusted().map(|(host, trust)| (host.into(), trust)).collect(),
            keys: Keys::default().with(KEY).unwrap(),
            ..Policy::default()
        };
        rig.plane.enforce(&policy).unwrap();
        let described = if has_queues {
            add_queues(&mut rig)
        } else {
            let bare = rig.add_veth("bare", "");
            vec![rig.describe(bare, &Settings::default())]
        };
        let (model, counts) = (build(&mut rig, described), rig.plane.counters().unwrap());
        Self { rig, model, counts, changed_at_egress: 0, untouched: 0, turn: 0 }
    }

    pub(crate) fn adjacencies(&self) -> Vec<Adjacency> {
        self.model.neighbours.iter().map(|neighbour| neighbour.0).collect()
    }

    /// Gives both a packet of at least 40 bytes from the next neighbour, at each hook. Gives it as it
    /// goes on from the ingress hook, unless it is dropped.
    pub(crate) fn compare(&mut self, mut packet: Vec<u8>) -> Option<Vec<u8>> {
        let (rig, model, transit) = (&self.rig, &mut self.model, Transit::new(NODE));
        let (adjacency, port, from) = model.neighbours[self.turn % model.neighbours.len()];
        let (id, input) = (model.id(port), frame(from, &packet));

        let mut departed = packet.clone();
        transit.depart(&mut departed, id, model);
        let run = rig.plane.test_run(Hook::Egress, id.0.into(), &input, 1).unwrap();
        let envelope = Envelope::parse(&packet);
        // Only BPF makes copies, whose bad checksum has the next machine discard them.
        if envelope.is_some() && header::is_copy(&packet[ENVELOPE_LEN..], transit.namespace) {
            departed[10] ^= 1;
        }
        // Only BPF looks into ICMP errors.
        let is_quote =
            run.verdict == DROP && envelope.is_none() && packet[ipv6::NEXT_HEADER_AT] == 58;
        // Or withholds a reply that it only forwards.
        let ends = envelope
            .map(|it| {
                [it.source, it.displaced.unwrap_or(it.destination)].map(|it| it.to_ipv6_mapped())
            })
            .unwrap_or_else(|| {
                [ipv6::SOURCE_AT, ipv6::DESTINATION_AT]
                    .map(|at| Ipv6Addr::from(*packet[at..].first_chunk::<16>().unwrap()))
            });
        let is_withheld =
            run.verdict == DROP && !is_quote && untrusted().any(|(host, _)| ends.contains(&host));
        if is_withheld {
            departed.clone_from(&packet);
            self.counts.add(Outcome::Withheld, 1);
        }
        assert!(run.verdict == PASS || is_quote || is_withheld, "egress of {input:02x?}");
        assert!(
            is_withheld || run.frame == frame(from, &departed),
            "{:02x?} for {departed:02x?} at the egress of {input:02x?}",
            run.frame
        );
        self.counts.add(Outcome::QuoteWithheld, is_quote.into());
        self.changed_at_egress += usize::from(departed != packet);

        let before = clock::timestamp_ns();
        let run = rig.arrive(id.0.into(), from, &packet);
        let elapsed = clock::timestamp_ns().wrapping_sub(before);
        let in_time = |stamp: &u32| stamp.wrapping_sub(before) <= elapsed;
        model.arrival = adjacency;
        let stamped = timestamp_in(&run.frame, |timestamp_ns| {
            let mut copy = packet.clone();
            model.timestamp_ns = timestamp_ns;
            transit.arrive(&mut copy, id, model);
            copy
        });
        model.timestamp_ns = stamped.filter(in_time).unwrap_or(before);
        let (action, outcome) = transit.arrive(&mut packet, id, model);
        let mut expected = frame(from, &packet);
        let verdict = match action {
            Action::Continue => PASS,
            Action::Drop => DROP,
            // Linux forwards it, so that NAT sees it, and the egress hook then aims it.
            Action::Redirect(_) if envelope.is_some() => {
                let (mut outer, ttl) = (Envelope::parse(&packet).unwrap(), input[ETHERNET_LEN + 8]);
                outer.ttl = ttl;
                outer.copy_into(&mut expected[ETHERNET_LEN + ENVELOPE_LEN..]);
                outer.update(&mut expected[ETHERNET_LEN..]);
                PASS
            }
            Action::Redirect(adjacency) => {
                let to =
                    model.neighbours.iter().find(|neighbour| neighbour.0 == adjacency).unwrap().2;
                expected[..12].copy_from_slice(&[to, OWN_MAC].concat());
                REDIRECT
            }
        };
        assert_eq!((run.verdict, &run.frame), (verdict, &expected), "{outcome:?} for {input:02x?}");
        match outcome {
            Some(outcome) => self.counts.add(outcome, 1),
            None => {
                let mut restored = input.clone();
                tunnel::restore(&mut restored[ETHERNET_LEN..], transit.namespace);
                let is_changed = run.frame != restored && run.frame != input && envelope.is_none();
                assert!(run.verdict == PASS && !is_changed, "uncounted");
                self.untouched += 1;
            }
        }
        if self.turn.is_multiple_of(16) {
            assert_eq!(rig.plane.counters().unwrap().to_string(), self.counts.to_string());
        }
        self.turn += 1;
        (verdict != DROP).then_some(packet)
    }
}

/// The router as Rust sees it: the same gauges, and counters that are read over netlink.
struct Model {
    ports: Vec<Port>,
    /// The index in `ports` and the MAC address of each adjacency.
    neighbours: Vec<(Adjacency, usize, [u8; 6])>,
    arrival: Adjacency,
    timestamp_ns: u32,
}

struct Port {
    ifindex: u32,
    /// By DSCP.
    readings: Vec<Reading>,
}

impl Model {
    fn port(&self, id: InterfaceId) -> &Port {
        self.ports.iter().find(|port| port.ifindex == u32::from(id.0)).unwrap()
    }

    fn id(&self, port: usize) -> InterfaceId {
        InterfaceId(self.ports[port].ifindex as u16)
    }
}

impl Router for Model {
    fn keys(&self) -> Keys {
        Keys::default().with(KEY).unwrap()
    }

    fn trust(&self, address: Ipv6Addr) -> Trust {
        untrusted().find(|host| host.0 == address).map_or(Trust::Full, |host| host.1)
    }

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
        let mut reading = self.port(interface).readings[usize::from(class.value())];
        reading.timestamp_ns = Some(self.timestamp_ns);
        reading
    }

    fn wait(&self, interface: InterfaceId, class: Dscp) -> Option<Duration> {
        self.port(interface).readings[usize::from(class.value())].delay
    }
}

/// No queue; a delay of minutes; and classes with delays of milliseconds, one of them unreadable.
/// Nothing moves in them for a minute.
fn add_queues(rig: &mut Rig) -> Vec<Interface> {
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
    let handle = |dscp: Dscp| match dscp.value() {
        10 => Handle(0x3_0000),
        12 => Handle(0x9_0000),
        _ => Handle(0x2_0000),
    };
    let queues = Dscp::all().map(|dscp| (dscp, handle(dscp))).collect();
    let settings = Settings { queues, ..Settings::default() };
    let described = [bare, slow, classful].map(|ifindex| rig.describe(ifindex, &settings));
    // The gauges keep the rates above.
    sh(&format!(
        "for leaf in 2 3; do tc qdisc change dev classful handle $leaf: tbf {FROZEN} limit 1mb; done"
    ));
    for (ifindex, class, frames) in [(slow, 0, 3), (classful, 0, 3), (classful, 10, 40)] {
        enqueue(ifindex, class, 0, frames);
    }

    described.into()
}

fn build(rig: &mut Rig, described: Vec<Interface>) -> Model {
    rig.plane.measure(&mut rig.netlink, clock::now() + Duration::from_millis(200)).unwrap();
    let qdiscs = rig.netlink.qdiscs().unwrap();
    let ports = described.iter().map(|interface| {
        let ifindex = interface.link.index;
        let under =
            |parent| qdiscs.iter().find(|it| (it.ifindex, it.parent) == (ifindex, parent)).unwrap();
        let root = under(Handle::ROOT);
        let read = |dscp| {
            let named = interface.named.iter().find(|named| named.0 == dscp);
            let mut reading = Reading::default();
            if let Some(leaf) = named.map_or(Some(0), |named| named.1) {
                let own = under(interface.leaves[leaf].parent);
                reading = rig.plane.read(ifindex, leaf);
                assert_eq!(reading.depth, Some(own.depth));
                reading.queue_sent = (root.kind != "noqueue").then_some(own.sent as u32);
                reading.queue_id = Some(if interface.leaves.len() > 1 { own.parent.0 } else { 0 });
            }
            reading.link_sent = (root.kind != "noqueue").then_some(root.sent as u32);
            reading.link_depth = Some(root.depth);
            reading.queues_by_flow = Some(false);
            reading
        };
        Port { ifindex, readings: Dscp::all().map(read).collect() }
    });
    let ports: Vec<_> = ports.collect();
    let learn = |(port, number): (usize, u32)| {
        (rig.learn(ports[port].ifindex, mac(number)).unwrap(), port, mac(number))
    };
    let neighbours = [(0, 1), (0, 2), (1, 3), (2, 4)]
        .into_iter()
        .filter(|it| it.0 < ports.len())
        .map(learn)
        .collect();
    Model { ports, neighbours, arrival: Adjacency(0), timestamp_ns: 0 }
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
