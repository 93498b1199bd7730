//! How values are spelt.

use std::fmt::Display;
use std::time::Duration;

use falcon_config::{Size, Span};
use unicode_width::UnicodeWidthStr;

use crate::sample::Label;

/// `-` is an unavailable value.
pub(crate) fn cell(value: Option<impl Display>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string())
}

pub(crate) fn span(nanoseconds: u64) -> Span {
    Span(Duration::from_nanos(nanoseconds))
}

pub(crate) fn size(bytes: u32) -> Size {
    Size(bytes.into())
}

/// Packets a second, in at most five characters. Only none at all is 0.
pub(crate) fn per_second(rate: impl Into<f64>) -> String {
    match rate.into() {
        0.0 => "0".to_owned(),
        ..1.0 => "<1".to_owned(),
        rate @ ..99_999.5 => format!("{rate:.0}"),
        rate @ ..9_999_500.0 => format!("{:.0}k", rate / 1e3),
        rate => format!("{:.0}M", rate / 1e6),
    }
}

/// Neither 0% nor 100% is the result of rounding.
pub(crate) fn share(part: u64, whole: u64) -> String {
    let percent = 100.0 * part as f64 / whole.max(1) as f64;
    match percent {
        _ if part > 0 && percent < 1.0 => "<1%".to_owned(),
        _ if part < whole && percent > 99.0 => ">99%".to_owned(),
        _ => format!("{percent:.0}%"),
    }
}

pub(crate) fn percent(fraction: impl Into<f64>) -> String {
    format!("{:.0}%", 100.0 * fraction.into().clamp(0.0, 1.0))
}

/// The name if there is one, else the id.
pub(crate) fn label(label: &Label) -> String {
    label.name.as_ref().map_or_else(|| cell(label.id), ToString::to_string)
}

/// The names of RFC 2474, RFC 2597 and RFC 3246, and else the number.
pub fn class_name(dscp: u8) -> String {
    match (dscp / 8, dscp % 8) {
        (5, 6) => "EF".to_owned(),
        (class @ 1..=7, 0) => format!("CS{class}"),
        (class @ 1..=4, drop @ (2 | 4 | 6)) => format!("AF{class}{}", drop / 2),
        _ => dscp.to_string(),
    }
}

/// Pads to a width in columns of a terminal, of which some characters take two.
pub(crate) fn padded(text: &str, width: usize, is_left: bool) -> String {
    let room = " ".repeat(width.saturating_sub(text.width()));
    if is_left { format!("{text}{room}") } else { format!("{room}{text}") }
}
