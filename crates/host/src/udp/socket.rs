//! A UDP socket with ECN and segmentation offload.

use std::io::{self, IoSlice, IoSliceMut};
use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::task::{Context, Poll, ready};

use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};
use quinn_udp::{RecvMeta, Transmit, UdpSocketState};
use tokio::io::Interest;
use tokio::net::UdpSocket;

/// Buffers that are filled in one system call. The kernel may join several datagrams in each.
pub(super) const BUFFERS: usize = 8;
pub(super) const BUFFER_LEN: usize = 1 << 16;

#[derive(Debug)]
pub(super) struct Socket {
    pub(super) inner: UdpSocket,
    pub(super) state: UdpSocketState,
}

impl Socket {
    pub(super) fn new(socket: std::net::UdpSocket) -> io::Result<Self> {
        let state = UdpSocketState::new((&socket).into())?;
        // The system caps these, and less only means more loss in a burst.
        let _ = state.set_recv_buffer_size((&socket).into(), 4 << 20);
        let _ = state.set_send_buffer_size((&socket).into(), 4 << 20);
        Ok(Self { inner: UdpSocket::from_std(socket)?, state })
    }

    /// Fills `buffers`, each an equal part of the slice, and gives how many.
    pub(super) fn poll_receive(
        &self,
        cx: &mut Context<'_>,
        buffers: &mut [u8],
        metas: &mut [RecvMeta; BUFFERS],
    ) -> Poll<io::Result<usize>> {
        let mut parts = buffers.chunks_exact_mut(buffers.len() / BUFFERS);
        let mut parts: [_; BUFFERS] =
            std::array::from_fn(|_| IoSliceMut::new(parts.next().unwrap_or_default()));
        loop {
            // An ICMP error makes the socket readable too, and the next call reports it.
            ready!(self.inner.poll_recv_ready(cx))?;
            let receive = || self.state.recv((&self.inner).into(), &mut parts, metas);
            match self.inner.try_io(Interest::READABLE, receive) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                result => return Poll::Ready(result),
            }
        }
    }

    pub(super) fn send(&self, transmit: &Transmit<'_>) -> io::Result<()> {
        self.state.try_send((&self.inner).into(), transmit)
    }

    /// Sends datagrams of `len` bytes each on a connected socket. Unlike [`Self::send`], it keeps the
    /// socket's DSCP.
    pub(super) fn send_run(&self, datagrams: &[u8], len: usize) -> io::Result<()> {
        let segment = len as u16;
        let control = [ControlMessage::UdpGsoSegments(&segment)];
        let control = &control[..usize::from(datagrams.len() > len)];
        let data = [IoSlice::new(datagrams)];
        sendmsg::<()>(self.inner.as_raw_fd(), &data, control, MsgFlags::empty(), None)?;
        Ok(())
    }
}

/// A UDP socket of this address's family.
pub(super) fn unbound(address: SocketAddr) -> io::Result<socket2::Socket> {
    socket2::Socket::new(socket2::Domain::for_address(address), socket2::Type::DGRAM, None)
}

/// The datagrams in one filled buffer.
pub(super) fn datagrams<'a>(buffer: &'a [u8], meta: &RecvMeta) -> std::slice::Chunks<'a, u8> {
    buffer[..meta.len.min(buffer.len())].chunks(meta.stride.max(1))
}

/// An IPv4 peer of a dual-stack socket, under its own address.
pub(super) fn canonical(address: SocketAddr) -> SocketAddr {
    let ip = address.ip().to_canonical();
    if ip.is_ipv4() { SocketAddr::new(ip, address.port()) } else { address }
}
