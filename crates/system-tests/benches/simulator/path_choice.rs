//! Path choice against ECMP and PLB on an uneven fabric, all under the `falcon` controller.

use falcon_report::{Chart, Unit};
use falcon_testkit::reference_file;

use crate::figures::{Target, median, percentile};
use crate::plots::save;
use crate::trials::{Run, figure, over_seeds, ratio};

const SEEDS: u64 = 5;

/// Linux's rounds first, then the best of a wider search. The best of these in each case is the baseline.
const PLB: [&str; 4] = [
    "{ rounds = 12, delay = 0.1 }",
    "{ rounds = 3, delay = 0.25 }",
    "{ rounds = 3, delay = 0.25, pauses = true }",
    "{ rounds = 2, delay = 0.25, pauses = true }",
];

/// The hosts of all four, which probe more often than a daemon may.
const IN_A_NIC: [(&str, &str); 6] = [
    ("first_windows_first", "true"),
    ("synchronized_clocks", "true"),
    ("unlimited_probes", "true"),
    ("without_checks", "true"),
    ("pacing_slack", "0s"),
    ("initial_window_bdp", "0.5"),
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

fn compare(case: &str, fabric: &str, traffic: &str, has_targets: bool) {
    let text = format!("{fabric}\ntransport.cc = 'falcon'\npoisson = [{{ {traffic} }}]");
    let under =
        |settings: &[(&str, &str)]| over_seeds(&text, SEEDS, &[&IN_A_NIC, settings].concat());
    let (ecmp, falcon) = (under(&[]), under(&[("path_choice", "falcon")]));
    let plb = PLB.map(|plb| (plb, under(&[("path_choice", "plb"), ("plb", plb)])));
    let typical = |runs: &[Run]| median(runs.iter().map(p99));
    let (tuning, tuned) =
        plb.iter().min_by(|a, b| typical(&a.1).total_cmp(&typical(&b.1))).unwrap();

    println!(" {case}, where PLB does best with {tuning}");
    let all = [
        ("ECMP", &ecmp),
        ("PLB as in Linux", &plb[0].1),
        ("PLB, tuned", tuned),
        ("Path choice", &falcon),
    ];
    for (who, runs) in all {
        figure(&format!("{who}: p99 completion time"), runs, p99, "ms", Target::None);
        let reordered = |run: &Run| run.results.flows.reordered as f64;
        figure(&format!("{who}: reordered packets"), runs, reordered, "", Target::None);
    }
    let target = if has_targets { Target::AtMost(0.75) } else { Target::None };
    ratio("p99 over ECMP's", [&falcon, &ecmp], p99, target);
    ratio("p99 over the tuned PLB's", [&falcon, tuned], p99, target);
    if has_targets {
        let hpcc = under(&[("cc", "hpcc")]);
        ratio("telemetry, over HPCC's", [&falcon, &hpcc], Run::telemetry, Target::AtMost(1.0));
        let lines = all.map(|(who, runs)| {
            let times: Vec<_> = runs.iter().flat_map(times).collect();
            let point = |percent| (percent as f64, percentile(times.clone(), percent));
            (who.to_owned(), (88..100).map(point).collect())
        });
        let axes = [("Percentile of flows", Unit::Count), ("Completion time", Unit::Nanoseconds)];
        let chart = Chart::new(case, axes, lines);
        save(&chart.file_stem(), &chart);
    }
}

/// In nanoseconds.
fn times(run: &Run) -> impl Iterator<Item = f64> {
    assert_eq!(run.results.flows.completed, run.results.flows.started);
    run.flows.iter().map(|flow| flow.time.as_nanos() as f64)
}

/// In milliseconds.
fn p99(run: &Run) -> f64 {
    percentile(times(run).collect(), 99) / 1e6
}
