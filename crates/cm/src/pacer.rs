//! Spreads a macroflow's grants over the RTT.

use falcon_proto::Rate;

use crate::rtt::MILLISECOND;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Pacer {
    /// When the next grant may be made.
    pub(crate) release: u64,
    /// Zero while the rate is unknown, which leaves the initial window unpaced, as in TCP.
    nanos_per_byte: f32,
    /// The most that one grant holds, unless that is less than two packets, as in Linux's TCP.
    pub(crate) burst: u32,
    /// The nanoseconds that a late timer may make up for.
    slack: u32,
    /// Whether the next grant waits for the window or for data, and so is late by no timer's fault.
    pub(crate) is_held_up: bool,
}

impl Pacer {
    pub(crate) fn new(slack: std::time::Duration) -> Self {
        Self {
            release: 0,
            nanos_per_byte: 0.0,
            burst: 0,
            slack: slack.as_nanos() as u32,
            is_held_up: false,
        }
    }

    #[inline]
    pub(crate) fn set_rate(&mut self, rate: Option<Rate>) {
        // Signed, since a processor converts those to floats in one step.
        let rate = rate.map(|rate| rate.bps().clamp(MIN_BPS, MAX_BPS) as i64);
        self.nanos_per_byte = rate.map_or(0.0, |rate| 8e9 / rate as f32);
        self.burst =
            rate.map_or(u32::MAX, |rate| (rate as f32 * self.slack as f32 * (1.0 / 8e9)) as u32);
    }

    /// Keeps to a `part` of the rate that was just set.
    pub(crate) fn scale(&mut self, part: f32) {
        self.nanos_per_byte /= part;
        self.burst = (self.burst as f32 * part) as u32;
    }

    /// A late timer may be made up for, but neither idleness nor a full window earns a burst.
    #[inline]
    pub(crate) fn spend(&mut self, now: u64, bytes: u32) {
        let lateness = now.saturating_sub(self.release);
        let slack = u64::from(self.slack);
        let is_timers = !self.is_held_up && lateness < IDLE_SLACKS * slack;
        let credit = if is_timers { slack } else { 0 };
        self.release = self.release.max(now.saturating_sub(credit)) + self.time_of(bytes);
    }

    /// A wait that was set at a far lower rate must not outlast that rate.
    #[inline]
    pub(crate) fn limit_wait(&mut self, now: u64, mtu: u32) {
        if self.release > now + LONG_WAIT {
            self.release = self.release.min(now + self.time_of(self.burst.max(2 * mtu)));
        }
    }

    /// Applies a new rate to the wait that is under way, which was set at `before`.
    pub(crate) fn retime(&mut self, now: u64, before: &Self) {
        if self.release > now && before.nanos_per_byte > 0.0 {
            let bytes = (self.release - now) as f32 / before.nanos_per_byte;
            self.release = now + (bytes * self.nanos_per_byte) as u64;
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
const MIN_BPS: u64 = 1000;
/// Some 34 Tb/s.
const MAX_BPS: u64 = 8_000 * u32::MAX as u64;
/// No timer is so many times later than it may be.
const IDLE_SLACKS: u64 = 4;
const LONG_WAIT: u64 = 100 * MILLISECOND;
