//! The `falcon` controller in the simulator: against the baselines, and under each signal. Hosts have
//! their defaults, and all schemes the same first window.

use std::ops::Range;

use falcon_report::{Chart, Unit};
use falcon_sim::observer::Completion;
use falcon_testkit::reference_file;
use rayon::prelude::*;

use crate::figures::{Target, percentile};
use crate::plots::save;
use crate::trials::{Run, figure, over_seeds, ratio, simulate};

const SEEDS: u64 = 3;
/// The manager's, which is ten packets.
const FIRST_WINDOW: (&str, &str) = ("initial_window", "10KB");
const BASELINES: [&str; 4] = ["hpcc", "dctcp", "dcqcn", "timely"];
/// Flows arrive for 8 ms, and those that start in this span count.
const STEADY: Range<u64> = 3_000_000..6_000_000;

fn under(text: &str, seeds: u64, cc: &str) -> Vec<Run> {
    over_seeds(text, seeds, &[("cc", cc), FIRST_WINDOW])
}

pub(crate) fn fat_tree() {
    let paths = ["fat.txt", "WebSearch_distribution.txt"];
    let [Some(topology), Some(sizes)] =
        paths.map(|path| reference_file(&format!("workloads/{path}")))
    else {
        return;
    };
    let slowdowns = |run: &Run, sizes: Range<u64>| -> Vec<f64> {
        let counts = |flow: &&Completion| {
            sizes.contains(&flow.size) && STEADY.contains(&flow.start.as_nanos())
        };
        run.flows.iter().filter(counts).map(|flow| flow.slowdown()).collect()
    };
    let short = |run: &Run| percentile(slowdowns(run, 0..100_000), 99);
    let long = |run: &Run| mean(&slowdowns(run, 1_000_000..u64::MAX));
    let delivered = |run: &Run| {
        let series = &run.results.series;
        let [from, to] = [STEADY.start, STEADY.end].map(|at| (at / series.interval_ns) as usize);
        100.0 * mean(&series.goodput[from..to]) / (run.results.hosts as f64 * 100e9)
    };
    let hosts = [
        ("HPCC", [("cc", "hpcc"), FIRST_WINDOW]),
        ("FALCON", [("cc", "falcon"), FIRST_WINDOW]),
        ("FALCON, unlimited probes", [("cc", "falcon"), ("unlimited_probes", "true")]),
    ];
    for load in [0.3, 0.5, 0.8] {
        let text = format!(
            "topology.file = {topology:?}\npoisson = [{{ load = {load}, sizes = {sizes:?}, until = '8ms' }}]"
        );
        println!(" WebSearch at {load}");
        let all: Vec<_> =
            hosts.par_iter().map(|(_, settings)| vec![simulate(&text, 1, settings)]).collect();
        for ((who, _), runs) in hosts.iter().zip(&all) {
            figure(&format!("{who}: p99 slowdown under 100 KB"), runs, short, "", Target::None);
            figure(&format!("{who}: mean slowdown over 1 MB"), runs, long, "", Target::None);
            figure(&format!("{who}: delivered load"), runs, delivered, "%", Target::None);
        }
        ratio("that p99, over HPCC's", [&all[1], &all[0]], short, Target::AtMost(0.8));
        ratio("that mean, over HPCC's", [&all[1], &all[0]], long, Target::AtMost(1.0));
    }
}

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

/// Incasts and an all-reduce against the quickest baseline, and a parking lot against max-min fairness.
pub(crate) fn fabrics() {
    let incast = |senders| {
        let topology = "topology = { leaf_spine = { leaves = 32, spines = 8, hosts_per_leaf = 32 }, fabric_rate = '400Gbit' }";
        let text =
            format!("{topology}\nincast = [{{ to = 'h0', senders = {senders}, size = '200KB' }}]");
        (format!("incast of {senders}"), text)
    };
    let ring = "topology = { leaf_spine = { leaves = 4, spines = 2, hosts_per_leaf = 4 }, fabric_rate = '400Gbit' }
        all_reduce = [{ hosts = 'h0..h15', size = '16MB' }]";
    let end = |run: &Run| run.results.end_ns as f64 / 1e3;
    for (case, text) in [16, 64, 250, 1000]
        .map(incast)
        .into_iter()
        .chain([("all-reduce".to_owned(), ring.to_owned())])
    {
        let baselines = BASELINES.map(|cc| (cc, under(&text, 1, cc)));
        let (name, best) =
            baselines.iter().min_by(|a, b| end(&a.1[0]).total_cmp(&end(&b.1[0]))).unwrap();
        let falcon = under(&text, 1, "falcon");
        for (who, runs) in [("FALCON", &falcon), (name, best)] {
            figure(&format!("{case}, {who}: time"), runs, end, "us", Target::None);
            let peak = |run: &Run| run.results.peak_queue_bytes as f64 / 1e3;
            figure(&format!("{case}, {who}: peak queue"), runs, peak, "kB", Target::None);
        }
        ratio(&format!("{case}: their times' ratio"), [&falcon, best], end, Target::AtMost(1.02));
    }
    let parking_lot =
        "duration = '20ms'\ntopology.parking_lot = { switches = 5, hosts_per_switch = 3 }
        flow = [{ from = 'h0, h1, h4, h7, h10', to = 'h12, h5, h8, h11, h14' }]";
    let furthest = |run: &Run| {
        let rates = run
            .results
            .series
            .flow_rates
            .iter()
            .map(|flow| mean(&flow.values[flow.values.len() / 2..]));
        100.0 * rates.map(|rate| (rate * 1.048 / 50e9 - 1.0).abs()).fold(0.0, f64::max)
    };
    figure(
        "parking lot: furthest from max-min",
        &under(parking_lot, 1, "falcon"),
        furthest,
        "%",
        Target::AtMost(10.0),
    );
}

