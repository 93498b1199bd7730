//! A flow from its start to its end. Its place is kept until its last packet and timer are gone.

use std::time::Duration;

use falcon_proto::Time;

use super::control::Control;
use super::packet::{Kind, Packet, Route};
use super::recorder::Cause;
use super::recovery::{Receiver, Sender};
use super::reports::Listener;
use super::steering::Steering;
use super::wire::TICKS;
use super::{Ending, Engine, Rare, RunError};
use crate::network::{FlowHash, Link, Target};
use crate::observer::Completion;
use crate::{Port, Signal, limits, traffic};

/// What routing needs of one direction of a flow.
#[derive(Debug, Clone, Copy)]
pub(super) struct Header {
    pub(super) target: Target,
    pub(super) hash: FlowHash,
}

/// Times are in nanoseconds.
pub(super) struct Flow {
    pub(super) sender: Sender,
    pub(super) control: Control,
    pub(super) receiver: Receiver,
    /// Present under the signals that do not ride on acknowledgments.
    pub(super) listener: Option<Box<Listener>>,
    /// Present if its flow label may change.
    pub(super) steering: Option<Box<Steering>>,
    pub(super) label: u32,
    pub(super) spec: traffic::Flow,
    pub(super) port: Port,
    /// The way out and the way home. Both are empty where routes may change.
    pub(super) routes: [Route; 2],
    pub(super) is_over: bool,
    /// Its packets and events, and one more until it is over.
    pub(super) references: u32,
    pub(super) number: u64,
    /// Its line in the series of rates.
    pub(super) line: Option<u8>,
    pub(super) base_rtt: u64,
    pattern: u32,
    start: u64,
    ideal: u64,
}

impl Flow {
    /// When its pacer lets the next packet go, or `u64::MAX` if it has none.
    #[inline]
    pub(super) fn paced_until(&self) -> u64 {
        if self.sender.has_data() { self.control.release / TICKS } else { u64::MAX }
    }

    /// Waits after going back in vain, twice as long each time. Or the packet that is missing could meet
    /// a queue full of its successors for ever.
    #[cold]
    pub(super) fn hold_back(&mut self, now: u64) {
        if let Some(doublings) = self.sender.vain_attempts.1.checked_sub(1) {
            let wait = (self.base_rtt << doublings.min(20)).min(limits::TIME_NS);
            self.control.release = self.control.release.max((now + wait) * TICKS);
        }
    }

    pub(super) fn is_probed_by_manager(&self) -> bool {
        self.listener.as_ref().is_some_and(|listener| listener.is_paced_by_manager)
    }

    #[inline]
    pub(super) fn has_window(&self) -> bool {
        self.sender.outstanding < self.control.window
    }
}

