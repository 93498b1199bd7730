//! One scenario over many settings and seeds.
//!
//! Each run leaves a file of its own, whole or not at all. So a sweep resumes where it stopped, any
//! number of processes or machines can share it, and its summary depends on nothing but those files.

mod plan;
mod summary;

use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use falcon_proto::Time;
use rayon::prelude::*;

pub use self::plan::{Axis, Plan};
pub use self::summary::{Estimate, Point, Summary};
use crate::output::{self, write_whole};
use crate::{Observer, Results, RunError, Schemes};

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
    /// A summary was asked for too early.
    #[error("{missing} of {runs} runs have no results yet; run the sweep again to finish them")]
    Incomplete {
        /// The runs without results.
        missing: usize,
        /// All runs.
        runs: usize,
    },
}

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
        if path.exists() && !Plan::read(&path)?.has_the_runs_of(&plan) {
            return Err(Error::Occupied(directory.to_owned()));
        }
        std::fs::create_dir_all(directory.join(RUNS))
            .map_err(|cause| output::Error::new(directory, cause))?;
        write_whole(&path, &plan.to_json())?;
        Ok(Self { plan, directory: directory.to_owned(), schemes })
    }

    /// Joins the sweep that was started in `directory`.
    pub fn open(directory: &Path, schemes: Schemes) -> Result<Self, Error> {
        Ok(Self {
            plan: Plan::read(&directory.join(PLAN))?,
            directory: directory.to_owned(),
            schemes,
        })
    }

    /// What it is to run.
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// Those of `runs`, by number, that have no results that can be read.
    pub fn missing(&self, runs: impl Iterator<Item = usize>) -> Vec<usize> {
        let runs: Vec<_> = runs.collect();
        runs.into_par_iter().filter(|&run| self.results(run).is_err()).collect()
    }

    /// Does these runs on all threads of rayon's present pool. `progress` hears of each further
    /// fraction of a run that is done.
    pub fn run(&self, runs: &[usize], progress: &(dyn Fn(f64) + Sync)) -> Result<(), Error> {
        // One at a time, or a thread would be left alone with a slice of long runs.
        runs.iter().par_bridge().try_for_each(|&run| {
            let scenario = self.plan.scenario(run, &self.schemes)?;
            if !self.plan.is_unchanged(run, &scenario) {
                return Err(Error::Occupied(self.directory.clone()));
            }
            let mut meter = Meter { progress, done: 0.0 };
            let results = scenario
                .run(&mut meter)
                .map_err(|cause| Error::Run { label: self.plan.label_of_run(run), cause })?;
            progress(1.0 - meter.done);
            Ok(write_whole(&self.path_of(run), &results.to_json())?)
        })
    }

    /// The stored results of one run.
    pub fn results(&self, run: usize) -> Result<Results, falcon_config::Error> {
        Results::read(&self.path_of(run))
    }

    /// Merges all runs, and writes `runs.csv`, `summary.csv` and `summary.json`.
    pub fn merge(&self) -> Result<Summary, Error> {
        let read = |run| self.results(run).ok().map(|results| summary::metrics(&results));
        let metrics: Vec<_> = (0..self.plan.runs()).into_par_iter().filter_map(read).collect();
        if metrics.len() < self.plan.runs() {
            return Err(Error::Incomplete {
                missing: self.plan.runs() - metrics.len(),
                runs: self.plan.runs(),
            });
        }
        let summary = Summary::new(&self.plan, &metrics);
        write_whole(&self.directory.join("runs.csv"), &summary::runs_csv(&self.plan, &metrics))?;
        write_whole(&self.directory.join("summary.csv"), &summary.to_csv())?;
        write_whole(&self.directory.join("summary.json"), &summary.to_json())?;
        Ok(summary)
    }

    /// By point and seed, so that a sweep can be given more seeds later.
    fn path_of(&self, run: usize) -> PathBuf {
        let (point, seed) = self.plan.point_and_seed(run);
        self.directory.join(RUNS).join(format!("{point}-{seed}.json"))
    }
}

struct Meter<'a> {
    progress: &'a (dyn Fn(f64) + Sync),
    done: f64,
}

impl Observer for Meter<'_> {
    fn on_progress(&mut self, _: Time, done: f64) -> ControlFlow<()> {
        (self.progress)(done - std::mem::replace(&mut self.done, done));
        ControlFlow::Continue(())
    }
}

const PLAN: &str = "plan.json";
const RUNS: &str = "runs";
