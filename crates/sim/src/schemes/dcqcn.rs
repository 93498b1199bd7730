//! DCQCN (Zhu et al., SIGCOMM 2015), in the timer-driven form of NIC vendors.
//!
//! Its timers matter only when a packet is sent or marked, so they are caught up then.

use falcon_cm::Time;
use falcon_cm::controller::{Acknowledgment, Allowance, Controller, Path, Update};
use falcon_switch::config::Ecn;
use falcon_wire::Fields;

use super::pace::Pace;
use super::{Scheme, Setting};

pub(super) fn scheme() -> Scheme {
    let ecn = Some(Ecn { min: 400_000, max: 1_600_000, probability: 0.2 });
    Scheme { ecn, acknowledges_while_paused: true, ..Scheme::new("dcqcn", Dcqcn::new) }
        .without_base_rtt()
        .paced(false)
        .needing(Fields::DEPTH)
        .with_parameter("g", 1.0 / 256.0, 0.0..=1.0)
        .with_parameter("alpha_period_us", 1.0, 0.1..=1e7)
        .with_parameter("decrease_period_us", 4.0, 0.1..=1e7)
        .with_parameter("increase_period_us", 300.0, 1.0..=1e7)
        .with_parameter("fast_recovery_steps", 1.0, 0.0..=1000.0)
        .with_parameter("increase_mbps", 20.0, 0.0..=1e5)
        .with_parameter("hyper_increase_mbps", 200.0, 0.0..=1e5)
}

#[derive(Debug, Default)]
struct Dcqcn {
    pace: Pace,
    target: f64,
    alpha: f64,
    stage: u32,
    /// The next ticks, in nanoseconds. None runs before the first mark.
    alpha_timer: Timer,
    decrease_timer: Timer,
    increase_timer: Timer,
    is_marked_for_alpha: bool,
    is_marked_for_decrease: bool,
    g: f64,
    fast_recovery_steps: u32,
    increase: f64,
    hyper_increase: f64,
}

#[derive(Debug, Clone, Copy, Default)]
struct Timer {
    due: u64,
    period: u64,
}

impl Timer {
    /// Counts the ticks up to `now`, and moves past them.
    fn ticks(&mut self, now: u64) -> u64 {
        let ticks = now.checked_sub(self.due).map_or(0, |late| late / self.period + 1);
        self.due += ticks * self.period;
        ticks
    }
}

impl Dcqcn {
    fn new(setting: &Setting) -> Self {
        let pace = Pace::new(setting);
        let timer =
            |name| Timer { due: u64::MAX, period: (setting.parameter(name) * 1000.0) as u64 };
        Self {
            pace,
            target: pace.rate,
            alpha: 1.0,
            alpha_timer: timer("alpha_period_us"),
            decrease_timer: timer("decrease_period_us"),
            increase_timer: timer("increase_period_us"),
            g: setting.parameter("g"),
            fast_recovery_steps: setting.parameter("fast_recovery_steps") as u32,
            increase: pace.step(setting.parameter("increase_mbps")),
            hyper_increase: pace.step(setting.parameter("hyper_increase_mbps")),
            ..Self::default()
        }
    }

    fn catch_up(&mut self, now: u64) {
        let cut_at = self.decrease_timer.due;
        if self.decrease_timer.ticks(now) > 0 && std::mem::take(&mut self.is_marked_for_decrease) {
            self.advance(cut_at);
            // Cuts in a row leave the target where it was.
            if self.stage > 0 {
                self.target = self.pace.rate;
            }
            self.pace.set(self.pace.rate * (1.0 - self.alpha / 2.0));
            self.stage = 0;
            self.increase_timer.due = cut_at + self.increase_timer.period;
        }
        self.advance(now);
    }

    /// Runs the timers other than the one that cuts.
    fn advance(&mut self, now: u64) {
        if let Some(quiet) = self.alpha_timer.ticks(now).checked_sub(1) {
            let mark = f64::from(u8::from(std::mem::take(&mut self.is_marked_for_alpha)));
            self.alpha = (1.0 - self.g) * self.alpha + self.g * mark;
            if quiet > 0 {
                self.alpha *= libm::pow(1.0 - self.g, quiet as f64);
            }
        }
        for _ in 0..self.increase_timer.ticks(now) {
            let step = match self.stage.cmp(&self.fast_recovery_steps) {
                std::cmp::Ordering::Less => 0.0,
                std::cmp::Ordering::Equal => self.increase,
                std::cmp::Ordering::Greater => self.hyper_increase,
            };
            self.target = (self.target + step).min(self.pace.line);
            self.pace.set((self.pace.rate + self.target) / 2.0);
            self.stage = self.stage.saturating_add(1);
        }
    }
}

impl Controller for Dcqcn {
    fn query(&self, _: &Path) -> Allowance {
        self.pace.allowance
    }

    fn notify(&mut self, now: Time, _: u32) {
        self.catch_up(now.as_nanos());
    }

    fn update(&mut self, _: Time, _: &Update, _: &Path) {}

    fn on_idle(&mut self, _: u32, _: &Path) {}

    fn on_acknowledgment(&mut self, now: Time, acknowledgment: &Acknowledgment, _: &Path) {
        if acknowledgment.marked == 0 {
            return;
        }
        let now = now.as_nanos();
        if self.alpha_timer.due == u64::MAX {
            self.alpha_timer.due = now + self.alpha_timer.period;
            self.decrease_timer.due = now + self.decrease_timer.period + 1;
        } else {
            self.catch_up(now);
            self.is_marked_for_alpha = true;
        }
        self.is_marked_for_decrease = true;
    }
}
