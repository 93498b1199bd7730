//! A monitor's rounds: read the replies, then send the probes that are due.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::iter::repeat;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use falcon_linux::prerequisites::{self, Capability};
use falcon_linux::socket::{Burst, Probe, ProbeSender, StampedSocket};
use falcon_linux::{Context, clock};
use falcon_proto::address::is_ipv4;
use falcon_proto::probing::{Account, Matching, Path, PathId, Policy, ProbeSet, Prober};
use falcon_proto::source::Rejection;
use falcon_proto::{Counters, Reason, Source, Time};
use falcon_runtime::probes::new_source;
use falcon_wire::header::{HeaderBytes, Kind};
use falcon_wire::{Dscp, Reading};
use tracing::{info, warn};

use super::Config;
use super::hops::SeriesCount;
use super::target::{Outcome, Target};
use crate::Error;
use crate::fault_log::FaultLog;
use crate::flow_survey::FlowSurvey;
use crate::mirror::Mirror;

pub(super) struct Monitor {
    pub(super) config: Config,
    /// One for each destination and class.
    pub(super) set: ProbeSet<Target>,
    pub(super) series_count: SeriesCount,
    pub(super) overruns: u64,
    /// The turns that passed before the monitor got to them.
    pub(super) skipped: u64,
    /// When each target is next due.
    turns: BinaryHeap<Reverse<(Time, PathId)>>,
    sender: ProbeSender,
    flows: FlowSurvey,
    listener: StampedSocket,
    mirror: Option<Mirror>,
    burst: Burst,
    next_sweep: Time,
    faults: FaultLog<Rejection>,
    /// The number of silent targets last logged, and the earliest time for the next such line.
    logged: (usize, Time),
}

impl Monitor {
    pub(super) fn start(config: Config) -> Result<Self, Error> {
        prerequisites::require("falcon monitor", &[Capability::NetRaw])?;
        let sender = ProbeSender::bind().cannot("open a socket for probes")?;
        let mut monitor = Self {
            set: ProbeSet::new(Matching::ByPeer(sender.local().port())),
            sender,
            flows: FlowSurvey::open()?,
            listener: StampedSocket::listen(Kind::Return, config.source.namespace)?,
            config: config.clone(),
            series_count: SeriesCount::default(),
            overruns: 0,
            skipped: 0,
            turns: BinaryHeap::new(),
            mirror: None,
            burst: Burst::default(),
            next_sweep: Time::ZERO,
            faults: FaultLog::of_replies(),
            logged: (0, Time::ZERO),
        };
        monitor.reconfigure(config).map(|()| monitor)
    }

