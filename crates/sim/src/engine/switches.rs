//! A packet's path through a switch, and the flow-control signals that it sets off.

use falcon_proto::HopReport;
use falcon_switch::{Departure, Frame, Next, Refusal, Signal, Throttle};
use falcon_wire::header::reading_words;
use falcon_wire::ipv6;
use fastrand::Rng;

use super::context::Context;
use super::deadlock::DeadlockDetector;
use super::event::{Rare, RunError};
use super::packet::{Body, Kind, PRIORITY, Packet};
use super::ports::SwitchNodes;
use super::recorder::Cause;
use super::{probes, trimming};
use crate::{ETHERNET_LEN, Port, Scenario};

type Switch = falcon_switch::Switch<Packet>;

pub(super) struct Switches {
    pub(super) nodes: SwitchNodes,
    pub(super) deadlocks: DeadlockDetector,
}

impl Switches {
    pub(super) fn new(scenario: &Scenario, random: &mut Rng) -> Result<Self, RunError> {
        let all = scenario.switches.iter().map(|config| {
            let mut config = config.clone();
            config.seed = random.u64(..);
            Switch::new(&config).map_err(|error| RunError::Inconsistent(error.to_string()))
        });
        let all = all.collect::<Result<_, _>>()?;
        let nodes = SwitchNodes { first: scenario.network.hosts, all };
        Ok(Self { nodes, deadlocks: DeadlockDetector::new(scenario) })
    }

    #[inline(always)]
    pub(super) fn forward(&mut self, cx: &mut Context, at: Port, mut packet: Packet) {
        let switch = &mut self.nodes[at.node];
        let next = packet.route.next(cx.routing.route_width);
        match next.or_else(|| look_up(cx, switch, at, packet)) {
            Some(index) => offer(cx, switch, at.index, Port { node: at.node, index }, packet),
            None => self.discard(cx, at, packet, Cause::NoRoute),
        }
    }

    /// Sends the next packet of a port whose link is free.
    #[inline(never)]
    pub(super) fn serve(&mut self, cx: &mut Context, wire: usize) {
        let port = cx.wires[wire].port;
        let egress = usize::from(port.index);
        let switch = &mut self.nodes[port.node];
        let next = switch.dequeue(cx.events.time(), egress);
        while let Some(dropped) = switch.take_dropped() {
            cx.drop_packet(dropped, Cause::Aqm);
        }
        match next {
            Next::Send(Departure { mut packet, ingress, is_marked, .. }) => {
                let depth = switch.depth(egress);
                packet.mark(is_marked);
                depart(cx, switch, ingress as u16, wire, packet);
                if depth > 0 {
                    cx.recorder.note_depth(port, depth);
                    cx.wake(wire, cx.events.now);
                }
            }
            Next::Wait(until) => cx.wake(wire, until.as_nanos()),
            Next::Idle if switch.depth(egress) > 0 => {
                self.deadlocks.note_stall(port, &mut cx.events)
            }
            Next::Idle => {}
        }
    }

    /// Drops a packet that has come by `port` and is in no queue.
    #[cold]
    pub(super) fn discard(&mut self, cx: &mut Context, port: Port, packet: Packet, cause: Cause) {
        let switch = &mut self.nodes[port.node];
        switch.discard(port.index.into(), &packet);
        send_throttles(cx, switch, port.node);
        cx.drop_packet(packet, cause);
    }
}

#[inline(never)]
fn look_up(cx: &mut Context, switch: &mut Switch, at: Port, packet: Packet) -> Option<u16> {
    if packet.kind().is_falcon() {
        probes::transit(cx, switch, at, packet)
    } else {
        cx.routing.look_up(at.node, packet.kind(), &cx.packets[packet])
    }
}

#[inline(always)]
fn offer(cx: &mut Context, switch: &mut Switch, ingress: u16, out: Port, packet: Packet) {
    if cx.wants.packets {
        cx.trace(out, Some(ingress), packet, false);
    }
    let wire = cx.wires.index_of(out);
    if cx.wires[wire].is_idle(cx.events.now)
        && switch.pass(cx.events.time(), ingress.into(), out.index.into(), &packet)
    {
        depart(cx, switch, ingress, wire, packet);
    } else {
        enqueue(cx, switch, ingress, out, packet);
    }
}

