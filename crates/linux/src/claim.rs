//! Locks that end with their process, and that only root can take.

use std::fs::{DirBuilder, File, OpenOptions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};

/// One byte of a file that stays empty, so that nothing piles up.
#[derive(Debug)]
pub(crate) struct Claim {
    _file: File,
}

impl Claim {
    /// Gives `None` if the thing of this `kind` and `number` is another's.
    pub(crate) fn take(kind: &str, number: u64) -> io::Result<Option<Self>> {
        DirBuilder::new().recursive(true).mode(0o755).create(HOME)?;
        let path = Path::new(HOME).join(kind).with_extension("lock");
        let file = OpenOptions::new().append(true).create(true).mode(0o600).open(path)?;
        let lock = libc::flock {
            l_type: libc::F_WRLCK as _,
            l_whence: libc::SEEK_SET as _,
            l_start: (number % i64::MAX as u64) as _,
            l_len: 1,
            l_pid: 0,
        };
        match fcntl(&file, FcntlArg::F_OFD_SETLK(&lock)) {
            Ok(_) => Ok(Some(Self { _file: file })),
            Err(Errno::EAGAIN | Errno::EACCES) => Ok(None),
            Err(errno) => Err(errno.into()),
        }
    }
}

const HOME: &str = "/run/falcon";
