//! What the hosts and the fabric hand each other between windows, when they run apart.
//!
//! A packet's body stays with the hosts, and its index is the same on both sides. The fabric gets a copy
//! only where it has to read one.

use super::context::Context;
use super::echo::Stamp;
use super::event::Rare;
use super::packet::{Body, Kind, Packet};
use super::routing::Identity;
use crate::Port;

#[derive(Default)]
pub(super) struct Mail {
    pub(super) arrivals: Vec<(u64, Port, Packet)>,
    pub(super) rare: Vec<(u64, Rare)>,
    /// The flows that have started, by id.
    flows: Vec<(usize, Identity)>,
    /// What the packets carry, in their order.
    bodies: Vec<Body>,
    stamps: Vec<Stamp>,
    probes: Vec<Vec<u8>>,
}

/// Which nodes an engine runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Side {
    Both,
    Hosts,
    Fabric,
}

impl Mail {
    /// Takes what has left for the other side, and leaves this mail's room in its place.
    pub(super) fn collect(mut self, cx: &mut Context) -> Self {
        std::mem::swap(&mut self, &mut cx.events.outbox);
        let Self { arrivals, rare, flows, bodies, stamps, probes } = &mut self;
        flows.extend(cx.routing.take_new_flows());
        let is_from_hosts = cx.side == Side::Hosts;
        for packet in packets_in(arrivals, rare) {
            if is_from_hosts && needs_body(cx, packet) {
                bodies.push(cx.packets[packet]);
            } else if !is_from_hosts && has_stamps(packet) {
                stamps.extend_from_slice(cx.stamps.of(packet));
            }
            if packet.kind().is_falcon() {
                probes.push(cx.packets.probes.remove(cx.packets[packet].attachment as usize));
            }
        }
        self
    }

    /// Empties it into the other side. Nothing happens before `start`.
    pub(super) fn deliver(&mut self, cx: &mut Context, start: u64) {
        self.flows.drain(..).for_each(|(id, identity)| cx.routing.set_flow(id, identity));
        let is_from_hosts = cx.side == Side::Fabric;
        let mut bodies = self.bodies.drain(..);
        let mut probes = self.probes.drain(..);
        let mut stamps = &self.stamps[..];
        for packet in packets_in(&self.arrivals, &self.rare) {
            if is_from_hosts {
                cx.stamps.make_room(packet);
                if needs_body(cx, packet) {
                    cx.packets.mirror(packet, bodies.next().expect("each has its body"));
                }
            } else if has_stamps(packet) {
                let own = cx.stamps.of(packet);
                own.copy_from_slice(stamps.split_off(..own.len()).expect("each has its stamps"));
            }
            if packet.kind().is_falcon() {
                let bytes = probes.next().expect("each has its bytes");
                cx.packets[packet].attachment = cx.packets.probes.insert(bytes) as u32;
            }
        }
        self.stamps.clear();
        for (time, port, packet) in self.arrivals.drain(..) {
            cx.events.schedule_arrival(time, port, packet);
        }
        self.rare.drain(..).for_each(|(time, rare)| cx.events.schedule(time.max(start), rare));
    }

    /// When the first of it is due.
    pub(super) fn earliest(&self) -> Option<u64> {
        self.arrivals.iter().map(|it| it.0).chain(self.rare.iter().map(|it| it.0)).min()
    }
}

fn packets_in(
    arrivals: &[(u64, Port, Packet)],
    rare: &[(u64, Rare)],
) -> impl Iterator<Item = Packet> {
    let lost = rare.iter().filter_map(|(_, rare)| match rare {
        Rare::Loss(_, packet) | Rare::Dropped(packet) => Some(*packet),
        _ => None,
    });
    arrivals.iter().map(|it| it.2).chain(lost)
}

#[inline]
fn needs_body(cx: &Context, packet: Packet) -> bool {
    cx.switches_read_bodies || packet.kind().is_falcon()
}

#[inline]
fn has_stamps(packet: Packet) -> bool {
    matches!(packet.kind(), Kind::Data | Kind::Trimmed)
}
