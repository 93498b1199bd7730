//! Means over seeds, with confidence intervals.

use std::collections::BTreeMap;

use falcon_output::Kind;
use itertools::Itertools;
use serde::Serialize;
use statrs::distribution::{ContinuousCDF, StudentsT};

use super::Plan;
use crate::Results;
use crate::output::kinds::first_line;
use crate::output::{cell, csv_text};

/// What a sweep found.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Summary {
    /// The version of this format.
    pub version: u32,
    /// The scenario's name.
    pub scenario: String,
    /// The seeds of each point.
    pub seeds: u64,
    /// In the plan's order.
    pub points: Vec<Point>,
}

/// One combination of settings.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Point {
    /// What sets it apart.
    pub label: String,
    /// Its values by key.
    pub settings: BTreeMap<String, String>,
    /// By name. A metric that no run has, such as the slowdown of a size that never came, is absent.
    pub metrics: BTreeMap<String, Estimate>,
}

/// One metric over the seeds of a point.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Estimate {
    /// The runs that have it.
    pub runs: usize,
    /// Their mean.
    pub mean: f64,
    /// Half the width of its 95% interval by Student's t, given two runs or more.
    pub ci95: Option<f64>,
}

pub(super) const RUNS_CSV: Kind = Kind {
    name: "a table of a sweep's runs",
    recognizes: |head| first_line(head).contains("seed,deadlock,drops,"),
};
pub(super) const CSV: Kind = Kind {
    name: "the summary of a sweep",
    recognizes: |head| first_line(head).ends_with("metric,runs,mean,ci95"),
};
pub(super) const JSON: Kind = Kind {
    name: "the summary of a sweep",
    recognizes: |head| head.starts_with(b"{\n  \"version\": 1,\n  \"scenario\": "),
};

pub(super) type Metrics = BTreeMap<String, f64>;

pub(super) fn metrics(results: &Results) -> Metrics {
    let flows = results.flows;
    let all = results.slowdown;
    let mut metrics = vec![
        ("flows_completed", flows.completed as f64),
        ("flows_unfinished", flows.unfinished() as f64),
        ("retransmissions", flows.retransmissions as f64),
        ("moves", flows.moves as f64),
        ("reordered", flows.reordered as f64),
        ("drops", results.drops.values().sum::<u64>() as f64),
        ("deadlock", f64::from(u8::from(results.deadlock.is_some()))),
        ("goodput_bps", results.goodput()),
        ("pauses", results.pauses as f64),
        ("paused_ns", results.paused_ns as f64),
        ("peak_queue_bytes", results.peak_queue_bytes as f64),
        ("telemetry_share", results.telemetry_share()),
    ];
    if all.flows > 0 {
        metrics.extend([("fct_mean_ns", all.mean_fct_ns), ("fct_max_ns", all.max_fct_ns as f64)]);
        metrics.extend([
            ("slowdown_mean", all.mean),
            ("slowdown_p50", all.p50),
            ("slowdown_p99", all.p99),
        ]);
    }
    metrics.extend(results.window.map(|window| ("delivered_load", window.delivered_load)));
    metrics.extend(results.window.and_then(|window| Some(("offered_load", window.offered_load?))));
    if let Some(fairness) = results.window.and_then(|window| window.fairness) {
        metrics.push(("jain", fairness.jain));
        metrics.extend(fairness.max_min_distance.map(|distance| ("max_min_distance", distance)));
    }
    if let Some(delays) = results.queuing_delay {
        metrics.extend([
            ("queuing_p50_ns", delays.p50_ns as f64),
            ("queuing_p99_ns", delays.p99_ns as f64),
        ]);
    }
    let mut metrics: Metrics =
        metrics.into_iter().map(|(name, value)| (name.into(), value)).collect();
    for (collective, number) in results.collectives.iter().zip(1..) {
        metrics
            .extend(collective.mean_ns.map(|mean| (format!("collective_{number}_mean_ns"), mean)));
        metrics.extend(
            collective.end_ns.map(|end| (format!("collective_{number}_end_ns"), end as f64)),
        );
    }
    for bucket in &results.slowdown_by_size {
        let sizes = bucket.sizes().replace(" k", "k").replace(" M", "M").replace(' ', "_");
        metrics.insert(format!("slowdown_mean_{sizes}"), bucket.mean);
        metrics.insert(format!("slowdown_p99_{sizes}"), bucket.p99);
    }
    metrics
}

