//! The file of `--record`.

use std::io::{self, BufWriter};
use std::path::Path;

use anyhow::anyhow;
use falcon_output::{Output, Outputs};
use falcon_view::recording::Writer;
use falcon_view::sample::{Run, Sample};

pub(super) struct Recorder<'a> {
    path: &'a Path,
    writer: Writer<BufWriter<Output>>,
}

impl<'a> Recorder<'a> {
    pub(super) fn create(path: &'a Path, run: &Run) -> anyhow::Result<Self> {
        let failed = |error| failure(path, &error);
        let file = Outputs::default().check_recording(path)?.open()?;
        Ok(Self { path, writer: Writer::new(BufWriter::new(file), run).map_err(failed)? })
    }

    pub(super) fn add(&mut self, sample: &Sample) -> anyhow::Result<()> {
        self.writer.add(sample).map_err(|error| failure(self.path, &error))
    }

    pub(super) fn flush(&mut self) -> anyhow::Result<()> {
        self.writer.flush().map_err(|error| failure(self.path, &error))
    }

    /// Removes a recording of nothing, which would block the next attempt.
    pub(super) fn discard(self) {
        if self.path.symlink_metadata().is_ok_and(|found| found.is_file()) {
            let _ = std::fs::remove_file(self.path);
        }
    }
}

/// Keeps only the message, because `main` treats a broken-pipe error as a normal exit.
fn failure(path: &Path, error: &io::Error) -> anyhow::Error {
    anyhow!("cannot write {}: {error}", path.display())
}
