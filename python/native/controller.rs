//! A controller that is written in Python, by way of `falcon_net.controller.Adapter`.

use std::sync::Arc;

use falcon_cm::LossMode;
use falcon_cm::controller::{Allowance, Congestion, Controller, Path, Update};
use falcon_proto::{PathReport, Time};
use falcon_sim::{Scheme, Schemes, Setting, Signal};
use pyo3::call::PyCallArgs;
use pyo3::prelude::*;

use crate::progress::Interruption;

/// A `falcon_net.controller.Registration`.
#[derive(FromPyObject)]
pub(crate) struct Registration {
    name: String,
    parameters: Vec<(String, f64)>,
    wants_readings: bool,
    make: Py<PyAny>,
}

struct Scripted {
    /// `None` if it could not be made, which ends the run.
    adapter: Option<Py<PyAny>>,
    allowance: Allowance,
    interruption: Interruption,
}

/// The built-in schemes and these.
pub(crate) fn schemes(own: Vec<Registration>, interruption: &Interruption) -> Schemes {
    own.into_iter().fold(Schemes::default(), |schemes, registration| {
        let registration = Arc::new(registration);
        let (shared, interruption) = (registration.clone(), interruption.clone());
        let mut scheme = Scheme::new(&registration.name, move |setting| {
            Scripted::new(&shared, setting, interruption.clone())
        });
        for (name, default) in &registration.parameters {
            scheme = scheme.with_parameter(name, *default, f64::MIN..=f64::MAX);
        }
        if registration.wants_readings {
            scheme = scheme.with_readings(Signal::Falcon);
        }
        schemes.with(scheme)
    })
}

impl Scripted {
    fn new(registration: &Registration, setting: &Setting, interruption: Interruption) -> Self {
        let parameters: Vec<_> = registration
            .parameters
            .iter()
            .map(|(name, _)| (name, setting.parameter(name)))
            .collect();
        let Setting { start, line_rate, base_rtt, bdp, .. } = setting;
        let arguments =
            (start.mtu, start.initial_window, line_rate, base_rtt.as_secs_f64(), bdp, parameters);
        let adapter = interruption.call(|py| registration.make.call1(py, arguments));
        let allowance = Allowance::new(start.initial_window, None);
        let mut scripted = Self { adapter, allowance, interruption };
        scripted.call("allowance", ());
        scripted
    }

    /// Each method gives the window and the rate.
    fn call(&mut self, method: &str, arguments: impl for<'py> PyCallArgs<'py>) {
        let Some(adapter) = &self.adapter else { return };
        let allowed =
            self.interruption.call(|py| adapter.call_method1(py, method, arguments)?.extract(py));
        if let Some((window, rate)) = allowed {
            self.allowance = Allowance::new(window, rate);
        }
    }
}

impl Controller for Scripted {
    fn query(&self, _: &Path) -> Allowance {
        self.allowance
    }

    fn update(&mut self, now: Time, update: &Update, path: &Path) {
        let feedback = (
            seconds(now),
            update.received,
            update.sent - update.received,
            update.rtt.map(|rtt| rtt.as_secs_f64()),
            path.srtt().map(|rtt| rtt.as_secs_f64()),
            path.outstanding,
            update.mode.contains(LossMode::EXPLICIT_CONGESTION),
            update.congestion.is_some(),
            update.congestion == Some(Congestion::Timeout),
        );
        self.call("on_feedback", feedback);
    }

    fn on_idle(&mut self, _: u32, _: &Path) {}

    fn on_path_report(&mut self, now: Time, report: &PathReport, _: &Path) {
        let hops = report.hops.iter().map(|hop| {
            (
                hop.hop.node.0,
                hop.reading.depth,
                hop.queue_delay.map(|delay| delay.as_secs_f64()),
                hop.reading.capacity_kbps.map(|kbps| 1000 * u64::from(kbps)),
                hop.reading.utilization.map(|busy| busy.fraction()),
                hop.reading.headroom,
            )
        });
        let queue_delay = report.queue_delay().map(|delay| delay.as_secs_f64());
        self.call("on_readings", (seconds(now), queue_delay, hops.collect::<Vec<_>>()));
    }
}

fn seconds(time: Time) -> f64 {
    (time - Time::ZERO).as_secs_f64()
}
