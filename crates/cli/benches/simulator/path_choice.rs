//! Path choice against ECMP and PLB on an uneven fabric, all under the `falcon` controller.
//!
//! `PLOTS` or `FALCON_PLOTS` names a directory for the plots, from the repository's root.

use std::path::Path;
use std::{env, fs};

use falcon_config::{File, Override};
use falcon_report::{Chart, Unit};
use falcon_sim::observer::Completion;
use falcon_sim::{Observer, Results, Scenario, Schemes};
use falcon_testkit::reference_file;
use rayon::prelude::*;

use crate::figures::{Target, percentile, report};

const SEEDS: u64 = 5;

/// Linux's rounds first, then the best of a wider search. The best of these in each case is the baseline.
const PLB: [&str; 4] = [
    "{ rounds = 12, delay = 0.1 }",
    "{ rounds = 3, delay = 0.25 }",
    "{ rounds = 3, delay = 0.25, pauses = true }",
    "{ rounds = 2, delay = 0.25, pauses = true }",
];

const SLOW: &str = "
    topology.leaf_spine = { leaves = 2, spines = 8, hosts_per_leaf = 16 }
    topology.link = [{ between = ['leaf0', 'spine0'], rate = '25Gbit' }]";
/// Routing avoids the link, but the first leaf still sends that spine a quarter of its flows.
const FAILED: &str = "
    topology.leaf_spine = { leaves = 2, spines = 4, hosts_per_leaf = 16, parallel_links = 2 }
    failure = [{ link = 'spine0:leaf1', at = '0s' }]";
const FULL_BISECTION: &str = "
    topology.leaf_spine = { leaves = 4, spines = 4, hosts_per_leaf = 4 }
    topology.link = [{ between = ['leaf0', 'spine0'], rate = '25Gbit' }]";
/// Sixteen hosts share eight links, so this is 70% of the fabric.
const ACROSS: &str = "from = 'h0..h15', to = 'h16..h31', load = 0.35";
const SHORT: &str =
    "sizes = [['500B', 0], ['8KB', 30], ['60KB', 65], ['400KB', 85], ['2MB', 96], ['8MB', 100]]";

pub(crate) fn run() {
    if let Some(sizes) = reference_file("workloads/WebSearch_distribution.txt") {
        let traffic = format!("{ACROSS}, sizes = {sizes:?}, until = '25ms'");
        compare("One slow link", SLOW, &traffic, true);
        compare("One failed link", FAILED, &traffic, true);
    }
    compare("Short flows", SLOW, &format!("{ACROSS}, {SHORT}, until = '10ms'"), false);
    compare(
        "Full bisection",
        FULL_BISECTION,
        &format!("load = 0.7, {SHORT}, until = '5ms'"),
        false,
    );
}

/// One run, with its flows' completion times in nanoseconds.
struct Run {
    results: Results,
    times: Vec<f64>,
}

struct Times(Vec<f64>);

impl Observer for Times {
    fn on_flow(&mut self, flow: &Completion) {
        self.0.push(flow.time.as_nanos() as f64);
    }
}

