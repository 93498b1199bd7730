//! Asks the nodes of a path for their names, and who fills their queues.

use std::time::Duration;

use falcon_proto::trace::Node;
use falcon_proto::{HopReport, PathReport, Source, Time};
use falcon_wire::header::{HeaderBytes, Query};
use falcon_wire::message::Description;
use falcon_wire::path_record::Hop;

#[derive(Debug, Default)]
pub(super) struct Queries(Vec<Entry>);

#[derive(Debug)]
struct Entry {
    hop: Hop,
    last_seen: Time,
    /// When its queue was last congested.
    congested: Option<Time>,
    /// The latest query's nonce, when it left, and whether it asks for talkers.
    asked: Option<(u64, Time, bool)>,
    unanswered: u32,
    /// With the time at which it came.
    answer: Option<(Node, Time)>,
}

impl Queries {
    /// The queries that a report calls for. They must take the same path as its probe.
    pub(super) fn after(
        &mut self,
        now: Time,
        report: &PathReport,
        wants_talkers: bool,
        source: &mut Source,
    ) -> Vec<HeaderBytes> {
        self.0.retain(|entry| now - entry.last_seen < REFRESH);
        let ask = |hop: &HopReport| {
            let entry = self.entry(now, hop.hop)?;
            let reading = &hop.reading;
            if reading.congested == Some(true)
                || reading.congested.is_none() && reading.link_depth > Some(0)
            {
                entry.congested = Some(now);
            }
            let wants_talkers =
                wants_talkers && entry.congested.is_some_and(|at| now - at < TALKERS_LIFETIME);
            let gap = match entry.asked {
                _ if entry.unanswered > MAX_RETRIES => REFRESH,
                _ if entry.unanswered > 0 => RETRY.max(2 * report.rtt),
                Some((.., false)) if wants_talkers => Duration::ZERO,
                _ if wants_talkers => TALKERS_GAP,
                _ => REFRESH,
            };
            if entry.asked.is_some_and(|(_, at, _)| now - at < gap) {
                return None;
            }
            let (header, nonce) = source.query(Query { node: hop.hop.node, wants_talkers });
            entry.asked = Some((nonce, now, wants_talkers));
            entry.unanswered += 1;
            Some(header)
        };
        report.hops.iter().filter_map(ask).collect()
    }

    pub(super) fn receive(&mut self, now: Time, nonce: u64, description: &Description<'_>) {
        let is_asked = |entry: &&mut Entry| entry.asked.is_some_and(|asked| asked.0 == nonce);
        // Under ECMP it may have come another way.
        let is_same =
            |entry: &&mut Entry| description.interfaces == [entry.hop.ingress, entry.hop.egress];
        if let Some(entry) = self.0.iter_mut().find(is_asked).filter(is_same) {
            let mut node = Node::of(entry.hop, description);
            node.withholds_talkers =
                node.talkers.is_none() && entry.asked.is_some_and(|asked| asked.2);
            entry.answer = Some((node, now));
            entry.unanswered = 0;
        }
    }

    /// What a report's nodes have said.
    pub(super) fn nodes(&self, now: Time, report: &PathReport) -> Vec<Node> {
        let on_path = self.0.iter().filter(|it| report.hops.iter().any(|hop| hop.hop == it.hop));
        let node = |(node, at): &(Node, Time)| {
            let mut node = node.clone();
            node.talkers = node.talkers.filter(|_| now - *at < TALKERS_LIFETIME);
            node
        };
        on_path.filter_map(|entry| entry.answer.as_ref()).map(node).collect()
    }

    fn entry(&mut self, now: Time, hop: Hop) -> Option<&mut Entry> {
        let known = self.0.iter().position(|entry| entry.hop == hop);
        if known.is_none() && self.0.len() < MAX_HOPS {
            self.0.push(Entry {
                hop,
                last_seen: now,
                congested: None,
                asked: None,
                unanswered: 0,
                answer: None,
            });
        }
        let entry = self.0.iter_mut().find(|entry| entry.hop == hop)?;
        entry.last_seen = now;
        Some(entry)
    }
}

const REFRESH: Duration = Duration::from_secs(60);
const RETRY: Duration = Duration::from_millis(500);
/// A node of an earlier release answers none.
const MAX_RETRIES: u32 = 5;
const TALKERS_GAP: Duration = Duration::from_millis(400);
const TALKERS_LIFETIME: Duration = Duration::from_secs(2);
/// Over all paths.
const MAX_HOPS: usize = 1024;
