//! The qdiscs of an interface in which packets wait, and what the settings above each allow it.
//!
//! A tree may have tens of thousands of classes, so nothing here searches a list.

use std::collections::{HashMap, HashSet};
use std::iter::successors;

use falcon_proto::meter::{Discipline, Framing, Limits};

use super::tree::{MAX_DEPTH, Tree};
use crate::netlink::{Handle, NEVER_MARK, Qdisc, ShapedClass};

/// A qdisc in which packets wait.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Leaf {
    /// Its handle.
    pub handle: Handle,
    /// The class that it serves, which no other qdisc of the interface does.
    pub parent: Handle,
    /// Such as `fq_codel`.
    pub kind: String,
    /// The order in which packets leave it.
    pub order: Order,
    /// The rates above it.
    pub limits: Limits,
    /// How it differs from a FIFO.
    pub discipline: Discipline,
    /// Whether it takes traffic that no filter claims.
    pub is_default: bool,
    /// Whether a shaper above takes its next packet out before that is due, so its backlog lacks one.
    pub is_peeked: bool,
    /// The parents of the qdiscs that may ECN-mark its packets: itself, and any that it stands for.
    pub markers: Vec<Handle>,
}

/// What a leaf's backlog says of a packet's wait.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Order {
    /// Packets leave as they came, so each waits for the whole backlog.
    #[default]
    Arrival,
    /// Its counters do not show its flows, bands or tins, or at which end it drops. A wait has to be timed.
    Scheduled,
    /// It stands for the packets that an HTB without a default class lets past all its queues.
    Bypass,
    /// It stands for the FIFOs that the kernel gives to classes whose qdiscs are deleted, or to a shaped bypass, and does not list.
    Hidden,
}

impl Order {
    /// Whether the backlog is more than a packet waits for.
    pub fn needs_timing(self) -> bool {
        matches!(self, Self::Scheduled | Self::Hidden)
    }
}

impl Tree {
    /// A veth or a tap claims 10 Gb/s whatever it can carry, so a faster shaper on one is believed.
    pub fn overrule_nominal_speed(&mut self, link_kind: &str) {
        if matches!(link_kind, "veth" | "tun") {
            let shaped = self.root().and_then(|root| Index::of(self).throughput(root, MAX_DEPTH));
            self.speed = self.speed.map(|speed| speed.max(shaped.unwrap_or(0)));
        }
    }

    /// Its leaves, in the order of their parents. There is always one.
    pub fn leaves(&self) -> Vec<Leaf> {
        let index = Index::of(self);
        let Some(root) = self.root() else {
            // An interface that has never been up has no qdisc yet.
            let leaf = Leaf { parent: Handle::ROOT, kind: "noqueue".to_owned(), ..Leaf::default() };
            return vec![Leaf { limits: index.limits(&[], None), is_default: true, ..leaf }];
        };
        let mut leaves = Vec::new();
        index.collect(&mut vec![root], index.throughput(root, MAX_DEPTH), &mut leaves);
        leaves.sort_by_key(|leaf| leaf.parent);
        leaves
    }
}

struct Index<'a> {
    speed: Option<u64>,
    /// By the handle of the qdisc above.
    children: HashMap<Handle, Vec<&'a Qdisc>>,
    classes: HashMap<Handle, &'a ShapedClass>,
}

impl<'a> Index<'a> {
    fn of(tree: &'a Tree) -> Self {
        let mut children: HashMap<_, Vec<_>> = HashMap::new();
        // HFSC gives its inner classes qdiscs too, which no packet joins.
        let inner: HashSet<_> = tree.classes.iter().map(|class| class.parent).collect();
        let is_child =
            |qdisc: &&Qdisc| qdisc.parent != Handle::ROOT && !inner.contains(&qdisc.parent);
        for qdisc in tree.qdiscs.iter().filter(is_child) {
            children.entry(qdisc.parent.qdisc()).or_default().push(qdisc);
        }
        let classes = tree.classes.iter().map(|class| (class.id, class)).collect();
        Self { speed: tree.speed, children, classes }
    }

    fn children(&self, of: &Qdisc) -> &[&'a Qdisc] {
        // Every qdisc that the kernel made has handle 0, but of those only a root has children.
        let may_have_any = of.handle.0 != 0 || of.parent == Handle::ROOT;
        self.children.get(&of.handle).filter(|_| may_have_any).map_or(&[], Vec::as_slice)
    }

