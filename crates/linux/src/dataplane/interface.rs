//! What the data plane is told of one interface.

use std::iter::successors;
use std::net::Ipv6Addr;

use falcon_proto::meter::{Limits, Threshold};
use falcon_wire::Dscp;

use crate::Error;
use crate::netlink::{Handle, Link, Netlink, Qdisc};
use crate::queues::{Leaf, MAX_DEPTH, Settings, Tree};

/// What an interface is to a node.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// It is not named, so Falcon's packets neither come nor go by it.
    Outside,
    /// It has the boundary filter, and may carry a served tunnel.
    Boundary,
    /// Probes are recorded on it, and its queues are reported.
    Served,
    /// It carries a served VLAN or macvlan. Only its own frames are outside.
    Parent,
    /// It is a port of a served bridge, or the like.
    Port,
    /// Packets only pass through it on their way to another interface, as through a bond.
    Passage,
    /// It queues packets that another interface hands it.
    Ifb,
}

/// An interface with its queues, as its settings describe them.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Interface {
    /// Which it is.
    pub link: Link,
    /// What it is to the node.
    pub role: Role,
    /// Whether it sends through other interfaces.
    pub is_stacked: bool,
    /// The rate of the link itself in bits a second, if that is known.
    pub speed: Option<u64>,
    /// Its own or its bond's, with IPv4 mapped. A survey leaves them to its caller.
    pub addresses: Vec<Ipv6Addr>,
    /// Its queues.
    pub leaves: Vec<Leaf>,
    /// The index among those that the operator has named for a DSCP. `None` if there is no such queue.
    pub named: Vec<(Dscp, Option<usize>)>,
    /// What keeps a class from being read, each with its fix.
    pub problems: Vec<String>,
    pub(super) threshold: Threshold,
}

impl Interface {
    /// Finds the leaves of `link` among `qdiscs`.
    pub fn survey(
        netlink: &mut Netlink,
        link: Link,
        role: Role,
        qdiscs: &[Qdisc],
        settings: &Settings,
    ) -> Result<Self, Error> {
        let is_stacked = link.is_stacked || link.parent.is_some() || link.is_tunnel();
        // Such an interface repeats another's speed, or makes one up.
        let claims_speed = !is_stacked && link.kind != "tun";
        let speed = (settings.capacity)
            .or_else(|| claims_speed.then(|| netlink.link_speed(&link)).flatten());
        let mut tree = Tree::read(netlink, link.index, qdiscs, speed)?;
        if settings.capacity.is_none() {
            tree.overrule_nominal_speed(&link.kind);
        }
        let speed = tree.speed;
        let leaves = tree.leaves();
        let mut problems = Vec::new();
        let mut named = Vec::new();
        // Without classes there is only one queue, whatever it is called.
        for &(dscp, name) in settings.queues.iter().filter(|_| leaves.len() > 1) {
            match leaf_named(&tree, &leaves, name) {
                Ok(index) => named.push((dscp, Some(index))),
                Err(problem) => {
                    problems.push(format!(
                        "{problem} for DSCP {dscp}; compare --queue with `tc qdisc show`"
                    ));
                    named.push((dscp, None));
                }
            }
        }
        let threshold = settings.threshold;
        Ok(Self {
            link,
            role,
            is_stacked,
            speed,
            addresses: Vec::new(),
            leaves,
            named,
            problems,
            threshold,
        })
    }

    /// The rates of all its classes together.
    pub(super) fn limits(&self) -> Limits {
        let first = self.leaves.first().map(|leaf| leaf.limits).unwrap_or_default();
        let link = self.leaves.iter().filter_map(|leaf| leaf.limits.link).min();
        Limits { link, ceiling: link, guaranteed: link.unwrap_or(0), ..first }
    }
}

/// The only leaf at or under a qdisc or a class, or the one that stands for it.
fn leaf_named(tree: &Tree, leaves: &[Leaf], name: Handle) -> Result<usize, String> {
    let named = tree.named(name).ok_or_else(|| format!("there is no qdisc {name}"))?;
    let index_of =
        |qdisc: &Qdisc| leaves.binary_search_by_key(&qdisc.parent, |leaf| leaf.parent).ok();
    let is_whole = |qdisc: &&Qdisc| !matches!(&*qdisc.kind, "htb" | "hfsc" | "drr" | "qfq");
    let below = successors(Some(named), |qdisc| tree.only_child(qdisc)).take(MAX_DEPTH);
    (below.chain(tree.lineage(named)).filter(is_whole).find_map(index_of))
        .ok_or_else(|| format!("{name} has several queues, and one must be named"))
}
