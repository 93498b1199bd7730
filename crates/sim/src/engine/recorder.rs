//! The counters and samples that become a run's results.

use std::ops::Range;

use falcon_proto::Time;
use falcon_switch::Signal;
use hdrhistogram::Histogram;
use smart_default::SmartDefault;
use strum::{EnumCount, VariantNames};

use super::packet::Kind;
use super::ports::Ports;
use super::window::Measured;
use crate::observer::Completion;
use crate::results::{Bytes, COARSE, Delays, FINE, Flows, Line, Series, Slowdowns};
use crate::scenario::WatchedFlow;
use crate::{Port, Results, Scenario, limits, traffic};

/// Why a packet was lost.
#[derive(Debug, Clone, Copy, VariantNames)]
#[strum(serialize_all = "snake_case")]
pub(super) enum Cause {
    QueueFull,
    /// Its header has gone on.
    Trimmed,
    Aqm,
    HostQueueFull,
    Link,
    NoRoute,
    /// A paused host's acknowledgments, which the HPCC simulator lets out, have filled the headroom.
    UnpausedAck,
    /// A lossless class has overflowed, which fails the run.
    Overrun,
}

#[derive(SmartDefault)]
pub(super) struct Recorder {
    pub(super) bytes: Bytes,
    pub(super) flows: Flows,
    pub(super) drops: [u64; Cause::VARIANTS.len()],
    dropped_kinds: [u64; Kind::COUNT],
    pub(super) signals: u64,
    /// The bytes that cross traffic has sent.
    pub(super) cross_traffic: u64,
    /// The packets of each kind that have been put on a link.
    pub(super) hops: [u64; Kind::COUNT],
    slowdowns: Slowdowns,
    pub(super) measured: Measured,
    /// The measured time, which may be the whole run.
    window: Range<u64>,
    #[default(Histogram::new(2).expect("two digits are within its limits"))]
    delays: Histogram<u64>,
    peak: (u64, Option<Port>),
    /// The ports and classes that have had a signal; and by wire, a bit for each such class.
    gates: Vec<(Port, usize)>,
    has_gate: Vec<u64>,

    start: u64,
    end: u64,
    expected_bytes: f64,
    series: Series,
    /// A bit for each watched flow that has started.
    lines_met: u16,
    /// Since the last sample.
    deepest: u64,
    flow_bytes: [u64; limits::WATCHED],
    /// At the last sample.
    goodput_before: u64,
    withheld_before: u64,
    sent_before: Vec<u64>,
}

impl Recorder {
    pub(super) fn new(scenario: &Scenario) -> Self {
        let line =
            |&port: &Port| Line { name: scenario.network.port_name(port), values: Vec::new() };
        let lines: Vec<_> = scenario.watched.iter().map(line).collect();
        let flow_line = |flow: &WatchedFlow| {
            let name = match *flow {
                WatchedFlow::Number(number) => format!("flow {number}"),
                WatchedFlow::Between(from, to) => {
                    format!("{} to {}", scenario.node_name(from), scenario.node_name(to))
                }
            };
            Line { name, values: Vec::new() }
        };
        let start =
            scenario.traffic.iter().filter_map(|pattern| pattern.start()).min().unwrap_or(0);
        let finest = (scenario.extent.rtt / 4).min((scenario.end - start) / 256).max(1);
        Self {
            has_gate: vec![0; 2 * scenario.network.links.len()],
            window: scenario.window.clone().unwrap_or(0..u64::MAX),
            start,
            end: scenario.end,
            expected_bytes: scenario.traffic.iter().map(|pattern| pattern.expected_bytes()).sum(),
            sent_before: vec![0; lines.len()],
            series: Series {
                interval_ns: scenario.sample.unwrap_or(finest),
                port_queue_bytes: lines.clone(),
                port_rates: lines,
                flow_rates: scenario.watched_flows.iter().map(flow_line).collect(),
                ..Series::default()
            },
            ..Self::default()
        }
    }

    #[inline]
    pub(super) fn note_depth(&mut self, port: Port, depth: u64) {
        if depth > self.deepest {
            self.deepest = depth;
            if depth > self.peak.0 {
                self.peak = (depth, Some(port));
            }
        }
    }