    /// Adds the leaves at and under the end of `path`, which starts at the root.
    fn collect(&self, path: &mut Vec<&'a Qdisc>, throughput: Option<u64>, leaves: &mut Vec<Leaf>) {
        let Some(&qdisc) = path.last() else { return };
        let children = self.children(qdisc);
        let is_default = path
            .windows(2)
            .all(|pair| pair[0].default_class.is_none_or(|default| default == pair[1].parent));
        let mut under_shaper =
            path[..path.len() - 1].iter().skip_while(|above| above.kind != "tbf");
        let is_peeked = under_shaper.any(|above| PEEKS_BY_DEQUEUING.contains(&&*above.kind));
        let leaf = |order, limits| Leaf {
            is_peeked,
            handle: qdisc.handle,
            parent: qdisc.parent,
            kind: qdisc.kind.clone(),
            order,
            limits,
            discipline: qdisc.discipline,
            is_default,
            markers: if order == Order::Bypass {
                Vec::new()
            } else {
                self.markers(qdisc, MAX_DEPTH)
            },
        };
        let has_default = children.iter().any(|child| Some(child.parent) == qdisc.default_class);
        let hidden = self.hidden_classes(qdisc);
        if !hidden.is_empty() || (matches!(&*qdisc.kind, "drr" | "qfq") && !children.is_empty()) {
            let mut limits = self.limits(path, throughput);
            if let [only] = hidden[..] {
                limits.ceiling = lowest([limits.link, self.max_rate(only, MAX_DEPTH)]);
                limits.is_shaped = limits.ceiling != self.speed;
            }
            leaves.push(Leaf { markers: Vec::new(), ..leaf(Order::Hidden, limits) });
        } else if qdisc.kind == "htb" && !has_default {
            let mut limits = self.limits(&[], None);
            let classes = path.iter().filter_map(|qdisc| self.classes.get(&qdisc.parent));
            let rates = classes.filter_map(|class| self.max_rate(class, MAX_DEPTH));
            let shaper = rates.chain(path.iter().filter_map(|qdisc| qdisc.rate)).min();
            limits.is_shaped = shaper.is_some();
            limits.link = lowest([limits.link, shaper]);
            limits.ceiling = limits.link;
            limits.guaranteed = limits.link.unwrap_or(0);
            // Under a shaper, they wait in a FIFO of the HTB's own.
            let order = if limits.is_shaped { Order::Hidden } else { Order::Bypass };
            leaves.push(Leaf { markers: Vec::new(), ..leaf(order, limits) });
        } else if children.is_empty() || WHOLE_KINDS.contains(&&*qdisc.kind) {
            let order = if self.keeps_order(qdisc) { Order::Arrival } else { Order::Scheduled };
            return leaves.push(leaf(order, self.limits(path, throughput)));
        }
        for &child in if path.len() < MAX_DEPTH { children } else { &[] } {
            path.push(child);
            self.collect(path, throughput, leaves);
            path.pop();
        }
    }

