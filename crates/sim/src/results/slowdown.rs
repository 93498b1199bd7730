//! Completion times by flow size, in constant memory.

use falcon_config::Size;
use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};

use crate::observer::Completion;

/// The completed flows of a range of sizes. A slowdown is a flow's time over its ideal, and at least 1.
/// Percentiles are right to a part in a thousand. Without flows, all figures are 0.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Bucket {
    /// They have more bytes than this.
    pub above: u64,
    /// And at most this many.
    pub up_to: Option<u64>,
    /// How many there are.
    pub flows: u64,
    /// Their mean size.
    pub mean_bytes: f64,
    /// Their mean slowdown.
    pub mean: f64,
    /// The median.
    pub p50: f64,
    /// The 95th percentile.
    pub p95: f64,
    /// The 99th.
    pub p99: f64,
    /// Their mean completion time.
    pub mean_fct_ns: f64,
    /// The longest.
    pub max_fct_ns: u64,
}

#[derive(Debug, Default)]
pub(crate) struct Slowdowns([Sums; FINE.len() + 1]);

#[derive(Debug, Default)]
struct Sums {
    /// Made for the first flow, since it takes 100 kB.
    histogram: Option<Histogram<u64>>,
    bytes: f64,
    slowdown: f64,
    nanos: f64,
    longest: u64,
}

impl Bucket {
    /// Its range, such as `10 kB to 100 kB`.
    pub fn sizes(&self) -> String {
        match (self.above, self.up_to) {
            (0, None) => "all".to_owned(),
            (0, Some(max)) => format!("up to {}", Size(max)),
            (min, None) => format!("over {}", Size(min)),
            (min, Some(max)) => format!("{} to {}", Size(min), Size(max)),
        }
    }
}

impl Slowdowns {
    pub(crate) fn add(&mut self, flow: &Completion) {
        let sums = &mut self.0[FINE.partition_point(|&bound| bound < flow.size)];
        let nanos = flow.time.as_nanos() as u64;
        sums.histogram
            .get_or_insert_with(histogram)
            .saturating_record((flow.slowdown() * UNITS) as u64);
        sums.bytes += flow.size as f64;
        sums.slowdown += flow.slowdown();
        sums.nanos += nanos as f64;
        sums.longest = sums.longest.max(nanos);
    }

    /// The buckets that have flows. `bounds` are some of [`FINE`].
    pub(crate) fn split_at(&self, bounds: &[u64]) -> Vec<Bucket> {
        let lower = [0].iter().chain(bounds);
        let upper = bounds.iter().copied().map(Some).chain([None]);
        let buckets = lower.zip(upper).map(|(&above, up_to)| self.between(above, up_to));
        buckets.filter(|bucket| bucket.flows > 0).collect()
    }

    pub(crate) fn between(&self, above: u64, up_to: Option<u64>) -> Bucket {
        let index = |size: u64| FINE.partition_point(|&bound| bound <= size);
        let all_sums = &self.0[index(above)..up_to.map_or(self.0.len(), index)];
        let mut parts = all_sums.iter().filter_map(|sums| sums.histogram.as_ref());
        let Some(mut merged) = parts.next().cloned() else {
            return Bucket { above, up_to, ..Bucket::default() };
        };
        parts.for_each(|part| merged += part);
        let flows = merged.len();
        let mean = |of: fn(&Sums) -> f64| all_sums.iter().map(of).sum::<f64>() / flows as f64;
        // Element ⌊np⌋ of the sorted values, as the HPCC simulator's scripts take it.
        let percentile = |percent: u64| {
            let rank = (flows * percent / 100) as f64 + 0.5;
            merged.median_equivalent(merged.value_at_quantile(rank / flows as f64)) as f64 / UNITS
        };
        Bucket {
            above,
            up_to,
            flows,
            mean_bytes: mean(|sums| sums.bytes),
            mean: mean(|sums| sums.slowdown),
            p50: percentile(50),
            p95: percentile(95),
            p99: percentile(99),
            mean_fct_ns: mean(|sums| sums.nanos),
            max_fct_ns: all_sums.iter().map(|sums| sums.longest).max().unwrap_or(0),
        }
    }
}

fn histogram() -> Histogram<u64> {
    Histogram::new_with_bounds(1, 1 << 36, 3).expect("the bounds are valid")
}

/// A slowdown of 1, as the histograms count it.
const UNITS: f64 = 1000.0;
pub(crate) const COARSE: [u64; 3] = [10_000, 100_000, 1_000_000];
pub(crate) const FINE: [u64; 11] = [
    1000,
    3000,
    10_000,
    30_000,
    100_000,
    300_000,
    1_000_000,
    3_000_000,
    10_000_000,
    30_000_000,
    100_000_000,
];
