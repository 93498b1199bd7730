//! Probes and replies over IPv4. Each is the IPv6 packet, with mapped addresses, in an envelope.
//!
//! ```text
//!  0 | IPv4 header, without options |
//! 20 | source port: 16 | destination port: 16 |
//! 24 | UDP length: 16 | zero: 16 |
//! 28 | 0xFA1C0401 |
//! 32 | zero: 8 | TCP flags: 8 | zero: 16 |
//! 36 | the destination that a node's address has displaced, or zero |
//! 40 | IPv6 packet |
//! ```
//!
//! Routers and NAT see ordinary UDP. A probe that follows a flow has that flow's protocol and ports
//! instead, and a UDP length or TCP data offset of zero, for which a host discards it.

use core::net::{Ipv4Addr, Ipv6Addr};

use crate::bytes::{array, get_address, get_u16, get_u32, put, reserve};
use crate::follow::{self, Flow, Protocol};
use crate::{Block, Error, ipv6, udp};

/// The length of an IPv4 header without options.
pub const HEADER_LEN: usize = 20;
/// The offset of the total length.
pub const TOTAL_LEN_AT: usize = 2;
/// The offset of the protocol.
pub const PROTOCOL_AT: usize = 9;
/// The offset of the source address, which the destination address follows.
pub const SOURCE_AT: usize = 12;
/// The first byte of a header without options.
pub const VERSION_AND_LEN: u8 = 0x45;
/// The bytes before the IPv6 packet.
pub const ENVELOPE_LEN: usize = 40;
/// Where a UDP socket's payload starts.
pub const MAGIC_AT: usize = HEADER_LEN + udp::HEADER_LEN;
/// What tells an envelope from other packets.
pub const MAGIC: u32 = 0xfa1c_0401;
/// The longest envelope with its packet.
pub const MAX_LEN: usize = ENVELOPE_LEN + ipv6::MIN_MTU;

/// An envelope, parsed. NAT may have changed its addresses and ports, but never those within.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Envelope {
    /// DSCP and ECN.
    pub traffic_class: u8,
    /// The routers that it may still cross.
    pub ttl: u8,
    /// Who sent it.
    pub source: Ipv4Addr,
    /// Where it goes next.
    pub destination: Ipv4Addr,
    /// Its source port and destination port.
    pub ports: [u16; 2],
    /// The protocol of the flow that it imitates, unless it is a datagram of its own.
    pub imitates: Option<Protocol>,
    /// Where it goes after the node that it is addressed to.
    pub displaced: Option<Ipv4Addr>,
}

impl Envelope {
    /// The envelope of a packet that has one.
    pub fn parse(packet: &[u8]) -> Option<Self> {
        let bytes: &[u8; ENVELOPE_LEN] = packet.first_chunk()?;
        let protocol = Protocol::of(bytes[PROTOCOL_AT])?;
        let is_envelope = bytes[0] == VERSION_AND_LEN
            && get_u16(bytes, FRAGMENT_AT) & FRAGMENT_BITS == 0
            && get_u32(bytes, MAGIC_AT) == MAGIC
            && bytes[TCP_OFFSET_AT] == 0;
        let address = |at| Ipv4Addr::from(get_u32(bytes, at));
        let is_own = protocol == Protocol::Udp && get_u16(bytes, UDP_LEN_AT) != 0;
        is_envelope.then(|| Self {
            traffic_class: bytes[TOS_AT],
            ttl: bytes[TTL_AT],
            source: address(SOURCE_AT),
            destination: address(DESTINATION_AT),
            ports: [get_u16(bytes, HEADER_LEN), get_u16(bytes, HEADER_LEN + 2)],
            imitates: (!is_own).then_some(protocol),
            displaced: Some(address(DISPLACED_AT)).filter(|it| !it.is_unspecified()),
        })
    }

    /// For an IPv6 packet that travels between these mapped addresses and ports.
    pub fn between(packet: &[u8], ends: [(Ipv6Addr, u16); 2]) -> Result<Self, Error> {
        let ip = ipv6::Header::parse(packet)?;
        let [source, destination] = ends.map(|(address, _)| address.to_ipv4_mapped());
        Ok(Self {
            traffic_class: ip.traffic_class,
            ttl: ip.hop_limit,
            source: source.ok_or(Error::NotIpv6(4))?,
            destination: destination.ok_or(Error::NotIpv6(4))?,
            ports: ends.map(|(_, port)| port),
            imitates: None,
            displaced: None,
        })
    }

    /// For a probe that follows `flow`.
    pub fn following(packet: &[u8], flow: &Flow) -> Result<Self, Error> {
        let ends = [(flow.source, flow.ports[0]), (flow.destination, flow.ports[1])];
        Ok(Self { imitates: Some(flow.protocol), ..Self::between(packet, ends)? })
    }

    /// Addresses it to the next node, if the active `segment` has that node's address, and else to
    /// where it was going.
    pub fn aim(&mut self, segment: Ipv6Addr, block: Block) {
        let destination = self.displaced.unwrap_or(self.destination);
        let node = block.ipv4_of(segment);
        self.destination = node.unwrap_or(destination);
        self.displaced = node.map(|_| destination);
    }

