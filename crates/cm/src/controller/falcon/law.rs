//! The law: what one link's reading allows. Rates count whole frames.

use std::time::Duration;

use falcon_proto::{HopReport, Rate, Time};
use falcon_wire::Reading;

use super::Gains;
use crate::bottleneck::{LinkId, link_of};
use crate::loss::may_drop;

/// What the law knows of its sender.
#[derive(Debug, Clone, Copy)]
pub(super) struct Sender<'a> {
    pub(super) gains: &'a Gains,
    pub(super) now: Time,
    /// What it may send, and what it has lately sent.
    pub(super) rate: Rate,
    pub(super) used: Rate,
    /// An initial window in each RTT.
    pub(super) initial_rate: Rate,
    pub(super) is_backlogged: bool,
    pub(super) rtt: Duration,
    pub(super) probe_interval: Duration,
}

/// One link on the macroflow's paths, as of its latest reading.
#[derive(Debug, Clone, Copy)]
pub(super) struct Link {
    pub(super) id: LinkId,
    pub(super) seen: Time,
    pub(super) reading: Reading,
    pub(super) capacity: Option<Rate>,
    pub(super) delay: Duration,
    pub(super) feedback_delay: Duration,
    pub(super) allowed: Rate,
}

impl Link {
    /// `None` if the reading gives no delay. `before` is the same link's last state.
    pub(super) fn read(
        hop: &HopReport,
        before: Option<&Self>,
        sender: &Sender<'_>,
    ) -> Option<Self> {
        let reading = hop.reading;
        let is_repeat = |it: &&Self| reading.timestamp_ns.is_some() && it.reading == reading;
        if let Some(&same) = before.filter(is_repeat) {
            return Some(same);
        }
        let capacity = reading.capacity_kbps.map(|kbps| Rate::from_kbps(kbps.max(1).into()));
        let mut link = Self {
            id: link_of(hop),
            seen: sender.now,
            reading,
            capacity,
            delay: hop.queue_delay.or_else(|| capacity?.time_for(reading.depth?.into()))?,
            feedback_delay: hop.feedback_delay.unwrap_or(sender.rtt),
            allowed: Rate::ZERO,
        };
        let wanted = match (reading.share_bps.map(Rate::from_bps).zip(capacity), before) {
            (Some((share, capacity)), _) => link.take_share(share, capacity, sender),
            // An interface without a queue holds nothing back.
            (None, _)
                if capacity.is_none()
                    && reading.depth == Some(0)
                    && reading.link_sent.is_none() =>
            {
                Rate::MAX
            }
            (None, Some(before)) if sender.is_backlogged => link.infer_share(before, sender),
            (None, _) => link.room(sender),
        };
        link.allowed = wanted.min(link.max_rate(sender.is_backlogged && !may_drop(&reading)));
        Some(link)
    }

    /// The node's share, but no jump beyond what the link could carry if every sender made it.
    fn take_share(&self, share: Rate, capacity: Rate, sender: &Sender<'_>) -> Rate {
        let equal_part = capacity.mul_f64(1.0 / self.senders());
        let reachable = equal_part.max(sender.used.mul_f64(2.0) + self.spare());
        share.min(reachable).max(equal_part.mul_f64(sender.gains.floor))
    }

    /// For a sender whose own load says little: what the others leave, less what drains the queue.
    fn room(&self, sender: &Sender<'_>) -> Rate {
        let own = sender.used.mul_f64(if sender.is_backlogged { 1.0 } else { 2.0 });
        let draining = 1.0 + self.delay.div_duration_f64(sender.rtt);
        (own + self.spare()).max(sender.initial_rate).mul_f64(1.0 / draining)
    }

