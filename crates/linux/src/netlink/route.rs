//! Routes. IPv4 addresses and prefixes are mapped, and only single lookups and [`Netlink::ipv4_routes`]
//! have them.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, Ipv6Addr};

use falcon_proto::address::MAPPED_BITS;
use ipnet::Ipv6Net;
use netlink_packet_route::route::{RouteAddress, RouteAttribute, RouteFlags, RouteMessage};
use netlink_packet_route::{AddressFamily, RouteNetlinkMessage};

use super::{Netlink, address_attribute, attribute, u32_at, u32_attribute};
use crate::{Context, Error};

/// Where a route leads.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct NextHop {
    /// The interface.
    pub ifindex: u32,
    /// The router there, unless the destination is on the link.
    pub gateway: Option<Ipv6Addr>,
}

/// A route of the main table.
#[derive(Debug, Clone, Copy)]
pub struct Route {
    /// Where it leads.
    pub destination: Ipv6Net,
    /// Among routes to that, the lowest wins.
    pub metric: u32,
    /// Its interface, if it has just one.
    pub ifindex: Option<u32>,
    /// Whether it comes from a router advertisement.
    pub is_advertised: bool,
}

/// The fields of a `struct rtmsg` that are in use, and the attributes after it.
pub(super) struct Message<'a> {
    is_ipv4: bool,
    prefix_len: u8,
    table: u8,
    protocol: u8,
    kind: u8,
    pub(super) attributes: &'a [u8],
}

impl Netlink {
    /// Where a packet to `destination` goes, or `None` without a route.
    pub fn next_hop(&mut self, destination: Ipv6Addr) -> Option<NextHop> {
        self.look_up(destination, RouteFlags::empty(), |route| route.next_hops()?.pop())
    }

    /// The ifindex of that next hop.
    pub fn route_to(&mut self, destination: Ipv6Addr) -> Option<u32> {
        self.look_up(destination, RouteFlags::empty(), |route| route.ifindex())
    }

    /// Whether this host spreads its flows to `address` over several next hops.
    pub fn is_multipath(&mut self, address: Ipv6Addr) -> bool {
        self.look_up(address, RouteFlags::FibMatch, |route| Some(route.has(libc::RTA_MULTIPATH)))
            == Some(true)
    }

    /// Whether `address` is this host's, or a neighbour's. A missing gateway does not show that: a
    /// default route may lack one, and no route into a tunnel needs one.
    pub fn is_on_link(&mut self, address: Ipv6Addr) -> bool {
        let direct = self.look_up(address, RouteFlags::FibMatch, |route| {
            let is_wide = route.is_ipv4 && route.prefix_len < MAPPED_BITS + IPV4_SITE_LEN;
            let is_direct = !is_wide && !INDIRECT.iter().any(|&kind| route.has(kind));
            is_direct.then_some((route.kind, route.protocol, route.prefix_len, route.ifindex()?))
        });
        match direct {
            // The kernel makes a route for each address and each advertised prefix.
            Some((libc::RTN_LOCAL, ..) | (_, libc::RTPROT_KERNEL, SUBNET_LEN.., _)) => true,
            Some((_, _, SITE_LEN.., ifindex)) => {
                matches!(self.link_at(ifindex), Ok(Some(link)) if link.discovers_neighbours)
            }
            _ => false,
        }
    }

    /// The routers that any route leads to.
    pub fn gateways(&mut self) -> Result<BTreeSet<NextHop>, Error> {
        let mut all = BTreeSet::new();
        self.routes(|route| {
            all.extend(route.next_hops()?.into_iter().filter(|hop| hop.gateway.is_some()));
            None::<()>
        })?;
        Ok(all)
    }

    /// The interfaces by which the default routes of any table and either family lead, with the halves
    /// that VPNs split them into.
    pub fn uplinks(&mut self) -> Result<BTreeSet<u32>, Error> {
        let parse = |bytes: &[u8]| {
            let route = Message::parse(bytes)?;
            let widest = if route.is_ipv4 { MAPPED_BITS + 1 } else { GLOBAL_UNICAST_LEN };
            (route.kind == libc::RTN_UNICAST && route.prefix_len <= widest)
                .then(|| route.next_hops())?
        };
        let mut all = BTreeSet::new();
        for family in [AddressFamily::Inet, AddressFamily::Inet6] {
            let hops = self.dump(RouteNetlinkMessage::GetRoute(request(family)), parse);
            all.extend(
                hops.cannot("list the routes")?.into_iter().flatten().map(|hop| hop.ifindex),
            );
        }
        Ok(all)
    }

    /// The routes that are wanted, of a table that may have a million.
    pub fn routes_where(&mut self, wanted: impl Fn(&Route) -> bool) -> Result<Vec<Route>, Error> {
        self.routes(|route| route.in_main_table().filter(&wanted))
    }

