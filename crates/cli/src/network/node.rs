//! `falcon node`

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::ensure;
use caps::Capability;
use falcon_agent::node::{self, Config};
use falcon_linux::dataplane::{Allotment, MAX_GRANTS, MAX_INTERFACES, MAX_UNTRUSTED, Policy};
use falcon_linux::queues::Settings;
use falcon_proto::Transit;
use falcon_proto::meter::Threshold;
use falcon_proto::transit::Trust;
use falcon_wire::message::MAX_TEXT_LEN;
use falcon_wire::{Block, Dscp, Namespace, NodeId};
use ipnet::Ipv6Net;

use super::values::{Capacity, QueueName, Typed, list_or, other_blocks};
use crate::daemon::{self, Flags, Sources, ensure_setting};
use crate::values::{at_most, untyped};

const METRICS_PORT: u16 = 31262;

#[derive(Debug, Clone, Default, clap::Args, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Arguments {
    /// This router's id, 1 to 65535, unique in the domain [default: one that is derived from this machine]
    #[arg(long, value_name = "N")]
    id: Option<Typed<NodeId>>,

    /// What traces call this router [default: its host name]
    #[arg(long)]
    name: Option<String>,

    /// The interfaces inside the domain. Falcon's own packets pass no others
    #[arg(long, value_name = "IF[,IF]", value_delimiter = ',')]
    interface: Vec<String>,

    /// The interfaces that lead out of it. Their filter stays when the daemon ends
    #[arg(long, value_name = "IF[,IF]", value_delimiter = ',')]
    boundary: Vec<String>,

    /// Answer the probes of these sources where they would leave the domain, or their host is silent
    #[arg(long, value_name = "PREFIX[,PREFIX]", value_delimiter = ',')]
    answer: Vec<Typed<Ipv6Net>>,

    /// Tell these sources which addresses and ports fill a queue
    #[arg(long, value_name = "PREFIX[,PREFIX]", value_delimiter = ',')]
    talkers: Vec<Typed<Ipv6Net>>,

    /// Put the filter on --boundary, and exit
    #[arg(long, conflicts_with = "detach")]
    #[serde(skip)]
    attach: bool,

    /// Take the filter off --boundary, or off every interface, and exit
    #[arg(long)]
    #[serde(skip)]
    detach: bool,

    /// Start even if some of the interfaces do not exist yet, as before the network is up
    #[arg(long, conflicts_with_all = ["attach", "detach"])]
    #[serde(skip)]
    await_interfaces: bool,

    /// The qdisc that a DSCP uses, on one interface or on all [default: the one that its packets are seen to join]
    #[arg(long, value_name = "[IF:]DSCP=QDISC_HANDLE")]
    queue: Vec<Typed<QueueName>>,

    /// An interface's true rate, for the time before a queue has shown it
    #[arg(long, value_name = "IF=RATE")]
    capacity: Vec<Typed<Capacity>>,

    /// The delay or depth beyond which a queue is reported as congested [default: 1ms]
    #[arg(long, value_name = "TIME|SIZE")]
    congested_above: Option<Typed<Threshold>>,

    /// The classes that have priority for the sake of replies [default: 48]
    #[arg(long, value_name = "D[,D]", value_delimiter = ',')]
    return_dscp: Vec<Typed<Dscp>>,

    /// How much of each link replies, and probes in those classes, may take [default: 5%, but on
    /// a slow link 10Mbit or half]
    #[arg(long, value_name = "RATE|PERCENT")]
    police: Option<Typed<Allotment>>,

    /// The hosts that get only aggregates
    #[arg(long, value_name = "PREFIX[,PREFIX]", value_delimiter = ',')]
    untrusted: Vec<Typed<Ipv6Net>>,

    /// The hosts that get only aggregates, and no node ids
    #[arg(long, value_name = "PREFIX[,PREFIX]", value_delimiter = ',')]
    anonymous: Vec<Typed<Ipv6Net>>,

    /// The domain's keys, with which readings are sealed
    #[arg(long, value_name = "FILE")]
    keys: Option<PathBuf>,

    /// Further blocks of the domain's SIDs, which the boundary closes too
    #[arg(long, value_name = "PREFIX[,PREFIX]", value_delimiter = ',')]
    other_blocks: Vec<Typed<Ipv6Net>>,

    /// The domain's SID block [default: 5f00::/32]
    #[arg(long, value_name = "PREFIX")]
    block: Option<Typed<Block>>,

    /// The domain's IOAM namespace [default: 0x7A1C]
    #[arg(long, value_name = "ID")]
    namespace: Option<Typed<Namespace>>,

    /// Serve /metrics for Prometheus, at a port or an address [default: 127.0.0.1:31262]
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
    let given = flags.over(Arguments::default())?;
    if given.attach || given.detach {
        return flags.configure(if given.attach { attach } else { detach }).map(drop);
    }
    daemon::run(flags, config, Capability::CAP_NET_ADMIN, node::run)
}

