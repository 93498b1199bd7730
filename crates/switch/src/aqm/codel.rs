//! CoDel's decision (RFC 8289). Times are in nanoseconds.

#[derive(Debug, Default)]
pub(super) struct Codel {
    /// When the delay will have been above the target for an interval.
    overdue_at: Option<u64>,
    is_dropping: bool,
    drop_next: u64,
    count: u32,
    last_count: u32,
}

impl Codel {
    /// Whether to drop or mark a packet that leaves now. `delay` is zero if the queue is all but empty.
    pub(super) fn signals(&mut self, now: u64, delay: u64, target: u64) -> bool {
        let interval = TARGETS_PER_INTERVAL * target;
        self.overdue_at = (delay >= target).then(|| self.overdue_at.unwrap_or(now + interval));
        if self.overdue_at.is_none_or(|overdue| now < overdue) {
            self.is_dropping = false;
            return false;
        }
        if !self.is_dropping {
            // What controlled the queue a moment ago is a good rate to start from.
            let added = self.count - self.last_count;
            let is_recent = now < self.drop_next + 16 * interval;
            self.count = if added > 1 && is_recent { added } else { 1 };
            self.last_count = self.count;
            self.is_dropping = true;
            self.drop_next = now;
        } else if now >= self.drop_next {
            self.count = self.count.saturating_add(1);
        } else {
            return false;
        }
        self.drop_next += (interval as f64 / f64::from(self.count).sqrt()) as u64;
        true
    }
}

const TARGETS_PER_INTERVAL: u64 = 20;
