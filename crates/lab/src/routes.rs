//! Least-cost routes. Costs are per direction, so the reverse path can differ from the forward
//! path.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use falcon_wire::Block;
use ipnet::Ipv6Net;

use crate::topology::{Family, Kind, Topology};

/// A step towards a destination.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct NextHop {
    pub(crate) link: usize,
    pub(crate) node: usize,
}

/// Each prefix in the lab, with each node's best next hops towards it.
pub(crate) type Routes = BTreeMap<Ipv6Net, Vec<Vec<NextHop>>>;

/// The prefixes are the nodes' addresses, the links, and the FALCON nodes' locators.
pub(crate) fn all(topology: &Topology) -> Routes {
    let mut targets: BTreeMap<Ipv6Net, Vec<usize>> = BTreeMap::new();
    for (index, node) in topology.nodes.iter().enumerate() {
        targets.insert(topology.family.node_address(index).into(), vec![index]);
        if topology.family == Family::Ipv6 && matches!(node.kind, Kind::Falcon | Kind::Switch) {
            let locator = Ipv6Net::new_assert(Block::DEFAULT.locator(node.id), Block::LOCATOR_LEN);
            targets.entry(locator).or_default().push(index);
        }
    }
    let mut routes: BTreeMap<_, _> =
        targets.into_iter().map(|(prefix, nodes)| (prefix, towards(topology, &nodes))).collect();
    for (index, link) in topology.links.iter().enumerate() {
        let routers: Vec<_> =
            link.ends.iter().map(|end| end.node).filter(|&node| forwards(topology, node)).collect();
        let mut next_hops = towards(topology, &routers);
        link.ends.iter().for_each(|end| next_hops[end.node].clear());
        routes.insert(topology.family.link_prefix(index), next_hops);
    }
    routes
}

/// Some node, and another that it cannot reach.
pub(crate) fn unreachable_pair(topology: &Topology) -> Option<[usize; 2]> {
    (0..topology.nodes.len()).find_map(|to| {
        let next_hops = towards(topology, &[to]);
        let from = (0..next_hops.len()).find(|&from| from != to && next_hops[from].is_empty())?;
        Some([from, to])
    })
}

/// Dijkstra's algorithm, outward from the destination. Equal routes come in the order found.
fn towards(topology: &Topology, targets: &[usize]) -> Vec<Vec<NextHop>> {
    let mut costs = vec![u64::MAX; topology.nodes.len()];
    let mut next_hops = vec![Vec::new(); topology.nodes.len()];
    let mut frontier: BinaryHeap<_> = targets.iter().map(|&node| Reverse((0, node))).collect();
    targets.iter().for_each(|&node| costs[node] = 0);
    while let Some(Reverse((cost, node))) = frontier.pop() {
        if cost > costs[node] || (cost > 0 && !forwards(topology, node)) {
            continue;
        }
        for (link, _) in topology.ends_of(node) {
            for end in &topology.links[link].ends {
                let cost = cost + u64::from(end.cost);
                if cost < costs[end.node] {
                    costs[end.node] = cost;
                    next_hops[end.node].clear();
                    frontier.push(Reverse((cost, end.node)));
                }
                if cost == costs[end.node] {
                    next_hops[end.node].push(NextHop { link, node });
                }
            }
        }
    }
    next_hops
}

fn forwards(topology: &Topology, node: usize) -> bool {
    topology.nodes[node].kind != Kind::Host
}
