//! The `tc` commands that let probes pass a queue.
//!
//! They only put a scheduler of two bands where a leaf was, with the old queue as its second
//! band. That sends whenever it is asked to, so every rate, class and filter above it stays as it is.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use falcon_linux::netlink::{Handle, HtbTuning};
use falcon_wire::Dscp;

use super::survey::{Leaf, Tree};
use crate::doctor::shell::in_turn;
use crate::doctor::{Fix, machine, quoted};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Scheduler {
    TwoBands,
    /// The bands, priomap and limits of a `pfifo_fast`, which itself takes no filter.
    ThreeBands,
    /// For a kernel without `prio`. Classes faster than any link never run out of tokens.
    Htb,
}

/// Gives the reason if there is no harmless fix.
pub(super) fn split_leaves(interface: &str, tree: &Tree, leaves: &[Leaf]) -> Result<Fix, String> {
    if leaves.len() > MAX_LEAVES {
        return Err("where so many classes are made, give each a flow-queuing qdisc".to_owned());
    }
    let device = quoted(interface);
    let taken: BTreeSet<_> = tree.qdiscs.values().map(|qdisc| qdisc.handle).collect();
    let mut free = (1..0xffff).map(|major| Handle(major << 16)).filter(|it| !taken.contains(it));
    let mut free_handle = || free.next().ok_or("it has no qdisc handle left");

    let mut fix = Vec::new();
    let mq = leaves[0].position.above.filter(|above| above.kind == "mq");
    // The rings of a root that the kernel made cannot be named.
    let new_root = mq.filter(|mq| mq.handle.0 == 0).map(|_| free_handle()).transpose()?;
    fix.extend(new_root.map(|root| format!("tc qdisc replace dev {device} root handle {root} mq")));

    let has_prio = has_prio();
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    let mut undo = Vec::new();
    for leaf in leaves {
        let scheduler = match (leaf.qdisc.kind.as_str(), has_prio) {
            ("pfifo_fast", false) => {
                return Err("this kernel has no prio to keep its bands".to_owned());
            }
            ("pfifo_fast", true) => Scheduler::ThreeBands,
            (_, true) => Scheduler::TwoBands,
            (_, false) => Scheduler::Htb,
        };
        let parent = match leaf.qdisc.parent {
            Handle::ROOT => "root".to_owned(),
            class => format!("parent {}", Handle(class.0 | new_root.map_or(0, |root| root.0))),
        };
        let handle = free_handle()?;
        let added = (scheduler != Scheduler::ThreeBands).then_some(handle);
        undo.push(in_turn(&restore(&device, tree, leaf, &parent, added)));
        groups.entry((scheduler, &leaf.dscps)).or_default().push((parent, handle, queue_of(leaf)));
    }
    for ((scheduler, dscps), members) in groups {
        let split = |parent: &str, handle: &str, queue: &str| {
            in_turn(&split(&device, parent, handle, queue, scheduler, dscps))
        };
        if let [(parent, handle, queue)] = &members[..] {
            fix.push(split(parent, &handle.to_string(), queue));
            continue;
        }
        // Only a root has no parent, and it is the one leaf.
        let body = split("parent $class", "${handle}", "\"$@\"").replace('\n', "\n  ");
        fix.push(format!("prioritize() (\n  class=$1 handle=$2 && shift 2 &&\n  {body}\n)"));
        fix.extend(members.iter().map(|(parent, handle, queue)| {
            format!("prioritize {} {handle} {queue}", parent.trim_start_matches("parent "))
        }));
    }
    // Rings that the kernel made come back with their root.
    if let Some(mq) = mq.filter(|mq| tree.children(mq).all(|ring| ring.handle.0 == 0)) {
        let mut commands = vec![format!("tc qdisc del dev {device} root")];
        if new_root.is_none() {
            commands.push(format!("tc qdisc replace dev {device} root handle {} mq", mq.handle));
        }
        undo = vec![in_turn(&commands)];
    }
    // Each leaf's undo stands alone, so that it also serves after a fix that failed halfway.
    Ok(Fix::new(in_turn(&fix), undo.join("\n")))
}

/// Changes nothing of an HTB class but its `prio`.
pub(super) fn put_first(interface: &str, tree: &Tree, id: Handle) -> Option<Fix> {
    let class = tree.htb_classes.get(&id)?;
    let change = |priority| htb_class("change", &quoted(interface), id, class, priority);
    Some(Fix::new(change(0)?, change(class.priority)?))
}

