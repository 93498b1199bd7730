//! An interface, in the form that the programs read.

use falcon_wire::InterfaceId;

use super::metered::Metered;
use super::skeleton::types::{self, role};
use super::{Allotment, Role};

pub(super) struct Entry(types::interface);

impl Entry {
    pub(super) fn new(
        id: Option<InterfaceId>,
        metered: &Metered,
        [hashing, ipv4_hashing]: [types::hashing; 2],
        allotment: Allotment,
    ) -> Self {
        let interface = &metered.interface;
        let link = &interface.link;
        let capacity = interface.leaves.iter().filter_map(|leaf| leaf.limits.ceiling).max();
        let rate = allotment.of(capacity);
        let mut entry = types::interface {
            id: id.map_or(0, |id| id.0.into()),
            role: match interface.role {
                Role::Outside | Role::Boundary => role::ROLE_OUTSIDE,
                Role::Served => role::ROLE_SERVED,
                Role::Parent => role::ROLE_PARENT,
                Role::Port => role::ROLE_PORT,
                Role::Passage => role::ROLE_PASSAGE,
                Role::Ifb => role::ROLE_IFB,
            },
            hashing,
            ipv4_hashing,
            ipv4_address: (interface.addresses.iter().find_map(|it| it.to_ipv4_mapped()))
                .map_or(0, |it| u32::from_ne_bytes(it.octets())),
            routed_as: link.bond.unwrap_or(link.index),
            byte_time: 8_000_000_000_000u64.div_ceil(rate.max(1)).try_into().unwrap_or(u32::MAX),
            link: metered.slot,
            leaves: interface.leaves.len() as u32,
            generation: metered.generation,
            own_mac: link.mac,
            is_stacked: interface.is_stacked.into(),
            goes_by_address: link.goes_by_address.into(),
            keeps_only_hash: (link.kind == "wireguard").into(),
            ..types::interface::default()
        };
        for &(dscp, leaf) in &interface.named {
            entry.named[usize::from(dscp.value())] =
                leaf.map_or(u32::MAX, |leaf| metered.slot + 1 + leaf as u32);
        }
        Self(entry)
    }

    pub(super) fn as_bytes(&self) -> &[u8] {
        // SAFETY: the type is made of integers, and the skeleton spells any padding out as a field,
        // so every byte is initialized.
        unsafe {
            std::slice::from_raw_parts((&raw const self.0).cast(), size_of::<types::interface>())
        }
    }
}
