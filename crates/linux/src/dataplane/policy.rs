//! What a node allows, which can change while it runs.

use falcon_proto::address::canonical_prefix;
use falcon_proto::transit::Trust;
use falcon_wire::{Dscp, Keys};
use ipnet::Ipv6Net;

use super::DataPlane;
use super::skeleton::types::trust;
use crate::{Error, maps};

/// The most prefixes in [`Policy::untrusted`].
pub const MAX_UNTRUSTED: usize = 4096;
/// The most in [`Policy::answered`], and in [`Policy::told_of_talkers`].
pub const MAX_GRANTS: usize = 256;

/// What the data plane enforces. IPv4 prefixes are mapped.
#[derive(Debug, Clone, PartialEq)]
pub struct Policy {
    /// The classes that have priority for the sake of replies (F34).
    pub return_classes: Vec<Dscp>,
    /// The share of each link that replies, and probes in those classes, may take.
    pub allotment: Allotment,
    /// The hosts that learn less than all (F35). Of several prefixes, the strictest counts.
    pub untrusted: Vec<(Ipv6Net, Trust)>,
    /// The hosts whose probes the node answers where they would leave the domain, or end here.
    pub answered: Vec<Ipv6Net>,
    /// The hosts that may learn who fills a queue.
    pub told_of_talkers: Vec<Ipv6Net>,
    /// Those with which seals are kept up (F36).
    pub keys: Keys,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            return_classes: vec![Dscp::PRIORITY],
            allotment: Allotment::default(),
            untrusted: Vec::new(),
            answered: Vec::new(),
            told_of_talkers: Vec::new(),
            keys: Keys::default(),
        }
    }
}

/// A policer's limit.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Allotment {
    /// A twentieth of the link. A slow link gives up to 10 Mb/s, but never more than half.
    #[default]
    Usual,
    /// This fraction of the link.
    Share(f64),
    /// These bits a second.
    Rate(u64),
}

impl Allotment {
    /// In bits a second, on a link of this capacity.
    pub fn of(self, capacity: Option<u64>) -> u64 {
        let capacity = capacity.unwrap_or(UNKNOWN_CAPACITY);
        match self {
            Self::Usual => (capacity / 20).max(10_000_000).min(capacity / 2),
            Self::Share(share) => (capacity as f64 * share) as u64,
            Self::Rate(rate) => rate,
        }
    }
}

impl DataPlane {
    /// Applies a policy, of which the allotment holds for the interfaces that are described from now on.
    pub fn enforce(&mut self, policy: &Policy) -> Result<(), Error> {
        let keys = policy
            .keys
            .iter()
            .map(|key| (u32::from(key.id).to_ne_bytes().into(), key.secret.into()));
        maps::replace(&self.keys, &keys.collect())?;
        let untrusted = policy.untrusted.iter().filter_map(|&(prefix, level)| match level {
            Trust::Full => None,
            Trust::Aggregate => Some((prefix, trust::TRUST_AGGREGATE.0)),
            Trust::Anonymous => Some((prefix, trust::TRUST_ANONYMOUS.0)),
        });
        let grants = [
            (&policy.answered, trust::GRANT_ANSWER),
            (&policy.told_of_talkers, trust::GRANT_TALKERS),
        ];
        let grants = grants.into_iter().flat_map(|(prefixes, grant)| {
            prefixes.iter().map(move |&prefix| {
                let is_ipv4 = canonical_prefix(prefix).addr().is_ipv4();
                (prefix, grant.0 | if is_ipv4 { trust::GRANT_TO_IPV4.0 } else { 0 })
            })
        });
        let entries = untrusted.chain(grants).map(|(prefix, level)| {
            let bits = u32::BITS + u32::from(prefix.prefix_len());
            let key = [&bits.to_ne_bytes()[..], &level.to_ne_bytes(), &prefix.network().octets()];
            (key.concat(), vec![0])
        });
        maps::replace(&self.prefixes, &entries.collect())?;
        self.policy = policy.clone();
        self.write_policy()
    }

    pub(super) fn write_policy(&self) -> Result<(), Error> {
        let Policy { keys, untrusted, return_classes, told_of_talkers, .. } = &self.policy;
        let has_grants = self.answers() || !told_of_talkers.is_empty();
        let flags = [!keys.is_empty(), !untrusted.is_empty(), self.needs_copies, has_grants];
        let flags = flags.map(|flag| u32::from(flag).to_ne_bytes());
        let value =
            [&maps::class_bits(return_classes).to_ne_bytes(), flags.as_flattened()].concat();
        maps::update(&self.policies, &[0; 4], &value)
    }
}

/// Of a driver that tells no speed.
const UNKNOWN_CAPACITY: u64 = 1_000_000_000;
