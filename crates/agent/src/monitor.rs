//! The daemon that probes many destinations, and keeps what their replies say for Prometheus.
//!
//! It works in rounds: read all replies, send all probes that are due, and sleep. The kernel
//! timestamps each reply as it arrives, so the sleep adds nothing to an RTT.

mod export;
mod hops;
mod rounds;
mod target;

use std::net::{SocketAddr, SocketAddrV6};
use std::os::fd::AsFd;
use std::time::Duration;

use falcon_config::Names;
use falcon_linux::{clock, wait_readable};
use falcon_metrics::{Buckets, Exporter};
use falcon_proto::{Time, source};
use falcon_wire::{Block, Dscp};
use tracing::info;

use self::rounds::Monitor;
use crate::{Error, Signals};

/// What a monitor is set to do.
#[derive(Debug, Clone)]
pub struct Config {
    /// No two have the same name or address.
    pub destinations: Vec<Destination>,
    /// The classes whose queues are read, each by probes of its own. No two are the same.
    pub classes: Vec<Dscp>,
    /// Whether each is read from the destination to this host too.
    pub reads_reverse: bool,
    /// The domain's SID block, which only that needs.
    pub block: Block,
    /// The time between the probes of one destination and class.
    pub interval: Duration,
    /// The class in which the probe travels.
    pub probe_class: Dscp,
    /// The settings of every probe, apart from its class. No reload can change the namespace.
    pub source: source::Config,
    /// The names of nodes and interfaces in metric labels.
    pub names: Names,
    /// The buckets of every histogram, which no reload can change.
    pub buckets: Buckets,
    /// The most hops that have series, over all destinations and classes.
    pub max_hops: usize,
    /// How long a hop keeps its series after its last reading.
    pub hop_lifetime: Duration,
    /// Where it serves its metrics, which no reload can change.
    pub metrics: SocketAddr,
}

/// A host that runs a responder.
#[derive(Debug, Clone)]
pub struct Destination {
    /// Its name in metric labels.
    pub name: String,
    /// The responder. An IPv4 address is mapped.
    pub address: SocketAddrV6,
}

/// Probes until it is told to stop.
pub fn run(config: Config, signals: &Signals<Config>, on_ready: &dyn Fn()) -> Result<(), Error> {
    let mut exporter = Exporter::bind("monitor", config.metrics)?;
    let mut monitor = Monitor::start(config)?;
    let stop = &signals.stop;
    exporter.announce();
    on_ready();

    let mut rest_until = Time::ZERO;
    while !stop.is_given() {
        let now = clock::now();
        // Replies end the wait only after `rest_until`, so a busy monitor wakes once per round.
        let is_resting = now < rest_until;
        let replies = if is_resting { stop.as_fd() } else { monitor.as_fd() };
        let deadline = if is_resting { rest_until } else { monitor.next_deadline() };
        let [a, b] = monitor.relayed_probes().unwrap_or([stop.as_fd(); 2]);
        let fds = [replies, exporter.as_fd(), signals.hangup(), a, b, stop.as_fd()];
        let [has_replies, is_scraped, hung_up, a, b, _] = wait_readable(fds, Some(deadline - now))?;
        if a || b {
            monitor.answer()?;
        }
        let now = clock::now();
        if now >= rest_until && (has_replies || now >= monitor.next_deadline()) {
            let is_done = monitor.work()?;
            rest_until = if is_done { now + ROUND } else { now };
        }
        if hung_up {
            signals.reload(|new| monitor.reconfigure(new).map(|()| exporter.cut_off_scrapes()));
        }
        if is_scraped {
            exporter.serve_in_parts(|part, page| {
                if part == 0 {
                    crate::export_reload_status(signals, page);
                }
                monitor.export(part, page)
            });
        }
    }
    info!("stopping; probes: {}", monitor.totals());
    Ok(())
}

/// The sleep between rounds, so a probe leaves at most this late.
const ROUND: Duration = Duration::from_millis(5);
