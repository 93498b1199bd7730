//! Waiting for descriptors, a deadline and the order to stop, all at once.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use crate::{Context, Error};

/// The order to stop, which any number of threads can wait for. Once given, it stays readable.
#[derive(Debug, Clone)]
pub struct Stop(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    given: Arc<AtomicBool>,
    reader: UnixStream,
    writer: UnixStream,
}

impl Stop {
    /// An order that only [`Self::give`] gives.
    pub fn new() -> Result<Self, Error> {
        let (reader, writer) = UnixStream::pair().cannot("make a socket pair")?;
        writer.set_nonblocking(true).cannot("make a socket pair")?;
        Ok(Self(Arc::new(Shared { given: Arc::default(), reader, writer })))
    }

    /// An order that SIGINT, SIGTERM and SIGHUP give too.
    pub fn on_signals() -> Result<Self, Error> {
        Self::on(&[SIGINT, SIGTERM, SIGHUP])
    }

    /// A daemon's orders: SIGINT and SIGTERM to stop, and SIGHUP to reload.
    pub fn with_hangup() -> Result<(Self, Hangup), Error> {
        let hangup = Self::on(&[SIGHUP])?;
        hangup.0.reader.set_nonblocking(true).cannot("handle signals")?;
        Ok((Self::on(&[SIGINT, SIGTERM])?, Hangup(hangup)))
    }

    fn on(signals: &[i32]) -> Result<Self, Error> {
        let stop = Self::new()?;
        for &signal in signals {
            signal_hook::flag::register(signal, stop.0.given.clone())
                .and_then(|_| {
                    signal_hook::low_level::pipe::register(signal, stop.0.writer.try_clone()?)
                })
                .cannot("handle signals")?;
        }
        Ok(stop)
    }

    /// Gives the order.
    pub fn give(&self) {
        self.0.given.store(true, Ordering::SeqCst);
        // A full socket is already readable.
        let _ = (&self.0.writer).write(&[0]);
    }

    /// Whether the order has been given.
    pub fn is_given(&self) -> bool {
        self.0.given.load(Ordering::SeqCst)
    }

    /// Waits for the order for at most `timeout`, and says whether it came.
    pub fn wait(&self, timeout: Duration) -> Result<bool, Error> {
        wait_readable([self.as_fd()], Some(timeout))?;
        Ok(self.is_given())
    }
}

impl AsFd for Stop {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.reader.as_fd()
    }
}

/// The order to reload. It is readable until it is taken.
#[derive(Debug)]
pub struct Hangup(Stop);

impl Hangup {
    /// Whether it has been given since the last call.
    pub fn take(&self) -> bool {
        (&self.0.0.reader).read(&mut [0; 256]).is_ok()
    }
}

impl AsFd for Hangup {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Waits until a descriptor has input or an error, a signal comes or `timeout` passes. Says which
/// descriptors are ready.
pub fn wait_readable<const N: usize>(
    fds: [BorrowedFd<'_>; N],
    timeout: Option<Duration>,
) -> Result<[bool; N], Error> {
    let mut fds = fds.map(|fd| PollFd::new(fd, PollFlags::POLLIN));
    match ppoll(&mut fds, timeout.map(Into::into), None) {
        Ok(_) => Ok(fds.map(|fd| fd.any().unwrap_or(true))),
        Err(Errno::EINTR) => Ok([false; N]),
        Err(errno) => Err(io::Error::from(errno)).cannot("wait for input"),
    }
}
