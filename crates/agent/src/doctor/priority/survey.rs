//! Follows a probe through one interface's qdiscs and filters, to each queue that it may join.
//!
//! A class counts only if a tc filter leads to it. Linux gives a forwarded packet no priority for
//! DSCP 48, so a priomap does not sort it.

use std::collections::{BTreeMap, BTreeSet};

use falcon_config::Rate;
use falcon_linux::netlink::{Filter, Handle, HtbTuning, Link, Netlink, Qdisc, Tuning};
use falcon_wire::Dscp;

use crate::Error;
use crate::doctor::Plan;

/// One interface's qdiscs.
pub(super) struct Tree<'a> {
    ifindex: u32,
    speed: Option<u64>,
    /// By the class that each serves.
    pub(super) qdiscs: BTreeMap<Handle, &'a Qdisc>,
    pub(super) htb_classes: BTreeMap<Handle, HtbTuning>,
    tunings: &'a BTreeMap<(u32, Handle), Tuning>,
}

#[derive(Default)]
pub(super) struct Survey<'a> {
    /// The single queues that probes share with ordinary traffic.
    pub(super) shared: Vec<Leaf<'a>>,
    /// The probes' own HTB classes that need only a better `prio`, each after its problem.
    pub(super) outranked: Vec<(String, Handle)>,
    /// The first problem that has no safe fix.
    pub(super) unfixable: Option<String>,
    /// The first reason why some part cannot be judged.
    pub(super) unknown: Option<String>,
}

pub(super) struct Leaf<'a> {
    pub(super) qdisc: &'a Qdisc,
    /// The `tc` arguments that recreate it.
    pub(super) arguments: &'a str,
    pub(super) position: Position<'a>,
    pub(super) dscps: Vec<Dscp>,
}

/// Where a qdisc stands.
#[derive(Clone, Copy)]
pub(super) struct Position<'a> {
    pub(super) above: Option<&'a Qdisc>,
    /// Whether a filter may name its class, which then cannot be deleted.
    pub(super) is_filtered: bool,
    is_shaped: bool,
    /// The most that can leave it, in bits a second.
    rate: Option<u64>,
    depth: u8,
}

struct Walk<'a, 'n> {
    tree: &'n Tree<'a>,
    netlink: &'n mut Netlink,
    plan: &'n Plan,
    is_ipv4: bool,
    survey: Survey<'a>,
}

impl<'a> Tree<'a> {
    pub(super) fn read(
        netlink: &mut Netlink,
        interface: &Link,
        qdiscs: &'a [Qdisc],
        tunings: &'a BTreeMap<(u32, Handle), Tuning>,
    ) -> Result<Self, Error> {
        let ifindex = interface.index;
        let own = qdiscs.iter().filter(|qdisc| qdisc.ifindex == ifindex);
        Ok(Self {
            ifindex,
            speed: netlink.link_speed(interface),
            qdiscs: own.map(|qdisc| (qdisc.parent, qdisc)).collect(),
            htb_classes: netlink.htb_tunings(ifindex)?,
            tunings,
        })
    }

    /// `None` without a queue.
    pub(super) fn survey(
        &self,
        netlink: &mut Netlink,
        plan: &Plan,
        is_ipv4: bool,
    ) -> Result<Option<Survey<'a>>, Error> {
        let Some(root) = self.qdiscs.get(&Handle::ROOT).filter(|root| root.kind != "noqueue")
        else {
            return Ok(None);
        };
        let mut walk = Walk { tree: self, netlink, plan, is_ipv4, survey: Survey::default() };
        let position = Position {
            above: None,
            is_filtered: false,
            is_shaped: false,
            rate: self.speed,
            depth: 0,
        };
        walk.visit(root, position, &plan.return_classes)?;
        Ok(Some(walk.survey))
    }

    pub(super) fn children(&self, of: &Qdisc) -> impl Iterator<Item = &'a Qdisc> {
        self.qdiscs.range(of.handle..=Handle(of.handle.0 | 0xffff)).map(|(_, qdisc)| *qdisc)
    }

    pub(super) fn tuning(&self, qdisc: &Qdisc) -> Option<&'a Tuning> {
        self.tunings.get(&(self.ifindex, qdisc.parent))
    }

    /// These serve a sparse flow first, and probes are a flow of their own.
    fn queues_flows_apart(&self, qdisc: &Qdisc) -> bool {
        FLOW_QUEUING.contains(&qdisc.kind.as_str())
            && !self.tuning(qdisc).is_some_and(|tuning| tuning.is_one_queue)
    }
}

