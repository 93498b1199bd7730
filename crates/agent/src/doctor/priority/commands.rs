//! The `tc` commands that give P' priority on one interface, and keep its shapers.

use std::fs;
use std::path::Path;

use falcon_linux::netlink::{Handle, HtbClass, Qdisc, RuleList, Tuning};
use falcon_wire::Dscp;

use crate::doctor::shell::in_turn;
use crate::doctor::{machine, quoted};

pub(super) struct Commands {
    device: String,
    /// The qdiscs' handles, with those that the commands so far would add.
    taken: Vec<Handle>,
}

impl Commands {
    pub(super) fn new(interface: &str, qdiscs: &[&Qdisc]) -> Self {
        Self { device: quoted(interface), taken: qdiscs.iter().map(|it| it.handle).collect() }
    }

    /// Puts two classes in the place of `old`, of which the second has a queue of its kind.
    pub(super) fn add_classes(
        &mut self,
        old: &Qdisc,
        tuning: Tuning,
        dscps: &[Dscp],
        rate: Option<u64>,
    ) -> Vec<String> {
        let place = if old.parent == Handle::ROOT {
            "root".to_owned()
        } else {
            format!("parent {}", old.parent)
        };
        let handle = self.free_handle().to_string();
        self.two_classes(&place, &handle, &leaf(old, tuning), dscps, rate)
    }

    /// The same on each of these transmit rings.
    pub(super) fn add_classes_to_rings(
        &mut self,
        mq: &Qdisc,
        rings: &[&Qdisc],
        tuning: Tuning,
        dscps: &[Dscp],
        rate: Option<u64>,
    ) -> Vec<String> {
        // The rings of a root that the kernel made cannot be named.
        let root = if mq.handle.0 == 0 { self.free_handle() } else { mq.handle };
        let renaming = format!("tc qdisc replace dev {} root handle {root} mq", self.device);
        let mut minors: Vec<_> = rings.iter().map(|ring| ring.parent.minor()).collect();
        minors.sort_unstable();
        let minors: Vec<_> = minors.iter().map(|minor| format!("{minor:x}")).collect();
        let (place, leaf) = (format!("parent {root}$ring"), leaf(rings[0], tuning));
        let each = in_turn(&self.two_classes(&place, "f$ring:", &leaf, dscps, rate));
        let all =
            format!("for ring in {}; do\n  {}\ndone", minors.join(" "), each.replace('\n', "\n  "));
        (root != mq.handle).then_some(renaming).into_iter().chain([all]).collect()
    }

    /// Adds a class that goes first, beside `sibling`.
    pub(super) fn add_htb_class(
        &self,
        sibling: &HtbClass,
        all: &[HtbClass],
        rate: u64,
        link: Option<u64>,
    ) -> (Handle, Vec<String>) {
        let mut ids = (1..=0xffff).map(|minor| Handle(sibling.id.qdisc().0 | minor));
        let id = ids.find(|&id| all.iter().all(|class| class.id != id)).unwrap_or(sibling.id);
        // A class at the top can borrow nothing.
        let ceiling = link.filter(|_| sibling.parent != Handle::ROOT).unwrap_or(0).max(rate);
        (id, vec![self.htb_class("add", &HtbClass { id, parent: sibling.parent, rate, ceiling })])
    }

    pub(super) fn raise_htb_class(&self, class: &HtbClass, needed: u64) -> String {
        let (rate, ceiling) = (class.rate.max(needed), class.ceiling.max(needed));
        self.htb_class("change", &HtbClass { rate, ceiling, ..*class })
    }

    /// Filters that are tried before any that `lists` has for IPv6.
    pub(super) fn add_filters(
        &self,
        class: Handle,
        dscps: &[Dscp],
        lists: &[RuleList],
    ) -> Vec<String> {
        let usable = |preference| match lists.iter().find(|list| list.preference == preference) {
            Some(list) => Some((preference, list.protocol?)),
            None => Some((preference, "ipv6")),
        };
        let list = (1..=u16::MAX).find_map(usable).unwrap_or((1, "ipv6"));
        self.filters(&class.qdisc().to_string(), class.minor(), list, dscps)
    }

