//! The FALCON packets of one UDP port, below the IP stack. The stack would drop a reply for its SRH,
//! would not say which neighbour a probe came from, and would route a reply rather than send it there.

use std::io;
use std::os::fd::{AsRawFd, RawFd};

use falcon_wire::header::{self, Kind};
use falcon_wire::{Namespace, ipv6};
use libc::{
    BPF_ABS, BPF_ADD, BPF_ALU, BPF_B, BPF_H, BPF_IND, BPF_JEQ, BPF_JMP, BPF_LD, BPF_LSH, BPF_MISC,
    BPF_RET, BPF_W, BPF_X,
};
use nix::sys::socket::{LinkAddr, recvfrom};
use socket2::{Domain, Protocol, SockAddr, SockAddrStorage, SockFilter, Socket, Type};

/// A packet socket that never blocks.
#[derive(Debug)]
pub(super) struct Tap(Socket);

impl Tap {
    /// What comes before the filter is in place may be any packet.
    pub(super) fn open(kind: Kind, namespace: Namespace, port: u16) -> io::Result<Self> {
        let ipv6 = Protocol::from(i32::from((libc::ETH_P_IPV6 as u16).to_be()));
        let socket = match Socket::new(Domain::PACKET, Type::DGRAM.nonblocking(), Some(ipv6)) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                let message = "in-band probes need root or CAP_NET_RAW";
                return Err(io::Error::new(error.kind(), message));
            }
            opened => opened?,
        };
        socket.attach_filter(&filter(kind, namespace, port))?;
        Ok(Self(socket))
    }

    /// The length of the next packet, and the neighbour that it came from.
    pub(super) fn receive(&self, buffer: &mut [u8]) -> io::Result<(usize, Option<LinkAddr>)> {
        Ok(recvfrom(self.as_raw_fd(), buffer)?)
    }

    pub(super) fn send(&self, packet: &[u8], to: &LinkAddr) -> io::Result<()> {
        // The kernel wants room for an address as long as the interface's own, and a tunnel over IPv6
        // has one of 16 bytes.
        let mut storage = SockAddrStorage::zeroed();
        let len = storage.size_of();
        // SAFETY: the storage has room for any socket address, and is zero after this one.
        let address = unsafe {
            *storage.view_as::<libc::sockaddr_ll>() = *to.as_ref();
            SockAddr::new(storage, len)
        };
        self.0.send_to(packet, &address).map(drop)
    }
}

impl AsRawFd for Tap {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}

fn filter(kind: Kind, namespace: Namespace, port: u16) -> Vec<SockFilter> {
    let step = |code: u32, value: usize| SockFilter::new(code as u16, 0, 0, value as u32);
    let jump = |value: u32, if_equal, otherwise| {
        SockFilter::new((BPF_JMP | BPF_JEQ) as u16, if_equal, otherwise, value)
    };
    let require = |load: u32, at: usize, value: u32| {
        [step(BPF_LD | load, at), jump(value, 1, 0), step(BPF_RET, 0)]
    };
    let in_option = |at| ipv6::HEADER_LEN + at;
    // The index register holds the length of the extension headers so far, and starts at 0.
    let skip_header = || {
        [
            step(BPF_LD | BPF_B | BPF_IND, ipv6::HEADER_LEN + 1),
            step(BPF_ALU | BPF_ADD, 1),
            step(BPF_ALU | BPF_LSH, 3),
            step(BPF_ALU | BPF_ADD | BPF_X, 0),
            step(BPF_MISC, 0),
        ]
    };
    let packet_type = (libc::SKF_AD_OFF + libc::SKF_AD_PKTTYPE) as u32 as usize;
    let mut program = Vec::new();
    program.extend(require(BPF_B | BPF_ABS, ipv6::NEXT_HEADER_AT, ipv6::HOP_BY_HOP.into()));
    program.extend(require(BPF_H | BPF_ABS, in_option(header::NAMESPACE_AT), namespace.0.into()));
    program.extend(require(BPF_B | BPF_ABS, in_option(header::KIND_AT), kind as u32));
    program.extend(require(BPF_W | BPF_ABS, packet_type, libc::PACKET_HOST.into()));
    program.extend(skip_header());
    // An SRH may follow.
    program.push(step(BPF_LD | BPF_B | BPF_ABS, ipv6::HEADER_LEN));
    program.push(jump(ipv6::ROUTING.into(), 0, 5));
    program.extend(skip_header());
    program.extend(require(BPF_H | BPF_IND, ipv6::HEADER_LEN + 2, port.into()));
    program.push(step(BPF_RET, usize::MAX));
    program
}
