//! The socket by which probes leave a host.

use std::io::{self, IoSlice};
use std::net::{Ipv6Addr, SocketAddrV6};
use std::num::NonZeroU32;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use falcon_proto::Source;
use falcon_proto::address::{canonical_socket, is_ipv4, mapped_socket};
use falcon_runtime::probes;
use falcon_wire::follow::{self, Flow};
use falcon_wire::header::{self, HeaderBytes};
use falcon_wire::ipv4::{self, Envelope};
use falcon_wire::udp::Udp;
use falcon_wire::{Datagram, Dscp, Error};
use socket2::{MsgHdr, SockAddr, Socket};

use super::udp::{bind_to_all, deaf_socket};
use super::{Neighbour, PacketSocket, RawSocket, set_buffers, set_option};

/// Sends probes, which needs CAP_NET_RAW, and holds the UDP port to which their replies come. It never
/// blocks. A packet socket reads the replies, so this one is readable only for an ICMP error.
///
/// IPv4 addresses are mapped.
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
    /// What UDP carries, if it has no flow's fields.
    pub payload: &'a [u8],
    /// Over IPv4, whether one with a flow's fields has them in its envelope too. NAT and stateful
    /// firewalls take that for invalid.
    pub imitates: bool,
}

impl<'a> Probe<'a> {
    /// One with this DSCP and these ECN bits.
    pub fn new(header: &'a HeaderBytes, traffic_class: u8) -> Self {
        Self { header: header.as_ref(), traffic_class, bare: None, payload: &[], imitates: true }
    }

    /// The source's latest ordinary probe, in `class`.
    pub fn ordinary(header: &'a HeaderBytes, source: &Source, class: Dscp) -> Self {
        Self::new(header, source.traffic_class(class))
    }

    /// A check probe of the source's.
    pub fn check(header: &'a HeaderBytes, source: &Source) -> Self {
        Self::new(header, source.monitored().traffic_class())
    }

    /// A bare probe of the source's.
    pub fn bare(header: &'a HeaderBytes, source: &Source, is_long: bool) -> Self {
        Self { bare: Some(is_long), ..Self::check(header, source) }
    }
}

impl Probe<'_> {
    fn hop_limit(&self) -> u8 {
        self.header[header::INITIAL_HOP_LIMIT_AT]
    }

    /// Writes the IP packet that it is between these ends, and gives its length.
    fn emit(
        &self,
        [from, to]: [SocketAddrV6; 2],
        via: Via<'_>,
        out: &mut [u8; ipv4::MAX_LEN],
    ) -> Result<usize, Error> {
        let ports = [from.port(), to.port()];
        let dscp = Dscp::of_traffic_class(self.traffic_class);
        let own = Datagram {
            source: *from.ip(),
            segments: &[*to.ip()],
            dscp,
            flow_label: 0,
            hop_limit: self.hop_limit(),
            hop_by_hop: self.header,
            udp: Udp { source_port: ports[0], destination_port: ports[1], payload: self.payload },
        };
        let (len, flow) = match via {
            Via::Own => (own.emit(out)?, None),
            Via::Segments { source, label: flow_label, segments, .. } => {
                let segments = &[segments, own.segments].concat();
                (Datagram { source, flow_label, segments, ..own }.emit(out)?, None)
            }
            Via::Flow(_, flow, _) | Via::NextHop(_, flow, _) => {
                let len = flow.emit_probe(self.header, dscp, self.hop_limit(), ports, out)?;
                let packet = out.first_chunk_mut().expect("an envelope has room for the longest");
                (self.bare.map_or(len, |is_long| follow::make_bare(packet, is_long)), Some(flow))
            }
        };
        // The ECN bits, which no checksum covers.
        out[1] |= self.traffic_class << 4;
        if !is_ipv4(*to.ip()) {
            return Ok(len);
        }
        let inner = *out;
        let source = flow.map_or(*from.ip(), |flow| flow.source);
        let envelope = match flow.filter(|_| self.imitates) {
            Some(flow) => Envelope::following(&inner, &flow)?,
            None => Envelope::between(&inner, [(source, ports[0]), (*to.ip(), ports[1])])?,
        };
        envelope.emit(&inner[..len], out)
    }
}

/// Datagrams that leave together.
#[derive(Debug, Default)]
pub struct Burst {
    /// Each with its part of `controls`, and of `payloads`.
    destinations: Vec<(SockAddr, Range<usize>, Range<usize>)>,
    controls: Vec<u8>,
    payloads: Vec<u8>,
}

