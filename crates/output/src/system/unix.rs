//! What Unix tells of a file.

use std::fs::{File, Metadata};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

/// The device and the inode, which all names of a file share.
pub(crate) type FileId = (u64, u64);

pub(crate) fn file_id(path: &Path) -> Option<FileId> {
    path.metadata().ok().as_ref().map(id_in)
}

pub(crate) fn is_disk(metadata: &Metadata) -> bool {
    metadata.file_type().is_block_device()
}

/// Standard output or standard error, if it is this file. Opening the file again would give it a
/// second offset, and the two writers would overwrite each other.
pub(crate) fn standard_stream(wanted: &Metadata) -> Option<File> {
    let if_same = |descriptor: BorrowedFd<'_>| {
        let file = File::from(descriptor.try_clone_to_owned().ok()?);
        (id_in(&file.metadata().ok()?) == id_in(wanted)).then_some(file)
    };
    if_same(io::stdout().as_fd()).or_else(|| if_same(io::stderr().as_fd()))
}

fn id_in(metadata: &Metadata) -> FileId {
    (metadata.dev(), metadata.ino())
}
