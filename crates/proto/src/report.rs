//! What one reply says about a path (F20).

use std::time::Duration;

use falcon_wire::path_record::Hop;
use falcon_wire::{Aggregate, Dscp, NodeId, Reading};

use crate::Check;

/// The state of a path, from one answered probe.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PathReport {
    /// The probe's sequence number.
    pub sequence: u32,
    /// From sending the probe to receiving the reply.
    pub rtt: Duration,
    /// The RTT without queuing (F22).
    pub baseline_rtt: Duration,
    /// The forward path without queuing, where the two hosts' clocks agree.
    pub baseline_one_way: Option<Duration>,
    /// The FALCON nodes in forward order.
    pub hops: Vec<HopReport>,
    /// The routers on the path that report nothing.
    pub unobserved_hops: u8,
    /// Whether the probe or reply ran out of room, so that nodes or readings are missing.
    pub cut: bool,
    /// Whether the last reply came over another path, whose state has now been dropped (F27).
    pub is_new_path: bool,
    /// What the nodes added up, if they did. There are no `hops` then.
    pub carried_aggregate: Option<Aggregate>,
    /// Whether the probe recorded nothing, so that the hops are those of a segment list (F5).
    pub is_unrecorded: bool,
    /// Whether a later probe has already come back over another path. This report is then of the
    /// past: it has changed no state, and nothing should act on it (F27).
    pub is_outdated: bool,
    /// The class whose queues were read.
    pub monitored: Dscp,
    /// How many routers, from the first on, are sure that the probe left by the followed flow's
    /// link (F4).
    pub vouched_hops: u8,
    /// How many routers the probe crossed, observed or not.
    pub routers: u8,
    /// Whether the receiver is at its limit for this source (F30).
    pub is_limited: bool,
    /// Whether a node allows this source an aggregate only (F35).
    pub is_restricted: bool,
    /// Whether that aggregate's node ids mean nothing.
    pub is_anonymous: bool,
    /// The id of the key under which the reply proved unchanged (F36).
    pub sealed_with: Option<u16>,
    /// Whether the last hop has answered in the destination's place, or in reverse the first has stood
    /// in for the peer. The report then says nothing of the path beyond that hop, and its RTTs are those to that hop.
    pub is_partial: bool,
    /// Whether NAT lies on the path.
    pub is_translated: bool,
    /// Whether the hops explain the path, for a source that sends check probes.
    pub check: Check,
}

/// One FALCON node on the path.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct HopReport {
    /// Where the probe crossed it.
    pub hop: Hop,
    /// Its Forward Queue. Everything is unavailable if the reply read another interface than the
    /// probe left by.
    pub reading: Reading,
    /// The node's delay if it gave one, else the source's estimate (F21).
    pub queue_delay: Option<Duration>,
    /// When the node will throttle its upstream neighbour if its headroom keeps shrinking as it has
    /// (F23). Zero if it does already, and `None` if the headroom is unknown or not shrinking.
    pub until_throttling: Option<Duration>,
    /// The RTT between the source and this node, without queuing: how soon a reading can show the effect
    /// of what the source does.
    pub feedback_delay: Option<Duration>,
}

impl PathReport {
    /// The sum of the observed queuing delays. `None` if a node's is unavailable, or if there are
    /// routers but none is observed.
    pub fn queue_delay(&self) -> Option<Duration> {
        if self.hops.is_empty() {
            let empty_path = (self.unobserved_hops == 0).then_some(Duration::ZERO);
            return self.carried_aggregate.map_or(empty_path, |aggregate| aggregate.delay);
        }
        self.hops
            .iter()
            .try_fold(Duration::ZERO, |sum, hop| Some(sum.saturating_add(hop.queue_delay?)))
    }

    /// The whole path in a few figures: as the nodes added them up, or else from the hops (F18).
    pub fn aggregate(&self) -> Aggregate {
        self.carried_aggregate.unwrap_or_else(|| {
            let mut aggregate = Aggregate::default();
            aggregate.delay = self.queue_delay().map(|_| Duration::ZERO);
            for hop in self.hops.iter().rev() {
                let mut reading = hop.reading;
                reading.delay = hop.queue_delay;
                aggregate.add(hop.hop.node, &reading);
            }
            aggregate
        })
    }

    /// The one-way delay that a packet would meet now: the queuing, plus the one-way baseline or else
    /// half the RTT's (F22).
    pub fn path_delay(&self) -> Option<Duration> {
        Some(
            self.baseline_one_way
                .unwrap_or(self.baseline_rtt / 2)
                .saturating_add(self.queue_delay()?),
        )
    }

    /// The hop with the longest queue, or `None` if all are empty. Queues compare by delay, or by
    /// depth if a delay is unavailable. Of equals, the one nearest the source counts.
    pub fn bottleneck(&self) -> Option<&HopReport> {
        let queued = || self.hops.iter().rev().filter(|hop| hop.has_queue());
        if queued().all(|hop| hop.queue_delay.is_some()) {
            queued().max_by_key(|hop| hop.queue_delay)
        } else {
            queued().max_by_key(|hop| hop.reading.depth)
        }
    }

    /// The id of one of the aggregate's nodes, unless the nodes are anonymous.
    pub fn node_id(&self, node: NodeId) -> Option<u16> {
        (!self.is_anonymous).then_some(node.0)
    }

    /// The ids that more than one hop claims, in rising order.
    pub fn duplicate_nodes(&self) -> Vec<NodeId> {
        let mut ids: Vec<_> = self.hops.iter().map(|hop| hop.hop.node).collect();
        ids.sort_unstable();
        ids.chunk_by(NodeId::eq).filter(|same| same.len() > 1).map(|same| same[0]).collect()
    }
}

impl HopReport {
    /// A hop as a single reading shows it, without the estimates that take several.
    pub fn new(hop: Hop, reading: Reading) -> Self {
        Self {
            hop,
            reading,
            queue_delay: reading.delay,
            until_throttling: None,
            feedback_delay: None,
        }
    }

    pub(crate) fn has_queue(&self) -> bool {
        self.reading.depth.is_some_and(|depth| depth > 0)
            || self.queue_delay.is_some_and(|delay| !delay.is_zero())
    }
}
