//! A stream's own path: what picks it, and what the routers on it report. These types also travel in
//! the daemon's protocol.

use std::net::Ipv6Addr;
use std::time::Duration;

use falcon_proto::{Check, Rate};
use serde::{Deserialize, Serialize};

/// What routers may hash of a stream's packets, beside its destination, to pick one of equal paths.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Flow {
    /// Its transport.
    pub protocol: Protocol,
    /// Its source port and its destination port.
    pub ports: [u16; 2],
    /// Its source address, which must be this host's.
    pub source: Option<Ipv6Addr>,
    /// Its flow label, of 20 bits. Linux picks one for each socket and does not tell it.
    pub label: Option<u32>,
    /// Whether its sender takes a [`Detour`] when the daemon sends one.
    pub can_move: bool,
}

/// Another path for a flow that can move. Send nothing for the `gap` after the last packet, take the
/// label and the segments, and then tell the flow again with that label.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Detour {
    /// The flow label.
    pub label: u32,
    /// The segments before the destination, in travel order. With none, the packets have no SRH.
    pub segments: Vec<Ipv6Addr>,
    /// The silence that keeps the packets in order.
    pub gap: Duration,
}

impl Detour {
    /// The most segments that the daemon sends.
    pub const MAX_SEGMENTS: usize = 8;

    /// For the daemon's extension to send.
    pub fn new(label: u32, segments: Vec<Ipv6Addr>, gap: Duration) -> Self {
        Self { label, segments, gap }
    }
}

/// The transports whose flows probes can follow.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Protocol {
    /// UDP.
    Udp,
    /// TCP.
    Tcp,
}

impl Flow {
    /// A flow whose source address and label the daemon learns by watching a packet leave.
    pub fn new(protocol: Protocol, ports: [u16; 2]) -> Self {
        Self { protocol, ports, source: None, label: None, can_move: false }
    }

    pub(crate) fn check(&self) -> Result<(), falcon_cm::Error> {
        if self.label.is_some_and(|label| label >= 1 << 20) {
            return Err(falcon_cm::Error::Invalid("a flow label has 20 bits"));
        }
        if self.ports.contains(&0) {
            return Err(falcon_cm::Error::Invalid("a flow's ports must not be 0"));
        }
        Ok(())
    }
}

/// The latest reply to a probe of a stream's path: a [`falcon_proto::PathReport`] in the fixed form
/// that the daemon's socket carries.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PathReport {
    /// How long before the query it came.
    pub age: Duration,
    /// The probe's RTT.
    pub rtt: Duration,
    /// The RTT without queuing.
    pub baseline_rtt: Duration,
    /// The sum of the hops' queuing delays, if each gave one. Where the daemon has checked the path, it
    /// includes what they leave unexplained, and is `None` while that is in doubt.
    pub queue_delay: Option<Duration>,
    /// The routers on the path that report nothing.
    pub unobserved_hops: u8,
    /// The index in `hops` of the longest queue, or `None` if all are empty.
    pub bottleneck: Option<usize>,
    /// The FALCON nodes in forward order.
    pub hops: Vec<HopReport>,
}

/// One node's queue towards the destination, for the stream's class. `None` is unavailable.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct HopReport {
    /// The node's id.
    pub node: u16,
    /// The interface by which the stream comes.
    pub ingress: u16,
    /// The interface by which it leaves.
    pub egress: u16,
    /// The bytes that wait.
    pub queue_bytes: Option<u32>,
    /// How long they will take to leave.
    pub queue_delay: Option<Duration>,
    /// The most that the queue may send, in bits per second.
    pub capacity_bps: Option<u64>,
    /// How busy the link has been, from 0 to 1.
    pub utilization: Option<f32>,
    /// The bytes that the node can take before it throttles its upstream neighbour.
    pub headroom_bytes: Option<u32>,
}

impl PathReport {
    pub(crate) fn new(report: &falcon_proto::PathReport, age: Duration) -> Self {
        let hops = report.hops.iter().map(|hop| HopReport {
            node: hop.hop.node.0,
            ingress: hop.hop.ingress.0,
            egress: hop.hop.egress.0,
            queue_bytes: hop.reading.depth,
            queue_delay: hop.queue_delay,
            capacity_bps: hop.reading.capacity_kbps.map(|kbps| Rate::from_kbps(kbps.into()).bps()),
            utilization: hop.reading.utilization.map(|busy| busy.fraction() as f32),
            headroom_bytes: hop.reading.headroom,
        });
        let index_of = |longest| report.hops.iter().position(|hop| hop == longest);
        Self {
            age,
            rtt: report.rtt,
            baseline_rtt: report.baseline_rtt,
            queue_delay: match report.check == Check::default() {
                true => report.queue_delay(),
                false => report.total_queue_delay(),
            },
            unobserved_hops: report.unobserved_hops,
            bottleneck: report.bottleneck().and_then(index_of),
            hops: hops.collect(),
        }
    }
}
