//! The kernel's `falcon` sockets as streams of the manager.

use std::collections::{HashMap, HashSet};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use falcon_cm::controller::Regime;
use falcon_cm::{Feedback, LossMode, MacroflowId, StreamId, StreamInfo};
use falcon_host::daemon::Streams;
use falcon_host::{Flow, Protocol};
use falcon_linux::clock;
use falcon_linux::tcp::{Counts, Description, Guidance, SlotId, Sockets};
use falcon_proto::{PathReport, Time};
use tracing::warn;

use crate::Error;

#[derive(Debug)]
pub(super) struct Tcp {
    sockets: Sockets,
    known: HashMap<SlotId, Socket>,
    /// The recently active sockets. An idle one costs nothing until it raises an event.
    polled: HashSet<SlotId>,
    /// The polled ones as the last round found them.
    groups: HashMap<MacroflowId, Group>,
    next_round: Time,
    next_heartbeat: Time,
}

#[derive(Debug)]
struct Socket {
    stream: StreamId,
    description: Description,
    /// As the manager has been told.
    counts: Counts,
    last_active: Time,
    /// The least time between its packets, while it waits to change paths.
    spacing: Option<Duration>,
}

#[derive(Debug, Default)]
struct Group {
    slots: Vec<SlotId>,
    /// Limits the share of time spent on updating the sockets of a large macroflow.
    next_visit: Time,
}

impl Tcp {
    pub(super) fn open() -> Result<Self, Error> {
        Ok(Self {
            sockets: Sockets::open()?,
            known: HashMap::new(),
            polled: HashSet::new(),
            groups: HashMap::new(),
            next_round: Time::ZERO,
            next_heartbeat: Time::ZERO,
        })
    }

    pub(super) fn next_deadline(&self) -> Time {
        if self.polled.is_empty() { self.next_heartbeat } else { self.next_round }
    }

    /// Passes a report to the controller: reads the macroflow's sockets before, and updates them after.
    pub(super) fn report(&mut self, streams: &mut Streams, stream: StreamId, report: &PathReport) {
        let now = clock::now();
        let macroflow = streams.core.get_macroflow(stream).ok();
        let group = macroflow.and_then(|macroflow| self.groups.get_mut(&macroflow));
        let slots = group.filter(|group| now >= group.next_visit).map_or_else(Vec::new, |group| {
            group.next_visit = now + TIME_PER_SOCKET * group.slots.len() as u32;
            group.slots.clone()
        });
        slots.iter().for_each(|&slot| self.collect(now, streams, slot));
        // A stream that has just been closed needs no report.
        let _ = streams.core.stream_report(now, stream, report);
        slots.iter().for_each(|&slot| self.guide(now, streams, slot));
    }

    /// Reads the sockets that have raised an event, and all polled ones if that is due.
    pub(super) fn serve(&mut self, now: Time, streams: &mut Streams) {
        for slot in self.sockets.take_events() {
            self.collect(now, streams, slot);
            if self.known.contains_key(&slot) && self.polled.insert(slot) {
                self.guide(now, streams, slot);
                self.put_in_group(streams, slot);
            }
        }
        if now >= self.next_round {
            self.do_round(now, streams);
        }
        if now >= self.next_heartbeat {
            self.next_heartbeat = now + Sockets::HEARTBEAT_PERIOD;
            if let Err(error) = self.sockets.heartbeat(now) {
                warn!("{error}");
            }
        }
    }

    /// Paces a stream's socket to one packet in each `gap`, or as usual again.
    pub(super) fn space_packets(
        &mut self,
        streams: &mut Streams,
        id: StreamId,
        gap: Option<Duration>,
    ) {
        let found = self.known.iter_mut().find(|(_, socket)| socket.stream == id);
        if let Some((&slot, socket)) = found.filter(|(_, socket)| socket.spacing != gap) {
            socket.spacing = gap;
            self.guide(clock::now(), streams, slot);
        }
    }

