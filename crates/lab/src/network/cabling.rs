//! The interfaces of a topology, and what joins them.

use std::time::Duration;

use falcon_linux::NetworkNamespace;

use super::{TAP_FRAMES, batch};
use crate::delay_line::Line;
use crate::topology::{Kind, Topology};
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
            let plugs: Vec<_> =
                link.ends.iter().map(|end| (&nodes[end.node], end.interface.as_str())).collect();
            if let [one, other] = plugs[..] {
                let has_switch =
                    link.ends.iter().any(|end| topology.nodes[end.node].kind == Kind::Switch);
                cabling.cable([one, other], link.delay, has_switch)?;
                continue;
            }
            cabling.commands.push(format!("link add lan{index} up type bridge mcast_snooping 0"));
            for (port, &plug) in plugs.iter().enumerate() {
                let port = format!("lan{index}p{port}");
                cabling.cable([plug, (switches, &port)], link.delay / 2, false)?;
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
        needs_taps: bool,
    ) -> Result<(), Error> {
        if delay.is_zero() && !needs_taps {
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
