//! The clock and the pending events. Nearly all are arrivals and free links, which fit in two registers.

use std::ops::Range;

use falcon_proto::Time;
use slab::Slab;

use super::calendar::{Calendar, Due};
use super::mail::Mail;
use super::packet::Packet;
use crate::{Port, limits};

/// Why a run has no results.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum RunError {
    /// Its observer ended it.
    #[error("the run was stopped")]
    Stopped,
    /// Flows start faster than they end.
    #[error("more than {} flows are under way at once; lower the load", limits::ACTIVE_FLOWS)]
    Overloaded,
    /// An invariant of the simulator does not hold.
    #[error("the simulator has a bug, and its results would be wrong: {0}")]
    Inconsistent(String),
}

#[derive(Default)]
pub(super) struct Events {
    /// In nanoseconds.
    pub(super) now: u64,
    pub(super) calendar: Calendar<Event>,
    pub(super) rare: Slab<Rare>,
    /// Why the run is to end, after the present nanosecond.
    pub(super) ending: Option<Ending>,
    /// The nodes that another engine runs, and what is on its way to them.
    pub(super) remote: Range<u16>,
    pub(super) outbox: Mail,
}

pub(super) enum Ending {
    Finished,
    Deadlock(Vec<Port>),
    Failed(RunError),
}

/// An [`Action`] as two words, which stay in registers where a structure would go through memory.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Event(u64, u64);

pub(super) enum Action {
    /// A packet's last bit reaches a port.
    Arrival(Port, Packet),
    /// The port of this wire may have something to send.
    Ready(usize),
    /// An index into [`Events::rare`].
    Rare(usize),
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Rare {
    /// A packet would have arrived, had the link not lost it.
    Loss(Port, Packet),
    /// The fabric has dropped a packet, which the hosts have yet to forget.
    Dropped(Packet),
    /// A signal about a class reaches a port.
    Throttle(Port, usize, falcon_switch::Signal),
    Traffic(u32),
    Timeout(usize),
    Probe(usize),
    IdleProbe(usize),
    Spray(usize),
    Manager(u16),
    /// One of the scenario's, and whether its link goes down.
    Failure(usize, bool),
    Reroute(Port, bool),
    Sample,
    /// The measured time begins or ends.
    Window,
    DeadlockCheck,
    End,
}

impl Events {
    #[inline]
    pub(super) fn time(&self) -> Time {
        Time::from_nanos(self.now)
    }

    #[inline(always)]
    pub(super) fn schedule_arrival(&mut self, time: u64, port: Port, packet: Packet) {
        if self.remote.contains(&port.node) {
            return self.outbox.arrivals.push((time, port, packet));
        }
        let word =
            u64::from(port.node) | u64::from(port.index) << 16 | u64::from(packet.body) << 32;
        self.calendar.add(time, Event(word, packet.head()));
    }

    #[inline(always)]
    pub(super) fn schedule_ready(&mut self, time: u64, wire: u32) {
        self.calendar.add(time, Event(wire.into(), 0));
    }

    #[inline(never)]
    pub(super) fn schedule(&mut self, time: u64, rare: Rare) {
        if matches!(rare, Rare::Loss(port, _) | Rare::Throttle(port, ..) if self.remote.contains(&port.node))
        {
            return self.outbox.rare.push((time, rare));
        }
        self.calendar.add(time, Event(RARE + self.rare.insert(rare) as u64, 0));
    }

    /// Moves the clock to the next nanosecond that has events, if that is before `end`.
    #[inline(always)]
    pub(super) fn advance(&mut self, end: u64) -> Option<Due> {
        let (now, due) = self.calendar.advance(end)?;
        self.now = now;
        Some(due)
    }

    /// Empties the calendar, and gives the packets that were on links.
    pub(super) fn drain_packets(&mut self) -> Vec<Packet> {
        let events = std::mem::take(&mut self.calendar).into_events();
        let arriving = events.into_iter().filter_map(|event| match event.action() {
            Action::Arrival(_, packet) => Some(packet),
            _ => None,
        });
        let lost = self.rare.drain().filter_map(|rare| match rare {
            Rare::Loss(_, packet) => Some(packet),
            _ => None,
        });
        arriving.chain(lost).collect()
    }

    pub(super) fn fail(&mut self, error: RunError) {
        self.end(Ending::Failed(error));
    }

    /// The first failure or deadlock stands.
    pub(super) fn end(&mut self, ending: Ending) {
        if matches!(self.ending, None | Some(Ending::Finished)) {
            self.ending = Some(ending);
        }
    }
}

impl Event {
    #[inline]
    pub(super) fn action(self) -> Action {
        match self {
            Self(wire @ ..RARE, 0) => Action::Ready(wire as usize),
            Self(index, 0) => Action::Rare((index - RARE) as usize),
            Self(word, head) => {
                let port = Port { node: word as u16, index: (word >> 16) as u16 };
                Action::Arrival(port, Packet::from_parts((word >> 32) as u32, head))
            }
        }
    }
}

/// Added to the index of a rare event, to tell it from that of a wire.
const RARE: u64 = 1 << 32;
