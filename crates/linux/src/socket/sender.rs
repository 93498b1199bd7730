//! The socket by which probes leave a host.

use std::io;
use std::net::{Ipv6Addr, SocketAddrV6};
use std::num::NonZeroU32;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use falcon_proto::Source;
use falcon_proto::source::HOP_LIMIT;
use falcon_runtime::probes;
use falcon_wire::follow::{self, Flow};
use falcon_wire::header::HeaderBytes;
use falcon_wire::udp::Udp;
use falcon_wire::{Datagram, Dscp, ipv6};
use socket2::{SockAddr, Socket};

use super::udp::deaf_socket;
use super::{Neighbour, PacketSocket, RawSocket, set_buffers, set_class};

/// Sends probes, which needs CAP_NET_RAW, and holds the UDP port to which their replies come. It never
/// blocks. A packet socket reads the replies, so this one is readable only for an ICMP error.
#[derive(Debug)]
pub struct ProbeSender {
    socket: Socket,
    local: SocketAddrV6,
    responder: Option<SocketAddrV6>,
}

/// How a probe finds its path.
#[derive(Debug, Clone, Copy)]
pub enum Via<'a> {
    /// As a UDP flow of its own.
    Own,
    /// Through SRv6 segments.
    Segments {
        /// Sends it.
        raw: &'a RawSocket,
        /// Its source address.
        source: Ipv6Addr,
        /// Its flow label.
        label: u32,
        /// In travel order, without the destination.
        segments: &'a [Ipv6Addr],
    },
    /// With the ECMP fields of one of this host's flows, and out of the interface if that is given.
    Flow(&'a RawSocket, Flow, Option<NonZeroU32>),
    /// With those of any flow, even a forwarded one, straight to its next hop.
    NextHop(&'a PacketSocket, Flow, Neighbour),
}

/// One probe, without its addresses.
#[derive(Debug, Clone, Copy)]
pub struct Probe<'a> {
    /// Its Hop-by-Hop header.
    pub header: &'a [u8],
    /// Its DSCP and ECN bits.
    pub traffic_class: u8,
    /// If it is [bare](follow::make_bare), whether it is long. Only one with a flow's fields can be.
    pub bare: Option<bool>,
}

impl<'a> Probe<'a> {
    /// The source's latest ordinary probe, in `class`.
    pub fn ordinary(header: &'a HeaderBytes, source: &Source, class: Dscp) -> Self {
        Self { header: header.as_ref(), traffic_class: source.traffic_class(class), bare: None }
    }

    /// A check probe of the source's.
    pub fn check(header: &'a HeaderBytes, source: &Source) -> Self {
        let traffic_class = source.monitored().traffic_class();
        Self { header: header.as_ref(), traffic_class, bare: None }
    }

    /// A bare probe of the source's.
    pub fn bare(header: &'a HeaderBytes, source: &Source, is_long: bool) -> Self {
        Self { bare: Some(is_long), ..Self::check(header, source) }
    }
}

/// Datagrams that leave together.
#[derive(Debug, Default)]
pub struct Burst {
    /// Each with the index of its control message.
    destinations: Vec<(SockAddr, Range<usize>)>,
    controls: Vec<u8>,
}

impl Burst {
    /// Adds a datagram with this traffic class and whole Hop-by-Hop header.
    pub fn push(&mut self, to: SocketAddrV6, traffic_class: u8, hop_by_hop: &[u8]) {
        let start = self.controls.len();
        probes::push_controls(&mut self.controls, Some(traffic_class), hop_by_hop);
        self.destinations.push((to.into(), start..self.controls.len()));
    }
}

impl ProbeSender {
    /// For [`Self::send`] to one responder, mostly in `class`. Fails if there is no route.
    pub fn connect(responder: SocketAddrV6, class: Dscp) -> io::Result<Self> {
        let socket = deaf_socket()?;
        set_class(&socket, class)?;
        socket.connect(&responder.into())?;
        Self::new(socket, Some(responder))
    }

    /// For [`Self::send_burst`] to any responders.
    pub fn bind() -> io::Result<Self> {
        let socket = deaf_socket()?;
        set_buffers(&socket, BUFFER_BYTES);
        socket.bind(&SocketAddrV6::new(Ipv6Addr::UNSPECIFIED, 0, 0, 0).into())?;
        Self::new(socket, None)
    }

