//! Which streams share a macroflow, and how long a macroflow lives (RFC 3124 §3.1, §3.5).

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};

use falcon_proto::{PathReport, Rate, Time};

use super::flows::Flows;
use super::routes::Routes;
use crate::bottleneck::{LinkId, link_of};
use crate::error::Result;
use crate::macroflow::{Cap, Key, Macroflow};
use crate::scheduler::Demand;
use crate::stream::{NO_ROUTE, Stream};
use crate::table::Table;
use crate::{Error, StreamInfo};

/// The most macroflows that are kept without a stream. Beyond that the oldest is removed early.
const MAX_EMPTY: usize = 16_384;

/// Creates, finds and removes macroflows, and moves streams between them.
#[derive(Debug, Default)]
pub(super) struct Grouping {
    pub(super) routes: Routes,
    by_key: HashMap<Key, u32>,
    /// The key's destination is blank.
    by_bottleneck: HashMap<(Key, LinkId), u32>,
    /// Macroflows as they lost their last stream, with the time. Some have had streams since.
    emptied: VecDeque<(u64, u32)>,
}

impl Grouping {
    /// Adds a stream to the macroflow that it most likely belongs in.
    pub(super) fn open(&mut self, flows: &mut Flows, now: u64, info: &StreamInfo) -> Result<u32> {
        let controller = flows.config.controller_index(info.controller.as_deref())? as u32;
        if flows.streams.is_full() {
            return Err(Error::Full { what: "streams", limit: Table::<Stream>::CAPACITY });
        }
        let destination = info.destination.to_canonical();
        let own =
            Key { destination, dscp: info.dscp, user: info.user, controller, is_ceiling: false };
        let shared = Key { is_ceiling: true, ..own };
        let is_capped =
            info.has_own_window && self.routes.likely_macroflow(flows, &shared).is_some();
        let key = if is_capped { shared } else { own };
        let macroflow = self.macroflow_for(flows, now, key, info.mtu)?;
        let id = flows.streams.insert(Stream::new(info));
        join(flows, now, id, macroflow, Demand::Idle);
        flows.macroflows[macroflow].first_bytes = flows.config.initial_window * info.mtu;
        self.routes.enter(flows, id, key, false);
        Ok(id)
    }

