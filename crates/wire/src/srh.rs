//! The Segment Routing Header (RFC 8754 §2).
//!
//! ```text
//! 0 | next header: 8 | length in 8 bytes, less 1: 8 | routing type 4 | segments left: 8 |
//! 4 | last entry: 8 | flags: 8 | tag: 16 |
//! 8 | final segment: 128 | ... | first segment: 128 | TLVs ...
//! ```

use core::net::Ipv6Addr;

use crate::bytes::{get_address, get_u16, put, reserve};
use crate::{Error, ipv6};

/// The Routing Type of an SRH.
pub const ROUTING_TYPE: u8 = 4;
/// The bytes before the segment list.
pub const HEADER_LEN: usize = 8;
/// The offset of Segments Left.
pub const SEGMENTS_LEFT_AT: usize = 3;
/// The offset of the tag.
pub(crate) const TAG_AT: usize = 6;
/// The most segments that Hdr Ext Len can describe.
pub const MAX_SEGMENTS: usize = 127;

/// How an SRH is written.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Style {
    /// The first segment is only in the destination address (RFC 8754 §4.1.1).
    pub is_reduced: bool,
    /// The O-flag of RFC 9259, which asks each segment's end for OAM processing.
    pub is_oam: bool,
}

/// A checked view of an SRH.
#[derive(Debug, Clone, Copy)]
pub struct Srh<'a> {
    header: &'a [u8],
}

impl<'a> Srh<'a> {
    /// Checks the header at the start of `bytes`, as RFC 8986 §4.1 does.
    pub fn new(bytes: &'a [u8]) -> Result<Self, Error> {
        let srh = Self { header: ipv6::extension(bytes, "SRH")? };
        if srh.header[ROUTING_TYPE_AT] != ROUTING_TYPE {
            return Err(Error::BadSrh("the routing type is not 4"));
        }
        if HEADER_LEN + 16 * srh.segment_count() > srh.header.len() {
            return Err(Error::BadSrh("Last Entry lies beyond the header"));
        }
        if usize::from(srh.segments_left()) > srh.segment_count() {
            return Err(Error::BadSrh("Segments Left exceeds the list"));
        }
        Ok(srh)
    }

    /// Writes an SRH that visits `segments` in order, with the first one active, and gives its
    /// length.
    pub fn emit(
        out: &mut [u8],
        next_header: u8,
        segments: &[Ipv6Addr],
        style: Style,
    ) -> Result<usize, Error> {
        let listed = &segments[usize::from(style.is_reduced && segments.len() > 1)..];
        if !(1..=MAX_SEGMENTS).contains(&listed.len()) {
            return Err(Error::BadSrh("a segment list holds 1 to 127 segments"));
        }
        let header = reserve(out, HEADER_LEN + 16 * listed.len())?;
        let count = listed.len() as u8;
        let left = (segments.len() - 1) as u8;
        put(
            header,
            0,
            [
                next_header,
                2 * count,
                ROUTING_TYPE,
                left,
                count - 1,
                O_FLAG * u8::from(style.is_oam),
            ],
        );
        for (index, segment) in listed.iter().rev().enumerate() {
            put(header, HEADER_LEN + 16 * index, segment.octets());
        }
        Ok(header.len())
    }

    /// What follows this header.
    pub fn next_header(&self) -> u8 {
        self.header[0]
    }

    /// The segments still to be visited after the active one.
    pub fn segments_left(&self) -> u8 {
        self.header[SEGMENTS_LEFT_AT]
    }

    /// The flags, of which only the O-flag is assigned.
    pub fn flags(&self) -> u8 {
        self.header[FLAGS_AT]
    }

    /// Marks the packet as one of a group, unless it is 0.
    pub fn tag(&self) -> u16 {
        get_u16(self.header, TAG_AT)
    }

    /// The list as stored: the final segment comes first.
    pub fn segments(&self) -> impl ExactSizeIterator<Item = Ipv6Addr> + use<'a> {
        let header = self.header;
        (0..self.segment_count()).map(move |index| get_address(header, HEADER_LEN + 16 * index))
    }

    /// The segment after the active one.
    pub fn next_segment(&self) -> Option<Ipv6Addr> {
        let index = self.segments_left().checked_sub(1)?;
        Some(get_address(self.header, HEADER_LEN + 16 * usize::from(index)))
    }

    /// Where the packet ends.
    pub fn final_segment(&self) -> Ipv6Addr {
        get_address(self.header, HEADER_LEN)
    }

    /// The TLVs after the list, unparsed.
    pub fn tlvs(&self) -> &'a [u8] {
        &self.header[HEADER_LEN + 16 * self.segment_count()..]
    }

    /// Its length in bytes.
    pub fn header_len(&self) -> usize {
        self.header.len()
    }

    fn segment_count(&self) -> usize {
        usize::from(self.header[LAST_ENTRY_AT]) + 1
    }
}

/// Zeroes the segments that are behind the packet, in an SRH that has been checked (F35).
pub fn erase_visited(header: &mut [u8]) {
    let [left, last] = [SEGMENTS_LEFT_AT, LAST_ENTRY_AT].map(|at| usize::from(header[at]));
    if let Some(visited) = header[HEADER_LEN..].get_mut(16 * (left + 1)..16 * (last + 1)) {
        visited.fill(0);
    }
}

const ROUTING_TYPE_AT: usize = 2;
const LAST_ENTRY_AT: usize = 4;
const FLAGS_AT: usize = 5;
/// The flag of [`Style::is_oam`].
pub const O_FLAG: u8 = 0x20;