impl Burst {
    /// Adds a probe, as a UDP flow of its own. Only one over IPv4 needs to know its source address.
    pub fn push(&mut self, [from, to]: [SocketAddrV6; 2], probe: Probe<'_>) {
        let starts = (self.controls.len(), self.payloads.len());
        let mut packet = [0; ipv4::MAX_LEN];
        if is_ipv4(*to.ip()) {
            let len = probe.emit([from, to], Via::Own, &mut packet).unwrap_or(ipv4::MAGIC_AT);
            self.payloads.extend_from_slice(&packet[ipv4::MAGIC_AT..len]);
        } else {
            probes::push_controls(&mut self.controls, None, probe.header);
            self.payloads.extend_from_slice(probe.payload);
        }
        push_class_and_hop_limit(
            &mut self.controls,
            *to.ip(),
            probe.traffic_class,
            probe.hop_limit(),
        );
        let parts = (starts.0..self.controls.len(), starts.1..self.payloads.len());
        self.destinations.push((canonical_socket(to).into(), parts.0, parts.1));
    }
}

pub(super) fn push_class_and_hop_limit(
    controls: &mut Vec<u8>,
    to: Ipv6Addr,
    class: u8,
    hop_limit: u8,
) {
    let (level, kinds) = match is_ipv4(to) {
        true => (libc::IPPROTO_IP, [libc::IP_TOS, libc::IP_TTL]),
        false => (libc::IPPROTO_IPV6, [libc::IPV6_TCLASS, libc::IPV6_HOPLIMIT]),
    };
    for (kind, value) in kinds.into_iter().zip([class, hop_limit]) {
        probes::push_control(controls, level, kind, &libc::c_int::from(value).to_ne_bytes());
    }
}

impl ProbeSender {
    /// For [`Self::send`] to one responder, mostly in `class`. Fails if there is no route.
    pub fn connect(responder: SocketAddrV6, class: Dscp) -> io::Result<Self> {
        let socket = deaf_socket()?;
        super::set_class(&socket, class)?;
        socket.connect(&canonical_socket(responder).into())?;
        Self::new(socket, Some(responder))
    }

    /// For [`Self::send_burst`] to any responders.
    pub fn bind() -> io::Result<Self> {
        let socket = deaf_socket()?;
        set_buffers(&socket, BUFFER_BYTES);
        bind_to_all(&socket, 0)?;
        Self::new(socket, None)
    }

    fn new(socket: Socket, responder: Option<SocketAddrV6>) -> io::Result<Self> {
        // Nodes change an envelope's payload.
        set_option(&socket, libc::SOL_SOCKET, libc::SO_NO_CHECK, 1)?;
        socket.set_nonblocking(true)?;
        let local = socket.local_addr()?.as_socket().ok_or(io::ErrorKind::InvalidData)?;
        Ok(Self { socket, local: mapped_socket(local), responder })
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
        let ends = [self.local, responder];
        let mut packet = [0; ipv4::MAX_LEN];
        let mut emit = || probe.emit(ends, via, &mut packet).map_err(io::Error::other);
        match via {
            Via::Own => {
                let mut burst = Burst::default();
                burst.push(ends, probe);
                let payload = [IoSlice::new(&burst.payloads)];
                let message = MsgHdr::new().with_buffers(&payload).with_control(&burst.controls);
                let send = || self.socket.sendmsg(&message, 0);
                // A pending ICMP error fails one send, which clears it.
                return send().err().map(|earlier| send().map(|_| earlier)).transpose();
            }
            Via::Segments { raw, .. } => emit().and_then(|len| raw.send(&packet[..len]))?,
            Via::Flow(raw, flow, uplink) => {
                emit().and_then(|len| raw.send_as(&flow, uplink, &packet[..len]))?
            }
            Via::NextHop(link, _, next_hop) => {
                let len = emit()?;
                (link.send_to(next_hop, &packet[..len]))
                    .map_err(|_| io::Error::other("the flow's interface refuses them"))?;
            }
        }
        Ok(None)
    }

    /// Sends and empties `burst`. `refused` gets the index and the error of each that did not leave.
    pub fn send_burst(&self, burst: &mut Burst, mut refused: impl FnMut(usize, io::Error)) {
        let payloads: Vec<_> = (burst.destinations.iter())
            .map(|(.., payload)| IoSlice::new(&burst.payloads[payload.clone()]))
            .collect();
        let message =
            |((to, control, _), payload): (&(SockAddr, Range<usize>, _), &IoSlice<'_>)| {
                // SAFETY: the type holds only integers and raw pointers, for which zero is a value.
                let mut message: libc::mmsghdr = unsafe { std::mem::zeroed() };
                message.msg_hdr.msg_name = to.as_ptr().cast_mut().cast();
                message.msg_hdr.msg_namelen = to.len();
                message.msg_hdr.msg_control =
                    burst.controls[control.clone()].as_ptr().cast_mut().cast();
                message.msg_hdr.msg_controllen = control.len() as _;
                message.msg_hdr.msg_iov = std::ptr::from_ref(payload).cast_mut().cast();
                message.msg_hdr.msg_iovlen = 1;
                message
            };
        let mut messages: Vec<_> = burst.destinations.iter().zip(&payloads).map(message).collect();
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
        burst.payloads.clear();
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
