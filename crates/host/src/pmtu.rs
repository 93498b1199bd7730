//! The path MTU, as the kernel's discovery knows it.

use std::io;
use std::net::{IpAddr, SocketAddr};

use falcon_cm::StreamInfo;
use rustix::net::sockopt;
use socket2::{Domain, Socket, Type};

/// The largest packet to `destination`, without its IP header. Nothing is sent.
pub(crate) fn of(destination: IpAddr) -> io::Result<u32> {
    let address = SocketAddr::new(destination.to_canonical(), 9);
    let socket = Socket::new(Domain::for_address(address), Type::DGRAM, None)?;
    socket.connect(&address.into())?;
    let payload = match address {
        SocketAddr::V4(_) => sockopt::ip_mtu(&socket)?.saturating_sub(20),
        SocketAddr::V6(_) => sockopt::ipv6_mtu(&socket)?.saturating_sub(40),
    };
    Ok(payload.clamp(*StreamInfo::MTUS.start(), *StreamInfo::MTUS.end()))
}

/// The same, or without a route what every path of the destination's family carries.
pub(crate) fn or_minimum(destination: IpAddr) -> u32 {
    let minimum = if destination.to_canonical().is_ipv4() { 576 - 20 } else { 1280 - 40 };
    of(destination).unwrap_or(minimum)
}

/// Makes a socket refuse datagrams beyond the path MTU, and learn that from ICMP.
#[cfg(feature = "udp")]
pub(crate) fn discover_on(socket: impl std::os::fd::AsFd, is_ipv4: bool) -> io::Result<()> {
    Ok(match is_ipv4 {
        true => sockopt::set_ip_mtu_discover(socket, sockopt::Ipv4PathMtuDiscovery::DO),
        false => sockopt::set_ipv6_mtu_discover(socket, sockopt::Ipv6PathMtuDiscovery::DO),
    }?)
}
