//! What can happen. Nearly all events are arrivals and free links, so those fit in two registers.

use super::packet::Packet;
use super::{Engine, Port};

/// An [`Action`] as two words, which stay in registers where a structure would go by way of memory.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Event(u64, u64);

pub(super) enum Action {
    /// A packet's last bit reaches a port.
    Arrival(Port, Packet),
    /// A port may have something to send.
    Ready(Port),
    /// A place in [`Engine::rare`].
    Rare(u32),
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Rare {
    /// A packet would have arrived, had the link not lost it.
    Loss(Port, Packet),
    /// A signal about a class reaches a port.
    Throttle(Port, usize, falcon_switch::Signal),
    Traffic(u32),
    Timeout(u32),
    Probe(u32),
    Patience(u32),
    Manager(u16),
    /// A place in the scenario's failures, and whether the link goes down.
    Failure(u32, bool),
    Reroute(u32, bool),
    Sample,
    DeadlockCheck,
    End,
}

impl Event {
    #[inline]
    pub(super) fn arrival(port: Port, packet: Packet) -> Self {
        Self::new(port, packet.body, packet.head())
    }

    #[inline]
    pub(super) fn ready(port: Port) -> Self {
        Self::new(port, READY, 0)
    }

    #[inline]
    pub(super) fn action(self) -> Action {
        let (port, body) =
            (Port { node: self.0 as u16, index: (self.0 >> 16) as u16 }, (self.0 >> 32) as u32);
        match (self.1, body) {
            (0, READY) => Action::Ready(port),
            (0, place) => Action::Rare(place),
            (head, _) => Action::Arrival(port, Packet::from_parts(body, head)),
        }
    }

    #[inline]
    fn new(port: Port, body: u32, head: u64) -> Self {
        Self(u64::from(port.node) | u64::from(port.index) << 16 | u64::from(body) << 32, head)
    }
}

impl Engine<'_> {
    #[inline(never)]
    pub(super) fn schedule(&mut self, time: u64, rare: Rare) {
        let place = self.rare.insert(rare) as u32;
        self.calendar.add(time, Event::new(Port { node: 0, index: 0 }, place, 0));
    }

    #[inline(never)]
    pub(super) fn handle_rare(&mut self, place: u32) {
        match self.rare.remove(place as usize) {
            Rare::Loss(port, packet) => self.discard(port, packet, super::recorder::Cause::Link),
            Rare::Throttle(port, class, signal) => self.on_throttle(port, class, signal),
            Rare::Traffic(pattern) => self.wake_pattern(pattern),
            Rare::Timeout(flow) => self.on_timer(flow),
            Rare::Probe(flow) => self.on_probe_due(flow),
            Rare::Patience(flow) => self.on_patience_timer(flow),
            Rare::Manager(host) => self.on_manager_timer(host),
            Rare::Failure(failure, is_down) => self.set_link(failure, is_down),
            Rare::Reroute(failure, is_down) => self.reroute(failure, is_down),
            Rare::Sample => self.sample(),
            Rare::DeadlockCheck => self.check_for_deadlock(),
            Rare::End => self.end_in_time(),
        }
    }
}

const READY: u32 = u32::MAX;
