//! One path of a target, and the rows that every table of it has.

use crate::Series;
use crate::findings::{self, Backpressure};
use crate::history::Moment;
use crate::sample::{Hop, Label, Local, Queue, Reply, Root, Stretch, Talker};
use crate::words::{cell, label};

/// The statistics of the replies that came over the same links.
#[derive(Debug, Clone, Default)]
pub struct Path {
    /// Its number among its target's paths, in the order in which they were found, from 1.
    pub number: usize,
    pub(crate) route: Route,
    pub(crate) latest: Reply,
    pub(crate) seen_ns: u64,
    pub(crate) replies: u64,
    pub(crate) min_rtt_ns: u64,
    /// The latest backpressure, and the replies that have shown any.
    pub(crate) backpressure: Option<(Backpressure, u64)>,
    pub(crate) whole: Series,
    /// The delay that check probes meet beyond the readings, in a run that sends any.
    unread: Option<Series>,
    /// Where the readings last failed to explain the path.
    unread_at: Option<(Stretch, String)>,
    /// Who filled the longest queue whose talkers are known: its delay, its hop's location, and when.
    pub(crate) worst_talkers: Option<(Option<u64>, String, u64, Vec<Talker>)>,
    local: Series,
    hops: Vec<Series>,
}

/// What tells paths apart.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Route {
    routers: u8,
    is_aggregate: bool,
    is_partial: bool,
    hops: Vec<(u8, [Option<u16>; 3])>,
}

/// A line of a path's table.
#[derive(Debug, Clone)]
pub struct Row<'a> {
    /// What it stands for.
    pub kind: Kind<'a>,
    /// Its statistics, unless it is unobserved.
    pub series: Option<&'a Series>,
    /// Its latest reading.
    pub(crate) queue: Queue,
}

