use falcon_proto::Time;

use super::window::Window;
use super::{Allowance, Congestion, Controller, Path, Start, Update};

/// CUBIC (RFC 9438), with fast convergence and plain slow start.
#[derive(Debug, Clone)]
pub struct Cubic {
    window: Window,
    /// Where the curve flattens. Zero if the next epoch starts on the plateau.
    w_max: f64,
    /// `cwnd_prior`: the window before the last cut.
    prior: f64,
    epoch: Option<Epoch>,
}

/// One stretch of congestion avoidance.
#[derive(Debug, Clone, Copy)]
struct Epoch {
    /// The seconds in it for which the window was in use (§5.8).
    elapsed: f64,
    last_update: Time,
    /// `K`, in seconds.
    plateau_at: f64,
    /// `W_est`: what Reno would have.
    reno: f64,
}

impl Cubic {
    /// A controller in slow start.
    pub fn new(start: Start) -> Self {
        Self { window: Window::new(start), w_max: 0.0, prior: 0.0, epoch: None }
    }

    pub(super) fn window(&self) -> f64 {
        self.window.size
    }

    /// Goes on in congestion avoidance from a window that was found by other means.
    pub(super) fn resume(&mut self, window: f64, path: &Path) {
        self.window.size = 0.0;
        self.window.grow(window.max(2.0 * f64::from(path.mtu)));
        self.window.ssthresh = self.window.size;
        self.w_max = 0.0;
        self.prior = 0.0;
        self.epoch = None;
    }

    pub(super) fn restart_slow_start(&mut self) {
        self.window.ssthresh = f64::INFINITY;
        self.epoch = None;
    }

    /// §4.2 to §4.5.
    fn avoid_congestion(&mut self, now: Time, received: f64, path: &Path) {
        let size = self.window.size;
        let mtu = f64::from(path.mtu);
        let epoch = self.epoch.get_or_insert_with(|| {
            self.w_max = self.w_max.max(size);
            Epoch {
                elapsed: 0.0,
                last_update: now,
                plateau_at: ((self.w_max - size) / mtu / C).cbrt(),
                reno: size,
            }
        });
        let rtt = path.rtt.smoothed as f64 * 1e-9;
        let gap = now.as_nanos().saturating_sub(epoch.last_update.as_nanos()) as f64 * 1e-9;
        // A longer gap between reports was spent idle, and must not move the curve.
        epoch.elapsed += gap.min(2.0 * rtt);
        epoch.last_update = now;
        let share_of_window = received / size;
        epoch.reno +=
            share_of_window * mtu * if epoch.reno < self.prior { RENO_ALPHA } else { 1.0 };

        let curve = |seconds: f64| C * (seconds - epoch.plateau_at).powi(3) * mtu + self.w_max;
        if curve(epoch.elapsed) < epoch.reno {
            self.window.grow((epoch.reno - size).max(0.0));
        } else {
            let target = curve(epoch.elapsed + rtt).clamp(size, 1.5 * size);
            self.window.grow((target - size) * share_of_window.min(1.0));
        }
    }
}

impl Controller for Cubic {
    fn query(&self, path: &Path) -> Allowance {
        self.window.allowance(path)
    }

    fn update(&mut self, now: Time, update: &Update, path: &Path) {
        let size = self.window.size;
        match update.congestion {
            Some(Congestion::Signalled) => {
                // §4.7: a flow that is losing ground yields more of it.
                self.w_max = if size < self.w_max { size * (1.0 + BETA) / 2.0 } else { size };
                self.prior = size;
                self.epoch = None;
                self.window.cut(BETA, path);
            }
            Some(Congestion::Timeout) => {
                self.w_max = 0.0;
                self.prior = size;
                self.epoch = None;
                self.window.restart(BETA, path);
            }
            None if update.may_grow => {
                let received = self.window.slow_start(update);
                if received > 0.0 {
                    self.avoid_congestion(now, received, path);
                }
            }
            None => self.epoch.iter_mut().for_each(|epoch| epoch.last_update = now),
        }
    }

    fn on_idle(&mut self, periods: u32, _: &Path) {
        self.window.decay(periods);
        self.epoch = None;
    }

    fn take_over(&mut self, allowance: &Allowance, path: &Path) {
        self.resume(self.window.size.max(allowance.window as f64), path);
    }
}

const C: f64 = 0.4;
const BETA: f64 = 0.7;
/// The increase that gives Reno's average rate with a cut of [`BETA`] (§4.3).
const RENO_ALPHA: f64 = 3.0 * (1.0 - BETA) / (1.0 + BETA);
