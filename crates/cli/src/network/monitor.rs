//! `falcon monitor`

mod list;

use std::num::NonZeroU16;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, ensure};
use caps::Capability;
use falcon_agent::monitor::{self, Config};
use falcon_config::{Names, Span};
use falcon_metrics::Buckets;
use falcon_proto::source;
use falcon_wire::{Block, Dscp, Namespace};

use self::list::Entry;
use super::values::{Typed, classes_or, list_or, seconds};
use crate::daemon::metrics::Listen;
use crate::daemon::{self, Flags, Sources, ensure_setting};
use crate::values::{untyped, within};

#[derive(Debug, Clone, Default, clap::Args, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Arguments {
    /// Addresses or host names, where `falcon responder` runs or for which a node answers. NAME labels the metrics
    #[arg(value_name = "[NAME=]DEST")]
    destinations: Vec<Typed<Entry>>,

    /// More of them, one on each line
    #[arg(long, value_name = "FILE")]
    list: Option<PathBuf>,

    /// The time between the probes of one destination and class, 10ms to 1h [default: 100ms]
    #[arg(long, short, value_name = "TIME")]
    interval: Option<Span>,

    /// The classes whose queues are read, each by probes of its own [default: 0]
    #[arg(long, value_name = "D[,D]", value_delimiter = ',')]
    dscp: Vec<Typed<Dscp>>,

    /// Read the path from each destination to this host too, and label the series with their direction
    #[arg(long)]
    reverse: bool,

    /// Have the routers add their readings up, and so keep no series of hops
    #[arg(long)]
    aggregate: bool,

    /// The domain's names of nodes and interfaces [default: $FALCON_NAMES, else
    /// /etc/falcon/names.toml]
    #[arg(long, value_name = "FILE")]
    names: Option<PathBuf>,

    /// The bounds of the histograms' buckets [default: 15 from 0 to 1s]
    #[arg(long, value_name = "TIME[,TIME]", value_delimiter = ',')]
    buckets: Vec<Span>,

    /// The most hops that have series, over all destinations and classes [default: 10000]
    #[arg(long, value_name = "N")]
    max_hops: Option<usize>,

    /// How long a hop keeps its series once it is off the path, 1s to 24h [default: 10min]
    #[arg(long, value_name = "TIME")]
    forget_after: Option<Span>,

    /// How long a reply is awaited, 1ms to 10s [default: 2s]
    #[arg(long, value_name = "TIME")]
    timeout: Option<Span>,

    /// The class in which probes travel out [default: 48]
    #[arg(long, value_name = "D")]
    probe_dscp: Option<Typed<Dscp>>,

    /// The class in which replies should travel back [default: 48]
    #[arg(long, value_name = "D")]
    return_dscp: Option<Typed<Dscp>>,

    /// Accept only replies that are sealed with one of the keys in this file
    #[arg(long, value_name = "FILE")]
    keys: Option<PathBuf>,

    /// The responders' UDP port [default: 31260]
    #[arg(long)]
    port: Option<NonZeroU16>,

    /// The domain's SID block, for --reverse [default: 5f00::/32]
    #[arg(long, value_name = "PREFIX")]
    block: Option<Typed<Block>>,

    /// The domain's IOAM namespace [default: 0x7A1C]
    #[arg(long, value_name = "ID")]
    namespace: Option<Typed<Namespace>>,

    /// The port or the address at which /metrics is served [default: 127.0.0.1:31265]
    #[arg(long, value_name = "ADDR", num_args = 0..=1, default_missing_value = "true")]
    metrics: Option<Listen>,

    /// Read these settings from a TOML file, and again on SIGHUP; flags override it
    #[arg(long, value_name = "FILE")]
    #[serde(skip)]
    config: Option<PathBuf>,

    #[arg(skip)]
    #[serde(rename = "version")]
    _version: Option<u32>,
}

pub(super) fn run(flags: Flags<Arguments>) -> anyhow::Result<()> {
    // The kernel asks for it at each Hop-by-Hop header that is sent.
    daemon::run(flags, config, Capability::CAP_NET_RAW, monitor::run)
}

