//! The Hop-by-Hop header of P and P': the FALCON option, then an IOAM trace.
//!
//! ```text
//!  0 | next header: 8 | header length: 8 | 0x3E | data length: 8 |
//!  4 | namespace: 16 | version: 8 | kind: 8 |
//!  8 | monitored DSCP: 8 | return DSCP: 8 | fields: 16 |
//! 12 | waited, ns: 32 |
//! 16 | sequence number: 32 |
//! 20 | nonce: 64 |
//! 28 | form: 8 | capabilities: 8 | initial hop limit: 8 | marks: 8 |
//! 32 | mark: 16 | ... | zeros to a whole word | extensions ... |
//!    | IOAM trace | padding |
//! ```
//!
//! A P' has no marks. One that aggregates has the aggregate in their place, and neither it nor one
//! with its readings in UDP has a trace here.
//!
//! The order is fixed, so that a router tells a FALCON packet from any other by six bytes.

mod declaration;
pub mod extension;

mod arrivals;
mod handling;
mod request;
mod stamp;

pub use arrivals::Arrivals;
pub use declaration::Declaration;
pub use extension::Ranging;
pub use handling::{Handling, Query, Relay};
pub use request::{Capabilities, Form, HeaderBytes, Kind, Request};
pub use stamp::{ANONYMOUS_NODE, Reader, Stamp};

use core::time::Duration;

use crate::bytes::{array, get_u16, get_u32, take};
use crate::ioam::{self, Entry, Field, Trace, TraceType};
use crate::{Adjacency, Aggregate, Dscp, Error, Fields, Namespace, ipv6};

/// The experimental IPv6 option type that routers skip if unknown and may change (RFC 4727).
pub const OPTION_TYPE: u8 = 0x3e;
/// The same on a node's copy of a probe. Any router or host discards a packet with this in silence.
pub const COPY_OPTION_TYPE: u8 = 0x7e;
/// The version of the format.
pub const VERSION: u8 = 1;
/// The bytes of the Hop-by-Hop header before the marks.
pub const FIXED_LEN: usize = 32;
/// The offset of the option type.
pub const OPTION_AT: usize = 2;
/// The offset of the namespace.
pub const NAMESPACE_AT: usize = 4;
/// The offset of the [`Kind`].
pub const KIND_AT: usize = 7;

/// The fields of an entry in P (F1).
pub const PROBE_TRACE: TraceType = TraceType::of(&[Field::HopLimitAndNode, Field::Interfaces]);
/// The fields of an entry in P'.
pub const RETURN_TRACE: TraceType = TraceType(PROBE_TRACE.0 | TraceType::of(&[Field::Snapshot]).0);
/// The words of an entry in P, and of one in P' before its snapshot.
pub const HOP_WORDS: usize = PROBE_TRACE.node_words();
/// The most entries that P holds.
pub const MAX_HOPS: usize = ioam::MAX_WORDS / HOP_WORDS;

/// The longest header of a P that records ids only (F6).
pub const MAX_PROBE_LEN: usize =
    (mark_at(MAX_HOPS) + Ranging::LEN + ioam::HEADER_LEN + 4 * HOP_WORDS * MAX_HOPS)
        .next_multiple_of(8);

/// The words of an entry in P' that reports `fields`.
pub const fn reading_words(fields: Fields) -> usize {
    HOP_WORDS + 1 + fields.words()
}

/// Whether an IPv6 packet claims to be a P or P' of `namespace`. Any other is none of our business.
pub fn is_claimed(packet: &[u8], namespace: Namespace) -> bool {
    starts_with_option(packet, OPTION_TYPE, namespace)
}

/// Whether it is the copy of a probe with which a node of `namespace` has found a queue.
pub fn is_copy(packet: &[u8], namespace: Namespace) -> bool {
    starts_with_option(packet, COPY_OPTION_TYPE, namespace)
}

fn starts_with_option(packet: &[u8], option_type: u8, namespace: Namespace) -> bool {
    packet.get(..ipv6::HEADER_LEN + NAMESPACE_AT + 2).is_some_and(|start| {
        let header = &start[ipv6::HEADER_LEN..];
        start[0] >> 4 == 6
            && start[ipv6::NEXT_HEADER_AT] == ipv6::HOP_BY_HOP
            && header[OPTION_AT] == option_type
            && header[OPTION_AT + 1] >= 2
            && get_u16(header, NAMESPACE_AT) == namespace.0
    })
}

/// What the first [`FIXED_LEN`] bytes say, of a header that a capture has cut short.
pub fn peek(start: &[u8]) -> Result<(Kind, Request), Error> {
    check_version(start).and_then(|()| fixed_fields(start))
}

/// A checked view of the Hop-by-Hop header of a P or P'.
#[derive(Debug, Clone, Copy)]
pub struct Header<T> {
    bytes: T,
    kind: Kind,
    request: Request,
}

impl<T: AsRef<[u8]>> Header<T> {
    /// Checks the header at the start of `bytes`. Later bytes are ignored.
    pub fn new(bytes: T) -> Result<Self, Error> {
        let (kind, request) = check(bytes.as_ref())?;
        Ok(Self { bytes, kind, request })
    }

    /// Whether this is P or P'.
    pub fn kind(&self) -> Kind {
        self.kind
    }

    /// What the source asked for.
    pub fn request(&self) -> &Request {
        &self.request
    }

    /// The Next Header value.
    pub fn next_header(&self) -> u8 {
        self.bytes.as_ref()[0]
    }

    /// The length of the whole Hop-by-Hop header.
    pub fn header_len(&self) -> usize {
        (usize::from(self.bytes.as_ref()[1]) + 1) * 8
    }

