//! Whether P' really passes the queues (F34), judged by where the qdiscs and their filters put it.
//!
//! A class counts only if a tc filter leads to it. P' passes netfilter by, and Linux gives a forwarded
//! IPv6 packet no priority by its DSCP, so neither marks nor a priomap sort it.

mod commands;

use std::collections::{BTreeSet, HashMap};

use falcon_config::Rate;
use falcon_linux::netlink::{Handle, HtbClass, Netlink, Qdisc, Tuning, Wiring};
use falcon_wire::Dscp;

use self::commands::Commands;
use super::shell::in_turn;
use super::{Check, Finding, Site, Status, listed};
use crate::Error;

pub(super) fn check(site: &Site<'_>, netlink: &mut Netlink) -> Result<Check, Error> {
    let (qdiscs, tunings) = (netlink.qdiscs()?, netlink.tunings()?);
    let addresses = netlink.addresses_by_link()?.into_iter();
    let routed: BTreeSet<_> =
        addresses.filter(|(_, it)| !it.is_unicast_link_local()).map(|(index, _)| index).collect();
    let inside = site.inside().filter(|it| site.has_sides() || routed.contains(&it.link.index));
    let (mut findings, mut first, mut idle, mut unknown) = (vec![], vec![], vec![], vec![]);
    for interface in site.with_members(inside) {
        let name = &interface.link.name;
        match Judge::verdict(site, interface, &qdiscs, &tunings, netlink)? {
            Verdict::First => first.push(name),
            Verdict::NoQueue => idle.push(name),
            Verdict::Unknown(why) => unknown.push(format!("{}: {why}", name.escape_debug())),
            Verdict::Waits(problem, fix) => {
                findings.push(Finding::on(interface, Status::Warning, &problem, in_turn(&fix)));
            }
        }
    }
    let goes_first = format!("{} goes first on", classes(&site.plan.return_classes));
    let parts = [(goes_first.as_str(), first), ("no queue on", idle)];
    let well: Vec<_> = (parts.into_iter().filter(|(_, names)| !names.is_empty()))
        .map(|(what, names)| format!("{what} {}", listed(names)))
        .collect();
    Ok(match Check::of("priority", findings, well.join("; ")) {
        check if !unknown.is_empty() => {
            check.except(format!("cannot judge {}", unknown.join("; ")))
        }
        check if check.findings.is_empty() && well.is_empty() => {
            check.except("no interface has an IPv6 address")
        }
        check => check,
    })
}

enum Verdict {
    First,
    NoQueue,
    /// With the reason.
    Unknown(String),
    /// With the problem, and the commands that fix it.
    Waits(String, Vec<String>),
}

/// Of one interface.
struct Judge<'a> {
    site: &'a Site<'a>,
    netlink: &'a mut Netlink,
    ifindex: u32,
    qdiscs: Vec<&'a Qdisc>,
    tunings: &'a HashMap<(u32, Handle), Tuning>,
    commands: Commands,
    /// Levels left. A dump that raced with a change may hold a loop.
    depth: u8,
}

impl<'a> Judge<'a> {
    fn verdict(
        site: &'a Site<'a>,
        interface: &Wiring,
        qdiscs: &'a [Qdisc],
        tunings: &'a HashMap<(u32, Handle), Tuning>,
        netlink: &'a mut Netlink,
    ) -> Result<Verdict, Error> {
        let (ifindex, speed) = (interface.link.index, netlink.link_speed(&interface.link));
        let qdiscs: Vec<_> = qdiscs.iter().filter(|qdisc| qdisc.ifindex == ifindex).collect();
        let commands = Commands::new(&interface.link.name, &qdiscs);
        let mut judge = Self { site, netlink, ifindex, qdiscs, tunings, commands, depth: 16 };
        match judge.under(Handle::ROOT).filter(|root| root.kind != "noqueue") {
            Some(root) => judge.judge(root, &site.plan.return_classes, speed),
            None if interface.lower.is_some() => {
                Ok(Verdict::Unknown("its queue is that of the interface under it".to_owned()))
            }
            None => Ok(Verdict::NoQueue),
        }
    }

