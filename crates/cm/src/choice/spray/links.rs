//! The links of a sprayed stream's paths, and what one more packet on each would cost.
//!
//! The cost is the square of the time that the stream's recent packets have taken on the link, so the
//! cheapest path evens the load out by capacity. The links at one distance from the sender make a tier.

use std::time::Duration;

use falcon_proto::{HopReport, PathReport, Time};
use falcon_wire::{Reading, Utilization};

use crate::bottleneck::{LinkId, link_of};

#[derive(Debug, Default)]
pub(super) struct Links {
    all: Vec<Link>,
    /// The packets since loads were last halved.
    packets: u32,
    /// The paths that replies have shown.
    paths: u32,
    is_uneven: bool,
    /// In seconds.
    base_rtt: f32,
}

#[derive(Debug)]
struct Link {
    cost: f32,
    load: f32,
    /// What a packet adds to the load.
    step: f32,
    /// In seconds: as last read, and since corrected by the RTTs of data.
    wait: f32,
    read: Time,
    id: LinkId,
    distance: u8,
    capacity_kbps: Option<u32>,
    utilization: Option<Utilization>,
    is_congested: bool,
}

impl Links {
    /// Takes in a path's readings, and leaves the indices of its links in `path`.
    pub(super) fn read(
        &mut self,
        now: Time,
        report: &PathReport,
        rtt: Duration,
        path: &mut Vec<u16>,
    ) {
        self.base_rtt = rtt.as_secs_f32();
        self.paths += u32::from(path.is_empty());
        path.clear();
        for hop in &report.hops {
            let mut link = Link::new(now, hop);
            let known = self.all.iter().position(|it| it.id == link.id);
            let peer = self.tier(link.distance).next();
            let stands_out =
                link.is_congested || peer.is_some_and(|it| it.capacity_kbps != link.capacity_kbps);
            // A new link has had its part of the packets on unknown paths.
            link.load = known.map(|index| &self.all[index]).or(peer).map_or(0.0, |it| it.load);
            link.set_wait(link.wait, self.base_rtt);
            self.is_uneven |= stands_out;
            match known {
                Some(index) => self.all[index] = link,
                None if self.all.len() < MAX_LINKS => self.all.push(link),
                None => continue,
            }
            path.push(known.unwrap_or(self.all.len() - 1) as u16);
        }
    }

    /// Moves the waits of a path's links towards a sum that data has met. Paths that cross soon show which
    /// link it is.
    pub(super) fn correct(&mut self, path: &[u16], queuing: Duration) {
        let error = queuing.as_secs_f32() - self.wait(path);
        for &index in path {
            let link = &mut self.all[usize::from(index)];
            link.set_wait(link.wait + CORRECTION * error / path.len() as f32, self.base_rtt);
        }
    }

    /// Whether no reading speaks against a path that has not been probed.
    pub(super) fn are_alike(&self) -> bool {
        !self.is_uneven || self.paths < MIN_PATHS
    }

    pub(super) fn are_clear(&self, path: &[u16]) -> bool {
        !path.is_empty()
            && self.wait(path) < CHANCE_WAIT * self.base_rtt
            && !self.of(path).any(|link| link.is_congested)
    }

    #[inline]
    pub(super) fn cost(&self, path: &[u16]) -> f32 {
        if path.is_empty() { f32::MAX } else { self.of(path).map(|link| link.cost).sum() }
    }

    pub(super) fn charge(&mut self, path: &[u16]) {
        for &index in path {
            let link = &mut self.all[usize::from(index)];
            link.set_load(link.load + link.step);
        }
        self.packets += 1;
        if self.packets == MEMORY_PACKETS {
            self.packets = 0;
            self.all.iter_mut().for_each(|link| link.set_load(link.load / 2.0));
        }
    }

    pub(super) fn queuing(&self, path: &[u16]) -> Duration {
        span(self.wait(path))
    }

    /// The oldest of a path's readings.
    pub(super) fn last_read(&self, path: &[u16]) -> Option<Time> {
        self.of(path).map(|link| link.read).min()
    }