/// What a row stands for.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind<'a> {
    /// The source's own uplink, by its name.
    Local(&'a crate::Name),
    /// A FALCON node.
    Node(&'a Hop),
    /// A stretch of routers that report nothing.
    Unobserved {
        /// The distance of the first.
        first: u8,
        /// The distance of the last.
        last: u8,
        /// Whether backpressure comes out of it.
        is_root: bool,
    },
    /// The delay that no reading shows, on a path that has had some.
    Unread {
        /// Where it last was.
        stretch: &'a Stretch,
        /// The same in words, such as `between edge1 and core`.
        between: &'a str,
    },
    /// The whole path.
    Whole,
}

impl Path {
    /// The uplink, the routers in forward order, any delay that they do not show, and last the sum.
    pub fn rows<'a>(&'a self) -> Vec<Row<'a>> {
        let reply = &self.latest;
        let row = |kind, series, queue: &Queue| Row { kind, series, queue: queue.clone() };
        let local =
            |own: &'a Local| row(Kind::Local(&own.interface), Some(&self.local), &own.queue);
        let mut rows = Vec::from_iter(reply.local.as_ref().map(local));
        let stretch = |before: Option<&Hop>, last: u8| {
            let first = before.map_or(0, |hop| hop.distance).checked_add(1)?;
            let is_root = before.is_some_and(|hop| hop.root == Some(Root::Beyond));
            (first <= last && reply.aggregate.is_none())
                .then(|| row(Kind::Unobserved { first, last, is_root }, None, &Queue::default()))
        };
        let mut before = None;
        for (hop, series) in reply.hops.iter().zip(&self.hops) {
            rows.extend(stretch(before.replace(hop), hop.distance.saturating_sub(1)));
            rows.push(row(Kind::Node(hop), Some(series), &hop.queue));
        }
        rows.extend(stretch(before, reply.routers));
        rows.extend(self.unread_at.as_ref().map(|(stretch, between)| {
            row(Kind::Unread { stretch, between }, self.unread.as_ref(), &unread_queue(reply))
        }));
        rows.push(row(Kind::Whole, Some(&self.whole), &whole_queue(reply)));
        rows
    }

    /// Each router as `node:egress`. An unobserved one is `?`, and the link from it shows in the next
    /// node's ingress.
    pub fn spelling(&self) -> String {
        let mut routers = vec!["?".to_owned(); self.latest.routers.into()];
        for (hop, ingress) in hops_with_ingress(&self.latest) {
            let from = ingress.map(|ingress| format!("{}>", label(ingress))).unwrap_or_default();
            if let Some(router) = routers.get_mut(usize::from(hop.distance).wrapping_sub(1)) {
                *router = format!("{from}{}:{}", label(&hop.node), label(&hop.egress));
            }
        }
        routers.join(" ")
    }

    pub(crate) fn new(number: usize, route: Route, first: &Reply) -> Self {
        let unread = first.check.is_some().then(Series::default);
        let hops = vec![Series::default(); first.hops.len()];
        Self { number, route, min_rtt_ns: u64::MAX, unread, hops, ..Self::default() }
    }

    pub(crate) fn add(&mut self, now: Moment, reply: Reply) {
        self.whole.add(now, &whole_queue(&reply));
        if let Some(unread) = &mut self.unread {
            unread.add(now, &unread_queue(&reply));
            if let Some((_, stretch)) = reply.unexplained() {
                self.unread_at = Some((stretch.clone(), findings::between(&reply, stretch)));
            }
        }
        if let Some(local) = &reply.local {
            self.local.add(now, &local.queue);
        }
        for (series, hop) in self.hops.iter_mut().zip(&reply.hops) {
            series.add(now, &hop.queue);
        }
        for hop in reply.hops.iter().filter(|hop| !hop.talkers.is_empty()) {
            if self.worst_talkers.as_ref().is_none_or(|worst| hop.queue.delay_ns >= worst.0) {
                self.worst_talkers = Some((
                    hop.queue.delay_ns,
                    findings::location(hop),
                    now.time_ns,
                    hop.talkers.clone(),
                ));
            }
        }
        if let Some(latest) = findings::backpressure(&reply) {
            let before = self.backpressure.take().map_or(0, |(_, replies)| replies);
            self.backpressure = Some((latest, before + 1));
        }
        self.min_rtt_ns = self.min_rtt_ns.min(reply.rtt_ns);
        self.replies += 1;
        self.seen_ns = now.time_ns;
        self.latest = reply;
    }

    /// Whether the latest reply shows a queue that is congested, held back or unread.
    pub(crate) fn is_congested(&self) -> bool {
        let Reply { local, hops, .. } = &self.latest;
        whole_queue(&self.latest).congested
            || hops.iter().any(|hop| hop.victim)
            || local.as_ref().is_some_and(|local| local.queue.congested)
    }

    pub(crate) fn has_addresses(&self) -> bool {
        self.latest.hops.iter().any(|hop| hop.address.is_some())
    }

    /// The index of the row that says most: the sum, or where that is unknown the longest queue.
    pub(crate) fn main_row(&self) -> usize {
        let rows = self.rows();
        let mean = |&index: &usize| rows[index].series.and_then(|series| series.delays.mean());
        let longest = (0..rows.len() - 1).filter(|_| self.latest.partial).max_by_key(mean);
        longest.unwrap_or(rows.len() - 1)
    }

    /// Whether any of its nodes has had flow control.
    pub(crate) fn has_headroom(&self) -> bool {
        self.whole.least_headroom.is_some()
    }

    /// How many series it holds.
    pub(crate) fn queues(&self) -> usize {
        self.hops.len() + 2 + usize::from(self.unread.is_some())
    }
}

impl Route {
    pub(crate) fn of(reply: &Reply) -> Self {
        let hops = hops_with_ingress(reply).map(|(hop, ingress)| {
            (hop.distance, [ingress.and_then(|ingress| ingress.id), hop.node.id, hop.egress.id])
        });
        let is_aggregate = reply.aggregate.is_some();
        Self {
            routers: reply.routers,
            is_aggregate,
            is_partial: reply.partial,
            hops: hops.collect(),
        }
    }
}

