//! The tables of streams and macroflows, and the queue and timers that decide when each is served.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use falcon_proto::{Rate, Time};

use crate::macroflow::Macroflow;
use crate::rates::Band;
use crate::scheduler::Demand;
use crate::stream::Stream;
use crate::table::Table;
use crate::uplink::Uplink;
use crate::{Config, Error, Estimate, Event, StreamId};

/// Each stream and macroflow has one live timer, which is only ever moved earlier. So most calls
/// touch no timer, and one that fires early just sets the next.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Timer {
    Stream(u32),
    Macroflow(u32),
    Probe(u32),
}

/// Times are in nanoseconds.
#[derive(Debug, Default)]
pub(super) struct Flows {
    pub(super) config: Config,
    pub(super) streams: Table<Stream>,
    pub(super) macroflows: Table<Macroflow>,
    /// Macroflows that may have a grant or a rate update to deliver.
    ready: VecDeque<u32>,
    timers: BinaryHeap<Reverse<(u64, Timer)>>,
    rate_events: VecDeque<(StreamId, Estimate)>,
    /// The streams whose path is to be probed now.
    pub(super) probes_due: VecDeque<StreamId>,
    uplink: Option<Uplink>,
    grant_lifetime: u64,
}

impl Flows {
    pub(super) fn new(config: Config) -> Self {
        let uplink = config.uplink_rate.map(Rate::from_bps).map(Uplink::new);
        let grant_lifetime = config.grant_lifetime.as_nanos() as u64;
        Self { config, uplink, grant_lifetime, ..Self::default() }
    }

    pub(super) fn stream(&self, id: StreamId) -> Result<&Stream, Error> {
        self.streams.get(id.0).ok_or(Error::UnknownStream(id))
    }

    #[inline]
    pub(super) fn divide_if_due(&mut self, now: u64, id: u32) {
        let macroflow = &mut self.macroflows[id];
        if now >= macroflow.division.due {
            macroflow.divide(now, &mut self.streams);
        }
    }

    #[inline]
    pub(super) fn parts(&mut self, id: StreamId) -> Result<(&mut Stream, &mut Macroflow), Error> {
        let Some(stream) = self.streams.get_mut(id.0) else {
            return Err(Error::UnknownStream(id));
        };
        let macroflow = &mut self.macroflows[stream.macroflow];
        Ok((stream, macroflow))
    }

    /// Rate updates go first, then probes, then grants. A stream that has been closed gets none.
    #[inline]
    pub(super) fn next_event(&mut self, now: u64) -> Option<Event> {
        loop {
            if let Some((stream, estimate)) = self.rate_events.pop_front() {
                if self.streams.get(stream.0).is_some() {
                    return Some(Event::Rate { stream, estimate });
                }
            } else if let Some(stream) = self.probes_due.pop_front() {
                if self.streams.get(stream.0).is_some() {
                    return Some(Event::Probe { stream });
                }
            } else if let Some(grant) = self.serve(now, *self.ready.front()?) {
                return Some(grant);
            }
        }
    }

    /// Zero while there is work.
    pub(super) fn next_deadline(&self) -> Option<u64> {
        let is_idle =
            self.ready.is_empty() && self.rate_events.is_empty() && self.probes_due.is_empty();
        if is_idle { Some(self.earliest_timer()).filter(|&due| due != u64::MAX) } else { Some(0) }
    }

    #[inline]
    pub(super) fn earliest_timer(&self) -> u64 {
        self.timers.peek().map_or(u64::MAX, |timer| timer.0.0)
    }

    pub(super) fn push_timer(&mut self, due: u64, timer: Timer) {
        self.timers.push(Reverse((due, timer)));
    }

    /// A timer that has expired, and when it was due.
    pub(super) fn pop_timer(&mut self, now: u64) -> Option<(u64, Timer)> {
        (self.earliest_timer() <= now).then(|| self.timers.pop())?.map(|timer| timer.0)
    }

