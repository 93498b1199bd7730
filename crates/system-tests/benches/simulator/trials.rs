//! Runs a scenario within the benchmark, and states its figures over seeds.

use std::path::Path;

use falcon_config::{File, Override};
use falcon_sim::observer::Completion;
use falcon_sim::{Observer, Results, Scenario, Schemes};
use rayon::prelude::*;

use crate::figures::{Target, report_spread};

pub(crate) struct Run {
    pub(crate) results: Results,
    pub(crate) flows: Vec<Completion>,
}

impl Run {
    /// In percent of all bytes on the links.
    pub(crate) fn telemetry(&self) -> f64 {
        100.0 * self.results.telemetry_share()
    }
}

struct Flows(Vec<Completion>);

impl Observer for Flows {
    fn on_flow(&mut self, flow: &Completion) {
        self.0.push(*flow);
    }
}

/// `transport` sets keys of that table.
pub(crate) fn simulate(text: &str, seed: u64, transport: &[(&str, &str)]) -> Run {
    let set = |file: File, (key, value): &(&str, &str)| {
        file.with(Override::new(&format!("transport.{key}"), value, *key))
    };
    let file = transport.iter().fold(File::new("case", &format!("seed = {seed}\n{text}")), set);
    let mut flows = Flows(Vec::new());
    let scenario = Scenario::parse(&file, Path::new("."), &Schemes::default()).unwrap();
    let results = scenario.run(&mut flows).unwrap();
    assert!(results.flows.failed == 0 && results.deadlock.is_none());
    Run { results, flows: flows.0 }
}

pub(crate) fn over_seeds(text: &str, seeds: u64, transport: &[(&str, &str)]) -> Vec<Run> {
    (1..=seeds).into_par_iter().map(|seed| simulate(text, seed, transport)).collect()
}

pub(crate) fn figure(
    what: &str,
    runs: &[Run],
    of: impl Fn(&Run) -> f64,
    unit: &str,
    target: Target,
) {
    report_spread(what, &runs.iter().map(of).collect::<Vec<_>>(), unit, target);
}

/// Seed by seed.
pub(crate) fn ratio(
    what: &str,
    [ours, theirs]: [&[Run]; 2],
    of: impl Fn(&Run) -> f64,
    target: Target,
) {
    let ratios: Vec<_> =
        ours.iter().zip(theirs).map(|(ours, theirs)| of(ours) / of(theirs)).collect();
    report_spread(what, &ratios, "x", target);
}
