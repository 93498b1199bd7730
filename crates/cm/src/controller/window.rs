//! What AIMD and CUBIC share: slow start, the restart after a timeout, decay and pacing.

use super::{Allowance, Path, Start, Update};

/// No path holds more: 400 Gb/s for 160 ms.
const MAX_WINDOW: f64 = 8e9;

/// A congestion window in bytes.
#[derive(Debug, Clone)]
pub(super) struct Window {
    pub(super) size: f64,
    pub(super) ssthresh: f64,
    initial: f64,
}

impl Window {
    pub(super) fn new(start: Start) -> Self {
        let initial = start.initial_window as f64;
        Self { size: initial, ssthresh: f64::INFINITY, initial }
    }

    /// Paces faster than window over RTT, as Linux does, so that pacing does not limit the window.
    #[inline]
    pub(super) fn allowance(&self, path: &Path) -> Allowance {
        let window = self.size as i64 as u64;
        let rate = path.rate_of(window);
        let is_doubling = self.size < self.ssthresh / 2.0;
        let paced = |rate: u64| rate.saturating_add(if is_doubling { rate } else { rate / 4 });
        Allowance { pacing_rate: rate.map(paced), ..Allowance::new(window, rate) }
    }

    /// Does slow start, and gives the received bytes that are left for congestion avoidance.
    pub(super) fn slow_start(&mut self, update: &Update) -> f64 {
        let received = f64::from(update.received);
        let growth = received.min(self.ssthresh - self.size).max(0.0);
        self.grow(growth);
        received - growth
    }

    pub(super) fn grow(&mut self, bytes: f64) {
        self.size = (self.size + bytes).min(MAX_WINDOW);
    }

    /// RFC 5681 §3.1: the threshold comes from the window before the cut.
    pub(super) fn cut(&mut self, factor: f64, path: &Path) {
        self.ssthresh = (self.size * factor).max(2.0 * f64::from(path.mtu));
        self.size = self.size.min(self.ssthresh);
    }

    /// A timeout that follows another leaves the threshold alone.
    pub(super) fn restart(&mut self, factor: f64, path: &Path) {
        if self.size > f64::from(path.mtu) {
            self.cut(factor, path);
        }
        self.size = f64::from(path.mtu);
    }

    /// RFC 2861: halve for each idle period, and remember most of the old window as the threshold.
    pub(super) fn decay(&mut self, periods: u32) {
        self.ssthresh = self.ssthresh.max(0.75 * self.size);
        self.size =
            (self.size * 0.5f64.powi(periods.min(64) as i32)).max(self.initial.min(self.size));
    }
}
