//! The manager's probe set, and the sockets that serve it.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, Ipv6Addr, SocketAddrV6};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use falcon_cm::choice::Candidate;
use falcon_cm::{Manager, StreamId};
use falcon_host::daemon::Origin;
use falcon_linux::clock;
use falcon_linux::netlink::Netlink;
use falcon_linux::prerequisites::{self, Capability};
use falcon_linux::socket::{Batch, PacketSocket, Probe, RawSocket};
use falcon_metrics::Page;
use falcon_proto::address::{is_ipv4, is_unicast, mapped};
use falcon_proto::probing::{Account, Matching, Path, PathId, Policy, ProbeSet, Prober, Reply};
use falcon_proto::source::Rejection;
use falcon_proto::{Source, Time, source};
use falcon_runtime::probes::new_source;
use falcon_wire::Dscp;
use falcon_wire::header::Kind;
use tracing::warn;

use super::Config;
use super::flow::{FlowTracker, Target};
use super::stats::{Outcome, ProbeStats};
use super::watches::Watches;
use crate::Error;
use crate::fault_log::FaultLog;

/// The most streams that are probed at once, each with a socket. One user may have half of them.
const MAX_PROBED: usize = 2048;

#[derive(Debug)]
pub(super) struct Probes {
    is_synchronized: bool,
    /// What all sources have in common.
    source: source::Config,
    port: u16,
    listener: PacketSocket,
    batch: Batch,
    raw: RawSocket,
    netlink: Netlink,
    watches: Watches,
    set: ProbeSet<Probed>,
    by_stream: HashMap<StreamId, PathId>,
    next_sweep: Option<Time>,
    quiet_until: Time,
    faults: FaultLog<Rejection>,
    stats: ProbeStats,
}

#[derive(Debug)]
struct Probed {
    stream: StreamId,
    flow: FlowTracker,
    /// Where the stream has been moved to.
    target: Option<Target>,
    last_probe: Time,
    /// A probe waits until a packet of the flow has been seen.
    is_deferred: bool,
}

impl Probed {
    fn send(&self, probe: Probe<'_>, raw: &RawSocket) -> io::Result<()> {
        self.flow.send(probe, self.target.as_ref(), raw)
    }
}

impl Probes {
    pub(super) fn open(config: Config) -> Result<Self, Error> {
        prerequisites::require("probing", &[Capability::NetRaw])?;
        falcon_linux::raise_descriptor_limit();
        let mut source = config.probing.source();
        source.namespace = config.namespace;
        source.keys = config.keys;
        let mut set = ProbeSet::new(Matching::ByPort);
        set.set_budget(config.probing.rate);
        Ok(Self {
            is_synchronized: config.probing.is_synchronized,
            source,
            port: config.port,
            listener: PacketSocket::listen(Kind::Return, config.namespace)?,
            batch: Batch::default(),
            raw: RawSocket::open()?,
            netlink: Netlink::open()?,
            watches: Watches::default(),
            set,
            by_stream: HashMap::new(),
            next_sweep: None,
            quiet_until: Time::ZERO,
            stats: ProbeStats::default(),
            faults: FaultLog::of_replies(),
        })
    }

    pub(super) fn reconfigure(&mut self, config: &Config) {
        self.source.keys = config.keys;
        self.set.set_budget(config.probing.rate);
        self.set.iter_mut().for_each(|path| path.prober.set_keys(config.keys));
    }

    /// Sends one probe along a stream's path, if it has one and the budget allows.
    pub(super) fn send(
        &mut self,
        manager: &mut Manager,
        stream: StreamId,
        origin: &Origin,
        target: Option<Target>,
    ) {
        let now = clock::now();
        let Some(destination) = probeable(origin.destination) else {
            return;
        };
        let account = Account { user: origin.uid, destination };
        let known = self.by_stream.get(&stream).copied();
        let admitted = match known {
            Some(id) => self.set.admit(now, id),
            None => self.set.charge(now, account),
        };
        if let Err(reason) = admitted {
            return self.stats.count(reason.into());
        }
        self.next_sweep.get_or_insert(now + SWEEP_PERIOD);
        let sent = (known.map_or_else(|| self.insert(stream, origin.dscp, account), Ok))
            .and_then(|id| self.try_send(now, manager, id, origin, target));
        self.stats.count(Outcome::of(&sent));
        if let Err(error) = sent {
            self.complain(format_args!("cannot probe the path to {}: {error}", origin.destination));
        }
    }