    /// The same for IPv4.
    pub fn ipv4_routes(&mut self, wanted: impl Fn(&Route) -> bool) -> Result<Vec<Route>, Error> {
        let parse = |bytes: &[u8]| Message::parse(bytes)?.in_main_table().filter(&wanted);
        self.dump(RouteNetlinkMessage::GetRoute(request(AddressFamily::Inet)), parse)
            .cannot("list the routes")
    }

    /// What `parse` gives for the routes of every table.
    pub(super) fn routes<T>(
        &mut self,
        mut parse: impl FnMut(Message<'_>) -> Option<T>,
    ) -> Result<Vec<T>, Error> {
        self.dump(RouteNetlinkMessage::GetRoute(request(AddressFamily::Inet6)), |bytes| {
            parse(Message::parse(bytes)?)
        })
        .cannot("list the routes")
    }

    /// Asks for the one route that matches, since a router's table is too long to dump.
    fn look_up<T>(
        &mut self,
        address: Ipv6Addr,
        flags: RouteFlags,
        parse: impl Fn(Message<'_>) -> Option<T>,
    ) -> Option<T> {
        let (family, len, address) = match address.to_ipv4_mapped() {
            Some(address) => (AddressFamily::Inet, 32, RouteAddress::Inet(address)),
            None => (AddressFamily::Inet6, 128, RouteAddress::Inet6(address)),
        };
        let mut request = request(family);
        request.header.destination_prefix_length = len;
        request.header.flags = flags;
        request.attributes.push(RouteAttribute::Destination(address));
        let parse = |bytes: &[u8]| parse(Message::parse(bytes)?);
        self.get(RouteNetlinkMessage::GetRoute(request), parse).ok()?
    }
}

impl<'a> Message<'a> {
    fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (header, attributes) = bytes.split_first_chunk::<HEADER_LEN>()?;
        let [family, prefix_len, _, _, table, protocol, _, kind, ..] = *header;
        let is_ipv4 = i32::from(family) == libc::AF_INET;
        let prefix_len = prefix_len.checked_add(if is_ipv4 { MAPPED_BITS } else { 0 })?;
        Some(Self { is_ipv4, prefix_len, table, protocol, kind, attributes })
    }

    pub(super) fn ifindex(&self) -> Option<u32> {
        u32_attribute(self.attributes, libc::RTA_OIF)
    }

    fn has(&self, kind: u16) -> bool {
        attribute(self.attributes, kind).is_some()
    }

    fn in_main_table(&self) -> Option<Route> {
        let all = if self.is_ipv4 {
            Ipv4Addr::UNSPECIFIED.to_ipv6_mapped()
        } else {
            Ipv6Addr::UNSPECIFIED
        };
        let address = address_attribute(self.attributes, libc::RTA_DST);
        (self.table == libc::RT_TABLE_MAIN).then_some(Route {
            destination: Ipv6Net::new(address.unwrap_or(all), self.prefix_len).ok()?,
            metric: u32_attribute(self.attributes, libc::RTA_PRIORITY).unwrap_or(0),
            ifindex: self.ifindex(),
            is_advertised: self.protocol == RTPROT_RA,
        })
    }

    fn next_hops(&self) -> Option<Vec<NextHop>> {
        let gateway = |attributes| address_attribute(attributes, libc::RTA_GATEWAY);
        let Some(mut rest) = attribute(self.attributes, libc::RTA_MULTIPATH) else {
            let only = NextHop { ifindex: self.ifindex()?, gateway: gateway(self.attributes) };
            return Some(vec![only]);
        };
        // Each is a `struct rtnexthop`, and then its attributes.
        let mut hops = Vec::new();
        while let Some(len) = rest.first_chunk().map(|&len| usize::from(u16::from_ne_bytes(len))) {
            hops.push(NextHop { ifindex: u32_at(rest, 4)?, gateway: gateway(rest.get(8..len)?) });
            rest = rest.get(len.next_multiple_of(4)..).unwrap_or_default();
        }
        Some(hops)
    }
}

fn request(family: AddressFamily) -> RouteMessage {
    let mut request = RouteMessage::default();
    request.header.address_family = family;
    request
}

/// The shortest prefix that is taken for the subnet of a point-to-point link.
const SUBNET_LEN: u8 = 64;
/// The same for a LAN. Anything shorter leads to the Internet through a proxy.
const SITE_LEN: u8 = 48;
const IPV4_SITE_LEN: u8 = 8;
/// That of 2000::/3.
const GLOBAL_UNICAST_LEN: u8 = 3;

const HEADER_LEN: usize = 12;
const RTPROT_RA: u8 = 9;
pub(super) const RTA_ENCAP: u16 = 22;
const RTA_VIA: u16 = 18;
const INDIRECT: [u16; 4] = [libc::RTA_GATEWAY, RTA_VIA, libc::RTA_MULTIPATH, RTA_ENCAP];
