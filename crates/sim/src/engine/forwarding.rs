//! A packet's way through a switch.

use falcon_switch::{Departure, Next, Refusal};

use super::Engine;
use super::packet::{Kind, Packet};
use super::recorder::Cause;
use crate::Port;

impl Engine<'_> {
    #[inline(always)]
    pub(super) fn forward(&mut self, at: Port, mut packet: Packet) {
        match packet.route.next(self.route_width).or_else(|| self.look_up(at, packet)) {
            Some(index) => self.offer(at.index, Port { node: at.node, index }, packet),
            None => self.discard(at, packet, Cause::NoRoute),
        }
    }

    #[inline(never)]
    fn look_up(&mut self, at: Port, packet: Packet) -> Option<u16> {
        if packet.kind().is_falcon() {
            self.forward_probe(at, packet)
        } else {
            self.route(at.node, packet)
        }
    }

    /// The port that the tables give a packet's own flow at `node`.
    #[inline]
    pub(super) fn route(&self, node: u16, packet: Packet) -> Option<u16> {
        let (body, is_homeward) = (&self.bodies[packet], packet.kind().is_homeward());
        let header = self.header(body.flow, is_homeward);
        let label = if is_homeward { 0 } else { body.label(packet.kind()) };
        self.routes.next(node, header.target, &header.hash.labelled(label))
    }

    #[inline(always)]
    pub(super) fn offer(&mut self, ingress: u16, out: Port, mut packet: Packet) {
        if self.traces_packets {
            self.observe(out, Some(ingress), packet, false);
        }
        let (now, index, egress) = (self.time(), self.wire_index(out), usize::from(out.index));
        let (wire, switch) =
            (&mut self.wires[index], &mut self.switches[usize::from(out.node) - self.hosts]);
        if wire.is_idle(self.now) && switch.pass(now, ingress.into(), egress, &packet) {
            self.stamps.add(packet, self.now, switch, egress, index);
            packet.leave_switch(false);
            if wire.is_plain && packet.kind().is_plain() && !switch.has_throttles() {
                self.recorder.hops[packet.kind() as usize] += 1;
                return wire.send(self.now, packet, &mut self.calendar);
            }
            return self.depart(ingress, out, packet);
        }
        self.enqueue(ingress, out, index, packet);
    }

    #[inline(never)]
    fn enqueue(&mut self, ingress: u16, out: Port, index: usize, packet: Packet) {
        let (now, egress) = (self.time(), usize::from(out.index));
        let (wire, switch) =
            (&mut self.wires[index], &mut self.switches[usize::from(out.node) - self.hosts]);
        if let Err((packet, refusal)) = switch.enqueue(now, ingress.into(), egress, packet) {
            return self.refused(out.node, packet, refusal);
        }
        self.recorder.note_depth(out, switch.depth(egress));
        wire.wake(out, self.now, &mut self.calendar);
        if switch.has_throttles() {
            self.send_throttles(out.node);
        }
    }

    #[inline(never)]
    pub(super) fn serve_switch(&mut self, port: Port, index: usize) {
        let (now, egress) = (self.time(), usize::from(port.index));
        let (wire, switch) =
            (&mut self.wires[index], &mut self.switches[usize::from(port.node) - self.hosts]);
        let Departure { mut packet, ingress, is_marked, .. } = match switch.dequeue(now, egress) {
            Next::Send(departure) => departure,
            Next::Wait(until) => return wire.wake(port, until.as_nanos(), &mut self.calendar),
            Next::Idle if switch.depth(egress) > 0 => return self.note_stall(port),
            Next::Idle => return,
        };
        let depth = switch.depth(egress);
        self.stamps.add(packet, self.now, switch, egress, index);
        packet.leave_switch(is_marked);
        if wire.is_plain && packet.kind().is_plain() && !switch.has_throttles() {
            self.recorder.hops[packet.kind() as usize] += 1;
            wire.send(self.now, packet, &mut self.calendar);
        } else {
            self.depart(ingress as u16, port, packet);
        }
        if depth > 0 {
            self.recorder.note_depth(port, depth);
            self.wake(port, index, self.now);
        }
    }

    /// The way out for a packet that is more than bytes on a link, or has set a signal off.
    #[inline(never)]
    fn depart(&mut self, ingress: u16, out: Port, packet: Packet) {
        self.transmit(out, self.wire_index(out), Some(ingress), packet);
        self.send_throttles(out.node);
        if packet.kind() == Kind::Sampled {
            self.send_notice(ingress, out, packet);
        }
    }

    #[cold]
    fn refused(&mut self, node: u16, packet: Packet, refusal: Refusal) {
        let cause = match refusal {
            Refusal::Full => Cause::QueueFull,
            Refusal::Overrun if packet.kind().is_homeward() && self.acknowledges_while_paused() => {
                Cause::UnpausedAck
            }
            Refusal::Overrun => Cause::Overrun,
        };
        self.send_throttles(node);
        self.drop_packet(packet, cause);
    }
}
