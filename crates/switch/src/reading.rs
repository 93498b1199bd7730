//! The switch as a FALCON transit node.
//!
//! Port *n* has the interface id and the adjacency *n* + 1.

use std::time::Duration;

use falcon_proto::share::QueueState;
use falcon_proto::transit::Router;
use falcon_proto::{Rate, Time};
use falcon_wire::header::Declaration;
use falcon_wire::{Adjacency, Dscp, InterfaceId, NodeId, Reading, Utilization};

use crate::{Frame, Switch};

impl<P: Frame> Switch<P> {
    /// The switch at one instant, for [`falcon_proto::Transit`].
    pub fn router(&mut self, now: Time) -> impl Router {
        self.router_for(now, 0)
    }

    /// The same for the probes of one [flow](crate::Header::flow).
    pub fn router_for(&mut self, now: Time, flow: u32) -> impl Router {
        Instant { switch: self, now, flow }
    }

    /// As [`Self::read`], but under flow queuing the depth and the delay are one flow's own.
    pub fn read_flow(
        &self,
        now: Time,
        ingress: usize,
        egress: usize,
        class: usize,
        flow: u32,
    ) -> Reading {
        let mut reading = self.read(now, ingress, egress, class);
        let queue = &self.queues[egress * self.classes.len() + class];
        if let Some(flows) = queue.aqm.as_ref().and_then(|aqm| aqm.flows()) {
            let part = flows.ahead_of(flow) as f64 / queue.depth.max(1) as f64;
            reading.depth = Some(flows.depth_of(flow).try_into().unwrap_or(u32::MAX));
            reading.delay = reading.delay.map(|all| all.mul_f64(part));
            reading.queues_by_flow = Some(true);
            reading.queue_sent = None;
        }
        reading
    }

    /// What it reports to a flow of `class` that comes by `ingress` and leaves by `egress`.
    pub fn read(&self, now: Time, ingress: usize, egress: usize, class: usize) -> Reading {
        let port = &self.ports[egress];
        let now = now.as_nanos();
        let queue = &self.queues[egress * self.classes.len() + class];
        let clamped = |bytes: u64| Some(bytes.try_into().unwrap_or(u32::MAX));
        let mut reading = Reading::default();
        reading.depth = clamped(queue.depth);
        reading.delay = Some(self.delay(now, egress, class));
        let congested_above =
            port.ecn.map_or(CONGESTED_FRAMES * u64::from(self.max_frame), |ecn| ecn.min);
        // A second is far too long in a fabric, so the flag uses the window of the other rates.
        let is_dropping = queue.drops.any_within(now, port.window);
        reading.congested = Some(queue.depth > congested_above || is_dropping);
        reading.drops_per_second = Some(queue.drops.in_last_second(now));
        reading.marks_per_second = Some(queue.marks.in_last_second(now));
        reading.link_depth = clamped(port.depth);
        reading.queues_by_flow = Some(false);
        reading.utilization = Some(Utilization::of_fraction(port.utilization(now)));
        reading.capacity_kbps = clamped(port.rate / 1000);
        reading.timestamp_ns = Some(now as u32);
        reading.link_sent = Some(port.sent as u32);
        reading.queue_sent = Some(queue.sent as u32);

        if self.classes[class].is_lossless {
            let recent = queue.recent(now, port.window);
            reading.throttled = Some(queue.gate.is_throttled());
            let permille = (1000 * u128::from(recent.withheld_ns)).checked_div(recent.nanos.into());
            let at_this_instant = 1000 * u16::from(queue.gate.opens().is_none());
            reading.throttled_permille =
                Some(permille.map_or(at_this_instant, |share| share.min(1000) as u16));
        }
        let account = &self.accounts[ingress * self.classes.len() + class];
        if account.is_lossless() {
            reading.buffered = clamped(account.occupancy());
            reading.headroom = clamped(self.buffer.room(account));
            reading.throttling = Some(account.is_throttling());
        }
        reading
    }