impl Row<'_> {
    /// Its distance, such as `2` or `3-5`; empty for the uplink and the sum.
    pub fn distance(&self) -> String {
        match self.kind {
            Kind::Node(hop) => hop.distance.to_string(),
            Kind::Unobserved { first, last, .. } if first == last => first.to_string(),
            Kind::Unobserved { first, last, .. } => format!("{first}-{last}"),
            Kind::Local(_) | Kind::Unread { .. } | Kind::Whole => String::new(),
        }
    }

    /// Its queue in words, such as `edge1 eth2`.
    pub fn location(&self) -> String {
        match self.kind {
            Kind::Local(interface) => format!("this host's own {interface}"),
            Kind::Node(hop) => findings::location(hop),
            Kind::Unobserved { .. } => "unobserved".to_owned(),
            Kind::Unread { between, .. } => format!("unread, {between}"),
            Kind::Whole => "the whole path".to_owned(),
        }
    }

    pub(crate) fn node(&self) -> String {
        match self.kind {
            Kind::Local(_) => "local".to_owned(),
            Kind::Node(hop) => label(&hop.node),
            Kind::Unobserved { .. } => "unobserved".to_owned(),
            Kind::Unread { .. } => "unread".to_owned(),
            Kind::Whole => "path".to_owned(),
        }
    }

    pub(crate) fn address(&self) -> String {
        match self.kind {
            Kind::Node(hop) => cell(hop.address),
            _ => String::new(),
        }
    }

    pub(crate) fn interfaces(&self) -> String {
        match self.kind {
            Kind::Local(interface) => cell(Some(interface)),
            Kind::Node(hop) => format!("{}>{}", label(&hop.ingress), label(&hop.egress)),
            Kind::Unobserved { .. } | Kind::Unread { .. } | Kind::Whole => String::new(),
        }
    }
}

/// Each hop, with its ingress where the router before it is unobserved. Elsewhere that router's
/// egress has named the link.
fn hops_with_ingress(reply: &Reply) -> impl Iterator<Item = (&Hop, Option<&Label>)> {
    reply.hops.iter().scan(0, |before, hop| {
        let follows_gap = hop.distance.saturating_sub(std::mem::replace(before, hop.distance)) > 1;
        Some((hop, follows_gap.then_some(&hop.ingress)))
    })
}

fn unread_queue(reply: &Reply) -> Queue {
    Queue {
        delay_ns: reply.check.as_ref().and_then(|check| check.unexplained_ns),
        congested: reply.unexplained().is_some(),
        ..Queue::default()
    }
}

fn whole_queue(reply: &Reply) -> Queue {
    // A sum of 0 is known only if every router has given its part.
    let sum = |of: fn(&Queue) -> Option<u32>| {
        let parts = || reply.hops.iter().map(|hop| of(&hop.queue));
        let sum = parts().flatten().reduce(u32::saturating_add)?;
        (sum > 0 || reply.unobserved == 0 && !reply.partial && parts().all(|part| part.is_some()))
            .then_some(sum)
    };
    let of_hops = || Queue {
        bytes: reply.hops.iter().filter_map(|hop| hop.queue.bytes).max(),
        headroom_bytes: reply.hops.iter().filter_map(|hop| hop.queue.headroom_bytes).min(),
        congested: reply.hops.iter().any(|hop| hop.queue.congested),
        drops_per_second: sum(|queue| queue.drops_per_second),
        marks_per_second: sum(|queue| queue.marks_per_second),
        ..Queue::default()
    };
    let queue = reply.aggregate.as_ref().map_or_else(of_hops, |whole| whole.queue.clone());
    let congested = queue.congested || reply.unexplained().is_some();
    Queue { delay_ns: reply.total_ns(), congested, ..queue }
}
