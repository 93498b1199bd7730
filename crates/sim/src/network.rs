//! Hosts, switches and the links between them.

mod hash;
mod routes;

use std::collections::HashMap;
use std::net::Ipv6Addr;

use falcon_config::{Error, Place, suggest};
use falcon_proto::Rate;
use falcon_switch::config::{FlowControl, MAX_PORTS};
use falcon_wire::path_record::Hop;
use falcon_wire::{InterfaceId, NodeId};

pub(crate) use self::hash::{FlowHash, address};
pub(crate) use self::routes::{Extent, Routes, Target};
use crate::limits;

/// One end of a link.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct Port {
    /// Hosts count from 0 in the scenario's order, and switches follow. It is a switch's FALCON id.
    pub node: u16,
    /// From 0, in the order of the node's links. Its interface id is one more.
    pub index: u16,
}

impl Port {
    /// The port of a hop's Forward Queue.
    pub fn egress_of(hop: &falcon_proto::HopReport) -> Self {
        Self { node: hop.hop.node.0, index: hop.hop.egress.0.wrapping_sub(1) }
    }

    /// The hop that has this port as its egress.
    pub(crate) fn hop(self, distance: u8, ingress: Option<u16>) -> Hop {
        let ingress = ingress.map_or(InterfaceId::UNKNOWN, |index| InterfaceId(index + 1));
        Hop { distance, node: NodeId(self.node), ingress, egress: InterfaceId(self.index + 1) }
    }
}

