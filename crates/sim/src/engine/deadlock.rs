//! Finding queues that wait for each other in a cycle.
//!
//! A stopped queue goes on only when a packet leaves the buffer that stopped it. It is stuck for good
//! if every packet of that buffer is itself in a queue that is stuck for good.

use std::collections::{BTreeMap, BTreeSet};

use super::context::Context;
use super::event::{Ending, Events, Rare};
use super::ports::SwitchNodes;
use crate::network::Link;
use crate::{Port, Scenario};

/// A port and a class.
type Queue = (Port, usize);

#[derive(Default)]
pub(super) struct DeadlockDetector {
    /// Longer than a signal and a packet take to cross any link, so none is in flight after it.
    interval: u64,
    /// The ports that have had packets and no permission to send, since the last check.
    ports: BTreeSet<Port>,
    /// The stopped queues of the last check, with what they had sent.
    before: BTreeMap<Queue, u64>,
}

impl DeadlockDetector {
    pub(super) fn new(scenario: &Scenario) -> Self {
        let slowest = scenario.network.links.iter().map(|link| crossing_time(scenario, link)).max();
        Self { interval: (4 * slowest.unwrap_or(0)).max(100_000), ..Self::default() }
    }

    #[cold]
    pub(super) fn note_stall(&mut self, port: Port, events: &mut Events) {
        if self.ports.is_empty() {
            events.schedule(events.now + self.interval, Rare::DeadlockCheck);
        }
        self.ports.insert(port);
    }

    /// Ends the run if there is a cycle among the queues that have not moved since the last check.
    pub(super) fn check(&mut self, cx: &mut Context, switches: &SwitchNodes) {
        let mut stopped = BTreeMap::new();
        for port in std::mem::take(&mut self.ports) {
            for class in 0..cx.scenario.classes.len() {
                if let Some(sent) = switches[port.node].stalled_at(port.index.into(), class) {
                    stopped.insert((port, class), sent);
                    self.note_stall(port, &mut cx.events);
                }
            }
        }
        let before = std::mem::replace(&mut self.before, stopped.clone());
        stopped.retain(|queue, sent| before.get(queue) == Some(sent));
        if let Some(cycle) = find_cycle(cx.scenario, switches, stopped.into_keys().collect()) {
            cx.events.end(Ending::Deadlock(cycle));
        }
    }

    /// Ends a run whose time is up. With no second check to come, it looks at what is on the links.
    pub(super) fn end_run(&self, cx: &mut Context, switches: &SwitchNodes) {
        let Context { scenario, events, .. } = cx;
        let signalled: BTreeSet<_> = (events.rare.iter())
            .filter_map(|(_, event)| match *event {
                Rare::Throttle(port, class, _) => Some((port, class)),
                _ => None,
            })
            .collect();
        let classes = scenario.classes.len();
        let queues =
            self.ports.iter().flat_map(|&port| (0..classes).map(move |class| (port, class)));
        let is_quiet = |&(port, class): &Queue| {
            let switch = &switches[port.node];
            let last_arrival = switch.gate(port.index.into(), class).changed().as_nanos()
                + crossing_time(scenario, scenario.network.link_at(port));
            switch.stalled_at(port.index.into(), class).is_some()
                && last_arrival < events.now
                && !signalled.contains(&(port, class))
        };
        let cycle = find_cycle(scenario, switches, queues.filter(is_quiet).collect());
        events.end(cycle.map_or(Ending::Finished, Ending::Deadlock));
    }
}

fn find_cycle(
    scenario: &Scenario,
    switches: &SwitchNodes,
    mut stuck: BTreeSet<Queue>,
) -> Option<Vec<Port>> {
    // For each queue that feeds a switch, the suspects there that hold its packets, and how much.
    let mut holders = BTreeMap::<Queue, Vec<(Queue, u64)>>::new();
    for &(port, class) in &stuck {
        for (ingress, bytes) in switches[port.node].origins(port.index.into(), class) {
            let feeder = scenario.peer(Port { index: ingress as u16, ..port });
            holders.entry((feeder, class)).or_default().push(((port, class), bytes));
        }
    }
    loop {
        let is_stuck = |&queue: &Queue| {
            let suspects = holders.get(&queue).into_iter().flatten();
            let held: u64 =
                suspects.filter_map(|(holder, bytes)| stuck.get(holder).and(Some(bytes))).sum();
            let next = scenario.peer(queue.0);
            held > 0 && held == switches[next.node].buffered(next.index.into(), queue.1)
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

/// The most nanoseconds from a frame's start to its arrival, behind a few signals.
fn crossing_time(scenario: &Scenario, link: &Link) -> u64 {
    link.delay + 8 * 8_000_000_000 * u64::from(scenario.transport.max_frame()) / link.rate.bps()
}