    /// Writes the envelope and `packet` at the start of `out`, and gives their length.
    pub fn emit(&self, packet: &[u8], out: &mut [u8]) -> Result<usize, Error> {
        let len = ENVELOPE_LEN + packet.len();
        let out = reserve(out, len)?;
        out[ENVELOPE_LEN..].copy_from_slice(packet);
        out[0] = VERSION_AND_LEN;
        put(out, TOTAL_LEN_AT, (len as u16).to_be_bytes());
        put(out, FRAGMENT_AT, DONT_FRAGMENT.to_be_bytes());
        out[PROTOCOL_AT] = self.imitates.unwrap_or(Protocol::Udp) as u8;
        put(out, SOURCE_AT, self.source.octets());
        put(out, HEADER_LEN, self.ports[0].to_be_bytes());
        put(out, HEADER_LEN + 2, self.ports[1].to_be_bytes());
        match self.imitates {
            None => put(out, UDP_LEN_AT, ((len - HEADER_LEN) as u16).to_be_bytes()),
            Some(Protocol::Tcp) => out[TCP_OFFSET_AT + 1] = follow::TCP_ACK,
            Some(Protocol::Udp) => {}
        }
        put(out, MAGIC_AT, MAGIC.to_be_bytes());
        self.update(out);
        Ok(len)
    }

    /// Writes what a node may change into the packet from which it was parsed. Since nodes change the
    /// payload too, UDP has no checksum: the packet within has its own.
    pub fn update(&self, packet: &mut [u8]) {
        packet[TOS_AT] = self.traffic_class;
        packet[TTL_AT] = self.ttl;
        put(packet, DESTINATION_AT, self.destination.octets());
        put(packet, HEADER_LEN + udp::CHECKSUM_AT, [0; 2]);
        put(packet, DISPLACED_AT, self.displaced.map_or([0; 4], |it| it.octets()));
        put(packet, CHECKSUM_AT, [0; 2]);
        let sum = checksum(&packet[..HEADER_LEN]);
        put(packet, CHECKSUM_AT, sum);
    }

    /// Gives the IPv6 packet within, if it has a header, what routers have made of the TTL and the class.
    pub fn copy_into(&self, inner: &mut [u8]) {
        if let Some(header) = inner.first_chunk_mut::<{ ipv6::HEADER_LEN }>() {
            header[0] = header[0] & 0xf0 | self.traffic_class >> 4;
            header[1] = header[1] & 0x0f | self.traffic_class << 4;
            header[ipv6::HOP_LIMIT_AT] = self.ttl;
        }
    }

    /// Its source and destination as mapped addresses.
    pub fn ends(&self) -> [Ipv6Addr; 2] {
        [self.source, self.destination].map(|address| address.to_ipv6_mapped())
    }

    /// Whether NAT has changed its addresses, on the way of the probe within.
    pub fn is_translated(&self, inner: &[u8]) -> bool {
        let within = [ipv6::SOURCE_AT, ipv6::DESTINATION_AT];
        inner.len() >= ipv6::HEADER_LEN && self.ends() != within.map(|at| get_address(inner, at))
    }
}

/// The IPv6 packet in an envelope, or else `packet` itself.
pub fn unwrapped(packet: &[u8]) -> &[u8] {
    Envelope::parse(packet).map_or(packet, |_| &packet[ENVELOPE_LEN..])
}

/// What stands for the header of any unfragmented IPv4 packet without options.
pub fn as_ipv6(packet: &[u8]) -> Option<ipv6::Header> {
    let bytes: &[u8; HEADER_LEN] = packet.first_chunk()?;
    let address = |at| Ipv4Addr::from(array::<4>(bytes, at)).to_ipv6_mapped();
    let is_plain = bytes[0] == VERSION_AND_LEN && get_u16(bytes, FRAGMENT_AT) & FRAGMENT_BITS == 0;
    is_plain.then(|| ipv6::Header {
        traffic_class: bytes[TOS_AT],
        flow_label: 0,
        payload_len: get_u16(bytes, TOTAL_LEN_AT).saturating_sub(HEADER_LEN as u16),
        next_header: bytes[PROTOCOL_AT],
        hop_limit: bytes[TTL_AT],
        source: address(SOURCE_AT),
        destination: address(DESTINATION_AT),
    })
}

/// The Internet checksum (RFC 1071) of an even number of bytes.
pub fn checksum(bytes: &[u8]) -> [u8; 2] {
    let words = bytes.as_chunks().0.iter().map(|&pair| u64::from(u16::from_be_bytes(pair)));
    (!udp::fold(words.sum())).to_be_bytes()
}

const TOS_AT: usize = 1;
const FRAGMENT_AT: usize = 6;
const TTL_AT: usize = 8;
const CHECKSUM_AT: usize = 10;
const DESTINATION_AT: usize = 16;
const UDP_LEN_AT: usize = 24;
const TCP_OFFSET_AT: usize = 32;
const DISPLACED_AT: usize = 36;
const DONT_FRAGMENT: u16 = 0x4000;
/// More Fragments, and the offset.
const FRAGMENT_BITS: u16 = 0x3fff;
