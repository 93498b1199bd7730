//! The host's one manager, which `falcon manager` runs.

mod extension;
mod listener;

pub use self::extension::Extension;
pub use crate::streams::{Clients, Origin, Sharing, Streams};

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use falcon_cm::Time;
use falcon_runtime::{clock, has_input, wait, watch};
use nix::sys::socket::{getsockopt, sockopt};
use slab::Slab;
use tracing::warn;

use self::listener::Listener;
use crate::error::cannot;
use crate::protocol::{Command, Notice, Wire};
use crate::session::Session;
use crate::streams::ExtensionEvent;
use crate::{Address, Config, Error};

/// The most clients at once. It leaves room within the usual limit of 1024 descriptors.
pub const MAX_CLIENTS: usize = 1000;
/// The most of them that one user other than root may have, so that others find room.
pub const MAX_CLIENTS_PER_USER: usize = 500;

/// The most streams that one user other than root may have: a quarter of all that there can be.
pub const MAX_STREAMS_PER_USER: u32 = 1 << 18;

/// How a daemon is set up.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Settings {
    /// Where it listens.
    pub address: Address,
    /// Its controllers, scheduler and lifetimes.
    pub manager: Config,
    /// The most streams that one client may have open: 4096 by default.
    pub max_streams: u32,
    /// Which users' streams may share a macroflow.
    pub sharing: Sharing,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            address: Address::default(),
            manager: Config::default(),
            max_streams: 4096,
            sharing: Sharing::Nobody,
        }
    }
}

/// A daemon that listens.
#[derive(Debug)]
pub struct Daemon {
    settings: Settings,
    listener: Listener,
    streams: Streams,
    clients: Slab<Connection>,
    /// Set when there was no descriptor for a client, which would otherwise make the loop spin.
    accept_paused_until: Time,
    next_warning: Time,
}

#[derive(Debug)]
struct Connection {
    wire: Wire,
    session: Session,
}

impl Daemon {
    /// Takes the socket.
    pub fn bind(settings: Settings) -> Result<Self, Error> {
        let streams = Streams::new(settings.manager.clone(), settings.sharing.clone())?;
        let listener = Listener::bind(&settings.address)?;
        Ok(Self {
            settings,
            listener,
            streams,
            clients: Slab::new(),
            accept_paused_until: Time::ZERO,
            next_warning: Time::ZERO,
        })
    }

    /// Serves clients until `stop` becomes readable.
    pub fn run(self, stop: BorrowedFd<'_>) -> Result<(), Error> {
        self.run_with(stop, &mut ())
    }

    /// The same with an extension, for which the settings must have `manager.has_prober`.
    pub fn run_with(
        mut self,
        stop: BorrowedFd<'_>,
        extension: &mut dyn Extension,
    ) -> Result<(), Error> {
        clock::sharpen_timers();
        let mut commands = Vec::new();
        let mut readable = Vec::new();
        loop {
            let [is_stopped, has_caller, is_extension_due] =
                self.wait(stop, extension, &mut readable)?;
            if is_stopped {
                return Ok(());
            }
            for number in readable.drain(..) {
                if let Err(error) = self.serve(number, &mut commands) {
                    self.dismiss(number, &error);
                }
            }
            if is_extension_due {
                extension.serve(&mut self.streams);
            }
            if has_caller {
                self.accept();
            }
            self.send_callbacks();
            while let Some(event) = self.streams.next_extension_event() {
                match event {
                    ExtensionEvent::Probe(stream) => extension.probe(&mut self.streams, stream),
                    ExtensionEvent::Forget(stream) => extension.forget(stream),
                }
            }
        }
    }

    fn wait(
        &self,
        stop: BorrowedFd<'_>,
        extension: &dyn Extension,
        readable: &mut Vec<usize>,
    ) -> Result<[bool; 3], Error> {
        let is_accept_paused = clock::now() < self.accept_paused_until;
        let listener = if is_accept_paused { stop } else { self.listener.socket.as_fd() };
        let mut fds = vec![watch(stop, false), watch(listener, false)];
        for (_, Connection { wire, .. }) in &self.clients {
            fds.push(watch(wire.socket.as_fd(), wire.is_greeted() && wire.backlog() > 0));
        }
        fds.extend(extension.descriptors().into_iter().map(|fd| watch(fd, false)));
        let extension_due = extension.next_deadline();
        let accept_due = is_accept_paused.then_some(self.accept_paused_until);
        let deadlines = [self.streams.next_deadline(), extension_due, accept_due];
        let deadline = deadlines.into_iter().flatten().min();
        wait(&mut fds, deadline.map(|deadline| deadline - clock::now()))
            .map_err(|error| cannot("wait for clients")(error.cause))?;
        let clients = self.clients.iter().zip(&fds[2..]);
        readable.extend(clients.filter(|(_, fd)| has_input(fd)).map(|((number, _), _)| number));
        let is_extension_due = fds[2 + self.clients.len()..].iter().any(has_input)
            || extension_due.is_some_and(|due| due <= clock::now());
        Ok([has_input(&fds[0]), has_input(&fds[1]), is_extension_due])
    }

