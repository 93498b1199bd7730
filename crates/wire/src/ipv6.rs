//! The fixed IPv6 header (RFC 8200 §3).
//!
//! ```text
//!  0 | version: 4 | traffic class: 8 | flow label: 20 |
//!  4 | payload length: 16 | next header: 8 | hop limit: 8 |
//!  8 | source: 128 |
//! 24 | destination: 128 |
//! ```

use core::net::Ipv6Addr;

use crate::Error;
use crate::bytes::{get_address, get_u16, get_u32, put, take};

/// The length of the fixed header.
pub const HEADER_LEN: usize = 40;
/// Every IPv6 link carries packets of this length (RFC 8200 §5).
pub const MIN_MTU: usize = 1280;

/// The offset of the Payload Length.
pub const PAYLOAD_LEN_AT: usize = 4;
/// The offset of the Next Header.
pub const NEXT_HEADER_AT: usize = 6;
/// The offset of the Hop Limit.
pub const HOP_LIMIT_AT: usize = 7;
/// The offset of the source address.
pub const SOURCE_AT: usize = 8;
/// The offset of the destination address.
pub const DESTINATION_AT: usize = 24;

/// Next Header of a Hop-by-Hop Options header.
pub const HOP_BY_HOP: u8 = 0;
/// Next Header of UDP.
pub const UDP: u8 = 17;
/// Next Header of a Routing header.
pub const ROUTING: u8 = 43;

/// The fixed header, parsed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Header {
    /// DSCP and ECN.
    pub traffic_class: u8,
    /// The low 20 bits count.
    pub flow_label: u32,
    /// The bytes after this header, extension headers included.
    pub payload_len: u16,
    /// What follows.
    pub next_header: u8,
    /// The routers that the packet may still cross.
    pub hop_limit: u8,
    /// Who sent it.
    pub source: Ipv6Addr,
    /// Where it goes next: under an SRH, the active segment.
    pub destination: Ipv6Addr,
}

impl Header {
    /// Reads the header at the start of `packet`.
    pub fn parse(packet: &[u8]) -> Result<Self, Error> {
        let bytes = take(packet, HEADER_LEN, "IPv6 header")?;
        let first = get_u32(bytes, 0);
        if first >> 28 != 6 {
            return Err(Error::NotIpv6(bytes[0] >> 4));
        }
        Ok(Self {
            traffic_class: (first >> 20) as u8,
            flow_label: first & FLOW_LABEL_MASK,
            payload_len: get_u16(bytes, PAYLOAD_LEN_AT),
            next_header: bytes[NEXT_HEADER_AT],
            hop_limit: bytes[HOP_LIMIT_AT],
            source: get_address(bytes, SOURCE_AT),
            destination: get_address(bytes, DESTINATION_AT),
        })
    }

    /// The header as it travels.
    pub fn to_bytes(&self) -> [u8; HEADER_LEN] {
        let mut bytes = [0; HEADER_LEN];
        let first =
            6 << 28 | u32::from(self.traffic_class) << 20 | self.flow_label & FLOW_LABEL_MASK;
        put(&mut bytes, 0, first.to_be_bytes());
        put(&mut bytes, PAYLOAD_LEN_AT, self.payload_len.to_be_bytes());
        bytes[NEXT_HEADER_AT] = self.next_header;
        bytes[HOP_LIMIT_AT] = self.hop_limit;
        put(&mut bytes, SOURCE_AT, self.source.octets());
        put(&mut bytes, DESTINATION_AT, self.destination.octets());
        bytes
    }

    /// This header's payload within `packet`, without any link-layer padding.
    pub fn payload<'a>(&self, packet: &'a [u8]) -> Result<&'a [u8], Error> {
        take(packet.get(HEADER_LEN..).unwrap_or_default(), self.payload_len.into(), "IPv6 payload")
    }
}

/// The extension header at the start of `bytes`, by its Hdr Ext Len.
pub(crate) fn extension<'a>(bytes: &'a [u8], part: &'static str) -> Result<&'a [u8], Error> {
    let units = take(bytes, 2, part)?[1];
    take(bytes, (usize::from(units) + 1) * 8, part)
}

const FLOW_LABEL_MASK: u32 = 0xf_ffff;
