//! The part of `falcon manager` that needs privileges.

use std::net::Ipv6Addr;
use std::num::NonZeroU16;

pub(super) use falcon_agent::manager::Services;
use falcon_agent::manager::{self, Config, PathSettings, SegmentLists};
use falcon_cm::ProbeConfig;
use falcon_wire::{DEFAULT_PORT, Namespace};
use ipnet::Ipv6Net;

use super::Options;
use crate::daemon::{BadSetting, Flags, Sources};
use crate::values::{Typed, at_most, spelling, untyped, within};

pub(super) type Peers = Typed<manager::Peers>;

spelling!(manager::Peers, |text| match text {
    "private" => Ok(manager::Peers::Private),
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
        if falcon_proto::address::is_ipv4(spelled.to.0.addr()) {
            return Err("segment lists need IPv6; give `to` an IPv6 prefix".to_owned());
        }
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
        services.manage_tcp(options.fallback()).map_err(BadSetting::of("tcp"))?;
    }
    Ok(Ok(services))
}

fn config(options: &Options, sources: &mut Sources) -> anyhow::Result<Config> {
    let peers = options.probe.as_deref().map_or(DEFAULT_PEERS.into(), untyped);
    at_most("probe", peers.len(), MAX_PEERS, "prefixes")?;
    let mut probing = ProbeConfig::default();
    probing.rate = options.probe_rate.unwrap_or(probing.rate);
    within("probe_rate", probing.rate.get(), 1..=MAX_RATE)?;
    probing.is_synchronized = options.synchronized_clocks;
    let lists = options.paths.iter().map(|paths| paths.0.clone()).collect();
    Ok(Config {
        peers,
        namespace: options.namespace.map_or(Namespace::DEFAULT, |id| id.0),
        port: options.port.map_or(DEFAULT_PORT, NonZeroU16::get),
        probing,
        paths: PathSettings { by_label: options.choose_paths, lists },
        keys: sources.keys(options.keys.as_deref())?,
    })
}

/// The settings that no reload can change, in a form that compares.
fn fixed_part(all: Options) -> String {
    format!("{:?}", Options { keys: None, probe: None, probe_rate: None, _version: None, ..all })
}

const DEFAULT_PEERS: [manager::Peers; 2] = [manager::Peers::Private, manager::Peers::OnLink];
const MAX_PEERS: usize = 1024;
/// In probes a second.
const MAX_RATE: u32 = 1_000_000;
