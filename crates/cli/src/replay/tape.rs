//! A recording that is read as far as a time, and can be wound back.

use std::fs::File;
use std::io::{self, BufRead, BufReader, IsTerminal};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use falcon_config::Names;
use falcon_view::recording::Reader;
use falcon_view::sample::{Run, Sample};

pub(super) struct Tape {
    path: PathBuf,
    run: Run,
    names: Names,
    reader: Reader<Box<dyn BufRead>>,
    /// Read, but not yet due.
    ahead: Option<Sample>,
}

impl Tape {
    /// `names` come before the recording's own.
    pub(super) fn open(path: &Path, names: Names) -> anyhow::Result<(Self, Run)> {
        let (reader, run) = reader(path)?;
        Ok((Self { path: path.to_owned(), run: run.clone(), names, reader, ahead: None }, run))
    }

    /// The next sample, unless it is later than `time_ns`.
    pub(super) fn next_until(&mut self, time_ns: u64) -> anyhow::Result<Option<Sample>> {
        self.has_ended()?;
        let mut sample = self.ahead.take_if(|sample| sample.time_ns <= time_ns);
        sample.iter_mut().for_each(|sample| sample.label(&self.names));
        Ok(sample)
    }

    pub(super) fn has_ended(&mut self) -> anyhow::Result<bool> {
        // What follows a line that was cut off is the rest of that line.
        if self.ahead.is_none() && !self.is_cut() {
            self.ahead = self.reader.next_sample()?;
        }
        Ok(self.ahead.is_none())
    }

    /// Goes back to the start and gives the run, unless the input is a pipe.
    pub(super) fn rewind(&mut self) -> anyhow::Result<Option<Run>> {
        if is_standard(&self.path) || !self.path.is_file() {
            return Ok(None);
        }
        let (reader, run) = reader(&self.path)?;
        ensure!(run == self.run, "{} has been replaced; replay it anew", self.path.display());
        (self.reader, self.ahead) = (reader, None);
        Ok(Some(run))
    }

    pub(super) fn is_cut(&self) -> bool {
        self.reader.warning().is_some()
    }

    pub(super) fn warn_if_cut(&self) {
        if let Some(warning) = self.reader.warning() {
            eprintln!("falcon: warning: {warning}");
        }
    }
}

/// Whether a path stands for standard input or output.
pub(super) fn is_standard(path: &Path) -> bool {
    path == Path::new("-")
}

fn reader(path: &Path) -> anyhow::Result<(Reader<Box<dyn BufRead>>, Run)> {
    if is_standard(path) {
        ensure!(!io::stdin().is_terminal(), "standard input is a terminal; name a recording");
        return Ok(Reader::open(Box::new(io::stdin().lock()) as _, "standard input")?);
    }
    let name = path.display().to_string();
    let file = File::open(path).with_context(|| format!("{name}: cannot be read"))?;
    Ok(Reader::open(Box::new(BufReader::new(file)) as _, &name)?)
}
