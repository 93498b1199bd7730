//! Priority on the host's uplink, which no router reports on. A stream's initial window goes ahead of
//! established streams, so that a short transfer does not have to take turns with them.

use falcon_proto::Rate;

/// Times are in nanoseconds.
#[derive(Debug)]
pub(crate) struct Uplink {
    nanos_per_byte: f64,
    /// Until then it is kept for initial windows.
    kept_until: u64,
    /// Macroflows that wait for that time, which may yet come sooner.
    pub(crate) waiting: Vec<u32>,
    /// The time for which it may still be kept, and when that was counted.
    credit: (f64, u64),
}

impl Uplink {
    pub(crate) fn new(rate: Rate) -> Self {
        let nanos_per_byte = HEADERS * 8e9 / rate.bps() as f64;
        Self { nanos_per_byte, kept_until: 0, waiting: Vec::new(), credit: (f64::INFINITY, 0) }
    }

    /// When a macroflow that is past its initial window may have a grant.
    pub(crate) fn admits(&mut self, now: u64, macroflow: u32) -> u64 {
        let is_kept = now < self.kept_until;
        if is_kept && self.waiting.len() < MAX_WAITING && !self.waiting.contains(&macroflow) {
            self.waiting.push(macroflow);
        }
        self.kept_until
    }

    /// Called after a grant from an initial window, which may have to wait for packets granted earlier.
    pub(crate) fn granted(&mut self, now: u64, bytes: u32, window: u32) {
        self.keep(now, f64::from(bytes) + f64::from(window) / 4.0, window);
    }

    /// Called after a send from an initial window, which may be its last.
    pub(crate) fn sent(&mut self, now: u64, bytes: u32, window: u32) {
        self.keep(now, bytes.into(), window);
    }

    /// Keeps it for `bytes` from now, unless initial windows have had their part of its time.
    fn keep(&mut self, now: u64, bytes: f64, window: u32) {
        let (credit, counted) = self.credit;
        let earned = MAX_KEPT * now.saturating_sub(counted) as f64;
        let unused = self.kept_until.saturating_sub(now) as f64;
        let max = WINDOWS_AT_ONCE * f64::from(window) * self.nanos_per_byte;
        let credit = (credit + earned + unused).min(max);
        let time = (bytes * self.nanos_per_byte).min(credit);
        self.kept_until = now + time as u64;
        self.credit = (credit - time, now);
    }
}

/// What a packet takes on the link, over its size to the manager.
const HEADERS: f64 = 1.1;
/// However many streams begin, the others have the rest of the time.
const MAX_KEPT: f64 = 0.5;
const WINDOWS_AT_ONCE: f64 = 2.0;
/// Any more wait for their timers.
const MAX_WAITING: usize = 32;
