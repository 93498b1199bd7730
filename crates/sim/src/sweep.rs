//! One scenario over many settings and seeds.
//!
//! Each run leaves a file of its own, whole or not at all. So a sweep resumes where it stopped, any
//! number of processes or machines can share it, and its summary depends on nothing but those files.

pub mod slurm;

mod plan;
mod run_file;
mod summary;

use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use falcon_config::File;
use falcon_output::{Destination, Outputs};
use falcon_proto::Time;
use rayon::prelude::*;

pub use self::plan::{Axis, Plan};
use self::run_file::Stored;
pub use self::summary::{Estimate, Point, Summary};
use crate::{Observer, Results, RunError, Schemes, output};

/// Why a sweep cannot go on. What it has finished is kept.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting or a stored file is wrong.
    #[error(transparent)]
    Input(#[from] falcon_config::Error),
    /// A file cannot be written.
    #[error(transparent)]
    Output(#[from] output::Error),
    /// A run has failed.
    #[error("{label}: {cause}")]
    Run {
        /// Its settings.
        label: String,
        /// What went wrong.
        cause: RunError,
    },
    /// The directory belongs to a sweep with other settings or files.
    #[error("{} holds another sweep, or its scenario has changed since; choose a new directory", .0.display())]
    Occupied(PathBuf),
    /// A run's file has other results than the plan asks for, or nothing says what it has.
    #[error("{} is not known to be a run of this sweep ({label}); remove it, or choose a new directory", path.display())]
    Foreign {
        /// The file.
        path: PathBuf,
        /// The settings that it should have.
        label: String,
    },
    /// The sweep cannot be submitted to Slurm.
    #[error("{0}")]
    Slurm(String),
    /// A summary was asked for too early.
    #[error("{missing} of {runs} runs have no results yet; run the sweep again to finish them")]
    Incomplete {
        /// The runs without results.
        missing: usize,
        /// All runs.
        runs: usize,
    },
}

/// Is told each further fraction of a run that is done, and says whether to go on.
pub type Progress<'a> = dyn Fn(f64) -> ControlFlow<()> + Sync + 'a;

/// A plan and the directory of its results.
#[derive(Debug)]
pub struct Sweep {
    plan: Plan,
    directory: PathBuf,
    schemes: Schemes,
}

impl Sweep {
    /// Starts a sweep in `directory`, or resumes the same one there. Every setting is checked first.
    pub fn start(mut plan: Plan, directory: &Path, schemes: Schemes) -> Result<Self, Error> {
        plan.check(&schemes)?;
        let path = directory.join(PLAN);
        let is_new = !path.exists();
        if is_new {
            plan.check_axes()?;
        } else if !plan.resumes(&Plan::read(&path)?) {
            return Err(Error::Occupied(directory.to_owned()));
        }
        let sweep = Self { plan, directory: directory.to_owned(), schemes };
        // Without a plan to vouch for it, even a damaged file may be somebody else's.
        (0..sweep.plan.runs()).into_par_iter().try_for_each(|run| match sweep.stored(run) {
            Stored::Foreign => Err(sweep.foreign(run)),
            Stored::Damaged(_) if is_new => Err(sweep.foreign(run)),
            _ => Ok(()),
        })?;
        falcon_output::create_directory(&directory.join(RUNS))?;
        sweep.check_summaries()?;
        Outputs::default().check(&path, Plan::KIND)?.write(sweep.plan.to_json())?.commit()?;
        Ok(sweep)
    }

    /// Joins the sweep that was started in `directory`.
    pub fn open(directory: &Path, schemes: Schemes) -> Result<Self, Error> {
        let plan = Plan::read(&directory.join(PLAN))?;
        Ok(Self { plan, directory: directory.to_owned(), schemes })
    }

    /// What it is to run.
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// Those of `runs`, by number, that have no results of their own.
    pub fn missing(&self, runs: impl Iterator<Item = usize>) -> Vec<usize> {
        let runs: Vec<_> = runs.collect();
        runs.into_par_iter().filter(|&run| self.results(run).is_err()).collect()
    }

    /// Does these runs on all threads of rayon's present pool. `progress` is told each further
    /// fraction of a run that is done.
    pub fn run(&self, runs: &[usize], progress: &(dyn Fn(f64) + Sync)) -> Result<(), Error> {
        self.run_until(runs, &|done| {
            progress(done);
            ControlFlow::Continue(())
        })
    }

    /// The same, until `progress` breaks. The runs that are done by then are kept.
    pub fn run_until(&self, runs: &[usize], progress: &Progress<'_>) -> Result<(), Error> {
        // One at a time, or a thread would be left alone with a slice of long runs.
        runs.iter().par_bridge().try_for_each(|&run| {
            let scenario = self.plan.scenario(run, &self.schemes)?;
            if !self.plan.is_unchanged(run, &scenario) {
                return Err(Error::Occupied(self.directory.clone()));
            }
            if let Stored::Foreign = self.stored(run) {
                return Err(self.foreign(run));
            }
            let file = Outputs::default().check(&self.path_of(run), run_file::KIND)?;
            let mut meter = Meter { progress, done: 0.0 };
            let failed = |cause| Error::Run { label: self.plan.label_of_run(run), cause };
            let results = scenario.run_on(1, &mut meter).map_err(failed)?;
            // A controller may have failed since the last call, and then its results must not be kept.
            if progress(1.0 - meter.done).is_break() {
                return Err(failed(RunError::Stopped));
            }
            Ok(file.write(run_file::to_json(&results, &self.plan.identity(run)))?.commit()?)
        })
    }

    /// The stored results of one run.
    pub fn results(&self, run: usize) -> Result<Results, falcon_config::Error> {
        let error = |why: &str| File::new(self.path_of(run).display().to_string(), "").error(why);
        match self.stored(run) {
            Stored::Done(results) => Ok(*results),
            Stored::Damaged(error) => Err(error),
            Stored::Absent => Err(error("does not exist yet")),
            Stored::Foreign => Err(error("is not a run of this sweep")),
        }
    }

    /// Merges all runs, and writes `runs.csv`, `summary.csv` and `summary.json`.
    pub fn merge(&self) -> Result<Summary, Error> {
        let read = |run| match self.stored(run) {
            Stored::Done(results) => Some(Ok(summary::metrics(&results))),
            Stored::Foreign => Some(Err(self.foreign(run))),
            Stored::Absent | Stored::Damaged(_) => None,
        };
        let runs = self.plan.runs();
        let metrics: Vec<_> =
            (0..runs).into_par_iter().filter_map(read).collect::<Result<_, _>>()?;
        if metrics.len() < runs {
            return Err(Error::Incomplete { missing: runs - metrics.len(), runs });
        }
        let summary = Summary::new(&self.plan, &metrics);
        let [runs, csv, json] = self.check_summaries()?;
        falcon_output::commit([
            runs.write(summary::runs_csv(&self.plan, &metrics))?,
            csv.write(summary.to_csv())?,
            json.write(summary.to_json())?,
        ])?;
        Ok(summary)
    }

    fn check_summaries(&self) -> Result<[Destination; 3], output::Error> {
        let mut outputs = Outputs::default();
        let mut check = |name: &str, kind| outputs.check(&self.directory.join(name), kind);
        Ok([
            check("runs.csv", summary::RUNS_CSV)?,
            check("summary.csv", summary::CSV)?,
            check("summary.json", summary::JSON)?,
        ])
    }

    fn stored(&self, run: usize) -> Stored {
        run_file::read(&self.path_of(run), &self.plan, run)
    }

    fn foreign(&self, run: usize) -> Error {
        Error::Foreign { path: self.path_of(run), label: self.plan.label_of_run(run) }
    }

    /// By point and seed, so that a sweep can be given more seeds later.
    fn path_of(&self, run: usize) -> PathBuf {
        let (point, seed) = self.plan.point_and_seed(run);
        self.directory.join(RUNS).join(format!("{point}-{seed}.json"))
    }
}

struct Meter<'a> {
    progress: &'a Progress<'a>,
    done: f64,
}

impl Observer for Meter<'_> {
    fn wants_probes(&self) -> bool {
        false
    }

    fn on_progress(&mut self, _: Time, done: f64) -> ControlFlow<()> {
        (self.progress)(done - std::mem::replace(&mut self.done, done))
    }
}

const PLAN: &str = "plan.json";
const RUNS: &str = "runs";
