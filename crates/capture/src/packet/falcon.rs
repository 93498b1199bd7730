//! The FALCON option, the readings and the path record.

use std::net::Ipv6Addr;

use falcon_wire::header::{self, Capabilities, Form, Header, Request};
use falcon_wire::path_record::{self, Hop, PathRecord};
use falcon_wire::{Aggregate, Error, Keys, Namespace, Packet, seal, udp_trace};
use serde::{Serialize, Serializer};
use serde_with::skip_serializing_none;

use super::json::Json;
use super::{Hex, Kind, nanos};

#[skip_serializing_none]
#[derive(Default, Serialize)]
pub(crate) struct Falcon {
    #[serde(skip)]
    pub(crate) kind: Kind,
    pub(crate) namespace: u16,
    pub(crate) seq: u32,
    pub(crate) nonce: Hex<[u8; 8]>,
    pub(crate) monitored_dscp: u8,
    pub(crate) return_dscp: u8,
    pub(crate) fields: Names,
    pub(crate) waited_ns: u64,
    pub(crate) form: &'static str,
    pub(crate) capabilities: Names,
    pub(crate) notices: Names,
    pub(crate) initial_hop_limit: u8,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) unrecorded: bool,
    pub(crate) ranging: Option<Ranging>,
    pub(crate) vouched: Option<u16>,
    pub(crate) arrivals: Option<Arrivals>,
    pub(crate) declaration: Option<Declaration>,
    #[serde(skip_serializing_if = "Names::is_empty")]
    pub(crate) handling: Names,
    pub(crate) relay: Option<Relay>,
    pub(crate) query: Option<Query>,
    pub(crate) supplied_segments: Option<Vec<Ipv6Addr>>,
    /// The source's and the responder's, in a probe that has those of the flow that it follows.
    pub(crate) own_ports: Option<[u16; 2]>,
    pub(crate) aggregate: Option<Json<Aggregate>>,
    pub(crate) seal: Option<Seal>,
}

/// A set of bits, and the name of each from the lowest.
#[derive(Clone, Copy, Default)]
pub(crate) struct Names(u16, &'static [&'static str]);

#[derive(Serialize)]
pub(crate) struct Ranging {
    pub(crate) router: u16,
    pub(crate) timestamp_ns: Option<u32>,
}

#[derive(Serialize)]
pub(crate) struct Arrivals {
    /// From the first router on.
    pub(crate) routers_ns: Vec<Option<u32>>,
    pub(crate) receiver_ns: Option<u32>,
}

#[derive(Serialize)]
pub(crate) struct Declaration {
    pub(crate) limited_at: u16,
    pub(crate) joins: bool,
    pub(crate) sent_bytes: u32,
    pub(crate) interval_ns: u64,
    pub(crate) control_delay_ns: u64,
}

#[derive(Serialize)]
pub(crate) struct Relay {
    pub(crate) node: u16,
    pub(crate) sent_ns: u32,
}

#[derive(Serialize)]
pub(crate) struct Query {
    pub(crate) node: u16,
    pub(crate) talkers: bool,
}

#[derive(Serialize)]
pub(crate) struct Seal {
    pub(crate) key: u16,
    pub(crate) receiver_tag: Hex<[u8; 8]>,
    pub(crate) nodes_tag: Hex<[u8; 8]>,
    pub(crate) trail: u32,
    /// Known only with the key, and for a whole reply past its last node.
    pub(crate) intact: Option<bool>,
}

#[derive(Serialize)]
pub(crate) struct Path {
    pub(crate) routers: u8,
    pub(crate) nodes: u8,
    pub(crate) cut: bool,
    pub(crate) unrecorded: bool,
    pub(crate) vouched: u8,
    pub(crate) timestamp_ns: Option<u32>,
    pub(crate) digest: Option<u32>,
    pub(crate) hops: Vec<Json<Hop>>,
    /// What the reply rides on, after the record and its traces.
    pub(crate) data_bytes: Option<usize>,
}