    fn do_round(&mut self, now: Time, streams: &mut Streams) {
        let slots: Vec<_> = self.polled.iter().copied().collect();
        self.next_round = now + ROUND.max(TIME_PER_SOCKET * slots.len() as u32);
        self.groups.clear();
        slots.iter().for_each(|&slot| self.collect(now, streams, slot));
        for slot in slots {
            if self.known.get(&slot).is_some_and(|socket| now - socket.last_active >= IDLE) {
                self.polled.remove(&slot);
                self.sockets.slot(slot).unwatch();
            } else {
                self.guide(now, streams, slot);
                self.put_in_group(streams, slot);
            }
        }
    }

    fn put_in_group(&mut self, streams: &Streams, slot: SlotId) {
        if let Some(socket) = self.known.get(&slot)
            && let Ok(macroflow) = streams.core.get_macroflow(socket.stream)
        {
            self.groups.entry(macroflow).or_default().slots.push(slot);
        }
    }

    /// Brings the socket's stream up to date, which may open or close it.
    fn collect(&mut self, now: Time, streams: &mut Streams, id: SlotId) {
        let slot = self.sockets.slot(id);
        let is_closed = slot.is_closed();
        let description = slot.description();
        let counts = slot.counts();
        let mut socket = self.known.remove(&id);
        if let Some(description) = description {
            // A stream keeps its class and its user, so a socket that changes them becomes another.
            let key = |description: &Description| (description.dscp, description.uid);
            let former = socket.take_if(|socket| key(&socket.description) != key(&description));
            former.into_iter().for_each(|former| streams.close(now, former.stream));
            socket = socket.or_else(|| Socket::open(now, streams, description, counts).ok());
            // Its values are in range, and its stream is open.
            let _ = socket.as_mut().map(|socket| socket.update(now, streams, description, counts));
        }
        match socket {
            Some(socket) if !is_closed => drop(self.known.insert(id, socket)),
            socket => {
                socket.into_iter().for_each(|socket| streams.close(now, socket.stream));
                self.polled.remove(&id);
            }
        }
        if is_closed {
            slot.free();
        }
    }

    fn guide(&self, now: Time, streams: &mut Streams, slot: SlotId) {
        let Some(socket) = self.known.get(&slot) else { return };
        let expires = now.max(self.next_round) + LEASE;
        self.sockets.slot(slot).guide(socket.guidance(now, streams, expires));
    }
}

/// Readable when [`Tcp::serve`] has work.
impl AsFd for Tcp {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.sockets.as_fd()
    }
}

impl Socket {
    /// A new stream inherits only the socket's bytes in flight, not its earlier totals.
    fn open(
        now: Time,
        streams: &mut Streams,
        description: Description,
        counts: Counts,
    ) -> Result<Self, falcon_cm::Error> {
        let mut info = StreamInfo::new((*description.destination.ip()).into(), mtu(&description));
        info.dscp = description.dscp;
        info.user = description.uid;
        info.controller = Some("falcon".to_owned());
        info.is_self_paced = true;
        let stream = streams.open(now, info)?;
        // Only a socket that is closing has no ports, and its flow no longer matters.
        let _ = streams.set_flow(stream, flow(&description));
        let counts = Counts { sent: counts.settled, ..counts };
        Ok(Self { stream, description, counts, last_active: now, spacing: None })
    }

    /// `None` leaves it to CUBIC.
    fn guidance(&self, now: Time, streams: &mut Streams, expires: Time) -> Option<Guidance> {
        let allowance = streams.core.allowance(now, self.stream).ok()?;
        let bits = 8.0 * f64::from(mtu(&self.description));
        let spaced = self.spacing.map(|gap| (bits / gap.as_secs_f64()) as u64);
        let rate = allowance.pacing_rate.into_iter().chain(spaced).min()?;
        let is_guided = allowance.regime != Regime::Blind || spaced.is_some();
        is_guided.then_some(Guidance { window: allowance.window, rate, expires })
    }

