//! `falcon replay` and `falcon report`

mod player;

use std::io::{self, Write};
use std::path::PathBuf;

use falcon_config::Names;
use falcon_output::Outputs;
use falcon_report::Page;
use falcon_view::recording::{RecordingReader, is_standard};
use falcon_view::screen::Playback;
use falcon_view::{Keep, Session};

use crate::view::{self, Printer};

#[derive(Debug, clap::Args)]
pub(crate) struct Replay {
    /// A file of `falcon trace --record`, or `-` for standard input
    #[arg(value_name = "RECORDING")]
    recording: PathBuf,

    /// Recorded seconds for each real one on a terminal, 0.0625 to 1024
    #[arg(long, default_value = "1", value_name = "FACTOR", value_parser = speed)]
    speed: f64,

    #[command(flatten)]
    view: view::Arguments,
}

#[derive(Debug, clap::Args)]
pub(crate) struct Report {
    /// A file of `falcon trace --record`, or `-` for standard input
    #[arg(value_name = "RECORDING")]
    recording: PathBuf,

    /// The page to write, or `-` for standard output [default: the recording's name with .html]
    #[arg(long, short = 'o', visible_alias = "output", value_name = "FILE")]
    html: Option<PathBuf>,

    /// The names of the domain's nodes and interfaces [default: the recording's]
    #[arg(long, value_name = "FILE")]
    names: Option<PathBuf>,
}

impl Replay {
    pub(crate) fn run(&self) -> anyhow::Result<()> {
        let (mut reader, run) = RecordingReader::open(&self.recording, self.view.names(false)?)?;
        let mut session = Session::new(run, Keep::Recent);
        let mut printer = Printer::default();
        if self.view.is_live() {
            player::play(&mut reader, &mut session, self.speed)?;
        } else {
            while let Some(sample) = reader.next_sample()? {
                if self.view.report.is_none() {
                    printer.print_if_due(&session)?;
                }
                session.add(sample);
            }
        }
        match self.view.report {
            Some(format) => format.print(&session)?,
            None => printer.print_last(&session)?,
        }
        warn_if_cut(&reader);
        Ok(())
    }
}

impl Report {
    pub(crate) fn run(&self) -> anyhow::Result<()> {
        let names = self.names.as_deref().map(|path| Names::find(Some(path))).transpose()?;
        let (mut reader, run) = RecordingReader::open(&self.recording, names.unwrap_or_default())?;
        let beside = || match is_standard(&self.recording) {
            true => self.recording.clone(),
            false => self.recording.with_extension("html"),
        };
        let path = self.html.clone().unwrap_or_else(beside);
        let mut outputs = Outputs::default();
        outputs.protect([&self.recording].into_iter().chain(&self.names));
        let page = (!is_standard(&path)).then(|| outputs.check(&path, Page::KIND)).transpose()?;
        let mut session = Session::new(run, Keep::Whole);
        while let Some(sample) = reader.next_sample()? {
            session.add(sample);
        }
        let html = falcon_view::report::page(&session, reader.warning().is_some()).html();
        if let Some(page) = page {
            page.write(html)?.commit()?;
            eprintln!("Wrote {}.", path.display());
        } else {
            io::stdout().write_all(html.as_bytes())?;
        }
        warn_if_cut(&reader);
        Ok(())
    }
}

fn warn_if_cut(reader: &RecordingReader) {
    if let Some(warning) = reader.warning() {
        eprintln!("falcon: warning: {warning}");
    }
}

fn speed(text: &str) -> Result<f64, String> {
    let (slowest, fastest) = Playback::SPEEDS;
    (text.trim().trim_end_matches('x').parse().ok())
        .filter(|speed| (slowest..=fastest).contains(speed))
        .ok_or_else(|| format!("write a factor from {slowest} to {fastest}, such as 4"))
}
