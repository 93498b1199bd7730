//! Which link holds a path back, judged over enough reports that a passing burst does not count.

use falcon_proto::{HopReport, PathReport};
use falcon_wire::{InterfaceId, NodeId};

pub(crate) type LinkId = (NodeId, InterfaceId);

#[derive(Debug, Default)]
pub(crate) struct Bottleneck {
    link: Option<LinkId>,
    /// The reports of this term, and for each link those that have named it.
    reports: u32,
    votes: Vec<(LinkId, u32)>,
    term_ends: u64,
    /// The terms in a row in which no link has won.
    quiet_terms: u32,
}

impl Bottleneck {
    pub(crate) fn link(&self) -> Option<LinkId> {
        self.link
    }

    /// Takes in a report, and says whether the bottleneck is now another.
    pub(crate) fn moves(&mut self, now: u64, report: &PathReport) -> bool {
        if self.reports == 0 {
            self.term_ends = now.saturating_add(TERM_RTTS * report.baseline_rtt.as_nanos() as u64);
        }
        self.reports = self.reports.saturating_add(1);
        if let Some(named) = fullest(report) {
            match self.votes.iter().position(|(link, _)| *link == named) {
                Some(place) => self.votes[place].1 = self.votes[place].1.saturating_add(1),
                None if self.votes.len() < MOST_CANDIDATES => self.votes.push((named, 1)),
                None => {}
            }
        }
        if now < self.term_ends || self.reports < TERM_REPORTS {
            return false;
        }
        let reports = std::mem::take(&mut self.reports);
        let holds_on =
            |&(link, votes): &(LinkId, u32)| Some(link) == self.link && votes > reports / 3;
        let winner = (self.votes.iter().copied().find(holds_on))
            .or_else(|| self.votes.iter().copied().find(|&(_, votes)| votes > reports / 2))
            .map(|(link, _)| link);
        self.votes.clear();
        self.quiet_terms = if winner.is_some() { 0 } else { self.quiet_terms.saturating_add(1) };
        if winner.is_none() && self.quiet_terms < QUIET_TERMS {
            return false;
        }
        std::mem::replace(&mut self.link, winner) != winner
    }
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
    Some((hop.hop.node, hop.hop.egress))
}

const FULL: f64 = 0.9;
/// A term lasts for both of these.
const TERM_RTTS: u64 = 4;
const TERM_REPORTS: u32 = 16;
/// A lull must not scatter a group.
const QUIET_TERMS: u32 = 4;
const MOST_CANDIDATES: usize = 8;