impl<'a> Walk<'a, '_> {
    fn visit(
        &mut self,
        qdisc: &'a Qdisc,
        position: Position<'a>,
        dscps: &[Dscp],
    ) -> Result<(), Error> {
        let tree = self.tree;
        let kind = qdisc.kind.as_str();
        let below = Position {
            above: Some(qdisc),
            is_filtered: false,
            is_shaped: position.is_shaped || matches!(kind, "tbf" | "htb" | "hfsc"),
            rate: lowest(position.rate, qdisc.rate),
            depth: position.depth + 1,
        };
        let waits = |why: &str| {
            format!("queues {} with all other traffic, in a {kind} {why}", classes(dscps))
        };
        match kind {
            // A dump that raced with a change may hold a loop.
            _ if position.depth == MAX_DEPTH => self.cannot_judge("its qdiscs are changing"),
            _ if tree.queues_flows_apart(qdisc) => {}
            "htb" | "hfsc" | "drr" | "prio" => {
                self.visit_classes(qdisc, below, dscps, position.is_shaped)?
            }
            "netem"
                if qdisc.rate.is_some()
                    || position.is_shaped && tree.children(qdisc).next().is_none() =>
            {
                self.cannot_fix(waits("whose delay and rate they would then escape"));
            }
            "mq" | "netem" | "tbf" => {
                tree.children(qdisc).try_for_each(|child| self.visit(child, below, dscps))?;
            }
            _ if SINGLE_QUEUES.contains(&kind) => {
                let dscps = dscps.to_vec();
                match tree.tuning(qdisc).and_then(|tuning| tuning.arguments.as_deref()) {
                    Some(arguments) => {
                        self.survey.shared.push(Leaf { qdisc, arguments, position, dscps })
                    }
                    None => self.cannot_fix(waits("whose settings cannot be carried over")),
                }
            }
            _ => self.cannot_judge(&format!("how {} sorts", kind.escape_debug())),
        }
        Ok(())
    }

    fn visit_classes(
        &mut self,
        qdisc: &'a Qdisc,
        mut below: Position<'a>,
        dscps: &[Dscp],
        is_shaped: bool,
    ) -> Result<(), Error> {
        let tree = self.tree;
        let filters = self.netlink.filters(tree.ifindex, qdisc.handle, self.is_ipv4)?;
        let filtered = self.netlink.filtered_classes(tree.ifindex, qdisc.handle)?;
        let exists =
            |id: &Handle| tree.qdiscs.contains_key(id) || tree.htb_classes.contains_key(id);
        let default = qdisc.default_class.or(tree.tuning(qdisc).and_then(|it| it.default_class));
        let default = default.filter(|id| id.minor() != 0 && exists(id));
        let is_top = |(id, class): &(&Handle, &HtbTuning)| {
            id.qdisc() == qdisc.handle && class.parent == Handle::ROOT
        };
        let tops = tree.htb_classes.iter().filter(is_top).map(|(_, class)| class.rate);
        below.rate = lowest(below.rate, tops.reduce(u64::saturating_add));

        let (ordinary, _) = reachable(&filters, default, Dscp::BEST_EFFORT);
        let mut joined = BTreeMap::<_, Vec<_>>::new();
        for &dscp in dscps {
            let (ids, is_certain) = reachable(&filters, default, dscp);
            if is_certain {
                ids.into_iter().for_each(|id| joined.entry(id).or_default().push(dscp));
            } else if !tree.children(qdisc).all(|leaf| tree.queues_flows_apart(leaf)) {
                self.cannot_judge("a filter of it goes by more than the headers, or is not u32");
            }
        }
        for (&id, dscps) in &joined {
            let Some(id) = id else {
                self.visit_unclassified(qdisc, &classes(dscps), is_shaped, joined.len() == 1);
                continue;
            };
            let Some(leaf) = tree.qdiscs.get(&id) else {
                self.cannot_judge(&format!("the kernel lists no queue for class {id}"));
                continue;
            };
            if ordinary.contains(&Some(id)) {
                below.is_filtered = filtered.as_ref().is_none_or(|all| all.contains(&id));
                self.visit(leaf, below, dscps)?;
            } else if qdisc.kind == "htb" {
                self.judge_rank(qdisc, id, dscps, &joined, below.rate);
            } else if qdisc.kind == "prio" && default.is_some_and(|band| band < id) {
                let classes = classes(dscps);
                self.cannot_fix(format!(
                    "has a filter that sends {classes} to band {id}, behind ordinary traffic"
                ));
            }
        }
        Ok(())
    }

    /// HTB sends what has no class ahead of all classes, through one FIFO. The others drop it.
    fn visit_unclassified(&mut self, qdisc: &Qdisc, classes: &str, is_shaped: bool, is_all: bool) {
        if qdisc.kind == "htb" && is_shaped {
            self.cannot_fix(format!(
                "queues {classes} with all that HTB {} gives no class; give that a default class",
                qdisc.handle
            ));
        } else if qdisc.kind != "htb" && is_all {
            self.cannot_judge(&format!("no filter gives {classes} a class"));
        }
    }

    /// HTB serves a class first within its rate, and beyond that only if no other has its `prio`.
    fn judge_rank(
        &mut self,
        qdisc: &Qdisc,
        id: Handle,
        dscps: &[Dscp],
        joined: &BTreeMap<Option<Handle>, Vec<Dscp>>,
        rate: Option<u64>,
    ) {
        let all = &self.tree.htb_classes;
        let Some(class) = all.get(&id) else { return };
        let leaves = self.tree.children(qdisc).map(|leaf| leaf.parent);
        let siblings = leaves.filter(|leaf| !joined.contains_key(&Some(*leaf)));
        let best_sibling = siblings.filter_map(|leaf| Some(all.get(&leaf)?.priority)).min();
        let assured_at = |priority: u32| {
            let may_borrow = class.parent != Handle::ROOT
                && best_sibling.is_none_or(|sibling| priority < sibling);
            if may_borrow { class.ceiling } else { class.rate }
        };
        let needed = self.plan.allotment.of(rate);
        let sends = format!("sends {} to class {id}", classes(dscps));
        let lacks_room = format!(
            "{sends}, which is sure of {}, but replies may take {}",
            Rate(assured_at(class.priority)),
            Rate(needed)
        );
        if assured_at(0) < needed {
            self.cannot_fix(format!("{lacks_room}; give it more of the link, or lower --police"));
        } else if best_sibling.is_some_and(|sibling| sibling < class.priority) {
            let problem =
                format!("{sends}, whose prio of {} lets other classes go first", class.priority);
            self.survey.outranked.push((problem, id));
        } else if assured_at(class.priority) < needed {
            self.survey.outranked.push((lacks_room, id));
        }
    }

    fn cannot_fix(&mut self, problem: String) {
        self.survey.unfixable.get_or_insert(problem);
    }

    fn cannot_judge(&mut self, why: &str) {
        self.survey.unknown.get_or_insert_with(|| why.to_owned());
    }
}

