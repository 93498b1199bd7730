//! The extensions at the end of the FALCON option.
//!
//! ```text
//! | type: 8 | words that follow: 8 | value: 16 | words ... |
//! ```
//!
//! Only the first of each type counts. Unknown types are skipped, and one that runs past the option
//! ends the list.

use core::net::Ipv6Addr;
use core::ops::Range;

use super::{FIXED_LEN, Form, HOP_WORDS, Header, Kind, MARK_COUNT_AT, mark_at, trace_at};
use crate::Aggregate;
use crate::bytes::{array, get_address, get_u16, get_u32, put};
use crate::reading::UNAVAILABLE;

/// The type of [`Ranging`].
pub const RANGING: u8 = 1;
/// The type that has a place for the SID of each entry in P (F8).
pub const RECORDED_SIDS: u8 = 2;
/// The type that holds the reverse path as the source supplies it (F5).
pub const SUPPLIED_SEGMENTS: u8 = 3;
/// The type whose value counts the routers that have vouched for P's being on its flow's path (F4).
pub const VOUCHED: u8 = 4;
/// The type of the [seal](crate::seal) of P' (F36).
pub const SEAL: u8 = 5;
/// The type of [`super::Arrivals`].
pub const ARRIVALS: u8 = 6;
/// The type of [`super::Declaration`].
pub const DECLARATION: u8 = 7;
/// The type of [`super::Handling`].
pub const HANDLING: u8 = 8;
/// The type that has a place for the IPv4 address of each entry in P.
pub const ADDRESSES: u8 = 9;
/// The type of [`super::Relay`].
pub const RELAY: u8 = 10;
/// The type of [`super::Query`].
pub const QUERY: u8 = 11;
/// The extensions that are looked at.
pub const MAX_EXTENSIONS: usize = 8;
/// The most entries of a P in which nodes record their SIDs.
pub const MAX_RECORDED_SIDS: usize = 21;
/// The most addresses that a source can supply.
pub const MAX_SUPPLIED: usize = 13;
/// The bytes of a recorded SID: its block, node and function. The rest is zero.
pub(crate) const RECORDED_SID_LEN: usize = 8;

pub(crate) const SEAL_BODY_LEN: usize = 20;
pub(super) const HEAD_LEN: usize = 4;

/// Asks one node when P passed it. With the timestamp of that node's reading, this gives the RTT
/// between it and the source, whatever their clocks say.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Ranging {
    /// The node's place among all routers; the first is 1.
    pub distance: u16,
    /// On the clock of its readings, once it has said.
    pub timestamp_ns: Option<u32>,
}

impl Ranging {
    /// The bytes that it adds to P and to P'.
    pub const LEN: usize = HEAD_LEN + 4;

    pub(super) fn emit(self, out: &mut [u8]) {
        put_head(out, RANGING, 4, self.distance);
        put(out, HEAD_LEN, encode(self.timestamp_ns));
    }

    pub(super) fn parse(header: &[u8], kind: Kind, form: Form) -> Option<Self> {
        let body = find(header, kind, form, RANGING).filter(|body| !body.is_empty())?;
        Some(Self {
            distance: get_u16(header, body.start - 2),
            timestamp_ns: Some(get_u32(header, body.start)).filter(|&time| time != UNAVAILABLE),
        })
    }
}

impl<T: AsRef<[u8]>> Header<T> {
    /// Whether this is a P that asks nodes to record nothing (F5).
    pub fn is_unrecorded(&self) -> bool {
        self.kind == Kind::Probe && self.bytes.as_ref()[MARK_COUNT_AT] == 0
    }

    /// The reverse path in travel order and without the source, if the source has supplied it.
    pub fn supplied_segments(&self) -> Option<impl Iterator<Item = Ipv6Addr>> {
        let body = &self.bytes.as_ref()[self.extension(SUPPLIED_SEGMENTS)?];
        Some(body.chunks_exact(16).map(|segment| get_address(segment, 0)))
    }

