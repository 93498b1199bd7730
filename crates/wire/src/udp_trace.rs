//! The readings of a long path, in the UDP payload of P' (F12).
//!
//! ```text
//! | UDP header | path record | IOAM trace | ... |
//! ```
//!
//! An IOAM trace holds only 244 bytes, so there may be several. A node writes into the first that has
//! room, and keeps the UDP checksum valid.

use crate::bytes::{get_u16, put};
use crate::header::RETURN_TRACE;
use crate::ioam::{self, Trace};
use crate::{Error, Namespace, path_record, udp};

/// The most traces in a payload. More would not fit IPv6's least MTU.
pub const MAX_TRACES: usize = 5;

/// The bytes that the traces for this many entries of `words` each take.
pub const fn len(entries: usize, words: usize) -> usize {
    entries.div_ceil(ioam::MAX_WORDS / words) * ioam::HEADER_LEN + 4 * entries * words
}

/// Writes empty traces after the path record that ends at `at` in `payload`, and gives their end.
pub fn emit(
    payload: &mut [u8],
    mut at: usize,
    namespace: Namespace,
    mut entries: usize,
    words: usize,
) -> Result<usize, Error> {
    while entries > 0 {
        let count = entries.min(ioam::MAX_WORDS / words);
        at += Trace::emit(&mut payload[at..], namespace, RETURN_TRACE, count * words)?;
        payload[path_record::TRACES_AT] += 1;
        entries -= count;
    }
    Ok(at)
}

/// The traces of a payload, in the order in which they are filled.
pub fn traces(
    payload: &[u8],
    namespace: Namespace,
) -> impl Iterator<Item = Result<Trace<&[u8]>, Error>> {
    places(payload, namespace).map(move |at| Ok(Trace::already_checked(&payload[at?..])))
}

/// What follows the path record and its traces: the data that P' rides on (F11).
pub fn data_after(payload: &[u8], namespace: Namespace) -> Option<&[u8]> {
    let record = path_record::PathRecord::parse(payload).ok()?.encoded_len();
    let end = traces(payload, namespace)
        .try_fold(record, |at, trace| Some(at + ioam::HEADER_LEN + 4 * trace.ok()?.words()));
    payload.get(end?..)
}

/// Adds an entry to a whole UDP `datagram`. Gives `false` if there is no room.
pub(crate) fn add_entry(
    datagram: &mut [u8],
    namespace: Namespace,
    entry: &[u8],
) -> Result<bool, Error> {
    if datagram.len() < udp::HEADER_LEN + path_record::HEADER_LEN {
        return Err(Error::BadUdp("it has no path record"));
    }
    let (header, payload) = datagram.split_at_mut(udp::HEADER_LEN);
    let has_room = |at: &Result<usize, Error>| {
        let trace = at.as_ref().map(|&at| Trace::already_checked(&payload[at..]));
        trace.map_or(true, |trace| !trace.overflowed() && 4 * trace.free_words() >= entry.len())
    };
    let Some(at) = places(payload, namespace).find(has_room).transpose()? else { return Ok(false) };
    let lengths_before = get_u16(payload, at + ioam::LENGTHS_AT);
    if let Some(room) = Trace::already_checked(&mut payload[at..]).allocate(entry.len() / 4) {
        room.copy_from_slice(entry);
    }
    // RFC 1624, given that free words are zero.
    let changes = [
        !get_u16(header, udp::CHECKSUM_AT),
        !lengths_before,
        get_u16(payload, at + ioam::LENGTHS_AT),
    ];
    let added = entry.as_chunks().0.iter().map(|&pair| u16::from_be_bytes(pair));
    put(
        header,
        udp::CHECKSUM_AT,
        udp::checksum_of(added.chain(changes).map(u64::from).sum()).to_be_bytes(),
    );
    Ok(true)
}

/// Where each trace starts, once it is checked. Nothing follows an error.
pub(crate) fn places(
    payload: &[u8],
    namespace: Namespace,
) -> impl Iterator<Item = Result<usize, Error>> {
    let count =
        payload.get(path_record::TRACES_AT).map_or(0, |&count| usize::from(count).min(MAX_TRACES));
    let mut next = path_record::listed_len(payload);
    (0..count).map_while(move |_| {
        let at = next.take()?;
        let trace = payload.get(at..).and_then(|rest| Trace::new(rest).ok());
        let trace = trace
            .filter(|trace| trace.namespace() == namespace && trace.trace_type() == RETURN_TRACE);
        next = trace.map(|trace| at + ioam::HEADER_LEN + 4 * trace.words());
        Some(next.map(|_| at).ok_or(Error::BadTrace("one in the UDP payload is malformed")))
    })
}
