//! Settings as people type them: quantities with units, and TOML files whose errors name the line.

#![forbid(unsafe_code)]

mod file;
mod units;

pub use file::{Error, File, closest, from_text};
pub use units::{Rate, Size, Span, UnitError};