    /// The depth over the rate at which the queue has lately been served while it had packets, so that
    /// pauses and other classes both count. One frame is taken as about to leave, which makes the
    /// delay of a stopped queue grow with the time that it has stood.
    fn delay(&self, now: u64, egress: usize, class: usize) -> Duration {
        let port = &self.ports[egress];
        if port.backlogged & 1 << class == 0 {
            return Duration::ZERO;
        }
        let queue = &self.queues[egress * self.classes.len() + class];
        let recent = queue.recent(now, port.window);
        let served = (recent.sent + u64::from(self.max_frame)) as f64;
        let nanos_per_byte = (recent.backlogged_ns as f64 / served).max(8e9 / port.rate as f64);
        Duration::from_nanos((queue.depth as f64 * nanos_per_byte) as u64)
    }
}

struct Instant<'a, P> {
    switch: &'a mut Switch<P>,
    now: Time,
    flow: u32,
}

impl<P> Instant<'_, P> {
    fn port(&self, id: u16) -> Option<usize> {
        usize::from(id).checked_sub(1).filter(|&port| port < self.switch.ports.len())
    }

    fn class(&self, dscp: Dscp) -> usize {
        let classes = &self.switch.classes;
        classes.iter().position(|class| class.dscp == dscp).unwrap_or(classes.len() - 1)
    }
}

impl<P: Frame> Router for Instant<'_, P> {
    /// The lab's switches have one route to each destination.
    fn keeps_to_flows(&self) -> bool {
        true
    }

    fn arrival_adjacency(&mut self, arrival: InterfaceId) -> Option<Adjacency> {
        self.port(arrival.0).map(|_| Adjacency(arrival.0))
    }

    fn interface_of(&self, adjacency: Adjacency) -> Option<InterfaceId> {
        self.port(adjacency.0).map(|_| InterfaceId(adjacency.0))
    }

    fn read_queue(&self, forward: InterfaceId, upstream: InterfaceId, class: Dscp) -> Reading {
        (self.port(upstream.0).zip(self.port(forward.0)))
            .map(|(ingress, egress)| {
                self.switch.read_flow(self.now, ingress, egress, self.class(class), self.flow)
            })
            .unwrap_or_default()
    }

    /// What other classes send and what pauses withhold count as arriving too, so the whole link serves
    /// the queue.
    fn share(
        &mut self,
        forward: InterfaceId,
        class: Dscp,
        node: NodeId,
        declaration: &Declaration,
        reading: &mut Reading,
    ) {
        let is_shared = reading.queues_by_flow != Some(true);
        let Some(egress) = self.port(forward.0).filter(|_| is_shared) else { return };
        let index = egress * self.switch.classes.len() + self.class(class);
        let port = &self.switch.ports[egress];
        let queue = &mut self.switch.queues[index];
        let service_rate = port.rate / 8;
        let withheld = Duration::from_nanos(queue.gate.withheld_ns(self.now));
        let withheld = Rate::from_bps(port.rate).bytes_in(withheld);
        let state = QueueState {
            arrivals: port.sent + queue.depth + queue.dropped_bytes + withheld,
            depth: queue.depth.try_into().unwrap_or(u32::MAX),
            target: TARGET_DEPTH,
            service_rate,
            recent_rate: (port.utilization(self.now.as_nanos()) * service_rate as f64) as u64,
        };
        queue.ledger.get_or_insert_default().serve(self.now, node, &state, declaration, reading);
    }

    fn wait(&self, interface: InterfaceId, class: Dscp) -> Option<Duration> {
        Some(self.switch.delay(self.now.as_nanos(), self.port(interface.0)?, self.class(class)))
    }
}

/// Two full frames keep a link busy between one paced packet and the next.
const TARGET_DEPTH: u32 = 3028;
/// Without an ECN threshold to go by, more than a burst's worth.
const CONGESTED_FRAMES: u64 = 32;
