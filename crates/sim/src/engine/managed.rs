//! Flows as streams of their host's Congestion Manager, which grants each packet.

use falcon_cm::controller::Acknowledgment;
use falcon_cm::{Error, Event, Feedback, Manager, StreamId, StreamInfo, Time};
use falcon_proto::{PathReport, Rate};
use falcon_wire::header::Declaration;
use rustc_hash::FxHashMap;

use super::context::Context;
use super::control::{Owner, Stream};
use super::event::{Events, Rare, RunError};
use crate::network::host_address;
use crate::{Scenario, Signal};

/// By host, from its first managed flow on. Calls for any other flow do nothing.
pub(super) struct Managers(Vec<Option<Box<Host>>>);

struct Host {
    manager: Manager,
    flows: FxHashMap<StreamId, usize>,
    /// When its next [`Rare::Manager`] is due, or `u64::MAX`.
    timer: u64,
}

impl Managers {
    pub(super) fn new(scenario: &Scenario) -> Self {
        Self(std::iter::repeat_with(|| None).take(scenario.network.hosts).collect())
    }

    pub(super) fn open(&mut self, cx: &mut Context, flow: usize, line_rate: Rate) {
        let Scenario { transport, extent, classes, .. } = cx.scenario;
        let spec = cx.flows[flow].spec;
        let mut open = || {
            let host = match &mut self.0[usize::from(spec.from)] {
                Some(host) => host,
                vacant => vacant.insert(Box::new(Host {
                    manager: Manager::new(transport.manager_config(line_rate, *extent))?,
                    flows: FxHashMap::default(),
                    timer: u64::MAX,
                })),
            };
            let mut info = StreamInfo::new(host_address(spec.to).into(), transport.payload);
            info.dscp = classes[usize::from(spec.class)].dscp;
            let id = host.manager.open(cx.events.time(), &info)?;
            host.flows.insert(id, flow);
            Ok(Stream { id, has_requested: false, grant: None })
        };
        match open() {
            Ok(stream) => cx.flows[flow].control.owner = Owner::Manager(stream),
            Err(error) => fail(&mut cx.events, &error),
        }
    }

    pub(super) fn close(&mut self, cx: &mut Context, flow: usize) {
        self.call(cx, flow, |host, now, stream| {
            host.flows.remove(&stream.id);
            host.manager.close(now, stream.id)
        });
        if cx.flows[flow].control.is_managed() {
            cx.flows[flow].control.owner = Owner::Nobody;
            self.poll(cx, cx.flows[flow].spec.from);
        }
    }

    /// Requests a grant if the flow could use one, and handles the manager's events.
    pub(super) fn request(&mut self, cx: &mut Context, id: usize) {
        let has_data = cx.flows[id].sender.has_data();
        self.call(cx, id, |host, now, stream| match stream.grant {
            Some(_) if !has_data => {
                stream.grant = None;
                host.manager.notify(now, stream.id, 0)
            }
            None if has_data && !std::mem::replace(&mut stream.has_requested, true) => {
                host.manager.request(now, stream.id, 1)
            }
            _ => Ok(()),
        });
        // A grant may have come while the flow had nothing to send, and then its port has gone idle.
        if let Owner::Manager(Stream { grant: Some(_), .. }) = cx.flows[id].control.owner {
            cx.wake(cx.flows[id].wire, cx.events.now);
        }
        self.poll(cx, cx.flows[id].spec.from);
    }

    /// Whether the flow had a valid grant. One can expire while its class is paused, and the flow
    /// then requests another.
    pub(super) fn take_grant(&mut self, cx: &mut Context, id: usize) -> bool {
        let control = &mut cx.flows[id].control;
        let Owner::Manager(stream) = &mut control.owner else { return true };
        let is_valid = stream.grant.take().is_some_and(|expiry| cx.events.time() < expiry);
        control.window = 0;
        if !is_valid {
            self.request(cx, id);
        }
        is_valid
    }

