//! An initial window for the laws that have none of their own.

use std::sync::Arc;

use falcon_cm::Time;
use falcon_cm::controller::{Acknowledgment, Allowance, Controller, Path, Probing, Update};
use falcon_proto::PathReport;

use super::{Scheme, Setting};

struct FirstWindow {
    law: Box<dyn Controller>,
    /// Stands in for the law's window until the first acknowledgment.
    window: Option<u64>,
}

impl Scheme {
    /// Holds each of its controllers to [`Setting::start`]'s window until data is acknowledged.
    pub(crate) fn with_first_window(self) -> Self {
        let make_law = self.make.clone();
        let make = move |setting: &Setting| -> Box<dyn Controller> {
            let window = Some(setting.start.initial_window);
            Box::new(FirstWindow { law: make_law(setting), window })
        };
        Self { make: Arc::new(make), ..self }
    }
}

impl Controller for FirstWindow {
    fn query(&self, path: &Path) -> Allowance {
        let mut allowance = self.law.query(path);
        allowance.window = self.window.unwrap_or(allowance.window);
        allowance
    }

    fn notify(&mut self, now: Time, bytes: u32) {
        self.law.notify(now, bytes);
    }

    fn update(&mut self, now: Time, update: &Update, path: &Path) {
        if update.received > 0 {
            self.window = None;
        }
        self.law.update(now, update, path);
    }

    fn on_idle(&mut self, periods: u32, path: &Path) {
        self.law.on_idle(periods, path);
    }

    fn on_acknowledgment(&mut self, now: Time, acknowledgment: &Acknowledgment, path: &Path) {
        self.law.on_acknowledgment(now, acknowledgment, path);
    }

    fn on_path_report(&mut self, now: Time, report: &PathReport, path: &Path) {
        self.law.on_path_report(now, report, path);
    }

    fn probing(&self, path: &Path) -> Option<Probing> {
        self.law.probing(path)
    }

    fn take_over(&mut self, allowance: &Allowance, path: &Path) {
        self.window = None;
        self.law.take_over(allowance, path);
    }
}
