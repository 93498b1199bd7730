//! `falcon node`

use std::path::PathBuf;

use anyhow::{Context, ensure};
use falcon_linux::Stop;
use falcon_linux::dataplane::MAX_INTERFACES;
use falcon_linux::netlink::Handle;
use falcon_linux::queues::Settings;
use falcon_proto::Transit;
use falcon_proto::meter::Threshold;
use falcon_wire::{Block, Dscp, Namespace, NodeId};

use super::values::{Capacity, QueueName, Typed};
use crate::daemon::{self, list_or};

#[derive(Debug, Default, clap::Args, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Arguments {
    /// This router's id, 1 to 65535, unique in the domain
    #[arg(long, value_name = "N")]
    id: Option<Typed<NodeId>>,

    /// The interfaces inside the domain
    #[arg(long, value_name = "IF[,IF]", value_delimiter = ',')]
    interface: Vec<String>,

    /// The qdisc that a DSCP uses, on one interface or on all [default: that of unclassified traffic]
    #[arg(long, value_name = "[IF:]DSCP=QDISC_HANDLE")]
    queue: Vec<Typed<QueueName>>,

    /// An interface's true rate, where its driver claims another
    #[arg(long, value_name = "IF=RATE")]
    capacity: Vec<Typed<Capacity>>,

    /// The delay or depth beyond which a queue is reported as congested [default: 1ms]
    #[arg(long, value_name = "TIME|SIZE")]
    congested_above: Option<Typed<Threshold>>,

    /// The domain's SID block [default: 5f00::/32]
    #[arg(long, value_name = "PREFIX")]
    block: Option<Typed<Block>>,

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
    let Typed(id) = flags
        .id
        .or(file.id)
        .context("the node has no id; give it one that is unique in the domain with --id")?;
    let mut transit = Transit::new(id);
    transit.block = flags.block.or(file.block).map_or(transit.block, |block| block.0);
    transit.namespace =
        flags.namespace.or(file.namespace).map_or(transit.namespace, |namespace| namespace.0);
    let interfaces = interfaces(
        list_or(flags.interface, file.interface),
        &list_or(flags.queue, file.queue),
        &list_or(flags.capacity, file.capacity),
        flags
            .congested_above
            .or(file.congested_above)
            .map(|threshold| threshold.0)
            .unwrap_or_default(),
    )?;
    daemon::start_log();
    Ok(falcon_agent::node::run(transit, interfaces, &Stop::on_signals()?, daemon::announce_ready)?)
}

/// The queues that the flags name for `interface`. One named for it overrides one named for all.
fn queues_of(interface: &str, queues: &[Typed<QueueName>]) -> Vec<(Dscp, Handle)> {
    let named_for =
        |scope| queues.iter().filter(move |Typed(queue)| queue.interface.as_deref() == scope);
    named_for(None)
        .chain(named_for(Some(interface)))
        .map(|Typed(queue)| (queue.dscp, queue.handle))
        .collect()
}

fn interfaces(
    names: Vec<String>,
    queues: &[Typed<QueueName>],
    capacities: &[Typed<Capacity>],
    threshold: Threshold,
) -> anyhow::Result<Vec<(String, Settings)>> {
    ensure!(
        !names.is_empty(),
        "the node has no interface; name those inside the domain with --interface"
    );
    ensure!(
        names.len() <= MAX_INTERFACES,
        "a node serves at most {MAX_INTERFACES} interfaces; name fewer"
    );
    let mentioned =
        (queues.iter().filter_map(|Typed(queue)| Some(("--queue", queue.interface.as_ref()?))))
            .chain(capacities.iter().map(|Typed(capacity)| ("--capacity", &capacity.interface)));
    for (flag, name) in mentioned {
        ensure!(
            names.contains(name),
            "{flag} names `{}`, which the node does not serve; add it to --interface",
            name.escape_debug()
        );
    }
    let settings = |name: &str| Settings {
        queues: queues_of(name, queues),
        capacity: capacities
            .iter()
            .rfind(|Typed(capacity)| capacity.interface == name)
            .map(|Typed(capacity)| capacity.rate.0),
        threshold,
    };
    Ok(names.iter().map(|name| (name.clone(), settings(name))).collect())
}
