//! Histograms of time. Thousands of them share one set of bounds.

use std::time::Duration;

use crate::Value;

/// The upper bounds of a histogram's buckets.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Buckets {
    bounds: Vec<Duration>,
    names: Vec<String>,
}

/// How often a time fell into each of some [`Buckets`].
#[derive(Debug, Clone)]
pub struct Histogram {
    /// The last is for those beyond every bound.
    counts: Box<[u64]>,
    sum: Duration,
}

impl Buckets {
    /// The bounds may come in any order.
    pub fn new(mut bounds: Vec<Duration>) -> Self {
        bounds.sort_unstable();
        bounds.dedup();
        let name = |bound: &Duration| {
            let mut name = String::new();
            bound.write(&mut name);
            name
        };
        Self { names: bounds.iter().map(name).collect(), bounds }
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.names.iter().map(String::as_str).chain(["+Inf"])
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

    pub(crate) fn counts(&self) -> &[u64] {
        &self.counts
    }

    pub(crate) fn sum(&self) -> Duration {
        self.sum
    }
}