    fn under(&self, class: Handle) -> Option<&'a Qdisc> {
        self.qdiscs.iter().copied().find(|qdisc| qdisc.parent == class)
    }

    fn children(&self, of: &Qdisc) -> Vec<&'a Qdisc> {
        let is_child = |it: &&Qdisc| it.parent != Handle::ROOT && it.parent.qdisc() == of.handle;
        self.qdiscs.iter().copied().filter(is_child).collect()
    }

    fn tuning(&self, qdisc: &Qdisc) -> Tuning {
        self.tunings.get(&(self.ifindex, qdisc.parent)).copied().unwrap_or_default()
    }

    /// `rate` is the most that can leave `qdisc`.
    fn judge(
        &mut self,
        qdisc: &Qdisc,
        dscps: &[Dscp],
        rate: Option<u64>,
    ) -> Result<Verdict, Error> {
        let Some(depth) = self.depth.checked_sub(1) else {
            return Ok(Verdict::Unknown("its qdiscs are changing".to_owned()));
        };
        self.depth = depth;
        let verdict = match (qdisc.kind.as_str(), self.children(qdisc).first()) {
            ("htb" | "prio", _) => self.judge_classes(qdisc, dscps, rate),
            ("mq", _) => self.judge_rings(qdisc, dscps, rate),
            ("tbf", Some(child)) => self.judge(child, dscps, lowest(rate, qdisc.rate)),
            _ if is_classless(qdisc) => {
                let fix = self.commands.add_classes(qdisc, self.tuning(qdisc), dscps, rate);
                Ok(Verdict::Waits(classless(qdisc, dscps), fix))
            }
            (kind, _) => Ok(Verdict::Unknown(format!("how {} sorts", kind.escape_debug()))),
        };
        self.depth += 1;
        verdict
    }

    fn judge_rings(
        &mut self,
        mq: &Qdisc,
        dscps: &[Dscp],
        rate: Option<u64>,
    ) -> Result<Verdict, Error> {
        let (plain, others): (Vec<_>, Vec<_>) =
            self.children(mq).into_iter().partition(|ring| is_classless(ring));
        let (mut problem, mut fix, mut verdict) = (None, Vec::new(), Verdict::First);
        if let Some(first) = plain.first() {
            problem = Some(classless(first, dscps));
            fix = self.commands.add_classes_to_rings(mq, &plain, self.tuning(first), dscps, rate);
        }
        for ring in others {
            match self.judge(ring, dscps, rate)? {
                Verdict::Waits(why, more) => {
                    problem.get_or_insert(why);
                    fix.extend(more);
                }
                unknown @ Verdict::Unknown(_) => verdict = unknown,
                _ => {}
            }
        }
        Ok(problem.map_or(verdict, |problem| Verdict::Waits(problem, fix)))
    }

    fn judge_classes(
        &mut self,
        qdisc: &Qdisc,
        dscps: &[Dscp],
        rate: Option<u64>,
    ) -> Result<Verdict, Error> {
        let filters = self.netlink.filters(self.ifindex, qdisc.handle)?;
        let exists = |class: &Handle| self.under(*class).is_some();
        let default = qdisc.default_class.or(self.tuning(qdisc).default_class).filter(exists);
        // The inner `None` is HTB's way past all its classes.
        let class_of = |dscp| match filters.iter().find(|it| it.matches(dscp) != Some(false)) {
            Some(filter) => filter.matches(dscp).and(filter.class).filter(exists).map(Some),
            None => Some(default),
        };
        let Some(joined) = dscps.iter().map(|&dscp| class_of(dscp)).collect::<Option<Vec<_>>>()
        else {
            return Ok(Verdict::Unknown("a filter of it goes by more than the DSCP".to_owned()));
        };
        let common = class_of(Dscp::BEST_EFFORT).unwrap_or(default);
        let joined: Vec<_> =
            dscps.iter().zip(joined).filter_map(|(&dscp, class)| Some((dscp, class?))).collect();
        let is_behind = |class: Handle| match common {
            Some(common) if qdisc.kind == "prio" => class.minor() >= common.minor(),
            common => Some(class) == common,
        };
        let behind: Vec<_> = joined.iter().filter(|it| is_behind(it.1)).map(|it| it.0).collect();
        let all = self.netlink.htb_classes(self.ifindex)?;
        let tops =
            all.iter().filter(|it| it.id.qdisc() == qdisc.handle && it.parent == Handle::ROOT);
        let rate = lowest(rate, tops.map(|it| it.ceiling).reduce(u64::saturating_add));
        let needed = self.site.plan.allotment.of(rate);

        let Some(common) = common.filter(|_| !behind.is_empty()) else {
            return self.judge_ranks(qdisc, &joined, &all, needed);
        };
        let inner = self.under(common).map(|leaf| self.judge(leaf, &behind, rate)).transpose()?;
        if let Some(verdict @ Verdict::First) = inner {
            return Ok(verdict);
        }
        let problem = format!(
            "does not put {} ahead of class {common}, where ordinary traffic waits. {EFFECT}",
            classes(&behind)
        );
        let lists = self.netlink.rule_lists(self.ifindex, qdisc.handle)?;
        let (class, mut fix) = match (all.iter().find(|class| class.id == common), inner) {
            (Some(sibling), _) => self.commands.add_htb_class(sibling, &all, needed, rate),
            // No band is ahead of it.
            (None, Some(inner)) if common.minor() == 1 => return Ok(inner),
            (None, _) => (Handle(qdisc.handle.0 | 1), Vec::new()),
        };
        fix.extend(self.commands.add_filters(class, &behind, &lists));
        Ok(Verdict::Waits(problem, fix))
    }

    /// HTB serves a class first within its rate, and beyond that only if no other has its `prio`.
    fn judge_ranks(
        &mut self,
        qdisc: &Qdisc,
        joined: &[(Dscp, Handle)],
        all: &[HtbClass],
        needed: u64,
    ) -> Result<Verdict, Error> {
        let ranks = self.netlink.htb_priorities(self.ifindex)?;
        let leaves = self.children(qdisc).into_iter().map(|leaf| leaf.parent);
        let rivals = leaves.filter(|&leaf| joined.iter().all(|&(_, own)| own != leaf));
        let best_rival = rivals.filter_map(|leaf| ranks.get(&leaf)).min();
        let faults = joined.iter().filter_map(|&(dscp, id)| {
            let (class, rank) = (all.iter().find(|class| class.id == id)?, ranks.get(&id)?);
            let assured = if best_rival == Some(rank) { class.rate } else { class.ceiling };
            let fault = if best_rival.is_some_and(|rival| rival < rank) {
                format!("whose prio of {rank} lets other classes go first")
            } else if assured < needed {
                format!("which is sure of {}, but answers may take {}", Rate(assured), Rate(needed))
            } else {
                return None;
            };
            let problem = format!("sends DSCP {dscp} to class {id}, {fault}. {EFFECT}");
            Some((problem, self.commands.raise_htb_class(class, needed)))
        });
        let (problems, fix): (Vec<_>, BTreeSet<_>) = faults.unzip();
        let waits = |problem| Verdict::Waits(problem, fix.into_iter().collect());
        Ok(problems.into_iter().next().map_or(Verdict::First, waits))
    }
}

fn is_classless(qdisc: &Qdisc) -> bool {
    FIFOS.contains(&qdisc.kind.as_str()) || FAIR_QUEUES.contains(&qdisc.kind.as_str())
}

fn classless(qdisc: &Qdisc, dscps: &[Dscp]) -> String {
    let (kind, classes) = (&qdisc.kind, classes(dscps));
    if FIFOS.contains(&kind.as_str()) {
        format!("queues {classes} with all other traffic, in a {kind}. {EFFECT}")
    } else {
        format!("has {kind}, which favours {classes} only while answers are sparse. {EFFECT}")
    }
}

fn classes(dscps: &[Dscp]) -> String {
    format!("DSCP {}", dscps.iter().map(Dscp::to_string).collect::<Vec<_>>().join(" and "))
}

fn lowest(one: Option<u64>, other: Option<u64>) -> Option<u64> {
    one.into_iter().chain(other).min()
}

const EFFECT: &str = "Under load, readings then come late or not at all.";
const FIFOS: [&str; 6] = ["pfifo", "bfifo", "pfifo_head_drop", "pfifo_fast", "codel", "pie"];
const FAIR_QUEUES: [&str; 4] = ["fq", "fq_codel", "fq_pie", "sfq"];
