//! Addresses and prefixes of both families as one type: IPv4 is mapped into IPv6.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6};

use ipnet::{IpNet, Ipv4Net, Ipv6Net};

/// The bits before a mapped IPv4 address.
pub const MAPPED_BITS: u8 = 96;

/// All of IPv6, and all of IPv4.
pub const EVERYBODY: [Ipv6Net; 2] = [
    Ipv6Net::new_assert(Ipv6Addr::UNSPECIFIED, 0),
    Ipv6Net::new_assert(Ipv4Addr::UNSPECIFIED.to_ipv6_mapped(), MAPPED_BITS),
];

/// An address of either family.
pub fn mapped(address: IpAddr) -> Ipv6Addr {
    match address {
        IpAddr::V4(address) => address.to_ipv6_mapped(),
        IpAddr::V6(address) => address,
    }
}

/// The same with a port.
pub fn mapped_socket(address: SocketAddr) -> SocketAddrV6 {
    match address {
        SocketAddr::V4(it) => SocketAddrV6::new(it.ip().to_ipv6_mapped(), it.port(), 0, 0),
        SocketAddr::V6(it) => it,
    }
}

/// An address and a port as people write them, and as a socket without IPv6 takes them.
pub fn canonical_socket(address: SocketAddrV6) -> SocketAddr {
    address.ip().to_ipv4_mapped().map_or(address.into(), |ip| (ip, address.port()).into())
}

/// A prefix of either family.
pub fn mapped_prefix(prefix: IpNet) -> Ipv6Net {
    let more = if prefix.addr().is_ipv4() { MAPPED_BITS } else { 0 };
    Ipv6Net::new_assert(mapped(prefix.addr()), prefix.prefix_len() + more)
}

/// A prefix as people write it.
pub fn canonical_prefix(prefix: Ipv6Net) -> IpNet {
    let ipv4 = prefix.addr().to_ipv4_mapped().zip(prefix.prefix_len().checked_sub(MAPPED_BITS));
    ipv4.map_or(prefix.into(), |(address, len)| Ipv4Net::new_assert(address, len).into())
}

/// Whether it stands for an IPv4 address.
pub fn is_ipv4(address: Ipv6Addr) -> bool {
    address.to_ipv4_mapped().is_some()
}

/// Whether a prefix holds an address of its own family. So `::/0` allows no IPv4 host.
pub fn covers(prefix: &Ipv6Net, address: Ipv6Addr) -> bool {
    prefix.contains(&address)
        && is_ipv4(address) == (prefix.prefix_len() >= MAPPED_BITS && is_ipv4(prefix.addr()))
}

/// Whether it can be one host's.
pub fn is_unicast(address: Ipv6Addr) -> bool {
    let address = address.to_canonical();
    let is_broadcast = matches!(address, IpAddr::V4(address) if address.is_broadcast());
    !address.is_multicast() && !address.is_unspecified() && !is_broadcast
}
