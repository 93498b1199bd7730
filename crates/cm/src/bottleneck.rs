//! Finds a path's bottleneck link by a vote over enough reports that a short burst does not count.

use std::time::Duration;

use falcon_proto::{HopReport, PathReport};
use falcon_wire::{InterfaceId, NodeId};

use crate::Feedback;
use crate::rtt::SECOND;

/// An interface, and which of its queues.
pub(crate) type LinkId = (NodeId, InterfaceId, Option<u32>);

pub(crate) fn link_of(hop: &HopReport) -> LinkId {
    (hop.hop.node, hop.hop.egress, hop.reading.queue_id)
}

#[derive(Debug, Default)]
pub(crate) struct Bottleneck {
    pub(crate) link: Option<LinkId>,
    /// The reports in this voting term, and how many of them named each link as the fullest.
    reports: u32,
    votes: Vec<(LinkId, u32)>,
    term_ends: u64,
    /// The terms in a row in which no link has won.
    quiet_terms: u32,
    /// The longest RTT that this term's reports account for, and the minimum RTT of the data.
    explained_rtt: Duration,
    min_rtt: Option<Duration>,
    has_reported: bool,
    /// Until then, the bottleneck is assumed to be at a router that reports nothing.
    hidden_until: u64,
}

impl Bottleneck {
    /// Takes in the transport's feedback, and says whether the bottleneck has changed. An unexplained loss
    /// suggests a hidden one.
    pub(crate) fn on_feedback(
        &mut self,
        now: u64,
        feedback: &Feedback,
        is_loss_explained: bool,
    ) -> bool {
        self.min_rtt = self.min_rtt.into_iter().chain(feedback.rtt).min();
        if feedback.mode.is_congestion() && self.has_reported && !is_loss_explained {
            self.hidden_until = now.saturating_add(HIDDEN_MEMORY);
            return self.link.take().is_some();
        }
        false
    }

    /// Takes in a report, and says whether the bottleneck has changed.
    pub(crate) fn on_report(&mut self, now: u64, report: &PathReport) -> bool {
        if self.reports == 0 {
            self.term_ends = now.saturating_add(TERM_RTTS * report.baseline_rtt.as_nanos() as u64);
        }
        self.reports = self.reports.saturating_add(1);
        self.explain(report);
        if !std::mem::replace(&mut self.has_reported, true) {
            self.link = narrowest(report);
            return self.link.is_some();
        }
        // The group's other paths must not wait for a vote on a queue that is not theirs.
        if let Some(link) = self.link
            && report.hops.iter().skip_while(|hop| link_of(hop) != link).skip(1).any(is_congested)
        {
            self.link = None;
            return true;
        }
        if let Some(named) = fullest(report) {
            match self.votes.iter().position(|(link, _)| *link == named) {
                Some(index) => self.votes[index].1 = self.votes[index].1.saturating_add(1),
                None if self.votes.len() < MAX_CANDIDATES => self.votes.push((named, 1)),
                None => {}
            }
        }
        if now < self.term_ends || self.reports < TERM_REPORTS {
            return now < self.hidden_until && self.link.take().is_some();
        }
        let explained = std::mem::take(&mut self.explained_rtt);
        if self.min_rtt.take() > Some(explained.saturating_add(RTT_SLACK.max(explained / 2))) {
            self.hidden_until = now.saturating_add(HIDDEN_MEMORY);
        }
        let reports = std::mem::take(&mut self.reports);
        let holds_on =
            |&(link, votes): &(LinkId, u32)| Some(link) == self.link && votes > reports / 3;
        let winner = (self.votes.iter().copied().find(holds_on))
            .or_else(|| self.votes.iter().copied().find(|&(_, votes)| votes > reports / 2))
            .map(|(link, _)| link)
            .filter(|_| now >= self.hidden_until);
        self.votes.clear();
        self.quiet_terms = if winner.is_some() { 0 } else { self.quiet_terms.saturating_add(1) };
        if winner.is_none() && self.quiet_terms < QUIET_TERMS && now >= self.hidden_until {
            return false;
        }
        std::mem::replace(&mut self.link, winner) != winner
    }

    /// The same for one that ends at a node. Only streams under a ceiling may share that node's link, since
    /// the others' paths go on to bottlenecks that no report shows.
    pub(crate) fn on_partial_report(&mut self, report: &PathReport, is_ceiling: bool) -> bool {
        let exit = report.hops.last().filter(|_| is_ceiling).map(link_of);
        let is_known = (exit.zip(self.link)).is_some_and(|((node, egress, queue), known)| {
            queue.is_none() && (node, egress) == (known.0, known.1)
        });
        !is_known && std::mem::replace(&mut self.link, exit) != exit
    }

    fn explain(&mut self, report: &PathReport) {
        let rtt = report.baseline_rtt.saturating_add(report.queue_delay().unwrap_or_default());
        self.explained_rtt = self.explained_rtt.max(rtt);
    }
}

fn is_congested(hop: &HopReport) -> bool {
    hop.reading.congested == Some(true)
}

/// The link that is far slower than all others of a path that is seen whole.
fn narrowest(report: &PathReport) -> Option<LinkId> {
    let capacity = |hop: &&HopReport| hop.reading.capacity_kbps.unwrap_or(u32::MAX);
    let least = report.hops.iter().min_by_key(capacity)?;
    let is_narrow = |hop: &&HopReport| capacity(hop) / 2 < capacity(&least);
    (report.unobserved_hops == 0 && report.hops.iter().filter(is_narrow).count() == 1)
        .then(|| link_of(least))
}

/// Of the full links that are no victims of backpressure, the one with the longest queue.
fn fullest(report: &PathReport) -> Option<LinkId> {
    let is_full = |hop: &&HopReport| {
        let reading = &hop.reading;
        reading.throttled != Some(true)
            && (reading.congested == Some(true)
                || (reading.utilization)
                    .map_or(reading.depth > Some(0), |share| share.fraction() >= FULL))
    };
    let full = report.hops.iter().rev().filter(is_full);
    let hop = full.max_by_key(|hop| (hop.queue_delay, hop.reading.utilization))?;
    Some(link_of(hop))
}

const FULL: f64 = 0.9;
/// A voting term lasts at least this many RTTs and this many reports.
const TERM_RTTS: u64 = 4;
const TERM_REPORTS: u32 = 16;
/// Terms without a bottleneck before a group splits, so that a short pause does not split it.
const QUIET_TERMS: u32 = 4;
const MAX_CANDIDATES: usize = 8;
/// Allows for processing delay in the hosts.
const RTT_SLACK: Duration = Duration::from_millis(5);
/// Longer than a loss-based sender takes to fill a queue again.
const HIDDEN_MEMORY: u64 = 10 * SECOND;
