//! What only `falcon doctor` asks: the details that its findings and its fixes depend on.

use std::collections::{BTreeSet, HashMap};
use std::net::Ipv6Addr;

use netlink_packet_route::link::LinkMessage;
use netlink_packet_route::route::{RouteAddress, RouteAttribute, RouteMessage};
use netlink_packet_route::tc::{TcAttribute, TcMessage};
use netlink_packet_route::{AddressFamily, RouteNetlinkMessage};

use super::link::{LINK_HEADER_LEN, ROUTE_HEADER_LEN, parse_link};
use super::tc::split;
use super::{Handle, Link, Netlink, address, attribute, u32_at};
use crate::{Context, Error};

/// An interface, and how it is joined to others.
#[derive(Debug, Clone)]
pub struct Wiring {
    /// The interface.
    pub link: Link,
    /// Its MTU.
    pub mtu: u32,
    /// Whether it is up, and is no loopback or VRF.
    pub carries_packets: bool,
    /// The ifindex of the bond or bridge that it belongs to.
    pub master: Option<u32>,
    /// The ifindex of the interface that it sends through, as a VLAN does.
    pub lower: Option<u32>,
}

/// Where a route leads.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct NextHop {
    /// The interface.
    pub ifindex: u32,
    /// The router there, unless the destination is on the link.
    pub gateway: Option<Ipv6Addr>,
}

/// A qdisc's filters of one preference.
#[derive(Debug, Clone, Copy)]
pub struct RuleList {
    /// Lower ones are tried first.
    pub preference: u16,
    /// What `tc` calls its protocol, if it is a list of `u32` rules that IPv6 meets.
    pub protocol: Option<&'static str>,
}

/// The parameters of a qdisc that its replacement should keep.
#[derive(Debug, Clone, Copy, Default)]
pub struct Tuning {
    /// Of a `pfifo` or `bfifo`.
    pub limit: Option<u32>,
    /// The class of a `prio` that packets without a priority join.
    pub default_class: Option<Handle>,
}

impl Netlink {
    /// Every interface.
    pub fn wiring(&mut self) -> Result<Vec<Wiring>, Error> {
        self.dump(RouteNetlinkMessage::GetLink(LinkMessage::default()), parse_wiring)
            .cannot("list the interfaces")
    }

    /// Where a packet to `destination` goes, or `None` without a route.
    pub fn next_hop(&mut self, destination: Ipv6Addr) -> Option<NextHop> {
        let mut request = routes();
        request.header.destination_prefix_length = 128;
        request.attributes.push(RouteAttribute::Destination(RouteAddress::Inet6(destination)));
        self.get(RouteNetlinkMessage::GetRoute(request), |route| next_hops(route)?.pop()).ok()?
    }

    /// The routers that any route leads to.
    pub fn gateways(&mut self) -> Result<BTreeSet<NextHop>, Error> {
        let mut all = BTreeSet::new();
        let note = |route: &[u8]| {
            all.extend(next_hops(route)?.into_iter().filter(|hop| hop.gateway.is_some()));
            None::<()>
        };
        self.dump(RouteNetlinkMessage::GetRoute(routes()), note).cannot("list the routes")?;
        Ok(all)
    }

    /// The lists of a qdisc's filters, of any protocol. One may be given several times.
    pub fn rule_lists(&mut self, ifindex: u32, qdisc: Handle) -> Result<Vec<RuleList>, Error> {
        let mut request = TcMessage::with_index(ifindex as i32);
        request.header.parent = qdisc.0.into();
        let parse = |payload: &[u8]| {
            let (header, kind, _) = split(payload)?;
            let protocol = match i32::from(u16::from_be(header.info as u16)) {
                libc::ETH_P_IPV6 if kind == "u32" => Some("ipv6"),
                libc::ETH_P_ALL if kind == "u32" => Some("all"),
                _ => None,
            };
            Some(RuleList { preference: (header.info >> 16) as u16, protocol })
        };
        self.dump(RouteNetlinkMessage::GetTrafficFilter(request), parse)
            .cannot("list the tc filters")
    }

