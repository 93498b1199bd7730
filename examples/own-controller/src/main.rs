//! A controller of one's own, tried under each of the three signals.
//!
//! The one trait is the Congestion Manager's, so the same type also runs on real hosts, through
//! `falcon_cm::Config::with_controller`.

use std::error::Error;
use std::time::Duration;

use falcon_cm::Time;
use falcon_cm::controller::{Allowance, Controller, Path, Update};
use falcon_config::{File, Override, Rate, Size};
use falcon_proto::PathReport;
use falcon_sim::{Results, Scenario, Scheme, Schemes, Setting, Signal};

/// Takes off its window the share that is queued beyond a target, and otherwise adds a little.
struct QueueTarget {
    window: f64,
    bdp: f64,
    rtt: Duration,
    target: Duration,
    last_report: Option<Time>,
}

impl QueueTarget {
    fn new(setting: &Setting) -> Self {
        let (bdp, target) =
            (setting.bdp as f64, Duration::from_secs_f64(setting.parameter("target_us") / 1e6));
        Self { window: bdp, bdp, rtt: setting.base_rtt, target, last_report: None }
    }
}

impl Controller for QueueTarget {
    fn query(&self, _: &Path) -> Allowance {
        Allowance::new(
            self.window as u64,
            Some((10.0 * self.window / self.rtt.as_secs_f64()) as u64),
        )
    }

    fn update(&mut self, _: Time, update: &Update, _: &Path) {
        if update.congestion.is_some() {
            self.window /= 2.0;
        }
    }

    fn on_idle(&mut self, _: u32, _: &Path) {}

    fn on_path_report(&mut self, now: Time, report: &PathReport, _: &Path) {
        let (Some(queued), Some(last)) = (report.queue_delay(), self.last_report.replace(now))
        else {
            return;
        };
        // Signals bring reports at different paces, so each counts for the time that it covers.
        let rounds = (now - last).div_duration_f64(self.rtt + queued).min(1.0);
        let excess = queued.saturating_sub(self.target).div_duration_f64(self.rtt + queued);
        self.window =
            (self.window + rounds * (self.bdp / 100.0 - excess * self.window / 2.0)).min(self.bdp);
    }
}

const SCENARIO: &str = r#"
    topology.dumbbell = { hosts_per_side = 4, delay = "20us" }
    transport.cc = "queue-target"
    flow = [{ from = "h0..h3", to = "h4..h7", size = "20MB" }]
"#;

fn run(signal: Signal) -> Result<Results, Box<dyn Error>> {
    let scheme = Scheme::new("queue-target", QueueTarget::new)
        .with_readings(Signal::Falcon)
        .with_parameter("target_us", 5.0, 0.0..=1e6);
    let file = File::new("scenario", SCENARIO).with(Override::new(
        "transport.signal",
        &signal.to_string(),
        "signal",
    ));
    Ok(Scenario::parse(&file, ".".as_ref(), &Schemes::default().with(scheme))?.run(&mut ())?)
}

fn mean_queue(results: &Results) -> u64 {
    let samples = &results.series.deepest_queue_bytes;
    (samples.iter().sum::<f64>() / samples.len() as f64) as u64
}

fn main() -> Result<(), Box<dyn Error>> {
    for signal in [Signal::Echo, Signal::Falcon, Signal::Switch] {
        let results = run(signal)?;
        println!(
            "{signal:<7} goodput {}, mean queue {}",
            Rate(results.goodput() as u64),
            Size(mean_queue(&results))
        );
    }
    Ok(())
}

#[test]
fn a_controller_of_ones_own_fills_the_link_with_a_short_queue_under_every_signal() {
    for signal in [Signal::Echo, Signal::Falcon, Signal::Switch] {
        let results = run(signal).unwrap();
        assert!(results.goodput() > 85e9, "{signal}: {}", results.goodput());
        // Four windows of a whole round trip each would keep 1.6 MB queued.
        assert!(mean_queue(&results) < 250_000, "{signal}: {}", mean_queue(&results));
    }
}
