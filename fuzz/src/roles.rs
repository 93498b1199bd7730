//! Packets through a node, a receiver and a source.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::num::NonZeroU32;
use std::time::Duration;

use falcon_linux::boundary::Filter;
use falcon_linux::dataplane::Hook;
use falcon_proto::receiver::{self, MAX_AMPLIFICATION, MAX_REPLY_LEN};
use falcon_proto::source::{self, Rejection, ReversePath};
use falcon_proto::transit::{self, Action, Router};
use falcon_proto::{Counters, Receiver, Source, Time, Transit};
use falcon_wire::ipv4::{self, ENVELOPE_LEN, Envelope};
use falcon_wire::udp::Udp;
use falcon_wire::{
    Adjacency, Block, Datagram, Dscp, InterfaceId, Keys, Namespace, NodeId, Packet, Reading, Sid,
    flow_control, ipv6,
};

use crate::Feed;
use crate::pair::{KEY, Pair, UNTRUSTED, UNTRUSTED_IPV4};
use crate::rig::{self, HOST, NODE};

/// The three roles, and what each has made of the packets.
pub struct Roles {
    /// With it, the node is BPF beside its twin, and the boundary filter sees each packet too.
    kernel: Option<(Pair, Filter)>,
    receiver: Receiver,
    /// What the node did.
    pub at_node: Counters<transit::Outcome>,
    /// What the receiver did.
    pub at_receiver: Counters<receiver::Outcome>,
    /// Why the sources refused, of which one has keys and one has none.
    pub rejected: Counters<Rejection>,
    /// How often one of them made a report.
    pub reports: u64,
}

impl Roles {
    /// With `has_kernel`, this thread moves into a new namespace.
    pub fn new(has_kernel: bool) -> Self {
        let filter =
            || Filter::load(Block::DEFAULT, Namespace::DEFAULT).expect("the verifier accepts it");
        Self {
            kernel: has_kernel.then(|| (Pair::new(false), filter())),
            receiver: new_receiver(),
            at_node: Counters::default(),
            at_receiver: Counters::default(),
            rejected: Counters::default(),
            reports: 0,
        }
    }

    /// Gives each role the packet, and passes on what each makes of it. Says whether any took it.
    pub fn feed(&mut self, bytes: &[u8]) -> bool {
        let mut packet = bytes[..bytes.len().min(1500)].to_vec();
        packet.resize(packet.len().max(ipv6::HEADER_LEN), 0);
        let inner_at = Envelope::parse(&packet).map_or(0, |_| ENVELOPE_LEN);
        repair_checksum(&mut packet[inner_at..]);
        let _ = flow_control::Message::parse(bytes);
        let _ = falcon_wire::follow::restore_bare_probe(bytes);
        let before = self.reports + self.at_receiver.get(receiver::Outcome::Answered);
        let passed = self.through_node(packet.clone()).filter(|passed| *passed != packet);
        for packet in [packet].into_iter().chain(passed) {
            self.at_sources(&packet);
            if let Some(answer) = self.answer(&packet).and_then(|answer| self.through_node(answer))
            {
                self.at_sources(&answer);
            }
        }
        self.reports + self.at_receiver.get(receiver::Outcome::Answered) > before
    }

    fn through_node(&mut self, mut packet: Vec<u8>) -> Option<Vec<u8>> {
        if let Some((pair, filter)) = &mut self.kernel {
            let verdict = filter.test_run(Hook::Ingress, 1, &rig::frame(rig::mac(1), &packet), 1);
            let inner = ipv4::unwrapped(&packet);
            let is_falcons = falcon_wire::header::is_claimed(inner, Namespace::DEFAULT);
            assert!(verdict.expect("it runs").verdict == rig::DROP || !is_falcons);
            let passed = pair.compare(packet);
            self.at_node.clone_from(&pair.counts);
            return passed;
        }
        let (action, outcome) = Transit::new(NODE).arrive(&mut packet, LINK, &mut Idle);
        Transit::new(NODE).depart(&mut packet, LINK, &Idle);
        assert!(action == Action::Continue || outcome.is_some(), "uncounted");
        outcome.into_iter().for_each(|outcome| self.at_node.add(outcome, 1));
        (action != Action::Drop).then_some(packet)
    }

