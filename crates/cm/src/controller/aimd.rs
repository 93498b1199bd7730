use falcon_proto::Time;

use super::window::Window;
use super::{Allowance, Congestion, Controller, Path, Start, Update};

/// The RFC's own controller (§5.2): TCP Reno's law, counted in bytes.
#[derive(Debug, Clone)]
pub struct Aimd(Window);

impl Aimd {
    /// A controller in slow start.
    pub fn new(start: Start) -> Self {
        Self(Window::new(start))
    }
}

impl Controller for Aimd {
    fn query(&self, path: &Path) -> Allowance {
        self.0.allowance(path)
    }

    fn update(&mut self, _: Time, update: &Update, path: &Path) {
        match update.congestion {
            Some(Congestion::Signalled) => self.0.cut(0.5, path),
            Some(Congestion::Timeout) => self.0.restart(0.5, path),
            None if update.may_grow => {
                let received = self.0.slow_start(update);
                self.0.grow(received * f64::from(path.mtu) / self.0.size);
            }
            None => {}
        }
    }

    fn on_idle(&mut self, periods: u32, _: &Path) {
        self.0.decay(periods);
    }
}
