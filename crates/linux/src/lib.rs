//! What Falcon needs from Linux: the eBPF data plane and its loader, packet sockets, netlink and
//! network namespaces.
//!
//! This crate serves the `falcon` command. Its interface is not one to build on.

pub mod boundary;
pub mod dataplane;
pub mod netlink;
pub mod prerequisites;
pub mod queues;
pub mod relabel;
pub mod socket;
pub mod tcp;

mod claim;
mod error;
mod identity;
mod limits;
mod maps;
mod netns;
mod tcx;
mod worker;

pub use claim::NodeClaim;
pub use error::{Context, Error};
pub use falcon_runtime::{Error as RuntimeError, Stop, clock, wait_readable};
pub use identity::{host_name, own_node_id, utc_offset};
pub use limits::raise_descriptor_limit;
pub use netns::NetworkNamespace;
pub use worker::Worker;
