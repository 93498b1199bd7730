//! The changes that a transit node makes to a header.

use core::time::Duration;

use super::request::encode_waited;
use super::{
    CAPABILITIES_AT, HOP_WORDS, Header, Kind, WAITED_AT, mark_at, reading_words, trace_at,
};
use crate::bytes::put;
use crate::ioam::{self, Trace};
use crate::{Adjacency, InterfaceId, NodeId, Reading};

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
        // Each node clears the capabilities that it lacks, and none is assigned yet.
        self.bytes[CAPABILITIES_AT] = 0;
        true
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

    /// Adds an entry with a reading to a P'. The interfaces are those of P' itself. Gives `false` if
    /// there is no room.
    pub fn record_reading(
        &mut self,
        hop_limit: u8,
        node: NodeId,
        ingress: InterfaceId,
        egress: InterfaceId,
        reading: &Reading,
    ) -> bool {
        if self.kind != Kind::Return {
            return false;
        }
        let fields = self.request.fields;
        let Some(entry) = self.allocate(reading_words(fields)) else {
            return false;
        };
        put_hop(entry, hop_limit, node, ingress, egress);
        reading.emit(fields, &mut entry[4 * HOP_WORDS..]);
        true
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
