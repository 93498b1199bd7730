//! What a machine's interfaces and routes suggest for its settings.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use falcon_linux::Stop;
use falcon_linux::dataplane::{MAX_GRANTS, MAX_INTERFACES};
use falcon_linux::netlink::{Link, Netlink, Route};
use falcon_linux::prerequisites::{self, Capability};
use falcon_proto::address::{EVERYBODY, canonical_prefix};
use falcon_proto::trace::Event;
use ipnet::IpNet;

use crate::Error;
use crate::trace::{self, Tracer};

/// The sides of a router.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Sides {
    /// The interfaces inside the domain.
    pub inside: Vec<String>,
    /// Those that lead out of it.
    pub boundary: Vec<String>,
    /// The prefixes of the hosts inside: those of its links, and the private ones that it routes there.
    pub prefixes: Vec<IpNet>,
}

/// Whether it forwards either IP version.
pub fn forwards() -> bool {
    let is_on = |family| {
        std::fs::read(format!("/proc/sys/net/{family}/conf/all/forwarding"))
            .is_ok_and(|it| it != b"0\n")
    };
    is_on("ipv4") || is_on("ipv6")
}

impl Sides {
    /// A side that is not given is worked out: the boundary is where default routes lead or an IPv4
    /// address is not private, and the other interfaces with an address are inside.
    pub fn find(inside: &[String], boundary: &[String]) -> Result<Self, Error> {
        let mut netlink = Netlink::open()?;
        for (flag, names) in [("--interface", inside), ("--boundary", boundary)] {
            crate::node::links_named(&mut netlink, flag, names.iter())?;
        }
        let mut links = netlink.links()?;
        links.retain(|link| link.is_ethernet || link.is_bare);
        let mut addresses = netlink.addresses()?;
        addresses.retain(|(_, address)| !address.is_unicast_link_local());
        let mut uplinks: BTreeSet<_> = netlink.uplinks()?.into_iter().collect();
        // A standby uplink has no route yet.
        let is_public = |it: Ipv4Addr| !it.is_private() && !it.is_link_local();
        let public = addresses.iter().filter(|it| it.1.to_ipv4_mapped().is_some_and(is_public));
        uplinks.extend(public.map(|it| it.0));

        let is_boundary = |link: &Link| match boundary {
            [] => uplinks.contains(&link.index) && !inside.contains(&link.name),
            named => named.contains(&link.name),
        };
        let is_inside = |link: &Link| match inside {
            [] => !is_boundary(link) && addresses.iter().any(|it| it.0 == link.index),
            named => named.contains(&link.name),
        };
        let indexes: BTreeSet<_> =
            links.iter().filter(|it| is_inside(it)).map(|it| it.index).collect();
        let leads_to_hosts = |route: &Route| {
            let prefix = route.destination;
            let is_private = prefix
                .addr()
                .to_ipv4_mapped()
                .map_or(prefix.addr().is_unique_local(), |it| it.is_private());
            let is_own = addresses
                .iter()
                .any(|(index, it)| Some(*index) == route.ifindex && prefix.contains(it));
            route.ifindex.is_some_and(|index| indexes.contains(&index))
                && canonical_prefix(prefix).prefix_len() >= MIN_PREFIX_LEN
                && (is_private || is_own)
        };
        let routes = [netlink.ipv4_routes(leads_to_hosts)?, netlink.routes_where(leads_to_hosts)?];
        let prefixes = routes.iter().flatten().map(|route| canonical_prefix(route.destination));
        let mut prefixes = IpNet::aggregate(&prefixes.collect());
        prefixes.truncate(MAX_GRANTS);
        let names = |wanted: &dyn Fn(&Link) -> bool| {
            links
                .iter()
                .filter(|it| wanted(it))
                .map(|it| it.name.clone())
                .take(MAX_INTERFACES)
                .collect()
        };
        Ok(Self { inside: names(&is_inside), boundary: names(&is_boundary), prefixes })
    }
}

/// All of each IP version for which a node answers this host at the domain's edge. It asks with a few
/// probes to an address that is reserved for documentation.
pub fn answered_outside() -> Result<Vec<IpNet>, Error> {
    prerequisites::require("looking for a node that answers", &[Capability::NetRaw])?;
    let stop = Stop::new()?;
    let is_answered = |address| {
        let mut config = trace::Config::new(address, Duration::from_millis(100));
        config.count = Some(3);
        // A node that answers only as a probe's hop limit ends lets other probes out.
        config.source.seeks_last_node = false;
        config.source.timeout = Duration::from_millis(500);
        // There may be no route.
        let Ok(mut tracer) = Tracer::open(config) else { return false };
        std::iter::from_fn(|| tracer.next_event(&stop).ok()?)
            .any(|event| matches!(event, Event::Reply(reply) if reply.report.is_partial))
    };
    let families = EVERYBODY.into_iter().zip(NOBODY).filter(|&(_, nobody)| is_answered(nobody));
    Ok(families.map(|(all, _)| canonical_prefix(all)).collect())
}

/// RFC 3849 and RFC 5737.
const NOBODY: [Ipv6Addr; 2] =
    [Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 1), Ipv4Addr::new(192, 0, 2, 1).to_ipv6_mapped()];
/// A shorter prefix is no site's.
const MIN_PREFIX_LEN: u8 = 7;
