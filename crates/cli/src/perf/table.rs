//! What `falcon perf` prints.

use std::io::{self, Write};
use std::time::Duration;

use falcon_config::{Rate, Span};
use falcon_perf::{Received, Report};

pub(super) const HEADING: &str = "        SECONDS STREAM       RATE      RTT   LOSS MARKED";

pub(super) fn print_received(received: Received, is_json: bool) -> io::Result<()> {
    let Received { streams, packets, rate } = received;
    if is_json {
        let line = serde_json::json!({ "version": 1, "streams": streams, "packets": packets, "bits_per_second": rate.bps() });
        return writeln!(io::stdout(), "{line}");
    }
    writeln!(io::stdout(), "{:>10} in {packets} packets on {streams} streams", Rate(rate.bps()))
}

pub(super) fn print(line: &Report, is_json: bool) -> io::Result<()> {
    let mut out = io::stdout().lock();
    if is_json {
        return writeln!(out, "{}", serde_json::to_string(line)?);
    }
    let numbered =
        (1..).zip(&line.streams).map(|(number, row): (u32, _)| (number.to_string(), row));
    let total = (line.streams.len() > 1).then(|| ("all".to_owned(), &line.total));
    for (name, row) in numbered.chain(total) {
        let rtt =
            row.rtt_us.map_or("-".to_owned(), |rtt| Span(Duration::from_micros(rtt)).to_string());
        let loss = 100.0 * row.lost_packets as f64
            / (row.lost_packets + row.delivered_packets).max(1) as f64;
        let span = format!("{:.2}-{:.2}", line.start_s, line.end_s);
        let rate = Rate(row.bits_per_second);
        let queue = match row.path.as_ref().map(|path| (path.queue_delay_us, path.bottleneck)) {
            Some((Some(delay), Some(node))) => {
                format!("  {} queued, most at node {node}", Span(Duration::from_micros(delay)))
            }
            Some((Some(_), None)) => "  no queue".to_owned(),
            None if row.samples > 0 && name != "all" => "  no reply to the probes".to_owned(),
            _ => String::new(),
        };
        let marked = row.marked_packets;
        writeln!(out, "{span:>15} {name:>6} {rate:>10} {rtt:>8} {loss:>5.2}% {marked:>6}{queue}")?;
    }
    Ok(())
}