impl Falcon {
    /// From the fields that every option has.
    pub(super) fn new(kind: header::Kind, request: &Request) -> Self {
        let capabilities = request.capabilities.0;
        let notices = Capabilities::NOTICES.0;
        Self {
            kind: if kind == header::Kind::Probe { Kind::Probe } else { Kind::Return },
            namespace: request.namespace.0,
            seq: request.sequence,
            nonce: Hex(request.nonce.to_be_bytes()),
            monitored_dscp: request.monitored.value(),
            return_dscp: request.return_class.value(),
            fields: Names(request.fields.0, &FIELDS),
            waited_ns: nanos(request.waited),
            form: match request.form {
                Form::Aggregate => "aggregate",
                Form::InUdp => "udp",
                _ => "trace",
            },
            capabilities: Names((capabilities & !notices).into(), &CAPABILITIES),
            notices: Names((capabilities & notices).into(), &CAPABILITIES),
            initial_hop_limit: request.initial_hop_limit,
            ranging: (request.ranging)
                .map(|asked| Ranging { router: asked.distance, timestamp_ns: asked.timestamp_ns }),
            vouched: request.vouched,
            ..Self::default()
        }
    }

    pub(super) fn of_header(header: &Header<&[u8]>, bytes: &[u8]) -> Self {
        let seal = header.request().sealed_with.and_then(|key| {
            let (receiver, nodes, trail) = seal::tags(bytes)?;
            let [receiver_tag, nodes_tag] = [receiver, nodes].map(Hex);
            Some(Seal { key, receiver_tag, nodes_tag, trail, intact: None })
        });
        Self {
            unrecorded: header.is_unrecorded(),
            arrivals: header.arrivals().map(|times| Arrivals {
                routers_ns: (1..=times.routers() as u8).map(|at| times.at_router(at)).collect(),
                receiver_ns: times.at_receiver(),
            }),
            declaration: header.declaration().map(|it| Declaration {
                limited_at: it.limited_at,
                joins: it.joins,
                sent_bytes: it.sent,
                interval_ns: nanos(it.interval),
                control_delay_ns: nanos(it.control_delay),
            }),
            handling: Names(header.handling().0, &HANDLING),
            relay: header.relay().map(|it| Relay { node: it.node, sent_ns: it.sent_ns }),
            query: header.query().map(|it| Query { node: it.node.0, talkers: it.wants_talkers }),
            supplied_segments: header.supplied_segments().map(Iterator::collect),
            aggregate: header.aggregate().map(Json),
            seal,
            ..Self::new(header.kind(), header.request())
        }
    }

    pub(super) fn verify_seal(&mut self, packet: &[u8], keys: &Keys) {
        if let Some(seal) = &mut self.seal
            && let Some(key) = keys.get(seal.key)
            && Packet::parse(packet).is_ok_and(|it| it.ip.destination == it.final_destination())
        {
            seal.intact = Some(seal::is_intact(packet, &key) == Ok(true));
        }
    }
}

impl Names {
    pub(crate) fn iter(self) -> impl Iterator<Item = &'static str> {
        let set = self.1.iter().enumerate().filter(move |(bit, _)| self.0 >> bit & 1 == 1);
        set.map(|(_, &name)| name)
    }

    pub(crate) fn has(self, bit: u16) -> bool {
        self.0 & bit != 0
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0 == 0
    }
}

impl Serialize for Names {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.iter())
    }
}

impl Path {
    /// Reads the UDP payload of a reply, of which `missing` bytes were not captured.
    pub(super) fn read(
        payload: &[u8],
        namespace: Namespace,
        missing: usize,
    ) -> Result<Self, Error> {
        let record = PathRecord::parse(payload)?;
        Ok(Self {
            routers: record.routers(),
            nodes: record.routers() - record.unobserved(),
            cut: record.is_cut(),
            unrecorded: record.is_unrecorded(),
            vouched: path_record::vouched(payload),
            timestamp_ns: path_record::timestamp_ns(payload),
            digest: record.digest(),
            hops: record.hops().iter().copied().map(Json).collect(),
            data_bytes: udp_trace::data_after(payload, namespace).map(|data| data.len() + missing),
        })
    }
}

#[rustfmt::skip]
const FIELDS: [&str; 16] = [
    "depth", "delay", "status", "capacity", "timestamp", "link_sent", "queue_sent", "headroom",
    "buffered", "drops", "marks", "link_depth", "queue_id", "share", "load", "bit15",
];
const HANDLING: [&str; 4] = ["answer", "translated", "reflect", "message"];
const CAPABILITIES: [&str; 8] =
    ["aggregate", "udp", "compressed_sids", "seal", "direct", "restricted", "anonymous", "limited"];
