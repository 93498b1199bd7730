//! Socket options and control messages that the standard library lacks.

use std::io::{self};
use std::net::{SocketAddr, UdpSocket};
use std::os::fd::{AsFd, AsRawFd};

use falcon_wire::Dscp;
use nix::errno::Errno;
use nix::sys::socket::{setsockopt, sockopt};
use socket2::{Domain, MsgHdrMut, SockAddr, SockRef};
use zerocopy::FromBytes;

/// Sends all of a socket's packets in `class`.
pub fn set_class(socket: &impl AsFd, class: Dscp) -> io::Result<()> {
    let socket = SockRef::from(socket);
    socket.set_tos_v4(class.traffic_class().into())?;
    match socket.domain()? {
        Domain::IPV6 => socket.set_tclass_v6(class.traffic_class().into()),
        _ => Ok(()),
    }
}

/// Asks for `bytes` of buffer in each direction. Without CAP_NET_ADMIN, the system's cap applies.
pub fn set_buffers(socket: &impl AsFd, bytes: usize) {
    let _ = setsockopt(socket, sockopt::RcvBufForce, &bytes)
        .or_else(|_| setsockopt(socket, sockopt::RcvBuf, &bytes));
    let _ = setsockopt(socket, sockopt::SndBufForce, &bytes)
        .or_else(|_| setsockopt(socket, sockopt::SndBuf, &bytes));
}

/// Makes a socket keep each datagram's Hop-by-Hop header for [`receive_with_hop_by_hop`].
pub fn keep_hop_by_hop(socket: &UdpSocket) -> io::Result<()> {
    switch_on(socket, libc::IPPROTO_IPV6, libc::IPV6_RECVHOPOPTS)
}

pub(super) fn switch_on(socket: &impl AsFd, level: i32, option: i32) -> io::Result<()> {
    set_option(socket, level, option, 1)
}

pub(crate) fn set_option(
    socket: &impl AsFd,
    level: i32,
    option: i32,
    value: i32,
) -> io::Result<()> {
    let socket = socket.as_fd().as_raw_fd();
    // SAFETY: the pointer and the length describe `value`, which outlives the call.
    let status = unsafe {
        libc::setsockopt(socket, level, option, (&raw const value).cast(), size_of_val(&value) as _)
    };
    Ok(Errno::result(status).map(drop)?)
}

/// Receives one datagram, and gives its sender and its Hop-by-Hop header, which may be empty.
pub fn receive_with_hop_by_hop(socket: &UdpSocket) -> io::Result<(SocketAddr, Vec<u8>)> {
    let mut control = [std::mem::MaybeUninit::new(0); size_of::<ControlHeader>() + MAX_HOP_BY_HOP];
    let mut sender = SockAddr::from(socket.local_addr()?);
    SockRef::from(socket)
        .recvmsg(&mut MsgHdrMut::new().with_addr(&mut sender).with_control(&mut control), 0)?;
    // SAFETY: every byte was initialized above, and the kernel writes only initialized ones.
    let control = control.map(|byte| unsafe { byte.assume_init() });
    let hop_by_hop = ControlHeader::read_from_prefix(&control)
        .ok()
        .filter(|(header, _)| header.kind == libc::IPV6_HOPOPTS)
        .and_then(|(header, _)| control.get(size_of::<ControlHeader>()..header.len));
    Ok((
        sender.as_socket().ok_or(io::ErrorKind::InvalidData)?,
        hop_by_hop.unwrap_or_default().to_vec(),
    ))
}

/// A number for the calling thread's network namespace. Unlike its inode, it is never used again
/// until the machine restarts.
pub fn network_cookie() -> io::Result<u64> {
    let socket = std::os::unix::net::UnixDatagram::unbound()?;
    let mut cookie = 0u64;
    let mut len = size_of::<u64>() as libc::socklen_t;
    // SAFETY: the pointer and the length describe `cookie`, which outlives the call.
    let status = unsafe {
        libc::getsockopt(
            socket.as_raw_fd(),
            libc::SOL_SOCKET,
            SO_NETNS_COOKIE,
            (&raw mut cookie).cast(),
            &raw mut len,
        )
    };
    Ok(Errno::result(status).map(|_| cookie)?)
}

/// The kernel's `struct cmsghdr`.
#[derive(Debug, Clone, Copy, Default, FromBytes)]
#[repr(C)]
pub(super) struct ControlHeader {
    pub(super) len: usize,
    pub(super) level: i32,
    pub(super) kind: i32,
}

const MAX_HOP_BY_HOP: usize = 2048;
const SO_NETNS_COOKIE: libc::c_int = 71;
