//! DCTCP (Alizadeh et al., SIGCOMM 2010), in the rate-based form of the HPCC simulator.

use falcon_cm::Time;
use falcon_cm::controller::{Acknowledgment, Allowance, Controller, Path, Update};
use falcon_wire::Fields;

use super::pace::Pace;
use super::{STEP_MARKING, Scheme, Setting};

pub(super) fn scheme() -> Scheme {
    Scheme { ecn: Some(STEP_MARKING), ..Scheme::new("dctcp", Dctcp::new) }
        .paced(true)
        .needing(Fields::DEPTH)
        .with_parameter("g", 1.0 / 16.0, 0.0..=1.0)
        .with_parameter("increase_mbps", 615.0, 0.0..=1e5)
}

#[derive(Debug, Default)]
struct Dctcp {
    pace: Pace,
    alpha: f64,
    marks: u64,
    /// The packets of the round under way, from the first acknowledgment on.
    packets: Option<u64>,
    /// After a cut, the bytes that must be settled before the next change.
    reduced_until: Option<u64>,
    g: f64,
    increase: f64,
}

impl Dctcp {
    fn new(setting: &Setting) -> Self {
        let pace = Pace::new(setting);
        // The published step is a packet in 13 µs at any rate from 25 Gb/s, and too coarse far below.
        let scale = (pace.line / 1e10).min(1.0);
        let increase = setting.parameter("increase_mbps") * 1e6 * scale;
        Self { pace, alpha: 1.0, g: setting.parameter("g"), increase, ..Self::default() }
    }
}

impl Controller for Dctcp {
    fn query(&self, _: &Path) -> Allowance {
        self.pace.allowance
    }

    fn update(&mut self, _: Time, update: &Update, _: &Path) {
        self.pace.settled += u64::from(update.sent);
    }

    fn on_idle(&mut self, _: u32, _: &Path) {}

    fn on_acknowledgment(&mut self, _: Time, acknowledgment: &Acknowledgment, path: &Path) {
        let is_marked = acknowledgment.marked > 0;
        let settled = self.pace.settled;
        self.marks += u64::from(is_marked);
        let is_round_over = self.pace.ends_round(path);
        if is_round_over {
            let mut bytes = path.outstanding;
            if let Some(packets) = self.packets {
                let share = (std::mem::take(&mut self.marks) as f64 / packets as f64).min(1.0);
                self.alpha = (1.0 - self.g) * self.alpha + self.g * share;
            } else {
                bytes += settled;
            }
            self.packets = Some(bytes / u64::from(path.mtu) + 1);
        }
        if self.reduced_until.is_some_and(|end| settled <= end) {
            return;
        }
        self.reduced_until = is_marked.then_some(settled + path.outstanding);
        if is_marked {
            self.pace.set(self.pace.rate * (1.0 - self.alpha / 2.0));
        } else if is_round_over {
            self.pace.set(self.pace.rate + self.increase);
        }
    }
}
