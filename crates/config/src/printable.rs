//! Text from a file, made harmless where it is shown.

use std::borrow::Cow;
use std::fmt::{self, Display};

/// Shows control characters as escapes such as `\u{1b}`, so that text cannot drive a terminal, start a
/// line of its own or turn the writing round. It pads as a string does.
#[derive(Debug, Clone, Copy)]
pub struct Printable<T>(pub T);

impl<T: Display> Display for Printable<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut shown = String::new();
        for c in self.0.to_string().chars() {
            if is_control(c) { shown.extend(c.escape_default()) } else { shown.push(c) }
        }
        f.pad(&shown)
    }
}

/// A cell of CSV that no spreadsheet takes for a formula: what starts as one does, and is not a number,
/// gets a `'` before it. In some languages a spreadsheet also starts a cell at each semicolon.
pub fn csv_cell(text: &str) -> Cow<'_, str> {
    let is_formula = |part: &str| {
        let start = part.trim_start_matches(|c: char| c.is_whitespace() || c == '"');
        start.starts_with(['=', '+', '-', '@']) && !part.parse::<f64>().is_ok_and(f64::is_finite)
    };
    if !text.contains(is_control) && !text.split(';').any(is_formula) {
        return text.into();
    }
    let guarded = |part| format!("{}{}", if is_formula(part) { "'" } else { "" }, Printable(part));
    text.split(';').map(guarded).collect::<Vec<_>>().join(";").into()
}

/// With those that are unseen but part lines or words, or set the direction of writing.
fn is_control(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}')
        || matches!(c, '\u{2060}'..='\u{2069}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
}
