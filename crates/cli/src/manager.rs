//! `falcon manager`

mod metrics;
#[cfg_attr(not(feature = "linux"), path = "manager/unprivileged.rs")]
mod privileged;
mod status;

use std::num::{NonZeroU16, NonZeroU32};
use std::os::fd::AsFd;
use std::path::PathBuf;

use caps::Capability;
use falcon_cm::controller;
use falcon_cm::scheduler::{RoundRobin, StrictPriority};
use falcon_config::{Rate, Span};
use falcon_host::Address;
use falcon_host::daemon::{Daemon, Settings, Sharing};
use falcon_metrics::Exporter;
use falcon_runtime::Signals;
use falcon_wire::Namespace;

use crate::daemon::{self, BadSetting, Flags, Sources};
use crate::values::{Typed, spelling, within, wrong};

#[derive(Debug, clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub(crate) struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,

    #[command(flatten)]
    flags: Flags<Options>,
}

#[derive(Debug, Clone, Default, clap::Args, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Options {
    /// Where to listen: a path, or @ and an abstract name (by default `@falcon/manager`)
    #[arg(long, value_name = "SOCKET")]
    socket: Option<String>,

    /// The controller of streams that name none: aimd, bbr, cubic or falcon [default: cubic]
    #[arg(long, value_name = "NAME")]
    cc: Option<String>,

    /// What `falcon` is on a path without readings [default: cubic]
    #[arg(long)]
    fallback: Option<Fallback>,

    /// How a macroflow is divided among its streams [default: weighted]
    #[arg(long)]
    scheduler: Option<Scheduler>,

    /// The window of a new macroflow [default: 10]
    #[arg(long, value_name = "PACKETS")]
    initial_window: Option<u32>,

    /// The rate of this host's link. With it, a stream's first window goes ahead of older streams
    #[arg(long, value_name = "RATE")]
    uplink_rate: Option<Rate>,

    /// How long a grant lasts, unless the RTT is longer [default: 50ms]
    #[arg(long, value_name = "TIME")]
    grant_lifetime: Option<Span>,

    /// How long a macroflow outlives its last stream [default: 60s]
    #[arg(long, value_name = "TIME")]
    macroflow_lifetime: Option<Span>,

    /// The most streams that one client may have open [default: 4096]
    #[arg(long, value_name = "N")]
    max_streams: Option<u32>,

    /// The users whose streams may share macroflows with each other's [default: none]
    #[arg(long, value_name = "all|UID,UID")]
    share_users: Option<Typed<Sharing>>,

    /// Register the TCP congestion control `falcon`, and guide the sockets that choose it
    #[arg(long)]
    tcp: bool,

    /// Move `falcon` streams off full links, by giving them other flow labels
    #[arg(long)]
    choose_paths: bool,

    #[arg(skip)]
    paths: Vec<privileged::Paths>,

    /// The peers to probe: prefixes, `private` for fc00::/7 and RFC 1918, and `on-link` for those on this host's own
    /// links. Towards all others `falcon` is its fallback [default: private,on-link]
    #[arg(long, value_name = "PREFIX[,PREFIX]", value_delimiter = ',')]
    probe: Option<Vec<privileged::Peers>>,

    /// The domain's IOAM namespace [default: 0x7A1C]
    #[arg(long, value_name = "ID")]
    namespace: Option<Typed<Namespace>>,

    /// The responders' UDP port [default: 31260]
    #[arg(long)]
    port: Option<NonZeroU16>,

    /// The most probes a second. One user may have half of them [default: 10000]
    #[arg(long, value_name = "PER_SECOND")]
    probe_rate: Option<NonZeroU32>,

    /// Accept only readings that are sealed with one of the keys in this file
    #[arg(long, value_name = "FILE")]
    keys: Option<PathBuf>,

    /// This host's TAI clock agrees with the routers' and the receivers'
    #[arg(long)]
    synchronized_clocks: bool,

    /// Serve /metrics for Prometheus, at a port or an address [default: 127.0.0.1:31264]
    #[arg(long, value_name = "ADDR", num_args = 0..=1, default_missing_value = "true")]
    metrics: Option<daemon::metrics::Listen>,

    /// Read these settings from a TOML file; flags override it. SIGHUP renews the keys, the peers to probe and the probe rate
    #[arg(long, value_name = "FILE")]
    #[serde(skip)]
    config: Option<PathBuf>,

    #[arg(skip)]
    #[serde(rename = "version")]
    _version: Option<u32>,
}

#[derive(Debug, Clone, clap::Subcommand)]
enum Command {
    /// List the running manager's macroflows and streams, and what limits each
    Status(status::Arguments),
}

#[derive(Debug, Clone, Copy, clap::ValueEnum, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Scheduler {
    RoundRobin,
    Weighted,
    Priority,
}

