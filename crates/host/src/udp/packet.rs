//! The two packets.
//!
//! ```text
//! data      | 0xC1 | 0 | 0: 16 | token: 32 | number: 64 | payload ...
//! feedback  | 0xC1 | 1 | 0: 16 | token: 32 | marked: 64 | first: 64 | end: 64 | ... oldest range first
//! ```

use std::ops::Range;

use super::HEADER_LEN;

/// The most ranges in one feedback packet.
pub(super) const MAX_RANGES: usize = 16;
pub(super) const RANGE_LEN: usize = 16;

const VERSION: u8 = 0xc1;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Data = 0,
    Feedback = 1,
}

pub(super) fn header(kind: Kind, token: u32, value: u64) -> [u8; HEADER_LEN] {
    let first_word = u128::from(VERSION) << 24 | (kind as u128) << 16;
    (first_word << 96 | u128::from(token) << 64 | u128::from(value)).to_be_bytes()
}

/// The token, the value and the rest of a packet of this kind.
pub(super) fn parse(kind: Kind, packet: &[u8]) -> Option<(u32, u64, &[u8])> {
    let (header, rest) = packet
        .split_first_chunk::<HEADER_LEN>()
        .filter(|(header, _)| header[..2] == [VERSION, kind as u8])?;
    let header = u128::from_be_bytes(*header);
    Some(((header >> 64) as u32, header as u64, rest))
}

pub(super) fn range_bytes(range: &Range<u64>) -> [u8; RANGE_LEN] {
    (u128::from(range.start) << 64 | u128::from(range.end)).to_be_bytes()
}

pub(super) fn ranges(bytes: &[u8]) -> impl Iterator<Item = Range<u64>> + Clone {
    let ranges = bytes.as_chunks().0.iter().take(MAX_RANGES).copied().map(u128::from_be_bytes);
    ranges.map(|range| (range >> 64) as u64..range as u64)
}