    /// A destination that keeps its name and address keeps its series.
    pub(super) fn reconfigure(&mut self, config: Config) -> Result<(), Error> {
        let fixed = |it: &Config| (it.metrics, it.source.namespace, it.buckets.clone());
        if fixed(&config) != fixed(&self.config) {
            return Err(Error::NeedsRestart("the metrics' address, the namespace or the buckets"));
        }
        match &mut self.mirror {
            mirror if !config.reads_reverse => *mirror = None,
            Some(mirror) => mirror.reconfigure(&config.source, config.block),
            none => {
                *none =
                    Some(Mirror::open(&config.source, config.block, self.sender.local().port())?)
            }
        }
        let directions = &[false, true][..1 + usize::from(config.reads_reverse)];
        let mut wanted = Vec::new();
        for destination in &config.destinations {
            for (&class, &is_reverse) in
                config.classes.iter().flat_map(|class| repeat(class).zip(directions))
            {
                let mut settings = config.source;
                settings.monitored = class;
                settings.is_standalone = true;
                settings.is_ipv4 = is_ipv4(*destination.address.ip());
                settings.is_reverse = is_reverse;
                let source = new_source(settings).cannot("get random bytes")?;
                let target = Target::new(destination, class, is_reverse, &config);
                wanted.push((Prober::new(source, Policy::DIAGNOSTIC), target));
            }
        }
        let count = wanted.len();
        let key = |Prober { source, .. }: &Prober, target: &Target| {
            (*target.address.ip(), source.monitored(), source.config().is_reverse)
        };
        let mut earlier: HashMap<_, _> =
            self.set.drain().map(|it| (key(&it.prober, &it.data), it)).collect();
        let now = clock::now();
        self.series_count.listed = 0;
        self.turns.clear();
        for (index, (mut prober, mut target)) in wanted.into_iter().enumerate() {
            if let Some(mut old) = earlier.remove(&key(&prober, &target))
                && old.data.labels == target.labels
            {
                old.data.address = target.address;
                target = old.data;
                // New keys alone lose no probe.
                old.prober.set_keys(config.source.keys);
                if old.prober.source.config() == prober.source.config() {
                    prober = old.prober;
                }
            }
            target.hops.recount(&target.labels, &config, &mut self.series_count);
            // Spread over the interval, so that the probes of a long list are no burst.
            let first = now + config.interval.mul_f64(index as f64 / count as f64);
            target.next_probe = first;
            let account = Account { user: 0, destination: *target.address.ip() };
            self.turns.push(Reverse((first, self.set.insert(account, 0, prober, target))));
        }
        let rate = count as f64 / config.interval.as_secs_f64();
        info!("destinations: {}; probes a second: {rate:.1}", config.destinations.len());
        self.config = config;
        let forward = self.set.iter().filter(|it| !it.prober.source.config().is_reverse);
        let paths = forward.map(|it| (it.data.address, it.prober.source.monitored()));
        self.flows.set_paths(paths)
    }

    pub(super) fn next_deadline(&self) -> Time {
        self.turns.peek().map_or(self.next_sweep, |&Reverse((due, _))| due.min(self.next_sweep))
    }

    /// One of these is readable while [`Self::answer`] has work.
    pub(super) fn relayed_probes(&self) -> Option<[BorrowedFd<'_>; 2]> {
        self.mirror.as_ref().map(|mirror| mirror.listener.descriptors())
    }

    /// This cannot wait for a round, which would count in the RTT.
    pub(super) fn answer(&mut self) -> Result<(), Error> {
        let Some(mirror) = &mut self.mirror else { return Ok(()) };
        mirror.answer(|packet| self.set.is_relayed_probe(packet))
    }

    /// One round. Says whether it got through all that was waiting.
    pub(super) fn work(&mut self) -> Result<bool, Error> {
        // Timeouts go by the time before the socket is read, so a waiting reply is never counted as lost.
        let now = clock::now();
        let mut has_more = true;
        for _ in 0..MAX_BATCHES {
            has_more = has_more && self.receive()?;
        }
        self.flows.update(now)?;
        let is_done = (0..MAX_BURSTS).any(|_| !self.send(now));
        if now >= self.next_sweep {
            self.next_sweep = now + SWEEP_PERIOD;
            self.sweep(now);
        }
        Ok(is_done && !has_more)
    }

    pub(super) fn totals(&self) -> Counters<Outcome> {
        let mut totals = Counters::default();
        for &outcome in Outcome::ALL {
            totals.add(outcome, self.set.iter().map(|path| path.data.outcomes.get(outcome)).sum());
        }
        totals
    }

    fn receive(&mut self) -> Result<bool, Error> {
        Ok(self.listener.receive(|arrival, packet| {
            if let Some((id, reply)) = self.set.receive(arrival, packet) {
                let target = &mut self.set[id].data;
                target.on_reply(arrival, reply.report, &self.config, &mut self.series_count);
            }
        })?)
    }

