//! What `falcon manager` does with privileges: it sends the probes that its controllers ask for,
//! and guides the kernel's TCP.

mod budget;
mod choice;
mod probes;
mod scout;
mod tally;
mod tcp;
mod watches;
mod way;

use std::num::NonZeroU32;
use std::os::fd::{AsFd, BorrowedFd};

use falcon_cm::StreamId;
use falcon_host::daemon::{Extension, Streams};
use falcon_linux::clock;
use falcon_metrics::Page;
use falcon_proto::Time;
use falcon_wire::Keys;

use self::choice::Paths;
pub use self::choice::{PathSettings, SegmentLists};
use self::probes::Probes;
use self::tcp::Tcp;
use crate::{Error, Orders};

/// How the manager probes.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Config {
    /// The most probes a second, over all streams.
    pub rate: NonZeroU32,
    /// Whether this host's TAI clock agrees with the routers' and the receivers'.
    pub is_synchronized: bool,
    /// The other paths that streams may take.
    pub paths: PathSettings,
    /// With any, only sealed answers count (F36).
    pub keys: Keys,
}

impl Config {
    /// The highest [`Self::rate`].
    pub const MAX_RATE: u32 = 1_000_000;
}

impl Default for Config {
    /// As many probes as a responder answers by default.
    fn default() -> Self {
        Self {
            rate: const { NonZeroU32::new(10_000).unwrap() },
            is_synchronized: false,
            paths: PathSettings::default(),
            keys: Keys::default(),
        }
    }
}

/// Runs within the daemon's loop.
#[derive(Debug)]
pub struct Services {
    probes: Probes,
    paths: Paths,
    tcp: Option<Tcp>,
    orders: Orders<Config>,
}

impl Services {
    /// Opens the sockets. A reload changes the rate and the keys.
    pub fn open(config: Config, orders: Orders<Config>) -> Result<Self, Error> {
        Ok(Self {
            paths: Paths::new(config.paths.clone()),
            probes: Probes::open(config)?,
            tcp: None,
            orders,
        })
    }

    /// Registers the TCP congestion control `falcon`, and makes this namespace's sockets that use it
    /// streams of the manager.
    pub fn manage_tcp(&mut self) -> Result<(), Error> {
        self.tcp = Some(Tcp::open()?);
        self.paths.include_tcp()
    }

    /// Adds its part of the manager's metrics.
    pub fn export(&mut self, page: &mut Page) {
        self.orders.export(page);
        self.probes.export(page);
    }
}

impl Extension for Services {
    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        self.probes
            .descriptors()
            .chain(self.tcp.as_ref().map(AsFd::as_fd))
            .chain([self.orders.hangup()])
            .collect()
    }

    fn next_deadline(&self) -> Option<Time> {
        self.probes
            .next_deadline()
            .into_iter()
            .chain(self.tcp.as_ref().map(Tcp::next_deadline))
            .chain(self.paths.next_deadline())
            .min()
    }

    fn serve(&mut self, streams: &mut Streams) {
        self.orders.reload(|config| {
            self.probes.reconfigure(&config);
            Ok(())
        });
        for answer in self.probes.receive() {
            let (stream, report) = (answer.stream, &answer.report);
            match &mut self.tcp {
                _ if answer.candidate.is_some() => {}
                Some(tcp) => tcp.report(clock::now(), streams, stream, report),
                // A stream that has just been closed needs no report.
                None => drop(streams.core.stream_report(clock::now(), stream, report)),
            }
            self.paths.report(clock::now(), streams, &mut self.probes, answer);
        }
        if let Some(tcp) = &mut self.tcp {
            tcp.serve(clock::now(), streams);
            self.paths.hold_tcp(clock::now(), streams, tcp);
        }
        self.probes.do_chores(clock::now());
    }

    fn probe(&mut self, streams: &mut Streams, stream: StreamId) {
        self.paths.probe(clock::now(), streams, &mut self.probes, stream);
    }

    fn forget(&mut self, stream: StreamId) {
        self.probes.forget(stream);
        self.paths.forget(stream);
    }
}