/// The classes that a packet of this DSCP may join, by its addresses, where `None` is no class. And
/// whether those are all, which they are not past a rule that cannot be followed.
fn reachable(
    filters: &[Filter],
    default: Option<Handle>,
    dscp: Dscp,
) -> (BTreeSet<Option<Handle>>, bool) {
    let mut ids = BTreeSet::new();
    let mut is_certain = true;
    for filter in filters.iter().filter(|filter| filter.matches(dscp) != Some(false)) {
        is_certain &= filter.class.is_some();
        ids.extend(filter.class.map(Some));
        if filter.matches(dscp) == Some(true) {
            // A rule for everything may be in a hash table, which is listed before its link.
            let is_general = Dscp::all().all(|other| filter.matches(other) == Some(true));
            let has_link = filters.iter().any(|it| it.class.is_none() && !it.keys.is_empty());
            return (ids, is_certain && !(is_general && has_link));
        }
    }
    ids.insert(default);
    (ids, is_certain)
}

/// Such as `DSCP 46 and 48`.
pub(super) fn classes(dscps: &[Dscp]) -> String {
    format!("DSCP {}", dscps.iter().map(Dscp::to_string).collect::<Vec<_>>().join(" and "))
}

fn lowest(one: Option<u64>, other: Option<u64>) -> Option<u64> {
    one.into_iter().chain(other).min()
}

const MAX_DEPTH: u8 = 16;
const FLOW_QUEUING: [&str; 5] = ["cake", "fq", "fq_codel", "fq_pie", "sfq"];
const SINGLE_QUEUES: [&str; 10] = [
    "bfifo",
    "choke",
    "codel",
    "fq_codel",
    "pfifo",
    "pfifo_fast",
    "pfifo_head_drop",
    "pie",
    "red",
    "sfb",
];
