//! The changes that a transit node makes to a header.

use core::time::Duration;

use super::request::encode_waited;
use super::{
    CAPABILITIES_AT, Capabilities, FIXED_LEN, Form, HOP_WORDS, Header, Kind, WAITED_AT, mark_at,
    reading_words, trace_at,
};
use crate::bytes::put;
use crate::ioam::{self, Trace};
use crate::{Adjacency, Aggregate, Error, Fields, InterfaceId, NodeId, Reading, udp_trace};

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
        self.request.capabilities.0 &= own.0;
        self.bytes[CAPABILITIES_AT] = self.request.capabilities.0;
    }

    /// Fills in the egress of the entry that [`Self::record_arrival`] made, if it made one.
    pub fn record_departure(&mut self, hop_limit: u8, node: NodeId, egress: InterfaceId) {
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
        let (fields, mut entry) = (self.request.fields, [0; 4 * reading_words(Fields(u16::MAX))]);
        let entry = &mut entry[..4 * reading_words(fields)];
        put_hop(entry, by.hop_limit, by.node, by.ingress, by.egress);
        reading.emit(fields, &mut entry[4 * HOP_WORDS..]);
        match (self.kind, self.request.form) {
            (Kind::Probe, _) => Ok(false),
            (_, Form::Trace) => {
                Ok(self.allocate(entry.len() / 4).map(|room| room.copy_from_slice(entry)).is_some())
            }
            (_, Form::InUdp) => udp_trace::add_entry(datagram, self.request.namespace, entry),
            (_, Form::Aggregate) => {
                Aggregate::add_to(&mut self.bytes[FIXED_LEN..], by.node, reading);
                Ok(true)
            }
        }
    }

    /// Accounts for a queue that the packet itself is about to join.
    pub fn add_wait(&mut self, wait: Duration) {
        self.request.waited =
            self.request.waited.saturating_add(wait).min(super::Request::MAX_WAITED);
        put(self.bytes, WAITED_AT, encode_waited(self.request.waited));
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
