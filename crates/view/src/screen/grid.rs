//! A table that fits itself to the width of the screen, with a sparkline in each row.

use ratatui::text::{Line, Span};
use unicode_width::UnicodeWidthStr;

use super::View;
use super::tone::Tone;
use crate::words::{cell, padded};
use crate::{Delays, History, Session};

/// What a tab shows.
#[derive(Debug)]
pub(super) struct Body<'a> {
    pub(super) grid: Grid<'a>,
    /// What the marks in the grid mean.
    pub(super) legend: String,
    /// The words after "Queuing" above the chart of the chosen row.
    pub(super) subject: String,
}

#[derive(Debug)]
pub(super) struct Grid<'a> {
    pub(super) columns: Vec<Column>,
    pub(super) rows: Vec<Row<'a>>,
    pub(super) chosen: usize,
    /// The row that stays in sight if not all fit.
    pub(super) focus: usize,
}

/// A heading, and how wide the column is.
pub(super) type Column = (&'static str, Fit);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Fit {
    /// This wide and to the right, so that changing values move nothing.
    Number(usize),
    /// One of a run of delays in milliseconds.
    Delay,
    /// One of a run of packets a second.
    Rate,
    /// As wide as its longest cell if there is room, and at least this wide before any is cut.
    Text(usize),
    /// Text of this width, left out where it would crowd the rest.
    Extra(usize),
    /// The same, but left out only after those.
    Address(usize),
    /// Takes what is left.
    Sparkline,
}

#[derive(Debug)]
pub(super) struct Row<'a> {
    /// One for each column. In a row with fewer, the last runs on through the rest.
    pub(super) cells: Vec<String>,
    pub(super) history: Option<&'a History>,
    pub(super) tone: Tone,
}

impl Grid<'_> {
    /// The lines above the rows.
    pub(super) const HEAD: usize = 2;

    /// The headings, and the rows that fit in `height` lines with them.
    pub(super) fn lines(
        &self,
        view: &View,
        session: &Session,
        (width, height): (usize, usize),
    ) -> Vec<Line<'static>> {
        let widths = self.widths(width);
        let shown = || self.columns.iter().zip(&widths).enumerate().filter(|(_, (_, w))| **w > 0);
        let cells =
            shown().find(|(_, (column, _))| column.1 == Fit::Sparkline).map_or(0, |(_, c)| *c.1);
        let sparks: Vec<_> = (self.rows.iter())
            .map(|row| row.history.map_or_else(Vec::new, |past| view.columns(session, past, cells)))
            .collect();
        // One scale for all rows, so that their heights compare.
        let top = sparks.iter().flatten().flatten().copied().max().unwrap_or(0).max(1);

        let room = height.saturating_sub(Self::HEAD).min(self.rows.len());
        let first = self.focus.saturating_sub(room / 2).min(self.rows.len() - room);
        let headings =
            shown().map(|(_, (&(heading, fit), &width))| fitted(heading, width, fit) + " ");
        let mut lines = vec![
            Line::styled(self.banner(&widths, first, room), view.style(Tone::Faint)),
            Line::styled(headings.collect::<String>(), view.style(Tone::Strong)),
        ];
        for (index, row) in self.rows.iter().enumerate().skip(first).take(room) {
            let span = |(column, (&(_, fit), &width)): (usize, (&Column, &usize))| {
                let text = row.cells.get(column)?;
                let style = view.style(row.tone);
                let text = match fit {
                    _ if column + 1 == row.cells.len() && column + 1 < widths.len() => text.clone(),
                    Fit::Sparkline => sparkline(&sparks[index], top),
                    _ => fitted(text, width, fit),
                };
                let is_chosen = index == self.chosen && column < 3 && fit != Fit::Delay;
                Some(Span::styled(text + " ", if is_chosen { style.reversed() } else { style }))
            };
            lines.push(shown().filter_map(span).collect());
        }
        lines
    }

    /// Puts a line of text before a row.
    pub(super) fn insert_title(&mut self, at: usize, title: String) {
        self.rows.insert(at, Row { cells: vec![title], history: None, tone: Tone::Faint });
        for index in [&mut self.chosen, &mut self.focus] {
            *index += usize::from(*index >= at);
        }
    }

    /// Whether the column with this heading is shown at that width.
    pub(super) fn shows(&self, heading: &str, width: usize) -> bool {
        self.columns.iter().zip(self.widths(width)).any(|(column, w)| column.0 == heading && w > 0)
    }

    /// Names the units above the delays and the rates, and says which rows are shown if not all are.
    fn banner(&self, widths: &[usize], first: usize, room: usize) -> String {
        let extent = |index: usize| widths[index] + usize::from(widths[index] > 0);
        let mut banner = String::new();
        for (fit, unit) in [(Fit::Delay, " queuing in ms "), (Fit::Rate, " per sec ")] {
            let is_of_run = |index: &usize| self.columns[*index].1 == fit;
            let before = (0..widths.len()).take_while(|index| !is_of_run(index)).map(extent).sum();
            if let Some(over) =
                (0..widths.len()).filter(is_of_run).map(extent).sum::<usize>().checked_sub(1)
            {
                banner = format!("{banner:before$}{unit:─^over$}");
            }
        }
        if room < self.rows.len() {
            let part = format!("rows {}-{} of {}", first + 1, first + room, self.rows.len());
            // The room before the delays is free, and that after the rates may be too short.
            let free = banner.chars().take_while(|&c| c == ' ').count();
            match part.len() < free {
                true => banner.replace_range(..part.len(), &part),
                false => banner += &format!(" {part}"),
            }
        }
        banner
    }

    /// 0 for a column that is left out.
    fn widths(&self, available: usize) -> Vec<usize> {
        let natural = |(index, &(heading, fit)): (usize, &Column)| match fit {
            Fit::Number(width) | Fit::Extra(width) | Fit::Address(width) => width,
            Fit::Delay | Fit::Rate => 5,
            Fit::Sparkline => MIN_SPARKLINE,
            Fit::Text(min) => (self.rows.iter())
                .filter(|row| row.cells.len() == self.columns.len())
                .map(|row| row.cells[index].width())
                .fold(min.max(heading.len()), usize::max),
        };
        let mut widths: Vec<_> = self.columns.iter().enumerate().map(natural).collect();
        let total = |widths: &[usize]| {
            widths.iter().filter(|&&width| width > 0).map(|width| width + 1).sum::<usize>() - 1
        };
        let indexes = |wanted: fn(Fit) -> bool| {
            (0..self.columns.len()).filter(move |&index| wanted(self.columns[index].1))
        };
        for extra in indexes(|fit| matches!(fit, Fit::Extra(_))) {
            if total(&widths) + MIN_SPARKLINE > available {
                widths[extra] = 0;
            }
        }
        for address in indexes(|fit| matches!(fit, Fit::Address(_))) {
            if total(&widths) > available {
                widths[address] = 0;
            }
        }
        for _ in available..total(&widths) {
            let texts = indexes(|fit| matches!(fit, Fit::Text(_)));
            match texts.max_by_key(|&index| widths[index]) {
                Some(widest) if widths[widest] > MIN_TEXT => widths[widest] -= 1,
                _ => break,
            }
        }
        for sparkline in indexes(|fit| fit == Fit::Sparkline) {
            let spare = available.saturating_sub(total(&widths));
            widths[sparkline] = (MIN_SPARKLINE + spare).min(MAX_SPARKLINE);
        }
        widths
    }
}

