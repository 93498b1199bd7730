//! Whole Ethernet frames of one interface.

use std::io::Read;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use socket2::{Domain, Socket, Type};

use crate::{Context, Error};

/// Gets every frame that an interface receives, and sends frames as they are. It never blocks.
#[derive(Debug)]
pub struct FrameSocket(Socket);

impl FrameSocket {
    /// Of an interface in the calling thread's namespace, with `buffer` bytes in each direction.
    pub fn open(interface: &str, buffer: usize) -> Result<Self, Error> {
        let ifindex =
            nix::net::if_::if_nametoindex(interface).cannot(format!("find {interface}"))?;
        let socket = Socket::new(Domain::PACKET, Type::RAW.nonblocking(), None)
            .cannot("open a packet socket")?;
        super::set_buffers(&socket, buffer);
        bind_to_all_frames(&socket, ifindex)
            .cannot(format!("bind a packet socket to {interface}"))?;
        Ok(Self(socket))
    }

    /// The next frame that waits, cut to the length of `buffer`.
    pub fn receive<'a>(&self, buffer: &'a mut [u8]) -> Option<&'a [u8]> {
        (&self.0).read(buffer).ok().map(|len| &buffer[..len])
    }

    /// An interface that is down or full loses the frame, as a cable would.
    pub fn send(&self, frame: &[u8]) {
        let _ = self.0.send(frame);
    }
}

impl AsFd for FrameSocket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Of one interface, or with 0 of all.
pub(super) fn bind_to_all_frames(socket: &Socket, ifindex: u32) -> nix::Result<()> {
    let address = libc::sockaddr_ll {
        sll_family: libc::AF_PACKET as u16,
        sll_protocol: (libc::ETH_P_ALL as u16).to_be(),
        sll_ifindex: ifindex as i32,
        sll_hatype: 0,
        sll_pkttype: 0,
        sll_halen: 0,
        sll_addr: [0; 8],
    };
    let len = size_of_val(&address) as libc::socklen_t;
    // SAFETY: the pointer and the length describe `address`, which outlives the call.
    let status = unsafe { libc::bind(socket.as_raw_fd(), (&raw const address).cast(), len) };
    nix::errno::Errno::result(status).map(drop)
}
