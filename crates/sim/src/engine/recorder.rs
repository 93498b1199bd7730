//! The counters and samples that become a run's results.

use std::ops::Range;

use falcon_proto::{Rate, Time};
use falcon_switch::Signal;
use strum::{EnumCount, VariantNames};

use super::packet::Kind;
use super::ports::Ports;
use crate::observer::Completion;
use crate::results::{Bytes, COARSE, FINE, Flows, Line, Series, Slowdowns, Window};
use crate::traffic::ENDLESS;
use crate::{Port, Results, Scenario, traffic};

/// Why a packet was lost.
#[derive(Debug, Clone, Copy, VariantNames)]
#[strum(serialize_all = "snake_case")]
pub(super) enum Cause {
    QueueFull,
    HostQueueFull,
    Link,
    NoRoute,
    /// A paused host's acknowledgments, which the HPCC simulator lets out, have filled the headroom.
    UnpausedAck,
    /// A lossless class has overflowed, which fails the run.
    Overrun,
}

#[derive(Default)]
pub(super) struct Recorder {
    pub(super) bytes: Bytes,
    pub(super) flows: Flows,
    pub(super) drops: [u64; Cause::VARIANTS.len()],
    pub(super) dropped_kinds: [u64; Kind::COUNT],
    pub(super) signals: u64,
    /// The bytes that cross traffic has sent.
    pub(super) cross_traffic: u64,
    /// The packets of each kind that have been put on a link.
    pub(super) hops: [u64; Kind::COUNT],
    slowdowns: Slowdowns,
    window: Window,
    /// The bytes of the measured flows, unless one has no end.
    offered: Option<u64>,
    /// The goodput so far, as the measured time began and as it ended.
    goodput_at_edges: Vec<u64>,
    peak: (u64, Option<Port>),
    /// The ports and classes that have had a signal; and by wire, a bit for each such class.
    gates: Vec<(Port, usize)>,
    has_gate: Vec<u64>,

    start: u64,
    end: u64,
    expected_bytes: f64,
    series: Series,
    /// Since the last sample.
    deepest: u64,
    flow_bytes: [u64; 8],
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
        let start =
            scenario.traffic.iter().filter_map(|pattern| pattern.start()).min().unwrap_or(0);
        let finest = (scenario.extent.rtt / 4).min((scenario.end - start) / 256).max(1);
        Self {
            has_gate: vec![0; 2 * scenario.network.links.len()],
            offered: Some(0),
            start,
            end: scenario.end,
            expected_bytes: scenario.traffic.iter().map(|pattern| pattern.expected_bytes()).sum(),
            sent_before: vec![0; lines.len()],
            series: Series {
                interval_ns: scenario.sample.unwrap_or(finest),
                port_queue_bytes: lines.clone(),
                port_rates: lines,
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

    #[inline]
    pub(super) fn note_goodput(&mut self, line: Option<u8>, bytes: u64) {
        self.bytes.goodput += bytes;
        if let Some(line) = line {
            self.flow_bytes[usize::from(line)] += bytes;
        }
    }

    /// Counts a reliable flow, and gives it a line if it is large and one is left.
    pub(super) fn note_start(
        &mut self,
        scenario: &Scenario,
        now: u64,
        flow: &traffic::Flow,
    ) -> Option<u8> {
        self.flows.started += 1;
        if scenario.window.as_ref().is_some_and(|window| window.contains(&now)) {
            self.window.flows += 1;
            self.offered = self
                .offered
                .and_then(|sum| sum.checked_add(flow.size))
                .filter(|_| flow.size != ENDLESS);
        }
        let lines = &mut self.series.flow_rates;
        (lines.len() < self.flow_bytes.len() && flow.size >= 1_000_000).then(|| {
            let [from, to] = [flow.from, flow.to].map(|node| scenario.node_name(node));
            let name = format!("{}: {from} to {to}", lines.len() + 1);
            lines.push(Line { name, values: vec![0.0; self.series.goodput.len()] });
            lines.len() as u8 - 1
        })
    }

    pub(super) fn note_completion(&mut self, scenario: &Scenario, flow: &Completion) {
        self.flows.completed += 1;
        if scenario.window.as_ref().is_none_or(|window| window.contains(&flow.start.as_nanos())) {
            self.slowdowns.add(flow);
        }
    }

    pub(super) fn note_window(&mut self) {
        self.goodput_at_edges.push(self.bytes.goodput);
    }

    fn window(&self, scenario: &Scenario) -> Option<Window> {
        let Range { start, end } = scenario.window.clone()?;
        let network = &scenario.network;
        let rate: Rate = (0..network.hosts as u16).map(|host| network.rate_of(host)).sum();
        let load = |bytes: u64| bytes as f64 * 8e9 / (end - start) as f64 / rate.bps() as f64;
        // A run that ends sooner has nothing more to deliver.
        let [before, after] =
            [0, 1].map(|edge| *self.goodput_at_edges.get(edge).unwrap_or(&self.bytes.goodput));
        Some(Window {
            from_ns: start,
            until_ns: end,
            offered_load: self.offered.map(load),
            delivered_load: load(after - before),
            ..self.window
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
        Results {
            version: Results::VERSION,
            scenario: scenario.name.clone(),
            cc: transport.scheme.name.clone(),
            signal: transport.signal,
            seed: scenario.seed,
            unused_keys: scenario.unused_keys.clone(),
            notes: scenario.notes.clone(),
            hosts: network.hosts,
            switches: scenario.switches.len(),
            start_ns: self.start,
            end_ns: now.as_nanos(),
            flows: self.flows,
            window: self.window(scenario),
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
