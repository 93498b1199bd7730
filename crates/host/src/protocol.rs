//! What a client and the daemon say to each other, as `docs/manager-protocol.md` specifies it. An
//! embedded manager is given the same commands, without their encoding.
//!
//! Variants and fields are numbered by their order, so new ones go at the end.

mod wire;

pub(crate) use wire::Wire;

use std::net::{IpAddr, Ipv6Addr};
use std::time::Duration;

use falcon_cm::{Estimate, Feedback, LossMode};
use serde::{Deserialize, Serialize};

use crate::names::Membership;
use crate::status::Detail;
use crate::{Detour, ErrorKind, Flow, MacroflowStatus, PathReport, Reason};

/// A client's own number for one of its streams, so that it cannot name another client's.
pub(crate) type Handle = u32;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum Command {
    /// Answered.
    Open(Handle, Box<Spec>),
    Close(Handle),
    Request(Handle, u32),
    Notify(Handle, u32),
    Update(Handle, Report),
    Thresh(Handle, [f32; 4]),
    SetMtu(Handle, u32),
    /// The weight and the priority.
    SetPolicy(Handle, u32, u32),
    /// Answered.
    Query(Handle),
    /// Answered.
    GetMacroflow(Handle),
    /// Answered.
    SetMacroflow(Handle, Option<u32>),
    Ping,
    Status,
    SetFlow(Handle, Box<Flow>),
    /// Answered.
    QueryPath(Handle),
    FullStatus,
    /// From version 3 on.
    LeftOut,
    /// Answered. From version 3 on.
    State(Handle),
    /// From version 3 on.
    Rejoin(Handle, Membership),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Spec {
    pub(crate) destination: IpAddr,
    pub(crate) dscp: u8,
    pub(crate) mtu: u32,
    pub(crate) weight: u32,
    pub(crate) priority: u32,
    pub(crate) controller: Option<String>,
}

impl Default for Spec {
    fn default() -> Self {
        let destination = Ipv6Addr::UNSPECIFIED.into();
        Self { destination, dscp: 0, mtu: 0, weight: 0, priority: 0, controller: None }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Report {
    received: u32,
    lost: u32,
    mode: u8,
    /// Zero for no sample.
    rtt_ns: u64,
    congestion_age_ns: Option<u64>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum Notice {
    /// The bytes, and the expiry on the monotonic clock.
    Grant(Handle, u32, u64),
    Rate(Handle, RateUpdate),
    Answer(Handle, Answer),
    /// The stream is gone, and nothing more will come for it: its handle is free again.
    Closed(Handle),
    /// A frame, or a command that has no answer, was refused.
    Fault(String),
    Pong,
    Status(Vec<MacroflowStatus>),
    FullStatus(Box<(Vec<MacroflowStatus>, Vec<Detail>)>),
    /// Only for a flow that can move.
    Detour(Handle, Box<Detour>),
    LeftOut(Vec<Ipv6Addr>),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum Answer {
    Refused(String),
    Macroflow(u32),
    Estimate(Option<RateUpdate>),
    Path(Option<Box<PathReport>>),
    /// With the controller's name.
    State(Reason, String),
    /// From version 3 on, in place of `Refused`.
    Failed(ErrorKind, String),
}

/// Bits per second, then the RTT and its deviation in nanoseconds.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct RateUpdate(u64, u64, u64);

impl From<Estimate> for RateUpdate {
    fn from(estimate: Estimate) -> Self {
        Self(estimate.rate, estimate.srtt.as_nanos() as u64, estimate.rttdev.as_nanos() as u64)
    }
}

impl From<RateUpdate> for Estimate {
    fn from(RateUpdate(rate, srtt, rttdev): RateUpdate) -> Self {
        Self { rate, srtt: Duration::from_nanos(srtt), rttdev: Duration::from_nanos(rttdev) }
    }
}

impl From<&Feedback> for Report {
    fn from(feedback: &Feedback) -> Self {
        let nanos = |span: Duration| span.as_nanos().try_into().unwrap_or(u64::MAX);
        Self {
            received: feedback.received,
            lost: feedback.lost,
            mode: feedback.mode.bits(),
            rtt_ns: feedback.rtt.map_or(0, nanos),
            congestion_age_ns: feedback.congestion_age.map(nanos),
        }
    }
}

impl Report {
    pub(crate) fn feedback(self) -> Result<Feedback, falcon_cm::Error> {
        let rtt = Some(Duration::from_nanos(self.rtt_ns));
        let mut feedback =
            Feedback::new(self.received, self.lost, LossMode::from_bits(self.mode)?, rtt);
        feedback.congestion_age = self.congestion_age_ns.map(Duration::from_nanos);
        Ok(feedback)
    }
}
