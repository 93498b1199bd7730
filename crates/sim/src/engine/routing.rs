//! The forwarding tables, and the ECMP path that they give each flow.

use falcon_switch::Ect;

use super::packet::{Body, Kind, Route};
use crate::network::{FlowHash, Link, Network, Routes, Target};
use crate::scenario::Model;
use crate::{Port, Scenario};

pub(super) struct Routing<'a> {
    network: &'a Network,
    tables: Routes,
    /// The bits that a [`Route`] spends on each port.
    pub(super) route_width: u32,
    /// Whether no link ever fails, so that packets can carry their routes.
    is_static: bool,
    sprays: bool,
    /// For each link, the failures of it that routing knows of.
    known_failures: Vec<u32>,
    /// By flow.
    identities: Vec<Identity>,
    /// If another engine has the switches, the flows that it has not been told of.
    new_flows: Option<Vec<usize>>,
}

/// What switches know of a flow.
#[derive(Debug, Clone, Copy)]
pub(super) struct Identity {
    /// The forward direction, then the reverse.
    headers: [Header; 2],
    pub(super) number: u64,
    pub(super) ect: Ect,
}

/// What routing needs of one direction of a flow.
#[derive(Debug, Clone, Copy)]
pub(super) struct Header {
    target: Target,
    hash: FlowHash,
}

impl<'a> Routing<'a> {
    pub(super) fn new(scenario: &'a Scenario, salt: u32, keeps_new_flows: bool) -> Self {
        let mut tables = scenario.routes.clone();
        if scenario.model == Model::Exact {
            tables.salt(salt);
        }
        let max_ports = scenario.switches.iter().map(|switch| switch.ports.len()).max();
        Self {
            network: &scenario.network,
            tables,
            route_width: max_ports.unwrap_or(1).max(1).ilog2() + 1,
            is_static: scenario.failures.is_empty(),
            sprays: scenario.transport.path_choice.sprays(),
            known_failures: vec![0; scenario.network.links.len()],
            identities: Vec::new(),
            new_flows: keeps_new_flows.then(Vec::new),
        }
    }

    /// Gives the flow's forward and reverse headers.
    pub(super) fn add_flow(
        &mut self,
        id: usize,
        hosts: [u16; 2],
        ports: [u16; 2],
        number: u64,
        ect: Ect,
    ) -> [Header; 2] {
        let header = |hosts: [u16; 2], ports| Header {
            target: self.tables.target(hosts[1]),
            hash: FlowHash::new(hosts.map(|node| self.network.node(node).number), ports),
        };
        let headers = [header(hosts, ports), header([hosts[1], hosts[0]], [ports[1], ports[0]])];
        self.set_flow(id, Identity { headers, number, ect });
        self.new_flows.iter_mut().for_each(|new| new.push(id));
        headers
    }

    pub(super) fn set_flow(&mut self, id: usize, identity: Identity) {
        self.identities.resize(self.identities.len().max(id + 1), identity);
        self.identities[id] = identity;
    }

    pub(super) fn take_new_flows(&mut self) -> impl Iterator<Item = (usize, Identity)> {
        self.new_flows.iter_mut().flat_map(|new| new.drain(..)).map(|id| (id, self.identities[id]))
    }

    pub(super) fn identity(&self, id: usize) -> &Identity {
        &self.identities[id]
    }

    /// Whether data and acknowledgments need no table on a path of so many switches.
    pub(super) fn carries_routes(&self, switches: u8) -> bool {
        self.is_static && !self.sprays && u32::from(switches) <= u32::BITS / self.route_width
    }

    /// A flow's forward direction under a flow label.
    #[inline]
    pub(super) fn forward(&self, id: usize, label: u32) -> Header {
        let header = self.identities[id].headers[0];
        Header { hash: header.hash.labelled(label), ..header }
    }

    /// The reverse path does not depend on the flow label.
    #[inline]
    pub(super) fn reverse(&self, id: usize) -> Header {
        self.identities[id].headers[1]
    }

    /// The same hash, towards another node.
    pub(super) fn towards(&self, node: u16, header: Header) -> Header {
        Header { target: self.tables.target(node), ..header }
    }

    #[inline]
    pub(super) fn egress(&self, node: u16, header: Header) -> Option<u16> {
        self.tables.next(node, header.target, &header.hash)
    }

    /// The port that the tables give a packet's own flow at `node`.
    #[inline]
    pub(super) fn look_up(&self, node: u16, kind: Kind, body: &Body) -> Option<u16> {
        let header = match kind {
            // An acknowledgment has its data's label, which counts only for a sprayed flow.
            Kind::Ack | Kind::Nack if self.sprays => {
                let header = self.reverse(body.flow);
                Header { hash: header.hash.labelled(body.attachment), ..header }
            }
            _ if kind.is_reverse() => self.reverse(body.flow),
            Kind::Probe => self.forward(body.flow, body.sequence),
            _ => self.forward(body.flow, body.attachment),
        };
        self.egress(node, header)
    }

    /// The ports by which packets leave a host and each switch, as routes now stand.
    pub(super) fn path(&self, from: u16, header: Header) -> impl Iterator<Item = (Port, &Link)> {
        let network = self.network;
        let leave = move |node| Some(Port { node, index: self.egress(node, header)? });
        let onward = move |&port: &Port| {
            Some(network.end(port).peer.node).filter(|&node| !network.is_host(node)).and_then(leave)
        };
        std::iter::successors(leave(from), onward).map(|port| (port, network.link_at(port)))
    }

    /// Empty where routes may change.
    pub(super) fn route(&self, from: u16, header: Header) -> Route {
        let at_switches = self.path(from, header).skip(1).map(|(port, _)| port.index);
        Route::new(at_switches.take_while(|_| self.is_static), self.route_width)
    }

    pub(super) fn note_failure(&mut self, port: Port, is_down: bool) {
        let known = &mut self.known_failures[self.network.end(port).link as usize];
        *known = if is_down { *known + 1 } else { *known - 1 };
        let is_up: Vec<_> = self.known_failures.iter().map(|&failures| failures == 0).collect();
        self.tables.avoid_failures(self.network, &is_up);
    }
}
