//! What a macroflow was let send, and did send, over the last loops.

use std::collections::VecDeque;

/// Running totals of bytes.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Totals {
    pub(super) granted: f64,
    pub(super) sent: f64,
}

#[derive(Debug, Clone, Default)]
pub(super) struct History {
    /// Oldest first, and never empty once restarted.
    past: VecDeque<(u64, Totals)>,
    now: (u64, Totals),
    rate: f64,
    /// What stands in for the time before the oldest entry.
    first_rate: f64,
    unrecorded: f64,
}

impl History {
    /// Begins anew, as if the macroflow had always sent at `rate`.
    pub(super) fn restart(&mut self, now: u64, rate: f64) {
        self.past.clear();
        self.now = (now, Totals::default());
        self.past.push_back(self.now);
        (self.rate, self.first_rate, self.unrecorded) = (rate, rate, 0.0);
    }

    pub(super) fn add_sent(&mut self, bytes: u32) {
        self.unrecorded += f64::from(bytes);
    }

    /// The rate that is granted from the last [`Self::advance`] on.
    pub(super) fn set_rate(&mut self, rate: f64) {
        self.rate = rate;
    }

    pub(super) fn rate(&self) -> f64 {
        self.rate
    }

    /// Moves on to `now`, which is kept for later unless an entry is within `grain` of it.
    pub(super) fn advance(&mut self, now: u64, grain: u64) {
        let (then, totals) = &mut self.now;
        totals.granted += self.rate * (now - *then) as f64;
        totals.sent += std::mem::take(&mut self.unrecorded);
        *then = now;
        if self.past.back().is_none_or(|last| now - last.0 > grain) {
            if self.past.len() == ENTRIES
                && let Some((time, oldest)) = self.past.pop_front()
            {
                let (next_time, next) = self.past[0];
                self.first_rate = (next.granted - oldest.granted) / (next_time - time) as f64;
            }
            self.past.push_back(self.now);
        }
    }

    /// The totals as they stood `age` nanoseconds ago.
    pub(super) fn before(&self, age: f64) -> Totals {
        let age_of = |entry: &(u64, Totals)| (self.now.0 - entry.0) as f64;
        let index = self.past.partition_point(|entry| age_of(entry) > age);
        let later = self.past.get(index).unwrap_or(&self.now);
        let beyond = age - age_of(later);
        let (granting, sending) = match index.checked_sub(1).map(|index| &self.past[index]) {
            Some(earlier) => {
                let span = (later.0 - earlier.0).max(1) as f64;
                (
                    (later.1.granted - earlier.1.granted) / span,
                    (later.1.sent - earlier.1.sent) / span,
                )
            }
            None => (self.first_rate, self.first_rate),
        };
        Totals {
            granted: later.1.granted - granting * beyond,
            sent: later.1.sent - sending * beyond,
        }
    }
}

/// Sixteen loops of the limiting link, or more.
const ENTRIES: usize = 256;
