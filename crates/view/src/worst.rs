//! The worst of a whole run, in one line.

use crate::words::{cell, share, size, span};
use crate::{Kind, Path, Session, Trace, details};

/// The longest queuing of any target with its place and time, the drops, the loss, and what only pings show.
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
        let first = it.first_loss_ns.filter(|_| it.answered > 0);
        let first = first.map(|at| format!(", the first at {}", session.run().time_of_day(at)));
        let lost = share(it.lost, it.lost + it.answered);
        format!("{lost} of the probes{which} lost{}", first.unwrap_or_default())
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
    parts.extend(beyond(session));
    format!("Worst of the run: {}.\n", parts.join("; "))
}

/// Where no queue is read, pings may still show one, or the path's end.
fn beyond(session: &Session) -> Vec<String> {
    let traces = session.traces();
    // A path with an unobserved router has no total, but its other queues are read all the same.
    let read_on = |trace: &Trace| {
        let rows = trace.paths.iter().flat_map(Path::rows);
        rows.filter_map(|row| row.series?.delays.worst).max().max(trace.queuing.worst)
    };
    let read: u64 = traces.iter().filter_map(read_on).sum();
    let which = |trace: &Trace| match traces.iter().any(|it| it.host() != trace.host()) {
        true => format!(" on the way {}", trace.way()),
        false => String::new(),
    };
    let slowest = traces.iter().filter_map(|trace| {
        let (at, added) = trace.pings.slowest(2 * read + NOTABLE_NS)?;
        Some((trace, trace.routers.get(at)?, added))
    });
    let slow = slowest.max_by_key(|(.., added)| added.worst).map(|(trace, router, added)| {
        let [least, most] = [added.min, added.worst].map(|it| cell(it.map(span)));
        let amount = if least == most { most } else { format!("between {least} and {most}") };
        format!(
            "hop {} ({}) added {amount} to pings{}, the most at {}",
            router.distance,
            cell(router.address),
            which(trace),
            session.run().time_of_day(added.worst_at_ns)
        )
    });
    let ending = traces.iter().find_map(|trace| {
        let sentence = details::ending(trace)?;
        let (first, rest) = sentence.trim_end_matches('.').split_at(1);
        Some(format!("{}{rest}{}", first.to_lowercase(), which(trace)))
    });
    slow.into_iter().chain(ending).collect()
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

/// More than a router takes to answer a ping.
const NOTABLE_NS: u64 = 5_000_000;
