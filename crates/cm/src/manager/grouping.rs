//! Which streams share a macroflow, and how long a macroflow lives (RFC 3124 §3.1, §3.5).

use falcon_proto::Time;

use super::Manager;
use crate::macroflow::{Cap, Key, Macroflow, time};
use crate::scheduler::Demand;
use crate::stream::Stream;
use crate::table::Table;
use crate::{Error, MacroflowId, StreamId, StreamInfo, audit};

/// The most macroflows that are kept warm without a stream. Beyond that the oldest goes early.
const MOST_EMPTY: usize = 16_384;

impl Manager {
    /// `cm_open`.
    pub fn open(&mut self, now: Time, info: &StreamInfo) -> Result<StreamId, Error> {
        StreamInfo::check_mtu(info.mtu)?;
        let controller = self.config.controller_index(info.controller.as_deref())? as u32;
        if self.streams.is_full() {
            return Err(Error::Full { what: "streams", limit: Table::<Stream>::CAPACITY });
        }
        let key = Key {
            destination: info.destination.to_canonical(),
            dscp: info.dscp,
            user: info.user,
            controller,
        };
        let now = now.as_nanos();
        let macroflow = match self.likely_macroflow(&key).or_else(|| self.by_key.get(&key).copied())
        {
            Some(macroflow) => macroflow,
            None => {
                let macroflow = self.new_macroflow(now, key, info.mtu)?;
                self.by_key.insert(key, macroflow);
                macroflow
            }
        };
        let id = self.streams.insert(Stream::new(info));
        self.join(now, id, macroflow, Demand::Idle);
        self.macroflows[macroflow].first_bytes = self.config.initial_window * info.mtu;
        self.enter_route(id, key, false);
        Ok(StreamId(id))
    }

    /// `cm_close`. Its grants and outstanding bytes go back to its macroflow.
    pub fn close(&mut self, now: Time, id: StreamId) -> Result<(), Error> {
        self.parts(id)?;
        self.leave_route(now.as_nanos(), id.0);
        self.leave(now.as_nanos(), id.0);
        self.streams.remove(id.0);
        Ok(())
    }

    /// `cm_getmacroflow`.
    pub fn get_macroflow(&self, id: StreamId) -> Result<MacroflowId, Error> {
        Ok(MacroflowId(self.streams.get(id.0).ok_or(Error::UnknownStream(id))?.macroflow))
    }

    /// `cm_setmacroflow`: moves a stream to a macroflow of the same user, or with `None` to a new one.
    /// Its requests, grants and outstanding bytes move with it, and no measured bottleneck moves it again.
    pub fn set_macroflow(
        &mut self,
        now: Time,
        target: Option<MacroflowId>,
        id: StreamId,
    ) -> Result<MacroflowId, Error> {
        let (stream, macroflow) = self.parts(id)?;
        let (key, mtu, now) = (macroflow.key, stream.mtu, now.as_nanos());
        if stream.is_isolated {
            return Err(Error::Isolated(id));
        }
        let may_join = |target: &Macroflow| target.key.user == key.user && target.cap.is_none();
        let target = match target {
            None => self.new_macroflow(now, key, mtu)?,
            Some(target) if self.macroflows.get(target.0).is_some_and(may_join) => target.0,
            Some(target) => return Err(Error::UnknownMacroflow(target)),
        };
        self.pin(now, id.0, target);
        Ok(MacroflowId(target))
    }

    /// Moves each stream that keeps contradicting its siblings to a macroflow of its own, which never
    /// gets more than the stream's share was.
    pub(super) fn audit(&mut self, now: u64, id: u32) {
        // Streams on different paths may well meet different losses.
        let mut members: Vec<_> =
            self.macroflows[id].streams().map(|id| (self.streams[id].route, id)).collect();
        members.sort_unstable();
        let mut convicted = Vec::new();
        for siblings in members.chunk_by(|one, other| one.0 == other.0) {
            let siblings: Vec<_> = siblings.iter().map(|&(_, id)| id).collect();
            convicted.extend(audit::audit(&mut self.streams, &siblings, self.macroflows[id].mtu));
        }
        convicted.retain(|&id| !self.streams[id].is_self_paced);
        let macroflow = &self.macroflows[id];
        let cap_of = |id: u32| {
            let part = |whole: u64| {
                (whole as f64 * f64::from(macroflow.share_of(&self.streams[id]))) as u64
            };
            (
                id,
                Cap { window: part(macroflow.window), rate: macroflow.rate.map_or(u64::MAX, part) },
            )
        };
        let (key, rtt, caps) =
            (macroflow.key, macroflow.rtt, convicted.into_iter().map(cap_of).collect::<Vec<_>>());
        for (stream, cap) in caps {
            if let Ok(own) = self.new_macroflow(now, key, self.streams[stream].mtu) {
                (self.macroflows[own].cap, self.macroflows[own].rtt) = (Some(cap), rtt);
                self.streams[stream].is_isolated = true;
                self.pin(now, stream, own);
            }
        }
    }

