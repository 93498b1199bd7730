//! The FALCON signal: real probes and replies, made and read by `falcon-proto`'s three roles.

use std::net::Ipv6Addr;
use std::num::NonZeroU32;
use std::time::Duration;

use falcon_cm::choice::Sprayer;
use falcon_proto::probing::{Account, Matching, PathId, ProbeSet, Prober, Reply};
use falcon_proto::receiver::{self, MAX_REPLY_LEN};
use falcon_proto::transit::Action;
use falcon_proto::{Receiver, Source, Time, Transit, source};
use falcon_switch::Switch;
use falcon_wire::udp::Udp;
use falcon_wire::{Block, DEFAULT_PORT, Datagram, Dscp, Fields, InterfaceId, NodeId, ipv6};
use fastrand::Rng;

use super::context::{Context, flow_number};
use super::managed::Managers;
use super::packet::{Body, Kind, PRIORITY, Packet};
use crate::network::host_address;
use crate::{ETHERNET_LEN, Port, Scenario};

pub(super) struct Probes {
    /// By host. Empty if the scenario has no probes.
    sets: Vec<ProbeSet>,
    /// By flow: its host, and its path in that host's set. An entry stays until the flow's id is reused.
    paths: Vec<Option<(usize, PathId)>>,
    next_sweep: Time,
    /// All hosts share one, since it has no state but its rate limit, which is off.
    receiver: Receiver,
}

fn source(scenario: &Scenario, config: source::Config, random: &mut Rng) -> Source {
    let mut source = Source::new(config, std::array::from_fn(|_| random.u8(..)));
    if scenario.transport.host.is_synchronized {
        source.synchronize(Time::ZERO, 0);
    }
    source
}

impl Probes {
    pub(super) fn new(scenario: &Scenario) -> Self {
        let set = |_| {
            let mut set = ProbeSet::new(Matching::ByCaller);
            if let Some(rate) = scenario.transport.host.probe_budget {
                set.set_budget(rate);
            }
            set
        };
        let hosts = if scenario.has_probes() { scenario.network.hosts } else { 0 };
        let mut config = receiver::Config::new(vec![Default::default()]);
        config.rate = NonZeroU32::MAX;
        Self {
            sets: (0..hosts).map(set).collect(),
            paths: Vec::new(),
            next_sweep: Time::ZERO,
            receiver: Receiver::new(config),
        }
    }

    /// Adds a new flow's path to its host's set.
    pub(super) fn open(&mut self, cx: &mut Context, id: usize) {
        let flow = &cx.flows[id];
        let host = usize::from(flow.spec.from);
        let transport = &cx.scenario.transport;
        let mut config = transport.host.source;
        config.monitored = cx.scenario.classes[usize::from(flow.spec.class)].dscp;
        config.timeout = Duration::from_nanos((16 * flow.base_rtt).max(transport.min_timeout));
        let source = source(cx.scenario, config, &mut cx.random);
        let prober = Prober::new(source, cx.scenario.transport.host.probe_policy);
        let account = Account { user: 0, destination: host_address(flow.spec.to) };
        let path = self.sets[host].insert(account, 0, prober, ());
        self.paths.resize(self.paths.len().max(id + 1), None);
        if let Some((host, path)) = self.paths[id].replace((host, path)) {
            self.sets[host].remove(path);
        }
    }

    fn path_of(&mut self, id: usize) -> Option<(&mut ProbeSet, PathId)> {
        let (host, path) = (*self.paths.get(id)?)?;
        Some((&mut self.sets[host], path))
    }

    /// A probe of the flow's own ECMP path, as the daemon sends it, after a check if one is due.
    pub(super) fn probe(
        &mut self,
        cx: &mut Context,
        managers: &mut Managers,
        id: usize,
    ) -> Option<[Option<Packet>; 2]> {
        let now = cx.events.time();
        if now >= self.next_sweep {
            self.next_sweep = now + Duration::from_secs(1);
            self.sets.iter_mut().for_each(|set| set.sweep(now));
        }
        let (set, path) = self.path_of(id)?;
        set.admit(now, path).ok()?;
        let label = cx.flows[id].label;
        let class = cx.flows[id].spec.class;
        let check =
            set.check(now, path).and_then(|it| make_probe(cx, id, label, class, it.as_ref()));
        set[path].prober.source.declare(managers.declare(cx, id));
        let header = set[path].prober.probe(now, Duration::ZERO);
        Some([check, make_probe(cx, id, label, PRIORITY, header.as_ref())])
    }

