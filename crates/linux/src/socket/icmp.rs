//! ICMP to and from one destination's family.

use std::io::{self, IoSlice};
use std::net::{Ipv6Addr, SocketAddrV6};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use falcon_proto::address::{canonical_socket, is_ipv4};
use nix::sys::socket::{SockaddrStorage, recvfrom};
use socket2::{Domain, MsgHdr, Protocol, Socket, Type};

use super::sender::push_class_and_hop_limit;
use crate::{Context, Error};

/// Sends ICMP messages to one destination, and receives all of its family. It never blocks.
#[derive(Debug)]
pub struct IcmpSocket {
    socket: Socket,
    destination: SocketAddrV6,
}

impl IcmpSocket {
    /// Needs CAP_NET_RAW. An IPv4 address is mapped.
    pub fn open(mut destination: SocketAddrV6) -> Result<Self, Error> {
        let (domain, protocol) = match is_ipv4(*destination.ip()) {
            true => (Domain::IPV4, Protocol::ICMPV4),
            false => (Domain::IPV6, Protocol::ICMPV6),
        };
        let socket = Socket::new(domain, Type::RAW.nonblocking(), Some(protocol));
        destination.set_port(0);
        Ok(Self { socket: socket.cannot("open an ICMP socket")?, destination })
    }

    /// Over IPv6, the kernel writes the message's checksum.
    pub fn send(&self, message: &[u8], traffic_class: u8, hop_limit: u8) -> io::Result<()> {
        let mut controls = Vec::new();
        push_class_and_hop_limit(&mut controls, *self.destination.ip(), traffic_class, hop_limit);
        let to = canonical_socket(self.destination).into();
        let data = [IoSlice::new(message)];
        let header = MsgHdr::new().with_addr(&to).with_buffers(&data).with_control(&controls);
        self.socket.sendmsg(&header, 0).map(drop)
    }

    /// The next message that waits, after its sender.
    pub fn receive<'a>(&self, buffer: &'a mut [u8]) -> Option<(Ipv6Addr, &'a [u8])> {
        let (len, from) = recvfrom::<SockaddrStorage>(self.socket.as_raw_fd(), buffer).ok()?;
        let from = from?;
        if let Some(from) = from.as_sockaddr_in6() {
            return Some((from.ip(), &buffer[..len]));
        }
        // IPv4's header comes too.
        let start = 4 * usize::from(buffer.first()? & 0xf);
        Some((from.as_sockaddr_in()?.ip().to_ipv6_mapped(), buffer.get(start..len)?))
    }
}

impl AsFd for IcmpSocket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
