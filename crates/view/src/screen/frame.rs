//! The whole screen: tabs, the target, what is wrong, a table, notes, a chart and the keys.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::{Line, Span};
use ratatui::widgets::{Paragraph, Widget, Wrap};
use unicode_width::UnicodeWidthStr;

use super::grid::{Grid, shortened};
use super::tone::Tone;
use super::{TABS, Tab, View, chart, help, hops, lists};
use crate::sample::Reply;
use crate::words::span;
use crate::{Path, Session, Trace, details, findings};

pub(super) fn draw(view: &View, session: &Session, buffer: &mut Buffer) {
    let mut rest = buffer.area;
    let width = usize::from(rest.width);
    if rest.width < MIN_SIZE.0 || rest.height < MIN_SIZE.1 {
        let plea = format!("Enlarge the window to {}x{}, or press q.", MIN_SIZE.0, MIN_SIZE.1);
        return Paragraph::new(plea).wrap(Wrap { trim: true }).render(rest, buffer);
    }
    tabs(view, session, width).render(take(&mut rest, 1), buffer);
    if view.shows_help {
        return help::draw(view, rest, buffer);
    }
    rest.height -= 1;
    keys(view).render(Rect { y: rest.bottom(), height: 1, ..rest }, buffer);
    status(view, session, width).render(take(&mut rest, 1), buffer);
    let (mut notes, tone) = sentences(view, session);
    let headline = Paragraph::new(notes.remove(0)).style(view.style(tone));
    headline.wrap(Wrap { trim: true }).render(take(&mut rest, 2), buffer);

    let directions = view.directions(session);
    let details = details(view, session, &directions);
    let body = match (view.tab, view.shown_path(session)) {
        (Tab::Hops, _) if !directions.is_empty() => hops::body(view, session, width),
        (Tab::Paths, Some(path)) => lists::paths(view, session, path),
        (Tab::Hops | Tab::Paths, _) => return Paragraph::new(details).render(rest, buffer),
        (Tab::Classes | Tab::Destinations, _) => lists::targets(view, session),
    };
    // Lines for notes are always reserved, so that the layout does not jump.
    let height = usize::from(rest.height);
    let wanted = Grid::HEAD + body.grid.rows.len();
    let notes_height = (1 + notes.len()).clamp(3, 6).min(height.saturating_sub(wanted.min(6)));
    let details_height = details.len().min((height - notes_height).saturating_sub(wanted));
    let height = height - details_height;
    let least = if details.is_empty() { wanted.min(6) } else { wanted };
    let beside_chart = (height - notes_height).saturating_sub(chart::MIN_HEIGHT);
    let has_chart = beside_chart >= least;
    let table_height = wanted.min(if has_chart { beside_chart } else { height - notes_height });
    let lines = body.grid.lines(view, session, (width, table_height));
    Paragraph::new(lines).render(take(&mut rest, table_height), buffer);

    let legend = Line::styled(body.legend, view.style(Tone::Faint));
    let notes = notes.iter().map(|note| Line::from(shortened(note, width)));
    Paragraph::new([legend].into_iter().chain(notes).collect::<Vec<_>>())
        .render(take(&mut rest, notes_height), buffer);
    Paragraph::new(details).render(take(&mut rest, details_height), buffer);
    if has_chart {
        let history = body.grid.rows[body.grid.chosen].history;
        chart::draw(view, session, (&body.subject, history), rest, buffer);
    }
}

fn details(view: &View, session: &Session, directions: &[(&Trace, &Path)]) -> Vec<Line<'static>> {
    let talkers = directions.iter().flat_map(|(_, path)| details::talkers(&path.latest, true));
    let out = directions.first().map_or(view.trace(session), |(trace, _)| trace);
    let lines = talkers.chain(details::router_lines(out));
    lines.filter(|_| view.tab == Tab::Hops).map(Line::from).collect()
}

/// At least one, and the tone of the first. Of two directions, the worse comes first.
fn sentences(view: &View, session: &Session) -> (Vec<String>, Tone) {
    let trace = view.trace(session);
    let mut directions = view.directions(session);
    if directions.is_empty() {
        let silence = format!("No FALCON reply from {}", trace.host());
        return match (trace.lost + trace.refused, trace.has_routers()) {
            (0, _) => (vec!["Waiting for a reply.".to_owned()], Tone::Plain),
            (_, false) => (vec![silence + "."], Tone::Congested),
            (_, true) => {
                (vec![format!("{silence}, so no queue can be read. {WHAT_ANSWERS}")], Tone::Victim)
            }
        };
    }
    let longest = |path: &Path| path.rows().iter().filter_map(|row| row.queue.delay_ns).max();
    directions
        .sort_by_key(|(_, path)| std::cmp::Reverse(path.is_congested().then(|| longest(path))));
    let is_two_way = session.run().targets.iter().any(|target| target.reverse);
    let each = directions.into_iter().map(|(trace, path)| {
        let (mut sentences, tone) = of_direction(session, trace, path);
        if is_two_way {
            sentences[0] = format!("{} {}: {}", trace.preposition(), trace.host(), sentences[0]);
        }
        (sentences, tone)
    });
    each.reduce(|(first, tone), (second, _)| ([first, second].concat(), tone))
        .expect("there is a direction")
}

