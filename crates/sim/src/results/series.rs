//! Values over time. When the samples grow too many, pairs merge and the interval doubles.

use serde::{Deserialize, Serialize};

/// Lines that share their instants. Sample *n*, from 0, is of the interval that ends *n* + 1 intervals
/// after the run's start.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Series {
    /// The time between samples.
    pub interval_ns: u64,
    /// The most bytes that waited for any one switch port within each interval.
    pub deepest_queue_bytes: Vec<f64>,
    /// The bits per second that all reliable flows delivered.
    pub goodput: Vec<f64>,
    /// The mean number of queues that were stopped. One at half its rate counts half.
    pub paused_queues: Vec<f64>,
    /// The bytes that waited for each watched port at the end of each interval.
    pub port_queue_bytes: Vec<Line>,
    /// The bits per second that each watched port sent.
    pub port_rates: Vec<Line>,
    /// The goodput of the watched flows, or else of the first eight reliable ones of 1 MB or more.
    pub flow_rates: Vec<Line>,
}

/// The values of one port or flow.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Line {
    /// Whose they are.
    pub name: String,
    /// One for each interval.
    pub values: Vec<f64>,
}

impl Series {
    /// The most samples that a line has.
    pub const MAX_SAMPLES: usize = 2048;

    /// Adds the samples of other ports, for as long as both have any.
    pub(crate) fn add(&mut self, mut other: Self) {
        while self.interval_ns != other.interval_ns {
            if self.interval_ns < other.interval_ns { self.thin() } else { other.thin() }
        }
        let samples = self.goodput.len().min(other.goodput.len());
        self.lines().for_each(|values| values.truncate(samples));
        for (own, other) in self.lines().zip(other.lines()) {
            own.iter_mut().zip(other).for_each(|(own, other)| *own += *other);
        }
    }

    /// The flows' are last, since only hosts have them.
    fn lines(&mut self) -> impl Iterator<Item = &mut Vec<f64>> {
        let named = self
            .port_queue_bytes
            .iter_mut()
            .chain(&mut self.port_rates)
            .chain(&mut self.flow_rates);
        [&mut self.deepest_queue_bytes, &mut self.goodput, &mut self.paused_queues]
            .into_iter()
            .chain(named.map(|line| &mut line.values))
    }

    pub(crate) fn thin_if_full(&mut self) {
        if self.goodput.len() >= Self::MAX_SAMPLES {
            self.thin();
        }
    }

    fn thin(&mut self) {
        let merge = |values: &mut Vec<f64>, join: fn(f64, f64) -> f64| {
            *values = values.chunks_exact(2).map(|pair| join(pair[0], pair[1])).collect();
        };
        self.interval_ns *= 2;
        merge(&mut self.deepest_queue_bytes, f64::max);
        self.port_queue_bytes.iter_mut().for_each(|line| merge(&mut line.values, |_, last| last));
        let rates =
            self.port_rates.iter_mut().chain(&mut self.flow_rates).map(|line| &mut line.values);
        rates
            .chain([&mut self.goodput, &mut self.paused_queues])
            .for_each(|values| merge(values, f64::midpoint));
    }
}
