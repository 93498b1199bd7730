//! What a daemon is told from outside: to stop, and to read its settings again.

use std::cell::Cell;
use std::fmt;
use std::os::fd::{AsFd, BorrowedFd};

use falcon_linux::{Hangup, Stop};
use falcon_metrics::Page;
use tracing::{info, warn};

use crate::Error;

/// The signals of a daemon whose settings are `C`.
pub struct Orders<C> {
    pub(crate) stop: Stop,
    hangup: Hangup,
    read: Box<dyn Fn() -> Result<C, String>>,
    has_refused: Cell<bool>,
}

impl<C> Orders<C> {
    /// Handles the signals from now on. After a SIGHUP, `read` gives the new settings or their fault.
    pub fn new(read: impl Fn() -> Result<C, String> + 'static) -> Result<Self, Error> {
        let (stop, hangup) = Stop::with_hangup()?;
        Ok(Self { stop, hangup, read: Box::new(read), has_refused: Cell::new(false) })
    }

    /// Readable when [`Self::reload`] has work.
    pub(crate) fn hangup(&self) -> BorrowedFd<'_> {
        self.hangup.as_fd()
    }

    /// Hands new settings to `apply` if that has been ordered. It must check them before it changes anything.
    pub(crate) fn reload(&self, apply: impl FnOnce(C) -> Result<(), Error>) {
        if !self.hangup.take() {
            return;
        }
        let outcome = (self.read)().and_then(|new| apply(new).map_err(|error| error.to_string()));
        self.has_refused.set(outcome.is_err());
        match outcome {
            Ok(()) => info!("reloaded"),
            Err(fault) => warn!("the settings stay as they were: {fault}"),
        }
    }

    pub(crate) fn export(&self, page: &mut Page) {
        page.gauge("falcon_last_reload_successful", "0 while the latest settings stand refused.")
            .only(!self.has_refused.get());
    }
}

impl<C> fmt::Debug for Orders<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Orders").finish_non_exhaustive()
    }
}
