//! A P that looks to ECMP like a packet of another flow (F4).
//!
//! ```text
//! | IPv6 | Hop-by-Hop | Destination Options | UDP or TCP header, with the flow's ports |
//!                     | next header: 8 | 0 | 0x5E | 4 | source's port: 16 | responder's port: 16 |
//! ```
//!
//! Option 0x5E is experimental (RFC 4727), and a host that does not know it discards the packet in
//! silence. So the flow's socket never sees a probe, whether or not a responder runs.
//!
//! A *bare* probe has the same headers in another order, for filters that go by offset:
//!
//! ```text
//! | IPv6 | UDP or TCP header, padded to 20 bytes | Hop-by-Hop | Destination Options | zeros |
//! ```
//!
//! A host discards it too, for its UDP checksum or TCP data offset of zero. Its TCP flag is ACK, since
//! firewalls take a segment without flags for a scan.

use core::net::Ipv6Addr;

use crate::bytes::{get_u16, put, reserve, take};
use crate::header::{Arrivals, HeaderBytes, Request};
use crate::udp::{self, Udp};
use crate::{Dscp, Error, Packet, ipv4, ipv6};

/// The Next Header value of Destination Options.
pub const DESTINATION_OPTIONS: u8 = 60;
/// The length of that header here.
pub const OPTIONS_LEN: usize = 8;
/// Where a bare probe's Hop-by-Hop header starts in its IPv6 payload.
pub const BARE_HEADER_AT: usize = TCP_LEN;
/// The IPv6 payload lengths of a short bare probe and a long one. They tell it from most packets at a
/// glance.
pub const BARE_PAYLOAD_LENS: [usize; 2] =
    [BARE_HEADER_AT + BARE_HEADER_LEN + OPTIONS_LEN, ipv6::MIN_MTU - ipv6::HEADER_LEN];
/// The first word of that header in every bare probe.
pub const BARE_SIGNATURE: u32 = 0x3c07_3e28;

/// The transports whose flows can be followed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Protocol {
    /// TCP.
    Tcp = 6,
    /// UDP.
    Udp = 17,
}

impl Protocol {
    pub(crate) fn of(next_header: u8) -> Option<Self> {
        [Self::Tcp, Self::Udp].into_iter().find(|&protocol| protocol as u8 == next_header)
    }
}

/// All that ECMP may hash of a flow.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Flow {
    /// Where its packets come from.
    pub source: Ipv6Addr,
    /// Where they go.
    pub destination: Ipv6Addr,
    /// Its present flow label.
    pub label: u32,
    /// Its transport.
    pub protocol: Protocol,
    /// Its source port and its destination port.
    pub ports: [u16; 2],
}

impl Flow {
    /// The flow and the header of a TCP or UDP packet without options or extension headers, from
    /// its first 44 bytes. IPv4 addresses are mapped.
    pub fn of_packet(packet: &[u8]) -> Option<(Self, ipv6::Header)> {
        let (ip, len) = match ipv4::as_ipv6(packet) {
            Some(ip) => (ip, ipv4::HEADER_LEN),
            None => (ipv6::Header::parse(packet).ok()?, ipv6::HEADER_LEN),
        };
        let ports = packet.get(len..len + 4)?;
        let flow = Self {
            source: ip.source,
            destination: ip.destination,
            label: ip.flow_label,
            protocol: Protocol::of(ip.next_header)?,
            ports: [get_u16(ports, 0), get_u16(ports, 2)],
        };
        Some((flow, ip))
    }

