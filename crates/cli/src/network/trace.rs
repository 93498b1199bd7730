//! `falcon trace`

pub(super) mod destination;
mod recorder;
mod segments;
mod watch;

use std::net::{Ipv4Addr, SocketAddrV6};
use std::num::{NonZeroU16, NonZeroU64};
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::ensure;
use falcon_agent::trace::{self, Tracer};
use falcon_config::{Rate, Span};
use falcon_linux::Stop;
use falcon_proto::trace::Route;
use falcon_view::sample::{self, Run, Target};
use falcon_wire::{Block, Dscp, Namespace};

use super::values::{QueueName, Typed, seconds};
use crate::values::within;
use crate::view;

#[derive(Debug, clap::Args)]
pub(crate) struct Arguments {
    /// Addresses or host names. The whole path is read if `falcon responder` runs there
    #[arg(value_name = "DEST", required = true)]
    destinations: Vec<String>,

    /// Stop after this many probes to each [default: at Ctrl-C, or 100 with --report]
    #[arg(long, short, value_name = "N")]
    count: Option<NonZeroU64>,

    /// The time between probes, 100us to 1h [default: 10ms, and longer while the responder is at
    /// its limit or with more than four destinations and classes]
    #[arg(long, short, value_name = "TIME")]
    interval: Option<Span>,

    /// The classes whose queues are read [default: that of the followed flow, else 0]
    #[arg(long, value_name = "D[,D]", value_delimiter = ',')]
    dscp: Vec<Typed<Dscp>>,

    /// Read the path from DEST to this host too, and show both
    #[arg(long, conflicts_with_all = ["follow", "all_paths", "synchronized_clocks", "segments", "reverse_path"])]
    reverse: bool,

    /// Ask congested nodes who fills their queues, as the live view does by itself
    #[arg(long, conflicts_with = "aggregate")]
    talkers: bool,

    #[command(flatten)]
    family: destination::Family,

    /// Take the path of a flow to DEST that this machine sends or forwards
    #[arg(long, value_name = "udp|tcp:SPORT:DPORT")]
    follow: Option<Typed<Route>>,

    /// Vary the probes so that they find every ECMP path, and list those
    #[arg(long, conflicts_with_all = ["follow", "aggregate"])]
    all_paths: bool,

    /// Have the routers add their readings up, so that a reply's size does not grow with the path
    #[arg(long)]
    aggregate: bool,

    /// Print one line of JSON for each probe, as it returns or times out
    #[arg(long, conflicts_with_all = ["report", "plain"])]
    json: bool,

    /// Also write every probe to this new file, for `falcon replay` and `falcon report`
    #[arg(long, value_name = "FILE")]
    record: Option<PathBuf>,

    #[command(flatten)]
    view: view::Arguments,

    /// How long a reply is awaited, 1ms to 1min
    #[arg(long, default_value = "2s", value_name = "TIME")]
    timeout: Span,

    /// The class in which probes travel out
    #[arg(long, default_value = "48", value_name = "D")]
    probe_dscp: Typed<Dscp>,

    /// The class in which replies should travel back
    #[arg(long, default_value = "48", value_name = "D")]
    return_dscp: Typed<Dscp>,

    /// The qdisc that a DSCP uses on this host's own uplink, where its filters leave that open
    #[arg(long, value_name = "DSCP=QDISC_HANDLE")]
    queue: Vec<Typed<QueueName>>,

    /// The true rate of this host's own uplink, where its driver claims another
    #[arg(long, value_name = "RATE")]
    capacity: Option<Rate>,

    /// Report each reading's age and the one-way baseline; the TAI clocks of the routers and of DEST must
    /// agree with this host's
    #[arg(long)]
    synchronized_clocks: bool,

    /// Measure the RTT between this host and each node, for --json; any clocks will do
    #[arg(long, requires = "json", conflicts_with_all = ["aggregate", "all_paths"])]
    loops: bool,

    /// Accept only replies that are sealed with one of the keys in this file
    #[arg(long, value_name = "FILE")]
    keys: Option<PathBuf>,

    /// The responder's UDP port
    #[arg(long, default_value_t = DEFAULT_PORT)]
    port: NonZeroU16,

    /// The domain's SID block, for --reverse [default: 5f00::/32]
    #[arg(long, value_name = "PREFIX", requires = "reverse")]
    block: Option<Typed<Block>>,

    /// The domain's IOAM namespace
    #[arg(long, default_value = "0x7A1C", value_name = "ID")]
    namespace: Typed<Namespace>,

    #[command(flatten)]
    segments: segments::Arguments,
}

