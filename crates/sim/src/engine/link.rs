//! Links: serialization, delay, loss, failure, and the signals of flow control.

use falcon_switch::{Gate, Signal, Throttle};

use super::packet::Packet;
use super::recorder::Cause;
use super::{Engine, Event};
use crate::observer::Step;
use crate::scenario::Model;
use crate::{Port, Scenario};

/// One direction of a link.
#[derive(Debug)]
pub(super) struct Wire {
    /// When the last frame ends, in picoseconds.
    pub(super) free_ps: u64,
    /// When its next [`Event::Ready`] is due, or `u64::MAX`. Any other is stale.
    ready_at: u64,
    /// Picoseconds a byte, in units of 2⁻¹⁶ and rounded up.
    byte_time: u64,
    delay: u64,
    peer: Port,
    pub(super) kbps: u32,
    /// Whether its node gives readings.
    pub(super) has_falcon: bool,
    /// The chance of loss, out of 2³². Each failure adds all of that.
    loss: u64,
}

/// The wires of all ports, and where each node's start.
pub(super) fn lay_wires(scenario: &Scenario) -> (Vec<u32>, Vec<Wire>) {
    let (mut first_wire, mut wires) = (Vec::new(), Vec::new());
    for node in &scenario.network.nodes {
        first_wire.push(wires.len() as u32);
        wires.extend(node.ends.iter().map(|end| {
            let link = &scenario.network.links[end.link as usize];
            Wire {
                free_ps: 0,
                ready_at: u64::MAX,
                byte_time: (8_000_000_000_000u64 << 16).div_ceil(link.rate),
                delay: link.delay,
                peer: end.peer,
                kbps: (link.rate / 1000) as u32,
                has_falcon: node.has_falcon,
                loss: (link.loss * CERTAIN as f64) as u64,
            }
        }));
    }
    (first_wire, wires)
}

impl Wire {
    /// The nanosecond from which it can take another frame.
    #[inline]
    pub(super) fn free_at(&self) -> u64 {
        self.free_ps / 1000
    }

    /// Whether a frame would start at once, ahead of nothing that waits.
    #[inline]
    pub(super) fn is_free(&self, now: u64) -> bool {
        self.free_ps < now * 1000 + 1000
    }

    /// Sends a frame after the one under way, and gives when it has all arrived.
    #[inline]
    fn occupy(&mut self, now: u64, bytes: u32, model: Model) -> u64 {
        let end_ps = self.free_ps.max(now * 1000) + ((u64::from(bytes) * self.byte_time) >> 16);
        let end = end_ps / 1000;
        self.free_ps = if model == Model::Hpcc { end * 1000 } else { end_ps };
        end + self.delay
    }
}

