//! The running services: `falcon-proto`'s roles, joined to Linux by `falcon-linux`.
//!
//! This crate serves the `falcon` command. Its interface is not one to build on.

#![forbid(unsafe_code)]

pub mod doctor;
pub mod echo;
pub mod manager;
pub mod monitor;
pub mod node;
pub mod responder;
pub mod setup;
pub mod sid_files;
pub mod trace;

mod disguise;
mod error;
mod fault_log;
mod flow_survey;
mod mirror;
mod uplinks;

pub use error::Error;
pub use falcon_runtime::Signals;

fn export_reload_status<C>(signals: &Signals<C>, page: &mut falcon_metrics::Page) {
    page.gauge("falcon_last_reload_successful", "0 while the latest settings stand refused.")
        .only(!signals.reload_failed());
}
