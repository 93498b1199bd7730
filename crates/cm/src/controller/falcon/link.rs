//! The law for one link: the rate that its readings allow.
//!
//! A reading shows what became of the data that left one feedback delay `d` ago. So the new rate starts
//! from the rate of that time, never the present one, and no reading is acted on twice:
//!
//! ```text
//! rate = rate(now - d) × (capacity / arrivals) × exp(price) / (1 + queue / d)
//! ```
//!
//! The first factor fills the link, the last drains it, and the price shares it out.

use std::f64::consts::LN_2;
use std::time::Duration;

use falcon_proto::HopReport;
use falcon_wire::Reading;

use super::gains::{Gains, is_lossless};
use super::history::{History, Totals};
use crate::bottleneck::{LinkId, link_of};

/// The sender's side of a reading.
pub(super) struct Sender<'a> {
    pub(super) now: u64,
    pub(super) rtt: Duration,
    /// The age at which a reading is too old to pair with a new one.
    pub(super) memory: f64,
    /// The most paths that it can be using.
    pub(super) paths: f64,
    pub(super) history: &'a History,
    pub(super) gains: &'a Gains,
}

#[derive(Debug, Clone)]
pub(super) struct Link {
    pub(super) id: LinkId,
    /// When it was last read, on this host's clock and on its own.
    pub(super) seen: u64,
    timestamp: u32,
    /// The low bits of the bytes that it has sent.
    counter: u32,
    pub(super) capacity: f64,
    pub(super) depth: f64,
    pub(super) delay: f64,
    /// The delay at which the law would hold the present rate.
    pub(super) settled_delay: f64,
    pub(super) feedback_delay: f64,
    /// The feedback delay with the time that smoothing and the gap between readings add.
    pub(super) lag: f64,
    pub(super) is_lossless: bool,
    /// Smoothed: what leaves it, and what its queue gains.
    pub(super) leaving: f64,
    growth: f64,
    /// Smoothed alike: what this sender was granted, and sent, one feedback delay before those.
    granted: f64,
    pub(super) sending: f64,
    totals: Totals,
    young_until: u64,
    /// When its queue last needed no draining.
    drained: u64,
    pub(super) allowed: f64,
}

/// What the law cannot do without.
struct Essentials {
    timestamp: u32,
    counter: u32,
    depth: f64,
    capacity: f64,
}

impl Essentials {
    fn of(reading: &Reading) -> Option<Self> {
        Some(Self {
            timestamp: reading.timestamp_ns?,
            counter: reading.link_sent?,
            depth: reading.depth?.into(),
            capacity: f64::from(reading.capacity_kbps.filter(|&kbps| kbps > 0)?) / 8e6,
        })
    }
}

impl Link {
    /// `None` if the reading lacks what the law needs. One reading gives no rate, so the node's own
    /// utilization stands in.
    pub(super) fn new(hop: &HopReport, sender: &Sender<'_>) -> Option<Self> {
        let Essentials { timestamp, counter, depth, capacity } = Essentials::of(&hop.reading)?;
        let feedback_delay = loop_of(hop, sender);
        let rate = sender.history.rate();
        let utilization = hop.reading.utilization.map_or(1.0, |share| share.fraction());
        let mut link = Self {
            id: link_of(hop),
            seen: sender.now,
            timestamp,
            counter,
            capacity,
            depth,
            delay: depth / capacity,
            settled_delay: 0.0,
            lag: feedback_delay,
            feedback_delay,
            is_lossless: false,
            leaving: capacity
                * if depth > sender.gains.queue_at(&hop.reading) { 1.0 } else { utilization },
            growth: 0.0,
            granted: rate.min(capacity),
            sending: rate.min(capacity),
            totals: sender.history.before(feedback_delay),
            young_until: sender.now + (sender.gains.youth * feedback_delay) as u64,
            drained: sender.now,
            allowed: 0.0,
        };
        link.decide(hop, sender, 0.0);
        Some(link)
    }

    pub(super) fn is(&self, hop: &HopReport) -> bool {
        self.id == link_of(hop)
    }