impl Engine<'_> {
    #[inline]
    pub(super) fn transmit(
        &mut self,
        port: Port,
        wire: usize,
        ingress: Option<u16>,
        packet: Packet,
    ) {
        if self.traces_packets || packet.kind.is_falcon() {
            self.observe(port, ingress, &packet, true);
        }
        self.recorder.count_hop(&packet);
        let wire = &mut self.wires[wire];
        let arrival = wire.occupy(self.now, packet.size.into(), self.scenario.model);
        if wire.loss > 0 && u64::from(self.random.u32(..)) < wire.loss {
            self.calendar.add(arrival, Event::Loss(wire.peer, packet));
        } else {
            self.calendar.add(arrival, Event::Arrival(wire.peer, packet));
        }
    }

    #[cold]
    pub(super) fn observe(
        &mut self,
        port: Port,
        ingress: Option<u16>,
        packet: &Packet,
        is_leaving: bool,
    ) {
        if self.traces_packets {
            let (flow, class, size) =
                (self.flows[packet.flow as usize].number, packet.class, packet.size.into());
            self.observer
                .on_packet(self.time(), &Step { port, ingress, class, size, flow, is_leaving });
        }
        if is_leaving && packet.kind.is_falcon() {
            self.observer.on_probe(self.time(), port, self.probes.bytes(packet.cargo));
        }
    }

    /// Has the port look for work at `time`, or when its link is free if that is later.
    #[inline]
    pub(super) fn wake(&mut self, port: Port, wire: usize, time: u64) {
        let wire = &mut self.wires[wire];
        let time = time.max(wire.free_at()).max(self.now);
        if time < wire.ready_at {
            wire.ready_at = time;
            self.calendar.add(time, Event::Ready(port));
        }
    }

    #[inline]
    pub(super) fn on_ready(&mut self, port: Port) {
        let wire = self.wire_index(port);
        if self.wires[wire].ready_at == self.now {
            self.wires[wire].ready_at = u64::MAX;
            self.serve(port, wire);
        }
    }

    /// Sends the port's next packet, now or as soon as its link is free.
    #[inline]
    pub(super) fn serve(&mut self, port: Port, wire: usize) {
        if !self.wires[wire].is_free(self.now) {
            self.wake(port, wire, self.now);
        } else if self.is_host(port) {
            self.serve_nic(port, wire);
        } else {
            self.serve_switch(port, wire);
        }
    }

    /// Signals are never lost, which stands for the timers and resynchronization of real links.
    #[inline(never)]
    pub(super) fn send_throttles(&mut self, node: u16) {
        let (first, switch) = (self.first_wire[usize::from(node)], usize::from(node) - self.hosts);
        for Throttle { port, class, signal } in self.switches[switch].throttles() {
            let wire = &mut self.wires[first as usize + port];
            let arrival = wire.occupy(self.now, Signal::FRAME_LEN, self.scenario.model);
            self.recorder.signals += 1;
            self.calendar.add(
                arrival,
                Event::Throttle(wire.peer, self.signals.insert((class, signal)) as u32),
            );
        }
    }

    /// Links are taken to have come up before the run.
    pub(super) fn grant_first_credits(&mut self) {
        for node in self.hosts as u16..self.first_wire.len() as u16 {
            for Throttle { port, class, signal } in
                self.switch(node).throttles().collect::<Vec<_>>()
            {
                self.obey(self.scenario.peer(Port { node, index: port as u16 }), class, signal);
            }
        }
    }

    pub(super) fn on_throttle(&mut self, port: Port, signal: u32) {
        let (class, signal) = self.signals.remove(signal as usize);
        self.observer.on_throttle(self.time(), port, signal);
        self.obey(port, class, signal);
        self.serve(port, self.wire_index(port));
    }

    fn obey(&mut self, port: Port, class: usize, signal: Signal) {
        let (now, wire) = (self.time(), self.wire_index(port));
        self.recorder.note_gate(port, wire, class);
        if self.is_host(port) {
            self.nics[wire].obey(now, class, signal);
        } else {
            self.switch(port.node).signal(now, port.index.into(), class, signal);
        }
    }

    pub(super) fn gate(&self, port: Port, class: usize) -> &Gate {
        if self.is_host(port) {
            &self.nics[self.wire_index(port)].gates[class]
        } else {
            self.switches[usize::from(port.node) - self.hosts].gate(port.index.into(), class)
        }
    }

    /// Drops a packet that has come by `port` and is in no queue.
    #[cold]
    pub(super) fn discard(&mut self, port: Port, packet: Packet, cause: Cause) {
        if !self.is_host(port) {
            self.switch(port.node).discard(port.index.into(), &packet);
            self.send_throttles(port.node);
        }
        self.drop_packet(packet, cause);
    }

    pub(super) fn set_link(&mut self, failure: u32, is_down: bool) {
        let port = self.scenario.failures[failure as usize].port;
        for end in [port, self.scenario.peer(port)].map(|end| self.wire_index(end)) {
            let loss = &mut self.wires[end].loss;
            *loss = if is_down { *loss + CERTAIN } else { *loss - CERTAIN };
        }
    }

    pub(super) fn reroute(&mut self, failure: u32, is_down: bool) {
        let network = &self.scenario.network;
        let link = network.end(self.scenario.failures[failure as usize].port).link;
        let known = &mut self.known_failures[link as usize];
        *known = if is_down { *known + 1 } else { *known - 1 };
        let is_up: Vec<_> = self.known_failures.iter().map(|&failures| failures == 0).collect();
        self.routes.avoid_failures(network, &is_up);
        self.move_flows_to_their_nics();
    }
}

const CERTAIN: u64 = 1 << 32;
