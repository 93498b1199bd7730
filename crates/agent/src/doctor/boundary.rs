//! Whether boundary filters are where the settings put them, and none blocks probes (F31).
//!
//! A node keeps Falcon's packets off every interface that is not named, so those need nothing.

use falcon_linux::boundary::Attached;
use falcon_linux::netlink::Link;
use falcon_linux::prerequisites::{self, Capability};

use super::{Check, Finding, Fix, Role, Site, Status, listed, quoted};

pub(super) fn check(site: &Site<'_>) -> Check {
    const NAME: &str = "interfaces";
    let plan = site.plan;
    if plan.role != Role::Node {
        return Check::skipped(NAME, "only a node has a boundary");
    } else if !site.has_sides() {
        return Check::skipped(NAME, "none is known to be inside; give --interface or --config");
    }
    let may_look = prerequisites::require("looking", &[Capability::NetAdmin, Capability::SysAdmin]);
    let has_filter =
        |it: &Link| may_look.as_ref().ok().and_then(|()| Attached::default().find_on(it).ok());
    let carriers = site.carriers(site.inside());
    let carries_probes = |it: &Link| carriers.iter().any(|other| other.index == it.index);

    let examine = |interface: &Link| {
        let command = |verb, flags: &str| {
            let boundary = quoted(&format!("--boundary={}", interface.name));
            format!("{} node --{verb} {boundary}{flags}", plan.invocation[0])
        };
        let attach = command("attach", &plan.domain_flags);
        let detach = command("detach", "");
        let finding = |severity, problem, fix| Some(Finding::on(interface, severity, problem, fix));
        match (carries_probes(interface), site.is_boundary(interface), has_filter(interface)) {
            (true, true, _) => finding(Status::Error, CROSSED, None),
            (true, false, Some(true)) => {
                finding(Status::Error, STALE, Some(Fix::new(detach, attach)))
            }
            (false, true, Some(false)) => {
                finding(Status::Warning, OPEN, Some(Fix::new(attach, detach)))
            }
            _ => None,
        }
    };
    let (guarded, unnamed): (Vec<_>, Vec<_>) = (site.interfaces.iter())
        .filter(|it| {
            site.is_boundary(it) || it.carries_packets && !it.is_ifb() && !carries_probes(it)
        })
        .partition(|it| site.is_boundary(it) || has_filter(it) == Some(true));
    let sides =
        [("inside", site.inside().collect()), ("boundary", guarded), ("closed to probes", unnamed)];
    let sides = sides.map(|(side, all): (_, Vec<_>)| match all.as_slice() {
        [] => format!("{side}: none"),
        all => format!("{side}: {}", listed(all.iter().map(|it| &it.name))),
    });
    let check =
        Check::of(NAME, site.interfaces.iter().filter_map(examine).collect(), sides.join("; "));

    let exists = |name: &&String| site.interfaces.iter().any(|it| it.name == **name);
    match listed(plan.inside.iter().chain(&plan.boundary).filter(|name| !exists(name))) {
        absent if !absent.is_empty() => check.except(format!("named, but absent: {absent}")),
        _ if may_look.is_err() => check.except("only root can see which have a filter"),
        _ => check,
    }
}

const CROSSED: &str = "is a boundary, but the traffic of an inside interface crosses it, so its \
    filter drops all probes there. Take it out of the node's `boundary`.";
const STALE: &str = "is inside the domain, but an earlier boundary filter drops all probes there. \
    Stop the node first, if it runs.";
const OPEN: &str = "is a boundary, but has no filter, and is open until the node starts.";
