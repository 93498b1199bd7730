//! One direction of a link: serialization and delay.

use falcon_switch::Frame;

use super::packet::Packet;
use super::{Calendar, Event};
use crate::scenario::Model;
use crate::{Port, Scenario};

/// Links and pacers count in ticks, of which a nanosecond has this many.
pub(super) const TICKS: u64 = 1024;
/// A [`Wire::loss`] that spares nothing.
pub(super) const CERTAIN: u64 = 1 << 32;

#[derive(Debug)]
#[repr(align(64))]
pub(super) struct Wire {
    /// The tick at which the last frame ends.
    free: u64,
    /// When its next [`Event::ready`] is due, or `u64::MAX`. Any other is stale.
    ready_at: u64,
    /// Ticks a byte, in units of 2⁻¹⁶ and rounded up.
    byte_time: u64,
    /// Of a time in ticks. The HPCC simulator drops the fraction.
    kept_bits: u64,
    delay: u64,
    /// The chance of loss, out of [`CERTAIN`]. Each failure adds all of that.
    pub(super) loss: u64,
    pub(super) peer: Port,
    /// Whether it never loses a packet, and nobody traces them.
    pub(super) is_plain: bool,
    /// Whether a frame that ends in the nanosecond of an arrival is still in its way, as in the HPCC
    /// simulator.
    ends_last: bool,
}

/// The wires of all ports, and where each node's start.
pub(super) fn lay(scenario: &Scenario, is_traced: bool) -> (Vec<u32>, Vec<Wire>) {
    let (network, mut first_wire) = (&scenario.network, Vec::new());
    let failing: Vec<_> =
        scenario.failures.iter().map(|failure| network.end(failure.port).link).collect();
    let mut wires = Vec::with_capacity(2 * network.links.len());
    for node in &network.nodes {
        first_wire.push(wires.len() as u32);
        wires.extend(node.ends.iter().map(|end| {
            let link = &network.links[end.link as usize];
            Wire {
                free: 0,
                ready_at: u64::MAX,
                byte_time: ((8_000_000_000 * TICKS) << 16).div_ceil(link.rate),
                kept_bits: if scenario.model == Model::Hpcc { !(TICKS - 1) } else { u64::MAX },
                delay: link.delay,
                loss: (link.loss * CERTAIN as f64) as u64,
                peer: end.peer,
                ends_last: scenario.model == Model::Hpcc,
                is_plain: !is_traced && link.loss == 0.0 && !failing.contains(&end.link),
            }
        }));
    }
    (first_wire, wires)
}

impl Wire {
    /// The nanosecond from which it can take another frame.
    #[inline]
    pub(super) fn free_at(&self) -> u64 {
        self.free / TICKS
    }

    #[inline]
    pub(super) fn is_free(&self, now: u64) -> bool {
        self.free_at() <= now
    }

    /// Whether a packet that arrives now can go straight on.
    #[inline]
    pub(super) fn is_idle(&self, now: u64) -> bool {
        self.free_at() + u64::from(self.ends_last) <= now
    }

    #[inline(always)]
    pub(super) fn send(&mut self, now: u64, packet: Packet, calendar: &mut Calendar<Event>) {
        calendar.add(self.occupy(now, packet.size()), Event::arrival(self.peer, packet));
    }

    /// Takes a frame after the one under way, and gives when it has all arrived.
    #[inline]
    pub(super) fn occupy(&mut self, now: u64, bytes: u32) -> u64 {
        self.free = (self.free.max(now * TICKS) + ((u64::from(bytes) * self.byte_time) >> 16))
            & self.kept_bits;
        self.free_at() + self.delay
    }

    /// Has its `port` look for work at `time`, or when the link is free if that is later.
    #[inline(always)]
    pub(super) fn wake(&mut self, port: Port, time: u64, calendar: &mut Calendar<Event>) {
        let time = time.max(self.free_at());
        if time < self.ready_at {
            self.ready_at = time;
            calendar.add(time, Event::ready(port));
        }
    }

    /// Whether the [`Event::ready`] at hand still counts.
    #[inline]
    pub(super) fn take_ready(&mut self, now: u64) -> bool {
        let is_due = self.ready_at == now;
        if is_due {
            self.ready_at = u64::MAX;
        }
        is_due
    }
}
