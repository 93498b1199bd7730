//! The table from DSCP to queue, worked out from an interface's tree and the operator's word.

use std::ops::Range;
use std::ptr;

use falcon_proto::meter::Limits;
use falcon_wire::Dscp;

use super::tree::{Tree, has_rings};
use crate::netlink::{Handle, Qdisc};

/// The most queues of one interface that are read.
pub const MAX_QUEUES: usize = 256;

/// Where each class goes on one interface.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Layout {
    /// The queues that some class uses.
    pub queues: Vec<Queue>,
    /// What keeps a class from being read, each with its fix.
    pub problems: Vec<String>,
    classes: Vec<Class>,
}

/// One qdisc that is read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Queue {
    /// How the data plane finds it.
    pub place: Place,
    /// Its handle.
    pub handle: Handle,
    /// The class that it serves.
    pub parent: Handle,
    /// The rates above it.
    pub limits: Limits,
}

/// Where a qdisc hangs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Place {
    /// At the root, which also stands for having no qdisc.
    Root,
    /// On this transmit ring of a multi-queue root.
    Ring(u16),
    /// Anywhere below.
    Child,
}

/// Where one DSCP goes.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Class {
    /// Its part of [`Layout::queues`]: several under a multi-queue root, none if unavailable.
    pub queues: Range<usize>,
    /// Whether it is one queue, in which a new packet waits behind all the others.
    pub is_fifo: bool,
    /// Whether no filter could be sending it elsewhere.
    pub is_certain: bool,
}

impl Layout {
    /// Lays out `tree`. A DSCP that is not `named` goes where unclassified traffic does.
    pub fn of(tree: &Tree, named: &[(Dscp, Handle)]) -> Self {
        let mut builder = Builder { tree, read: Vec::new(), problems: Vec::new() };
        let Some(root) = tree.root() else {
            // An interface that has never been up has no qdisc yet.
            let queue = Queue {
                place: Place::Root,
                handle: Handle(0),
                parent: Handle::ROOT,
                limits: tree.limits(None),
            };
            let class = Class { queues: 0..1, ..Class::default() };
            return Self {
                queues: vec![queue],
                problems: Vec::new(),
                classes: vec![class; Dscp::COUNT],
            };
        };
        let unclassified = builder.class(tree.unclassified(root));
        if unclassified.queues.is_empty() && builder.problems.is_empty() {
            builder
                .problems
                .push("HTB has no default class, so only a DSCP with a --queue is read".to_owned());
        }
        let mut classes: Vec<_> = Dscp::all()
            .map(|dscp| {
                let handle = named.iter().rfind(|&&(named, _)| named == dscp)?.1;
                Some(Class { is_certain: true, ..builder.named_class(dscp, handle, &unclassified) })
            })
            .collect();
        // A leaf that nobody named is fed by filters that we know nothing of, such as one for P'.
        let is_certain = !builder.has_unread_leaf();
        classes[0].get_or_insert(Class { is_certain: true, ..unclassified.clone() });
        Self {
            queues: builder.read.iter().map(|qdisc| builder.queue(qdisc)).collect(),
            classes: classes
                .into_iter()
                .map(|class| class.unwrap_or(Class { is_certain, ..unclassified.clone() }))
                .collect(),
            problems: builder.problems,
        }
    }

    /// Where `dscp` goes.
    pub fn class(&self, dscp: Dscp) -> &Class {
        &self.classes[usize::from(dscp.value())]
    }
}

struct Builder<'a> {
    tree: &'a Tree,
    read: Vec<&'a Qdisc>,
    problems: Vec<String>,
}

impl<'a> Builder<'a> {
    fn named_class(&mut self, dscp: Dscp, handle: Handle, unclassified: &Class) -> Class {
        match self.tree.named(handle) {
            Some(root) if has_rings(root) => unclassified.clone(),
            Some(qdisc) => self.class(vec![qdisc]),
            // Without classes there is only one place to go, whatever it is called.
            None if !self.tree.has_classes() => unclassified.clone(),
            None => {
                self.problems.push(format!("there is no qdisc {handle} for DSCP {dscp}; compare --queue with `tc qdisc show`"));
                Class::default()
            }
        }
    }

    fn class(&mut self, qdiscs: Vec<&'a Qdisc>) -> Class {
        let is_fifo = matches!(qdiscs[..], [only] if self.tree.is_fifo(only));
        let known =
            self.read.iter().position(|&read| matches!(qdiscs[..], [only] if ptr::eq(only, read)));
        let first = known.unwrap_or(self.read.len());
        if first + qdiscs.len() > MAX_QUEUES {
            self.problems.push(format!("it has more than the {MAX_QUEUES} queues that can be read; use fewer transmit rings"));
            return Class::default();
        }
        if known.is_none() {
            self.read.extend(&qdiscs);
        }
        Class { queues: first..first + qdiscs.len(), is_fifo, is_certain: false }
    }

    fn has_unread_leaf(&self) -> bool {
        let leads_to_read = |leaf: &Qdisc| {
            self.read.iter().any(|read| self.tree.lineage(read).any(|above| ptr::eq(above, leaf)))
        };
        let htbs = self.tree.qdiscs.iter().filter(|qdisc| qdisc.kind == "htb");
        !htbs.flat_map(|htb| self.tree.children(htb)).all(leads_to_read)
    }

    fn queue(&self, qdisc: &Qdisc) -> Queue {
        let place = match self.tree.lineage(qdisc).nth(1) {
            None if qdisc.parent == Handle::ROOT => Place::Root,
            Some(above) if has_rings(above) => Place::Ring(qdisc.parent.minor().wrapping_sub(1)),
            _ => Place::Child,
        };
        Queue {
            place,
            handle: qdisc.handle,
            parent: qdisc.parent,
            limits: self.tree.limits(Some(qdisc)),
        }
    }
}
