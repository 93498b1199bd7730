//! The part of `falcon manager` that needs privileges.

use std::net::Ipv6Addr;

pub(super) use falcon_agent::manager::Services;
use falcon_agent::manager::{self, Config, SegmentLists};
use ipnet::Ipv6Net;

use super::Options;
use crate::daemon::{BadSetting, Flags, Sources, ensure_setting};
use crate::values::{Typed, at_most, spelling, untyped};

pub(super) type Peers = Typed<manager::Peers>;

spelling!(manager::Peers, |text| match text {
    "private" => Ok(manager::Peers::PRIVATE),
    "on-link" => Ok(manager::Peers::OnLink),
    _ => (text.parse().map(|Typed(prefix)| manager::Peers::Prefix(prefix)))
        .map_err(|fault: String| format!("{fault}, or `private` or `on-link`")),
});

/// The segment lists to one prefix.
#[derive(Debug, Clone, serde::Deserialize)]
#[serde(try_from = "SpelledPaths")]
pub(super) struct Paths(SegmentLists);

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct SpelledPaths {
    to: Typed<Ipv6Net>,
    segments: Vec<Vec<Ipv6Addr>>,
}

impl TryFrom<SpelledPaths> for Paths {
    type Error = String;

    fn try_from(spelled: SpelledPaths) -> Result<Self, String> {
        SegmentLists::new(spelled.to.0, spelled.segments).map(Self)
    }
}

/// The services, or why the manager has to run without them.
pub(super) fn open(
    options: &Options,
    sources: &mut Sources,
    flags: &Flags<Options>,
) -> anyhow::Result<Result<Services, String>> {
    let first = config(options, sources)?;
    let fixed = fixed_part(options.clone());
    let signals = falcon_agent::Signals::new(flags.clone().reloader(move |options, sources| {
        anyhow::ensure!(
            fixed_part(options.clone()) == fixed,
            "a change of anything but `keys`, `probe` and `probe_rate` needs a restart"
        );
        config(&options, sources)
    }))?;
    let chooses_paths = options.choose_paths || !options.paths.is_empty();
    let is_needed = options.tcp || chooses_paths || options.directs_probes();
    let mut services = match Services::open(first, signals) {
        Err(error) if !is_needed => return Ok(Err(error.to_string())),
        services => services?,
    };
    if options.tcp {
        services.manage_tcp().map_err(BadSetting::of("tcp"))?;
    }
    Ok(Ok(services))
}

fn config(options: &Options, sources: &mut Sources) -> anyhow::Result<Config> {
    let mut config = Config::default();
    config.peers = options.probe.as_deref().map_or(config.peers, untyped);
    at_most("probe", &config.peers, MAX_PEERS, "prefixes")?;
    config.namespace = options.namespace.map_or(config.namespace, |id| id.0);
    config.port = options.port.map_or(config.port, |port| port.get());
    let rate = options.probe_rate.unwrap_or(config.probing.rate);
    ensure_setting!("probe_rate", rate.get() <= MAX_RATE, "--probe-rate must be 1 to {MAX_RATE}");
    config.probing.rate = rate;
    config.probing.is_synchronized = options.synchronized_clocks;
    config.paths.by_label = options.choose_paths;
    config.paths.lists = options.paths.iter().map(|paths| paths.0.clone()).collect();
    config.keys = sources.keys(options.keys.as_deref())?;
    Ok(config)
}

/// The settings that no reload can change, in a form that compares.
fn fixed_part(all: Options) -> String {
    format!("{:?}", Options { keys: None, probe: None, probe_rate: None, _version: None, ..all })
}

const MAX_PEERS: usize = 1024;
/// In probes a second.
const MAX_RATE: u32 = 1_000_000;
