//! Shortest paths by hop count, with ECMP among them.
//!
//! Hosts that hang from one switch share a column of the table, so it grows with the switches only.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use falcon_config::{Error, Place};
use falcon_proto::Rate;
use itertools::Itertools;

use super::{End, FlowHash, Link, Network, Port};
use crate::limits;
use crate::scenario::Model;

#[derive(Debug, Clone)]
pub(crate) struct Routes {
    /// For each node that chooses among ports: its row's start in `table`, and the seed of its hash.
    rows: Vec<(u32, u32)>,
    /// The node that each column leads to.
    columns: Vec<u16>,
    /// Offsets into `choices`.
    table: Vec<u32>,
    /// Sets of ports, each after its size. The first is empty.
    choices: Vec<u16>,
    targets: Vec<Target>,
}

/// How to reach one node.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Target {
    column: u16,
    /// Where the column ends, and the port to take there.
    last: Port,
}

/// The longest paths between hosts, each over all pairs.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Extent {
    pub(crate) rtt: u64,
    /// The bytes of an RTT at the rate of its slowest link.
    pub(crate) bdp: u64,
    pub(crate) switches: u8,
}

/// What a path adds up to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct PathCost {
    links: u16,
    rtt: u64,
    rate: Rate,
}

impl Routes {
    /// Also refuses a network in which a host cannot reach another.
    pub(crate) fn new(
        network: &Network,
        payload: u32,
        model: Model,
        place: &Place,
    ) -> Result<(Self, Extent), Error> {
        if let Some(host) = network.nodes[..network.hosts].iter().find(|host| host.ends.is_empty())
        {
            return Err(host.place.error(format!("host `{}` has no link", host.name)));
        }
        let mut routes = Self::lay_out(network, place)?;
        // Hosts with the same switch and the same link are alike, so one stands for all.
        let mut kinds = BTreeMap::<(u16, PathCost), Vec<u16>>::new();
        for host in 0..network.hosts as u16 {
            let cost = PathCost::of(network.link_at(Port { node: host, index: 0 }), payload);
            let kind = uplink(network, host).map_or((host, PathCost::NONE), |up| (up.node, cost));
            kinds.entry(kind).or_default().push(host);
        }
        let mut extent = Extent::default();
        let mut longest = 0;
        let mut cut_off = None;
        let is_up = vec![true; network.links.len()];
        routes.fill(network, &is_up, (payload, model), |column, costs| {
            let here =
                kinds.range((column, PathCost::MIN)..).take_while(|(kind, _)| kind.0 == column);
            for ((to, receivers), (from, senders)) in here.cartesian_product(&kinds) {
                match costs[usize::from(from.0)] {
                    _ if from == to && receivers.len() == 1 => {}
                    Some(between) => {
                        let PathCost { links, rtt, rate } = from.1.then(between).then(to.1);
                        extent.rtt = extent.rtt.max(rtt);
                        extent.bdp = extent.bdp.max(rate.bytes_in(Duration::from_nanos(rtt)));
                        longest = longest.max(links - 1);
                    }
                    None if cut_off.is_none() => {
                        // The smaller side is the one that is cut off.
                        let reached =
                            kinds.iter().filter(|kind| costs[usize::from(kind.0.0)].is_some());
                        let hosts: usize = reached.map(|(_, hosts)| hosts.len()).sum();
                        let [a, b] = [senders[0], receivers[0]];
                        cut_off = Some(if 2 * hosts >= network.hosts { [a, b] } else { [b, a] });
                    }
                    None => {}
                }
            }
        });
        if let Some([host, other]) = cut_off {
            let [from, to] = [host, other].map(|node| &network.node(node).name);
            let fault = format!("host `{from}` is disconnected: it has no path to `{to}`");
            return Err(network.link_at(Port { node: host, index: 0 }).place.error(fault));
        }
        if longest > limits::PATH_SWITCHES.into() {
            let limit = limits::PATH_SWITCHES;
            return Err(
                place.error(format!("a path crosses {longest} switches, but the limit is {limit}"))
            );
        }
        extent.switches = longest as u8;
        Ok((routes, extent))
    }

    /// Routes anew, over the links that are up.
    pub(crate) fn avoid_failures(&mut self, network: &Network, is_up: &[bool]) {
        self.fill(network, is_up, (0, Model::Hpcc), |_, _| {});
    }

    /// Gives every node other ECMP choices.
    pub(crate) fn salt(&mut self, salt: u32) {
        self.rows.iter_mut().for_each(|(_, seed)| *seed ^= salt);
    }

    /// Of a host; or of a FALCON switch, if some switch lacks FALCON.
    pub(crate) fn target(&self, node: u16) -> Target {
        self.targets[usize::from(node)]
    }

    /// The port by which a flow leaves `node`, or `None` if no path is left.
    #[inline]
    pub(crate) fn next(&self, node: u16, target: Target, hash: &FlowHash) -> Option<u16> {
        if node == target.last.node {
            return Some(target.last.index);
        }
        let (row, seed) = self.rows[usize::from(node)];
        if row == NO_ROW {
            return Some(0);
        }
        let set = self.table[row as usize + usize::from(target.column)] as usize;
        let pick = match u32::from(self.choices[set]) {
            0 => return None,
            1 => 0,
            count => hash.at(seed) % count,
        };
        Some(self.choices[set + 1 + pick as usize])
    }

