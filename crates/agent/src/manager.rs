//! What `falcon manager` does with privileges: it sends the probes that its controllers ask for,
//! and guides the kernel's TCP.

mod choice;
mod domain;
mod flow;
mod probes;
mod stats;
mod tcp;
mod watches;

use std::os::fd::{AsFd, BorrowedFd};

use falcon_cm::controller::Fallback;
use falcon_cm::{ProbeConfig, StreamId};
use falcon_host::daemon::{Extension, Streams};
use falcon_linux::clock;
use falcon_metrics::Page;
use falcon_proto::Time;
use falcon_wire::{Keys, Namespace};

use self::choice::Paths;
pub use self::choice::{PathSettings, SegmentLists};
use self::domain::Domain;
pub use self::domain::Peers;
use self::probes::{Probes, probeable};
use self::tcp::Tcp;
use crate::{Error, Signals};

/// How the manager probes.
#[derive(Debug, Clone)]
pub struct Config {
    /// The peers that may be probed.
    pub peers: Vec<Peers>,
    /// The domain's IOAM namespace, which no reload can change.
    pub namespace: Namespace,
    /// The responders' UDP port, which no reload can change.
    pub port: u16,
    /// The probe rate and the clocks, as in the simulator.
    pub probing: ProbeConfig,
    /// The other paths that streams may take.
    pub paths: PathSettings,
    /// With any, only sealed replies count (F36).
    pub keys: Keys,
}

/// Runs within the daemon's loop.
#[derive(Debug)]
pub struct Services {
    domain: Domain,
    probes: Probes,
    paths: Paths,
    tcp: Option<Tcp>,
    signals: Signals<Config>,
}

impl Services {
    /// Opens the sockets. A reload changes the peers, the rate and the keys.
    pub fn open(config: Config, signals: Signals<Config>) -> Result<Self, Error> {
        Ok(Self {
            domain: Domain::open(config.peers.clone())?,
            paths: Paths::new(config.paths.clone()),
            probes: Probes::open(config)?,
            tcp: None,
            signals,
        })
    }

    /// Registers the TCP congestion control `falcon`, and makes this namespace's sockets that use it
    /// streams of the manager.
    pub fn manage_tcp(&mut self, fallback: Fallback) -> Result<(), Error> {
        self.tcp = Some(Tcp::open(fallback)?);
        self.paths.include_tcp()
    }

    /// Adds its part of the manager's metrics.
    pub fn export(&mut self, page: &mut Page) {
        crate::export_reload_status(&self.signals, page);
        self.probes.export(page);
    }

    /// Whether a stream may be probed. If not, the manager stops asking for that.
    fn admit(&mut self, streams: &mut Streams, stream: StreamId) -> bool {
        let Some(peer) = streams.origin(stream).and_then(|origin| probeable(origin.destination))
        else {
            // A stream that has just been closed asks for nothing more.
            let _ = streams.core.set_probed(stream, false);
            return false;
        };
        let is_inside = self.domain.contains(peer);
        if !is_inside {
            streams.leave_out(stream);
            self.domain.log_left_out(clock::now(), peer);
            self.probes.leave_out(stream);
        }
        is_inside
    }
}

impl Extension for Services {
    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        let own = [self.domain.as_fd(), self.signals.hangup()];
        self.probes.descriptors().chain(self.tcp.as_ref().map(AsFd::as_fd)).chain(own).collect()
    }

    fn next_deadline(&self) -> Option<Time> {
        let tcp = self.tcp.as_ref().map(Tcp::next_deadline);
        let parts =
            [self.probes.next_deadline(), self.paths.next_deadline(), self.domain.next_deadline()];
        parts.into_iter().chain([tcp]).flatten().min()
    }

    fn serve(&mut self, streams: &mut Streams) {
        self.signals.reload(|config| {
            self.probes.reconfigure(&config);
            self.domain.reconfigure(config.peers);
            Ok::<_, Error>(())
        });
        self.domain.serve(clock::now(), streams);
        for (stream, reply) in self.probes.receive() {
            // A reply can make path choice send further probes.
            if !self.admit(streams, stream) {
                continue;
            }
            let report = &reply.report;
            match &mut self.tcp {
                _ if reply.candidate.is_some() => {}
                Some(tcp) => tcp.report(streams, stream, report),
                // A stream that has just been closed needs no report.
                None => drop(streams.core.stream_report(clock::now(), stream, report)),
            }
            self.paths.report(streams, &mut self.probes, stream, reply);
        }
        if let Some(tcp) = &mut self.tcp {
            tcp.serve(clock::now(), streams);
            self.paths.hold_tcp(clock::now(), streams, tcp);
        }
        self.probes.housekeep(clock::now(), |peer| self.domain.contains(peer));
    }

    fn probe(&mut self, streams: &mut Streams, stream: StreamId) {
        if self.admit(streams, stream) {
            self.paths.probe(streams, &mut self.probes, stream);
        }
    }

    fn forget(&mut self, stream: StreamId) {
        self.probes.forget(stream);
        self.paths.forget(stream);
    }
}
