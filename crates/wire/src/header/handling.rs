//! The extensions that say who is to answer a probe, and how its reply finds its way.

use core::net::Ipv4Addr;

use super::extension::{ADDRESSES, HANDLING, HEAD_LEN, QUERY, RELAY, put_head};
use super::{HOP_WORDS, Header, HeaderBytes, MARK_COUNT_AT};
use crate::NodeId;
use crate::bytes::{get_u16, get_u32, put};

/// What a source allows, and in P' what became of it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Handling(pub u16);

impl Handling {
    /// In P, the last node may answer in the receiver's place. In P', it has.
    pub const ANSWER: Self = Self(1);
    /// In P': NAT has changed P's addresses.
    pub const TRANSLATED: Self = Self(2);
    /// In P: the payload is a probe that the receiver is to send to the source.
    pub const REFLECT: Self = Self(4);
    /// In P': the payload is a [message](crate::message), and no path record.
    pub const MESSAGE: Self = Self(8);

    /// Whether all the bits of `other` are set.
    pub const fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }

    /// These, with the bits of `other` if `is_set`.
    pub const fn with(self, other: Self, is_set: bool) -> Self {
        Self(self.0 | if is_set { other.0 } else { 0 })
    }
}

/// Marks a probe that a receiver has sent for its peer, and that probe's reply. It is the first
/// extension, where a socket filter can find it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Relay {
    /// The node that has stood in for the receiver, or 0.
    pub node: u16,
    /// When the probe left, as a reading's timestamp.
    pub sent_ns: u32,
}

/// Asks one node to describe itself, in place of passing the probe on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Query {
    /// Which.
    pub node: NodeId,
    /// Whether it is to name those who fill the queue too.
    pub wants_talkers: bool,
}

impl Relay {
    /// The bytes that it adds to P and to P'.
    pub const LEN: usize = HEAD_LEN + 4;
}

impl HeaderBytes {
    /// This header with `handling`, unless that is empty or the option has no room.
    pub fn with_handling(self, handling: Handling) -> Self {
        if handling.0 == 0 {
            return self;
        }
        self.extended(HEAD_LEN, |out| put_head(out, HANDLING, 0, handling.0))
    }

    /// This P with a place for each node's IPv4 address, if the option has room.
    pub fn with_addresses(self) -> Self {
        let len = 4 * usize::from(self.as_ref()[MARK_COUNT_AT]);
        self.extended(HEAD_LEN + len, |out| {
            put_head(out, ADDRESSES, len, 0);
            out[HEAD_LEN..][..len].fill(0);
        })
    }

    /// This P as a query.
    pub fn with_query(self, query: Query) -> Self {
        self.extended(HEAD_LEN + 4, |out| {
            put_head(out, QUERY, 4, query.node.0);
            put(out, HEAD_LEN, u32::from(query.wants_talkers).to_be_bytes());
        })
    }

    /// This header with `relay` as its first extension, if the option has room.
    pub fn with_relay(self, relay: Relay) -> Self {
        self.prefixed(Relay::LEN, |out| {
            put_head(out, RELAY, 4, relay.node);
            put(out, HEAD_LEN, relay.sent_ns.to_be_bytes());
        })
    }
}

impl<T: AsRef<[u8]>> Header<T> {
    /// Empty without that extension.
    pub fn handling(&self) -> Handling {
        Handling(
            self.extension(HANDLING).map_or(0, |it| get_u16(self.bytes.as_ref(), it.start - 2)),
        )
    }

    /// Of P': whether a node has stood in for the host at either end.
    pub fn is_partial(&self) -> bool {
        self.handling().contains(Handling::ANSWER) || self.relay().is_some_and(|it| it.node != 0)
    }

    /// Of a probe that a receiver has sent for its peer, and of its reply.
    pub fn relay(&self) -> Option<Relay> {
        self.value_and_word(RELAY).map(|(node, sent_ns)| Relay { node, sent_ns })
    }

    /// Of a P that asks a node to describe itself.
    pub fn query(&self) -> Option<Query> {
        let (node, word) = self.value_and_word(QUERY)?;
        Some(Query { node: NodeId(node), wants_talkers: word & 1 != 0 })
    }

    /// The address that a node has recorded beside the entry of this `age`, where the newest is 0.
    pub fn recorded_address(&self, age: usize) -> Option<Ipv4Addr> {
        let address = Ipv4Addr::from(get_u32(self.bytes.as_ref(), self.address_at(age)?));
        (!address.is_unspecified()).then_some(address)
    }

    pub(super) fn address_at(&self, age: usize) -> Option<usize> {
        let body = self.extension(ADDRESSES)?;
        let at = body.start + 4 * (self.trace().free_words() / HOP_WORDS + age);
        (at < body.end).then_some(at)
    }

    fn value_and_word(&self, kind: u8) -> Option<(u16, u32)> {
        let body = self.extension(kind).filter(|body| !body.is_empty())?;
        let bytes = self.bytes.as_ref();
        Some((get_u16(bytes, body.start - 2), get_u32(bytes, body.start)))
    }
}

impl Header<&mut [u8]> {
    /// Fills in the [`Relay`], and says whether there is one.
    pub fn stamp_relay(&mut self, relay: Relay) -> bool {
        let Some(body) = self.extension(RELAY).filter(|body| !body.is_empty()) else {
            return false;
        };
        put(self.bytes, body.start - 2, relay.node.to_be_bytes());
        put(self.bytes, body.start, relay.sent_ns.to_be_bytes());
        true
    }
}