    pub(super) fn pooled(&self, report: &PathReport) -> PathReport {
        let mut pooled = report.clone();
        // Streams to other places have other pools, and must not be grouped with this one.
        let exit = report
            .hops
            .last()
            .map(|it| u32::from(it.hop.node.0) << 16 | u32::from(it.hop.egress.0));
        for hop in &mut pooled.hops {
            let is_common = self.tier(hop.hop.distance).count() <= 1
                && (self.paths >= SURE_PATHS || hop.hop.distance == report.routers);
            if !is_common {
                // Its readings are of many ages, so it has no feedback delay below the RTT.
                *hop = HopReport::new(hop.hop, self.pool(hop.hop.distance));
                hop.reading.queue_id = exit;
            }
        }
        pooled
    }

    /// A tier as one link, with the shortest of its queues. A node's share is left out, since it is for a
    /// sender whose every packet comes by.
    fn pool(&self, distance: u8) -> Reading {
        let sum = |of: fn(&Link) -> Option<f64>| self.tier(distance).map(of).sum::<Option<f64>>();
        let capacity = sum(|link| Some(link.capacity_kbps?.into()));
        let busy = sum(|link| Some(link.utilization?.fraction() * f64::from(link.capacity_kbps?)));
        let least_wait = self.tier(distance).map(|link| link.wait).reduce(f32::min);
        let excess = least_wait.unwrap_or(0.0) - CHANCE_WAIT * self.base_rtt;
        let mut reading = Reading::default();
        reading.delay = Some(span(excess));
        let mean_wait = self.tier(distance).map(|link| link.wait).sum::<f32>()
            / self.tier(distance).count() as f32;
        // Without queues it holds nothing back, and a few links say nothing of the rest.
        if mean_wait < CHANCE_WAIT * self.base_rtt / 2.0 || self.paths < MIN_PATHS {
            (reading.depth, reading.delay) = (Some(0), Some(Duration::ZERO));
            return reading;
        }
        reading.congested = Some(self.tier(distance).all(|link| link.is_congested));
        reading.capacity_kbps = capacity.map(|kbps| kbps as u32);
        reading.utilization =
            busy.zip(capacity).map(|(busy, all)| Utilization::of_fraction(busy / all));
        reading
    }

    fn wait(&self, path: &[u16]) -> f32 {
        self.of(path).map(|link| link.wait).sum()
    }

    fn tier(&self, distance: u8) -> impl Iterator<Item = &Link> {
        self.all.iter().filter(move |link| link.distance == distance)
    }

    fn of(&self, path: &[u16]) -> impl Iterator<Item = &Link> {
        path.iter().map(|&index| &self.all[usize::from(index)])
    }
}

impl Link {
    fn new(now: Time, hop: &HopReport) -> Self {
        let reading = &hop.reading;
        Self {
            cost: 0.0,
            load: 0.0,
            step: 0.0,
            wait: hop.queue_delay.unwrap_or_default().as_secs_f32(),
            read: now,
            id: link_of(hop),
            distance: hop.hop.distance,
            capacity_kbps: reading.capacity_kbps.map(|kbps| kbps.max(1)),
            utilization: reading.utilization,
            is_congested: reading.congested == Some(true) || reading.throttled == Some(true),
        }
    }

    /// A wait of one RTT counts as half the capacity. Since that acts in proportion, the loop's gain does not
    /// grow with the number of streams.
    fn set_wait(&mut self, wait: f32, rtt: f32) {
        self.wait = wait.max(0.0);
        self.step =
            (1.0 + self.wait / rtt) * 1e6 / self.capacity_kbps.map_or(1e6, |kbps| kbps as f32);
        self.set_load(self.load);
    }

    fn set_load(&mut self, load: f32) {
        self.load = load;
        self.cost = self.step * (load + self.step / 2.0);
    }
}

fn span(seconds: f32) -> Duration {
    Duration::from_nanos((seconds * 1e9) as u64)
}

/// Fewer paths than this are no sample of the network.
const MIN_PATHS: u32 = 4;
/// A link that so many paths have in common is taken to be on all.
const SURE_PATHS: u32 = 24;
/// Older packets count half.
const MEMORY_PACKETS: u32 = 32;
/// The part of its error that one acknowledgment corrects.
const CORRECTION: f32 = 0.5;
/// Packets of different streams meet by chance for this part of an RTT, however much room there is.
const CHANCE_WAIT: f32 = 1.0 / 4.0;
const MAX_LINKS: usize = 1024;
