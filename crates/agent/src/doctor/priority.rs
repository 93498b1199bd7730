//! Whether probes and replies pass the queues (F34), and the fix where they do not.

mod commands;
mod survey;

use falcon_linux::netlink::{Link, Netlink};

use self::survey::{Survey, Tree, classes};
use super::{Check, Finding, Site, Status, listed};
use crate::Error;

pub(super) fn check(site: &Site<'_>, netlink: &mut Netlink) -> Result<Check, Error> {
    let qdiscs = netlink.qdiscs()?;
    let tunings = netlink.tunings()?;
    let inside = site.inside().filter(|it| site.has_sides() || site.has_address(it));
    let mut findings = vec![];
    let mut first = vec![];
    let mut idle = vec![];
    let mut unknown = vec![];
    for interface in site.with_queues(inside) {
        let name = &interface.name;
        let tree = Tree::read(netlink, interface, &qdiscs, &tunings)?;
        let Some(survey) = survey_of(&tree, site, netlink)? else {
            // A tag or an outer header hides the DSCP from the filters down there.
            if interface.is_subinterface()
                || interface.is_bare
                || ETHERNET_TUNNELS.contains(&&*interface.kind)
            {
                let name = name.escape_debug();
                unknown.push(format!("{name}: its queue is that of the interface under it"));
            } else {
                idle.push(name);
            }
            continue;
        };
        let found = findings_of(interface, &tree, &survey);
        match survey.unknown {
            Some(why) => unknown.push(format!("{}: {why}", name.escape_debug())),
            None if found.is_empty() => first.push(name),
            None => {}
        }
        findings.extend(found);
    }
    let goes_first = format!("{} goes first on", classes(&site.plan.return_classes));
    let parts = [(goes_first.as_str(), first), ("no queue on", idle)];
    let summary: Vec<_> = (parts.into_iter().filter(|(_, names)| !names.is_empty()))
        .map(|(what, names)| format!("{what} {}", listed(names)))
        .collect();
    Ok(match Check::of("priority", findings, summary.join("; ")) {
        check if !unknown.is_empty() => {
            check.except(format!("cannot judge {}", unknown.join("; ")))
        }
        check if check.findings.is_empty() && summary.is_empty() => {
            check.except("no interface has an address")
        }
        check => check,
    })
}

/// That of IPv6, unless only IPv4 is in use or has a fault. A fix serves both.
fn survey_of<'a>(
    tree: &Tree<'a>,
    site: &Site<'_>,
    netlink: &mut Netlink,
) -> Result<Option<Survey<'a>>, Error> {
    let first = tree.survey(netlink, site.plan, site.has_only_ipv4())?;
    let is_fine = |it: &Survey<'_>| {
        it.shared.is_empty()
            && it.outranked.is_empty()
            && it.unfixable.is_none()
            && it.unknown.is_none()
    };
    if site.has_ipv4() && first.as_ref().is_some_and(is_fine) {
        tree.survey(netlink, site.plan, true)
    } else {
        Ok(first)
    }
}

/// Each is independent of the others, so that their fixes work in any order.
fn findings_of(interface: &Link, tree: &Tree<'_>, survey: &Survey<'_>) -> Vec<Finding> {
    let finding = |problem: &str, fix| {
        Finding::on(interface, Status::Warning, &format!("{problem}. {EFFECT}"), fix)
    };
    let mut findings = Vec::new();
    if let Some(leaf) = survey.shared.first() {
        let queues = match survey.shared.len() {
            1 => format!("a {}", leaf.qdisc.kind),
            count => format!("{count} queues, such as a {}", leaf.qdisc.kind),
        };
        let problem =
            format!("queues {} with all other traffic, in {queues}", classes(&leaf.dscps));
        findings.push(match commands::split_leaves(&interface.name, tree, &survey.shared) {
            Ok(fix) => finding(&problem, Some(fix)),
            Err(why) => finding(&format!("{problem}; {why}"), None),
        });
    }
    for (problem, id) in &survey.outranked {
        findings.push(finding(problem, commands::put_first(&interface.name, tree, *id)));
    }
    findings.extend(survey.unfixable.iter().map(|problem| finding(problem, None)));
    findings
}

const EFFECT: &str = "Under load, readings then come late or not at all.";
const ETHERNET_TUNNELS: [&str; 5] = ["geneve", "gretap", "ip6gretap", "macsec", "vxlan"];