/// The columns of [`delay_cells`].
pub(super) const DELAYS: [Column; 4] =
    [("LAST", Fit::Delay), ("MEAN", Fit::Delay), ("P99", Fit::Delay), ("WORST", Fit::Delay)];

pub(super) fn delay_cells(delays: &Delays) -> Vec<String> {
    delays.figures().map(|delay| cell(delay.map(milliseconds))).into()
}

/// Cuts to `width` columns, and shows that with an ellipsis.
pub(super) fn shortened(text: &str, width: usize) -> String {
    if text.width() <= width {
        return text.to_owned();
    }
    let ends = text.char_indices().map(|(at, _)| at);
    let end = ends.take_while(|&end| text[..end].width() < width).last();
    end.map_or_else(String::new, |end| format!("{}…", &text[..end]))
}

fn fitted(text: &str, width: usize, fit: Fit) -> String {
    padded(&shortened(text, width), width, !matches!(fit, Fit::Number(_) | Fit::Delay | Fit::Rate))
}

/// Five characters at most.
fn milliseconds(nanoseconds: u64) -> String {
    let value = nanoseconds as f64 / 1e6;
    match value {
        0.0 => "0".to_owned(),
        ..0.0005 => "<.001".to_owned(),
        ..0.9995 => format!("{value:.3}"),
        ..9.995 => format!("{value:.2}"),
        ..99.95 => format!("{value:.1}"),
        ..99_999.5 => format!("{value:.0}"),
        _ => format!("{:.0}s", value / 1000.0),
    }
}

/// A blank is a time without a reading, and the lowest bar an empty queue or nearly so.
fn sparkline(values: &[Option<u64>], top: u64) -> String {
    const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    let bar = |value: u64| BARS[((value * 7 + top / 2) / top) as usize];
    values.iter().map(|value| value.map_or(' ', bar)).collect()
}

const MIN_TEXT: usize = 4;
const MIN_SPARKLINE: usize = 7;
const MAX_SPARKLINE: usize = 50;
