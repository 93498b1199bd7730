//! Tracks a stream's flow label, source address and uplink, so that its probes take the same path.

use std::io;
use std::net::{Ipv6Addr, SocketAddrV6};
use std::num::NonZeroU32;
use std::time::Duration;

use falcon_linux::netlink::Netlink;
use falcon_linux::socket::{Departure, Probe, ProbeSender, RawSocket, Via};
use falcon_proto::Time;
use falcon_proto::address::is_ipv4;
use falcon_wire::Dscp;
use falcon_wire::follow::{Flow, Protocol};

use crate::disguise::Disguise;

/// A path other than the one that a flow's socket first took.
#[derive(Debug, Clone)]
pub(super) struct Target {
    pub(super) label: u32,
    /// In travel order, without the destination.
    pub(super) segments: Vec<Ipv6Addr>,
}

#[derive(Debug)]
pub(super) struct FlowTracker {
    sender: ProbeSender,
    destination: Ipv6Addr,
    declared: Option<falcon_host::Flow>,
    followed: Option<Flow>,
    /// Whether the host has several next hops for the flow. Its hash of a probe is not that of the flow.
    is_multipath: bool,
    /// The ifindex by which the flow was then seen to leave.
    uplink: Option<NonZeroU32>,
    next_watch: Time,
    pub(super) disguise: Disguise,
}

impl FlowTracker {
    pub(super) fn open(responder: SocketAddrV6) -> io::Result<Self> {
        Ok(Self {
            sender: ProbeSender::connect(responder, Dscp::PRIORITY)?,
            destination: *responder.ip(),
            declared: None,
            followed: None,
            is_multipath: false,
            uplink: None,
            next_watch: Time::ZERO,
            disguise: Disguise::new(is_ipv4(*responder.ip())),
        })
    }

    /// The port to which replies come.
    pub(super) fn port(&self) -> u16 {
        self.sender.local().port()
    }

    /// Takes in what the stream says of its flow. Gives that flow if it is time to watch it leave,
    /// with the label, the source address or the uplink still to be found.
    pub(super) fn follow(
        &mut self,
        now: Time,
        declared: Option<falcon_host::Flow>,
        netlink: &mut Netlink,
    ) -> Option<Flow> {
        if self.declared != declared {
            self.declared = declared;
            self.followed = None;
            self.uplink = None;
            self.next_watch = now;
        }
        let mut declared = declared?;
        // IPv4 has no label, so only an unknown source address is worth a watch.
        if is_ipv4(self.destination) {
            declared.label = declared.source.filter(|it| !it.is_unspecified()).map(|_| 0);
        }
        let source = declared.source.filter(|source| !source.is_unspecified());
        let flow = Flow {
            source: source.unwrap_or(*self.sender.local().ip()),
            destination: self.destination,
            label: declared.label.unwrap_or(0),
            protocol: match declared.protocol {
                falcon_host::Protocol::Tcp => Protocol::Tcp,
                _ => Protocol::Udp,
            },
            ports: declared.ports,
        };
        self.followed = declared.label.map(|_| flow).or(self.followed);
        if now < self.next_watch {
            return None;
        }
        self.is_multipath = netlink.is_multipath(self.destination);
        self.uplink = self.uplink.filter(|_| self.is_multipath);
        if declared.label.is_some() && !self.is_multipath {
            self.next_watch = now + WATCH_PERIOD;
            return None;
        }
        Some(flow)
    }

    /// Whether a probe that follows the flow might leave by another uplink than the flow.
    pub(super) fn lacks_uplink(&self) -> bool {
        self.is_following() && self.is_multipath && self.uplink.is_none()
    }

    /// Whether its probes take the flow's path.
    pub(super) fn is_following(&self) -> bool {
        self.followed.is_some()
    }

    /// The flow whose path its probes take.
    pub(super) fn followed(&self) -> Option<Flow> {
        self.followed
    }

    /// Takes in the end of a watch, which may have seen nothing.
    pub(super) fn note_seen(&mut self, now: Time, seen: Option<(Flow, Departure)>) {
        if let Some((declared, (flow, departure))) = self.declared.zip(seen)
            && declared.ports == flow.ports
        {
            if declared.label.is_none() {
                self.followed = Some(flow);
            }
            self.uplink = NonZeroU32::new(departure.next_hop.ifindex).filter(|_| self.is_multipath);
        }
        let gap = if !self.is_following() || self.lacks_uplink() {
            WATCH_RETRY
        } else if self.is_multipath {
            MULTIPATH_WATCH_PERIOD
        } else {
            WATCH_PERIOD
        };
        self.next_watch = now + gap;
    }

    /// Sends a probe along the flow's path, or along `target`.
    pub(super) fn send(
        &self,
        probe: Probe<'_>,
        target: Option<&Target>,
        raw: &RawSocket,
    ) -> io::Result<()> {
        let via = match (self.followed, target) {
            (None, _) => Via::Own,
            _ if !self.disguise.is_worn() && !is_ipv4(self.destination) => Via::Own,
            (Some(flow), Some(Target { label, segments })) if !segments.is_empty() => {
                Via::Segments { raw, source: flow.source, label: *label, segments }
            }
            // No report is better than one of another path.
            _ if self.lacks_uplink() => return Ok(()),
            (Some(flow), _) => {
                let label = target.map_or(flow.label, |target| target.label);
                Via::Flow(raw, Flow { label, ..flow }, self.uplink)
            }
        };
        self.sender.send(Probe { imitates: self.disguise.is_worn(), ..probe }, via).map(drop)
    }
}

/// Linux changes the label that it picked for a socket only after trouble on the path.
const WATCH_PERIOD: Duration = Duration::from_secs(30);
/// Any change of the route may move a flow to another uplink.
const MULTIPATH_WATCH_PERIOD: Duration = Duration::from_secs(5);
const WATCH_RETRY: Duration = Duration::from_secs(1);
