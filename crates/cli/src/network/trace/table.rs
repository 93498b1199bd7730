//! The table of `falcon trace`: the latest reading of each hop, and its delay so far.

use std::fmt::{self, Display};
use std::net::Ipv6Addr;
use std::time::Duration;

use falcon_agent::prober::{Answer, Event};
use falcon_config::{Rate, Size, Span};

use falcon_wire::{InterfaceId, Reading};

use super::findings;

#[derive(Debug)]
pub(in crate::network) struct Table {
    destination: Ipv6Addr,
    with_ages: bool,
    answered: u64,
    lost: u64,
    /// Probes that the responder most likely refused.
    refused: u64,
    path_changes: u64,
    /// Probes after the latest answered one that have timed out.
    lost_since: u64,
    latest: Option<Answer>,
    local_delays: Delays,
    path_delays: Delays,
    /// One for each hop of the latest answer, since the path last changed.
    hop_delays: Vec<Delays>,
}

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Delays {
    count: u64,
    sum: Duration,
    worst: Duration,
}

impl Table {
    pub(in crate::network) fn new(destination: Ipv6Addr, with_ages: bool) -> Self {
        Self {
            destination,
            with_ages,
            answered: 0,
            lost: 0,
            refused: 0,
            path_changes: 0,
            lost_since: 0,
            latest: None,
            local_delays: Delays::default(),
            path_delays: Delays::default(),
            hop_delays: Vec::new(),
        }
    }

    pub(in crate::network) fn add(&mut self, event: &Event) {
        let answer = match event {
            Event::Answer(answer) if answer.report.is_outdated => {
                self.answered += 1;
                return;
            }
            Event::Answer(answer) => &**answer,
            Event::Timeout(probe) if probe.is_limited => {
                self.refused += 1;
                return;
            }
            Event::Timeout(probe) => {
                self.lost += 1;
                let is_later = |latest: &Answer| {
                    (probe.sequence.wrapping_sub(latest.report.sequence) as i32) > 0
                };
                self.lost_since += u64::from(self.latest.as_ref().is_some_and(is_later));
                return;
            }
        };
        let path =
            |answer: &Answer| answer.report.hops.iter().map(|hop| hop.hop).collect::<Vec<_>>();
        if self.latest.as_ref().is_none_or(|latest| path(latest) != path(answer)) {
            self.hop_delays = vec![Delays::default(); answer.report.hops.len()];
        }
        if answer.is_path_change() {
            (self.path_changes, self.path_delays) = (self.path_changes + 1, Delays::default());
        }
        self.path_delays.add(answer.report.queue_delay());
        self.local_delays.add(answer.local.as_ref().and_then(|local| local.reading.delay));
        for (delays, hop) in self.hop_delays.iter_mut().zip(&answer.report.hops) {
            delays.add(hop.queue_delay);
        }
        (self.answered, self.lost_since) = (self.answered + 1, 0);
        self.latest = Some(answer.clone());
    }

    pub(in crate::network) fn has_answer(&self) -> bool {
        self.latest.is_some()
    }

