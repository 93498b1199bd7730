//! Data out, acknowledgments back, and timeouts.

use std::time::Duration;

use falcon_cm::controller::Acknowledgment;
use falcon_cm::{Feedback, LossMode, Time};
use falcon_switch::Frame;

use super::packet::{Body, Kind, PRIORITY, Packet};
use super::recovery::Settled;
use super::{Engine, Rare};
use crate::{Port, Signal};

impl Engine<'_> {
    pub(super) fn start_transport(&mut self, id: u32) {
        // A lossless network can hold a packet for any time, so there the timer waits for a first loss.
        if !self.scenario.is_lossless(self.flows[id as usize].spec.class) {
            self.start_timer(id);
        }
        let flow = &mut self.flows[id as usize];
        if let Some(listener) = flow.listener.as_mut().filter(|listener| listener.source.is_some())
        {
            listener.probed = self.now;
            flow.references += 1;
            self.on_patience_timer(id);
        }
        self.ask_manager(id);
    }

    /// The next packet of a flow that is ready, unless its grant has lapsed.
    #[inline]
    pub(super) fn make_data(&mut self, id: u32) -> Option<Packet> {
        if self.flows[id as usize].control.is_managed() && !self.holds_grant(id) {
            return None;
        }
        let (transport, flow) = (&self.scenario.transport, &mut self.flows[id as usize]);
        let (sequence, payload, is_repeat) = flow.sender.take(self.now);
        let is_sampled =
            flow.listener.as_mut().is_some_and(|listener| listener.takes_sample(self.now, payload));
        let (kind, overhead) = match flow.spec.rate {
            None => (
                if is_sampled && transport.signal == Signal::Switch {
                    Kind::Sampled
                } else {
                    Kind::Data
                },
                transport.overhead(),
            ),
            Some(_) => (Kind::Datagram, transport.header),
        };
        let body = Body { sent_at: self.now, flow: id, sequence, cumulative: 0, cargo: flow.label };
        let body = self.bodies.insert(body);
        let packet = Packet::new(kind, body, flow.spec.class, payload + overhead, flow.routes[0]);
        flow.references += 1;
        flow.control.on_send(self.now, payload, payload + overhead, flow.sender.outstanding);
        self.recorder.bytes.created += u64::from(packet.size());
        self.recorder.flows.retransmissions += u64::from(is_repeat);
        if kind == Kind::Datagram {
            self.recorder.cross_traffic += u64::from(packet.size());
            if !flow.sender.has_data() {
                self.finish_flow(id);
            }
            return Some(packet);
        }
        self.stamps.make_room(packet);
        let is_managed = flow.control.is_managed();
        if flow.steering.is_some() {
            self.steer_by_send(id, payload);
        }
        if is_managed {
            self.notify_manager(id, payload);
        }
        if is_sampled && kind == Kind::Data && !self.flows[id as usize].is_probed_by_manager() {
            self.schedule_probe(id);
        }
        Some(packet)
    }

    #[inline]
    pub(super) fn receive_data(&mut self, port: Port, data: Packet) {
        let (transport, body) = (&self.scenario.transport, &mut self.bodies[data]);
        let (id, flow) = (body.flow, &mut self.flows[body.flow as usize]);
        let before = flow.receiver.expected;
        self.recorder.flows.reordered += u64::from(flow.receiver.is_overtaken(body.sent_at));
        let Some(kind) = flow.receiver.on_data(self.now, body.sequence, flow.sender.is_selective())
        else {
            return self.retire(data);
        };
        let cumulative = flow.receiver.expected;
        body.cumulative = cumulative;
        self.recorder.note_goodput(flow.line, flow.sender.bytes(before, cumulative));
        let is_last = cumulative == flow.sender.packets && before < cumulative;
        let class = if transport.has_priority_acks { PRIORITY } else { data.class() as u8 };
        let ack = data.answered(kind, class, transport.ack_len(), flow.routes[1]);
        let has_choice = self.nics.len() > self.hosts;
        let index = has_choice.then(|| self.route(port.node, ack)).flatten().unwrap_or(port.index);
        self.send_from_host(Port { index, ..port }, ack);
        if is_last {
            self.reach(id, self.flows[id as usize].spec.when_received);
        }
    }

    #[inline]
    pub(super) fn receive_ack(&mut self, packet: Packet) {
        let ack = self.bodies[packet];
        let (id, flow) = (ack.flow, &mut self.flows[ack.flow as usize]);
        if flow.is_over {
            return;
        }
        let settled = flow.sender.on_ack(self.now, packet.kind(), &ack);
        if settled.lost > 0 {
            flow.hold_back(self.now);
        }
        let is_marked = match &flow.listener {
            Some(listener) => {
                listener.mark_chance > 0.0 && self.random.f64() < listener.mark_chance
            }
            None => packet.is_marked(),
        };
        let mode = match (settled.lost, is_marked) {
            (0, false) => LossMode::NO_CONGESTION,
            (0, true) => LossMode::EXPLICIT_CONGESTION,
            _ => LossMode::LOSS_FEEDBACK,
        };
        let age = Duration::from_nanos(self.now - ack.sent_at);
        let mut feedback = feedback(settled, mode, Some(age.min(Feedback::MAX_RTT)));
        feedback.congestion_age = Some(age);
        let mut acknowledgment = Acknowledgment::default();
        (acknowledgment.bytes, acknowledgment.sent_at) =
            (feedback.received, Time::from_nanos(ack.sent_at));
        acknowledgment.marked = if is_marked { feedback.received } else { 0 };
        self.tell_controller(id, &feedback, Some(&acknowledgment));
        if self.flows[id as usize].sender.is_complete() {
            return self.finish_flow(id);
        }
        if self.flows[id as usize].steering.is_some() {
            self.steer_by_ack(id, ack.sent_at, is_marked);
        }
        if self.scenario.transport.stamps > 0 {
            self.read_stamps(packet);
        }
        self.follow_controller(id);
    }

    /// Lets a flow act on what its controller has just heard.
    #[inline(always)]
    pub(super) fn follow_controller(&mut self, id: u32) {
        let flow = &mut self.flows[id as usize];
        if flow.control.is_managed() {
            return self.ask_manager(id);
        }
        flow.control.refresh();
        let (port, paced, has_window) = (flow.port, flow.paced_until(), flow.has_window());
        let wire = self.wire_index(port);
        if paced <= self.now && has_window {
            self.serve(port, wire)
        } else if paced > self.now {
            self.wake(port, wire, paced)
        }
    }

    pub(super) fn start_timer(&mut self, id: u32) {
        let flow = &mut self.flows[id as usize];
        if !flow.is_over && !std::mem::replace(&mut flow.sender.has_timer, true) {
            flow.references += 1;
            self.schedule(self.deadline(id), Rare::Timeout(id));
        }
    }

    pub(super) fn on_timer(&mut self, id: u32) {
        let is_due = self.deadline(id) <= self.now;
        let flow = &mut self.flows[id as usize];
        if !flow.is_over && is_due && flow.sender.timeouts == MOST_TIMEOUTS {
            self.finish_flow(id);
        } else if !flow.is_over && is_due {
            let settled = flow.sender.on_timeout(self.now);
            flow.hold_back(self.now);
            self.tell_controller(id, &feedback(settled, LossMode::NO_FEEDBACK, None), None);
            self.steer_by_timeout(id);
            self.follow_controller(id);
        }
        if self.flows[id as usize].is_over {
            self.release(id);
        } else {
            self.schedule(self.deadline(id), Rare::Timeout(id));
        }
    }

    /// When silence becomes a timeout: after three round trips, doubled for each timeout in a row.
    fn deadline(&self, id: u32) -> u64 {
        let flow = &self.flows[id as usize];
        let rtt =
            flow.control.path.srtt().map_or(0, |srtt| srtt.as_nanos() as u64).max(flow.base_rtt);
        let timeout = (3 * rtt).max(self.scenario.transport.min_timeout);
        match flow.sender.outstanding {
            0 => self.now + timeout,
            _ => flow.sender.heard + (timeout << flow.sender.timeouts),
        }
    }
}

#[inline]
fn feedback(settled: Settled, mode: LossMode, rtt: Option<Duration>) -> Feedback {
    let [received, lost] =
        [settled.received, settled.lost].map(|bytes| bytes.min(i32::MAX as u64) as u32);
    Feedback::new(received, lost, mode, rtt)
}

/// A flow gives up after some 8000 times its first timeout.
const MOST_TIMEOUTS: u8 = 12;