#[inline(always)]
fn depart(cx: &mut Context, switch: &mut Switch, ingress: u16, index: usize, mut packet: Packet) {
    let wire = &mut cx.wires[index];
    cx.stamps.add(packet, cx.events.now, switch, wire);
    packet.count_hop();
    if wire.is_plain && packet.kind().is_plain() && !switch.has_throttles() {
        cx.recorder.hops[packet.kind() as usize] += 1;
        wire.send(packet, &mut cx.events);
    } else {
        depart_slow(cx, switch, ingress, index, packet);
    }
}

/// For telemetry, lossy or traced links, and packets that have set off a signal.
#[inline(never)]
fn depart_slow(cx: &mut Context, switch: &mut Switch, ingress: u16, wire: usize, packet: Packet) {
    let out = cx.wires[wire].port;
    cx.transmit(wire, Some(ingress), packet);
    send_throttles(cx, switch, out.node);
    if packet.kind() == Kind::Sampled && cx.scenario.network.node(out.node).has_falcon {
        send_notice(cx, switch, ingress, out, packet);
    }
}

/// Sends the reading of the queue that `data` has just left to its sender, in the priority class.
#[inline(never)]
fn send_notice(cx: &mut Context, switch: &mut Switch, ingress: u16, out: Port, data: Packet) {
    let body = cx.packets[data];
    let Some(index) = cx.routing.egress(out.node, cx.routing.reverse(body.flow)) else { return };
    let fields = cx.scenario.transport.fields;
    let flow = cx.header_of(data).flow;
    let reading =
        switch.read_flow(cx.events.time(), ingress.into(), out.index.into(), data.class(), flow);
    let report = HopReport::new(out.hop(data.hops(), Some(ingress)), reading.only(fields));
    let attachment = cx.packets.notices.insert(report) as u32;
    let size = NOTICE_HEADER_LEN + 4 * reading_words(fields) as u32;
    let notice = cx.telemetry(Kind::Notice, PRIORITY, size, Body { attachment, ..body });
    cx.recorder.bytes.created += u64::from(size);
    offer(cx, switch, ingress, Port { index, ..out }, notice);
}

#[inline(never)]
fn enqueue(cx: &mut Context, switch: &mut Switch, ingress: u16, out: Port, packet: Packet) {
    let egress = usize::from(out.index);
    let header = || cx.header_of(packet);
    let outcome = switch.enqueue_as(cx.events.time(), ingress.into(), egress, packet, header);
    while let Some(evicted) = switch.take_dropped() {
        cx.drop_packet(evicted, Cause::QueueFull);
    }
    if let Err((packet, refusal)) = outcome {
        let bps = cx.scenario.network.link_at(out).rate.bps();
        if let Some(trimming) = cx.trimming.as_mut().filter(|_| packet.kind().is_data())
            && trimming.admits(cx.events.now, cx.wires.index_of(out), bps)
        {
            let size = trimming::HEADER_LEN.min(packet.size());
            cx.recorder.note_drop(Cause::Trimmed, packet.kind(), packet.size() - size);
            let header = packet.turned_into(Kind::Trimmed, PRIORITY, size, packet.route);
            return enqueue(cx, switch, ingress, out, header);
        }
        let skips_gate = packet.kind().is_reverse() || packet.kind() == Kind::Probe;
        let is_unpaused = skips_gate && cx.scenario.acknowledges_while_paused();
        let cause = match refusal {
            Refusal::Full => Cause::QueueFull,
            Refusal::Overrun if is_unpaused => Cause::UnpausedAck,
            Refusal::Overrun => Cause::Overrun,
        };
        send_throttles(cx, switch, out.node);
        return cx.drop_packet(packet, cause);
    }
    cx.recorder.note_depth(out, switch.depth(egress));
    cx.wake(cx.wires.index_of(out), cx.events.now);
    if switch.has_throttles() {
        send_throttles(cx, switch, out.node);
    }
}

/// Signals are never lost, which stands for the timers and resynchronization of real links.
#[inline(never)]
fn send_throttles(cx: &mut Context, switch: &mut Switch, node: u16) {
    for Throttle { port, class, signal } in switch.throttles() {
        let index = cx.wires.index_of(Port { node, index: port as u16 });
        let wire = &mut cx.wires[index];
        let arrival = wire.occupy(cx.events.now, Signal::FRAME_LEN);
        cx.recorder.signals += 1;
        cx.events.schedule(arrival, Rare::Throttle(wire.peer, class, signal));
    }
}

/// Ethernet, IPv6 and UDP.
const NOTICE_HEADER_LEN: u32 = ETHERNET_LEN + ipv6::HEADER_LEN as u32 + 8;
