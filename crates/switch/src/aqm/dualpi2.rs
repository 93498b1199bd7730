//! The coupled queues of L4S (RFC 9332), with the settings of Linux's `dualpi2`.
//!
//! Times are in nanoseconds. All of them scale with the target, which Linux has at 15 ms.

use std::collections::VecDeque;

use fastrand::Rng;

use super::{Ect, Waiting};
use crate::Frame;

#[derive(Debug, smart_default::SmartDefault)]
pub(crate) struct DualPi2<P> {
    scalable: VecDeque<Waiting<P>>,
    classic: VecDeque<Waiting<P>>,
    depth: u64,
    /// Above zero, the classic queue has the next turn.
    credit: i64,
    /// A classic packet's chance of a drop is the square of this.
    probability: f64,
    last_delay: u64,
    next_update: u64,
    target: u64,
    max_frame: u32,
}

impl<P: Frame> DualPi2<P> {
    pub(super) fn new(target: u64, max_frame: u32) -> Self {
        Self { target, max_frame, ..Self::default() }
    }

    pub(super) fn push(&mut self, waiting: Waiting<P>) {
        self.update_until(waiting.since);
        self.depth += u64::from(waiting.packet.size());
        match waiting.header.ect {
            Ect::Scalable => self.scalable.push_back(waiting),
            _ => self.classic.push_back(waiting),
        }
    }

    pub(super) fn pop(
        &mut self,
        now: u64,
        random: &mut Rng,
        dropped: &mut Vec<P>,
    ) -> Option<Waiting<P>> {
        self.update_until(now);
        loop {
            let mut waiting = self.take_turn()?;
            let is_busy = self.depth >= 2 * u64::from(self.max_frame);
            let probability = if is_busy { self.probability } else { 0.0 };
            let is_overloaded = COUPLING * probability > 1.0;
            let is_picked = random.f64() < probability * probability;
            if is_picked && (is_overloaded || waiting.header.ect == Ect::None) {
                dropped.push(waiting.packet);
                continue;
            }
            waiting.is_marked = match waiting.header.ect {
                Ect::Scalable => {
                    now - waiting.since > self.target / STEPS_PER_TARGET
                        || random.f64() < COUPLING * probability
                }
                _ => is_picked,
            };
            return Some(waiting);
        }
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Waiting<P>> {
        self.scalable.iter().chain(&self.classic)
    }

    fn take_turn(&mut self) -> Option<Waiting<P>> {
        let is_contested = !self.scalable.is_empty() && !self.classic.is_empty();
        let is_classic = self.scalable.is_empty() || (is_contested && self.credit > 0);
        let (queue, weight) = match is_classic {
            true => (&mut self.classic, CLASSIC_PERCENT - 100),
            false => (&mut self.scalable, CLASSIC_PERCENT),
        };
        let waiting = queue.pop_front()?;
        let bytes = waiting.packet.size();
        self.depth -= u64::from(bytes);
        self.credit += if is_contested { weight * i64::from(bytes) } else { 0 };
        Some(waiting)
    }

    /// Makes up for the updates that a timer would have made, since no packet has moved meanwhile.
    fn update_until(&mut self, now: u64) {
        let period = self.target + self.target / STEPS_PER_TARGET;
        while self.next_update <= now {
            let heads = self.scalable.front().into_iter().chain(self.classic.front());
            let delay = heads.map(|head| self.next_update - head.since).max().unwrap_or(0);
            let in_targets = |nanos: u64| nanos as f64 / self.target as f64;
            let growth = in_targets(delay) - in_targets(self.last_delay);
            let change = ALPHA * (in_targets(delay) - 1.0) + BETA * growth;
            self.probability = (self.probability + change).clamp(0.0, 1.0);
            self.last_delay = delay;
            let is_at_rest = self.depth == 0 && self.probability == 0.0;
            self.next_update = period + if is_at_rest { now } else { self.next_update };
        }
    }
}

/// 0.16 and 3.2 Hz, times 15 ms.
const ALPHA: f64 = 0.0024;
const BETA: f64 = 0.048;
const COUPLING: f64 = 2.0;
const STEPS_PER_TARGET: u64 = 15;
const CLASSIC_PERCENT: i64 = 10;
