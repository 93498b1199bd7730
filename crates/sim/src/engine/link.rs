//! What goes over links: packets, which may be lost, and the signals of flow control.

use falcon_switch::{Frame, Gate, Signal, Throttle};

use super::packet::Packet;
use super::recorder::Cause;
use super::wire::CERTAIN;
use super::{Engine, Rare};
use crate::Port;
use crate::observer::Step;

impl Engine<'_> {
    #[inline(always)]
    pub(super) fn transmit(
        &mut self,
        port: Port,
        wire: usize,
        ingress: Option<u16>,
        packet: Packet,
    ) {
        self.recorder.hops[packet.kind() as usize] += 1;
        if self.wires[wire].is_plain && !packet.kind().is_telemetry() {
            self.wires[wire].send(self.now, packet, &mut self.calendar);
        } else {
            self.transmit_with_care(port, ingress, packet);
        }
    }

    #[inline(never)]
    fn transmit_with_care(&mut self, port: Port, ingress: Option<u16>, packet: Packet) {
        self.observe(port, ingress, packet, true);
        if packet.kind().is_telemetry() {
            self.recorder.bytes.telemetry_on_links += u64::from(packet.size());
        }
        let wire = self.wire_index(port);
        let wire = &mut self.wires[wire];
        if wire.loss > 0 && u64::from(self.random.u32(..)) < wire.loss {
            let (arrival, peer) = (wire.occupy(self.now, packet.size()), wire.peer);
            self.schedule(arrival, Rare::Loss(peer, packet));
        } else {
            wire.send(self.now, packet, &mut self.calendar);
        }
    }

    #[inline(never)]
    pub(super) fn observe(
        &mut self,
        port: Port,
        ingress: Option<u16>,
        packet: Packet,
        is_leaving: bool,
    ) {
        if self.traces_packets {
            let (flow, class, size) = (
                self.flows[self.bodies[packet].flow as usize].number,
                packet.class() as u8,
                packet.size(),
            );
            self.observer
                .on_packet(self.time(), &Step { port, ingress, class, size, flow, is_leaving });
        }
        if is_leaving && packet.kind().is_falcon() {
            self.observer.on_probe(self.time(), port, self.probes.bytes(self.bodies[packet].cargo));
        }
    }

    #[inline(always)]
    pub(super) fn wake(&mut self, port: Port, wire: usize, time: u64) {
        self.wires[wire].wake(port, time.max(self.now), &mut self.calendar);
    }

    #[inline(always)]
    pub(super) fn on_ready(&mut self, port: Port) {
        let index = self.wire_index(port);
        let wire = &mut self.wires[index];
        if !wire.take_ready(self.now) {
            return;
        }
        if usize::from(port.node) >= self.hosts && wire.is_free(self.now) {
            self.serve_switch(port, index);
        } else {
            self.serve(port, index);
        }
    }

    /// Sends the port's next packet, now or as soon as its link is free.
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
        for Throttle { port, class, signal } in self.switch(node).throttles().collect::<Vec<_>>() {
            let wire = &mut self.wires[self.first_wire[usize::from(node)] as usize + port];
            let (arrival, peer) = (wire.occupy(self.now, Signal::FRAME_LEN), wire.peer);
            self.recorder.signals += 1;
            self.schedule(arrival, Rare::Throttle(peer, class, signal));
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

    pub(super) fn on_throttle(&mut self, port: Port, class: usize, signal: Signal) {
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
