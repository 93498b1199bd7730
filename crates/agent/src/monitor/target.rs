//! One destination and class: all that its replies have said.

use std::io;
use std::net::SocketAddrV6;
use std::time::Duration;

use falcon_linux::socket::ProbeSender;
use falcon_metrics::{Histogram, Labels};
use falcon_proto::address::is_ipv4;
use falcon_proto::source::Unanswered;
use falcon_proto::{Check, Counters, PathReport, Reason, Time};
use falcon_wire::Dscp;

use super::hops::{Hops, SeriesCount};
use super::{Config, Destination};

/// What became of a probe.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Outcome {
    Answered,
    Lost,
    /// It was not answered while the responder was at its limit (F30).
    Limited,
    /// This host refused it, as for lack of a route.
    NotSent,
}

impl Reason for Outcome {
    const ALL: &'static [Self] = &[Self::Answered, Self::Lost, Self::Limited, Self::NotSent];

    fn name(self) -> &'static str {
        ["answered", "lost", "limited", "not_sent"][self.index()]
    }

    fn index(self) -> usize {
        self as usize
    }
}

pub(super) struct Target {
    pub(super) address: SocketAddrV6,
    /// This host's address and port towards it, once they are known, and when they were looked up.
    local: Option<(SocketAddrV6, Time)>,
    pub(super) labels: Labels,
    pub(super) next_probe: Time,
    /// `None` until the first probe has been answered or timed out.
    pub(super) is_up: Option<bool>,
    pub(super) outcomes: Counters<Outcome>,
    pub(super) rtt: Histogram,
    pub(super) queue_delay: Histogram,
    pub(super) path_changes: u64,
    /// The latest, while it is up.
    pub(super) report: Option<PathReport>,
    pub(super) hops: Hops,
    name: String,
    /// The probes that have timed out since the last reply.
    missed: u32,
    last_probe: Option<Time>,
    last_reply: Time,
    /// The latest failure to send since the last reply.
    pub(super) error: Option<io::Error>,
}

impl Target {
    pub(super) fn new(to: &Destination, class: Dscp, is_reverse: bool, config: &Config) -> Self {
        let labels = Labels::of("destination", &to.name).with("dscp", class);
        let direction = if is_reverse { "reverse" } else { "forward" };
        Self {
            address: to.address,
            local: None,
            labels: if config.reads_reverse { labels.with("direction", direction) } else { labels },
            next_probe: Time::ZERO,
            is_up: None,
            outcomes: Counters::default(),
            rtt: Histogram::new(&config.buckets),
            queue_delay: Histogram::new(&config.buckets),
            path_changes: 0,
            report: None,
            hops: Hops::default(),
            name: to.name.clone(),
            missed: 0,
            last_probe: None,
            last_reply: Time::ZERO,
            error: None,
        }
    }

    /// The source and the destination of its probes, which leave `sender`.
    pub(super) fn ends(&mut self, now: Time, sender: &ProbeSender) -> [SocketAddrV6; 2] {
        let mut local = sender.local();
        if is_ipv4(*self.address.ip()) {
            let known = self.local.filter(|&(_, at)| now - at < ADDRESS_LIFETIME);
            let routed =
                || Some((ProbeSender::connect(self.address, Dscp::PRIORITY).ok()?.local(), now));
            self.local = known.or_else(routed);
            local.set_ip(self.local.map_or(*self.address.ip(), |(routed, _)| *routed.ip()));
        }
        [local, self.address]
    }

    /// Whether a probe is to be sent now. `backoff_end` is the earliest that the responder allows.
    pub(super) fn take_turn(&mut self, now: Time, interval: Duration, backoff_end: Time) -> bool {
        if now < self.next_probe {
            return false;
        }
        // Missed turns are skipped, but the phase among the other targets is kept.
        let late = (now - self.next_probe).as_nanos() % interval.as_nanos();
        self.next_probe = now + (interval - Duration::from_nanos(late as u64));
        // Half an interval, or a turn that comes a moment early would be missed.
        let is_after = |time: Time| now + interval / 2 >= time;
        let is_slowed = self.is_up != Some(true)
            && self.last_probe.is_some_and(|last| !is_after(last + SILENT_INTERVAL));
        let is_due = !is_slowed && is_after(backoff_end);
        if is_due {
            self.last_probe = Some(now);
        }
        is_due
    }

    pub(super) fn on_timeout(&mut self, now: Time, probe: Unanswered, config: &Config) {
        let outcome = match probe {
            Unanswered { is_unsent: true, .. } => Outcome::NotSent,
            Unanswered { is_limited: true, .. } => Outcome::Limited,
            _ => Outcome::Lost,
        };
        self.outcomes.add(outcome, 1);
        self.missed = self.missed.saturating_add(1);
        let is_silent = self.missed >= MISSES && now - self.last_reply >= config.source.timeout;
        if is_silent || self.is_up.is_none() {
            self.is_up = Some(false);
            self.report = None;
            self.hops.leave_path();
        }
    }

    pub(super) fn on_reply(
        &mut self,
        arrival: Time,
        report: PathReport,
        config: &Config,
        count: &mut SeriesCount,
    ) {
        self.is_up = Some(true);
        self.last_reply = arrival;
        self.missed = 0;
        self.error = None;
        self.outcomes.add(Outcome::Answered, 1);
        self.rtt.add(&config.buckets, report.rtt);
        if report.is_outdated {
            return;
        }
        if let Some(delay) = report.total_queue_delay() {
            self.queue_delay.add(&config.buckets, delay);
        }
        self.path_changes += u64::from(report.is_new_path);
        self.hops.add(arrival, &report.hops, &self.labels, config, count);
        self.report = Some(report);
    }

    /// What check probes have shown, while it is up.
    pub(super) fn check(&self) -> Check {
        self.report.as_ref().map(|report| report.check).unwrap_or_default()
    }

    pub(super) fn explain_silence(&self) -> String {
        let name = self.name.escape_debug();
        let address = self.address.ip().to_canonical();
        match &self.error {
            Some(error) => format!("{name}, for which no probe can leave: {error}"),
            None => format!("{name}; `falcon trace {address}` says why"),
        }
    }
}

/// A host that has not been answering may run no responder, or be a neighbour that is down.
const SILENT_INTERVAL: Duration = Duration::from_secs(1);
const ADDRESS_LIFETIME: Duration = Duration::from_secs(10);
/// One lost probe says little, however long the interval.
const MISSES: u32 = 3;
