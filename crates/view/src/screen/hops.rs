//! The tab of hops: a row for each router of one path.

use falcon_config::Rate;

use super::View;
use super::grid::{self, Body, Column, DELAYS, Fit, Grid, delay_cells};
use super::tone::Tone;
use crate::sample::{Hop, Queue, Root};
use crate::words::{cell, per_second, percent, size, span};
use crate::{Kind, Path, Row, Session, findings};

/// Why a row stands out: its letter, its word and its tone.
type Role = (char, &'static str, Tone);
/// A column that not every path has, and what makes its cells.
type Optional = (Column, fn(&Queue) -> String);

pub(super) fn body<'a>(view: &View, session: &'a Session, width: usize) -> Body<'a> {
    let directions = view.directions(session);
    let paths: Vec<_> = directions.iter().map(|&(_, path)| path).collect();
    let with_ages = session.run().synchronized_clocks;
    let (mut rows, mut roles) = (Vec::new(), Vec::new());
    for path in &paths {
        let has_victims = path.latest.hops.iter().any(|hop| hop.victim);
        roles.extend(path.rows().iter().map(|row| self::roles(path, row, has_victims)));
        rows.extend(path.rows());
    }
    let has_addresses = paths.iter().any(|path| path.has_addresses());
    let addresses = rows.iter().map(|row| row.address().len()).fold(ADDRESS.len(), usize::max);
    let distances = rows.iter().map(|row| row.distance().len()).fold(3, usize::max);
    let optional = optional_columns(paths.iter().any(|path| path.has_headroom()), &rows);
    let columns = [
        &[("", Fit::Number(2)), ("HOP", Fit::Number(distances))][..],
        &[("NODE", Fit::Text(0)), ("IN>OUT", Fit::Text(0))],
        &[
            (ADDRESS, Fit::Address(if has_addresses { addresses } else { 0 })),
            ("DEPTH", Fit::Number(7)),
        ],
        &DELAYS,
        &[("UTIL", Fit::Number(4))],
        &optional.iter().map(|&(column, _)| column).collect::<Vec<_>>(),
        &[(if with_ages { "      AGE" } else { " CAPACITY" }, Fit::Extra(9))],
        &[("HISTORY", Fit::Sparkline), (ROLE, Fit::Extra(10))],
    ];
    let chosen = view.charted_row(&directions);
    let worst = roles.iter().position(|roles| roles.iter().any(|role| matches!(role.0, 'B' | 'U')));
    let focus = if view.choice.row.is_some() { chosen } else { worst.unwrap_or(0) };
    let lines = rows.iter().zip(&roles).map(|(row, roles)| line(row, roles, &optional, with_ages));
    let mut grid = Grid { columns: columns.concat(), rows: lines.collect(), chosen, focus };
    let mut way = String::new();
    if session.run().targets.iter().any(|target| target.reverse) {
        let mut start = 0;
        for (trace, path) in &directions {
            let title = format!("{} {}", trace.preposition(), trace.host());
            way = if grid.chosen >= start { format!(", {}", trace.way()) } else { way };
            grid.insert_title(start, title);
            start += 1 + path.rows().len();
        }
    }

    let mut legend: Vec<_> = roles.iter().flatten().map(|role| (role.0, role.1)).collect();
    legend.sort_unstable();
    legend.dedup();
    let is_spelt_out = grid.shows(ROLE, width) && roles.iter().all(|roles| roles.len() < 2);
    legend.retain(|&(letter, _)| letter != '?' && !is_spelt_out);
    let legend: Vec<_> = legend.iter().map(|(letter, word)| format!("{letter} {word}")).collect();

    let row = &rows[chosen];
    let capacity = row.queue.capacity_bps.map(|rate| format!(", {}", Rate(rate)));
    let subject = match row.kind {
        Kind::Whole => "on the whole path".to_owned(),
        Kind::Unobserved { .. } => "is unknown at unobserved routers".to_owned(),
        Kind::Unread { between, .. } => format!("that no reading shows, {between}"),
        Kind::Node(Hop { address: Some(address), .. }) if !grid.shows(ADDRESS, width) => {
            format!("at {} ({address}){}", row.location(), capacity.unwrap_or_default())
        }
        _ => format!("at {}{}", row.location(), capacity.unwrap_or_default()),
    };
    Body { grid, legend: legend.join("   "), subject: subject + &way }
}