    fn new(socket: Socket, responder: Option<SocketAddrV6>) -> io::Result<Self> {
        socket.set_unicast_hops_v6(HOP_LIMIT.into())?;
        socket.set_nonblocking(true)?;
        let local = socket.local_addr()?.as_socket_ipv6().ok_or(io::ErrorKind::InvalidData)?;
        Ok(Self { socket, local, responder })
    }

    /// Its source address, and the port to which replies come.
    pub fn local(&self) -> SocketAddrV6 {
        self.local
    }

    /// The error that an ICMP message has reported since the last call or send, if any.
    pub fn take_error(&self) -> Option<io::Error> {
        self.socket.take_error().ok()?
    }

    /// Sends a probe. Gives any ICMP error about an earlier one.
    pub fn send(&self, probe: Probe<'_>, via: Via<'_>) -> io::Result<Option<io::Error>> {
        self.send_to(self.responder.ok_or(io::ErrorKind::NotConnected)?, probe, via)
    }

    /// The same for any responder. [`Via::Own`] still needs [`Self::connect`].
    pub fn send_to(
        &self,
        responder: SocketAddrV6,
        probe: Probe<'_>,
        via: Via<'_>,
    ) -> io::Result<Option<io::Error>> {
        let Probe { header, traffic_class, bare } = probe;
        let ports = [self.local.port(), responder.port()];
        let dscp = Dscp::of_traffic_class(traffic_class);
        let mut packet = [0; ipv6::MIN_MTU];
        let len = match via {
            Via::Own => {
                let send = || probes::send(&self.socket, Some(traffic_class), header, &[]);
                // A pending ICMP error fails one send, which clears it.
                return send().err().map(|earlier| send().map(|()| earlier)).transpose();
            }
            Via::Segments { source, label, segments, .. } => Datagram {
                source,
                segments: &[segments, &[*responder.ip()]].concat(),
                dscp,
                flow_label: label,
                hop_limit: HOP_LIMIT,
                hop_by_hop: header,
                udp: Udp { source_port: ports[0], destination_port: ports[1], payload: &[] },
            }
            .emit(&mut packet),
            Via::Flow(_, flow, _) | Via::NextHop(_, flow, _) => {
                (flow.emit_probe(header, dscp, HOP_LIMIT, ports, &mut packet))
                    .map(|len| bare.map_or(len, |is_long| follow::make_bare(&mut packet, is_long)))
            }
        };
        let packet = &mut packet[..len.map_err(io::Error::other)?];
        // The ECN bits, which no checksum covers.
        packet[1] |= traffic_class << 4;
        match via {
            Via::Own => {}
            Via::Segments { raw, .. } => raw.send(packet)?,
            Via::Flow(raw, flow, uplink) => raw.send_as(&flow, uplink, packet)?,
            Via::NextHop(link, _, next_hop) => (link.send_to(next_hop, packet))
                .map_err(|_| io::Error::other("the flow's interface refuses them"))?,
        }
        Ok(None)
    }

    /// Sends and empties `burst`. `refused` gets the index and the error of each that did not leave.
    pub fn send_burst(&self, burst: &mut Burst, mut refused: impl FnMut(usize, io::Error)) {
        let message = |(to, control): &(SockAddr, Range<usize>)| {
            // SAFETY: the type holds only integers and raw pointers, for which zero is a value.
            let mut message: libc::mmsghdr = unsafe { std::mem::zeroed() };
            message.msg_hdr.msg_name = to.as_ptr().cast_mut().cast();
            message.msg_hdr.msg_namelen = to.len();
            message.msg_hdr.msg_control =
                burst.controls[control.clone()].as_ptr().cast_mut().cast();
            message.msg_hdr.msg_controllen = control.len() as _;
            message
        };
        let mut messages: Vec<_> = burst.destinations.iter().map(message).collect();
        let mut done = 0;
        while let rest @ [_, ..] = &mut messages[done..] {
            // SAFETY: each message points into `burst`, which the kernel only reads and which outlives
            // the call, and the count is that of `rest`.
            let sent = unsafe {
                libc::sendmmsg(self.socket.as_raw_fd(), rest.as_mut_ptr(), rest.len() as _, 0)
            };
            // An error is that of the first message, and says nothing of the others.
            if sent < 1 {
                refused(done, io::Error::last_os_error());
            }
            done += sent.max(1) as usize;
        }
        burst.destinations.clear();
        burst.controls.clear();
    }
}

impl AsFd for ProbeSender {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

/// Probes wait 3 s for a neighbour that is down, and must leave room for the others. This is enough
/// for ten thousand such neighbours at one probe a second.
const BUFFER_BYTES: usize = 32 << 20;