/// Host *n* is `fd00:fa1c::1:n`.
pub(crate) fn host_address(host: u16) -> Ipv6Addr {
    Ipv6Addr::new(0xfd00, 0xfa1c, 0, 0, 0, 0, 1, host)
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Network {
    /// Hosts first.
    pub(crate) nodes: Vec<Node>,
    pub(crate) hosts: usize,
    pub(crate) links: Vec<Link>,
    by_name: HashMap<String, u16>,
}

#[derive(Debug, Clone)]
pub(crate) struct Node {
    pub(crate) name: String,
    /// What a topology file calls it, which seeds its hash and makes its address.
    pub(crate) number: u32,
    pub(crate) has_falcon: bool,
    pub(crate) ends: Vec<End>,
    pub(crate) place: Place,
}

/// A node's view of one of its links.
#[derive(Debug, Clone, Copy)]
pub(crate) struct End {
    pub(crate) link: u32,
    pub(crate) peer: Port,
}

/// `None` leaves a setting to the scenario's switches.
#[derive(Debug, Clone)]
pub(crate) struct Link {
    pub(crate) rate: Rate,
    pub(crate) delay: u64,
    pub(crate) loss: f64,
    pub(crate) flow_control: Option<FlowControl>,
    pub(crate) headroom: Option<u64>,
    pub(crate) limit: Option<u64>,
    /// Whether it stays within a server, and so is no part of a host's rate.
    pub(crate) is_scale_up: bool,
    pub(crate) place: Place,
}

impl Link {
    pub(crate) fn new(rate: Rate, delay: u64, place: Place) -> Self {
        Self {
            rate,
            delay,
            loss: 0.0,
            flow_control: None,
            headroom: None,
            limit: None,
            is_scale_up: false,
            place,
        }
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        let broken = if self.rate < limits::MIN_RATE {
            "a link's rate must be at least 64 kb/s"
        } else if self.delay > limits::DELAY_NS {
            "a link's delay must be at most 10 s"
        } else if !(0.0..1.0).contains(&self.loss) {
            "a link's chance of loss must be from 0 to under 1"
        } else {
            return Ok(());
        };
        Err(self.place.error(broken))
    }
}

impl Network {
    /// Refuses counts of hosts, switches and links past the limits, before they are built.
    pub(crate) fn check_size(counts: [u64; 3], place: &Place) -> Result<(), Error> {
        let limits =
            [("hosts", limits::HOSTS), ("switches", limits::SWITCHES), ("links", limits::LINKS)];
        for (count, (what, limit)) in counts.into_iter().zip(limits) {
            if count > limit {
                return Err(
                    place.error(format!("this makes {count} {what}, but the limit is {limit}"))
                );
            }
        }
        Ok(())
    }

    /// All hosts are added before the first switch.
    pub(crate) fn add_node(
        &mut self,
        name: String,
        is_host: bool,
        place: &Place,
    ) -> Result<u16, Error> {
        let hosts = self.hosts + usize::from(is_host);
        Self::check_size([hosts as u64, (self.nodes.len() + 1 - hosts) as u64, 0], place)?;
        let id = self.nodes.len() as u16;
        if self.by_name.insert(name.clone(), id).is_some() {
            return Err(place.error(format!("there are two nodes named `{name}`")));
        }
        let ends = Vec::new();
        let place = place.clone();
        self.nodes.push(Node { name, number: id.into(), has_falcon: !is_host, ends, place });
        self.hosts = hosts;
        Ok(id)
    }

    pub(crate) fn add_link(&mut self, [a, b]: [u16; 2], link: Link) -> Result<(), Error> {
        link.check()?;
        Self::check_size([0, 0, self.links.len() as u64 + 1], &link.place)?;
        if a == b {
            return Err(link.place.error(format!("this links `{}` to itself", self.node(a).name)));
        }
        if let Some(full) = [a, b].into_iter().find(|&end| self.node(end).ends.len() == MAX_PORTS) {
            let name = &self.node(full).name;
            return Err(link.place.error(format!("`{name}` has more than {MAX_PORTS} links")));
        }
        let [a, b] = [a, b].map(|node| Port { node, index: self.node(node).ends.len() as u16 });
        for (here, peer) in [(a, b), (b, a)] {
            let end = End { link: self.links.len() as u32, peer };
            self.nodes[usize::from(here.node)].ends.push(end);
        }
        self.links.push(link);
        Ok(())
    }

    pub(crate) fn node(&self, id: u16) -> &Node {
        &self.nodes[usize::from(id)]
    }

    pub(crate) fn is_host(&self, id: u16) -> bool {
        usize::from(id) < self.hosts
    }

    /// Every port, by node and then by index.
    pub(crate) fn ports(&self) -> impl Iterator<Item = Port> {
        (0..self.nodes.len() as u16).flat_map(|node| self.ports_of(node))
    }

    pub(crate) fn ports_of(&self, node: u16) -> impl Iterator<Item = Port> {
        (0..self.node(node).ends.len() as u16).map(move |index| Port { node, index })
    }

    pub(crate) fn end(&self, port: Port) -> End {
        self.node(port.node).ends[usize::from(port.index)]
    }

    pub(crate) fn link_at(&self, port: Port) -> &Link {
        &self.links[self.end(port).link as usize]
    }

    /// The rate of the first host's first link, by which defaults scale.
    pub(crate) fn host_rate(&self) -> Rate {
        self.link_at(Port::default()).rate
    }

    /// Of all its links to the network together.
    pub(crate) fn rate_of(&self, host: u16) -> Rate {
        let links = self.ports_of(host).map(|port| self.link_at(port));
        links.filter(|link| !link.is_scale_up).map(|link| link.rate).sum()
    }

    pub(crate) fn find(&self, name: &str) -> Result<u16, String> {
        self.by_name.get(name.trim()).copied().ok_or_else(|| {
            let names = self.nodes.iter().map(|node| node.name.as_str());
            let [first, last] = [0, self.nodes.len() - 1].map(|id| &self.nodes[id].name);
            let all = format!("the names run from `{first}` to `{last}`");
            format!("there is no node `{}`; {}", name.escape_debug(), suggest(name, names, all))
        })
    }

    /// One node, or all from one to another as in `h0..h15`.
    pub(crate) fn find_range(&self, text: &str) -> Result<std::ops::RangeInclusive<u16>, String> {
        let (first, last) = text.split_once("..").unwrap_or((text, text));
        let range = self.find(first)?..=self.find(last)?;
        if range.is_empty() { Err(format!("`{text}` runs backwards")) } else { Ok(range) }
    }

    /// The ports of `from` that lead to `to`.
    pub(crate) fn ports_between(&self, from: u16, to: u16) -> impl Iterator<Item = Port> {
        self.ports_of(from).filter(move |&port| self.end(port).peer.node == to)
    }

    /// `a:b` is the port of `a` that leads to `b`, and `a:b:2` the second of several.
    pub(crate) fn find_port(&self, text: &str) -> Result<Port, String> {
        let (from, to, nth) = match text.split(':').collect::<Vec<_>>()[..] {
            [from, to] => (from, to, Some(1)),
            [from, to, nth] => (from, to, nth.trim().parse::<usize>().ok().filter(|&nth| nth > 0)),
            _ => ("", "", None),
        };
        let fix = "write `FROM:TO`, or `FROM:TO:2` for the second of several";
        let nth = nth.ok_or_else(|| format!("`{}` is not a link: {fix}", text.escape_debug()))?;
        let ports: Vec<_> = self.ports_between(self.find(from)?, self.find(to)?).collect();
        ports.get(nth - 1).copied().ok_or_else(|| match ports.len() {
            0 => format!("there is no link between `{from}` and `{to}`"),
            count => {
                format!("there is no link {nth} between `{from}` and `{to}`, which have {count}")
            }
        })
    }

    pub(crate) fn port_name(&self, port: Port) -> String {
        let to = self.end(port).peer.node;
        let name = format!("{}:{}", self.node(port.node).name, self.node(to).name);
        match self.ports_between(port.node, to).position(|other| other == port) {
            Some(earlier @ 1..) => format!("{name}:{}", earlier + 1),
            _ => name,
        }
    }
}