    fn rows(&self, f: &mut fmt::Formatter<'_>, answer: &Answer) -> fmt::Result {
        let last_heading = if self.with_ages { "AGE" } else { "CAPACITY" };
        row(
            f,
            ["HOP", "NODE", "IN>OUT"],
            ["QUEUE", "DELAY", "MEAN", "WORST", "UTIL", last_heading],
            "",
        )?;
        if let Some(local) = &answer.local {
            let name = local.interface.escape_debug().to_string();
            self.queue_row(
                f,
                ["", "local", &name],
                &local.reading,
                local.reading.delay,
                self.local_delays,
                None,
            )?;
        }
        let report = &answer.report;
        if let Some(whole) = report.carried_aggregate {
            let mut reading = Reading::default();
            reading.depth = whole.deepest.map(|(_, bytes)| bytes).or(whole.delay.map(|_| 0));
            reading.congested = Some(whole.is_congested);
            return self.queue_row(
                f,
                ["", "path", ""],
                &reading,
                whole.delay,
                self.path_delays,
                None,
            );
        }
        let mut hops = report.hops.iter().zip(&self.hop_delays).peekable();
        for distance in 1..=report.hops.len() + usize::from(report.unobserved_hops) {
            let Some((hop, &delays)) =
                hops.next_if(|(hop, _)| usize::from(hop.hop.distance) == distance)
            else {
                writeln!(f, "{distance:>3}  unobserved")?;
                continue;
            };
            let place = [
                distance.to_string(),
                hop.hop.node.to_string(),
                format!(
                    "{}>{}",
                    cell(Some(hop.hop.ingress).filter(|&id| id != InterfaceId::UNKNOWN)),
                    hop.hop.egress
                ),
            ];
            self.queue_row(
                f,
                place.each_ref().map(String::as_str),
                &hop.reading,
                hop.queue_delay,
                delays,
                answer.age(hop),
            )?;
        }
        Ok(())
    }

    fn queue_row(
        &self,
        f: &mut fmt::Formatter<'_>,
        place: [&str; 3],
        reading: &Reading,
        delay: Option<Duration>,
        delays: Delays,
        age: Option<Duration>,
    ) -> fmt::Result {
        let capacity = reading.capacity_kbps.map(|kbps| Rate(u64::from(kbps) * 1000));
        let cells = [
            cell(reading.depth.map(|bytes| Size(bytes.into()))),
            cell(delay.map(Span)),
            cell(delays.mean().map(Span)),
            cell(delays.worst().map(Span)),
            cell(reading.utilization.map(|share| format!("{:.0}%", 100.0 * share.fraction()))),
            if self.with_ages { cell(age.map(Span)) } else { cell(capacity) },
        ];
        row(
            f,
            place,
            cells.each_ref().map(String::as_str),
            if reading.congested == Some(true) { " congested" } else { "" },
        )
    }
}

impl Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(answer) = &self.latest else {
            return writeln!(f, "To {}: 0 answered, {} lost", self.destination, self.lost);
        };
        writeln!(
            f,
            "To {}, DSCP {}: {} answered, {} lost",
            self.destination, answer.report.monitored, self.answered, self.lost
        )?;
        writeln!(
            f,
            "Round trip {}, baseline {}",
            Span(answer.report.rtt),
            Span(answer.report.baseline_rtt)
        )?;
        self.rows(f, answer)?;
        if self.path_changes > 0 {
            writeln!(
                f,
                "Path changes: {}. The figures are from the last one on.",
                self.path_changes
            )?;
        }
        if self.refused > 0 || answer.report.is_limited {
            writeln!(
                f,
                "The responder is at its limit, and has refused {} more probes.",
                self.refused
            )?;
        }
        findings::write(f, answer, self.lost_since)
    }
}

impl Delays {
    pub(super) fn add(&mut self, delay: Option<Duration>) {
        if let Some(delay) = delay {
            *self = Self {
                count: self.count + 1,
                sum: self.sum.saturating_add(delay),
                worst: self.worst.max(delay),
            };
        }
    }

    pub(super) fn worst(&self) -> Option<Duration> {
        (self.count > 0).then_some(self.worst)
    }

    pub(super) fn mean(&self) -> Option<Duration> {
        Duration::try_from_secs_f64(self.sum.as_secs_f64() / self.count as f64).ok()
    }
}

/// Fits 80 columns.
fn row(
    f: &mut fmt::Formatter<'_>,
    [hop, node, interfaces]: [&str; 3],
    cells: [&str; 6],
    note: &str,
) -> fmt::Result {
    let [queue, delay, mean, worst, utilization, last] = cells;
    writeln!(
        f,
        "{hop:>3}  {node:<5} {interfaces:<7} {queue:>7} {delay:>8} {mean:>8} {worst:>8} {utilization:>4} {last:>10}{note}"
    )
}

pub(super) fn cell(value: Option<impl Display>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string())
}
