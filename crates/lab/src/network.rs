//! Builds a topology's namespaces, links, routes and queues.

mod cabling;

use std::io::{self, Write};
use std::process::Stdio;
use std::{env, fs};

use falcon_linux::netlink::Netlink;
use falcon_linux::{Context, NetworkNamespace, Stop, Worker};

use self::cabling::Cabling;
use crate::topology::{Kind, Topology, link_address, link_mac, node_address};
use crate::{Error, delay_line, routes, shaping, switch};

#[derive(Debug)]
pub(crate) struct Network {
    /// The delay lines and the model switches.
    workers: Vec<Worker>,
    nodes: Vec<NetworkNamespace>,
    /// Holds the bridges of the LANs.
    _switches: NetworkNamespace,
}

impl Network {
    pub(crate) fn build(topology: &Topology, stop: &Stop) -> Result<Self, Error> {
        let switches = NetworkNamespace::new()?;
        set_sysctls(&switches, &[("conf/default/disable_ipv6", 1)])?;
        let mut nodes = Vec::new();
        for node in &topology.nodes {
            let namespace = NetworkNamespace::new()?;
            let forwarding = u32::from(node.kind != Kind::Host);
            set_sysctls(
                &namespace,
                &[
                    ("conf/all/forwarding", forwarding),
                    ("conf/default/accept_dad", 0),
                    ("conf/default/accept_ra", 0),
                    ("conf/default/disable_ipv6", u32::from(node.kind == Kind::Switch)),
                ],
            )?;
            nodes.push(namespace);
        }
        let lines = Cabling::lay(topology, &nodes, &switches)?;
        let mut network = Self {
            workers: vec![delay_line::start(lines, topology.is_punctual)?],
            nodes,
            _switches: switches,
        };
        let routes = routes::all(topology);
        for node in 0..topology.nodes.len() {
            if stop.is_given() {
                return Err(Error::Interrupted);
            }
            let next_hops = routes
                .iter()
                .map(|(prefix, next_hops)| (*prefix, &next_hops[node][..]))
                .filter(|(_, hops)| !hops.is_empty());
            if topology.nodes[node].kind == Kind::Switch {
                network.plug_in(topology, node)?;
            } else {
                network.configure(topology, node, next_hops)?;
            }
        }
        // Last, since they start by giving their neighbours credit.
        for node in
            (0..topology.nodes.len()).filter(|&node| topology.nodes[node].kind == Kind::Switch)
        {
            network.workers.push(switch::start(topology, node, &network.nodes[node])?);
        }
        Ok(network)
    }

    pub(crate) fn namespace(&self, node: usize) -> &NetworkNamespace {
        &self.nodes[node]
    }

    /// A model switch does all but carry frames, so its kernel has no address, route or queue.
    fn plug_in(&self, topology: &Topology, node: usize) -> Result<(), Error> {
        let commands = |command: &dyn Fn(usize, &str) -> String| -> Vec<_> {
            topology.ends_of(node).map(|(link, end)| command(link, &end.interface)).collect()
        };
        let (namespace, place) = (&self.nodes[node], &topology.nodes[node].name);
        batch(
            namespace,
            place,
            "tc",
            &commands(&|_, interface| format!("qdisc add dev {interface} root noqueue")),
        )?;
        let up = |link, interface: &str| {
            format!("link set {interface} address {} txqueuelen {TAP_FRAMES} up", mac(link, node))
        };
        batch(namespace, place, "ip", &commands(&up))
    }

