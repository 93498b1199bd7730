//! Deficit round robin that serves new flows first (RFC 8290), with or without CoDel on each.

use std::collections::{BTreeMap, VecDeque};

use super::codel::Codel;
use super::{Ect, Waiting};
use crate::Frame;

#[derive(Debug)]
pub(crate) struct FlowQueues<P> {
    buckets: BTreeMap<u32, Bucket<P>>,
    bucket_count: u32,
    new: VecDeque<u32>,
    old: VecDeque<u32>,
    depth: u64,
    /// CoDel's, in nanoseconds.
    target: Option<u64>,
    quantum: u32,
}

#[derive(Debug, smart_default::SmartDefault)]
struct Bucket<P> {
    packets: VecDeque<Waiting<P>>,
    depth: u64,
    deficit: i64,
    is_listed: bool,
    codel: Codel,
}

impl<P: Frame> FlowQueues<P> {
    pub(super) fn new(bucket_count: u32, target: Option<u64>, quantum: u32) -> Self {
        let (new, old) = Default::default();
        Self { buckets: BTreeMap::new(), bucket_count, new, old, depth: 0, target, quantum }
    }

    pub(super) fn are_apart(&self) -> bool {
        self.bucket_count > 1
    }

    pub(super) fn push(&mut self, waiting: Waiting<P>) {
        let index = waiting.header.flow % self.bucket_count;
        let bucket = self.buckets.entry(index).or_default();
        let bytes = u64::from(waiting.packet.size());
        self.depth += bytes;
        bucket.depth += bytes;
        bucket.packets.push_back(waiting);
        if !std::mem::replace(&mut bucket.is_listed, true) {
            bucket.deficit = self.quantum.into();
            self.new.push_back(index);
        }
    }

    pub(super) fn pop(&mut self, now: u64, dropped: &mut Vec<P>) -> Option<Waiting<P>> {
        loop {
            let is_new = !self.new.is_empty();
            let list = if is_new { &mut self.new } else { &mut self.old };
            let index = *list.front()?;
            let bucket = self.buckets.get_mut(&index)?;
            if bucket.deficit <= 0 {
                bucket.deficit += i64::from(self.quantum);
                list.pop_front();
                self.old.push_back(index);
                continue;
            }
            let Some(mut waiting) = bucket.packets.pop_front() else {
                list.pop_front();
                // Otherwise a flow could stay new for ever, and starve the old ones.
                bucket.is_listed = is_new && !self.old.is_empty();
                self.old.extend(bucket.is_listed.then_some(index));
                continue;
            };
            let bytes = waiting.packet.size();
            bucket.depth -= u64::from(bytes);
            self.depth -= u64::from(bytes);
            let delay = if self.depth > self.quantum.into() { now - waiting.since } else { 0 };
            waiting.is_marked = self.target.is_some_and(|it| bucket.codel.signals(now, delay, it));
            if waiting.is_marked && waiting.header.ect == Ect::None {
                dropped.push(waiting.packet);
                continue;
            }
            bucket.deficit -= i64::from(bytes);
            return Some(waiting);
        }
    }

    /// The first packet of the longest queue, if that is not `flow`'s.
    pub(super) fn evict_for(&mut self, flow: u32) -> Option<P> {
        let own = self.depth_of(flow);
        let longest = self.buckets.values_mut().max_by_key(|bucket| bucket.depth);
        let bucket = longest.filter(|bucket| bucket.depth > own)?;
        let packet = bucket.packets.pop_front()?.packet;
        bucket.depth -= u64::from(packet.size());
        self.depth -= u64::from(packet.size());
        Some(packet)
    }

    pub(crate) fn depth_of(&self, flow: u32) -> u64 {
        self.buckets.get(&(flow % self.bucket_count)).map_or(0, |bucket| bucket.depth)
    }

    /// The bytes that will leave before a packet that `flow` adds now.
    pub(crate) fn ahead_of(&self, flow: u32) -> u64 {
        let own = self.depth_of(flow);
        self.new.iter().chain(&self.old).map(|index| self.buckets[index].depth.min(own)).sum()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Waiting<P>> {
        self.buckets.values().flat_map(|bucket| &bucket.packets)
    }
}
