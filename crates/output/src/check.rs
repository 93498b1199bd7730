//! Which paths may be written.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};

use atomic_write_file::AtomicWriteFile;

use crate::Error;
use crate::system::{FileId, file_id, is_disk, standard_stream};
use crate::write::{Destination, Target};

/// A format of output. It replaces only an empty file, or one that it recognizes.
#[derive(Debug, Clone, Copy)]
pub struct Kind {
    /// What it is, as in "a report".
    pub name: &'static str,
    /// Whether a file that starts with these bytes, up to 64 KiB, is an earlier output of this kind.
    pub recognizes: fn(&[u8]) -> bool,
}

/// The files that one command reads and writes.
#[derive(Debug, Default)]
pub struct Outputs {
    inputs: Vec<FileId>,
    /// The files that will be replaced or made, with no symbolic link in their paths.
    claimed: Vec<PathBuf>,
}

impl Outputs {
    /// Keeps every output off these files, under any of their names.
    pub fn protect(&mut self, inputs: impl IntoIterator<Item = impl AsRef<Path>>) {
        self.inputs.extend(inputs.into_iter().filter_map(|path| file_id(path.as_ref())));
    }

    /// Checks a path for a result of this kind. Nothing is written yet, so a command can call this
    /// before it starts a long job.
    pub fn check(&mut self, path: &Path, kind: Kind) -> Result<Destination, Error> {
        let target = self.target(path).and_then(|target| {
            if let Target::Replace(file) = &target {
                check_kind(file, kind)?;
                // Finds a directory that is read-only.
                AtomicWriteFile::open(file)?.discard()?;
            }
            Ok(target)
        });
        Ok(Destination {
            target: target.map_err(|cause| Error::new(path, cause))?,
            path: path.into(),
        })
    }

    /// Checks a path for a recording. That is written in place, so that it outlasts a crash, and it
    /// replaces nothing, since what was measured cannot be measured again.
    pub fn check_recording(&mut self, path: &Path) -> Result<Destination, Error> {
        let target = self.target(path).and_then(|target| {
            if path.metadata().is_ok_and(|found| found.is_file() && found.len() > 0) {
                return refuse(format!("{} exists already; {ADVICE}", path.display()));
            }
            Ok(if let Target::Replace(_) = target { Target::Append } else { target })
        });
        Ok(Destination {
            target: target.map_err(|cause| Error::new(path, cause))?,
            path: path.into(),
        })
    }

    fn target(&mut self, path: &Path) -> io::Result<Target> {
        let existing = match path.metadata() {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            found => Some(found?),
        };
        let mut standard = None;
        if let Some(found) = &existing {
            if found.is_dir() {
                return refuse("it is a directory");
            } else if is_disk(found) {
                return refuse("it is a disk");
            } else if found.is_file() && file_id(path).is_some_and(|id| self.inputs.contains(&id)) {
                return refuse(IN_USE);
            }
            standard = standard_stream(found);
            if !found.is_file() {
                return Ok(standard.map_or(Target::Append, Target::Standard));
            }
        }
        match (resolve(path)?, standard) {
            (None, standard) => Ok(standard.map_or(Target::Append, Target::Standard)),
            (Some(_), Some(_)) => refuse("standard output or standard error goes to that file"),
            (Some(file), None) if self.claimed.contains(&file) => refuse(IN_USE),
            (Some(file), None) => {
                self.claimed.push(file.clone());
                Ok(Target::Replace(file))
            }
        }
    }
}

fn check_kind(file: &Path, kind: Kind) -> io::Result<()> {
    let mut head = Vec::new();
    // Opened for writing too, or the rename would pass over a file's write protection.
    match File::options().read(true).write(true).open(file) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        opened => opened?.take(HEAD_LEN).read_to_end(&mut head)?,
    };
    if head.is_empty() || (kind.recognizes)(&head) {
        return Ok(());
    }
    refuse(format!("it exists and is not {}; {ADVICE}", kind.name))
}

/// Follows symbolic links, also to a file that does not exist yet, so that the links are kept.
/// `None` stands for an open descriptor, such as `/dev/stdout`, whose file the caller has chosen.
fn resolve(path: &Path) -> io::Result<Option<PathBuf>> {
    let mut path = path.to_owned();
    for _ in 0..MAX_LINKS {
        let is_file_name = !path.as_os_str().as_encoded_bytes().ends_with(b"/");
        let (Some(parent), Some(name), true) = (path.parent(), path.file_name(), is_file_name)
        else {
            return refuse("that is not the name of a file");
        };
        let directory = Path::new(".").join(parent).canonicalize()?;
        if directory == Path::new("/dev/fd")
            || directory.starts_with("/proc") && directory.ends_with("fd")
        {
            return Ok(None);
        }
        let file = directory.join(name);
        if !file.is_symlink() {
            return Ok(Some(file));
        }
        path = directory.join(file.read_link()?);
    }
    refuse("it has too many levels of symbolic links")
}

fn refuse<T>(why: impl Into<String>) -> io::Result<T> {
    Err(io::Error::other(why.into()))
}

const IN_USE: &str = "the command reads or writes that file already";
const ADVICE: &str = "remove it, or choose another name";
const HEAD_LEN: u64 = 64 << 10;
/// As many as Linux follows.
const MAX_LINKS: usize = 40;
