//! A topology as network namespaces: shaped links, delay lines, computed routes and running daemons.
//!
//! One process holds a [`Lab`]. The namespaces have no names and the daemons are tied to that
//! process, so whatever ends it takes the lab along.
//!
//! This crate serves the `falcon` command. Its interface is not one to build on.

pub mod load;
pub mod registry;
pub mod topology;
pub mod trial;

mod daemons;
mod delay_line;
mod error;
mod exec;
mod names;
mod network;
mod routes;
mod shaping;
mod switch;
mod tap;

pub use error::Error;
pub use exec::exec;
pub use topology::Topology;

use std::net::Ipv6Addr;
use std::path::Path;

use falcon_linux::prerequisites::{self, Capability};
use falcon_linux::{NetworkNamespace, Stop};

use crate::daemons::Daemons;
use crate::network::Network;
use crate::registry::Entry;

/// A running lab. Dropping it ends every process in its namespaces.
#[derive(Debug)]
pub struct Lab {
    // Dropped in this order.
    daemons: Daemons,
    entry: Entry,
    network: Network,
    topology: Topology,
}

impl Lab {
    /// Builds `topology` under `name` and starts its daemons from the `falcon` binary. Gives up if
    /// `stop` comes first.
    ///
    /// The daemons end with the calling thread, which must therefore outlive the lab.
    pub fn up(name: &str, topology: Topology, falcon: &Path, stop: &Stop) -> Result<Self, Error> {
        require_privileges()?;
        let mut entry = Entry::claim(name)?;
        let network = Network::build(&topology, stop)?;
        let daemons = Daemons::start(&topology, &network, falcon, entry.directory(), stop)?;
        entry.publish(&topology, &network)?;
        Ok(Self { daemons, entry, network, topology })
    }

    /// Builds the links of `topology` in place of the lab's own, while the daemons run on. That spares
    /// a series of trials the loading of the data plane. Kernel IOAM and the names file stay as they were.
    ///
    /// # Panics
    ///
    /// If its family or its nodes are not the lab's.
    pub fn replace_links(&mut self, topology: Topology, stop: &Stop) -> Result<(), Error> {
        assert_eq!(
            (topology.family, &topology.nodes),
            (self.topology.family, &self.topology.nodes)
        );
        let old = std::mem::replace(&mut self.topology, topology);
        self.network.replace_links(&old, &self.topology, stop)
    }

    /// The process id of a node's daemon, such as `node`.
    pub fn process_id(&self, node: &str, daemon: &str) -> Option<u32> {
        self.daemons.process_id(node, daemon)
    }

    /// What was built.
    pub fn topology(&self) -> &Topology {
        &self.topology
    }

    /// The namespace and the address of the node with this name. An IPv4 address is mapped.
    pub fn node(&self, name: &str) -> Result<(&NetworkNamespace, Ipv6Addr), Error> {
        let known = self.topology.nodes.iter().map(|node| node.name.as_str());
        let index = self.topology.index_of(name).ok_or_else(|| Error::no_such_node(name, known))?;
        Ok((self.network.namespace(index), self.topology.family.node_address(index)))
    }

    /// Where the daemons' logs are.
    pub fn directory(&self) -> &Path {
        self.entry.directory()
    }

    /// Kills a node's daemon, such as `responder`, without notice. Says whether there was one.
    pub fn kill(&mut self, node: &str, daemon: &str) -> bool {
        self.daemons.kill(node, daemon)
    }

    /// Collects the daemons that have ended since the last call, and gives their names.
    pub fn reap(&mut self) -> Vec<String> {
        self.daemons.reap()
    }
}

/// Fails unless this process may make namespaces and configure them.
pub fn require_privileges() -> Result<(), Error> {
    let needed = [Capability::SysAdmin, Capability::NetAdmin, Capability::NetRaw];
    Ok(prerequisites::require("a lab of network namespaces", &needed)?)
}
