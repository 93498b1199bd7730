//! A model of a shared-buffer switch: class queues, ECN and AQM, hop-by-hop flow control, and every reading
//! that FALCON can ask of a node.
//!
//! A [`Switch`] does no I/O, reads no clock and does not route. Its owner says where each packet goes,
//! asks for the next one whenever a link is free, and carries each [`Signal`] to the [`Gate`] at the
//! link's other end.

#![forbid(unsafe_code)]

pub mod config;

mod aqm;
mod buffer;
mod events;
mod gate;
mod inspect;
mod port;
mod queue;
mod reading;
mod switch;

pub use aqm::{Ect, Header};
pub use config::Config;
pub use gate::{Gate, Signal};
pub use switch::{Departure, Frame, Next, Refusal, Switch, Throttle};
