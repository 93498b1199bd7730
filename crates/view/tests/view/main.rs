//! Statistics, screens, summaries and recordings, on made-up probes.

mod figures;
mod recordings;
mod samples;
mod screens;
mod summaries;
