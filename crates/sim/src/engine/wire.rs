//! One direction of a link: serialization and delay.

use derive_more::{Index, IndexMut};
use falcon_switch::Frame;

use super::event::Events;
use super::packet::Packet;
use crate::scenario::Model;
use crate::{Port, Scenario};

/// Links and pacers count in ticks, of which a nanosecond has this many.
pub(super) const TICKS: u64 = 1024;
/// A [`Wire::loss`] that drops every packet.
const CERTAIN: u64 = 1 << 32;

#[derive(Debug)]
#[repr(align(64))]
pub(super) struct Wire {
    /// The tick at which the last frame ends.
    free: u64,
    /// When its next ready event is due, or `u64::MAX`. Any other is stale.
    ready_at: u64,
    /// Ticks a byte, in units of 2⁻¹⁶ and rounded up.
    byte_time: u64,
    /// A mask for times in ticks. The HPCC simulator drops the fraction.
    kept_bits: u64,
    delay: u64,
    /// The chance of loss, out of [`CERTAIN`]. Each failure adds all of that.
    pub(super) loss: u64,
    pub(super) index: u32,
    pub(super) port: Port,
    pub(super) peer: Port,
    /// Whether it never loses a packet, and nobody traces them.
    pub(super) is_plain: bool,
    /// Whether a frame that ends in the nanosecond of an arrival still delays it, as in the HPCC
    /// simulator.
    ends_last: bool,
}

/// One for each port, those of the hosts first.
#[derive(Index, IndexMut)]
pub(super) struct Wires {
    /// Where each node's ports start in `all`.
    first: Vec<u32>,
    #[index]
    #[index_mut]
    all: Vec<Wire>,
}

impl Wires {
    pub(super) fn new(scenario: &Scenario, is_traced: bool) -> Self {
        let network = &scenario.network;
        let failing: Vec<_> =
            scenario.failures.iter().map(|failure| network.end(failure.port).link).collect();
        let wire = |(port, index)| {
            let end = network.end(port);
            let link = network.link_at(port);
            Wire {
                free: 0,
                ready_at: u64::MAX,
                byte_time: ((8_000_000_000 * TICKS) << 16).div_ceil(link.rate.bps()),
                kept_bits: if scenario.model == Model::Hpcc { !(TICKS - 1) } else { u64::MAX },
                delay: link.delay,
                loss: (link.loss * CERTAIN as f64) as u64,
                index,
                port,
                peer: end.peer,
                ends_last: scenario.model == Model::Hpcc,
                is_plain: !is_traced && link.loss == 0.0 && !failing.contains(&end.link),
            }
        };
        let all: Vec<_> = network.ports().zip(0..).map(wire).collect();
        let start = |node| all.partition_point(|wire| wire.port.node < node) as u32;
        Self { first: (0..network.nodes.len() as u16).map(start).collect(), all }
    }

    #[inline]
    pub(super) fn index_of(&self, port: Port) -> usize {
        self.first[usize::from(port.node)] as usize + usize::from(port.index)
    }

    pub(super) fn set_failed(&mut self, port: Port, is_down: bool) {
        let index = self.index_of(port);
        let loss = &mut self.all[index].loss;
        *loss = if is_down { *loss + CERTAIN } else { *loss - CERTAIN };
    }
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
    pub(super) fn send(&mut self, packet: Packet, events: &mut Events) {
        events.schedule_arrival(self.occupy(events.now, packet.size()), self.peer, packet);
    }

    /// Takes a frame after the one under way, and gives when it has all arrived.
    #[inline]
    pub(super) fn occupy(&mut self, now: u64, bytes: u32) -> u64 {
        self.free = (self.free.max(now * TICKS) + ((u64::from(bytes) * self.byte_time) >> 16))
            & self.kept_bits;
        self.free_at() + self.delay
    }

    /// Has its port look for work at `time`, or when the link is free if that is later.
    #[inline(always)]
    pub(super) fn wake(&mut self, time: u64, events: &mut Events) {
        let time = time.max(self.free_at());
        if time < self.ready_at {
            self.ready_at = time;
            events.schedule_ready(time, self.index);
        }
    }

    /// Whether the current ready event still counts.
    #[inline]
    pub(super) fn take_ready(&mut self, now: u64) -> bool {
        let is_due = self.ready_at == now;
        if is_due {
            self.ready_at = u64::MAX;
        }
        is_due
    }
}
