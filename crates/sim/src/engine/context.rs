//! What hosts and switches share, and how a packet enters a link or leaves the network.

use falcon_proto::Time;
use falcon_switch::{Ect, Frame, Header, Signal};
use fastrand::Rng;

use super::echo::Stamps;
use super::event::{Events, Rare, RunError};
use super::flow::Flows;
use super::mail::Side;
use super::packet::{Body, Kind, Packet, Packets, Route};
use super::recorder::{Cause, Recorder};
use super::routing::Routing;
use super::trimming::Trimming;
use super::wire::Wires;
use crate::observer::Step;
use crate::{Observer, Port, Scenario};

pub(super) struct Context<'a> {
    pub(super) scenario: &'a Scenario,
    pub(super) observer: &'a mut dyn Observer,
    pub(super) wants: Wants,
    pub(super) side: Side,
    /// While the sides are apart, what the observer is yet to be told of the links.
    pub(super) notes: Vec<(u64, Note)>,
    /// Whether switches look at more of data and acknowledgments than the routes that those carry.
    pub(super) switches_read_bodies: bool,
    pub(super) random: Rng,
    pub(super) events: Events,
    pub(super) wires: Wires,
    pub(super) routing: Routing<'a>,
    pub(super) packets: Packets,
    pub(super) stamps: Stamps,
    pub(super) trimming: Option<Trimming>,
    pub(super) flows: Flows,
    pub(super) recorder: Recorder,
}

/// The costly calls that an observer has asked for.
#[derive(Debug, Clone, Copy)]
pub(super) struct Wants {
    pub(super) packets: bool,
    probes: bool,
}

pub(super) enum Note {
    Probe(Port, Vec<u8>),
    Throttle(Port, Signal),
    Packet(Step),
}

impl Wants {
    pub(super) fn of(observer: &dyn Observer) -> Self {
        Self { packets: observer.wants_packets(), probes: observer.wants_probes() }
    }
}

impl Note {
    pub(super) fn tell(self, time: u64, observer: &mut dyn Observer) {
        let time = Time::from_nanos(time);
        match self {
            Self::Probe(port, bytes) => observer.on_probe(time, port, &bytes),
            Self::Throttle(port, signal) => observer.on_throttle(time, port, signal),
            Self::Packet(step) => observer.on_packet(time, &step),
        }
    }
}

impl<'a> Context<'a> {
    pub(super) fn new(
        scenario: &'a Scenario,
        observer: &'a mut dyn Observer,
        wants: Wants,
        side: Side,
    ) -> Self {
        let mut random = Rng::with_seed(scenario.seed);
        let routing = Routing::new(scenario, random.u32(..), side == Side::Hosts);
        let hosts = scenario.network.hosts as u16;
        let remote = match side {
            Side::Both => 0..0,
            Side::Hosts => hosts..u16::MAX,
            Side::Fabric => 0..hosts,
        };
        Self {
            scenario,
            observer,
            wants,
            side,
            notes: Vec::new(),
            switches_read_bodies: wants.packets
                || scenario.transport.queuing.aqm.is_some()
                || !routing.carries_routes(scenario.extent.switches),
            routing,
            random,
            events: Events { remote, ..Events::default() },
            wires: Wires::new(scenario, wants.packets),
            packets: Packets::default(),
            stamps: Stamps::new(scenario),
            trimming: Trimming::new(scenario),
            flows: Flows::new(scenario),
            recorder: Recorder::new(scenario),
        }
    }

    /// Has a port look for work at `time`, or when its link is free if that is later.
    #[inline(always)]
    pub(super) fn wake(&mut self, wire: usize, time: u64) {
        self.wires[wire].wake(time.max(self.events.now), &mut self.events);
    }

    /// The wire by which a flow leaves its host under `label`. Without a route it stays where it is.
    pub(super) fn first_wire(&self, id: usize, label: u32) -> usize {
        let node = self.flows[id].spec.from;
        // A sprayed flow keeps to one of its host's links.
        let label = if self.flows[id].spray.is_some() { 0 } else { label };
        let egress = self.routing.egress(node, self.routing.forward(id, label));
        egress.map_or(self.flows[id].wire, |index| self.wires.index_of(Port { node, index }))
    }

