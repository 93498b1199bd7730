//! Text from files and from the network, made fit to print.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A name that can neither command a terminal, nor break a line, nor turn its neighbours round.
/// Whatever could is spelt out, as in `\u{1b}`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "String")]
pub struct Name(String);

impl From<&str> for Name {
    fn from(text: &str) -> Self {
        let mut name = String::with_capacity(text.len().min(MOST_BYTES));
        for c in text.chars() {
            if name.len() >= MOST_BYTES {
                break;
            } else if c.is_control() || is_layout(c) {
                name.extend(c.escape_unicode());
            } else {
                name.push(c);
            }
        }
        Self(name)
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

/// Unicode's separators of lines and paragraphs, its controls of the direction of writing, and what
/// XML refuses.
fn is_layout(c: char) -> bool {
    matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
}

/// Holds any host name, and any name of the names file.
const MOST_BYTES: usize = 256;
