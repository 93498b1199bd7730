//! The three roles of FALCON as state machines.
//!
//! A [`Source`] sends the probe, each [`Transit`] node records itself in it, the [`Receiver`]
//! answers with a reply that retraces those links, and the source turns what the reply read into a
//! [`PathReport`].
//!
//! Nothing here does I/O or reads a clock: time and bytes come in as arguments.

#![forbid(unsafe_code)]

pub mod address;
pub mod meter;
pub mod probing;
pub mod receiver;
pub mod share;
pub mod sid_table;
pub mod source;
pub mod talkers;
pub mod trace;
pub mod traceroute;
pub mod transit;

mod backpressure;
mod baseline;
mod check;
mod feedback_delay;
mod rate;
mod rate_limit;
mod readings;
mod reasons;
mod report;
mod sampler;
mod service_rate;
mod time;

pub use backpressure::Root;
pub use check::{Check, Doubt, Stretch};
pub use rate::Rate;
pub use rate_limit::RateLimit;
pub use reasons::{Counters, Reason};
pub use receiver::Receiver;
pub use report::{HopReport, PathReport};
pub use sampler::{Sampler, Sampling};
pub use source::Source;
pub use time::Time;
pub use transit::Transit;
