//! Whether a loss is explained by a queue that readings have shown.

use std::time::Duration;

use falcon_proto::Time;
use falcon_wire::Reading;

/// When a reading last showed a queue that was long enough to cause loss.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct LastLongQueue(Option<Time>);

impl LastLongQueue {
    pub(crate) fn on_reading(&mut self, now: Time, depth: u64) {
        if depth > LONG_QUEUE {
            self.0 = Some(now);
        }
    }

    pub(crate) fn is_within(self, now: Time, span: Duration) -> bool {
        self.0.is_some_and(|seen| now - seen < span)
    }
}

/// Whether a queue has lately dropped packets, or cannot say and is congested.
pub(crate) fn may_drop(reading: &Reading) -> bool {
    reading.drops_per_second.map_or(reading.congested == Some(true), |drops| drops > 0)
}

/// How long a reading accounts for losses. A long queue that counts its drops soon shows any.
pub(crate) fn loss_memory(reading: &Reading, rtt: Duration) -> Option<Duration> {
    let is_long = reading.depth.map(u64::from) > Some(LONG_QUEUE);
    match reading.drops_per_second {
        _ if may_drop(reading) => Some(LOSS_MEMORY),
        Some(_) => is_long.then_some(rtt.saturating_mul(2).max(COUNTING_TIME)),
        None => is_long.then_some(LOSS_MEMORY),
    }
}

/// A node samples its counters, and a host its sockets, well within this.
const COUNTING_TIME: Duration = Duration::from_millis(50);
/// RFC 6298's first timeout, by which a loss is known, and as long as a node remembers a drop.
pub(crate) const LOSS_MEMORY: Duration = Duration::from_secs(1);
/// Four times what nodes aim at, so that they are already lowering the share.
pub(crate) const LONG_QUEUE: u64 = 12_000;
