//! A process's streams, and the manager behind them, which may change under them.

mod driver;
mod link;
mod mailbox;

pub(crate) use driver::Shared;
pub(crate) use link::connect;
pub(crate) use mailbox::Mailbox;

use std::io;

use falcon_cm::{Config, Feedback, Time};
use falcon_runtime::clock;
use falcon_runtime::fork::CloseOnFork;
use slab::Slab;

use crate::protocol::{Answer, Command, Handle, Notice, Wire};
use crate::session::Session;
use crate::streams::{Sharing, Streams};
use crate::{Address, Grant, ManagerKind};

#[derive(Debug)]
pub(crate) struct Client {
    pub(crate) mailboxes: Slab<Mailbox>,
    /// The streams that it has ever had.
    pub(crate) opened: u64,
    backend: Backend,
    pub(crate) kind: ManagerKind,
    /// Where the daemon is, if this process should use one.
    daemon: Option<Address>,
    /// Why that is not in use.
    pub(crate) absence: Option<String>,
    clock: clock::Cached,
    /// When the driver thread will next look by itself. Zero while it is awake.
    driver_wakes: Time,
    is_ended: bool,
}

/// The calls that a stream makes for each packet, in the order in which they are carried out.
#[derive(Debug, Default)]
pub(crate) struct Cycle<'a> {
    pub(crate) sent: Option<u32>,
    pub(crate) feedback: Option<&'a Feedback>,
    pub(crate) segments: Option<u32>,
}

#[derive(Debug)]
enum Backend {
    Embedded(Box<Streams>, Session),
    Daemon { wire: CloseOnFork<Wire>, last_received: Time },
}

impl Backend {
    fn embedded(mut config: Config) -> Result<Self, falcon_cm::Error> {
        config.has_prober = false;
        let session = Session {
            pid: std::process::id(),
            uid: nix::unistd::geteuid().as_raw(),
            max_streams: u32::MAX,
            takes_codes: true,
            ..Session::default()
        };
        Ok(Self::Embedded(Box::new(Streams::new(config, Sharing::Nobody)?), session))
    }

    /// Every process that has lost the daemon now takes a share of its own, so each takes the least
    /// that a TCP would: Reno's law from RFC 2581's two packets, whatever its streams asked for.
    fn fallback() -> Self {
        let mut config = Config::default();
        config.initial_window = 2;
        config.controller = "aimd".to_owned();
        for name in ["bbr", "cubic", "falcon"] {
            config = config.with_controller(name, falcon_cm::controller::Aimd::new);
        }
        Self::embedded(config).expect("these settings are in range")
    }
}

impl Client {
    pub(crate) fn embedded(config: Config) -> Result<Self, falcon_cm::Error> {
        Ok(Self::new(Backend::embedded(config)?, ManagerKind::Embedded))
    }

    /// Without a connection it starts on the fallback, and joins when it can.
    pub(crate) fn of_daemon(address: Address, connection: io::Result<Wire>) -> Self {
        let mut client = Self::new(Backend::fallback(), ManagerKind::Fallback);
        client.daemon = Some(address);
        client.join(connection);
        client
    }

    fn new(backend: Backend, kind: ManagerKind) -> Self {
        Self {
            mailboxes: Slab::new(),
            opened: 0,
            backend,
            kind,
            daemon: None,
            absence: None,
            clock: clock::Cached::default(),
            driver_wakes: Time::ZERO,
            is_ended: false,
        }
    }

    pub(crate) fn is_shared(&self) -> bool {
        self.kind == ManagerKind::Daemon
    }

    /// Carries out a command, or queues it for the daemon. Says whether the driver must wake.
    pub(crate) fn submit(&mut self, command: Command) -> bool {
        let due = match &mut self.backend {
            Backend::Embedded(streams, session) => {
                let now = self.clock.now();
                if let Some(notice) = streams.execute(now, session, command) {
                    deliver(&mut self.mailboxes, notice);
                }
                deliver_all(&mut self.mailboxes, streams, now)
            }
            // Commands gather until the driver gets to them or a stream waits, which batches them.
            Backend::Daemon { wire, .. } => {
                match command {
                    Command::State(handle) if wire.version < 3 => {
                        let reason = "this daemon is too old to tell a stream's state; upgrade it";
                        self.mailboxes[handle as usize]
                            .refuse_state(Answer::Refused(reason.into()));
                    }
                    Command::Rejoin(..) if wire.version < 3 => {}
                    _ => wire.push(&command),
                }
                Some(Time::ZERO)
            }
        };
        self.must_wake_by(due)
    }

    /// [`Self::submit`] for calls that have been checked, without the cost of a [`Command`].
    #[inline(always)]
    pub(crate) fn submit_cycle(&mut self, handle: Handle, cycle: Cycle<'_>) -> bool {
        let Backend::Embedded(streams, session) = &mut self.backend else {
            return self.queue_cycle(handle, cycle);
        };
        let Ok(stream) = session.stream(handle) else { return false };
        let now = self.clock.now();
        // The mailbox has kept them within the manager's limits.
        if let Some(bytes) = cycle.sent {
            let _ = streams.core.notify(now, stream, bytes);
        }
        if let Some(feedback) = cycle.feedback {
            let _ = streams.core.update(now, stream, feedback);
        }
        if let Some(segments) = cycle.segments {
            let _ = streams.core.request(now, stream, segments);
        }
        let due = deliver_all(&mut self.mailboxes, streams, now);
        self.must_wake_by(due)
    }

