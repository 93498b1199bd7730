//! The FALCON option's fixed fields, and the writing of a fresh header.

use core::net::Ipv6Addr;
use core::time::Duration;

use super::extension::{
    self, HEAD_LEN, MAX_RECORDED_SIDS, MAX_SUPPLIED, RECORDED_SID_LEN, Ranging,
};
use super::{
    Arrivals, CAPABILITIES_AT, Declaration, FIELDS_AT, FORM_AT, HOP_WORDS, INITIAL_HOP_LIMIT_AT,
    KIND_AT, MARK_COUNT_AT, MAX_HOPS, MONITORED_AT, NAMESPACE_AT, NONCE_AT, OPTION_AT, OPTION_TYPE,
    PROBE_TRACE, RETURN_CLASS_AT, RETURN_TRACE, SEQUENCE_AT, VERSION, VERSION_AT, WAITED_AT,
    trace_at,
};
use crate::bytes::put;
use crate::ioam::{self, Trace, TraceType};
use crate::{Dscp, Fields, Namespace, ipv6, options};

/// Which of the two packets a header belongs to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Kind {
    /// P, which records the forward path and asks for a P'.
    Probe = 1,
    /// P', which reads the Forward Queues on the reverse path.
    Return = 2,
}

impl Kind {
    pub(super) fn of(byte: u8) -> Option<Self> {
        [Self::Probe, Self::Return].into_iter().find(|&kind| kind as u8 == byte)
    }

    pub(super) fn trace_type(self) -> TraceType {
        match self {
            Self::Probe => PROBE_TRACE,
            Self::Return => RETURN_TRACE,
        }
    }
}

/// Where a P' has its readings. In P it is a wish, of which only that for an aggregate counts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Form {
    /// In a trace in the Hop-by-Hop header.
    Trace = 0,
    /// Added up in the FALCON option (F18).
    Aggregate = 1,
    /// In traces in the UDP payload (F12).
    InUdp = 2,
}

impl Form {
    pub(super) fn of(byte: u8) -> Option<Self> {
        [Self::Trace, Self::Aggregate, Self::InUdp].into_iter().find(|&form| form as u8 == byte)
    }
}

/// What the source and every node that P has crossed can do, and in the top bits three notices.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Capabilities(pub u8);

impl Capabilities {
    /// Serve [`Form::Aggregate`].
    pub const AGGREGATE: Self = Self(1);
    /// Serve [`Form::InUdp`].
    pub const UDP: Self = Self(2);
    /// Serve its SIDs in NEXT-CSID containers (F9).
    pub const COMPRESSED_SIDS: Self = Self(4);
    /// All that this release has without keys.
    pub const ALL: Self = Self(7);
    /// Keep up a [seal](crate::seal), for which it holds keys (F36).
    pub const SEAL: Self = Self(8);
    /// Address P' to its source on every link, so that other routers need no route to a locator. In
    /// P' it says that this is done.
    pub const DIRECT: Self = Self(0x10);
    /// A node allows P' an aggregate only (F35).
    pub const RESTRICTED: Self = Self(0x20);
    /// And that without node ids.
    pub const ANONYMOUS: Self = Self(0x40);
    /// The receiver would refuse this source's next P, if that came now (F30).
    pub const LIMITED: Self = Self(0x80);
    /// The bits that no node clears.
    pub const NOTICES: Self = Self(0xe0);

    /// These with the bits of `other`.
    pub const fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    /// Whether all the bits of `other` are set.
    pub const fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }

    /// These without the bits of `other`.
    pub const fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}

/// What a source asks for (F2). P' carries it back (F10).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Request {
    /// The domain's IOAM namespace.
    pub namespace: Namespace,
    /// The class whose queues are read.
    pub monitored: Dscp,
    /// The class in which P' travels.
    pub return_class: Dscp,
    /// What each node reports.
    pub fields: Fields,
    /// The queuing that P and P' themselves are known to have met, up to [`Self::MAX_WAITED`].
    pub waited: Duration,
    /// Counts the source's probes.
    pub sequence: u32,
    /// Ties P' to its P (F32).
    pub nonce: u64,
    /// The hop limit with which P left the source.
    pub initial_hop_limit: u8,
    /// Where P' has its readings.
    pub form: Form,
    /// What the path can do.
    pub capabilities: Capabilities,
    /// The node that is asked when P passed it, and the time that it gave.
    pub ranging: Option<Ranging>,
    /// In a P that asks: how many routers, from the first on, are sure that it takes its flow's links.
    pub vouched: Option<u16>,
    /// The id of the key of a P' that has a [seal](crate::seal).
    pub sealed_with: Option<u16>,
}

