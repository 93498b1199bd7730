//! Whether each of a node's interfaces is inside the domain, or else is guarded (F31).

use std::collections::BTreeSet;

use falcon_linux::boundary::Attached;
use falcon_linux::netlink::Wiring;
use falcon_linux::prerequisites::{self, Capability};

use super::shell::{ipv6_setting, set_ipv6};
use super::{Check, Finding, Role, Site, Status, listed, quoted};

pub(super) fn check(site: &Site<'_>) -> Check {
    const NAME: &str = "interfaces";
    let plan = site.plan;
    if plan.role != Role::Node {
        return Check::skipped(NAME, "only a node has a boundary");
    } else if !site.has_sides() {
        return Check::skipped(NAME, "none is known to be inside; give --interface or --config");
    }
    let may_look = prerequisites::require("looking", &[Capability::NetAdmin, Capability::SysAdmin]);
    let has_filter = |it: &Wiring| {
        may_look.as_ref().ok().and_then(|()| Attached::default().find_on(&it.link).ok())
    };
    let inside: BTreeSet<_> = site.inside().map(|it| it.link.index).collect();
    let is_guarded = |it: &Wiring| site.is_boundary(it) || has_filter(it) == Some(true);
    let guarded: Vec<_> = site.interfaces.iter().filter(|it| is_guarded(it)).collect();
    let guarded_indexes = guarded.iter().map(|it| it.link.index).collect();

    let examine = |interface: &Wiring| {
        let command = |verb, flags: &str| {
            let boundary = quoted(&format!("--boundary={}", interface.link.name));
            format!("{} node --{verb} {boundary}{flags}", plan.invocation[0])
        };
        let (severity, problem, fix) = match has_filter(interface) {
            Some(true) if inside.contains(&interface.link.index) => (
                Status::Error,
                "is inside the domain, but an earlier boundary filter drops all probes there. Stop \
                 the node first, if it runs.",
                command("detach", ""),
            ),
            Some(false) if site.is_boundary(interface) => (
                Status::Warning,
                "is a boundary, but has no filter, and is open until the node starts.",
                command("attach", &plan.domain_flags),
            ),
            _ if !is_open(site, interface, &inside, &guarded_indexes) => return None,
            _ if !interface.link.is_ethernet && !interface.link.is_bare => {
                let setting = format!("conf/{}/disable_ipv6", interface.link.name);
                ipv6_setting(&setting).filter(|&is_disabled| is_disabled == 0)?;
                let problem =
                    "is not inside the domain, and no boundary filter can read its frames.";
                (Status::Warning, problem, set_ipv6(&setting, 1))
            }
            _ => (
                Status::Warning,
                "is neither inside nor a boundary, so outsiders there can send to the domain's SIDs \
                 and in its priority class. Add it to the node's `interface` or `boundary`. If it \
                 leads out of the domain, this guards it until the next boot.",
                command("attach", &plan.domain_flags),
            ),
        };
        Some(Finding::on(interface, severity, problem, fix))
    };
    let sides = [("inside", site.inside().collect()), ("boundary", guarded.clone())];
    let sides = sides.map(|(side, all): (_, Vec<_>)| match all.as_slice() {
        [] => format!("{side}: none"),
        all => format!("{side}: {}", listed(all.iter().map(|it| &it.link.name))),
    });
    let check =
        Check::of(NAME, site.interfaces.iter().filter_map(examine).collect(), sides.join("; "));

    let exists = |name: &&String| site.interfaces.iter().any(|it| it.link.name == **name);
    match listed(plan.inside.iter().chain(&plan.boundary).filter(|name| !exists(name))) {
        absent if !absent.is_empty() => check.except(format!("named, but absent: {absent}")),
        _ if may_look.is_err() => check.except("only root can see which have a filter"),
        _ => check,
    }
}

/// Of interfaces that are stacked, one speaks for all: a filter on a trunk guards its VLANs, and
/// would drop the probes of one that is inside.
fn is_open(
    site: &Site<'_>,
    interface: &Wiring,
    inside: &BTreeSet<u32>,
    guarded: &BTreeSet<u32>,
) -> bool {
    let own = interface.link.index;
    let is_placed = |index| inside.contains(&index) || guarded.contains(&index);
    let members = || site.interfaces.iter().filter(|other| other.master == Some(own));
    let is_spoken_for = interface.master.is_some()
        || interface.lower.is_some_and(|lower| guarded.contains(&lower))
        || site.inside().any(|other| other.lower == Some(own))
        || members().any(|member| inside.contains(&member.link.index))
        || (members().count() > 0 && members().all(|member| is_placed(member.link.index)));
    interface.carries_packets && !is_placed(own) && !is_spoken_for
}
