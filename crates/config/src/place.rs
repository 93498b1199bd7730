//! Where a setting came from, and errors that say so.

use std::fmt::{self, Display};
use std::sync::Arc;

use crate::Printable;

/// A file, a line of one, or a flag.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Place {
    pub(crate) name: Arc<str>,
    pub(crate) line: Option<usize>,
}

/// What is wrong with a file, as `name:line: message`.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{place}: {message}")]
pub struct Error {
    place: Place,
    message: String,
}

impl Place {
    /// An error about what stands here.
    pub fn error(&self, message: impl Display) -> Error {
        Error { place: self.clone(), message: Printable(message).to_string() }
    }
}

impl Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", Printable(&self.name))?;
        self.line.map_or(Ok(()), |line| write!(f, ":{line}"))
    }
}
