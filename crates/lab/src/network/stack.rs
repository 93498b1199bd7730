//! The devices of one end of a link, from its interface down to its port, as `ip` commands.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::TAP_FRAMES;
use super::tools::Tools;
use crate::Error;
use crate::topology::{Encapsulation, End, Family, Link, link_mac};

/// A device's depth is 0 for the interface, and grows towards the port.
#[derive(Clone, Copy)]
pub(super) struct Stack<'a> {
    pub(super) family: Family,
    /// The link's index in the topology.
    pub(super) index: usize,
    pub(super) link: &'a Link,
    pub(super) end: &'a End,
}

impl<'a> Stack<'a> {
    /// The stacks of the link's other ends.
    pub(super) fn peers(self) -> impl Iterator<Item = Stack<'a>> {
        let others = self.link.ends.iter().filter(move |end| end.node != self.end.node);
        others.map(move |end| Stack { end, ..self })
    }

    /// Makes the devices over the port. All stay down, or they would get default qdiscs.
    pub(super) fn create(self) -> Vec<String> {
        let mut commands = Vec::new();
        if !self.link.has_port() {
            return commands;
        }
        let port = self.link.encapsulation.len();
        commands.push(format!("link set {} {}", self.name(port), self.settings(port)));
        for (depth, &kind) in self.link.encapsulation.iter().enumerate().rev() {
            let lower = self.name(depth + 1);
            let id = self.index + 1;
            let endpoints = self.peers().next().map_or_else(String::new, |peer| {
                format!("local {} remote {}", self.underlay(depth), peer.underlay(depth))
            });
            let device = match kind {
                Encapsulation::Vlan => format!("link {lower} type vlan id {id}"),
                Encapsulation::Macvlan => format!("link {lower} type macvlan mode bridge"),
                Encapsulation::Bridge => "type bridge mcast_snooping 0".to_owned(),
                Encapsulation::Bond => "type bond mode active-backup".to_owned(),
                Encapsulation::Vxlan => {
                    format!("type vxlan id {id} {endpoints} dstport 4789 tos inherit dev {lower}")
                }
                Encapsulation::Gretap | Encapsulation::Gre => {
                    format!("type {kind} {endpoints} tos inherit ttl 64")
                }
                Encapsulation::Ip6tnl => {
                    let mode = if self.family == Family::Ipv4 { "ipip6" } else { "ip6ip6" };
                    format!("type ip6tnl mode {mode} {endpoints} tclass inherit encaplimit none")
                }
                _ => format!("type {kind}"),
            };
            let name = self.name(depth);
            commands.push(match kind {
                // Its session has made it.
                Encapsulation::Pppoe => format!("link set ppp{} name {name}", self.index),
                _ => format!("link add name {name} {device}"),
            });
            commands.push(format!("link set {name} {}", self.settings(depth)));
            if matches!(kind, Encapsulation::Bridge | Encapsulation::Bond) {
                commands.push(format!("link set {lower} master {name}"));
            }
        }
        commands
    }

    /// Brings the devices up, with their addresses and neighbours.
    pub(super) fn bring_up(self) -> Vec<String> {
        let mut commands = Vec::new();
        let layers = if self.link.has_port() { &self.link.encapsulation[..] } else { &[] };
        for (depth, kind) in layers.iter().enumerate().rev() {
            commands.push(format!("link set {} txqueuelen {TAP_FRAMES} up", self.name(depth + 1)));
            if kind.is_tunnel() && *kind != Encapsulation::Pppoe {
                commands.extend(self.address(depth + 1, |stack| stack.underlay(depth)));
            }
        }
        let settings = if layers.is_empty() { self.settings(0) } else { String::new() };
        commands.push(format!("link set {} {settings} txqueuelen {TAP_FRAMES} up", self.name(0)));
        commands.extend(self.address(0, |stack| {
            stack.family.link_address(stack.index, stack.end.node).to_canonical()
        }));
        commands
    }

    /// The device under an ip6tnl, which needs IPv6 in any lab.
    pub(super) fn ipv6_underlay(self) -> Option<String> {
        (self.link.encapsulation.first() == Some(&Encapsulation::Ip6tnl)).then(|| self.name(1))
    }

    /// Gives the two ends of a WireGuard link new keys, and each the other as its peer.
    pub(super) fn pair_wireguard(ends: [(Self, Tools); 2]) -> Result<(), Error> {
        let key_pair = |tools: Tools| {
            let private = tools.run("wg", &["genkey"], "")?;
            tools.run("wg", &["pubkey"], &private).map(|public| (private, public))
        };
        let keys = [key_pair(ends[0].1)?, key_pair(ends[1].1)?];
        for (own, other) in [(0, 1), (1, 0)] {
            let (stack, tools) = ends[own];
            let port = FIRST_WIREGUARD_PORT + stack.index;
            let settings = format!(
                "[Interface]\nPrivateKey = {}\nListenPort = {port}\n\
                 [Peer]\nPublicKey = {}\nAllowedIPs = ::/0, 0.0.0.0/0\nEndpoint = {}:{port}",
                keys[own].0,
                keys[other].1,
                ends[other].0.underlay(0)
            );
            tools.run("wg", &["setconf", &stack.end.interface, "/proc/self/fd/0"], &settings)?;
        }
        Ok(())
    }

    pub(super) fn mac_bytes(self, depth: usize) -> [u8; 6] {
        let mut mac = link_mac(self.index, self.end.node);
        // A macvlan may not share its lower device's address.
        mac[1] += depth as u8;
        mac
    }

    pub(super) fn mac(self, depth: usize) -> String {
        self.mac_bytes(depth).map(|byte| format!("{byte:02x}")).join(":")
    }

    pub(super) fn name(self, depth: usize) -> String {
        match self.link.encapsulation.get(depth) {
            _ if depth == 0 => self.end.interface.clone(),
            Some(kind) => format!("{}-{kind}", self.end.interface),
            None => self.link.port(self.end),
        }
    }

    fn is_ethernet(self, depth: usize) -> bool {
        self.link.encapsulation.get(depth).is_none_or(|kind| kind.is_ethernet())
    }

    /// Lower devices have room for the tunnels' headers, so every interface's MTU is the same.
    fn settings(self, depth: usize) -> String {
        let above = &self.link.encapsulation[..depth];
        let tunnels = above.iter().filter(|kind| kind.is_tunnel()).count();
        let mut settings = format!("mtu {}", MTU + TUNNEL_HEADERS * tunnels);
        if self.is_ethernet(depth) {
            settings += &format!(" address {}", self.mac(depth));
        }
        // A shaper must see single frames, or it would release them 64 KB at a time.
        if self.end.is_shaped() {
            settings += " gso_max_segs 1";
        }
        settings
    }

    /// This end's address for the tunnel at `depth`.
    fn underlay(self, depth: usize) -> IpAddr {
        if self.link.encapsulation[depth] == Encapsulation::Ip6tnl {
            let subnet = Ipv6Addr::new(0, 0, 0, 1, 0, 0, 0, 0);
            return (Family::Ipv6.link_address(self.index, self.end.node) | subnet).into();
        }
        Ipv4Addr::new(10, depth as u8, self.index as u8, self.end.node as u8 + 1).into()
    }

    fn address(self, depth: usize, address_of: impl Fn(Self) -> IpAddr) -> Vec<String> {
        let name = self.name(depth);
        let mut commands = vec![match address_of(self) {
            IpAddr::V4(address) => format!("address add {address}/24 dev {name}"),
            IpAddr::V6(address) => format!("address add {address}/64 dev {name} nodad"),
        }];
        // Neighbour discovery would delay the first packets, and could itself wait in a full queue.
        // A peer that is up already may have made an entry.
        for peer in self.peers().filter(|_| self.is_ethernet(depth)) {
            let mac = peer.mac(depth);
            commands
                .push(format!("neighbour replace {} lladdr {mac} dev {name}", address_of(peer)));
        }
        commands
    }
}

const MTU: usize = 1500;
/// More than any of the tunnels adds.
const TUNNEL_HEADERS: usize = 100;
const FIRST_WIREGUARD_PORT: usize = 51_820;
