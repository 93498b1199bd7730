//! The Congestion Manager (RFC 3124) for applications. It needs neither root nor FALCON routers, and
//! works over IPv4 and IPv6.
//!
//! A [`Manager`] is embedded in the process, or is a client of the host's `falcon manager`, so that
//! separate processes share macroflows. Its [`Stream`]s are async on any runtime; [`blocking`] has the
//! same calls for threads. [`udp`] is a ready-made socket that does all of it for you.
//!
//! ```
//! use falcon_host::{Feedback, Manager, StreamOptions, blocking};
//! use std::time::Duration;
//!
//! let options = StreamOptions::to("127.0.0.1".parse().unwrap());
//! let mut stream = blocking::Stream::open(&Manager::global()?, &options)?;
//! stream.request(1)?;
//! let grant = stream.grant();
//! // Send up to `grant.bytes` here.
//! stream.notify(grant.bytes);
//! // When the receiver has answered:
//! stream.update(&Feedback::received(grant.bytes, Some(Duration::from_millis(20))))?;
//! assert!(stream.query().is_some());
//! # Ok::<(), falcon_host::Error>(())
//! ```

pub mod blocking;
pub mod daemon;
#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub mod fuzzing;
#[cfg(feature = "udp")]
pub mod udp;

mod address;
mod client;
mod error;
mod left_out;
mod listing;
mod manager;
mod names;
mod path;
mod pmtu;
mod protocol;
mod session;
mod state;
mod status;
mod stream;
mod streams;

pub use address::Address;
pub use error::{Error, ErrorKind};
pub use falcon_cm::controller::Regime;
pub use falcon_cm::scheduler::Policy;
pub use falcon_cm::{Config, Dscp, Estimate, Feedback, LossMode, MacroflowId, Thresholds};
pub use left_out::MAX_LEFT_OUT;
pub use manager::Manager;
pub use path::{Detour, Flow, HopReport, PathReport, Protocol};
pub use state::{ManagerKind, Reason, State};
pub use status::{MacroflowStatus, StreamStatus};
pub use stream::{Event, Grant, Stream, StreamOptions, StreamRef};
