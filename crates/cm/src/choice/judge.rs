//! What limits a stream, and what rate another path would give it. Rates are in bits per second.

use std::time::Duration;

use falcon_proto::{HopReport, PathReport, Root};
use falcon_wire::{InterfaceId, NodeId};

/// What a better path must avoid.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Obstacle {
    /// A link that is full or has a long queue, and its capacity.
    Link(NodeId, InterfaceId, f64),
    /// A node that throttles the path for the sake of a queue beside it.
    Node(NodeId),
    /// Something that lets no probe through.
    Silence,
}

/// A path that is worth moving to.
#[derive(Debug, Clone, Copy)]
pub(super) struct Offer {
    /// What the stream can expect there.
    pub(super) rate: f64,
    /// The share of the obstacle's streams that can move there before it is no better.
    pub(super) share: f64,
}

impl Obstacle {
    /// What holds back a stream that sends at `rate`, unless every path would have it too.
    pub(super) fn of(path: &PathReport, rate: f64) -> Option<Self> {
        let routers = path.hops.len() + usize::from(path.unobserved_hops);
        let is_last = |hop: &HopReport| usize::from(hop.hop.distance) == routers;
        let last_link = path.hops.last().filter(|hop| is_last(hop)).and_then(capacity);
        if last_link.is_some_and(|capacity| capacity < GAIN * rate) {
            return None;
        }
        let root = match path.root() {
            Some(Root::Queue(hop)) => hop,
            Some(Root::Beside(hop)) => {
                let is_end = is_last(hop) || hop.hop.distance == 1;
                return (!is_end).then_some(Self::Node(hop.hop.node));
            }
            Some(_) => return None,
            // A good controller keeps the queue short, so that only the load shows the bottleneck.
            None => (path.hops.iter())
                .filter(|hop| utilization(hop).is_some_and(|share| share >= FULL))
                .max_by_key(|hop| {
                    (std::cmp::Reverse(hop.reading.capacity_kbps), hop.queue_delay)
                })?,
        };
        let capacity = capacity(root).filter(|_| !is_last(root))?;
        Some(Self::Link(root.hop.node, root.hop.egress, capacity))
    }

    /// What `candidate` offers a stream that has `rate` on `path`, if that is clearly more. An
    /// `earlier` report of the candidate gives a fresher load than a node's own average may be.
    pub(super) fn offer(
        self,
        path: &PathReport,
        rate: f64,
        candidate: &PathReport,
        earlier: Option<&PathReport>,
    ) -> Option<Offer> {
        let is_blind = candidate.cut || candidate.unobserved_hops > path.unobserved_hops;
        if is_blind || candidate.hops.iter().any(|hop| self.is_at(hop)) {
            return None;
        }
        let crowded = match self {
            Self::Link(.., capacity) => capacity,
            _ => path.hops.iter().filter_map(capacity).reduce(f64::min)?,
        };
        let rivals = (crowded / rate).max(1.0);
        let mut offered = f64::INFINITY;
        let mut room = f64::INFINITY;
        for hop in &candidate.hops {
            let capacity = capacity(hop)?;
            offered = offered.min(capacity);
            if same_link(path, hop).is_some() {
                continue;
            }
            if candidate.victims().any(|victim| victim.hop == hop.hop) {
                return None;
            }
            let measured = earlier.and_then(|earlier| load_between(same_link(earlier, hop)?, hop));
            let load = [utilization(hop), measured].into_iter().flatten().reduce(f64::max)?;
            let spare = if is_congested(hop) { 0.0 } else { capacity * (1.0 - load) };
            // No reading counts a link's streams, so a full one is taken to have as many as ours.
            let share = if is_congested(hop) { 0.0 } else { capacity / (rivals + 1.0) };
            offered = offered.min(spare.max(share));
            room = room.min(spare.max(capacity - crowded));
        }
        let share = room.max(offered) / (room.max(offered) + crowded);
        (room.is_finite() && offered >= GAIN * rate).then_some(Offer { rate: offered, share })
    }

    /// How much longer a packet may take on the `old` path than on the `new`, whose queues may have
    /// emptied.
    pub(super) fn gap(
        self,
        old: &PathReport,
        queuing: Duration,
        new: &PathReport,
        packet: u32,
    ) -> Duration {
        // Probes are too small to show how long a slow link takes over a full packet.
        let left = old.hops.iter().filter(|hop| same_link(new, hop).is_none());
        let sending: f64 =
            left.filter_map(capacity).map(|rate| f64::from(packet) * 8.0 / rate).sum();
        // The queue can grow for one feedback delay before the last packet reaches it.
        let growth = old.hops.iter().find(|hop| self.is_at(hop)).and_then(|hop| hop.feedback_delay);
        (queuing.saturating_add(Duration::from_secs_f64(sending)).saturating_mul(2))
            .saturating_add(growth.unwrap_or(old.baseline_rtt / 2))
            // The whole difference in RTT may be on the forward path.
            .saturating_add(old.baseline_rtt.saturating_sub(new.baseline_rtt))
            .saturating_add(old.baseline_rtt / 8)
            .min(MAX_GAP)
    }

    fn is_at(self, hop: &HopReport) -> bool {
        match self {
            Self::Link(node, egress, _) => (hop.hop.node, hop.hop.egress) == (node, egress),
            Self::Node(node) => hop.hop.node == node,
            Self::Silence => false,
        }
    }
}

/// The delay of the queues that are known.
pub(super) fn queuing(path: &PathReport) -> Duration {
    let delays = path.hops.iter().filter_map(|hop| hop.queue_delay);
    delays.fold(Duration::ZERO, Duration::saturating_add)
}

fn same_link<'a>(path: &'a PathReport, hop: &HopReport) -> Option<&'a HopReport> {
    let link = |hop: &HopReport| (hop.hop.node, hop.hop.egress);
    path.hops.iter().find(|other| link(other) == link(hop))
}

fn capacity(hop: &HopReport) -> Option<f64> {
    hop.reading.capacity_kbps.filter(|&kbps| kbps > 0).map(|kbps| f64::from(kbps) * 1e3)
}

fn utilization(hop: &HopReport) -> Option<f64> {
    hop.reading.utilization.map(|share| share.fraction())
}

fn is_congested(hop: &HopReport) -> bool {
    hop.reading.congested == Some(true)
}

/// The share of its capacity that a link has sent between two readings.
fn load_between(earlier: &HopReport, later: &HopReport) -> Option<f64> {
    let nanos = later.reading.timestamp_ns?.wrapping_sub(earlier.reading.timestamp_ns?);
    let bytes = later.reading.link_sent?.wrapping_sub(earlier.reading.link_sent?);
    let full = capacity(later)? * f64::from(nanos) / 8e9;
    (nanos > 0).then(|| (f64::from(bytes) / full).min(1.0))
}

/// A move must promise this multiple of the present rate, so that moving back cannot pay too.
const GAIN: f64 = 1.25;
/// Controllers that keep queues short leave a few hundredths of a link free.
const FULL: f64 = 0.9;
/// Whatever a node reports, no stream is held for longer.
const MAX_GAP: Duration = Duration::from_millis(500);
