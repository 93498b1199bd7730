//! A manager's background thread: it runs timers, reads the daemon's socket and refreshes path MTUs.

use std::collections::{HashMap, HashSet};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{io, thread};

use falcon_cm::Time;
use falcon_runtime::fork::{CloseOnFork, INHERITED, Owner};
use falcon_runtime::{clock, has_input, wait, watch};
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::signal::SigSet;
use tracing::{info, warn};

use super::link::{self, REPLY_TIMEOUT};
use super::{Backend, Client, deliver};
use crate::error::{Error, cannot};
use crate::protocol::{Command, Handle, Notice};
use crate::{Address, pmtu};

/// What the streams and the driver share.
#[derive(Debug)]
pub(crate) struct Shared {
    client: Mutex<Client>,
    alarm: CloseOnFork<EventFd>,
    pub(crate) owner: Owner,
}

impl Shared {
    pub(crate) fn start(client: Client) -> Result<Arc<Self>, Error> {
        let alarm = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)
            .map_err(cannot("make an eventfd"))?;
        let shared = Arc::new(Self {
            client: Mutex::new(client),
            alarm: CloseOnFork::new(alarm),
            owner: Owner::current(),
        });
        let driver = Driver {
            shared: shared.clone(),
            socket: None,
            notices: Vec::new(),
            next_upkeep: Time::ZERO,
            next_join: Time::ZERO,
        };
        let thread = thread::Builder::new().name("falcon-cm".to_owned());
        thread.spawn(|| driver.run()).map_err(cannot("start the manager's thread"))?;
        Ok(shared)
    }

    /// A custom controller's panic must not take every stream of the process along.
    #[inline]
    pub(crate) fn lock(&self) -> MutexGuard<'_, Client> {
        assert!(self.owner.is_current(), "{INHERITED}");
        self.client.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn submit(&self, mut client: MutexGuard<'_, Client>, command: Command) {
        if client.submit(command) {
            drop(client);
            self.wake_driver();
        }
    }

    /// The same for a command whose answer is awaited.
    pub(crate) fn submit_now(&self, mut client: MutexGuard<'_, Client>, command: Command) {
        let must_wake = client.submit(command);
        client.flush();
        drop(client);
        if must_wake {
            self.wake_driver();
        }
    }

    /// From now on it uses the daemon at `address` whenever that runs, unless it knows of one already.
    pub(crate) fn seek(&self, address: Address) {
        if self.lock().daemon.is_none() {
            let connection = link::connect(&address);
            let mut client = self.lock();
            client.daemon = Some(address);
            client.join(connection);
            self.wake_driver();
        }
    }

    pub(crate) fn end(&self) {
        if self.owner.is_current() {
            self.lock().is_ended = true;
            self.wake_driver();
        }
    }

    pub(crate) fn wake_driver(&self) {
        // A counter that is full wakes it too.
        let _ = self.alarm.write(1);
    }
}

struct Driver {
    shared: Arc<Shared>,
    /// A second descriptor of the daemon's socket, to wait on without the lock.
    socket: Option<CloseOnFork<OwnedFd>>,
    notices: Vec<Notice>,
    next_upkeep: Time,
    next_join: Time,
}

impl Driver {
    fn run(mut self) {
        // Signals belong to the application's threads.
        let _ = SigSet::all().thread_block();
        clock::sharpen_timers();
        let shared = self.shared.clone();
        loop {
            if clock::now() >= self.next_upkeep {
                self.do_upkeep();
            }
            let mut client = shared.lock();
            if client.is_ended {
                return client.flush();
            }
            if let Err(error) = self.serve(&mut client) {
                warn!("the manager is lost ({error}); going on alone until it is back");
                // Each change of manager costs the streams their window, so a refusal is not retried soon.
                let is_refusal = error.kind() == io::ErrorKind::QuotaExceeded;
                let wait = if is_refusal { REFUSAL_WAIT } else { UPKEEP_PERIOD };
                self.socket = None;
                self.notices.clear();
                self.next_join = clock::now() + wait;
                client.fall_back(&error);
            }
            let (deadline, has_output) = match &client.backend {
                Backend::Embedded(streams, _) => (streams.next_deadline(), false),
                Backend::Daemon { wire, .. } => (None, wire.backlog() > 0),
            };
            let deadline =
                deadline.map_or(self.next_upkeep, |deadline| deadline.min(self.next_upkeep));
            client.driver_wakes = deadline;
            drop(client);
            self.wait(deadline, has_output);
        }
    }

