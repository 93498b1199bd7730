//! Builds a topology's namespaces, links, routes and queues.

mod cabling;
mod pppoe;
mod queues;
mod stack;
mod tools;

use std::fs;

use falcon_linux::netlink::Netlink;
use falcon_linux::{Context, NetworkNamespace, Stop, Worker};

use self::cabling::Cabling;
use self::stack::Stack;
use self::tools::Tools;
use crate::routes::Routes;
use crate::topology::{Encapsulation, Family, Kind, Topology, spelled};
use crate::{Error, delay_line, routes, switch};

#[derive(Debug)]
pub(crate) struct Network {
    /// The delay lines and the model switches.
    workers: Vec<Worker>,
    sessions: Vec<pppoe::Session>,
    nodes: Vec<NetworkNamespace>,
    /// Holds the bridges of the LANs.
    lans: NetworkNamespace,
}

impl Network {
    pub(crate) fn build(topology: &Topology, stop: &Stop) -> Result<Self, Error> {
        let lans = NetworkNamespace::new()?;
        set_sysctls(&lans, &[("ipv6/conf/default/disable_ipv6", 1)])?;
        let mut nodes = Vec::new();
        for node in &topology.nodes {
            let namespace = NetworkNamespace::new()?;
            let is_ipv4 = topology.family == Family::Ipv4;
            let forwards = node.kind != Kind::Host;
            let settings = [
                ("ipv6/conf/all/forwarding", (forwards && !is_ipv4).into()),
                ("ipv6/conf/all/disable_ipv6", is_ipv4.into()),
                ("ipv6/conf/default/accept_dad", 0),
                ("ipv6/conf/default/accept_ra", 0),
                ("ipv6/conf/default/disable_ipv6", (is_ipv4 || node.kind == Kind::Switch).into()),
                // A new namespace copies the machine's IPv4 settings.
                ("ipv4/ip_forward", (forwards && is_ipv4).into()),
                ("ipv4/conf/all/rp_filter", 0),
                ("ipv4/conf/default/rp_filter", 0),
                ("ipv4/conf/all/send_redirects", 0),
                ("ipv4/conf/default/send_redirects", 0),
            ];
            set_sysctls(&namespace, &settings)?;
            nodes.push(namespace);
        }
        let mut network = Self { workers: Vec::new(), sessions: Vec::new(), nodes, lans };
        network.connect(topology, stop)?;
        for node in 0..topology.nodes.len() {
            network.enable_ioam(topology, node)?;
        }
        Ok(network)
    }

    /// Deletes the links of `old`, and builds those of `new` between the same namespaces.
    pub(crate) fn replace_links(
        &mut self,
        old: &Topology,
        new: &Topology,
        stop: &Stop,
    ) -> Result<(), Error> {
        let lans = Tools { namespace: &self.lans, name: "the lab's links" };
        for tools in (0..old.nodes.len()).map(|node| self.tools(old, node)).chain([lans]) {
            let mut links = tools.namespace.run(|| Netlink::open()?.links())??;
            // The kernel's own devices, such as gre0, stay. A deleted port takes the devices above it along.
            links.retain(|link| link.name.starts_with("eth") || link.name.starts_with("lan"));
            links.sort_by_key(|link| std::cmp::Reverse(link.index));
            let commands: Vec<_> =
                links.iter().map(|link| format!("link delete {}", link.name)).collect();
            tools.batch("ip", &commands)?;
        }
        for node in 0..old.nodes.len() {
            if old.ends_of(node).any(|(_, end)| !end.nft.is_empty()) {
                self.tools(old, node).run("nft", &["-f", "-"], "delete table inet lab")?;
            }
        }
        self.workers.clear();
        self.sessions.clear();
        self.connect(new, stop)
    }

    fn connect(&mut self, topology: &Topology, stop: &Stop) -> Result<(), Error> {
        let lines = Cabling::lay(topology, &self.nodes, &self.lans)?;
        self.workers.push(delay_line::start(lines, topology.is_punctual)?);
        let routes = routes::all(topology);
        for node in 0..topology.nodes.len() {
            if stop.is_given() {
                return Err(Error::Interrupted);
            }
            if topology.is_switch(node) {
                self.configure_switch_ports(topology, node)?;
            } else {
                self.configure(topology, node, &routes)?;
            }
        }
        for (index, link) in topology.links.iter().enumerate() {
            if let [Encapsulation::Wireguard, ..] = link.encapsulation[..]
                && let [one, other] = &link.ends[..]
            {
                let ends = [one, other].map(|end| {
                    (
                        Stack { family: topology.family, index, link, end },
                        self.tools(topology, end.node),
                    )
                });
                Stack::pair_wireguard(ends)?;
            }
        }
        // Last, since they start by giving their neighbours credit.
        for node in topology.switches() {
            self.workers.push(switch::start(topology, node, &self.nodes[node])?);
        }
        Ok(())
    }

    pub(crate) fn namespace(&self, node: usize) -> &NetworkNamespace {
        &self.nodes[node]
    }

    fn tools<'a>(&'a self, topology: &'a Topology, node: usize) -> Tools<'a> {
        Tools { namespace: &self.nodes[node], name: &topology.nodes[node].name }
    }

