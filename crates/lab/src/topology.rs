//! What a lab consists of, and the names that follow from it.

mod addresses;
mod check;
mod devices;
mod encapsulation;
mod file;
mod switches;

pub(crate) use addresses::spelled;
pub use addresses::{Family, link_mac};
pub use encapsulation::Encapsulation;

use std::time::Duration;

use falcon_switch::config::FlowControl;
use falcon_wire::{Dscp, Namespace, NodeId};

/// The version of the topology format.
pub const VERSION: u32 = 1;
/// What names of labs and nodes are made of.
pub(crate) const NAME_RULE: &str =
    "a name has up to 32 letters, digits, `-` and `_`, and does not start with `-`";

/// A checked topology.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Topology {
    /// Its IP version.
    pub family: Family,
    /// The hosts and routers, in the file's order.
    pub nodes: Vec<Node>,
    /// The links, in the file's order.
    pub links: Vec<Link>,
    /// Whether the delay line spins to keep its time. If not, each delay is tens of microseconds
    /// longer, and a busy link takes far less of a core.
    pub is_punctual: bool,
}

/// A host or a router.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Node {
    /// Its name, which is also its host name within the lab.
    pub name: String,
    /// What it runs.
    pub kind: Kind,
    /// A router's FALCON and IOAM id.
    pub id: NodeId,
    /// The namespace that a router's kernel IOAM serves, if any.
    pub ioam_namespace: Option<Namespace>,
    /// With one of Linux's ECMP hash policies, it uses all of its equal routes.
    pub hash_policy: Option<u8>,
    /// Whether it runs `falcon responder`.
    pub responder: bool,
    /// The flags with which it runs `falcon manager`, if it does.
    pub manager: Option<Vec<String>>,
}

/// What a node runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// It forwards nothing.
    Host,
    /// A router with `falcon node`.
    Falcon,
    /// The model switch, run in real time as a FALCON router with flow control.
    Switch,
    /// A router with only stock kernel IOAM.
    Ioam,
    /// A router that records nothing.
    Plain,
}

/// A cable between two nodes, or a LAN among more.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Link {
    /// One for each node on it.
    pub ends: Vec<End>,
    /// The one-way delay between any two ends.
    pub delay: Duration,
    /// How its two switches hold each other back.
    pub flow_control: FlowControl,
    /// The devices over each port, from the node's interface down.
    pub encapsulation: Vec<Encapsulation>,
    /// Where its queues are.
    pub shape_on: ShapeOn,
    /// The transmit rings of each port.
    pub rings: u32,
}

/// The device that holds a link's queues.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ShapeOn {
    /// The sender's interface.
    #[default]
    Interface,
    /// The port under the sender's encapsulation.
    Port,
    /// An IFB behind the receiver's interface.
    Ingress,
}

/// A node's interface on a link.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct End {
    /// The node's index in [`Topology::nodes`].
    pub node: usize,
    /// The interface's name: `eth0` on the node's first link, and so on.
    pub interface: String,
    /// What it costs a route to leave by this interface.
    pub cost: u32,
    /// How it limits what it sends, if it does.
    pub shaping: Option<Shaping>,
    /// Or its queues as `tc` commands, each without `add` and the device.
    pub tc: Vec<String>,
    /// The nftables rules for what it sends.
    pub nft: Vec<String>,
}

/// The queues of an interface. Rates are in bits a second, and buffers in bytes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Shaping {
    /// The rate of the link.
    pub rate: u64,
    /// The buffer of unclassified traffic, and of the priority class.
    pub buffer: u64,
    /// Whether DSCP 48 has a class that goes first.
    pub priority: bool,
    /// The further classes.
    pub classes: Vec<Class>,
}

/// A queue for one DSCP.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Class {
    /// The traffic that it takes.
    pub dscp: Dscp,
    /// Its share of a full link. Unclassified traffic has a weight of 1.
    pub weight: u32,
    /// The most that it sends.
    pub ceiling: u64,
    /// The most that it holds.
    pub buffer: u64,
}

impl Topology {
    /// The index of a node in [`Self::nodes`].
    pub fn index_of(&self, name: &str) -> Option<usize> {
        self.nodes.iter().position(|node| node.name == name)
    }

    pub(crate) fn is_switch(&self, node: usize) -> bool {
        self.nodes[node].kind == Kind::Switch
    }

    /// The indexes of the model switches.
    pub(crate) fn switches(&self) -> impl Iterator<Item = usize> {
        (0..self.nodes.len()).filter(|&node| self.is_switch(node))
    }

    /// A node's interfaces, each with its link's index in [`Self::links`].
    pub fn ends_of(&self, node: usize) -> impl Iterator<Item = (usize, &End)> {
        let links = self.links.iter().enumerate();
        links.filter_map(move |(index, link)| {
            Some((index, link.ends.iter().find(|end| end.node == node)?))
        })
    }
}

impl Link {
    /// The name of the device at one of its ends that holds the queues.
    pub fn shaped_device(&self, end: &End) -> String {
        match self.shape_on {
            ShapeOn::Interface => end.interface.clone(),
            ShapeOn::Port => self.port(end),
            ShapeOn::Ingress => format!("{}-ifb", end.interface),
        }
    }

    /// The name of the device that the cable plugs into.
    pub(crate) fn port(&self, end: &End) -> String {
        if self.has_port() { format!("{}-port", end.interface) } else { end.interface.clone() }
    }

    /// Whether that is another device than the node's interface.
    pub(crate) fn has_port(&self) -> bool {
        !matches!(self.encapsulation[..], [] | [Encapsulation::Tun])
    }
}

impl End {
    /// Whether what it sends passes queues that the topology sets up.
    pub fn is_shaped(&self) -> bool {
        self.shaping.is_some() || !self.tc.is_empty()
    }
}

/// Names become file names, host names and arguments, so they hold nothing that means more there.
pub(crate) fn is_valid_name(name: &str) -> bool {
    (1..=32).contains(&name.len())
        && !name.starts_with('-')
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
}
