//! Tables, SVG charts, and HTML pages that need no other file, no script and no network.

#![forbid(unsafe_code)]

pub mod recording;
pub mod simulation;

mod chart;
mod heat_map;
mod page;
mod table;

pub use chart::{Chart, Unit};
pub use page::Page;
pub use table::Table;
