//! Prague (draft-briscoe-iccrg-prague-congestion-control): DCTCP's answer to marks, paced, and as if
//! no RTT were under 25 ms.

use falcon_cm::Time;
use falcon_cm::controller::{Acknowledgment, Allowance, Congestion, Controller, Path, Update};

use super::{Fabric, Scheme, Setting};

pub(super) fn scheme() -> Scheme {
    Scheme { fabric: Fabric::L4s, ..Scheme::new("prague", Prague::new) }
        .without_base_rtt()
        .with_parameter("g", 1.0 / 16.0, 0.0..=1.0)
        .with_parameter("virtual_rtt_us", 25_000.0, 0.0..=1e7)
}

/// Sizes are in bytes, and times in seconds.
#[derive(Debug, Default)]
struct Prague {
    window: f64,
    is_in_slow_start: bool,
    /// The mean share of marks, and the bytes of the round that is to update it.
    alpha: f64,
    acknowledged: f64,
    marked: f64,
    round_start: Time,
    last_cut: Option<Time>,
    last_loss: Option<Time>,
    g: f64,
    least_rtt: f64,
}

impl Prague {
    fn new(setting: &Setting) -> Self {
        Self {
            window: setting.start.initial_window as f64,
            is_in_slow_start: true,
            alpha: 1.0,
            g: setting.parameter("g"),
            least_rtt: setting.parameter("virtual_rtt_us") / 1e6,
            ..Self::default()
        }
    }

    fn has_round_passed(&self, since: Option<Time>, now: Time, path: &Path) -> bool {
        let rtt = path.srtt().unwrap_or_default().as_secs_f64();
        since.is_none_or(|since| (now - since).as_secs_f64() >= rtt.max(self.least_rtt))
    }

    /// The window may be a fraction of a packet, which the pace then keeps to.
    fn cut(&mut self, now: Time, factor: f64, path: &Path) {
        let rtt = path.srtt().unwrap_or_default().as_secs_f64();
        self.window = (self.window * factor).max(MIN_BYTES_PER_SEC * rtt).max(1.0);
        self.is_in_slow_start = false;
        self.last_cut = Some(now);
    }
}

impl Controller for Prague {
    fn query(&self, path: &Path) -> Allowance {
        let gain = if self.is_in_slow_start { 2.0 } else { 1.0 };
        let rate = path.srtt().map(|rtt| (8.0 * gain * self.window / rtt.as_secs_f64()) as u64);
        Allowance::new((self.window as u64).max(MIN_PACKETS * u64::from(path.mtu)), rate)
    }

    fn update(&mut self, now: Time, update: &Update, path: &Path) {
        if update.congestion == Some(Congestion::Timeout) {
            self.window = self.window.min(path.mtu.into());
            self.is_in_slow_start = true;
        } else if update.sent > update.received && self.has_round_passed(self.last_loss, now, path)
        {
            self.last_loss = Some(now);
            self.cut(now, 0.5, path);
        }
    }

    fn on_idle(&mut self, _: u32, _: &Path) {}

    fn on_acknowledgment(&mut self, now: Time, acknowledgment: &Acknowledgment, path: &Path) {
        let marked = f64::from(acknowledgment.marked);
        let unmarked = f64::from(acknowledgment.bytes) - marked;
        self.acknowledged += marked + unmarked;
        self.marked += marked;
        if self.acknowledged > 0.0 && self.has_round_passed(Some(self.round_start), now, path) {
            self.alpha += self.g * (self.marked / self.acknowledged - self.alpha);
            (self.acknowledged, self.marked, self.round_start) = (0.0, 0.0, now);
        }
        let is_used = 2.0 * (path.outstanding as f64 + unmarked) >= self.window;
        if self.is_in_slow_start {
            self.window += if is_used { unmarked } else { 0.0 };
        } else if is_used && self.has_round_passed(self.last_loss, now, path) {
            let rtt = path.srtt().unwrap_or_default().as_secs_f64();
            let slowing = rtt / rtt.max(self.least_rtt);
            self.window += slowing * slowing * f64::from(path.mtu) * unmarked / self.window;
        }
        if marked > 0.0 && self.has_round_passed(self.last_cut, now, path) {
            self.cut(now, 1.0 - self.alpha / 2.0, path);
        }
    }
}

const MIN_PACKETS: u64 = 2;
/// 100 kb/s.
const MIN_BYTES_PER_SEC: f64 = 12_500.0;
