//! One flow's state, and the table that keeps it until its last packet and timer are gone.

use std::time::Duration;

use derive_more::{Index, IndexMut};
use falcon_cm::choice::Chooser;
use falcon_proto::Time;
use falcon_switch::Ect;
use slab::Slab;

use super::control::Control;
use super::event::{Ending, Events, Rare};
use super::packet::Route;
use super::plb::Plb;
use super::recovery::{Receiver, Sender};
use super::routing::Routing;
use super::sampler::Sampler;
use super::spraying::Spray;
use super::wire::TICKS;
use crate::network::Link;
use crate::observer::Completion;
use crate::schemes::Fabric;
use crate::{Port, Scenario, Signal, limits, traffic};

/// Times are in nanoseconds.
#[derive(Default)]
pub(super) struct Flow {
    pub(super) sender: Sender,
    pub(super) control: Control,
    pub(super) receiver: Receiver,
    /// Present under the signals that do not ride on acknowledgments.
    pub(super) sampler: Option<Box<Sampler>>,
    /// Present if its flow label may change.
    pub(super) steering: Option<Box<Steering>>,
    pub(super) spray: Option<Box<Spray>>,
    /// Of its packets, or if it is sprayed, of its controller's probes.
    pub(super) label: u32,
    pub(super) transit: Transit,
    pub(super) spec: traffic::Flow,
    /// The wire by which it leaves its host.
    pub(super) wire: usize,
    /// Forward and reverse. Both are empty where routes may change.
    pub(super) routes: [Route; 2],
    pub(super) is_over: bool,
    /// Its packets and events, and one more until it is over.
    pub(super) references: u32,
    pub(super) number: u64,
    /// A bit for each line of the series of rates that it counts towards.
    pub(super) lines: u16,
    pub(super) base_rtt: u64,
    pub(super) pattern: u32,
    start: u64,
    ideal: u64,
}

/// The time that a packet takes to its receiver if it meets no queue.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Transit {
    delay: u64,
    nanos_per_byte: f64,
}

/// What picks a flow's labels.
pub(super) enum Steering {
    Plb(Plb),
    /// A candidate's number is its label.
    Falcon(Box<Chooser>),
}

#[derive(Default, Index, IndexMut)]
pub(super) struct Flows {
    #[index]
    #[index_mut]
    pub(super) table: Slab<Flow>,
    /// Those that are not over.
    pub(super) active_count: usize,
    started: u64,
    /// The traffic patterns that will wake again.
    pub(super) patterns_due: usize,
    min_timeout: u64,
}

impl Flow {
    /// When its pacer lets the next packet go, or `u64::MAX` if it has none.
    #[inline]
    pub(super) fn paced_until(&self) -> u64 {
        if self.sender.has_data() { self.control.release / TICKS } else { u64::MAX }
    }

    /// Backs off exponentially while go-back-N makes no progress. Otherwise the missing packet could
    /// meet a queue full of its successors for ever.
    #[cold]
    pub(super) fn back_off(&mut self, now: u64) {
        if let Some(doublings) = self.sender.repeated_rewinds.checked_sub(1) {
            let wait = (self.base_rtt << doublings.min(20)).min(limits::TIME_NS);
            self.control.release = self.control.release.max((now + wait) * TICKS);
        }
    }

    pub(super) fn is_probed_by_manager(&self) -> bool {
        self.sampler.as_ref().is_some_and(|sampler| sampler.is_paced_by_manager)
    }

    #[inline]
    pub(super) fn has_window(&self) -> bool {
        self.sender.outstanding < self.control.window
    }

    pub(super) fn completion(&self, now: u64) -> Completion {
        Completion {
            flow: self.number,
            from: self.spec.from,
            to: self.spec.to,
            source_port: self.spec.source_port.unwrap_or(0),
            destination_port: self.spec.destination_port,
            size: self.sender.size,
            start: Time::from_nanos(self.start),
            time: Duration::from_nanos(now - self.start),
            ideal: Duration::from_nanos(self.ideal),
        }
    }
}

impl Transit {
    pub(super) fn over<'a>(links: impl Iterator<Item = &'a Link>) -> Self {
        links.fold(Self::default(), |sum, link| Self {
            delay: sum.delay + link.delay,
            nanos_per_byte: sum.nanos_per_byte + 8e9 / link.rate.bps() as f64,
        })
    }

    #[inline]
    pub(super) fn of(self, bytes: u32) -> u64 {
        self.delay + (f64::from(bytes) * self.nanos_per_byte) as i64 as u64
    }
}

impl Steering {
    #[inline(never)]
    pub(super) fn on_send(&mut self, now: Time, payload: u32) {
        match self {
            Self::Falcon(chooser) => chooser.sent(now, payload.into()),
            Self::Plb(plb) => plb.last_send = now.as_nanos(),
        }
    }
}

impl Flows {
    pub(super) fn new(scenario: &Scenario) -> Self {
        let min_timeout = scenario.transport.min_timeout;
        Self { patterns_due: scenario.traffic.len(), min_timeout, ..Self::default() }
    }