fn compare(case: &str, fabric: &str, traffic: &str, has_targets: bool) {
    let text = format!("{fabric}\ntransport.cc = 'falcon'\npoisson = [{{ {traffic} }}]");
    let over_seeds = |settings: &[(&str, &str)]| -> Vec<Run> {
        (1..=SEEDS).into_par_iter().map(|seed| simulate(&text, seed, settings)).collect()
    };
    let (ecmp, falcon) = (over_seeds(&[]), over_seeds(&[("path_choice", "falcon")]));
    let plb = PLB.map(|plb| (plb, over_seeds(&[("path_choice", "plb"), ("plb", plb)])));
    let (_, tuned) = plb.iter().min_by(|a, b| mean(&a.1, p99).total_cmp(&mean(&b.1, p99))).unwrap();

    println!(" {case}: means of {SEEDS} seeds, with the least and the greatest");
    let figure = |what: &str, values: Vec<f64>, unit, target| {
        let [least, most] = [0, 100].map(|percent| percentile(values.clone(), percent));
        let mean = values.iter().sum::<f64>() / values.len() as f64;
        report(&format!("{what} ({least:.1} to {most:.1})"), mean, unit, target);
    };
    let each = |runs: &[Run], of: fn(&Run) -> f64| runs.iter().map(of).collect::<Vec<_>>();
    figure("p99 under ECMP", each(&ecmp, p99), "ms", Target::None);
    for (settings, runs) in &plb {
        figure(&format!("p99 under PLB {settings}"), each(runs, p99), "ms", Target::None);
    }
    figure("p99 under path choice", each(&falcon, p99), "ms", Target::None);
    for (name, runs) in [("ECMP", &ecmp), ("the best PLB", tuned)] {
        let gains =
            falcon.iter().zip(runs).map(|(ours, theirs)| 100.0 * (1.0 - p99(ours) / p99(theirs)));
        let target = if has_targets { Target::AtLeast(25.0) } else { Target::None };
        figure(&format!("below {name} by"), gains.collect(), "%", target);
    }
    for (name, runs) in [("the best PLB", tuned), ("path choice", &falcon)] {
        let [moves, reordered] = [
            each(runs, |run| run.results.flows.moves as f64),
            each(runs, |run| run.results.flows.reordered as f64),
        ];
        figure(&format!("moves under {name}"), moves, "", Target::None);
        figure(&format!("reordered packets under {name}"), reordered, "", Target::None);
    }
    if has_targets {
        let hpcc = telemetry(&simulate(&text, 1, &[("cc", "hpcc")]));
        let target = Target::AtMost((100.0 * hpcc).floor() / 100.0);
        figure("telemetry under ECMP", each(&ecmp, telemetry), "%", Target::None);
        figure("telemetry with path choice, to HPCC's", each(&falcon, telemetry), "%", target);
        plot(case, [("ECMP", &ecmp), ("PLB, tuned", tuned), ("Path choice", &falcon)]);
    }
}

fn simulate(text: &str, seed: u64, transport: &[(&str, &str)]) -> Run {
    let set = |file: File, (key, value): &(&str, &str)| {
        file.with(Override::new(&format!("transport.{key}"), value, *key))
    };
    let file = transport.iter().fold(File::new("case", &format!("seed = {seed}\n{text}")), set);
    let mut times = Times(Vec::new());
    let scenario = Scenario::parse(&file, Path::new("."), &Schemes::default()).unwrap();
    let results = scenario.run(&mut times).unwrap();
    assert_eq!(results.flows.completed, results.flows.started);
    Run { results, times: times.0 }
}

/// In milliseconds.
fn p99(run: &Run) -> f64 {
    percentile(run.times.clone(), 99) / 1e6
}

fn telemetry(run: &Run) -> f64 {
    100.0 * run.results.telemetry_share()
}

fn mean(runs: &[Run], of: fn(&Run) -> f64) -> f64 {
    runs.iter().map(of).sum::<f64>() / runs.len() as f64
}

fn plot(case: &str, lines: [(&str, &Vec<Run>); 3]) {
    let Some(directory) = env::var_os("PLOTS").or_else(|| env::var_os("FALCON_PLOTS")) else { return };
    let lines = lines.map(|(name, runs)| {
        let times: Vec<_> = runs.iter().flat_map(|run| run.times.iter().copied()).collect();
        let point = |percent| (percent as f64, percentile(times.clone(), percent));
        (name.to_owned(), (88..100).map(point).collect())
    });
    let axes = [("Percentile of flows", Unit::Count), ("Completion time", Unit::Nanoseconds)];
    let chart = Chart::new(case, axes, lines);
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(directory);
    fs::create_dir_all(&directory).expect("PLOTS must name a directory");
    fs::write(directory.join(format!("path-choice-{}.svg", chart.file_stem())), chart.svg())
        .unwrap();
}
