//! Measures one leaf, whether its counters come from BPF or from netlink.

use falcon_proto::Time;
use falcon_proto::meter::{EventRate, Meter, Sample, Threshold};
use falcon_wire::Reading;

use super::Leaf;

/// What a leaf's counters have shown.
#[derive(Debug)]
pub struct LeafMeter {
    /// Its rates.
    pub meter: Meter,
    /// Its ECN marks, which the caller counts.
    pub marks: EventRate,
    /// Its backlog in bytes, as last sampled.
    pub depth: Option<u32>,
}

impl LeafMeter {
    /// One without a sample.
    pub fn new(leaf: &Leaf, threshold: Threshold) -> Self {
        let meter = Meter::new(leaf.limits, leaf.discipline, threshold);
        Self { meter, marks: EventRate::default(), depth: None }
    }

    /// Takes in the counters, or `None` for a qdisc that has gone.
    pub fn observe(&mut self, now: Time, sample: Option<Sample>) {
        self.depth = sample.map(|sample| sample.depth);
        sample.into_iter().for_each(|sample| self.meter.observe(now, sample));
    }

    /// The whole leaf as it was last sampled, whatever flows it has.
    pub fn read(&self) -> Reading {
        let Some(depth) = self.depth else { return Reading::default() };
        let mut reading = self.meter.gauge().read(depth);
        reading.marks_per_second = self.marks.per_second();
        reading
    }
}
