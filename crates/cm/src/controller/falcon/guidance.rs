//! What the readings of a macroflow's paths add up to.

use std::time::Duration;

use falcon_proto::{HopReport, PathReport, Rate, Time};
use falcon_wire::header::Declaration;
use falcon_wire::path_record::Hop;
use falcon_wire::{InterfaceId, NodeId, Reading};

use super::law::{Link, NEARLY_LIMITING, Sender};
use super::mode::Mode;
use super::probing::reply_len;
use crate::bottleneck::link_of;
use crate::loss::may_drop;

#[derive(Debug, Clone)]
pub(super) struct Guidance {
    links: Vec<Link>,
    /// The link that allows the least.
    pub(super) bottleneck: Link,
    pub(super) mode: Mode,
    /// In whole frames.
    pub(super) rate: Rate,
    /// When that was last set.
    pub(super) adjusted: Time,
    /// The highest rates of this round and the last, whose data may still be in flight.
    pub(super) peaks: [Rate; 2],
    pub(super) baseline_rtt: Duration,
    /// The data's RTT without the queues that were read.
    pub(super) empty_rtt: Duration,
    pub(super) queuing: Duration,
    pub(super) deepest: u64,
    pub(super) reply_len: u64,
    pub(super) is_whole_path: bool,
    pub(super) has_dropping_hop: bool,
}

impl Guidance {
    /// `None` if no hop has a usable reading.
    pub(super) fn of(
        report: &PathReport,
        mut before: Option<Self>,
        sender: &Sender<'_>,
    ) -> Option<Self> {
        let whole = report.carried_aggregate.map(|aggregate| {
            let mut reading = Reading::default();
            reading.delay = aggregate.delay;
            reading.congested = Some(aggregate.is_congested);
            let unknown = InterfaceId::UNKNOWN;
            let hop = Hop { distance: 1, node: NodeId(0), ingress: unknown, egress: unknown };
            [HopReport::new(hop, reading)]
        });
        let hops = whole.as_ref().map_or(&report.hops[..], |whole| whole);

        // The macroflow's other paths take turns with this one.
        let mut links = before.as_mut().map(|it| std::mem::take(&mut it.links)).unwrap_or_default();
        let lifetime = sender.rtt + 4 * sender.probe_interval;
        links.retain(|link| sender.now - link.seen <= lifetime);
        let mut read = 0;
        let mut queuing = Duration::ZERO;
        for hop in hops {
            let known = links.iter().position(|link| link.id == link_of(hop));
            let earlier = known.map(|at| links.swap_remove(at));
            let link =
                Link::read(hop, earlier.as_ref(), sender).filter(|_| links.len() < MAX_LINKS);
            read += usize::from(link.is_some());
            queuing += link.map_or(Duration::ZERO, |link| link.delay);
            links.extend(link);
        }

        let bottleneck = *links
            .iter()
            .min_by_key(|link| link.allowed)
            .filter(|link| link.allowed < Rate::MAX)?;
        let rate = bottleneck.allowed;
        let depth = |link: &Link| link.reading.depth.map_or(rate.bytes_in(link.delay), u64::from);
        // Of several paths the longest counts, until it has not been heard of for a while.
        let fade =
            |it: &Self| it.baseline_rtt.saturating_sub((sender.now - it.bottleneck.seen) / 4);
        Some(Self {
            bottleneck,
            mode: before.as_ref().map_or(Mode::START, |it| it.mode),
            rate,
            adjusted: sender.now,
            peaks: before.as_ref().map_or([rate; 2], |it| [it.peaks[0].max(rate), it.peaks[1]]),
            baseline_rtt: report.baseline_rtt.max(before.as_ref().map_or(Duration::ZERO, fade)),
            empty_rtt: report.baseline_rtt,
            queuing,
            deepest: links.iter().map(depth).max()?,
            reply_len: reply_len(report.hops.len()),
            is_whole_path: report.unobserved_hops == 0
                && !report.cut
                && !report.is_partial
                && read == hops.len(),
            has_dropping_hop: links.iter().any(|link| may_drop(&link.reading)),
            links,
        })
    }

    /// One RTT's change of the rate, towards a queue of a quarter of the RTT.
    pub(super) fn follow_delay(&mut self, now: Time, rtt: Duration) {
        let factor = (QUEUED_RTT * self.empty_rtt.div_duration_f64(rtt)).sqrt().max(0.5);
        let most = self.bottleneck.max_rate(false);
        // A sprayed stream reads pools of links, which have no time of their own and leave short queues
        // out. Others may keep those, and yielding to them without end would starve this sender.
        let is_pooled = self.links.iter().any(|link| link.reading.timestamp_ns.is_none());
        let is_short = is_pooled && rtt < SHORT_QUEUE_RTTS * self.empty_rtt;
        let counted = self.bottleneck.reading.senders.filter(|_| is_short);
        let least =
            most.mul_f64(counted.map_or(0.0, |it| 0.5 / f64::from(it.max(1))).max(MIN_PART));
        self.rate = self.rate.mul_f64(factor).clamp(least, most);
        self.peaks = [self.rate; 2];
        self.adjusted = now;
    }

    /// The nodes whose links limit the macroflow, or nearly do.
    pub(super) fn limited_at(&self) -> u16 {
        let limit = self.bottleneck.allowed.mul_f64(NEARLY_LIMITING);
        let limiting = self.links.iter().filter(|link| link.allowed <= limit);
        limiting.fold(0, |bits, link| bits | Declaration::bit_of(link.id.0))
    }
}

/// An RTT that is so many times the empty one shows a queue.
pub(super) const QUEUED_RTT: f64 = 1.25;
/// Of the link, for a sender that goes by its RTT.
const MIN_PART: f64 = 0.002;
const SHORT_QUEUE_RTTS: u32 = 4;
/// Of all the paths of one macroflow.
const MAX_LINKS: usize = 128;
