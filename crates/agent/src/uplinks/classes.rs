//! The leaf of an uplink that each DSCP is sure to join.

use std::collections::HashSet;

use falcon_linux::netlink::{Filter, Handle};
use falcon_linux::queues::{Leaf, Order};
use falcon_wire::Dscp;

/// For each DSCP, its index in `leaves` if that is certain: the operator has `named` it, there is
/// only one, or `filters` that look at nothing but the DSCP account for all of them.
pub(super) fn certain_leaves(
    leaves: &[Leaf],
    filters: &[Filter],
    named: &[(Dscp, Handle)],
) -> Vec<Option<usize>> {
    let sorted = sorted_by_dscp(leaves, filters);
    let leaf_of = |dscp: Dscp| match named.iter().rfind(|(named, _)| *named == dscp) {
        _ if leaves.len() == 1 => Some(0),
        Some(&(_, name)) => {
            leaves.iter().position(|leaf| [leaf.handle, leaf.parent].contains(&name))
        }
        None => Some(sorted.as_ref()?[usize::from(dscp.value())]),
    };
    Dscp::all().map(leaf_of).collect()
}

fn sorted_by_dscp(leaves: &[Leaf], filters: &[Filter]) -> Option<Vec<usize>> {
    let is_for_other_version = |filter: &Filter| {
        let other = if filter.is_ipv4 { 6 } else { 4 };
        filter
            .keys
            .iter()
            .any(|key| key.offset == 0 && key.mask >> 28 == 0xf && key.value >> 28 == other)
    };
    let filters: Vec<_> = filters.iter().filter(|it| !is_for_other_version(it)).collect();
    let classifier = filters.first()?.qdisc;
    let is_by_dscp = |filter: &&Filter| {
        filter.qdisc == classifier
            && filter.class.is_some()
            && filter.keys.iter().all(|key| {
                key.offset == 0 && key.mask & !VERSION_AND_DSCP[usize::from(filter.is_ipv4)] == 0
            })
    };
    if !filters.iter().all(is_by_dscp) {
        return None;
    }
    let default = (leaves.iter().position(|leaf| leaf.order == Order::Bypass))
        .or_else(|| leaves.iter().position(|leaf| leaf.is_default));
    let leaf_of = |dscp| match filters.iter().find(|filter| filter.matches(dscp) == Some(true)) {
        Some(filter) => leaves.iter().position(|leaf| Some(leaf.parent) == filter.class),
        None => default,
    };
    let sorted: Vec<_> = Dscp::all().map(leaf_of).collect::<Option<_>>()?;
    // A leaf that no DSCP leads to is fed by something else, which may take any traffic.
    (sorted.iter().collect::<HashSet<_>>().len() == leaves.len()).then_some(sorted)
}

/// Of the first word of an IPv6 header, and of an IPv4 one.
const VERSION_AND_DSCP: [u32; 2] = [0xffc0_0000, 0xf0fc_0000];