    fn wait(&self, deadline: Time, has_output: bool) {
        let alarm = self.shared.alarm.as_fd();
        let socket = self.socket.as_deref().map_or(alarm, AsFd::as_fd);
        let mut fds = [watch(alarm, false), watch(socket, has_output)];
        if wait(&mut fds, Some(deadline - clock::now())).is_ok() && has_input(&fds[0]) {
            let _ = self.shared.alarm.read();
        }
    }

    /// An error means that the daemon can no longer be relied on.
    fn serve(&mut self, client: &mut Client) -> io::Result<()> {
        let now = client.clock.now();
        match &mut client.backend {
            Backend::Embedded(streams, _) => {
                self.notices.extend(std::iter::from_fn(|| Some(streams.poll(now)?.1)))
            }
            Backend::Daemon { wire, last_received } => {
                if self.socket.is_none() {
                    self.socket = Some(CloseOnFork::new(wire.as_fd().try_clone_to_owned()?));
                }
                wire.flush()?;
                let mut faults = wire.receive(&mut self.notices)?;
                if !self.notices.is_empty() {
                    *last_received = now;
                }
                if now - *last_received > REPLY_TIMEOUT || wire.backlog() > MAX_UNSENT {
                    return Err(io::Error::other("it does not answer"));
                }
                faults.pop().map_or(Ok(()), |fault| Err(io::Error::other(fault)))?;
            }
        }
        let mut are_all_served = true;
        for notice in self.notices.drain(..) {
            are_all_served &= deliver(&mut client.mailboxes, notice);
        }
        let refusal =
            || io::Error::new(io::ErrorKind::QuotaExceeded, "it refuses one of the streams");
        are_all_served.then_some(()).ok_or_else(refusal)
    }

    fn do_upkeep(&mut self) {
        let now = clock::now();
        let mut client = self.shared.lock();
        let daemon = client.daemon.clone().filter(|_| !client.is_shared() && now >= self.next_join);
        if let Backend::Daemon { wire, last_received } = &mut client.backend {
            wire.push(&Command::Ping);
            // If this process was stopped, the daemon's silence meanwhile says nothing.
            if now - self.next_upkeep > UPKEEP_PERIOD {
                *last_received = now;
            }
        }
        drop(client);
        self.next_upkeep = now + UPKEEP_PERIOD;
        self.refresh_mtus();
        if let Some(address) = daemon {
            self.try_to_join(address);
        }
    }

    fn try_to_join(&mut self, address: Address) {
        self.next_join = clock::now() + UPKEEP_PERIOD;
        let wire = match link::dial(&address) {
            Ok(wire) => wire,
            refusal => return self.shared.lock().join(refusal),
        };
        let shared = self.shared.clone();
        // On a thread of its own, since a daemon that hangs would hold up this one's timers.
        let join = move || {
            let connection = wire.greet().inspect(|_| info!("joining the manager at {address}"));
            shared.lock().join(connection);
            shared.wake_driver();
        };
        // Without a thread now, the next attempt will do.
        let _ = thread::Builder::new().name("falcon-cm-join".to_owned()).spawn(join);
    }

    /// The kernel does not announce what it learns, so it is asked about the destinations in use.
    fn refresh_mtus(&self) {
        let mut in_use = HashSet::new();
        for (_, mailbox) in &mut self.shared.lock().mailboxes {
            let destination = mailbox.spec.destination;
            let has_room = in_use.len() < MAX_MTUS_ASKED || in_use.contains(&destination);
            if mailbox.discovers_mtu && has_room && std::mem::take(&mut mailbox.has_sent_lately) {
                in_use.insert(destination);
            }
        }
        if in_use.is_empty() {
            return;
        }
        let mtus: HashMap<_, _> = in_use.into_iter().map(|to| (to, pmtu::of(to).ok())).collect();
        let mut client = self.shared.lock();
        let discovering = client.mailboxes.iter_mut().filter(|(_, mailbox)| mailbox.discovers_mtu);
        let changes = discovering.filter_map(|(handle, mailbox)| {
            mailbox.change_mtu(handle as Handle, (*mtus.get(&mailbox.spec.destination)?)?)
        });
        for change in changes.collect::<Vec<_>>() {
            client.submit(change);
        }
    }
}

/// The pace of pings, of attempts to rejoin, and of questions about the path MTU.
const UPKEEP_PERIOD: Duration = Duration::from_millis(500);
/// The others wait for a later round, so that one round holds up no grant for long.
const MAX_MTUS_ASKED: usize = 64;
const REFUSAL_WAIT: Duration = Duration::from_secs(60);
const MAX_UNSENT: usize = 16 << 20;
