//! What each of the machine's interfaces is to the node, given the few that its settings name.

use std::collections::{BTreeMap, HashMap};

use falcon_linux::dataplane::{Interface, Role};
use falcon_linux::netlink::{Link, Netlink, Qdisc};
use falcon_linux::queues::Settings;

use crate::Error;

/// An interface, and what the node should do with it now.
#[derive(Debug, Clone)]
pub(crate) struct Assigned {
    pub(crate) link: Link,
    pub(crate) role: Role,
    pub(crate) settings: Settings,
    /// Whether the settings name it, or its bond.
    pub(crate) is_named: bool,
    /// Whether other interfaces are its ports.
    has_ports: bool,
}

impl Assigned {
    /// Finds its queues among `qdiscs`.
    pub(crate) fn survey(
        &self,
        netlink: &mut Netlink,
        qdiscs: &[Qdisc],
    ) -> Result<Interface, Error> {
        let link = self.link.clone();
        let mut interface = Interface::survey(netlink, link, self.role, qdiscs, &self.settings)?;
        interface.is_stacked |= self.has_ports;
        Ok(interface)
    }
}

/// Whether served traffic takes a tunnel, which any other interface may carry.
pub(crate) fn has_tunnels(all: &BTreeMap<u32, Assigned>) -> bool {
    all.values().any(|assigned| {
        matches!(assigned.role, Role::Served | Role::Port | Role::Parent)
            && assigned.link.is_tunnel()
    })
}

/// By ifindex. A bond is served by its members (F28), unless it has one of `qdiscs`, which
/// their readings would miss. A member that is named itself keeps its own settings.
pub(crate) fn assign(
    netlink: &mut Netlink,
    named: &[(String, Settings)],
    boundary: &[Link],
    qdiscs: &[Qdisc],
) -> Result<BTreeMap<u32, Assigned>, Error> {
    let threshold = named.first().map(|(_, settings)| settings.threshold).unwrap_or_default();
    let unnamed = Settings { threshold, ..Settings::default() };
    let links: Vec<_> = netlink.links()?.into_iter().filter(|link| !link.is_loopback).collect();
    let mut ports: HashMap<u32, Vec<u32>> = HashMap::new();
    for link in &links {
        if let Some(master) = link.master {
            ports.entry(master).or_default().push(link.index);
        }
    }
    let mut all = BTreeMap::new();
    for link in links {
        let role = match &*link.kind {
            "ifb" => Role::Ifb,
            "bond" | "bridge" | "team" | "vrf" => Role::Passage,
            _ => Role::Outside,
        };
        let has_ports = ports.contains_key(&link.index);
        let settings = unnamed.clone();
        all.insert(link.index, Assigned { link, role, settings, is_named: false, has_ports });
    }

    let is_shaped =
        |link: &Link| qdiscs.iter().any(|it| it.ifindex == link.index && it.kind != "noqueue");
    let mut bonds = Vec::new();
    for (name, settings) in named {
        let found = netlink.link_named(name)?.and_then(|link| all.get_mut(&link.index));
        let Some(assigned) = found else { continue };
        assigned.is_named = true;
        assigned.settings = settings.clone();
        if assigned.link.is_bond && !is_shaped(&assigned.link) {
            bonds.push((assigned.link.index, settings));
        } else if assigned.role != Role::Ifb {
            assigned.role = Role::Served;
        }
    }
    for member in all.values_mut() {
        let bond = bonds.iter().find(|(bond, _)| Some(*bond) == member.link.bond);
        if let Some(&(_, settings)) = bond.filter(|_| !member.is_named) {
            member.is_named = true;
            member.settings = settings.clone();
            member.role = Role::Served;
        }
        let is_edge =
            |edge: &Link| edge.index == member.link.index || Some(edge.index) == member.link.bond;
        if boundary.iter().any(is_edge) {
            member.is_named = false;
            member.role = Role::Boundary;
        }
    }
    open_what_is_under(&mut all, &ports);
    Ok(all)
}

/// Lets Falcon's packets pass the interfaces that a served one sends through.
fn open_what_is_under(all: &mut BTreeMap<u32, Assigned>, ports: &HashMap<u32, Vec<u32>>) {
    let served = all.values().filter(|assigned| assigned.role == Role::Served);
    let mut above: Vec<_> = served.map(|assigned| assigned.link.clone()).collect();
    while let Some(upper) = above.pop() {
        // Open vSwitch lists all its ports under one hidden master.
        let master = upper.master.filter(|_| upper.kind == "openvswitch").unwrap_or(upper.index);
        let ports = ports.get(&master).into_iter().flatten().map(|&port| (port, Role::Port));
        // Only a VLAN's and a macvlan's frames can be told from their parent's.
        let is_apart = matches!(&*upper.kind, "vlan" | "macvlan" | "macvtap" | "macsec");
        let parent =
            upper.parent.map(|parent| (parent, if is_apart { Role::Parent } else { Role::Port }));
        for (ifindex, role) in ports.chain(parent) {
            let is_closed = |it: &&mut Assigned| match it.role {
                Role::Parent => role == Role::Port,
                closed => matches!(closed, Role::Outside | Role::Passage),
            };
            if let Some(lower) = all.get_mut(&ifindex).filter(is_closed) {
                // The members of a named bond are served, and take its own frames.
                lower.role = if lower.is_named { Role::Port } else { role };
                above.push(lower.link.clone());
            }
        }
    }
}
