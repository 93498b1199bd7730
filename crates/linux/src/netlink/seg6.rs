//! The End.X SIDs that the kernel serves, as `ip route` or FRR has installed them.

use std::net::Ipv6Addr;

use super::route::{Message, RTA_ENCAP};
use super::{Netlink, address_attribute, attribute, u32_attribute};
use crate::Error;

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
        let mut routes = self.routes(parse)?;
        for route in routes.iter_mut().filter(|route| route.ifindex.is_none()) {
            route.ifindex = self.route_to(route.via);
        }
        Ok(routes)
    }
}

fn parse(route: Message<'_>) -> Option<EndXRoute> {
    let encapsulation = attribute(route.attributes, RTA_ENCAP)?;
    if attribute(route.attributes, RTA_ENCAP_TYPE)? != LWTUNNEL_ENCAP_SEG6_LOCAL.to_ne_bytes()
        || u32_attribute(encapsulation, SEG6_LOCAL_ACTION)? != END_X
    {
        return None;
    }
    let sid = address_attribute(route.attributes, libc::RTA_DST)?;
    let via = address_attribute(encapsulation, SEG6_LOCAL_NH6)?;
    // The kernel routes to the neighbour, so the route's own device need not be the link.
    let device = route.ifindex().filter(|_| via.is_unicast_link_local());
    Some(EndXRoute { sid, via, ifindex: u32_attribute(encapsulation, SEG6_LOCAL_OIF).or(device) })
}

const RTA_ENCAP_TYPE: u16 = 21;
const LWTUNNEL_ENCAP_SEG6_LOCAL: u16 = 7;
const SEG6_LOCAL_ACTION: u16 = 1;
const SEG6_LOCAL_NH6: u16 = 5;
const SEG6_LOCAL_OIF: u16 = 7;
const END_X: u32 = 2;