    fn accept(&mut self) {
        match self.listener.socket.accept() {
            Ok((socket, _)) => {
                // A client that has hung up already needs nothing more.
                let _ = self.admit(socket);
            }
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Err(error) => {
                self.accept_paused_until = clock::now() + Duration::from_millis(100);
                self.warn_rate_limited(format_args!("cannot accept a client: {error}"));
            }
        }
    }

    fn admit(&mut self, socket: UnixStream) -> io::Result<()> {
        let peer = getsockopt(&socket, sockopt::PeerCredentials)?;
        let uid = peer.uid();
        let mut wire = Wire::new(socket)?;
        let of_user = self.sessions_of(uid).count();
        if self.clients.len() >= MAX_CLIENTS || (uid != 0 && of_user >= MAX_CLIENTS_PER_USER) {
            self.streams.clients.refused += 1;
            wire.push(&Notice::Fault(format!(
                "it serves at most {MAX_CLIENTS} clients, and {MAX_CLIENTS_PER_USER} of one user"
            )));
            return wire.flush();
        }
        let session = Session {
            number: self.clients.vacant_key() as u32,
            pid: peer.pid() as u32,
            uid,
            sees_all: uid == 0 || uid == nix::unistd::geteuid().as_raw(),
            max_streams: self.settings.max_streams,
            ..Session::default()
        };
        self.clients.insert(Connection { wire, session });
        self.streams.clients.connected += 1;
        Ok(())
    }

    fn sessions_of(&self, uid: u32) -> impl Iterator<Item = &Session> {
        self.clients.iter().map(|(_, client)| &client.session).filter(move |it| it.uid == uid)
    }

    fn serve(&mut self, number: usize, commands: &mut Vec<Command>) -> io::Result<()> {
        let uid = self.clients[number].session.uid;
        if uid != 0 {
            let others = self.sessions_of(uid).filter(|other| other.number as usize != number);
            let left = MAX_STREAMS_PER_USER.saturating_sub(others.map(|it| it.open_streams).sum());
            self.clients[number].session.max_streams = self.settings.max_streams.min(left);
        }
        let Connection { wire, session } = &mut self.clients[number];
        commands.clear();
        let faults = wire.receive(commands)?;
        session.takes_codes = wire.version >= 3;
        faults.into_iter().for_each(|fault| wire.push(&Notice::Fault(fault)));
        let now = clock::now();
        let mut has_listed = false;
        for command in commands.drain(..) {
            // A listing is costly, so there is at most one for each read of the socket.
            if matches!(command, Command::Status | Command::FullStatus | Command::LeftOut)
                && std::mem::replace(&mut has_listed, true)
            {
                continue;
            }
            if let Some(notice) = self.streams.execute(now, session, command) {
                wire.push(&notice);
            }
        }
        Ok(())
    }

    fn send_callbacks(&mut self) {
        let now = clock::now();
        while let Some((number, notice)) = self.streams.poll(now) {
            self.clients[number as usize].wire.push(&notice);
        }
        // The greeting waits for the client's, so that a refusal arrives with it and fails the connect.
        let greeted = self.clients.iter_mut().filter(|(_, client)| client.wire.is_greeted());
        let failures = greeted.filter_map(|(number, Connection { wire, .. })| match wire.flush() {
            Ok(()) if wire.backlog() > MAX_UNSENT => {
                Some((number, io::Error::other("it does not read")))
            }
            flushed => Some((number, flushed.err()?)),
        });
        for (number, error) in failures.collect::<Vec<_>>() {
            self.dismiss(number, &error);
        }
    }

    /// Its streams close at once, so that their part of the window goes to the others.
    fn dismiss(&mut self, number: usize, reason: &io::Error) {
        let mut client = self.clients.remove(number);
        self.streams.end(clock::now(), &mut client.session);
        self.streams.clients.connected -= 1;
        if reason.kind() == io::ErrorKind::Other {
            self.streams.clients.dismissed += 1;
            client.wire.push(&Notice::Fault(reason.to_string()));
            let _ = client.wire.flush();
            let pid = client.session.pid;
            self.warn_rate_limited(format_args!("process {pid} is dismissed: {reason}"));
        }
    }

    /// At most one warning a second, whatever clients do.
    fn warn_rate_limited(&mut self, message: std::fmt::Arguments<'_>) {
        if clock::now() >= self.next_warning {
            warn!("{message}");
            self.next_warning = clock::now() + Duration::from_secs(1);
        }
    }
}

/// What may wait for one client to read it.
const MAX_UNSENT: usize = 4 << 20;
