//! `falcon sim`.

mod progress;
mod run;
mod slurm;
mod sweep;

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use falcon_config::{File, closest};
use falcon_report::Page;
use falcon_report::simulation::{self, MAX_RUNS, Run};
use falcon_sim::output::{self, write_whole};
use falcon_sim::{BUILT_IN, Results, Scenario, Schemes};

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    /// Run a scenario, or the files of the HPCC simulator or of htsim
    Run(Box<run::Arguments>),
    /// Run a scenario over many settings and seeds, on all cores or under Slurm
    Sweep(sweep::Arguments),
    /// Do a part of a sweep that was started elsewhere
    Work(sweep::Work),
    /// Summarize a sweep whose runs are all done
    Merge {
        /// The sweep's directory
        directory: PathBuf,
    },
    /// Show or compare results that `run --json` or a sweep has stored
    Report {
        /// Up to 10 files
        #[arg(required = true, value_name = "RESULTS.json")]
        results: Vec<PathBuf>,
        #[command(flatten)]
        pictures: Pictures,
    },
    /// List the built-in scenarios
    List,
    /// Print a built-in scenario, as a start for one of your own
    Example {
        /// One that `list` shows
        #[arg(default_value = BUILT_IN[0].0)]
        name: String,
    },
}

#[derive(Debug, clap::Args)]
pub(crate) struct Pictures {
    /// Write a report that needs no other file
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Write each of the report's charts
    #[arg(long, value_name = "DIRECTORY")]
    svg: Option<PathBuf>,
}

impl Command {
    pub(crate) fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Run(arguments) => run::run(&arguments),
            Self::Sweep(arguments) => sweep::sweep(&arguments),
            Self::Work(arguments) => sweep::work(&arguments),
            Self::Merge { directory } => sweep::merge(&directory),
            Self::Report { results, pictures } => report(&results, &pictures),
            Self::List => BUILT_IN.iter().try_for_each(|&(name, text)| {
                let scenario =
                    Scenario::parse(&File::new(name, text), Path::new(""), &Schemes::default())?;
                Ok(writeln!(io::stdout(), "{name:<14}{}", scenario.description())?)
            }),
            Self::Example { name } => {
                Ok(write!(io::stdout(), "{}", built_in(&name, "built-in scenario")?.text())?)
            }
        }
    }
}

impl Pictures {
    fn write(&self, page: &Page) -> Result<(), output::Error> {
        if let Some(path) = &self.html {
            write_whole(path, &page.html())?;
        }
        let Some(directory) = &self.svg else { return Ok(()) };
        std::fs::create_dir_all(directory).map_err(|cause| output::Error::new(directory, cause))?;
        (page.charts().iter()).try_for_each(|chart| {
            write_whole(&directory.join(chart.file_stem() + ".svg"), &chart.svg())
        })
    }
}

fn report(paths: &[PathBuf], pictures: &Pictures) -> anyhow::Result<()> {
    ensure!(
        paths.len() <= MAX_RUNS,
        "a report compares at most {MAX_RUNS} runs, not {}",
        paths.len()
    );
    let read = |path: &PathBuf| {
        Results::read(path).map(|results| (path.with_extension("").display().to_string(), results))
    };
    let runs = Run::labelled(paths.iter().map(read).collect::<Result<_, _>>()?);
    pictures.write(&simulation::page(&runs))?;
    Ok(print_tables(&runs)?)
}

fn print_tables(runs: &[Run]) -> io::Result<()> {
    let tables =
        [simulation::overview(runs), simulation::by_size(runs), simulation::staleness(runs)];
    let texts: Vec<_> =
        tables.iter().filter(|table| !table.is_empty()).map(ToString::to_string).collect();
    write!(io::stdout(), "{}", texts.join("\n"))
}

/// A scenario's file or a built-in one, and the directory of the files that it names.
fn open(scenario: &Path) -> anyhow::Result<(File, PathBuf)> {
    let is_bare = scenario.extension().is_none() && scenario.components().count() == 1;
    if is_bare && !scenario.is_file() {
        return Ok((
            built_in(&scenario.to_string_lossy(), "file or built-in scenario")?,
            PathBuf::new(),
        ));
    }
    Ok((File::read(scenario)?, scenario.parent().unwrap_or(scenario).to_owned()))
}

fn built_in(name: &str, what: &str) -> anyhow::Result<File> {
    match (
        BUILT_IN.iter().find(|known| known.0 == name),
        closest(name, BUILT_IN.iter().map(|known| known.0)),
    ) {
        (Some((name, text)), _) => Ok(File::new(*name, text)),
        (None, Some(fix)) => bail!("there is no {what} `{name}`; did you mean `{fix}`?"),
        (None, None) => {
            bail!("there is no {what} `{name}`; `falcon sim list` names those built in")
        }
    }
}

fn key_and_value(text: &str) -> anyhow::Result<(String, String)> {
    let (key, value) =
        text.split_once('=').context("write KEY=VALUE, such as transport.cc=dcqcn")?;
    Ok((key.trim().to_owned(), value.trim().to_owned()))
}
