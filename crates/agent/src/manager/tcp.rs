//! The kernel's `falcon` sockets as streams of the manager.

mod socket;

use std::collections::{HashMap, HashSet};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use falcon_cm::controller::{Allowance, Fallback, Regime};
use falcon_cm::{MacroflowId, StreamId};
use falcon_host::daemon::Streams;
use falcon_linux::clock;
use falcon_linux::tcp::{Description, GroupId, Guidance, SlotId, Sockets};
use falcon_proto::{PathReport, Time};
use tracing::warn;

use self::socket::Socket;
use crate::Error;

#[derive(Debug)]
pub(super) struct Tcp {
    sockets: Sockets,
    fallback: Fallback,
    known: HashMap<SlotId, Socket>,
    /// The recently active sockets. An idle one costs nothing until it raises an event.
    polled: HashSet<SlotId>,
    groups: HashMap<MacroflowId, Group>,
    /// Those whose sockets are all idle, each with the time at which it is removed.
    idle_groups: HashMap<MacroflowId, (GroupId, Time)>,
    next_round: Time,
    next_heartbeat: Time,
}

/// The polled sockets of one macroflow.
#[derive(Debug)]
struct Group {
    id: GroupId,
    slots: Vec<SlotId>,
    /// Those that had data waiting at the last two rounds.
    busy: u32,
    /// Into how many parts the window is divided. Sockets that have data but send little, for a slow
    /// reader or a rate of their own, leave more to the largest.
    parts: u32,
    is_guided: bool,
    /// Limits the share of time spent on reading the sockets of a large macroflow.
    next_visit: Time,
}

impl Tcp {
    pub(super) fn open(fallback: Fallback) -> Result<Self, Error> {
        Ok(Self {
            sockets: Sockets::open()?,
            fallback,
            known: HashMap::new(),
            polled: HashSet::new(),
            groups: HashMap::new(),
            idle_groups: HashMap::new(),
            next_round: Time::ZERO,
            next_heartbeat: Time::ZERO,
        })
    }

    pub(super) fn next_deadline(&self) -> Time {
        if self.groups.is_empty() { self.next_heartbeat } else { self.next_round }
    }

    /// Passes a report to the controller: reads the macroflow's sockets before, and guides them after.
    pub(super) fn report(&mut self, streams: &mut Streams, stream: StreamId, report: &PathReport) {
        let now = clock::now();
        let Ok(macroflow) = streams.core.get_macroflow(stream) else { return };
        let mut report = report.clone();
        if let Some(group) = self.groups.get_mut(&macroflow) {
            // A new rate shows only once each socket has had its turn.
            let turns = self.sockets.group(group.id).free_at() - now;
            for hop in report.hops.iter_mut().filter(|_| group.busy > 1) {
                hop.feedback_delay = Some(hop.feedback_delay.unwrap_or(report.rtt) + turns);
            }
            if now >= group.next_visit {
                group.next_visit = now + TIME_PER_SOCKET * group.slots.len() as u32;
                group.slots.clone().into_iter().for_each(|slot| self.collect(now, streams, slot));
            }
        }
        // A stream that has just been closed needs no report.
        let _ = streams.core.stream_report(now, stream, &report);
        self.guide_group(now, streams, macroflow);
    }

    /// Reads the sockets that have raised an event, and all polled ones if that is due.
    pub(super) fn serve(&mut self, now: Time, streams: &mut Streams) {
        for slot in self.sockets.take_events() {
            self.collect(now, streams, slot);
            if self.known.contains_key(&slot)
                && self.polled.insert(slot)
                && let Some(macroflow) = self.put_in_group(streams, slot)
            {
                self.guide_group(now, streams, macroflow);
                self.sockets.slot(slot).join(Some(self.groups[&macroflow].id));
            }
        }
        if now >= self.next_round {
            self.do_round(now, streams);
        }
        if now >= self.next_heartbeat {
            self.next_heartbeat = now + Sockets::HEARTBEAT_PERIOD;
            let ended = self.idle_groups.extract_if(|_, &mut (_, end)| end <= now);
            ended.for_each(|(_, (id, _))| self.sockets.remove_group(id));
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
            let group = streams.core.get_macroflow(id).ok().and_then(|it| self.groups.get(&it));
            self.guide_socket(clock::now(), streams, slot, group.map(|group| group.id), false);
        }
    }

    fn do_round(&mut self, now: Time, streams: &mut Streams) {
        let slots: Vec<_> = self.polled.iter().copied().collect();
        self.next_round = now + ROUND.max(TIME_PER_SOCKET * slots.len() as u32);
        self.groups.values_mut().for_each(|group| group.slots.clear());
        slots.iter().for_each(|&slot| self.collect(now, streams, slot));
        for slot in slots {
            if self.known.get(&slot).is_some_and(|socket| now - socket.last_active >= IDLE) {
                self.polled.remove(&slot);
                self.sockets.slot(slot).unwatch();
            } else {
                self.put_in_group(streams, slot);
            }
        }
        for (macroflow, group) in self.groups.extract_if(|_, group| group.slots.is_empty()) {
            if group.is_guided && self.idle_groups.len() < MAX_IDLE_GROUPS {
                self.sockets.group(group.id).keep_warm(now + WARM);
                self.idle_groups.insert(macroflow, (group.id, now + WARM));
            } else {
                self.sockets.remove_group(group.id);
            }
        }
        for macroflow in self.groups.keys().copied().collect::<Vec<_>>() {
            self.guide_members(now, streams, macroflow);
        }
    }

