//! What `falcon perf` prints.

use std::io::{self, Write};
use std::net::IpAddr;
use std::time::Duration;

use falcon_config::{Rate, Span};
use falcon_host::Manager;
use falcon_host::udp::Stats;
use serde::Serialize;

use super::Arguments;

pub(super) struct Report {
    manager: Manager,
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
}

impl Report {
    pub(super) fn start(
        destination: IpAddr,
        manager: &Manager,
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
        Ok(Self { manager: manager.clone(), is_json: arguments.json, last })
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
                .map(|(before, after)| row(before, after))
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
            writeln!(
                out,
                "{span:>15} {name:>6} {rate:>10} {rtt:>8} {loss:>5.2}% {:>6}",
                row.marked_packets
            )?;
        }
        Ok(())
    }
}