    fn configure<'a>(
        &self,
        topology: &Topology,
        node: usize,
        next_hops: impl Iterator<Item = (ipnet::Ipv6Net, &'a [routes::NextHop])>,
    ) -> Result<(), Error> {
        let own = node_address(node);
        let (mut ip, mut tc) = (
            vec!["link set lo up".to_owned(), format!("address add {own}/128 dev lo nodad")],
            Vec::new(),
        );
        for (link, end) in topology.ends_of(node) {
            let interface = &end.interface;
            // A shaper must see single frames, or it would release them 64 KB at a time.
            let segments = if end.shaping.is_some() { "gso_max_segs 1" } else { "" };
            ip.push(format!(
                "link set {interface} address {} txqueuelen {TAP_FRAMES} {segments} up",
                mac(link, node)
            ));
            ip.push(format!("address add {}/64 dev {interface} nodad", link_address(link, node)));
            // Neighbour discovery would delay the first packets, and could itself wait in a full queue.
            for peer in
                topology.links[link].ends.iter().map(|end| end.node).filter(|&peer| peer != node)
            {
                ip.push(format!(
                    "neighbour add {} lladdr {} dev {interface}",
                    link_address(link, peer),
                    mac(link, peer)
                ));
            }
            match &end.shaping {
                Some(shaping) => tc.extend(shaping::commands(interface, shaping)),
                None => tc.push(format!("qdisc add dev {interface} root noqueue")),
            }
        }
        let policy = topology.nodes[node].hash_policy;
        for (prefix, hops) in next_hops {
            let used = hops.iter().take(if policy.is_some() { hops.len() } else { 1 });
            let via: String = used
                .map(|hop| format!(" nexthop via {}", link_address(hop.link, hop.node)))
                .collect();
            ip.push(format!("route add {prefix} src {own}{via}"));
        }
        if let Some(policy) = policy {
            let settings = [
                ("fib_multipath_hash_policy", policy.into()),
                ("fib_multipath_hash_fields", ADDRESSES_AND_PORTS),
            ];
            set_sysctls(&self.nodes[node], &settings)?;
            // Without a seed of its own, as before Linux 6.11, each stage repeats the choices of the last.
            self.nodes[node].run(|| {
                drop(fs::write(
                    "/proc/sys/net/ipv4/fib_multipath_hash_seed",
                    (node + 1).to_string(),
                ))
            })?;
        }
        if let Some(namespace) = topology.nodes[node].ioam_namespace {
            ip.push(format!("ioam namespace add {}", namespace.0));
            self.enable_ioam(topology, node)?;
        }
        let place = &topology.nodes[node].name;
        batch(&self.nodes[node], place, "tc", &tc)?;
        batch(&self.nodes[node], place, "ip", &ip)
    }

    fn enable_ioam(&self, topology: &Topology, node: usize) -> Result<(), Error> {
        let namespace = &self.nodes[node];
        set_sysctls(namespace, &[("ioam6_id", topology.nodes[node].id.0.into())])?;
        for link in
            namespace.run(|| Netlink::open()?.links())??.iter().filter(|link| link.is_ethernet)
        {
            let setting = |name| format!("conf/{}/{name}", link.name);
            set_sysctls(
                namespace,
                &[(&setting("ioam6_enabled"), 1), (&setting("ioam6_id"), link.index)],
            )?;
        }
        Ok(())
    }
}

fn mac(link: usize, node: usize) -> String {
    link_mac(link, node).map(|byte| format!("{byte:02x}")).join(":")
}

/// `/proc/sys/net` shows the namespace of the thread that opens it.
fn set_sysctls(
    namespace: &NetworkNamespace,
    settings: &[(&str, u32)],
) -> Result<(), falcon_linux::Error> {
    namespace.run(|| {
        settings.iter().try_for_each(|(name, value)| {
            fs::write(format!("/proc/sys/net/ipv6/{name}"), value.to_string())
                .cannot(format!("set net/ipv6/{name} in the lab"))
        })
    })?
}

fn batch(
    namespace: &NetworkNamespace,
    place: &str,
    tool: &'static str,
    lines: &[String],
) -> Result<(), Error> {
    if lines.is_empty() {
        return Ok(());
    }
    let mut path = env::var_os("PATH").unwrap_or_default();
    path.push(":/usr/sbin:/sbin");
    let mut command = namespace.command(tool);
    command
        .env("PATH", path)
        .args(["-batch", "-"])
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::piped());
    let mut child = match command.spawn() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            return Err(Error::MissingTool(tool));
        }
        spawned => spawned.cannot(format!("run {tool}"))?,
    };
    if let Some(mut input) = child.stdin.take() {
        // The tool stops reading at its first error, which it then reports.
        let _ = writeln!(input, "{}", lines.join("\n"));
    }
    let output = child.wait_with_output().cannot(format!("run {tool}"))?;
    if output.status.success() {
        return Ok(());
    }
    let said = String::from_utf8_lossy(&output.stderr);
    let (reason, line) = said.split_once("Command failed -:").unwrap_or((&said, ""));
    let line = line.trim().parse().ok().and_then(|line: usize| lines.get(line.checked_sub(1)?));
    let what = format!("`{tool} {}` for {place}", line.map_or("-batch", String::as_str));
    Err(Error::Failed { what, output: reason.trim().replace('\n', " ") })
}

/// What a tap holds while the delay line is busy elsewhere.
const TAP_FRAMES: usize = 10_000;
/// What hash policy 3 hashes.
const ADDRESSES_AND_PORTS: u32 = 0x33;
