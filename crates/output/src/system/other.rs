//! What other systems tell of a file: only its path.

use std::fs::{File, Metadata};
use std::path::{Path, PathBuf};

pub(crate) type FileId = PathBuf;

pub(crate) fn file_id(path: &Path) -> Option<FileId> {
    path.canonicalize().ok()
}

pub(crate) fn is_disk(_: &Metadata) -> bool {
    false
}

pub(crate) fn standard_stream(_: &Metadata) -> Option<File> {
    None
}
