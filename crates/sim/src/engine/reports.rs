//! Readings that do not ride on acknowledgments: the switches' own notices, and what a sender makes of
//! those and of P'.

use std::collections::BTreeMap;
use std::time::Duration;

use falcon_proto::{HopReport, PathReport, Root, Source, Time, source};
use falcon_switch::Frame;
use falcon_wire::header::reading_words;
use falcon_wire::path_record::Hop;
use falcon_wire::{InterfaceId, NodeId, ipv6};
use fastrand::Rng;
use slab::Slab;

use super::Engine;
use super::packet::{Body, Kind, PRIORITY, Packet, Route};
use crate::results::Staleness;
use crate::{ETHERNET_LEN, Port, Scenario, Signal};

/// One flow's end of the signal.
pub(super) struct Listener {
    pub(super) source: Option<Source>,
    /// Whether its manager says when to probe, in place of what follows.
    pub(super) is_paced_by_manager: bool,
    is_sample_due: bool,
    interval: u64,
    /// The payload that must be sent between two samples, and what is still missing of it.
    spacing: u64,
    bytes_to_go: u64,
    /// When it last probed, and how long it may then go without data before it probes anyway.
    pub(super) probed: u64,
    patience: u64,
    /// The chance that the reported queues would mark a packet. It stands in for the echoed marks.
    pub(super) mark_chance: f64,
    next_sample: u64,
    /// The latest notice of each switch.
    heard: PathReport,
}

#[derive(Default)]
pub(super) struct Reports {
    pub(super) notices: Slab<HopReport>,
    /// Kept from one echo to the next, for its memory.
    pub(super) echoed: Option<Box<PathReport>>,
    /// By hop, with sums in place of the means.
    staleness: Vec<Staleness>,
    pub(super) roots: BTreeMap<Blamed, u64>,
}

/// A root, in the terms of the network.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Blamed {
    Queue(Port),
    Beside(u16),
    Beyond(Port),
}

pub(super) fn source(scenario: &Scenario, class: u8, base_rtt: u64, random: &mut Rng) -> Source {
    let (transport, mut config) = (&scenario.transport, source::Config::default());
    (config.monitored, config.fields) =
        (scenario.classes[usize::from(class)].dscp, transport.fields);
    config.follows_flow_control = false;
    config.timeout = Duration::from_nanos((16 * base_rtt).max(transport.min_timeout));
    let mut source = Source::new(config, std::array::from_fn(|_| random.u8(..)));
    source.synchronize(Time::ZERO, 0);
    source
}

impl Listener {
    pub(super) fn new(scenario: &Scenario, class: u8, base_rtt: u64, random: &mut Rng) -> Self {
        let transport = &scenario.transport;
        let source =
            (transport.signal == Signal::Falcon).then(|| source(scenario, class, base_rtt, random));
        let mut heard = PathReport::default();
        heard.baseline_rtt = Duration::from_nanos(base_rtt);
        let interval = transport.interval.unwrap_or(base_rtt / 4).max(LEAST_INTERVAL);
        let (spacing, patience) = (transport.spacing, FIRST_PATIENCE * interval);
        Self {
            source,
            is_paced_by_manager: false,
            is_sample_due: false,
            interval,
            spacing,
            bytes_to_go: 0,
            probed: 0,
            patience,
            mark_chance: 0.0,
            next_sample: 0,
            heard,
        }
    }

    /// Follows the manager's call for a probe. Without a source, the next data packet stands in.
    pub(super) fn follow_manager(&mut self) {
        (self.is_paced_by_manager, self.is_sample_due) = (true, self.source.is_none());
    }

    /// Whether a data packet brings a probe with it, or asks the switches for notices. Going by bytes
    /// too keeps telemetry to a share of the data, however many flows crowd a link.
    pub(super) fn takes_sample(&mut self, now: u64, payload: u32) -> bool {
        if self.is_paced_by_manager {
            return std::mem::take(&mut self.is_sample_due);
        }
        self.bytes_to_go = self.bytes_to_go.saturating_sub(payload.into());
        let is_due = now >= self.next_sample && self.bytes_to_go == 0;
        if is_due {
            (self.next_sample, self.bytes_to_go) = (now + self.interval, self.spacing);
            (self.probed, self.patience) = (now, FIRST_PATIENCE * self.interval);
        }
        is_due
    }

    /// Whether a flow that sends too little for a sample probes now, and when to ask again. It does so
    /// ever more rarely.
    pub(super) fn loses_patience(&mut self, now: u64) -> (bool, u64) {
        let is_due = now >= self.probed + self.patience;
        if is_due {
            (self.probed, self.patience) = (now, 2 * self.patience);
        }
        (is_due, self.probed + self.patience)
    }
}

impl Reports {
    pub(super) fn staleness(&self) -> Vec<Staleness> {
        let measured = self.staleness.iter().filter(|hop| hop.readings > 0);
        measured
            .map(|&hop| {
                let count = hop.readings as f64;
                Staleness { mean_ns: hop.mean_ns / count, bound_ns: hop.bound_ns / count, ..hop }
            })
            .collect()
    }
}

