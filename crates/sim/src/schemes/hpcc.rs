//! HPCC (Li et al., SIGCOMM 2019), as its authors' simulator runs it.

use std::hint::select_unpredictable;

use falcon_cm::Time;
use falcon_cm::controller::{Acknowledgment, Allowance, Controller, Path, Update};
use falcon_proto::{HopReport, PathReport};
use falcon_wire::{Fields, InterfaceId, NodeId};

use super::pace::Pace;
use super::{Scheme, Setting, Signal};

pub(super) fn scheme() -> Scheme {
    Scheme { retimes: true, ..Scheme::new("hpcc", Hpcc::new) }
        .without_marks()
        .with_readings(Signal::Echo)
        .paced(true)
        .needing(Fields::DEPTH | Fields::CAPACITY | Fields::TIMESTAMP | Fields::LINK_SENT)
        .with_parameter("eta", 0.95, 0.01..=1.0)
        .with_parameter("max_stage", 0.0, 0.0..=1000.0)
        .with_parameter("increase_mbps", 40.0, 0.0..=1e5)
}

#[derive(Debug, Default)]
struct Hpcc {
    pace: Pace,
    is_round_over: bool,
    /// The rate at the end of the last round, which every change starts from.
    reference: f64,
    utilization: f64,
    stage: u32,
    hops: Vec<Hop>,
    rounds_per_ns: f64,
    /// The bits per second that a queued byte counts as.
    rate_per_byte: f64,
    eta: f64,
    max_stage: u32,
    increase: f64,
}

/// The last reading of one hop, and the load between it and the one before.
#[derive(Debug, Clone, Copy)]
struct Hop {
    link: (NodeId, InterfaceId),
    time: u32,
    sent: u32,
    depth: u32,
    load: f64,
}

impl Hpcc {
    fn new(setting: &Setting) -> Self {
        let pace = Pace::new(setting);
        Self {
            pace,
            reference: pace.rate,
            utilization: 1.0,
            rounds_per_ns: 1.0 / setting.base_rtt.as_nanos().max(1) as f64,
            rate_per_byte: pace.line / setting.bdp.max(1) as f64,
            eta: setting.parameter("eta"),
            max_stage: setting.parameter("max_stage") as u32,
            increase: pace.step(setting.parameter("increase_mbps")),
            ..Self::default()
        }
    }

    /// Takes in a reading, and gives the hop's load with the nanoseconds over which it is new.
    #[inline]
    fn measure(&mut self, index: usize, report: &HopReport) -> Option<(f64, u32)> {
        let reading = &report.reading;
        let time = reading.timestamp_ns?;
        let sent = reading.link_sent?;
        let depth = reading.depth?;
        let new = Hop { link: (report.hop.node, report.hop.egress), time, sent, depth, load: 0.0 };
        let Some(hop) = self.hops.get_mut(index).filter(|hop| hop.link == new.link) else {
            self.begin(index, new);
            return None;
        };
        let span = time.wrapping_sub(hop.time);
        if span > 0 {
            let sending = f64::from(sent.wrapping_sub(hop.sent)) * 8e9;
            let queued = f64::from(depth.min(hop.depth)) * self.rate_per_byte;
            let span = f64::from(span);
            let capacity = f64::from(reading.capacity_kbps?) * 1e3;
            *hop = Hop { load: (sending + queued * span) / (span * capacity), ..new };
        }
        Some((hop.load, span))
    }

    #[cold]
    fn begin(&mut self, index: usize, first: Hop) {
        self.hops.resize(self.hops.len().max(index + 1), first);
        self.hops[index] = first;
    }
}

impl Controller for Hpcc {
    fn query(&self, _: &Path) -> Allowance {
        self.pace.allowance
    }

    fn update(&mut self, _: Time, update: &Update, _: &Path) {
        self.pace.settled += u64::from(update.sent);
    }

    fn on_idle(&mut self, _: u32, _: &Path) {
        self.hops.clear();
    }

    fn on_acknowledgment(&mut self, _: Time, _: &Acknowledgment, path: &Path) {
        self.is_round_over |= self.pace.ends_round(path);
    }

    fn on_path_report(&mut self, _: Time, report: &PathReport, _: &Path) {
        if self.hops.is_empty() {
            self.is_round_over = false;
        }
        let mut load = -1.0;
        let mut span = 0;
        for (index, hop) in report.hops.iter().enumerate() {
            if let Some(measured) = self.measure(index, hop) {
                (load, span) = select_unpredictable(measured.0 > load, measured, (load, span));
            }
        }
        // Switches that report one by one repeat what is known of the others.
        if span == 0 {
            return;
        }
        let weight = (f64::from(span) * self.rounds_per_ns).min(1.0);
        self.utilization = (1.0 - weight) * self.utilization + weight * load;
        let is_scaled = self.utilization >= self.eta || self.stage >= self.max_stage;
        let factor = if is_scaled { self.eta / self.utilization } else { 1.0 };
        self.pace.set(self.reference * factor + self.increase);
        if std::mem::take(&mut self.is_round_over) {
            self.reference = self.pace.rate;
            self.stage = if is_scaled { 0 } else { self.stage + 1 };
        }
    }
}
