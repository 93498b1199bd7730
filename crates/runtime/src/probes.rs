//! The system calls that every sender of probes needs, including those that must build without clang.

use std::io::{self, IoSlice};
use std::os::fd::AsFd;

use falcon_proto::{Source, source};
use nix::libc;
use socket2::{MsgHdr, SockRef};

/// A source whose nonces cannot be guessed.
pub fn new_source(config: source::Config) -> io::Result<Source> {
    let mut seed = [0; 32];
    getrandom::fill(&mut seed).map_err(io::Error::other)?;
    Ok(Source::new(config, seed))
}

/// Appends the control messages that give one datagram this whole Hop-by-Hop header and, if it is
/// given, another traffic class than its socket's.
pub fn push_controls(controls: &mut Vec<u8>, traffic_class: Option<u8>, hop_by_hop: &[u8]) {
    if let Some(class) = traffic_class {
        let class = libc::c_int::from(class).to_ne_bytes();
        push_control(controls, libc::IPPROTO_IPV6, libc::IPV6_TCLASS, &class);
    }
    push_control(controls, libc::IPPROTO_IPV6, libc::IPV6_HOPOPTS, hop_by_hop);
}

/// Appends the kernel's `struct cmsghdr`, and then its data.
pub fn push_control(controls: &mut Vec<u8>, level: libc::c_int, kind: libc::c_int, data: &[u8]) {
    controls.extend((size_of::<libc::cmsghdr>() + data.len()).to_ne_bytes());
    controls.extend(level.to_ne_bytes());
    controls.extend(kind.to_ne_bytes());
    controls.extend_from_slice(data);
    controls.resize(controls.len().next_multiple_of(size_of::<usize>()), 0);
}

/// Sends such a datagram on a connected UDP socket.
pub fn send(
    socket: &impl AsFd,
    traffic_class: Option<u8>,
    hop_by_hop: &[u8],
    payload: &[u8],
) -> io::Result<()> {
    let mut control = Vec::new();
    push_controls(&mut control, traffic_class, hop_by_hop);
    SockRef::from(socket)
        .sendmsg(&MsgHdr::new().with_buffers(&[IoSlice::new(payload)]).with_control(&control), 0)
        .map(drop)
}
