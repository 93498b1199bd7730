//! The list of keys and marks.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, Padding, Paragraph, Widget};

use super::View;
use super::tone::Tone;

pub(super) fn draw(view: &View, area: Rect, buffer: &mut Buffer) {
    let own = if view.playback.is_some() { &REPLAY[..] } else { &LIVE };
    let entry = |key: &str, meaning: &'static str, tone| {
        Line::from(vec![Span::styled(format!("{key:<14}"), view.style(tone)), meaning.into()])
    };
    let keys = KEYS.iter().chain(own).map(|(key, meaning)| entry(key, meaning, Tone::Strong));
    let marks = MARKS.iter().map(|(mark, meaning, tone)| entry(mark, meaning, *tone));
    let lines: Vec<_> = keys.chain([Line::default()]).chain(marks).collect();
    let block =
        Block::bordered().title(" Help: any key closes it ").padding(Padding::horizontal(1));
    Paragraph::new(lines).block(block).render(area, buffer);
}

const KEYS: [(&str, &str); 9] = [
    ("1-4, ← →, Tab", "Show hops, paths, classes or destinations"),
    ("↑ ↓, j k", "Choose a row; the chart shows it"),
    ("Enter", "Show the hops of the chosen row"),
    ("Esc", "Back to the whole of the path that probes take"),
    ("p, c, d", "The next path, class or destination; Shift goes back"),
    ("+ -", "Show a shorter or a longer time"),
    ("r", "Reset all figures"),
    ("q, Ctrl-C", "Quit"),
    ("?, h", "This help"),
];
const LIVE: [(&str, &str); 1] = [("f, Space", "Freeze the screen; probing and recording go on")];
const REPLAY: [(&str, &str); 3] = [
    ("f, Space", "Pause"),
    ("< >", "Play at half or twice the speed"),
    ("[ ]", "Skip back or on by the width of the chart"),
];
const MARKS: [(&str, &str, Tone); 7] = [
    ("B bottleneck", "The longest queue of the path", Tone::Congested),
    ("C congested", "Another queue that is past its node's threshold, or drops", Tone::Congested),
    ("U unread", "Delay that check probes meet, but no reading shows", Tone::Congested),
    ("R root", "Where backpressure starts", Tone::Root),
    ("V victim", "A queue that the next node holds back", Tone::Victim),
    ("? unobserved", "Routers that report nothing", Tone::Unobserved),
    ("-", "A value that is unavailable", Tone::Plain),
];
