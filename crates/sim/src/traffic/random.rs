//! Traffic that comes and goes by chance.

use fastrand::Rng;

use super::{Flow, Pattern, Sizes};
use crate::limits;

/// Each sender is a Poisson process of its own, and picks its receivers evenly.
#[derive(Debug, Clone)]
pub(crate) struct Poisson {
    /// Each with the flows per nanosecond of itself and of those before it.
    pub(crate) senders: Vec<(u16, f64)>,
    pub(crate) receivers: Vec<u16>,
    pub(crate) sizes: Sizes,
    pub(crate) class: u8,
    pub(crate) during: std::ops::Range<u64>,
    /// The next arrival, once one is drawn. Its fraction of a nanosecond counts in a large network.
    pub(crate) next: Option<f64>,
}

/// Cross traffic at one rate, with silences.
#[derive(Debug, Clone)]
pub(crate) struct OnOff {
    pub(crate) flow: Flow,
    pub(crate) on: u64,
    pub(crate) off: u64,
    /// Whether the two are the means of exponential periods.
    pub(crate) is_random: bool,
    pub(crate) during: std::ops::Range<u64>,
}

impl Poisson {
    fn flows_per_ns(&self) -> f64 {
        self.senders.last().map_or(0.0, |sender| sender.1)
    }
}

impl Pattern for Poisson {
    fn start(&self) -> Option<u64> {
        Some(self.during.start)
    }

    fn wake(&mut self, now: u64, random: &mut Rng, flows: &mut Vec<Flow>) -> Option<u64> {
        let rate = self.flows_per_ns();
        if self.next.is_some() {
            let pick = random.f64() * rate;
            let index = self.senders.partition_point(|sender| sender.1 <= pick);
            let from = self.senders[index.min(self.senders.len() - 1)].0;
            let receiver = || self.receivers[random.usize(..self.receivers.len())];
            let to = std::iter::repeat_with(receiver).find(|&to| to != from)?;
            let size = self.sizes.draw(random);
            flows.push(Flow { from, to, size, class: self.class, ..Flow::default() });
        }
        let next = *self.next.insert(self.next.unwrap_or(now as f64) + exponential(random) / rate);
        Some(next as u64).filter(|next| self.during.contains(next))
    }

    fn expected_bytes(&self) -> f64 {
        self.flows_per_ns() * (self.during.end - self.during.start) as f64 * self.sizes.mean()
    }
}

impl OnOff {
    fn bytes_in(&self, nanos: f64) -> f64 {
        self.flow.rate.unwrap_or_default().bps() as f64 * nanos / 8e9
    }
}

impl Pattern for OnOff {
    fn start(&self) -> Option<u64> {
        Some(self.during.start)
    }

    fn wake(&mut self, now: u64, random: &mut Rng, flows: &mut Vec<Flow>) -> Option<u64> {
        let mut draw = |mean| (mean as f64 * exponential(random)) as u64;
        let [on, off] =
            [self.on, self.off].map(|mean| if self.is_random { draw(mean) } else { mean });
        let size =
            (self.bytes_in(on.min(self.during.end - now) as f64) as u64).min(limits::FLOW_BYTES);
        flows.extend((size > 0).then_some(Flow { size, ..self.flow }));
        Some(now + (on + off).max(1)).filter(|next| self.during.contains(next))
    }

    fn expected_bytes(&self) -> f64 {
        let share = self.on as f64 / (self.on + self.off) as f64;
        self.bytes_in(share * (self.during.end - self.during.start) as f64)
    }
}

/// With a mean of 1. The logarithm is `libm`'s, since that of the system differs between machines.
pub(super) fn exponential(random: &mut Rng) -> f64 {
    -libm::log(1.0 - random.f64())
}
