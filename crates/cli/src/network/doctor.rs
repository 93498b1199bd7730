//! `falcon doctor`

mod report;
mod running;
mod settings;

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::{env, process};

use anyhow::bail;
use falcon_agent::doctor::{self, Peer, Plan, Role, Status, quoted};
use falcon_config::Names;
use falcon_linux::netlink::Netlink;
use falcon_wire::{Block, Dscp, NodeId};

use self::settings::Settings;
use super::trace::destination;
use super::values::{Typed, classes_or};
use crate::daemon::Flags;
use crate::values::spelling;

#[derive(Debug, clap::Args)]
#[command(after_help = "Nothing is changed. The exit status is 0 if nothing was found, 3 after \
warnings only, and 4 after any error.")]
pub(crate) struct Arguments {
    /// What this machine is meant to be [default: a node if it has a node's settings, else a router
    /// if it forwards, else a host]
    #[arg(long)]
    role: Option<RoleName>,

    /// The domain's nodes, whose locators should have routes. With an ADDRESS of the node, the fix
    /// has the next hop. Those of --names count too
    #[arg(long, value_name = "ID[=ADDRESS]", value_delimiter = ',')]
    nodes: Vec<Typed<Peer>>,

    /// The domain's names of nodes [default: $FALCON_NAMES, else /etc/falcon/names.toml]
    #[arg(long, value_name = "FILE")]
    names: Option<PathBuf>,

    /// Print one line of JSON
    #[arg(long)]
    json: bool,

    #[command(
        flatten,
        next_help_heading = "The node's settings [default: those of the running \
node, else /etc/falcon/node.toml]"
    )]
    settings: Flags<Settings>,
}

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
enum RoleName {
    /// It sends or answers probes
    Host,
    /// It forwards them, without `falcon node`
    Router,
    /// It runs `falcon node`
    Node,
}

spelling!(Peer, |text| {
    let (id, host) = text.split_once('=').map_or((text, None), |(id, host)| (id, Some(host)));
    let Typed(id) = id.parse()?;
    let address = host
        .map(|host| {
            destination::resolve(
                host.trim(),
                0,
                destination::Family { is_ipv4: false, is_ipv6: true },
            )
        })
        .transpose();
    let address = address.map_err(|error| error.to_string())?.map(|address| *address.ip());
    Ok(Peer { id, name: None, address })
});

pub(super) fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let (plan, source) = plan(arguments)?;
    let checks = doctor::examine(&plan)?;
    let worst = checks.iter().map(|check| check.status).max().filter(|&it| it > Status::Skipped);
    let text = if arguments.json {
        let status = worst.unwrap_or(Status::Ok);
        let role = plan.role;
        let line = serde_json::json!({
            "version": 1, "status": status, "role": role, "settings": source, "checks": checks
        });
        format!("{line}\n")
    } else {
        report::text(&plan, source.as_deref(), &checks)
    };
    // A closed pipe does not change the exit status.
    match (io::stdout().write_all(text.as_bytes()), worst) {
        (Err(error), _) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        (_, Some(worst)) => process::exit(if worst == Status::Error { 4 } else { 3 }),
        (_, None) => Ok(()),
    }
}

/// Gives the plan, and where its settings are from.
fn plan(arguments: &Arguments) -> anyhow::Result<(Plan, Option<String>)> {
    let given = Settings::read(&arguments.settings, Path::new(""))?;
    let running = running::find();
    check_interfaces(&given)?;
    let is_running = !matches!(running, Ok(None));
    let (found, source) = match given.config.clone() {
        Some(file) => (given, Some(file.display().to_string())),
        None => match running? {
            Some((process, settings)) => (settings, Some(format!("process {process}"))),
            None => installed()?,
        },
    };
    let settings = arguments.settings.over(found)?;
    let role = match arguments.role {
        Some(RoleName::Host) => Role::Host,
        Some(RoleName::Router) => Role::Router,
        Some(RoleName::Node) => Role::Node,
        None if settings.is_of_a_node() => Role::Node,
        None if falcon_agent::setup::forwards() => Role::Router,
        None => Role::Host,
    };
    let plan = Plan {
        role,
        is_running,
        id: settings.id.map(|id| id.0),
        return_classes: classes_or(&settings.return_dscp, Dscp::PRIORITY),
        allotment: settings.police.map(|limit| limit.0).unwrap_or_default(),
        block: settings.block.map_or(Block::DEFAULT, |block| block.0),
        peers: peers(arguments)?,
        invocation: invocation(),
        domain_flags: settings.domain_flags(),
        inside: settings.interface,
        boundary: settings.boundary,
    };
    Ok((plan, source))
}

/// The package's file has no settings until somebody makes the machine a node.
fn installed() -> anyhow::Result<(Settings, Option<String>)> {
    if !Path::new(INSTALLED).exists() {
        return Ok(Default::default());
    }
    let settings = Settings::of_file(Path::new(INSTALLED))?;
    let source = settings.is_of_a_node().then(|| INSTALLED.to_owned());
    Ok((settings, source))
}

/// A node would not start with a name that is wrong.
fn check_interfaces(given: &Settings) -> anyhow::Result<()> {
    let links = Netlink::open()?.links()?;
    let known = || links.iter().map(|link| link.name.as_str());
    let mut named = given.interface.iter().chain(&given.boundary);
    let Some(wrong) = named.find(|name| known().all(|it| it != *name)) else { return Ok(()) };
    let likely = falcon_config::closest(wrong, known()).map(str::escape_debug);
    let fix = likely.map_or("`ip link` lists them".to_owned(), |it| format!("is it {it}?"));
    bail!("there is no interface `{}`; {fix}", wrong.escape_debug())
}

fn peers(arguments: &Arguments) -> anyhow::Result<Vec<Peer>> {
    let names = Names::find(arguments.names.as_deref())?;
    let named = (1..=u16::MAX).filter(|&id| names.node(id).is_some());
    let addresses: BTreeMap<_, _> = (named.map(|id| (id, None)))
        .chain(arguments.nodes.iter().map(|Typed(peer)| (peer.id.0, peer.address)))
        .collect();
    let peer =
        |(id, address)| Peer { id: NodeId(id), name: names.node(id).map(str::to_owned), address };
    Ok(addresses.into_iter().map(peer).collect())
}

/// A program that was found by its name keeps that; any other gets its whole path.
fn invocation() -> [String; 2] {
    let mut words = env::args_os().map(|word| word.to_string_lossy().into_owned());
    let typed = words.next().unwrap_or_default();
    let path = env::current_exe().ok().filter(|_| typed.contains('/'));
    let program = path.map_or(typed, |path| path.to_string_lossy().into_owned());
    [quoted(&program), words.map(|word| quoted(&word)).collect::<Vec<_>>().join(" ")]
}

const INSTALLED: &str = "/etc/falcon/node.toml";