#[derive(Debug, Clone, Copy, clap::ValueEnum, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Fallback {
    Cubic,
    Bbr,
}

spelling!(Sharing, |text| {
    let users: Result<_, _> = text.split(',').map(|user| user.trim().parse()).collect();
    match (text, users) {
        ("all", _) => Ok(Sharing::Everybody),
        ("none", _) => Ok(Sharing::Nobody),
        (_, Ok(users)) => Ok(Sharing::Among(users)),
        _ => Err(wrong(text, "a set of users", "`all`, `none`, or user ids such as 1000,1001")),
    }
});

impl Options {
    fn fallback(&self) -> controller::Fallback {
        match self.fallback {
            Some(Fallback::Bbr) => controller::Fallback::Bbr,
            Some(Fallback::Cubic) | None => controller::Fallback::Cubic,
        }
    }

    /// Whether it says where or how to probe, which a manager that cannot probe must refuse.
    fn directs_probes(&self) -> bool {
        self.probe.is_some() || self.namespace.is_some() || self.port.is_some()
    }
}

pub(crate) fn run(Arguments { command, flags }: Arguments) -> anyhow::Result<()> {
    if let Some(Command::Status(arguments)) = &command {
        return status::run(arguments);
    }
    flags.configure(|options, sources| serve(options, sources, &flags)).map(drop)
}

fn serve(options: Options, sources: &mut Sources, flags: &Flags<Options>) -> anyhow::Result<()> {
    // Relabelling attaches to a route's interface when a socket first needs that.
    let relabels = options.tcp && options.choose_paths;
    let needed = [Capability::CAP_NET_RAW, Capability::CAP_NET_ADMIN];
    let listen = options.metrics.and_then(|it| it.at(METRICS_PORT));
    let exporter = Exporter::open("manager", listen).map_err(BadSetting::of("metrics"))?;
    let services = privileged::open(&options, sources, flags)?;
    let mut settings = settings(options)?;
    settings.manager.has_prober = services.is_ok();
    // Only the probes have settings to reload, and they have a handler of their own.
    let signals = Signals::new(|| Ok(()))?;
    let address = settings.address.clone();
    let manager = Daemon::bind(settings)?;
    daemon::start_log();
    tracing::info!("listening on {address}");
    if let Err(reason) = &services {
        tracing::warn!("no probes are sent, so the `falcon` controller is its fallback: {reason}");
    }
    exporter.iter().for_each(Exporter::announce);
    let mut extension = metrics::Exported { services: services.ok(), exporter };
    daemon::announce_ready(&needed[..1 + usize::from(relabels)], &sources.files);
    Ok(manager.run_with(signals.stop.as_fd(), &mut extension)?)
}

/// What a flag names, else the environment, else the default.
pub(crate) fn address(named: Option<&str>) -> Address {
    named.map(Address::from).or_else(Address::from_env).unwrap_or_default()
}

fn settings(options: Options) -> anyhow::Result<Settings> {
    let mut settings = Settings::default();
    settings.manager = settings.manager.with_fallback(options.fallback());
    settings.address = address(options.socket.as_deref());
    let max_streams = options.max_streams.unwrap_or(settings.max_streams);
    settings.max_streams = within("max_streams", max_streams, 1..=MAX_STREAMS)?;
    settings.sharing = options.share_users.map(|sharing| sharing.0).unwrap_or_default();

    let mut manager = match options.scheduler {
        Some(Scheduler::RoundRobin) => settings.manager.with_scheduler(RoundRobin::default),
        Some(Scheduler::Priority) => settings.manager.with_scheduler(StrictPriority::default),
        Some(Scheduler::Weighted) | None => settings.manager,
    };
    // After each setting, so that an error can name its flag.
    let check = |key: &'static str, manager: &falcon_cm::Config| {
        let named = |error| BadSetting::of_flag(key, format!(": {error}"));
        falcon_cm::Manager::new(manager.clone()).map(drop).map_err(named)
    };
    manager.controller = options.cc.unwrap_or(manager.controller);
    check("cc", &manager)?;
    manager.initial_window = options.initial_window.unwrap_or(manager.initial_window);
    check("initial_window", &manager)?;
    manager.uplink_rate = options.uplink_rate.map(|rate| rate.0);
    check("uplink_rate", &manager)?;
    manager.grant_lifetime = options.grant_lifetime.map_or(manager.grant_lifetime, |span| span.0);
    check("grant_lifetime", &manager)?;
    manager.macroflow_lifetime =
        options.macroflow_lifetime.map_or(manager.macroflow_lifetime, |span| span.0);
    settings.manager = manager;
    Ok(settings)
}

const METRICS_PORT: u16 = 31264;
/// All that one manager holds.
const MAX_STREAMS: u32 = 1 << 20;