fn config(args: Arguments, sources: &mut Sources) -> anyhow::Result<Config> {
    let list = args.list.map(|path| sources.path("list", &path));
    let names = args.names.map(|path| sources.path("names", &path));
    let class = |typed: Option<Typed<Dscp>>| typed.map_or(Dscp::PRIORITY, |class| class.0);
    let mut source = source::Config::default();
    source.fields = source.fields | falcon_wire::Fields::DIAGNOSTICS;
    source.timeout = within("timeout", args.timeout.unwrap_or(seconds(2)), TIMEOUTS)?.0;
    source.aggregate = args.aggregate;
    source.return_class = class(args.return_dscp);
    source.namespace = args.namespace.map_or(source.namespace, |it| it.0);
    source.keys = sources.keys(args.keys.as_deref())?;

    let classes = classes_or(&args.dscp, Dscp::BEST_EFFORT);
    let interval = within("interval", args.interval.unwrap_or(INTERVAL), INTERVALS)?.0;
    let max_hops = within("max_hops", args.max_hops.unwrap_or(10_000), 0..=MAX_HOPS)?;
    let bounds: Vec<_> = args.buckets.iter().map(|it| it.0).collect();
    ensure_setting!(
        "buckets",
        bounds.len() <= MAX_BUCKETS,
        "--buckets takes at most {MAX_BUCKETS} bounds"
    );
    let listen = args.metrics.unwrap_or(Listen::LOOPBACK);

    let entries = list::gather(untyped(&args.destinations), list.as_deref())?;
    check_volume(entries.len() * classes.len() * (1 + usize::from(args.reverse)), interval)?;
    ensure_setting!(
        "block",
        args.reverse || args.block.is_none(),
        "--block has no effect without --reverse; leave it out"
    );
    let port = args.port.map_or(falcon_wire::DEFAULT_PORT, NonZeroU16::get);
    Ok(Config {
        classes,
        reads_reverse: args.reverse,
        block: args.block.map_or(Block::DEFAULT, |block| block.0),
        interval,
        probe_class: class(args.probe_dscp),
        source,
        names: Names::find(names.as_deref())?,
        buckets: Buckets::new(list_or(bounds, BOUNDS_US.map(Duration::from_micros).into())),
        max_hops,
        hop_lifetime: within("forget_after", args.forget_after.unwrap_or(LIFETIME), LIFETIMES)?.0,
        metrics: (listen.at(METRICS_PORT))
            .context("a monitor has no other output than its metrics; give them an address")?,
        destinations: list::resolve(&entries, port)?,
    })
}

fn check_volume(paths: usize, interval: Duration) -> anyhow::Result<()> {
    ensure_setting!(
        "list",
        paths > 0,
        "the monitor has no destination; name some, or a file of them with --list"
    );
    ensure!(
        paths <= MAX_PATHS,
        "the destinations times the classes and directions are {paths}, but one monitor takes {MAX_PATHS}; share \
         them among several"
    );
    let min = Span(Duration::from_secs(paths as u64) / MAX_PROBES_PER_SEC);
    ensure_setting!(
        "interval",
        interval >= min.0,
        "that is more than {MAX_PROBES_PER_SEC} probes a second; raise --interval to {min}"
    );
    Ok(())
}

const METRICS_PORT: u16 = 31265;
const TIMEOUTS: RangeInclusive<Span> = Span(Duration::from_millis(1))..=seconds(10);
const INTERVAL: Span = Span(Duration::from_millis(100));
const INTERVALS: RangeInclusive<Span> = Span(Duration::from_millis(10))..=seconds(3600);
const LIFETIME: Span = seconds(600);
const LIFETIMES: RangeInclusive<Span> = seconds(1)..=seconds(24 * 3600);
const MAX_PATHS: usize = 10_000;
const MAX_PROBES_PER_SEC: u32 = 100_000;
const MAX_HOPS: usize = 200_000;
const MAX_BUCKETS: usize = 32;
/// With a bucket for no delay at all, an empty queue's quantiles are exactly 0.
const BOUNDS_US: [u64; 15] = [
    0, 10, 100, 250, 500, 1000, 2500, 5000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000,
    1_000_000,
];
