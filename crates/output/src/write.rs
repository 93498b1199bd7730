//! An output from its check to its commit. Dropping it at any stage leaves the earlier file.

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;

use atomic_write_file::AtomicWriteFile;

use crate::Error;

/// A path that has been checked. It is not open yet, since opening a FIFO waits for its reader.
#[derive(Debug)]
pub struct Destination {
    pub(crate) path: PathBuf,
    pub(crate) target: Target,
}

#[derive(Debug)]
pub(crate) enum Target {
    Replace(PathBuf),
    Append,
    Standard(File),
}

/// An output that is being written. It has no buffer.
#[derive(Debug)]
pub struct Output {
    path: PathBuf,
    sink: Sink,
}

#[derive(Debug)]
enum Sink {
    Draft(AtomicWriteFile),
    Stream(File),
}

/// An output that is whole and on the disk.
#[derive(Debug)]
#[must_use = "the file is discarded unless it is committed"]
pub struct Finished {
    path: PathBuf,
    draft: Option<AtomicWriteFile>,
}

impl Destination {
    /// Starts to write.
    pub fn open(self) -> Result<Output, Error> {
        let Self { path, target } = self;
        let sink = match target {
            Target::Replace(file) => AtomicWriteFile::open(file).map(Sink::Draft),
            Target::Append => {
                File::options().append(true).create(true).open(&path).map(Sink::Stream)
            }
            Target::Standard(file) => Ok(Sink::Stream(file)),
        };
        Ok(Output { sink: sink.map_err(|cause| Error::new(&path, cause))?, path })
    }

    /// Writes all of it at once.
    pub fn write(self, bytes: impl AsRef<[u8]>) -> Result<Finished, Error> {
        let mut output = self.open()?;
        output.write_all(bytes.as_ref()).map_err(|cause| Error::new(&output.path, cause))?;
        output.finish()
    }
}

impl Output {
    /// Closes a stream. For a file it finds a full disk, which some file systems report only now.
    pub fn finish(self) -> Result<Finished, Error> {
        let Self { path, sink } = self;
        let Sink::Draft(draft) = sink else { return Ok(Finished { path, draft: None }) };
        draft.sync_all().map_err(|cause| Error::new(&path, cause))?;
        Ok(Finished { path, draft: Some(draft) })
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match &mut self.sink {
            Sink::Draft(draft) => draft.write(bytes),
            Sink::Stream(file) => file.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Finished {
    /// Gives the file its name. It has the mode and the owner of the one that it replaces.
    pub fn commit(self) -> Result<(), Error> {
        let committed = self.draft.map_or(Ok(()), AtomicWriteFile::commit);
        committed.map_err(|cause| Error::new(&self.path, cause))
    }
}