    /// Sends one burst of what was due at `due`, and says whether more may be.
    fn send(&mut self, due: Time) -> bool {
        let now = clock::now();
        // `None` for a check probe or a trial, whose send errors are not counted.
        let mut senders = Vec::with_capacity(BURST);
        let mut has_more = false;
        let mut checked = None;
        while let Some(mut turn) = self.turns.peek_mut().filter(|turn| turn.0.0 <= due) {
            let Reverse((next, id)) = &mut *turn;
            let Path { prober, data: target, .. } = &mut self.set[*id];
            // A check leaves in a burst of its own, or the others' sending would look like a queue.
            let is_check_due = prober.is_check_due(now);
            has_more = has_more || senders.len() >= if is_check_due { 1 } else { BURST };
            if has_more {
                break;
            }
            while let Some(probe) = prober.source.poll_unanswered(due) {
                target.on_timeout(due, probe, &self.config);
            }
            self.skipped += (now - target.next_probe).div_duration_f64(self.config.interval) as u64;
            if target.take_turn(now, self.config.interval, prober.source.next_probe()) {
                let ends = target.ends(now, &self.sender);
                let priority = self.config.probe_class;
                let mut push = |source: &Source, header: HeaderBytes, traffic_class: u8| {
                    if !source.config().is_reverse {
                        return self.burst.push(ends, Probe::new(&header, traffic_class));
                    }
                    let (header, payload) =
                        source.relay(&header, Dscp::of_traffic_class(traffic_class));
                    let request = Probe::new(&header, priority.traffic_class());
                    self.burst.push(ends, Probe { payload: &payload, ..request });
                };
                if let Some(header) = prober.source.trial(now) {
                    push(&prober.source, header, priority.traffic_class());
                    senders.push(None);
                }
                if is_check_due {
                    // The monitor does not read this host's uplink, so a queue there is unexplained.
                    let header = prober.source.check(now, &Reading::default());
                    push(&prober.source, header, prober.source.monitored().traffic_class());
                    senders.push(None);
                    checked = Some(*id).filter(|_| !prober.source.config().is_reverse);
                    has_more = true;
                }
                let header = prober.probe(now, Duration::ZERO);
                push(&prober.source, header, prober.source.traffic_class(priority));
                senders.push(Some(*id));
            }
            let timeout = prober.source.next_timeout();
            *next = timeout.map_or(target.next_probe, |it| it.min(target.next_probe));
        }
        self.sender.send_burst(&mut self.burst, |at, error| {
            if let Some(id) = senders[at] {
                self.set[id].prober.source.mark_unsent();
                self.set[id].data.error = Some(error);
            }
        });
        if let Some(Path { prober, data: target, .. }) = checked.map(|id| &mut self.set[id]) {
            self.flows.check(target.address, &mut prober.source, &self.sender);
        }
        has_more
    }

    fn sweep(&mut self, now: Time) {
        self.overruns += self.listener.take_overruns();
        for path in self.set.iter_mut() {
            path.data.hops.forget_old(now, &self.config, &mut self.series_count);
        }
        self.faults.update(now, self.set.rejected());
        let silent =
            || self.set.iter().map(|path| &path.data).filter(|target| target.is_up == Some(false));
        let count = silent().count();
        let all = self.set.iter().len();
        if count != self.logged.0 && now >= self.logged.1 {
            self.logged = (count, now + QUIET);
            match silent().next() {
                Some(first) => {
                    warn!("silent: {count} of {all}, such as {}", first.explain_silence())
                }
                None => info!("every destination answers again"),
            }
        }
    }
}

/// Readable while replies wait.
impl AsFd for Monitor {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.listener.as_fd()
    }
}

/// The probes of one system call share a time of sending, so the last one's RTT includes the
/// sending of the others.
const BURST: usize = 8;
/// Limits one round, so that a monitor that is short of CPU time still serves its metrics.
const MAX_BURSTS: usize = 16;
/// Limits the replies read in one round: enough for a full socket buffer, but a flood cannot stall it.
const MAX_BATCHES: usize = 256;
const SWEEP_PERIOD: Duration = Duration::from_secs(1);
const QUIET: Duration = Duration::from_secs(10);
