//! The memory that a manager shares with its sockets, so that neither side makes a system call.

use std::marker::PhantomData;
use std::net::{Ipv6Addr, SocketAddrV6};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Duration;

use falcon_proto::Time;
use falcon_wire::Dscp;
use libbpf_rs::{MapCore, MapFlags, MapHandle, MapType, libbpf_sys};
use memmap2::{MmapOptions, MmapRaw};

use super::skeleton::types::{slot, table};
use super::{map_options, refused};
use crate::{Context, Error};

/// The most sockets that one manager knows of. Further ones are CUBIC.
pub const MAX_SOCKETS: usize = size_of::<table>() / size_of::<slot>() / 2 - 1;

/// A socket's index in the table.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct SlotId(u32);

/// The index of a group of sockets that are paced together, and what tells it from earlier ones there.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct GroupId {
    index: u32,
    owner: u32,
}

/// A group's part of the table.
#[derive(Debug, Clone, Copy)]
pub struct Group<'a>(Slot<'a>);

/// What a socket says of itself.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Description {
    /// Its owner.
    pub uid: u32,
    /// Its own end. Over IPv4 only the port is known.
    pub source: SocketAddrV6,
    /// The other end, which over IPv4 is a mapped address.
    pub destination: SocketAddrV6,
    /// Its present flow label.
    pub label: u32,
    /// The class that it sends in.
    pub dscp: Dscp,
    /// Its largest packet, without the IP header.
    pub mtu: u32,
}

/// A socket's running totals, which wrap. Bytes leave out the IP header and include all others.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Counts {
    /// The bytes sent, retransmissions included.
    pub sent: u32,
    /// Those of them that have arrived or are taken as lost.
    pub settled: u32,
    /// The packets taken as lost.
    pub lost: u32,
    /// The packets that arrived with an ECN mark.
    pub marked: u32,
    /// Its retransmission timeouts.
    pub timeouts: u32,
    /// Its latest sample of the RTT.
    pub rtt: Option<Duration>,
}

/// What a socket is to do in place of CUBIC.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Guidance {
    /// The bytes that it may have in flight. A group without any leaves each socket to its own CUBIC.
    pub window: Option<u64>,
    /// Its pace, in bits a second.
    pub rate: u64,
    /// From then on it is CUBIC again. At most a second ahead.
    pub expires: Time,
}

/// One socket's part of the table.
#[derive(Debug, Clone, Copy)]
pub struct Slot<'a>(*mut slot, PhantomData<&'a Table>);

#[derive(Debug)]
pub(super) struct Table {
    map: MapHandle,
    memory: MmapRaw,
    vacant_groups: Vec<u32>,
    last_owner: u32,
}

/// One field of a [`Slot`], which the kernel reads and writes at any time.
macro_rules! field {
    ($slot:expr, $atomic:ty, $($field:tt)+) => {
        // SAFETY: the field is aligned, stays mapped while the slot's table is borrowed, and this
        // process only ever reaches it atomically.
        unsafe { <$atomic>::from_ptr(&raw mut (*$slot.0).$($field)+) }
    };
}

impl SlotId {
    /// Slot 0 holds the manager's heartbeat.
    pub(super) fn new(index: u32) -> Option<Self> {
        (1..=MAX_SOCKETS as u32).contains(&index).then_some(Self(index))
    }
}

impl Table {
    pub(super) fn new() -> Result<Self, Error> {
        let mut options = map_options();
        options.map_flags = libbpf_sys::BPF_F_MMAPABLE;
        let size = size_of::<slot>() as u32;
        let count = 2 * (MAX_SOCKETS as u32 + 1);
        let map = MapHandle::create(MapType::Array, Some("falcon_table"), 4, size, count, &options)
            .map_err(refused)?;
        // The pages exist anyway. Mapped one by one, they would look like a leak.
        let fd = map.as_fd().as_raw_fd();
        let memory = MmapOptions::new().len(size_of::<table>()).populate().map_raw(fd);
        let memory = memory.cannot("map the table of sockets")?;
        Ok(Self { memory, map, vacant_groups: (count / 2..count).collect(), last_owner: 0 })
    }

    pub(super) fn slot(&self, id: SlotId) -> Slot<'_> {
        Slot(self.memory.as_mut_ptr().cast::<slot>().wrapping_add(id.0 as usize), PhantomData)
    }

    pub(super) fn add_group(&mut self) -> Option<GroupId> {
        self.last_owner = self.last_owner.wrapping_add(1).max(1);
        let id = GroupId { index: self.vacant_groups.pop()?, owner: self.last_owner };
        let slot = self.group(id).0;
        field!(slot, AtomicU32, owner).store(id.owner, Release);
        Some(id)
    }

    pub(super) fn group(&self, id: GroupId) -> Group<'_> {
        Group(self.slot(SlotId(id.index)))
    }

    pub(super) fn remove_group(&mut self, id: GroupId) {
        self.group(id).0.free();
        self.vacant_groups.push(id.index);
    }

    pub(super) fn heartbeat(&self, now: Time) {
        let own = self.slot(SlotId(0));
        field!(own, AtomicU64, expires).store(now.as_nanos(), Release);
    }

    /// Of any manager's table.
    pub(super) fn last_heartbeat(table: &MapHandle) -> Option<Time> {
        let own = table.lookup(&0u32.to_ne_bytes(), MapFlags::ANY).ok()??;
        let nanos = own.get(std::mem::offset_of!(slot, expires)..)?.first_chunk()?;
        Some(Time::from_nanos(u64::from_ne_bytes(*nanos)))
    }
}

