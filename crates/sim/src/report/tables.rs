//! The figures of simulations, as tables.

use falcon_report::{Table, Unit};
use itertools::chain;

use super::Run;
use crate::Results;
use crate::sweep::{Estimate, Point, Summary};

/// Its heading, and how a run's cell is written.
type Column<'a> = (&'a str, &'a dyn Fn(&Results) -> String);

/// A row for each run.
pub fn overview(runs: &[Run]) -> Table {
    let fct = |run: &Results, nanos| match run.slowdown.flows {
        0 => "-".to_owned(),
        _ => Unit::Nanoseconds.show(nanos),
    };
    let columns: [Column<'_>; 9] = [
        ("Mean FCT", &|run| fct(run, run.slowdown.mean_fct_ns)),
        ("Max FCT", &|run| fct(run, run.slowdown.max_fct_ns as f64)),
        ("Goodput", &|run| Unit::BitsPerSec.show(run.goodput())),
        ("Peak queue", &|run| Unit::Bytes.show(run.peak_queue_bytes as f64)),
        ("Pauses", &|run| run.pauses.to_string()),
        ("Paused", &|run| Unit::Nanoseconds.show(run.paused_ns as f64)),
        ("Drops", &|run| run.drops.values().sum::<u64>().to_string()),
        ("Telemetry", &|run| format!("{:.1}%", 100.0 * run.telemetry_share())),
        ("Unfinished", &|run| run.flows.unfinished().to_string()),
    ];
    // Times count only completed flows, so a run that leaves its long ones undone looks fast.
    let has_unfinished = runs.iter().any(|run| run.results.flows.unfinished() > 0);
    let columns = &columns[..columns.len() - usize::from(!has_unfinished)];
    let row = |run: &Run| {
        chain([run.label.clone()], columns.iter().map(|(_, cell)| cell(&run.results))).collect()
    };
    let header = chain(["Run"], columns.iter().map(|column| column.0));
    Table::new("Overview", header).with_rows(runs.iter().map(row))
}

/// A row for each range of sizes in each run.
pub fn by_size(runs: &[Run]) -> Table {
    let rows = runs.iter().flat_map(|run| {
        let buckets = &run.results.slowdown_by_size;
        chain(buckets, (buckets.len() > 1).then_some(&run.results.slowdown)).map(move |bucket| {
            let figures = [bucket.mean, bucket.p50, bucket.p95, bucket.p99]
                .map(|value| format!("{value:.2}"));
            row(runs, run, bucket.sizes(), bucket.flows, &figures)
        })
    });
    Table::new("Completion time over the ideal", ["Slowdown", "Flows", "Mean", "p50", "p95", "p99"])
        .with_rows(rows)
}

/// A row for each collective in each run.
pub fn collectives(runs: &[Run]) -> Table {
    let rows = runs.iter().flat_map(|run| {
        run.results.collectives.iter().map(move |it| {
            let times = [it.mean_ns, it.max_ns.map(|ns| ns as f64), it.end_ns.map(|ns| ns as f64)]
                .map(|nanos| nanos.map_or("-".to_owned(), |nanos| Unit::Nanoseconds.show(nanos)));
            row(runs, run, it.name.clone(), it.completed, &times)
        })
    });
    Table::new("Completion time of collectives", ["Collective", "Rounds", "Mean", "Worst", "End"])
        .with_rows(rows)
}

/// A row for each hop in each run that had readings.
pub fn staleness(runs: &[Run]) -> Table {
    let rows = runs.iter().flat_map(|run| {
        run.results.staleness.iter().map(move |hop| {
            let ages = [hop.mean_ns, hop.max_ns as f64, hop.bound_ns]
                .map(|nanos| Unit::Nanoseconds.show(nanos));
            row(runs, run, format!("hop {}", hop.hop), hop.readings, &ages)
        })
    });
    Table::new("Age of readings at the sender", ["Staleness", "Readings", "Mean", "Worst", "Bound"])
        .with_rows(rows)
}

/// A row for each point of a sweep.
pub fn estimates(summary: &Summary) -> Table {
    let columns = [
        ("Slowdown", "slowdown_mean", Unit::Number),
        ("p99", "slowdown_p99", Unit::Number),
        ("Mean FCT", "fct_mean_ns", Unit::Nanoseconds),
        ("First collective", "collective_1_mean_ns", Unit::Nanoseconds),
        ("Goodput", "goodput_bps", Unit::BitsPerSec),
        ("Peak queue", "peak_queue_bytes", Unit::Bytes),
        ("Pauses", "pauses", Unit::Count),
        ("Drops", "drops", Unit::Count),
        ("Unfinished", "flows_unfinished", Unit::Count),
        ("Deadlocks", "deadlock", Unit::Number),
    ];
    let is_told = |metric: &str| {
        summary.points.iter().filter_map(|point| point.metrics.get(metric)).any(|of| of.mean > 0.0)
    };
    let columns: Vec<_> = columns.into_iter().filter(|(_, metric, _)| is_told(metric)).collect();
    let cell = |point: &Point, metric: &str, unit: Unit| {
        let show = |value: f64| match unit {
            Unit::Number => format!("{value:.2}"),
            Unit::Count => format!("{value:.0}"),
            _ => unit.show(value),
        };
        match point.metrics.get(metric) {
            Some(&Estimate { mean, ci95: Some(half), .. }) => {
                format!("{} ± {}", show(mean), show(half))
            }
            estimate => estimate.map_or("-".to_owned(), |estimate| show(estimate.mean)),
        }
    };
    let header = ["Point"].into_iter().chain(columns.iter().map(|column| column.0));
    Table::new("Means over seeds", header).with_rows(summary.points.iter().map(|point| {
        let cells = columns.iter().map(|&(_, metric, unit)| cell(point, metric, unit));
        [point.label.clone()].into_iter().chain(cells).collect()
    }))
}

/// The row of a part of a run, with a count and then its figures.
fn row(runs: &[Run], run: &Run, part: String, count: u64, figures: &[String]) -> Vec<String> {
    let name = if runs.len() > 1 { format!("{}: {part}", run.label) } else { part };
    [&[name, count.to_string()], figures].concat()
}