    fn answer(&mut self, probe: &[u8]) -> Option<Vec<u8>> {
        let (mut answer, answered) =
            ([0; MAX_REPLY_LEN], self.at_receiver.get(receiver::Outcome::Answered));
        let len = self.receiver.answer(Time::from_nanos(answered), probe, &mut Idle, &mut answer);
        self.at_receiver.add(len.err().unwrap_or(receiver::Outcome::Answered), 1);
        let answer = &answer[..len.ok()?];
        let parsed = Packet::parse(ipv4::unwrapped(answer)).expect("an answer is well-formed");
        let source = ipv6::Header::parse(ipv4::unwrapped(probe)).map(|ip| ip.source);
        assert_eq!(Ok(parsed.final_destination()), source);
        assert_eq!(
            Envelope::parse(answer).map(|it| it.displaced.unwrap_or(it.destination)),
            Envelope::parse(probe).map(|it| it.source)
        );
        let mut sids =
            parsed.srh.iter().flat_map(|srh| srh.segments().skip(1).chain([parsed.ip.destination]));
        assert!(sids.all(|sid| Block::DEFAULT.sid(sid).is_some()));
        assert!(answer.len() <= MAX_AMPLIFICATION * probe.len() && parsed.udp().is_ok());
        Some(answer.to_vec())
    }

    fn at_sources(&mut self, packet: &[u8]) {
        let _ = source::message_in(packet);
        for keys in [Keys::default(), Idle.keys()] {
            let mut config = source::Config::default();
            (config.keys, config.measures_feedback_delays) = (keys, true);
            config.is_ipv4 = Envelope::parse(packet).is_some();
            let mut source = Source::new(config, SEED);
            source.synchronize(Time::ZERO, 0);
            source.probe(Time::ZERO, Duration::ZERO);
            match source.take_in(Time::from_nanos(1_000_000), packet) {
                Ok(None) => {}
                Ok(Some(report)) => {
                    let _ = (
                        report.root(),
                        report.aggregate(),
                        report.path_delay(),
                        report.duplicate_nodes(),
                    );
                    assert!(report.hops.len() <= report.routers.into());
                    self.reports += 1;
                }
                Err(reason) => self.rejected.add(reason, 1),
            }
        }
    }
}

pub(crate) fn start(has_kernel: bool) -> Feed {
    let mut roles = Roles::new(has_kernel);
    Box::new(move |bytes| roles.feed(bytes))
}

/// P and P' of every form, over IPv6 and IPv4, at each stage of paths that have the node at either end.
pub fn seeds() -> Vec<Vec<u8>> {
    let mut seeds = Vec::new();
    for (case, is_ipv4) in (0..72).flat_map(|case| [(case, false), (case, true)]) {
        let (nodes, mut config) = ([1, 3, 9][case % 3], source::Config::default());
        let ids: Vec<_> = (0..nodes)
            .map(|place| if place % (nodes - 1).max(1) == 0 { NODE } else { NodeId(20 + place) })
            .collect();
        (config.aggregate, config.keys) =
            (case / 3 % 2 == 1, if case / 6 % 2 == 1 { Idle.keys() } else { Keys::default() });
        config.is_ipv4 = is_ipv4;
        let mut source = Source::new(config, SEED);
        let sids = ids
            .iter()
            .rev()
            .map(|&node| Block::DEFAULT.address(Sid { node, adjacency: Adjacency(LINK.0) }));
        source.set_reverse_path(
            [
                ReversePath::RecordedIds,
                ReversePath::RecordedSids,
                ReversePath::Supplied(sids.collect()),
            ][case / 12 % 3]
                .clone(),
        );
        let (host, untrusted) =
            if is_ipv4 { (IPV4_HOST, UNTRUSTED_IPV4) } else { (HOST, UNTRUSTED) };
        let from = if case < 36 { host } else { untrusted[case % 2].0 };
        let (header, mut packet) =
            (source.probe(Time::ZERO, Duration::ZERO), vec![0; ipv6::MIN_MTU]);
        let udp = Udp { source_port: 1, destination_port: falcon_wire::DEFAULT_PORT, payload: &[] };
        let probe = Datagram {
            source: from,
            segments: &[host],
            dscp: Dscp::PRIORITY,
            flow_label: 0,
            hop_limit: 64,
            hop_by_hop: header.as_ref(),
            udp,
        };
        let len = probe.emit(&mut packet).expect("it fits");
        packet.truncate(len);
        if is_ipv4 {
            let ends = [(from, udp.source_port), (host, udp.destination_port)];
            let envelope = Envelope::between(&packet, ends).expect("they are mapped");
            let inner = std::mem::replace(&mut packet, vec![0; ENVELOPE_LEN + len]);
            envelope.emit(&inner, &mut packet).expect("it fits");
        }
        seeds.push(packet.clone());
        for &id in &ids {
            Transit::new(id).arrive(&mut packet, LINK, &mut Idle);
            match Envelope::parse(&packet) {
                Some(mut envelope) => {
                    envelope.ttl -= 1;
                    envelope.update(&mut packet);
                }
                None => packet[ipv6::HOP_LIMIT_AT] -= 1,
            }
            Transit::new(id).depart(&mut packet, LINK, &Idle);
        }
        let mut answer = [0; MAX_REPLY_LEN];
        let len =
            new_receiver().answer(Time::ZERO, &packet, &mut Idle, &mut answer).expect("it is good");
        seeds.push(packet);
        for &id in ids.iter().rev() {
            seeds.extend((id == NODE).then(|| answer[..len].to_vec()));
            Transit::new(id).arrive(&mut answer[..len], LINK, &mut Idle);
        }
        seeds.push(answer[..len].to_vec());
    }
    seeds
}

