//! Styles. Colour only repeats what letters, bold or reverse video say.

use ratatui::style::{Color, Style};

use super::View;

/// What a piece of the screen means.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Tone {
    Plain,
    Faint,
    Strong,
    Accent,
    Calm,
    Congested,
    Root,
    Victim,
    Unobserved,
}

impl View {
    pub(super) fn style(&self, tone: Tone) -> Style {
        let plain = Style::new();
        let (style, color) = match tone {
            Tone::Plain => (plain, None),
            Tone::Faint => (plain.dim(), None),
            Tone::Strong => (plain.bold(), None),
            Tone::Accent => (plain, Some(Color::Cyan)),
            Tone::Calm => (plain.bold(), Some(Color::Green)),
            Tone::Congested => (plain.bold(), Some(Color::Red)),
            Tone::Root => (plain.bold(), Some(Color::Magenta)),
            Tone::Victim => (plain.bold(), Some(Color::Yellow)),
            Tone::Unobserved => (plain.italic(), Some(Color::Blue)),
        };
        color.filter(|_| self.has_color).map_or(style, |color| style.fg(color))
    }
}
