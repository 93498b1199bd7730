//! The End.X SIDs that the kernel serves, as `ip route` or FRR has installed them.

use std::net::Ipv6Addr;

use netlink_packet_route::route::RouteMessage;
use netlink_packet_route::{AddressFamily, RouteNetlinkMessage};

use super::link::ROUTE_HEADER_LEN;
use super::{Netlink, address, attribute, u32_at};
use crate::{Context, Error};

/// A `seg6local` route with the action End.X.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct EndXRoute {
    /// The SID.
    pub sid: Ipv6Addr,
    /// The neighbour that it leads to.
    pub via: Ipv6Addr,
    /// The ifindex that it leaves by, if there is a route to that neighbour.
    pub ifindex: Option<u32>,
}

impl Netlink {
    /// Those of every routing table.
    pub fn end_x_routes(&mut self) -> Result<Vec<EndXRoute>, Error> {
        let mut request = RouteMessage::default();
        request.header.address_family = AddressFamily::Inet6;
        let mut routes =
            self.dump(RouteNetlinkMessage::GetRoute(request), parse).cannot("list the routes")?;
        for route in routes.iter_mut().filter(|route| route.ifindex.is_none()) {
            route.ifindex = self.route_to(route.via);
        }
        Ok(routes)
    }
}

fn parse(payload: &[u8]) -> Option<EndXRoute> {
    let attributes = payload.get(ROUTE_HEADER_LEN..)?;
    let encapsulation = attribute(attributes, RTA_ENCAP)?;
    if attribute(attributes, RTA_ENCAP_TYPE)? != LWTUNNEL_ENCAP_SEG6_LOCAL.to_ne_bytes()
        || u32_at(attribute(encapsulation, SEG6_LOCAL_ACTION)?, 0)? != END_X
    {
        return None;
    }
    let via = address(attribute(encapsulation, SEG6_LOCAL_NH6)?)?;
    // The kernel routes to the neighbour, so the route's own device need not be the link.
    let device = attribute(attributes, libc::RTA_OIF).filter(|_| via.is_unicast_link_local());
    Some(EndXRoute {
        sid: address(attribute(attributes, libc::RTA_DST)?)?,
        via,
        ifindex: attribute(encapsulation, SEG6_LOCAL_OIF).or(device).and_then(|oif| u32_at(oif, 0)),
    })
}

const RTA_ENCAP_TYPE: u16 = 21;
const RTA_ENCAP: u16 = 22;
const LWTUNNEL_ENCAP_SEG6_LOCAL: u16 = 7;
const SEG6_LOCAL_ACTION: u16 = 1;
const SEG6_LOCAL_NH6: u16 = 5;
const SEG6_LOCAL_OIF: u16 = 7;
const END_X: u32 = 2;