fn attach(args: Arguments, sources: &mut Sources) -> anyhow::Result<()> {
    let config = config(args, sources)?;
    ensure_setting!(
        "boundary",
        !config.boundary.is_empty(),
        "--attach needs an interface; name it with --boundary"
    );
    let names = config.boundary.join(", ");
    node::attach(config)?;
    Ok(writeln!(io::stdout(), "The boundary filter is on {}.", names.escape_debug())?)
}

fn detach(args: Arguments, _: &mut Sources) -> anyhow::Result<()> {
    ensure_setting!(
        "boundary",
        !args.boundary.is_empty() || (args.interface.is_empty() && args.config.is_none()),
        "these settings name no boundary; give --boundary, or --detach alone to open every interface"
    );
    let opened = node::detach(&args.boundary)?;
    let mut out = io::stdout();
    if opened.is_empty() {
        return Ok(writeln!(out, "No boundary filter is attached.")?);
    }
    Ok(writeln!(out, "The boundary filter is off {}.", opened.join(", ").escape_debug())?)
}

fn config(args: Arguments, sources: &mut Sources) -> anyhow::Result<Config> {
    let mut transit = Transit::new(args.id.map_or(NodeId(1), |id| id.0));
    transit.block = args.block.map_or(transit.block, |block| block.0);
    transit.namespace = args.namespace.map_or(transit.namespace, |namespace| namespace.0);
    let Arguments { interface: inside, boundary, .. } = &args;
    ensure_setting!(
        "interface",
        !inside.is_empty() || !boundary.is_empty(),
        "the node has no interface; name those inside the domain with --interface"
    );
    ensure!(
        inside.len().max(boundary.len()) <= MAX_INTERFACES,
        "a node serves at most {MAX_INTERFACES} interfaces, and guards as many; name fewer"
    );
    let interfaces = interfaces(&args)?;

    let aggregate = args.untrusted.iter().map(|it| (it.0, Trust::Aggregate));
    let anonymous = args.anonymous.iter().map(|it| (it.0, Trust::Anonymous));
    let untrusted: Vec<_> = aggregate.chain(anonymous).collect();
    ensure_setting!(
        "untrusted",
        untrusted.len() <= MAX_UNTRUSTED,
        "--untrusted and --anonymous take at most {MAX_UNTRUSTED} prefixes together; merge some"
    );
    for (key, prefixes) in [("answer", &args.answer), ("talkers", &args.talkers)] {
        at_most(key, prefixes.len(), MAX_GRANTS, "prefixes")?;
        ensure_setting!(
            key,
            prefixes.is_empty() || !inside.is_empty(),
            "--{key} has no effect unless probes come in; name their interfaces with --interface"
        );
    }
    ensure_setting!(
        "name",
        args.name.as_ref().is_none_or(|name| (1..=MAX_TEXT_LEN).contains(&name.len())),
        "--name takes 1 to {MAX_TEXT_LEN} bytes"
    );
    let policy = Policy {
        answered: untyped(&args.answer),
        told_of_talkers: untyped(&args.talkers),
        return_classes: list_or(untyped(&args.return_dscp), Policy::default().return_classes),
        allotment: args.police.map(|limit| limit.0).unwrap_or_default(),
        untrusted,
        keys: sources.keys(args.keys.as_deref())?,
    };
    let other_blocks = other_blocks(&args.other_blocks)?;
    let metrics = args.metrics.and_then(|it| it.at(METRICS_PORT));
    let Arguments { id, name, boundary, await_interfaces: awaits_interfaces, .. } = args;
    let derives_id = id.is_none();
    Ok(Config {
        transit,
        derives_id,
        name,
        interfaces,
        boundary,
        other_blocks,
        awaits_interfaces,
        policy,
        metrics,
    })
}

fn interfaces(args: &Arguments) -> anyhow::Result<Vec<(String, Settings)>> {
    let queues = untyped(&args.queue);
    let capacities = untyped(&args.capacity);
    let in_queues = queues.iter().flat_map(|it| &it.interface).map(|name| ("queue", name));
    for (key, name) in in_queues.chain(capacities.iter().map(|it| ("capacity", &it.interface))) {
        ensure_setting!(
            key,
            args.interface.contains(name),
            "--{key} names `{}`, which the node does not serve; add it to --interface",
            name.escape_debug()
        );
    }
    let named_for = |scope| queues.iter().filter(move |queue| queue.interface.as_ref() == scope);
    let settings = |name| Settings {
        // A queue that is named for the interface overrides one that is named for all.
        queues: named_for(None)
            .chain(named_for(Some(name)))
            .map(|it| (it.dscp, it.handle))
            .collect(),
        capacity: capacities.iter().rfind(|it| it.interface == *name).map(|it| it.rate.0),
        threshold: args.congested_above.map(|threshold| threshold.0).unwrap_or_default(),
    };
    Ok(args.interface.iter().map(|name| (name.clone(), settings(name))).collect())
}