    /// Follows a macroflow's timer.
    pub(super) fn forget_if_expired(&mut self, now: u64, id: u32) {
        let expires =
            (time(self.macroflows[id].emptied) + self.config.macroflow_lifetime).as_nanos();
        match self.macroflows[id].stream_count() {
            0 if now >= expires => self.forget(id),
            0 => self.set_macroflow_timer(id, expires),
            _ => self.wake(id),
        }
    }

    fn new_macroflow(&mut self, now: u64, key: Key, mtu: u32) -> Result<u32, Error> {
        if self.macroflows.is_full() {
            return Err(Error::Full { what: "macroflows", limit: Table::<Macroflow>::CAPACITY });
        }
        Ok(self.macroflows.insert(Macroflow::new(now, key, mtu, &self.config)))
    }

    /// A new macroflow that starts with what these streams have where they are.
    pub(super) fn split_off(&mut self, now: u64, key: Key, streams: &[u32]) -> Option<u32> {
        let source = &self.macroflows[self.streams[*streams.first()?].macroflow];
        let share: f32 = streams.iter().map(|&id| source.share_of(&self.streams[id])).sum();
        let (allowance, rtt) = (source.allowance().part(share.min(1.0)), source.rtt);
        let id = self.new_macroflow(now, key, source.mtu).ok()?;
        let macroflow = &mut self.macroflows[id];
        macroflow.rtt = rtt;
        macroflow.controller.take_over(&allowance, &macroflow.path());
        Some(id)
    }

    fn pin(&mut self, now: u64, id: u32, target: u32) {
        let key = self.leave_route(now, id).unwrap_or(self.macroflows[target].key);
        self.move_stream(now, id, target);
        self.enter_route(id, key, true);
    }

    pub(super) fn move_stream(&mut self, now: u64, id: u32, target: u32) {
        let (source, demand) = (self.streams[id].macroflow, self.streams[id].demand);
        if source != target {
            self.macroflows[source].unseat(&mut self.streams[id]);
            self.join(now, id, target, demand);
            self.after_departure(now, source);
        }
    }

    fn join(&mut self, now: u64, id: u32, macroflow_id: u32, demand: Demand) {
        let (stream, macroflow) = (&mut self.streams[id], &mut self.macroflows[macroflow_id]);
        stream.macroflow = macroflow_id;
        macroflow.age(now);
        macroflow.seat(id, stream);
        macroflow.set_demand(stream, demand);
        self.settle(now, id);
    }

    fn leave(&mut self, now: u64, id: u32) {
        let macroflow = self.streams[id].macroflow;
        self.macroflows[macroflow].unseat(&mut self.streams[id]);
        self.after_departure(now, macroflow);
    }

    fn after_departure(&mut self, now: u64, id: u32) {
        let macroflow = &mut self.macroflows[id];
        if macroflow.stream_count() > 0 {
            if macroflow.streams_at_mtu == 0 {
                macroflow.find_mtu(&self.streams);
            }
            return self.wake(id);
        }
        // One that has learned nothing, or that nobody may join, is not worth keeping.
        if macroflow.cap.is_some() || macroflow.rtt.smoothed == 0 {
            return self.forget(id);
        }
        macroflow.emptied = now;
        if macroflow.timer == u64::MAX {
            self.set_macroflow_timer(id, now);
        }
        self.emptied.push_back((now, id));
        if self.emptied.len() > MOST_EMPTY
            && let Some((emptied, oldest)) = self.emptied.pop_front()
            && self
                .macroflows
                .get(oldest)
                .is_some_and(|oldest| oldest.stream_count() == 0 && oldest.emptied == emptied)
        {
            self.forget(oldest);
        }
    }

    fn forget(&mut self, id: u32) {
        let Some(macroflow) = self.macroflows.remove(id) else { return };
        if self.by_key.get(&macroflow.key) == Some(&id) {
            self.by_key.remove(&macroflow.key);
        }
        if let Some(group) = macroflow.group {
            self.routes.groups.remove(&group);
        }
    }
}