    /// A model switch forwards in user space, so its kernel has no address, route or queue.
    fn configure_switch_ports(&self, topology: &Topology, node: usize) -> Result<(), Error> {
        let mut tc = Vec::new();
        let mut ip = Vec::new();
        for stack in stacks(topology, node) {
            let interface = &stack.end.interface;
            tc.push(format!("qdisc add dev {interface} root noqueue"));
            let mac = stack.mac(0);
            ip.push(format!("link set {interface} address {mac} txqueuelen {TAP_FRAMES} up"));
        }
        self.tools(topology, node).batch("tc", &tc)?;
        self.tools(topology, node).batch("ip", &ip)
    }

    fn configure(
        &mut self,
        topology: &Topology,
        node: usize,
        routes: &Routes,
    ) -> Result<(), Error> {
        let family = topology.family;
        let own = family.node_address(node).to_canonical();
        let mut devices = Vec::new();
        let mut tc = Vec::new();
        let mut ip = vec![
            "link set lo up".to_owned(),
            format!("address replace {own} dev lo {}", if own.is_ipv6() { "nodad" } else { "" }),
        ];
        let mut sessions = Vec::new();
        for stack in stacks(topology, node) {
            if stack.link.encapsulation.first() == Some(&Encapsulation::Pppoe) {
                sessions.push((stack, pppoe::Session::new(&self.nodes[node], stack.index)?));
            }
            devices.extend(stack.create());
            devices.extend(queues::ip_commands(stack));
            let has_default_qdisc = cabling::needs_taps(topology, stack.link);
            tc.extend(queues::tc_commands(stack, has_default_qdisc));
            ip.extend(stack.bring_up());
        }
        let policy = topology.nodes[node].hash_policy;
        for (prefix, by_node) in routes.iter().filter(|(_, by_node)| !by_node[node].is_empty()) {
            let used = by_node[node].iter().take(if policy.is_some() { usize::MAX } else { 1 });
            let via = used.map(|hop| {
                format!(" nexthop via {}", family.link_address(hop.link, hop.node).to_canonical())
            });
            ip.push(format!("route add {} src {own}{}", spelled(*prefix), via.collect::<String>()));
        }
        if let Some(policy) = policy {
            let settings = [
                ("ipv4/fib_multipath_hash_policy", policy.into()),
                ("ipv4/fib_multipath_hash_fields", ADDRESSES_AND_PORTS),
                ("ipv6/fib_multipath_hash_policy", policy.into()),
                ("ipv6/fib_multipath_hash_fields", ADDRESSES_AND_PORTS),
            ];
            set_sysctls(&self.nodes[node], &settings)?;
            // Without a seed of its own, as before Linux 6.11, each stage repeats the choices of the last.
            let seed = (node + 1).to_string();
            self.nodes[node]
                .run(|| drop(fs::write("/proc/sys/net/ipv4/fib_multipath_hash_seed", seed)))?;
        }
        let tools = self.tools(topology, node);
        tools.batch("ip", &devices)?;
        for device in stacks(topology, node).filter_map(Stack::ipv6_underlay) {
            set_sysctls(&self.nodes[node], &[(&format!("ipv6/conf/{device}/disable_ipv6"), 0)])?;
        }
        tools.batch("tc", &tc)?;
        let rules = queues::nft_script(topology.ends_of(node).map(|(_, end)| end));
        if !rules.is_empty() {
            tools.run("nft", &["-f", "-"], &rules)?;
        }
        tools.batch("ip", &ip)?;
        for (stack, mut session) in sessions {
            for peer in stack.peers() {
                session.connect(&self.nodes[node], &stack.name(1), peer.mac_bytes(1))?;
            }
            self.sessions.push(session);
        }
        Ok(())
    }

    fn enable_ioam(&self, topology: &Topology, node: usize) -> Result<(), Error> {
        let Some(id) = topology.nodes[node].ioam_namespace else { return Ok(()) };
        self.tools(topology, node).batch("ip", &[format!("ioam namespace add {}", id.0)])?;
        let namespace = &self.nodes[node];
        set_sysctls(namespace, &[("ipv6/ioam6_id", topology.nodes[node].id.0.into())])?;
        let links = namespace.run(|| Netlink::open()?.links())??;
        for link in links.iter().filter(|link| link.is_ethernet || link.is_bare) {
            let [enabled, id] =
                ["enabled", "id"].map(|it| format!("ipv6/conf/{}/ioam6_{it}", link.name));
            set_sysctls(namespace, &[(&enabled, 1), (&id, link.index)])?;
        }
        Ok(())
    }
}

fn stacks(topology: &Topology, node: usize) -> impl Iterator<Item = Stack<'_>> {
    topology.ends_of(node).map(|(index, end)| Stack {
        family: topology.family,
        index,
        link: &topology.links[index],
        end,
    })
}

/// `/proc/sys/net` shows the namespace of the thread that opens it.
fn set_sysctls(namespace: &NetworkNamespace, settings: &[(&str, u32)]) -> Result<(), Error> {
    let set = |&(name, value): &(&str, u32)| {
        fs::write(format!("/proc/sys/net/{name}"), value.to_string())
            .cannot(format!("set net/{name} in the lab"))
    };
    Ok(namespace.run(|| settings.iter().try_for_each(set))??)
}

/// What a tap holds while the delay line is busy elsewhere.
const TAP_FRAMES: usize = 10_000;
/// What hash policy 3 hashes.
const ADDRESSES_AND_PORTS: u32 = 0x33;