    /// A probe of another flow label's path.
    pub(super) fn candidate(&mut self, cx: &mut Context, id: usize, label: u16) -> Option<Packet> {
        let (set, path) = self.path_of(id)?;
        let flow = &cx.flows[id];
        let new_source = |own: &mut Source| {
            let mut config = *own.config();
            if flow.spray.is_some() {
                config.fields = Fields(config.fields.0 & Sprayer::FIELDS.0);
                config.measures_feedback_delays = false;
            }
            source(cx.scenario, config, &mut cx.random)
        };
        let header = set.probe_candidate(cx.events.time(), path, label, new_source).ok()?;
        cx.recorder.flows.candidate_probes += 1;
        make_probe(cx, id, label.into(), PRIORITY, header.as_ref())
    }

    pub(super) fn reply(&mut self, cx: &mut Context, probe: Packet) -> Option<Packet> {
        let body = cx.packets[probe];
        let bytes = cx.packets.probe_bytes(&body);
        let now = cx.events.time();
        let mut reply = [0; MAX_REPLY_LEN];
        let len = self.receiver.answer(now, bytes, &mut AnyHost(now), &mut reply).ok()?;
        Some(make_packet(cx, Kind::Reply, PRIORITY, body, &reply[..len]))
    }

    /// The report in a reply, unless its flow is over.
    pub(super) fn receive(&mut self, cx: &Context, reply: &Body) -> Option<Reply> {
        let (set, path) = self.path_of(reply.flow)?;
        // Even a late reply tells the budget that its destination answers.
        let received = set.receive_on(cx.events.time(), path, cx.packets.probe_bytes(reply));
        received.filter(|_| !cx.flows[reply.flow].is_over)
    }
}

/// A probe with this Hop-by-Hop header.
fn make_probe(cx: &mut Context, id: usize, label: u32, class: u8, header: &[u8]) -> Option<Packet> {
    let flow = &cx.flows[id];
    let probe = Datagram {
        source: host_address(flow.spec.from),
        segments: &[host_address(flow.spec.to)],
        dscp: cx.scenario.classes[usize::from(class)].dscp,
        flow_label: (flow.number as u32 ^ label << 4) & 0xf_ffff,
        hop_limit: source::HOP_LIMIT,
        hop_by_hop: header,
        udp: Udp {
            source_port: flow.spec.source_port.unwrap_or(0),
            destination_port: DEFAULT_PORT,
            payload: &[],
        },
    };
    let mut bytes = [0; ipv6::MIN_MTU];
    let len = probe.emit(&mut bytes).ok()?;
    let body = Body { flow: id, sequence: label, ..Body::default() };
    Some(make_packet(cx, Kind::Probe, class, body, &bytes[..len]))
}

fn make_packet(cx: &mut Context, kind: Kind, class: u8, body: Body, bytes: &[u8]) -> Packet {
    let attachment = cx.packets.probes.insert(bytes.to_vec()) as u32;
    cx.telemetry(kind, class, bytes.len() as u32 + ETHERNET_LEN, Body { attachment, ..body })
}

/// Does to a probe or reply what the switch at `port` would, and gives the port that it leaves by.
#[inline(never)]
pub(super) fn transit(
    cx: &mut Context,
    switch: &mut Switch<Packet>,
    port: Port,
    packet: Packet,
) -> Option<u16> {
    let body = cx.packets[packet];
    let routing = &cx.routing;
    let bytes = &mut cx.packets.probes[body.attachment as usize];
    let mut router = switch.router_for(cx.events.time(), flow_number(body.flow, false));
    let has_falcon = cx.scenario.network.node(port.node).has_falcon;
    let node = has_falcon.then(|| Transit::new(NodeId(port.node)));
    let action = node.map_or(Action::Continue, |node| {
        node.arrive(bytes, InterfaceId(port.index + 1), &mut router).0
    });
    let egress = match action {
        Action::Redirect(adjacency) => adjacency.0 - 1,
        Action::Drop => return None,
        Action::Continue => {
            let ip = ipv6::Header::parse(bytes).ok().filter(|ip| ip.hop_limit > 1)?;
            bytes[ipv6::HOP_LIMIT_AT] -= 1;
            match Block::DEFAULT.sid(ip.destination) {
                Some(sid) => {
                    let header = routing.towards(sid.node.0, routing.reverse(body.flow));
                    routing.egress(port.node, header)?
                }
                None => routing.look_up(port.node, packet.kind(), &body)?,
            }
        }
    };
    if let Some(node) = node {
        node.depart(bytes, InterfaceId(egress + 1), &router);
    }
    Some(egress)
}

/// A host whose priority queue is too short to count.
struct AnyHost(Time);

impl receiver::Host for AnyHost {
    fn owns(&self, _: Ipv6Addr) -> bool {
        true
    }

    fn wait(&mut self, _: Dscp) -> Option<Duration> {
        None
    }

    fn timestamp_ns(&self) -> Option<u32> {
        Some(self.0.as_nanos() as u32)
    }
}
