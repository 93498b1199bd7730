//! What is measured between `measure_from` and `measure_until`.

use std::collections::BTreeMap;
use std::ops::Range;

use falcon_proto::Rate;

use super::context::Context;
use crate::Scenario;
use crate::results::{Fairness, Share, Window};
use crate::traffic::{ENDLESS, Flow};

#[derive(Default)]
pub(super) struct Measured {
    /// The reliable flows that have started in it, and their bytes unless one has no end.
    flows: u64,
    offered: u64,
    has_endless: bool,
    /// As it began and as it ended.
    edges: Vec<Edge>,
    fairness: Option<Fairness>,
}

struct Edge {
    goodput: u64,
    /// The flows that have ever started, the bytes of cross traffic, and the changes of paths.
    disturbances: [u64; 3],
    /// What each flow that is under way has delivered, by its number.
    delivered: BTreeMap<u64, u64>,
}

impl Measured {
    pub(super) fn note_start(&mut self, flow: &Flow) {
        self.flows += 1;
        self.offered = self.offered.saturating_add(flow.size);
        self.has_endless |= flow.size == ENDLESS;
    }

    /// `goodput` is that of the whole run, which may have ended sooner.
    pub(super) fn results(&self, scenario: &Scenario, goodput: u64) -> Option<Window> {
        let Range { start, end } = scenario.window.clone()?;
        let network = &scenario.network;
        let rate: Rate = (0..network.hosts as u16).map(|host| network.rate_of(host)).sum();
        let load = |bytes: u64| bytes as f64 * 8e9 / (end - start) as f64 / rate.bps() as f64;
        let [before, after] =
            [0, 1].map(|edge| self.edges.get(edge).map_or(goodput, |it| it.goodput));
        Some(Window {
            from_ns: start,
            until_ns: end,
            flows: self.flows,
            offered_load: (!self.has_endless).then(|| load(self.offered)),
            delivered_load: load(after - before),
            fairness: self.fairness,
        })
    }
}

/// The measured time begins or ends.
pub(super) fn note_edge(cx: &mut Context) {
    let Context { scenario, flows, recorder, routing, wires, .. } = cx;
    let running =
        || flows.table.iter().filter(|(_, flow)| !flow.is_over && flow.spec.rate.is_none());
    let delivered =
        running().map(|(_, flow)| (flow.number, flow.sender.bytes(0, flow.receiver.expected)));
    let edge = Edge {
        goodput: recorder.bytes.goodput,
        disturbances: [recorder.flows.started, recorder.cross_traffic, recorder.flows.moves],
        delivered: delivered.collect(),
    };
    if let (Some(first), Some(window)) = (recorder.measured.edges.first(), &scenario.window) {
        let transport = &scenario.transport;
        let payload_part =
            f64::from(transport.payload) / f64::from(transport.payload + transport.overhead());
        let share = |(id, flow): (usize, &super::flow::Flow)| {
            let bytes = edge.delivered[&flow.number] - first.delivered.get(&flow.number)?;
            let path = routing.path(flow.spec.from, routing.forward(id, flow.label));
            let links = path
                .map(|(port, link)| (wires.index_of(port), link.rate.bps() as f64 * payload_part));
            Some(Share {
                rate: bytes as f64 * 8e9 / (window.end - window.start) as f64,
                links: links.collect(),
            })
        };
        let shares: Vec<_> = running().filter_map(share).collect();
        let are_alone = first.disturbances == edge.disturbances
            && shares.len() == first.delivered.len()
            && !transport.path_choice.sprays()
            && scenario.failures.iter().all(|failure| !failure.changes_within(window));
        recorder.measured.fairness = Fairness::of(&shares, are_alone);
    }
    recorder.measured.edges.push(edge);
}
