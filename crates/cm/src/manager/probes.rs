//! When to probe, and along which stream's path. A macroflow has one sequence of probes. Its paths take
//! turns, as do the streams on each path, so that a stream whose path has changed is noticed.

use super::flows::{Flows, Timer};
use super::routes::Routes;
use crate::StreamId;
use crate::rtt::SECOND;
use crate::stream::Stream;

/// Called after a send by a stream that is on a route.
#[inline(never)]
pub(super) fn on_send(flows: &mut Flows, routes: &mut Routes, now: u64, id: u32, bytes: u32) {
    let streams = &flows.streams;
    let stream = &streams[id];
    let macroflow = streams[id].macroflow;
    let turn = |id: u32| {
        let stream = streams.get(id).filter(|stream| takes_turns_in(stream, macroflow))?;
        Some((routes.all.get(stream.route)?.probed, stream.probed))
    };
    let pace = flows.macroflows[macroflow].probes.get_or_insert_default();
    if pace.next_stream.and_then(turn).is_none_or(|first| turn(id) < Some(first)) {
        pace.next_stream = Some(id);
    }
    pace.on_send(bytes);
    // A new path is probed at once. A new stream on a known one has the next turn.
    let is_new = routes.all.get(stream.route).is_some_and(|route| route.probed == 0);
    let is_due = pace.due == u64::MAX || (pace.bytes_to_go == 0 && now >= pace.earliest);
    if (is_new || is_due) && pace.is_earned() {
        let next = pace.next_stream.unwrap_or(id);
        probe(flows, routes, now, next);
    }
}

pub(super) fn on_timer(flows: &mut Flows, routes: &mut Routes, now: u64, id: u32, timer: u64) {
    let Some(macroflow) = flows.macroflows.get_mut(id) else { return };
    let is_recent = now.saturating_sub(macroflow.last_send) < macroflow.idle_timeout();
    let Some(pace) = macroflow.probes.as_mut().filter(|pace| pace.timer == timer) else {
        return;
    };
    pace.timer = u64::MAX;
    if now < pace.due {
        return set_timer(flows, id);
    }
    let member =
        |stream: u32| flows.streams.get(stream).filter(|stream| takes_turns_in(stream, id));
    // A stream that waits for its window needs readings too. A self-paced one reports its
    // sends only periodically.
    let is_busy = member(pace.last_stream)
        .is_some_and(|stream| stream.requests > 0 || (stream.segments == 0 && is_recent));
    pace.due = u64::MAX;
    pace.idle_probes = pace.idle_probes.saturating_add(1);
    let sender = pace.next_stream.filter(|&next| member(next).is_some());
    if let Some(stream) =
        sender.or(is_busy.then_some(pace.last_stream)).filter(|_| pace.is_earned())
    {
        probe(flows, routes, now, stream);
    }
}

/// The first report of a path, or one after a silence, may call for a probe much sooner.
pub(super) fn reschedule(flows: &mut Flows, id: u32) {
    let macroflow = &mut flows.macroflows[id];
    if macroflow.probes.as_ref().is_some_and(|pace| pace.last_probe > 0)
        && let Some(probing) = macroflow.controller.probing(&macroflow.path())
        && let Some(pace) = &mut macroflow.probes
    {
        let is_resting = pace.due == u64::MAX;
        pace.schedule(&probing);
        if is_resting {
            pace.due = u64::MAX;
        }
        set_timer(flows, id);
    }
}

fn probe(flows: &mut Flows, routes: &mut Routes, now: u64, id: u32) {
    let id = stand_in(flows, routes, now, id).unwrap_or(id);
    let stream = &mut flows.streams[id];
    let macroflow_id = stream.macroflow;
    let macroflow = &mut flows.macroflows[macroflow_id];
    let Some(probing) = macroflow.controller.probing(&macroflow.path()) else { return };
    stream.probed = now.max(1);
    if let Some(route) = routes.all.get_mut(stream.route) {
        route.probed = stream.probed;
    }
    let pace = macroflow.probes.get_or_insert_default();
    pace.next_stream = None;
    pace.last_probe = now.max(1);
    pace.last_stream = id;
    pace.bytes_to_go = probing.spacing;
    pace.pay();
    pace.schedule(&probing);
    set_timer(flows, macroflow_id);
    flows.probes_due.push_back(StreamId(id));
}

/// All paths under a ceiling end at the same link. So one stream's probes serve for as long as it sends,
/// and another's path is only looked at now and then.
fn stand_in(flows: &Flows, routes: &Routes, now: u64, id: u32) -> Option<u32> {
    let stream = &flows.streams[id];
    let macroflow = Some(&flows.macroflows[stream.macroflow]).filter(|it| it.key.is_ceiling)?;
    let last = macroflow.probes.as_ref()?.last_stream;
    let is_fresh = routes
        .all
        .get(stream.route)
        .is_some_and(|it| it.probed > 0 && now.saturating_sub(it.probed) < RECHECK_GAP);
    let sends = |it: &&Stream| now.saturating_sub(it.last_active) < macroflow.idle_timeout();
    let serves = flows
        .streams
        .get(last)
        .filter(sends)
        .is_some_and(|it| takes_turns_in(it, stream.macroflow));
    (is_fresh && serves).then_some(last)
}

fn set_timer(flows: &mut Flows, id: u32) {
    if let Some(pace) = flows.macroflows[id].probes.as_mut().filter(|pace| pace.due < pace.timer) {
        let due = pace.due;
        pace.timer = due;
        flows.push_timer(due, Timer::Probe(id));
    }
}

fn takes_turns_in(stream: &Stream, macroflow: u32) -> bool {
    stream.macroflow == macroflow && stream.is_probed
}

const RECHECK_GAP: u64 = 30 * SECOND;
