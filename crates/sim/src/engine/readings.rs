//! Readings as they reach a sender, and the statistics of their ages and root causes.

use std::collections::BTreeMap;
use std::time::Duration;

use falcon_proto::{HopReport, PathReport, Root};

use super::context::Context;
use super::packet::Packet;
use crate::network::Network;
use crate::results::Staleness;
use crate::{Port, Results};

#[derive(Default)]
pub(super) struct Readings {
    /// Reused from one echo to the next, to save allocations.
    echoed: PathReport,
    echoes: u64,
    pub(super) ages: Ages,
    roots: BTreeMap<RootCause, u64>,
}

/// By hop, with sums instead of the means.
#[derive(Default)]
pub(super) struct Ages(Vec<Staleness>);

/// A [`Root`], in the terms of the network.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum RootCause {
    Queue(Port),
    Beside(u16),
    Beyond(Port),
}

impl Readings {
    /// The report that an acknowledgment's stamps make.
    #[inline(always)]
    pub(super) fn on_echo(&mut self, cx: &Context, packet: Packet) -> &PathReport {
        let ack = &cx.packets[packet];
        let report = &mut self.echoed;
        cx.stamps.read(packet, report);
        report.sequence = ack.sequence;
        report.rtt = Duration::from_nanos(cx.events.now - ack.sent_at);
        report.baseline_rtt = Duration::from_nanos(cx.flows[ack.flow].base_rtt);
        if self.echoes.is_multiple_of(ECHOES_PER_MEASUREMENT) {
            self.ages.add(cx, ack.flow, &report.hops);
        }
        self.echoes += 1;
        report
    }

    /// The report that a switch's notice makes together with the earlier ones.
    pub(super) fn on_notice(&mut self, cx: &mut Context, packet: Packet) -> Option<PathReport> {
        let now = cx.events.now;
        let notice = cx.packets[packet];
        let mut new = cx.packets.notices[notice.attachment as usize];
        let age = new.reading.timestamp_ns.map(|taken| (now as u32).wrapping_sub(taken));
        new.feedback_delay = age.map(|age| 2 * Duration::from_nanos(age.into()));
        let flow = &mut cx.flows[notice.flow];
        let report = &mut flow.sampler.as_mut().filter(|_| !flow.is_over)?.notices;
        let hops = &mut report.hops;
        let index = hops.partition_point(|known| known.hop.distance < new.hop.distance);
        match hops.get_mut(index) {
            Some(known) if known.hop == new.hop => *known = new,
            // The path has changed here, so the later hops' readings no longer hold.
            Some(known) if known.hop.distance == new.hop.distance => {
                drop(hops.splice(index.., [new]))
            }
            _ => hops.insert(index, new),
        }
        report.sequence = report.sequence.wrapping_add(1);
        report.rtt = Duration::from_nanos(now - notice.sent_at);
        let report = report.clone();
        self.ages.add(cx, notice.flow, &[new]);
        Some(report)
    }

    /// Derives the flow's chance of a mark from a reply's or a notice's report, and counts its root.
    pub(super) fn on_report(&mut self, cx: &mut Context, id: usize, report: &PathReport) {
        let unmarked = report.hops.iter().map(|hop| {
            let port = Port::egress_of(hop);
            let switch = &cx.scenario.switches[usize::from(port.node) - cx.scenario.network.hosts];
            let ecn = switch.ports[usize::from(port.index)].ecn;
            1.0 - ecn.zip(hop.reading.depth).map_or(0.0, |(ecn, depth)| ecn.chance(depth.into()))
        });
        if let Some(sampler) = &mut cx.flows[id].sampler {
            sampler.mark_chance = 1.0 - unmarked.product::<f64>();
        }
        let has_backpressure = report.victims().next().is_some()
            || report.hops.iter().any(|hop| hop.reading.throttling == Some(true));
        let root = match report.root().filter(|_| has_backpressure) {
            Some(Root::Queue(hop)) => RootCause::Queue(Port::egress_of(hop)),
            Some(Root::Beside(hop)) => RootCause::Beside(hop.hop.node.0),
            Some(Root::Beyond(hop)) => RootCause::Beyond(Port::egress_of(hop)),
            _ => return,
        };
        *self.roots.entry(root).or_default() += 1;
    }

    pub(super) fn add_results(&self, network: &Network, results: &mut Results) {
        let mean = |&hop: &Staleness| {
            let count = hop.readings as f64;
            Staleness { mean_ns: hop.mean_ns / count, bound_ns: hop.bound_ns / count, ..hop }
        };
        results.staleness = self.ages.0.iter().filter(|hop| hop.readings > 0).map(mean).collect();
        let name = |root| match root {
            RootCause::Queue(port) => network.port_name(port),
            RootCause::Beside(node) => format!("another port of {}", network.node(node).name),
            RootCause::Beyond(port) => format!("beyond {}", network.port_name(port)),
        };
        results.roots = self.roots.iter().map(|(&root, &count)| (name(root), count)).collect();
    }
}

impl Ages {
    /// Adds the ages of readings that have just reached a flow's sender, unless its path has changed.
    pub(super) fn add(&mut self, cx: &Context, id: usize, hops: &[HopReport]) {
        let flow = &cx.flows[id];
        let path = cx.routing.path(flow.spec.from, cx.routing.forward(id, flow.label));
        let mut propagation = 0;
        for ((port, link), distance) in path.zip(0..=u8::MAX) {
            let is_here =
                |hop: &&HopReport| hop.hop.distance == distance && Port::egress_of(hop) == port;
            if let Some(taken) = hops.iter().find(is_here).and_then(|hop| hop.reading.timestamp_ns)
            {
                let age = u64::from((cx.events.now as u32).wrapping_sub(taken));
                self.0.resize(self.0.len().max(usize::from(distance) + 1), Staleness::default());
                let sum = &mut self.0[usize::from(distance)];
                sum.hop = distance;
                sum.readings += 1;
                sum.max_ns = sum.max_ns.max(age);
                sum.mean_ns += age as f64;
                sum.bound_ns += propagation as f64;
            }
            propagation += link.delay;
        }
    }
}

/// Measuring an echo's age takes a walk along its path.
const ECHOES_PER_MEASUREMENT: u64 = 64;
