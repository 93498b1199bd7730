//! IP packets to and from a neighbour, below the IP stack.
//!
//! The stack would drop a reply for its SRH unless `seg6_enabled` is set, would not say which neighbour
//! a probe came from, and would route a reply rather than send it there.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::SystemTime;

use falcon_wire::Namespace;
use falcon_wire::header::Kind;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use socket2::{Domain, SockFilter, Socket, Type};

use super::filter::Family;
use super::options::switch_on;
use super::stamped::Stamp;
use super::{filter, set_buffers};
use crate::{Context, Error};

/// A station on one of this host's links.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Neighbour {
    /// The interface that it is on.
    pub ifindex: u32,
    /// Its link-layer address; zeros on a link that has none.
    pub mac: [u8; 6],
}

/// Packets that move in one system call.
#[derive(Debug)]
pub struct Batch {
    buffers: Vec<[u8; Batch::PACKET_LEN]>,
    packets: Vec<(usize, Neighbour)>,
    /// The `ARPHRD_*` of each packet that was received.
    link_types: [u16; Batch::CAPACITY],
    stamps: [Stamp; Batch::CAPACITY],
}

impl Default for Batch {
    fn default() -> Self {
        Self {
            buffers: vec![[0; Self::PACKET_LEN]; Self::CAPACITY],
            packets: Vec::with_capacity(Self::CAPACITY),
            link_types: [0; Self::CAPACITY],
            stamps: [Stamp::default(); Self::CAPACITY],
        }
    }
}

impl Batch {
    /// The most packets in a batch.
    pub const CAPACITY: usize = 64;
    /// A longer packet is cut to this length.
    pub const PACKET_LEN: usize = 2048;

    /// Adds a packet for `to`, unless the batch is full.
    pub fn push(&mut self, to: Neighbour, packet: &[u8]) {
        if let Some(buffer) = self.buffers.get_mut(self.packets.len()) {
            let len = packet.len().min(Self::PACKET_LEN);
            buffer[..len].copy_from_slice(&packet[..len]);
            self.packets.push((len, to));
        }
    }

    /// Empties the batch.
    pub fn clear(&mut self) {
        self.packets.clear();
    }

    /// Whether the packet at this index was received by a link that picks and admits packets by their
    /// addresses, as [`falcon_wire::tunnel`] has it.
    pub fn came_by_addresses(&self, index: usize) -> bool {
        self.link_types.get(index) == Some(&libc::ARPHRD_NONE)
    }

    /// When the kernel received the packet at this index, if its socket has packets stamped.
    pub fn arrival(&self, index: usize) -> Option<SystemTime> {
        SystemTime::UNIX_EPOCH.checked_add(self.stamps.get(index)?.since_epoch()?)
    }

    /// The packets, each with the neighbour that it came from or goes to.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&[u8], Neighbour)> {
        self.packets
            .iter()
            .zip(&self.buffers)
            .map(|(&(len, neighbour), buffer)| (&buffer[..len], neighbour))
    }
}

/// A packet socket for both families, that never blocks.
#[derive(Debug)]
pub struct PacketSocket {
    /// One for each of [`FAMILIES`]. The first sends.
    sockets: [Socket; 2],
    either: Epoll,
    /// Which is read first, so that a flood of one family does not starve the other.
    turn: AtomicBool,
}

