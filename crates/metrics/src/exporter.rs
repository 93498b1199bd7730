//! The HTTP server. No call blocks, and each does a bounded amount of work.

mod client;

use std::collections::BTreeMap;
use std::io;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};
use tracing::info;

use self::client::Client;
use crate::Page;
use crate::process::Process;

/// The address cannot be listened on.
#[derive(Debug, thiserror::Error)]
#[error("cannot serve metrics on {address}: {cause}; give --metrics another address")]
pub struct Error {
    address: SocketAddr,
    cause: io::Error,
}

/// Answers `GET /metrics`. It is readable when [`Self::serve`] has work.
#[derive(Debug)]
pub struct Exporter {
    listener: TcpListener,
    events: Epoll,
    /// Runs only while there are clients, or the listener is not heard.
    timer: TimerFd,
    is_timer_set: bool,
    /// By the number of their arrival.
    clients: BTreeMap<u64, Client>,
    arrivals: u64,
    /// The start of the present second, and the scrapes in it.
    scrapes: (Instant, u32),
    process: Process,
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
        if let Ok(address) = self.listener.local_addr() {
            info!("metrics are at http://{address}/metrics");
        }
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
        let mut ready = [EpollEvent::empty(); MOST_CLIENTS + 2];
        let count = self.events.wait(&mut ready, EpollTimeout::ZERO).unwrap_or(0);
        for event in &ready[..count] {
            match event.data() {
                LISTENER => self.accept(),
                TIMER => self.sweep(),
                number => {
                    if self.advance(number, &mut write).is_err() {
                        self.clients.remove(&number);
                    }
                }
            }
        }
    }

    /// Fails the scrapes that are under way, since the numbers of the parts have changed their meaning.
    pub fn cut_off_scrapes(&mut self) {
        self.clients.retain(|_, client| !client.is_scraping());
    }

    fn try_bind(daemon: &'static str, address: SocketAddr) -> io::Result<Self> {
        let listener = TcpListener::bind(address)?;
        listener.set_nonblocking(true)?;
        let flags = TimerFlags::TFD_NONBLOCK | TimerFlags::TFD_CLOEXEC;
        let timer = TimerFd::new(ClockId::CLOCK_MONOTONIC, flags)?;
        let events = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        events.add(&listener, EpollEvent::new(EpollFlags::EPOLLIN, LISTENER))?;
        events.add(&timer, EpollEvent::new(EpollFlags::EPOLLIN, TIMER))?;
        Ok(Self {
            listener,
            events,
            timer,
            is_timer_set: false,
            clients: BTreeMap::new(),
            arrivals: 0,
            scrapes: (Instant::now(), 0),
            process: Process::new(daemon),
        })
    }

    fn accept(&mut self) {
        match self.listener.accept().and_then(|(socket, _)| Client::new(socket)) {
            Ok(client) => self.admit(client),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return,
            // For lack of descriptors, say. The caller still waits, and would make the daemon spin.
            Err(_) => self.hear_listener(EpollFlags::empty()),
        }
        self.set_timer();
    }

    /// At the limit the oldest makes way, first among those that have asked for nothing. So no client
    /// can keep a place from Prometheus by holding it.
    fn admit(&mut self, client: Client) {
        if self.clients.len() >= MOST_CLIENTS {
            let oldest = self.clients.iter().map(|(&number, it)| (it.is_scraping(), number)).min();
            self.clients.retain(|&number, _| Some(number) != oldest.map(|(_, oldest)| oldest));
        }
        self.arrivals += 1;
        if self.events.add(&client, EpollEvent::new(client.interest(), self.arrivals)).is_ok() {
            self.clients.insert(self.arrivals, client);
        }
    }

    /// An error ends the client, as does its own end.
    fn advance(
        &mut self,
        number: u64,
        write: &mut dyn FnMut(usize, &mut Page) -> bool,
    ) -> io::Result<()> {
        let Self { clients, scrapes, process, events, .. } = self;
        let Some(client) = clients.get_mut(&number) else { return Ok(()) };
        let before = client.interest();
        let may_scrape = || {
            if scrapes.0.elapsed() >= SECOND {
                *scrapes = (Instant::now(), 0);
            }
            scrapes.1 += 1;
            scrapes.1 <= MOST_SCRAPES_A_SECOND
        };
        client.advance(may_scrape, |part, page| {
            if part == 0 {
                process.export(page);
            }
            write(part, page)
        })?;
        if client.interest() != before {
            events.modify(&*client, &mut EpollEvent::new(client.interest(), number))?;
        }
        Ok(())
    }

    fn sweep(&mut self) {
        // Unsetting also takes the expiry that made it readable.
        self.is_timer_set = self.timer.unset().is_err();
        self.clients.retain(|_, client| !client.is_overdue());
        self.hear_listener(EpollFlags::EPOLLIN);
        if !self.clients.is_empty() {
            self.set_timer();
        }
    }

    fn set_timer(&mut self) {
        if !self.is_timer_set {
            let expiry = Expiration::OneShot(SECOND.into());
            self.is_timer_set = self.timer.set(expiry, TimerSetTimeFlags::empty()).is_ok();
        }
    }

    fn hear_listener(&self, interest: EpollFlags) {
        // Changing a descriptor that is registered takes no resources, and so does not fail.
        let _ = self.events.modify(&self.listener, &mut EpollEvent::new(interest, LISTENER));
    }
}

impl AsFd for Exporter {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.events.0.as_fd()
    }
}

const MOST_CLIENTS: usize = 16;
const MOST_SCRAPES_A_SECOND: u32 = 10;
const SECOND: Duration = Duration::from_secs(1);
const LISTENER: u64 = u64::MAX;
const TIMER: u64 = u64::MAX - 1;
