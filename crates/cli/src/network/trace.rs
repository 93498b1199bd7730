//! `falcon trace`

pub(super) mod destination;
mod findings;
mod json;
mod paths;
mod segments;
mod table;

pub(super) use table::Table;

use std::io::{self, Write};
use std::num::{NonZeroU16, NonZeroU64};
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{bail, ensure};
use falcon_agent::prober::{self, Event, Prober, Route};
use falcon_config::{Rate, Span};
use falcon_linux::Stop;
use falcon_proto::source::Rejection;
use falcon_wire::{Dscp, Namespace, NodeId};

use super::screen::Screen;
use super::values::{QueueName, Typed};

#[derive(Debug, clap::Args)]
pub(crate) struct Arguments {
    /// An IPv6 address or a host name, where `falcon responder` runs
    #[arg(value_name = "DEST")]
    destination: String,

    /// Stop after this many probes [default: at Ctrl-C]
    #[arg(long, short, value_name = "N")]
    count: Option<NonZeroU64>,

    /// The time between probes, 100us to 1h [default: 10ms, and longer while the responder is at its limit]
    #[arg(long, short, value_name = "TIME")]
    interval: Option<Span>,

    /// The class whose queues are read [default: that of the followed flow, else 0]
    #[arg(long, value_name = "D")]
    dscp: Option<Typed<Dscp>>,

    /// Take the path of a flow to DEST that this machine sends or forwards
    #[arg(long, value_name = "udp|tcp:SPORT:DPORT")]
    follow: Option<Typed<Route>>,

    /// Vary the probes so that they find every ECMP path, and list those
    #[arg(long, conflicts_with_all = ["follow", "aggregate"])]
    all_paths: bool,

    /// Have the routers add their readings up, so that an answer's size does not grow with the path
    #[arg(long)]
    aggregate: bool,

    /// Print one line of JSON for each probe, as it returns or times out
    #[arg(long)]
    json: bool,

    /// How long an answer is awaited, 1ms to 1min
    #[arg(long, default_value = "2s", value_name = "TIME")]
    timeout: Span,

    /// The class in which probes travel out
    #[arg(long, default_value = "48", value_name = "D")]
    probe_dscp: Typed<Dscp>,

    /// The class in which answers should travel back
    #[arg(long, default_value = "48", value_name = "D")]
    return_dscp: Typed<Dscp>,

    /// The qdisc that a DSCP uses on this host's own uplink [default: that of unclassified traffic]
    #[arg(long, value_name = "DSCP=QDISC_HANDLE")]
    queue: Vec<Typed<QueueName>>,

    /// The true rate of this host's own uplink, where its driver claims another
    #[arg(long, value_name = "RATE")]
    capacity: Option<Rate>,

    /// Report each reading's age and the one-way baseline; the TAI clocks of the routers and of DEST must
    /// agree with this host's
    #[arg(long)]
    synchronized_clocks: bool,

    /// Measure the round trip between this host and each node, for --json; any clocks will do
    #[arg(long, requires = "json", conflicts_with_all = ["aggregate", "all_paths"])]
    loops: bool,

    /// Accept only answers that are sealed with one of the keys in this file
    #[arg(long, value_name = "FILE")]
    keys: Option<PathBuf>,

    /// The responder's UDP port
    #[arg(long, default_value_t = DEFAULT_PORT)]
    port: NonZeroU16,

    /// The domain's IOAM namespace
    #[arg(long, default_value = "0x7A1C", value_name = "ID")]
    namespace: Typed<Namespace>,

    #[command(flatten)]
    segments: segments::Arguments,
}

