//! Running statistics over the readings of one queue.

use hdrhistogram::Histogram;

use crate::history::Moment;
use crate::sample::Queue;
use crate::{History, Keep};

/// The statistics of one queue, or of a path's sum.
#[derive(Debug, Clone, Default)]
pub struct Series {
    /// Its delay.
    pub delays: Delays,
    /// Its utilization in thousandths, if the whole run is kept.
    pub utilization: History,
    pub(crate) deepest: Option<u32>,
    pub(crate) least_headroom: Option<u32>,
    /// In packets a second, as are the next two.
    pub(crate) drops: Mean,
    pub(crate) marks: Mean,
    pub(crate) peak_drops: Option<u32>,
    pub(crate) deepest_link: Option<u32>,
    /// Whether its link has ever held more than this queue.
    pub(crate) shares_link: bool,
    /// The replies in which it was congested.
    pub(crate) congested: u64,
    /// From 0 to 1.
    pub(crate) mean_utilization: Mean,
}

/// The mean of the values that were available.
#[derive(Debug, Clone, Default)]
pub(crate) struct Mean {
    sum: f64,
    count: u64,
}

/// Statistics of a delay, in nanoseconds.
#[derive(Debug, Clone, Default)]
pub struct Delays {
    /// The worst of each slot of time.
    pub history: History,
    /// The highest of all.
    pub worst: Option<u64>,
    /// When that was.
    pub(crate) worst_at_ns: u64,
    pub(crate) min: Option<u64>,
    pub(crate) last: Option<u64>,
    sum: u128,
    /// Made for the first value.
    histogram: Option<Histogram<u64>>,
}

impl Series {
    pub(crate) fn add(&mut self, now: Moment, queue: &Queue) {
        self.delays.add(now, queue.delay_ns);
        self.deepest = self.deepest.max(queue.bytes);
        self.least_headroom = self.least_headroom.into_iter().chain(queue.headroom_bytes).min();
        self.drops.add(queue.drops_per_second.map(f64::from));
        self.marks.add(queue.marks_per_second.map(f64::from));
        self.peak_drops = self.peak_drops.max(queue.drops_per_second);
        self.deepest_link = self.deepest_link.max(queue.link_bytes);
        self.shares_link |= queue.shared_link_bytes().is_some();
        self.congested += u64::from(queue.congested);
        let utilization = queue.utilization.map(|share| f64::from(share).clamp(0.0, 1.0));
        self.mean_utilization.add(utilization);
        if let Some(share) = utilization.filter(|_| now.keep == Keep::Whole) {
            self.utilization.add(now, (share * 1000.0).round() as u64);
        }
    }

    /// The replies in which it was congested, unless it was never read.
    pub(crate) fn congested_replies(&self) -> Option<u64> {
        let was_read = self.deepest.is_some() || self.delays.worst.is_some();
        (was_read || self.congested > 0).then_some(self.congested)
    }
}

impl Mean {
    fn add(&mut self, value: Option<f64>) {
        self.sum += value.unwrap_or(0.0);
        self.count += u64::from(value.is_some());
    }

    pub(crate) fn get(&self) -> Option<f64> {
        (self.count > 0).then(|| self.sum / self.count as f64)
    }
}

impl Delays {
    pub(crate) fn add(&mut self, now: Moment, delay_ns: Option<u64>) {
        self.last = delay_ns.map(|delay| delay.min(MAX_NS));
        let Some(delay) = self.last else { return };
        self.history.add(now, delay);
        if self.last > self.worst {
            self.worst = self.last;
            self.worst_at_ns = now.time_ns;
        }
        self.min = self.min.into_iter().chain(self.last).min();
        self.sum += u128::from(delay);
        let new = || Histogram::new(DIGITS).expect("a histogram can have that many digits");
        let histogram = self.histogram.get_or_insert_with(new);
        histogram.record(delay).expect("the histogram grows as far as an hour");
    }

    pub(crate) fn mean(&self) -> Option<u64> {
        Some((self.sum / u128::from(self.histogram.as_ref()?.len())) as u64)
    }

    /// The last, the mean, the 99th percentile and the worst.
    pub(crate) fn figures(&self) -> [Option<u64>; 4] {
        let p99 = self.histogram.as_ref().map(|all| all.value_at_quantile(0.99));
        [self.last, self.mean(), p99.min(self.worst), self.worst]
    }
}

/// Percentiles are within 1%.
const DIGITS: u8 = 2;
/// More than a reading can carry. It bounds the histogram.
const MAX_NS: u64 = 3600 * 1_000_000_000;
