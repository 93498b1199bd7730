//! What `falcon manager status` shows. These types also travel in the daemon's protocol.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

/// One macroflow.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct MacroflowStatus {
    /// Its id.
    pub id: u32,
    /// The destination of its first stream.
    pub destination: IpAddr,
    /// The class of its first stream.
    pub dscp: u8,
    /// The user id whose streams it holds; for users who share, the first of them.
    pub user: u32,
    /// The name of its controller.
    pub controller: String,
    /// The bytes that may be outstanding or granted.
    pub window_bytes: u64,
    /// The bytes that are outstanding.
    pub outstanding_bytes: u64,
    /// Its rate, once known.
    pub rate_bps: Option<u64>,
    /// Its smoothed round trip, once known.
    pub srtt_us: Option<u64>,
    /// What limits it: see [`falcon_cm::status::Limit`].
    pub limit: String,
    /// How many streams it has.
    pub stream_count: u32,
    /// Those streams, unless the listing has reached its limit.
    pub streams: Vec<StreamStatus>,
}

/// One stream.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct StreamStatus {
    /// Its id in the manager.
    pub id: u32,
    /// The process that opened it.
    pub pid: u32,
    /// Its weight.
    pub weight: u32,
    /// Its priority; 0 goes first.
    pub priority: u32,
    /// Its fraction of the macroflow's rate.
    pub share: f32,
    /// Its bytes that count against the window.
    pub outstanding_bytes: u64,
    /// All the bytes that it has sent.
    pub sent_bytes: u64,
    /// The bytes that it has claimed beyond what it could have sent.
    pub clamped_bytes: u64,
    /// What limits it.
    pub limit: String,
}

impl MacroflowStatus {
    /// The most macroflows and streams in one listing, which keeps it within one frame.
    pub const MOST_LISTED: usize = 8192;
}

/// The macroflows of `user`, or of everybody.
pub(crate) fn list(
    core: &falcon_cm::Manager,
    user: Option<u32>,
    pid_of: impl Fn(falcon_cm::StreamId) -> u32,
) -> Vec<MacroflowStatus> {
    let mut room = MacroflowStatus::MOST_LISTED;
    let visible = core
        .status(crate::clock::now())
        .filter(|macroflow| user.is_none_or(|user| user == macroflow.user));
    let listed = visible.map_while(|macroflow| {
        room = room.checked_sub(1)?;
        let streams: Vec<_> = (macroflow.streams.iter().take(room))
            .map(|stream| StreamStatus {
                id: stream.id.0,
                pid: pid_of(stream.id),
                weight: stream.policy.weight(),
                priority: stream.policy.priority(),
                share: stream.share,
                outstanding_bytes: stream.outstanding,
                sent_bytes: stream.sent,
                clamped_bytes: stream.clamped,
                limit: stream.limit.name().to_owned(),
            })
            .collect();
        room -= streams.len();
        Some(MacroflowStatus {
            id: macroflow.id.0,
            destination: macroflow.destination,
            dscp: macroflow.dscp.value(),
            user: macroflow.user,
            controller: macroflow.controller,
            window_bytes: macroflow.window,
            outstanding_bytes: macroflow.outstanding,
            rate_bps: macroflow.estimate.map(|estimate| estimate.rate),
            srtt_us: macroflow.estimate.map(|estimate| estimate.srtt.as_micros() as u64),
            limit: macroflow.limit.name().to_owned(),
            stream_count: macroflow.streams.len() as u32,
            streams,
        })
    });
    listed.collect()
}
