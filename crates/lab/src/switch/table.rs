//! A switch's routes.

use std::net::Ipv6Addr;

use ipnet::Ipv6Net;

use crate::{Topology, routes};

/// Prefixes with their ports, the longest first.
pub(super) struct Table(Vec<(Ipv6Net, usize)>);

impl Table {
    pub(super) fn new(topology: &Topology, node: usize) -> Self {
        let port_on = |link| topology.ends_of(node).position(|(own, _)| own == link);
        let routed = (routes::all(topology).into_iter()).filter_map(|(prefix, next_hops)| {
            Some((prefix, port_on(next_hops[node].first()?.link)?))
        });
        let neighbours = topology.ends_of(node).enumerate().flat_map(|(port, (link, _))| {
            let others = topology.links[link].ends.iter().filter(move |end| end.node != node);
            others.map(move |end| (topology.family.link_address(link, end.node).into(), port))
        });
        let mut routes: Vec<(Ipv6Net, _)> = routed.chain(neighbours).collect();
        routes.sort_by_key(|(prefix, _)| std::cmp::Reverse(prefix.prefix_len()));
        Self(routes)
    }

    pub(super) fn port_to(&self, destination: Ipv6Addr) -> Option<usize> {
        self.0.iter().find(|(prefix, _)| prefix.contains(&destination)).map(|&(_, port)| port)
    }
}
