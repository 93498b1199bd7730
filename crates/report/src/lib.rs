//! Tables, SVG charts, and HTML pages that need no other file, no script and no network.

#![forbid(unsafe_code)]

mod chart;
mod clock;
mod escape;
mod heat_map;
mod page;
mod table;

pub use chart::{Axis, Chart, Line, Unit};
pub use clock::time_of_day;
pub use heat_map::HeatMap;
pub use page::Page;
pub use table::Table;
