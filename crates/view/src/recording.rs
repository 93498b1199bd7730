//! The file of `falcon trace --record`: a line of JSON for the run, then one for each probe.

mod reader;

pub use reader::{RecordingReader, is_standard};

use std::io::{self, BufRead, Read, Write};

use encoding_rs::{Encoding, UTF_8};
use serde::{Deserialize, Serialize};

use crate::Name;
use crate::sample::{Run, Sample};

/// Rises only if a field changes its meaning or goes; new ones may appear at any time.
pub const VERSION: u32 = 1;

/// Writes a recording.
#[derive(Debug)]
pub struct Writer<W>(W);

/// Parses a recording, one line at a time.
#[derive(Debug)]
pub struct Parser<R> {
    input: R,
    name: Name,
    line: Vec<u8>,
    number: u64,
    targets: usize,
    is_cut: bool,
}

/// What is wrong with a recording, as `name:line: message`.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

#[derive(Serialize)]
struct Header<'a> {
    format: &'static str,
    version: u32,
    #[serde(flatten)]
    run: &'a Run,
}

impl<W: Write> Writer<W> {
    /// Begins a recording of `run`.
    pub fn new(output: W, run: &Run) -> io::Result<Self> {
        let mut writer = Self(output);
        writer.line(&Header { format: FORMAT, version: VERSION, run })?;
        writer.flush().map(|()| writer)
    }

    /// Appends one probe.
    pub fn add(&mut self, sample: &Sample) -> io::Result<()> {
        self.line(sample)
    }

    /// Hands on all that has been added.
    pub fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }

    fn line(&mut self, value: &impl Serialize) -> io::Result<()> {
        serde_json::to_writer(&mut self.0, value)?;
        self.0.write_all(b"\n")
    }
}

impl<R: BufRead> Parser<R> {
    /// Reads the first line. Errors call the input `name`.
    pub fn open(input: R, name: &str) -> Result<(Self, Run), Error> {
        let name = name.into();
        let mut parser = Self { input, name, line: vec![], number: 0, targets: 0, is_cut: false };
        let run = parser.run()?;
        parser.targets = run.targets.len();
        Ok((parser, run))
    }

    /// The next probe, or `None` after the last whole one.
    pub fn next_sample(&mut self) -> Result<Option<Sample>, Error> {
        if !self.next_line()? {
            return Ok(None);
        }
        let fault = match serde_json::from_slice(self.line.trim_ascii()) {
            Ok(sample) => match self.fault_of(&sample) {
                None => return Ok(Some(sample)),
                Some(fault) => fault.to_owned(),
            },
            Err(error) if self.is_last_and_unfinished(&error) => {
                self.is_cut = true;
                return Ok(None);
            }
            Err(error) => reason(&error),
        };
        let advice = format!("`head -n {}` keeps those before it", self.number - 1);
        Err(self.error(&format!("this is no sample ({fault}); {advice}")))
    }

    /// Once the end is reached: a sentence to warn with, if the last line was not whole.
    pub fn warning(&self) -> Option<String> {
        let message = "the recording was cut off here; all samples before are shown";
        self.is_cut.then(|| self.error(message).0)
    }

    fn run(&mut self) -> Result<Run, Error> {
        if !self.next_line()? {
            return Err(Error(format!("{}: is empty; {MAKE_ONE}", self.name)));
        }
        let line = match Encoding::for_bom(&self.line) {
            Some((encoding, len)) if encoding == UTF_8 => self.line[len..].trim_ascii(),
            Some(_) => return Err(self.error("this is UTF-16; save it as UTF-8")),
            None => self.line.trim_ascii(),
        };
        parse_header(line).map_err(|complaint| self.error(&complaint))
    }

    /// Reads on to a line that is not blank, and says whether there was one.
    fn next_line(&mut self) -> Result<bool, Error> {
        loop {
            self.line.clear();
            let read = (&mut self.input).take(MAX_LINE + 1).read_until(b'\n', &mut self.line);
            if read.map_err(|error| Error(format!("{}: cannot be read: {error}", self.name)))? == 0
            {
                return Ok(false);
            }
            self.number += 1;
            if self.line.len() as u64 > MAX_LINE {
                return Err(self.error("this line is longer than a recording's limit of 1 MiB"));
            }
            if !self.line.trim_ascii().is_empty() {
                return Ok(true);
            }
        }
    }

    /// An editor may have ended the line that the writer could not.
    fn is_last_and_unfinished(&mut self, error: &serde_json::Error) -> bool {
        !self.line.ends_with(b"\n")
            || error.is_eof()
                && self.input.fill_buf().is_ok_and(|rest| rest.trim_ascii().is_empty())
    }

    fn fault_of(&self, sample: &Sample) -> Option<&'static str> {
        if sample.target >= self.targets {
            return Some("its target is not in the first line");
        }
        if sample.time_ns > MAX_RUN_NS {
            return Some("its time is beyond ten years");
        }
        let reply = sample.reply.as_ref()?;
        let distances = reply.hops.iter().map(|hop| u16::from(hop.distance));
        let positions = [0].into_iter().chain(distances).chain([u16::from(reply.routers) + 1]);
        (!positions.is_sorted_by(|near, far| near < far)).then_some("its hops are no path")
    }

    fn error(&self, message: &str) -> Error {
        Error(format!("{}:{}: {message}", self.name, self.number))
    }
}

fn parse_header(line: &[u8]) -> Result<Run, String> {
    #[derive(Deserialize)]
    struct Versioned {
        format: String,
        version: u64,
    }
    // The version comes first, since a later format fails in ways that would mislead.
    let version = match serde_json::from_slice::<Versioned>(line) {
        Ok(found) if found.format == FORMAT => Ok(found.version),
        Err(error) if error.is_eof() => Err("the recording ends before its first sample".into()),
        _ if line.starts_with(&GZIP) => Err("this is compressed; unpack it with gunzip".into()),
        _ => Err(format!("this is not a recording; {MAKE_ONE}")),
    }?;
    if version != u64::from(VERSION) {
        return Err(format!(
            "this is format version {version}, but this release reads version {VERSION}"
        ));
    }
    match serde_json::from_slice::<Run>(line) {
        Ok(run) if !(1..=Run::MAX_TARGETS).contains(&run.targets.len()) => {
            Err(format!("a recording has 1 to {} targets", Run::MAX_TARGETS))
        }
        Ok(run) if !(1..=MAX_INTERVAL_NS).contains(&run.interval_ns) => {
            Err("a recording's interval is 1 ns to 1 h".to_owned())
        }
        parsed => parsed.map_err(|error| format!("this line is damaged ({})", reason(&error))),
    }
}

/// The parser may quote the file, and counts lines of its own.
fn reason(error: &serde_json::Error) -> String {
    Name::from(error.to_string().replace(" at line 1 column ", " at column ")).to_string()
}

const FORMAT: &str = "falcon-trace";
const GZIP: [u8; 2] = [0x1f, 0x8b];
const MAKE_ONE: &str = "make one with `falcon trace --record FILE`";
const MAX_LINE: u64 = 1 << 20;
const MAX_INTERVAL_NS: u64 = 3600 * 1_000_000_000;
const MAX_RUN_NS: u64 = 10 * 366 * 24 * MAX_INTERVAL_NS;
