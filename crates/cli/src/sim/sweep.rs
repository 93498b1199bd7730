//! `falcon sim sweep`, and the `work` and `merge` that spread one over machines.

use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use falcon_output::Outputs;
use falcon_sim::report;
use falcon_sim::sweep::{Axis, Plan, Sweep, slurm};
use falcon_sim::{BUILT_IN, Input, Schemes};

use super::{Pictures, key_and_value, pictures, progress};

#[derive(Debug, clap::Args)]
pub(crate) struct Arguments {
    /// A TOML file, or a name that `falcon sim list` shows
    #[arg(default_value = BUILT_IN[0].0)]
    scenario: PathBuf,
    /// Where the results go. The same command resumes there
    #[arg(long, value_name = "DIRECTORY")]
    out: PathBuf,
    /// Values for a key, beside those of the scenario's [sweep] table
    #[arg(long, visible_alias = "set", value_name = "KEY=A,B", value_parser = key_and_value)]
    vary: Vec<(String, String)>,
    /// Seeds for each combination [default: the scenario's, or 5]
    #[arg(long, value_name = "N")]
    seeds: Option<u64>,
    /// Runs at a time [default: all cores]
    #[arg(long, value_name = "N", conflicts_with = "slurm")]
    jobs: Option<NonZeroUsize>,
    /// Submit a Slurm job array, and a job that merges its results
    #[arg(long)]
    slurm: bool,
    /// The most tasks in that array
    #[arg(long, value_name = "N", default_value = "1000", requires = "slurm")]
    tasks: NonZeroUsize,
    /// Further arguments for sbatch, such as --partition=long
    #[arg(last = true, requires = "slurm")]
    sbatch: Vec<String>,
}

#[derive(Debug, clap::Args)]
pub(crate) struct Work {
    /// The sweep's directory
    directory: PathBuf,
    /// Do every Nth run, starting with the Ith, from 1
    #[arg(long, value_name = "I/N", default_value = "1/1", value_parser = part)]
    part: (usize, usize),
    /// Runs at a time [default: all cores]
    #[arg(long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
}

pub(super) fn sweep(arguments: &Arguments) -> anyhow::Result<()> {
    let Input { file, directory, .. } = Input::open(&arguments.scenario)?;
    let mut plan = Plan::new(&file, &directory)?;
    for (key, values) in &arguments.vary {
        plan.vary(Axis { key: key.clone(), values: split_values(values) });
    }
    plan.seeds = arguments.seeds.unwrap_or(plan.seeds);
    use_threads(arguments.jobs)?;
    let sweep = Sweep::start(plan, &arguments.out, Schemes::default())?;
    check_pictures(&arguments.out)?;
    for (key, why) in sweep.plan().unused_keys() {
        eprintln!("`{key}` has no effect at any point: {why}.");
    }
    let runs = sweep.plan().runs();
    let missing = sweep.missing(0..runs);
    eprintln!("{runs} runs, of which {} are done already.", runs - missing.len());
    if arguments.slurm && !missing.is_empty() {
        let tasks = runs.min(arguments.tasks.get());
        let falcon = std::env::current_exe()?;
        let slurm::Jobs { array, tasks, merge, directory, .. } =
            slurm::submit(&falcon, &arguments.out, &missing, tasks, &arguments.sbatch)?;
        return Ok(writeln!(
            io::stdout(),
            "Submitted job {array} of {tasks} tasks, and job {merge} to merge them into {}.",
            directory.display()
        )?);
    }
    do_runs(&sweep, &missing)?;
    summarize(&sweep, &arguments.out)
}

pub(super) fn work(arguments: &Work) -> anyhow::Result<()> {
    use_threads(arguments.jobs)?;
    let sweep = Sweep::open(&arguments.directory, Schemes::default())?;
    let (nth, parts) = arguments.part;
    do_runs(&sweep, &sweep.missing((nth - 1..sweep.plan().runs()).step_by(parts)))
}

pub(super) fn merge(directory: &Path) -> anyhow::Result<()> {
    summarize(&Sweep::open(directory, Schemes::default())?, directory)
}

fn do_runs(sweep: &Sweep, runs: &[usize]) -> anyhow::Result<()> {
    let bar = progress::bar(runs.len());
    Ok(sweep.run(runs, &|done| bar.inc(progress::steps(done)))?)
}

fn summarize(sweep: &Sweep, directory: &Path) -> anyhow::Result<()> {
    let summary = sweep.merge()?;
    let page = report::sweep_page(sweep, &summary)?;
    falcon_output::commit(check_pictures(directory)?.write(&page)?)?;
    write!(io::stdout(), "{}", report::estimates(&summary))?;
    let seeds = match summary.seeds {
        1 => "One seed".to_owned(),
        seeds => format!("Means of {seeds} seeds, with 95% intervals"),
    };
    eprintln!("{seeds}. See summary.csv and report.html in {}.", directory.display());
    Ok(())
}

fn check_pictures(directory: &Path) -> Result<pictures::Checked, falcon_output::Error> {
    let pictures =
        Pictures { html: Some(directory.join("report.html")), svg: Some(directory.join("charts")) };
    pictures.check(Outputs::default())
}

fn use_threads(jobs: Option<NonZeroUsize>) -> anyhow::Result<()> {
    let threads = jobs.map_or(0, NonZeroUsize::get);
    ensure!(threads <= 4096, "--jobs may be 4096 at most");
    rayon::ThreadPoolBuilder::new()
        .num_threads(threads)
        .build_global()
        .context("cannot start the threads")
}

/// Splits at the commas that are outside quotes and brackets.
fn split_values(text: &str) -> Vec<String> {
    let mut depth = 0;
    let mut quote = None;
    let is_separator = |c: char| {
        match (quote, c) {
            (Some(opening), _) if c == opening => quote = None,
            (None, '"' | '\'') => quote = Some(c),
            (None, '[' | '{') => depth += 1,
            (None, ']' | '}') => depth -= 1,
            _ => {}
        }
        c == ',' && depth == 0 && quote.is_none()
    };
    text.split(is_separator).map(|value| value.trim().to_owned()).collect()
}

fn part(text: &str) -> anyhow::Result<(usize, usize)> {
    let numbers =
        text.split_once('/').and_then(|(nth, parts)| nth.parse().ok().zip(parts.parse().ok()));
    numbers
        .filter(|&(nth, parts)| (1..=parts).contains(&nth))
        .context("write I/N with I from 1 to N, such as 2/8")
}
