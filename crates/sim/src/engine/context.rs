//! What hosts and switches share, and how a packet enters a link or leaves the network.

use falcon_switch::{Ect, Frame, Header};
use fastrand::Rng;

use super::echo::Stamps;
use super::event::{Events, Rare, RunError};
use super::flow::Flows;
use super::packet::{Body, Kind, Packet, Packets, Route};
use super::recorder::{Cause, Recorder};
use super::routing::Routing;
use super::wire::Wires;
use crate::observer::Step;
use crate::{Observer, Port, Scenario};

pub(super) struct Context<'a> {
    pub(super) scenario: &'a Scenario,
    pub(super) observer: &'a mut dyn Observer,
    pub(super) traces_packets: bool,
    pub(super) random: Rng,
    pub(super) events: Events,
    pub(super) wires: Wires,
    pub(super) routing: Routing<'a>,
    pub(super) packets: Packets,
    pub(super) stamps: Stamps,
    pub(super) flows: Flows,
    pub(super) recorder: Recorder,
}

impl<'a> Context<'a> {
    pub(super) fn new(scenario: &'a Scenario, observer: &'a mut dyn Observer) -> Self {
        let mut random = Rng::with_seed(scenario.seed);
        let traces_packets = observer.wants_packets();
        Self {
            scenario,
            observer,
            traces_packets,
            routing: Routing::new(scenario, random.u32(..)),
            random,
            events: Events::default(),
            wires: Wires::new(scenario, traces_packets),
            packets: Packets::default(),
            stamps: Stamps::new(scenario),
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
        if self.traces_packets {
            self.trace(port, ingress, packet, true);
        }
        if packet.kind().is_falcon() {
            let bytes = self.packets.probe_bytes(&self.packets[packet]);
            self.observer.on_probe(self.events.time(), port, bytes);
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
        let flow = self.flows[self.packets[packet].flow].number;
        let class = packet.class() as u8;
        let step = Step { port, ingress, class, size: packet.size(), flow, is_leaving: leaves };
        self.observer.on_packet(self.events.time(), &step);
    }

    /// What an AQM reads of a packet.
    pub(super) fn header_of(&self, packet: Packet) -> Header {
        let id = self.packets[packet].flow;
        let ect = if packet.kind().is_data() { self.flows[id].ect } else { Ect::None };
        Header { flow: flow_number(id, packet.kind().is_reverse()), ect }
    }

    #[cold]
    pub(super) fn drop_packet(&mut self, packet: Packet, cause: Cause) {
        self.recorder.note_drop(cause, packet.kind(), packet.size());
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
