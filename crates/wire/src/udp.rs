//! UDP over IPv6 (RFC 768, RFC 8200 §8.1).
//!
//! ```text
//! 0 | source port: 16 | destination port: 16 |
//! 4 | length: 16 | checksum: 16 |
//! ```

use core::net::Ipv6Addr;

use crate::bytes::{get_u16, put, reserve, take};
use crate::{Error, ipv6};

/// The length of the header.
pub const HEADER_LEN: usize = 8;

/// A datagram, parsed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Udp<'a> {
    /// The sender's port.
    pub source_port: u16,
    /// The receiver's port.
    pub destination_port: u16,
    /// The data.
    pub payload: &'a [u8],
}

impl<'a> Udp<'a> {
    /// Reads a datagram and verifies its checksum. Under an SRH, `destination` is the final segment.
    pub fn parse(bytes: &'a [u8], source: Ipv6Addr, destination: Ipv6Addr) -> Result<Self, Error> {
        let header = take(bytes, HEADER_LEN, "UDP header")?;
        if usize::from(get_u16(header, LENGTH_AT)) != bytes.len() {
            return Err(Error::BadUdp("its length disagrees with the IPv6 header"));
        }
        if get_u16(header, CHECKSUM_AT) == 0
            || sum(ipv6::UDP, bytes, source, destination) != u16::MAX
        {
            return Err(Error::BadUdp("the checksum is wrong"));
        }
        Ok(Self {
            source_port: get_u16(header, 0),
            destination_port: get_u16(header, 2),
            payload: &bytes[HEADER_LEN..],
        })
    }

    /// Writes the datagram with its checksum at the start of `out`, and gives its length.
    pub fn emit(
        &self,
        out: &mut [u8],
        source: Ipv6Addr,
        destination: Ipv6Addr,
    ) -> Result<usize, Error> {
        let needed = HEADER_LEN + self.payload.len();
        let length =
            u16::try_from(needed).map_err(|_| Error::NoRoom { needed, room: u16::MAX.into() })?;
        let bytes = reserve(out, needed)?;
        put(bytes, 0, self.source_port.to_be_bytes());
        put(bytes, 2, self.destination_port.to_be_bytes());
        put(bytes, LENGTH_AT, length.to_be_bytes());
        bytes[HEADER_LEN..].copy_from_slice(self.payload);
        let checksum = checksum_of(sum(ipv6::UDP, bytes, source, destination).into());
        put(bytes, CHECKSUM_AT, checksum.to_be_bytes());
        Ok(needed)
    }
}

/// The ones' complement sum of the pseudo-header and the datagram.
pub(crate) fn sum(protocol: u8, datagram: &[u8], source: Ipv6Addr, destination: Ipv6Addr) -> u16 {
    let (pairs, odd) = datagram.as_chunks::<2>();
    let words = (source.segments().into_iter().chain(destination.segments()))
        .chain(pairs.iter().map(|&pair| u16::from_be_bytes(pair)))
        .chain(odd.iter().map(|&byte| u16::from(byte) << 8));
    fold(words.fold(datagram.len() as u64 + u64::from(protocol), |sum, word| sum + u64::from(word)))
}

/// Zero means "no checksum", so it travels as its ones' complement twin.
pub(crate) fn checksum_of(sum: u64) -> u16 {
    match !fold(sum) {
        0 => u16::MAX,
        checksum => checksum,
    }
}

pub(crate) fn fold(mut sum: u64) -> u16 {
    while sum > 0xffff {
        sum = (sum & 0xffff) + (sum >> 16);
    }
    sum as u16
}

const LENGTH_AT: usize = 4;
pub(crate) const CHECKSUM_AT: usize = 6;
