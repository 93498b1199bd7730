//! Compares bare probes with the check probes beside them.
//!
//! A router without FALCON may pick a class by protocol or port at a fixed offset, where a check probe
//! has its extension headers. A bare probe has the monitored flow's there. No node records it, so the
//! two are compared from end to end, on the receiver's clock.

use std::collections::VecDeque;

use super::stretch::{CONFIRMATIONS, Finding};
use super::timing::{MICROSECOND, MILLISECOND, Timing, median};
use super::{LOSS_WINDOW, TIMEOUT};
use crate::Time;

#[derive(Debug)]
pub(super) struct FlowCheck {
    /// Newest first.
    trials: VecDeque<Trial>,
    /// How many more check probes the caller has to see a flow, before there seems to be none.
    patience: u8,
    /// Whether the flow has been as fast as the check probes, so that no longer route explains a delay.
    has_kept_up: bool,
    /// A followed flow is checked on any path, since a bridge or a host may filter by port too.
    pub(super) is_followed: bool,
}

#[derive(Debug)]
struct Trial {
    nonce: u64,
    check_nonce: u64,
    sent: Time,
    is_long: bool,
    is_answered: bool,
    is_loss_explained: bool,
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
    pub(super) fn new() -> Self {
        Self { trials: VecDeque::new(), patience: PATIENCE, has_kept_up: false, is_followed: false }
    }

    pub(super) fn on_probe(&mut self, now: Time, nonce: u64, check_nonce: u64, is_long: bool) {
        self.patience = 0;
        let latest = self.samples().next();
        self.has_kept_up |= latest.is_some_and(|sample| !is_late(sample));
        self.trials.truncate(MAX_TRIALS - 1);
        self.trials.push_front(Trial {
            nonce,
            check_nonce,
            sent: now,
            is_long,
            is_answered: false,
            is_loss_explained: false,
            bare: None,
            check: None,
        });
    }

    pub(super) fn on_no_traffic(&mut self) {
        self.trials.clear();
        self.patience = self.patience.saturating_sub(1);
        self.has_kept_up = false;
    }

    pub(super) fn is_suspect(&self) -> bool {
        let is_awaited = self.trials.front().is_some_and(|trial| !trial.is_answered);
        is_awaited || self.samples().next().is_some_and(is_late)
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

    pub(super) fn on_check(&mut self, nonce: u64, check: Option<Reference>, explains_loss: bool) {
        if let Some(trial) = self.trials.iter_mut().find(|trial| trial.check_nonce == nonce) {
            let longer = if trial.is_long { LONG_FRAME_TIME } else { 0 };
            trial.check = check.map(|it| Reference { tolerance: it.tolerance + longer, ..it });
            trial.is_loss_explained = explains_loss;
        }
    }

    /// Whether each bare probe whose fate is known was lost, with no reading to account for that.
    pub(super) fn losses(&self, now: Time) -> impl Iterator<Item = bool> {
        let is_open = move |trial: &&Trial| !trial.is_answered && now - trial.sent < TIMEOUT;
        let settled = self.trials.iter().skip_while(is_open).take(LOSS_WINDOW);
        settled.map(|trial| !trial.is_answered && !trial.is_loss_explained)
    }

    /// What the flow meets beyond both the readings and the check probes.
    pub(super) fn assess(&self, is_lossy: bool) -> Finding {
        let extra = |(by_flow, check): (i64, Reference)| by_flow - check.unmet;
        let latest = || self.samples().take(CONFIRMATIONS);
        let delay = median(latest().map(extra));
        match latest().filter(|&sample| is_late(sample)).count() {
            CONFIRMATIONS => {
                // ECMP may give the flow a longer route than the probes, whose delay is steady.
                let middle = median(self.samples().map(extra));
                let jitter = median(self.samples().map(|sample| (extra(sample) - middle).abs()));
                if self.has_kept_up || is_lossy || jitter >= STEADY {
                    Finding::Found { delay, is_estimate: false, at_most: None }
                } else {
                    Finding::Suspected { at_most: delay }
                }
            }
            // One alone may have met a stalled CPU.
            late if late > usize::from(self.has_kept_up) => Finding::Pending,
            _ if self.patience > 0 => Finding::Unknown,
            _ if latest().count() == 0 && !self.trials.is_empty() => Finding::Pending,
            _ => Finding::Clear(0),
        }
    }

    /// By how much the flow is faster than the check probes, whose queue is then not the flow's.
    pub(super) fn lead(&self) -> i64 {
        let latest = || self.samples().take(CONFIRMATIONS);
        let ahead = latest().filter(|(by_flow, check)| -by_flow > check.tolerance).count();
        if ahead == CONFIRMATIONS { -median(latest().map(|sample| sample.0)) } else { 0 }
    }

    /// How much longer each bare probe took than its check probe, newest first.
    fn samples(&self) -> impl Iterator<Item = (i64, Reference)> {
        let both = self.trials.iter().filter_map(|trial| trial.bare.zip(trial.check));
        both.map(|(bare, check)| (bare.forward_over(check.timing), check))
    }
}

fn is_late((by_flow, check): (i64, Reference)) -> bool {
    by_flow - check.unmet > check.tolerance
}

/// Those that may yet be answered, and as many again.
const MAX_TRIALS: usize = 2 * LOSS_WINDOW;
/// What a long bare probe takes to cross an unread link of 2 Mb/s.
const LONG_FRAME_TIME: i64 = 5 * MILLISECOND;
const PATIENCE: u8 = 3;
/// A full FIFO's delay ranges over one frame's time, which gives this much at about 60 Mb/s.
const STEADY: i64 = 50 * MICROSECOND;
