//! What `falcon perf` prints.

use std::io::{self, Write};
use std::net::IpAddr;
use std::time::Duration;

use falcon_config::{Rate, Span};
use falcon_host::udp::{Monitor, Stats};
use falcon_host::{Manager, PathReport};
use serde::Serialize;

use super::Arguments;

pub(super) struct Report {
    manager: Manager,
    monitors: Vec<Monitor>,
    is_json: bool,
    last: (Duration, Vec<Stats>),
}

/// Rates count the payload that is known to have arrived.
#[derive(Serialize)]
struct Line {
    version: u32,
    #[serde(rename = "type")]
    kind: &'static str,
    start_s: f64,
    end_s: f64,
    manager: &'static str,
    #[serde(flatten)]
    total: Row,
    streams: Vec<Row>,
}

#[derive(Default, Serialize)]
struct Row {
    bits_per_second: u64,
    rtt_us: Option<u64>,
    delivered_bytes: u64,
    delivered_packets: u64,
    lost_packets: u64,
    marked_packets: u64,
    samples: u64,
    path_reports: u64,
    /// Of one stream.
    path: Option<Path>,
}

/// The latest answer to an in-band probe.
#[derive(Serialize)]
struct Path {
    queue_delay_us: Option<u64>,
    bottleneck: Option<u16>,
    unobserved_hops: u8,
    hops: Vec<Hop>,
}

#[derive(Serialize)]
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
            bottleneck: report.bottleneck.map(|place| report.hops[place].node),
            unobserved_hops: report.unobserved_hops,
            hops: hops.collect(),
        }
    }
}

impl Report {
    pub(super) fn start(
        destination: IpAddr,
        manager: &Manager,
        monitors: &[Monitor],
        arguments: &Arguments,
    ) -> io::Result<Self> {
        if !arguments.json {
            let whose = if manager.is_shared() { "the host's" } else { "an embedded" };
            writeln!(
                io::stdout(),
                "Sending to {destination}, port {}, with {whose} manager",
                arguments.port
            )?;
            writeln!(io::stdout(), "        SECONDS STREAM       RATE      RTT   LOSS MARKED")?;
        }
        let last = (Duration::ZERO, vec![Stats::default(); arguments.streams.into()]);
        Ok(Self {
            manager: manager.clone(),
            monitors: monitors.to_vec(),
            is_json: arguments.json,
            last,
        })
    }

    pub(super) fn interval(&mut self, elapsed: Duration, stats: &[Stats]) -> io::Result<()> {
        let (start, before) = std::mem::replace(&mut self.last, (elapsed, stats.to_vec()));
        self.print(&self.line("interval", start, elapsed, &before, stats))
    }

    pub(super) fn summary(&self, elapsed: Duration, stats: &[Stats]) -> io::Result<()> {
        if !self.is_json {
            writeln!(io::stdout(), "In all:")?;
        }
        self.print(&self.line(
            "summary",
            Duration::ZERO,
            elapsed,
            &vec![Stats::default(); stats.len()],
            stats,
        ))
    }

    fn line(
        &self,
        kind: &'static str,
        start: Duration,
        end: Duration,
        before: &[Stats],
        after: &[Stats],
    ) -> Line {
        let row = |before: &[Stats], after: &[Stats]| {
            let gain = |count: fn(&Stats) -> u64| {
                after.iter().map(count).sum::<u64>() - before.iter().map(count).sum::<u64>()
            };
            let rtts: Vec<_> = after.iter().filter_map(|stats| stats.srtt).collect();
            Row {
                bits_per_second: (8.0 * gain(|stats| stats.delivered_bytes) as f64
                    / (end - start).as_secs_f64()) as u64,
                rtt_us: rtts
                    .iter()
                    .sum::<Duration>()
                    .checked_div(rtts.len() as u32)
                    .map(|rtt| rtt.as_micros() as u64),
                delivered_bytes: gain(|stats| stats.delivered_bytes),
                delivered_packets: gain(|stats| stats.delivered_packets),
                lost_packets: gain(|stats| stats.lost_packets),
                marked_packets: gain(|stats| stats.marked_packets),
                samples: gain(|stats| stats.samples),
                path_reports: gain(|stats| stats.path_reports),
                path: None,
            }
        };
        Line {
            version: 1,
            kind,
            start_s: start.as_secs_f64(),
            end_s: end.as_secs_f64(),
            manager: if self.manager.is_shared() { "daemon" } else { "embedded" },
            total: row(before, after),
            streams: before
                .chunks(1)
                .zip(after.chunks(1))
                .zip(&self.monitors)
                .map(|((before, after), monitor)| Row {
                    path: monitor.path().map(Path::from),
                    ..row(before, after)
                })
                .collect(),
        }
    }

    fn print(&self, line: &Line) -> io::Result<()> {
        let mut out = io::stdout().lock();
        if self.is_json {
            return writeln!(out, "{}", serde_json::to_string(line)?);
        }
        let numbered =
            (1..).zip(&line.streams).map(|(number, row): (u32, _)| (number.to_string(), row));
        for (name, row) in
            numbered.chain((line.streams.len() > 1).then(|| ("all".to_owned(), &line.total)))
        {
            let rtt = row
                .rtt_us
                .map_or("-".to_owned(), |rtt| Span(Duration::from_micros(rtt)).to_string());
            let loss = 100.0 * row.lost_packets as f64
                / (row.lost_packets + row.delivered_packets).max(1) as f64;
            let (span, rate) =
                (format!("{:.2}-{:.2}", line.start_s, line.end_s), Rate(row.bits_per_second));
            let queue = match row.path.as_ref().map(|path| (path.queue_delay_us, path.bottleneck)) {
                Some((Some(delay), Some(node))) => {
                    format!("  {} queued, most at node {node}", Span(Duration::from_micros(delay)))
                }
                Some((Some(_), None)) => "  no queue".to_owned(),
                None if row.samples > 0 && name != "all" => "  no answer to the probes".to_owned(),
                _ => String::new(),
            };
            writeln!(
                out,
                "{span:>15} {name:>6} {rate:>10} {rtt:>8} {loss:>5.2}% {:>6}{queue}",
                row.marked_packets
            )?;
        }
        Ok(())
    }
}
