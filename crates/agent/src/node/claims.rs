//! The interfaces that this node holds, and no other may.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use falcon_linux::netlink::Link;
use falcon_linux::{Context, NodeClaim};

use crate::Error;

/// By ifindex.
#[derive(Default)]
pub(super) struct Claims(BTreeMap<u32, NodeClaim>);

impl Claims {
    pub(super) fn serve(&mut self, link: &Link) -> Result<(), Error> {
        if !link.is_ethernet && !link.is_bare {
            return Err(Error::Unreadable { flag: "--interface", name: link.name.clone() });
        }
        self.take(link, false)
    }

    pub(super) fn guard(&mut self, link: &Link) -> Result<(), Error> {
        self.take(link, true)
    }

    pub(super) fn keep(&mut self, is_needed: impl Fn(u32) -> bool) {
        self.0.retain(|&ifindex, _| is_needed(ifindex));
    }

    fn take(&mut self, link: &Link, is_boundary: bool) -> Result<(), Error> {
        if let Entry::Vacant(place) = self.0.entry(link.index) {
            let claim = NodeClaim::interface(link.index, is_boundary)
                .cannot(format!("claim {}", link.name))?;
            place.insert(claim.ok_or_else(|| Error::InterfaceTaken(link.name.clone()))?);
        }
        Ok(())
    }
}
