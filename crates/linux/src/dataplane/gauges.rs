//! Measures the queues, and leaves the programs a gauge for each.
//!
//! A queue that replies read is sampled a hundred times a second. The others of small interfaces are
//! sampled ten times a second, so that a first probe finds their figures ready.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::time::Duration;

use falcon_proto::Time;
use falcon_proto::meter::{Discipline, EventRate, Gauge, Meter, Sample};
use falcon_wire::Reading;

use super::queue_table::{QueueTable, Slot};
use super::taps::Taps;
use super::{Interface, Role};
use crate::netlink::{Handle, Netlink};
use crate::queues::{Leaf, Order};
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

#[derive(Debug)]
pub(super) struct Metered {
    pub(super) interface: Interface,
    /// Its own slot, which those of its leaves follow.
    pub(super) slot: Slot,
    /// Changes when its leaves do.
    pub(super) generation: u32,
    link: Meter,
    /// By index among the interface's leaves. Only those that are sampled are here.
    leaves: BTreeMap<usize, MeteredLeaf>,
}

#[derive(Debug)]
struct MeteredLeaf {
    meter: Meter,
    marks: EventRate,
    depth: Option<u32>,
    read_at: Option<Time>,
    backlog_at: Option<Time>,
    /// When the interface's other leaves last had one.
    others_backlog_at: Option<Time>,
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
        let limits = interface.limits();
        let link = Meter::new(limits, Discipline::default(), interface.threshold);
        let mut metered = Metered { interface, slot, generation, link, leaves: BTreeMap::new() };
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
                    Some(sum) => leaf.marks.observe(now, sum),
                    None => leaf.marks = EventRate::default(),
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

impl Metered {
    /// The whole of a leaf as it was last sampled, whatever flows it has.
    pub(super) fn read(&self, index: usize) -> Reading {
        let state = self.leaves.get(&index);
        let Some(depth) = state.and_then(|state| state.depth) else {
            return Reading::default();
        };
        let (gauge, marks_per_second) = self.gauge(index);
        let mut reading = gauge.read(depth);
        reading.marks_per_second = marks_per_second;
        reading
    }

    fn needs_timing(&self, index: usize, state: &MeteredLeaf, now: Time) -> bool {
        let Leaf { order, limits, .. } = self.interface.leaves[index];
        let is_recent = |time: Option<Time>| time.is_some_and(|time| now - time < MEMORY);
        // On a faster link, the other leaves' turns are too short to matter.
        let waits_for_turns = order != Order::Bypass
            && limits.link.is_some_and(|rate| rate < SLOW_LINK)
            && is_recent(state.others_backlog_at);
        let is_shared = order.needs_timing() && (limits.is_shaped || is_recent(state.backlog_at));
        state.is_read(now) && (is_shared || waits_for_turns)
    }

    fn slot_of(&self, leaf: usize) -> Slot {
        self.slot + 1 + leaf as Slot
    }

    fn inherit(&mut self, earlier: Self) {
        let Interface { leaves, threshold, .. } = &self.interface;
        self.link = earlier.link;
        self.link.configure(self.interface.limits(), Discipline::default(), *threshold);
        for (index, mut state) in earlier.leaves {
            let old = &earlier.interface.leaves[index];
            let found = leaves.binary_search_by_key(&old.parent, |leaf| leaf.parent).ok();
            if let Some(index) = found.filter(|&index| identity(&leaves[index]) == identity(old)) {
                state.meter.configure(leaves[index].limits, leaves[index].discipline, *threshold);
                self.leaves.insert(index, state);
            }
        }
    }

