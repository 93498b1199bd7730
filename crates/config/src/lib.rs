//! Settings as people type them: quantities with units, and TOML files whose errors name the line.

#![forbid(unsafe_code)]

mod advice;
mod deserializer;
mod file;
mod keys;
mod names;
mod overrides;
mod place;
mod printable;
mod units;

pub use advice::{closest, suggest};
pub use file::{File, from_text};
pub use keys::KeyLine;
pub use names::Names;
pub use overrides::Override;
pub use place::{Error, Place};
pub use printable::{Printable, csv_cell};
pub use units::{Rate, Size, Span, UnitError};
