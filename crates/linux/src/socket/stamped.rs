//! FALCON packets with the time of their arrival, so that a reader may sleep while they come.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, SystemTime};

use falcon_proto::Time;
use falcon_wire::Namespace;
use falcon_wire::header::Kind;

use super::options::ControlHeader;
use super::{Batch, PacketSocket};
use crate::{Context, Error, clock};

/// Like [`PacketSocket::listen`].
#[derive(Debug)]
pub struct StampedSocket {
    socket: PacketSocket,
    batch: Batch,
    /// When it last had nothing more.
    emptied: Time,
}

/// The control message of `SO_TIMESTAMPNS_NEW`.
#[derive(Debug, Clone, Copy, Default)]
#[repr(C)]
pub(super) struct Stamp {
    header: ControlHeader,
    seconds: u64,
    nanos: u64,
}

impl Stamp {
    /// Has the kernel stamp each packet that comes to `socket`.
    pub(super) fn switch_on(socket: &PacketSocket) -> Result<(), Error> {
        socket.switch_on(libc::SOL_SOCKET, SO_TIMESTAMPNS_NEW).cannot("have packets stamped")
    }

    /// Makes it the place for the stamp of `message`.
    pub(super) fn attach(&mut self, message: &mut libc::mmsghdr) {
        message.msg_hdr.msg_control = std::ptr::from_mut(self).cast();
        message.msg_hdr.msg_controllen = size_of::<Self>() as _;
    }

    /// On the wall clock, if the kernel has written it.
    pub(super) fn since_epoch(&self) -> Option<Duration> {
        (self.header.kind == SO_TIMESTAMPNS_NEW)
            .then(|| Duration::from_secs(self.seconds) + Duration::from_nanos(self.nanos))
    }
}

impl StampedSocket {
    /// Receives one kind of FALCON packet from every interface.
    pub fn listen(kind: Kind, namespace: Namespace) -> Result<Self, Error> {
        let emptied = clock::now();
        let socket = PacketSocket::listen(kind, namespace)?;
        Stamp::switch_on(&socket)?;
        socket.set_buffers(BUFFER_BYTES);
        Ok(Self { socket, batch: Batch::default(), emptied })
    }

    /// Hands `take` one batch of the packets that are waiting, and says whether more may be.
    pub fn receive(&mut self, mut take: impl FnMut(Time, &[u8])) -> Result<bool, Error> {
        let asked = clock::now();
        self.socket.receive(&mut self.batch)?;
        let wall = SystemTime::now();
        let now = clock::now();
        for (index, (packet, _)) in self.batch.iter().enumerate() {
            let age = self.batch.arrival(index).and_then(|at| wall.duration_since(at).ok());
            // The stamps are of the wall clock, which may have been set since.
            let age = age.unwrap_or_default().min(now - self.emptied);
            take(Time::ZERO + (now - Time::ZERO - age), packet);
        }
        let is_full = self.batch.iter().len() == Batch::CAPACITY;
        if !is_full {
            self.emptied = asked;
        }
        Ok(is_full)
    }

    /// As [`PacketSocket::take_overruns`].
    pub fn take_overruns(&self) -> u64 {
        self.socket.take_overruns()
    }
}

impl AsFd for StampedSocket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

/// The variant whose timestamps are 64-bit on every architecture.
const SO_TIMESTAMPNS_NEW: libc::c_int = 64;
/// Some ten thousand replies.
const BUFFER_BYTES: usize = 8 << 20;
