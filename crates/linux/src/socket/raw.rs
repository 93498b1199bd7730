//! Whole IP packets, routed by the kernel. A UDP socket cannot give one packet both an SRH and a
//! Hop-by-Hop header, nor another socket's ports.

use std::io::{self, IoSlice};
use std::net::{SocketAddrV4, SocketAddrV6};
use std::num::NonZeroU32;
use std::os::fd::AsRawFd;

use falcon_proto::address::is_ipv4;
use falcon_wire::follow::Flow;
use falcon_wire::ipv6;
use nix::sys::socket::{ControlMessage, MsgFlags, SockaddrIn, SockaddrIn6, sendmsg};
use socket2::{Domain, Socket, Type};

use super::{set_buffers, set_option};
use crate::{Context, Error};

/// Sends whole IP packets, and receives none. It never blocks.
#[derive(Debug)]
pub struct RawSocket {
    ipv4: Socket,
    /// A kernel may have no IPv6.
    ipv6: Option<Socket>,
}

impl RawSocket {
    /// Needs CAP_NET_RAW.
    pub fn open() -> Result<Self, Error> {
        let open = |domain| {
            Socket::new(domain, Type::RAW.nonblocking(), Some(libc::IPPROTO_RAW.into()))
                .inspect(|socket| set_buffers(socket, BUFFER_BYTES))
        };
        Ok(Self {
            ipv4: open(Domain::IPV4).cannot("open a raw socket")?,
            ipv6: open(Domain::IPV6).ok(),
        })
    }

    fn ipv6(&self) -> io::Result<&Socket> {
        self.ipv6.as_ref().ok_or(io::Error::from_raw_os_error(libc::EAFNOSUPPORT))
    }

    /// Sends an IPv6 packet towards its destination address.
    pub fn send(&self, packet: &[u8]) -> io::Result<()> {
        let destination = ipv6::Header::parse(packet).map_err(io::Error::other)?.destination;
        self.ipv6()?.send_to(packet, &SocketAddrV6::new(destination, 0, 0, 0).into()).map(drop)
    }

    /// Routes `packet` by the flow's addresses and protocol, and out of the interface `uplink` if that is
    /// given. The kernel refuses a source address that is not this host's.
    pub(super) fn send_as(
        &self,
        flow: &Flow,
        uplink: Option<NonZeroU32>,
        packet: &[u8],
    ) -> io::Result<()> {
        if uplink.is_none() {
            return self.send_from(flow, packet);
        }
        // Beside a source address, an interface in the packet's own options is only a preference.
        let socket = if is_ipv4(flow.destination) { &self.ipv4 } else { self.ipv6()? };
        let bind = |ifindex| set_option(socket, libc::SOL_SOCKET, libc::SO_BINDTOIFINDEX, ifindex);
        bind(uplink.map_or(0, |ifindex| ifindex.get() as i32))?;
        let sent = self.send_from(flow, packet);
        bind(0).and(sent)
    }

    fn send_from(&self, flow: &Flow, packet: &[u8]) -> io::Result<()> {
        let data = [IoSlice::new(packet)];
        if let Some((source, destination)) =
            flow.source.to_ipv4_mapped().zip(flow.destination.to_ipv4_mapped())
        {
            let address = libc::in_addr { s_addr: source.to_bits().to_be() };
            let from =
                libc::in_pktinfo { ipi_ifindex: 0, ipi_spec_dst: address, ipi_addr: address };
            let to = SockaddrIn::from(SocketAddrV4::new(destination, 0));
            let control = [ControlMessage::Ipv4PacketInfo(&from)];
            sendmsg(self.ipv4.as_raw_fd(), &data, &control, MsgFlags::empty(), Some(&to))?;
            return Ok(());
        }
        // A raw socket takes the protocol in place of a port.
        let to = SockaddrIn6::from(SocketAddrV6::new(flow.destination, flow.protocol as u16, 0, 0));
        let from = libc::in6_pktinfo {
            ipi6_addr: libc::in6_addr { s6_addr: flow.source.octets() },
            ipi6_ifindex: 0,
        };
        let control = [ControlMessage::Ipv6PacketInfo(&from)];
        sendmsg(self.ipv6()?.as_raw_fd(), &data, &control, MsgFlags::empty(), Some(&to))?;
        Ok(())
    }
}

/// Probes that wait for a neighbour's address must leave room for the others.
const BUFFER_BYTES: usize = 2 << 20;
