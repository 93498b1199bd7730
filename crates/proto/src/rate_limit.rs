//! A token bucket, kept as the time at which it is full again.

use std::num::NonZeroU32;
use std::time::Duration;

use crate::Time;

/// Allows `rate` events a second, after a burst of [`BURST`]'s worth.
#[derive(Debug, Clone)]
pub(crate) struct RateLimit {
    spacing: Duration,
    full_at: Time,
}

impl RateLimit {
    pub(crate) fn new(rate: NonZeroU32) -> Self {
        // Rounded up, so that the rate is never exceeded.
        let spacing = Duration::from_nanos(1_000_000_000u64.div_ceil(rate.get().into()));
        Self { spacing, full_at: Time::ZERO }
    }

    pub(crate) fn allow(&mut self, now: Time) -> bool {
        let allowed = self.full_at - now <= BURST;
        if allowed {
            self.full_at = self.full_at.max(now) + self.spacing;
        }
        allowed
    }
}

/// Probes that were sent evenly arrive in a clump after a scheduling hiccup of up to this length.
const BURST: Duration = Duration::from_millis(50);
