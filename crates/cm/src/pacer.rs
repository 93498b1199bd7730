//! Spreads a macroflow's grants over the round trip.

use crate::rtt::MILLISECOND;

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Pacer {
    /// When the next grant may be made.
    pub(crate) release: u64,
    /// Zero while the rate is unknown, which leaves the initial window unpaced, as in TCP.
    nanos_per_byte: f32,
    /// The most that one grant holds, unless that is less than two packets, as in Linux's TCP.
    pub(crate) burst: u32,
}

impl Pacer {
    #[inline]
    pub(crate) fn set_rate(&mut self, bits_a_second: Option<u64>) {
        // Signed, since a processor converts those to floats in one step.
        let rate = bits_a_second.map(|rate| rate.clamp(SLOWEST, FASTEST) as i64);
        self.nanos_per_byte = rate.map_or(0.0, |rate| 8e9 / rate as f32);
        self.burst = rate.map_or(u32::MAX, |rate| (rate / 8_000) as u32);
    }

    /// A late timer may be made up for, but idle time earns no more than that.
    #[inline]
    pub(crate) fn spend(&mut self, now: u64, bytes: u32) {
        self.release = self.release.max(now.saturating_sub(MILLISECOND)) + self.time_of(bytes);
    }

    /// A wait that was set at a far lower rate must not outlast that rate.
    #[inline]
    pub(crate) fn limit_wait(&mut self, now: u64, mtu: u32) {
        if self.release > now + LONG_WAIT {
            self.release = self.release.min(now + self.time_of(self.burst.max(2 * mtu)));
        }
    }

    pub(crate) fn refund(&mut self, bytes: u32) {
        self.release = self.release.saturating_sub(self.time_of(bytes));
    }

    #[inline]
    fn time_of(&self, bytes: u32) -> u64 {
        (bytes as f32 * self.nanos_per_byte) as i64 as u64
    }
}

/// Whatever a controller says, a 1500-byte packet may leave every 12 s.
const SLOWEST: u64 = 1000;
/// Keeps a millisecond's bytes within 32 bits.
const FASTEST: u64 = 8_000 * u32::MAX as u64;
const LONG_WAIT: u64 = 100 * MILLISECOND;
