//! The charts of simulations. Runs that are compared keep their colours from chart to chart.

use falcon_report::{Axis, Chart, Line, Unit};
use itertools::Itertools;

use super::Run;
use crate::Results;
use crate::results::{self, Bucket, Series, Staleness};

pub(super) fn all(runs: &[Run]) -> Vec<Chart> {
    let mut charts = vec![
        slowdown(runs, "Mean slowdown by flow size", |bucket| bucket.mean),
        slowdown(runs, "99th percentile slowdown by flow size", |bucket| bucket.p99),
        DEEPEST.of_runs(runs, |series| &series.deepest_queue_bytes),
        GOODPUT.of_runs(runs, |series| &series.goodput),
        PAUSES.of_runs(runs, |series| &series.paused_queues),
        staleness(runs),
    ];
    charts.extend(PORT_QUEUE.of_ports(runs, |series| &series.port_queue_bytes));
    charts.extend(PORT_RATE.of_ports(runs, |series| &series.port_rates));
    if let [run] = runs {
        charts.push(FLOWS.chart("", each_line(run, &run.results.series.flow_rates)));
    }
    charts.retain(|chart| chart.lines.iter().any(|line| !line.points.is_empty()));
    charts
}

fn slowdown(runs: &[Run], title: &str, of: fn(&Bucket) -> f64) -> Chart {
    let point = |bucket: &Bucket| (bucket.mean_bytes, of(bucket));
    Chart {
        title: title.to_owned(),
        caption: "A flow's completion time over what it would take alone, without telemetry.",
        x: Axis { name: "Flow size", unit: Unit::Bytes, is_log: true },
        y: Axis { name: "Slowdown", unit: Unit::Number, is_log: true },
        lines: each_run(runs, |results| results.slowdown_by_fine_size.iter().map(point).collect()),
    }
}

fn staleness(runs: &[Run]) -> Chart {
    let points = |results: &Results, of: fn(&Staleness) -> f64| -> Vec<_> {
        results.staleness.iter().map(|hop| (hop.hop.into(), of(hop))).collect()
    };
    let mut lines = each_run(runs, |results| points(results, |hop| hop.mean_ns));
    for run in runs {
        let points = points(&run.results, |hop| hop.bound_ns);
        if !points.is_empty() && !lines.iter().any(|line| line.is_bound && line.points == points) {
            let is_first = lines.len() == runs.len();
            let name =
                if is_first { "lower bound".to_owned() } else { format!("bound of {}", run.label) };
            lines.push(Line { name, points, is_bound: true });
        }
    }
    Chart {
        title: "Staleness by hop".to_owned(),
        caption: "The mean age of a switch's readings at the sender. The bound is the delay of the links between the two.",
        x: Axis { name: "Switch, counted from the sender", unit: Unit::Count, is_log: false },
        y: Axis { name: "Age", unit: Unit::Nanoseconds, is_log: true },
        lines,
    }
}

/// A chart over time: its title, its caption and its vertical axis.
struct Timeline(&'static str, &'static str, Axis);

impl Timeline {
    fn of_runs(&self, runs: &[Run], of: fn(&Series) -> &Vec<f64>) -> Chart {
        self.chart("", each_run(runs, |results| timed(results, of(&results.series))))
    }

    /// One run has all its watched ports in a chart, and several have a chart for each port.
    fn of_ports(&self, runs: &[Run], of: fn(&Series) -> &Vec<results::Line>) -> Vec<Chart> {
        if let [run] = runs {
            return vec![self.chart("watched ports", each_line(run, of(&run.results.series)))];
        }
        let names = runs.iter().flat_map(|run| of(&run.results.series)).map(|line| &line.name);
        let points = |results: &Results, name: &str| {
            let line = of(&results.series).iter().find(|line| line.name == name);
            line.map(|line| timed(results, &line.values)).unwrap_or_default()
        };
        let chart = |name: &String| self.chart(name, each_run(runs, |run| points(run, name)));
        names.sorted().dedup().map(chart).collect()
    }

    /// `ports` ends the title.
    fn chart(&self, ports: &str, mut lines: Vec<Line>) -> Chart {
        let Self(title, caption, y) = *self;
        if y.unit != Unit::Bytes {
            lines.iter_mut().for_each(smooth);
        }
        Chart { title: format!("{title}{ports}"), caption, x: TIME, y, lines }
    }
}

/// Over a short interval a rate is mostly the noise of single packets.
fn smooth(line: &mut Line) {
    let mean = |points: &[(f64, f64)]| {
        let sum: f64 = points.iter().map(|point| point.1).sum();
        (points[points.len() - 1].0, sum / points.len() as f64)
    };
    line.points =
        line.points.chunks(line.points.len().div_ceil(RATE_POINTS).max(1)).map(mean).collect();
}

fn each_run(runs: &[Run], points: impl Fn(&Results) -> Vec<(f64, f64)>) -> Vec<Line> {
    runs.iter().map(|run| Line::new(&run.label, points(&run.results))).collect()
}

fn each_line(run: &Run, lines: &[results::Line]) -> Vec<Line> {
    lines.iter().map(|line| Line::new(&line.name, timed(&run.results, &line.values))).collect()
}

fn timed(results: &Results, values: &[f64]) -> Vec<(f64, f64)> {
    let interval = results.series.interval_ns as f64;
    values.iter().zip(1..).map(|(&value, sample)| (f64::from(sample) * interval, value)).collect()
}

const DEEPEST: Timeline =
    Timeline("Deepest queue", "The most that waited for any one switch port.", QUEUE);
const GOODPUT: Timeline =
    Timeline("Goodput", "The payload that all reliable flows delivered in order.", RATE);
const PAUSES: Timeline = Timeline(
    "Pauses",
    "The queues that flow control stopped. One at half its rate counts half.",
    PAUSED,
);
const PORT_QUEUE: Timeline =
    Timeline("Queue of ", "What waited for the port, over all classes.", QUEUE);
const PORT_RATE: Timeline = Timeline("Rate of ", "What the port sent, in whole frames.", RATE);
const FLOWS: Timeline = Timeline(
    "Goodput of single flows",
    "Those that are watched, or else up to eight of 1 MB or more.",
    RATE,
);

const TIME: Axis =
    Axis { name: "Time since the first flow", unit: Unit::Nanoseconds, is_log: false };
const QUEUE: Axis = Axis { name: "Queue", unit: Unit::Bytes, is_log: false };
const RATE: Axis = Axis { name: "Rate", unit: Unit::BitsPerSec, is_log: false };
const PAUSED: Axis = Axis { name: "Paused queues", unit: Unit::Number, is_log: false };
const RATE_POINTS: usize = 128;
