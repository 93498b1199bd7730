//! UDP sockets that hold a port and send, but never read.
//!
//! A packet socket does the reading. The bound port keeps the kernel from answering each probe or reply
//! with "port unreachable".

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use socket2::{Domain, Socket, Type};

use super::filter;

/// Holds a UDP port, and discards all that comes to it.
#[derive(Debug)]
pub struct PortGuard(Socket);

impl PortGuard {
    /// Binds `port` on every address.
    pub fn bind(port: u16) -> io::Result<Self> {
        let socket = deaf_socket()?;
        bind_to_all(&socket, port).map(|()| Self(socket))
    }

    /// The port, which the kernel chose if 0 was asked for.
    pub fn port(&self) -> io::Result<u16> {
        Ok(self.0.local_addr()?.as_socket().ok_or(io::ErrorKind::InvalidData)?.port())
    }
}

/// For both families, or for IPv4 on a kernel without IPv6.
pub(super) fn deaf_socket() -> io::Result<Socket> {
    let socket = match Socket::new(Domain::IPV6, Type::DGRAM, None) {
        Ok(socket) => socket.set_only_v6(false).map(|()| socket)?,
        Err(_) => Socket::new(Domain::IPV4, Type::DGRAM, None)?,
    };
    socket.attach_filter(&filter::nothing())?;
    Ok(socket)
}

pub(super) fn bind_to_all(socket: &Socket, port: u16) -> io::Result<()> {
    let all: IpAddr = match socket.domain()? {
        Domain::IPV6 => Ipv6Addr::UNSPECIFIED.into(),
        _ => Ipv4Addr::UNSPECIFIED.into(),
    };
    socket.bind(&SocketAddr::new(all, port).into())
}