    pub(super) fn notify(&mut self, cx: &mut Context, flow: usize, bytes: u32) {
        self.call(cx, flow, |host, now, stream| host.manager.notify(now, stream.id, bytes));
        self.request(cx, flow);
    }

    pub(super) fn update(
        &mut self,
        cx: &mut Context,
        flow: usize,
        feedback: &Feedback,
        acknowledgment: Option<&Acknowledgment>,
    ) {
        let acknowledgment =
            acknowledgment.filter(|_| cx.scenario.transport.scheme.uses_acknowledgments);
        self.call(cx, flow, |host, now, stream| {
            host.manager.update(now, stream.id, feedback)?;
            acknowledgment.map_or(Ok(()), |data| host.manager.acknowledgment(now, stream.id, data))
        });
    }

    pub(super) fn report(&mut self, cx: &mut Context, flow: usize, report: &PathReport) {
        // The switches' notices come one by one, and cover the whole path only after an RTT.
        let is_whole = cx.scenario.transport.signal != Signal::Switch
            || cx.flows[flow].control.path.srtt().is_some();
        self.call(cx, flow, |Host { manager, .. }, now, stream| match is_whole {
            true => manager.stream_report(now, stream.id, report),
            false => manager.path_report(now, manager.get_macroflow(stream.id)?, report),
        });
    }

    pub(super) fn declare(&mut self, cx: &mut Context, flow: usize) -> Option<Declaration> {
        let mut declaration = None;
        self.call(cx, flow, |host, now, stream| {
            host.manager.declare(now, stream.id).map(|declared| declaration = declared)
        });
        declaration
    }

    pub(super) fn on_timer(&mut self, cx: &mut Context, node: u16) {
        if let Some(host) = &mut self.0[usize::from(node)]
            && host.timer == cx.events.now
        {
            host.timer = u64::MAX;
            self.poll(cx, node);
        }
    }

    fn poll(&mut self, cx: &mut Context, node: u16) {
        let Some(host) = &mut self.0[usize::from(node)] else { return };
        let now = cx.events.now;
        while let Some(event) = host.manager.poll(cx.events.time()) {
            if let Event::Grant { stream, expires, .. } = event
                && let Some(flow) = host.flows.get(&stream).map(|&id| &mut cx.flows[id])
                && let Owner::Manager(stream) = &mut flow.control.owner
            {
                stream.has_requested = false;
                stream.grant = Some(expires);
                flow.control.window = u64::MAX;
                cx.wires[flow.wire].wake(now, &mut cx.events);
            } else if let Event::Probe { stream } = event
                && !cx.scenario.transport.has_fixed_probing
                && let Some(&id) = host.flows.get(&stream)
                && let Some(sampler) = &mut cx.flows[id].sampler
            {
                let sends_probes = cx.scenario.has_probes();
                sampler.follow_manager(sends_probes);
                if sends_probes {
                    cx.flows.schedule_probe(id, &mut cx.events);
                }
            }
        }
        let deadline = host.manager.next_deadline().map_or(u64::MAX, |due| due.as_nanos().max(now));
        if deadline < host.timer {
            host.timer = deadline;
            cx.events.schedule(deadline, Rare::Manager(node));
        }
    }

    fn call(
        &mut self,
        cx: &mut Context,
        flow: usize,
        call: impl FnOnce(&mut Host, Time, &mut Stream) -> Result<(), Error>,
    ) {
        let flow = &mut cx.flows[flow];
        if let Owner::Manager(stream) = &mut flow.control.owner
            && let Some(host) = &mut self.0[usize::from(flow.spec.from)]
            && let Err(error) = call(host, cx.events.time(), stream)
        {
            fail(&mut cx.events, &error);
        }
    }
}

fn fail(events: &mut Events, error: &Error) {
    let fault = format!("the Congestion Manager refused a call: {error}");
    events.fail(RunError::Inconsistent(fault));
}
