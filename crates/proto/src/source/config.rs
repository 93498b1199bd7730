//! What a source is set to do.

use std::net::Ipv6Addr;
use std::time::Duration;

use falcon_wire::header::Capabilities;
use falcon_wire::{Dscp, Fields, Keys, Namespace};

/// What a source asks for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Config {
    /// The class whose queues are read.
    pub monitored: Dscp,
    /// The class in which the reply should travel.
    pub return_class: Dscp,
    /// What each node should report.
    pub fields: Fields,
    /// Whether to ask for [`Fields::FLOW_CONTROL`] too while a node says that it has any (F25).
    pub follows_flow_control: bool,
    /// Whether the reply should add the readings up, where the path allows that, rather than list
    /// them (F18).
    pub aggregate: bool,
    /// What the reply may make use of, where every node can.
    pub capabilities: Capabilities,
    /// How long a reply is awaited.
    pub timeout: Duration,
    /// The domain's IOAM namespace.
    pub namespace: Namespace,
    /// Whether an occasional probe, 8 bytes longer, measures one hop's
    /// [`crate::HopReport::feedback_delay`].
    pub measures_feedback_delays: bool,
    /// With any, only a reply that one of them has sealed is accepted (F36).
    pub keys: Keys,
    /// Whether probes are packets of their own, sent with the hop limit in their header, and the caller
    /// sends [trials](super::Source::trial) too. A node may then answer them, and their replies need no
    /// routes to locators.
    pub is_standalone: bool,
    /// Whether trials look for a node that answers for a silent destination.
    pub seeks_last_node: bool,
    /// Whether probes travel in [envelopes](falcon_wire::ipv4).
    pub is_ipv4: bool,
    /// Whether it reads the path from its peer to this host. Each probe is then [relayed](super::Source::relay).
    pub is_reverse: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            monitored: Dscp::BEST_EFFORT,
            return_class: Dscp::PRIORITY,
            fields: Fields::FORWARD_QUEUE,
            follows_flow_control: true,
            aggregate: false,
            capabilities: Capabilities::ALL,
            timeout: Duration::from_secs(2),
            namespace: Namespace::DEFAULT,
            measures_feedback_delays: false,
            keys: Keys::default(),
            is_standalone: false,
            seeks_last_node: false,
            is_ipv4: false,
            is_reverse: false,
        }
    }
}

/// How the receiver finds the SIDs of the reply.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ReversePath {
    /// From the ids that the nodes record.
    #[default]
    RecordedIds,
    /// The nodes record their SIDs too (F8), up to [`falcon_wire::header::extension::MAX_RECORDED_SIDS`] of them.
    RecordedSids,
    /// From the segment list with which the probe is sent, which names every router. Nothing is
    /// recorded (F5).
    Derived,
    /// They are these, one for each router and the last router's first, in at most
    /// [`falcon_wire::header::extension::MAX_SUPPLIED`] addresses. Nothing is recorded (F5).
    Supplied(Vec<Ipv6Addr>),
}
