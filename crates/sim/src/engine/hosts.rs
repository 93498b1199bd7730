//! The transport at the hosts: starting and ending flows, received packets, and timeouts.

use std::time::Duration;

use falcon_cm::choice::Arrival;
use falcon_cm::controller::Acknowledgment;
use falcon_cm::{Feedback, LossMode, Time};
use falcon_proto::PathReport;
use falcon_proto::probing::Reply;
use falcon_switch::Frame;
use fastrand::Rng;

use super::context::Context;
use super::event::{Rare, RunError};
use super::packet::{Kind, PRIORITY, Packet};
use super::path_choice;
use super::readings::Readings;
use super::send_path::SendPath;
use super::spraying;
use crate::traffic::{self, Pattern};
use crate::{Port, Results, Scenario, limits};

pub(super) struct Hosts {
    pub(super) send_path: SendPath,
    readings: Readings,
    /// Each has a generator of its own, so that all schemes meet the same flows.
    patterns: Vec<(Box<dyn Pattern>, Rng)>,
    /// Whether any host has several links.
    is_multihomed: bool,
}

impl Hosts {
    pub(super) fn new(scenario: &Scenario, random: &mut Rng) -> Self {
        let send_path = SendPath::new(scenario);
        let is_multihomed = send_path.nics.len() > scenario.network.hosts;
        let patterns = scenario.traffic.iter().map(|it| (it.clone(), random.fork())).collect();
        Self { send_path, readings: Readings::default(), patterns, is_multihomed }
    }

    pub(super) fn add_results(&self, scenario: &Scenario, results: &mut Results) {
        results.flows.never_started = self.patterns.iter().map(|(it, _)| it.waiting()).sum();
        results.collectives =
            self.patterns.iter().flat_map(|(it, _)| it.collectives()).cloned().collect();
        self.readings.add_results(&scenario.network, results);
    }

    pub(super) fn wake_pattern(&mut self, cx: &mut Context, pattern: u32) {
        let mut due = Vec::new();
        let (source, random) = &mut self.patterns[pattern as usize];
        match source.wake(cx.events.now, random, &mut due) {
            Some(next) => cx.events.schedule(next, Rare::Traffic(pattern)),
            None => cx.flows.patterns_due -= 1,
        }
        due.into_iter().for_each(|spec| self.start_flow(cx, pattern, spec));
        cx.flows.end_run_if_done(&mut cx.events);
    }

    /// Tells a flow's pattern that the receiver has it all, or that the sender knows so.
    fn reach_milestone(&mut self, cx: &mut Context, id: usize, milestone: Option<u32>) {
        let Some(milestone) = milestone else { return };
        let pattern = cx.flows[id].pattern;
        let mut due = Vec::new();
        if let Some(next) =
            self.patterns[pattern as usize].0.reached(cx.events.now, milestone, &mut due)
        {
            cx.flows.patterns_due += 1;
            cx.events.schedule(next, Rare::Traffic(pattern));
        }
        due.into_iter().for_each(|spec| self.start_flow(cx, pattern, spec));
    }

    fn start_flow(&mut self, cx: &mut Context, pattern: u32, spec: traffic::Flow) {
        if cx.flows.active_count == limits::ACTIVE_FLOWS {
            return cx.events.fail(RunError::Overloaded);
        }
        let (id, port) = cx.flows.insert(cx.scenario, &mut cx.routing, cx.events.now, spec);
        let wire = cx.wires.index_of(port);
        cx.flows[id].pattern = pattern;
        cx.flows[id].wire = wire;
        self.send_path.nics[wire].flows.push(id);
        if spec.rate.is_none() {
            if cx.scenario.transport.is_managed && spec.rival.is_none() {
                self.send_path.managers.open(cx, id, cx.scenario.network.link_at(port).rate);
            }
            let is_probed = cx.scenario.has_probes() && spec.rival.is_none();
            if is_probed {
                self.send_path.probes.open(cx, id);
            }
            path_choice::open(cx, id);
            let flow = &mut cx.flows[id];
            flow.lines = cx.recorder.note_start(cx.scenario, cx.events.now, flow.number, &spec);
            // A lossless network can hold a packet for any time, so there the timer waits for a loss.
            if !cx.scenario.is_lossless(spec.class) {
                cx.flows.start_timer(id, &mut cx.events);
            }
            if is_probed {
                cx.flows[id].references += 1;
                self.on_idle_timer(cx, id);
            }
            self.send_path.managers.request(cx, id);
        }
        self.send_path.serve(cx, wire);
    }

