//! What a macroflow sends, set against what it may send. Rates count whole frames.

use std::time::Duration;

use falcon_proto::{Rate, Time};

use crate::controller::Path;

/// A round lasts from one report to the first that comes an RTT later.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Usage {
    /// Whether the last round always had data, or used most of what it was allowed.
    pub(super) is_backlogged: bool,
    /// Of the last round.
    pub(super) rate: Rate,
    /// When it last sent or had feedback.
    last_active: Option<Time>,
    round_start: Time,
    /// When it last woke, or ended a round that was not backlogged.
    last_slack: Option<Time>,
    sent: u64,
    has_run_dry: bool,
    /// What the round has allowed, up to when.
    allowed: (u64, Time),
}

impl Usage {
    /// Says whether this send ends a silence.
    pub(super) fn on_send(
        &mut self,
        now: Time,
        bytes: u64,
        is_silence: impl FnOnce(Duration) -> bool,
    ) -> bool {
        let last = self.last_active.replace(now);
        let wakes = last.is_none_or(|last| is_silence(now - last));
        if wakes {
            self.start_round(now);
            self.is_backlogged = last.is_none();
            self.last_slack = last.map(|_| now);
        }
        self.sent += bytes;
        wakes
    }

    pub(super) fn on_feedback(&mut self, now: Time, has_requests: bool) {
        self.has_run_dry |= !has_requests;
        self.last_active = Some(now);
    }

    /// Takes in that `allowed` has held since the last call. Says whether a round has ended.
    pub(super) fn advance(&mut self, now: Time, allowed: Rate, rtt: Duration, path: &Path) -> bool {
        self.has_run_dry |= !path.has_requests;
        self.allowed = (self.allowed.0.saturating_add(allowed.bytes_in(now - self.allowed.1)), now);
        let Some(rate) = Rate::of(self.sent, now - self.round_start) else { return false };
        if now - self.round_start < rtt {
            return false;
        }
        self.rate = rate;
        self.is_backlogged =
            !self.has_run_dry || 2 * (self.sent + u64::from(path.mtu)) >= self.allowed.0;
        if !self.is_backlogged {
            self.last_slack = Some(now);
        }
        self.start_round(now);
        true
    }

    pub(super) fn has_had_slack(&self, now: Time, within: Duration) -> bool {
        self.last_slack.is_some_and(|then| now - then < within)
    }

    fn start_round(&mut self, now: Time) {
        self.round_start = now;
        self.sent = 0;
        self.has_run_dry = false;
        self.allowed = (0, now);
    }
}
