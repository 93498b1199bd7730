//! Builds a topology's namespaces, links, routes and queues.

use std::io::{self, Write};
use std::process::Stdio;
use std::time::Duration;
use std::{env, fs};

use falcon_linux::netlink::Netlink;
use falcon_linux::{Context, NetworkNamespace, Stop, Worker};

use crate::delay_line::{self, Line};
use crate::topology::{Kind, Topology, link_address, link_mac, node_address};
use crate::{Error, routes, shaping, tap};

#[derive(Debug)]
pub(crate) struct Network {
    _delay_lines: Worker,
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
                ],
            )?;
            nodes.push(namespace);
        }
        let lines = Cabling::lay(topology, &nodes, &switches)?;
        let network = Self { _delay_lines: delay_line::start(lines)?, nodes, _switches: switches };
        let routes = routes::all(topology);
        for node in 0..topology.nodes.len() {
            if stop.is_given() {
                return Err(Error::Interrupted);
            }
            let next_hops = routes
                .iter()
                .filter_map(|(prefix, next_hops)| Some((prefix.as_str(), next_hops[node]?)));
            network.configure(topology, node, next_hops)?;
        }
        Ok(network)
    }

    pub(crate) fn namespace(&self, node: usize) -> &NetworkNamespace {
        &self.nodes[node]
    }

    fn configure<'a>(
        &self,
        topology: &Topology,
        node: usize,
        next_hops: impl Iterator<Item = (&'a str, routes::NextHop)>,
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
        for (prefix, hop) in next_hops {
            ip.push(format!(
                "route add {prefix} via {} src {own}",
                link_address(hop.link, hop.node)
            ));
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

/// Makes the interfaces: a veth pair for a cable without delay, else two taps and a delay line.
struct Cabling<'a> {
    switches: &'a NetworkNamespace,
    commands: Vec<String>,
    lines: Vec<Line>,
}

impl<'a> Cabling<'a> {
    fn lay(
        topology: &Topology,
        nodes: &[NetworkNamespace],
        switches: &'a NetworkNamespace,
    ) -> Result<Vec<Line>, Error> {
        let mut cabling = Self { switches, commands: Vec::new(), lines: Vec::new() };
        for (index, link) in topology.links.iter().enumerate() {
            let plugs: Vec<_> =
                link.ends.iter().map(|end| (&nodes[end.node], end.interface.as_str())).collect();
            if let [one, other] = plugs[..] {
                cabling.cable([one, other], link.delay)?;
                continue;
            }
            cabling.commands.push(format!("link add lan{index} up type bridge mcast_snooping 0"));
            for (port, &plug) in plugs.iter().enumerate() {
                let port = format!("lan{index}p{port}");
                cabling.cable([plug, (switches, &port)], link.delay / 2)?;
                cabling
                    .commands
                    .push(format!("link set {port} master lan{index} txqueuelen {TAP_FRAMES} up"));
            }
        }
        cabling.flush()?;
        Ok(cabling.lines)
    }

    fn cable(
        &mut self,
        plugs: [(&NetworkNamespace, &str); 2],
        delay: Duration,
    ) -> Result<(), Error> {
        if delay.is_zero() {
            let [one, other] = plugs.map(|(namespace, name)| {
                format!("name {name} netns {}", namespace.path().display())
            });
            self.commands.push(format!("link add {one} type veth peer {other}"));
        } else {
            // Earlier veths come first, so that ifindexes rise with the interfaces' names.
            self.flush()?;
            let [one, other] = plugs.map(|(namespace, name)| tap::open(namespace, name));
            self.lines.push(Line { taps: [one?, other?], delay });
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<(), Error> {
        batch(self.switches, "the lab's links", "ip", &std::mem::take(&mut self.commands))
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
