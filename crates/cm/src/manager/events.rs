//! What the manager does unasked: grants, rate callbacks and the taking back of what has lapsed.

use std::cmp::Reverse;

use falcon_proto::Time;

use super::{Event, Manager, estimate};
use crate::StreamId;
use crate::macroflow::{Macroflow, time};
use crate::rates::Band;
use crate::scheduler::Demand;
use crate::stream::Stream;

/// Each stream and macroflow has one live timer, which is only ever moved earlier. So most calls
/// touch no timer, and one that fires early just sets the next.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Timer {
    Stream(u32),
    Macroflow(u32),
    Probe(u32),
}

impl Manager {
    /// The next callback, if one is due. Call it until it gives `None`, after any other call and at
    /// [`Self::next_deadline`].
    #[inline]
    pub fn poll(&mut self, now: Time) -> Option<Event> {
        let now = now.as_nanos();
        if self.earliest_timer() <= now {
            self.fire_timers(now);
        }
        loop {
            if let Some((stream, estimate)) = self.rate_events.pop_front() {
                if self.streams.get(stream.0).is_some() {
                    return Some(Event::Rate { stream, estimate });
                }
            } else if let Some(stream) = self.probe_events.pop_front() {
                if self.streams.get(stream.0).is_some() {
                    return Some(Event::Probe { stream });
                }
            } else if let Some(grant) = self.serve(now, *self.ready.front()?) {
                return Some(grant);
            }
        }
    }

    /// When [`Self::poll`] may next have something without another call having been made.
    pub fn next_deadline(&self) -> Option<Time> {
        if !self.ready.is_empty() || !self.rate_events.is_empty() || !self.probe_events.is_empty() {
            return Some(Time::ZERO);
        }
        Some(self.earliest_timer()).filter(|&due| due != u64::MAX).map(time)
    }

    /// Follows every change to a stream: sets its timer, and queues its macroflow if that has work.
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
        if !macroflow.is_ready && (macroflow.can_grant() || macroflow.has_news()) {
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
        if macroflow.has_news() {
            if now >= macroflow.next_telling {
                self.tell_rates(now, id);
                return None;
            }
            due = macroflow.next_telling;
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
        Some(Event::Grant { stream: StreamId(id), bytes, expires: time(expires) })
    }

    /// The macroflows that have waited for a first window may go on sooner than their timers say.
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
    fn tell_rates(&mut self, now: u64, id: u32) {
        let macroflow = &mut self.macroflows[id];
        let mut band = Band::ALL;
        for id in macroflow.streams() {
            let stream = &mut self.streams[id];
            let share = macroflow.share_of(stream);
            let (Some(watch), Some(estimate)) = (&mut stream.watch, estimate(macroflow, share))
            else {
                continue;
            };
            let (rate, srtt) = (estimate.rate as f32, macroflow.rtt.smoothed as f32);
            if !watch.band().contains(rate, srtt) {
                watch.told = Some((rate, srtt));
                self.rate_events.push_back((StreamId(id), estimate));
            }
            band.narrow(&watch.band(), share);
        }
        // Rounding may leave the present values a hair outside, which is no news.
        macroflow.band =
            band.including(macroflow.rate.unwrap_or(0) as f32, macroflow.rtt.smoothed as f32);
        macroflow.next_telling = now + macroflow.stream_count() as u64 * TELLING_GAP_A_STREAM;
    }

    #[inline]
    fn earliest_timer(&self) -> u64 {
        self.timers.peek().map_or(u64::MAX, |timer| timer.0.0)
    }

    #[cold]
    fn fire_timers(&mut self, now: u64) {
        while self.earliest_timer() <= now {
            match self.timers.pop() {
                Some(Reverse((due, Timer::Stream(id))))
                    if self.streams.get(id).is_some_and(|stream| stream.timer == due) =>
                {
                    let stream = &mut self.streams[id];
                    stream.timer = u64::MAX;
                    check_on(
                        now,
                        stream,
                        &mut self.macroflows[stream.macroflow],
                        self.grant_lifetime,
                    );
                    self.settle(now, id);
                }
                Some(Reverse((due, Timer::Macroflow(id)))) => {
                    if let Some(macroflow) =
                        self.macroflows.get_mut(id).filter(|macroflow| macroflow.timer == due)
                    {
                        macroflow.timer = u64::MAX;
                        macroflow.age(now);
                        self.forget_if_expired(now, id);
                    }
                }
                Some(Reverse((due, Timer::Probe(id)))) => self.on_probe_timer(now, id, due),
                _ => {}
            }
        }
    }

    #[cold]
    fn set_stream_timer(&mut self, now: u64, id: u32) {
        let stream = &mut self.streams[id];
        let macroflow = &self.macroflows[stream.macroflow];
        if stream.checkpoint.1 <= now {
            stream.checkpoint = (stream.sent, now + macroflow.patience());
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
            self.timers.push(Reverse((due, Timer::Stream(id))));
        }
    }

    pub(super) fn set_macroflow_timer(&mut self, id: u32, due: u64) {
        self.macroflows[id].timer = due;
        self.timers.push(Reverse((due, Timer::Macroflow(id))));
    }
}

/// Takes back expired grants, stops counting data that is overdue, and notices idleness.
fn check_on(now: u64, stream: &mut Stream, macroflow: &mut Macroflow, grant_lifetime: u64) {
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
        (stream.lapses, stream.barred_until) =
            ((stream.lapses + 1).min(MOST_DOUBLINGS), now + wait);
    }
    let is_busy =
        !stream.grants.is_empty() || now.saturating_sub(stream.last_active) < macroflow.patience();
    let demand =
        if is_busy && stream.demand != Demand::Idle { Demand::Active } else { Demand::Idle };
    macroflow.set_demand(stream, if stream.can_take_grant(now) { Demand::Waiting } else { demand });
}

/// Keeps the telling of rates to a few percent of the time.
const TELLING_GAP_A_STREAM: u64 = 1000;
const MOST_DOUBLINGS: u8 = 6;