    pub(super) fn on_stream_timer(&mut self, now: u64, id: u32, due: u64) {
        let Some(stream) = self.streams.get_mut(id).filter(|stream| stream.timer == due) else {
            return;
        };
        stream.timer = u64::MAX;
        expire(now, stream, &mut self.macroflows[stream.macroflow], self.grant_lifetime);
        self.settle(now, id);
    }

    /// Called after every change to a stream: sets its timer, and queues its macroflow if that has
    /// work.
    #[inline]
    pub(super) fn settle(&mut self, now: u64, id: u32) {
        let stream = &mut self.streams[id];
        let macroflow_id = stream.macroflow;
        let is_watched = stream.timer != u64::MAX && stream.lapses == 0;
        if stream.grants.next_expiry().is_some_and(|expiry| expiry < stream.timer) || !is_watched {
            self.set_stream_timer(now, id);
        }
        self.wake(macroflow_id);
    }

    #[inline]
    pub(super) fn wake(&mut self, id: u32) {
        let macroflow = &mut self.macroflows[id];
        if !macroflow.is_ready && (macroflow.can_grant() || macroflow.has_rate_update()) {
            macroflow.is_ready = true;
            self.ready.push_back(id);
        }
    }

    /// Gives the next grant of the first ready macroflow, or else takes it off the queue.
    #[inline]
    fn serve(&mut self, now: u64, id: u32) -> Option<Event> {
        let Some(macroflow) = self.macroflows.get_mut(id) else {
            self.ready.pop_front();
            return None;
        };
        let mut due = u64::MAX;
        if macroflow.has_rate_update() {
            if now >= macroflow.next_rate_update {
                self.send_rate_updates(now, id);
                return None;
            }
            due = macroflow.next_rate_update;
        }
        if macroflow.can_grant() {
            let mut release = macroflow.pacer.release;
            if let Some(uplink) = self.uplink.as_mut().filter(|_| macroflow.first_bytes == 0) {
                release = release.max(uplink.admits(now, id));
            }
            if now < release {
                due = due.min(release);
            } else if let Some(grant) = self.grant(now, id) {
                return Some(grant);
            }
        }
        let macroflow = &mut self.macroflows[id];
        macroflow.is_ready = false;
        self.ready.pop_front();
        if due < macroflow.timer {
            self.set_macroflow_timer(id, due);
        }
        None
    }

    #[inline]
    fn grant(&mut self, now: u64, macroflow: u32) -> Option<Event> {
        let macroflow = &mut self.macroflows[macroflow];
        let member =
            macroflow.scheduler.schedule(macroflow.room().try_into().unwrap_or(u32::MAX))?;
        let id = macroflow.stream_at(member)?;
        let stream = self.streams.get_mut(id).filter(|stream| stream.demand == Demand::Waiting)?;
        let (bytes, expires) = macroflow.grant(now, stream, self.grant_lifetime);
        if let Some(uplink) = self.uplink.as_mut().filter(|_| macroflow.first_bytes > 0) {
            uplink.granted(now, bytes, self.config.initial_window * stream.mtu);
        }
        if macroflow.waiting == 0 && macroflow.watchers == 0 {
            macroflow.is_ready = false;
            self.ready.pop_front();
        }
        if expires < stream.timer {
            self.set_stream_timer(now, id);
        }
        Some(Event::Grant { stream: StreamId(id), bytes, expires: Time::from_nanos(expires) })
    }

    /// Counts a send against the initial window, and wakes the macroflows that were waiting for the
    /// uplink.
    #[cold]
    pub(super) fn spend_first_window(&mut self, now: u64, id: u32, bytes: u32) {
        let stream = &self.streams[id];
        let macroflow = &mut self.macroflows[stream.macroflow];
        macroflow.first_bytes = macroflow.first_bytes.saturating_sub(bytes);
        if let Some(uplink) = &mut self.uplink {
            uplink.sent(now, bytes, self.config.initial_window * stream.mtu);
            for waiting in std::mem::take(&mut uplink.waiting) {
                if self.macroflows.get(waiting).is_some() {
                    self.wake(waiting);
                }
            }
        }
    }