pub(crate) fn ipv4_seeds() -> Vec<Vec<u8>> {
    seeds().into_iter().filter(|packet| Envelope::parse(packet).is_some()).collect()
}

/// Or hardly any change to a payload would get past it. One that ends in 0xFF stays as it is.
fn repair_checksum(packet: &mut [u8]) {
    let Ok(parsed) = Packet::parse(packet) else { return };
    let &[a, b, c, d, _, _, _, ..=0xfe, ref payload @ ..] = parsed.payload else {
        return;
    };
    let (source_port, destination_port) = (u16::from_be_bytes([a, b]), u16::from_be_bytes([c, d]));
    let (mut datagram, end) = ([0; 1500], ipv6::HEADER_LEN + usize::from(parsed.ip.payload_len));
    let udp = Udp { source_port, destination_port, payload };
    if let (ipv6::UDP, Ok(len)) =
        (parsed.protocol, udp.emit(&mut datagram, parsed.ip.source, parsed.final_destination()))
    {
        packet[end - len..end].copy_from_slice(&datagram[..len]);
    }
}

fn new_receiver() -> Receiver {
    let mut config = receiver::Config::new(
        ["2001:db8::/32", "::ffff:192.0.2.0/120"]
            .map(|it| it.parse().expect("it is a prefix"))
            .into(),
    );
    (config.rate, config.keys) = (NonZeroU32::MAX, Idle.keys());
    Receiver::new(config)
}

/// A router and a host with nothing queued.
struct Idle;

impl Router for Idle {
    fn arrival_adjacency(&mut self, arrival: InterfaceId) -> Option<Adjacency> {
        Some(Adjacency(arrival.0))
    }

    fn interface_of(&self, adjacency: Adjacency) -> Option<InterfaceId> {
        (adjacency.0 == LINK.0).then_some(LINK)
    }

    fn read_queue(&self, _: InterfaceId, _: InterfaceId, _: Dscp) -> Reading {
        let mut reading = Reading::default();
        (reading.depth, reading.delay, reading.timestamp_ns) =
            (Some(1500), Some(Duration::from_micros(9)), Some(5));
        reading
    }

    fn wait(&self, _: InterfaceId, _: Dscp) -> Option<Duration> {
        Some(Duration::from_micros(1))
    }

    fn keys(&self) -> Keys {
        Keys::default().with(KEY).unwrap_or_default()
    }

    fn trust(&self, address: Ipv6Addr) -> transit::Trust {
        let mut untrusted = UNTRUSTED.iter().chain(&UNTRUSTED_IPV4);
        untrusted.find(|host| host.0 == address).map_or(transit::Trust::Full, |host| host.1)
    }
}

impl receiver::Host for Idle {
    fn owns(&self, address: Ipv6Addr) -> bool {
        [HOST, IPV4_HOST].contains(&address)
    }

    fn wait(&mut self, _: Dscp) -> Option<Duration> {
        None
    }
}

const IPV4_HOST: Ipv6Addr = Ipv4Addr::new(192, 0, 2, 1).to_ipv6_mapped();
/// The ifindex of the kernel's one link.
const LINK: InterfaceId = InterfaceId(3);
/// Every source has the same first nonce, so that an answer can be a live one.
const SEED: [u8; 32] = [7; 32];
