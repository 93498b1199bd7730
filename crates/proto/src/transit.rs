//! The transit role: record the probe, and on the reply read the Forward Queue and do End.X.
//!
//! The eBPF data plane is this module's twin, and tests hold the two to the same bytes.

mod router;

pub use router::{Router, Trust};

use std::net::{Ipv4Addr, Ipv6Addr};

use falcon_wire::header::{self, Capabilities, Form, Header, Kind, Reader, Stamp};
use falcon_wire::ipv4::{ENVELOPE_LEN, Envelope};
use falcon_wire::srh::{self, Srh};
use falcon_wire::{
    Adjacency, Block, Dscp, Error, InterfaceId, Namespace, NodeId, Sid, ipv6, tunnel,
};

use crate::reasons::reasons;

/// What the router does with a packet next.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Action {
    /// Treat it as any other packet.
    Continue,
    /// Send it over this adjacency, with no route lookup.
    Redirect(Adjacency),
    /// Discard it.
    Drop,
}

reasons! {
    /// What a node made of a packet that claims to be FALCON's.
    Outcome {
        /// A probe got this node's entry.
        Recorded = "recorded",
        /// A reply got this node's reading and went on.
        Returned = "returned",
        /// A probe or reply went on without an entry, for lack of room.
        TraceFull = "trace_full",
        /// A probe went on without an entry, since the table of neighbours is full.
        NeighboursFull = "neighbours_full",
        /// A reply named an adjacency that this node does not have.
        UnknownAdjacency = "unknown_adjacency",
        /// A reply may cross no more routers.
        HopLimitExceeded = "hop_limit_exceeded",
        /// The kernel could not make the packet writable.
        NoMemory = "no_memory",
        /// A probe asked for no entry (F5).
        Unrecorded = "unrecorded",
        /// A reply was dropped, since it would have told an untrusted host too much (F35).
        Withheld = "withheld",
        /// A reply went on with a reading, but is sealed with a key that this node lacks (F36).
        UnknownKey = "unknown_key",
        /// A reply went on with an aggregate that had been tampered with.
        BadSeal = "bad_seal",
        /// A reply was dropped, since replies on its link exceed their rate limit (F34).
        Policed = "policed",
        /// A probe went on as best effort, for the same reason.
        Demoted = "demoted",
        /// An ICMP error was dropped, since it would have shown ids to an anonymous host.
        QuoteWithheld = "quote_withheld",
        /// A packet of the domain's was dropped at an interface that is not named as inside it (F31).
        Outside = "outside",
        /// A reply was dropped, since the firewall had let it pass by another link than its own.
        Misrouted = "misrouted",
        /// The copy of a probe, by which the node before had found a queue, ended here.
        CopyDiscarded = "copy_discarded",
        /// A probe or reply ended here, and went to the node's daemon to be answered.
        Diverted = "diverted",
        /// The same, but the daemon was behind, or had been asked too much.
        Overrun = "overrun",
    }
}

/// A transit node. It keeps no state of its own and makes no packets (F19).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Transit {
    /// This node's id.
    pub id: NodeId,
    /// The domain's SID block.
    pub block: Block,
    /// The domain's IOAM namespace.
    pub namespace: Namespace,
    /// What it tells each probe that it can do.
    pub capabilities: Capabilities,
}

impl Transit {
    /// A node in a domain with the default block and namespace.
    pub fn new(id: NodeId) -> Self {
        Self {
            id,
            block: Block::DEFAULT,
            namespace: Namespace::DEFAULT,
            capabilities: Capabilities::ALL.with(Capabilities::DIRECT),
        }
    }

    /// Handles an IP packet as it arrives, before routing. The outcome is `None` for a packet that
    /// asks nothing of this node.
    ///
    /// A malformed packet is dropped only if it is addressed to one of this node's SIDs.
    pub fn arrive(
        &self,
        packet: &mut [u8],
        arrival: InterfaceId,
        router: &mut impl Router,
    ) -> (Action, Option<Outcome>) {
        let Some(mut envelope) = self.open(packet) else {
            let hidden = tunnel::direct_sid(packet, self.namespace);
            if hidden.is_none_or(|sid| self.local_sid(sid).is_some()) {
                tunnel::restore(packet, self.namespace);
            }
            return self.handle(packet, None, arrival, router);
        };
        let inner = &mut packet[ENVELOPE_LEN..];
        let before = ipv6::Header::parse(inner);
        let last = envelope.displaced.unwrap_or(envelope.destination);
        let ends = [envelope.source, last].map(|address| address.to_ipv6_mapped());
        let handled = self.handle(inner, Some(ends), arrival, router);
        if let (Ok(before), Ok(after)) = (before, ipv6::Header::parse(inner)) {
            envelope.ttl = after.hop_limit;
            if after.destination != before.destination {
                envelope.aim(after.destination, self.block);
            }
        }
        envelope.update(packet);
        handled
    }

