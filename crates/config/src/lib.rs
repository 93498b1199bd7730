//! Settings as people type them: quantities with units, and TOML files whose errors name the line.

#![forbid(unsafe_code)]

mod file;
mod keys;
mod overrides;
mod place;
mod printable;
mod units;

pub use file::{File, closest, from_text};
pub use keys::KeyLine;
pub use overrides::Override;
pub use place::{Error, Place};
pub use printable::Printable;
pub use units::{Rate, Size, Span, UnitError};
