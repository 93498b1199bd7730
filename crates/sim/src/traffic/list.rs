//! Flows that are named one by one.

use std::collections::VecDeque;
use std::sync::Arc;

use fastrand::Rng;

use super::{ENDLESS, Flow, Pattern};

#[derive(Debug, Clone)]
pub(crate) struct List {
    timed: Arc<[(u64, Flow)]>,
    started: usize,
    /// A flow's milestones are indices into this list.
    triggers: Vec<Trigger>,
}

/// Starts its flows at the last of its firings, or if it is multishot one at each.
#[derive(Debug, Clone, Default)]
pub(crate) struct Trigger {
    pub(crate) waiting: VecDeque<Flow>,
    pub(crate) firings_left: u64,
    pub(crate) is_multishot: bool,
}

impl List {
    pub(crate) fn new(mut timed: Vec<(u64, Flow)>, triggers: Vec<Trigger>) -> Self {
        timed.sort_by_key(|&(start, _)| start);
        Self { timed: timed.into(), started: 0, triggers }
    }

    pub(crate) fn last_start(&self) -> u64 {
        self.timed.last().map_or(0, |&(start, _)| start)
    }
}

impl Pattern for List {
    fn start(&self) -> Option<u64> {
        self.timed.get(self.started).map(|&(start, _)| start)
    }

    fn wake(&mut self, now: u64, _: &mut Rng, flows: &mut Vec<Flow>) -> Option<u64> {
        while self.start()? <= now {
            flows.push(self.timed[self.started].1);
            self.started += 1;
        }
        self.start()
    }

    fn reached(&mut self, _: u64, milestone: u32, flows: &mut Vec<Flow>) -> Option<u64> {
        let trigger = &mut self.triggers[milestone as usize];
        trigger.firings_left = trigger.firings_left.saturating_sub(1);
        if trigger.is_multishot {
            flows.extend(trigger.waiting.pop_front());
        } else if trigger.firings_left == 0 {
            flows.extend(trigger.waiting.drain(..));
        }
        None
    }

    fn expected_bytes(&self) -> f64 {
        let waiting = self.triggers.iter().flat_map(|trigger| &trigger.waiting);
        (self.timed.iter().map(|(_, flow)| flow).chain(waiting))
            .map(|flow| if flow.size == ENDLESS { f64::INFINITY } else { flow.size as f64 })
            .sum()
    }

    fn waiting(&self) -> u64 {
        self.triggers.iter().map(|trigger| trigger.waiting.len() as u64).sum()
    }
}