    /// A new probe, reply or notice, which the routing tables will guide.
    pub(super) fn telemetry(&mut self, kind: Kind, class: u8, size: u32, body: Body) -> Packet {
        self.flows[body.flow].references += 1;
        Packet::new(kind, self.packets.insert(body), class, size, Route::default())
    }

    #[inline(always)]
    pub(super) fn transmit(&mut self, wire: usize, ingress: Option<u16>, packet: Packet) {
        self.recorder.hops[packet.kind() as usize] += 1;
        if self.wires[wire].is_plain && !packet.kind().is_telemetry() {
            self.wires[wire].send(packet, &mut self.events);
        } else {
            self.transmit_slow(wire, ingress, packet);
        }
    }

    /// For telemetry, and for links that are lossy or traced.
    #[inline(never)]
    fn transmit_slow(&mut self, wire: usize, ingress: Option<u16>, packet: Packet) {
        let port = self.wires[wire].port;
        if self.wants.packets {
            self.trace(port, ingress, packet, true);
        }
        if self.wants.probes && packet.kind().is_falcon() {
            self.note(Note::Probe(port, self.packets.probe_bytes(&self.packets[packet]).to_vec()));
        }
        if packet.kind().is_telemetry() {
            self.recorder.bytes.telemetry_on_links += u64::from(packet.size());
        }
        let wire = &mut self.wires[wire];
        if wire.loss > 0 && u64::from(self.random.u32(..)) < wire.loss {
            let arrival = wire.occupy(self.events.now, packet.size());
            self.events.schedule(arrival, Rare::Loss(wire.peer, packet));
        } else {
            wire.send(packet, &mut self.events);
        }
    }

    #[inline(never)]
    pub(super) fn trace(&mut self, port: Port, ingress: Option<u16>, packet: Packet, leaves: bool) {
        let flow = self.routing.identity(self.packets[packet].flow).number;
        let class = packet.class() as u8;
        let step = Step { port, ingress, class, size: packet.size(), flow, is_leaving: leaves };
        self.note(Note::Packet(step));
    }

    pub(super) fn note(&mut self, note: Note) {
        match self.side {
            Side::Both => note.tell(self.events.now, self.observer),
            _ => self.notes.push((self.events.now, note)),
        }
    }

    /// What an AQM reads of a packet.
    pub(super) fn header_of(&self, packet: Packet) -> Header {
        let id = self.packets[packet].flow;
        let ect = if packet.kind().is_data() { self.routing.identity(id).ect } else { Ect::None };
        Header { flow: flow_number(id, packet.kind().is_reverse()), ect }
    }

    #[cold]
    pub(super) fn drop_packet(&mut self, packet: Packet, cause: Cause) {
        self.recorder.note_drop(cause, packet.kind(), packet.size());
        match self.side {
            Side::Fabric => self.events.outbox.rare.push((self.events.now, Rare::Dropped(packet))),
            _ => self.forget(packet),
        }
    }

    pub(super) fn forget(&mut self, packet: Packet) {
        if matches!(
            packet.kind(),
            Kind::Data | Kind::Sampled | Kind::Trimmed | Kind::Ack | Kind::Nack
        ) {
            self.flows.start_timer(self.packets[packet].flow, &mut self.events);
        }
        self.retire(packet);
    }

    /// Frees what a packet holds, once it has left the network.
    #[inline(always)]
    pub(super) fn retire(&mut self, packet: Packet) {
        let flow = self.packets.remove(packet);
        self.flows.release(flow, &mut self.events);
    }

    pub(super) fn report_progress(&mut self) {
        let done = self.recorder.progress(self.events.now);
        if self.observer.on_progress(self.events.time(), done).is_break() {
            self.events.fail(RunError::Stopped);
        }
    }
}

/// By which an AQM knows one direction of a flow.
pub(super) fn flow_number(id: usize, is_reverse: bool) -> u32 {
    2 * id as u32 + u32::from(is_reverse)
}
