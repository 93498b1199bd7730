//! The clock, signals and waits that Falcon's event loops share. None needs privileges or clang.

pub mod clock;
pub mod fork;
pub mod probes;

mod signals;
mod wait;

pub use signals::{Signals, Stop};
pub use wait::{has_input, wait, wait_readable, watch};

/// A system call failed.
#[derive(Debug, thiserror::Error)]
#[error("cannot {action}: {cause}")]
pub struct Error {
    /// What was to be done.
    pub action: &'static str,
    /// What the kernel said.
    pub cause: std::io::Error,
}
