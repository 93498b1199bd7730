//! Network namespaces without names.

use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::{panic, thread};

use nix::sched::{CloneFlags, setns, unshare};

use crate::{Context, Error};

/// A network namespace, held by descriptor. It has no file in `/run/netns`, so the kernel removes
/// it with its last holder, however that one ends.
#[derive(Debug, Clone)]
pub struct NetworkNamespace(Arc<File>);

impl NetworkNamespace {
    /// Makes an empty namespace.
    pub fn new() -> Result<Self, Error> {
        on_own_thread(|| {
            unshare(CloneFlags::CLONE_NEWNET).cannot("make a network namespace")?;
            Self::open(Path::new("/proc/thread-self/ns/net"))
        })
    }

    /// Opens the namespace that a file under `/proc` stands for.
    pub fn open(path: &Path) -> Result<Self, Error> {
        File::open(path).map(|file| Self(Arc::new(file))).cannot(format!("open {}", path.display()))
    }

    /// A path by which other processes reach the namespace while this one holds it.
    pub fn path(&self) -> PathBuf {
        format!("/proc/{}/fd/{}", std::process::id(), self.0.as_raw_fd()).into()
    }

    /// Moves the calling thread into the namespace.
    pub fn enter(&self) -> Result<(), Error> {
        setns(self, CloneFlags::CLONE_NEWNET).cannot("enter a network namespace")
    }

    /// Runs `work` on a thread inside the namespace. Sockets that it opens stay there.
    pub fn run<T: Send>(&self, work: impl FnOnce() -> T + Send) -> Result<T, Error> {
        on_own_thread(|| self.enter().map(|()| work()))
    }

    /// A command that will run inside the namespace.
    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        let namespace = self.clone();
        // SAFETY: the closure makes one system call, and neither allocates nor locks.
        unsafe { command.pre_exec(move || Ok(setns(&namespace, CloneFlags::CLONE_NEWNET)?)) };
        command
    }
}

impl AsFd for NetworkNamespace {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

fn on_own_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| {
        scope.spawn(work).join().unwrap_or_else(|payload| panic::resume_unwind(payload))
    })
}
