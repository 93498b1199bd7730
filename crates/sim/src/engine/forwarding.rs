//! A packet's way through a switch.

use falcon_switch::{Next, Refusal};

use super::Engine;
use super::packet::{Kind, NO_CARGO, Packet};
use super::recorder::Cause;
use crate::Port;

impl Engine<'_> {
    #[inline]
    pub(super) fn forward(&mut self, at: Port, packet: Packet) {
        let egress = if packet.kind.is_falcon() {
            self.forward_probe(at, &packet)
        } else {
            self.route(at.node, &packet)
        };
        match egress {
            Some(index) => self.offer(at.index, Port { node: at.node, index }, packet),
            None => self.discard(at, packet, Cause::NoRoute),
        }
    }

    /// The port that a packet's own flow takes from `node`.
    #[inline]
    pub(super) fn route(&self, node: u16, packet: &Packet) -> Option<u16> {
        let header =
            &self.headers[2 * packet.flow as usize + usize::from(packet.kind.is_homeward())];
        self.routes.next(node, header.target, &header.hash)
    }

    #[inline]
    pub(super) fn offer(&mut self, ingress: u16, out: Port, packet: Packet) {
        let (now, wire) = (self.time(), self.wire_index(out));
        if self.traces_packets {
            self.observe(out, Some(ingress), &packet, false);
        }
        let is_free = self.wires[wire].is_free(self.now);
        let switch = &mut self.switches[usize::from(out.node) - self.hosts];
        if is_free && switch.pass(now, ingress.into(), out.index.into(), &packet) {
            self.depart(ingress, out, wire, packet);
        } else {
            match switch.enqueue(now, ingress.into(), out.index.into(), packet) {
                Ok(()) => self.recorder.note_depth(out, switch.depth(out.index.into())),
                Err((packet, refusal)) => return self.refused(out.node, packet, refusal),
            }
            if switch.has_throttles() {
                self.send_throttles(out.node);
            }
            self.serve(out, wire);
        }
    }

    #[inline]
    pub(super) fn serve_switch(&mut self, port: Port, wire: usize) {
        let now = self.time();
        let switch = &mut self.switches[usize::from(port.node) - self.hosts];
        let next = switch.dequeue(now, port.index.into());
        let depth = switch.depth(port.index.into());
        match next {
            Next::Send(mut departure) => {
                departure.packet.is_marked |=
                    departure.is_marked && departure.packet.kind == Kind::Data;
                self.depart(departure.ingress as u16, port, wire, departure.packet);
                if depth > 0 {
                    self.recorder.note_depth(port, depth);
                    self.wake(port, wire, self.now);
                }
            }
            Next::Wait(until) => self.wake(port, wire, until.as_nanos()),
            Next::Idle if depth > 0 => self.note_stall(port),
            Next::Idle => {}
        }
    }

    #[inline]
    fn depart(&mut self, ingress: u16, out: Port, wire: usize, mut packet: Packet) {
        if packet.kind == Kind::Data {
            packet.hops = packet.hops.saturating_add(1);
            if packet.cargo != NO_CARGO {
                self.stamp(out, wire, &mut packet);
            }
        }
        self.transmit(out, wire, Some(ingress), packet);
        if self.switch(out.node).has_throttles() {
            self.send_throttles(out.node);
        }
        if packet.is_sampled {
            self.send_notice(ingress, out, &packet);
        }
    }

    #[cold]
    fn refused(&mut self, node: u16, packet: Packet, refusal: Refusal) {
        let cause = match refusal {
            Refusal::Full => Cause::QueueFull,
            Refusal::Overrun if packet.kind.is_homeward() && self.acknowledges_while_paused() => {
                Cause::UnpausedAck
            }
            Refusal::Overrun => Cause::Overrun,
        };
        self.send_throttles(node);
        self.drop_packet(packet, cause);
    }
}