    /// Visits every stream, so a large macroflow does it less often.
    #[inline(never)]
    fn send_rate_updates(&mut self, now: u64, id: u32) {
        let macroflow = &mut self.macroflows[id];
        let mut band = Band::ALL;
        for id in macroflow.streams() {
            let stream = &mut self.streams[id];
            let share = macroflow.share_of(stream);
            let (Some(watch), Some(estimate)) = (&mut stream.watch, macroflow.estimate(share))
            else {
                continue;
            };
            let rate = estimate.rate as f32;
            let srtt = macroflow.rtt.smoothed as f32;
            if !watch.band().contains(rate, srtt) {
                watch.told = Some((rate, srtt));
                self.rate_events.push_back((StreamId(id), estimate));
            }
            band.narrow(&watch.band(), share);
        }
        // Rounding may leave the present values just outside the band, which must not cause another
        // update.
        macroflow.band = band.including(macroflow.bps(), macroflow.rtt.smoothed as f32);
        macroflow.next_rate_update =
            now + macroflow.stream_count() as u64 * RATE_UPDATE_GAP_PER_STREAM;
    }

    #[cold]
    fn set_stream_timer(&mut self, now: u64, id: u32) {
        let stream = &mut self.streams[id];
        let macroflow = &self.macroflows[stream.macroflow];
        if stream.checkpoint.1 <= now {
            stream.checkpoint = (stream.sent, now + macroflow.idle_timeout());
        }
        // Waking within a grant's lifetime means that no later grant has to move the timer.
        let is_at_work = stream.demand != Demand::Idle && stream.lapses == 0;
        let deadlines = [
            stream.grants.next_expiry(),
            is_at_work.then_some(now + self.grant_lifetime.max(macroflow.rtt.smoothed)),
            (stream.demand != Demand::Idle || stream.outstanding() > 0)
                .then_some(stream.checkpoint.1),
            (stream.lapses > 0 && stream.requests > 0 && stream.barred_until > now)
                .then_some(stream.barred_until),
        ];
        if let Some(due) = deadlines.into_iter().flatten().min().filter(|&due| due < stream.timer) {
            stream.timer = due;
            self.push_timer(due, Timer::Stream(id));
        }
    }

    pub(super) fn set_macroflow_timer(&mut self, id: u32, due: u64) {
        self.macroflows[id].timer = due;
        self.push_timer(due, Timer::Macroflow(id));
    }
}

/// Takes back expired grants, stops counting data that is overdue, and notices idleness.
fn expire(now: u64, stream: &mut Stream, macroflow: &mut Macroflow, grant_lifetime: u64) {
    let mut has_lapsed = false;
    while stream.grants.next_expiry().is_some_and(|expiry| expiry <= now) {
        let expired = stream.grants.pop();
        macroflow.take_back(expired);
        has_lapsed = true;
    }
    if now >= stream.checkpoint.1 {
        let overdue = stream.forgive(stream.checkpoint.0);
        stream.owes_report |= overdue > 0;
        macroflow.outstanding -= overdue;
        has_lapsed |= overdue > 0;
    }
    if has_lapsed {
        // One lapse may be bad luck. From the second on, the wait for the next grant doubles.
        let wait = (grant_lifetime.max(macroflow.rtt.smoothed) << stream.lapses)
            * u64::from(stream.lapses > 0);
        stream.lapses = (stream.lapses + 1).min(MAX_DOUBLINGS);
        stream.barred_until = now + wait;
    }
    let is_busy = !stream.grants.is_empty()
        || now.saturating_sub(stream.last_active) < macroflow.idle_timeout();
    let demand =
        if is_busy && stream.demand != Demand::Idle { Demand::Active } else { Demand::Idle };
    macroflow.set_demand(stream, if stream.can_take_grant(now) { Demand::Waiting } else { demand });
}

/// Limits rate updates to a few percent of CPU time.
const RATE_UPDATE_GAP_PER_STREAM: u64 = 1000;
const MAX_DOUBLINGS: u8 = 6;