impl Engine<'_> {
    /// Sends the reading of the queue that `data` has just left, in the priority class.
    #[inline(never)]
    pub(super) fn send_notice(&mut self, ingress: u16, out: Port, data: Packet) {
        let words = reading_words(self.scenario.transport.fields) as u32;
        let size = ETHERNET_LEN + ipv6::HEADER_LEN as u32 + UDP_LEN + 4 * words;
        let (body, header) = (self.bodies[data], self.header(self.bodies[data].flow, true));
        let home = self.routes.next(out.node, header.target, &header.hash);
        let Some(index) = home.filter(|_| self.scenario.network.node(out.node).has_falcon) else {
            return;
        };
        let now = self.time();
        let reading =
            self.switch(out.node).read(now, ingress.into(), out.index.into(), data.class());
        let [from, to] = [ingress, out.index].map(|index| InterfaceId(index + 1));
        let hop = Hop { distance: data.hops(), node: NodeId(out.node), ingress: from, egress: to };
        let cargo = self
            .reports
            .notices
            .insert(HopReport::new(hop, reading.only(self.scenario.transport.fields)))
            as u32;
        let place = self.bodies.insert(Body { cargo, ..body });
        let notice = Packet::new(Kind::Notice, place, PRIORITY, size, Route::default());
        self.flows[body.flow as usize].references += 1;
        self.recorder.bytes.created += u64::from(size);
        self.offer(ingress, Port { index, ..out }, notice);
    }

    #[inline(never)]
    pub(super) fn receive_notice(&mut self, notice: Packet) {
        let notice = self.bodies[notice];
        let (mut new, flow) =
            (self.reports.notices[notice.cargo as usize], &mut self.flows[notice.flow as usize]);
        let age = new.reading.timestamp_ns.map(|taken| (self.now as u32).wrapping_sub(taken));
        new.loop_delay = age.map(|age| 2 * Duration::from_nanos(age.into()));
        let Some(listener) = flow.listener.as_mut().filter(|_| !flow.is_over) else { return };
        let hops = &mut listener.heard.hops;
        let place = hops.partition_point(|known| known.hop.distance < new.hop.distance);
        match hops.get_mut(place) {
            Some(known) if known.hop == new.hop => *known = new,
            // The path has changed here, and so what is known beyond no longer holds.
            Some(known) if known.hop.distance == new.hop.distance => {
                drop(hops.splice(place.., [new]))
            }
            _ => hops.insert(place, new),
        }
        listener.heard.sequence = listener.heard.sequence.wrapping_add(1);
        listener.heard.rtt = Duration::from_nanos(self.now - notice.sent_at);
        let report = listener.heard.clone();
        self.measure_staleness(notice.flow, &[new]);
        self.take_report(notice.flow, &report);
    }

    pub(super) fn take_report(&mut self, id: u32, report: &PathReport) {
        let unmarked = report.hops.iter().map(|hop| {
            let port = Port::egress_of(hop);
            let ecn = self.scenario.switches[usize::from(port.node) - self.hosts].ports
                [usize::from(port.index)]
            .ecn;
            1.0 - ecn.zip(hop.reading.depth).map_or(0.0, |(ecn, depth)| ecn.chance(depth.into()))
        });
        if let Some(listener) = &mut self.flows[id as usize].listener {
            listener.mark_chance = 1.0 - unmarked.product::<f64>();
        }
        let has_backpressure = report.victims().next().is_some()
            || report.hops.iter().any(|hop| hop.reading.throttling == Some(true));
        let blamed = match report.root().filter(|_| has_backpressure) {
            Some(Root::Queue(hop)) => Some(Blamed::Queue(Port::egress_of(hop))),
            Some(Root::Beside(hop)) => Some(Blamed::Beside(hop.hop.node.0)),
            Some(Root::Beyond(hop)) => Some(Blamed::Beyond(Port::egress_of(hop))),
            _ => None,
        };
        if let Some(blamed) = blamed {
            *self.reports.roots.entry(blamed).or_default() += 1;
        }
        self.report_to_controller(id, report);
        self.follow_controller(id);
    }

    /// Notes the age of readings that have just reached a flow's sender, unless its path has changed.
    pub(super) fn measure_staleness(&mut self, id: u32, hops: &[HopReport]) {
        let (mut sums, mut bound) = (std::mem::take(&mut self.reports.staleness), 0);
        let flow = &self.flows[id as usize];
        for ((port, link), distance) in
            self.path(flow.spec.from, self.labelled(id, flow.label)).zip(0..=u8::MAX)
        {
            let read = hops
                .iter()
                .find(|hop| hop.hop.distance == distance && Port::egress_of(hop) == port);
            if let Some(taken) = read.and_then(|hop| hop.reading.timestamp_ns) {
                let age = u64::from((self.now as u32).wrapping_sub(taken));
                sums.resize(sums.len().max(usize::from(distance) + 1), Staleness::default());
                let sum = &mut sums[usize::from(distance)];
                (sum.hop, sum.readings, sum.max_ns) =
                    (distance, sum.readings + 1, sum.max_ns.max(age));
                (sum.mean_ns, sum.bound_ns) =
                    (sum.mean_ns + age as f64, sum.bound_ns + bound as f64);
            }
            bound += link.delay;
        }
        self.reports.staleness = sums;
    }
}

const UDP_LEN: u32 = 8;
/// For a path with next to no delay.
const LEAST_INTERVAL: u64 = 10;
/// In intervals.
const FIRST_PATIENCE: u64 = 16;
