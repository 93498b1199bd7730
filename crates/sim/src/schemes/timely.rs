//! TIMELY (Mittal et al., SIGCOMM 2015), as the HPCC simulator runs it.

use falcon_cm::Time;
use falcon_cm::controller::{Acknowledgment, Allowance, Controller, Path, Update};
use falcon_proto::PathReport;
use falcon_wire::Fields;

use super::pace::Pace;
use super::{Scheme, Setting};

pub(super) fn scheme() -> Scheme {
    Scheme { header: 8, acknowledges_while_paused: true, ..Scheme::new("timely", Timely::new) }
        .paced(false)
        .needing(Fields::DELAY)
        .without_marks()
        .without_base_rtt()
        .with_parameter("alpha", 0.875, 0.0..=1.0)
        .with_parameter("beta", 0.8, 0.0..=1.0)
        .with_parameter("t_low_us", 50.0, 0.0..=1e7)
        .with_parameter("t_high_us", 500.0, 0.0..=1e7)
        .with_parameter("min_rtt_us", 20.0, 0.001..=1e7)
        .with_parameter("increase_mbps", 100.0, 0.0..=1e5)
        .with_parameter("hyper_increase_mbps", 500.0, 0.0..=1e5)
}

/// Times are in nanoseconds.
#[derive(Debug, Default)]
struct Timely {
    pace: Pace,
    last_rtt: Option<f64>,
    /// The RTT that the latest readings add up to, where a signal brings any.
    reported_rtt: Option<f64>,
    rise: f64,
    increases: u32,
    alpha: f64,
    beta: f64,
    t_low: f64,
    t_high: f64,
    min_rtt: f64,
    increase: f64,
    hyper_increase: f64,
}

impl Timely {
    fn new(setting: &Setting) -> Self {
        let pace = Pace::new(setting);
        Self {
            pace,
            alpha: setting.parameter("alpha"),
            beta: setting.parameter("beta"),
            t_low: setting.parameter("t_low_us") * 1000.0,
            t_high: setting.parameter("t_high_us") * 1000.0,
            min_rtt: setting.parameter("min_rtt_us") * 1000.0,
            increase: pace.step(setting.parameter("increase_mbps")),
            hyper_increase: pace.step(setting.parameter("hyper_increase_mbps")),
            ..Self::default()
        }
    }
}

impl Controller for Timely {
    fn query(&self, _: &Path) -> Allowance {
        self.pace.allowance
    }

    fn update(&mut self, _: Time, update: &Update, _: &Path) {
        self.pace.settled += u64::from(update.sent);
    }

    fn on_idle(&mut self, _: u32, _: &Path) {
        self.last_rtt = None;
    }

    fn on_acknowledgment(&mut self, now: Time, acknowledgment: &Acknowledgment, path: &Path) {
        if !self.pace.ends_round(path) {
            return;
        }
        let rtt = self.reported_rtt.unwrap_or((now - acknowledgment.sent_at).as_nanos() as f64);
        let Some(last) = self.last_rtt.replace(rtt) else { return };
        self.rise = (1.0 - self.alpha) * self.rise + self.alpha * (rtt - last);
        let gradient = self.rise / self.min_rtt;
        let cut = match rtt {
            _ if rtt < self.t_low => None,
            _ if rtt > self.t_high => Some(1.0 - self.t_high / rtt),
            _ => (gradient > 0.0).then_some(gradient),
        };
        let is_hyper = self.increases >= INCREASES_BEFORE_HYPER;
        let step = if is_hyper { self.hyper_increase } else { self.increase };
        let rate = self.pace.rate;
        self.pace.set(cut.map_or(rate + step, |cut| rate * (1.0 - self.beta * cut)));
        self.increases = if cut.is_some() { 0 } else { self.increases.saturating_add(1) };
    }

    fn on_path_report(&mut self, _: Time, report: &PathReport, _: &Path) {
        self.reported_rtt =
            report.queue_delay().map(|delay| (report.baseline_rtt + delay).as_nanos() as f64);
    }
}

const INCREASES_BEFORE_HYPER: u32 = 5;
