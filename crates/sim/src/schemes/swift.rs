//! Swift (Kumar et al., SIGCOMM 2020), with one window for the fabric's delay.
//!
//! The paper leaves most values open. These are htsim's, whose target for five hops of 1 µs is 21.3 µs above
//! their RTT.

use falcon_cm::Time;
use falcon_cm::controller::{Allowance, Congestion, Controller, Path, Update};

use super::{Scheme, Setting};

pub(super) fn scheme() -> Scheme {
    Scheme::new("swift", Swift::new)
        .without_marks()
        .with_parameter("queuing_us", 21.3, 0.1..=1e7)
        .with_parameter("flow_scaling_us", 100.0, 0.0..=1e7)
        .with_parameter("increase", 1.0, 0.0..=1000.0)
        .with_parameter("beta", 0.8, 0.0..=1.0)
        .with_parameter("max_decrease", 0.5, 0.0..=0.99)
}

/// Times are in seconds.
#[derive(Debug, Default)]
struct Swift {
    /// In packets.
    window: f64,
    max_window: f64,
    last_decrease: Option<Time>,
    timeouts: u32,
    base_target: f64,
    scaling_range: f64,
    increase: f64,
    beta: f64,
    max_decrease: f64,
}

impl Swift {
    fn new(setting: &Setting) -> Self {
        // As the other laws of a NIC, it starts at the link's rate.
        let window = setting.bdp as f64 / f64::from(setting.start.mtu.max(1));
        // On a slow link, those times would not hold a packet.
        let seconds =
            |name| setting.parameter(name) / 1e6 * (1e10 / setting.line_rate as f64).max(1.0);
        Self {
            window,
            max_window: window.max(MAX_WINDOW),
            base_target: setting.base_rtt.as_secs_f64() + seconds("queuing_us"),
            scaling_range: seconds("flow_scaling_us"),
            increase: setting.parameter("increase"),
            beta: setting.parameter("beta"),
            max_decrease: setting.parameter("max_decrease"),
            ..Self::default()
        }
    }

    /// The queue of *n* flows grows with √*n*, and a small window tells of many.
    fn target(&self) -> f64 {
        let [small, own, large] = [SCALED.start, self.window, SCALED.end].map(|it| 1.0 / it.sqrt());
        self.base_target + self.scaling_range * ((own - large) / (small - large)).clamp(0.0, 1.0)
    }
}

impl Controller for Swift {
    fn query(&self, path: &Path) -> Allowance {
        let bytes = self.window * f64::from(path.mtu);
        let srtt = path.srtt().filter(|_| self.window < 1.0);
        Allowance::new(
            bytes as u64,
            srtt.map(|srtt| ((8.0 * bytes / srtt.as_secs_f64()) as u64).max(1)),
        )
    }

    fn update(&mut self, now: Time, update: &Update, path: &Path) {
        let is_timeout = update.congestion == Some(Congestion::Timeout);
        self.timeouts = if is_timeout { self.timeouts + 1 } else { 0 };
        let target = self.target();
        let cut = match update.rtt.map(|rtt| rtt.as_secs_f64()) {
            _ if is_timeout || update.received < update.sent => self.max_decrease,
            Some(delay) if delay >= target => {
                (self.beta * (delay - target) / delay).min(self.max_decrease)
            }
            _ => {
                let packets = f64::from(update.received) / f64::from(path.mtu);
                self.window += self.increase * packets / self.window.max(1.0);
                0.0
            }
        };
        let rtt = path.srtt().unwrap_or_default();
        if self.timeouts >= RESET_TIMEOUTS {
            self.window = MIN_WINDOW;
        } else if cut > 0.0 && self.last_decrease.is_none_or(|last| now - last >= rtt) {
            self.window *= 1.0 - cut;
            self.last_decrease = Some(now);
        }
        self.window = self.window.clamp(MIN_WINDOW, self.max_window);
    }

    fn on_idle(&mut self, _: u32, _: &Path) {}
}

/// The windows between which the target falls to its base.
const SCALED: std::ops::Range<f64> = 0.1..100.0;
const MIN_WINDOW: f64 = 0.001;
const MAX_WINDOW: f64 = 1000.0;
const RESET_TIMEOUTS: u32 = 5;
