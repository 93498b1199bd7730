//! Whether to yield to a queue, or to compete for it as CUBIC does.
//!
//! Flows that fill queues take all that others yield. So a sender competes once it has been left next to
//! nothing. Its own competing would keep the queue full after they have gone, so it yields again on
//! trial whenever the bottleneck's timestamps wrap, which all its senders see together.

use std::time::Duration;

use falcon_proto::Time;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Mode {
    /// Since when it has been squeezed, if it is.
    Yielding { squeezed: Option<Time> },
    /// `left` is the mean of what the rivals have left.
    Competing { since: Time, left: f64 },
    /// Yielding, but quick to compete again.
    OnTrial { since: Time, left: f64 },
}

/// What one report shows of the bottleneck.
#[derive(Debug, Clone, Copy)]
pub(super) struct Evidence {
    pub(super) now: Time,
    pub(super) elapsed: Duration,
    /// With its queues.
    pub(super) rtt: Duration,
    /// The part of the link that undeclared traffic leaves, where a node says.
    pub(super) left: Option<f64>,
    /// Whether a queue is long, or drops.
    pub(super) is_overfull: bool,
    /// Whether the sender is at its least, and the queue stands all the same.
    pub(super) is_squeezed: bool,
    /// The same, but whoever fills the queue may be a sender that declares.
    pub(super) is_starved: bool,
    pub(super) has_wrapped: bool,
}

impl Mode {
    pub(super) const START: Self = Self::Yielding { squeezed: None };

    pub(super) fn is_competing(self) -> bool {
        matches!(self, Self::Competing { .. })
    }

    pub(super) fn was_yielding(self, now: Time, ago: Duration) -> bool {
        !matches!(self, Self::Competing { since, .. } if now - since >= ago)
    }

    pub(super) fn next(self, seen: &Evidence) -> Self {
        let Evidence { now, rtt, .. } = *seen;
        let patience = (2 * rtt).max(MIN_PATIENCE);
        // Peers take several of their probe intervals to drain a queue.
        let has_waited = |since: Time| match () {
            () if seen.is_squeezed => now - since >= patience,
            () => seen.is_starved && now - since >= STARVED_ROUNDS * patience.max(seen.elapsed),
        };
        let competing = |left| Self::Competing { since: now, left };
        match self {
            Self::Yielding { squeezed } => match squeezed.unwrap_or(now) {
                _ if !seen.is_squeezed && !seen.is_starved => Self::START,
                since if has_waited(since) => competing(seen.left.unwrap_or(0.0)),
                since => Self::Yielding { squeezed: Some(since) },
            },
            Self::Competing { since, left } => {
                let gain = seen.elapsed.div_duration_f64(2 * patience).min(1.0);
                let left = left + gain * (seen.left.unwrap_or(0.0) - left);
                let is_due = seen.has_wrapped && now - since > MIN_ROUNDS * patience;
                if is_due || left > ALL_BUT_NOISE {
                    Self::OnTrial { since: now, left }
                } else {
                    Self::Competing { since, left }
                }
            }
            Self::OnTrial { since, left } => {
                let has_lost =
                    seen.is_overfull && seen.left.is_some_and(|now| now < KEPT * left.min(0.5));
                match () {
                    () if has_lost || has_waited(since) => competing(left),
                    () if now - since > TRIAL => Self::START,
                    () => self,
                }
            }
        }
    }
}

/// Outlasts a burst, and a host's scheduling.
const MIN_PATIENCE: Duration = Duration::from_millis(100);
/// A trial costs about two RTTs, so a long path skips some.
const MIN_ROUNDS: u32 = 4;
const STARVED_ROUNDS: u32 = 6;
/// Probes, acknowledgments and headers go undeclared too.
const ALL_BUT_NOISE: f64 = 0.9;
/// Traffic that takes more than the rest of what was left has grown into what was yielded.
const KEPT: f64 = 0.8;
/// Longer than CUBIC takes to refill a buffer.
const TRIAL: Duration = Duration::from_secs(10);
