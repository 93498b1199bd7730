//! From a flow's window or grant, through its host's NIC, onto the link.
//!
//! A data packet is made only when it is sent, as in an RDMA NIC. The port looks for work when a frame
//! ends and when a pacer lets go, even if a window is shut. Hosts that send in the same nanosecond then
//! do so in the HPCC simulator's order, on which an incast's outcome depends.

use falcon_cm::Feedback;
use falcon_switch::Frame;

use super::context::Context;
use super::flow::Transit;
use super::managed::Managers;
use super::nic::{Next, Nic};
use super::packet::{Body, Kind, Packet};
use super::probes::Probes;
use super::recorder::Cause;
use super::spraying;
use crate::{Scenario, Signal};

pub(super) struct SendPath {
    /// By wire.
    pub(super) nics: Vec<Nic>,
    pub(super) managers: Managers,
    pub(super) probes: Probes,
}

impl SendPath {
    pub(super) fn new(scenario: &Scenario) -> Self {
        let nics = Nic::all(scenario);
        Self { nics, managers: Managers::new(scenario), probes: Probes::new(scenario) }
    }

    /// Sends a packet that is not data.
    #[inline(always)]
    pub(super) fn send(&mut self, cx: &mut Context, wire: usize, packet: Packet) {
        cx.recorder.bytes.created += u64::from(packet.size());
        let nic = &mut self.nics[wire];
        if nic.is_clear() && cx.wires[wire].is_free(cx.events.now) {
            nic.on_send(cx.events.time(), packet);
            cx.transmit(wire, None, packet);
        } else if nic.enqueue(packet) {
            self.serve(cx, wire);
        } else {
            cx.drop_packet(packet, Cause::HostQueueFull);
        }
    }

    pub(super) fn probe(&mut self, cx: &mut Context, id: usize) {
        for packet in self.probes.probe(cx, &mut self.managers, id).into_iter().flatten().flatten()
        {
            self.send(cx, cx.first_wire(id, cx.flows[id].label), packet);
        }
    }

    /// Says whether the budget has allowed it.
    pub(super) fn probe_candidate(&mut self, cx: &mut Context, id: usize, label: u16) -> bool {
        let Some(packet) = self.probes.candidate(cx, id, label) else { return false };
        self.send(cx, cx.first_wire(id, label.into()), packet);
        true
    }

    #[inline(never)]
    pub(super) fn reply(&mut self, cx: &mut Context, wire: usize, probe: Packet) {
        if let Some(reply) = self.probes.reply(cx, probe) {
            self.send(cx, wire, reply);
        }
    }

    /// Sends the port's next packet, now or as soon as its link is free.
    pub(super) fn serve(&mut self, cx: &mut Context, wire: usize) {
        let now = cx.events.now;
        if !cx.wires[wire].is_free(now) {
            return cx.wake(wire, now);
        }
        let packet = match self.nics[wire].dequeue(&cx.flows, now) {
            Next::Queued(packet) => packet,
            Next::Flow(id) => self.make_data(cx, id),
            Next::Later(time) => return cx.wake(wire, time),
        };
        let nic = &mut self.nics[wire];
        if let Some(packet) = packet {
            nic.on_send(cx.events.time(), packet);
            cx.transmit(wire, None, packet);
        }
        if nic.has_work() {
            cx.wake(wire, now);
        }
    }

