//! Rates, sizes and spans of time. A spelling that could mean two things is refused.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Deserializer};

use crate::closest;

/// A quantity that cannot be read. The message shows the text and a way to write it.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("`{text}` is not a {quantity}: {problem}")]
pub struct UnitError {
    text: String,
    quantity: &'static str,
    problem: String,
}

/// Bits a second, from 1 b/s to 4 Tb/s: `100Mbit`, `100 Mbps` or `0.1Gb/s`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rate(pub u64);

/// Bytes, up to 1 TiB: `1500B`, `64KB` (thousands) or `32MiB` (powers of 1024).
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size(pub u64);

/// A span of time, up to a year: `200us`, `1.5ms`, `10s` or `2min`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span(pub Duration);

impl Span {
    /// In nanoseconds.
    pub fn nanos(self) -> u64 {
        self.0.as_nanos() as u64
    }
}

impl FromStr for Rate {
    type Err = UnitError;

    fn from_str(text: &str) -> Result<Self, UnitError> {
        const RATE: Quantity = Quantity {
            name: "rate",
            units: "a unit of bits such as `100Mbit`, `100Mbps` or `0.1Gb/s`",
            range: (1..=4_000_000_000_000, "1bit to 4Tbit"),
            scale: |unit| {
                let (scale, rest) = decimal_prefix(unit);
                // Only where `bit` is not spelt out does the case tell bits from bytes.
                let is_spelt = ["bit", "bits", "bit/s", "bits/s"].contains(&&*rest.to_lowercase());
                (is_spelt || ["bps", "b/s"].contains(&rest)).then_some(scale)
            },
            guess: |number, unit| {
                let (prefix, rest) = split_prefix(unit);
                Some(match rest {
                    "B" | "Bps" | "B/s" | "BPS" | "byte" | "byte/s" | "bytes/s" => format!(
                        "`{number}{prefix}bit`, or `{}{prefix}bit` for so many bytes a second",
                        8.0 * number
                    ),
                    "" | "b" if !prefix.is_empty() => format!("`{number}{prefix}bit`"),
                    _ => format!("`{number}{prefix}{}`", closest(rest, ["bit", "bps", "b/s"])?),
                })
            },
        };
        RATE.parse(text).map(Self)
    }
}

impl FromStr for Size {
    type Err = UnitError;

    fn from_str(text: &str) -> Result<Self, UnitError> {
        const SIZE: Quantity = Quantity {
            name: "size",
            units: "a unit of bytes such as `1500B`, `64KB` or `32MiB`",
            range: (0..=1 << 40, "0B to 1TiB"),
            scale: |unit| match decimal_prefix(unit) {
                (scale, "B" | "byte" | "bytes" | "Byte" | "Bytes") => Some(scale),
                (scale, "iB") if scale > 1 => Some(1024u64.pow(scale.ilog10() / 3)),
                _ => None,
            },
            guess: |number, unit| match split_prefix(unit) {
                ("", "" | "b") => Some(format!("`{number}B`")),
                (prefix, "" | "b") => {
                    Some(format!("`{number}{prefix}B` or `{number}{}iB`", prefix.to_uppercase()))
                }
                (prefix, "i" | "ib" | "IB") => {
                    Some(format!("`{number}{}iB`", prefix.to_uppercase()))
                }
                _ => None,
            },
        };
        SIZE.parse(text).map(Self)
    }
}

impl FromStr for Span {
    type Err = UnitError;

