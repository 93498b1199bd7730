//! Explains the IOAM, SRH, FALCON and flow-control packets of a capture, as `docs/captures.md` describes.

#![forbid(unsafe_code)]

mod container;
mod error;
mod input;
mod link;
mod packet;
mod text;

use std::io::{self, Read, Write};

use falcon_wire::{Block, Keys, Namespace};

use self::container::{Container, Frame, Step};
pub use self::error::Error;
use self::input::Input;
use self::packet::{Kind, Packet};

/// The version of the JSON lines.
pub const JSON_VERSION: u32 = 1;

/// What to show, and what is known of the domain.
#[derive(Debug, Clone, smart_default::SmartDefault)]
#[non_exhaustive]
pub struct Options {
    /// A line of JSON for each packet, in place of text.
    pub is_json: bool,
    /// Whether packets without any of our headers are shown too.
    pub shows_all: bool,
    /// Where a malformed option still counts as Falcon's. A well-formed one does in any namespace.
    #[default(Namespace::DEFAULT)]
    pub namespace: Namespace,
    /// The addresses that are read as SIDs.
    #[default(Block::DEFAULT)]
    pub block: Block,
    /// With these, seals are verified.
    pub keys: Keys,
}

/// How many packets of each sort a capture had.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counts {
    /// All of them.
    pub packets: u64,
    /// Those with one of our headers.
    pub explained: u64,
    /// Those of the explained that contradict themselves.
    pub malformed: u64,
    /// Those whose headers the capture did not keep whole.
    pub snapped: u64,
    /// Those from an interface whose link type is not known.
    pub unknown_link: u64,
}

/// Reads `capture` to its end. What has been read is written and flushed before more is awaited, and
/// before any error is given.
pub fn decode(capture: impl Read, output: impl Write, options: &Options) -> Result<Counts, Error> {
    let mut printer = Printer { output, options, text: Vec::new(), counts: Counts::default() };
    let outcome = printer.print_all(capture);
    printer.flush().map_err(Error::Write)?;
    outcome.map(|()| printer.counts)
}

struct Printer<'a, W> {
    output: W,
    options: &'a Options,
    text: Vec<u8>,
    counts: Counts,
}

impl<W: Write> Printer<'_, W> {
    fn print_all(&mut self, capture: impl Read) -> Result<(), Error> {
        let mut input = Input::open(capture)?;
        let mut container = Container::default();
        loop {
            let packets = self.counts.packets;
            match container.step(input.bytes()).map_err(|error| error.after(packets))? {
                Step::Took(len, frame) => {
                    frame.map_or(Ok(()), |frame| self.print(&frame)).map_err(Error::Write)?;
                    input.consume(len);
                }
                Step::Needs(len) => {
                    self.flush().map_err(Error::Write)?;
                    if !input.read_more(len).map_err(|cause| Error::of_reading(cause, packets))? {
                        let is_whole =
                            input.bytes().is_empty() && !matches!(container, Container::Unknown);
                        return if is_whole { Ok(()) } else { Err(Error::CutOff { packets }) };
                    }
                }
            }
        }
    }

    fn print(&mut self, frame: &Frame<'_>) -> io::Result<()> {
        self.counts.packets += 1;
        let packet = Packet::read(self.counts.packets, frame, self.options);
        let is_ours = packet.kind != Kind::Other;
        self.counts.explained += u64::from(is_ours);
        self.counts.malformed += u64::from(is_ours && !packet.faults.problems.is_empty());
        self.counts.snapped += u64::from(packet.faults.snapped_in.is_some());
        self.counts.unknown_link += u64::from(frame.interface.link.is_none());
        if !is_ours && !self.options.shows_all {
            return Ok(());
        }
        if self.options.is_json {
            serde_json::to_writer(&mut self.text, &packet)?;
            self.text.push(b'\n');
        } else {
            text::write(&mut self.text, &packet);
        }
        if self.text.len() >= FLUSH_BYTES { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> io::Result<()> {
        let written = self.output.write_all(&self.text).and_then(|()| self.output.flush());
        self.text.clear();
        written
    }
}

/// What a pipe holds.
const FLUSH_BYTES: usize = 1 << 16;