impl Estimate {
    /// Of one or more values.
    fn of(values: &[f64]) -> Self {
        let count = values.len() as f64;
        let mean = values.iter().sum::<f64>() / count;
        let variance =
            values.iter().map(|value| (value - mean) * (value - mean)).sum::<f64>() / (count - 1.0);
        // Rounded, so that the last bits of a machine's own logarithm do not show in the result.
        let t = StudentsT::new(0.0, 1.0, count - 1.0)
            .ok()
            .map(|t| (t.inverse_cdf(0.975) * 1e4).round() / 1e4);
        Self { runs: values.len(), mean, ci95: t.map(|t| t * (variance / count).sqrt()) }
    }
}

impl Summary {
    pub(super) fn new(plan: &Plan, runs: &[Metrics]) -> Self {
        let point = |(point, runs): (usize, &[Metrics])| {
            let values =
                runs.iter().flatten().map(|(name, &value)| (name.clone(), value)).into_group_map();
            Point {
                label: plan.label(point),
                settings: plan.identity(point * plan.seeds as usize).settings,
                metrics: values.into_iter().map(|(name, all)| (name, Estimate::of(&all))).collect(),
            }
        };
        let points = runs.chunks(plan.seeds as usize).enumerate().map(point).collect();
        Self { version: 1, scenario: plan.name.clone(), seeds: plan.seeds, points }
    }

    /// The text of `summary.json`.
    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).expect("a summary has only strings as keys") + "\n"
    }

    /// A row for each point and metric.
    pub(super) fn to_csv(&self) -> String {
        let keys = self.points.first().into_iter().flat_map(|point| point.settings.keys().cloned());
        let header = keys.chain(["metric", "runs", "mean", "ci95"].map(String::from)).collect();
        let rows = self.points.iter().flat_map(|point| {
            point.metrics.iter().map(|(name, estimate)| {
                let ci95 = cell(estimate.ci95.as_ref());
                let figures =
                    [name.clone(), estimate.runs.to_string(), estimate.mean.to_string(), ci95];
                point.settings.values().cloned().chain(figures).collect()
            })
        });
        csv_text(header, rows)
    }
}

/// A row for each run.
pub(super) fn runs_csv(plan: &Plan, runs: &[Metrics]) -> String {
    let names: std::collections::BTreeSet<_> = runs.iter().flat_map(Metrics::keys).collect();
    let keys = plan.axes.iter().map(|axis| axis.key.clone());
    let header = keys.chain(["seed".to_owned()]).chain(names.iter().copied().cloned()).collect();
    let rows = runs.iter().enumerate().map(|(run, metrics)| {
        let (point, seed) = plan.point_and_seed(run);
        let settings = plan.settings(point).into_iter().map(|(_, value)| value.to_owned());
        let figures = names.iter().map(|&name| cell(metrics.get(name)));
        settings.chain([seed.to_string()]).chain(figures).collect()
    });
    csv_text(header, rows)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_interval_is_students() {
        // The deviation is √2.5, and t is 2.7764 with four degrees of freedom.
        let estimate = Estimate::of(&[1.0, 2.0, 3.0, 4.0, 5.0]);
        assert_eq!(estimate.mean, 3.0);
        assert!((estimate.ci95.unwrap() - 1.9632).abs() < 1e-4, "{estimate:?}");
        assert_eq!(Estimate::of(&[1.0]).ci95, None);
    }
}
