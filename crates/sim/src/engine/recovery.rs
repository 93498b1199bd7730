//! Which packet goes next, and what an acknowledgment or a timeout settles.

mod receiver;
mod scoreboard;

use std::time::Duration;

use falcon_cm::{Feedback, LossMode};

pub(super) use self::receiver::Receiver;
use self::scoreboard::{Fate, Scoreboard, Sent};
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
    selective: Option<Box<Scoreboard>>,
    /// When the silence began that a timeout would end.
    silent_since: u64,
    /// The timeouts since the last acknowledgment.
    timeouts: u8,
    pub(super) has_timer: bool,
}

/// Bytes of payload whose fate has become known.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Settled {
    pub(super) received: u64,
    pub(super) lost: u64,
}

impl Sender {
    /// A flow without an end stops after as many packets as can be numbered.
    pub(super) fn new(size: u64, payload: u32, recovery: Recovery, is_reliable: bool) -> Self {
        let size = size.min(u64::from(u32::MAX) * u64::from(payload));
        let packets = size.div_ceil(payload.into()) as u32;
        let is_ordered = recovery == Recovery::Selective;
        let selective = (is_reliable && recovery != Recovery::GoBackN)
            .then(|| Box::new(Scoreboard { is_ordered, ..Scoreboard::default() }));
        Self { size, packets, payload, is_reliable, selective, ..Self::default() }
    }

    #[inline]
    pub(super) fn has_data(&self) -> bool {
        self.next < self.packets
            || self.selective.as_ref().is_some_and(|state| !state.lost.is_empty())
    }

    /// Whether what it has yet to send would leave before a loss could be repaired.
    pub(super) fn is_ending(&self) -> bool {
        self.bytes(self.next, self.packets) <= REPAIR_WINDOWS * self.outstanding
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
    pub(super) fn take(&mut self, now: u64, label: u32) -> (u32, u32, bool) {
        let again = self.selective.as_mut().and_then(|state| state.lost.pop_first());
        let sequence = again.unwrap_or(self.next);
        self.next += u32::from(again.is_none());
        if let Some(state) = &mut self.selective {
            state.in_flight.push_back(Sent { at: now, sequence, label });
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
            settled = self.settle_by(now, ack, kind == Kind::Nack);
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

    /// How often its timeout has doubled. A sprayed flow first tries other paths.
    pub(super) fn doublings(&self) -> u8 {
        let is_unordered = self.selective.as_ref().is_some_and(|state| !state.is_ordered);
        self.timeouts.saturating_sub(if is_unordered { OTHER_PATHS } else { 0 })
    }

    /// When the wait began that a timeout would end, if there is one.
    pub(super) fn waiting_since(&self) -> Option<u64> {
        match self.selective.as_ref().filter(|state| !state.is_ordered) {
            Some(state) => state.in_flight.front().map(|packet| packet.at),
            None => (self.outstanding > 0).then_some(self.silent_since),
        }
    }

    /// Gives up on what has waited for `timeout`. Among unordered packets that is a mere loss while others
    /// arrive.
    pub(super) fn on_timeout(&mut self, now: u64, timeout: u64) -> (Settled, LossMode) {
        let unordered = self.selective.as_ref().filter(|state| !state.is_ordered);
        let until = if unordered.is_some() { now - timeout } else { now };
        if unordered.is_some_and(|state| state.last_ack > until) {
            return (self.give_up(until, |_| true), LossMode::LOSS_FEEDBACK);
        }
        self.silent_since = now;
        self.timeouts += 1;
        if self.selective.is_some() {
            return (self.give_up(now, |_| true), LossMode::NO_FEEDBACK);
        }
        let lost = self.go_back(now);
        self.outstanding -= lost;
        (Settled { received: 0, lost }, LossMode::NO_FEEDBACK)
    }

    /// Takes some of the packets that were sent up to `until` for lost, unless it has to go back for that.
    pub(super) fn give_up(&mut self, until: u64, is_lost: impl Fn(Sent) -> bool) -> Settled {
        let acknowledged = self.acknowledged;
        let settled = self.settle(until, |packet| match packet {
            _ if packet.sequence < acknowledged => Fate::Received,
            _ if is_lost(packet) => Fate::Lost,
            _ => Fate::Unknown,
        });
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

    #[inline(never)]
    fn settle_by(&mut self, now: u64, ack: &Body, is_trimmed: bool) -> Settled {
        let ack = &Body { cumulative: self.acknowledged, ..*ack };
        let is_ordered = self.selective.as_ref().is_some_and(|state| state.is_ordered);
        let settled = self
            .settle(ack.sent_at, |packet| Scoreboard::fate(is_ordered, packet, ack, is_trimmed));
        if let Some(state) = &mut self.selective {
            state.last_ack = now;
            if !is_trimmed && !state.lost.is_empty() {
                state.lost.remove(&ack.sequence);
            }
            while state.lost.first().is_some_and(|&first| first < ack.cumulative) {
                state.lost.pop_first();
            }
        }
        settled
    }

    #[inline]
    fn settle(&mut self, until: u64, fate: impl Fn(Sent) -> Fate) -> Settled {
        let mut settled = Settled::default();
        let Some(mut state) = self.selective.take() else { return settled };
        state.settle(until, fate, |sequence, is_lost| {
            *(if is_lost { &mut settled.lost } else { &mut settled.received }) +=
                self.bytes(sequence, sequence + 1);
        });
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

const OTHER_PATHS: u8 = 16;
/// A loss is overdue, then confirmed by a probe.
const REPAIR_WINDOWS: u64 = 2;
