//! PowerTCP (Addanki et al., NSDI 2022), in the RDMA form of its authors' simulator.

use falcon_cm::Time;
use falcon_cm::controller::{Acknowledgment, Allowance, Controller, Path, Update};
use falcon_proto::{HopReport, PathReport};
use falcon_wire::Fields;

use super::pace::Pace;
use super::{Scheme, Setting, Signal};

pub(super) fn scheme() -> Scheme {
    Scheme { retimes: true, ..Scheme::new("powertcp", PowerTcp::new) }
        .without_marks()
        .with_readings(Signal::Echo)
        .paced(true)
        .needing(Fields::DEPTH | Fields::CAPACITY | Fields::TIMESTAMP | Fields::LINK_SENT)
        .with_parameter("eta", 0.95, 0.01..=1.0)
        .with_parameter("gamma", 0.9, 0.01..=1.0)
        .with_parameter("increase_mbps", 150.0, 0.0..=1e5)
}

#[derive(Debug, Default)]
struct PowerTcp {
    pace: Pace,
    is_round_over: bool,
    /// The rate at the end of the last round, which every change starts from.
    reference: f64,
    /// 1 for a link that is just full, without a queue.
    power: f64,
    /// Each hop's last reading, and its power since the one before.
    hops: Vec<Option<(HopReport, f64)>>,
    base_rtt_ns: f64,
    eta: f64,
    gamma: f64,
    increase: f64,
}

impl PowerTcp {
    fn new(setting: &Setting) -> Self {
        let pace = Pace::new(setting);
        Self {
            pace,
            reference: pace.rate,
            power: 1.0,
            base_rtt_ns: setting.base_rtt.as_nanos().max(1) as f64,
            eta: setting.parameter("eta"),
            gamma: setting.parameter("gamma"),
            // The authors' step is the same on their links of 25 and 100 Gb/s, and too coarse far below.
            increase: setting.parameter("increase_mbps") * 1e6 * (pace.line / 1e10).min(1.0),
            ..Self::default()
        }
    }

    /// Takes in a reading, and gives the hop's power with the nanoseconds over which it is new.
    fn measure(&mut self, index: usize, hop: &HopReport) -> Option<(f64, u32)> {
        let link = |it: &HopReport| (it.hop.node, it.hop.egress);
        let known = self.hops[index].take_if(|(before, _)| link(before) != link(hop));
        let is_new = known.is_some() || self.hops[index].is_none();
        let (before, power) = self.hops[index].get_or_insert((*hop, 0.0));
        let (old, new) = (before.reading, hop.reading);
        let span = new.timestamp_ns?.wrapping_sub(old.timestamp_ns?);
        if span > 0 {
            let depth = f64::from(new.depth?);
            let arrived = f64::from(new.link_sent?.wrapping_sub(old.link_sent?)) + depth
                - f64::from(old.depth?);
            let bytes_per_ns = f64::from(new.capacity_kbps?) / 8e6;
            let current = arrived.max(0.0) / f64::from(span) / bytes_per_ns;
            *power = current * (1.0 + depth / (bytes_per_ns * self.base_rtt_ns));
            *before = *hop;
        }
        (!is_new).then_some((*power, span))
    }
}

impl Controller for PowerTcp {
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
        self.is_round_over &= !self.hops.is_empty();
        self.hops.resize(self.hops.len().max(report.hops.len()), None);
        let measured =
            report.hops.iter().enumerate().filter_map(|(index, hop)| self.measure(index, hop));
        let Some((power, span @ 1..)) = measured.max_by(|one, other| one.0.total_cmp(&other.0))
        else {
            return;
        };
        let weight = (f64::from(span) / self.base_rtt_ns).min(1.0);
        self.power = (1.0 - weight) * self.power + weight * power;
        let wanted = self.reference * self.eta / self.power + self.increase;
        self.pace.set(self.gamma * wanted + (1.0 - self.gamma) * self.reference);
        if std::mem::take(&mut self.is_round_over) {
            self.reference = self.pace.rate;
        }
    }
}
