//! The report of a recording of `falcon trace`.

use falcon_report::{Chart, HeatMap, Page, Table, Unit};

use crate::sample::Router;
use crate::{Delays, History, Kind, Path, Row, Session, Trace, details, summary};

/// The most paths of one target that a page shows. It takes those with the most replies.
const MAX_PATHS: usize = 8;

/// The page of a session that has kept its whole history. `is_cut` says that its file was cut off.
pub fn page(session: &Session, is_cut: bool) -> Page {
    let run = session.run();
    let traces = session.traces();
    let mut hosts: Vec<_> = traces.iter().map(Trace::host).collect();
    hosts.dedup();
    let length = Unit::Nanoseconds.show(session.now_ns() as f64);
    let interval = Unit::Nanoseconds.show(run.interval_ns as f64);
    let mut note =
        format!("Recorded for {length} from {}, with a probe every {interval}.", run.date(0));
    note += &format!(" Clock times are in {}.", run.zone());
    if is_cut {
        note += " The recording was cut off, and is shown up to its last whole sample.";
    }
    let ways = if run.targets.iter().any(|it| it.reverse) { "to and from" } else { "to" };
    let title = format!("Queues on the way {ways} {}", hosts.join(", "));
    let mut page = Page {
        title,
        notes: vec![note, crate::worst::worst(session).trim_end().to_owned()],
        heat_maps: vec![],
        tables: vec![],
        charts: vec![],
    };
    for trace in traces {
        add(&mut page, session, trace);
    }
    let delays = page.heat_maps.iter().flat_map(|map| &map.rows).flat_map(|(_, delays)| delays);
    let worst_ns = delays.flatten().flatten().copied().max().unwrap_or(0);
    page.heat_maps.iter_mut().for_each(|map| map.worst_ns = worst_ns);
    page
}

fn add(page: &mut Page, session: &Session, trace: &Trace) {
    let paths = trace.busiest_paths();
    let title = trace.title();
    let mut sentences = summary::probes(trace);
    if paths.len() > MAX_PATHS {
        sentences.push(format!("Of its {} paths, the {MAX_PATHS} busiest are shown.", paths.len()));
    }
    if let [only] = paths[..] {
        sentences.extend(summary::verdict(only));
    }
    sentences.extend(details::ending(trace));
    page.notes.push(format!("{} {title}: {}", trace.preposition(), sentences.join(" ")));
    let title = if trace.target.reverse { format!("from {title}") } else { title };
    for &path in paths.iter().take(MAX_PATHS) {
        let mut title = title.clone();
        if let Some(which) = summary::path_title(trace, path) {
            page.notes.push(format!("{which}: {}", summary::verdict(path).join(" ")));
            title += &format!(", path {}", path.number);
        }
        let rows = path.rows();
        let delays =
            |row: &Row<'_>| row.series.map(|series| columns(session, &series.delays.history));
        page.heat_maps.push(HeatMap {
            title: format!("Queuing by hop and time: {title}"),
            start_ns: session.run().start_of_day_ns(),
            column_ns: session.slot_ns(),
            worst_ns: 0,
            rows: rows.iter().map(|row| (name(row), delays(row))).collect(),
            timeouts: columns(session, &trace.losses).iter().map(|&lost| lost == Some(1)).collect(),
        });
        let cells = rows.iter().map(|row| summary::cells(path, row));
        page.tables
            .push(Table::new(&format!("Hops: {title}"), summary::headings(path)).with_rows(cells));
        if let Some((_, location, time_ns, talkers)) = &path.worst_talkers {
            let title = format!("Who filled {location} at {}", session.run().time_of_day(*time_ns));
            let rows = talkers.iter().map(|talker| vec![talker.flow(), talker.percent()]);
            page.tables.push(Table::new(&title, ["Flow", "Share"]).with_rows(rows));
        }
    }
    if let Some((headings, rows)) = details::routers(trace).split_first() {
        page.tables.push(Table::new(&format!("Pings: {title}"), headings).with_rows(rows.to_vec()));
    }
    if let Some(path) = paths.first() {
        let which = (paths.len() > 1).then(|| format!(", path {}", path.number));
        page.charts.extend(charts(session, trace, path, &which.unwrap_or_default()));
    }
    page.charts.extend(ping_chart(session, trace));
}