    pub(super) fn note_drop(&mut self, cause: Cause, kind: Kind, bytes: u32) {
        self.drops[cause as usize] += 1;
        self.dropped_kinds[kind as usize] += 1;
        self.bytes.dropped += u64::from(bytes);
    }

    #[inline]
    pub(super) fn note_delay(&mut self, now: u64, delay: u64) {
        if self.window.contains(&now) {
            self.delays.record(delay).expect("it grows to hold any value");
        }
    }

    /// `lines` has a bit for each line that the flow counts towards.
    #[inline]
    pub(super) fn note_goodput(&mut self, mut lines: u16, bytes: u64) {
        self.bytes.goodput += bytes;
        while lines != 0 {
            self.flow_bytes[lines.trailing_zeros() as usize] += bytes;
            lines &= lines - 1;
        }
    }

    /// Counts a reliable flow, and gives its lines. Where none is watched, the first large ones get one each.
    pub(super) fn note_start(
        &mut self,
        scenario: &Scenario,
        now: u64,
        number: u64,
        flow: &traffic::Flow,
    ) -> u16 {
        self.flows.started += 1;
        if self.window.contains(&now) {
            self.measured.note_start(flow);
        }
        if !scenario.watched_flows.is_empty() {
            let names = [WatchedFlow::Number(number), WatchedFlow::Between(flow.from, flow.to)];
            let watched = scenario.watched_flows.iter().zip(0..);
            let lines =
                watched.map(|(watched, bit)| u16::from(names.contains(watched)) << bit).sum();
            self.lines_met |= lines;
            return lines;
        }
        let lines = &mut self.series.flow_rates;
        let line = (lines.len() < UNASKED_LINES && flow.size >= 1_000_000).then(|| {
            let [from, to] = [flow.from, flow.to].map(|node| scenario.node_name(node));
            let name = format!("{}: {from} to {to}", lines.len() + 1);
            lines.push(Line { name, values: vec![0.0; self.series.goodput.len()] });
            1 << (lines.len() - 1)
        });
        line.unwrap_or(0)
    }

    pub(super) fn note_completion(&mut self, flow: &Completion) {
        self.flows.completed += 1;
        if self.window.contains(&flow.start.as_nanos()) {
            self.slowdowns.add(flow);
        }
    }

    fn queuing_delay(&self) -> Option<Delays> {
        let at = |quantile| self.delays.value_at_quantile(quantile);
        (!self.delays.is_empty()).then(|| Delays {
            packets: self.delays.len(),
            p50_ns: at(0.5),
            p90_ns: at(0.9),
            p99_ns: at(0.99),
            p999_ns: at(0.999),
            max_ns: self.delays.max(),
        })
    }

    pub(super) fn note_gate(&mut self, port: Port, wire: usize, class: usize) {
        if self.has_gate[wire] & 1 << class == 0 {
            self.has_gate[wire] |= 1 << class;
            self.gates.push((port, class));
        }
    }

    pub(super) fn next_sample(&self) -> u64 {
        self.start + (self.series.goodput.len() as u64 + 1) * self.series.interval_ns
    }

    /// The run ends with its bytes or its time, whichever goes first.
    pub(super) fn progress(&self, now: u64) -> f64 {
        let bytes = (self.bytes.goodput + self.cross_traffic) as f64;
        let of_time = now.saturating_sub(self.start) as f64 / (self.end - self.start) as f64;
        (bytes / self.expected_bytes.max(1.0)).max(of_time).min(1.0)
    }

