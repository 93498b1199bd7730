//! Links and their addresses.

use std::net::Ipv6Addr;
use std::os::fd::AsRawFd;

use netlink_packet_route::RouteNetlinkMessage;
use netlink_packet_route::address::AddressMessage;
use netlink_packet_route::link::{
    LinkAttribute, LinkFlags, LinkHeader, LinkLayerType, LinkMessage,
};

use super::{Netlink, address_attribute, attribute, text, u32_at, u32_attribute, u64_at};
use crate::{Context, Error};

/// A network interface.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Link {
    /// Its ifindex.
    pub index: u32,
    /// Its name.
    pub name: String,
    /// Such as `vlan`, or empty for a NIC.
    pub kind: String,
    /// Whether it is the loopback interface.
    pub is_loopback: bool,
    /// Its MAC address, or zeros.
    pub mac: [u8; 6],
    /// Its MTU.
    pub mtu: u32,
    /// Whether it is up, and is no loopback or VRF.
    pub carries_packets: bool,
    /// Whether it is a LAN with neighbour discovery.
    pub discovers_neighbours: bool,
    /// The ifindex of the bridge, bond or VRF that it belongs to.
    pub master: Option<u32>,
    /// Whether that is a VRF.
    pub is_in_vrf: bool,
    /// The ifindex of the interface whose link it shares, as a VLAN or a macvlan does.
    pub parent: Option<u32>,
    /// Whether it has no link layer at all, and so picks a peer by a packet's addresses, as WireGuard does.
    pub goes_by_address: bool,
    /// Whether its frames have Ethernet headers.
    pub is_ethernet: bool,
    /// Whether its packets start with their IP header, as in most tunnels.
    pub is_bare: bool,
    /// Whether it sends through other interfaces, as a bridge or a VLAN does.
    pub is_stacked: bool,
    /// Whether it is a link aggregation group.
    pub is_bond: bool,
    /// The ifindex of the bond that it is a member of.
    pub bond: Option<u32>,
    /// The bytes that it has transmitted.
    pub sent: u64,
}

impl Link {
    /// Whether it wraps its packets in others, which the kernel then sends by another interface.
    pub fn is_tunnel(&self) -> bool {
        TUNNEL_KINDS.contains(&&*self.kind)
    }

    /// Whether it is an IFB, which queues what other interfaces have received.
    pub fn is_ifb(&self) -> bool {
        self.kind == "ifb"
    }

    /// Whether it puts its frames on its parent as they are, or with a tag.
    pub fn is_subinterface(&self) -> bool {
        matches!(&*self.kind, "ipvlan" | "ipvtap" | "macvlan" | "macvtap" | "vlan")
    }
}

impl Netlink {
    /// Every interface.
    pub fn links(&mut self) -> Result<Vec<Link>, Error> {
        self.dump(RouteNetlinkMessage::GetLink(LinkMessage::default()), parse_link)
            .cannot("list the interfaces")
    }

    /// The interface with this name or alternative name, if there is one.
    pub fn link_named(&mut self, name: &str) -> Result<Option<Link>, Error> {
        if name.len() >= libc::IFNAMSIZ {
            return Ok(None);
        }
        let mut request = LinkMessage::default();
        request.attributes.push(LinkAttribute::IfName(name.to_owned()));
        self.link(request)
    }

    /// The interface with this ifindex, if there is one.
    pub fn link_at(&mut self, index: u32) -> Result<Option<Link>, Error> {
        let mut request = LinkMessage::default();
        request.header.index = index;
        self.link(request)
    }

    /// The rate that an interface's driver claims, in bits a second.
    pub fn link_speed(&self, link: &Link) -> Option<u64> {
        let mut settings = EthtoolSettings { command: ETHTOOL_GSET, ..EthtoolSettings::default() };
        let data = libc::__c_anonymous_ifr_ifru { ifru_data: (&raw mut settings).cast() };
        let mut request = libc::ifreq { ifr_name: [0; libc::IFNAMSIZ], ifr_ifru: data };
        for (slot, byte) in request.ifr_name[..libc::IFNAMSIZ - 1].iter_mut().zip(link.name.bytes())
        {
            *slot = byte as libc::c_char;
        }
        // SAFETY: `request` names a buffer with the layout of `struct ethtool_cmd`, and both outlive
        // the call.
        let status = unsafe {
            libc::ioctl(self.socket.as_raw_fd(), libc::SIOCETHTOOL as _, &raw mut request)
        };
        let megabits = u32::from(settings.speed_high) << 16 | u32::from(settings.speed_low);
        (status == 0 && ![0, 0xffff, u32::MAX].contains(&megabits))
            .then_some(u64::from(megabits) * 1_000_000)
    }

