//! Which packet goes next, and what an acknowledgment or a timeout settles.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use falcon_cm::{Feedback, LossMode};

use super::packet::{Body, Kind};
use crate::scenario::Recovery;

#[derive(Default)]
pub(super) struct Sender {
    /// The bytes of payload that are neither acknowledged nor taken for lost.
    pub(super) outstanding: u64,
    pub(super) size: u64,
    pub(super) packets: u32,
    payload: u32,
    next: u32,
    /// The packets that have ever been sent.
    pub(super) sent: u32,
    acknowledged: u32,
    is_reliable: bool,
    /// When it last went back. A request to do so from before then is already met.
    went_back: u64,
    /// The packet that it last went back to, and how often it has gone back to that one again.
    rewound_to: Option<u32>,
    pub(super) repeated_rewinds: u8,
    selective: Option<Box<Selective>>,
    /// When the silence began that a timeout would end.
    pub(super) silent_since: u64,
    /// The timeouts since the last acknowledgment.
    pub(super) timeouts: u8,
    pub(super) has_timer: bool,
}

/// A path keeps its order, so a packet is lost once one that was sent after it has arrived.
#[derive(Default)]
struct Selective {
    /// Each with the time that it was sent.
    in_flight: VecDeque<(u64, u32)>,
    lost: BTreeSet<u32>,
}

/// Bytes of payload whose fate has become known.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Settled {
    pub(super) received: u64,
    pub(super) lost: u64,
}

#[derive(Default)]
pub(super) struct Receiver {
    /// The packets that it has without a gap.
    pub(super) expected: u32,
    beyond: BTreeSet<u32>,
    /// Until then it does not ask again for the same gap.
    nack_after: u64,
    /// When the youngest packet that it has was sent.
    latest: u64,
}

impl Sender {
    /// A flow without an end stops after as many packets as can be numbered.
    pub(super) fn new(size: u64, payload: u32, recovery: Recovery, is_reliable: bool) -> Self {
        let size = size.min(u64::from(u32::MAX) * u64::from(payload));
        let packets = size.div_ceil(payload.into()) as u32;
        let selective = (is_reliable && recovery == Recovery::Selective).then(Box::default);
        Self { size, packets, payload, is_reliable, selective, ..Self::default() }
    }

    #[inline]
    pub(super) fn has_data(&self) -> bool {
        self.next < self.packets
            || self.selective.as_ref().is_some_and(|state| !state.lost.is_empty())
    }

    #[inline]
    pub(super) fn is_selective(&self) -> bool {
        self.selective.is_some()
    }

    #[inline]
    pub(super) fn is_complete(&self) -> bool {
        self.acknowledged == self.packets
    }

    /// The payload of the packets from `first` up to `end`.
    #[inline]
    pub(super) fn bytes(&self, first: u32, end: u32) -> u64 {
        let offset = |packet: u32| (u64::from(packet) * u64::from(self.payload)).min(self.size);
        offset(end).saturating_sub(offset(first))
    }

    /// The next packet's number and payload, and whether it has been sent before.
    #[inline]
    pub(super) fn take(&mut self, now: u64) -> (u32, u32, bool) {
        let again = self.selective.as_mut().and_then(|state| state.lost.pop_first());
        let sequence = again.unwrap_or(self.next);
        self.next += u32::from(again.is_none());
        if let Some(state) = &mut self.selective {
            state.in_flight.push_back((now, sequence));
        }
        let bytes = self.bytes(sequence, sequence + 1);
        let is_repeat = sequence < self.sent;
        self.sent = self.sent.max(self.next);
        if self.outstanding == 0 {
            self.silent_since = now;
        }
        self.outstanding += if self.is_reliable { bytes } else { 0 };
        (sequence, bytes as u32, is_repeat)
    }