    /// Writes a P at the start of `out`, and gives its length. `own_ports` are those that an ordinary P
    /// would have: the source's, and the responder's.
    pub fn emit_probe(
        &self,
        hop_by_hop: &[u8],
        dscp: Dscp,
        hop_limit: u8,
        own_ports: [u16; 2],
        out: &mut [u8],
    ) -> Result<usize, Error> {
        let hop_by_hop = ipv6::extension(hop_by_hop, "Hop-by-Hop header")?;
        let options_at = ipv6::HEADER_LEN + hop_by_hop.len();
        let transport_len = if self.protocol == Protocol::Tcp { TCP_LEN } else { udp::HEADER_LEN };
        let packet = reserve(out, options_at + OPTIONS_LEN + transport_len)?;
        let ip = ipv6::Header {
            traffic_class: dscp.traffic_class(),
            flow_label: self.label,
            payload_len: (packet.len() - ipv6::HEADER_LEN) as u16,
            next_header: ipv6::HOP_BY_HOP,
            hop_limit,
            source: self.source,
            destination: self.destination,
        };
        put(packet, 0, ip.to_bytes());
        packet[ipv6::HEADER_LEN..options_at].copy_from_slice(hop_by_hop);
        packet[ipv6::HEADER_LEN] = DESTINATION_OPTIONS;
        let [[a, b], [c, d]] = own_ports.map(u16::to_be_bytes);
        put(packet, options_at, [self.protocol as u8, 0, OPTION_TYPE, 4, a, b, c, d]);

        let transport = &mut packet[options_at + OPTIONS_LEN..];
        let [source_port, destination_port] = self.ports;
        if self.protocol == Protocol::Udp {
            Udp { source_port, destination_port, payload: &[] }.emit(
                transport,
                self.source,
                self.destination,
            )?;
        } else {
            put(transport, 0, source_port.to_be_bytes());
            put(transport, 2, destination_port.to_be_bytes());
            transport[TCP_OFFSET_AT] = (TCP_LEN as u8 / 4) << 4;
            let sum = udp::sum(Protocol::Tcp as u8, transport, self.source, self.destination);
            put(transport, TCP_CHECKSUM_AT, (!sum).to_be_bytes());
        }
        Ok(packet.len())
    }
}

/// Turns a probe from [`Flow::emit_probe`] with a [`bare_header`] into a bare one, and gives its length.
pub fn make_bare(buffer: &mut [u8; ipv6::MIN_MTU], is_long: bool) -> usize {
    let payload_len = BARE_PAYLOAD_LENS[usize::from(is_long)];
    let protocol = buffer[ipv6::HEADER_LEN + BARE_HEADER_LEN];
    put(buffer, ipv6::PAYLOAD_LEN_AT, (payload_len as u16).to_be_bytes());
    buffer[ipv6::NEXT_HEADER_AT] = protocol;
    buffer[BARE_LEN - TCP_LEN + udp::CHECKSUM_AT..].fill(0);
    let payload = &mut buffer[ipv6::HEADER_LEN..BARE_LEN];
    payload.rotate_right(BARE_HEADER_AT);
    if protocol == Protocol::Tcp as u8 {
        payload[TCP_OFFSET_AT + 1] = TCP_ACK;
    }
    ipv6::HEADER_LEN + payload_len
}

/// The Hop-by-Hop header of a bare probe, which asks only when it reached the receiver.
pub fn bare_header(mut request: Request) -> HeaderBytes {
    request.ranging = None;
    request.vouched = None;
    request.probe_header(1).with_arrivals(Arrivals::for_routers(0))
}

/// Puts the headers of what may be a bare probe in their usual order.
pub fn restore_bare_probe(packet: &[u8]) -> Option<[u8; BARE_LEN]> {
    let is_bare = |bytes: &&[u8; BARE_LEN]| {
        BARE_PAYLOAD_LENS.contains(&get_u16(*bytes, ipv6::PAYLOAD_LEN_AT).into())
            && Protocol::of(bytes[ipv6::NEXT_HEADER_AT]).is_some()
    };
    let mut probe = *packet.first_chunk().filter(is_bare)?;
    put(&mut probe, ipv6::PAYLOAD_LEN_AT, (BARE_PAYLOAD_LENS[0] as u16).to_be_bytes());
    probe[ipv6::NEXT_HEADER_AT] = ipv6::HOP_BY_HOP;
    probe[ipv6::HEADER_LEN..].rotate_left(BARE_HEADER_AT);
    Some(probe)
}

/// The source's port and the responder's, of a P of either kind.
pub fn own_ports(probe: &Packet<'_>) -> Result<[u16; 2], Error> {
    if probe.protocol != DESTINATION_OPTIONS {
        return probe.udp().map(|udp| [udp.source_port, udp.destination_port]);
    }
    match take(probe.payload, OPTIONS_LEN, "Destination Options")? {
        options @ [_, 0, OPTION_TYPE, 4, ..] => Ok([get_u16(options, 4), get_u16(options, 6)]),
        _ => Err(Error::BadOption("its Destination Options are not those of a probe")),
    }
}

const OPTION_TYPE: u8 = 0x5e;
const BARE_HEADER_LEN: usize = 64;
const BARE_LEN: usize = ipv6::HEADER_LEN + BARE_PAYLOAD_LENS[0];
pub(crate) const TCP_ACK: u8 = 0x10;
const TCP_LEN: usize = 20;
const TCP_OFFSET_AT: usize = 12;
const TCP_CHECKSUM_AT: usize = 16;
