//! Whole runs, from a scenario's text to its results.

mod bad_input;
mod baselines;
mod collectives;
mod control;
mod cores;
mod flow_control;
mod forms;
mod hosts;
mod keys;
mod measures;
mod networks;
mod paths;
mod peers;
mod queues;
mod readings;
mod spraying;
mod traffic;

use falcon_config::{Error, File, Override};
use falcon_sim::observer::Completion;
use falcon_sim::{Observer, Results, Scenario, Schemes};

/// A scenario in a directory of its own, beside `files`. Each setting is like `seed=2`.
fn parse_beside(text: &str, settings: &[&str], files: &[(&str, &str)]) -> Result<Scenario, Error> {
    let directory = tempfile::tempdir().unwrap();
    files
        .iter()
        .for_each(|(name, text)| std::fs::write(directory.path().join(name), text).unwrap());
    let set = |file: File, setting: &&str| {
        let (key, value) = setting.split_once('=').unwrap();
        file.with(Override::new(key, value, *setting))
    };
    Scenario::parse(
        &settings.iter().fold(File::new("scenario", text), set),
        directory.path(),
        &Schemes::default(),
    )
}

#[track_caller]
fn parse(text: &str, settings: &[&str]) -> Scenario {
    parse_beside(text, settings, &[]).unwrap()
}

#[track_caller]
fn run(text: &str, settings: &[&str]) -> Results {
    parse(text, settings).run(&mut ()).unwrap()
}

fn built_in(name: &str) -> &'static str {
    falcon_sim::BUILT_IN.iter().find(|scenario| scenario.0 == name).unwrap().1
}

/// In the order of their ends.
#[track_caller]
fn completions(scenario: &Scenario) -> (Vec<Completion>, Results) {
    struct Flows(Vec<Completion>);
    impl Observer for Flows {
        fn on_flow(&mut self, flow: &Completion) {
            self.0.push(*flow);
        }
    }
    let mut flows = Flows(Vec::new());
    let results = scenario.run(&mut flows).unwrap();
    (flows.0, results)
}

#[track_caller]
fn assert_near(value: f64, expected: f64, tolerance: f64, what: impl std::fmt::Debug) {
    assert!((value / expected - 1.0).abs() <= tolerance, "{what:?}: {value} against {expected}");
}