impl PacketSocket {
    /// A socket that only sends.
    pub fn sender() -> Result<Self, Error> {
        let either = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC).cannot("wait for packets")?;
        let open = || {
            let socket = Socket::new(Domain::PACKET, Type::DGRAM.nonblocking(), None)
                .cannot("open a packet socket")?;
            either
                .add(&socket, EpollEvent::new(EpollFlags::EPOLLIN, 0))
                .cannot("wait for packets")?;
            Ok::<_, Error>(socket)
        };
        let sender = Self { sockets: [open()?, open()?], either, turn: AtomicBool::new(false) };
        sender.set_buffers(BUFFER_BYTES);
        Ok(sender)
    }

    /// A socket that also receives one kind of FALCON packet from every interface.
    pub fn listen(kind: Kind, namespace: Namespace) -> Result<Self, Error> {
        Self::sender()?.bound(|family| filter::only(kind, namespace, family))
    }

    pub(super) fn set_buffers(&self, bytes: usize) {
        self.sockets.iter().for_each(|socket| set_buffers(socket, bytes));
    }

    pub(super) fn switch_on(&self, level: i32, option: i32) -> io::Result<()> {
        self.sockets.iter().try_for_each(|socket| switch_on(socket, level, option))
    }

    pub(super) fn filter(&self, filter: impl Fn(Family) -> Vec<SockFilter>) -> Result<(), Error> {
        let mut sockets = self.sockets.iter().zip(FAMILIES);
        (sockets.try_for_each(|(socket, (family, _))| socket.attach_filter(&filter(family))))
            .cannot("filter a packet socket")
    }

    /// Starts to receive what `filter` accepts.
    pub(super) fn bound(self, filter: impl Fn(Family) -> Vec<SockFilter>) -> Result<Self, Error> {
        // Binding comes last, so that nothing arrives unfiltered.
        self.filter(filter)?;
        for (socket, (_, ethertype)) in self.sockets.iter().zip(FAMILIES) {
            let address = link_address(Neighbour::default(), ethertype);
            // SAFETY: the pointer and the length describe `address`, which outlives the call.
            let status =
                unsafe { libc::bind(socket.as_raw_fd(), (&raw const address).cast(), ADDRESS_LEN) };
            nix::errno::Errno::result(status).cannot("bind a packet socket")?;
        }
        Ok(self)
    }

    /// Replaces `batch` with the packets that are waiting, if any.
    pub fn receive(&self, batch: &mut Batch) -> Result<(), Error> {
        batch.clear();
        let mut addresses = [link_address(Neighbour::default(), 0); Batch::CAPACITY];
        let mut vectors = vectors(batch, |_| Batch::PACKET_LEN);
        let mut messages = messages(&mut addresses, &mut vectors);
        batch.stamps.fill(Stamp::default());
        batch
            .stamps
            .iter_mut()
            .zip(&mut messages)
            .for_each(|(stamp, message)| stamp.attach(message));
        let first = usize::from(self.turn.fetch_not(Ordering::Relaxed));
        let mut count = receive_into(&self.sockets[first], &mut messages)?;
        count += receive_into(&self.sockets[1 - first], &mut messages[count..])?;
        batch.link_types = addresses.map(|from| from.link.sll_hatype);
        batch.packets.extend(messages.iter().zip(&addresses).take(count).map(|(message, from)| {
            let [mac @ .., _, _] = from.link.sll_addr;
            (message.msg_len as usize, Neighbour { ifindex: from.link.sll_ifindex as u32, mac })
        }));
        Ok(())
    }

    /// The packets that have found its buffer full since the last call.
    pub fn take_overruns(&self) -> u64 {
        let take = |socket: &Socket| {
            let mut counts = libc::tpacket_stats { tp_packets: 0, tp_drops: 0 };
            let mut len = size_of_val(&counts) as libc::socklen_t;
            // SAFETY: the pointer and the length describe `counts`, which outlives the call.
            unsafe {
                libc::getsockopt(
                    socket.as_raw_fd(),
                    libc::SOL_PACKET,
                    libc::PACKET_STATISTICS,
                    (&raw mut counts).cast(),
                    &raw mut len,
                )
            };
            u64::from(counts.tp_drops)
        };
        self.sockets.iter().map(take).sum()
    }

    /// Sends one packet.
    pub(super) fn send_to(&self, to: Neighbour, packet: &[u8]) -> io::Result<()> {
        let address = link_address(to, ethertype_of(packet));
        // SAFETY: the pointers and lengths describe `packet` and `address`, which outlive the call.
        let sent = unsafe {
            libc::sendto(
                self.sockets[0].as_raw_fd(),
                packet.as_ptr().cast(),
                packet.len(),
                0,
                (&raw const address).cast(),
                ADDRESS_LEN,
            )
        };
        Ok(nix::errno::Errno::result(sent).map(drop)?)
    }

    /// Sends `batch`, and gives the number of packets that a full queue or a lost link refused.
    pub fn send(&self, batch: &mut Batch) -> usize {
        let mut addresses = [link_address(Neighbour::default(), 0); Batch::CAPACITY];
        let mut lens = [0; Batch::CAPACITY];
        for (index, &(len, to)) in batch.packets.iter().enumerate() {
            lens[index] = len;
            addresses[index] = link_address(to, ethertype_of(&batch.buffers[index]));
        }
        let mut vectors = vectors(batch, |index| lens[index]);
        let mut messages = messages(&mut addresses, &mut vectors);
        let mut rest = &mut messages[..batch.packets.len()];
        let mut refused = 0;
        while !rest.is_empty() {
            // SAFETY: as in `receive_into`, and the count is that of `rest`.
            let sent = unsafe {
                libc::sendmmsg(self.sockets[0].as_raw_fd(), rest.as_mut_ptr(), rest.len() as _, 0)
            };
            // An error is that of the first message, and says nothing of the others.
            refused += usize::from(sent < 1);
            rest = &mut rest[sent.max(1) as usize..];
        }
        refused
    }
}

