//! The calls of RFC 3124 §3, each carried out by the manager's parts.

mod flows;
mod grouping;
mod probes;
mod routes;
mod snapshot;

use std::time::Duration;

use falcon_proto::{PathReport, Time};
use falcon_wire::header::Declaration;

use self::flows::{Flows, Timer};
use self::grouping::Grouping;
use crate::controller::{Acknowledgment, Allowance};
use crate::error::{Result, require};
use crate::loss::loss_memory;
use crate::macroflow::{Key, Macroflow};
use crate::rates::Band;
use crate::scheduler::{Demand, Policy};
use crate::status::{Guidance, MacroflowStatus};
use crate::stream::{NO_ROUTE, Watch};
use crate::{
    Config, Error, Estimate, Event, Feedback, MacroflowId, StreamId, StreamInfo, Thresholds,
};

/// The most requests that one stream may have waiting.
pub const MAX_PENDING_REQUESTS: u32 = 65_536;
/// The most packets that one request may ask for.
pub const MAX_SEGMENTS: u32 = 1024;

/// The Congestion Manager of one host.
#[derive(Debug)]
pub struct Manager {
    flows: Flows,
    grouping: Grouping,
}

impl Manager {
    /// A manager without streams.
    pub fn new(config: Config) -> Result<Self> {
        config.check()?;
        Ok(Self { flows: Flows::new(config), grouping: Grouping::default() })
    }

    /// `cm_open`.
    pub fn open(&mut self, now: Time, info: &StreamInfo) -> Result<StreamId> {
        StreamInfo::check_mtu(info.mtu)?;
        self.grouping.open(&mut self.flows, now.as_nanos(), info).map(StreamId)
    }

    /// `cm_close`. Its grants and outstanding bytes go back to its macroflow.
    pub fn close(&mut self, now: Time, id: StreamId) -> Result<()> {
        self.flows.stream(id)?;
        self.grouping.close(&mut self.flows, now.as_nanos(), id.0);
        Ok(())
    }

    /// `cm_getmacroflow`.
    pub fn get_macroflow(&self, id: StreamId) -> Result<MacroflowId> {
        Ok(MacroflowId(self.flows.stream(id)?.macroflow))
    }

    /// `cm_setmacroflow`: moves a stream to a macroflow of the same user, or with `None` to a new one.
    /// Its requests, grants and outstanding bytes move with it, and no measured bottleneck moves it again.
    pub fn set_macroflow(
        &mut self,
        now: Time,
        target: Option<MacroflowId>,
        id: StreamId,
    ) -> Result<MacroflowId> {
        let Self { flows, grouping } = self;
        let stream = flows.stream(id)?;
        if stream.is_isolated {
            return Err(Error::Isolated(id));
        }
        let key = Key { is_ceiling: false, ..flows.macroflows[stream.macroflow].key };
        let may_join =
            |it: &Macroflow| it.key.user == key.user && it.cap.is_none() && !it.key.is_ceiling;
        let target = match target {
            None => grouping::create(flows, now.as_nanos(), key, stream.mtu)?,
            Some(target) if flows.macroflows.get(target.0).is_some_and(may_join) => target.0,
            Some(target) => return Err(Error::UnknownMacroflow(target)),
        };
        grouping.pin(flows, now.as_nanos(), id.0, target);
        Ok(MacroflowId(target))
    }

    /// All the bytes that a stream has notified.
    pub fn sent(&self, id: StreamId) -> Result<u64> {
        Ok(self.flows.stream(id)?.sent)
    }

    /// `cm_mtu`: the largest packet, without its IP header.
    pub fn mtu(&self, id: StreamId) -> Result<u32> {
        Ok(self.flows.stream(id)?.mtu)
    }

    /// Takes in a stream's new path MTU. Grants that it holds keep their size.
    pub fn set_mtu(&mut self, now: Time, id: StreamId, mtu: u32) -> Result<()> {
        StreamInfo::check_mtu(mtu)?;
        let (stream, _) = self.flows.parts(id)?;
        stream.mtu = mtu;
        self.flows.macroflows[self.flows.streams[id.0].macroflow].find_mtu(&self.flows.streams);
        self.flows.settle(now.as_nanos(), id.0);
        Ok(())
    }

