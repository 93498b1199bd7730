//! The state of a run as plain text, for a pipe: each hop's latest reading, and its delay so far.

use falcon_config::Rate;
use unicode_width::UnicodeWidthStr;

use crate::words::{cell, padded, percent, size, span};
use crate::{Kind, Path, Row, Session, Trace, details, findings};

pub use crate::worst::worst;

/// A table for each target, with a blank line between two.
pub fn of(session: &Session) -> String {
    let run = session.run();
    let traces = session.traces();
    let lines = |trace: &Trace| match trace.path() {
        None => [vec![heading(trace)], details::router_lines(trace)].concat(),
        Some(_) if run.all_paths => {
            (traces.len() > 1).then(|| heading(trace)).into_iter().chain(paths(trace)).collect()
        }
        Some(path) => {
            let talkers = details::talkers(&path.latest, run.asks_for_talkers);
            [hops(trace, path, run.synchronized_clocks), talkers, details::router_lines(trace)]
                .concat()
        }
    };
    traces.iter().map(|trace| lines(trace).join("\n") + "\n").collect::<Vec<_>>().join("\n")
}

fn heading(trace: &Trace) -> String {
    let class = trace.dscp().map(|dscp| format!(", DSCP {dscp}")).unwrap_or_default();
    format!(
        "{} {}{class}: {} answered, {} lost",
        trace.preposition(),
        trace.destination(),
        trace.answered,
        trace.lost
    )
}

fn hops(trace: &Trace, path: &Path, with_ages: bool) -> Vec<String> {
    let reply = &path.latest;
    let mut rows = path.rows();
    rows.retain(|row| row.kind != Kind::Whole || reply.aggregate.is_some());
    let width = |min: usize, of: &dyn Fn(&Row<'_>) -> String| {
        let observed = rows.iter().filter(|row| row.series.is_some());
        observed.map(|row| of(row).width()).fold(min, usize::max)
    };
    let node_width = width(5, &|row| row.node());
    let link_width = width(7, &|row| row.interfaces());
    let address_width = width(7, &|row| row.address());
    let line = |[hop, node, link, address, queue, delay, mean, worst, busy, last]: [String; 10]| {
        let mut names = vec![padded(&node, node_width, true), padded(&link, link_width, true)];
        names.extend(path.has_addresses().then(|| padded(&address, address_width, true)));
        let names = names.join(" ");
        format!("{hop:>3}  {names} {queue:>7} {delay:>7} {mean:>7} {worst:>7} {busy:>4} {last:>9}")
    };
    let last = if with_ages { "AGE" } else { "CAPACITY" };
    let headings =
        ["HOP", "NODE", "IN>OUT", "ADDRESS", "QUEUE", "DELAY", "MEAN", "WORST", "UTIL", last];
    let rtts = format!("RTT {}, baseline {}", span(reply.rtt_ns), span(reply.baseline_ns));
    let mut lines = vec![heading(trace), rtts, line(headings.map(Into::into))];
    for row in &rows {
        let Some(series) = row.series else {
            lines.push(format!("{:>3}  unobserved", row.distance()));
            continue;
        };
        let [delay, mean, _, worst] = series.delays.figures().map(|delay| cell(delay.map(span)));
        let last = match row.kind {
            _ if !with_ages => cell(row.queue.capacity_bps.map(Rate)),
            Kind::Node(hop) => cell(hop.age_ns.map(span)),
            _ => "-".to_owned(),
        };
        let depth = cell(row.queue.bytes.map(size));
        let busy = cell(row.queue.utilization.map(percent));
        let cells = [
            row.distance(),
            row.node(),
            row.interfaces(),
            row.address(),
            depth,
            delay,
            mean,
            worst,
            busy,
            last,
        ];
        let is_congested = row.queue.congested && !matches!(row.kind, Kind::Unread { .. });
        lines.push(line(cells) + if is_congested { " congested" } else { "" });
    }
    [lines, findings::of_probes(trace), findings::of(trace, path), findings::marks(reply)].concat()
}

fn paths(trace: &Trace) -> Vec<String> {
    let Trace { answered, lost, .. } = *trace;
    let mut paths: Vec<_> = trace.paths.iter().map(|path| (path.spelling(), path)).collect();
    paths.sort_by(|one, other| one.0.cmp(&other.0));
    let mut lines = vec![
        format!("Paths: {}, from {answered} answered and {lost} lost", paths.len()),
        "SHARE  MIN RTT  QUEUING    WORST  NODE:EGRESS".to_owned(),
    ];
    for (spelling, path) in paths {
        let share = percent(path.replies as f64 / answered as f64);
        let rtt = span(path.min_rtt_ns);
        let [_, mean, _, worst] = path.whole.delays.figures().map(|delay| cell(delay.map(span)));
        lines.push(format!("{share:>5} {rtt:>8} {mean:>8} {worst:>8}  {spelling}"));
    }
    [lines, findings::of_probes(trace)].concat()
}
