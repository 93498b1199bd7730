//! A host port's scheduler: queued packets go first, by class, and then flows in round robin.

use std::collections::VecDeque;

use falcon_proto::Time;
use falcon_switch::{Frame, Gate, Signal};

use super::flow::Flows;
use super::packet::Packet;
use crate::Scenario;

#[derive(Debug, Default)]
pub(super) struct Nic {
    pub(super) flows: Vec<usize>,
    /// The index in `flows` of the one that is asked first.
    turn: usize,
    /// False under the Congestion Manager, whose grants give that priority.
    favours_first_windows: bool,
    /// Whether queued packets ignore flow control.
    acknowledges_while_paused: bool,
    /// Acknowledgments and probes, by class.
    queues: Vec<VecDeque<Packet>>,
    /// A bit for each class that has any.
    queued: u64,
    pub(super) gates: Vec<Gate>,
    /// A bit for each class whose gate must be asked.
    gated: u64,
    pub(super) sent: u64,
}

/// What a NIC sends next.
pub(super) enum Next {
    Queued(Option<Packet>),
    /// Data of this flow.
    Flow(usize),
    /// Nothing before this time, which may be `u64::MAX`.
    Later(u64),
}

impl Nic {
    /// One for each port of each host, in the order of their wires.
    pub(super) fn all(scenario: &Scenario) -> Vec<Self> {
        let Scenario { network, transport, classes, .. } = scenario;
        let gate = |port| Gate::new(network.link_at(port).rate.bps(), transport.max_frame());
        let nic = |port| Self {
            favours_first_windows: transport.favours_first_windows && !transport.is_managed,
            acknowledges_while_paused: scenario.acknowledges_while_paused(),
            queues: vec![VecDeque::new(); classes.len()],
            gates: vec![gate(port); classes.len()],
            ..Self::default()
        };
        network.ports().take_while(|port| network.is_host(port.node)).map(nic).collect()
    }

    pub(super) fn signal(&mut self, now: Time, class: usize, signal: Signal) {
        self.gates[class].signal(now, signal);
        self.gated =
            self.gated & !(1 << class) | u64::from(self.gates[class].is_counting()) << class;
    }

    pub(super) fn remove(&mut self, flow: usize) {
        if let Some(index) = self.flows.iter().position(|&other| other == flow) {
            self.flows.remove(index);
            self.turn -= usize::from(index < self.turn);
        }
    }

    pub(super) fn queued_bytes(&self) -> u64 {
        self.queues.iter().flatten().map(|packet| u64::from(packet.size())).sum()
    }

    /// Whether a packet may bypass the queues.
    #[inline]
    pub(super) fn is_clear(&self) -> bool {
        self.queued | self.gated == 0
    }

    #[inline]
    pub(super) fn has_work(&self) -> bool {
        self.queued != 0 || !self.flows.is_empty()
    }

    /// Gives false if the packet's queue is full.
    #[inline]
    pub(super) fn enqueue(&mut self, packet: Packet) -> bool {
        let queue = &mut self.queues[packet.class()];
        let has_room = queue.len() < MAX_QUEUED_PACKETS;
        if has_room {
            queue.push_back(packet);
            self.queued |= 1 << packet.class();
        }
        has_room
    }

    #[inline(always)]
    pub(super) fn dequeue(&mut self, flows: &Flows, now: u64) -> Next {
        let mut earliest = u64::MAX;
        let mut queued = self.queued;
        while queued != 0 {
            let class = queued.trailing_zeros() as usize;
            let opens = self.opens(class);
            if opens <= now || self.acknowledges_while_paused {
                self.queued ^= u64::from(self.queues[class].len() == 1) << class;
                return Next::Queued(self.queues[class].pop_front());
            }
            earliest = earliest.min(opens);
            queued &= queued - 1;
        }
        if self.favours_first_windows
            && let Some(id) = self.ready_in_first_window(flows, now)
        {
            return Next::Flow(id);
        }
        let count = self.flows.len();
        let turn = self.turn.min(count);
        for step in turn..turn + count {
            let index = if step < count { step } else { step - count };
            let id = self.flows[index];
            let flow = &flows[id];
            let paced = flow.paced_until().max(self.opens(flow.spec.class.into()));
            if paced > now {
                earliest = earliest.min(paced);
            } else if flow.has_window() {
                self.turn = index + 1;
                return Next::Flow(id);
            }
        }
        Next::Later(earliest)
    }

    #[inline(always)]
    pub(super) fn on_send(&mut self, now: Time, packet: Packet) {
        self.sent += u64::from(packet.size());
        if self.gated & 1 << packet.class() != 0 {
            self.gates[packet.class()].spend(now, packet.size());
        }
    }

    /// The oldest flow that is within its first window and may send.
    #[inline(never)]
    fn ready_in_first_window(&self, flows: &Flows, now: u64) -> Option<usize> {
        self.flows.iter().copied().find(|&id| {
            let flow = &flows[id];
            flow.sender.sent < flow.control.first_packets
                && flow.paced_until().max(self.opens(flow.spec.class.into())) <= now
                && flow.has_window()
        })
    }

    /// When flow control lets a class send, or `u64::MAX`.
    #[inline]
    fn opens(&self, class: usize) -> u64 {
        if self.gated & 1 << class == 0 {
            return 0;
        }
        self.gates[class].opens().map_or(u64::MAX, Time::as_nanos)
    }
}

/// Nothing else bounds the acknowledgments of a host that keeps receiving while it is paused.
const MAX_QUEUED_PACKETS: usize = 65_536;
