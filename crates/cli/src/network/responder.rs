//! `falcon responder`

use std::num::{NonZeroU16, NonZeroU64};
use std::path::PathBuf;

use caps::Capability;
use falcon_agent::responder;
use falcon_agent::sid_files::MAX_FILES;
use falcon_config::Rate;
use falcon_proto::address::{canonical_prefix, covers};
use falcon_proto::receiver::Config;
use falcon_wire::{Block, Dscp, Namespace};
use ipnet::Ipv6Net;

use super::values::{ProbeRate, Reserve, Typed, other_blocks};
use crate::daemon::{self, BadSetting, Flags, Sources, ensure_setting};
use crate::values::{at_most, untyped};

const METRICS_PORT: u16 = 31263;
/// Each probe is checked against the prefixes one by one.
const MAX_PREFIXES: usize = 1024;
/// A socket filter tells their sources from the others.
const MAX_RESERVES: usize = 64;
/// More than one of the longest replies in a second.
const MIN_BANDWIDTH: Rate = Rate(16_000);

#[derive(Debug, Clone, Default, clap::Args, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Arguments {
    /// The sources to answer
    #[arg(long, value_name = "PREFIX[,PREFIX]", value_delimiter = ',')]
    allow: Vec<Typed<Ipv6Net>>,

    /// The most replies a second, over all sources [default: 10000]
    #[arg(long, value_name = "PER_SECOND")]
    rate: Option<Typed<ProbeRate>>,

    /// The most that those replies may amount to [default: no limit but --rate]
    #[arg(long, value_name = "RATE")]
    bandwidth: Option<Rate>,

    /// The most replies a second for one address [default: all that others leave]
    #[arg(long, value_name = "PER_SECOND")]
    source_rate: Option<Typed<ProbeRate>>,

    /// The most that one address's replies may amount to [default: all that others leave]
    #[arg(long, value_name = "RATE")]
    source_bandwidth: Option<Rate>,

    /// The part of --rate that these sources get whatever others ask
    #[arg(long, value_name = "PREFIX=PER_SECOND", value_delimiter = ',')]
    reserve: Vec<Typed<Reserve>>,

    /// The domain's keys; the first seals the replies to sources that have keys too
    #[arg(long, value_name = "FILE")]
    keys: Option<PathBuf>,

    /// The classes in which replies may travel; the first is used unless a source asks for another
    /// of them [default: 48]
    #[arg(long, value_name = "D[,D]", value_delimiter = ',')]
    return_dscp: Vec<Typed<Dscp>>,

    /// The UDP port that probes are sent to [default: 31260]
    #[arg(long)]
    port: Option<NonZeroU16>,

    /// The domain's SID block [default: 5f00::/32]
    #[arg(long, value_name = "PREFIX")]
    block: Option<Typed<Block>>,

    /// Further blocks of the domain, from which recorded, supplied and provisioned SIDs may come
    #[arg(long, value_name = "PREFIX[,PREFIX]", value_delimiter = ',')]
    other_blocks: Vec<Typed<Ipv6Net>>,

    /// Tables of provisioned SIDs, as `falcon sids` prints them; read again whenever one changes
    #[arg(long, value_name = "FILE[,FILE]", value_delimiter = ',')]
    sids: Vec<PathBuf>,

    /// The domain's IOAM namespace [default: 0x7A1C]
    #[arg(long, value_name = "ID")]
    namespace: Option<Typed<Namespace>>,

    /// Serve /metrics for Prometheus, at a port or an address [default: 127.0.0.1:31263]
    #[arg(long, value_name = "ADDR", num_args = 0..=1, default_missing_value = "true")]
    metrics: Option<daemon::metrics::Listen>,

    /// Read these settings from a TOML file, and again on SIGHUP; flags override it
    #[arg(long, value_name = "FILE")]
    #[serde(skip)]
    config: Option<PathBuf>,

    #[arg(skip)]
    #[serde(rename = "version")]
    _version: Option<u32>,
}

pub(super) fn run(flags: Flags<Arguments>) -> anyhow::Result<()> {
    // A bond that appears later needs a packet socket of its own.
    daemon::run(flags, config, Capability::CAP_NET_RAW, responder::run)
}

fn config(args: Arguments, sources: &mut Sources) -> anyhow::Result<responder::Config> {
    ensure_setting!(
        "allow",
        !args.allow.is_empty(),
        "the responder would answer nobody; name the sources' prefixes with --allow"
    );
    at_most("allow", args.allow.len(), MAX_PREFIXES, "prefixes")?;

    let mut config = Config::new(untyped(&args.allow));
    config.rate = args.rate.map_or(config.rate, |Typed(ProbeRate(rate))| rate);
    config.port = args.port.map_or(config.port, NonZeroU16::get);
    config.block = args.block.map_or(config.block, |block| block.0);
    config.namespace = args.namespace.map_or(config.namespace, |namespace| namespace.0);
    let mut classes = args.return_dscp.into_iter().map(|class| class.0);
    config.return_class = classes.next().unwrap_or(config.return_class);
    config.other_return_classes = classes.collect();
    config.other_blocks = other_blocks(&args.other_blocks)?;

    config.source_rate = args.source_rate.map(|Typed(ProbeRate(rate))| rate);
    config.bandwidth = bandwidth("bandwidth", args.bandwidth)?;
    config.source_bandwidth = bandwidth("source_bandwidth", args.source_bandwidth)?;
    config.reserved =
        args.reserve.into_iter().map(|Typed(Reserve(prefix, rate))| (prefix, rate)).collect();
    check_reserves(&config)?;

    config.keys = sources.keys(args.keys.as_deref())?;
    let sid_files: Vec<_> = args.sids.iter().map(|path| sources.path("sids", path)).collect();
    at_most("sids", sid_files.len(), MAX_FILES, "files")?;
    let metrics = args.metrics.and_then(|it| it.at(METRICS_PORT));
    Ok(responder::Config { receiver: config, sid_files, metrics })
}

fn bandwidth(key: &'static str, rate: Option<Rate>) -> Result<Option<NonZeroU64>, BadSetting> {
    if rate.is_some_and(|rate| rate < MIN_BANDWIDTH) {
        return Err(BadSetting::of_flag(key, format!(" must be at least {MIN_BANDWIDTH}")));
    }
    Ok(rate.and_then(|rate| NonZeroU64::new(rate.0)))
}

fn check_reserves(config: &Config) -> anyhow::Result<()> {
    at_most("reserve", config.reserved.len(), MAX_RESERVES, "prefixes")?;
    let sum: u64 = config.reserved.iter().map(|(_, rate)| u64::from(rate.get())).sum();
    ensure_setting!(
        "rate",
        sum <= config.rate.get().into(),
        "the reserves add up to {sum} a second, but --rate is {}; raise that, or lower them",
        config.rate
    );
    for (prefix, _) in &config.reserved {
        ensure_setting!(
            "allow",
            config
                .allow
                .iter()
                .any(|allowed| covers(allowed, prefix.addr()) || covers(prefix, allowed.addr())),
            "{} has a reserve, but would get no reply; add it to --allow",
            canonical_prefix(*prefix)
        );
    }
    Ok(())
}
