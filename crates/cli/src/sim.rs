//! `falcon sim`.

mod pictures;
mod progress;
mod run;
mod sweep;

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use falcon_config::File;
use falcon_output::Outputs;
use falcon_sim::report::{self, MAX_RUNS, Run};
use falcon_sim::{BUILT_IN, Input, Results, Scenario, Schemes};

use self::pictures::Pictures;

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
                Ok(write!(io::stdout(), "{}", Input::built_in(&name)?.file.text())?)
            }
        }
    }
}

fn report(paths: &[PathBuf], pictures: &Pictures) -> anyhow::Result<()> {
    let count = paths.len();
    ensure!(count <= MAX_RUNS, "a report compares at most {MAX_RUNS} runs, not {count}");
    let read = |path: &PathBuf| {
        Results::read(path).map(|results| (path.with_extension("").display().to_string(), results))
    };
    let runs = Run::labelled(paths.iter().map(read).collect::<Result<_, _>>()?);
    let mut outputs = Outputs::default();
    outputs.protect(paths);
    falcon_output::commit(pictures.check(outputs)?.write(&report::page(&runs))?)?;
    Ok(print_tables(&runs)?)
}

fn print_tables(runs: &[Run]) -> io::Result<()> {
    let tables = [
        report::overview(runs),
        report::collectives(runs),
        report::by_size(runs),
        report::staleness(runs),
    ];
    let texts: Vec<_> =
        tables.iter().filter(|table| !table.is_empty()).map(ToString::to_string).collect();
    write!(io::stdout(), "{}", texts.join("\n"))
}

fn key_and_value(text: &str) -> anyhow::Result<(String, String)> {
    let (key, value) =
        text.split_once('=').context("write KEY=VALUE, such as transport.cc=dcqcn")?;
    Ok((key.trim().to_owned(), value.trim().to_owned()))
}
