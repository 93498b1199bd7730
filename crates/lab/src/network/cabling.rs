//! The interfaces of a topology, and what joins them.

use std::time::Duration;

use falcon_linux::NetworkNamespace;

use super::TAP_FRAMES;
use super::tools::Tools;
use crate::delay_line::Line;
use crate::topology::{Encapsulation, Link, Topology};
use crate::{Error, tap};

/// Makes a veth pair for a cable without delay, else two taps and a delay line. A model switch always
/// gets taps, since over veth it would see frames before their segmentation and checksums.
pub(super) struct Cabling<'a> {
    switches: &'a NetworkNamespace,
    commands: Vec<String>,
    lines: Vec<Line>,
}

impl<'a> Cabling<'a> {
    pub(super) fn lay(
        topology: &Topology,
        nodes: &[NetworkNamespace],
        switches: &'a NetworkNamespace,
    ) -> Result<Vec<Line>, Error> {
        let mut cabling = Self { switches, commands: Vec::new(), lines: Vec::new() };
        for (index, link) in topology.links.iter().enumerate() {
            let ports: Vec<_> = link.ends.iter().map(|end| link.port(end)).collect();
            let namespaces = link.ends.iter().map(|end| &nodes[end.node]);
            let plugs: Vec<_> = namespaces.zip(ports.iter().map(String::as_str)).collect();
            let needs_taps = needs_taps(topology, link);
            if let [one, other] = plugs[..] {
                cabling.cable([one, other], link, link.delay, needs_taps)?;
                continue;
            }
            cabling.commands.push(format!("link add lan{index} up type bridge mcast_snooping 0"));
            for (port, &plug) in plugs.iter().enumerate() {
                let port = format!("lan{index}p{port}");
                cabling.cable([plug, (switches, &port)], link, link.delay / 2, needs_taps)?;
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
        link: &Link,
        delay: Duration,
        needs_taps: bool,
    ) -> Result<(), Error> {
        if !needs_taps {
            let rings = match link.rings {
                1 => String::new(),
                rings => format!("numtxqueues {rings}"),
            };
            let [one, other] = plugs.map(|(namespace, name)| {
                format!("name {name} netns {} {rings}", namespace.path().display())
            });
            self.commands.push(format!("link add {one} type veth peer {other}"));
        } else {
            // Earlier veths come first, so that ifindexes rise with the interfaces' names.
            self.flush()?;
            let is_ethernet = link.encapsulation != [Encapsulation::Tun];
            let [one, other] =
                plugs.map(|(namespace, name)| tap::open(namespace, name, is_ethernet));
            self.lines.push(Line { taps: [one?, other?], delay });
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<(), Error> {
        let tools = Tools { namespace: self.switches, name: "the lab's links" };
        tools.batch("ip", &std::mem::take(&mut self.commands))
    }
}

/// Whether the delay line carries the link's packets.
pub(super) fn needs_taps(topology: &Topology, link: &Link) -> bool {
    !link.delay.is_zero()
        || link.encapsulation == [Encapsulation::Tun]
        || link.ends.iter().any(|end| topology.is_switch(end.node))
}
