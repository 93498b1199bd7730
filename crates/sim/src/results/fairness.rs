//! How evenly flows have shared the network.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// Of the reliable flows that ran throughout the measured time, by their goodput in it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Fairness {
    /// How many there are.
    pub flows: u64,
    /// Jain's index.
    pub jain: f64,
    /// The most that any is off its max-min fair rate, as a part of that rate. It is known only if no
    /// other traffic ran and each flow kept to one path.
    pub max_min_distance: Option<f64>,
}

/// A flow's goodput, and the links that it crosses with the goodput that each can carry.
pub(crate) struct Share {
    pub(crate) rate: f64,
    pub(crate) links: Vec<(usize, f64)>,
}

impl Fairness {
    /// `None` unless there are two flows, and they have delivered something.
    pub(crate) fn of(flows: &[Share], are_alone: bool) -> Option<Self> {
        let sum: f64 = flows.iter().map(|flow| flow.rate).sum();
        let squares: f64 = flows.iter().map(|flow| flow.rate * flow.rate).sum();
        let distance = || {
            let errors =
                flows.iter().zip(max_min(flows)).map(|(flow, fair)| flow.rate / fair - 1.0);
            errors.map(f64::abs).fold(0.0, f64::max)
        };
        (flows.len() > 1 && sum > 0.0).then(|| Self {
            flows: flows.len() as u64,
            jain: sum * sum / (flows.len() as f64 * squares),
            max_min_distance: are_alone.then(distance),
        })
    }
}

/// Progressive filling: the links with the least to give each open flow settle their flows' rates.
fn max_min(flows: &[Share]) -> Vec<f64> {
    let mut links = BTreeMap::<usize, (f64, f64)>::new();
    for &(link, capacity) in flows.iter().flat_map(|flow| &flow.links) {
        links.entry(link).or_insert((capacity, 0.0)).1 += 1.0;
    }
    let mut rates = vec![f64::INFINITY; flows.len()];
    let mut open: Vec<_> = (0..flows.len()).collect();
    while !open.is_empty() {
        let limit = |&index: &usize| {
            let shares = flows[index].links.iter().map(|(link, _)| links[link].0 / links[link].1);
            shares.fold(f64::INFINITY, f64::min)
        };
        let least = open.iter().map(limit).fold(f64::INFINITY, f64::min);
        let settled: Vec<_>;
        (settled, open) = open.iter().partition(|index| limit(index) <= least * (1.0 + 1e-9));
        for index in settled {
            rates[index] = least;
            for (link, _) in &flows[index].links {
                links
                    .entry(*link)
                    .and_modify(|(left, count)| (*left, *count) = (*left - least, *count - 1.0));
            }
        }
    }
    rates
}