    /// The part of it that this sender takes.
    pub(super) fn share(&self) -> f64 {
        self.sending / self.capacity
    }

    /// Changes at the same moment for all of its senders, after once or twice `least` at its capacity.
    pub(super) fn period(&self, least: u64) -> u32 {
        let bytes = (self.capacity * least as f64) as u64;
        self.counter >> (bytes.max(1).ilog2() + 1).min(31)
    }

    /// Whether its last reading is too old to pair with a new one.
    pub(super) fn is_outdated(&self, now: u64, memory: f64) -> bool {
        let age = (now - self.seen) as f64;
        age > memory.min(HALF_WRAP) || age * self.capacity > HALF_WRAP
    }

    pub(super) fn read(&mut self, hop: &HopReport, sender: &Sender<'_>) {
        let Some(Essentials { timestamp, counter, depth, capacity }) = Essentials::of(&hop.reading)
        else {
            return;
        };
        let span = timestamp.wrapping_sub(self.timestamp) as i32;
        let left = counter.wrapping_sub(self.counter) as i32;
        let is_outdated = self.is_outdated(sender.now, sender.memory);
        if span <= 0 && !is_outdated {
            return;
        }
        // A counter that runs back belongs to a new queue.
        if is_outdated || left < 0 {
            return Self::new(hop, sender).into_iter().for_each(|new| *self = new);
        }
        let gains = sender.gains;
        let span = f64::from(span);
        let elapsed = (sender.now - self.seen) as f64;
        let totals = sender.history.before(self.feedback_delay);
        let weight = span / (span + self.smoothing_time(gains));
        let smooth = |mean: &mut f64, sample: f64| *mean += weight * (sample - *mean);
        // A queue that stays long gets all that its class can have, whatever the counter says.
        let is_busy = depth.min(self.depth) > gains.queue_at(&hop.reading);
        smooth(&mut self.leaving, if is_busy { capacity } else { f64::from(left) / span });
        smooth(&mut self.growth, (depth - self.depth) / span);
        if elapsed > 0.0 {
            smooth(&mut self.granted, (totals.granted - self.totals.granted).max(0.0) / elapsed);
            smooth(&mut self.sending, (totals.sent - self.totals.sent).max(0.0) / elapsed);
        }
        let feedback_delay = loop_of(hop, sender);
        self.totals = if feedback_delay == self.feedback_delay {
            totals
        } else {
            sender.history.before(feedback_delay)
        };
        self.seen = sender.now;
        self.timestamp = timestamp;
        self.counter = counter;
        self.capacity = capacity;
        self.depth = depth;
        self.feedback_delay = feedback_delay;
        self.decide(hop, sender, span);
    }

    fn smoothing_time(&self, gains: &Gains) -> f64 {
        (gains.smoothing * self.feedback_delay).max(gains.least_packets * PACKET / self.capacity)
    }

