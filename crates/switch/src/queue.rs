//! One class of one port: its packets, and how fast they have lately been served.

use std::collections::VecDeque;

use falcon_proto::Time;
use falcon_proto::share::Ledger;

use crate::aqm::Managed;
use crate::events::Events;
use crate::{Frame, Gate};

/// What every packet needs comes first, so that it shares a line of the cache.
#[derive(Debug, smart_default::SmartDefault)]
#[repr(C)]
pub(crate) struct Queue<P> {
    /// Each with the port by which it came.
    pub(crate) packets: VecDeque<(P, u16)>,
    pub(crate) depth: u64,
    pub(crate) sent: u64,
    /// The nanoseconds with packets waiting, up to `turned`.
    backlogged_ns: u64,
    /// When it last became empty, or stopped being so.
    turned: u64,
    /// The totals at which the next span starts, at the earliest.
    next_span: (u64, u64),
    /// How far ahead of its weighted share it is.
    pub(crate) lead: u64,
    pub(crate) gate: Gate,
    /// The start of the last whole span, and of the one under way.
    spans: [Totals; 2],
    pub(crate) drops: Events,
    pub(crate) marks: Events,
    pub(crate) dropped_bytes: u64,
    /// From the first reply that carries a declaration.
    pub(crate) ledger: Option<Box<Ledger>>,
    /// If present, it has the packets.
    pub(crate) aqm: Option<Box<Managed<P>>>,
}

/// Counts since the start, or over a span.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Totals {
    pub(crate) nanos: u64,
    pub(crate) sent: u64,
    pub(crate) backlogged_ns: u64,
    pub(crate) withheld_ns: u64,
}

impl<P: Frame> Queue<P> {
    pub(crate) fn new(gate: Gate, aqm: Option<Managed<P>>) -> Self {
        Self { gate, aqm: aqm.map(Box::new), ..Self::default() }
    }

    /// Its packets, each with the port by which it came.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&P, u16)> {
        let managed = self.aqm.iter().flat_map(|aqm| aqm.iter()).map(|it| (&it.packet, it.ingress));
        self.packets.iter().map(|(packet, ingress)| (packet, *ingress)).chain(managed)
    }

    /// Follows the arrival of a packet.
    #[inline]
    pub(crate) fn pushed(&mut self, now: u64, window: u64, bytes: u64) {
        if self.depth == 0 {
            let was_idle = now.saturating_sub(self.turned) > window;
            self.turned = now;
            if was_idle {
                self.start_span(now, window);
                self.spans[0] = self.spans[1];
            }
        }
        self.depth += bytes;
    }

    /// Follows the removal of the first packet.
    #[inline]
    pub(crate) fn popped(&mut self, now: u64, window: u64, bytes: u64) {
        self.sent += bytes;
        self.shrink(now, bytes);
        if now >= self.next_span.0 && self.sent >= self.next_span.1 {
            self.start_span(now, window);
        }
    }

    pub(crate) fn count_drop(&mut self, now: u64, bytes: u64) {
        self.drops.add(now);
        self.dropped_bytes += bytes;
    }

    #[inline]
    pub(crate) fn shrink(&mut self, now: u64, bytes: u64) {
        self.depth -= bytes;
        if self.depth == 0 {
            self.backlogged_ns += now.saturating_sub(self.turned);
            self.turned = now;
            // Each queue keeping its own record would add up to far more than the buffer.
            if self.packets.capacity() > KEPT_CAPACITY {
                self.packets.shrink_to(KEPT_CAPACITY);
            }
        }
    }

    /// What it has lately done, or nothing if it has been empty for a whole window.
    pub(crate) fn recent(&self, now: u64, window: u64) -> Totals {
        if self.depth == 0 && now.saturating_sub(self.turned) > window {
            return Totals::default();
        }
        let start = self.spans[0];
        let end = self.totals(now);
        Totals {
            nanos: end.nanos.saturating_sub(start.nanos),
            sent: end.sent - start.sent,
            backlogged_ns: end.backlogged_ns.saturating_sub(start.backlogged_ns),
            withheld_ns: end.withheld_ns.saturating_sub(start.withheld_ns),
        }
    }

    /// A span lasts until all that waited at its start has left, which evens out pauses of any length.
    fn start_span(&mut self, now: u64, window: u64) {
        self.spans = [self.spans[1], self.totals(now)];
        self.next_span = (now + window, self.sent + self.depth);
    }

    fn totals(&self, now: u64) -> Totals {
        let waiting = if self.depth > 0 { now.saturating_sub(self.turned) } else { 0 };
        Totals {
            nanos: now,
            sent: self.sent,
            backlogged_ns: self.backlogged_ns + waiting,
            withheld_ns: self.gate.withheld_ns(Time::from_nanos(now)),
        }
    }
}

const KEPT_CAPACITY: usize = 128;
