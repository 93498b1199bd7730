//! When a macroflow probes, and what its probes declare.

use std::time::Duration;

use falcon_proto::{Rate, Time};
use falcon_wire::header::Declaration;

use super::guidance::Guidance;
use crate::loss::LONG_QUEUE;

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct ProbeState {
    /// The latest time at which anything happened.
    pub(super) now: Time,
    /// When the path last changed, as far as the macroflow can tell.
    disturbed: Time,
    /// When the first probe since the latest report left. Without declarations, the first data.
    pub(super) unanswered_since: Option<Time>,
    /// Whether replies come, with readings or without.
    is_answered: bool,
    /// When they stopped, if they have.
    silent_since: Option<Time>,
    /// The bytes of frames since the last probe.
    pub(super) sent: u64,
    /// When that probe left, and the nodes that it named.
    last: Option<(Time, u16)>,
    /// Until when the probes so far would last, at one in each [`SUSTAINED_INTERVAL`].
    spent_until: Time,
}

impl ProbeState {
    /// Brings a burst of probes, unless there have been too many.
    pub(super) fn disturb(&mut self) {
        if self.spent_until - self.now < BURST * SUSTAINED_INTERVAL {
            self.disturbed = self.now;
        }
    }

    /// Replies that have stopped may soon come again, so probes thin out slowly.
    pub(super) fn on_silence(&mut self) {
        self.is_answered = false;
        self.disturbed = self.now;
        self.silent_since = Some(self.now);
    }

    pub(super) fn on_reply(&mut self) {
        self.is_answered = true;
        self.unanswered_since = None;
        self.silent_since = None;
    }

    pub(super) fn silence(&self) -> Option<Duration> {
        self.silent_since.map(|since| self.now - since)
    }

    pub(super) fn declares(&self) -> bool {
        self.last.is_some()
    }

    /// The time in which `rate` carries `spacing` bytes, but no less than is of use.
    pub(super) fn interval(&self, guidance: &Guidance, rate: Rate, spacing: u64) -> Duration {
        let link = &guidance.bottleneck;
        // A sender that has yielded, to a queue or to traffic that sends no probes, keeps its turns.
        let capacity = link.capacity.unwrap_or(rate);
        let equal_part = capacity.mul_f64(1.0 / link.senders());
        let peak = guidance.peaks[0].max(guidance.peaks[1]);
        let kept = match link.undeclared() {
            _ if link.reading.share_bps.is_none() => rate,
            _ if link.reading.depth.map(u64::from) > Some(LONG_QUEUE) => equal_part,
            undeclared => equal_part.min(peak + equal_part.mul_f64(undeclared.unwrap_or(0.0))),
        };
        let earned = rate.max(kept).min(capacity).time_for(spacing).unwrap_or(MAX_INTERVAL);
        let calm = self.now - self.disturbed;
        let delay = link.feedback_delay;
        let least =
            (delay / PROBES_PER_DELAY).max(delay.max(calm / CALM_PROBES).min(SUSTAINED_INTERVAL));
        earned.max(least).min(MAX_INTERVAL)
    }

    /// While no reply comes, or none has readings.
    pub(super) fn blind_interval(&self, rtt: Duration) -> Duration {
        let silence = if self.is_answered { Duration::MAX } else { self.now - self.disturbed };
        (silence / 4).min(BLIND_INTERVAL).max(rtt)
    }

    /// `limited_at` is `None` while there are no readings to go by.
    pub(super) fn declare(
        &mut self,
        limited_at: Option<u16>,
        rate: Rate,
        control_delay: Duration,
    ) -> Declaration {
        let now = self.now;
        let mut declaration = Declaration::default();
        // A crowd that starts together must be counted before it has any readings.
        declaration.limited_at = limited_at.unwrap_or(if self.declares() { 0 } else { u16::MAX });
        declaration.control_delay = control_delay;
        let last = self.last.replace((now, limited_at.unwrap_or(0)));
        declaration.joins = declaration.limited_at != 0 && last.is_none_or(|(_, nodes)| nodes == 0);
        declaration.interval = last.map_or(Duration::ZERO, |(then, _)| now - then);
        // Nodes take a joining sender's rate from this, which an earlier pause must not lower.
        let at_least = if declaration.joins { rate.bytes_in(declaration.interval) } else { 0 };
        declaration.sent =
            std::mem::take(&mut self.sent).max(at_least).try_into().unwrap_or(u32::MAX);
        self.unanswered_since.get_or_insert(now);
        self.spent_until = self.spent_until.max(now) + SUSTAINED_INTERVAL;
        declaration
    }
}

/// The approximate size of a reply on the wire.
pub(super) fn reply_len(hops: usize) -> u64 {
    150 + 61 * hops as u64
}

/// More readings than this within one feedback delay would say the same.
const PROBES_PER_DELAY: u32 = 8;
/// Bounds the manager's work however fast and short a path is. A change may bring a burst beyond it, at
/// one in each feedback delay.
const SUSTAINED_INTERVAL: Duration = Duration::from_millis(1);
/// The longer a path has been calm, the less often it is read: this often in that time.
const CALM_PROBES: u32 = 8;
const BURST: u32 = 64;
const MAX_INTERVAL: Duration = Duration::from_secs(4);
const BLIND_INTERVAL: Duration = Duration::from_millis(250);
