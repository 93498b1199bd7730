//! The switches by node id, and one view of the ports of both hosts and switches.

use std::ops::{Index, IndexMut};

use falcon_switch::{Gate, Switch};

use super::nic::Nic;
use super::packet::Packet;
use super::wire::Wires;
use crate::Port;

pub(super) struct SwitchNodes {
    /// Hosts have the ids below this.
    pub(super) first: usize,
    pub(super) all: Vec<Switch<Packet>>,
}

pub(super) struct Ports<'a> {
    pub(super) wires: &'a Wires,
    pub(super) nics: &'a [Nic],
    pub(super) switches: &'a SwitchNodes,
}

impl SwitchNodes {
    #[inline]
    pub(super) fn is_host(&self, port: Port) -> bool {
        usize::from(port.node) < self.first
    }
}

impl Index<u16> for SwitchNodes {
    type Output = Switch<Packet>;

    #[inline]
    fn index(&self, node: u16) -> &Self::Output {
        &self.all[usize::from(node) - self.first]
    }
}

impl IndexMut<u16> for SwitchNodes {
    #[inline]
    fn index_mut(&mut self, node: u16) -> &mut Self::Output {
        &mut self.all[usize::from(node) - self.first]
    }
}

impl Ports<'_> {
    pub(super) fn gate(&self, port: Port, class: usize) -> &Gate {
        match self.nics.get(self.wires.index_of(port)) {
            Some(nic) => &nic.gates[class],
            None => self.switches[port.node].gate(port.index.into(), class),
        }
    }

    pub(super) fn depth_and_sent(&self, port: Port) -> (u64, u64) {
        if let Some(nic) = self.nics.get(self.wires.index_of(port)) {
            return (nic.queued_bytes(), nic.sent);
        }
        let switch = &self.switches[port.node];
        (switch.depth(port.index.into()), switch.sent(port.index.into()))
    }
}
