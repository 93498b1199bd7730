//! Builds the status of a macroflow, and finds what limits it and its streams.

use super::flows::Flows;
use super::routes::Routes;
use crate::controller::Regime;
use crate::macroflow::Macroflow;
use crate::scheduler::Demand;
use crate::status::{Limit, MacroflowStatus, StreamStatus};
use crate::{MacroflowId, StreamId};

pub(super) fn status(flows: &Flows, routes: &Routes, now: u64, id: u32) -> MacroflowStatus {
    let macroflow = &flows.macroflows[id];
    let streams: Vec<_> =
        macroflow.streams().map(|id| stream_status(flows, now, id, macroflow)).collect();
    let mut limits = streams.iter().map(|stream| stream.limit);
    let held = limits.find(|limit| matches!(limit, Limit::Window | Limit::Pacing));
    let is_idle = streams.iter().all(|stream| stream.limit == Limit::Idle);
    let route = streams.first().and_then(|first| routes.all.get(flows.streams[first.id.0].route));
    MacroflowStatus {
        id: MacroflowId(id),
        destination: route.map_or(macroflow.key, |route| route.key).destination,
        dscp: macroflow.key.dscp,
        user: macroflow.key.user,
        controller: flows.config.controllers[macroflow.key.controller as usize].0.clone(),
        window: macroflow.window,
        outstanding: macroflow.outstanding,
        granted: macroflow.granted,
        estimate: macroflow.estimate(1.0),
        limit: if is_idle { Limit::Idle } else { held.unwrap_or(limit(macroflow)) },
        regime: macroflow.allowance().regime,
        streams,
    }
}

fn stream_status(flows: &Flows, now: u64, id: u32, macroflow: &Macroflow) -> StreamStatus {
    let stream = &flows.streams[id];
    StreamStatus {
        id: StreamId(id),
        policy: stream.policy,
        share: macroflow.share_of(stream),
        requests: stream.requests,
        granted: stream.grants.bytes(),
        outstanding: stream.outstanding(),
        sent: stream.sent,
        clamped: stream.clamped,
        limit: match stream.demand {
            _ if stream.requests > 0 && !stream.can_take_grant(now) => Limit::Lapse,
            Demand::Idle => Limit::Idle,
            _ if stream.is_self_paced && stream.usage.is_saturated => {
                match macroflow.allowance().regime {
                    Regime::Guided => Limit::Pacing,
                    _ => Limit::Window,
                }
            }
            Demand::Active if !stream.is_isolated => Limit::Application,
            _ => limit(macroflow),
        },
    }
}

fn limit(macroflow: &Macroflow) -> Limit {
    match macroflow.waiting {
        _ if macroflow.cap.is_some() => Limit::Isolation,
        0 => Limit::Application,
        _ if macroflow.can_grant() => Limit::Pacing,
        _ => Limit::Window,
    }
}