impl AsFd for PacketSocket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.either.0.as_fd()
    }
}

/// That of an IP packet.
pub(crate) fn ethertype_of(packet: &[u8]) -> u16 {
    FAMILIES[usize::from(packet.first().is_some_and(|byte| byte >> 4 == 4))].1
}

fn receive_into(socket: &Socket, messages: &mut [libc::mmsghdr]) -> Result<usize, Error> {
    // SAFETY: each message points at its own address, vector, buffer and stamp, which outlive the call.
    let count = unsafe {
        libc::recvmmsg(
            socket.as_raw_fd(),
            messages.as_mut_ptr(),
            messages.len() as _,
            0,
            std::ptr::null_mut(),
        )
    };
    usize::try_from(count).or_else(|_| {
        let error = io::Error::last_os_error();
        let is_passing = matches!(
            error.kind(),
            io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted | io::ErrorKind::NetworkDown
        );
        if is_passing { Ok(0) } else { Err(error).cannot("receive packets") }
    })
}

/// The kernel wants room for an address as long as the interface's own, and a tunnel over IPv6 has one
/// of 16 bytes.
#[derive(Clone, Copy)]
#[repr(C)]
struct LinkAddress {
    link: libc::sockaddr_ll,
    rest: [u8; 8],
}

fn link_address(neighbour: Neighbour, ethertype: u16) -> LinkAddress {
    let [a, b, c, d, e, f] = neighbour.mac;
    let link = libc::sockaddr_ll {
        sll_family: libc::AF_PACKET as u16,
        sll_protocol: ethertype.to_be(),
        sll_ifindex: neighbour.ifindex as i32,
        sll_hatype: 0,
        sll_pkttype: 0,
        sll_halen: 6,
        sll_addr: [a, b, c, d, e, f, 0, 0],
    };
    LinkAddress { link, rest: [0; 8] }
}

fn vectors(batch: &mut Batch, len: impl Fn(usize) -> usize) -> [libc::iovec; Batch::CAPACITY] {
    let buffers = batch.buffers.as_mut_ptr();
    std::array::from_fn(|index| libc::iovec {
        iov_base: buffers.wrapping_add(index).cast(),
        iov_len: len(index),
    })
}

fn messages(
    addresses: &mut [LinkAddress; Batch::CAPACITY],
    vectors: &mut [libc::iovec; Batch::CAPACITY],
) -> [libc::mmsghdr; Batch::CAPACITY] {
    // SAFETY: the type holds only integers and raw pointers, for which zero is a value.
    let mut messages: [libc::mmsghdr; Batch::CAPACITY] = unsafe { std::mem::zeroed() };
    for ((message, address), vector) in messages.iter_mut().zip(addresses).zip(vectors) {
        message.msg_hdr.msg_name = std::ptr::from_mut(address).cast();
        message.msg_hdr.msg_namelen = ADDRESS_LEN;
        message.msg_hdr.msg_iov = vector;
        message.msg_hdr.msg_iovlen = 1;
    }
    messages
}

const FAMILIES: [(Family, u16); 2] =
    [(Family::Ipv6, libc::ETH_P_IPV6 as u16), (Family::Ipv4, libc::ETH_P_IP as u16)];
const ADDRESS_LEN: libc::socklen_t = size_of::<LinkAddress>() as libc::socklen_t;
/// Some thousands of probes, so that a scheduling hiccup at the highest rates loses none.
const BUFFER_BYTES: usize = 2 << 20;
