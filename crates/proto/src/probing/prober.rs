//! The probes of one path, and of the candidate paths that its flow could move to.

use std::collections::VecDeque;
use std::time::Duration;

use falcon_wire::Keys;
use falcon_wire::header::HeaderBytes;

use crate::source::Rejection;
use crate::{PathReport, Source, Time};

/// What differs between the tools that probe.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Policy {
    /// Check probes start after this many replies with readings. `None` for no check probes.
    pub checks_after: Option<u32>,
    /// Whether the caller collects timeouts with [`Source::poll_unanswered`]. If not, they are dropped.
    pub reports_timeouts: bool,
}

impl Policy {
    /// Probes only.
    pub const PLAIN: Self = Self { checks_after: None, reports_timeouts: false };
    /// The congestion manager's. A stream with fewer replies ends before a check could have a result.
    pub const MANAGER: Self = Self { checks_after: Some(8), reports_timeouts: false };
    /// For tools that account for every probe.
    pub const DIAGNOSTIC: Self = Self { checks_after: Some(0), reports_timeouts: true };
}

/// Probes one path.
#[derive(Debug)]
pub struct Prober {
    /// Keeps the state of the path.
    pub source: Source,
    policy: Policy,
    replies_with_readings: u32,
    candidates: Option<Box<CandidateProber>>,
}

/// An accepted reply.
#[derive(Debug, Clone)]
pub struct Reply {
    /// The candidate that was probed, or `None` for the path itself.
    pub candidate: Option<u16>,
    /// What it says.
    pub report: PathReport,
}

/// Has its own source, so that a candidate's reply does not look like a change of path.
#[derive(Debug)]
struct CandidateProber {
    source: Source,
    /// The sequence number and the candidate of the latest probes, oldest first.
    probed: VecDeque<(u32, u16)>,
}

impl Prober {
    /// Probes with `source`.
    pub fn new(source: Source, policy: Policy) -> Self {
        Self { source, policy, replies_with_readings: 0, candidates: None }
    }

    /// Replaces the keys.
    pub fn set_keys(&mut self, keys: Keys) {
        self.source.set_keys(keys);
        self.candidates = None;
    }

    /// Whether a [`Source::check`] should be sent right before the next probe.
    pub fn is_check_due(&self, now: Time) -> bool {
        self.policy.checks_after.is_some_and(|count| self.replies_with_readings >= count)
            && self.source.is_check_due(now)
    }

    /// As [`Source::probe`].
    pub fn probe(&mut self, now: Time, local_wait: Duration) -> HeaderBytes {
        while !self.policy.reports_timeouts && self.source.poll_timeout(now).is_some() {}
        self.source.probe(now, local_wait)
    }

    /// The Hop-by-Hop header of a probe that the caller sends along another path. The first call
    /// makes the candidates' source from the path's own, for example with [`Source::fork`].
    pub fn probe_candidate(
        &mut self,
        now: Time,
        candidate: u16,
        new_source: impl FnOnce(&mut Source) -> Source,
    ) -> HeaderBytes {
        let CandidateProber { source, probed } = &mut **self.candidates.get_or_insert_with(|| {
            Box::new(CandidateProber {
                source: new_source(&mut self.source),
                probed: VecDeque::new(),
            })
        });
        while source.poll_timeout(now).is_some() {}
        if probed.len() == MAX_CANDIDATE_PROBES {
            probed.pop_front();
        }
        probed.push_back((source.next_sequence(), candidate));
        source.probe(now, Duration::ZERO)
    }

    /// Takes in an IP packet. The reply to a check probe gives `None`: its result is in later reports.
    pub fn receive(&mut self, now: Time, packet: &[u8]) -> Result<Option<Reply>, Rejection> {
        let reply = match self.source.take_in(now, packet) {
            Ok(None) => return Ok(None),
            Ok(Some(report)) => Reply { candidate: None, report },
            Err(reason) => self.receive_candidate(now, packet).ok_or(reason)?,
        };
        let has_readings = !reply.report.hops.is_empty();
        self.replies_with_readings = self.replies_with_readings.saturating_add(has_readings.into());
        Ok(Some(reply))
    }

    fn receive_candidate(&mut self, now: Time, packet: &[u8]) -> Option<Reply> {
        let candidates = self.candidates.as_mut()?;
        let report = candidates.source.receive(now, packet).ok()?;
        let &(_, candidate) = candidates.probed.iter().rfind(|it| it.0 == report.sequence)?;
        Some(Reply { candidate: Some(candidate), report })
    }
}

/// A reply is too old to choose a path by once this many probes have followed its own.
const MAX_CANDIDATE_PROBES: usize = 32;
