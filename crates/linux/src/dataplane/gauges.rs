//! Measures the queues, and leaves the programs a gauge for each.
//!
//! A queue that replies read is sampled a hundred times a second. The others of small interfaces are
//! sampled ten times a second, so that a first probe finds their figures ready.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::time::Duration;

use falcon_proto::Time;
use falcon_proto::meter::{EventRate, Meter};

use super::metered::{Metered, MeteredLeaf, identity};
use super::queue_table::{QueueTable, Slot};
use super::taps::Taps;
use super::{Interface, Role};
use crate::netlink::{Handle, Netlink};
use crate::{Context, Error, clock};

#[derive(Debug)]
pub(super) struct Gauges {
    table: QueueTable,
    taps: Taps,
    /// By ifindex.
    interfaces: BTreeMap<u32, Metered>,
    generations: u32,
    round_due: Time,
    marks_due: Time,
    ticks: u32,
}

impl Gauges {
    pub(super) fn new(table: QueueTable, taps: Taps) -> Self {
        Self {
            table,
            taps,
            interfaces: BTreeMap::new(),
            generations: 0,
            round_due: Time::ZERO,
            marks_due: Time::ZERO,
            ticks: 0,
        }
    }

    pub(super) fn can_time(&self) -> bool {
        self.taps.are_available()
    }

    pub(super) fn interfaces(&self) -> &BTreeMap<u32, Metered> {
        &self.interfaces
    }

    /// Lays out an interface's queues, and keeps what has been measured of those that it had before.
    /// `publish` tells the programs of the new slots, before the old ones are given up.
    pub(super) fn describe(
        &mut self,
        interface: Interface,
        publish: impl FnOnce(&Metered) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let ifindex = interface.link.index;
        let mut earlier = self.interfaces.remove(&ifindex);
        let same = earlier.as_ref().filter(|earlier| {
            earlier.interface.leaves.iter().map(identity).eq(interface.leaves.iter().map(identity))
        });
        let (slot, generation) = match same {
            Some(same) => (same.slot, same.generation),
            None => self.lay_out(&interface, &mut earlier)?,
        };
        let mut metered = Metered::new(interface, slot, generation);
        let stale = earlier.as_ref().map(|earlier| earlier.slot).filter(|&old| old != slot);
        if let Some(earlier) = earlier {
            metered.inherit(earlier);
        }
        metered.publish_link(&self.table);
        (0..metered.interface.leaves.len()).for_each(|leaf| metered.publish(leaf, &self.table));
        let located = self.table.locate(ifindex, slot, metered.interface.leaves.len());
        let result = located.cannot("find an interface's qdiscs").and_then(|()| publish(&metered));
        stale.into_iter().for_each(|old| self.table.release(old));
        self.interfaces.insert(ifindex, metered);
        result
    }

    fn lay_out(
        &mut self,
        interface: &Interface,
        earlier: &mut Option<Metered>,
    ) -> Result<(Slot, u32), Error> {
        let count = 1 + interface.leaves.len();
        let mut slot = self.table.take(count);
        if let Some(earlier) = earlier.take_if(|_| slot.is_none()) {
            self.table.release(earlier.slot);
            slot = self.table.take(count);
        }
        let slot = slot.ok_or(Error::TooManyQueues(interface.link.name.clone()))?;
        self.table.name(slot, Handle(interface.link.index), Handle::ROOT, None);
        for (leaf, slot) in interface.leaves.iter().zip(slot + 1..) {
            self.table.name(slot, leaf.handle, leaf.parent, Some(leaf.order));
            self.table.set_peeked(slot, leaf.is_peeked);
        }
        self.generations = self.generations.wrapping_add(1).max(1);
        Ok((slot, self.generations))
    }

    pub(super) fn forget(&mut self, ifindex: u32) {
        if let Some(metered) = self.interfaces.remove(&ifindex) {
            self.table.release(metered.slot);
        }
    }

