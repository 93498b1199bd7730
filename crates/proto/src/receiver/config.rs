//! What a receiver is set to do.

use std::net::Ipv6Addr;
use std::num::{NonZeroU32, NonZeroU64};

use falcon_wire::{Block, Dscp, Keys, Namespace, NodeId};
use ipnet::Ipv6Net;

use super::Outcome;
use crate::address::{covers, is_unicast};
use crate::sid_table::SidTable;

/// Whom a receiver answers, and how.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Config {
    /// The sources that get a reply. IPv4 prefixes are [mapped](crate::address).
    pub allow: Vec<Ipv6Net>,
    /// The most replies a second, over all sources (F30).
    pub rate: NonZeroU32,
    /// The UDP port that the probe is sent to.
    pub port: u16,
    /// The class of the reply, unless the probe asks for one of `other_return_classes`.
    pub return_class: Dscp,
    /// Further classes that a source may ask for.
    pub other_return_classes: Vec<Dscp>,
    /// The domain's SID block.
    pub block: Block,
    /// The domain's IOAM namespace.
    pub namespace: Namespace,
    /// The domain's further blocks, from which recorded, supplied and provisioned SIDs may come too.
    pub other_blocks: Vec<Ipv6Net>,
    /// The SIDs that are provisioned rather than computed (F8).
    pub table: SidTable,
    /// The most bits a second of IPv6 packets, over all sources.
    pub bandwidth: Option<NonZeroU64>,
    /// The most replies a second for one address.
    pub source_rate: Option<NonZeroU32>,
    /// The most bits a second for one address.
    pub source_bandwidth: Option<NonZeroU64>,
    /// The replies a second that each of these prefixes gets whatever others ask, with the same part of
    /// [`Self::bandwidth`]. Together they must not exceed [`Self::rate`].
    pub reserved: Vec<(Ipv6Net, NonZeroU32)>,
    /// The first of them seals the reply for the sources that ask (F36).
    pub keys: Keys,
    /// Random bits, which keep the hashing of sources and the digests of anonymous paths secret.
    pub seed: [u8; 16],
    /// The node that this receiver is part of, if it answers in the place of others.
    pub node: Option<NodeId>,
}

impl Config {
    /// The default [`Self::rate`].
    pub const DEFAULT_RATE: NonZeroU32 = NonZeroU32::new(10_000).unwrap();

    /// Answers these sources, with every other setting at its default.
    pub fn new(allow: Vec<Ipv6Net>) -> Self {
        Self {
            allow,
            rate: Self::DEFAULT_RATE,
            port: falcon_wire::DEFAULT_PORT,
            return_class: Dscp::PRIORITY,
            other_return_classes: Vec::new(),
            block: Block::DEFAULT,
            namespace: Namespace::DEFAULT,
            other_blocks: Vec::new(),
            table: SidTable::default(),
            bandwidth: None,
            source_rate: None,
            source_bandwidth: None,
            reserved: Vec::new(),
            keys: Keys::default(),
            seed: [0; 16],
            node: None,
        }
    }

    /// Whether an address may be a SID of the reply (F33).
    pub fn is_in_domain(&self, sid: Ipv6Addr) -> bool {
        self.block.sid(sid).is_some() || self.other_blocks.iter().any(|block| block.contains(&sid))
    }

    pub(super) fn allows(&self, address: Ipv6Addr) -> bool {
        self.allow.iter().any(|prefix| covers(prefix, address))
    }

    /// F33: the last segment is the probe's source, which must not lead anywhere but to one host.
    pub(super) fn check_source(&self, source: Ipv6Addr) -> Result<(), Outcome> {
        if !is_unicast(source) || self.is_in_domain(source) {
            return Err(Outcome::BadSource);
        }
        if !self.allows(source) {
            return Err(Outcome::NotAllowed);
        }
        Ok(())
    }
}
