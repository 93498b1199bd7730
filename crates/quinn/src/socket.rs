//! An endpoint's socket, which shows a connection's accounting where its packets go, and keeps its
//! batches within its grants.

use std::io::{self, IoSliceMut};
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use quinn::udp::{RecvMeta, Transmit};
use quinn::{AsyncUdpSocket, UdpPoller};

use crate::accounting::{Accounting, Route};

#[derive(Debug)]
pub(crate) struct Socket {
    inner: Arc<dyn AsyncUdpSocket>,
    port: u16,
}

impl Socket {
    pub(crate) fn new(inner: Arc<dyn AsyncUdpSocket>) -> io::Result<Self> {
        Ok(Self { port: inner.local_addr()?.port(), inner })
    }
}

impl AsyncUdpSocket for Socket {
    fn try_send(&self, transmit: &Transmit) -> io::Result<()> {
        let route = Route { local_port: self.port, peer: transmit.destination };
        Accounting::current(|accounting| accounting.left_by(route));
        self.inner.try_send(transmit)
    }

    /// quinn asks once in each turn, before it sends.
    fn max_transmit_segments(&self) -> usize {
        let max = self.inner.max_transmit_segments();
        Accounting::current(|accounting| accounting.choose_batch(max)).unwrap_or(max)
    }

    fn create_io_poller(self: Arc<Self>) -> Pin<Box<dyn UdpPoller>> {
        self.inner.clone().create_io_poller()
    }

    fn poll_recv(
        &self,
        cx: &mut Context,
        buffers: &mut [IoSliceMut<'_>],
        metas: &mut [RecvMeta],
    ) -> Poll<io::Result<usize>> {
        self.inner.poll_recv(cx, buffers, metas)
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.inner.local_addr()
    }

    fn max_receive_segments(&self) -> usize {
        self.inner.max_receive_segments()
    }

    fn may_fragment(&self) -> bool {
        self.inner.may_fragment()
    }
}