    /// Sends one probe along a candidate path. If it cannot be sent, that path is not taken.
    pub(super) fn send_candidate(
        &mut self,
        stream: StreamId,
        candidate: Candidate,
        target: &Target,
    ) {
        let Some(&id) = self.by_stream.get(&stream) else { return };
        if !self.set[id].data.flow.is_following() {
            return;
        }
        let outcome = match self.set.probe_candidate(clock::now(), id, candidate, Source::fork) {
            Ok(header) => {
                let Path { prober, data, .. } = &self.set[id];
                let probe = Probe::ordinary(&header, &prober.source, Dscp::PRIORITY);
                Outcome::of(&data.flow.send(probe, Some(target), &self.raw))
            }
            Err(reason) => reason.into(),
        };
        self.stats.count(outcome);
    }

    /// The replies that have come.
    pub(super) fn receive(&mut self) -> Vec<(StreamId, Reply)> {
        if let Err(error) = self.listener.receive(&mut self.batch) {
            self.complain(format_args!("{error}"));
        }
        let now = clock::now();
        if self.is_synchronized {
            self.set.synchronize(now, clock::timestamp_ns());
        }
        let replies = self.batch.iter().filter_map(|(packet, _)| {
            let (id, reply) = self.set.receive(now, packet)?;
            self.stats.replies += 1;
            let Probed { stream, flow, .. } = &mut self.set[id].data;
            flow.disguise.on_reply(now, &reply.report).then_some((*stream, reply))
        });
        let replies = replies.collect();
        self.faults.update(now, self.set.rejected());
        replies
    }

    pub(super) fn export(&mut self, page: &mut Page) {
        self.stats.overruns += self.listener.take_overruns();
        self.stats.export(self.set.rejected(), self.by_stream.len(), page);
    }

    pub(super) fn forget(&mut self, stream: StreamId) {
        if let Some(id) = self.by_stream.remove(&stream) {
            self.set.remove(id);
        }
    }

    /// Counts a probe that was withheld because its peer is outside the domain, and forgets the stream.
    pub(super) fn leave_out(&mut self, stream: StreamId) {
        self.stats.count(Outcome::LeftOut);
        self.forget(stream);
    }

