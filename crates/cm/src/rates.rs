//! Rate callbacks and their thresholds (RFC 3124 §3.2).

use std::time::Duration;

use crate::error::{Error, require};

/// A stream's view of its path.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Estimate {
    /// This stream's share, in bits per second.
    pub rate: u64,
    /// The smoothed RTT.
    pub srtt: Duration,
    /// Its smoothed deviation.
    pub rttdev: Duration,
}

/// How far rate or RTT must move, as multiples of what the stream was last told, before it is
/// told again. The default is a tenth of the rate, or a quarter of the RTT.
#[derive(Debug, Clone, Copy, PartialEq, smart_default::SmartDefault)]
pub struct Thresholds(#[default([0.9, 1.1, 0.75, 1.25])] [f32; 4]);

impl Thresholds {
    /// Each `down` must be 0 to 1 and each `up` at least 1. Zero and infinity mean never.
    pub fn new(rate_down: f32, rate_up: f32, rtt_down: f32, rtt_up: f32) -> Result<Self, Error> {
        let is_valid = |down: f32, up: f32| (0.0..=1.0).contains(&down) && up >= 1.0;
        let rule = "a down threshold must be 0 to 1, and an up threshold at least 1";
        require(is_valid(rate_down, rate_up) && is_valid(rtt_down, rtt_up), rule)?;
        Ok(Self([rate_down, rate_up, rtt_down, rtt_up]))
    }

    /// The arguments of [`Self::new`].
    pub fn to_array(self) -> [f32; 4] {
        self.0
    }

    /// The values that cause no callback after one that reported `rate` and `srtt`.
    pub(crate) fn band_around(self, rate: f32, srtt: f32) -> Band {
        let [rate_down, rate_up, rtt_down, rtt_up] = self.0;
        Band {
            rate: [rate * rate_down, rate.max(1.0) * rate_up],
            srtt: [srtt * rtt_down, srtt * rtt_up],
        }
    }
}

/// Ranges of rate and RTT, each lowest first.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Band {
    rate: [f32; 2],
    srtt: [f32; 2],
}

impl Band {
    pub(crate) const ALL: Self = Self { rate: [0.0, f32::INFINITY], srtt: [0.0, f32::INFINITY] };
    pub(crate) const NONE: Self = Self { rate: [f32::INFINITY, 0.0], srtt: [f32::INFINITY, 0.0] };

    pub(crate) fn contains(&self, rate: f32, srtt: f32) -> bool {
        (self.rate[0]..=self.rate[1]).contains(&rate)
            && (self.srtt[0]..=self.srtt[1]).contains(&srtt)
    }

    pub(crate) fn including(self, rate: f32, srtt: f32) -> Self {
        Self {
            rate: [self.rate[0].min(rate), self.rate[1].max(rate)],
            srtt: [self.srtt[0].min(srtt), self.srtt[1].max(srtt)],
        }
    }

    /// Narrows a macroflow's band to that of a stream with this `share` of its rate.
    pub(crate) fn narrow(&mut self, stream: &Self, share: f32) {
        self.rate =
            [self.rate[0].max(stream.rate[0] / share), self.rate[1].min(stream.rate[1] / share)];
        self.srtt = [self.srtt[0].max(stream.srtt[0]), self.srtt[1].min(stream.srtt[1])];
    }
}