    /// The envelope of an IPv4 packet of this domain's, which then has the same TTL and class within.
    fn open(&self, packet: &mut [u8]) -> Option<Envelope> {
        let envelope = Envelope::parse(packet)?;
        let inner = &mut packet[ENVELOPE_LEN..];
        (header::is_claimed(inner, self.namespace) || header::is_copy(inner, self.namespace))
            .then(|| envelope.copy_into(inner))
            .map(|()| envelope)
    }

    fn local_sid(&self, address: Ipv6Addr) -> Option<Sid> {
        self.block.sid(address).filter(|sid| sid.node == self.id)
    }

    /// `ends` are those of an envelope, which count in place of the addresses within.
    fn handle(
        &self,
        packet: &mut [u8],
        ends: Option<[Ipv6Addr; 2]>,
        arrival: InterfaceId,
        router: &mut impl Router,
    ) -> (Action, Option<Outcome>) {
        if header::is_copy(packet, self.namespace) {
            return (Action::Drop, Some(Outcome::CopyDiscarded));
        }
        let Some(ip) = self.claimed(packet) else {
            return (Action::Continue, None);
        };
        let local_sid = self.local_sid(ip.destination);
        let kind = payload(packet, &ip).and_then(Header::new).map(|header| header.kind());
        let handled = match (kind, local_sid) {
            (Err(error), _) => Err(error.into()),
            (Ok(Kind::Probe), _) => self.record(packet, &ip, ends, arrival, router),
            (Ok(_), Some(sid)) => self.end_x(packet, &ip, ends, arrival, sid.adjacency, router),
            (Ok(_), None) => return (Action::Continue, None),
        };
        match handled {
            Ok((action, outcome)) => (action, Some(outcome)),
            Err(fault) if local_sid.is_some() => (Action::Drop, Some(fault)),
            Err(fault) => (Action::Continue, Some(fault)),
        }
    }

    /// Handles a forwarded IP packet just before it joins a queue of `departure`.
    pub fn depart(&self, packet: &mut [u8], departure: InterfaceId, router: &impl Router) {
        if let Some(envelope) = self.open(packet) {
            let address = router.ipv4_address(departure);
            self.note_departure(&mut packet[ENVELOPE_LEN..], departure, address, router);
            return envelope.update(packet);
        }
        self.note_departure(packet, departure, None, router);
        if tunnel::is_direct(packet) {
            tunnel::swap(packet, self.namespace, self.block);
        }
    }

    fn note_departure(
        &self,
        packet: &mut [u8],
        departure: InterfaceId,
        address: Option<Ipv4Addr>,
        router: &impl Router,
    ) {
        let Some(ip) = self.claimed(packet) else {
            return;
        };
        let Ok(mut header) = payload(packet, &ip).and_then(Header::new) else {
            return;
        };
        header.record_departure_from(ip.hop_limit, self.id, departure, address);
        if let Some(wait) = router.wait(departure, Dscp::of_traffic_class(ip.traffic_class)) {
            header.add_wait(wait);
        }
    }

    fn claimed(&self, packet: &[u8]) -> Option<ipv6::Header> {
        header::is_claimed(packet, self.namespace).then(|| ipv6::Header::parse(packet).ok())?
    }

    /// F1. Routing comes later, so [`Self::depart`] adds the egress interface.
    fn record(
        &self,
        packet: &mut [u8],
        ip: &ipv6::Header,
        ends: Option<[Ipv6Addr; 2]>,
        arrival: InterfaceId,
        router: &mut impl Router,
    ) -> Result<(Action, Outcome), Outcome> {
        let mut header = Header::new(payload(packet, ip)?)?;
        header.add_notice(
            Trust::between(ends.unwrap_or([ip.source, ip.destination]), router).notice(),
        );
        let hop_limit = ip.hop_limit.saturating_sub(1);
        let Some(adjacency) = router.arrival_adjacency(arrival) else {
            return Ok((Action::Continue, Outcome::NeighboursFull));
        };
        let outcome = if header.is_unrecorded() {
            Outcome::Unrecorded
        } else if header.record_arrival(hop_limit, self.id, arrival, adjacency) {
            header.record_sid(self.block.address(Sid { node: self.id, adjacency }));
            Outcome::Recorded
        } else {
            return Ok((Action::Continue, Outcome::TraceFull));
        };
        let sealing = if router.keys().is_empty() { Capabilities(0) } else { Capabilities::SEAL };
        header.keep_capabilities(self.capabilities.with(sealing));
        let request = header.request();
        let distance = request.initial_hop_limit.wrapping_sub(hop_limit);
        if !request.capabilities.contains(Capabilities::RESTRICTED) {
            if request.ranging.is_some_and(|ranging| ranging.distance == distance.into()) {
                header.record_passing(router.timestamp_ns(arrival));
            }
            header.record_arrival_time(distance, || router.timestamp_ns(arrival));
        }
        if router.keeps_to_flows() {
            header.vouch(distance);
        }
        Ok((Action::Continue, outcome))
    }