impl AsFd for Table {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.map.as_fd()
    }
}

impl Slot<'_> {
    /// `None` while no socket has the slot.
    pub fn description(self) -> Option<Description> {
        if field!(self, AtomicU32, is_described).load(Acquire) == 0 {
            return None;
        }
        let end = |words: [&AtomicU32; 4], port: &AtomicU32| {
            let words = words.map(|word| word.load(Acquire).to_ne_bytes());
            let address =
                Ipv6Addr::from(std::array::from_fn::<_, 16, _>(|at| words[at / 4][at % 4]));
            SocketAddrV6::new(address, port.load(Acquire) as u16, 0, 0)
        };
        let source = std::array::from_fn(|at| field!(self, AtomicU32, source[at]));
        let destination = std::array::from_fn(|at| field!(self, AtomicU32, destination[at]));
        Some(Description {
            uid: field!(self, AtomicU32, uid).load(Acquire),
            source: end(source, field!(self, AtomicU32, source_port)),
            destination: end(destination, field!(self, AtomicU32, destination_port)),
            label: field!(self, AtomicU32, label).load(Acquire),
            dscp: Dscp::new(field!(self, AtomicU32, traffic_class).load(Acquire) as u8 >> 2)?,
            mtu: field!(self, AtomicU32, mtu).load(Acquire),
        })
    }

    /// They are read in the reverse of the order in which they are written, so that nothing is lost
    /// before it is settled, or settled before it is sent.
    pub fn counts(self) -> Counts {
        let rtt_us = field!(self, AtomicU32, rtt_us).load(Acquire);
        Counts {
            timeouts: field!(self, AtomicU32, timeouts).load(Acquire),
            lost: field!(self, AtomicU32, lost).load(Acquire),
            settled: field!(self, AtomicU32, settled).load(Acquire),
            marked: field!(self, AtomicU32, marked).load(Acquire),
            sent: field!(self, AtomicU32, sent).load(Acquire),
            rtt: (rtt_us > 0).then(|| Duration::from_micros(rtt_us.into())),
        }
    }

    /// Whether the socket has closed, or chosen another congestion control. Then [`Self::free`] is due.
    pub fn is_closed(self) -> bool {
        field!(self, AtomicU32, is_closed).load(Acquire) != 0
    }

    /// Whether it had data waiting when it last sent or had an acknowledgment.
    pub fn has_unsent(self) -> bool {
        field!(self, AtomicU32, has_unsent).load(Acquire) != 0
    }

    /// While that group is guided, the socket goes by it and not by [`Self::guide`].
    pub fn join(self, group: Option<GroupId>) {
        field!(self, AtomicU32, group_owner).store(group.map_or(0, |it| it.owner), Release);
        field!(self, AtomicU32, group).store(group.map_or(0, |it| it.index), Release);
    }

    /// Takes effect with the socket's next packet or acknowledgment. `None` leaves it to CUBIC.
    pub fn guide(self, guidance: Option<Guidance>) {
        if let Some(Guidance { window, rate, .. }) = guidance {
            field!(self, AtomicU64, window)
                .store(window.map_or(u64::MAX, |it| it.min(LARGEST)), Release);
            field!(self, AtomicU64, rate).store((rate / 8).min(LARGEST), Release);
        }
        let expires = guidance.map_or(0, |guidance| guidance.expires.as_nanos());
        field!(self, AtomicU64, expires).store(expires, Release);
    }

    /// Has the socket raise an event when it is next active.
    pub fn unwatch(self) {
        field!(self, AtomicU32, is_unwatched).store(1, Release);
    }

    /// Makes the slot of a closed socket as new.
    pub fn free(self) {
        const { assert!(std::mem::offset_of!(slot, owner) == 0) };
        // The owner goes last, since the next socket may come at once.
        for word in (0..size_of::<slot>() / 4).rev() {
            // SAFETY: as for any field. The word lies within the slot, which holds only integers.
            unsafe { AtomicU32::from_ptr(self.0.cast::<u32>().add(word)) }.store(0, Release);
        }
    }
}

impl Group<'_> {
    /// The rate is that of all its `members` together, of which `busy` have data waiting. The window is
    /// that of each.
    pub fn guide(self, guidance: Option<Guidance>, members: u32, busy: u32) {
        field!(self.0, AtomicU32, members).store(members, Release);
        field!(self.0, AtomicU32, busy).store(busy, Release);
        field!(self.0, AtomicU64, warm_until).store(0, Release);
        self.0.guide(guidance);
    }

    /// Lets a socket that wakes before `until` go by the latest guidance for a tenth of a second.
    pub fn keep_warm(self, until: Time) {
        field!(self.0, AtomicU64, warm_until).store(until.as_nanos(), Release);
    }

    /// When the socket that sent last gets its next turn.
    pub fn free_at(self) -> Time {
        Time::from_nanos(field!(self.0, AtomicU64, free_at).load(Acquire))
    }
}

/// Keeps the programs' products within 64 bits.
const LARGEST: u64 = 1 << 38;