/// Of the furthest routers, whose pings have met every queue before them.
fn ping_chart(session: &Session, trace: &Trace) -> Option<Chart> {
    let line = |(router, rtts): (&Router, &Delays)| {
        let (mut points, mut last) = (Vec::new(), None);
        for (rtt, slot) in columns(session, &rtts.history).into_iter().zip(0..) {
            let Some(rtt) = rtt else { continue };
            let time = session.run().start_of_day_ns() + slot * session.slot_ns();
            if last.replace(time).is_some_and(|last| time - last > PING_GAP_NS + session.slot_ns())
            {
                points.push((time as f64, f64::NAN));
            }
            points.push((time as f64, rtt as f64));
        }
        Some((format!("{}: {}", router.distance, router.address?), points))
    };
    let mut lines: Vec<_> = trace.routers.iter().zip(trace.pings.rtts()).filter_map(line).collect();
    lines.retain(|line| !line.1.is_empty());
    lines.drain(..lines.len().saturating_sub(MAX_LINES));
    let title = format!("Pings: {}{}", trace.host(), trace.class_suffix());
    let axes = [("Time", Unit::Clock), ("RTT", Unit::Nanoseconds)];
    (!lines.is_empty()).then(|| Chart { caption: PINGS, ..Chart::new(&title, axes, lines) })
}

/// One that would show only zeros is left out.
fn charts(session: &Session, trace: &Trace, path: &Path, which: &str) -> Vec<Chart> {
    let rows = path.rows();
    let has_nodes = rows.iter().any(|row| matches!(row.kind, Kind::Node(_)));
    let mut queues: Vec<_> = (rows.iter().filter(|row| row.kind != Kind::Whole || !has_nodes))
        .filter_map(|row| Some((name(row), row.series?)))
        .collect();
    queues.sort_by_key(|(_, series)| std::cmp::Reverse(series.delays.worst));
    queues.truncate(MAX_LINES);

    let points = |history: &History, scale: f64| -> Vec<_> {
        let point = |(value, slot): (Option<u64>, u64)| {
            let time = session.run().start_of_day_ns() + slot * session.slot_ns();
            (time as f64, value.map_or(f64::NAN, |value| value as f64 * scale))
        };
        let points: Vec<_> = columns(session, history).into_iter().zip(0..).map(point).collect();
        if points.iter().all(|point| point.1.is_nan()) { Vec::new() } else { points }
    };
    let delays =
        queues.iter().map(|(name, series)| (name.clone(), points(&series.delays.history, 1.0)));
    let loads =
        queues.iter().map(|(name, series)| (name.clone(), points(&series.utilization, 0.1)));
    let rtt = vec![("RTT".to_owned(), points(&trace.rtt.history, 1.0))];
    let chart = |what: &str, which: &str, y, caption, lines: Vec<_>| {
        let title = format!(
            "{what}: {}{}{which}",
            if trace.target.reverse { trace.way() } else { trace.host() },
            trace.class_suffix()
        );
        Chart { caption, ..Chart::new(&title, [("Time", Unit::Clock), y], lines) }
    };
    let mut charts = vec![
        chart("Queuing", which, ("Delay", Unit::Nanoseconds), QUEUING, delays.collect()),
        chart("Utilization", which, ("Percent", Unit::Number), UTILIZATION, loads.collect()),
        chart("RTT", "", ("Delay", Unit::Nanoseconds), RTT, rtt),
    ];
    charts.retain(|chart| {
        chart.lines.iter().flat_map(|line| &line.points).any(|point| point.1 > 0.0)
    });
    charts
}

fn columns(session: &Session, history: &History) -> Vec<Option<u64>> {
    history.columns(0, session.slot_ns(), (session.now_ns() / session.slot_ns()) as usize + 1)
}

fn name(row: &Row<'_>) -> String {
    match row.distance() {
        distance if distance.is_empty() => row.location(),
        distance => format!("{distance}: {}", row.location()),
    }
}

/// As many as have colours of their own.
const MAX_LINES: usize = 10;
/// A round of pings is missing.
const PING_GAP_NS: u64 = 2_000_000_000;
const PINGS: &str =
    "A rise at one hop and all beyond it is a queue before that hop, in either direction.";
const QUEUING: &str = "The worst delay in each column of the heat map, for the ten longest queues.";
const UTILIZATION: &str = "How busy the interfaces of those queues were, over all classes.";
const RTT: &str = "The probes' own. In a priority class they pass the queues that they read.";