    /// The `prio` of each HTB class of an interface. Lower ones are served first.
    pub fn htb_priorities(&mut self, ifindex: u32) -> Result<HashMap<Handle, u32>, Error> {
        let parse = |payload: &[u8]| {
            let (header, _, attributes) = split(payload).filter(|(_, kind, _)| kind == "htb")?;
            let parameters = attribute(attribute(attributes, libc::TCA_OPTIONS)?, TCA_HTB_PARMS)?;
            Some((Handle(header.handle.into()), u32_at(parameters, HTB_PRIORITY_AT)?))
        };
        let request = RouteNetlinkMessage::GetTrafficClass(TcMessage::with_index(ifindex as i32));
        Ok(self.dump(request, parse).cannot("list the traffic classes")?.into_iter().collect())
    }

    /// Those of every qdisc, by its ifindex and its parent.
    pub fn tunings(&mut self) -> Result<HashMap<(u32, Handle), Tuning>, Error> {
        let mut request = TcMessage::default();
        request.attributes.push(TcAttribute::DumpInvisible(true));
        let parse = |payload: &[u8]| {
            let (header, kind, attributes) = split(payload)?;
            let options = attribute(attributes, libc::TCA_OPTIONS)?;
            let band = options.get(PRIOMAP_AT).filter(|_| kind == "prio");
            let tuning = Tuning {
                limit: u32_at(options, 0).filter(|_| kind == "pfifo" || kind == "bfifo"),
                default_class: band
                    .map(|&band| Handle(u32::from(header.handle) | (u32::from(band) + 1))),
            };
            Some(((header.index as u32, Handle(header.parent.into())), tuning))
        };
        let request = RouteNetlinkMessage::GetQueueDiscipline(request);
        Ok(self.dump(request, parse).cannot("list the qdiscs")?.into_iter().collect())
    }
}

fn routes() -> RouteMessage {
    let mut request = RouteMessage::default();
    request.header.address_family = AddressFamily::Inet6;
    request
}

fn parse_wiring(payload: &[u8]) -> Option<Wiring> {
    let (link, attributes) = (parse_link(payload)?, payload.get(LINK_HEADER_LEN..)?);
    let number = |kind| u32_at(attribute(attributes, kind)?, 0);
    let is_vrf = |which| {
        attribute(attributes, libc::IFLA_LINKINFO).and_then(|info| attribute(info, which))
            == Some(b"vrf\0")
    };
    let flags = u32_at(payload, LINK_FLAGS_AT)? as i32 & (libc::IFF_UP | libc::IFF_LOOPBACK);
    Some(Wiring {
        mtu: number(libc::IFLA_MTU)?,
        carries_packets: flags == libc::IFF_UP && !is_vrf(libc::IFLA_INFO_KIND),
        master: number(libc::IFLA_MASTER).filter(|_| !is_vrf(libc::IFLA_INFO_SLAVE_KIND)),
        // A veth names its peer there.
        lower: number(libc::IFLA_LINK)
            .filter(|_| link.is_stacked && number(libc::IFLA_LINK_NETNSID).is_none()),
        link,
    })
}

fn next_hops(route: &[u8]) -> Option<Vec<NextHop>> {
    let hop = |ifindex, attributes| NextHop {
        ifindex,
        gateway: attribute(attributes, libc::RTA_GATEWAY).and_then(address),
    };
    let attributes = route.get(ROUTE_HEADER_LEN..)?;
    let Some(mut rest) = attribute(attributes, libc::RTA_MULTIPATH) else {
        return Some(vec![hop(u32_at(attribute(attributes, libc::RTA_OIF)?, 0)?, attributes)]);
    };
    // Each is a `struct rtnexthop`, and then its attributes.
    let mut hops = Vec::new();
    while let Some(len) = rest.first_chunk().map(|&len| usize::from(u16::from_ne_bytes(len))) {
        hops.push(hop(u32_at(rest, 4)?, rest.get(8..len)?));
        rest = rest.get(len.next_multiple_of(4)..).unwrap_or_default();
    }
    Some(hops)
}

const LINK_FLAGS_AT: usize = 8;
const TCA_HTB_PARMS: u16 = 1;
/// In `struct tc_htb_opt`.
const HTB_PRIORITY_AT: usize = 40;
/// In `struct tc_prio_qopt`.
const PRIOMAP_AT: usize = 4;