    /// The trace that follows the FALCON option. It has no room in a P' of another form.
    pub fn trace(&self) -> Trace<&[u8]> {
        let bytes = self.bytes.as_ref();
        let is_here = self.kind == Kind::Probe || self.request.form == Form::Trace;
        Trace::already_checked(if is_here { &bytes[trace_at(bytes)..] } else { &NO_TRACE })
    }

    /// What the nodes have added up so far, in a P' of that form.
    pub fn aggregate(&self) -> Option<Aggregate> {
        (self.kind == Kind::Return && self.request.form == Form::Aggregate)
            .then(|| Aggregate::parse(&self.bytes.as_ref()[FIXED_LEN..]))
    }

    /// The entries of a P, newest first, each with the adjacency that marks it as a FALCON node's.
    pub fn marked_entries(&self) -> impl Iterator<Item = (Entry<'_>, Option<Adjacency>)> {
        let bytes = self.bytes.as_ref();
        let trace = self.trace();
        let marks =
            (trace.free_words() / HOP_WORDS..usize::from(bytes[MARK_COUNT_AT])).map(|slot| {
                Some(get_u16(bytes, mark_at(slot))).filter(|&mark| mark != 0).map(Adjacency)
            });
        trace.entries().flatten().zip(marks)
    }
}

/// The data plane makes the same checks in the same order, so that both count a fault alike.
fn check(bytes: &[u8]) -> Result<(Kind, Request), Error> {
    let header = ipv6::extension(bytes, "Hop-by-Hop header")?;
    check_version(header)?;
    let marks = usize::from(header[MARK_COUNT_AT]);
    let end = trace_at(header);
    if end < mark_at(marks) || end > header.len() || !end.is_multiple_of(4) {
        return Err(Error::BadOption("its length disagrees with its marks or its header"));
    }
    let (kind, mut request) = fixed_fields(header)?;
    let form = request.form;
    request.ranging = Ranging::parse(header, kind, form);
    request.vouched = extension::vouched(header, kind, form);
    request.sealed_with = extension::seal_at(header, kind, form).map(|at| get_u16(header, at - 2));
    if kind == Kind::Return && request.form != Form::Trace {
        let is_short = request.form == Form::Aggregate && end < FIXED_LEN + Aggregate::LEN;
        return if is_short {
            Err(Error::BadOption("it has no room for its aggregate"))
        } else {
            Ok((kind, request))
        };
    }
    let trace = Trace::new(&header[end..]).map_err(|error| match error {
        Error::Truncated { .. } => Error::BadTrace("it runs past the Hop-by-Hop header"),
        other => other,
    })?;
    if trace.namespace() != request.namespace || trace.trace_type() != kind.trace_type() {
        return Err(Error::BadTrace("its namespace or type disagrees with the FALCON option"));
    }
    if kind == Kind::Probe
        && (trace.words() != HOP_WORDS * marks || !trace.free_words().is_multiple_of(HOP_WORDS))
    {
        return Err(Error::BadTrace("it does not hold one entry for each mark"));
    }
    Ok((kind, request))
}

fn check_version(header: &[u8]) -> Result<(), Error> {
    take(header, FIXED_LEN, "FALCON option")?;
    if header[OPTION_AT] != OPTION_TYPE {
        return Err(Error::BadOption("it is not the header's first option"));
    }
    if header[VERSION_AT] != VERSION {
        return Err(Error::UnknownVersion(header[VERSION_AT]));
    }
    Ok(())
}

fn fixed_fields(header: &[u8]) -> Result<(Kind, Request), Error> {
    let kind = Kind::of(header[KIND_AT]).ok_or(Error::BadOption("the kind is neither P nor P'"))?;
    let dscp = |at: usize| Dscp::new(header[at]).ok_or(Error::BadOption("a DSCP is above 63"));
    let form = Form::of(header[FORM_AT]).ok_or(Error::BadOption("its form is unknown"))?;
    let request = Request {
        namespace: Namespace(get_u16(header, NAMESPACE_AT)),
        monitored: dscp(MONITORED_AT)?,
        return_class: dscp(RETURN_CLASS_AT)?,
        fields: Fields(get_u16(header, FIELDS_AT)),
        waited: Duration::from_nanos(get_u32(header, WAITED_AT).into()),
        sequence: get_u32(header, SEQUENCE_AT),
        nonce: u64::from_be_bytes(array(header, NONCE_AT)),
        initial_hop_limit: header[INITIAL_HOP_LIMIT_AT],
        form,
        capabilities: Capabilities(header[CAPABILITIES_AT]),
        ranging: None,
        vouched: None,
        sealed_with: None,
    };
    Ok((kind, request))
}

pub(crate) fn trace_at(header: &[u8]) -> usize {
    OPTION_AT + 2 + usize::from(header[OPTION_AT + 1])
}

/// Marks are numbered as the entries lie in the trace, so the first hop has the last one.
const fn mark_at(slot: usize) -> usize {
    FIXED_LEN + 2 * slot
}

const VERSION_AT: usize = 6;
pub(crate) const MONITORED_AT: usize = 8;
const RETURN_CLASS_AT: usize = 9;
const FIELDS_AT: usize = 10;
const WAITED_AT: usize = 12;
const SEQUENCE_AT: usize = 16;
const NONCE_AT: usize = 20;
const FORM_AT: usize = 28;
pub(crate) const CAPABILITIES_AT: usize = 29;
/// The offset of the hop limit with which a probe is sent.
pub const INITIAL_HOP_LIMIT_AT: usize = 30;
const MARK_COUNT_AT: usize = 31;
static NO_TRACE: [u8; ioam::HEADER_LEN] = [ioam::OPTION_TYPE, 10, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];