    /// `cm_request`: asks for one [`Event::Grant`] of up to `segments` packets. While several requests
    /// wait, the smallest sets the size of all.
    #[inline]
    pub fn request(&mut self, now: Time, id: StreamId, segments: u32) -> Result<()> {
        let (stream, macroflow) = self.flows.parts(id)?;
        require((1..=MAX_SEGMENTS).contains(&segments), "a request must be for 1 to 1024 packets")?;
        if stream.requests == MAX_PENDING_REQUESTS {
            return Err(Error::Full { what: "waiting requests", limit: stream.requests as usize });
        }
        let now = now.as_nanos();
        stream.segments =
            if stream.requests == 0 { segments } else { stream.segments.min(segments) };
        stream.requests += 1;
        stream.last_active = now;
        macroflow.age(now);
        macroflow.activate(now, stream);
        self.flows.settle(now, id.0);
        Ok(())
    }

    /// `cm_notify`: the stream has just sent `bytes`, which come out of its oldest grants. Zero
    /// declines what is left of the oldest.
    #[inline]
    pub fn notify(&mut self, now: Time, id: StreamId, bytes: u32) -> Result<()> {
        let (stream, macroflow) = self.flows.parts(id)?;
        let now = now.as_nanos();
        if bytes == 0 && stream.grants.is_empty() {
            return Ok(());
        }
        if stream.lapses > 0 && !stream.owes_report && !stream.grants.is_empty() {
            stream.lapses = 0;
        }
        if bytes == 0 {
            let declined = stream.grants.pop();
            macroflow.take_back(declined);
        } else {
            macroflow.age(now);
            macroflow.sent(now, stream, bytes);
        }
        macroflow.activate(now, stream);
        let is_probed = stream.route != NO_ROUTE && stream.is_probed;
        if macroflow.first_bytes > 0 {
            self.flows.spend_first_window(now, id.0, bytes);
        }
        if is_probed && bytes > 0 && self.flows.config.has_prober {
            probes::on_send(&mut self.flows, &mut self.grouping.routes, now, id.0, bytes);
        }
        self.flows.settle(now, id.0);
        Ok(())
    }

    /// `cm_update`: the stream has feedback from its receiver. Counts beyond what it has sent and not
    /// yet reported are clamped.
    #[inline]
    pub fn update(&mut self, now: Time, id: StreamId, feedback: &Feedback) -> Result<()> {
        let (stream, macroflow) = self.flows.parts(id)?;
        feedback.check()?;
        let now = now.as_nanos();
        let is_audit_due = macroflow.reported(now, stream, feedback);
        let route = stream.route;
        let is_explained = now < macroflow.explains_loss_until;
        let leaves_group = (self.grouping.routes.all.get_mut(route)).is_some_and(|it| {
            it.bottleneck.on_feedback(now, feedback, is_explained) && !it.is_pinned
        });
        let srtt = macroflow.rtt.smoothed;
        let macroflow = stream.macroflow;
        // A queue that has just formed may call for a reading.
        if feedback.rtt > Some(Duration::from_nanos(srtt + srtt / 16)) {
            probes::reschedule(&mut self.flows, macroflow);
        }
        self.flows.divide_if_due(now, macroflow);
        self.flows.settle(now, id.0);
        if is_audit_due {
            self.grouping.audit(&mut self.flows, now, macroflow);
        }
        // What drops its data may drop its probes too, so this cannot wait for a report.
        if leaves_group && self.flows.streams[id.0].route == route {
            self.grouping.follow_bottleneck(&mut self.flows, now, route);
        }
        Ok(())
    }

    /// `cm_query`: `None` until the macroflow has had a sample of the RTT.
    pub fn query(&mut self, now: Time, id: StreamId) -> Result<Option<Estimate>> {
        let (stream, macroflow) = self.flows.parts(id)?;
        macroflow.age(now.as_nanos());
        let estimate = macroflow.estimate(macroflow.share_of(stream));
        self.flows.settle(now.as_nanos(), id.0);
        Ok(estimate)
    }

