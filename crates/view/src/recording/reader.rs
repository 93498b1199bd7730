//! Reads a recording up to a given time, and rewinds it.

use std::fs::File;
use std::io::{self, BufReader, IsTerminal, Read};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use falcon_config::Names;

use super::{Error, Parser};
use crate::sample::{Run, Sample};

/// A thread does the reading, so that a pipe that has stalled cannot hold up a key or a signal.
#[derive(Debug)]
pub struct RecordingReader {
    path: PathBuf,
    run: Run,
    names: Names,
    items: Receiver<Result<Item, Error>>,
    /// Read, but not yet due.
    ahead: Option<Item>,
}

#[derive(Debug)]
enum Item {
    Sample(Box<Sample>),
    /// With a warning if the recording was cut off.
    End(Option<String>),
}

impl RecordingReader {
    /// Opens a file, or standard input for `-`. `names` override the recording's own.
    pub fn open(path: &Path, names: Names) -> Result<(Self, Run), Error> {
        let (items, run) = start(path)?;
        Ok((Self { path: path.to_owned(), run: run.clone(), names, items, ahead: None }, run))
    }

    /// The next sample, however long it takes to come.
    pub fn next_sample(&mut self) -> Result<Option<Sample>, Error> {
        self.next_until(u64::MAX, Duration::MAX)
    }

    /// The next sample, unless it is later than `time_ns` or does not come within `timeout`.
    pub fn next_until(&mut self, time_ns: u64, timeout: Duration) -> Result<Option<Sample>, Error> {
        if self.ahead.is_none() {
            self.ahead = match self.items.recv_timeout(timeout) {
                Ok(item) => Some(item?),
                Err(RecvTimeoutError::Timeout) => None,
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(Error("the recording cannot be read on".to_owned()));
                }
            };
        }
        let is_due = |item: &mut Item| matches!(item, Item::Sample(it) if it.time_ns <= time_ns);
        let Some(Item::Sample(mut sample)) = self.ahead.take_if(is_due) else { return Ok(None) };
        sample.label(&self.names);
        Ok(Some(*sample))
    }

    /// Whether the next sample is known, and so is not yet due.
    pub fn is_ahead(&self) -> bool {
        matches!(self.ahead, Some(Item::Sample(_)))
    }

    /// Whether the last sample has been given.
    pub fn has_ended(&self) -> bool {
        matches!(self.ahead, Some(Item::End(_)))
    }

    /// Goes back to the start and gives the run, unless the input is a pipe.
    pub fn rewind(&mut self) -> Result<Option<Run>, Error> {
        if is_standard(&self.path) || !self.path.is_file() {
            return Ok(None);
        }
        let (items, run) = start(&self.path)?;
        if run != self.run {
            let path = self.path.display();
            return Err(Error(format!("{path} has been replaced; replay it anew")));
        }
        self.items = items;
        self.ahead = None;
        Ok(Some(run))
    }

    /// Once it has ended: a warning if the recording was cut off.
    pub fn warning(&self) -> Option<&str> {
        let Some(Item::End(warning)) = &self.ahead else { return None };
        warning.as_deref()
    }
}

/// Whether a path stands for standard input or output.
pub fn is_standard(path: &Path) -> bool {
    path == Path::new("-")
}

fn start(path: &Path) -> Result<(Receiver<Result<Item, Error>>, Run), Error> {
    let unreadable = |error| Error(format!("{}: cannot be read: {error}", path.display()));
    let (input, name): (Box<dyn Read + Send>, _) = if is_standard(path) {
        if io::stdin().is_terminal() {
            return Err(Error("standard input is a terminal; name a recording".to_owned()));
        }
        (Box::new(io::stdin()), "standard input".to_owned())
    } else {
        let name = path.display().to_string();
        (Box::new(File::open(path).map_err(unreadable)?), name)
    };
    let (mut parser, run) = Parser::open(BufReader::new(input), &name)?;
    let (sender, items) = mpsc::sync_channel(READ_AHEAD);
    let read = move || {
        while let Some(next) = parser.next_sample().transpose() {
            let is_last = next.is_err();
            if sender.send(next.map(|sample| Item::Sample(sample.into()))).is_err() || is_last {
                return;
            }
        }
        let _ = sender.send(Ok(Item::End(parser.warning())));
    };
    thread::Builder::new().name("recording".to_owned()).spawn(read).map_err(unreadable)?;
    Ok((items, run))
}

/// In samples.
const READ_AHEAD: usize = 256;
