//! A whole run in brief, as `--report` prints it.

mod csv;

use unicode_width::UnicodeWidthStr;

pub use self::csv::csv;
use crate::findings::{self, Backpressure};
use crate::words::{cell, padded, percent, share, size, span};
use crate::{Kind, Path, Row, Session, Trace};

/// The headings of [`cells`].
pub const HEADINGS: [&str; 11] = [
    "Hop",
    "Node",
    "In>out",
    "Deepest",
    "Last",
    "Mean",
    "P99",
    "Worst",
    "Util",
    "Headroom",
    "Congested",
];

/// With aligned columns, for a terminal or a mail.
pub fn table(session: &Session) -> String {
    let table = |rows: Vec<[String; 11]>| {
        let headings = HEADINGS.map(str::to_uppercase);
        aligned([headings].into_iter().chain(rows).collect(), 0)
            .iter()
            .fold(String::new(), |text, cells| text + cells.join(" ").trim_end() + "\n")
    };
    let parts = parts(session, |title| format!("To {title}\n"), |line| format!("{line}\n"), table);
    parts.map(|blocks| blocks.concat()).collect::<Vec<_>>().join("\n")
}

/// With the tables of GitHub's Markdown.
pub fn markdown(session: &Session) -> String {
    let table = |rows: Vec<[String; 11]>| {
        let rows = rows.into_iter().map(|cells| cells.map(|cell| escaped(&cell)));
        let mut rows = aligned([HEADINGS.map(Into::into)].into_iter().chain(rows).collect(), 3);
        let rules = std::array::from_fn(|column| {
            "-".repeat(rows[0][column].len() - 1) + if is_left(column) { "-" } else { ":" }
        });
        rows.insert(1, rules);
        rows.iter().map(|cells| format!("| {} |\n", cells.join(" | "))).collect()
    };
    let heading = |title: &str| format!("## To {}\n", escaped(title));
    let parts = parts(session, heading, |line| escaped(line) + "\n", table);
    parts.flatten().collect::<Vec<_>>().join("\n")
}

/// What became of a target's probes, in sentences.
pub fn probes(trace: &Trace) -> Vec<String> {
    let Trace { answered, lost, .. } = *trace;
    let mut first = format!("{answered} answered, {lost} lost");
    if lost > 0 {
        first += &format!(" ({})", share(lost, answered + lost));
    }
    if let Some((least, mean)) = trace.rtt.least.zip(trace.rtt.mean()) {
        let worst = cell(trace.rtt.worst.map(span));
        first += &format!("; round trip {} to {worst}, mean {}", span(least), span(mean));
    }
    [vec![first + "."], findings::of_probes(trace)].concat()
}

/// Which of several paths this is; `None` for the only one.
pub fn path_title(trace: &Trace, path: &Path) -> Option<String> {
    let share = share(path.answers, trace.answered);
    (trace.paths.len() > 1).then(|| format!("Path {}, with {share} of the answers", path.number))
}

/// What was wrong on a path over the whole run, in at least one sentence.
pub fn verdict(path: &Path) -> Vec<String> {
    let (answer, rows) = (&path.latest, path.rows());
    let class = findings::in_class(answer);
    let queues = rows.iter().filter_map(|row| Some((row, row.series?))).filter(|(row, series)| {
        let has_queued = series.deepest > Some(0) || series.delays.worst > Some(0);
        match row.kind {
            Kind::Local(_) => series.congested > 0,
            Kind::Whole => has_queued && answer.aggregate.is_some(),
            _ => has_queued,
        }
    });
    let longest = queues.rev().max_by_key(|(_, series)| (series.delays.mean(), series.deepest));
    let mut sentences = Vec::new();
    if let Some((Backpressure { root, victims }, answers)) = &path.backpressure {
        sentences.push(format!(
            "Backpressure showed in {} of the answers; the last came from {root} and held up {victims}.",
            share(*answers, path.answers)
        ));
    }
    sentences.push(longest.map_or(findings::without_queue(answer).to_owned(), |(row, series)| {
        let place =
            format!("{} {}", if row.kind == Kind::Whole { "on" } else { "at" }, row.place());
        match series.delays.worst.zip(series.delays.mean()) {
            Some((worst, mean)) => {
                format!(
                    "Up to {} of queuing {place}{class}; {} on average.",
                    span(worst),
                    span(mean)
                )
            }
            None => format!("Up to {} of queuing {place}{class}.", cell(series.deepest.map(size))),
        }
    }));
    [sentences, findings::caveats(answer)].concat()
}

/// A row of a path, over the whole run: its utilization is the mean, and its headroom the least.
pub fn cells(path: &Path, row: &Row<'_>) -> [String; 11] {
    let mut cells = vec![row.distance(), row.node(), row.interfaces()];
    if let Some(series) = row.series {
        cells.push(cell(series.deepest.map(size)));
        cells.extend(series.delays.figures().map(|delay| cell(delay.map(span))));
        cells.push(cell(series.mean_utilization().map(percent)));
        cells.push(cell(series.least_headroom.map(size)));
        cells.push(share(series.congested, path.answers));
    }
    let mut cells = cells.into_iter();
    std::array::from_fn(|_| cells.next().unwrap_or_default())
}

/// The blocks of text of each target.
fn parts(
    session: &Session,
    heading: impl Fn(&str) -> String,
    sentence: impl Fn(&str) -> String,
    table: impl Fn(Vec<[String; 11]>) -> String,
) -> impl Iterator<Item = Vec<String>> {
    session.traces().iter().map(move |trace| {
        let mut blocks = vec![heading(&trace.title())];
        blocks.extend(probes(trace).iter().map(|line| sentence(line)));
        for path in trace.busiest_paths() {
            blocks.extend(path_title(trace, path).map(|title| sentence(&format!("{title}:"))));
            blocks.push(table(path.rows().iter().map(|row| cells(path, row)).collect()));
            blocks.extend(verdict(path).iter().map(|line| sentence(line)));
        }
        blocks
    })
}

fn aligned(mut rows: Vec<[String; 11]>, least: usize) -> Vec<[String; 11]> {
    for column in 0..HEADINGS.len() {
        let width = rows.iter().map(|cells| cells[column].width()).fold(least, usize::max);
        for cells in &mut rows {
            cells[column] = padded(&cells[column], width, is_left(column));
        }
    }
    rows
}

fn is_left(column: usize) -> bool {
    matches!(column, 1 | 2)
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
