//! The text files of other simulators.

pub(crate) mod hpcc;
pub(crate) mod htsim;

use std::fmt::Display;
use std::str::FromStr;

use falcon_config::{Error, File};

use crate::traffic::Sizes;

/// A line that is neither empty nor a comment.
#[derive(Debug, Clone, Copy)]
struct Line<'a> {
    file: &'a File,
    number: usize,
    text: &'a str,
}

fn lines(file: &File) -> impl Iterator<Item = Line<'_>> + Clone {
    let end = if file.text().contains('\n') { '\n' } else { '\r' };
    (file.text().split(end).zip(1..))
        .map(move |(text, number)| Line {
            file,
            number,
            text: text.split('#').next().unwrap_or(text).trim(),
        })
        .filter(|line| !line.text.is_empty())
}

impl<'a> Line<'a> {
    fn error(&self, message: impl Display) -> Error {
        self.file.line(self.number).error(message)
    }

    fn words(&self) -> std::str::SplitWhitespace<'a> {
        self.text.split_whitespace()
    }

    /// The line's words, if there is one for each of `names`.
    fn fields<const N: usize>(&self, names: [&str; N]) -> Result<[&'a str; N], Error> {
        let mut words = self.words();
        let fields = [(); N].map(|()| words.next().unwrap_or(""));
        if fields.contains(&"") || words.next().is_some() {
            let (wanted, found) = (names.join(" "), self.words().count());
            let plural = if found == 1 { "" } else { "s" };
            return Err(
                self.error(format!("expected `{wanted}`, but this line has {found} field{plural}"))
            );
        }
        Ok(fields)
    }

    fn parse<T: FromStr>(&self, word: &str, what: &str) -> Result<T, Error> {
        word.parse().map_err(|_| self.error(format!("`{}` is not {what}", shown(word))))
    }

    /// Scripts write whole numbers as `2e6` and `1000.0` too.
    fn whole(
        &self,
        word: &str,
        what: &str,
        range: std::ops::RangeInclusive<u64>,
    ) -> Result<u64, Error> {
        let as_float =
            || word.parse().ok().filter(|&n: &f64| n >= 0.0 && n.fract() == 0.0).map(|n| n as u64);
        word.parse().ok().or_else(as_float).filter(|number| range.contains(number)).ok_or_else(
            || {
                let (word, least, most) = (shown(word), range.start(), range.end());
                self.error(format!(
                    "`{word}` is not {what}: write a whole number from {least} to {most}"
                ))
            },
        )
    }

    /// Refuses a count on this line that is not the length of its list.
    fn check_count(&self, what: &str, stated: u64, listed: usize) -> Result<(), Error> {
        if stated == listed as u64 {
            return Ok(());
        }
        Err(self.error(format!("this line counts {stated} {what}, but the file lists {listed}")))
    }
}

/// A word that is safe and short enough to quote.
fn shown(word: &str) -> String {
    word.chars().take(40).flat_map(char::escape_debug).collect()
}

/// Lines of a size in bytes and the percentage of flows up to it.
pub(crate) fn sizes(file: &File) -> Result<Sizes, Error> {
    let lines: Vec<_> = lines(file).collect();
    let point = |line: &Line<'_>| {
        let [size, share] = line.fields(["size_bytes", "cumulative_percent"])?;
        Ok((line.parse(size, "a size in bytes")?, line.parse(share, "a percentage")?))
    };
    Sizes::new(lines.iter().map(point).collect::<Result<_, Error>>()?).map_err(|(index, why)| {
        lines.get(index).map_or_else(|| file.error(why), |line| line.error(why))
    })
}
