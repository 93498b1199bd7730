//! Finding queues that wait for each other in a circle.
//!
//! A stopped queue goes on only when a packet leaves the buffer that stopped it. It is stuck for good
//! if every packet of that buffer is itself in a queue that is stuck for good.

use std::collections::{BTreeMap, BTreeSet};

use super::{Ending, Engine, Rare};
use crate::network::Link;
use crate::{Port, Scenario};

/// A port and a class.
type Queue = (Port, usize);

pub(super) struct Stalls {
    /// Longer than a signal and a packet take to cross any link, so none is on its way after it.
    interval: u64,
    /// The ports that have had packets and no leave to send, since the last check.
    ports: BTreeSet<Port>,
    /// The stopped queues of the last check, with what they had sent.
    before: BTreeMap<Queue, u64>,
}

impl Stalls {
    pub(super) fn new(scenario: &Scenario) -> Self {
        let slowest = scenario.network.links.iter().map(|link| crossing_time(scenario, link)).max();
        Self {
            interval: (4 * slowest.unwrap_or(0)).max(100_000),
            ports: BTreeSet::new(),
            before: BTreeMap::new(),
        }
    }
}

impl Engine<'_> {
    #[cold]
    pub(super) fn note_stall(&mut self, port: Port) {
        if self.stalls.ports.is_empty() {
            self.schedule(self.now + self.stalls.interval, Rare::DeadlockCheck);
        }
        self.stalls.ports.insert(port);
    }

    pub(super) fn check_for_deadlock(&mut self) {
        let mut stopped = BTreeMap::new();
        for port in std::mem::take(&mut self.stalls.ports) {
            for class in 0..self.scenario.classes.len() {
                if let Some(sent) = self.switch(port.node).stalled_at(port.index.into(), class) {
                    stopped.insert((port, class), sent);
                    self.note_stall(port);
                }
            }
        }
        let before = std::mem::replace(&mut self.stalls.before, stopped.clone());
        stopped.retain(|queue, sent| before.get(queue) == Some(sent));
        if let Some(cycle) = self.find_cycle(stopped.into_keys().collect()) {
            self.end(Ending::Deadlock(cycle));
        }
    }

    /// Ends a run whose time is up. With no second check to come, it looks at what is on the links.
    pub(super) fn end_in_time(&mut self) {
        let signalled: BTreeSet<_> = (self.rare.iter())
            .filter_map(|(_, event)| {
                if let Rare::Throttle(port, class, _) = *event { Some((port, class)) } else { None }
            })
            .collect();
        let queues = self
            .stalls
            .ports
            .iter()
            .flat_map(|&port| (0..self.scenario.classes.len()).map(move |class| (port, class)));
        let is_quiet = |&(port, class): &Queue| {
            let switch = &self.switches[usize::from(port.node) - self.hosts];
            let last_arrival = self.gate(port, class).changed().as_nanos()
                + crossing_time(self.scenario, self.scenario.network.link_at(port));
            switch.stalled_at(port.index.into(), class).is_some()
                && last_arrival < self.now
                && !signalled.contains(&(port, class))
        };
        let cycle = self.find_cycle(queues.filter(is_quiet).collect());
        self.end(cycle.map_or(Ending::Finished, Ending::Deadlock));
    }

    fn find_cycle(&mut self, mut stuck: BTreeSet<Queue>) -> Option<Vec<Port>> {
        // For each queue that feeds a switch, the suspects there that hold its packets, and how much.
        let mut holders = BTreeMap::<Queue, Vec<(Queue, u64)>>::new();
        for &(port, class) in &stuck {
            for (ingress, bytes) in self.switch(port.node).origins(port.index.into(), class) {
                let feeder = self.scenario.peer(Port { index: ingress as u16, ..port });
                holders.entry((feeder, class)).or_default().push(((port, class), bytes));
            }
        }
        loop {
            let is_stuck = |&queue: &Queue| {
                let held = holders
                    .get(&queue)
                    .into_iter()
                    .flatten()
                    .filter(|(holder, _)| stuck.contains(holder));
                let (held, next) =
                    (held.map(|(_, bytes)| bytes).sum::<u64>(), self.scenario.peer(queue.0));
                held > 0
                    && held
                        == self.switches[usize::from(next.node) - self.hosts]
                            .buffered(next.index.into(), queue.1)
            };
            let still: BTreeSet<_> = stuck.iter().copied().filter(is_stuck).collect();
            if std::mem::replace(&mut stuck, still).len() == stuck.len() {
                break;
            }
        }
        let mut walk = vec![*stuck.first()?];
        loop {
            let next = holders.get(walk.last()?)?.first()?.0;
            if let Some(start) = walk.iter().position(|&seen| seen == next) {
                return Some(walk[start..].iter().map(|&(port, _)| port).collect());
            }
            walk.push(next);
        }
    }
}

/// The most nanoseconds from a frame's start to its arrival, behind a few signals.
fn crossing_time(scenario: &Scenario, link: &Link) -> u64 {
    link.delay + 8 * 8_000_000_000 * u64::from(scenario.transport.max_frame()) / link.rate
}
