//! Compares bare probes with the check probes beside them.
//!
//! A router, a bridge or a host may pick a class by protocol or port at a fixed offset, where a check probe
//! has its extension headers. A bare probe has the monitored flow's there. No node records it, so the
//! two are compared from end to end, on the receiver's clock.

use std::collections::VecDeque;

use falcon_wire::follow::Flow;

use super::stretch::{CONFIRMATIONS, Finding};
use super::timing::{MICROSECOND, MILLISECOND, Timing, median};
use super::{LOSS_WINDOW, TIMEOUT};
use crate::Time;
use crate::source::SeenFlow;

#[derive(Debug, Default)]
pub(super) struct FlowCheck {
    /// Newest first.
    trials: VecDeque<Trial>,
    /// The flows that are sending, in the order of their next turns.
    turns: VecDeque<Turn>,
    /// How many more flows must keep up before the first all-clear. `None` until the flows are known.
    unchecked: Option<usize>,
    pub(super) is_followed: bool,
}

#[derive(Debug)]
struct Turn {
    flow: Flow,
    /// Whether it has been as fast as the check probes, so that no longer route explains a delay.
    has_kept_up: bool,
}

#[derive(Debug)]
struct Trial {
    flow: Flow,
    nonce: u64,
    check_nonce: u64,
    sent: Time,
    is_long: bool,
    is_answered: bool,
    /// Known once its check probe's fate is.
    is_loss_explained: Option<bool>,
    /// The flow may have waited in its own queue at a node, which holds up no other traffic.
    is_excused: bool,
    bare: Option<Timing>,
    check: Option<Reference>,
}

/// A check probe's crossing of the whole path.
#[derive(Debug, Clone, Copy)]
pub(super) struct Reference {
    pub(super) timing: Timing,
    /// The delay that was read and that it did not meet, as in the flow's own queue at a node.
    pub(super) unmet: i64,
    pub(super) tolerance: i64,
}

impl FlowCheck {
    /// Gives the index of the flow whose turn it is. A flow keeps its turn until it has kept up.
    pub(super) fn on_probe(
        &mut self,
        now: Time,
        [nonce, check_nonce]: [u64; 2],
        flows: &[SeenFlow],
    ) -> Option<usize> {
        let index_of = |flow: Flow| flows.iter().position(|seen| seen.flow == flow);
        let mut unchecked = self.unchecked.unwrap_or(flows.len());
        if let Some(turn) = self.turns.front_mut() {
            let mut trials = self.trials.iter().take_while(|trial| trial.flow == turn.flow);
            let is_cleared = |trial: &Trial| match trial.sample() {
                Some(sample) => Some(!is_late(sample)),
                None => (trial.is_loss_explained == Some(true) && now - trial.sent >= TIMEOUT)
                    .then_some(true),
            };
            if trials.find_map(is_cleared) == Some(true) {
                unchecked = unchecked.saturating_sub(usize::from(!turn.has_kept_up));
                turn.has_kept_up = true;
                self.turns.rotate_left(1);
            }
        }
        self.turns.retain(|turn| index_of(turn.flow).is_some());
        for &SeenFlow { flow, .. } in flows {
            if self.turns.iter().all(|turn| turn.flow != flow) {
                self.turns.push_back(Turn { flow, has_kept_up: false });
            }
        }
        let waiting = self.turns.iter().filter(|turn| !turn.has_kept_up).count();
        self.unchecked = Some(unchecked.min(waiting));
        let Some(index) = self.turns.front().and_then(|turn| index_of(turn.flow)) else {
            self.trials.clear();
            return None;
        };
        self.trials.truncate(MAX_TRIALS - 1);
        self.trials.push_front(Trial {
            flow: flows[index].flow,
            nonce,
            check_nonce,
            sent: now,
            is_long: flows[index].is_long,
            is_answered: false,
            is_loss_explained: None,
            is_excused: false,
            bare: None,
            check: None,
        });
        Some(index)
    }

    /// When the bare probe with this nonce left, if its reply is awaited.
    pub(super) fn awaited(&self, nonce: u64) -> Option<Time> {
        Some(self.trials.iter().find(|trial| trial.nonce == nonce && !trial.is_answered)?.sent)
    }

