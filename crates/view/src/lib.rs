//! What `falcon trace` and `falcon replay` show: statistics, screens, summaries, JSON, recordings and
//! HTML reports.
//!
//! Each probe's [`falcon_proto::PathReport`] becomes a [`sample::Sample`], its recorded form. Live or
//! replayed, samples go into a [`Session`], which a [`screen::View`] draws and [`text`], [`summary`]
//! and [`report`] print. Only [`recording::RecordingReader`] does I/O.
//!
//! This crate serves the `falcon` command. Its interface is not one to build on.

#![forbid(unsafe_code)]

pub mod json;
pub mod recording;
pub mod report;
pub mod sample;
pub mod screen;
pub mod summary;
pub mod text;

mod details;
mod findings;
mod history;
mod name;
mod path;
mod pings;
mod series;
mod session;
mod words;
mod worst;

pub use findings::duplicate_warning;
pub use history::{History, Keep};
pub use name::Name;
pub use path::{Kind, Path, Row};
pub use series::{Delays, Series};
pub use session::{Session, Trace};
pub use words::class_name;
