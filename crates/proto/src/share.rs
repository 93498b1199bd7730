//! The share that a queue gives each of the senders that it limits.
//!
//! ```text
//! share = mean share in effect + (service rate - arrival rate - excess backlog / drain time) / senders
//! ```
//!
//! The ledger keeps a few running means and nothing of any one sender. Declarations only set how fast
//! the share moves, and measurements where to, so a false one cannot hold it down. The data plane's
//! `share.h` is the twin, which is why the arithmetic is in integers.

use std::time::Duration;

use falcon_wire::header::Declaration;
use falcon_wire::{NodeId, Reading};

use crate::Time;

/// A queue at one instant.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct QueueState {
    /// The bytes that have ever come to it, whether sent, waiting or dropped.
    pub arrivals: u64,
    /// The bytes that wait.
    pub depth: u32,
    /// The backlog that keeps the link busy between its senders' bursts.
    pub target: u32,
    /// The bytes a second at which it is served.
    pub service_rate: u64,
    /// The bytes a second that it has lately sent, for when the ledger has no recent count.
    pub recent_rate: u64,
}

/// Rates are in bytes a second, and times in nanoseconds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Ledger {
    /// When a reply last came, and the queue's arrivals then.
    updated: u64,
    arrivals: u64,
    /// The latest share, and the mean of those that senders have put into effect.
    share: u64,
    in_effect: u64,
    /// That mean and the arrival rate, smoothed alike so that their difference holds no lag.
    smoothed_share: u64,
    arrival_rate: u64,
    /// The arrival rate over a longer time, and the part of it that senders have declared.
    slow_arrival_rate: u64,
    declared_rate: u64,
    /// In units of [`ONE_SENDER`].
    senders: u64,
    /// The mean of the senders', or zero.
    control_delay: u64,
}

impl Ledger {
    /// Takes in the declaration that a reply carries past `node`, and adds the share, the senders and
    /// the undeclared load to its reading.
    pub fn serve(
        &mut self,
        now: Time,
        node: NodeId,
        queue: &QueueState,
        declaration: &Declaration,
        reading: &mut Reading,
    ) {
        let service_rate = queue.service_rate.min(MAX_RATE);
        if service_rate == 0 {
            return;
        }
        let queue = &QueueState { service_rate, ..*queue };
        self.advance(now.as_nanos(), queue, declaration.sent.into());
        if declaration.limited_at & Declaration::bit_of(node) != 0 {
            self.count(queue, declaration);
        }
        let senders = (self.senders + ONE_SENDER / 2) / ONE_SENDER;
        self.share = self.next_share(queue);
        let undeclared = self.slow_arrival_rate.saturating_sub(self.declared_rate);
        reading.share_bps = (senders > 0).then_some(8 * self.share);
        reading.senders = Some(senders as u16);
        reading.undeclared_permille = Some((1000 * undeclared / service_rate).min(1000) as u16);
    }

    /// Brings the means up to `now`.
    fn advance(&mut self, now: u64, queue: &QueueState, declared: u64) {
        let delay = self.delay(queue);
        let elapsed = now.saturating_sub(self.updated);
        let recent_rate = queue.recent_rate.min(MAX_RATE);
        // Counters that step back are those of a queue that has been replaced.
        if self.updated == 0
            || elapsed > MAX_SILENCE
            || queue.arrivals + MAX_STEP_BACK < self.arrivals
        {
            *self = Self {
                updated: now,
                arrivals: queue.arrivals,
                arrival_rate: recent_rate,
                ..Self::default()
            };
            return;
        }
        let arrived = queue.arrivals.saturating_sub(self.arrivals);
        let span = delay / 2;
        self.updated += elapsed;
        self.arrivals += arrived;
        self.in_effect = blend(self.in_effect, self.share, elapsed, delay);
        self.smoothed_share = blend(self.smoothed_share, self.in_effect, elapsed, span);
        self.arrival_rate = smooth(self.arrival_rate, arrived, elapsed, span);
        let slow = SLOW_DELAYS * delay;
        self.slow_arrival_rate = smooth(self.slow_arrival_rate, arrived, elapsed, slow);
        self.declared_rate = smooth(self.declared_rate, declared, elapsed, slow);
        self.senders -= scale(self.senders, elapsed, LEASE_DELAYS * delay);
        if elapsed > slow {
            *self = Self {
                in_effect: 0,
                smoothed_share: 0,
                arrival_rate: recent_rate,
                control_delay: 0,
                ..*self
            };
        }
    }