    fn put_in_group(&mut self, streams: &Streams, slot: SlotId) -> Option<MacroflowId> {
        let macroflow = streams.core.get_macroflow(self.known.get(&slot)?.stream).ok()?;
        if !self.groups.contains_key(&macroflow) {
            let idle = self.idle_groups.remove(&macroflow).map(|(id, _)| id);
            let id = idle.or_else(|| self.sockets.add_group())?;
            let group = Group {
                id,
                slots: Vec::new(),
                busy: 0,
                parts: 0,
                is_guided: false,
                next_visit: Time::ZERO,
            };
            self.groups.insert(macroflow, group);
        }
        self.groups.get_mut(&macroflow)?.slots.push(slot);
        Some(macroflow)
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
            let has_own_window = self.fallback == Fallback::Cubic;
            socket = socket
                .or_else(|| Socket::open(now, streams, description, counts, has_own_window).ok());
            // Its values are in range, and its stream is open.
            let _ = socket
                .as_mut()
                .map(|socket| socket.update(now, streams, description, counts, slot.has_unsent()));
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

    fn guide_members(&mut self, now: Time, streams: &mut Streams, macroflow: MacroflowId) {
        let Some(group) = self.groups.get_mut(&macroflow) else { return };
        let members = || group.slots.iter().filter_map(|slot| self.known.get(slot));
        let busy = members().filter(|it| it.busy_since.is_some_and(|since| since < now)).count();
        // Without readings, the kernel's CUBIC serves a socket best unless it has rivals among its siblings.
        let is_congested =
            members().any(|it| it.last_congestion.is_some_and(|at| now - at < CONGESTION_MEMORY));
        let has_rivals = is_congested && members().filter(|it| it.is_bulk(now)).count() > 1;
        let sent = || members().map(|socket| socket.lately_sent(now));
        let parts = sent().sum::<f64>() / sent().fold(1.0, f64::max);
        group.busy = busy as u32;
        group.parts = group.busy.min(parts as u32);
        self.guide_group(now, streams, macroflow);
        let group = &self.groups[&macroflow];
        let guides_bulk = !group.is_guided
            && !streams.core.is_ceiling(macroflow)
            && (has_rivals || self.fallback != Fallback::Cubic);
        for &slot in &group.slots {
            self.guide_socket(now, streams, slot, Some(group.id), guides_bulk);
        }
    }

    fn guide_group(&mut self, now: Time, streams: &mut Streams, macroflow: MacroflowId) {
        let expires = self.expiry(now);
        let Some(group) = self.groups.get_mut(&macroflow) else { return };
        let allowance = streams.core.self_paced_allowance(now, macroflow).ok();
        let is_ceiling = streams.core.is_ceiling(macroflow);
        // Under a ceiling the sockets compete by themselves.
        let holds = |it: &Allowance| {
            it.regime == Regime::Guided || it.regime != Regime::Blind && !is_ceiling
        };
        let guidance = allowance.filter(holds).and_then(|allowance| {
            // A socket may have twice its part of the window, so among several only the rate limits.
            let rate = if group.busy > 1 { allowance.rate } else { allowance.pacing_rate }?;
            let window =
                (!is_ceiling).then(|| 2 * allowance.window / u64::from(group.parts.max(2)));
            Some(Guidance { window, rate, expires })
        });
        group.is_guided = guidance.is_some();
        self.sockets.group(group.id).guide(guidance, group.slots.len() as u32, group.busy);
    }

    fn guide_socket(
        &self,
        now: Time,
        streams: &mut Streams,
        slot: SlotId,
        group: Option<GroupId>,
        guides_bulk: bool,
    ) {
        let Some(socket) = self.known.get(&slot) else { return };
        let is_apart = socket.spacing.is_some() || guides_bulk && socket.is_bulk(now);
        let own = is_apart.then(|| socket.guidance(now, streams, self.expiry(now))).flatten();
        self.sockets.slot(slot).guide(own);
        self.sockets.slot(slot).join(group.filter(|_| socket.spacing.is_none()));
    }

    fn expiry(&self, now: Time) -> Time {
        now.max(self.next_round) + LEASE
    }
}

/// Readable when [`Tcp::serve`] has work.
impl AsFd for Tcp {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.sockets.as_fd()
    }
}

/// The polling period for a socket that gets no reports.
const ROUND: Duration = Duration::from_millis(10);
/// Several times what a visit takes.
const TIME_PER_SOCKET: Duration = Duration::from_micros(10);
/// How long a socket keeps the manager's last rate without an update. It covers scheduling stalls.
const LEASE: Duration = Duration::from_millis(100);
const IDLE: Duration = Duration::from_secs(1);
/// How long idle sockets keep their macroflow's rate, as the controller does.
const WARM: Duration = Duration::from_secs(9);
const MAX_IDLE_GROUPS: usize = 4096;
/// Longer than CUBIC takes to fill a queue again.
const CONGESTION_MEMORY: Duration = Duration::from_secs(60);
