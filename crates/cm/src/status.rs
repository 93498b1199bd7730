//! A view of a manager's macroflows and streams, and of what limits each.

use std::net::IpAddr;

use falcon_proto::Time;
use falcon_wire::Dscp;

use crate::controller::Regime;
use crate::macroflow::Macroflow;
use crate::manager::estimate;
use crate::scheduler::{Demand, Policy};
use crate::{Estimate, MacroflowId, Manager, StreamId};

/// What keeps a macroflow or a stream from sending more.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Limit {
    /// It has not been sending.
    Idle,
    /// It gets all that it asks for.
    Application,
    /// The congestion window is full.
    Window,
    /// The window has room, and the next grant waits for its time.
    Pacing,
    /// It was set apart for contradicting its siblings, and is held to its former share.
    Isolation,
    /// It let a grant expire or left data unreported, and gets one packet at a time.
    Lapse,
}

impl Limit {
    /// One word for it, such as `window`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Idle => "idle",
            Self::Application => "application",
            Self::Window => "window",
            Self::Pacing => "pacing",
            Self::Isolation => "isolation",
            Self::Lapse => "lapse",
        }
    }
}

/// One macroflow.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct MacroflowStatus {
    /// Its id.
    pub id: MacroflowId,
    /// The destination of its first stream.
    pub destination: IpAddr,
    /// The class of its first stream.
    pub dscp: Dscp,
    /// Whose streams it holds.
    pub user: u32,
    /// The name of its controller.
    pub controller: String,
    /// The bytes that may be outstanding or granted.
    pub window: u64,
    /// The bytes that are outstanding.
    pub outstanding: u64,
    /// The bytes that are granted and not yet sent.
    pub granted: u64,
    /// Its whole rate, and its round trip.
    pub estimate: Option<Estimate>,
    /// What limits it.
    pub limit: Limit,
    /// What its controller goes by.
    pub regime: Regime,
    /// Its streams.
    pub streams: Vec<StreamStatus>,
}

/// One stream.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct StreamStatus {
    /// Its id.
    pub id: StreamId,
    /// Its weight and priority.
    pub policy: Policy,
    /// Its fraction of the macroflow's rate.
    pub share: f32,
    /// The grants that it waits for.
    pub requests: u32,
    /// The bytes that it has been granted and not yet sent.
    pub granted: u64,
    /// Its bytes that count against the window.
    pub outstanding: u64,
    /// All the bytes that it has sent.
    pub sent: u64,
    /// The bytes that it has claimed beyond what it could have sent.
    pub clamped: u64,
    /// What limits it.
    pub limit: Limit,
}

impl Manager {
    /// Every macroflow, with its streams.
    pub fn status(&self, now: Time) -> impl Iterator<Item = MacroflowStatus> {
        self.macroflows.iter().map(move |(id, macroflow)| {
            let streams: Vec<_> =
                macroflow.streams().map(|id| self.stream_status(now, id, macroflow)).collect();
            let held = streams.iter().map(|stream| stream.limit).find(|&limit| is_holding(limit));
            let is_idle = streams.iter().all(|stream| stream.limit == Limit::Idle);
            let route = streams
                .first()
                .and_then(|first| self.routes.all.get(self.streams[first.id.0].route));
            MacroflowStatus {
                id: MacroflowId(id),
                destination: route.map_or(macroflow.key, |route| route.key).destination,
                dscp: macroflow.key.dscp,
                user: macroflow.key.user,
                controller: self
                    .config()
                    .controller_name(macroflow.key.controller as usize)
                    .to_owned(),
                window: macroflow.window,
                outstanding: macroflow.outstanding,
                granted: macroflow.granted,
                estimate: estimate(macroflow, 1.0),
                limit: if is_idle { Limit::Idle } else { held.unwrap_or(limit(macroflow)) },
                regime: macroflow.allowance().regime,
                streams,
            }
        })
    }

    fn stream_status(&self, now: Time, id: u32, macroflow: &Macroflow) -> StreamStatus {
        let stream = &self.streams[id];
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
                _ if stream.requests > 0 && !stream.can_take_grant(now.as_nanos()) => Limit::Lapse,
                Demand::Idle => Limit::Idle,
                _ if stream.is_self_paced && stream.usage.is_hungry => {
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
}

fn is_holding(limit: Limit) -> bool {
    matches!(limit, Limit::Window | Limit::Pacing)
}

fn limit(macroflow: &Macroflow) -> Limit {
    match macroflow.waiting {
        _ if macroflow.cap.is_some() => Limit::Isolation,
        0 => Limit::Application,
        _ if macroflow.can_grant() => Limit::Pacing,
        _ => Limit::Window,
    }
}