    fn decide(&mut self, hop: &HopReport, sender: &Sender<'_>, span: f64) {
        let gains = sender.gains;
        let capacity = self.capacity;
        let reading = &hop.reading;
        let queue = gains.queue_at(reading);
        self.is_lossless = is_lossless(reading);
        // The node knows better how fast a class drains that shares its link.
        let told = hop.queue_delay.map_or(0.0, |delay| delay.as_nanos() as f64);
        self.delay =
            told.clamp(self.depth / capacity, MAX_SERVICE_SLOWDOWN * self.depth / capacity);
        // Other classes may send beyond this one's ceiling.
        let leaving = match reading.utilization {
            Some(share) if self.leaving > BEYOND_CEILING * capacity => share.fraction() * capacity,
            _ => self.leaving.min(capacity),
        };
        let load = ((leaving + self.growth) / capacity).max(MIN_LOAD) / gains.usable_part(reading);
        let lag = self.feedback_delay + self.smoothing_time(gains) + span;
        self.lag = lag;
        let before = self.granted.min(UNUSED * self.sending + PACKET / lag).max(f64::MIN_POSITIVE);

        // What this sender has done since, others are likely to have done too.
        let since = sender.history.granted_within(self.feedback_delay) / self.feedback_delay;
        let coming = load * since / self.granted.max(f64::MIN_POSITIVE) - 1.0;
        let delay =
            (self.delay + gains.foresight * coming.clamp(-1.0, 1.0) * self.feedback_delay).max(0.0);
        let fullness = self.delay / (self.delay + queue / capacity);
        let smallness = (capacity / before).ln().clamp(0.0, MAX_LOG_SMALLNESS);
        let price =
            (1.0 - fullness) * (gains.push + gains.fairness * smallness) - fullness * gains.give;
        // A sender that has the link to itself need not swing its rate to share it.
        let price = price * (gains.calm + (1.0 - gains.calm) * smallness / LN_2).min(1.0);
        self.settled_delay =
            queue / capacity * (gains.push + gains.fairness * smallness) / gains.give;
        let delay = (delay - gains.tolerance * self.settled_delay).max(0.0);
        // A queue that outlasts this feedback delay waits for slower senders. Draining it anew in each feedback delay would
        // leave them the link, which is the lesser evil only where it would bring pauses.
        if delay == 0.0 || self.is_lossless {
            self.drained = sender.now;
        }
        let delay = delay * (lag / (lag + gains.fade * (sender.now - self.drained) as f64)).powi(2);
        let power = if load > 1.0 && self.is_lossless { gains.cut } else { gains.fill };
        let mut allowed =
            before * (price - power * load.ln()).exp() / (1.0 + gains.drain * delay / lag);

        if sender.now <= self.young_until {
            // A settled queue tells how many share the link.
            let senders = (self.depth / queue * gains.give / gains.fairness).exp();
            let crowd =
                if self.is_lossless { 1.0 } else { (senders / FEW_SENDERS).clamp(1.0, MAX_CROWD) };
            let room = (capacity * (1.0 - load) + before).max(gains.join * capacity / crowd);
            allowed = allowed.max(
                room / (1.0
                    + self.depth / (queue + CROWDED_LOOPS * capacity * self.feedback_delay)),
            );
        }
        if let Some((headroom, buffered)) = reading.headroom.zip(reading.buffered) {
            let used = f64::from(buffered) / (f64::from(buffered) + f64::from(headroom)).max(1.0);
            let is_urgent =
                hop.until_throttling.is_some_and(|time| (time.as_nanos() as f64) < 2.0 * lag);
            allowed /= 1.0 + gains.headroom * if is_urgent { 1.0 } else { used * used };
        }
        // Only a part of a macroflow with several paths may cross this link.
        let crossing =
            (BEYOND_CEILING * load * capacity / self.sending).clamp(1.0 / sender.paths, 1.0);
        self.allowed = allowed.min(capacity * (1.0 + gains.push) / crossing);
    }
}

/// The feedback delay, or the whole RTT if that is unknown.
fn loop_of(hop: &HopReport, sender: &Sender<'_>) -> f64 {
    hop.feedback_delay.unwrap_or(sender.rtt).as_nanos().max(1) as f64
}

/// Senders must agree on it, whatever their own MTU.
const PACKET: f64 = 1500.0;
/// A rate that was granted counts up to this multiple of what was sent.
const UNUSED: f64 = 1.5;
/// A queue of this many feedback delays halves what a newcomer takes.
const CROWDED_LOOPS: f64 = 0.3;
/// Beside more than these, a newcomer takes less.
const FEW_SENDERS: f64 = 6.0;
/// A longer queue is more likely a rival's than that of so many peers.
const MAX_CROWD: f64 = 5.0;
const BEYOND_CEILING: f64 = 1.3;
const MIN_LOAD: f64 = 1e-4;
const MAX_SERVICE_SLOWDOWN: f64 = 4.0;
/// ln(3000): caps the increase for a sender with under 1/3000 of the link.
const MAX_LOG_SMALLNESS: f64 = 8.0;
/// Of a 32-bit counter or timestamp.
const HALF_WRAP: f64 = 2e9;
