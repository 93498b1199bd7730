//! Which queues a node finds on each interface, and where its figures for them come from.

use std::collections::BTreeMap;

use falcon_config::Rate;
use falcon_linux::dataplane::{Interface, Role};
use falcon_linux::netlink::{Handle, Netlink};
use falcon_linux::queues::{Leaf, Order, Settings};

use super::site::Site;
use super::{Check, listed};
use crate::Error;
use crate::node::roles;

/// Groups of like queues on one interface.
const MAX_GROUPS: usize = 8;

pub(super) fn check(site: &Site<'_>, netlink: &mut Netlink) -> Result<Check, Error> {
    if site.plan.role != super::Role::Node {
        return Ok(Check::skipped("queues", "only a node reports them"));
    }
    let named: Vec<_> =
        site.inside().map(|inside| (inside.name.clone(), Settings::default())).collect();
    let boundary = site.interfaces.iter().filter(|interface| site.is_boundary(interface));
    let boundary: Vec<_> = boundary.cloned().collect();
    let qdiscs = netlink.qdiscs()?;
    let all = roles::assign(netlink, &named, &boundary, &qdiscs)?;
    let has_tunnels = roles::has_tunnels(&all);

    let mut details = Vec::new();
    for assigned in all.into_values() {
        let interface = assigned.survey(netlink, &qdiscs)?;
        let has_queue = interface.leaves.iter().any(|leaf| leaf.kind != "noqueue");
        let relation = match interface.role {
            Role::Served => "",
            _ if !has_queue => continue,
            Role::Ifb => ", for traffic that is redirected to it",
            Role::Parent | Role::Port => ", under an inside interface",
            _ if has_tunnels => ", if a tunnel leaves by it",
            _ => continue,
        };
        let name = interface.link.name.escape_debug();
        details.push(format!("{name}{relation}: {}", describe(&interface)));
    }
    let note = "rates are first estimates, and the rate at which a queue drains overrules them";
    Ok(Check { details, ..Check::passed("queues", note) })
}

fn describe(interface: &Interface) -> String {
    let mut groups: BTreeMap<String, Vec<&Leaf>> = BTreeMap::new();
    // DRR and QFQ may have such queues, but seldom do.
    let is_real =
        |leaf: &&Leaf| leaf.order != Order::Hidden || !matches!(&*leaf.kind, "drr" | "qfq");
    for leaf in interface.leaves.iter().filter(is_real) {
        groups.entry(method(leaf, interface.is_stacked)).or_default().push(leaf);
    }
    let mut parts = Vec::new();
    for (method, leaves) in groups.iter().take(MAX_GROUPS) {
        let under: Vec<_> = (leaves.iter().filter(|leaf| leaf.parent != Handle::ROOT))
            .map(|leaf| leaf.parent.to_string())
            .collect();
        parts.push(match listed(&under) {
            under if under.is_empty() => method.clone(),
            under => format!("under {under}, {method}"),
        });
    }
    if groups.len() > MAX_GROUPS {
        parts.push(format!("{} queues in all", interface.leaves.len()));
    }
    if interface.leaves.len() > 1 {
        parts.push("the traffic's own packets show which it joins".to_owned());
    }
    if interface.is_stacked {
        parts.push("packets are followed to the interface under it".to_owned());
    }
    parts.join("; ")
}

fn method(leaf: &Leaf, is_stacked: bool) -> String {
    let rate = match leaf.limits.ceiling {
        Some(rate) if leaf.limits.is_shaped => format!("shaped to {}", Rate(rate)),
        Some(rate) => format!("at {} by the driver", Rate(rate)),
        None => "at a rate that is unknown until it fills".to_owned(),
    };
    let kind = &leaf.kind;
    match leaf.order {
        _ if kind == "noqueue" && is_stacked => "no queue of its own".to_owned(),
        _ if kind == "noqueue" => format!("no queue, {rate}"),
        Order::Bypass => {
            "no queue for unclassified traffic, since HTB has no default class".to_owned()
        }
        Order::Hidden => {
            format!("a FIFO that the kernel does not list, {rate}, with waits timed")
        }
        Order::Scheduled => format!("{kind} {rate}, with each flow's wait timed"),
        Order::Arrival if leaf.discipline.delay_line.is_zero() => {
            format!("{kind} {rate}, read by its backlog")
        }
        Order::Arrival => {
            let delay = leaf.discipline.delay_line;
            format!("{kind} {rate}, read by its backlog less its delay of {delay:?}")
        }
    }
}
