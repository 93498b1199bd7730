//! Reports from a node that answers in the destination's place. They cover the start of the path only.

use std::time::Duration;

use falcon_proto::PathReport;

/// The least RTT of a macroflow's data, which such reports do not give.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct LeastRtt(Option<Duration>);

impl LeastRtt {
    /// It creeps up, or it would outlast a change of route.
    pub(super) fn add(&mut self, sample: Duration) {
        self.0 = Some(self.0.map_or(sample, |least| sample.min(least + least / CREEP)));
    }

    /// The report with the whole path's RTT. The readings still come as soon as they did.
    pub(super) fn complete(self, report: &PathReport) -> Option<PathReport> {
        let mut whole = report.clone();
        whole.baseline_rtt = self.0?.max(report.baseline_rtt);
        whole.rtt = whole.baseline_rtt.max(report.rtt);
        for hop in &mut whole.hops {
            hop.feedback_delay.get_or_insert(report.rtt);
        }
        Some(whole)
    }
}

/// Samples after which it may have grown e-fold.
const CREEP: u32 = 4096;
