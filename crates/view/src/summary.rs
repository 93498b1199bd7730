//! A whole run in brief, as `--report` prints it.

mod csv;

use unicode_width::UnicodeWidthStr;

pub use self::csv::csv;
use crate::findings::{self, Backpressure};
use crate::words::{cell, padded, per_second, percent, share, size, span};
use crate::worst::worst;
use crate::{Kind, Path, Row, Series, Session, Trace, details};

/// The headings of a path's [`cells`]. Only a path with flow control has headroom.
pub fn headings(path: &Path) -> Vec<&'static str> {
    let names =
        ["Hop", "Node", "In>out"].into_iter().chain(path.has_addresses().then_some(ADDRESS));
    let first = names.chain(["Deepest", "Last", "Mean", "P99", "Worst", "Util"]);
    let headroom = path.has_headroom().then_some("Headroom");
    first.chain(["Drops/s", "Marks/s"]).chain(headroom).chain(["Congested"]).collect()
}

/// With aligned columns, for a terminal or a mail.
pub fn table(session: &Session) -> String {
    let table = |rows| lines(rows).join("\n") + "\n";
    let parts = parts(session, |title| format!("{title}\n"), |line| format!("{line}\n"), table);
    parts.map(|blocks| blocks.concat()).collect::<Vec<_>>().join("\n") + "\n" + &worst(session)
}

/// A table whose first row is its headings, in aligned columns.
pub(crate) fn lines(rows: Vec<Vec<String>>) -> Vec<String> {
    let mut rows = aligned(rows, 0);
    rows[0].iter_mut().for_each(|heading| heading.make_ascii_uppercase());
    rows.iter().map(|cells| cells.join(" ").trim_end().to_owned()).collect()
}

/// With the tables of GitHub's Markdown.
pub fn markdown(session: &Session) -> String {
    let table = |mut rows: Vec<Vec<String>>| {
        rows[1..].iter_mut().flatten().for_each(|cell| *cell = escaped(cell));
        let mut rows = aligned(rows, 3);
        let rule = |(column, heading): (usize, &String)| {
            "-".repeat(heading.len() - 1) + if is_left(column, heading) { "-" } else { ":" }
        };
        let rules = rows[0].iter().enumerate().map(rule).collect();
        rows.insert(1, rules);
        rows.iter().map(|cells| format!("| {} |\n", cells.join(" | "))).collect()
    };
    let heading = |title: &str| format!("## {}\n", escaped(title));
    let parts = parts(session, heading, |line| escaped(line) + "\n", table);
    parts.flatten().chain([escaped(&worst(session))]).collect::<Vec<_>>().join("\n")
}

/// What became of a target's probes, in sentences.
pub fn probes(trace: &Trace) -> Vec<String> {
    let Trace { answered, lost, .. } = *trace;
    let mut first = format!("{answered} answered, {lost} lost");
    if lost > 0 {
        first += &format!(" ({})", share(lost, answered + lost));
    }
    if let Some((min, mean)) = trace.rtt.min.zip(trace.rtt.mean()) {
        let worst = cell(trace.rtt.worst.map(span));
        first += &format!("; RTT {} to {worst}, mean {}", span(min), span(mean));
    }
    [vec![first + "."], findings::of_probes(trace)].concat()
}

/// Which of several paths this is; `None` for the only one.
pub(crate) fn path_title(trace: &Trace, path: &Path) -> Option<String> {
    let share = share(path.replies, trace.answered);
    (trace.paths.len() > 1).then(|| format!("Path {}, with {share} of the replies", path.number))
}

/// What was wrong on a path over the whole run, in at least one sentence.
pub fn verdict(path: &Path) -> Vec<String> {
    let reply = &path.latest;
    let rows = path.rows();
    let class = findings::in_class(reply);
    let queues = rows.iter().filter_map(|row| Some((row, row.series?))).filter(|(row, series)| {
        let has_queued = series.deepest > Some(0) || series.delays.worst > Some(0);
        match row.kind {
            Kind::Local(_) => series.congested > 0,
            Kind::Unread { .. } => false,
            Kind::Whole => series.deepest > Some(0) && reply.aggregate.is_some(),
            _ => has_queued,
        }
    });
    let longest = queues.rev().max_by_key(|(_, series)| (series.delays.mean(), series.deepest));
    let mut sentences = Vec::new();
    if let Some((Backpressure { root, victims }, replies)) = &path.backpressure {
        sentences.push(format!(
            "Backpressure showed in {} of the replies; the last came from {root} and held up {victims}.",
            share(*replies, path.replies)
        ));
    }
    let dropping: Vec<_> = (rows.iter().filter(|row| row.kind != Kind::Whole))
        .filter_map(|row| Some((row, row.series?.peak_drops.filter(|&rate| rate > 0)?)))
        .map(|(row, rate)| format!("Drops: up to {rate} a second at {}{class}.", row.location()))
        .collect();
    let is_unread = |row: &Row<'_>| matches!(row.kind, Kind::Unread { .. });
    let unread = rows.iter().find(|row| is_unread(row)).and_then(|row| Some((row, row.series?)));
    let mut queued: Vec<_> = unread.into_iter().chain(longest).collect();
    queued.sort_by_key(|(_, series)| std::cmp::Reverse(series.delays.mean()));
    if queued.is_empty() && dropping.is_empty() {
        sentences.extend(findings::verdict_without_delay(reply).map(str::to_owned));
    }
    sentences.extend(queued.into_iter().map(|(row, series)| queuing(row, series, &class)));
    sentences.extend(dropping);
    sentences.extend(findings::doubt(reply));
    [sentences, findings::caveats(reply)].concat()
}

