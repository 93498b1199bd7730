//! Histograms of time. Thousands of them share one set of bounds.

use std::time::Duration;

/// The upper bounds of a histogram's buckets.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Buckets {
    bounds: Vec<Duration>,
    /// Each bound in seconds, and then `+Inf`.
    pub(crate) names: Vec<String>,
}

/// How often a time fell into each of some [`Buckets`].
#[derive(Debug, Clone)]
pub struct Histogram {
    /// The last is for those beyond every bound.
    pub(crate) counts: Box<[u64]>,
    pub(crate) sum: Duration,
}

impl Buckets {
    /// The bounds may come in any order.
    pub fn new(mut bounds: Vec<Duration>) -> Self {
        bounds.sort_unstable();
        bounds.dedup();
        let seconds = bounds.iter().map(|bound| (bound.as_nanos() as f64 / 1e9).to_string());
        Self { names: seconds.chain(["+Inf".to_owned()]).collect(), bounds }
    }
}

impl Histogram {
    /// An empty one.
    pub fn new(buckets: &Buckets) -> Self {
        Self { counts: vec![0; buckets.bounds.len() + 1].into(), sum: Duration::ZERO }
    }

    /// Counts one time.
    ///
    /// # Panics
    ///
    /// If there are more `buckets` than it was made with.
    pub fn add(&mut self, buckets: &Buckets, time: Duration) {
        self.counts[buckets.bounds.partition_point(|&bound| bound < time)] += 1;
        self.sum = self.sum.saturating_add(time);
    }
}