/// A Hop-by-Hop header, ready to be sent.
#[derive(Debug, Clone, Copy)]
pub struct HeaderBytes {
    bytes: [u8; MAX_LEN],
    len: usize,
    /// Where the options end and the padding starts.
    end: usize,
}

impl HeaderBytes {
    /// This header with `arrivals` as its last extension, for as many routers as the option has room.
    pub fn with_arrivals(self, arrivals: Arrivals) -> Self {
        let fitting = arrivals.within(MAX_OPTION - trace_at(&self.bytes));
        fitting.map_or(self, |it| self.extended(it.encoded_len(), |out| it.emit(out)))
    }

    /// This header with `declaration` as its last extension, if the option has room.
    pub fn with_declaration(self, declaration: &Declaration) -> Self {
        self.extended(Declaration::LEN, |out| declaration.emit(out))
    }

    pub(super) fn extended(self, added: usize, emit: impl FnOnce(&mut [u8])) -> Self {
        self.inserted(trace_at(&self.bytes), added, emit)
    }

    pub(super) fn prefixed(self, added: usize, emit: impl FnOnce(&mut [u8])) -> Self {
        let kind = Kind::of(self.bytes[KIND_AT]).zip(Form::of(self.bytes[FORM_AT]));
        let marks = self.bytes[MARK_COUNT_AT].into();
        kind.map_or(self, |(kind, form)| {
            self.inserted(extension::start(kind, form, marks), added, emit)
        })
    }

    fn inserted(mut self, at: usize, added: usize, emit: impl FnOnce(&mut [u8])) -> Self {
        if trace_at(&self.bytes) + added > MAX_OPTION {
            return self;
        }
        self.bytes.copy_within(at..self.end, at + added);
        emit(&mut self.bytes[at..]);
        self.end += added;
        self.len = self.end.next_multiple_of(8);
        self.bytes[self.end..self.len].fill(0);
        options::pad(&mut self.bytes[self.end..self.len]);
        self.bytes[1] = (self.len / 8 - 1) as u8;
        self.bytes[OPTION_AT + 1] += added as u8;
        self
    }
}

impl AsRef<[u8]> for HeaderBytes {
    fn as_ref(&self) -> &[u8] {
        &self.bytes[..self.len]
    }
}

impl Request {
    /// The sum of waits sticks at this value.
    pub const MAX_WAITED: Duration = Duration::from_nanos(u32::MAX as u64);

    /// A request for all of the best-effort Forward Queue, in the default namespace and classes.
    pub fn new(sequence: u32, nonce: u64) -> Self {
        Self {
            namespace: Namespace::DEFAULT,
            monitored: Dscp::BEST_EFFORT,
            return_class: Dscp::PRIORITY,
            fields: Fields::FORWARD_QUEUE,
            waited: Duration::ZERO,
            sequence,
            nonce,
            initial_hop_limit: 64,
            form: Form::Trace,
            capabilities: Capabilities::ALL,
            ranging: None,
            vouched: None,
            sealed_with: None,
        }
    }

    /// Whether a P' has room for a share. A source that may not learn its own has no say in the others'.
    pub fn takes_share(&self) -> bool {
        self.fields.0 & Fields::SHARE.0 != 0 && self.form != Form::Aggregate
    }

    /// The header of a P with room for `hops` entries, at most [`MAX_HOPS`]. With none, the receiver
    /// derives the reverse path from P's segment list (F5).
    pub fn probe_header(&self, hops: usize) -> HeaderBytes {
        let hops = hops.min(MAX_HOPS);
        self.header(Kind::Probe, hops, HOP_WORDS * hops, &[])
    }

    /// The header of a P with room for `hops` entries and their SIDs, at most [`MAX_RECORDED_SIDS`].
    pub fn probe_header_for_sids(&self, hops: usize) -> HeaderBytes {
        // The option has room for only one other extension beside the last SID.
        let most = MAX_RECORDED_SIDS - usize::from(self.ranging.and(self.vouched).is_some());
        let hops = hops.min(most);
        let mut places = [0; MAX_OPTION];
        extension::put_head(&mut places, extension::RECORDED_SIDS, RECORDED_SID_LEN * hops, 0);
        self.header(
            Kind::Probe,
            hops,
            HOP_WORDS * hops,
            &places[..HEAD_LEN + RECORDED_SID_LEN * hops],
        )
    }

