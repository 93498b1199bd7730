//! Sweeps, in the directories of `falcon sim sweep`.

use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::mpsc::{self, RecvTimeoutError};

use falcon_config::File;
use falcon_sim::sweep::{Axis, Error, Plan, Sweep};
use falcon_sim::{Input, Schemes};
use pyo3::prelude::*;

use crate::controller::{Registration, schemes};
use crate::error::{failed, invalid};
use crate::lock;
use crate::progress::{Interruption, PERIOD};
use crate::run::Source;

/// A `falcon_net.sweeps.Request`.
#[derive(FromPyObject)]
pub(crate) struct Request {
    source: Source,
    /// A comment for the scenario, so that a sweep is not resumed with other controllers.
    fingerprint: String,
    axes: Vec<(String, Vec<String>)>,
    seeds: Option<u64>,
    directory: PathBuf,
    jobs: usize,
    controllers: Vec<Registration>,
}

/// Does the runs that are missing. Gives the keys that apply at no point, each with the reason.
#[pyfunction]
pub(crate) fn run_sweep(
    py: Python<'_>,
    request: Request,
    progress: Py<PyAny>,
) -> PyResult<Vec<(String, String)>> {
    let interruption = Interruption::default();
    let outcome = py.detach(|| {
        let Input { file, directory, .. } = request.source.open()?;
        let file = File::new(file.name(), &(file.text().to_owned() + &request.fingerprint));
        let mut plan = Plan::new(&file, &directory).map_err(invalid)?;
        request.axes.into_iter().for_each(|(key, values)| plan.vary(Axis { key, values }));
        plan.seeds = request.seeds.unwrap_or(plan.seeds);
        let schemes = schemes(request.controllers, &interruption);
        let pool = pool(request.jobs)?;
        let done = Mutex::new(0.0);
        let (sender, ended) = mpsc::channel();
        pool.in_place_scope(|scope| {
            let (done, interruption) = (&done, &interruption);
            scope.spawn(move |_| {
                let outcome = Sweep::start(plan, &request.directory, schemes).and_then(|sweep| {
                    let missing = sweep.missing(0..sweep.plan().runs());
                    sweep.run_until(&missing, &|step| {
                        *lock(done) += step / missing.len() as f64;
                        interruption.verdict()
                    })?;
                    Ok(sweep.plan().unused_keys().clone().into_iter().collect())
                });
                // The caller waits for it.
                let _ = sender.send(outcome);
            });
            loop {
                match ended.recv_timeout(PERIOD) {
                    Err(RecvTimeoutError::Timeout) => {
                        let done = *lock(done);
                        interruption.report(&progress, done);
                    }
                    outcome => {
                        let unused =
                            outcome.map_err(|cause| failed("run", cause))?.map_err(raised)?;
                        interruption.report(&progress, 1.0);
                        return Ok(unused);
                    }
                }
            }
        })
    });
    interruption.raise(py).and(outcome)
}

/// Writes the summaries.
#[pyfunction]
pub(crate) fn merge_sweep(py: Python<'_>, directory: PathBuf) -> PyResult<()> {
    py.detach(|| {
        let sweep = Sweep::open(&directory, Schemes::default()).map_err(raised)?;
        pool(0)?.install(|| sweep.merge()).map(drop).map_err(raised)
    })
}

#[pyfunction]
pub(crate) fn sweep_results(directory: PathBuf, runs: Vec<usize>) -> PyResult<Vec<Vec<u8>>> {
    let sweep = Sweep::open(&directory, Schemes::default()).map_err(raised)?;
    let json = |run| sweep.results(run).map(|results| results.to_json().into_bytes());
    runs.into_iter().map(json).collect::<Result<_, _>>().map_err(invalid)
}

/// Rayon's global pool would have no threads in a child of `fork`.
fn pool(threads: usize) -> PyResult<rayon::ThreadPool> {
    rayon::ThreadPoolBuilder::new()
        .num_threads(threads)
        .build()
        .map_err(|cause| failed("system", cause))
}

fn raised(error: Error) -> PyErr {
    match error {
        Error::Output(_) => failed("system", error),
        Error::Run { .. } => failed("run", error),
        _ => invalid(error),
    }
}
