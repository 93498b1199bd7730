//! The daemon's side of a scrape. No call blocks, and each does a bounded amount of work.

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, mpsc};
use std::time::{Duration, SystemTime};

use nix::sys::eventfd::{EfdFlags, EventFd};
use tracing::{error, info};

use crate::server::{Cursor, PartRequest, Server};
use crate::{Page, process};

/// The address cannot be listened on.
#[derive(Debug, thiserror::Error)]
#[error("cannot serve metrics on {address}: {cause}; give --metrics another address")]
pub struct Error {
    address: SocketAddr,
    cause: io::Error,
}

/// Answers `GET /metrics`. It is readable when [`Self::serve`] has work.
///
/// The first call of that starts the server's thread, which inherits the caller's capabilities. So a
/// daemon drops its privileges first.
#[derive(Debug)]
pub struct Exporter {
    address: SocketAddr,
    unstarted: Option<Server>,
    requests: mpsc::Receiver<PartRequest>,
    /// A semaphore that counts the requests, and the start.
    pending: Arc<EventFd>,
    /// Rises whenever the parts' numbers change their meaning.
    generation: u64,
    daemon: &'static str,
    started: Duration,
}

impl Exporter {
    /// Listens for the daemon of this name.
    pub fn bind(daemon: &'static str, address: SocketAddr) -> Result<Self, Error> {
        Self::try_bind(daemon, address).map_err(|cause| Error { address, cause })
    }

    /// The same if there is an address.
    pub fn open(daemon: &'static str, address: Option<SocketAddr>) -> Result<Option<Self>, Error> {
        address.map(|address| Self::bind(daemon, address)).transpose()
    }

    /// Logs where it listens.
    pub fn announce(&self) {
        info!("metrics are at http://{}/metrics", self.address);
    }

    /// Does what is due. `write` is called for each scrape.
    pub fn serve(&mut self, mut write: impl FnMut(&mut Page)) {
        self.serve_in_parts(|_, page| {
            write(page);
            false
        });
    }

    /// The same for a large page. `write` adds the part with a number, from 0, and says whether more
    /// follow. The daemon goes on working between parts.
    pub fn serve_in_parts(&mut self, mut write: impl FnMut(usize, &mut Page) -> bool) {
        if self.pending.read().is_err() {
            return;
        }
        if let Some(Err(cause)) = self.unstarted.take().map(Server::spawn) {
            error!("cannot start the thread that serves metrics: {cause}");
        }
        let Ok(PartRequest { cursor, reply }) = self.requests.try_recv() else { return };
        let Cursor { generation, mut part, family } =
            cursor.unwrap_or(Cursor { generation: self.generation, part: 0, family: "" });
        if generation != self.generation {
            return;
        }
        let mut page = Page { text: Vec::with_capacity(2 * BYTES_PER_TURN), family };
        if part == 0 {
            process::export(self.daemon, self.started, &mut page);
        }
        let mut has_more = true;
        while has_more && page.text.len() < BYTES_PER_TURN {
            has_more = write(part, &mut page);
            part += 1;
        }
        let next = has_more.then_some(Cursor { generation, part, family: page.family });
        // The client may have gone.
        let _ = reply.send((page.text, next));
    }

    /// Fails the scrapes that are under way, since the numbers of the parts have changed their meaning.
    pub fn cut_off_scrapes(&mut self) {
        self.generation += 1;
    }

    fn try_bind(daemon: &'static str, address: SocketAddr) -> io::Result<Self> {
        let flags = EfdFlags::EFD_SEMAPHORE | EfdFlags::EFD_NONBLOCK | EfdFlags::EFD_CLOEXEC;
        let pending = Arc::new(EventFd::from_value_and_flags(1, flags)?);
        let (sender, requests) = mpsc::channel();
        let server = Server::bind(address, sender, pending.clone())?;
        Ok(Self {
            address: server.listener.local_addr()?,
            unstarted: Some(server),
            requests,
            pending,
            generation: 0,
            daemon,
            started: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
        })
    }
}

impl AsFd for Exporter {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.pending.as_fd()
    }
}

/// Some thousand lines, for which the daemon does nothing else.
const BYTES_PER_TURN: usize = 100_000;
