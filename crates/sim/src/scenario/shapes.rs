//! The topologies that a scenario can name. Hosts are `h0`, `h1` and so on in all of them.

use falcon_config::{Error, Span};
use falcon_proto::Rate;
use falcon_switch::config::FlowControl;
use serde::Deserialize;
use smart_default::SmartDefault;

use crate::network::{Link, Network};

/// From 1 to a million, so that no product of three overflows. It is 1 by default.
#[derive(Debug, Clone, Copy, SmartDefault, Deserialize)]
#[serde(try_from = "i64")]
pub(super) struct Count(#[default(1)] pub(super) u64);

impl TryFrom<i64> for Count {
    type Error = String;

    fn try_from(count: i64) -> Result<Self, String> {
        match count {
            1..=1_000_000 => Ok(Self(count as u64)),
            _ => Err(format!("{count} is past the limits of a count, 1 to 1000000")),
        }
    }
}

/// Three tiers. `k` alone gives the classic tree of k³/4 hosts, and the others change its parts.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct FatTree {
    k: Count,
    pods: Option<Count>,
    hosts_per_edge: Option<Count>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct LeafSpine {
    leaves: Count,
    spines: Count,
    hosts_per_leaf: Count,
    #[serde(default)]
    parallel_links: Count,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Dumbbell {
    hosts_per_side: Count,
    delay: Option<Span>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ParkingLot {
    switches: Count,
    hosts_per_switch: Count,
}

/// Two leaf-spine data centres, each with a gateway on all its spines.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct TwoSites {
    leaves: Count,
    spines: Count,
    hosts_per_leaf: Count,
    wan_delay: Span,
    wan_rate: Option<falcon_config::Rate>,
    #[serde(default)]
    wan_links: Count,
    wan_flow_control: Option<FlowControl>,
}

/// Servers of several GPUs. Each GPU is a host, with one link to its server's own switch and one to the leaf
/// of its rail, which joins the GPUs at the same place in other servers.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Rails {
    servers: Count,
    gpus_per_server: Count,
    spines: Count,
    servers_per_leaf: Option<Count>,
    scale_up_rate: falcon_config::Rate,
    scale_up_delay: Option<Span>,
}

/// Lays a shape out, with one kind of link to hosts and another between switches.
pub(super) struct Builder {
    pub(super) network: Network,
    pub(super) access: Link,
    pub(super) fabric: Link,
}

impl Builder {
    /// The smallest classic fat tree that has this many hosts.
    pub(super) fn fat_tree_for(self, hosts: u64) -> Result<Network, Error> {
        let k = (2..).step_by(2).find(|k| k * k * k / 4 >= hosts).unwrap_or(2);
        self.fat_tree(&FatTree { k: Count(k), pods: None, hosts_per_edge: None })
    }

    pub(super) fn fat_tree(mut self, tree: &FatTree) -> Result<Network, Error> {
        if tree.k.0 % 2 == 1 {
            return Err(self.access.place.error("a fat tree's `k` must be even"));
        }
        let half = tree.k.0 / 2;
        let edges = tree.pods.unwrap_or(tree.k).0 * half;
        let hosts = edges * tree.hosts_per_edge.map_or(half, |count| count.0);
        self.start([hosts, 2 * edges + half * half, hosts + 2 * edges * half])?;
        let edge = self.nodes("edge", edges)?;
        let agg = self.nodes("agg", edges)?;
        let cores = self.nodes("core", half * half)?;
        self.attach_hosts(&edge)?;
        let half = half as usize;
        for (edges, aggs) in edge.chunks(half).zip(agg.chunks(half)) {
            self.mesh(edges, aggs, 1)?;
        }
        for (agg, cores) in agg.iter().zip(cores.chunks(half).cycle()) {
            self.mesh(&[*agg], cores, 1)?;
        }
        Ok(self.network)
    }

    pub(super) fn leaf_spine(mut self, shape: &LeafSpine) -> Result<Network, Error> {
        let leaves = shape.leaves.0;
        let spines = shape.spines.0;
        let parallel = shape.parallel_links.0;
        let hosts = leaves * shape.hosts_per_leaf.0;
        self.start([hosts, leaves + spines, hosts + leaves * spines * parallel])?;
        let leaves = self.nodes("leaf", leaves)?;
        let spines = self.nodes("spine", spines)?;
        self.attach_hosts(&leaves)?;
        self.mesh(&leaves, &spines, parallel)?;
        Ok(self.network)
    }

    pub(super) fn dumbbell(mut self, shape: &Dumbbell) -> Result<Network, Error> {
        self.fabric.delay = shape.delay.map_or(self.fabric.delay, Span::nanos);
        self.parking_lot(&ParkingLot { switches: Count(2), hosts_per_switch: shape.hosts_per_side })
    }

    pub(super) fn parking_lot(mut self, shape: &ParkingLot) -> Result<Network, Error> {
        let hosts = shape.switches.0 * shape.hosts_per_switch.0;
        self.start([hosts, shape.switches.0, hosts + shape.switches.0 - 1])?;
        let line = self.nodes("s", shape.switches.0)?;
        self.attach_hosts(&line)?;
        line.windows(2).try_for_each(|pair| self.mesh(&pair[..1], &pair[1..], 1))?;
        Ok(self.network)
    }

    pub(super) fn two_sites(mut self, shape: &TwoSites) -> Result<Network, Error> {
        let leaves = shape.leaves.0;
        let spines = shape.spines.0;
        let hosts = 2 * leaves * shape.hosts_per_leaf.0;
        let links = hosts + 2 * (leaves + 1) * spines + shape.wan_links.0;
        self.start([hosts, 2 * (leaves + spines + 1), links])?;
        let leaf = self.nodes("leaf", 2 * leaves)?;
        let spine = self.nodes("spine", 2 * spines)?;
        let gateways = self.nodes("gateway", 2)?;
        self.attach_hosts(&leaf)?;
        let sites = leaf.chunks(leaves as usize).zip(spine.chunks(spines as usize));
        for ((leaves, spines), gateway) in sites.zip(gateways.chunks(1)) {
            self.mesh(leaves, spines, 1)?;
            self.mesh(spines, gateway, 1)?;
        }
        self.fabric.rate = shape.wan_rate.map_or(self.fabric.rate, |rate| Rate::from_bps(rate.0));
        self.fabric.delay = shape.wan_delay.nanos();
        self.fabric.flow_control = shape.wan_flow_control;
        self.mesh(&gateways[..1], &gateways[1..], shape.wan_links.0)?;
        Ok(self.network)
    }

    pub(super) fn rails(mut self, shape: &Rails) -> Result<Network, Error> {
        let (servers, gpus, spines) = (shape.servers.0, shape.gpus_per_server.0, shape.spines.0);
        let per_leaf = shape.servers_per_leaf.unwrap_or(shape.servers).0;
        let (hosts, leaves) = (servers * gpus, servers.div_ceil(per_leaf) * gpus);
        self.start([hosts, leaves + spines + servers, 2 * hosts + leaves * spines])?;
        let leaves = self.nodes("leaf", leaves)?;
        let spines = self.nodes("spine", spines)?;
        let within_servers = self.nodes("server", servers)?;
        let mut scale_up = Link { is_scale_up: true, ..self.access.clone() };
        scale_up.rate = Rate::from_bps(shape.scale_up_rate.0);
        scale_up.delay = shape.scale_up_delay.map_or(scale_up.delay, Span::nanos);
        for host in 0..hosts {
            let (server, rail) = (host / gpus, host % gpus);
            let leaf = leaves[(server / per_leaf * gpus + rail) as usize];
            self.network.add_link([host as u16, leaf], self.access.clone())?;
            self.network
                .add_link([host as u16, within_servers[server as usize]], scale_up.clone())?;
        }
        self.mesh(&leaves, &spines, 1)?;
        Ok(self.network)
    }

    /// Checks the counts of hosts, switches and links, and adds the hosts.
    fn start(&mut self, size: [u64; 3]) -> Result<(), Error> {
        Network::check_size(size, &self.access.place)?;
        self.nodes("h", size[0]).map(drop)
    }

    fn nodes(&mut self, prefix: &str, count: u64) -> Result<Vec<u16>, Error> {
        let add =
            |n| self.network.add_node(format!("{prefix}{n}"), prefix == "h", &self.access.place);
        (0..count).map(add).collect()
    }

    /// Shares the hosts out evenly, in order.
    fn attach_hosts(&mut self, switches: &[u16]) -> Result<(), Error> {
        let each = self.network.hosts / switches.len();
        (0..self.network.hosts).try_for_each(|host| {
            self.network.add_link([host as u16, switches[host / each]], self.access.clone())
        })
    }

    fn mesh(&mut self, lower: &[u16], upper: &[u16], parallel: u64) -> Result<(), Error> {
        for (&a, &b) in lower.iter().flat_map(|a| upper.iter().map(move |b| (a, b))) {
            (0..parallel).try_for_each(|_| self.network.add_link([a, b], self.fabric.clone()))?;
        }
        Ok(())
    }
}
