//! The changes that a transit node makes to a header.

use core::time::Duration;

use super::request::encode_waited;
use super::{
    CAPABILITIES_AT, Capabilities, FIXED_LEN, Form, HOP_WORDS, Header, Kind, WAITED_AT, mark_at,
    reading_words, trace_at,
};
use crate::bytes::put;
use crate::ioam::{self, Trace};
use crate::{Adjacency, Aggregate, Error, Fields, InterfaceId, Key, NodeId, Reading};
use crate::{seal, udp_trace};

/// The node that adds a reading, with the interfaces and hop limit of P' itself there.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Reader {
    /// As P' leaves.
    pub hop_limit: u8,
    /// Its id.
    pub node: NodeId,
    /// The interface of the Forward Queue.
    pub ingress: InterfaceId,
    /// The interface of the Flow-Control Buffer.
    pub egress: InterfaceId,
}

/// Stands for every node in an [anonymous](Capabilities::ANONYMOUS) aggregate.
pub const ANONYMOUS_NODE: NodeId = NodeId(u16::MAX);

/// What became of a reading.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stamp {
    /// It is in P'.
    Written,
    /// P' has no room for it.
    NoRoom,
    /// It is in an aggregate that had been tampered with, and whose seal stays broken.
    BrokenSeal,
}

impl Header<&mut [u8]> {
    /// Adds a marked entry to a P, with its egress still unknown. Gives `false` if there is no room.
    pub fn record_arrival(
        &mut self,
        hop_limit: u8,
        node: NodeId,
        ingress: InterfaceId,
        adjacency: Adjacency,
    ) -> bool {
        if self.kind != Kind::Probe {
            return false;
        }
        let Some(entry) = self.allocate(HOP_WORDS) else {
            return false;
        };
        put_hop(entry, hop_limit, node, ingress, InterfaceId::UNKNOWN);
        let slot = self.trace().free_words() / HOP_WORDS;
        put(self.bytes, mark_at(slot), adjacency.0.to_be_bytes());
        true
    }

    /// Clears the capabilities that a node lacks, once it has recorded itself in a P.
    pub fn keep_capabilities(&mut self, own: Capabilities) {
        self.request.capabilities.0 &= own.with(Capabilities::NOTICES).0;
        self.add_notice(Capabilities(0));
    }

    /// Sets any of [`Capabilities::NOTICES`].
    pub fn add_notice(&mut self, notice: Capabilities) {
        self.request.capabilities = self.request.capabilities.with(notice);
        self.bytes[CAPABILITIES_AT] = self.request.capabilities.0;
    }

    /// Fills in the egress of the entry that [`Self::record_arrival`] made, if it made one.
    pub fn record_departure(&mut self, hop_limit: u8, node: NodeId, egress: InterfaceId) {
        self.record_departure_from(hop_limit, node, egress, None);
    }

    /// The same with that interface's IPv4 address, for a probe that has room for one.
    pub fn record_departure_from(
        &mut self,
        hop_limit: u8,
        node: NodeId,
        egress: InterfaceId,
        address: Option<core::net::Ipv4Addr>,
    ) {
        if self.kind != Kind::Probe {
            return;
        }
        // The router's own kernel may have added a stock entry in between.
        let age = self.marked_entries().take(2).position(|(entry, mark)| {
            mark.is_some()
                && entry.hop_limit() == Some(hop_limit)
                && entry.node() == Some(node.0.into())
                && entry.egress().is_none()
        });
        if let Some(age) = age {
            let word = self.trace().free_words() + HOP_WORDS * age;
            let entry_at = trace_at(self.bytes) + ioam::HEADER_LEN + 4 * word;
            put(self.bytes, entry_at + EGRESS_AT, egress.0.to_be_bytes());
            if let Some((at, address)) = self.address_at(age).zip(address) {
                put(self.bytes, at, address.octets());
            }
        }
    }

    /// Adds a reading to a P', in whichever form that has. `datagram` is its UDP header and payload,
    /// if it has those. Gives `false` if there is no room.
    pub fn record_reading(
        &mut self,
        by: &Reader,
        reading: &Reading,
        datagram: &mut [u8],
    ) -> Result<bool, Error> {
        self.record_sealed(by, reading, datagram, None).map(|stamp| stamp != Stamp::NoRoom)
    }

    /// The same, by a node that has the `key` of the seal.
    pub fn record_sealed(
        &mut self,
        by: &Reader,
        reading: &Reading,
        datagram: &mut [u8],
        key: Option<&Key>,
    ) -> Result<Stamp, Error> {
        let sealing = key.and_then(|key| Some((self.seal_at()?, key)));
        let fields = self.request.fields;
        let mut entry = [0; 4 * reading_words(Fields(u16::MAX))];
        let entry = &mut entry[..4 * reading_words(fields)];
        put_hop(entry, by.hop_limit, by.node, by.ingress, by.egress);
        reading.emit(fields, &mut entry[4 * HOP_WORDS..]);
        let fits = match (self.kind, self.request.form) {
            (Kind::Probe, _) => false,
            (_, Form::Trace) => {
                self.allocate(entry.len() / 4).map(|room| room.copy_from_slice(entry)).is_some()
            }
            (_, Form::InUdp) => udp_trace::add_entry(datagram, self.request.namespace, entry)?,
            (_, Form::Aggregate) => return Ok(self.add_to_aggregate(by, reading, sealing)),
        };
        if let Some((at, key)) = sealing.filter(|_| fits) {
            seal::add_entry(self.bytes, at, key, entry);
        }
        Ok(if fits { Stamp::Written } else { Stamp::NoRoom })
    }

    /// Accounts for a queue that the packet itself is about to join, unless a seal covers the sum.
    pub fn add_wait(&mut self, wait: Duration) {
        if self.request.sealed_with.is_some() {
            return;
        }
        self.request.waited =
            self.request.waited.saturating_add(wait).min(super::Request::MAX_WAITED);
        put(self.bytes, WAITED_AT, encode_waited(self.request.waited));
    }

    fn add_to_aggregate(
        &mut self,
        by: &Reader,
        reading: &Reading,
        sealing: Option<(usize, &Key)>,
    ) -> Stamp {
        let is_intact = |&(at, key): &(usize, &Key)| seal::is_aggregate_intact(self.bytes, at, key);
        let is_intact = sealing.as_ref().is_none_or(is_intact);
        let is_anonymous = self.request.capabilities.contains(Capabilities::ANONYMOUS);
        let node = if is_anonymous { ANONYMOUS_NODE } else { by.node };
        Aggregate::add_to(&mut self.bytes[FIXED_LEN..], node, reading);
        if !is_intact {
            return Stamp::BrokenSeal;
        }
        if let Some((at, key)) = sealing {
            seal::add_to_aggregate(self.bytes, at, key, by);
        }
        Stamp::Written
    }

    fn allocate(&mut self, words: usize) -> Option<&mut [u8]> {
        let at = trace_at(self.bytes);
        Trace::already_checked(&mut self.bytes[at..]).allocate(words)
    }
}

fn put_hop(
    entry: &mut [u8],
    hop_limit: u8,
    node: NodeId,
    ingress: InterfaceId,
    egress: InterfaceId,
) {
    put(entry, 0, (u32::from(hop_limit) << 24 | u32::from(node.0)).to_be_bytes());
    put(entry, INGRESS_AT, ingress.0.to_be_bytes());
    put(entry, EGRESS_AT, egress.0.to_be_bytes());
}

const INGRESS_AT: usize = 4;
const EGRESS_AT: usize = 6;
