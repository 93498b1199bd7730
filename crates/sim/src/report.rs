//! The reports of simulations: of one run, of several side by side, and of a sweep.

mod charts;
mod tables;

use falcon_config::Printable;
use falcon_report::{Page, Table, Unit};
use itertools::Itertools;

pub use self::tables::{by_size, collectives, estimates, overview, staleness};
use crate::Results;
use crate::sweep::{self, Summary, Sweep};

/// The most runs that one chart tells apart.
pub const MAX_RUNS: usize = 10;

/// Results under the name that a report gives them.
#[derive(Debug, Clone)]
pub struct Run {
    /// What sets it apart from the others.
    pub label: String,
    /// What it found.
    pub results: Results,
}

impl Run {
    /// Labels each of `results` by the settings in which they differ, or else by the name that it
    /// comes with.
    pub fn labelled(results: Vec<(String, Results)>) -> Vec<Self> {
        let traits: [fn(&Results) -> String; 4] = [
            |run| run.cc.clone(),
            |run| run.signal.to_string(),
            |run| run.scenario.clone(),
            |run| format!("seed {}", run.seed),
        ];
        let label = |run: &Results| {
            let telling = traits.iter().enumerate().filter(|(index, of)| {
                *index == 0 || results.iter().any(|(_, other)| of(other) != of(run))
            });
            telling.map(|(_, of)| of(run)).join(", ")
        };
        let labels: Vec<_> = results.iter().map(|(_, run)| label(run)).collect();
        let (names, results): (_, Vec<_>) = results.into_iter().unzip();
        let labels = if labels.iter().all_unique() { labels } else { names };
        labels.into_iter().zip(results).map(|(label, results)| Self { label, results }).collect()
    }
}

/// The page of one run, or of up to [`MAX_RUNS`] compared.
pub fn page(runs: &[Run]) -> Page {
    let title = runs.iter().map(|run| &run.results.scenario).dedup().join(", ");
    let notes = runs.iter().map(|run| match runs {
        [_] => findings(&run.results).join(" "),
        _ => format!("{}: {}", run.label, findings(&run.results).join(" ")),
    });
    page_of(title, notes.collect(), overview(runs), runs)
}

/// The page of a merged sweep, with charts of the first seed of its first points.
pub fn sweep_page(sweep: &Sweep, summary: &Summary) -> Result<Page, sweep::Error> {
    let mut runs = Vec::new();
    for (index, point) in summary.points.iter().enumerate().take(MAX_RUNS) {
        let results = sweep.results(index * summary.seeds as usize)?;
        runs.push(Run { label: point.label.clone(), results });
    }
    let shown = match summary.points.len() {
        ..=MAX_RUNS => "each point".to_owned(),
        _ => format!("the first {MAX_RUNS} points"),
    };
    let note = format!(
        "The first table has means over {} seeds, with 95% confidence intervals. The rest shows the first seed of {shown}.",
        summary.seeds
    );
    Ok(page_of(summary.scenario.clone(), vec![note], estimates(summary), &runs))
}

fn page_of(title: String, notes: Vec<String>, first_table: Table, runs: &[Run]) -> Page {
    let tables = vec![first_table, collectives(runs), by_size(runs), staleness(runs)];
    Page { title, notes, heat_maps: Vec::new(), tables, charts: charts::all(runs) }
}

/// What there is to say of a run beside its tables, in sentences.
pub fn findings(results: &Results) -> Vec<String> {
    let flows = results.flows;
    let time = Unit::Nanoseconds.show(results.end_ns.saturating_sub(results.start_ns) as f64);
    let mut sentences = vec![format!(
        "{} of {} flows completed in {time}, on {} hosts under {} with the {} signal (seed {}).",
        flows.completed, flows.started, results.hosts, results.cc, results.signal, results.seed
    )];
    sentences.extend(results.notes.iter().map(|note| format!("{}.", Printable(note))));
    if let Some(window) = results.window {
        let [from, until] =
            [window.from_ns, window.until_ns].map(|ns| Unit::Nanoseconds.show(ns as f64));
        let offered = window.offered_load.map(|load| format!(" of {:.1}% offered", 100.0 * load));
        sentences.push(format!(
            "From {from} to {until}, the load delivered was {:.1}%{}. Times are of the {} flows that completed, of {} that started then.",
            100.0 * window.delivered_load,
            offered.unwrap_or_default(),
            results.slowdown.flows,
            window.flows
        ));
    }
    if let Some(fairness) = results.window.and_then(|window| window.fairness) {
        let distance = (fairness.max_min_distance).map(|most| {
            format!(", and the furthest from its max-min fair rate is {:.1}% off", 100.0 * most)
        });
        sentences.push(format!(
            "Among the {} flows that ran throughout, Jain's index is {:.3}{}.",
            fairness.flows,
            fairness.jain,
            distance.unwrap_or_default()
        ));
    }
    for (key, why) in &results.unused_keys {
        sentences.push(format!("`{key}` had no effect: {why}."));
    }
    if let Some(cycle) = &results.deadlock {
        sentences.push(format!("Deadlock: each of {} waits for the next.", cycle.join(", ")));
    }
    if flows.failed > 0 {
        sentences.push(format!("Flows that gave up after timeouts: {}.", flows.failed));
    }
    if flows.never_started > 0 {
        sentences
            .push(format!("Flows that never got their turn to start: {}.", flows.never_started));
    }
    if let Some(port) = &results.peak_queue_port {
        let depth = Unit::Bytes.show(results.peak_queue_bytes as f64);
        sentences.push(format!("The longest queue was {depth} at {port}."));
    }
    if let Some(delays) = results.queuing_delay.filter(|delays| delays.max_ns > 0) {
        let [p50, p99, max] = [delays.p50_ns, delays.p99_ns, delays.max_ns]
            .map(|ns| Unit::Nanoseconds.show(ns as f64));
        sentences.push(format!(
            "Data waited in switches for {p50} at the median, {p99} at p99 and {max} at most."
        ));
    }
    if !results.drops.is_empty() {
        let lost = results.drops.iter().map(|(cause, count)| format!("{count} {cause}")).join(", ");
        sentences.push(format!("Packets lost: {lost}; {} were sent again.", flows.retransmissions));
    }
    if !results.roots.is_empty() {
        let reports: u64 = results.roots.values().sum();
        let roots = results.roots.iter().sorted_by_key(|&(_, count)| std::cmp::Reverse(count));
        let named = roots.take(3).map(|(root, count)| format!("{root} in {count}")).join(", ");
        sentences.push(format!("Of {reports} reports of backpressure, the root was {named}."));
    }
    sentences.iter().map(|sentence| Printable(sentence).to_string()).collect()
}
