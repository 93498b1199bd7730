//! What the rate-based laws share: they start at the link's rate, and count RTTs by bytes.

use falcon_cm::Time;
use falcon_cm::controller::{Allowance, Controller, Path, Update};
use smart_default::SmartDefault;

use super::{Scheme, Setting};

/// A rate in bits per second, within its bounds, and the rounds by which it changes.
#[derive(Debug, Clone, Copy, SmartDefault)]
pub(super) struct Pace {
    pub(super) rate: f64,
    pub(super) line: f64,
    #[default(Allowance::new(0, None))]
    pub(super) allowance: Allowance,
    floor: i64,
    /// With this, the window is the same share of it as the rate is of the link's.
    bdp: Option<f64>,
    /// The bytes whose fate is known, and their count at which the round ends.
    pub(super) settled: u64,
    round_end: u64,
}

/// Sends whenever the link is free.
#[derive(Debug)]
pub(super) struct Uncontrolled;

impl Scheme {
    /// Adds the parameters of a [`Pace`].
    pub(super) fn paced(self, has_window: bool) -> Self {
        self.with_parameter("window", u8::from(has_window).into(), 0.0..=1.0).with_parameter(
            "min_rate_mbps",
            0.0,
            0.0..=4e6,
        )
    }
}

impl Pace {
    pub(super) fn new(setting: &Setting) -> Self {
        let line = setting.line_rate as f64;
        let bdp = (setting.parameter("window") > 0.0).then_some(setting.bdp as f64);
        // The published floor of 1 Gb/s is for links far above it.
        let usual = if line >= 1e10 { 1e9 } else { line / 100.0 };
        let given = 1e6 * setting.parameter("min_rate_mbps");
        let floor = if given > 0.0 { given.clamp(1000.0, line) } else { usual } as i64;
        let mut pace = Self { line, floor, bdp, ..Self::default() };
        pace.set(line);
        pace
    }

    /// Rates are whole bits per second.
    #[inline]
    pub(super) fn set(&mut self, rate: f64) {
        let bits = (rate as i64).min(self.line as i64).max(self.floor);
        self.rate = bits as f64;
        let window =
            self.bdp.map_or(UNLIMITED, |bdp| ((bdp * self.rate / self.line) as i64 as u64).max(1));
        self.allowance = Allowance::new(window, Some(bits as u64));
    }

    /// A step that is given in Mb/s for a link of 100 Gb/s, on this link.
    pub(super) fn step(&self, megabits: f64) -> f64 {
        megabits * 1e6 * self.line / 1e11
    }

    /// Whether this acknowledgment ends a round: it is the first, or of data sent since the round began.
    #[inline]
    pub(super) fn ends_round(&mut self, path: &Path) -> bool {
        let is_over = self.settled > self.round_end;
        if is_over {
            self.round_end = self.settled + path.outstanding;
        }
        is_over
    }
}

impl Controller for Uncontrolled {
    fn query(&self, _: &Path) -> Allowance {
        Allowance::new(UNLIMITED, None)
    }

    fn update(&mut self, _: Time, _: &Update, _: &Path) {}

    fn on_idle(&mut self, _: u32, _: &Path) {}
}

/// More than any flow, yet safe to add to.
const UNLIMITED: u64 = 1 << 60;