impl Engine<'_> {
    pub(super) fn wake_pattern(&mut self, pattern: u32) {
        let mut due = Vec::new();
        match self.traffic[pattern as usize].wake(self.now, &mut due) {
            Some(next) => self.schedule(next, Rare::Traffic(pattern)),
            None => self.patterns_due -= 1,
        }
        due.into_iter().for_each(|spec| self.start_flow(pattern, spec));
        self.end_if_all_done();
    }

    /// Tells a flow's pattern that the receiver has it all, or that the sender knows.
    pub(super) fn reach(&mut self, id: u32, milestone: Option<u32>) {
        let (pattern, mut due) = (self.flows[id as usize].pattern, Vec::new());
        if let Some(milestone) = milestone {
            self.traffic[pattern as usize].reached(milestone, &mut due);
        }
        due.into_iter().for_each(|spec| self.start_flow(pattern, spec));
    }

    fn start_flow(&mut self, pattern: u32, mut spec: traffic::Flow) {
        if self.flows_under_way == limits::ACTIVE_FLOWS {
            return self.end(Ending::Failed(RunError::Overloaded));
        }
        if spec.rate.is_some() {
            let (payload, header) =
                (self.scenario.transport.payload, self.scenario.transport.header);
            spec.size = (spec.size * u64::from(payload)).div_ceil((payload + header).into());
        }
        let (id, number, transport) =
            (self.flows.vacant_key(), self.flows_started, &self.scenario.transport);
        let source_port =
            *spec.source_port.get_or_insert(traffic::FIRST_PORT + (number % 50_000) as u16);
        let header = |from: u16, to: u16, ports| Header {
            target: self.routes.target(to),
            hash: FlowHash::new(
                [from, to].map(|node| self.scenario.network.node(node).number),
                ports,
            ),
        };
        let out = header(spec.from, spec.to, [source_port, spec.destination_port]);
        let home = header(spec.to, spec.from, [spec.destination_port, source_port]);
        self.headers.resize(self.headers.len().max(2 * id + 2), out);
        self.headers[2 * id..][..2].copy_from_slice(&[out, home]);

        let port = Port {
            node: spec.from,
            index: self.routes.next(spec.from, out.target, &out.hash).unwrap_or(0),
        };
        let line_rate = self.scenario.network.link_at(port).rate;
        let links = || self.path(spec.from, out).map(|(_, link)| link);
        let base_rtt = links().map(|link| link.base_rtt(transport.payload)).sum::<u64>().max(1);
        let slowest = links().map(|link| link.rate).min().unwrap_or(line_rate);
        let sender = Sender::new(
            spec.size,
            transport.payload,
            self.scenario.recovery(spec.class),
            spec.rate.is_none(),
        );
        let frames =
            u128::from(sender.size) + u128::from(sender.packets) * u128::from(transport.header);
        let flow = Flow {
            routes: [self.route_from(spec.from, out), self.route_from(spec.to, home)],
            control: self.make_control(id as u32, &spec, [line_rate, slowest], base_rtt),
            sender,
            receiver: Receiver::default(),
            listener: (spec.rate.is_none() && !spec.is_rival && transport.signal != Signal::Echo)
                .then(|| {
                    Box::new(Listener::new(self.scenario, spec.class, base_rtt, &mut self.random))
                }),
            steering: spec.rate.is_none().then(|| self.make_steering()).flatten(),
            label: 0,
            spec,
            port,
            is_over: false,
            references: 1,
            number,
            line: spec
                .rate
                .is_none()
                .then(|| self.recorder.note_start(self.scenario, &spec))
                .flatten(),
            base_rtt,
            pattern,
            start: self.now,
            ideal: base_rtt + (frames * 8_000_000_000 / u128::from(slowest)).min(1 << 62) as u64,
        };
        let id = self.flows.insert(flow) as u32;
        (self.flows_started, self.flows_under_way) = (number + 1, self.flows_under_way + 1);
        let wire = self.wire_index(port);
        self.nics[wire].flows.push(id);
        if spec.rate.is_none() {
            self.start_transport(id);
        }
        self.serve(port, wire);
    }

    #[inline]
    pub(super) fn header(&self, flow: u32, is_homeward: bool) -> &Header {
        &self.headers[2 * flow as usize + usize::from(is_homeward)]
    }

    /// The ports by which packets leave a host and each switch, as routes now stand.
    pub(super) fn path(&self, from: u16, header: Header) -> impl Iterator<Item = (Port, &Link)> {
        let network = &self.scenario.network;
        let leave = move |node| {
            Some(Port { node, index: self.routes.next(node, header.target, &header.hash)? })
        };
        let onward = move |&port: &Port| {
            Some(network.end(port).peer.node).filter(|&node| !network.is_host(node)).and_then(leave)
        };
        std::iter::successors(leave(from), onward).map(|port| (port, network.link_at(port)))
    }

    /// Ends a flow that has been acknowledged whole, has given up, or as cross traffic has been sent.
    pub(super) fn finish_flow(&mut self, id: u32) {
        let flow = &mut self.flows[id as usize];
        let (spec, port, is_complete) = (flow.spec, flow.port, flow.sender.is_complete());
        flow.is_over = true;
        let completion = Completion {
            flow: flow.number,
            from: spec.from,
            to: spec.to,
            source_port: spec.source_port.unwrap_or(0),
            destination_port: spec.destination_port,
            size: flow.sender.size,
            start: Time::from_nanos(flow.start),
            time: Duration::from_nanos(self.now - flow.start),
            ideal: Duration::from_nanos(flow.ideal),
        };
        if is_complete && flow.receiver.expected != flow.sender.packets {
            let fault = format!("flow {} ended before its receiver had it all", flow.number);
            self.end(Ending::Failed(RunError::Inconsistent(fault)));
        }
        let wire = self.wire_index(port);
        self.nics[wire].remove(id);
        self.close_stream(id);
        self.flows_under_way -= 1;
        if is_complete {
            self.recorder.note_completion(&completion);
            self.observer.on_flow(&completion);
            self.reach(id, spec.when_acknowledged);
        } else if spec.rate.is_none() {
            self.recorder.flows.failed += 1;
        }
        self.release(id);
        self.end_if_all_done();
    }

    #[cold]
    pub(super) fn drop_packet(&mut self, packet: Packet, cause: Cause) {
        self.recorder.note_drop(packet, cause);
        if matches!(packet.kind(), Kind::Data | Kind::Sampled | Kind::Ack | Kind::Nack) {
            self.start_timer(self.bodies[packet].flow);
        }
        self.retire(packet);
    }

    /// Frees what a packet holds, once it has left the network.
    #[inline(always)]
    pub(super) fn retire(&mut self, packet: Packet) {
        let body = self.bodies.remove(packet);
        match packet.kind() {
            Kind::Probe | Kind::Answer => self.probes.free(body.cargo),
            Kind::Notice => drop(self.reports.notices.remove(body.cargo as usize)),
            _ => {}
        }
        self.release(body.flow);
    }

    #[inline]
    pub(super) fn release(&mut self, id: u32) {
        let flow = &mut self.flows[id as usize];
        flow.references -= 1;
        if flow.references == 0 {
            self.forget(id);
        }
    }

    #[cold]
    fn forget(&mut self, id: u32) {
        self.flows.remove(id as usize);
        self.end_if_all_done();
    }

    /// Cross traffic is followed to its last packet, since nothing else waits for it.
    fn end_if_all_done(&mut self) {
        let is_sent = self.patterns_due == 0 && self.flows_under_way == 0;
        if is_sent && self.flows.iter().all(|(_, flow)| flow.spec.rate.is_none()) {
            self.end(Ending::Finished);
        }
    }
}
