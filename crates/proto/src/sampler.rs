//! Which of a flow's data packets carry P (F3).

use std::num::{NonZeroU32, NonZeroU64};
use std::time::Duration;

use crate::Time;

/// How often a data packet is sampled.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Sampling {
    /// Once in this time.
    Time(Duration),
    /// Once in this many bytes.
    Bytes(NonZeroU64),
    /// This many times in each round trip.
    PerRoundTrip(NonZeroU32),
}

/// Picks the samples of one flow, starting with its first packet.
#[derive(Debug, Clone)]
pub struct Sampler {
    sampling: Sampling,
    latest: Option<Time>,
    /// Since the start of the latest sample.
    bytes: u64,
    /// When the first sample after the latest answer left.
    unanswered_since: Option<Time>,
}

impl Sampler {
    /// No two samples are closer, whatever the sampling: this is a receiver's default rate.
    pub const LEAST_GAP: Duration = Duration::from_micros(100);

    /// A flow that has sent nothing.
    pub fn new(sampling: Sampling) -> Self {
        Self { sampling, latest: None, bytes: 0, unanswered_since: None }
    }

    /// Whether the next packet with room for P should carry it.
    pub fn is_due(&self, now: Time, rtt: Option<Duration>) -> bool {
        let Some(latest) = self.latest else { return true };
        // A path that drops Hop-by-Hop headers drops the samples' data too.
        let is_silent = self.unanswered_since.is_some_and(|since| latest - since >= SILENCE);
        now - latest >= if is_silent { SILENCE } else { Self::LEAST_GAP }
            && match self.sampling {
                Sampling::Time(interval) => now - latest >= interval,
                Sampling::Bytes(spacing) => self.bytes >= spacing.get(),
                Sampling::PerRoundTrip(count) => {
                    rtt.is_some_and(|rtt| now - latest >= rtt / count.get())
                }
            }
    }

    /// The bytes after which a batch should end, if the next sample would fall within it otherwise.
    pub fn bytes_until_due(&self) -> Option<u64> {
        let Sampling::Bytes(spacing) = self.sampling else { return None };
        spacing.get().checked_sub(self.bytes).filter(|&bytes| bytes > 0)
    }

    /// The next packet carries P.
    pub fn on_sample(&mut self, now: Time) {
        (self.latest, self.bytes) = (Some(now), 0);
        self.unanswered_since.get_or_insert(now);
    }

    /// Packets have left, with or without P.
    pub fn on_sent(&mut self, bytes: u64) {
        self.bytes = self.bytes.saturating_add(bytes);
    }

    /// A P' has come.
    pub fn on_answer(&mut self) {
        self.unanswered_since = None;
    }
}

/// After this long without an answer, it is also the least time between samples.
const SILENCE: Duration = Duration::from_secs(2);