    /// The descriptors whose input calls for [`Self::receive`] and [`Self::housekeep`].
    pub(super) fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.watches.descriptors().chain([self.listener.as_fd()])
    }

    pub(super) fn next_deadline(&self) -> Option<Time> {
        self.next_sweep.into_iter().chain(self.watches.next_deadline()).min()
    }

    /// Sends the probes that waited for their flow, if their peer is still `inside` the domain, and lets
    /// go of streams that are no longer probed.
    pub(super) fn housekeep(&mut self, now: Time, mut inside: impl FnMut(Ipv6Addr) -> bool) {
        for (stream, seen) in self.watches.take_ended(now) {
            let Some(&id) = self.by_stream.get(&stream) else { continue };
            let path = &mut self.set[id];
            path.data.flow.note_seen(now, seen);
            if path.data.is_deferred && inside(path.account().destination) {
                // The next probe meets the same error, and logs it.
                let _ = send_probe(path, &self.raw);
            }
        }
        if self.next_sweep.is_some_and(|due| now >= due) {
            let idle = self.set.iter().filter(|path| now - path.data.last_probe >= IDLE_LIFETIME);
            for stream in idle.map(|path| path.data.stream).collect::<Vec<_>>() {
                self.forget(stream);
            }
            self.set.sweep(now);
            let is_done = self.watches.close_spare() && self.by_stream.is_empty();
            self.next_sweep = (!is_done).then_some(now + SWEEP_PERIOD);
        }
    }

    /// Logs a warning, rate-limited so that no client can flood the log.
    fn complain(&mut self, complaint: std::fmt::Arguments<'_>) {
        if clock::now() >= self.quiet_until {
            warn!("{complaint}");
            self.quiet_until = clock::now() + QUIET;
        }
    }

    fn try_send(
        &mut self,
        now: Time,
        manager: &mut Manager,
        id: PathId,
        origin: &Origin,
        target: Option<Target>,
    ) -> io::Result<()> {
        let probed = &mut self.set[id].data;
        probed.last_probe = now;
        probed.target = target;
        let to_watch = probed.flow.follow(now, origin.flow, &mut self.netlink);
        let is_watched = to_watch.is_some_and(|flow| self.watches.start(now, probed.stream, &flow));
        // A report of another path would put the stream in the wrong macroflow.
        probed.is_deferred =
            is_watched && (!probed.flow.is_following() || probed.flow.lacks_uplink());
        let stream = probed.stream;
        let is_deferred = probed.is_deferred;
        self.set[id].prober.source.declare(manager.declare(now, stream).ok().flatten());
        if is_deferred {
            return Ok(());
        }
        // The clock is read again, since the route lookup above would count as a queue.
        if let Some(header) = self.set.check(clock::now(), id) {
            let Path { prober, data, .. } = &self.set[id];
            let sent = data.send(Probe::check(&header, &prober.source), &self.raw);
            self.stats.checks += u64::from(sent.is_ok());
            // A segment list puts the flow's ports out of any filter's sight too.
            let is_plain = data.target.as_ref().is_none_or(|target| target.segments.is_empty());
            let flow = data.flow.followed().filter(|_| is_plain && is_late(manager, stream));
            if let Some(header) = self.set.check_flow(clock::now(), id, flow) {
                let Path { prober, data, .. } = &self.set[id];
                let sent = data.send(Probe::bare(&header, &prober.source, true), &self.raw);
                self.stats.checks += u64::from(sent.is_ok());
            }
        }
        send_probe(&mut self.set[id], &self.raw)
    }

    /// At a limit, it evicts the user's stream that was probed longest ago.
    fn insert(&mut self, stream: StreamId, class: Dscp, account: Account) -> io::Result<PathId> {
        let of_user = || self.set.iter().filter(|path| path.account().user == account.user);
        if self.by_stream.len() >= MAX_PROBED || of_user().count() >= MAX_PROBED / 2 {
            let oldest = of_user().min_by_key(|path| path.data.last_probe).ok_or_else(|| {
                io::Error::other(format!("other users have all {MAX_PROBED} probed streams"))
            })?;
            self.forget(oldest.data.stream);
        }
        let mut config = self.source;
        config.monitored = class;
        config.is_standalone = true;
        config.is_ipv4 = is_ipv4(account.destination);
        let prober = Prober::new(new_source(config)?, Policy::MANAGER);
        let flow = FlowTracker::open(SocketAddrV6::new(account.destination, self.port, 0, 0))?;
        let port = flow.port();
        let probed =
            Probed { stream, flow, target: None, last_probe: Time::ZERO, is_deferred: false };
        let id = self.set.insert(account, port, prober, probed);
        self.by_stream.insert(stream, id);
        Ok(id)
    }
}

/// Whether a stream's own RTT is longer than its readings account for. Only then is a bare probe worth
/// its length.
fn is_late(manager: &mut Manager, stream: StreamId) -> bool {
    let now = clock::now();
    let srtt = manager.query(now, stream).ok().flatten().map(|estimate| estimate.srtt);
    let Ok(Some((report, _))) = manager.query_path(now, stream) else { return false };
    let explained = report.baseline_rtt + report.queue_delay().unwrap_or_default();
    srtt > Some(explained + RTT_SLACK.max(explained / 4))
}

fn send_probe(Path { prober, data, .. }: &mut Path<Probed>, raw: &RawSocket) -> io::Result<()> {
    data.is_deferred = false;
    data.flow.disguise.on_probe(clock::now());
    if let Some(header) = prober.source.trial(clock::now()) {
        data.send(Probe::new(&header, Dscp::PRIORITY.traffic_class()), raw)?;
    }
    let header = prober.probe(clock::now(), Duration::ZERO);
    data.send(Probe::ordinary(&header, &prober.source, Dscp::PRIORITY), raw)
}

/// The destination, mapped for IPv4, if its path can have FALCON routers: unicast, and neither loopback
/// nor link-local.
pub(super) fn probeable(destination: IpAddr) -> Option<Ipv6Addr> {
    let is_link_local = match destination {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    };
    Some(mapped(destination))
        .filter(|&it| is_unicast(it) && !is_link_local && !destination.is_loopback())
}

const SWEEP_PERIOD: Duration = Duration::from_secs(1);
/// As long as a source remembers its baseline.
const IDLE_LIFETIME: Duration = Duration::from_secs(10);
/// Allows for processing delay in the hosts.
const RTT_SLACK: Duration = Duration::from_millis(5);
const QUIET: Duration = Duration::from_secs(10);