    fn update(
        &mut self,
        now: Time,
        streams: &mut Streams,
        description: Description,
        counts: Counts,
    ) -> Result<(), falcon_cm::Error> {
        let has_mtu_fallen = description.mtu < self.description.mtu;
        if std::mem::replace(&mut self.description, description) != description {
            streams.core.set_mtu(now, self.stream, mtu(&description))?;
            streams.set_flow(self.stream, flow(&description))?;
        }
        let before = std::mem::replace(&mut self.counts, counts);
        if before != counts {
            self.last_active = now;
        }
        if counts.sent != before.sent {
            streams.core.notify(now, self.stream, counts.sent.wrapping_sub(before.sent))?;
        }
        feedback(&before, &counts, mtu(&description), has_mtu_fallen)
            .map_or(Ok(()), |feedback| streams.core.update(now, self.stream, &feedback))
    }
}

fn mtu(description: &Description) -> u32 {
    description.mtu.clamp(*StreamInfo::MTUS.start(), *StreamInfo::MTUS.end())
}

fn flow(description: &Description) -> Flow {
    let Description { source, destination, label, .. } = description;
    let mut flow = Flow::new(Protocol::Tcp, [source.port(), destination.port()]);
    flow.source = Some(*source.ip());
    flow.label = Some(*label);
    flow
}

/// What the receiver has said between two polls, if anything. What is lost as the MTU falls was too
/// long, which is no congestion.
fn feedback(before: &Counts, after: &Counts, mtu: u32, has_mtu_fallen: bool) -> Option<Feedback> {
    let settled = after.settled.wrapping_sub(before.settled);
    let lost = after.lost.wrapping_sub(before.lost).saturating_mul(mtu).min(settled);
    let mode = match () {
        () if after.timeouts != before.timeouts => LossMode::NO_FEEDBACK,
        () if after.lost != before.lost && !has_mtu_fallen => LossMode::LOSS_FEEDBACK,
        () if after.marked != before.marked => LossMode::EXPLICIT_CONGESTION,
        () => LossMode::NO_CONGESTION,
    };
    let rtt = after.rtt.filter(|&rtt| rtt <= Feedback::MAX_RTT);
    (settled > 0 || mode.is_congestion()).then(|| Feedback::new(settled - lost, lost, mode, rtt))
}

/// The polling period for a socket that gets no reports.
const ROUND: Duration = Duration::from_millis(10);
/// Several times what a visit takes.
const TIME_PER_SOCKET: Duration = Duration::from_micros(10);
/// How long a socket keeps the manager's last rate without an update. It covers scheduling stalls.
const LEASE: Duration = Duration::from_millis(100);
const IDLE: Duration = Duration::from_secs(1);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_that_wrap_become_bytes_received_and_lost() {
        let before = Counts { settled: u32::MAX - 999, lost: u32::MAX, ..Counts::default() };
        assert_eq!(feedback(&before, &before, 1000, false), None);
        let after = Counts { settled: 4000, lost: 1, marked: 1, ..before };
        let lossy = Feedback::new(3000, 2000, LossMode::LOSS_FEEDBACK, None);
        assert_eq!(feedback(&before, &after, 1000, false), Some(lossy));
        let too_long = Feedback::new(3000, 2000, LossMode::NO_CONGESTION, None);
        assert_eq!(feedback(&before, &Counts { marked: 0, ..after }, 1000, true), Some(too_long));
        let mode = |after| feedback(&before, &after, 1000, false).unwrap().mode;
        assert_eq!(mode(Counts { marked: 1, ..before }), LossMode::EXPLICIT_CONGESTION);
        assert_eq!(mode(Counts { timeouts: 1, ..after }), LossMode::NO_FEEDBACK);
    }
}
