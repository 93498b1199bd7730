//! One stream that can move, and what its candidates' numbers stand for.

use std::net::{IpAddr, Ipv6Addr};
use std::time::Duration;

use falcon_cm::choice::{Candidate, Chooser};
use falcon_host::daemon::Origin;
use falcon_linux::relabel::Relabeller;
use falcon_proto::Time;
use falcon_proto::probing::Reply;
use falcon_wire::follow::{Flow, Protocol};

use super::PathSettings;
use crate::manager::flow::Target;

#[derive(Debug)]
pub(super) struct Steered {
    pub(super) chooser: Chooser,
    /// A pending move. The chooser gets no reports until it is done.
    pub(super) moving: Option<Move>,
    /// Present for a socket of the kernel. Any other stream moves its own.
    pub(super) tcp: Option<Flow>,
    ports: [u16; 2],
    /// The segment lists of candidates 1 and up. Without any, candidates differ only in their labels.
    lists: Vec<Vec<Ipv6Addr>>,
    first_label: u32,
    /// The candidate that it last moved to.
    taken: Option<Candidate>,
    sent: u64,
    /// With queuing, as last reported.
    rtt: Duration,
    /// The first probe since the last report.
    unanswered_since: Option<Time>,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Move {
    pub(super) to: Candidate,
    pub(super) gap: Duration,
    pub(super) since: Time,
}

impl Steered {
    /// `None` for a stream that cannot move, or has nowhere to.
    pub(super) fn new(
        origin: &Origin,
        settings: &PathSettings,
        has_tcp: bool,
        mtu: u32,
        sent: u64,
    ) -> Option<Self> {
        let IpAddr::V6(destination) = origin.destination else { return None };
        let flow = origin.flow?;
        let ports = flow.ports;
        let is_kernels = has_tcp && origin.is_of_extension;
        let source = flow.source.filter(|_| is_kernels);
        let tcp = source.map(|source| Flow {
            source,
            destination,
            label: 0,
            protocol: Protocol::Tcp,
            ports,
        });
        let lists = settings.lists_to(destination).filter(|_| flow.can_move);
        let candidates = match lists {
            Some(lists) => lists.len() as Candidate + 1,
            None if settings.by_label && (flow.can_move || tcp.is_some()) => Candidate::MAX,
            None => return None,
        };
        let seed = getrandom::u64().ok()?;
        Some(Self {
            chooser: Chooser::new(candidates, mtu, seed),
            moving: None,
            tcp,
            ports,
            lists: lists.unwrap_or_default().to_vec(),
            first_label: (seed >> 32) as u32 % LABELS,
            taken: None,
            sent,
            rtt: Duration::ZERO,
            unanswered_since: None,
        })
    }

    /// Whether the stream is still the same flow.
    pub(super) fn is_for(&self, origin: &Origin) -> bool {
        let Some(flow) = origin.flow else { return false };
        flow.ports == self.ports && (flow.can_move || self.tcp.is_some())
    }

    pub(super) fn target(&self, candidate: Candidate) -> Target {
        let list = usize::from(candidate).checked_sub(1).and_then(|index| self.lists.get(index));
        Target { label: self.label(candidate), segments: list.cloned().unwrap_or_default() }
    }

    /// Where its packets go now, if it has ever moved. A client has moved once it declares the new label.
    pub(super) fn present(&mut self, origin: &Origin) -> Option<Target> {
        let declared = origin.flow.and_then(|flow| flow.label);
        if self.moving.is_some_and(|moving| declared == Some(self.label(moving.to))) {
            self.arrive();
        }
        self.taken.map(|taken| self.target(taken))
    }

    pub(super) fn report(&mut self, now: Time, sent: u64, Reply { candidate, report }: &Reply) {
        let before = std::mem::replace(&mut self.sent, sent);
        if self.moving.is_some() {
            return;
        }
        if sent > before {
            self.chooser.sent(now, sent - before);
        }
        if let Some(candidate) = *candidate {
            return self.chooser.candidate_report(now, candidate, report);
        }
        self.rtt = report.baseline_rtt.saturating_add(report.queue_delay().unwrap_or_default());
        self.unanswered_since = None;
        self.chooser.report(now, report);
    }

    /// Notes a probe of its own path, and says whether the chooser has been told of a silence.
    pub(super) fn falls_silent(&mut self, now: Time) -> bool {
        let since = self.unanswered_since.get_or_insert(now);
        let is_silent =
            now - *since > self.rtt.saturating_mul(4).max(MIN_SILENCE) && self.moving.is_none();
        if is_silent {
            *since = now;
            self.chooser.silence();
        }
        is_silent
    }

    /// The congestion control paces no more slowly than this.
    pub(super) fn longest_tcp_gap(&self) -> Duration {
        self.rtt.max(Duration::from_millis(100)).mul_f64(0.9)
    }

    /// While a socket has yet to move, gives the gap that it needs and how long it has been silent. One
    /// whose packets do not pass the relabeller is given up, and stays where it is.
    pub(super) fn follow_tcp(
        &mut self,
        now: Time,
        relabeller: &Relabeller,
    ) -> Option<(Duration, Duration)> {
        let moving = self.moving?;
        let progress = relabeller.progress(&self.tcp?)?;
        if progress.label == self.label(moving.to) {
            self.arrive();
            return None;
        }
        (now - moving.since < TIMEOUT + 4 * moving.gap)
            .then_some((moving.gap, now - progress.last_sent))
    }

    fn arrive(&mut self) {
        self.taken = self.moving.take().map(|moving| moving.to);
        self.unanswered_since = None;
    }

    /// The candidate's flow label: never 0, and distinct for each.
    fn label(&self, candidate: Candidate) -> u32 {
        1 + (self.first_label + u32::from(candidate)) % LABELS
    }
}

const LABELS: u32 = (1 << 20) - 1;
/// A busy host's hiccups are shorter.
const MIN_SILENCE: Duration = Duration::from_millis(200);
const TIMEOUT: Duration = Duration::from_secs(1);
