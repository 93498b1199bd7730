//! How probes get replies where the plain way gets none, or none with all readings.
//!
//! A reply that is addressed to its source needs no routes of its own, but misses a node where routing
//! is asymmetric. One that is addressed to the nodes needs routes to them. And if the destination is
//! silent, a node may answer a probe whose hop limit ends there. *Trials* find which works. They are
//! probes without numbers, whose loss does not count.

use std::collections::VecDeque;
use std::time::Duration;

use super::HOP_LIMIT;
use crate::Time;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Mode {
    pub(super) hop_limit: u8,
    pub(super) is_direct: bool,
}

#[derive(Debug, Default)]
pub(super) struct Reach {
    /// The node that answers for a silent destination.
    last_node: Option<u8>,
    uses_locators: bool,
    trials: VecDeque<(u64, Mode)>,
    /// When the first probe since the latest reply left.
    silent_since: Option<Time>,
    rtt: Duration,
    /// The hop limit that the search for the last node has come to, and when it goes on.
    search: (u8, Time),
    next_full_trial: Time,
    /// When locators are to be tried, and when they last were.
    locators_due: Option<Time>,
    locators_tried: Option<Time>,
    /// Until then a better way may be found, so a reply that has missed nodes is not worth a report.
    hold_until: Time,
}

impl Reach {
    pub(super) fn mode(&self) -> Mode {
        Mode { hop_limit: self.last_node.unwrap_or(HOP_LIMIT), is_direct: !self.uses_locators }
    }

    /// Says whether the probes that are outstanding went a way that has failed.
    pub(super) fn on_probe(&mut self, now: Time) -> bool {
        let since = *self.silent_since.get_or_insert(now);
        let has_failed = self.uses_locators && now - since > self.patience();
        if has_failed {
            self.uses_locators = false;
            self.silent_since = Some(now);
        }
        has_failed
    }

    /// Says whether to hold a reply back, since a trial may be about to find a better way.
    pub(super) fn on_miss(&mut self, now: Time, rtt: Duration) -> bool {
        if !self.uses_locators && self.locators_due.is_none() {
            self.locators_due = Some(self.locators_tried.map_or(now, |then| then + RETRY));
            if self.locators_tried.is_none() {
                self.hold_until = now + 2 * rtt + SLACK;
            }
        }
        self.silent_since = None;
        now < self.hold_until
    }

    /// Whether a node further on may be about to answer.
    pub(super) fn is_searching(&self, now: Time) -> bool {
        self.last_node.is_some() && now < self.hold_until
    }

    pub(super) fn on_reply(&mut self, rtt: Duration, is_partial: bool, routers: u8) {
        self.silent_since = None;
        self.rtt = rtt;
        if !is_partial || self.last_node.is_some_and(|last| routers > last) {
            self.last_node = None;
            self.search.0 = 0;
        }
    }

    /// `searches` says whether to look for a node that answers.
    pub(super) fn next_trial(&self, searches: bool) -> Option<Time> {
        let is_under_way = self.search.0 > 0 || self.last_node.is_some();
        let search = match self.silent_since {
            _ if is_under_way => Some(self.search.1),
            since => since.map(|since| self.search.1.max(since + self.patience())),
        };
        let full = self.last_node.map(|_| self.next_full_trial);
        [self.locators_due, search.filter(|_| searches), full].into_iter().flatten().min()
    }

    /// Call it once [`Self::next_trial`] has come.
    pub(super) fn start_trial(&mut self, now: Time, nonce: u64) -> Mode {
        let mode = if self.locators_due.take_if(|due| *due <= now).is_some() {
            self.locators_tried = Some(now);
            Mode { is_direct: false, ..self.mode() }
        } else if self.last_node.is_some() && self.next_full_trial <= now {
            self.next_full_trial = now + FULL_TRIAL_GAP;
            Mode { hop_limit: HOP_LIMIT, is_direct: true }
        } else {
            let hop_limit = self.search.0 + 1;
            self.search = if hop_limit < MAX_SEARCHED {
                (hop_limit, now + SEARCH_GAP)
            } else {
                (0, now + RETRY)
            };
            Mode { hop_limit, is_direct: true }
        };
        self.trials.truncate(MAX_TRIALS - 1);
        self.trials.push_front((nonce, mode));
        mode
    }

    pub(super) fn awaits(&self, nonce: u64) -> bool {
        self.trials.iter().any(|trial| trial.0 == nonce)
    }

    /// Says whether probes now go another way.
    pub(super) fn on_trial_reply(
        &mut self,
        now: Time,
        nonce: u64,
        is_partial: bool,
        is_complete: bool,
    ) -> bool {
        let before = self.mode();
        let found = self.trials.iter().position(|trial| trial.0 == nonce);
        let Some((_, mode)) = found.and_then(|at| self.trials.remove(at)) else { return false };
        let is_silent = self.silent_since.is_some_and(|since| now - since > self.patience());
        if !mode.is_direct {
            self.uses_locators |= is_complete;
        } else if !is_partial || mode.hop_limit == HOP_LIMIT {
            self.last_node = None;
            self.search.0 = 0;
        } else if is_silent || self.last_node.is_some_and(|last| mode.hop_limit > last) {
            if self.last_node.replace(mode.hop_limit).is_none() {
                self.hold_until = now + SEARCH_GAP * MAX_SEARCHED.into() + SLACK;
            }
            self.next_full_trial = now + FULL_TRIAL_GAP;
        }
        let has_changed = self.mode() != before;
        self.silent_since = self.silent_since.filter(|_| !has_changed);
        has_changed
    }

    fn patience(&self) -> Duration {
        super::OVERDUE.max(3 * self.rtt)
    }
}

/// The routers among which a node may answer for a silent host.
const MAX_SEARCHED: u8 = 16;
const SEARCH_GAP: Duration = Duration::from_millis(5);
const FULL_TRIAL_GAP: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_secs(10);
/// For the caller to send a trial.
const SLACK: Duration = Duration::from_millis(50);
const MAX_TRIALS: usize = 32;
