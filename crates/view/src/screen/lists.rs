//! The tabs that set paths, classes or destinations side by side.

use super::grid::{Body, DELAYS, Fit, Grid, Row, delay_cells};
use super::tone::Tone;
use super::{Tab, View};
use crate::words::{cell, class_name, share, span};
use crate::{Path, Session, Trace, findings};

pub(super) fn paths<'a>(view: &View, session: &'a Session, shown: &Path) -> Body<'a> {
    let trace = view.trace(session);
    let row = |path: &'a Path| {
        let (mark, tone) = mark(0, Some(path));
        let mut cells = vec![mark, path.number.to_string(), share(path.replies, trace.answered)];
        cells.push(span(path.min_rtt_ns).to_string());
        cells.extend(delay_cells(&path.whole.delays));
        cells.extend([String::new(), path.spelling()]);
        Row { cells, history: Some(&path.whole.delays.history), tone }
    };
    let columns = [
        &[("", Fit::Number(1)), ("PATH", Fit::Number(4)), ("SHARE", Fit::Number(5))][..],
        &[("MIN RTT", Fit::Number(7))],
        &DELAYS,
        &[("HISTORY", Fit::Sparkline), ("NODE:EGRESS", Fit::Text(0))],
    ];
    let chosen = trace.paths.iter().position(|path| path.number == shown.number).unwrap_or(0);
    let rows = trace.paths.iter().map(row).collect();
    let subject = format!("on path {}: {}", shown.number, shown.spelling());
    body(Grid { columns: columns.concat(), rows, chosen, focus: chosen }, subject)
}

pub(super) fn targets<'a>(view: &View, session: &'a Session) -> Body<'a> {
    let name = |trace: &Trace| match view.tab {
        Tab::Classes => cell(trace.dscp().map(class_name)),
        _ if trace.target.reverse => trace.way(),
        _ => trace.host(),
    };
    let row = |trace: &'a Trace| {
        let path = trace.path();
        let (mark, tone) =
            mark(if path.is_some() { trace.lost_in_a_row } else { trace.lost }, path);
        let mut cells = vec![mark, name(trace), share(trace.lost, trace.answered + trace.lost)];
        cells.push(cell(trace.rtt.last.map(span)));
        cells.extend(delay_cells(&trace.queuing));
        let bottleneck = path.and_then(|path| findings::bottleneck(&path.latest));
        cells.extend([String::new(), bottleneck.unwrap_or_default()]);
        Row { cells, history: Some(&trace.queuing.history), tone }
    };
    let heading = if view.tab == Tab::Classes { "CLASS" } else { "DESTINATION" };
    let preposition = match view.tab {
        Tab::Classes => "in class",
        _ if view.trace(session).target.reverse => "on the way",
        _ => "towards",
    };
    let columns = [
        &[("", Fit::Number(1)), (heading, Fit::Text(0)), ("LOSS", Fit::Number(4))][..],
        &[("RTT", Fit::Number(7))],
        &DELAYS,
        &[("HISTORY", Fit::Sparkline), ("BOTTLENECK", Fit::Text(19))],
    ];
    let targets = view.targets(view.tab, session);
    let chosen = targets.iter().position(|&target| target == view.target).unwrap_or(0);
    let rows = targets.iter().map(|&target| row(&session.traces()[target])).collect();
    let subject = format!("{preposition} {}", name(view.trace(session)));
    body(Grid { columns: columns.concat(), rows, chosen, focus: chosen }, subject)
}

fn body(grid: Grid<'_>, subject: String) -> Body<'_> {
    let is_used = |entry: &&str| grid.rows.iter().any(|row| row.cells[0] == entry[..1]);
    let legend: Vec<_> =
        ["C congested", "L the last probe was lost"].into_iter().filter(is_used).collect();
    Body { grid, legend: legend.join("   "), subject }
}

fn mark(lost_in_a_row: u64, path: Option<&Path>) -> (String, Tone) {
    match path {
        _ if lost_in_a_row > 0 => ("L".to_owned(), Tone::Victim),
        Some(path) if path.is_congested() => ("C".to_owned(), Tone::Congested),
        _ => (String::new(), Tone::Plain),
    }
}
