//! When a flow sends a probe or asks the switches for notices, and what it keeps of the readings.

use std::time::Duration;

use falcon_proto::PathReport;

use crate::scenario::Transport;

/// Times are in nanoseconds.
#[derive(Default)]
pub(super) struct Sampler {
    /// Whether its manager says when to sample, in place of `interval` and `spacing`.
    pub(super) is_paced_by_manager: bool,
    is_sample_due: bool,
    interval: u64,
    next_sample: u64,
    /// The payload that must be sent between two samples, and what is still missing of it.
    spacing: u64,
    bytes_to_go: u64,
    last_probe: u64,
    /// How long after `last_probe` it probes even though it has sent too little.
    idle_interval: u64,
    /// The chance that the reported queues would mark a packet. It stands in for the echoed marks.
    pub(super) mark_chance: f64,
    /// The latest notice of each switch.
    pub(super) notices: PathReport,
}

impl Sampler {
    pub(super) fn new(transport: &Transport, now: u64, base_rtt: u64) -> Self {
        let interval = transport.interval.unwrap_or(base_rtt / 4).max(MIN_INTERVAL);
        let mut notices = PathReport::default();
        notices.baseline_rtt = Duration::from_nanos(base_rtt);
        let idle_interval = IDLE_INTERVALS * interval;
        let spacing = transport.spacing;
        let is_paced_by_manager =
            transport.is_managed && transport.scheme.declares && !transport.has_fixed_probing;
        Self {
            is_paced_by_manager,
            interval,
            spacing,
            last_probe: now,
            idle_interval,
            notices,
            ..Self::default()
        }
    }

    /// Follows the manager's call for a probe. Without probes, the next data packet asks for notices.
    pub(super) fn follow_manager(&mut self, sends_probes: bool) {
        self.is_paced_by_manager = true;
        self.is_sample_due = !sends_probes;
    }

    /// Whether this data packet brings a probe with it, or asks for notices. Counting bytes as well as
    /// time keeps telemetry to a share of the data, however many flows share a link.
    pub(super) fn on_send(&mut self, now: u64, payload: u32) -> bool {
        if self.is_paced_by_manager {
            return std::mem::take(&mut self.is_sample_due);
        }
        self.bytes_to_go = self.bytes_to_go.saturating_sub(payload.into());
        let is_due = now >= self.next_sample && self.bytes_to_go == 0;
        if is_due {
            self.next_sample = now + self.interval;
            self.bytes_to_go = self.spacing;
            self.last_probe = now;
            self.idle_interval = IDLE_INTERVALS * self.interval;
        }
        is_due
    }

    /// Whether a flow that sends too little for a sample probes now, and when to ask again. Each such
    /// probe doubles the wait.
    pub(super) fn on_idle_timer(&mut self, now: u64) -> (bool, u64) {
        let is_due = now >= self.last_probe + self.idle_interval;
        if is_due {
            self.last_probe = now;
            self.idle_interval *= 2;
        }
        (is_due, self.last_probe + self.idle_interval)
    }
}

/// For a path with next to no delay.
const MIN_INTERVAL: u64 = 10;
/// The first wait of an idle flow, in intervals.
const IDLE_INTERVALS: u64 = 16;
