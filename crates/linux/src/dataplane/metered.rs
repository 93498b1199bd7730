//! What has been measured of one interface and its leaves, and the gauges that follow from it.

use std::collections::BTreeMap;
use std::time::Duration;

use falcon_proto::Time;
use falcon_proto::meter::{Discipline, Gauge, Meter, Sample, Threshold};
use falcon_wire::Reading;

use super::Interface;
use super::queue_table::{QueueTable, Slot};
use crate::Error;
use crate::netlink::{Handle, Netlink};
use crate::queues::{Leaf, LeafMeter, Order};

#[derive(Debug)]
pub(super) struct Metered {
    pub(super) interface: Interface,
    /// Its own slot, which those of its leaves follow.
    pub(super) slot: Slot,
    /// Changes when its leaves do.
    pub(super) generation: u32,
    link: Meter,
    /// By index among the interface's leaves. Only those that are sampled are here.
    pub(super) leaves: BTreeMap<usize, MeteredLeaf>,
}

#[derive(Debug)]
pub(super) struct MeteredLeaf {
    pub(super) counters: LeafMeter,
    pub(super) read_at: Option<Time>,
    backlog_at: Option<Time>,
    /// When the interface's other leaves last had one.
    others_backlog_at: Option<Time>,
}

impl Metered {
    pub(super) fn new(interface: Interface, slot: Slot, generation: u32) -> Self {
        let link = Meter::new(interface.limits(), Discipline::default(), interface.threshold);
        Self { interface, slot, generation, link, leaves: BTreeMap::new() }
    }

    /// The whole of a leaf as it was last sampled, whatever flows it has.
    pub(super) fn read(&self, index: usize) -> Reading {
        let state = self.leaves.get(&index);
        let mut reading = state.map(|state| state.counters.read()).unwrap_or_default();
        reading.marks_per_second = reading.depth.and(self.gauge(index).1);
        reading
    }

    pub(super) fn needs_timing(&self, index: usize, state: &MeteredLeaf, now: Time) -> bool {
        let Leaf { order, limits, .. } = self.interface.leaves[index];
        let is_recent = |time: Option<Time>| time.is_some_and(|time| now - time < MEMORY);
        // On a faster link, the other leaves' turns are too short to matter.
        let waits_for_turns = order != Order::Bypass
            && limits.link.is_some_and(|rate| rate < SLOW_LINK)
            && is_recent(state.others_backlog_at);
        let is_shared = order.needs_timing() && (limits.is_shaped || is_recent(state.backlog_at));
        state.is_read(now) && (is_shared || waits_for_turns)
    }

    pub(super) fn slot_of(&self, leaf: usize) -> Slot {
        self.slot + 1 + leaf as Slot
    }

    pub(super) fn inherit(&mut self, earlier: Self) {
        let Interface { leaves, threshold, .. } = &self.interface;
        self.link = earlier.link;
        self.link.configure(self.interface.limits(), Discipline::default(), *threshold);
        for (index, mut state) in earlier.leaves {
            let old = &earlier.interface.leaves[index];
            let found = leaves.binary_search_by_key(&old.parent, |leaf| leaf.parent).ok();
            if let Some(index) = found.filter(|&index| identity(&leaves[index]) == identity(old)) {
                state.counters.meter.configure(
                    leaves[index].limits,
                    leaves[index].discipline,
                    *threshold,
                );
                self.leaves.insert(index, state);
            }
        }
    }

    /// Without a qdisc only the driver counts, which is asked if there is a `netlink`.
    pub(super) fn observe(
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
            Some(state) => state.counters.meter.gauge(),
            None => Meter::new(leaf.limits, leaf.discipline, self.interface.threshold).gauge(),
        };
        let marks = state.and_then(|state| state.counters.marks.per_second());
        (gauge, if leaf.markers.is_empty() { Some(0) } else { marks })
    }

    pub(super) fn publish(&self, index: usize, table: &QueueTable) {
        let (gauge, marks_per_second) = self.gauge(index);
        table.set_gauge(self.slot_of(index), &gauge, marks_per_second);
        if !self.leaves.contains_key(&index) {
            table.set_timed(self.slot_of(index), false);
        }
    }

    pub(super) fn publish_link(&self, table: &QueueTable) {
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
    pub(super) fn new(leaf: &Leaf, threshold: Threshold) -> Self {
        let counters = LeafMeter::new(leaf, threshold);
        Self { counters, read_at: None, backlog_at: None, others_backlog_at: None }
    }

    pub(super) fn is_read(&self, now: Time) -> bool {
        self.read_at.is_some_and(|read_at| now - read_at < MEMORY)
    }

    fn observe(&mut self, now: Time, sample: Option<Sample>) {
        self.counters.observe(now, sample);
        if self.counters.depth > Some(0) && self.counters.read().congested != Some(false) {
            self.backlog_at = Some(now);
        }
    }
}

/// What makes a leaf the same one, whatever its rates.
pub(super) fn identity(leaf: &Leaf) -> (Handle, Handle, &str, Order) {
    (leaf.handle, leaf.parent, &leaf.kind, leaf.order)
}

/// Longer than the gap between the probes of a slow monitor.
const MEMORY: Duration = Duration::from_secs(15);
/// A full frame then takes a quarter of a millisecond.
const SLOW_LINK: u64 = 48_000_000;
