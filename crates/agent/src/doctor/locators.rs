//! The routes by which the reply crosses a router that has no SID in it.

use falcon_linux::netlink::{Netlink, NextHop};
use falcon_wire::Block;

use super::{Check, Finding, Fix, Peer, Role, Site, Status, quoted};
use crate::Error;

pub(super) fn check(site: &Site<'_>, netlink: &mut Netlink) -> Result<Check, Error> {
    const NAME: &str = "locators";
    let plan = site.plan;
    let peers: Vec<_> = plan.peers.iter().filter(|peer| Some(peer.id) != plan.id).collect();
    if plan.role == Role::Host {
        return Ok(Check::skipped(NAME, "a host needs no route to them"));
    } else if site.has_only_ipv4() {
        return Ok(Check::skipped(NAME, "IPv4 has none"));
    } else if peers.is_empty() {
        return Ok(Check::skipped(NAME, "no other node is known; give --nodes or --names"));
    }
    let gateways: Vec<_> =
        netlink.gateways()?.into_iter().filter(|&hop| name_inside(site, hop).is_some()).collect();
    let only_gateway = gateways.first().copied().filter(|_| gateways.len() == 1);
    let mut findings: Vec<_> =
        peers.iter().filter_map(|peer| examine(site, netlink, peer, only_gateway)).collect();
    let unlisted = findings.len().saturating_sub(MAX_FINDINGS);
    findings.truncate(MAX_FINDINGS);
    let summary =
        format!("every other node's is routed inside the domain ({} in all)", peers.len());
    Ok(match Check::of(NAME, findings, summary) {
        check if unlisted == 0 => check,
        check => check.except(format!("{unlisted} more lack a route; advertise them in the IGP")),
    })
}

fn examine(
    site: &Site<'_>,
    netlink: &mut Netlink,
    peer: &Peer,
    only_gateway: Option<NextHop>,
) -> Option<Finding> {
    let locator = site.plan.block.locator(peer.id);
    let fault = match netlink.next_hop(locator) {
        Some(hop) if name_inside(site, hop).is_some() => return None,
        Some(_) => "is routed out of the domain",
        None => "has no route",
    };
    let effect = "so where routes are asymmetric, replies may miss that node's queue";
    let prefix = format!("{locator}/{}", Block::LOCATOR_LEN);
    let name = peer.name.as_ref().map_or(String::new(), |it| format!(" ({})", it.escape_debug()));
    let mut problem =
        format!("{prefix}, the locator of node {}{name}, {fault}, {effect}.", peer.id);

    let towards = |address| {
        let hop = netlink.next_hop(address)?;
        Some(NextHop { gateway: hop.gateway.or(Some(address)), ..hop })
    };
    let next_hop = peer.address.map_or(only_gateway, towards);
    let via = match next_hop.and_then(|hop| hop.gateway.zip(name_inside(site, hop))) {
        Some((gateway, interface)) => format!("{gateway} dev {}", quoted(interface)),
        None => {
            problem += &format!(
                " Set VIA to the next router towards it, or give --nodes {}=ADDRESS, with an \
                 address of it that has a route.",
                peer.id
            );
            "\"${VIA:?}\"".to_owned()
        }
    };
    // A route that is there stays, and the new one goes ahead of it.
    let existing = site.routes.iter().filter(|route| {
        route.destination.addr() == locator && route.destination.prefix_len() >= Block::LOCATOR_LEN
    });
    let metric =
        existing.fold(USUAL_METRIC, |metric, route| match route.destination.prefix_len() {
            Block::LOCATOR_LEN => metric.min(route.metric.saturating_sub(1)),
            _ => 0,
        });
    if metric == 0 {
        problem += " No route can be added ahead of the one that it has.";
    }
    let route = format!("{prefix} metric {metric}");
    let fix =
        Fix::new(format!("ip -6 route add {route} via {via}"), format!("ip -6 route del {route}"));
    Some(Finding::new(Status::Warning, problem, (metric > 0).then_some(fix)))
}

/// The name of a next hop's interface, unless that leads nowhere or out of the domain.
fn name_inside<'a>(site: &'a Site<'_>, hop: NextHop) -> Option<&'a str> {
    let interface = site.interfaces.iter().find(|interface| interface.index == hop.ifindex)?;
    let is_inside = site.plan.inside.is_empty() || site.is_inside(interface);
    (interface.carries_packets && is_inside && !site.is_boundary(interface))
        .then_some(&interface.name)
}

/// What `ip route` gives by default.
const USUAL_METRIC: u32 = 1024;
const MAX_FINDINGS: usize = 32;