    /// Without a qdisc only the driver counts, which is asked if there is a `netlink`.
    fn observe(
        &mut self,
        table: &QueueTable,
        netlink: Option<&mut Netlink>,
        now: Time,
        is_due: impl Fn(&MeteredLeaf) -> bool,
    ) -> Result<(), Error> {
        let counted = table.sampled(self.slot);
        let from_driver = match netlink.filter(|_| counted.is_none()) {
            Some(netlink) => netlink.link_at(self.interface.link.index)?.map(|link| Sample {
                queue_sent: link.sent,
                link_sent: link.sent,
                ..Sample::default()
            }),
            None => None,
        };
        let Some(link) = counted.or(from_driver) else { return Ok(()) };
        self.link.observe(now, link);
        self.publish_link(table);
        let due: Vec<_> =
            self.leaves.iter().filter(|(_, it)| is_due(it)).map(|(&at, _)| at).collect();
        for index in due {
            let sample = match self.interface.leaves[index].order {
                // Its counters are those of the queues that it passes by.
                Order::Bypass => Some(Sample::default()),
                _ => from_driver.or_else(|| table.sampled(self.slot_of(index))),
            };
            if let Some(leaf) = self.leaves.get_mut(&index) {
                if self.interface.leaves.len() > 1
                    && sample.is_some_and(|own| own.depth < link.depth)
                {
                    leaf.others_backlog_at = Some(now);
                }
                leaf.observe(now, sample.map(|own| Sample { link_sent: link.link_sent, ..own }));
            }
            self.publish(index, table);
        }
        Ok(())
    }

    /// With the leaf's marks a second.
    fn gauge(&self, index: usize) -> (Gauge, Option<u32>) {
        let leaf = &self.interface.leaves[index];
        let state = self.leaves.get(&index);
        let gauge = match state {
            Some(state) => state.meter.gauge(),
            None => Meter::new(leaf.limits, leaf.discipline, self.interface.threshold).gauge(),
        };
        let marks = state.and_then(|state| state.marks.per_second());
        (gauge, if leaf.markers.is_empty() { Some(0) } else { marks })
    }

    fn publish(&self, index: usize, table: &QueueTable) {
        let (gauge, marks_per_second) = self.gauge(index);
        table.set_gauge(self.slot_of(index), &gauge, marks_per_second);
        if !self.leaves.contains_key(&index) {
            table.set_timed(self.slot_of(index), false);
        }
    }

    fn publish_link(&self, table: &QueueTable) {
        let mut gauge = self.link.gauge();
        // What a shaper has let go leaves the driver at the speed of the link.
        if let Some(speed) =
            self.interface.speed.filter(|_| self.interface.leaves[0].limits.is_shaped)
        {
            gauge.service_rate = Some(speed / 8);
        }
        table.set_gauge(self.slot, &gauge, None);
    }
}

impl MeteredLeaf {
    fn new(leaf: &Leaf, threshold: falcon_proto::meter::Threshold) -> Self {
        Self {
            meter: Meter::new(leaf.limits, leaf.discipline, threshold),
            marks: EventRate::default(),
            depth: None,
            read_at: None,
            backlog_at: None,
            others_backlog_at: None,
        }
    }

    fn is_read(&self, now: Time) -> bool {
        self.read_at.is_some_and(|read_at| now - read_at < MEMORY)
    }

    fn observe(&mut self, now: Time, sample: Option<Sample>) {
        self.depth = sample.map(|sample| sample.depth);
        let Some(sample) = sample else { return };
        self.meter.observe(now, sample);
        if sample.depth > 0 && self.meter.gauge().read(sample.depth).congested != Some(false) {
            self.backlog_at = Some(now);
        }
    }
}

/// What makes a leaf the same one, whatever its rates.
fn identity(leaf: &Leaf) -> (Handle, Handle, &str, Order) {
    (leaf.handle, leaf.parent, &leaf.kind, leaf.order)
}

const TICK: Duration = Duration::from_millis(10);
/// Measuring takes at most this part of the time.
const COST_FACTOR: u32 = 25;
/// Longer than the gap between the probes of a slow monitor.
const MEMORY: Duration = Duration::from_secs(15);
/// An interface with no more leaves has all of them measured, up to so many over all interfaces.
const FEW_LEAVES: usize = 256;
/// A full frame then takes a quarter of a millisecond.
const SLOW_LINK: u64 = 48_000_000;
const MAX_STANDING: usize = 2048;
