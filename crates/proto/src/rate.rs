use std::iter::Sum;
use std::ops::{Add, Sub};
use std::time::Duration;

const BIT_NANOS_PER_BYTE_SEC: u128 = 8 * 1_000_000_000;

/// A data rate, in whole bits per second. Arithmetic saturates.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Rate(u64);

impl Rate {
    /// No traffic.
    pub const ZERO: Self = Self(0);
    /// The highest rate that can be represented.
    pub const MAX: Self = Self(u64::MAX);

    /// From bits per second.
    #[inline]
    pub const fn from_bps(bps: u64) -> Self {
        Self(bps)
    }

    /// From kilobits per second.
    #[inline]
    pub const fn from_kbps(kbps: u64) -> Self {
        Self(kbps.saturating_mul(1_000))
    }

    /// From megabits per second.
    #[inline]
    pub const fn from_mbps(mbps: u64) -> Self {
        Self(mbps.saturating_mul(1_000_000))
    }

    /// The rate of sending `bytes` in `span`. `None` if `span` is zero.
    pub fn of(bytes: u64, span: Duration) -> Option<Self> {
        let bps = (u128::from(bytes) * BIT_NANOS_PER_BYTE_SEC).checked_div(span.as_nanos())?;
        Some(Self(saturate(bps)))
    }

    /// In bits per second.
    #[inline]
    pub const fn bps(self) -> u64 {
        self.0
    }

    /// In bytes per second, rounded down.
    #[inline]
    pub const fn bytes_per_sec(self) -> u64 {
        self.0 / 8
    }

    /// Whether this is [`Self::ZERO`].
    #[inline]
    pub const fn is_zero(self) -> bool {
        self.0 == 0
    }

    /// The whole bytes sent in `span`.
    pub fn bytes_in(self, span: Duration) -> u64 {
        saturate(u128::from(self.0).saturating_mul(span.as_nanos()) / BIT_NANOS_PER_BYTE_SEC)
    }

    /// The time to send `bytes`, rounded down to a nanosecond. `None` at a rate of zero.
    pub fn time_for(self, bytes: u64) -> Option<Duration> {
        let nanos = (u128::from(bytes) * BIT_NANOS_PER_BYTE_SEC).checked_div(self.0.into())?;
        Some(Duration::from_nanos(saturate(nanos)))
    }

    /// How many times `other` it is. Infinite, or not a number, if `other` is zero.
    pub const fn ratio(self, other: Self) -> f64 {
        self.0 as f64 / other.0 as f64
    }

    /// This rate times `factor`, rounded down.
    #[inline]
    pub const fn mul_f64(self, factor: f64) -> Self {
        Self((self.0 as f64 * factor) as u64)
    }
}

fn saturate(value: u128) -> u64 {
    value.try_into().unwrap_or(u64::MAX)
}

impl Add for Rate {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl Sub for Rate {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl Sum for Rate {
    fn sum<I: Iterator<Item = Self>>(rates: I) -> Self {
        rates.fold(Self::ZERO, Add::add)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_and_times_convert_without_overflow() {
        let rate = Rate::from_mbps(12);
        let millisecond = Duration::from_millis(1);
        assert_eq!(rate.bytes_in(millisecond), 1500);
        assert_eq!(rate.time_for(1500), Some(millisecond));
        assert_eq!(Rate::of(1500, millisecond), Some(rate));
        assert_eq!(Rate::of(1500, Duration::ZERO), None);
        assert_eq!(Rate::ZERO.time_for(1), None);
        assert_eq!(Rate::MAX.bytes_in(Duration::MAX), u64::MAX);
    }
}