pub(super) fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let config = arguments.config()?;
    let mut table = Table::new(*config.destination.ip(), arguments.synchronized_clocks);
    let stop = Stop::on_signals()?;
    let mut prober = Prober::open(config)?;
    let (mut screen, started) = (Screen::new(), Instant::now());
    let (mut duplicates_told, mut paths) =
        (Vec::new(), arguments.all_paths.then(paths::Paths::default));
    let text = |table: &Table, paths: &Option<paths::Paths>| {
        paths.as_ref().map_or_else(|| table.to_string(), ToString::to_string)
    };

    while let Some(event) = prober.next_event(&stop)? {
        table.add(&event);
        paths.iter_mut().for_each(|paths| paths.add(&event));
        if arguments.json {
            // Standard output flushes at each line's end, in a pipe too.
            io::stdout().write_all(&json::line(&event, arguments.synchronized_clocks)?)?;
            warn_of_duplicates(&event, &mut duplicates_told);
        } else if table.has_answer() && screen.is_due() {
            screen.draw(&text(&table, &paths))?;
        }
        if !table.has_answer()
            && arguments.count.is_none()
            && started.elapsed() + arguments.interval().0 >= SILENCE_LIMIT
        {
            break;
        }
    }
    if !table.has_answer() {
        bail!(prober.explain_silence());
    }
    if !arguments.json {
        screen.draw(&text(&table, &paths))?;
    }
    if prober.rejected().iter().any(|(reason, _)| reason != Rejection::NotAwaited) {
        eprintln!("falcon: warning: rejected answers: {}", prober.rejected());
    }
    Ok(())
}

impl Arguments {
    fn interval(&self) -> Span {
        self.interval.unwrap_or(Span(Duration::from_millis(10)))
    }

    fn config(&self) -> anyhow::Result<prober::Config> {
        for (flag, value, range) in
            [("--interval", self.interval(), INTERVALS), ("--timeout", self.timeout, TIMEOUTS)]
        {
            ensure!(
                range.contains(&value),
                "{flag} is {value}, but must be {} to {}",
                range.start(),
                range.end()
            );
        }
        ensure!(
            self.queue.iter().all(|Typed(queue)| queue.interface.is_none()),
            "the route picks this host's uplink, so --queue names no interface here; write DSCP=HANDLE"
        );
        let destination = destination::resolve(&self.destination, self.port.get())?;
        let mut config = prober::Config::new(*destination.ip(), self.interval().0);
        config.slows_down = self.interval.is_none();
        config.source.keys = crate::daemon::read_keys(self.keys.as_deref())?;
        config.destination = destination;
        config.count = self.count.map(NonZeroU64::get);
        config.probe_class = self.probe_dscp.0;
        config.source.monitored = self.dscp.map_or(Dscp::BEST_EFFORT, |class| class.0);
        config.monitors_flows_class = self.dscp.is_none();
        config.source.return_class = self.return_dscp.0;
        let unfollowed = if self.all_paths { Route::All } else { Route::Own };
        config.route = self.follow.map_or(unfollowed, |route| route.0);
        config.is_synchronized = self.synchronized_clocks;
        config.source.aggregate = self.aggregate;
        config.source.measures_loops = self.loops;
        config.source.timeout = self.timeout.0;
        config.source.namespace = self.namespace.0;
        config.uplink.queues =
            self.queue.iter().map(|Typed(queue)| (queue.dscp, queue.handle)).collect();
        config.uplink.capacity = self.capacity.map(|rate| rate.0);
        self.segments.apply(&mut config)?;
        Ok(config)
    }
}

fn warn_of_duplicates(event: &Event, told: &mut Vec<NodeId>) {
    let Event::Answer(answer) = event else {
        return;
    };
    for id in answer.report.duplicate_nodes() {
        if !told.contains(&id) {
            eprintln!("falcon: warning: {}", findings::duplicate_warning(id));
            told.push(id);
        }
    }
}

const DEFAULT_PORT: NonZeroU16 = NonZeroU16::new(falcon_wire::DEFAULT_PORT).unwrap();
const INTERVALS: RangeInclusive<Span> =
    Span(Duration::from_micros(100))..=Span(Duration::from_secs(3600));
const TIMEOUTS: RangeInclusive<Span> =
    Span(Duration::from_millis(1))..=Span(Duration::from_secs(60));
/// Without `--count`, a destination that has never answered is given up at the last timeout
/// within this time.
const SILENCE_LIMIT: Duration = Duration::from_secs(3);
