//! A view of a manager's macroflows and streams, and of what limits each.

use std::net::IpAddr;

use falcon_wire::Dscp;

use crate::controller::Regime;
use crate::scheduler::Policy;
use crate::{Estimate, MacroflowId, StreamId};

/// What keeps a macroflow or a stream from sending more.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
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
        self.into()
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
    /// Its whole rate, and its RTT.
    pub estimate: Option<Estimate>,
    /// What limits it.
    pub limit: Limit,
    /// The signal that its controller is using.
    pub regime: Regime,
    /// Its streams.
    pub streams: Vec<StreamStatus>,
}

/// What one stream's controller has to go by.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Guidance<'a> {
    /// The controller's name.
    pub controller: &'a str,
    /// The signal that it is using.
    pub regime: Regime,
    /// Whether it asks for probes.
    pub wants_probes: bool,
    /// Whether the owner sends them for this stream.
    pub gets_probes: bool,
    /// Whether one has been asked for along the stream's path.
    pub has_been_probed: bool,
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