    /// Each reply renews the part of its sender's count that has lapsed since the last.
    fn count(&mut self, queue: &QueueState, declaration: &Declaration) {
        let interval = nanos(declaration.interval);
        let own_delay = nanos(declaration.control_delay);
        let is_alone = self.senders < ONE_SENDER / 4;
        let joins = declaration.joins || is_alone;
        if own_delay > 0 {
            let is_first = is_alone || self.control_delay == 0;
            let weight = if is_first { ONE_SENDER } else { self.senders.max(ONE_SENDER) };
            self.control_delay = blend(self.control_delay, own_delay, ONE_SENDER, weight);
        }
        let renewed = scale(ONE_SENDER, interval, LEASE_DELAYS * self.delay(queue));
        let others = if is_alone { 0 } else { self.senders };
        self.senders =
            (others + if joins { ONE_SENDER } else { renewed }).min(MAX_SENDERS * ONE_SENDER);
        // It was background load so far. One that is only starting may never take its share.
        if is_alone || joins && interval > 0 {
            let rate = if interval > 0 { per_second(declaration.sent.into(), interval) } else { 0 };
            let rate = rate.min(queue.service_rate);
            self.in_effect = blend(self.in_effect, rate, ONE_SENDER, self.senders);
            self.smoothed_share = blend(self.smoothed_share, rate, ONE_SENDER, self.senders);
        }
    }

    fn next_share(&self, queue: &QueueState) -> u64 {
        let service_rate = queue.service_rate;
        let [depth, target] = [queue.depth, queue.target].map(u64::from);
        let drain_time = DRAIN_DELAYS * self.delay(queue);
        let draining = |bytes: u64| per_second(bytes, drain_time);
        // A queue that stays short is served as fast as it fills, whatever its rate is said to be.
        let served =
            if depth < target { service_rate.max(self.arrival_rate) } else { service_rate };
        let supply = served + draining(target);
        let demand = self.arrival_rate + draining(depth);
        // No more senders can be taking their share than the arrivals hold.
        let possible = self.arrival_rate * ONE_SENDER / self.smoothed_share.max(1);
        let senders =
            if self.smoothed_share > 0 { self.senders.min(possible) } else { self.senders };
        let each = |rate: u64| rate * ONE_SENDER / senders.max(ONE_SENDER);
        (self.smoothed_share + each(supply))
            .saturating_sub(each(demand))
            .min(service_rate + service_rate / 8)
    }

    /// A rate shows only over a few bursts, however short the senders' delay.
    fn delay(&self, queue: &QueueState) -> u64 {
        let bytes = match self.control_delay {
            0 => UNKNOWN_DELAY_BYTES,
            _ => MIN_DELAY_TARGETS * u64::from(queue.target),
        };
        (bytes * SECOND / queue.service_rate).clamp(1, MAX_SPAN).max(self.control_delay)
    }
}

fn nanos(span: Duration) -> u64 {
    span.as_nanos().min(MAX_SPAN.into()) as u64
}

/// `value` times `part` over `whole`, which counts as 1 at most.
fn scale(value: u64, part: u64, whole: u64) -> u64 {
    if part >= whole { value } else { (value * ((part << FRACTION_BITS) / whole)) >> FRACTION_BITS }
}

/// Moves `mean` by `part` over `whole` of the way to `target`.
fn blend(mean: u64, target: u64, part: u64, whole: u64) -> u64 {
    mean - scale(mean, part, whole) + scale(target, part, whole)
}

fn per_second(bytes: u64, span: u64) -> u64 {
    (bytes.min(MAX_BYTES) * SECOND / span.max(1)).min(MAX_RATE)
}

/// A rate with a memory of `span`, after `bytes` have come in `elapsed`.
fn smooth(rate: u64, bytes: u64, elapsed: u64, span: u64) -> u64 {
    (rate - scale(rate, elapsed, span) + per_second(bytes, elapsed.max(span))).min(MAX_RATE)
}

/// A backlog drains in this many control delays. The loop rings below *e*.
const DRAIN_DELAYS: u64 = 3;
const MIN_DELAY_TARGETS: u64 = 4;
/// At least two of a sender's intervals, each of which is at most two control delays.
const LEASE_DELAYS: u64 = 4;
/// Each declaration covers its own interval, so their sum is smooth only over several.
const SLOW_DELAYS: u64 = 16;
/// Until a sender can say, the control delay is the time of a hundred frames.
const UNKNOWN_DELAY_BYTES: u64 = 151_400;
const ONE_SENDER: u64 = 1 << 12;
const MAX_SENDERS: u64 = 65_000;
/// Drops count as packets of the mean size, which changes.
const MAX_STEP_BACK: u64 = 1 << 20;
const SECOND: u64 = 1_000_000_000;
/// These keep every product within 64 bits: 4.4 Tb/s, 8 GiB and 2.1 s.
const MAX_RATE: u64 = 1 << 39;
const MAX_BYTES: u64 = 1 << 33;
const MAX_SPAN: u64 = 1 << 31;
/// Twice the longest interval of a sender.
const MAX_SILENCE: u64 = 1 << 33;
const FRACTION_BITS: u32 = 23;