pub(crate) fn two_sites() {
    let text = "duration = '4s'
        topology.two_sites = { leaves = 1, spines = 1, hosts_per_leaf = 4, wan_delay = '20ms', wan_rate = '2Gbit', wan_links = 1 }
        topology.rate = '10Gbit'
        switch = { flow_control = 'none', limit = '20MB' }
        transport = { cc = 'falcon', payload = '4000B', min_timeout = '200ms' }
        flow = [{ from = 'h0..h1', to = 'h4..h5' }]
        on_off = [{ from = 'h2', to = 'h6', rate = '1Gbit', on = '250ms', off = '250ms', random = true }]
        output = { watch = ['gateway0:gateway1'], sample = '2ms' }";
    fn settled(values: &[f64]) -> Vec<f64> {
        values[values.len() / 4..].to_vec()
    }
    let depths = |run: &Run| settled(&run.results.series.port_queue_bytes[0].values);
    let p99 = |run: &Run| percentile(depths(run), 99) / 1e3;
    let goodput = |run: &Run| mean(&settled(&run.results.series.goodput)) / 1e9;
    let [falcon, echo, switch] =
        SIGNALS.map(|signal| over_seeds(text, SEEDS, &[("signal", signal)]));
    let all = [("FALCON", &falcon), ("echoed", &echo), ("switch-made", &switch)];
    for (who, runs) in all {
        figure(&format!("{who}: p99 queue"), runs, p99, "kB", Target::None);
        figure(&format!("{who}: goodput"), runs, goodput, "Gb/s", Target::None);
        figure(&format!("{who}: telemetry"), runs, Run::telemetry, "%", Target::None);
    }
    plot_queues("two-sites", "Two sites 20 ms apart", &all);
}

pub(crate) fn overload() {
    let Some(sizes) = reference_file("workloads/FbHdp_distribution.txt") else { return };
    let text = format!(
        "duration = '10ms'\n{FABRIC}\nswitch.buffer = '1MiB'
        poisson = [{{ from = 'h8..h31', to = 'h0..h3', load = 0.2, sizes = {sizes:?} }}]"
    );
    let [with, dcqcn, hpcc] = ["falcon", "dcqcn", "hpcc"].map(|cc| under(&text, 5, cc));
    let paused = |run: &Run| run.results.paused_ns as f64 / 1e6;
    let all = [("FALCON", &with), ("DCQCN", &dcqcn), ("HPCC", &hpcc)];
    for (who, runs) in all {
        figure(&format!("{who}: pause time of all ports"), runs, paused, "ms", Target::None);
        figure(
            &format!("{who}: goodput"),
            runs,
            |run| run.results.goodput() / 1e9,
            "Gb/s",
            Target::None,
        );
    }
    ratio("pause time over DCQCN's", [&with, &dcqcn], paused, Target::AtMost(0.1));
    ratio("telemetry, over HPCC's", [&with, &hpcc], Run::telemetry, Target::AtMost(1.0));
    let lines = all.map(|(who, runs)| line(who, &runs[0], &runs[0].results.series.paused_queues));
    let axes = [TIME, ("Paused queues", Unit::Number)];
    save("overload", &Chart::new("Sustained overload", axes, lines));
}

fn plot_queues(name: &str, title: &str, all: &[(&str, &Vec<Run>)]) {
    let lines = all
        .iter()
        .map(|(who, runs)| line(who, &runs[0], &runs[0].results.series.port_queue_bytes[0].values));
    save(name, &Chart::new(title, [TIME, ("Queue", Unit::Bytes)], lines));
}

/// The greatest value of each of some two hundred steps.
fn line(name: &str, run: &Run, values: &[f64]) -> (String, Vec<(f64, f64)>) {
    let step = values.len().div_ceil(200).max(1);
    let span = (step as u64 * run.results.series.interval_ns) as f64;
    let greatest = values.chunks(step).map(|chunk| chunk.iter().copied().fold(0.0, f64::max));
    (name.to_owned(), (0..).map(|index| f64::from(index) * span).zip(greatest).collect())
}

const SIGNALS: [&str; 3] = ["falcon", "echo", "switch"];
const TIME: (&str, Unit) = ("Time", Unit::Nanoseconds);
const FABRIC: &str = "topology.leaf_spine = { leaves = 4, spines = 2, hosts_per_leaf = 8 }
    topology.fabric_rate = '400Gbit'
    transport.cc = 'falcon'";
