//! How every command writes a file.
//!
//! [`Outputs::check`] refuses a path that is an input, another output, or a file of another kind.
//! A file is then written without a name, and replaces an earlier result only when it is
//! whole. Pipes, terminals and recordings are written as the data comes.

#![forbid(unsafe_code)]

mod check;
#[cfg_attr(unix, path = "system/unix.rs")]
#[cfg_attr(not(unix), path = "system/other.rs")]
mod system;
mod write;

use std::io;
use std::path::{Path, PathBuf};

pub use check::{Kind, Outputs};
pub use write::{Destination, Finished, Output};

/// A file that could not be written.
#[derive(Debug, thiserror::Error)]
#[error("cannot write {}: {cause}", path.display())]
pub struct Error {
    path: PathBuf,
    cause: io::Error,
}

impl Error {
    /// Says which file an error is about.
    pub fn new(path: &Path, cause: io::Error) -> Self {
        Self { path: path.to_owned(), cause }
    }
}

/// Makes a directory for outputs, with its parents.
pub fn create_directory(path: &Path) -> Result<(), Error> {
    std::fs::create_dir_all(path).map_err(|cause| Error::new(path, cause))
}

/// Puts each file in place. A command calls this once all its files are whole, so that a failure
/// leaves all the earlier ones.
pub fn commit(files: impl IntoIterator<Item = Finished>) -> Result<(), Error> {
    files.into_iter().try_for_each(Finished::commit)
}
