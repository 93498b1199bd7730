//! One run of the simulator.

use std::ops::ControlFlow;
use std::path::PathBuf;
use std::time::Instant;

use falcon_config::{File, Override};
use falcon_proto::{HopReport, PathReport, Time};
use falcon_sim::observer::Completion;
use falcon_sim::{BUILT_IN, Input, Observer, Results, Scenario, Schemes, output, report};
use pyo3::prelude::*;

use crate::controller::{Registration, schemes};
use crate::error::{failed, invalid};
use crate::progress::{Interruption, PERIOD};
use crate::table::{self, Column, Rows, Table, columns};

/// A scenario's name and text, or its path or built-in name.
#[derive(FromPyObject)]
pub(crate) enum Source {
    Text(String, String),
    Path(PathBuf),
}

impl Source {
    pub(crate) fn open(self) -> PyResult<Input> {
        match self {
            Self::Text(name, text) => Ok(Input::new(File::new(name, &text))),
            Self::Path(path) => Input::open(&path).map_err(invalid),
        }
    }
}

/// The results as JSON, the findings and the series.
pub(crate) type Outcome = (String, Vec<String>, Table);

/// Gives the outcome, the flows and the readings. A setting is a key, its value and its name in errors.
#[pyfunction]
pub(crate) fn simulate(
    py: Python<'_>,
    source: Option<Source>,
    files: [Option<PathBuf>; 2],
    settings: Vec<(String, String, String)>,
    controllers: Vec<Registration>,
    keeps_readings: bool,
    progress: Py<PyAny>,
) -> PyResult<(Outcome, Table, Table)> {
    let interruption = Interruption::default();
    let outcome = py.detach(|| {
        let [topology, flows] = files;
        let source = source.map(Source::open).transpose()?;
        let Input { mut file, directory, .. } =
            Input::combine(source, topology.as_deref(), flows.as_deref()).map_err(invalid)?;
        for (key, value, origin) in &settings {
            file = file.with(Override::new(key, value, origin));
        }
        let schemes = schemes(controllers, &interruption);
        let scenario = Scenario::parse(&file, &directory, &schemes).map_err(invalid)?;
        for (key, _, origin) in &settings {
            if let Some(why) = scenario.why_unused(key) {
                return Err(invalid(format!("{origin}: this has no effect: {why}")));
            }
        }
        let mut collector = Collector {
            flows: Rows::new(|rows: &[Completion]| flow_columns(&scenario, rows)),
            readings: Rows::new(|rows: &[Reading]| reading_columns(&scenario, rows)),
            keeps_readings,
            interruption: &interruption,
            progress: &progress,
            reported: Instant::now(),
        };
        let results = scenario.run(&mut collector).map_err(|cause| failed("run", cause))?;
        interruption.report(&progress, 1.0);
        Ok((outcome_of(&results), collector.flows.finish(), collector.readings.finish()))
    });
    interruption.raise(py).and(outcome)
}

#[pyfunction]
pub(crate) fn read_results(path: PathBuf) -> PyResult<Outcome> {
    Results::read(&path).map(|results| outcome_of(&results)).map_err(invalid)
}

#[pyfunction]
pub(crate) fn parse_results(json: &[u8]) -> PyResult<Outcome> {
    serde_json::from_slice(json).map(|results| outcome_of(&results)).map_err(invalid)
}

#[pyfunction]
pub(crate) fn built_in_schemes() -> Vec<String> {
    Schemes::default().names().map(str::to_owned).collect()
}

#[pyfunction]
pub(crate) fn built_in_scenarios() -> Vec<(&'static str, &'static str)> {
    BUILT_IN.to_vec()
}

#[pyfunction]
pub(crate) fn toml_of_json(json: &str) -> Option<String> {
    serde_json::from_str::<toml::Value>(json).ok().map(|value| value.to_string())
}

fn outcome_of(results: &Results) -> Outcome {
    let samples = || 0..results.series.goodput.len();
    let mut series = vec![table::int("time_ns", output::series_times(results).map(Some))];
    for (name, values) in output::series_columns(results) {
        series.push(table::float(&name, samples().map(|sample| values.get(sample).copied())));
    }
    (results.to_json(), report::findings(results), series.into())
}

/// When it reached which flow, and the hop's part in backpressure.
type Reading = (Time, u64, HopReport, Option<&'static str>);

struct Collector<'a, F, R> {
    flows: Rows<Completion, F>,
    readings: Rows<Reading, R>,
    keeps_readings: bool,
    interruption: &'a Interruption,
    progress: &'a Py<PyAny>,
    reported: Instant,
}

impl<F, R> Observer for Collector<'_, F, R>
where
    F: Fn(&[Completion]) -> Vec<Column>,
    R: Fn(&[Reading]) -> Vec<Column>,
{
    fn on_progress(&mut self, _: Time, done: f64) -> ControlFlow<()> {
        if self.reported.elapsed() >= PERIOD {
            self.interruption.report(self.progress, done);
            self.interruption.call(|_| self.flows.check_len().and(self.readings.check_len()));
            self.reported = Instant::now();
        }
        self.interruption.verdict()
    }

    fn on_flow(&mut self, flow: &Completion) {
        self.flows.push(*flow);
    }

    fn on_report(&mut self, now: Time, flow: u64, report: &PathReport) {
        if self.keeps_readings {
            for hop in &report.hops {
                self.readings.push((now, flow, *hop, output::role(report, hop)));
            }
        }
    }

    fn wants_probes(&self) -> bool {
        false
    }
}

fn flow_columns(scenario: &Scenario, rows: &[Completion]) -> Vec<Column> {
    columns! { flow in rows;
        "flow": int = Some(flow.flow),
        "from": text = Some(scenario.node_name(flow.from)),
        "to": text = Some(scenario.node_name(flow.to)),
        "size_bytes": int = Some(flow.size),
        "start_ns": int = Some(flow.start.as_nanos()),
        "fct_ns": int = Some(flow.time.as_nanos()),
        "ideal_ns": int = Some(flow.ideal.as_nanos()),
        "slowdown": float = Some(flow.slowdown()),
    }
}

fn reading_columns(scenario: &Scenario, rows: &[Reading]) -> Vec<Column> {
    columns! { (now, flow, hop, role) in rows;
        "time_ns": int = Some(now.as_nanos()),
        "flow": int = Some(*flow),
        "hop": int = Some(hop.hop.distance),
        "port": text = Some(scenario.egress_name(hop)),
        "queue_bytes": int = hop.reading.depth,
        "delay_ns": int = hop.queue_delay.map(|delay| delay.as_nanos()),
        "headroom_bytes": int = hop.reading.headroom,
        "until_throttling_ns": int = hop.until_throttling.map(|time| time.as_nanos()),
        "role": text = *role,
    }
}
