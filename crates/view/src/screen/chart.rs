//! The chart of one row's recent queuing.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::symbols::Marker;
use ratatui::text::Line;
use ratatui::widgets::{Axis, Block, Borders, Chart, Dataset, GraphType, Widget};

use super::grid::shortened;
use super::tone::Tone;
use super::{View, WINDOWS};
use crate::words::span;
use crate::{History, Session};

/// Fewer lines show no shape.
pub(super) const MIN_HEIGHT: usize = 7;

pub(super) fn draw(
    view: &View,
    session: &Session,
    (subject, history): (&str, Option<&History>),
    area: Rect,
    buffer: &mut Buffer,
) {
    let slots = WINDOWS[view.window];
    let columns = |history| view.columns(session, history, slots as usize);
    let values = history.map(columns).unwrap_or_default();
    let top = round_up(values.iter().flatten().copied().max().unwrap_or(0));
    let points: Vec<_> = (values.iter().zip(0..))
        .map(|(value, slot)| value.map(|value| (f64::from(slot), value as f64)))
        .collect();
    // No line is drawn across a time without readings.
    let stretches: Vec<Vec<_>> = (points.split(Option::is_none))
        .filter(|stretch| !stretch.is_empty())
        .map(|stretch| stretch.iter().flatten().copied().collect())
        .collect();
    let losses: Vec<_> = (columns(&view.trace(session).losses).into_iter().zip(0..))
        .filter(|(lost, _)| *lost == Some(1))
        .map(|(_, slot)| (f64::from(slot), top as f64))
        .collect();

    let lines = stretches.iter().map(|stretch| {
        let line = Dataset::default().marker(Marker::Braille).graph_type(GraphType::Line);
        line.style(view.style(Tone::Accent)).data(stretch)
    });
    let dots = Dataset::default().marker(Marker::Dot).style(view.style(Tone::Congested));
    let faint = view.style(Tone::Faint);
    let key = if losses.is_empty() { "" } else { " • timeouts " };
    let room = usize::from(area.width).saturating_sub(key.len() + 2);
    let title = format!("{} ", shortened(&format!("Queuing {subject}"), room));
    let block = (Block::new().borders(Borders::TOP).border_style(faint))
        .title(Line::styled(title, view.style(Tone::Strong).not_dim()))
        .title(Line::styled(key, view.style(Tone::Congested).not_dim()).right_aligned());
    let ago = |slots: u64| format!("-{}", span(slots * session.slot_ns()));
    let clock = |slots: u64| {
        let day_ns = 24 * 3600 * 1_000_000_000;
        session.run().time_of_day(session.now_ns() + day_ns - slots * session.slot_ns() % day_ns)
    };
    let times = match view.playback {
        None => [ago(slots), ago(slots / 2), "now".to_owned()],
        Some(_) => [slots, slots / 2, 0].map(clock),
    };
    let heights = [0, top / 2, top].map(|delay| format!("{:>7}", span(delay)));
    Chart::new(lines.chain([dots.data(&losses)]).collect())
        .block(block)
        .x_axis(Axis::default().bounds([0.0, (slots - 1) as f64]).labels(times).style(faint))
        .y_axis(Axis::default().bounds([0.0, top as f64]).labels(heights).style(faint))
        .render(area, buffer);
}

/// The next round number whose half is round too. An idle path gets a millisecond.
fn round_up(nanoseconds: u64) -> u64 {
    let steps = (0..13)
        .flat_map(|power| [10, 12, 16, 20, 30, 40, 60, 80].map(|step| step * 10u64.pow(power)));
    let wanted = if nanoseconds == 0 { 1_000_000 } else { nanoseconds };
    { steps }.find(|&step| step >= wanted).unwrap_or(wanted)
}
