//! `falcon decode`

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use anyhow::{anyhow, ensure};
use falcon_capture::{Counts, Error, Options};
use falcon_wire::{Block, Namespace};

use crate::values::Typed;

#[derive(Debug, clap::Args)]
pub(crate) struct Arguments {
    /// A pcap or pcapng file, which may be gzipped; - is standard input
    #[arg(default_value = "-")]
    capture: PathBuf,

    /// Print one line of JSON for each packet
    #[arg(long)]
    json: bool,

    /// List the packets without any of those headers too
    #[arg(long)]
    all: bool,

    /// Verify seals with the keys in this file
    #[arg(long, value_name = "FILE")]
    keys: Option<PathBuf>,

    /// The domain's SID block
    #[arg(long, default_value = "5f00::/32", value_name = "PREFIX")]
    block: Typed<Block>,

    /// The IOAM namespace in which malformed packets are Falcon's too
    #[arg(long, default_value = "0x7A1C", value_name = "ID")]
    namespace: Typed<Namespace>,
}

pub(crate) fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let mut options = Options::default();
    options.is_json = arguments.json;
    options.shows_all = arguments.all;
    options.block = arguments.block.0;
    options.namespace = arguments.namespace.0;
    options.keys = crate::daemon::read_keys(arguments.keys.as_deref())?;

    // The decoder has a buffer of its own, and that of `Stdout` would split each write in two.
    let output = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    let (name, outcome) = if arguments.capture == Path::new("-") {
        ensure!(
            !io::stdin().is_terminal(),
            "name a capture, or pipe one in: tcpdump -U -w - | falcon decode"
        );
        ("standard input".into(), falcon_capture::decode(io::stdin(), output, &options))
    } else {
        let file = File::open(&arguments.capture).map_err(Error::Read);
        let outcome = file.and_then(|file| falcon_capture::decode(file, output, &options));
        (arguments.capture.to_string_lossy(), outcome)
    };
    match outcome {
        Ok(counts) if arguments.json && counts.snapped + counts.unknown_link == 0 => {}
        Ok(counts) => eprintln!("{}", summary(&counts)),
        Err(Error::Write(cause)) => {
            return Err(anyhow::Error::new(cause).context("cannot write the output"));
        }
        Err(error) => return Err(anyhow!("{name}: {error}")),
    }
    Ok(())
}

fn summary(counts: &Counts) -> String {
    let Counts { packets, explained, .. } = counts;
    let notes = [
        (counts.malformed, "Malformed", ""),
        (counts.snapped, "Snapped within their headers", "; capture with `-s 0`"),
        (counts.unknown_link, "Of an unknown link type, and skipped", ""),
    ];
    let notes = notes.iter().filter(|(count, ..)| *count > 0);
    notes.fold(
        format!("Packets with IOAM, an SRH, FALCON or flow control: {explained} of {packets}."),
        |text, (count, what, fix)| format!("{text} {what}: {count}{fix}."),
    )
}