fn split(
    device: &str,
    parent: &str,
    handle: &str,
    queue: &str,
    scheduler: Scheduler,
    dscps: &[Dscp],
) -> Vec<String> {
    let replace = format!("tc qdisc replace dev {device} {parent} handle {handle}");
    let class = |minor: u32, prio: u32| {
        format!(
            "tc class add dev {device} parent {handle} classid {handle}{minor} htb {UNLIMITED} prio {prio}"
        )
    };
    let mut commands = match scheduler {
        Scheduler::TwoBands => vec![format!("{replace} prio bands 2 priomap{}", " 1".repeat(16))],
        Scheduler::ThreeBands => vec![format!("{replace} prio")],
        Scheduler::Htb => vec![format!("{replace} htb default 2"), class(1, 0), class(2, 1)],
    };
    if scheduler != Scheduler::ThreeBands {
        commands.push(format!("tc qdisc replace dev {device} parent {handle}2 {queue}"));
    }
    for selector in ["ipv6 prio 1 u32 match ip6 priority", "ip prio 2 u32 match ip dsfield"] {
        commands.extend(dscps.iter().map(|dscp| {
            let class = dscp.traffic_class();
            format!("tc filter add dev {device} parent {handle} protocol {selector} {class:#x} 0xfc flowid {handle}1")
        }));
    }
    commands
}

/// Puts the leaf back. `holder` is the added scheduler, if the leaf has become its second band.
fn restore(
    device: &str,
    tree: &Tree,
    leaf: &Leaf,
    parent: &str,
    holder: Option<Handle>,
) -> Vec<String> {
    let put_back = format!("tc qdisc replace dev {device} {parent} {}", queue_of(leaf));
    if leaf.qdisc.handle.0 == 0 {
        return remake_unnamed(device, tree, leaf, parent).unwrap_or_else(|| vec![put_back]);
    }
    // The second band has to give the handle up first.
    let release = holder.map(|holder| format!("tc qdisc del dev {device} parent {holder}2"));
    release.into_iter().chain([put_back]).collect()
}

/// Has the kernel make its own queue again, where it can be made to. Under most parents, deleting a
/// leaf leaves no queue at all, or one that is not listed and that a node therefore cannot read.
fn remake_unnamed(device: &str, tree: &Tree, leaf: &Leaf, parent: &str) -> Option<Vec<String>> {
    let delete = format!("tc qdisc del dev {device} {parent}");
    let Some(above) = leaf.position.above else { return Some(vec![delete]) };
    match above.kind.as_str() {
        "prio" => Some(vec![delete]),
        "tbf" => {
            let arguments = tree.tuning(above)?.arguments.as_ref()?;
            let change =
                format!("tc qdisc change dev {device} handle {} {arguments}", above.handle);
            Some(vec![delete, change])
        }
        "htb" if !leaf.position.is_filtered => {
            let id = leaf.qdisc.parent;
            let class = tree.htb_classes.get(&id)?;
            let add = htb_class("add", device, id, class, class.priority)?;
            Some(vec![format!("tc class del dev {device} classid {id}"), add])
        }
        _ => None,
    }
}

/// The leaf keeps its handle, by which scripts and `--queue` may know it.
fn queue_of(leaf: &Leaf) -> String {
    match leaf.qdisc.handle {
        Handle(0) => leaf.arguments.to_owned(),
        handle => format!("handle {handle} {}", leaf.arguments),
    }
}

fn htb_class(verb: &str, device: &str, id: Handle, class: &HtbTuning, prio: u32) -> Option<String> {
    let parent = if class.parent == Handle::ROOT { id.qdisc() } else { class.parent };
    let settings = class.arguments.as_ref()?;
    Some(format!(
        "tc class {verb} dev {device} parent {parent} classid {id} {settings} prio {prio}"
    ))
}

fn has_prio() -> bool {
    let lists = |list| {
        fs::read_to_string(format!("/lib/modules/{}/modules.{list}", machine::release()))
            .is_ok_and(|modules| modules.contains("/sch_prio.ko"))
    };
    Path::new("/sys/module/sch_prio").exists() || lists("builtin") || lists("dep")
}

/// With bursts of a millisecond.
const UNLIMITED: &str = "rate 800gbit burst 100000000 cburst 100000000 quantum 1514";
/// Keeps the fix within the 128 KiB that `sh -c` takes.
const MAX_LEAVES: usize = 512;