    /// The stream's part of its macroflow's window and rates, for a transport that paces itself. What
    /// a [self-paced](StreamInfo::is_self_paced) stream leaves unused goes to its siblings.
    pub fn allowance(&mut self, now: Time, id: StreamId) -> Result<Allowance> {
        self.flows.divide_if_due(now.as_nanos(), self.get_macroflow(id)?.0);
        let (stream, macroflow) = self.flows.parts(id)?;
        macroflow.age(now.as_nanos());
        let mut allowance = macroflow.allowance().part(macroflow.share_of(stream));
        allowance.window = allowance.window.max(stream.mtu.into());
        Ok(allowance)
    }

    /// The part of a macroflow's window and rates that its self-paced streams have together, for an owner
    /// that paces them as one.
    pub fn self_paced_allowance(&mut self, now: Time, id: MacroflowId) -> Result<Allowance> {
        self.flows.macroflows.get(id.0).ok_or(Error::UnknownMacroflow(id))?;
        self.flows.divide_if_due(now.as_nanos(), id.0);
        let macroflow = &mut self.flows.macroflows[id.0];
        macroflow.age(now.as_nanos());
        Ok(macroflow.allowance().part(macroflow.self_paced_part()))
    }

    /// Whether a macroflow's allowance is only a ceiling on its streams' rate, which holds while it is
    /// [guided](crate::controller::Regime::Guided). Each keeps to its own window besides.
    pub fn is_ceiling(&self, id: MacroflowId) -> bool {
        self.flows.macroflows.get(id.0).is_some_and(|macroflow| macroflow.key.is_ceiling)
    }

    /// `cm_thresh`: from now on the stream gets [`Event::Rate`], the first as soon as there is a rate.
    pub fn thresh(&mut self, now: Time, id: StreamId, thresholds: Thresholds) -> Result<()> {
        let (stream, macroflow) = self.flows.parts(id)?;
        macroflow.watchers += u32::from(stream.watch.is_none());
        stream.watch.get_or_insert_with(|| Box::new(Watch { thresholds, told: None })).thresholds =
            thresholds;
        macroflow.age(now.as_nanos());
        macroflow.band = Band::NONE;
        self.flows.settle(now.as_nanos(), id.0);
        Ok(())
    }

    /// Changes a stream's weight and priority.
    pub fn set_policy(&mut self, id: StreamId, policy: Policy) -> Result<()> {
        let (stream, macroflow) = self.flows.parts(id)?;
        let demand = stream.demand;
        macroflow.set_demand(stream, Demand::Idle);
        stream.policy = policy;
        macroflow.scheduler.join(stream.member, policy);
        macroflow.set_demand(stream, demand);
        macroflow.band = Band::NONE;
        let macroflow = stream.macroflow;
        self.flows.wake(macroflow);
        Ok(())
    }

    /// Passes one acknowledgment's data to the stream's controller.
    pub fn acknowledgment(
        &mut self,
        now: Time,
        id: StreamId,
        acknowledgment: &Acknowledgment,
    ) -> Result<()> {
        let (_, macroflow) = self.flows.parts(id)?;
        macroflow.controller.on_acknowledgment(now, acknowledgment, &macroflow.path());
        macroflow.ask_controller();
        self.flows.settle(now.as_nanos(), id.0);
        Ok(())
    }

    /// Passes the routers' readings to a macroflow's controller, unless they are outdated.
    pub fn path_report(&mut self, now: Time, id: MacroflowId, report: &PathReport) -> Result<()> {
        let macroflow = self.flows.macroflows.get_mut(id.0).ok_or(Error::UnknownMacroflow(id))?;
        if report.is_outdated {
            return Ok(());
        }
        if let Some(span) =
            report.hops.iter().filter_map(|it| loss_memory(&it.reading, report.rtt)).max()
        {
            macroflow.explains_loss_until =
                macroflow.explains_loss_until.max((now + span).as_nanos());
        }
        let pacer = macroflow.pacer;
        macroflow.controller.on_path_report(now, report, &macroflow.path());
        macroflow.ask_controller();
        macroflow.pacer.retime(now.as_nanos(), &pacer);
        probes::reschedule(&mut self.flows, id.0);
        self.flows.wake(id.0);
        Ok(())
    }