    fn macroflow_for(&mut self, flows: &mut Flows, now: u64, key: Key, mtu: u32) -> Result<u32> {
        if let Some(macroflow) = self.routes.likely_macroflow(flows, &key) {
            return Ok(macroflow);
        }
        Ok(match self.by_key.entry(key) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(new) => *new.insert(create(flows, now, key, mtu)?),
        })
    }

    /// Puts a stream that has a window of its own, and its like on the same route, under a ceiling
    /// if the report is partial, and else takes them from under it.
    fn follow_coverage(&mut self, flows: &mut Flows, now: u64, id: u32, report: &PathReport) {
        let stream = &flows.streams[id];
        let route = &self.routes.all[stream.route];
        if !stream.has_own_window || route.is_pinned || route.key.is_ceiling == report.is_partial {
            return;
        }
        let key = Key { is_ceiling: report.is_partial, ..route.key };
        let mut moving = route.streams.clone();
        moving.retain(|&id| flows.streams[id].has_own_window);
        let Ok(target) = self.macroflow_for(flows, now, key, stream.mtu) else { return };
        for id in moving {
            self.routes.leave(flows, now, id);
            self.move_stream(flows, now, id, target);
            self.routes.enter(flows, id, key, false);
        }
    }

    pub(super) fn close(&mut self, flows: &mut Flows, now: u64, id: u32) {
        self.routes.leave(flows, now, id);
        let macroflow = flows.streams[id].macroflow;
        flows.macroflows[macroflow].remove_stream(&mut flows.streams[id]);
        self.after_departure(flows, now, macroflow);
        flows.streams.remove(id);
    }

    /// Moves a stream to a macroflow, from which no measured bottleneck moves it again.
    pub(super) fn pin(&mut self, flows: &mut Flows, now: u64, id: u32, target: u32) {
        let key = self.routes.leave(flows, now, id).unwrap_or(flows.macroflows[target].key);
        let key = Key { is_ceiling: false, ..key };
        self.move_stream(flows, now, id, target);
        self.routes.enter(flows, id, key, true);
    }

    /// Stores a report of a stream's path. That may move the stream to another route, and the route's
    /// streams to the macroflow of their bottleneck.
    pub(super) fn on_report(&mut self, flows: &mut Flows, now: u64, id: u32, report: &PathReport) {
        self.follow_coverage(flows, now, id, report);
        if flows.streams[id].route == NO_ROUTE {
            return;
        }
        let split = |flows: &mut Flows, key| split_off(flows, now, key, &[id]);
        if let Some(target) = self.routes.follow_path(flows, now, id, report, split) {
            self.move_stream(flows, now, id, target);
        }
        let route = &mut self.routes.all[flows.streams[id].route];
        let (received, latest) = route.report.get_or_insert_default();
        *received = now;
        latest.clone_from(report);
        let has_changed = match report.is_partial {
            true => route.bottleneck.on_partial_report(report, route.key.is_ceiling),
            false => route.bottleneck.on_report(now, report),
        };
        if has_changed && !route.is_pinned {
            self.follow_bottleneck(flows, now, flows.streams[id].route);
        }
    }

    /// A report without the hops beyond the bottleneck, if other paths share its macroflow. Those hops
    /// carry only a part of the macroflow's rate.
    pub(super) fn common_part(
        &self,
        flows: &Flows,
        id: u32,
        report: &PathReport,
    ) -> Option<PathReport> {
        let stream = &flows.streams[id];
        let macroflow = &flows.macroflows[stream.macroflow];
        let route = self.routes.all.get(stream.route)?;
        let (_, link) =
            macroflow.group.filter(|_| macroflow.stream_count() > route.streams.len())?;
        let shared = report.hops.iter().position(|hop| link_of(hop) == link)?;
        let mut common = report.clone();
        common.hops.truncate(shared + 1);
        Some(common)
    }

    /// Moves a route's streams, which share a macroflow now, to that of their new bottleneck.
    #[cold]
    pub(super) fn follow_bottleneck(&mut self, flows: &mut Flows, now: u64, route: u32) {
        let route = &mut self.routes.all[route];
        let present = flows.streams[route.streams[0]].macroflow;
        let group = route.bottleneck.link.map(|link| (route.key.without_destination(), link));
        let target = match group.and_then(|group| self.by_bottleneck.get(&group)) {
            Some(&macroflow) => Some(macroflow),
            None if flows.macroflows[present].stream_count() == route.streams.len() => {
                Some(present)
            }
            None => split_off(flows, now, route.key, &route.streams),
        };
        let Some(target) = target else { return };
        if let Some(former) = std::mem::replace(&mut flows.macroflows[target].group, group) {
            self.by_bottleneck.remove(&former);
        }
        self.by_bottleneck.extend(group.map(|group| (group, target)));
        route.macroflow = target;
        for stream in route.streams.clone() {
            self.move_stream(flows, now, stream, target);
        }
        if flows
            .macroflows
            .get(present)
            .is_some_and(|it| it.stream_count() == 0 && it.group.is_none())
        {
            self.remove(flows, present);
        }
    }

    /// Audits a macroflow. Each stream that keeps contradicting its siblings gets a macroflow of its
    /// own, which is capped at the share that it had.
    #[cold]
    pub(super) fn audit(&mut self, flows: &mut Flows, now: u64, id: u32) {
        let macroflow = &flows.macroflows[id];
        // Streams on different paths may well see different losses.
        let mut members: Vec<_> =
            macroflow.streams().map(|id| (flows.streams[id].route, id)).collect();
        members.sort_unstable();
        let mut outliers = Vec::new();
        for siblings in members.chunk_by(|one, other| one.0 == other.0) {
            let siblings: Vec<_> = siblings.iter().map(|&(_, id)| id).collect();
            outliers.extend(crate::audit::audit(&mut flows.streams, &siblings, macroflow.mtu));
        }
        outliers.retain(|&id| !flows.streams[id].is_self_paced);
        let isolate = |stream: u32| {
            let source = &flows.macroflows[id];
            let share = f64::from(source.share_of(&flows.streams[stream]));
            let cap = Cap {
                window: (source.window as f64 * share) as u64,
                rate: source.rate.map_or(Rate::MAX, |rate| rate.mul_f64(share)),
            };
            let rtt = source.rtt;
            let own = create(flows, now, source.key, flows.streams[stream].mtu).ok()?;
            flows.macroflows[own].cap = Some(cap);
            flows.macroflows[own].rtt = rtt;
            flows.streams[stream].is_isolated = true;
            Some((stream, own))
        };
        for (stream, own) in outliers.into_iter().filter_map(isolate).collect::<Vec<_>>() {
            self.pin(flows, now, stream, own);
        }
    }

    pub(super) fn on_timer(&mut self, flows: &mut Flows, now: u64, id: u32, due: u64) {
        let Some(macroflow) = flows.macroflows.get_mut(id).filter(|it| it.timer == due) else {
            return;
        };
        macroflow.timer = u64::MAX;
        macroflow.age(now);
        let expires =
            (Time::from_nanos(macroflow.emptied) + flows.config.macroflow_lifetime).as_nanos();
        match macroflow.stream_count() {
            0 if now >= expires => self.remove(flows, id),
            0 => flows.set_macroflow_timer(id, expires),
            _ => flows.wake(id),
        }
    }

    fn move_stream(&mut self, flows: &mut Flows, now: u64, id: u32, target: u32) {
        let stream = &mut flows.streams[id];
        let source = stream.macroflow;
        let demand = stream.demand;
        if source != target {
            flows.macroflows[source].remove_stream(stream);
            join(flows, now, id, target, demand);
            self.after_departure(flows, now, source);
        }
    }

    fn after_departure(&mut self, flows: &mut Flows, now: u64, id: u32) {
        let macroflow = &mut flows.macroflows[id];
        if macroflow.stream_count() > 0 {
            if macroflow.streams_at_mtu == 0 {
                macroflow.find_mtu(&flows.streams);
            }
            return flows.wake(id);
        }
        // One that has no RTT sample, or that no stream may join, is not worth keeping.
        if macroflow.cap.is_some() || macroflow.rtt.smoothed == 0 {
            return self.remove(flows, id);
        }
        macroflow.emptied = now;
        if macroflow.timer == u64::MAX {
            flows.set_macroflow_timer(id, now);
        }
        self.emptied.push_back((now, id));
        if self.emptied.len() > MAX_EMPTY
            && let Some((emptied, oldest)) = self.emptied.pop_front()
            && let Some(macroflow) = flows.macroflows.get(oldest)
            && macroflow.stream_count() == 0
            && macroflow.emptied == emptied
        {
            self.remove(flows, oldest);
        }
    }

    fn remove(&mut self, flows: &mut Flows, id: u32) {
        let Some(macroflow) = flows.macroflows.remove(id) else { return };
        if self.by_key.get(&macroflow.key) == Some(&id) {
            self.by_key.remove(&macroflow.key);
        }
        if let Some(group) = macroflow.group {
            self.by_bottleneck.remove(&group);
        }
    }
}

