//! Text from files and from the network, made fit to print.

use std::fmt;

use falcon_config::Printable;
use serde::{Deserialize, Serialize};

/// A name that can neither command a terminal, nor break a line, nor turn its neighbours round.
/// Whatever could is spelt out, as in `\u{1b}`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "String")]
pub struct Name(String);

impl From<&str> for Name {
    fn from(text: &str) -> Self {
        Self(Printable(text).to_string().chars().take(MOST_CHARS).collect())
    }
}

impl From<String> for Name {
    fn from(text: String) -> Self {
        text.as_str().into()
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// Holds any host name, and any name of the names file.
const MOST_CHARS: usize = 256;
