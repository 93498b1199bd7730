//! The machine's interfaces, and which of them the domain's packets cross.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv6Addr;

use falcon_linux::netlink::{Link, Netlink, Route};

use falcon_proto::address::is_ipv4;

use super::Plan;
use crate::Error;

/// The plan, and the interfaces and routes that it meets.
pub(super) struct Site<'a> {
    pub(super) plan: &'a Plan,
    pub(super) interfaces: Vec<Link>,
    /// Those into the SID block, and those that router advertisements have made.
    pub(super) routes: Vec<Route>,
    /// Each after its ifindex, but for the link-local and loopback ones.
    addresses: Vec<(u32, Ipv6Addr)>,
    /// By ifindex, where its ingress filters send packets.
    redirects: BTreeMap<u32, Vec<u32>>,
}

impl<'a> Site<'a> {
    pub(super) fn read(plan: &'a Plan, netlink: &mut Netlink) -> Result<Self, Error> {
        let interfaces = netlink.links()?;
        let mut redirects = BTreeMap::new();
        if interfaces.iter().any(|interface| interface.is_ifb()) {
            for index in interfaces.iter().map(|interface| interface.index) {
                redirects.insert(index, netlink.ingress_redirects(index)?);
            }
        }
        let routes = netlink.routes_where(|route| {
            route.is_advertised || plan.block.sid(route.destination.addr()).is_some()
        })?;
        let mut addresses = netlink.addresses()?;
        addresses.retain(|(_, it)| !it.is_unicast_link_local() && !it.to_canonical().is_loopback());
        Ok(Self { plan, interfaces, routes, addresses, redirects })
    }

    pub(super) fn has_address(&self, interface: &Link) -> bool {
        self.addresses.iter().any(|it| it.0 == interface.index)
    }

    /// Whether any interface inside the domain has an IPv4 address.
    pub(super) fn has_ipv4(&self) -> bool {
        self.addresses
            .iter()
            .any(|&(index, it)| is_ipv4(it) && self.inside().any(|it| it.index == index))
    }

    pub(super) fn has_only_ipv4(&self) -> bool {
        self.has_ipv4() && self.addresses.iter().all(|it| is_ipv4(it.1))
    }

    pub(super) fn has_sides(&self) -> bool {
        !self.plan.inside.is_empty() || !self.plan.boundary.is_empty()
    }

    pub(super) fn is_boundary(&self, interface: &Link) -> bool {
        self.plan.boundary.contains(&interface.name)
    }

    pub(super) fn is_inside(&self, interface: &Link) -> bool {
        if self.has_sides() {
            self.plan.inside.contains(&interface.name) && !self.is_boundary(interface)
        } else {
            interface.carries_packets && master_of(interface).is_none() && !interface.is_ifb()
        }
    }

    pub(super) fn inside(&self) -> impl Iterator<Item = &Link> {
        self.interfaces.iter().filter(|interface| self.is_inside(interface))
    }

    /// `interfaces`, with their members and IFBs, whose qdiscs all see the same frames.
    pub(super) fn with_queues(&self, interfaces: impl Iterator<Item = &'a Link>) -> Vec<&Link> {
        self.spread(interfaces, |from, to| self.hands_frames(from, to))
    }

    /// The same, with the parents of VLANs. A tunnel's underlay is not among them, since it sees only
    /// the outer header.
    pub(super) fn carriers(&self, interfaces: impl Iterator<Item = &'a Link>) -> Vec<&Link> {
        self.spread(interfaces, |from, to| {
            self.hands_frames(from, to) || from.is_subinterface() && from.parent == Some(to.index)
        })
    }

    fn hands_frames(&self, from: &Link, to: &Link) -> bool {
        let is_redirected = |all: &Vec<u32>| all.contains(&to.index);
        master_of(to) == Some(from.index)
            || to.is_ifb() && self.redirects.get(&from.index).is_some_and(is_redirected)
    }

    /// In the order of their ifindexes.
    fn spread(
        &self,
        interfaces: impl Iterator<Item = &'a Link>,
        leads: impl Fn(&Link, &Link) -> bool,
    ) -> Vec<&Link> {
        let mut reached: BTreeSet<_> = interfaces.map(|interface| interface.index).collect();
        let mut pending: Vec<_> =
            self.interfaces.iter().filter(|it| reached.contains(&it.index)).collect();
        while let Some(from) = pending.pop() {
            let next = self.interfaces.iter().filter(|to| leads(from, to));
            pending.extend(next.filter(|to| reached.insert(to.index)));
        }
        self.interfaces.iter().filter(|it| reached.contains(&it.index)).collect()
    }
}

/// The bond or bridge that it belongs to.
fn master_of(interface: &Link) -> Option<u32> {
    interface.master.filter(|_| !interface.is_in_vrf)
}
