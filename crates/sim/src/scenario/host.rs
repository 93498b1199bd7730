//! The settings of a simulated host. They are the daemon's defaults, but for the keys that a scenario names.

use std::num::NonZeroU32;

use falcon_cm::{Config, ProbeConfig};
use falcon_proto::probing::Policy;
use falcon_proto::source;

use super::file;
use super::located::Result;

#[derive(Debug)]
pub(crate) struct Host {
    pub(super) manager: Config,
    /// The first window as a share of the bandwidth-delay product, if that is more than the manager's.
    pub(super) window_bdp: f64,
    pub(crate) source: source::Config,
    pub(crate) is_synchronized: bool,
    /// The most probes per second, if there is a limit.
    pub(crate) probe_budget: Option<NonZeroU32>,
    pub(crate) probe_policy: Policy,
}

impl Host {
    pub(super) fn new(raw: &file::Transport, payload: u32, is_managed: bool) -> Result<Self> {
        let mut manager = Config::default();
        if let Some(window) = &raw.initial_window {
            let bytes = window.bytes(payload.into()..=u64::from(MAX_PACKETS * payload))?;
            manager.initial_window = bytes as u32 / payload;
        }
        if let Some(slack) = &raw.pacing_slack {
            slack.require(slack.0 <= Config::MAX_PACING_SLACK, "`pacing_slack` is at most 10ms")?;
            manager.pacing_slack = slack.0;
        }
        let mut window_bdp = 0.0;
        if let Some(share) = &raw.initial_window_bdp {
            window_bdp = share.within(0.01..=10.0, "initial_window_bdp")?;
            let rule = "give `initial_window` or `initial_window_bdp`, not both";
            share.require(raw.initial_window.is_none(), rule)?;
        }
        let mut probing = ProbeConfig::default();
        probing.is_synchronized = raw.synchronized_clocks;
        let sends_checks = is_managed && !raw.without_checks;
        Ok(Self {
            manager,
            window_bdp,
            source: probing.source(),
            is_synchronized: probing.is_synchronized,
            probe_budget: (is_managed && !raw.unlimited_probes).then_some(probing.rate),
            probe_policy: if sends_checks { Policy::MANAGER } else { Policy::PLAIN },
        })
    }
}

/// The largest first window that a manager takes.
pub(super) const MAX_PACKETS: u32 = 1000;