/// Who filled a path's longest queue, or how to learn that.
pub(crate) fn talkers(session: &Session, path: &Path) -> Vec<String> {
    let Some((_, location, time_ns, talkers)) = &path.worst_talkers else {
        return details::talkers(&path.latest, session.run().asks_for_talkers);
    };
    details::listed(
        &format!("Who filled {location} at {}:", session.run().time_of_day(*time_ns)),
        talkers,
    )
}

fn queuing(row: &Row<'_>, series: &Series, class: &str) -> String {
    let what = match row.kind {
        Kind::Unread { between, .. } => format!("{between} was in no queue that we can read"),
        Kind::Whole => format!("of queuing on {}{class}", row.location()),
        _ => format!("of queuing at {}{class}", row.location()),
    };
    match series.delays.worst.zip(series.delays.mean()) {
        Some((worst, mean)) => format!("Up to {} {what}; {} on average.", span(worst), span(mean)),
        None => format!("Up to {} {what}.", cell(series.deepest.map(size))),
    }
}

/// A row of a path, over the whole run: its utilization, drops and marks are means, and its headroom
/// the least.
pub fn cells(path: &Path, row: &Row<'_>) -> Vec<String> {
    let mut cells = vec![row.distance(), row.node(), row.interfaces()];
    cells.extend(path.has_addresses().then(|| row.address()));
    if let Some(series) = row.series {
        cells.push(cell(series.deepest.map(size)));
        cells.extend(series.delays.figures().map(|delay| cell(delay.map(span))));
        cells.push(cell(series.mean_utilization.get().map(percent)));
        cells.extend([&series.drops, &series.marks].map(|rate| cell(rate.get().map(per_second))));
        cells.extend(path.has_headroom().then(|| cell(series.least_headroom.map(size))));
        cells.push(cell(series.congested_replies().map(|replies| share(replies, path.replies))));
    }
    cells.resize(headings(path).len(), String::new());
    cells
}

/// The blocks of text of each target. The first row of a `table` is its headings.
fn parts(
    session: &Session,
    heading: impl Fn(&str) -> String,
    sentence: impl Fn(&str) -> String,
    table: impl Fn(Vec<Vec<String>>) -> String,
) -> impl Iterator<Item = Vec<String>> {
    session.traces().iter().map(move |trace| {
        let mut blocks = vec![heading(&format!("{} {}", trace.preposition(), trace.title()))];
        blocks.extend(probes(trace).iter().map(|line| sentence(line)));
        for path in trace.busiest_paths() {
            blocks.extend(path_title(trace, path).map(|title| sentence(&format!("{title}:"))));
            let mut rows = vec![headings(path).into_iter().map(String::from).collect()];
            rows.extend(path.rows().iter().map(|row| cells(path, row)));
            blocks.push(table(rows));
            blocks.extend(verdict(path).iter().map(|line| sentence(line)));
            blocks.extend(talkers(session, path).iter().map(|line| sentence(line)));
        }
        blocks.extend(Some(details::routers(trace)).filter(|rows| !rows.is_empty()).map(&table));
        blocks.extend(details::ending(trace).map(|line| sentence(&line)));
        blocks
    })
}

fn aligned(mut rows: Vec<Vec<String>>, min_width: usize) -> Vec<Vec<String>> {
    for column in 0..rows[0].len() {
        let width = rows.iter().map(|cells| cells[column].width()).fold(min_width, usize::max);
        let is_left = is_left(column, &rows[0][column]);
        for cells in &mut rows {
            cells[column] = padded(&cells[column], width, is_left);
        }
    }
    rows
}

fn is_left(column: usize, heading: &str) -> bool {
    matches!(column, 1 | 2) || heading.trim_end() == ADDRESS
}

/// No line starts with a name, so only what has a meaning within a line is escaped, bare links included.
fn escaped(text: &str) -> String {
    let mut escaped = String::new();
    for (at, c) in text.char_indices() {
        let is_link = text[at..].starts_with("://")
            || c == '.' && text[..at].to_ascii_lowercase().ends_with("www");
        if is_link || "\\`*_[]<|~&#$@".contains(c) {
            escaped.push('\\');
        }
        escaped.push(c);
    }
    escaped
}

const ADDRESS: &str = "Address";
