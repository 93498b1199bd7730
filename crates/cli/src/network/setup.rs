//! `falcon setup` and `falcon remove`

mod files;
mod remove;
mod services;

pub(super) use remove::run as remove;

use std::fmt::{Display, Write as _};
use std::io::{self, Write};

use anyhow::ensure;
use falcon_agent::setup::{self, Sides};
use falcon_proto::address::canonical_prefix;
use ipnet::Ipv6Net;

use super::values::Typed;

#[derive(Debug, clap::Args)]
pub(crate) struct Arguments {
    /// Write the settings, and start the service now and at every boot
    #[arg(long)]
    apply: bool,

    /// What this machine is [default: a router if it forwards and has an interface inside, else a host]
    #[arg(long)]
    role: Option<Role>,

    /// A router's interfaces inside the domain [default: those with an address, but the boundary]
    #[arg(long, value_name = "IF[,IF]", value_delimiter = ',')]
    interface: Vec<String>,

    /// Those that lead out of it [default: those with a default route or a public IPv4 address, unless they are inside]
    #[arg(long, value_name = "IF[,IF]", value_delimiter = ',')]
    boundary: Vec<String>,

    /// The sources that a router tells who fills its queues [default: none]
    #[arg(long, value_name = "PREFIX[,PREFIX]", value_delimiter = ',')]
    talkers: Vec<Typed<Ipv6Net>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Role {
    /// It runs `falcon manager`, and its TCP is `falcon`
    Host,
    /// It runs `falcon node`
    Router,
}

struct Proposal {
    daemon: &'static str,
    settings: String,
    /// What to add to the daemon's unit.
    drop_in: Option<String>,
}

pub(super) fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let Arguments { role, interface, boundary, talkers, .. } = arguments;
    let has_router_flags = !(interface.is_empty() && boundary.is_empty() && talkers.is_empty());
    ensure!(
        !has_router_flags || *role != Some(Role::Host),
        "--interface, --boundary and --talkers are a router's; leave them out, or leave out --role"
    );
    let sides = Sides::find(interface, boundary)?;
    let seems_a_router =
        has_router_flags || setup::forwards() && sides.inside.iter().any(|it| !is_local(it));
    let proposal = match role {
        Some(Role::Router) => for_router(&sides, arguments)?,
        None if seems_a_router => for_router(&sides, arguments)?,
        _ => for_host()?,
    };

    let Proposal { daemon, settings, drop_in } = &proposal;
    let mut out = io::stdout();
    write!(out, "{}:\n{}", files::settings_of(daemon).display(), indented(settings))?;
    if let Some(drop_in) = drop_in {
        write!(out, "{}:\n{}", files::DROP_IN, indented(drop_in))?;
    }
    if !arguments.apply {
        let next = format!("With --apply, this is written and falcon-{daemon} is started.");
        return Ok(writeln!(out, "Nothing has changed. {next} `falcon remove` undoes that.")?);
    }
    services::require_own_machine()?;
    files::add_settings(daemon, settings)?;
    if !services::has_systemd() {
        let file = files::settings_of(daemon);
        let sysctl = drop_in
            .as_ref()
            .map_or(String::new(), |_| format!(", and then `{}`", services::set_default("falcon")));
        let start = format!("`falcon {daemon} --config {}`{sysctl}", file.display());
        return Ok(writeln!(
            out,
            "The settings are written. There is no systemd, so run {start}."
        )?);
    }
    drop_in.as_deref().map_or(Ok(()), files::add_drop_in)?;
    services::start(daemon)?;
    Ok(writeln!(out, "falcon-{daemon} runs, and starts at boot. `falcon remove` undoes this.")?)
}

/// A machine forwards for its own containers and guests, and is still a host.
fn is_local(interface: &str) -> bool {
    ["docker", "br-", "podman", "cni", "virbr", "lxcbr", "lxdbr", "incusbr"]
        .iter()
        .any(|start| interface.starts_with(start) && !["br-lan", "br-wan"].contains(&interface))
}

fn for_router(sides: &Sides, arguments: &Arguments) -> anyhow::Result<Proposal> {
    ensure!(
        !sides.inside.is_empty(),
        "all interfaces with an address lead outside; on a router, name those inside with --interface, and on a host, leave out --talkers and --boundary"
    );
    ensure!(
        !sides.boundary.is_empty() || !arguments.interface.is_empty(),
        "no default route shows where the outside is; name the uplink with --boundary, or all interfaces that probes may pass with --interface"
    );
    let mut settings = String::new();
    let mut add = |why: &str, key: &str, values: toml::Value| {
        if values.as_array().is_some_and(|all| !all.is_empty()) {
            let _ = writeln!(settings, "# {why}\n{key} = {values}");
        }
    };
    add("Probes pass these interfaces, and no others.", "interface", list(&sides.inside));
    add(
        "These lead outside. No packet of Falcon's crosses them.",
        "boundary",
        list(&sides.boundary),
    );
    add("These sources are answered where nobody else would.", "answer", list(&sides.prefixes));
    let told = arguments.talkers.iter().map(|it| canonical_prefix(it.0));
    add("These are told who fills a queue.", "talkers", list(told));
    Ok(Proposal { daemon: "node", settings, drop_in: None })
}

fn for_host() -> anyhow::Result<Proposal> {
    let outside = setup::answered_outside()?;
    let mut settings = "# TCP can choose `falcon`.\ntcp = true\n".to_owned();
    if outside.is_empty() {
        settings += "# No router answers for the outside, so only private and on-link peers are probed.\n\
                     # Set your router up first, and then this host again.\n";
    } else {
        let peers = ["private", "on-link"].map(String::from).into_iter();
        let peers = list(peers.chain(outside.iter().map(ToString::to_string)));
        let _ = writeln!(
            settings,
            "# A router answers for the outside, and keeps the probes in.\nprobe = {peers}"
        );
    }
    let before = services::default_control().filter(|it| it != "falcon");
    let [start, stop] = ["falcon", before.as_deref().unwrap_or("cubic")].map(services::set_default);
    let drop_in = format!(
        "# While the manager runs, `falcon` is the default of new TCP sockets.\n\
         [Service]\nExecStartPost=+/sbin/{start}\nExecStopPost=+/sbin/{stop}\n"
    );
    Ok(Proposal { daemon: "manager", settings, drop_in: Some(drop_in) })
}

fn list(values: impl IntoIterator<Item: Display>) -> toml::Value {
    values.into_iter().map(|value| value.to_string()).collect::<Vec<_>>().into()
}

fn indented(text: &str) -> String {
    text.lines().map(|line| format!("    {line}\n")).collect::<String>() + "\n"
}