    fn queue_cycle(&mut self, handle: Handle, cycle: Cycle<'_>) -> bool {
        let commands = [
            cycle.sent.map(|bytes| Command::Notify(handle, bytes)),
            cycle.feedback.map(|feedback| Command::Update(handle, feedback.into())),
            cycle.segments.map(|segments| Command::Request(handle, segments)),
        ];
        commands.into_iter().flatten().fold(false, |must_wake, it| self.submit(it) | must_wake)
    }

    #[inline]
    fn must_wake_by(&mut self, due: Option<Time>) -> bool {
        let must_wake = due.is_some_and(|due| due < self.driver_wakes);
        if must_wake {
            self.driver_wakes = Time::ZERO;
        }
        must_wake
    }

    /// Hands readings to an embedded manager. The daemon takes none, since they could be made up.
    #[cfg(feature = "udp")]
    pub(crate) fn report_path(&mut self, handle: Handle, path: &falcon_proto::PathReport) -> bool {
        let Backend::Embedded(streams, session) = &mut self.backend else { return false };
        let stream = session.stream(handle);
        stream.and_then(|it| streams.core.stream_report(self.clock.now(), it, path)).is_ok()
    }

    /// Sends the queued commands now. The driver sees any error for itself.
    pub(crate) fn flush(&mut self) {
        if let Backend::Daemon { wire, .. } = &mut self.backend {
            let _ = wire.flush();
        }
    }

    /// Takes in the outcome of an attempt to reach the daemon.
    fn join(&mut self, connection: io::Result<Wire>) {
        match connection {
            _ if self.is_shared() || self.is_ended => {}
            Ok(wire) => {
                self.absence = None;
                let backend =
                    Backend::Daemon { wire: CloseOnFork::new(wire), last_received: clock::now() };
                self.switch_to(backend, ManagerKind::Daemon);
            }
            Err(cause) => self.note_absence(&cause),
        }
    }

    fn fall_back(&mut self, cause: &io::Error) {
        self.note_absence(cause);
        self.switch_to(Backend::fallback(), ManagerKind::Fallback);
    }

    fn note_absence(&mut self, cause: &io::Error) {
        self.absence = self.daemon.as_ref().map(|address| match cause.kind() {
            io::ErrorKind::ConnectionRefused | io::ErrorKind::NotFound => {
                format!("none runs at {address}")
            }
            _ => format!("the one at {address} cannot be used: {cause}"),
        });
    }

    /// Moves every stream to another manager, with its macroflow, requests and questions.
    fn switch_to(&mut self, backend: Backend, kind: ManagerKind) {
        (self.backend, self.kind) = (backend, kind);
        self.mailboxes.retain(|_, mailbox| !mailbox.is_closed);
        let mut mailboxes: Vec<_> = self.mailboxes.iter_mut().collect();
        // A stream that has joined another's macroflow comes after it.
        mailboxes.sort_by_key(|(_, it)| it.membership.is_some_and(|it| it.is_explicit));
        let mut commands: Vec<_> =
            mailboxes.iter_mut().flat_map(|(key, it)| it.reopen(*key as Handle)).collect();
        commands.extend(mailboxes.iter().flat_map(|(key, it)| it.resume(*key as Handle)));
        for mut command in commands {
            // The daemon may have controllers that the fallback lacks.
            if let Command::Open(_, spec) = &mut command
                && !self.is_shared()
            {
                spec.controller = None;
            }
            self.submit(command);
        }
    }
}

/// Hands on all that an embedded manager has for its streams, and gives its next deadline.
#[inline(always)]
fn deliver_all(mailboxes: &mut Slab<Mailbox>, streams: &mut Streams, now: Time) -> Option<Time> {
    loop {
        let deadline = streams.next_deadline();
        if deadline.is_none_or(|deadline| deadline > now) {
            return deadline;
        }
        let Some((_, notice)) = streams.poll(now) else { return streams.next_deadline() };
        deliver(mailboxes, notice);
    }
}

/// Hands a notice to its stream. Says whether the stream is still served.
#[inline(always)]
fn deliver(mailboxes: &mut Slab<Mailbox>, notice: Notice) -> bool {
    let Notice::Grant(handle, bytes, expires) = notice else {
        return deliver_other(mailboxes, notice);
    };
    // A grant owns nothing, but the call that would find that out is not inlined.
    std::mem::forget(notice);
    if let Some(mailbox) = mailboxes.get_mut(handle as usize) {
        mailbox.take_grant(Grant { bytes, expires: Time::from_nanos(expires) });
    }
    true
}

fn deliver_other(mailboxes: &mut Slab<Mailbox>, notice: Notice) -> bool {
    match notice {
        Notice::Closed(handle) if mailboxes.get(handle as usize).is_some_and(|it| it.is_closed) => {
            mailboxes.remove(handle as usize);
        }
        Notice::Rate(handle, _) | Notice::Answer(handle, _) | Notice::Detour(handle, _) => {
            return mailboxes.get_mut(handle as usize).is_none_or(|it| it.deliver(notice));
        }
        Notice::Fault(fault) => tracing::warn!("the manager refused a command: {fault}"),
        _ => {}
    }
    true
}