    fn from_str(text: &str) -> Result<Self, UnitError> {
        const SPAN: Quantity = Quantity {
            name: "span of time",
            units: "a unit such as `200us`, `10ms`, `1.5s` or `2min`",
            range: (0..=366 * 24 * 3600 * SECOND, "0s to a year"),
            scale: |unit| match unit {
                "ns" | "nsec" => Some(1),
                "us" | "usec" | "µs" | "μs" => Some(1000),
                "ms" | "msec" => Some(1_000_000),
                "s" | "sec" => Some(SECOND),
                "min" => Some(60 * SECOND),
                "h" => Some(3600 * SECOND),
                _ => None,
            },
            guess: |number, unit| match &*unit.to_lowercase() {
                "m" => Some(format!("`{number}ms` or `{number}min`")),
                typed => {
                    let words = [
                        ("nano", "ns"),
                        ("micro", "us"),
                        ("milli", "ms"),
                        ("mi", "min"),
                        ("n", "ns"),
                        ("u", "us"),
                        ("ms", "ms"),
                        ("s", "s"),
                        ("h", "h"),
                    ];
                    let (_, unit) =
                        words.into_iter().find(|(start, _)| typed.starts_with(start))?;
                    Some(format!("`{number}{unit}`"))
                }
            },
        };
        SPAN.parse(text).map(|nanos| Self(Duration::from_nanos(nanos)))
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        scaled(f, self.0, &["b/s", "kb/s", "Mb/s", "Gb/s", "Tb/s"])
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        scaled(f, self.0, &["B", "kB", "MB", "GB", "TB"])
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.as_nanos() {
            0 => f.pad("0 ms"),
            nanos => scaled(f, nanos.try_into().unwrap_or(u64::MAX), &["ns", "µs", "ms", "s"]),
        }
    }
}

macro_rules! deserialize_from_text {
    ($($unit:ty),*) => {$(
        impl<'de> Deserialize<'de> for $unit {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                crate::from_text(deserializer)
            }
        }
    )*};
}

deserialize_from_text!(Rate, Size, Span);

struct Quantity {
    name: &'static str,
    units: &'static str,
    range: (std::ops::RangeInclusive<u64>, &'static str),
    scale: fn(&str) -> Option<u64>,
    /// What a number with a unit that has no scale may have been meant as.
    guess: fn(f64, &str) -> Option<String>,
}

impl Quantity {
    fn parse(&self, text: &str) -> Result<u64, UnitError> {
        let quantity = self.name;
        let error =
            |problem| UnitError { text: text.escape_debug().to_string(), quantity, problem };
        let text = text.trim();
        let unit = text.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
        let number = &text[..text.len() - unit.len()];
        let scale = if text == "0" { Some(1) } else { (self.scale)(unit.trim_start()) };
        let (Ok(number), Some(scale)) = (number.parse::<f64>(), scale) else {
            return Err(error(self.fix(number, unit.trim_start())));
        };
        let value = (number * scale as f64).round() as u64;
        let (range, range_text) = &self.range;
        if !range.contains(&value) {
            return Err(error(format!("the range is {range_text}")));
        }
        Ok(value)
    }

    fn fix(&self, number: &str, unit: &str) -> String {
        if unit.starts_with(|c: char| c.is_ascii_digit() || ",_'".contains(c)) {
            return "write decimals with a point, and nothing between thousands".to_owned();
        }
        match number.parse().ok().and_then(|number| (self.guess)(number, unit)) {
            Some(guess) => format!("did you mean {guess}?"),
            None => format!("write a number with {}", self.units),
        }
    }
}

/// `tc` writes its prefixes in lower case, and nobody means millibits.
fn decimal_prefix(unit: &str) -> (u64, &str) {
    let power = unit.chars().next().and_then(|prefix| "kmgt".find(prefix.to_ascii_lowercase()));
    power.map_or((1, unit), |power| (1000u64.pow(power as u32 + 1), &unit[1..]))
}

/// The prefix as it is best written, and the rest.
fn split_prefix(unit: &str) -> (&'static str, &str) {
    let (scale, rest) = decimal_prefix(unit);
    (["", "k", "M", "G", "T"][scale.ilog10() as usize / 3], rest)
}

/// Three significant digits, in the largest unit that keeps the number at 1 or more.
fn scaled(f: &mut fmt::Formatter<'_>, value: u64, units: &[&str]) -> fmt::Result {
    let mut value = value as f64;
    let mut unit = 0;
    while value >= 999.5 && unit + 1 < units.len() {
        value /= 1000.0;
        unit += 1;
    }
    let decimals = usize::from(value < 99.95) + usize::from(value < 9.995);
    let number = format!("{value:.decimals$}");
    let number =
        if decimals > 0 { number.trim_end_matches('0').trim_end_matches('.') } else { &number };
    f.pad(&format!("{number} {}", units[unit]))
}

const SECOND: u64 = 1_000_000_000;
