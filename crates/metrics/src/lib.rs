//! A daemon's `/metrics`, in Prometheus's text format.
//!
//! The daemons have one thread and no runtime, and a monitor's page has tens of megabytes. So the
//! [`Exporter`] is one descriptor in the daemon's own wait, and a page is written in parts, as fast
//! as its reader takes them.
//!
//! This crate serves the `falcon` command. Its interface is not one to build on.

#![forbid(unsafe_code)]

mod exporter;
mod histogram;
mod page;
mod process;

pub use exporter::{Error, Exporter};
pub use histogram::{Buckets, Histogram};
pub use page::{Family, Labels, Page, Value};