    /// Takes in the reply to an [`Event::Probe`]. It goes to the stream's controller, and may move
    /// streams to the macroflow of their bottleneck. An outdated report does neither.
    pub fn stream_report(&mut self, now: Time, id: StreamId, report: &PathReport) -> Result<()> {
        if self.flows.stream(id)?.route != NO_ROUTE && !report.is_outdated {
            self.grouping.on_report(&mut self.flows, now.as_nanos(), id.0, report);
        }
        let common = self.grouping.common_part(&self.flows, id.0, report);
        self.path_report(now, self.get_macroflow(id)?, common.as_ref().unwrap_or(report))
    }

    /// What the probe that answers an [`Event::Probe`] should tell the nodes. Without that they do not
    /// count the macroflow, and its controller works its share out alone.
    pub fn declare(&mut self, now: Time, id: StreamId) -> Result<Option<Declaration>> {
        let (_, macroflow) = self.flows.parts(id)?;
        Ok(macroflow.controller.declare(now, &macroflow.path()))
    }

    /// The latest report of the stream's path, and its age.
    pub fn query_path(&self, now: Time, id: StreamId) -> Result<Option<(&PathReport, Duration)>> {
        let route = self.grouping.routes.all.get(self.flows.stream(id)?.route);
        let latest = route.and_then(|route| route.report.as_ref());
        Ok(latest.map(|(received, report)| (report, now - Time::from_nanos(*received))))
    }

    /// Says whether the owner will probe a stream's path, which is the default. If not, the stream
    /// causes no [`Event::Probe`], and leaves its turns to its siblings.
    pub fn set_probed(&mut self, id: StreamId, is_probed: bool) -> Result<()> {
        let stream = self.flows.parts(id)?.0;
        stream.is_probed = is_probed;
        stream.probed = 0;
        Ok(())
    }

    /// What a stream's controller has to go by.
    pub fn guidance(&self, id: StreamId) -> Result<Guidance<'_>> {
        let stream = self.flows.stream(id)?;
        let macroflow = &self.flows.macroflows[stream.macroflow];
        let route = self.grouping.routes.all.get(stream.route);
        Ok(Guidance {
            controller: &self.flows.config.controllers[macroflow.key.controller as usize].0,
            regime: macroflow.allowance().regime,
            wants_probes: route.is_some(),
            gets_probes: stream.is_probed && self.flows.config.has_prober,
            has_been_probed: route.is_some_and(|route| route.probed > 0),
        })
    }

    /// Whether a macroflow still exists.
    pub fn has_macroflow(&self, id: MacroflowId) -> bool {
        self.flows.macroflows.get(id.0).is_some()
    }

    /// Every macroflow, with its streams.
    pub fn status(&self, now: Time) -> impl Iterator<Item = MacroflowStatus> {
        let Self { flows, grouping: Grouping { routes, .. } } = self;
        let now = now.as_nanos();
        flows.macroflows.iter().map(move |(id, _)| snapshot::status(flows, routes, now, id))
    }

    /// The next callback, if one is due. Call it until it gives `None`, after any other call and at
    /// [`Self::next_deadline`].
    #[inline]
    pub fn poll(&mut self, now: Time) -> Option<Event> {
        let now = now.as_nanos();
        if self.flows.earliest_timer() <= now {
            self.fire_timers(now);
        }
        self.flows.next_event(now)
    }

    /// When [`Self::poll`] may next have something without another call having been made.
    pub fn next_deadline(&self) -> Option<Time> {
        self.flows.next_deadline().map(Time::from_nanos)
    }

    #[cold]
    fn fire_timers(&mut self, now: u64) {
        let Self { flows, grouping } = self;
        while let Some((due, timer)) = flows.pop_timer(now) {
            match timer {
                Timer::Stream(id) => flows.on_stream_timer(now, id, due),
                Timer::Macroflow(id) => grouping.on_timer(flows, now, id, due),
                Timer::Probe(id) => probes::on_timer(flows, &mut grouping.routes, now, id, due),
            }
        }
    }
}
