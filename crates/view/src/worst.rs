//! The worst of a whole run, in one line.

use crate::words::{cell, share, size, span};
use crate::{Kind, Path, Session, Trace};

/// The longest queuing of any target, with its place and time; and else the drops or the loss.
pub fn worst(session: &Session) -> String {
    let traces = session.traces();
    let paths =
        || traces.iter().flat_map(|trace| trace.paths.iter().map(move |path| (trace, path)));
    let rows = || {
        paths().flat_map(|(trace, path)| path.rows().into_iter().map(move |row| (trace, path, row)))
    };
    let queues = || {
        let parts = rows()
            .filter(|(_, path, row)| row.kind != Kind::Whole || path.latest.aggregate.is_some());
        parts.filter_map(|(trace, _, row)| Some((row.series?, place(session, trace, &row))))
    };
    let mut parts = Vec::new();
    match queues().max_by_key(|(series, _)| (series.delays.worst, series.deepest)) {
        Some((series, place)) if series.delays.worst > Some(0) => {
            let at = session.run().time_of_day(series.delays.worst_at_ns);
            parts.push(format!(
                "{} of queuing {place}, at {at}",
                cell(series.delays.worst.map(span))
            ));
        }
        _ => {
            let deepest =
                queues().filter(|(it, _)| it.deepest > Some(0)).max_by_key(|(it, _)| it.deepest);
            parts.extend(
                deepest.map(|(it, place)| format!("{} queued {place}", cell(it.deepest.map(size)))),
            );
        }
    }
    let dropping =
        queues().filter(|(it, _)| it.peak_drops > Some(0)).max_by_key(|(it, _)| it.peak_drops);
    parts.extend(
        dropping.map(|(it, place)| format!("{} drops a second {place}", cell(it.peak_drops))),
    );
    let lossy = traces
        .iter()
        .filter(|it| it.lost > 0)
        .max_by_key(|it| 1000 * it.lost / (it.lost + it.answered));
    parts.extend(lossy.map(|it| {
        let which = if traces.len() > 1 { format!(" {}", it.way()) } else { String::new() };
        format!("{} of the probes{which} lost", share(it.lost, it.lost + it.answered))
    }));
    if parts.is_empty() {
        let is_whole = |(_, path): (&Trace, &Path)| {
            path.whole.delays.worst.is_some() && path.latest.unobserved == 0
        };
        parts.push(
            if paths().all(is_whole) { "no queue" } else { "no queue among those that were read" }
                .to_owned(),
        );
    }
    format!("Worst of the run: {}.\n", parts.join("; "))
}

fn place(session: &Session, trace: &Trace, row: &crate::Row<'_>) -> String {
    let place = match row.kind {
        Kind::Unread { between, .. } => between.to_owned(),
        Kind::Whole => format!("on {}", row.location()),
        _ => format!("at {}", row.location()),
    };
    match session.traces().len() {
        1 => place,
        _ => format!("{place}, on the way {}", trace.way()),
    }
}
