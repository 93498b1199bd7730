//! Ultra Ethernet's network-signal congestion control, with the settings of the consortium's htsim.

use falcon_cm::controller::{Allowance, Controller, Path, Update};
use falcon_cm::{LossMode, Time};

use super::{Fabric, Scheme, Setting};

pub(super) fn scheme() -> Scheme {
    Scheme { fabric: Fabric::UltraEthernet, ..Scheme::new("nscc", Nscc::new) }
        .with_parameter("target", 0.75, 0.01..=100.0)
        .with_parameter("max_window", 1.5, 0.01..=100.0)
        .with_parameter("gamma", 0.8, 0.0..=1.0)
}

/// Sizes are in bytes, and times in nanoseconds.
#[derive(Debug, Default)]
struct Nscc {
    window: f64,
    packet: f64,
    /// The longest in the network, and the least that this flow has seen.
    network_rtt: f64,
    base_rtt: f64,
    /// The most window for each nanosecond of the base RTT.
    max_rate: f64,
    /// The network's bandwidth-delay product over that of 100 Gb/s and 12 µs.
    scale: f64,
    target: f64,
    gamma: f64,
    mean_delay: f64,
    last_decrease: f64,
    /// Growth that is yet to be divided by the window, the bytes that earned it, and since when.
    increase: f64,
    received: f64,
    last_adjustment: f64,
    /// The bytes in a row that have met next to no queue.
    unqueued: f64,
    is_increasing_fast: bool,
    adaptation: QuickAdapt,
}

/// After heavy congestion, the window becomes what has lately got through.
#[derive(Debug, Default)]
struct QuickAdapt {
    is_triggered: bool,
    period_ends: Option<f64>,
    achieved: f64,
    /// What was in flight at the last cut, whose marks say nothing new.
    to_ignore: f64,
}

impl Nscc {
    fn new(setting: &Setting) -> Self {
        let rtt = setting.base_rtt.as_nanos().max(1) as f64;
        let bytes_per_ns = setting.line_rate as f64 / 8e9;
        let max_rate = setting.parameter("max_window") * bytes_per_ns;
        Self {
            window: max_rate * rtt,
            packet: setting.start.mtu.into(),
            network_rtt: rtt,
            base_rtt: rtt,
            max_rate,
            scale: bytes_per_ns * rtt / REFERENCE_BDP,
            target: setting.parameter("target") * rtt,
            gamma: setting.parameter("gamma"),
            ..Self::default()
        }
    }

    fn set_window(&mut self, window: f64) {
        self.window = window.min(self.max_rate * self.base_rtt).max(self.packet);
    }

    fn note_delay(&mut self, delay: f64, is_marked: bool) {
        // A long delay without a mark is of one path only.
        let sample = if !is_marked && delay > self.target { self.base_rtt / 4.0 } else { delay };
        self.mean_delay += DELAY_GAIN * (sample - self.mean_delay);
    }

    /// Whether the window has just been cut, or this mark is from before the last cut.
    fn adapts(&mut self, now: f64, is_heavy: bool, is_marked: bool, outstanding: u64) -> bool {
        let adaptation = &mut self.adaptation;
        let mut is_settled = adaptation.to_ignore > 0.0 && is_marked;
        if !is_settled && adaptation.period_ends.is_none_or(|end| now > end) {
            let achieved = std::mem::take(&mut adaptation.achieved);
            let has_period =
                adaptation.period_ends.replace(now + self.base_rtt + self.target).is_some();
            is_settled = has_period
                && (adaptation.is_triggered || is_heavy)
                && achieved < self.max_rate * self.base_rtt / 8.0;
            if is_settled {
                adaptation.is_triggered = false;
                adaptation.to_ignore = outstanding as f64;
                self.set_window(achieved);
            }
        }
        if is_settled {
            (self.increase, self.received) = (0.0, 0.0);
        }
        is_settled
    }

    fn on_ack(&mut self, now: f64, bytes: f64, delay: f64, is_marked: bool) {
        match (is_marked, delay >= self.target) {
            (false, true) => self.increase += FAIR_PACKETS * self.packet * self.scale * bytes,
            (false, false) => self.grow(bytes, delay),
            (true, true) => self.decrease(now),
            // Another path may be better.
            (true, false) => {}
        }
        let is_due = now - self.last_adjustment >= self.network_rtt;
        if is_due || self.received > ADJUSTED_PACKETS * self.packet {
            let step = if is_due { STEP_PACKETS * self.packet * self.scale } else { 0.0 };
            self.last_adjustment = if is_due { now } else { self.last_adjustment };
            self.set_window(self.window + self.increase / self.window + step);
            (self.increase, self.received) = (0.0, 0.0);
        }
    }

    fn grow(&mut self, bytes: f64, delay: f64) {
        self.unqueued = if delay < NO_QUEUE { self.unqueued + bytes } else { 0.0 };
        self.is_increasing_fast =
            delay < NO_QUEUE && (self.is_increasing_fast || self.unqueued > self.window);
        if self.is_increasing_fast {
            self.set_window(self.window + bytes * self.scale / 4.0);
        } else {
            let room = (self.target - delay) / REFERENCE_RTT;
            self.increase += PROPORTIONAL_PACKETS * self.packet * self.scale * room * bytes;
        }
    }

    fn decrease(&mut self, now: f64) {
        (self.unqueued, self.is_increasing_fast) = (0.0, false);
        if self.mean_delay > self.target && now - self.last_decrease > self.base_rtt {
            let excess = (self.mean_delay - self.target) / self.mean_delay;
            self.set_window(self.window * (1.0 - self.gamma * excess).max(0.5));
            self.last_decrease = now;
        }
    }
}

impl Controller for Nscc {
    /// A whole packet must fit.
    fn query(&self, _: &Path) -> Allowance {
        Allowance::new((self.window - self.packet) as u64 + 1, None)
    }

    fn update(&mut self, now: Time, update: &Update, path: &Path) {
        let now = now.as_nanos() as f64;
        let bytes = f64::from(update.received);
        let lost = f64::from(update.sent - update.received);
        let Some(rtt) = update.rtt.map(|rtt| rtt.as_nanos() as f64) else {
            return self.set_window(self.window - lost);
        };
        self.base_rtt = self.base_rtt.min(rtt);
        self.received += bytes;
        self.adaptation.achieved += bytes;
        self.adaptation.to_ignore -= bytes + lost;
        if lost > 0.0 {
            // The queue that trimmed it holds about an RTT.
            self.note_delay(self.network_rtt, true);
            self.adaptation.is_triggered = true;
            if !self.adapts(now, true, true, path.outstanding) {
                self.set_window(self.window - lost);
            }
            return;
        }
        let delay = rtt - self.base_rtt;
        let is_marked = update.mode == LossMode::EXPLICIT_CONGESTION;
        self.note_delay(delay, is_marked);
        if !self.adapts(now, delay > 4.0 * self.target, is_marked, path.outstanding) {
            self.on_ack(now, bytes, delay, is_marked);
        }
    }

    fn on_idle(&mut self, _: u32, _: &Path) {}
}

const REFERENCE_RTT: f64 = 12_000.0;
const REFERENCE_BDP: f64 = 150_000.0;
const DELAY_GAIN: f64 = 0.0125;
const NO_QUEUE: f64 = 1000.0;
/// What the window grows by in an RTT: with a long delay but no marks, for each 12 µs under the target, and
/// in any case.
const FAIR_PACKETS: f64 = 5.0;
const PROPORTIONAL_PACKETS: f64 = 4.0;
const STEP_PACKETS: f64 = 0.15;
const ADJUSTED_PACKETS: f64 = 8.0;