    /// The SID that a node has recorded beside the entry of this `age`, where the newest is 0.
    pub fn recorded_sid(&self, age: usize) -> Option<Ipv6Addr> {
        let bits = u64::from_be_bytes(array(self.bytes.as_ref(), self.sid_at(age)?));
        (bits != 0).then(|| Ipv6Addr::from(u128::from(bits) << 64))
    }

    pub(crate) fn seal_at(&self) -> Option<usize> {
        seal_at(self.bytes.as_ref(), self.kind, self.request.form)
    }

    fn sid_at(&self, age: usize) -> Option<usize> {
        let body = self.extension(RECORDED_SIDS)?;
        let at = body.start + RECORDED_SID_LEN * (self.trace().free_words() / HOP_WORDS + age);
        (at + RECORDED_SID_LEN <= body.end).then_some(at)
    }

    pub(super) fn extension(&self, wanted: u8) -> Option<Range<usize>> {
        find(self.bytes.as_ref(), self.kind, self.request.form, wanted)
    }
}

impl Header<&mut [u8]> {
    /// Puts a SID beside the newest entry, if P has a place for it.
    pub fn record_sid(&mut self, sid: Ipv6Addr) {
        if let Some(at) = self.sid_at(0) {
            put(self.bytes, at, array::<RECORDED_SID_LEN>(&sid.octets(), 0));
        }
    }

    /// Says that the router at this place sends P along its flow's path. That counts only if all before
    /// it have said so.
    pub fn vouch(&mut self, distance: u8) {
        if let Some(body) = self.extension(VOUCHED)
            && self.request.vouched.map(|count| count.wrapping_add(1)) == Some(distance.into())
        {
            self.request.vouched = Some(distance.into());
            put(self.bytes, body.start - 2, u16::from(distance).to_be_bytes());
        }
    }

    /// Answers the request's [`Ranging`], if it has one.
    pub fn record_passing(&mut self, timestamp_ns: Option<u32>) {
        if let (Some(body), Some(ranging)) = (self.extension(RANGING), &mut self.request.ranging) {
            ranging.timestamp_ns = timestamp_ns;
            put(self.bytes, body.start, encode(timestamp_ns));
        }
    }
}

pub(super) fn vouched(header: &[u8], kind: Kind, form: Form) -> Option<u16> {
    find(header, kind, form, VOUCHED).map(|body| get_u16(header, body.start - 2))
}

pub(super) fn seal_at(header: &[u8], kind: Kind, form: Form) -> Option<usize> {
    let body = find(header, kind, form, SEAL)?;
    (kind == Kind::Return && body.len() == SEAL_BODY_LEN).then_some(body.start)
}

/// Where the extensions start.
pub(super) const fn start(kind: Kind, form: Form, marks: usize) -> usize {
    match (kind, form) {
        (Kind::Return, Form::Aggregate) => FIXED_LEN + Aggregate::LEN,
        _ => mark_at(marks).next_multiple_of(4),
    }
}

pub(super) fn put_head(out: &mut [u8], extension_type: u8, body_len: usize, value: u16) {
    let [high, low] = value.to_be_bytes();
    put(out, 0, [extension_type, (body_len / 4) as u8, high, low]);
}

/// The words of an extension, in a header whose option is known to fit.
fn find(header: &[u8], kind: Kind, form: Form, wanted: u8) -> Option<Range<usize>> {
    let option = &header[..trace_at(header)];
    let mut at = start(kind, form, header[MARK_COUNT_AT].into());
    for _ in 0..MAX_EXTENSIONS {
        let head = option.get(at..at + HEAD_LEN)?;
        let body = at + HEAD_LEN..at + HEAD_LEN + 4 * usize::from(head[1]);
        if head[0] == wanted {
            return (body.end <= option.len()).then_some(body);
        }
        at = body.end;
    }
    None
}

pub(super) fn encode(timestamp_ns: Option<u32>) -> [u8; 4] {
    timestamp_ns.map_or(UNAVAILABLE, |time| time.min(UNAVAILABLE - 1)).to_be_bytes()
}
