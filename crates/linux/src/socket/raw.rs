//! Whole IPv6 packets, routed by the kernel. A UDP socket cannot give one packet both an SRH and a
//! Hop-by-Hop header.

use std::io;
use std::net::SocketAddrV6;

use falcon_wire::ipv6;
use socket2::{Domain, Protocol, Socket, Type};

use crate::{Context, Error};

/// Only sends, and never blocks.
#[derive(Debug)]
pub struct RawSocket(Socket);

impl RawSocket {
    /// Opens it.
    pub fn open() -> Result<Self, Error> {
        let with_headers = Protocol::from(libc::IPPROTO_RAW);
        let socket = Socket::new(Domain::IPV6, Type::RAW.nonblocking(), Some(with_headers));
        socket.map(Self).cannot("open a raw socket")
    }

    /// Sends a packet towards its destination address.
    pub fn send(&self, packet: &[u8]) -> io::Result<()> {
        let destination = ipv6::Header::parse(packet).map_err(io::Error::other)?.destination;
        self.0.send_to(packet, &SocketAddrV6::new(destination, 0, 0, 0).into()).map(drop)
    }
}