pub(super) fn run(arguments: &Arguments) -> anyhow::Result<()> {
    arguments.check()?;
    let (targets, configs): (Vec<_>, Vec<_>) = arguments.targets()?.into_iter().unzip();
    let shows_names = !arguments.json || arguments.record.is_some();
    let names = arguments.view.names(shows_names)?;
    let stop = Stop::on_signals()?;
    let tracers = configs.into_iter().map(Tracer::open).collect::<Result<_, _>>()?;
    let run = Run {
        started_unix_ms: UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as u64),
        interval_ns: sample::nanoseconds(arguments.interval().0),
        timeout_ns: sample::nanoseconds(arguments.timeout.0),
        utc_offset_s: falcon_linux::utc_offset(),
        asks_for_talkers: arguments.talkers,
        all_paths: arguments.all_paths,
        synchronized_clocks: arguments.synchronized_clocks,
        targets,
    };
    watch::run(arguments, (run, tracers), &names, &stop)
}

impl Arguments {
    /// Every tracer sees the replies to all the others, so many of them go more slowly.
    fn interval(&self) -> Span {
        let default = Duration::from_millis(10 * self.target_count().div_ceil(4) as u64);
        self.interval.unwrap_or(Span(default))
    }

    fn target_count(&self) -> usize {
        self.destinations.len() * self.dscp.len().max(1) * (1 + usize::from(self.reverse))
    }

    /// Each class of each destination, once.
    fn targets(&self) -> anyhow::Result<Vec<(Target, trace::Config)>> {
        let mut classes: Vec<_> = self.dscp.iter().map(|class| Some(class.0)).collect();
        if classes.is_empty() {
            classes.push(self.follow.is_none().then_some(Dscp::BEST_EFFORT));
        }
        let mut targets: Vec<(Target, _)> = Vec::new();
        for typed in &self.destinations {
            let destination = destination::resolve(typed, self.port.get(), self.family)?;
            // A link-local address keeps its interface, which tells it from others.
            let is_name = !typed.contains(':') && typed.parse::<Ipv4Addr>().is_err()
                || destination.scope_id() != 0;
            let name = is_name.then(|| typed.as_str().into());
            let address = destination.ip().to_canonical();
            for &class in &classes {
                for &reverse in &[false, true][..1 + usize::from(self.reverse)] {
                    let target = Target {
                        name: name.clone(),
                        address,
                        dscp: class.map(Dscp::value),
                        reverse,
                    };
                    if targets.iter().all(|(other, _)| *other != target) {
                        let mut config = self.config(destination, class)?;
                        config.source.is_reverse = reverse;
                        targets.push((target, config));
                    }
                }
            }
        }
        Ok(targets)
    }

    fn check(&self) -> anyhow::Result<()> {
        let count = self.target_count();
        let max = Run::MAX_TARGETS;
        ensure!(
            count <= max,
            "destinations times classes and directions make {count}, but one trace takes at most {max}; name fewer"
        );
        ensure!(
            self.record.as_ref().is_none_or(|path| path.as_os_str() != "-"),
            "--record needs a file, since standard output shows the trace; for a stream use --json"
        );
        within("interval", self.interval(), INTERVALS)?;
        within("timeout", self.timeout, TIMEOUTS)?;
        ensure!(
            self.queue.iter().all(|Typed(queue)| queue.interface.is_none()),
            "the route picks this host's uplink, so --queue names no interface here; write DSCP=HANDLE"
        );
        Ok(())
    }

    /// Without a `class`, that of the followed flow is monitored.
    fn config(
        &self,
        destination: SocketAddrV6,
        class: Option<Dscp>,
    ) -> anyhow::Result<trace::Config> {
        let mut config = trace::Config::new(*destination.ip(), self.interval().0);
        config.slows_down = self.interval.is_none();
        config.source.keys = crate::daemon::read_keys(self.keys.as_deref())?;
        config.destination = destination;
        config.count = self.count.map(NonZeroU64::get).or(self.view.report.map(|_| REPORT_COUNT));
        config.probe_class = self.probe_dscp.0;
        config.source.monitored = class.unwrap_or(Dscp::BEST_EFFORT);
        config.monitors_flows_class = class.is_none();
        config.source.return_class = self.return_dscp.0;
        let unfollowed = if self.all_paths { Route::All } else { Route::Own };
        config.route = self.follow.map_or(unfollowed, |route| route.0);
        config.is_synchronized = self.synchronized_clocks;
        config.wants_talkers = self.talkers || !self.json && self.view.is_live();
        config.block = self.block.map_or(config.block, |block| block.0);
        config.source.aggregate = self.aggregate;
        config.source.measures_feedback_delays = self.loops;
        config.source.timeout = self.timeout.0;
        config.source.namespace = self.namespace.0;
        config.uplink.queues =
            self.queue.iter().map(|Typed(queue)| (queue.dscp, queue.handle)).collect();
        config.uplink.capacity = self.capacity.map(|rate| rate.0);
        self.segments.apply(&mut config)?;
        Ok(config)
    }
}

const DEFAULT_PORT: NonZeroU16 = NonZeroU16::new(falcon_wire::DEFAULT_PORT).unwrap();
const INTERVALS: RangeInclusive<Span> = Span(Duration::from_micros(100))..=seconds(3600);
const TIMEOUTS: RangeInclusive<Span> = Span(Duration::from_millis(1))..=seconds(60);
const REPORT_COUNT: u64 = 100;
