//! The table of queues that the daemon shares with its programs, and the programs that fill in the
//! kernel's part of it.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};

use falcon_proto::meter::{Gauge, Sample};
use falcon_wire::Utilization;
use libbpf_rs::MapHandle;
use memmap2::{MmapOptions, MmapRaw};

use super::skeleton::types::{order, queue};
use super::test_run::run_with;
use crate::netlink::Handle;
use crate::queues::Order;

/// The most queues of all interfaces together. Each interface counts for one too.
pub const MAX_QUEUES: usize = 65_536;

/// A queue's index in the table. Slot 0 stays empty.
pub(super) type Slot = u32;

#[derive(Debug)]
pub(super) struct QueueTable {
    memory: MmapRaw,
    locate: OwnedFd,
    sample: OwnedFd,
    /// The length of each run of slots that is in use, by its first.
    taken: BTreeMap<Slot, u32>,
}

/// One field of a queue, which the programs read and write at any time.
macro_rules! field {
    ($table:expr, $slot:expr, $atomic:ty, $($field:tt)+) => {
        // SAFETY: the slot is within the mapping, which lasts as long as the table. The field is
        // aligned, and this process only ever reaches it atomically.
        unsafe {
            <$atomic>::from_ptr(&raw mut (*$table.memory.as_mut_ptr().cast::<queue>().add($slot as usize % MAX_QUEUES)).$($field)+)
        }
    };
}

impl QueueTable {
    pub(super) fn map(map: &MapHandle, locate: OwnedFd, sample: OwnedFd) -> io::Result<Self> {
        let len = MAX_QUEUES * size_of::<queue>();
        // The pages exist anyway. Mapped one by one, they would look like a leak.
        let memory = MmapOptions::new().len(len).populate().map_raw(map.as_fd().as_raw_fd())?;
        Ok(Self { memory, locate, sample, taken: BTreeMap::from([(0, 1)]) })
    }

    /// Takes the first run of `count` slots that is free.
    pub(super) fn take(&mut self, count: usize) -> Option<Slot> {
        let ends = self.taken.iter().map(|(first, len)| first + len);
        let nexts = self.taken.keys().skip(1).copied().chain([MAX_QUEUES as Slot]);
        let (first, _) = ends.zip(nexts).find(|&(end, next)| (next - end) as usize >= count)?;
        self.taken.insert(first, count as u32);
        Some(first)
    }

    pub(super) fn release(&mut self, first: Slot) {
        for slot in first..first + self.taken.remove(&first).unwrap_or(0) {
            field!(self, slot, AtomicU64, address).store(0, Relaxed);
        }
    }

    /// Says what a slot stands for. `None` as the kind is a whole interface, whose ifindex is the handle.
    pub(super) fn name(&self, slot: Slot, handle: Handle, parent: Handle, kind: Option<Order>) {
        let kind = match kind {
            Some(Order::Arrival) => order::ORDER_ARRIVAL,
            Some(Order::Scheduled) => order::ORDER_SCHEDULED,
            Some(Order::Bypass) => order::ORDER_BYPASS,
            Some(Order::Hidden) => order::ORDER_HIDDEN,
            None => order::ORDER_LINK,
        };
        field!(self, slot, AtomicU32, handle).store(handle.0, Relaxed);
        field!(self, slot, AtomicU32, parent).store(parent.0, Relaxed);
        field!(self, slot, AtomicU32, order.0).store(kind.0, Relaxed);
        self.set_timed(slot, false);
        self.take_was_read(slot);
    }

    /// Has the kernel find an interface, at `link`, and the leaves that follow it.
    pub(super) fn locate(&self, ifindex: u32, link: Slot, leaves: usize) -> io::Result<()> {
        run_with(self.locate.as_fd(), ifindex, &[0; FRAME_LEN], [link, leaves as u32], 1).map(drop)
    }

    pub(super) fn set_gauge(&self, slot: Slot, gauge: &Gauge, marks_per_second: Option<u32>) {
        let word = |value: Option<u32>| value.map_or(u32::MAX, |value| value.min(u32::MAX - 1));
        let utilization = gauge.utilization.map_or(u16::MAX, Utilization::units);
        field!(self, slot, AtomicU64, service_rate).store(gauge.service_rate.unwrap_or(0), Relaxed);
        field!(self, slot, AtomicU32, in_delay_line).store(gauge.in_delay_line, Relaxed);
        field!(self, slot, AtomicU32, congested_above).store(word(gauge.congested_above), Relaxed);
        field!(self, slot, AtomicU32, capacity_kbps).store(word(gauge.capacity_kbps), Relaxed);
        field!(self, slot, AtomicU32, drops_per_second)
            .store(word(gauge.drops_per_second), Relaxed);
        field!(self, slot, AtomicU32, marks_per_second).store(word(marks_per_second), Relaxed);
        field!(self, slot, AtomicU16, utilization).store(utilization, Relaxed);
        field!(self, slot, AtomicU8, is_dropping).store(gauge.is_dropping.into(), Relaxed);
    }

    pub(super) fn set_peeked(&self, slot: Slot, is_peeked: bool) {
        field!(self, slot, AtomicU32, is_peeked).store(is_peeked.into(), Relaxed);
    }

    pub(super) fn set_timed(&self, slot: Slot, is_timed: bool) {
        field!(self, slot, AtomicU8, is_timed).store(is_timed.into(), Relaxed);
    }

    /// Whether a reply has read this queue since the last call.
    pub(super) fn take_was_read(&self, slot: Slot) -> bool {
        let flag = field!(self, slot, AtomicU32, was_read);
        flag.load(Relaxed) != 0 && flag.swap(0, Relaxed) != 0
    }

    /// Has the kernel copy the counters of these queues. It costs the same for any size of their tree.
    pub(super) fn sample(&self, slots: &[Slot]) -> io::Result<()> {
        let mut batches = slots.chunks(SLOTS_PER_RUN);
        // The program has other work too, so it runs once even for none.
        let first = batches.next().unwrap_or_default();
        [first].into_iter().chain(batches).try_for_each(|slots| {
            let mut frame = vec![0; ETHERNET_LEN];
            frame.extend(slots.iter().flat_map(|slot| slot.to_ne_bytes()));
            frame.resize(frame.len().max(FRAME_LEN), 0);
            run_with(self.sample.as_fd(), 0, &frame, [0; 2], 1).map(drop)
        })
    }

    /// What [`Self::sample`] has copied, with the queue's own bytes as the link's. `None` without a qdisc.
    pub(super) fn sampled(&self, slot: Slot) -> Option<Sample> {
        let sent = field!(self, slot, AtomicU64, sampled.sent).load(Relaxed);
        (field!(self, slot, AtomicU32, sampled.is_absent).load(Relaxed) == 0).then(|| Sample {
            depth: field!(self, slot, AtomicU32, sampled.depth).load(Relaxed),
            queue_sent: sent,
            link_sent: sent,
            packets: field!(self, slot, AtomicU32, sampled.packets).load(Relaxed),
            drops: field!(self, slot, AtomicU32, sampled.drops).load(Relaxed),
        })
    }
}

const ETHERNET_LEN: usize = 14;
/// With room for any header that the kernel may look for.
const FRAME_LEN: usize = ETHERNET_LEN + 40;
/// A frame must fit a page.
const SLOTS_PER_RUN: usize = 512;
