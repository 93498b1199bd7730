//! The least delay seen on a stretch, and how much of a probe's excess was on the forward path.
//!
//! The two ends' clocks differ and drift. That moves the forward delay one way and the reverse delay
//! the other, and leaves the RTT alone. So forward queuing is at most the RTT's excess, and whenever
//! one direction is empty, it shows where the clocks now stand.

use super::timing::{MILLISECOND, Timing, nanos};
use crate::Time;

#[derive(Debug)]
pub(super) struct Floor {
    /// Its forward part follows the clocks.
    least: Timing,
    updated: Time,
    /// When a direction was last empty.
    anchored: Time,
}

/// What a probe took beyond the floor.
#[derive(Debug, Clone, Copy)]
pub(super) struct Excess {
    pub(super) forward: i64,
    pub(super) reverse: i64,
    /// How much of `forward` may be drift, since both directions have had queues.
    pub(super) drift: i64,
}

impl Floor {
    pub(super) fn new(now: Time, first: Timing) -> Self {
        Self { least: first, updated: now, anchored: now }
    }

    pub(super) fn rtt(&self) -> i64 {
        self.least.rtt
    }

    pub(super) fn update(&mut self, now: Time, timing: Timing) -> Excess {
        self.least.rtt = self.least.rtt.min(timing.rtt);
        let total = timing.rtt - self.least.rtt;
        let mut forward = timing.forward_over(self.least).clamp(0, total);
        let drifted = |since: Time, ppm: i64| nanos(now - since) / 1000 * ppm / 1000;
        if forward.min(total - forward) <= NOISE + drifted(self.updated, DRIFT_PPM) {
            self.anchored = now;
            // A small excess does not tell which direction is the empty one.
            if total > 4 * NOISE && 2 * forward < total {
                forward -= drifted(self.updated, SLEW_PPM).min(forward);
            } else if total > 4 * NOISE {
                forward += drifted(self.updated, DRIFT_PPM).min(total - forward);
            }
        }
        self.least.forward = timing.forward.wrapping_sub(forward as u32);
        self.updated = now;
        Excess { forward, reverse: total - forward, drift: drifted(self.anchored, 2 * DRIFT_PPM) }
    }

    /// By how much the forward path is longer than the reverse path, beyond a queue of `read`, if
    /// the clocks seem to agree and it is over three times as long. Unrelated clocks seldom give
    /// two delays that are both positive, and disciplined ones seldom err by half the delay.
    pub(super) fn asymmetry(&self, read: i64) -> Option<i64> {
        let forward = self.forward();
        let reverse = self.least.rtt - forward;
        let unread = forward.min(self.least.rtt) - read;
        (reverse > -NOISE && unread - read / 4 > 3 * reverse.max(0) + MIN_ASYMMETRY)
            .then(|| unread - reverse.max(0))
    }

    /// Whether the clocks seem to agree, and leave no room for a forward queue beyond one of `read`.
    pub(super) fn is_symmetric(&self, read: i64) -> bool {
        let forward = self.forward();
        let reverse = self.least.rtt - forward;
        forward > -MIN_ASYMMETRY / 2 && forward - read - read / 4 < reverse + MIN_ASYMMETRY
    }

    /// The least forward delay, if the clocks agree. A host that was never told of leap seconds has UTC
    /// on its TAI clock.
    fn forward(&self) -> i64 {
        let offsets = [0, TAI_MINUS_UTC, TAI_MINUS_UTC.wrapping_neg()];
        let delays = offsets.map(|it| i64::from(self.least.forward.wrapping_add(it).cast_signed()));
        delays.into_iter().min_by_key(|delay| (delay - self.least.rtt / 2).abs()).unwrap_or(0)
    }
}

/// In the low 32 bits of nanoseconds, as timestamps are.
const TAI_MINUS_UTC: u32 = (37_000 * MILLISECOND) as u32;
const NOISE: i64 = MILLISECOND;
/// Two free-running crystals, each within 50 ppm.
const DRIFT_PPM: i64 = 100;
/// With the fastest that NTP slews a clock. Only blame is taken back at this pace, since a slowly
/// growing reverse queue looks the same.
const SLEW_PPM: i64 = 500 + 2 * DRIFT_PPM;
/// Twice the offset that NTP may leave between two clocks of one domain.
const MIN_ASYMMETRY: i64 = 5 * MILLISECOND;