pub(super) fn create(flows: &mut Flows, now: u64, key: Key, mtu: u32) -> Result<u32> {
    if flows.macroflows.is_full() {
        return Err(Error::Full { what: "macroflows", limit: Table::<Macroflow>::CAPACITY });
    }
    Ok(flows.macroflows.insert(Macroflow::new(now, key, mtu, &flows.config)))
}

/// A new macroflow that starts with these streams' share of their present one.
fn split_off(flows: &mut Flows, now: u64, key: Key, streams: &[u32]) -> Option<u32> {
    let source = &flows.macroflows[flows.streams[*streams.first()?].macroflow];
    let share: f32 = streams.iter().map(|&id| source.share_of(&flows.streams[id])).sum();
    let allowance = source.allowance().part(share.min(1.0));
    let rtt = source.rtt;
    let id = create(flows, now, key, source.mtu).ok()?;
    let macroflow = &mut flows.macroflows[id];
    macroflow.rtt = rtt;
    macroflow.controller.take_over(&allowance, &macroflow.path());
    Some(id)
}

fn join(flows: &mut Flows, now: u64, id: u32, target: u32, demand: Demand) {
    let stream = &mut flows.streams[id];
    let macroflow = &mut flows.macroflows[target];
    stream.macroflow = target;
    macroflow.age(now);
    macroflow.add_stream(id, stream);
    macroflow.set_demand(stream, demand);
    flows.settle(now, id);
}