    /// F13 and F15, then End.X as in RFC 8986 §4.2, with the NEXT-CSID flavour of RFC 9800 §4.1.2.
    /// For [`Adjacency::ROUTED`] it is End. The ECN bits stay as they came (F14).
    fn end_x(
        &self,
        packet: &mut [u8],
        ip: &ipv6::Header,
        ends: Option<[Ipv6Addr; 2]>,
        arrival: InterfaceId,
        adjacency: Adjacency,
        router: &mut impl Router,
    ) -> Result<(Action, Outcome), Outcome> {
        let payload = payload(packet, ip)?;
        let header_len = Header::new(&*payload)?.header_len();
        let (header, rest) = payload.split_at_mut(header_len);
        let mut header = Header::new(header)?;
        if header.next_header() != ipv6::ROUTING {
            return Err(Outcome::BadSrh);
        }
        let srh = Srh::new(rest)?;
        let next_segment = srh.next_segment().ok_or(Outcome::BadSrh)?;
        let shifted = self.block.shifted(ip.destination);
        let datagram_at =
            if srh.next_header() == ipv6::UDP { srh.header_len() } else { rest.len() };
        if ip.hop_limit <= 1 {
            return Err(Outcome::HopLimitExceeded);
        }
        let request = *header.request();
        let trust = Trust::between(ends.unwrap_or([ip.source, srh.final_segment()]), router);
        let is_anonymous = request.capabilities.contains(Capabilities::ANONYMOUS);
        if (trust > Trust::Full && request.form != Form::Aggregate)
            || (trust == Trust::Anonymous && !is_anonymous)
        {
            return Err(Outcome::Withheld);
        }
        let departure = match adjacency {
            Adjacency::ROUTED => None,
            _ => Some(router.interface_of(adjacency).ok_or(Outcome::UnknownAdjacency)?),
        };

        let next = ipv6::Header {
            // Routing counts the hop itself.
            hop_limit: ip.hop_limit - u8::from(departure.is_some()),
            destination: shifted.unwrap_or(next_segment),
            ..*ip
        };
        let mut reading =
            router.read_queue(arrival, departure.unwrap_or(arrival), request.monitored);
        if departure.is_none() {
            reading.headroom = None;
            reading.buffered = None;
            reading.throttling = None;
        }
        if let Some(declaration) = header.declaration().filter(|_| request.takes_share()) {
            router.share(arrival, request.monitored, self.id, &declaration, &mut reading);
        }
        let reader = Reader {
            hop_limit: ip.hop_limit - 1,
            node: self.id,
            ingress: arrival,
            egress: departure.unwrap_or(InterfaceId::UNKNOWN),
        };
        let key = request.sealed_with.and_then(|id| router.keys().get(id));
        let stamp =
            header.record_sealed(&reader, &reading, &mut rest[datagram_at..], key.as_ref())?;
        rest[srh::SEGMENTS_LEFT_AT] -= u8::from(shifted.is_none());
        if is_anonymous {
            srh::erase_visited(rest);
        }
        packet[..ipv6::HEADER_LEN].copy_from_slice(&next.to_bytes());
        Ok((
            departure.map_or(Action::Continue, |_| Action::Redirect(adjacency)),
            match stamp {
                Stamp::NoRoom => Outcome::TraceFull,
                Stamp::BrokenSeal => Outcome::BadSeal,
                _ if request.sealed_with.is_some() && key.is_none() => Outcome::UnknownKey,
                _ => Outcome::Returned,
            },
        ))
    }
}

fn payload<'a>(packet: &'a mut [u8], ip: &ipv6::Header) -> Result<&'a mut [u8], Error> {
    let len = ip.payload(packet)?.len();
    Ok(&mut packet[ipv6::HEADER_LEN..][..len])
}
