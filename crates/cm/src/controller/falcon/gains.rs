//! What can be tuned.

use falcon_wire::Reading;

/// The constants of the law. They are ratios, or else counts of bytes, and hold for any rate and delay.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct Gains {
    /// The exponent of capacity over arrival rate.
    pub fill: f64,
    /// The same where a lossless link is overloaded, and a tight window has cut already.
    pub cut: f64,
    /// The part of a queue that is drained in one feedback delay.
    pub drain: f64,
    /// How fast that part fades with the feedback delays for which the queue has stood.
    pub fade: f64,
    /// The multiple of a settled queue beyond which it is drained.
    pub tolerance: f64,
    /// The growth in one feedback delay at an empty queue, for each factor of *e* that a rate is below capacity.
    pub fairness: f64,
    /// The growth in one feedback delay at an empty queue, beside that.
    pub push: f64,
    /// The fall in one feedback delay at a long queue.
    pub give: f64,
    /// The part of that growth and fall that a sender with the whole link takes.
    pub calm: f64,
    /// The bytes of queue at which growth and fall weigh the same.
    pub queue: f64,
    /// The same on a lossless link, whose margin leaves no need for a queue to keep it busy.
    pub lossless_queue: f64,
    /// How far a queue is foretold from the sender's own recent changes.
    pub foresight: f64,
    /// The feedback delays over which rates are smoothed.
    pub smoothing: f64,
    /// The packets over which they are smoothed at least.
    pub least_packets: f64,
    /// The part of a full link that a newcomer takes at once.
    pub join: f64,
    /// The feedback delays for which it is a newcomer.
    pub youth: f64,
    /// The part of a lossless link that is left free.
    pub margin: f64,
    /// How hard shrinking flow-control headroom cuts. Zero ignores it.
    pub headroom: f64,
    /// The window, over rate times RTT.
    pub window: f64,
    /// The bytes of data for each byte of a probe's reply.
    pub spacing: f64,
}

impl Gains {
    pub(super) fn queue_at(&self, reading: &Reading) -> f64 {
        if is_lossless(reading) { self.lossless_queue } else { self.queue }
    }

    /// For an AQM or a buffer that drops below the usual target. The price shrinks with the target, which
    /// keeps the loop's gain.
    pub(super) fn for_short_queue(self) -> Self {
        let part = (self.lossless_queue / self.queue).min(1.0);
        let [queue, fairness, push, give] =
            [self.queue, self.fairness, self.push, self.give].map(|gain| part * gain);
        Self { queue, fairness, push, give, ..self }
    }

    /// The part of a link that the law fills.
    pub(super) fn usable_part(&self, reading: &Reading) -> f64 {
        if is_lossless(reading) { 1.0 - self.margin } else { 1.0 }
    }
}

pub(super) fn is_lossless(reading: &Reading) -> bool {
    reading.throttling.is_some() || reading.headroom.is_some()
}

impl Default for Gains {
    fn default() -> Self {
        Self {
            fill: 1.0,
            cut: 0.5,
            drain: 0.8,
            fade: 0.3,
            tolerance: 4.4,
            fairness: 0.4,
            push: 0.011,
            give: 0.14,
            calm: 0.35,
            queue: crate::loss::TARGET_QUEUE,
            lossless_queue: 2000.0,
            foresight: 1.2,
            smoothing: 0.12,
            least_packets: 3.0,
            join: 0.3,
            youth: 8.0,
            margin: 0.15,
            headroom: 2.5,
            window: 1.05,
            spacing: 54.0,
        }
    }
}
