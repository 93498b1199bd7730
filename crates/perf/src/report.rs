//! The figures of one interval or of a whole test, in the form of `falcon perf --json`.

use std::time::Duration;

use falcon_host::udp::{Monitor, Stats};
use falcon_host::{Manager, PathReport};
use falcon_proto::Rate;
use serde::Serialize;

/// One line of JSON. Rates count the payload that is known to have arrived.
#[derive(Debug, Serialize)]
pub struct Report {
    version: u32,
    #[serde(rename = "type")]
    kind: &'static str,
    /// The start, in seconds since the test began.
    pub start_s: f64,
    /// The end.
    pub end_s: f64,
    manager: &'static str,
    /// All streams together.
    #[serde(flatten)]
    pub total: Row,
    /// Each stream.
    pub streams: Vec<Row>,
}

/// The change in [`Stats`] of one or more streams.
#[derive(Debug, Serialize)]
#[expect(missing_docs, reason = "the names are those of `Stats`")]
pub struct Row {
    pub bits_per_second: u64,
    pub rtt_us: Option<u64>,
    delivered_bytes: u64,
    pub delivered_packets: u64,
    pub lost_packets: u64,
    pub marked_packets: u64,
    pub samples: u64,
    path_reports: u64,
    /// Only for a single stream.
    pub path: Option<Path>,
}

/// The latest reply to an in-band probe.
#[derive(Debug, Serialize)]
pub struct Path {
    /// The queuing delay of the whole path.
    pub queue_delay_us: Option<u64>,
    /// The node with the longest queue.
    pub bottleneck: Option<u16>,
    unobserved_hops: u8,
    hops: Vec<Hop>,
}

#[derive(Debug, Serialize)]
struct Hop {
    node: u16,
    egress: u16,
    queue_bytes: Option<u32>,
    queue_delay_us: Option<u64>,
}

impl From<PathReport> for Path {
    fn from(report: PathReport) -> Self {
        let microseconds = |delay: Duration| delay.as_micros() as u64;
        let hops = report.hops.iter().map(|hop| Hop {
            node: hop.node,
            egress: hop.egress,
            queue_bytes: hop.queue_bytes,
            queue_delay_us: hop.queue_delay.map(microseconds),
        });
        Self {
            queue_delay_us: report.queue_delay.map(microseconds),
            bottleneck: report.bottleneck.map(|index| report.hops[index].node),
            unobserved_hops: report.unobserved_hops,
            hops: hops.collect(),
        }
    }
}

/// Each stream's counts at one moment.
#[derive(Clone)]
pub(crate) struct Snapshot {
    pub(crate) elapsed: Duration,
    stats: Vec<Stats>,
}

impl Snapshot {
    pub(crate) fn zero(streams: usize) -> Self {
        Self { elapsed: Duration::ZERO, stats: vec![Stats::default(); streams] }
    }

    pub(crate) fn take(elapsed: Duration, monitors: &[Monitor]) -> Self {
        Self { elapsed, stats: monitors.iter().map(Monitor::stats).collect() }
    }

    pub(crate) fn delivered(&self) -> u64 {
        self.stats.iter().map(|stats| stats.delivered_packets).sum()
    }
}

impl Report {
    pub(crate) fn new(
        kind: &'static str,
        manager: &Manager,
        monitors: &[Monitor],
        start: &Snapshot,
        end: &Snapshot,
    ) -> Self {
        let span = end.elapsed - start.elapsed;
        let stream = |(index, monitor): (usize, &Monitor)| Row {
            path: monitor.path().map(Path::from),
            ..Row::new(&start.stats[index..=index], &end.stats[index..=index], span)
        };
        Self {
            version: 1,
            kind,
            start_s: start.elapsed.as_secs_f64(),
            end_s: end.elapsed.as_secs_f64(),
            manager: if manager.is_shared() { "daemon" } else { "embedded" },
            total: Row::new(&start.stats, &end.stats, span),
            streams: monitors.iter().enumerate().map(stream).collect(),
        }
    }
}

impl Row {
    fn new(before: &[Stats], after: &[Stats], span: Duration) -> Self {
        let gain = |count: fn(&Stats) -> u64| {
            after.iter().map(count).sum::<u64>() - before.iter().map(count).sum::<u64>()
        };
        let rtts: Vec<_> = after.iter().filter_map(|stats| stats.srtt).collect();
        let mean_rtt = rtts.iter().sum::<Duration>().checked_div(rtts.len() as u32);
        let delivered_bytes = gain(|stats| stats.delivered_bytes);
        Self {
            bits_per_second: Rate::of(delivered_bytes, span).unwrap_or_default().bps(),
            rtt_us: mean_rtt.map(|rtt| rtt.as_micros() as u64),
            delivered_bytes,
            delivered_packets: gain(|stats| stats.delivered_packets),
            lost_packets: gain(|stats| stats.lost_packets),
            marked_packets: gain(|stats| stats.marked_packets),
            samples: gain(|stats| stats.samples),
            path_reports: gain(|stats| stats.path_reports),
            path: None,
        }
    }
}