/// A path with flow control has its headroom instead of drops and marks, until it has had some.
fn optional_columns(has_headroom: bool, rows: &[Row<'_>]) -> Vec<Optional> {
    let series = || rows.iter().filter_map(|row| row.series);
    let has_rates = !has_headroom
        || series().any(|series| series.drops.get() > Some(0.0) || series.marks.get() > Some(0.0));
    let mut columns: Vec<Optional> = Vec::new();
    if has_rates {
        columns.push((("DROPS", Fit::Rate), |it| cell(it.drops_per_second.map(per_second))));
        columns.push((("MARKS", Fit::Rate), |it| cell(it.marks_per_second.map(per_second))));
    }
    if has_headroom {
        columns.push((("HEADROOM", Fit::Number(8)), |it| cell(it.headroom_bytes.map(size))));
    }
    if series().any(|series| series.shares_link) {
        let link: fn(&Queue) -> _ = |it| format!("{:>7}", cell(it.link_bytes.map(size)));
        columns.push((("   LINK", Fit::Extra(7)), link));
    }
    columns
}

fn line<'a>(
    row: &Row<'a>,
    roles: &[Role],
    optional: &[Optional],
    with_ages: bool,
) -> grid::Row<'a> {
    let mut cells = vec![roles.iter().map(|role| role.0).collect(), row.distance()];
    let tone = roles.first().map_or(Tone::Plain, |role| role.2);
    let Some(series) = row.series else {
        cells.push(match row.kind {
            Kind::Unobserved { first, last, .. } if first < last => {
                format!("··· {} unobserved routers ···", last - first + 1)
            }
            _ => "··· unobserved router ···".to_owned(),
        });
        return grid::Row { cells, history: None, tone };
    };
    let queue = &row.queue;
    let extra = match row.kind {
        Kind::Node(hop) if with_ages => cell(hop.age_ns.map(span)),
        _ => cell(queue.capacity_bps.filter(|_| !with_ages).map(Rate)),
    };
    cells.extend([row.node(), row.interfaces(), row.address(), cell(queue.bytes.map(size))]);
    cells.extend(delay_cells(&series.delays));
    cells.push(cell(queue.utilization.map(percent)));
    cells.extend(optional.iter().map(|(_, cell)| cell(queue)));
    cells.extend([format!("{extra:>9}"), String::new()]);
    cells.push(roles.first().map_or("", |role| role.1).to_owned());
    grid::Row { cells, history: Some(&series.delays.history), tone }
}

/// At most two, the more important first. Without victims, a root is no more than the bottleneck.
fn roles(path: &Path, row: &Row<'_>, has_victims: bool) -> Vec<Role> {
    const ROOT: Role = ('R', "root", Tone::Root);
    const CONGESTED: Role = ('C', "congested", Tone::Congested);
    let is_congested = row.queue.congested;
    let candidates = match row.kind {
        Kind::Node(hop) => {
            let is_bottleneck = hop.bottleneck && !findings::is_mostly_unread(&path.latest);
            let is_root = matches!(hop.root, Some(Root::Queue | Root::Beside));
            // A queue that drops while it is empty holds nobody back.
            let shows_root =
                is_root && (has_victims || !hop.bottleneck && !row.queue.is_dropping());
            let tone = if is_congested { Tone::Congested } else { Tone::Strong };
            vec![
                (shows_root, ROOT),
                (hop.victim, ('V', "victim", Tone::Victim)),
                (is_bottleneck, ('B', "bottleneck", tone)),
                (is_congested && !is_bottleneck && !hop.victim && !shows_root, CONGESTED),
            ]
        }
        Kind::Unobserved { is_root, .. } => {
            vec![(is_root, ROOT), (true, ('?', "unobserved", Tone::Unobserved))]
        }
        Kind::Local(_) => vec![(is_congested, CONGESTED)],
        Kind::Unread { .. } => vec![(is_congested, ('U', "unread", Tone::Congested))],
        Kind::Whole => {
            let carried = path.latest.aggregate.as_ref();
            vec![(carried.is_some_and(|whole| whole.queue.congested), CONGESTED)]
        }
    };
    candidates.into_iter().filter(|(holds, _)| *holds).map(|(_, role)| role).take(2).collect()
}

const ADDRESS: &str = "ADDRESS";
const ROLE: &str = "ROLE";