    /// Every address of this host, each after its ifindex. Those of IPv4 are mapped.
    pub fn addresses(&mut self) -> Result<Vec<(u32, Ipv6Addr)>, Error> {
        let parse = |payload: &[u8]| {
            let attributes = payload.get(ADDRESS_HEADER_LEN..)?;
            // On a point-to-point link, IFA_ADDRESS is the peer's.
            let own = address_attribute(attributes, libc::IFA_LOCAL)
                .or_else(|| address_attribute(attributes, libc::IFA_ADDRESS))?;
            Some((u32_at(payload, ADDRESS_INDEX_AT)?, own))
        };
        self.dump(RouteNetlinkMessage::GetAddress(AddressMessage::default()), parse)
            .cannot("list the addresses")
    }

    fn link(&mut self, request: LinkMessage) -> Result<Option<Link>, Error> {
        match self.get(RouteNetlinkMessage::GetLink(request), parse_link) {
            Err(error) if error.raw_os_error() == Some(libc::ENODEV) => Ok(None),
            found => found.cannot("look up an interface"),
        }
    }
}

fn parse_link(payload: &[u8]) -> Option<Link> {
    let LinkHeader { index, link_layer_type, flags, .. } = LinkHeader::parse(payload).ok()?;
    let attributes = payload.get(LINK_HEADER_LEN..)?;
    let info = attribute(attributes, libc::IFLA_LINKINFO).unwrap_or_default();
    let kind = attribute(info, libc::IFLA_INFO_KIND).map(text).unwrap_or_default();
    let master_kind = attribute(info, libc::IFLA_INFO_SLAVE_KIND).map(text).unwrap_or_default();
    let master = u32_attribute(attributes, libc::IFLA_MASTER);
    let mac = attribute(attributes, libc::IFLA_ADDRESS).unwrap_or_default();
    let stats = attribute(attributes, libc::IFLA_STATS64).unwrap_or_default();
    let is_loopback = link_layer_type == LinkLayerType::Loopback;
    let shares_link =
        SHARING_KINDS.contains(&&*kind) && attribute(attributes, libc::IFLA_LINK_NETNSID).is_none();
    Some(Link {
        index,
        name: text(attribute(attributes, libc::IFLA_IFNAME)?),
        is_loopback,
        mac: mac.try_into().unwrap_or_default(),
        mtu: u32_attribute(attributes, libc::IFLA_MTU)?,
        carries_packets: flags.contains(LinkFlags::Up) && !is_loopback && kind != "vrf",
        discovers_neighbours: !flags.intersects(LinkFlags::Pointopoint | LinkFlags::Noarp),
        master,
        is_in_vrf: master_kind == "vrf",
        parent: u32_attribute(attributes, libc::IFLA_LINK).filter(|_| shares_link),
        goes_by_address: link_layer_type == LinkLayerType::None,
        is_ethernet: link_layer_type == LinkLayerType::Ether,
        is_bare: BARE_TYPES.contains(&link_layer_type),
        is_stacked: STACKED_KINDS.contains(&&*kind),
        is_bond: kind == BOND,
        bond: master.filter(|_| master_kind == BOND),
        sent: u64_at(stats, TX_BYTES_AT).unwrap_or(0),
        kind,
    })
}

/// `struct ethtool_cmd`.
#[derive(Default)]
#[repr(C)]
struct EthtoolSettings {
    command: u32,
    modes: [u32; 2],
    speed_low: u16,
    port: [u16; 7],
    speed_high: u16,
    rest: [u16; 7],
}

const BOND: &str = "bond";
const STACKED_KINDS: [&str; 7] = [BOND, "bridge", "ipvlan", "macvlan", "team", "vlan", "vxlan"];
const SHARING_KINDS: [&str; 7] =
    ["dsa", "ipvlan", "ipvtap", "macsec", "macvlan", "macvtap", "vlan"];
const TUNNEL_KINDS: [&str; 14] = [
    "bareudp",
    "erspan",
    "geneve",
    "gre",
    "gretap",
    "ip6erspan",
    "ip6gre",
    "ip6gretap",
    "ip6tnl",
    "ppp",
    "sit",
    "vxlan",
    "wireguard",
    "xfrm",
];
const BARE_TYPES: [LinkLayerType; 9] = {
    use LinkLayerType as Type;
    [
        Type::None,
        Type::Void,
        Type::Rawip,
        Type::Ppp,
        Type::Tunnel,
        Type::Tunnel6,
        Type::Sit,
        Type::Ipgre,
        Type::Ip6gre,
    ]
};
const ETHTOOL_GSET: u32 = 1;
const LINK_HEADER_LEN: usize = 16;
const ADDRESS_INDEX_AT: usize = 4;
const ADDRESS_HEADER_LEN: usize = 8;
/// In `struct rtnl_link_stats64`.
const TX_BYTES_AT: usize = 24;
