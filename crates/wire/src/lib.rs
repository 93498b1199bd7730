//! Packet formats of FALCON, as `docs/wire-format.md` specifies them.
//!
//! Each header has a module with a checked view over its bytes. Nothing here allocates, reads a
//! clock or panics on input from the network.

#![no_std]
#![forbid(unsafe_code)]

pub mod flow_control;
pub mod follow;
pub mod header;
pub mod ioam;
pub mod ipv4;
pub mod ipv6;
pub mod message;
pub mod options;
pub mod path_record;
pub mod seal;
pub mod srh;
pub mod tunnel;
pub mod udp;
pub mod udp_trace;

mod aggregate;
mod bytes;
mod error;
mod ids;
mod key;
mod packet;
mod reading;
mod sid;

pub use aggregate::Aggregate;
pub use error::Error;
pub use ids::{Adjacency, Dscp, InterfaceId, Namespace, NodeId};
pub use key::{Key, Keys};
pub use packet::{Datagram, Packet};
pub use reading::{Fields, Reading, Utilization};
pub use sid::{Block, Sid};

/// The UDP port that a responder serves unless configured otherwise. It is not IANA-assigned.
pub const DEFAULT_PORT: u16 = 31260;