fn of_direction(session: &Session, trace: &Trace, path: &Path) -> (Vec<String>, Tone) {
    let mut sentences = [findings::of(trace, path), findings::of_probes(trace)].concat();
    let is_taken = trace.path().is_some_and(|taken| taken.number == path.number);
    let tone = if !is_taken && !session.run().all_paths {
        let ago = span(session.now_ns() - path.seen_ns);
        sentences.insert(0, format!("Probes left this path {ago} ago; these readings are old."));
        Tone::Victim
    } else if trace.lost_in_a_row > 0 || path.is_congested() {
        Tone::Congested
    } else if is_all_clear(&path.latest) {
        Tone::Calm
    } else {
        Tone::Strong
    };
    (sentences, tone)
}

fn is_all_clear(reply: &Reply) -> bool {
    let is_whole = reply.unobserved == 0 || reply.check.is_some();
    reply.total_ns() == Some(0) && is_whole && findings::doubt(reply).is_none()
}

fn tabs(view: &View, session: &Session, width: usize) -> Line<'static> {
    let tab = |(&tab, digit): (&Tab, u8)| {
        let count = match tab {
            Tab::Hops => 0,
            Tab::Paths => view.trace(session).paths.len(),
            Tab::Classes | Tab::Destinations => view.targets(tab, session).len(),
        };
        let count = if count > 1 { format!(" ({count})") } else { String::new() };
        let title = format!("{digit} {tab:?}{count}");
        if tab == view.tab {
            Span::styled(format!("[{title}]"), view.style(Tone::Accent).bold())
        } else {
            Span::raw(format!(" {title} "))
        }
    };
    let seconds = session.now_ns() / 1_000_000_000;
    let (state, time) = match view.playback {
        None => {
            let state = if view.is_frozen { "FROZEN" } else { "live" };
            (state, format!("{}:{:02}", seconds / 60, seconds % 60))
        }
        Some(playback) => {
            let state = if view.is_frozen { "PAUSED" } else { "replay" };
            let speed = match playback.speed {
                1.0 => String::new(),
                speed => format!("{}x ", (speed * 100.0).round() / 100.0),
            };
            let time = session.run().time_of_day(session.now_ns());
            (if playback.has_ended { "END" } else { state }, speed + &time)
        }
    };
    let is_still = view.is_frozen || view.playback.is_some_and(|playback| playback.has_ended);
    let style =
        if is_still { view.style(Tone::Victim).reversed() } else { view.style(Tone::Faint) };
    let mut line: Line<'_> = TABS.iter().zip(1..).map(tab).collect();
    let state = Span::styled(format!("{state} {time}"), style);
    line.push_span(" ".repeat(width.saturating_sub(line.width() + state.width())));
    line.push_span(state);
    line
}

/// What does not fit goes in this order: the baseline, the address, the end of the name.
fn status(view: &View, session: &Session, width: usize) -> Line<'static> {
    let trace = view.trace(session);
    let path = view.shown_path(session);
    let counts = format!("{} answered, {} lost", trace.answered, trace.lost);
    let rtt = path.map(|path| format!("RTT {:<7}  ", span(path.latest.rtt_ns))).unwrap_or_default();
    let baseline = path.map(|path| format!("baseline {:<7}  ", span(path.latest.baseline_ns)));
    let which =
        path.filter(|_| trace.paths.len() > 1).map(|path| format!(", path {}", path.number));
    let tail = trace.class_suffix() + &which.unwrap_or_default();

    let room = |right: &str| {
        width.saturating_sub(trace.preposition().len() + 2 + tail.len() + right.width() + 1)
    };
    let full = format!("{rtt}{}{counts}", baseline.unwrap_or_default());
    let destination = trace.destination();
    let right = if destination.width() <= room(&full) { full } else { rtt + &counts };
    let host = if destination.width() <= room(&right) { destination } else { trace.host() };
    let left = format!("{} {}{tail}", trace.preposition(), shortened(&host, room(&right).max(8)));
    let gap = " ".repeat(width.saturating_sub(left.width() + right.width()).max(1));
    Line::from(format!("{left}{gap}{right}"))
}

fn keys(view: &View) -> Line<'static> {
    let own: &[_] = match view.playback {
        Some(_) => &[("f", "pause"), ("<>", "speed"), ("[]", "skip")],
        None if view.is_frozen => &[("f", "thaw"), ("+-", "zoom")],
        None => &[("f", "freeze"), ("+-", "zoom")],
    };
    let first = [("q", "quit"), ("?", "help"), ("←→", "tab"), ("↑↓", "row")];
    let spans = first.iter().chain(own).chain(&[("r", "reset")]).flat_map(|(key, meaning)| {
        let meaning = Span::styled(format!(" {meaning}  "), view.style(Tone::Faint));
        [Span::styled(*key, view.style(Tone::Strong)), meaning]
    });
    spans.collect()
}

/// Splits lines off the top of `rest`.
fn take(rest: &mut Rect, lines: usize) -> Rect {
    let height = lines.min(rest.height.into()) as u16;
    let taken = Rect { height, ..*rest };
    rest.y += height;
    rest.height -= height;
    taken
}

const WHAT_ANSWERS: &str = "It takes a responder there, or a node with --answer.";
const MIN_SIZE: (u16, u16) = (40, 10);