    /// Ends a reliable flow that has been acknowledged whole, or has given up.
    fn finish_flow(&mut self, cx: &mut Context, id: usize) {
        self.send_path.close(cx, id);
        let flow = &cx.flows[id];
        if flow.sender.is_complete() {
            if flow.receiver.expected != flow.sender.packets {
                let fault = format!("flow {} ended before its receiver had it all", flow.number);
                cx.events.fail(RunError::Inconsistent(fault));
            }
            let completion = flow.completion(cx.events.now);
            cx.recorder.note_completion(&completion);
            cx.observer.on_flow(&completion);
            self.reach_milestone(cx, id, flow.spec.when_acknowledged);
        } else {
            cx.recorder.flows.failed += 1;
        }
        cx.flows.release_finished(id, &mut cx.events);
    }

    #[inline(never)]
    pub(super) fn receive(&mut self, cx: &mut Context, port: Port, packet: Packet) {
        cx.recorder.bytes.arrived += u64::from(packet.size());
        match packet.kind() {
            Kind::Data | Kind::Sampled | Kind::Trimmed => {
                return self.receive_data(cx, port, packet);
            }
            Kind::Ack | Kind::Nack => self.receive_ack(cx, packet),
            // The reply leaves by the link that the probe came in by.
            Kind::Probe => self.send_path.reply(cx, cx.wires.index_of(port), packet),
            Kind::Reply => self.receive_reply(cx, packet),
            Kind::Notice => self.receive_notice(cx, packet),
            Kind::Datagram => {}
        }
        cx.retire(packet);
    }

    #[inline(always)]
    fn receive_data(&mut self, cx: &mut Context, port: Port, data: Packet) {
        let transport = &cx.scenario.transport;
        let body = &mut cx.packets[data];
        let id = body.flow;
        let flow = &mut cx.flows[id];
        let before = flow.receiver.expected;
        let mut kind = Kind::Nack;
        if data.kind() != Kind::Trimmed {
            let now = cx.events.now;
            cx.recorder.flows.reordered += u64::from(flow.receiver.is_overtaken(body.sent_at));
            cx.recorder
                .note_delay(now, (now - body.sent_at).saturating_sub(flow.transit.of(data.size())));
            let answer = flow.receiver.on_data(now, body.sequence, flow.sender.is_selective());
            // The receiver has discarded it, and may not ask for it.
            if answer != Some(Kind::Ack) {
                cx.flows.start_timer(id, &mut cx.events);
            }
            let Some(answer) = answer else { return cx.retire(data) };
            kind = answer;
        }
        let flow = &cx.flows[id];
        let cumulative = flow.receiver.expected;
        body.cumulative = cumulative;
        body.received = flow.receiver.received_before(body.sequence);
        cx.recorder.note_goodput(flow.lines, flow.sender.bytes(before, cumulative));
        let is_last = cumulative == flow.sender.packets && before < cumulative;
        let class = if transport.has_priority_acks { PRIORITY } else { flow.spec.class };
        let ack = data.turned_into(kind, class, transport.ack_len(), flow.routes[1]);
        let mut index = port.index;
        if self.is_multihomed {
            index = cx.routing.egress(port.node, cx.routing.reverse(id)).unwrap_or(index);
        }
        self.send_path.send(cx, cx.wires.index_of(Port { index, ..port }), ack);
        if is_last {
            self.reach_milestone(cx, id, cx.flows[id].spec.when_received);
        }
    }

    #[inline(always)]
    fn receive_ack(&mut self, cx: &mut Context, packet: Packet) {
        let now = cx.events.now;
        cx.stamps.prefetch(packet);
        let ack = cx.packets[packet];
        let id = ack.flow;
        let flow = &mut cx.flows[id];
        if flow.is_over {
            return;
        }
        let settled = flow.sender.on_ack(now, packet.kind(), &ack);
        if settled.lost > 0 {
            flow.back_off(now);
        }
        let is_marked = match &flow.sampler {
            Some(sampler) if !cx.scenario.transport.scheme.declares => {
                sampler.mark_chance > 0.0 && cx.random.f64() < sampler.mark_chance
            }
            _ => packet.is_marked(),
        };
        let arrival = match packet.kind() {
            Kind::Nack if cx.scenario.transport.queuing.trims => Arrival::Trimmed,
            _ if is_marked => Arrival::Marked,
            _ => Arrival::Whole,
        };
        let is_for_controller =
            (flow.spray.as_mut()).is_none_or(|spray| spray.on_ack(cx.events.time(), &ack, arrival));
        let mode = match (settled.lost, is_marked) {
            _ if !is_for_controller => LossMode::NO_CONGESTION,
            (0, false) => LossMode::NO_CONGESTION,
            (0, true) => LossMode::EXPLICIT_CONGESTION,
            _ => LossMode::LOSS_FEEDBACK,
        };
        let age = Duration::from_nanos(now - ack.sent_at);
        let mut feedback = settled.feedback(mode, Some(age.min(Feedback::MAX_RTT)));
        feedback.congestion_age = Some(age);
        let mut acknowledgment = Acknowledgment::default();
        acknowledgment.bytes = feedback.received;
        acknowledgment.sent_at = Time::from_nanos(ack.sent_at);
        acknowledgment.marked = if is_marked { feedback.received } else { 0 };
        // Laws that know nothing of loss then slow down too.
        if arrival == Arrival::Trimmed && is_for_controller {
            acknowledgment.bytes += feedback.lost;
            acknowledgment.marked = acknowledgment.bytes;
        }
        flow.control.update(now, flow.sender.outstanding, &feedback, Some(&acknowledgment));
        let is_complete = flow.sender.is_complete();
        let is_steered = flow.steering.is_some();
        let is_sprayed = flow.spray.is_some();
        if flow.control.is_managed() {
            self.send_path.managers.update(cx, id, &feedback, Some(&acknowledgment));
        }
        if is_complete {
            return self.finish_flow(cx, id);
        }
        if is_steered {
            path_choice::on_ack(cx, &mut self.send_path, id, ack.sent_at, is_marked);
        }
        if is_sprayed {
            spraying::set_timer(cx, id);
        }
        if cx.scenario.transport.stamps > 0 {
            let report = self.readings.on_echo(cx, packet);
            report_to_controller(cx, &mut self.send_path, id, report);
        }
        self.send_path.resume(cx, id);
    }