    fn filters(&self, qdisc: &str, minor: u16, list: (u16, &str), dscps: &[Dscp]) -> Vec<String> {
        let (device, (preference, protocol)) = (&self.device, list);
        let filter = |dscp: &Dscp| {
            // Rules are tried by their handles, and those that tc picks start at 800.
            let (item, class) = (dscp.value() + 1, dscp.traffic_class());
            let test = match protocol {
                "ipv6" => format!("ip6 priority {class:#x} 0xfc"),
                _ => format!("u16 0x6{class:02x}0 0xffc0 at 0"),
            };
            format!(
                "tc filter add dev {device} parent {qdisc} protocol {protocol} prio {preference} \
                 handle ::{item:x} u32 match {test} flowid {qdisc}{minor:x}"
            )
        };
        dscps.iter().map(filter).collect()
    }

    fn two_classes(
        &self,
        place: &str,
        handle: &str,
        leaf: &str,
        dscps: &[Dscp],
        rate: Option<u64>,
    ) -> Vec<String> {
        let device = &self.device;
        let replace = format!("tc qdisc replace dev {device} {place} handle {handle}");
        let mut commands = if has_prio() {
            vec![format!("{replace} prio bands 2 priomap{}", " 1".repeat(16))]
        } else {
            // Classes that are faster than their link never run out of tokens, so the order is strict.
            let rates = htb_rates(rate.map_or(FASTEST_LINK, |rate| rate.saturating_mul(2)), None);
            let class = |minor, rank| {
                format!(
                    "tc class add dev {device} parent {handle} classid {handle}{minor} htb {rates} prio {rank}"
                )
            };
            vec![format!("{replace} htb default 2"), class(1, 0), class(2, 1)]
        };
        commands.push(format!("tc qdisc replace dev {device} parent {handle}2 {leaf}"));
        commands.extend(self.filters(handle, 1, (1, "ipv6"), dscps));
        commands
    }

    fn htb_class(&self, verb: &str, class: &HtbClass) -> String {
        let parent = if class.parent == Handle::ROOT { class.id.qdisc() } else { class.parent };
        let (device, rates) = (&self.device, htb_rates(class.rate, Some(class.ceiling)));
        format!(
            "tc class {verb} dev {device} parent {parent} classid {} htb {rates} prio 0",
            class.id
        )
    }

    fn free_handle(&mut self) -> Handle {
        let mut handles = (1..0xffff).map(|major| Handle(major << 16));
        let free = handles.find(|handle| !self.taken.contains(handle)).unwrap_or_default();
        self.taken.push(free);
        free
    }
}

fn leaf(old: &Qdisc, tuning: Tuning) -> String {
    let kind = if old.kind == "pfifo_fast" { "pfifo" } else { &old.kind };
    tuning.limit.map_or(kind.to_owned(), |limit| format!("{kind} limit {limit}"))
}

/// With bursts of a millisecond, so that a late timer costs nothing.
fn htb_rates(rate: u64, ceiling: Option<u64>) -> String {
    let burst = (ceiling.unwrap_or(rate) / 8000).max(2 * FRAME);
    let ceiling = ceiling.map_or(String::new(), |ceiling| format!(" ceil {}", bits(ceiling)));
    format!("rate {}{ceiling} burst {burst} cburst {burst} quantum {FRAME}", bits(rate))
}

/// Rounded up, since the kernel keeps whole bytes.
fn bits(rate: u64) -> String {
    match rate.div_ceil(1000).max(1) {
        kilobits if kilobits % 1000 == 0 => format!("{}mbit", kilobits / 1000),
        kilobits => format!("{kilobits}kbit"),
    }
}

fn has_prio() -> bool {
    let lists = |list| {
        fs::read_to_string(format!("/lib/modules/{}/modules.{list}", machine::release()))
            .is_ok_and(|modules| modules.contains("/sch_prio.ko"))
    };
    Path::new("/sys/module/sch_prio").exists() || lists("builtin") || lists("dep")
}

const FRAME: u64 = 1514;
const FASTEST_LINK: u64 = 400_000_000_000;