    /// The leaf classes of `qdisc` that have no qdisc in the list.
    fn hidden_classes(&self, qdisc: &Qdisc) -> Vec<&'a ShapedClass> {
        if !matches!(&*qdisc.kind, "htb" | "hfsc") {
            return Vec::new();
        }
        let is_own =
            |class: &&ShapedClass| class.id.qdisc() == qdisc.handle && class.id.minor() != 0;
        let own = self.classes.values().copied().filter(is_own);
        let children = self.children(qdisc).iter().map(|child| child.parent);
        let parents: HashSet<_> = own.clone().map(|class| class.parent).chain(children).collect();
        own.filter(|class| !parents.contains(&class.id)).collect()
    }

    fn markers(&self, qdisc: &Qdisc, depth: usize) -> Vec<Handle> {
        let own = (!NEVER_MARK.contains(&&*qdisc.kind)).then_some(qdisc.parent);
        let children = self.children(qdisc).iter().filter(|_| depth > 0);
        own.into_iter().chain(children.flat_map(|child| self.markers(child, depth - 1))).collect()
    }

    fn keeps_order(&self, qdisc: &'a Qdisc) -> bool {
        let below = |qdisc: &&Qdisc| self.children(qdisc).first().copied();
        successors(Some(qdisc), below)
            .take(MAX_DEPTH)
            .all(|qdisc| ORDERED_KINDS.contains(&&*qdisc.kind))
    }

    /// Of the qdisc at the end of `path`. `throughput` is the root's.
    fn limits(&self, path: &[&Qdisc], throughput: Option<u64>) -> Limits {
        let class_of = |qdisc: &&Qdisc| self.classes.get(&qdisc.parent).copied();
        let qdiscs = path.iter().filter_map(|qdisc| Some((qdisc.rate?, qdisc.framing)));
        let classes = (path.iter().filter_map(class_of))
            .filter_map(|class| Some((self.max_rate(class, MAX_DEPTH)?, class.framing)));
        let below = path.last().and_then(|qdisc| self.throughput(qdisc, MAX_DEPTH));
        let shaper = (qdiscs.chain(classes).chain(below.map(|rate| (rate, Framing::default()))))
            .min_by_key(|&(rate, _)| rate)
            .filter(|&(rate, _)| self.speed.is_none_or(|speed| rate <= speed));
        let link = lowest([self.speed, throughput]);
        let ceiling = lowest([link, shaper.map(|(rate, _)| rate)]);
        let is_alone = path.iter().rev().skip(1).all(|above| self.children(above).len() == 1);
        let own_rate = path.iter().rev().find_map(class_of).map(|class| class.rate);
        Limits {
            link,
            ceiling,
            guaranteed: if is_alone { ceiling } else { own_rate.min(ceiling).or(own_rate) }
                .unwrap_or(0),
            is_shaped: shaper.is_some(),
            framing: shaper.map(|(_, framing)| framing).unwrap_or_default(),
        }
    }

    /// A class sends at its own rate whatever those above it say, and beyond that what it can borrow.
    fn max_rate(&self, class: &ShapedClass, depth: usize) -> Option<u64> {
        let lent = match self.classes.get(&class.parent) {
            Some(parent) => self.max_rate(parent, depth.checked_sub(1)?),
            None if class.fills_link => None,
            None => Some(0),
        };
        let limit = lowest([class.ceiling, lent.map(|lent| lent.max(class.rate))]);
        // HFSC's real-time curve is not held to the upper limit.
        limit.map(|limit| if class.fills_link { limit.max(class.rate) } else { limit })
    }

    /// The most that leaves `qdisc` over all its classes, if it is shaped.
    fn throughput(&self, qdisc: &Qdisc, depth: usize) -> Option<u64> {
        let depth = depth.checked_sub(1)?;
        // By the top class that they borrow from.
        let mut groups: HashMap<Handle, u64> = HashMap::new();
        for child in self.children(qdisc) {
            let class = self.classes.get(&child.parent).copied();
            let above = |class: &&ShapedClass| {
                let parent = self.classes.get(&class.parent).copied();
                parent.filter(|parent| parent.id.minor() != 0)
            };
            let top = successors(class, above).take(MAX_DEPTH).last();
            let rates = [class, top].map(|class| self.max_rate(class?, MAX_DEPTH));
            let shaped =
                rates.into_iter().flatten().max().or_else(|| self.throughput(child, depth));
            let Some(rate) = shaped else { return qdisc.rate };
            let group = groups.entry(top.map_or(child.parent, |top| top.id)).or_default();
            *group = rate.max(*group);
        }
        lowest([qdisc.rate, groups.into_values().reduce(u64::saturating_add)])
    }
}

fn lowest<const N: usize>(rates: [Option<u64>; N]) -> Option<u64> {
    rates.into_iter().flatten().filter(|&rate| rate > 0).min()
}

/// These hold or drop packets themselves, so they are read with whatever is under them.
const WHOLE_KINDS: [&str; 3] = ["netem", "red", "sfb"];
const PEEKS_BY_DEQUEUING: [&str; 5] = ["drr", "ets", "hfsc", "htb", "qfq"];
const ORDERED_KINDS: [&str; 12] = [
    "bfifo",
    "choke",
    "gred",
    "netem",
    "noqueue",
    "pfifo",
    "pfifo_head_drop",
    "pie",
    "plug",
    "red",
    "sfb",
    "tbf",
];
