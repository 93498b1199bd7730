//! Netlink queries about links, addresses, routes and qdiscs.
//!
//! Only the attributes in use are decoded, so that one which a newer kernel adds cannot fail a dump.

mod filter;
mod link;
mod route;
mod seg6;
mod tc;
mod tuning;

pub use filter::{Filter, Key};
pub use link::Link;
pub use route::{NextHop, Route};
pub use seg6::EndXRoute;
pub(crate) use tc::NEVER_MARK;
pub use tc::{Handle, Qdisc, ShapedClass};
pub use tuning::{HtbTuning, Tuning};

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::os::fd::{AsFd, BorrowedFd};

use netlink_packet_core::{
    NLM_F_DUMP, NLM_F_REQUEST, NLMSG_DONE, NLMSG_ERROR, NetlinkBuffer, NetlinkMessage, NlasIterator,
};
use netlink_packet_route::RouteNetlinkMessage;
use netlink_sys::protocols::NETLINK_ROUTE;
use netlink_sys::{Socket, SocketAddr};

use crate::{Context, Error};

/// A connection to the kernel, in the namespace of the thread that opened it.
#[derive(Debug)]
pub struct Netlink {
    socket: Socket,
    sequence: u32,
    buffer: Vec<u8>,
}

impl Netlink {
    /// Connects.
    pub fn open() -> Result<Self, Error> {
        let socket = Socket::new(NETLINK_ROUTE).cannot("open a netlink socket")?;
        socket.connect(&SocketAddr::new(0, 0)).cannot("connect to netlink")?;
        Ok(Self { socket, sequence: 0, buffer: Vec::with_capacity(LARGEST_DATAGRAM) })
    }

    /// Asks for one object.
    fn get<T>(
        &mut self,
        request: RouteNetlinkMessage,
        parse: impl FnMut(&[u8]) -> Option<T>,
    ) -> io::Result<Option<T>> {
        Ok(self.exchange(request, 0, parse)?.pop())
    }

    /// Asks for all objects of a kind, and keeps those that `parse` gives.
    fn dump<T>(
        &mut self,
        request: RouteNetlinkMessage,
        parse: impl FnMut(&[u8]) -> Option<T>,
    ) -> io::Result<Vec<T>> {
        self.exchange(request, NLM_F_DUMP, parse)
    }

    fn exchange<T>(
        &mut self,
        request: RouteNetlinkMessage,
        flags: u16,
        mut parse: impl FnMut(&[u8]) -> Option<T>,
    ) -> io::Result<Vec<T>> {
        self.send(request, flags)?;
        let mut replies = Vec::new();
        loop {
            self.buffer.clear();
            match self.socket.recv(&mut self.buffer, 0) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                received => received?,
            };
            let mut rest = self.buffer.as_slice();
            while !rest.is_empty() {
                let message = NetlinkBuffer::new_checked(rest).map_err(io::Error::other)?;
                rest =
                    rest.get((message.length() as usize).next_multiple_of(4)..).unwrap_or_default();
                if message.sequence_number() != self.sequence {
                    continue;
                }
                if matches!(message.message_type(), NLMSG_DONE | NLMSG_ERROR) {
                    return match u32_at(message.payload(), 0).unwrap_or(0) as i32 {
                        0 => Ok(replies),
                        negative => Err(io::Error::from_raw_os_error(negative.saturating_neg())),
                    };
                }
                replies.extend(parse(message.payload()));
                if flags & NLM_F_DUMP == 0 {
                    return Ok(replies);
                }
            }
        }
    }

    fn send(&mut self, request: RouteNetlinkMessage, flags: u16) -> io::Result<()> {
        self.sequence = self.sequence.wrapping_add(1);
        let mut message = NetlinkMessage::from(request);
        message.header.flags = NLM_F_REQUEST | flags;
        message.header.sequence_number = self.sequence;
        message.finalize();
        let mut bytes = vec![0; message.buffer_len()];
        message.serialize(&mut bytes);
        self.socket.send(&bytes, 0).map(drop)
    }
}

/// Becomes readable when a link, qdisc, class or address changes.
#[derive(Debug)]
pub struct Changes(Socket);

impl Changes {
    /// Subscribes.
    pub fn open() -> Result<Self, Error> {
        Self::of(
            libc::RTMGRP_LINK
                | libc::RTMGRP_TC
                | libc::RTMGRP_IPV6_IFADDR
                | libc::RTMGRP_IPV4_IFADDR,
        )
    }

    /// Subscribes to links and routes instead. An address shows by its routes.
    pub fn of_routes() -> Result<Self, Error> {
        Self::of(libc::RTMGRP_LINK | libc::RTMGRP_IPV6_ROUTE | libc::RTMGRP_IPV4_ROUTE)
    }

    /// Subscribes to links alone.
    pub fn of_links() -> Result<Self, Error> {
        Self::of(libc::RTMGRP_LINK)
    }

    fn of(groups: libc::c_int) -> Result<Self, Error> {
        let mut socket = Socket::new(NETLINK_ROUTE).cannot("open a netlink socket")?;
        socket.bind(&SocketAddr::new(0, groups as u32)).cannot("subscribe to netlink")?;
        Ok(Self(socket))
    }

    /// Forgets the changes so far, and says whether there were any. Their content does not matter,
    /// since callers ask again for all that they need; so an overrun loses nothing.
    pub fn clear(&self) -> bool {
        let is_drained = || {
            let received = self.0.recv(&mut [0; 16].as_mut_slice(), libc::MSG_DONTWAIT);
            received.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
        };
        (0..MAX_CLEARED).take_while(|_| !is_drained()).count() > 0
    }
}

impl AsFd for Changes {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// The value of the first attribute of `kind`.
fn attribute(attributes: &[u8], kind: u16) -> Option<&[u8]> {
    let found = NlasIterator::new(attributes)
        .map_while(Result::ok)
        .find(|attribute| attribute.kind() == kind)?;
    let len = usize::from(found.length());
    found.into_inner().get(4..len)
}

fn u32_attribute(attributes: &[u8], kind: u16) -> Option<u32> {
    u32_at(attribute(attributes, kind)?, 0)
}

/// An IPv4 address is mapped.
fn address_attribute(attributes: &[u8], kind: u16) -> Option<Ipv6Addr> {
    let bytes = attribute(attributes, kind)?;
    let ipv4 = <[u8; 4]>::try_from(bytes).map(|it| Ipv4Addr::from(it).to_ipv6_mapped());
    ipv4.or_else(|_| <[u8; 16]>::try_from(bytes).map(Ipv6Addr::from)).ok()
}

fn text(value: &[u8]) -> String {
    String::from_utf8_lossy(value).trim_end_matches('\0').to_owned()
}

fn u32_at(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_ne_bytes(*bytes.get(at..)?.first_chunk()?))
}

fn u64_at(bytes: &[u8], at: usize) -> Option<u64> {
    Some(u64::from_ne_bytes(*bytes.get(at..)?.first_chunk()?))
}

/// The kernel fills a dump's datagrams up to 32 KiB.
const LARGEST_DATAGRAM: usize = 32 * 1024;
/// Keeps a storm of changes from holding up the caller.
const MAX_CLEARED: usize = 1024;