    fn lay_out(network: &Network, place: &Place) -> Result<Self, Error> {
        // A reply crosses a plain router by an ordinary route to the next FALCON node.
        let has_plain = network.nodes[network.hosts..].iter().any(|switch| !switch.has_falcon);
        let mut columns = Vec::new();
        let mut column_of = HashMap::new();
        let mut targets = Vec::new();
        for (id, node) in (0..).zip(&network.nodes) {
            let last = uplink(network, id);
            let end = last.map_or(id, |port| port.node);
            let mut column = 0;
            if network.is_host(id) || (has_plain && node.has_falcon) {
                column = *column_of.entry(end).or_insert_with(|| {
                    columns.push(end);
                    columns.len() as u16 - 1
                });
            }
            targets
                .push(Target { column, last: last.unwrap_or(Port { node: u16::MAX, index: 0 }) });
        }
        let choosers = (0..network.nodes.len() as u16).filter(|&id| uplink(network, id).is_none());
        let entries = choosers.clone().count() * columns.len();
        if entries as u64 > limits::ROUTES {
            let limit = limits::ROUTES;
            return Err(
                place.error(format!("this needs {entries} routes, but the limit is {limit}"))
            );
        }
        let mut rows: Vec<_> = network.nodes.iter().map(|node| (NO_ROW, node.number)).collect();
        for (row, id) in choosers.enumerate() {
            rows[usize::from(id)].0 = (row * columns.len()) as u32;
        }
        Ok(Self { rows, columns, table: vec![0; entries], choices: Vec::new(), targets })
    }

    /// Searches outwards from each column's node, and shows `visit` the cost from every node to it.
    fn fill(
        &mut self,
        network: &Network,
        is_up: &[bool],
        (payload, model): (u32, Model),
        mut visit: impl FnMut(u16, &[Option<PathCost>]),
    ) {
        // The highest-numbered neighbour comes first, as in the HPCC simulator.
        let neighbours = |node: &super::Node| {
            let is_usable = |end: &End| {
                is_up[end.link as usize] && self.rows[usize::from(end.peer.node)].0 != NO_ROW
            };
            let cost = |end: &End| PathCost::of(&network.links[end.link as usize], payload);
            let usable = node.ends.iter().zip(0..).filter(|(end, _)| is_usable(end));
            let mut ends: Vec<_> =
                usable.map(|(end, port)| (end.peer.node, port, cost(end))).collect();
            ends.sort_by_key(|&(peer, ..)| Reverse(network.node(peer).number));
            ends
        };
        let neighbours: Vec<Vec<(u16, u16, PathCost)>> =
            network.nodes.iter().map(neighbours).collect();
        let mut known = HashMap::from([(Vec::new(), 0)]);
        let mut costs = vec![None; network.nodes.len()];
        let mut reached = Vec::new();
        let mut set = Vec::new();
        self.choices = vec![0];
        self.table.fill(0);
        for (column, &end) in self.columns.iter().enumerate() {
            reached.drain(..).for_each(|node: u16| costs[usize::from(node)] = None);
            costs[usize::from(end)] = Some(PathCost::NONE);
            reached.push(end);
            let forwards = |node: u16| node == end || !network.is_host(node);
            let mut done = 0;
            let mut previous = 0;
            while let Some(&node) = reached.get(done) {
                let here = costs[usize::from(node)].unwrap_or(PathCost::NONE);
                done += 1;
                set.clear();
                for &(peer, port, step) in &neighbours[usize::from(node)] {
                    match &mut costs[usize::from(peer)] {
                        Some(cost) if cost.links < here.links && forwards(peer) => set.push(port),
                        unreached @ None if forwards(node) => {
                            *unreached = Some(here.then(step));
                            reached.push(peer);
                        }
                        // The HPCC simulator goes by the first path that it finds.
                        Some(cost)
                            if cost.links > here.links
                                && forwards(node)
                                && model == Model::Exact =>
                        {
                            let other = here.then(step);
                            (cost.rtt, cost.rate) =
                                (cost.rtt.max(other.rtt), cost.rate.max(other.rate));
                        }
                        _ => {}
                    }
                }
                if self.choices[previous + 1..][..self.choices[previous].into()] != set {
                    previous = *known.entry(set.clone()).or_insert_with(|| {
                        let at = self.choices.len();
                        self.choices.push(set.len() as u16);
                        self.choices.extend(&set);
                        at
                    });
                }
                self.table[self.rows[usize::from(node)].0 as usize + column] = previous as u32;
            }
            visit(end, &costs);
        }
    }
}

/// The switch's port that leads to a host, if that is the host's only link.
fn uplink(network: &Network, node: u16) -> Option<Port> {
    match network.node(node).ends[..] {
        [only] if network.is_host(node) && !network.is_host(only.peer.node) => Some(only.peer),
        _ => None,
    }
}

impl PathCost {
    const NONE: Self = Self { links: 0, rtt: 0, rate: Rate::MAX };
    const MIN: Self = Self { rate: Rate::ZERO, ..Self::NONE };

    fn of(link: &Link, payload: u32) -> Self {
        Self { links: 1, rtt: link.base_rtt(payload), rate: link.rate }
    }

    fn then(self, other: Self) -> Self {
        Self {
            links: self.links + other.links,
            rtt: self.rtt + other.rtt,
            rate: self.rate.min(other.rate),
        }
    }
}

impl Link {
    /// Its part of a base RTT: its delay in both directions, and one payload's serialization.
    pub(crate) fn base_rtt(&self, payload: u32) -> u64 {
        2 * self.delay + u64::from(payload) * 8_000_000_000 / self.rate.bps()
    }
}

const NO_ROW: u32 = u32::MAX;
