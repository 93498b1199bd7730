//! A recording that is read as far as a time, and can be wound back.

use std::fs::File;
use std::io::{self, BufReader, IsTerminal, Read};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use falcon_config::Names;
use falcon_view::recording::{Error, Reader};
use falcon_view::sample::{Run, Sample};

/// A thread does the reading, so that a pipe that has stalled cannot hold up a key or a signal.
pub(super) struct Tape {
    path: PathBuf,
    run: Run,
    names: Names,
    items: Receiver<Result<Item, Error>>,
    /// Read, but not yet due.
    ahead: Option<Item>,
}

enum Item {
    Sample(Box<Sample>),
    /// With a warning if the recording was cut off.
    End(Option<String>),
}

impl Tape {
    /// `names` come before the recording's own.
    pub(super) fn open(path: &Path, names: Names) -> anyhow::Result<(Self, Run)> {
        let (items, run) = start(path)?;
        Ok((Self { path: path.to_owned(), run: run.clone(), names, items, ahead: None }, run))
    }

    /// The next sample, however long it takes to come.
    pub(super) fn next(&mut self) -> anyhow::Result<Option<Sample>> {
        self.next_until(u64::MAX, Duration::MAX)
    }

    /// The next sample, unless it is later than `time_ns` or does not come within `patience`.
    pub(super) fn next_until(
        &mut self,
        time_ns: u64,
        patience: Duration,
    ) -> anyhow::Result<Option<Sample>> {
        if self.ahead.is_none() {
            self.ahead = match self.items.recv_timeout(patience) {
                Ok(item) => Some(item?),
                Err(RecvTimeoutError::Timeout) => None,
                Err(RecvTimeoutError::Disconnected) => bail!("the recording cannot be read on"),
            };
        }
        let is_due = |item: &mut Item| matches!(item, Item::Sample(it) if it.time_ns <= time_ns);
        let Some(Item::Sample(mut sample)) = self.ahead.take_if(is_due) else { return Ok(None) };
        sample.label(&self.names);
        Ok(Some(*sample))
    }

    /// Whether the next sample is known, and so is not yet due.
    pub(super) fn is_ahead(&self) -> bool {
        matches!(self.ahead, Some(Item::Sample(_)))
    }

    pub(super) fn has_ended(&self) -> bool {
        matches!(self.ahead, Some(Item::End(_)))
    }

    pub(super) fn is_cut(&self) -> bool {
        matches!(self.ahead, Some(Item::End(Some(_))))
    }

    /// Goes back to the start and gives the run, unless the input is a pipe.
    pub(super) fn rewind(&mut self) -> anyhow::Result<Option<Run>> {
        if is_standard(&self.path) || !self.path.is_file() {
            return Ok(None);
        }
        let (items, run) = start(&self.path)?;
        ensure!(run == self.run, "{} has been replaced; replay it anew", self.path.display());
        (self.items, self.ahead) = (items, None);
        Ok(Some(run))
    }

    pub(super) fn warn_if_cut(&self) {
        if let Some(Item::End(Some(warning))) = &self.ahead {
            eprintln!("falcon: warning: {warning}");
        }
    }
}

/// Whether a path stands for standard input or output.
pub(super) fn is_standard(path: &Path) -> bool {
    path == Path::new("-")
}

fn start(path: &Path) -> anyhow::Result<(Receiver<Result<Item, Error>>, Run)> {
    let (input, name): (Box<dyn Read + Send>, _) = if is_standard(path) {
        ensure!(!io::stdin().is_terminal(), "standard input is a terminal; name a recording");
        (Box::new(io::stdin()), "standard input".to_owned())
    } else {
        let name = path.display().to_string();
        (Box::new(File::open(path).with_context(|| format!("{name}: cannot be read"))?), name)
    };
    let (mut reader, run) = Reader::open(BufReader::new(input), &name)?;
    let (sender, items) = mpsc::sync_channel(READ_AHEAD);
    thread::Builder::new().name("tape".to_owned()).spawn(move || {
        loop {
            let item = reader.next_sample().map(|sample| {
                sample.map_or_else(|| Item::End(reader.warning()), |it| Item::Sample(it.into()))
            });
            let is_last = !matches!(item, Ok(Item::Sample(_)));
            if sender.send(item).is_err() || is_last {
                break;
            }
        }
    })?;
    Ok((items, run))
}

/// In samples.
const READ_AHEAD: usize = 256;