    pub(super) fn on_reply(&mut self, nonce: u64, timing: Option<Timing>) {
        if let Some(trial) = self.trials.iter_mut().find(|trial| trial.nonce == nonce) {
            trial.is_answered = true;
            trial.bare = timing;
        }
    }

    pub(super) fn on_check(
        &mut self,
        nonce: u64,
        check: Option<Reference>,
        explains_loss: bool,
        has_flow_backlog: bool,
    ) {
        if let Some(trial) = self.trials.iter_mut().find(|trial| trial.check_nonce == nonce) {
            let longer = if trial.is_long { LONG_FRAME_TIME } else { 0 };
            trial.check = check.map(|it| Reference { tolerance: it.tolerance + longer, ..it });
            trial.is_excused = has_flow_backlog && !self.is_followed;
            trial.is_loss_explained = Some(explains_loss || trial.is_excused);
        }
    }

    /// Whether each bare probe whose fate is known was lost, with no reading to account for that.
    pub(super) fn losses(&self, now: Time) -> impl Iterator<Item = bool> {
        let is_open = move |trial: &&Trial| !trial.is_answered && now - trial.sent < TIMEOUT;
        let settled = self.trials.iter().skip_while(is_open).take(LOSS_WINDOW);
        settled.map(|trial| !trial.is_answered && trial.is_loss_explained == Some(false))
    }

    /// What the flow meets beyond both the readings and the check probes.
    pub(super) fn assess(&self, is_lossy: bool) -> Finding {
        let extra = |(by_flow, check): (i64, Reference)| by_flow - check.unmet;
        let latest = || self.samples().take(CONFIRMATIONS);
        let delay = median(latest().map(extra));
        let has_kept_up = self.turns.front().is_some_and(|turn| turn.has_kept_up);
        match latest().filter(|&sample| is_late(sample)).count() {
            CONFIRMATIONS => {
                // ECMP may give the flow a longer route than the probes, whose delay is steady.
                let middle = median(self.samples().map(extra));
                let jitter = median(self.samples().map(|sample| (extra(sample) - middle).abs()));
                if has_kept_up || is_lossy || jitter >= STEADY {
                    Finding::Found { delay, is_estimate: false, at_most: None }
                } else {
                    Finding::Suspected { at_most: delay }
                }
            }
            // One alone may have met a stalled CPU.
            late if late > usize::from(self.unchecked == Some(0)) => Finding::Pending,
            _ if self.unchecked != Some(0) && self.is_overtaken() => Finding::Pending,
            _ if self.unchecked != Some(0) => Finding::Unknown,
            _ if latest().count() == 0
                && self.trials.iter().any(|it| it.is_loss_explained != Some(true)) =>
            {
                Finding::Unknown
            }
            _ => Finding::Clear(0),
        }
    }

    /// By how much the flow is faster than the check probes, whose queue is then not the flow's.
    pub(super) fn lead(&self) -> i64 {
        let latest = || self.samples().take(CONFIRMATIONS);
        let ahead = latest().filter(|(by_flow, check)| -by_flow > check.tolerance).count();
        if ahead == CONFIRMATIONS { -median(latest().map(|sample| sample.0)) } else { 0 }
    }

    /// Whether check probes have come back without the bare probes that left with them.
    fn is_overtaken(&self) -> bool {
        let unanswered = self.trials.iter().take_while(|trial| !trial.is_answered);
        unanswered.filter(|trial| trial.is_loss_explained == Some(false)).count() > 1
    }

    fn samples(&self) -> impl Iterator<Item = (i64, Reference)> {
        self.trials.iter().filter_map(Trial::sample)
    }
}

impl Trial {
    /// How much longer the bare probe took than its check probe.
    fn sample(&self) -> Option<(i64, Reference)> {
        let check = self.check?;
        if self.is_excused {
            return Some((0, check));
        }
        Some((self.bare?.forward_over(check.timing), check))
    }
}

fn is_late((by_flow, check): (i64, Reference)) -> bool {
    by_flow - check.unmet > check.tolerance
}

/// Those that may yet be answered, and as many again.
const MAX_TRIALS: usize = 2 * LOSS_WINDOW;
/// What a long bare probe takes to cross an unread link of 2 Mb/s.
const LONG_FRAME_TIME: i64 = 5 * MILLISECOND;
/// A full FIFO's delay ranges over one frame's time, which gives this much at about 60 Mb/s.
const STEADY: i64 = 50 * MICROSECOND;
