//! IOAM options (RFC 9197, RFC 9326, RFC 9486), whoever wrote them.

use std::net::{Ipv4Addr, Ipv6Addr};

use falcon_wire::Reading;
use falcon_wire::header::{Header, PROBE_TRACE};
use falcon_wire::ioam::{self, TraceType};
use serde::{Serialize, Serializer};

use super::json::Json;
use super::{Faults, Hex, number};

/// The one that may change en route, and the one that may not.
pub(super) const OPTION_TYPES: [u8; 2] = [ioam::OPTION_TYPE, 0x11];

#[derive(Serialize)]
pub(crate) struct Trace {
    #[serde(rename = "place")]
    pub(crate) carrier: Carrier,
    pub(crate) incremental: bool,
    pub(crate) namespace: u16,
    #[serde(rename = "type")]
    pub(crate) trace_type: u32,
    pub(crate) free_words: usize,
    pub(crate) overflow: bool,
    /// In travel order, which is the reverse of the option's.
    pub(crate) entries: Vec<Entry>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Carrier {
    HopByHop,
    Destination,
    Udp,
}

#[derive(Serialize)]
pub(crate) struct Entry {
    pub(crate) node: Option<u32>,
    pub(crate) hop_limit: Option<u8>,
    pub(crate) ingress: Option<u16>,
    pub(crate) egress: Option<u16>,
    /// The further fields that the trace's type selects, by name.
    #[serde(flatten, serialize_with = "as_map")]
    pub(crate) further: Vec<(&'static str, Option<u64>)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) adjacency: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) sid: Option<Ipv6Addr>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) address: Option<Ipv4Addr>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) reading: Option<Json<Reading>>,
    /// One that is not a reading.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) snapshot: Option<Snapshot>,
}

#[derive(Serialize)]
pub(crate) struct Snapshot {
    pub(crate) schema: Option<u32>,
    pub(crate) data: Hex<Vec<u8>>,
}

/// An option that is not a trace.
#[derive(Serialize)]
pub(crate) struct OtherOption {
    #[serde(rename = "type")]
    pub(crate) option_type: u8,
    pub(crate) namespace: u16,
    pub(crate) data: Hex<Vec<u8>>,
}

/// Whether the first option after any padding is IOAM's, in a header that is cut short.
pub(super) fn starts_options(header: &[u8]) -> bool {
    matches!(header, [_, _, 1, 0, first, ..] | [_, _, 0, 0, first, ..] | [_, _, first, ..]
        if OPTION_TYPES.contains(first))
}

/// Adds an option, from its IPv6 option type on, to the traces or the others.
pub(super) fn read(
    option: &[u8],
    carrier: Carrier,
    traces: &mut Vec<Trace>,
    others: &mut Vec<OtherOption>,
    faults: &mut Faults,
) {
    match *option {
        [_, _, _, PRE_ALLOCATED, ..] => {
            let trace = faults.keep(ioam::Trace::new(option));
            traces.extend(trace.map(|trace| Trace::new(&trace, carrier, faults)));
        }
        [_, _, _, INCREMENTAL, _, _, _, lengths, ..] => {
            // It reads as a pre-allocated trace that is full.
            let mut full = option.to_vec();
            let remaining = ioam::REMAINING_MASK as u8;
            full[3] = PRE_ALLOCATED;
            full[ioam::LENGTHS_AT + 1] = lengths & !remaining;
            traces.extend(faults.keep(ioam::Trace::new(&full[..])).map(|trace| Trace {
                incremental: true,
                free_words: (lengths & remaining).into(),
                ..Trace::new(&trace, carrier, faults)
            }));
        }
        [_, _, _, option_type, high, low, ref data @ ..] if option_type != INCREMENTAL => {
            let namespace = u16::from_be_bytes([high, low]);
            let data = Hex(data.to_vec());
            others.push(OtherOption { option_type, namespace, data });
        }
        _ => faults.add("an IOAM option is too short for its header"),
    }
}

impl Trace {
    pub(super) fn new(trace: &ioam::Trace<&[u8]>, carrier: Carrier, faults: &mut Faults) -> Self {
        let mut entries = Vec::with_capacity(trace.entries().count());
        let whole = trace.entries().filter_map(|entry| faults.keep(entry));
        entries.extend(whole.map(|entry| Entry::new(&entry, trace.trace_type())));
        entries.reverse();
        Self {
            carrier,
            incremental: false,
            namespace: trace.namespace().0,
            trace_type: trace.trace_type().0,
            free_words: trace.free_words(),
            overflow: trace.overflowed(),
            entries,
        }
    }

    /// Adds what the FALCON option of a probe holds beside each entry.
    pub(super) fn mark(&mut self, header: &Header<&[u8]>) {
        let newest_first = self.entries.iter_mut().rev().zip(header.marked_entries());
        for (age, (entry, (_, mark))) in newest_first.enumerate() {
            entry.adjacency = mark.map(|mark| mark.0);
            entry.sid = header.recorded_sid(age);
            entry.address = header.recorded_address(age);
        }
    }
}

impl Entry {
    fn new(entry: &ioam::Entry<'_>, trace_type: TraceType) -> Self {
        let reading = entry.snapshot().and_then(Reading::parse);
        let snapshot = entry.snapshot().filter(|_| reading.is_none()).map(|snapshot| Snapshot {
            schema: Some(snapshot.schema).filter(|&schema| schema != NO_SCHEMA),
            data: Hex(snapshot.data.to_vec()),
        });
        Self {
            node: entry.node(),
            hop_limit: entry.hop_limit(),
            ingress: entry.ingress().map(|id| id.0),
            egress: entry.egress().map(|id| id.0),
            further: further_fields(entry.fields(), trace_type),
            adjacency: None,
            sid: None,
            address: None,
            reading: reading.map(Json),
            snapshot,
        }
    }
}

/// A field that is all ones is not populated (RFC 9197 §4.4.2).
fn further_fields(fields: &[u8], trace_type: TraceType) -> Vec<(&'static str, Option<u64>)> {
    if trace_type.0 & FURTHER_BITS == 0 {
        return Vec::new();
    }
    let mut rest = &fields[4 * TraceType(trace_type.0 & PROBE_TRACE.0).node_words()..];
    let selected = FURTHER_FIELDS.iter().filter(|(bit, ..)| trace_type.0 & 0x80_0000 >> bit != 0);
    let read = |&(_, name, len): &(u8, &'static str, usize)| {
        let bytes = rest.split_off(..len)?;
        Some((name, bytes.iter().any(|&byte| byte != 0xff).then(|| number(bytes))))
    };
    selected.filter_map(read).collect()
}

fn as_map<S: Serializer>(fields: &[(&str, Option<u64>)], out: S) -> Result<S::Ok, S::Error> {
    out.collect_map(fields.iter().copied())
}

/// Each with its bit of the trace type, and its bytes.
const FURTHER_FIELDS: [(u8, &str, usize); 12] = [
    (2, "seconds", 4),
    (3, "fraction", 4),
    (4, "transit_delay", 4),
    (5, "namespace_data", 4),
    (6, "queue_depth", 4),
    (7, "checksum_complement", 4),
    (8, "wide_hop_limit", 1),
    (8, "wide_node", 7),
    (9, "wide_ingress", 4),
    (9, "wide_egress", 4),
    (10, "wide_namespace_data", 8),
    (11, "buffer_occupancy", 4),
];
const FURTHER_BITS: u32 = 0x3f_f000;

const PRE_ALLOCATED: u8 = 0;
const INCREMENTAL: u8 = 1;
const NO_SCHEMA: u32 = 0xff_ffff;
