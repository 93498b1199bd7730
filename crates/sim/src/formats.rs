//! The text files of other simulators.

pub(crate) mod goal;
pub(crate) mod hpcc;
pub(crate) mod hpcc_config;
pub(crate) mod htsim;
pub(crate) mod htsim_tiers;

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;

use falcon_config::{Error, File, Place, Size};

use crate::limits;
use crate::traffic::Sizes;

/// A line that is neither empty nor a comment.
#[derive(Debug, Clone, Copy)]
struct Line<'a> {
    file: &'a File,
    number: usize,
    text: &'a str,
}

fn lines(file: &File) -> impl Iterator<Item = Line<'_>> + Clone {
    let uncommented = file.text().lines().map(|text| text.split('#').next().unwrap_or(text).trim());
    let lines = uncommented.zip(1..).map(move |(text, number)| Line { file, number, text });
    lines.filter(|line| !line.text.is_empty())
}

impl<'a> Line<'a> {
    fn place(&self) -> Place {
        self.file.line(self.number)
    }

    fn error(&self, message: impl Display) -> Error {
        self.place().error(message)
    }

    fn require(&self, is_kept: bool, rule: impl Display) -> Result<(), Error> {
        if is_kept { Ok(()) } else { Err(self.error(rule)) }
    }

    /// An error with the likely fix, for a line that a spreadsheet has written or that is a heading.
    fn misread(&self, message: String) -> Error {
        if !self.text.contains(|c: char| c.is_ascii_digit()) {
            self.error(message + "; start a heading with `#`")
        } else if self.text.contains([',', ';']) {
            self.error(message + "; separate fields with blanks, and write numbers without commas")
        } else {
            self.error(message)
        }
    }

    fn words(&self) -> std::str::SplitWhitespace<'a> {
        self.text.split_whitespace()
    }

    /// The line's words, but with a unit that stands alone taken as part of the number before it.
    fn values(&self) -> impl Iterator<Item = &'a str> {
        let mut rest = self.text;
        std::iter::from_fn(move || {
            let end_of_word = |from: usize| {
                rest[from..].find(char::is_whitespace).map_or(rest.len(), |len| from + len)
            };
            let mut end = end_of_word(0);
            let next = rest.len() - rest[end..].trim_start().len();
            if rest[next..].starts_with(|first: char| first.is_alphabetic() || first == '%')
                && rest[..end].ends_with(|last: char| last.is_ascii_digit())
                && is_unit(&rest[next..end_of_word(next)])
            {
                end = end_of_word(next);
            }
            let value = &rest[..end];
            rest = rest[end..].trim_start();
            (!value.is_empty()).then_some(value)
        })
    }

    /// The line's values, if there is one for each of `names`.
    fn fields<const N: usize>(&self, names: [&str; N]) -> Result<[&'a str; N], Error> {
        let mut values = self.values();
        let fields = [(); N].map(|()| values.next().unwrap_or(""));
        if fields.contains(&"") || values.next().is_some() {
            let wanted = names.join(" ");
            let found = self.values().count();
            let plural = if found == 1 { "" } else { "s" };
            let fault = format!("expected `{wanted}`, but this line has {found} field{plural}");
            return Err(self.misread(fault));
        }
        Ok(fields)
    }

    /// Bytes as a plain number, or with a unit.
    fn size(&self, word: &str) -> Result<f64, Error> {
        match word.parse::<f64>() {
            Err(_) if word.starts_with(|first: char| first.is_ascii_digit()) => {
                word.parse().map(|Size(bytes)| bytes as f64).map_err(|error| self.error(error))
            }
            _ => self.parse(word, "a size in bytes"),
        }
    }

    fn flow_size(&self, word: &str) -> Result<u64, Error> {
        let sizes = 1..=limits::FLOW_BYTES;
        match self.size(word)? {
            bytes if bytes.fract() == 0.0 && sizes.contains(&(bytes as u64)) => Ok(bytes as u64),
            _ => self.whole(word, "a size in bytes", sizes),
        }
    }

    fn parse<T: FromStr>(&self, word: &str, what: &str) -> Result<T, Error> {
        word.parse().map_err(|_| self.misread(format!("`{}` is not {what}", shown(word))))
    }

    /// Scripts write whole numbers as `2e6` and `1000.0` too.
    fn whole(&self, word: &str, what: &str, range: RangeInclusive<u64>) -> Result<u64, Error> {
        let as_float =
            || word.parse().ok().filter(|&n: &f64| n >= 0.0 && n.fract() == 0.0).map(|n| n as u64);
        let number = word.parse().ok().or_else(as_float);
        number.filter(|number| range.contains(number)).ok_or_else(|| {
            let fix = format!("write a whole number from {} to {}", range.start(), range.end());
            self.misread(format!("`{}` is not {what}: {fix}", shown(word)))
        })
    }

    /// Refuses a count on this line that is not the length of its list.
    fn check_count(&self, what: &str, stated: u64, listed: usize) -> Result<(), Error> {
        let fault = format!("this line counts {stated} {what}, but the file lists {listed}");
        self.require(stated == listed as u64, fault)
    }
}

/// Whether a word is a unit, or a misspelling of one. The keys of htsim and `NaN` are neither.
fn is_unit(word: &str) -> bool {
    let rest = word.trim_start_matches(|prefix| "kKmMgGtTnuµμi".contains(prefix));
    ["", "%", "s", "sec"].contains(&rest) || rest.starts_with(['b', 'B'])
}

/// A word that is safe and short enough to quote.
fn shown(word: &str) -> String {
    word.chars().take(40).flat_map(char::escape_debug).collect()
}

/// Lines of a size in bytes and the percentage of flows up to it. ns-2 has a number between the two, and
/// Homa's simulator their mean on a line before them.
pub(crate) fn sizes(file: &File, notes: &mut Vec<String>) -> Result<Sizes, Error> {
    let mut lines: Vec<_> = lines(file).collect();
    let columns =
        |index: usize| lines.get(index).map_or(0, |line: &Line<'_>| line.values().count());
    let (is_homas, is_ns2s) =
        (columns(0) == 1 && columns(1) == 2, columns(0) == 3 && columns(1) == 3);
    if is_homas && lines[0].text.parse::<f64>().is_ok() {
        let mean = lines.remove(0);
        // Only its name tells.
        let fault = "Homa's simulator takes this distribution's sizes as packets; multiply them by a payload, and rename the file";
        mean.require(!file.name().contains("DCTCP_MsgSizeDist"), fault)?;
        notes.push(format!(
            "{}: read as Homa's form, so only the listed sizes are drawn",
            file.name()
        ));
    }
    let is_stepped = is_homas && lines[0].values().count() == 2;
    let point = |line: &Line<'_>| {
        let [size, share] = if is_ns2s {
            let [size, between, share] = line.fields(["size_bytes", "1", "cumulative_fraction"])?;
            line.parse::<f64>(between, "a number")?;
            [size, share]
        } else {
            line.fields(["size_bytes", "cumulative_percent"])?
        };
        Ok((line.size(size)?, line.parse(share.trim_end_matches('%').trim_end(), "a percentage")?))
    };
    let sizes = Sizes::new(lines.iter().map(point).collect::<Result<_, Error>>()?).map_err(
        |(index, why)| lines.get(index).map_or_else(|| file.error(why), |line| line.error(why)),
    )?;
    Ok(if is_stepped { sizes.stepped() } else { sizes })
}
