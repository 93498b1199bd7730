//! Values that know where they stand in the scenario's text, so that a failed check names its line.

use std::fmt::Display;
use std::ops::{Deref, Range, RangeInclusive};
use std::time::Duration;

use falcon_config::{Error, File, Size, Span};
use serde::Deserialize;

use crate::limits;

#[derive(Debug, Deserialize)]
#[serde(transparent)]
pub(super) struct Located<T> {
    spanned: toml::Spanned<T>,
}

pub(super) type Optional<T> = Option<Located<T>>;
pub(super) type Many<T> = Vec<Located<T>>;
pub(super) type Result<T> = std::result::Result<T, Fault>;

/// What is wrong with a scenario.
#[derive(derive_more::From)]
pub(super) enum Fault {
    At(Range<usize>, String),
    OfTheWhole(String),
    Placed(Error),
}

impl Fault {
    pub(super) fn in_file(self, file: &File) -> Error {
        match self {
            Self::At(span, message) => file.error_at(span, message),
            Self::OfTheWhole(message) => file.error(message),
            Self::Placed(error) => error,
        }
    }
}

impl<T> Deref for Located<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.spanned.get_ref()
    }
}

impl<T> Located<T> {
    pub(super) fn span(&self) -> Range<usize> {
        self.spanned.span()
    }

    pub(super) fn error(&self, message: impl Display) -> Fault {
        Fault::At(self.span(), message.to_string())
    }

    pub(super) fn require(&self, is_kept: bool, rule: impl Display) -> Result<()> {
        if is_kept { Ok(()) } else { Err(self.error(rule)) }
    }
}

impl Located<f64> {
    pub(super) fn within(&self, range: RangeInclusive<f64>, key: &str) -> Result<f64> {
        let rule = format!("`{key}` is from {} to {}", range.start(), range.end());
        self.require(range.contains(self), rule).map(|()| **self)
    }
}

impl Located<Size> {
    pub(super) fn bytes(&self, range: RangeInclusive<u64>) -> Result<u64> {
        let rule =
            format!("this size must be from {} to {}", Size(*range.start()), Size(*range.end()));
        self.require(range.contains(&self.0), rule).map(|()| self.0)
    }
}

impl Located<Span> {
    /// From `min` to the limit.
    pub(super) fn at_least(&self, min: u64) -> Result<u64> {
        let rule = format!("this time must be from {} to a day", Span(Duration::from_nanos(min)));
        self.require((min..=limits::TIME_NS).contains(&self.nanos()), rule).map(|()| self.nanos())
    }
}

/// The nanoseconds of a time that may be left out, from `min` to the limit.
pub(super) fn time(span: &Optional<Span>, min: u64) -> Result<Option<u64>> {
    span.as_ref().map(|span| span.at_least(min)).transpose()
}
