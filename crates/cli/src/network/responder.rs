//! `falcon responder`

use std::num::NonZeroU16;
use std::path::{Path, PathBuf};

use anyhow::ensure;
use falcon_agent::sid_files::MAX_FILES;
use falcon_linux::Stop;
use falcon_proto::receiver::Config;
use falcon_wire::{Block, Dscp, Namespace};
use ipnet::Ipv6Net;

use super::values::{ProbeRate, Typed};
use crate::daemon::{self, list_or};

/// Each probe is checked against the prefixes one by one.
const MAX_PREFIXES: usize = 1024;
/// And each SID against these.
const MAX_BLOCKS: usize = 64;

#[derive(Debug, Default, clap::Args, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Arguments {
    /// The sources to answer
    #[arg(long, value_name = "PREFIX[,PREFIX]", value_delimiter = ',')]
    allow: Vec<Typed<Ipv6Net>>,

    /// The most answers a second, over all sources [default: 10000]
    #[arg(long, value_name = "PER_SECOND")]
    rate: Option<Typed<ProbeRate>>,

    /// The classes in which answers may travel; the first is used unless a source asks for another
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

    /// Read these settings from a TOML file; flags override it
    #[arg(long, value_name = "FILE")]
    #[serde(skip)]
    config: Option<PathBuf>,

    #[arg(skip)]
    #[serde(rename = "version")]
    _version: Option<u32>,
}

pub(super) fn run(flags: Arguments) -> anyhow::Result<()> {
    let file: Arguments = daemon::read_config(flags.config.as_deref())?;
    let allow = list_or(flags.allow, file.allow);
    ensure!(
        !allow.is_empty(),
        "the responder would answer nobody; name the sources' prefixes with --allow"
    );
    ensure!(
        allow.len() <= MAX_PREFIXES,
        "--allow takes at most {MAX_PREFIXES} prefixes; merge some"
    );

    let mut config = Config::new(allow.into_iter().map(|prefix| prefix.0).collect());
    config.rate = flags.rate.or(file.rate).map_or(config.rate, |Typed(ProbeRate(rate))| rate);
    config.port = flags.port.or(file.port).map_or(config.port, NonZeroU16::get);
    config.block = flags.block.or(file.block).map_or(config.block, |block| block.0);
    config.namespace =
        flags.namespace.or(file.namespace).map_or(config.namespace, |namespace| namespace.0);
    let mut classes = list_or(flags.return_dscp, file.return_dscp).into_iter().map(|class| class.0);
    config.return_class = classes.next().unwrap_or(config.return_class);
    config.other_return_classes = classes.collect();
    config.other_blocks =
        list_or(flags.other_blocks, file.other_blocks).into_iter().map(|block| block.0).collect();
    ensure!(
        config.other_blocks.len() <= MAX_BLOCKS,
        "--other-blocks takes at most {MAX_BLOCKS} prefixes; merge some"
    );
    for block in &config.other_blocks {
        ensure!(
            block.prefix_len() >= 16
                && !block.addr().is_multicast()
                && !block.trunc().addr().is_unspecified(),
            "{block} is not a SID block; give --other-blocks unicast prefixes of at least 16 bits"
        );
    }
    // A file's paths are relative to it.
    let home = flags.config.as_deref().and_then(Path::parent).unwrap_or(Path::new(""));
    let sids = list_or(flags.sids, file.sids.iter().map(|path| home.join(path)).collect());
    ensure!(sids.len() <= MAX_FILES, "--sids takes at most {MAX_FILES} files; merge some");

    daemon::start_log();
    Ok(falcon_agent::responder::run(config, sids, &Stop::on_signals()?, daemon::announce_ready)?)
}
