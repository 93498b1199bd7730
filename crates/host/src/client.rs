//! A process's streams, and the manager behind them, which may change under them.

mod driver;
mod link;
mod mailbox;

pub(crate) use driver::Shared;
pub(crate) use link::connect;
pub(crate) use mailbox::Mailbox;

use falcon_cm::{Config, Time};
use falcon_runtime::clock;
use slab::Slab;

use crate::Address;
use crate::protocol::{Command, Handle, Notice, Wire};
use crate::session::Session;
use crate::streams::{Sharing, Streams};

#[derive(Debug)]
pub(crate) struct Client {
    pub(crate) mailboxes: Slab<Mailbox>,
    backend: Backend,
    /// Where the daemon is, if this process should use one.
    daemon: Option<Address>,
    /// When the driver thread will next look by itself. Zero while it is awake.
    driver_wakes: Time,
    is_ended: bool,
}

#[derive(Debug)]
enum Backend {
    Embedded(Box<Streams>, Session),
    Daemon { wire: Wire, last_received: Time },
}

impl Backend {
    fn daemon(wire: Wire) -> Self {
        Self::Daemon { wire, last_received: clock::now() }
    }

    fn embedded(mut config: Config) -> Result<Self, falcon_cm::Error> {
        config.has_prober = false;
        let session = Session {
            pid: std::process::id(),
            uid: nix::unistd::geteuid().as_raw(),
            max_streams: u32::MAX,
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
        let aimd = falcon_cm::controller::Aimd::new;
        Self::embedded(config.with_controller("cubic", aimd).with_controller("falcon", aimd))
            .expect("these settings are in range")
    }
}

impl Client {
    pub(crate) fn embedded(config: Config) -> Result<Self, falcon_cm::Error> {
        Ok(Self::new(Backend::embedded(config)?, None))
    }

    /// Without a connection it starts on the fallback, and joins when it can.
    pub(crate) fn of_daemon(address: Address, wire: Option<Wire>) -> Self {
        Self::new(wire.map_or_else(Backend::fallback, Backend::daemon), Some(address))
    }

    fn new(backend: Backend, daemon: Option<Address>) -> Self {
        Self { mailboxes: Slab::new(), backend, daemon, driver_wakes: Time::ZERO, is_ended: false }
    }

    pub(crate) fn is_shared(&self) -> bool {
        matches!(self.backend, Backend::Daemon { .. })
    }

    /// Carries out a command, or queues it for the daemon. Says whether the driver must wake.
    #[inline]
    pub(crate) fn submit(&mut self, command: Command) -> bool {
        let due = match &mut self.backend {
            Backend::Embedded(streams, session) => {
                let now = clock::now();
                if let Some(notice) = streams.execute(now, session, command) {
                    deliver(&mut self.mailboxes, notice);
                }
                while let Some((_, notice)) = streams.poll(now) {
                    deliver(&mut self.mailboxes, notice);
                }
                streams.next_deadline()
            }
            // Commands gather until the driver gets to them or a stream waits, which batches them.
            Backend::Daemon { wire, .. } => {
                wire.push(&command);
                Some(Time::ZERO)
            }
        };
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
        stream.and_then(|stream| streams.core.stream_report(clock::now(), stream, path)).is_ok()
    }

    /// Sends the queued commands now. The driver sees any error for itself.
    pub(crate) fn flush(&mut self) {
        if let Backend::Daemon { wire, .. } = &mut self.backend {
            let _ = wire.flush();
        }
    }

    /// Moves every stream to another manager, with the requests and the question that it has open.
    fn switch_to(&mut self, backend: Backend) {
        self.backend = backend;
        self.mailboxes.retain(|_, mailbox| !mailbox.is_closed);
        let replays = self.mailboxes.iter_mut().flat_map(|(key, it)| it.replay(key as Handle));
        for mut command in replays.collect::<Vec<_>>() {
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

/// Hands a notice to its stream. Says whether the stream is still served.
#[inline]
fn deliver(mailboxes: &mut Slab<Mailbox>, notice: Notice) -> bool {
    match notice {
        Notice::Closed(handle) if mailboxes.get(handle as usize).is_some_and(|it| it.is_closed) => {
            mailboxes.remove(handle as usize);
        }
        Notice::Grant(handle, ..)
        | Notice::Rate(handle, _)
        | Notice::Answer(handle, _)
        | Notice::Detour(handle, _) => {
            return mailboxes.get_mut(handle as usize).is_none_or(|it| it.deliver(notice));
        }
        Notice::Fault(fault) => tracing::warn!("the manager refused a command: {fault}"),
        _ => {}
    }
    true
}
