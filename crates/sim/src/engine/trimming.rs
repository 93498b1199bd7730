//! How many trimmed headers a port takes. They have priority, so without a limit they could leave no room for data.

use crate::Scenario;

pub(super) const HEADER_LEN: u32 = 64;

/// By wire, when its headers so far would have left at half its rate. Times are in nanoseconds.
pub(super) struct Trimming {
    busy_until: Vec<f64>,
    /// How far ahead of that headers may come.
    burst: f64,
}

impl Trimming {
    pub(super) fn new(scenario: &Scenario) -> Option<Self> {
        scenario.transport.queuing.trims.then(|| Self {
            busy_until: vec![0.0; 2 * scenario.network.links.len()],
            burst: 2.0 * scenario.extent.rtt as f64,
        })
    }

    pub(super) fn admits(&mut self, now: u64, wire: usize, bps: u64) -> bool {
        let start = self.busy_until[wire].max(now as f64);
        let has_room = start <= now as f64 + self.burst;
        if has_room {
            self.busy_until[wire] = start + 2.0 * 8e9 * f64::from(HEADER_LEN) / bps as f64;
        }
        has_room
    }
}