    #[inline]
    pub(super) fn on_ack(&mut self, now: u64, kind: Kind, ack: &Body) -> Settled {
        let before = self.acknowledged;
        let cumulative = self.acknowledged.max(ack.cumulative);
        self.acknowledged = cumulative;
        self.silent_since = now;
        self.timeouts = 0;
        let mut settled = Settled::default();
        if self.selective.is_some() {
            settled = self.settle_up_to(Some((ack.sent_at, ack.sequence)));
        } else {
            settled.received = self.bytes(before, cumulative.min(self.next));
            self.next = self.next.max(cumulative);
            if kind == Kind::Nack && ack.sent_at >= self.went_back {
                settled.lost = self.go_back(now);
            }
        }
        self.outstanding -= settled.received + settled.lost;
        settled
    }

    pub(super) fn on_timeout(&mut self, now: u64) -> Settled {
        self.silent_since = now;
        self.timeouts += 1;
        let settled = match self.selective {
            Some(_) => self.settle_up_to(None),
            None => Settled { received: 0, lost: self.go_back(now) },
        };
        self.outstanding -= settled.received + settled.lost;
        settled
    }

    fn go_back(&mut self, now: u64) -> u64 {
        let lost = self.bytes(self.acknowledged, self.next);
        let is_repeat = self.rewound_to.replace(self.acknowledged) == Some(self.acknowledged);
        self.repeated_rewinds = if is_repeat { self.repeated_rewinds.saturating_add(1) } else { 0 };
        self.next = self.acknowledged;
        self.went_back = now;
        lost
    }

    /// Settles the packet that has `arrived` and all that were sent before it; or with `None`, all.
    fn settle_up_to(&mut self, arrived: Option<(u64, u32)>) -> Settled {
        let mut settled = Settled::default();
        let Some(mut state) = self.selective.take() else { return settled };
        while let Some(&packet) =
            state.in_flight.front().filter(|packet| arrived.is_none_or(|last| packet.0 <= last.0))
        {
            state.in_flight.pop_front();
            let bytes = self.bytes(packet.1, packet.1 + 1);
            if Some(packet) == arrived || packet.1 < self.acknowledged {
                settled.received += bytes;
            } else {
                settled.lost += bytes;
                state.lost.insert(packet.1);
            }
            if Some(packet) == arrived {
                break;
            }
        }
        if let Some((_, sequence)) = arrived {
            state.lost.remove(&sequence);
        }
        while state.lost.first().is_some_and(|&first| first < self.acknowledged) {
            state.lost.pop_first();
        }
        self.selective = Some(state);
        settled
    }
}

impl Settled {
    #[inline]
    pub(super) fn feedback(self, mode: LossMode, rtt: Option<Duration>) -> Feedback {
        let clamp = |bytes: u64| bytes.min(i32::MAX as u64) as u32;
        Feedback::new(clamp(self.received), clamp(self.lost), mode, rtt)
    }
}

impl Receiver {
    /// Whether a packet that was sent later has come before this one.
    #[inline]
    pub(super) fn is_overtaken(&mut self, sent_at: u64) -> bool {
        self.latest = self.latest.max(sent_at);
        sent_at < self.latest
    }

    /// Takes in a packet, and gives the kind of its acknowledgment if it gets one.
    #[inline]
    pub(super) fn on_data(&mut self, now: u64, sequence: u32, is_selective: bool) -> Option<Kind> {
        if sequence == self.expected {
            self.expected = sequence + 1;
            self.nack_after = 0;
            while !self.beyond.is_empty() && self.beyond.remove(&self.expected) {
                self.expected += 1;
            }
        } else if sequence > self.expected && is_selective {
            self.beyond.insert(sequence);
        } else if sequence > self.expected {
            let is_due = now >= self.nack_after;
            self.nack_after = if is_due { now + NACK_INTERVAL } else { self.nack_after };
            return is_due.then_some(Kind::Nack);
        }
        Some(Kind::Ack)
    }
}

const NACK_INTERVAL: u64 = 500_000;