    /// The next packet of a flow that is ready, unless its grant has expired.
    #[inline(always)]
    fn make_data(&mut self, cx: &mut Context, id: usize) -> Option<Packet> {
        let is_managed = cx.flows[id].control.is_managed();
        if is_managed && !self.managers.take_grant(cx, id) {
            return None;
        }
        let now = cx.events.now;
        let transport = &cx.scenario.transport;
        let flow = &mut cx.flows[id];
        let label = match &mut flow.spray {
            Some(spray) => spray.next(cx.events.time(), flow.sender.is_ending(), &mut cx.random),
            None => flow.label,
        };
        let (sequence, payload, is_repeat) = flow.sender.take(now, label);
        let is_sampled = flow.sampler.as_mut().is_some_and(|sampler| sampler.on_send(now, payload));
        let (kind, overhead) = match flow.spec.rate {
            Some(_) => (Kind::Datagram, transport.header),
            None if is_sampled && transport.signal == Signal::Switch => {
                (Kind::Sampled, transport.overhead())
            }
            None => (Kind::Data, transport.overhead()),
        };
        let body = Body { sent_at: now, flow: id, sequence, attachment: label, ..Body::default() };
        let size = payload + overhead;
        let packet =
            Packet::new(kind, cx.packets.insert(body), flow.spec.class, size, flow.routes[0]);
        flow.references += 1;
        flow.control.on_send(now, payload, size, flow.sender.outstanding);
        cx.recorder.bytes.created += u64::from(size);
        cx.recorder.flows.retransmissions += u64::from(is_repeat);
        if kind == Kind::Datagram {
            cx.recorder.cross_traffic += u64::from(size);
            if !flow.sender.has_data() {
                self.close(cx, id);
                cx.flows.release_finished(id, &mut cx.events);
            }
            return Some(packet);
        }
        cx.stamps.make_room(packet);
        if let Some(steering) = &mut flow.steering {
            steering.on_send(cx.events.time(), payload);
        }
        if flow.spray.is_some() {
            spraying::set_timer(cx, id);
        }
        if is_managed {
            self.managers.notify(cx, id, payload);
        }
        if is_sampled && kind == Kind::Data && !cx.flows[id].is_probed_by_manager() {
            cx.flows.schedule_probe(id, &mut cx.events);
        }
        Some(packet)
    }

    /// For what has become known without an acknowledgment.
    pub(super) fn tell_controller(&mut self, cx: &mut Context, id: usize, feedback: &Feedback) {
        let flow = &mut cx.flows[id];
        flow.control.update(cx.events.now, flow.sender.outstanding, feedback, None);
        self.managers.update(cx, id, feedback, None);
        self.resume(cx, id);
    }

    /// Lets a flow act on what its controller has just been told.
    #[inline(always)]
    pub(super) fn resume(&mut self, cx: &mut Context, id: usize) {
        let flow = &mut cx.flows[id];
        if flow.control.is_managed() {
            return self.managers.request(cx, id);
        }
        flow.control.refresh();
        let wire = flow.wire;
        let paced = flow.paced_until();
        if paced > cx.events.now {
            cx.wake(wire, paced)
        } else if flow.has_window() {
            self.serve(cx, wire)
        }
    }

    /// Takes a flow that is over from its NIC and its manager.
    pub(super) fn close(&mut self, cx: &mut Context, id: usize) {
        cx.flows[id].is_over = true;
        cx.flows.active_count -= 1;
        self.nics[cx.flows[id].wire].remove(id);
        self.managers.close(cx, id);
    }

    /// The flow sends nothing before `at`, and then under `label`.
    pub(super) fn relabel(&mut self, cx: &mut Context, id: usize, label: u32, at: u64) {
        let flow = &mut cx.flows[id];
        flow.label = label;
        flow.routes[0] = cx.routing.route(flow.spec.from, cx.routing.forward(id, label));
        flow.control.hold_until(at);
        cx.recorder.flows.moves += 1;
        self.follow_route(cx, id);
    }

    /// After routes have changed, a host with several links may have another for a flow.
    pub(super) fn follow_routes(&mut self, cx: &mut Context) {
        let active = cx.flows.table.iter().filter(|(_, flow)| !flow.is_over).map(|(id, _)| id);
        for id in active.collect::<Vec<_>>() {
            self.follow_route(cx, id);
        }
    }

    fn follow_route(&mut self, cx: &mut Context, id: usize) {
        let wire = cx.first_wire(id, cx.flows[id].label);
        let flow = &mut cx.flows[id];
        let path = cx.routing.path(flow.spec.from, cx.routing.forward(id, flow.label));
        flow.transit = Transit::over(path.map(|(_, link)| link));
        let former = std::mem::replace(&mut flow.wire, wire);
        if wire != former {
            self.nics[former].remove(id);
            self.nics[wire].flows.push(id);
            cx.wake(wire, cx.events.now);
        }
    }
}
