//! What can be tuned.

/// The constants of the law. Each holds for any rate and delay.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct Gains {
    /// Without a share: the part of a link's spare rate, or of its overload, that one control delay
    /// takes up.
    pub fill: f64,
    /// Without a share: the part of the sender's own backlog that one control delay drains.
    pub drain: f64,
    /// Without a share: the bytes that each sender keeps in the queue.
    pub queue: f64,
    /// The window, over rate times RTT.
    pub window: f64,
    /// The bytes of data for each byte of a probe's reply.
    pub spacing: f64,
    /// The part of a link below which its senders yield no further.
    pub floor: f64,
}

impl Default for Gains {
    fn default() -> Self {
        Self { fill: 0.6, drain: 0.25, queue: 2000.0, window: 1.25, spacing: 64.0, floor: 0.1 }
    }
}
