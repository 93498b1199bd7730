//! When one macroflow's next probe is due.

use std::time::Duration;

use smart_default::SmartDefault;

use crate::controller::Probing;

/// Times are in nanoseconds.
#[derive(Debug, SmartDefault)]
pub(crate) struct ProbePace {
    /// Of the streams that have sent since the last probe, the one whose turn it is.
    pub(crate) next_stream: Option<u32>,
    pub(crate) last_stream: u32,
    pub(crate) last_probe: u64,
    /// From this time on, a send triggers a probe once `bytes_to_go` is zero.
    pub(crate) earliest: u64,
    pub(crate) bytes_to_go: u64,
    /// The latest time for the next probe, and when its timer fires. `u64::MAX` for none.
    #[default(u64::MAX)]
    pub(crate) due: u64,
    #[default(u64::MAX)]
    pub(crate) timer: u64,
    /// The bytes sent that have not yet paid for a probe, and what one costs.
    credit: u64,
    #[default(FIRST_PRICE)]
    price: u64,
    /// The probes since the last send.
    pub(crate) idle_probes: u32,
}

impl ProbePace {
    pub(crate) fn on_send(&mut self, bytes: u32) {
        self.idle_probes = 0;
        self.bytes_to_go = self.bytes_to_go.saturating_sub(bytes.into());
        self.credit = (self.credit + u64::from(bytes)).min(MAX_CREDIT.max(self.price));
    }

    pub(crate) fn is_earned(&self) -> bool {
        self.credit >= self.price
    }

    pub(crate) fn pay(&mut self) {
        self.credit = self.credit.saturating_sub(self.price);
    }

    pub(crate) fn schedule(&mut self, probing: &Probing) {
        let doublings = self.idle_probes.saturating_sub(PROBES_BEFORE_BACKOFF).min(40);
        let after = |gap: Duration| {
            self.last_probe + (gap.as_nanos().clamp(1, MAX_GAP) << doublings).min(MAX_GAP) as u64
        };
        self.price = dithered(probing.price, self.last_probe);
        self.earliest = after(probing.least_gap);
        self.due = after(probing.interval);
    }
}

/// Within an eighth of `price`, by a hash of `time`. Otherwise hosts with the same load all probe at once.
fn dithered(price: u64, time: u64) -> u64 {
    let sixty_fourths = 56 + time.wrapping_mul(0x9e37_79b9_7f4a_7c15).swap_bytes() % 17;
    price.saturating_mul(sixty_fourths) / 64
}

/// After this many probes without a send, each gap is twice the last.
const PROBES_BEFORE_BACKOFF: u32 = 16;
/// Ten times a probe and its reply, and well within an initial window.
const FIRST_PRICE: u64 = 6000;
/// A self-paced stream reports its sends in lumps, which pay for the probes between them.
const MAX_CREDIT: u64 = 64 << 10;
/// One minute, whatever a controller asks for.
const MAX_GAP: u128 = 60_000_000_000;
