//! A token bucket, kept as the time at which it is full again.

use std::num::NonZeroU32;
use std::time::Duration;

use crate::Time;

/// Allows `rate` events a second, after a burst of 50 ms' worth.
#[derive(Debug, Clone)]
pub struct RateLimit {
    spacing: Duration,
    full_at: Time,
}

impl RateLimit {
    /// A full bucket.
    pub fn new(rate: NonZeroU32) -> Self {
        // Rounded up, so that the rate is never exceeded.
        let spacing = Duration::from_nanos(1_000_000_000u64.div_ceil(rate.get().into()));
        Self { spacing, full_at: Time::ZERO }
    }

    /// Whether one more event may happen now, which then counts.
    pub fn allow(&mut self, now: Time) -> bool {
        let allowed = self.full_at - now <= BURST;
        if allowed {
            self.full_at = self.full_at.max(now) + self.spacing;
        }
        allowed
    }
}

/// Probes that were sent evenly arrive in a clump after a scheduling hiccup of up to this length.
const BURST: Duration = Duration::from_millis(50);
