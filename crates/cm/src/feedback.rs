//! What a stream reports from its receiver (RFC 3124 §3.3).

use std::time::Duration;

use crate::error::{Error, require};

/// How a loss was detected, as a bit vector. Of several bits, the gravest counts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, derive_more::BitOr)]
pub struct LossMode(u8);

impl LossMode {
    /// There is no feedback on any outstanding data: a timeout.
    pub const NO_FEEDBACK: Self = Self(1);
    /// Some data was lost, and congestion is to blame.
    pub const LOSS_FEEDBACK: Self = Self(2);
    /// The receiver echoed an ECN mark.
    pub const EXPLICIT_CONGESTION: Self = Self(4);
    /// Nothing was lost, or not for congestion.
    pub const NO_CONGESTION: Self = Self(8);

    /// Refuses a vector with no bit set, or with an unknown one.
    pub fn from_bits(bits: u8) -> Result<Self, Error> {
        let rule = "the loss mode must hold one or more of its four bits, and no other";
        require((1..16).contains(&bits), rule).map(|()| Self(bits))
    }

    /// The vector as a number.
    pub const fn bits(self) -> u8 {
        self.0
    }

    /// Whether all the bits of `other` are set.
    pub const fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }

    /// Whether any bit signals congestion.
    pub const fn is_congestion(self) -> bool {
        self.0 & !Self::NO_CONGESTION.0 != 0
    }
}

/// The fate of some bytes since the stream's last report.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Feedback {
    /// The bytes that arrived.
    pub received: u32,
    /// The bytes that did not.
    pub lost: u32,
    /// Why not.
    pub mode: LossMode,
    /// A sample of the RTT, if there is one. Zero counts as none.
    pub rtt: Option<Duration>,
    /// How long ago the newest lost or marked packet was sent, if known. It tells exactly whether
    /// the window has been cut for this congestion already, which is otherwise estimated.
    pub congestion_age: Option<Duration>,
}

impl Feedback {
    /// The longest RTT that may be reported.
    pub const MAX_RTT: Duration = Duration::from_secs(60);

    /// The arguments of the RFC's `cm_update`.
    #[inline]
    pub fn new(received: u32, lost: u32, mode: LossMode, rtt: Option<Duration>) -> Self {
        Self { received, lost, mode, rtt, congestion_age: None }
    }

    /// An ordinary acknowledgment.
    #[inline]
    pub fn received(bytes: u32, rtt: Option<Duration>) -> Self {
        Self::new(bytes, 0, LossMode::NO_CONGESTION, rtt)
    }

    /// Refuses counts whose sum overflows, and an impossible RTT.
    #[inline]
    pub fn check(&self) -> Result<(), Error> {
        let sum = self.received.checked_add(self.lost);
        require(sum.is_some(), "the bytes received and lost overflow 32 bits together")?;
        require(self.rtt.is_none_or(|rtt| rtt <= Self::MAX_RTT), "an RTT must be at most 60 s")
    }
}
