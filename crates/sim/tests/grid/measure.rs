//! Runs a cell, and takes its figures at the bottleneck after the warm-up.

use std::collections::VecDeque;
use std::path::Path;

use falcon_config::{File, Override};
use falcon_proto::Time;
use falcon_sim::observer::{Completion, Step};
use falcon_sim::{Observer, Port, Scenario, Schemes};

use super::cell::{Beside, Cell, FRAME};

/// Of the flows under test.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Figures {
    /// The part of the link that their data takes.
    pub(crate) goodput: f64,
    pub(crate) drops: u64,
    pub(crate) p99_ms: f64,
    pub(crate) jain: f64,
    /// Of those that end.
    pub(crate) median_slowdown: Option<f64>,
    /// The part of the link that probes take, or replies on the reverse link if that is more.
    pub(crate) telemetry: f64,
}

struct Bottleneck<'a> {
    cell: &'a Cell,
    node: u16,
    warm: Time,
    /// The data class's packets: when each came, and by which port.
    queue: VecDeque<(Time, usize)>,
    depth: f64,
    /// By port.
    bytes: Vec<f64>,
    waits: Vec<f64>,
    slowdowns: Vec<f64>,
    drops: u64,
    telemetry: [f64; 2],
}

/// `settings` are like `transport.parameters.falcon.fill=1`.
pub(crate) fn measure(cell: &Cell, cc: &str, settings: &[&str]) -> Figures {
    let text = cell.scenario(cc);
    let file = settings.iter().fold(File::new("cell", &text), |file, setting| {
        let (key, value) = setting.split_once('=').expect("a setting is like key=value");
        file.with(Override::new(key, value, *setting))
    });
    let scenario = Scenario::parse(&file, Path::new("."), &Schemes::default());
    let seconds = cell.seconds();
    let mut seen = Bottleneck {
        cell,
        node: 2 * text.matches("from = ").count() as u16,
        warm: Time::from_nanos((seconds / 3.0 * 1e9) as u64),
        queue: VecDeque::new(),
        depth: 0.0,
        bytes: vec![0.0; 2 * cell.senders + 10],
        waits: Vec::new(),
        slowdowns: Vec::new(),
        drops: 0,
        telemetry: [0.0; 2],
    };
    scenario.unwrap_or_else(|error| panic!("{cell}: {error}")).run(&mut seen).unwrap();

    let link_bytes = cell.bps / 8.0 * seconds * 2.0 / 3.0;
    let through = &seen.bytes[1..=cell.senders];
    let squares: f64 = through.iter().map(|bytes| bytes * bytes).sum();
    Figures {
        goodput: seen.bytes[..=seen.last_tested()].iter().sum::<f64>() / link_bytes,
        drops: seen.drops,
        jain: through.iter().sum::<f64>().powi(2) / squares / cell.senders as f64,
        p99_ms: percentile(&mut seen.waits, 99).unwrap_or(f64::NAN),
        median_slowdown: percentile(&mut seen.slowdowns, 50),
        telemetry: seen.telemetry[0].max(seen.telemetry[1]) / link_bytes,
    }
}

fn percentile(values: &mut [f64], percent: usize) -> Option<f64> {
    let index = values.len() * percent / 100;
    (!values.is_empty()).then(|| *values.select_nth_unstable_by(index, f64::total_cmp).1)
}

impl Bottleneck<'_> {
    fn last_tested(&self) -> usize {
        self.cell.senders * if self.cell.beside == Beside::SecondBottleneck { 2 } else { 1 }
    }
}

impl Observer for Bottleneck<'_> {
    fn wants_packets(&self) -> bool {
        true
    }

    fn on_flow(&mut self, flow: &Completion) {
        self.slowdowns.extend((flow.start >= self.warm).then(|| flow.slowdown()));
    }

    fn on_probe(&mut self, now: Time, port: Port, packet: &[u8]) {
        let direction = port.node.checked_sub(self.node).filter(|&switch| switch < 2);
        if let Some(direction) = direction.filter(|_| port.index == 0 && now >= self.warm) {
            self.telemetry[usize::from(direction)] += (packet.len() + 14) as f64;
        }
    }

    fn on_packet(&mut self, now: Time, step: &Step) {
        if step.port.node != self.node || step.port.index != 0 || step.class != 1 {
            return;
        }
        let size = f64::from(step.size);
        let port = usize::from(step.ingress.unwrap());
        let counts = now >= self.warm && port <= self.last_tested();
        if step.is_leaving {
            let (came, queued_port) = self.queue.pop_front().unwrap();
            assert_eq!(queued_port, port, "the switch drops otherwise than this model of it");
            self.depth -= size;
            if counts && (size == FRAME || self.cell.load != super::cell::Load::Bulk) {
                self.bytes[port] += size;
                self.waits.push((now - came).as_secs_f64() * 1e3);
            }
        } else if self.depth > 0.0 && self.depth + size > self.cell.buffer() {
            self.drops += u64::from(counts);
        } else {
            self.depth += size;
            self.queue.push_back((now, port));
        }
    }
}