    /// Samples the queues that are due, and gives the time until the next are.
    pub(super) fn measure(&mut self, netlink: &mut Netlink, now: Time) -> Result<Duration, Error> {
        let began = clock::now();
        let used = clock::cpu_time();
        let is_round = now >= self.round_due;
        if is_round {
            self.round_due = now + Meter::SPAN;
        }
        self.choose_leaves(now, is_round);
        let is_due = |leaf: &MeteredLeaf| is_round || leaf.is_read(now);
        let mut slots = Vec::new();
        for metered in self.interfaces.values() {
            let before = slots.len();
            let due = metered.leaves.iter().filter(|(_, leaf)| is_due(leaf));
            slots.extend(due.map(|(&leaf, _)| metered.slot_of(leaf)));
            slots.extend((slots.len() > before).then_some(metered.slot));
        }
        self.table.sample(&slots).cannot("read the queues' counters")?;
        let sampled_at = now + (clock::now() - began);
        for metered in self.interfaces.values_mut() {
            if metered.leaves.values().any(is_due) {
                let netlink = is_round.then_some(&mut *netlink);
                metered.observe(&self.table, netlink, sampled_at, is_due)?;
            }
        }
        let rest = (clock::cpu_time() - used) * COST_FACTOR;
        if now >= self.marks_due {
            self.count_marks(netlink, now)?;
        }
        self.move_taps(now).cannot("time an interface's packets")?;

        let mut leaves = self.interfaces.values().flat_map(|metered| metered.leaves.values());
        // An even pace could keep step with a sender's bursts, and always find the same.
        self.ticks = self.ticks.wrapping_add(1);
        let uneven = TICK / 2 + TICK * (self.ticks.wrapping_mul(0x9e37_79b1) >> 24) / 256;
        let gap = if leaves.any(|leaf| leaf.is_read(now)) { uneven } else { Meter::SPAN / 2 };
        Ok(gap.max(rest))
    }

    fn choose_leaves(&mut self, now: Time, is_round: bool) {
        let mut room = MAX_STANDING;
        for metered in self.interfaces.values_mut() {
            let Interface { leaves, role, threshold, .. } = &metered.interface;
            let is_standing = leaves.len() <= FEW_LEAVES.min(room) && *role != Role::Outside;
            room -= if is_standing { leaves.len() } else { 0 };
            // Looking through a large tree at each tick would cost more than measuring it.
            let looks = leaves.len() <= FEW_LEAVES || is_round || self.ticks.is_multiple_of(4);
            for (index, leaf) in leaves.iter().enumerate().filter(|_| looks) {
                let was_read = self.table.take_was_read(metered.slot + 1 + index as Slot);
                if was_read || is_standing {
                    let entry = metered.leaves.entry(index);
                    let state = entry.or_insert_with(|| MeteredLeaf::new(leaf, *threshold));
                    state.read_at = was_read.then_some(now).or(state.read_at);
                }
            }
            let idle = metered.leaves.iter().filter(|(_, leaf)| !is_standing && !leaf.is_read(now));
            let idle: Vec<_> = idle.map(|(&index, _)| index).collect();
            for index in idle {
                metered.leaves.remove(&index);
                metered.publish(index, &self.table);
            }
        }
    }

    /// Only netlink tells of marks, and only by listing every qdisc.
    fn count_marks(&mut self, netlink: &mut Netlink, now: Time) -> Result<(), Error> {
        let may_mark = |metered: &Metered| {
            metered.leaves.keys().any(|&leaf| !metered.interface.leaves[leaf].markers.is_empty())
        };
        if !self.interfaces.values().any(may_mark) {
            return Ok(());
        }
        let used = clock::cpu_time();
        let qdiscs = netlink.qdiscs()?.into_iter();
        let marks: HashMap<_, _> = qdiscs.map(|it| ((it.ifindex, it.parent), it.marks)).collect();
        self.marks_due = now + Meter::SPAN.max((clock::cpu_time() - used) * 2 * COST_FACTOR);
        for (&ifindex, metered) in &mut self.interfaces {
            for (&index, leaf) in &mut metered.leaves {
                let mut markers = metered.interface.leaves[index].markers.iter();
                let sum = markers.try_fold(0, |sum: u32, &parent| {
                    Some(sum.wrapping_add((*marks.get(&(ifindex, parent))?)?))
                });
                match sum {
                    Some(sum) => leaf.counters.marks.observe(now, sum),
                    None => leaf.counters.marks = EventRate::default(),
                }
            }
        }
        Ok(())
    }

    fn move_taps(&mut self, now: Time) -> io::Result<()> {
        let timed = |metered: &Metered| {
            let leaves = metered.leaves.iter().map(|(&index, state)| {
                (metered.slot_of(index), metered.needs_timing(index, state, now))
            });
            leaves.collect::<Vec<_>>()
        };
        let all: Vec<_> =
            self.interfaces.iter().map(|(&ifindex, it)| (ifindex, timed(it))).collect();
        let tapped = all.iter().filter(|(_, leaves)| leaves.iter().any(|&(_, is_timed)| is_timed));
        let moved = self.taps.move_to(tapped.map(|&(ifindex, _)| ifindex).collect());
        for &(slot, is_timed) in all.iter().flat_map(|(_, leaves)| leaves) {
            self.table.set_timed(slot, is_timed && moved.is_ok() && self.taps.are_available());
        }
        moved
    }
}

const TICK: Duration = Duration::from_millis(10);
/// Measuring takes at most this part of the time.
const COST_FACTOR: u32 = 25;
/// An interface with no more leaves has all of them measured, up to so many over all interfaces.
const FEW_LEAVES: usize = 256;
const MAX_STANDING: usize = 2048;