    /// The header of a P that records nothing, and supplies the first [`MAX_SUPPLIED`] of `segments` as
    /// the reverse path.
    pub fn probe_header_supplying(&self, segments: &[Ipv6Addr]) -> HeaderBytes {
        let segments = &segments[..segments.len().min(MAX_SUPPLIED)];
        let mut list = [0; MAX_OPTION];
        extension::put_head(&mut list, extension::SUPPLIED_SEGMENTS, 16 * segments.len(), 0);
        for (index, segment) in segments.iter().enumerate() {
            put(&mut list, HEAD_LEN + 16 * index, segment.octets());
        }
        self.header(Kind::Probe, 0, 0, &list[..HEAD_LEN + 16 * segments.len()])
    }

    /// The header of a P' with room for `words` of entries, at most [`ioam::MAX_WORDS`], if its
    /// form has a trace here.
    pub fn return_header(&self, words: usize) -> HeaderBytes {
        self.header(Kind::Return, 0, words.min(ioam::MAX_WORDS), &[])
    }

    fn header(&self, kind: Kind, marks: usize, words: usize, extension: &[u8]) -> HeaderBytes {
        let mut bytes = [0; MAX_LEN];
        let mut trace_at = extension::start(kind, self.form, marks);
        if let Some(ranging) = self.ranging {
            ranging.emit(&mut bytes[trace_at..]);
            trace_at += Ranging::LEN;
        }
        if let Some(count) = self.vouched.filter(|_| kind == Kind::Probe) {
            extension::put_head(&mut bytes[trace_at..], extension::VOUCHED, 0, count);
            trace_at += HEAD_LEN;
        }
        if let Some(key) = self.sealed_with.filter(|_| kind == Kind::Return) {
            extension::put_head(
                &mut bytes[trace_at..],
                extension::SEAL,
                extension::SEAL_BODY_LEN,
                key,
            );
            trace_at += HEAD_LEN + extension::SEAL_BODY_LEN;
        }
        bytes[trace_at..][..extension.len()].copy_from_slice(extension);
        trace_at += extension.len();
        let mut end = trace_at;
        if kind == Kind::Probe || self.form == Form::Trace {
            end += Trace::emit(&mut bytes[end..], self.namespace, kind.trace_type(), words)
                .expect("MAX_LEN holds the largest trace");
        }
        let len = end.next_multiple_of(8);
        options::pad(&mut bytes[end..len]);

        put(
            &mut bytes,
            0,
            [ipv6::UDP, (len / 8 - 1) as u8, OPTION_TYPE, (trace_at - OPTION_AT - 2) as u8],
        );
        put(&mut bytes, NAMESPACE_AT, self.namespace.0.to_be_bytes());
        bytes[VERSION_AT] = VERSION;
        bytes[KIND_AT] = kind as u8;
        bytes[MONITORED_AT] = self.monitored.value();
        bytes[RETURN_CLASS_AT] = self.return_class.value();
        put(&mut bytes, FIELDS_AT, self.fields.0.to_be_bytes());
        put(&mut bytes, WAITED_AT, encode_waited(self.waited));
        put(&mut bytes, SEQUENCE_AT, self.sequence.to_be_bytes());
        put(&mut bytes, NONCE_AT, self.nonce.to_be_bytes());
        bytes[FORM_AT] = self.form as u8;
        bytes[CAPABILITIES_AT] = self.capabilities.0;
        bytes[INITIAL_HOP_LIMIT_AT] = self.initial_hop_limit;
        bytes[MARK_COUNT_AT] = marks as u8;
        HeaderBytes { bytes, len, end }
    }
}

pub(super) fn encode_waited(waited: Duration) -> [u8; 4] {
    (waited.min(Request::MAX_WAITED).as_nanos() as u32).to_be_bytes()
}

/// With the two bytes before it, and in whole words.
const MAX_OPTION: usize = 256;
const MAX_LEN: usize = MAX_OPTION + ioam::HEADER_LEN + 4 * ioam::MAX_WORDS;
