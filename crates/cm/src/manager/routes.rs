//! The measured paths of streams whose controller wants readings.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use falcon_proto::{HopReport, PathReport, Time};
use smart_default::SmartDefault;

use super::flows::Flows;
use crate::bottleneck::Bottleneck;
use crate::macroflow::Key;
use crate::stream::NO_ROUTE;
use crate::table::Table;

/// The streams that take one path to one destination.
#[derive(Debug, SmartDefault)]
pub(super) struct Route {
    pub(super) key: Key,
    pub(super) macroflow: u32,
    pub(super) streams: Vec<u32>,
    /// With the time at which it came.
    pub(super) report: Option<(u64, PathReport)>,
    pub(super) bottleneck: Bottleneck,
    /// Its one stream stays where `cm_setmacroflow` or an audit has put it.
    pub(super) is_pinned: bool,
    pub(super) probed: u64,
    #[default(u64::MAX)]
    emptied: u64,
}

#[derive(Debug, Default)]
pub(super) struct Routes {
    pub(super) all: Table<Route>,
    /// Oldest first, without the pinned ones.
    by_key: HashMap<Key, Vec<u32>>,
    /// Routes as they lost their last stream, with the time. Some have had streams since.
    emptied: VecDeque<(u64, u32)>,
}

impl Routes {
    /// The macroflow of the newest path to a destination. A new stream is taken to follow that path
    /// until its own first report.
    pub(super) fn likely_macroflow(&self, flows: &Flows, key: &Key) -> Option<u32> {
        let macroflow = self.all[*self.by_key.get(key)?.last()?].macroflow;
        flows.macroflows.get(macroflow).map(|_| macroflow)
    }

    /// Puts a stream that has just joined a macroflow on a route.
    pub(super) fn enter(&mut self, flows: &mut Flows, id: u32, key: Key, is_pinned: bool) {
        let macroflow = flows.streams[id].macroflow;
        let joined = &flows.macroflows[macroflow];
        if joined.controller.probing(&joined.path()).is_none() {
            return;
        }
        let newest = self.by_key.get(&key).and_then(|routes| routes.last().copied());
        let known = newest.filter(|&route| !is_pinned && self.all[route].macroflow == macroflow);
        if let Some(route) = known.or_else(|| self.new_route(key, macroflow, is_pinned)) {
            self.add_stream(flows, id, route);
        }
    }

    /// Gives the key of the route that it was on.
    pub(super) fn leave(&mut self, flows: &mut Flows, now: u64, id: u32) -> Option<Key> {
        let stream = &mut flows.streams[id];
        let route_id = std::mem::replace(&mut stream.route, NO_ROUTE);
        let index = stream.route_index;
        let route = self.all.get_mut(route_id)?;
        route.streams.swap_remove(index as usize);
        if let Some(&moved) = route.streams.get(index as usize) {
            flows.streams[moved].route_index = index;
        }
        let key = route.key;
        if route.streams.is_empty() && (route.is_pinned || route.report.is_none()) {
            self.forget_route(route_id);
        } else if route.streams.is_empty() {
            route.emptied = now;
            self.emptied.push_back((now, route_id));
            self.forget_old_routes(now, flows.config.macroflow_lifetime);
        }
        Some(key)
    }

    /// If the report is of another route than the stream's, moves the stream there and gives the
    /// macroflow that it is to join. `split_off` makes one where there is none.
    pub(super) fn follow_path(
        &mut self,
        flows: &mut Flows,
        now: u64,
        id: u32,
        report: &PathReport,
        split_off: impl FnOnce(&mut Flows, Key) -> Option<u32>,
    ) -> Option<u32> {
        let present = &self.all[flows.streams[id].route];
        let key = present.key;
        if present.is_pinned || present.is_path_of(report) {
            return None;
        }
        let siblings = self.by_key.get(&key).map_or(&[][..], Vec::as_slice);
        let known = siblings.iter().copied().find(|&route| self.all[route].is_path_of(report));
        let may_add = present.report.is_some() && siblings.len() < MAX_ROUTES_PER_DESTINATION;
        if known.is_none() && !may_add {
            return None;
        }
        let living = known
            .map(|route| self.all[route].macroflow)
            .filter(|&macroflow| flows.macroflows.get(macroflow).is_some());
        let macroflow = living.or_else(|| split_off(flows, key))?;
        let route = known.or_else(|| self.new_route(key, macroflow, false))?;
        // Mark the target as in use first, or `leave` could expire it.
        self.all[route].macroflow = macroflow;
        self.all[route].emptied = u64::MAX;
        self.leave(flows, now, id);
        self.add_stream(flows, id, route);
        Some(macroflow)
    }

    fn new_route(&mut self, key: Key, macroflow: u32, is_pinned: bool) -> Option<u32> {
        let route = Route { key, macroflow, is_pinned, ..Route::default() };
        let id = (!self.all.is_full()).then(|| self.all.insert(route))?;
        if !is_pinned {
            self.by_key.entry(key).or_default().push(id);
        }
        Some(id)
    }

    fn add_stream(&mut self, flows: &mut Flows, id: u32, route_id: u32) {
        let stream = &mut flows.streams[id];
        let route = &mut self.all[route_id];
        stream.route = route_id;
        stream.route_index = route.streams.len() as u32;
        route.streams.push(id);
        route.emptied = u64::MAX;
    }

    fn forget_old_routes(&mut self, now: u64, lifetime: Duration) {
        while let Some(&(emptied, id)) = self.emptied.front()
            && (self.emptied.len() > MAX_EMPTY
                || Time::from_nanos(now) - Time::from_nanos(emptied) > lifetime)
        {
            self.emptied.pop_front();
            if self.all.get(id).is_some_and(|route| route.emptied == emptied) {
                self.forget_route(id);
            }
        }
    }

    fn forget_route(&mut self, id: u32) {
        if let Some(route) = self.all.remove(id)
            && let Some(siblings) = self.by_key.get_mut(&route.key)
        {
            siblings.retain(|&sibling| sibling != id);
            if siblings.is_empty() {
                self.by_key.remove(&route.key);
            }
        }
    }
}

impl Route {
    /// A report that is cut short agrees with a whole one, and an unknown queue with any.
    fn is_path_of(&self, report: &PathReport) -> bool {
        let Some((_, known)) = &self.report else { return false };
        let agree = |(one, other): (&HopReport, &HopReport)| {
            let queues = one.reading.queue_id.zip(other.reading.queue_id);
            one.hop == other.hop && queues.is_none_or(|(one, other)| one == other)
        };
        let is_comparable = known.cut || report.cut || known.hops.len() == report.hops.len();
        is_comparable && known.hops.iter().zip(&report.hops).all(agree)
    }
}

/// Beyond it, a stream on yet another path stays where it is.
const MAX_ROUTES_PER_DESTINATION: usize = 256;
/// The most routes that are remembered without a stream.
const MAX_EMPTY: usize = 16_384;
