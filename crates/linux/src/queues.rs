//! An interface's queues, and the rates that its settings give each.

mod leaves;
mod meter;
mod tree;

pub use leaves::{Leaf, Order};
pub use meter::LeafMeter;
pub(crate) use tree::MAX_DEPTH;
pub use tree::Tree;

use falcon_proto::meter::Threshold;
use falcon_wire::Dscp;

use crate::netlink::Handle;

/// What the operator says of one interface.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Settings {
    /// The qdisc, or the class above it, that each DSCP uses. A later pair overrides an earlier one.
    pub queues: Vec<(Dscp, Handle)>,
    /// Replaces the link speed that the driver claims, in bits a second.
    pub capacity: Option<u64>,
    /// When a queue counts as congested.
    pub threshold: Threshold,
}
