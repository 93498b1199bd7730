//! How fast a queue is served, and what its depth then means (F13).
//!
//! Depth is read at the instant that P' passes. Rates exist only over a span, so a [`Meter`] takes
//! them from byte counters a few times a second and leaves a [`Gauge`] for those instants.

use std::time::Duration;

use falcon_wire::{Reading, Utilization};

use crate::Time;

/// The rates that a queue is configured with, in bits a second.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Limits {
    /// The most that the interface sends over all classes, if known.
    pub link: Option<u64>,
    /// The most that this queue may send, if known. It is at most `link`.
    pub ceiling: Option<u64>,
    /// What this queue gets whatever the others send.
    pub guaranteed: u64,
}

/// A queue's counters at one instant, in bytes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Sample {
    /// What waits in the queue.
    pub depth: u32,
    /// What the queue has sent.
    pub queue_sent: u64,
    /// What the interface has sent over all classes.
    pub link_sent: u64,
}

/// The queue beyond which a node reports congestion.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Threshold {
    /// This much delay, though never as little as two full packets.
    Delay(Duration),
    /// This many bytes.
    Depth(u32),
}

impl Default for Threshold {
    fn default() -> Self {
        Self::Delay(Duration::from_millis(1))
    }
}

/// Turns a depth into a [`Reading`].
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Gauge {
    /// The bytes a second at which waiting packets leave. Never zero.
    pub service_rate: Option<u64>,
    /// The depth beyond which the queue is congested.
    pub congested_above: Option<u32>,
    /// The larger of the link's and the queue's share of its limit.
    pub utilization: Option<Utilization>,
    /// The queue's ceiling in kb/s.
    pub capacity_kbps: Option<u32>,
}

impl Gauge {
    /// How long `depth` bytes take to leave.
    pub fn delay(&self, depth: u32) -> Option<Duration> {
        if depth == 0 {
            return Some(Duration::ZERO);
        }
        (u64::from(depth) * 1_000_000_000).checked_div(self.service_rate?).map(Duration::from_nanos)
    }

    /// The reading of a queue that holds `depth` bytes, without counters or timestamp.
    pub fn read(&self, depth: u32) -> Reading {
        let mut reading = Reading::default();
        reading.depth = Some(depth);
        reading.delay = self.delay(depth);
        reading.congested =
            if depth == 0 { Some(false) } else { self.congested_above.map(|limit| depth > limit) };
        reading.utilization = self.utilization;
        reading.capacity_kbps = self.capacity_kbps;
        reading
    }
}

/// Measures one queue.
#[derive(Debug, Clone)]
pub struct Meter {
    limits: Limits,
    threshold: Threshold,
    start: Option<(Time, Sample)>,
    last_span: Option<Span>,
}

/// What happened between two samples. Rates are in bytes a second.
#[derive(Debug, Clone, Copy)]
struct Span {
    queue_rate: f64,
    link_rate: f64,
    /// Whether packets waited at both ends.
    busy: bool,
    /// The queue cannot have emptied, so it is served no faster than this.
    at_most: Option<f64>,
}

impl Meter {
    /// Samples this far apart close a span: a 1500-byte packet is then 1% of 12 Mb/s.
    pub const SPAN: Duration = Duration::from_millis(100);

    /// A meter that knows only the configured rates so far.
    pub fn new(limits: Limits, threshold: Threshold) -> Self {
        Self { limits, threshold, start: None, last_span: None }
    }

    /// Takes in the counters. Samples may come at any pace.
    pub fn observe(&mut self, now: Time, sample: Sample) {
        let Some((started, start)) = self.start else {
            self.start = Some((now, sample));
            return;
        };
        let sent = sample
            .queue_sent
            .checked_sub(start.queue_sent)
            .zip(sample.link_sent.checked_sub(start.link_sent));
        if sent.is_some() && now - started < Self::SPAN {
            return;
        }
        let seconds = (now - started).as_secs_f64();
        // Counters that step back belong to a queue that was replaced.
        self.last_span = sent.map(|(queue, link)| Span {
            queue_rate: queue as f64 / seconds,
            link_rate: link.max(queue) as f64 / seconds,
            busy: start.depth > 0 && sample.depth > 0,
            at_most: (queue < u64::from(start.depth))
                .then(|| (queue + u64::from(FULL_PACKET)) as f64 / seconds),
        });
        self.start = Some((now, sample));
    }

    /// The gauge for readings from now on.
    pub fn gauge(&self) -> Gauge {
        let service_rate = self.service_rate().map(|rate| (rate as u64).max(1));
        let congested_above = match self.threshold {
            Threshold::Depth(bytes) => Some(bytes),
            Threshold::Delay(delay) => service_rate
                .map(|rate| ((rate as f64 * delay.as_secs_f64()) as u32).max(2 * FULL_PACKET)),
        };
        Gauge {
            service_rate,
            congested_above,
            utilization: self.utilization(),
            capacity_kbps: self
                .limits
                .ceiling
                .map(|rate| (rate / 1000).try_into().unwrap_or(u32::MAX)),
        }
    }

    /// A queue gets what the other classes leave, within its guarantee and ceiling, unless it has
    /// just been seen to drain more slowly (F21).
    fn service_rate(&self) -> Option<f64> {
        let ceiling = self.limits.ceiling.map(bytes_a_second);
        let Some(span) = self.last_span else {
            return ceiling;
        };
        let expected = match ceiling {
            Some(ceiling) => {
                let others = span.link_rate - span.queue_rate;
                let left = self.limits.link.map_or(ceiling, bytes_a_second) - others;
                Some(
                    left.max(span.queue_rate)
                        .max(bytes_a_second(self.limits.guaranteed))
                        .min(ceiling),
                )
            }
            None => span.busy.then_some(span.queue_rate),
        };
        [expected.filter(|&rate| rate > 0.0), span.at_most].into_iter().flatten().reduce(f64::min)
    }

    fn utilization(&self) -> Option<Utilization> {
        let span = self.last_span?;
        let share = |rate: f64, limit: Option<u64>| limit.map(|limit| rate / bytes_a_second(limit));
        [share(span.link_rate, self.limits.link), share(span.queue_rate, self.limits.ceiling)]
            .into_iter()
            .flatten()
            .reduce(f64::max)
            .map(Utilization::of_fraction)
    }
}

fn bytes_a_second(bits: u64) -> f64 {
    bits as f64 / 8.0
}

/// An Ethernet frame with 1500 bytes of payload.
const FULL_PACKET: u32 = 1514;
