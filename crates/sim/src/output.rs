//! Writing results.

mod files;
pub(crate) mod kinds;

use falcon_config::csv_cell;
pub use falcon_output::Error;
use falcon_proto::{HopReport, PathReport, Root};
use itertools::chain;

pub use self::files::Files;
pub use self::kinds::SERIES;
use crate::Results;

/// A run's series as CSV, with a row for each instant.
pub fn series_csv(results: &Results) -> String {
    let columns = series_columns(results);
    let header = chain(["time_ns".to_owned()], columns.iter().map(|(name, _)| name.clone()));
    let rows = series_times(results).enumerate().map(|(sample, time)| {
        let values = columns.iter().map(|(_, values)| cell(values.get(sample)));
        chain([time.to_string()], values).collect()
    });
    csv_text(header.collect(), rows)
}

/// The nanoseconds at which a run's series are sampled.
pub fn series_times(results: &Results) -> impl Iterator<Item = u64> {
    let samples = 1..=results.series.goodput.len() as u64;
    samples.map(|sample| {
        results.start_ns.saturating_add(sample.saturating_mul(results.series.interval_ns))
    })
}

/// Each series, under its name. One may end before the run does.
pub fn series_columns(results: &Results) -> Vec<(String, &Vec<f64>)> {
    let series = &results.series;
    let mut columns = vec![
        ("deepest_queue_bytes".to_owned(), &series.deepest_queue_bytes),
        ("goodput_bps".to_owned(), &series.goodput),
        ("paused_queues".to_owned(), &series.paused_queues),
    ];
    let groups = [
        (&series.port_queue_bytes, "queue_bytes"),
        (&series.port_rates, "bps"),
        (&series.flow_rates, "bps"),
    ];
    for (lines, unit) in groups {
        columns.extend(lines.iter().map(|line| (format!("{} {unit}", line.name), &line.values)));
    }
    columns
}

/// A hop's part in backpressure: `root`, `beside_root` or `victim`.
pub fn role(report: &PathReport, hop: &HopReport) -> Option<&'static str> {
    match report.root() {
        Some(Root::Queue(root)) if root == hop => Some("root"),
        Some(Root::Beside(root)) if root == hop => Some("beside_root"),
        _ => report.victims().any(|victim| victim == hop).then_some("victim"),
    }
}

/// A value that is missing leaves its cell empty.
pub(crate) fn cell(value: Option<&f64>) -> String {
    value.map(f64::to_string).unwrap_or_default()
}

/// Rows of one length.
pub(crate) fn csv_text(header: Vec<String>, rows: impl Iterator<Item = Vec<String>>) -> String {
    let mut writer = csv::Writer::from_writer(Vec::new());
    for row in chain([header], rows) {
        let cells = row.iter().map(|cell| csv_cell(cell).into_owned());
        writer.write_record(cells).expect("the rows have one length");
    }
    String::from_utf8_lossy(&writer.into_inner().expect("memory takes all that is written"))
        .into_owned()
}