    pub(super) fn sample(&mut self, scenario: &Scenario, now: Time, ports: &Ports) {
        let withheld = self.withheld_ns(now, ports);
        let watched = scenario.watched.iter().map(|&port| ports.depth_and_sent(port));
        let series = &mut self.series;
        let interval = series.interval_ns as f64;
        let rate = |bytes: u64| (bytes as f64 * 8e9 / interval).round();
        let since = |before: &mut u64, now: u64| now - std::mem::replace(before, now);
        series.deepest_queue_bytes.push(std::mem::take(&mut self.deepest) as f64);
        series.goodput.push(rate(since(&mut self.goodput_before, self.bytes.goodput)));
        series.paused_queues.push(since(&mut self.withheld_before, withheld) as f64 / interval);
        for (index, (depth, sent)) in watched.enumerate() {
            series.port_queue_bytes[index].values.push(depth as f64);
            series.port_rates[index].values.push(rate(since(&mut self.sent_before[index], sent)));
        }
        for (line, bytes) in series.flow_rates.iter_mut().zip(&mut self.flow_bytes) {
            line.values.push(rate(std::mem::take(bytes)));
        }
        series.thin_if_full();
        // A queue that is stopped has no arrival or departure to be noted by.
        for index in 0..self.gates.len() {
            let port = self.gates[index].0;
            if !ports.switches.is_host(port) {
                self.note_depth(port, ports.depth_and_sent(port).0);
            }
        }
    }

    fn withheld_ns(&self, now: Time, ports: &Ports) -> u64 {
        self.gates.iter().map(|&(port, class)| ports.gate(port, class).withheld_ns(now)).sum()
    }

    /// The results without a deadlock, and without what the hosts count.
    pub(super) fn into_results(self, scenario: &Scenario, now: Time, ports: &Ports) -> Results {
        let Scenario { network, transport, .. } = scenario;
        let packets_of =
            |kinds: &[Kind]| kinds.iter().map(|&kind| self.hops[kind as usize]).sum::<u64>();
        let frames_on_links: u64 = network.ports().map(|port| ports.depth_and_sent(port).1).sum();
        let gates = self.gates.iter().map(|&(port, class)| ports.gate(port, class));
        let stamps = packets_of(&[Kind::Data, Kind::Sampled, Kind::Ack, Kind::Nack])
            * u64::from(transport.stamp_bytes());
        let signals_on_links = self.signals * u64::from(Signal::FRAME_LEN);
        let drops = Cause::VARIANTS.iter().zip(self.drops).filter(|&(_, count)| count > 0);
        let slowdown = self.slowdowns.between(0, None);
        let unmet = (self.series.flow_rates.iter().zip(0..scenario.watched_flows.len()))
            .filter(|&(_, bit)| self.lines_met >> bit & 1 == 0)
            .map(|(line, _)| format!("`output.flows` has {}, which no flow matched", line.name));
        Results {
            version: Results::VERSION,
            scenario: scenario.name.clone(),
            cc: transport.scheme.name.clone(),
            signal: transport.signal,
            seed: scenario.seed,
            unused_keys: scenario.unused_keys.clone(),
            notes: scenario.notes.iter().cloned().chain(unmet).collect(),
            hosts: network.hosts,
            switches: scenario.switches.len(),
            start_ns: self.start,
            end_ns: now.as_nanos(),
            flows: self.flows,
            window: self.measured.results(scenario, self.bytes.goodput),
            queuing_delay: self.queuing_delay(),
            slowdown,
            slowdown_by_size: self.slowdowns.split_at(&COARSE),
            slowdown_by_fine_size: self.slowdowns.split_at(&FINE),
            data_packet_hops: packets_of(&[Kind::Data, Kind::Sampled, Kind::Datagram]),
            bytes: Bytes {
                on_links: frames_on_links + signals_on_links,
                telemetry_on_links: stamps + self.bytes.telemetry_on_links,
                signals_on_links,
                ..self.bytes
            },
            drops: drops.map(|(&cause, count)| (cause.to_owned(), count)).collect(),
            drops_by_kind: (Kind::VARIANTS.iter().zip(self.dropped_kinds).filter(|it| it.1 > 0))
                .map(|(&kind, count)| (kind.to_owned(), count))
                .collect(),
            pauses: gates.map(|gate| gate.throttlings()).sum(),
            paused_ns: self.withheld_ns(now, ports),
            peak_queue_bytes: self.peak.0,
            peak_queue_port: self.peak.1.map(|port| network.port_name(port)),
            series: self.series,
            ..Results::default()
        }
    }
}

const UNASKED_LINES: usize = 8;
