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
    /// The user id whose streams it holds; where several users share macroflows, the first.
    pub user: u32,
    /// The name of its controller.
    pub controller: String,
    /// The bytes that may be outstanding or granted.
    pub window_bytes: u64,
    /// The bytes that are outstanding.
    pub outstanding_bytes: u64,
    /// Its rate, once known.
    pub rate_bps: Option<u64>,
    /// Its smoothed RTT, once known.
    pub srtt_us: Option<u64>,
    /// What limits it: see [`falcon_cm::status::Limit`].
    pub limit: String,
    /// How many streams it has.
    pub stream_count: u32,
    /// Those streams, unless the listing has reached its limit.
    pub streams: Vec<StreamStatus>,
    /// What its controller goes by: `guided`, `competing` or `blind`.
    #[serde(skip_deserializing, skip_serializing_if = "Option::is_none")]
    pub regime: Option<String>,
}

/// One stream.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct StreamStatus {
    /// Its id in the manager.
    pub id: u32,
    /// The process that opened it, or 0 for a TCP socket.
    pub pid: u32,
    /// Its weight.
    pub weight: u32,
    /// Its priority; 0 goes first.
    pub priority: u32,
    /// The fraction of the macroflow's rate that it may use. What one leaves is offered to the others too.
    pub share: f32,
    /// Its bytes that count against the window.
    pub outstanding_bytes: u64,
    /// All the bytes that it has sent.
    pub sent_bytes: u64,
    /// The bytes that it has claimed beyond what it could have sent.
    pub clamped_bytes: u64,
    /// What limits it.
    pub limit: String,
    /// Where it sends to, which its siblings need not.
    #[serde(skip_deserializing, skip_serializing_if = "Option::is_none")]
    pub destination: Option<IpAddr>,
    /// Its source port and destination port, if it has told them.
    #[serde(skip_deserializing, skip_serializing_if = "Option::is_none")]
    pub ports: Option<[u16; 2]>,
}

/// The fields that version 2 of the protocol lacks, which travel in a list of their own.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Detail {
    pub(crate) regime: String,
    pub(crate) streams: Vec<(Option<IpAddr>, Option<[u16; 2]>)>,
}

impl MacroflowStatus {
    /// The most macroflows and streams in one listing, which keeps it within one frame.
    pub const MAX_LISTED: usize = 8192;

    pub(crate) fn with_detail(mut self, detail: Detail) -> Self {
        self.regime = Some(detail.regime);
        for (stream, (destination, ports)) in self.streams.iter_mut().zip(detail.streams) {
            stream.destination = destination;
            stream.ports = ports;
        }
        self
    }
}