    /// Each sender takes up spare rate and overload in proportion to its own rate, and keeps the same
    /// bytes in the queue as any other, which makes their rates equal.
    fn infer_share(&self, before: &Self, sender: &Sender<'_>) -> Rate {
        let Sender { gains, rate, .. } = *sender;
        let control_delay = self.feedback_delay + sender.probe_interval;
        let in_delays = |span: Duration| span.div_duration_f64(control_delay);
        let step = in_delays(self.seen - before.seen).min(1.0);
        let own_queue = rate.bytes_in(self.delay) as f64;
        let emptiness = (1.0 - own_queue / gains.queue).max(0.0);
        let load = self.load(before);

        // Under flow queuing, a full link still has room for a sender whose own queue is empty.
        let spare = load.map_or(UNKNOWN_SPARE * emptiness, |load| {
            (-load.ln()).min(1.0).max(UNSEEN_SPARE * emptiness)
        });
        let growth = in_delays(self.delay) - in_delays(before.delay);
        let change =
            gains.fill * (step * spare - growth) - step * gains.drain * in_delays(self.delay);
        let refill = Rate::of(gains.queue as u64, control_delay).unwrap_or_default();
        let allowed = rate.mul_f64((1.0 + change).max(0.5)) + refill.mul_f64(step * gains.drain);
        // A link that is far from full must not slow a rise that another link allows.
        let is_limiting = before.allowed <= rate.mul_f64(NEARLY_LIMITING);
        let own = if is_limiting { sender.used } else { sender.used.max(rate) };
        let scaled = load.map(|load| own.mul_f64(emptiness * NEARLY_FULL / load));
        allowed.max(scaled.unwrap_or_default())
    }

    /// Only a sender whose readings will correct it may go beyond the capacity.
    pub(super) fn max_rate(&self, is_backlogged: bool) -> Rate {
        let part = if is_backlogged { MAX_OVERLOAD } else { 1.0 };
        self.capacity.map_or(Rate::MAX, |capacity| capacity.mul_f64(part))
    }

    pub(super) fn is_at_floor(&self, gains: &Gains) -> bool {
        let share = self.reading.share_bps.map(Rate::from_bps).zip(self.capacity);
        share.is_some_and(|(share, all)| self.senders() * share.ratio(all) < 2.0 * gains.floor)
    }

    pub(super) fn senders(&self) -> f64 {
        self.reading.senders.unwrap_or(1).max(1).into()
    }

    /// The part of the link that traffic without declarations takes, if the node says.
    pub(super) fn undeclared(&self) -> Option<f64> {
        Some(f64::from(self.reading.undeclared_permille?) / 1000.0)
    }

    fn spare(&self) -> Rate {
        let known = self.capacity.zip(self.reading.utilization);
        known.map_or(Rate::ZERO, |(capacity, busy)| capacity.mul_f64(1.0 - busy.fraction()))
    }

    /// The part of its capacity that the link has sent since the reading before. Its utilization stands
    /// in if the counters may have wrapped, or are not this queue's alone.
    fn load(&self, before: &Self) -> Option<f64> {
        let capacity = self.capacity?;
        let since = |of: fn(&Reading) -> Option<u32>| {
            Some(of(&self.reading)?.wrapping_sub(of(&before.reading)?))
        };
        let counted = || {
            let span = Duration::from_nanos(since(|it| it.timestamp_ns)?.into());
            let longest = span.max(self.seen - before.seen);
            let load = Rate::of(since(|it| it.link_sent)?.into(), span)?.ratio(capacity);
            let is_unambiguous = longest < HALF_WRAP && capacity.bytes_in(longest) < 1 << 31;
            (is_unambiguous && load < 2.0).then_some(load)
        };
        let load = counted().or_else(|| Some(self.reading.utilization?.fraction()));
        load.map(|load| load.clamp(MIN_LOAD, 1.0))
    }
}

/// Allows for a sender's rough count of its frames' headers, and for its late timers.
const MAX_OVERLOAD: f64 = 1.125;
/// The spare rate that is presumed at an empty queue whose link shows none.
const UNSEEN_SPARE: f64 = 0.1;
/// The same where the link says nothing of its load, as in an aggregate.
const UNKNOWN_SPARE: f64 = 0.3;
pub(super) const NEARLY_LIMITING: f64 = 1.25;
const NEARLY_FULL: f64 = 0.8;
const MIN_LOAD: f64 = 1e-6;
/// Half the time after which timestamps wrap.
const HALF_WRAP: Duration = Duration::from_nanos(1 << 31);