    #[inline(never)]
    fn receive_reply(&mut self, cx: &mut Context, packet: Packet) {
        let reply = cx.packets[packet];
        let id = reply.flow;
        let received = self.send_path.probes.receive(cx, &reply);
        let Some(Reply { candidate, report }) = received else { return };
        let pooled = cx.flows[id].spray.as_mut().and_then(|spray| {
            spray.on_report(cx.events.time(), reply.sequence, &report, candidate.is_none())
        });
        spraying::set_timer(cx, id);
        if candidate.is_none() {
            // The manager drops these itself, but marks and a flow's own controller do not go through it.
            if report.is_outdated {
                return;
            }
            self.readings.ages.add(cx, id, &report.hops);
            self.take_report(cx, id, pooled.as_ref().unwrap_or(&report));
        }
        if candidate.is_some() || cx.flows[id].label == reply.sequence {
            path_choice::on_report(cx, &mut self.send_path, id, candidate, &report);
        }
    }

    #[inline(never)]
    fn receive_notice(&mut self, cx: &mut Context, packet: Packet) {
        if let Some(report) = self.readings.on_notice(cx, packet) {
            self.take_report(cx, cx.packets[packet].flow, &report);
        }
    }

    fn take_report(&mut self, cx: &mut Context, id: usize, report: &PathReport) {
        self.readings.on_report(cx, id, report);
        report_to_controller(cx, &mut self.send_path, id, report);
        self.send_path.resume(cx, id);
    }

    /// Probes for a flow that sends too little to be sampled.
    pub(super) fn on_idle_timer(&mut self, cx: &mut Context, id: usize) {
        let flow = &mut cx.flows[id];
        let is_needed = !flow.is_over && !flow.is_probed_by_manager();
        let Some(sampler) = flow.sampler.as_mut().filter(|_| is_needed) else {
            return cx.flows.release(id, &mut cx.events);
        };
        let (is_due, next) = sampler.on_idle_timer(cx.events.now);
        if is_due && flow.sender.has_data() {
            self.send_path.probe(cx, id);
        }
        cx.events.schedule(next, Rare::IdleProbe(id));
    }

    pub(super) fn on_retransmission_timer(&mut self, cx: &mut Context, id: usize) {
        let now = cx.events.now;
        let is_due = !cx.flows[id].is_over && cx.flows.deadline(id, now) <= now;
        let timeout = cx.flows.timeout(id);
        let flow = &mut cx.flows[id];
        if is_due && flow.sender.doublings() == MAX_DOUBLINGS {
            self.finish_flow(cx, id);
        } else if is_due {
            let (settled, mode) = flow.sender.on_timeout(now, timeout);
            flow.back_off(now);
            let mode = flow.spray.as_mut().map_or(mode, |spray| spray.on_timeout(now, mode));
            path_choice::on_timeout(cx, &mut self.send_path, id);
            self.send_path.tell_controller(cx, id, &settled.feedback(mode, None));
        }
        if cx.flows[id].is_over {
            cx.flows.release(id, &mut cx.events);
        } else {
            cx.events.schedule(cx.flows.deadline(id, now), Rare::Timeout(id));
        }
    }
}

#[inline(always)]
fn report_to_controller(
    cx: &mut Context,
    send_path: &mut SendPath,
    id: usize,
    report: &PathReport,
) {
    let now = cx.events.time();
    let flow = &mut cx.flows[id];
    cx.observer.on_report(now, flow.number, report);
    flow.control.on_report(now, report);
    if flow.control.is_managed() {
        send_path.managers.report(cx, id, report);
    }
}

/// Each timeout doubles the next, so a flow gives up after some 8000 times its first.
const MAX_DOUBLINGS: u8 = 12;