    /// Adds a flow that starts now, and gives its id and its first port.
    pub(super) fn insert(
        &mut self,
        scenario: &Scenario,
        routing: &mut Routing,
        now: u64,
        mut spec: traffic::Flow,
    ) -> (usize, Port) {
        let transport = &scenario.transport;
        let is_reliable = spec.rate.is_none();
        if !is_reliable {
            let frame = transport.payload + transport.header;
            spec.size = (spec.size * u64::from(transport.payload)).div_ceil(frame.into());
        }
        let id = self.table.vacant_key();
        let source_port =
            *spec.source_port.get_or_insert(traffic::FIRST_PORT + (self.started % 50_000) as u16);
        let ect = match spec.rival {
            Some(traffic::Rival::Cubic) => Ect::Classic,
            None if transport.scheme.fabric == Fabric::L4s => Ect::Scalable,
            None if transport.scheme.uses_marks => Ect::Classic,
            _ => Ect::None,
        };
        let [forward, reverse] = routing.add_flow(
            id,
            [spec.from, spec.to],
            [source_port, spec.destination_port],
            self.started,
            ect,
        );
        let port = Port { node: spec.from, index: routing.egress(spec.from, forward).unwrap_or(0) };

        let line_rate = scenario.network.link_at(port).rate;
        let links = || routing.path(spec.from, forward).map(|(_, link)| link);
        let base_rtt = links().map(|link| link.base_rtt(transport.payload)).sum::<u64>().max(1);
        let slowest = links().map(|link| link.rate).min().unwrap_or(line_rate);
        let is_own = is_reliable && spec.rival.is_none();
        let spray = Spray::new(transport.path_choice).filter(|_| is_own).map(Box::new);
        let recovery = scenario.recovery(spec.class, spray.is_some());
        let sender = Sender::new(spec.size, transport.payload, recovery, is_reliable);
        let routes = match spray {
            Some(_) => Default::default(),
            None => [routing.route(spec.from, forward), routing.route(spec.to, reverse)],
        };
        let frames = sender.size + u64::from(sender.packets) * u64::from(transport.header);
        let serialization = slowest.time_for(frames).unwrap_or(Duration::MAX);
        let is_sampled = is_own && transport.signal != Signal::Echo;
        self.table.insert(Flow {
            sender,
            control: Control::new(scenario, &spec, line_rate, slowest, base_rtt),
            sampler: is_sampled.then(|| Box::new(Sampler::new(transport, now, base_rtt))),
            spec,
            spray,
            transit: Transit::over(links()),
            routes,
            references: 1,
            number: self.started,
            base_rtt,
            start: now,
            ideal: base_rtt + serialization.as_nanos().min(1 << 62) as u64,
            ..Flow::default()
        });
        self.started += 1;
        self.active_count += 1;
        (id, port)
    }

    /// Starts the retransmission timer, unless it is running.
    pub(super) fn start_timer(&mut self, id: usize, events: &mut Events) {
        let flow = &mut self[id];
        if !flow.is_over && !std::mem::replace(&mut flow.sender.has_timer, true) {
            flow.references += 1;
            events.schedule(self.deadline(id, events.now), Rare::Timeout(id));
        }
    }

    /// The retransmission timeout is three RTTs, doubled for each timeout in a row.
    pub(super) fn timeout(&self, id: usize) -> u64 {
        let flow = &self[id];
        let srtt = flow.control.path.srtt().map_or(0, |srtt| srtt.as_nanos() as u64);
        let doublings = if flow.sender.outstanding == 0 { 0 } else { flow.sender.doublings() };
        (3 * srtt.max(flow.base_rtt)).max(self.min_timeout) << doublings
    }

    pub(super) fn deadline(&self, id: usize, now: u64) -> u64 {
        self[id].sender.waiting_since().unwrap_or(now) + self.timeout(id)
    }

    /// Has a flow send a probe as soon as the current packet has left.
    #[inline(never)]
    pub(super) fn schedule_probe(&mut self, id: usize, events: &mut Events) {
        self[id].references += 1;
        events.schedule(events.now, Rare::Probe(id));
    }

    #[inline]
    pub(super) fn release(&mut self, id: usize, events: &mut Events) {
        let flow = &mut self[id];
        flow.references -= 1;
        if flow.references == 0 {
            self.remove(id, events);
        }
    }

    /// Gives up the reference that a flow holds until it is over.
    pub(super) fn release_finished(&mut self, id: usize, events: &mut Events) {
        self.release(id, events);
        self.end_run_if_done(events);
    }

    #[cold]
    fn remove(&mut self, id: usize, events: &mut Events) {
        self.table.remove(id);
        self.end_run_if_done(events);
    }

    /// Cross traffic is followed to its last packet, since nothing else waits for it.
    pub(super) fn end_run_if_done(&self, events: &mut Events) {
        let is_sent = self.patterns_due == 0 && self.active_count == 0;
        if is_sent && self.table.iter().all(|(_, flow)| flow.spec.rate.is_none()) {
            events.end(Ending::Finished);
        }
    }
}
