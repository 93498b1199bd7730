//! REPS (Bonato et al., 2024): a label whose packet came through unmarked is used again.
//!
//! The settings are those of Ultra Ethernet's htsim.

use std::collections::VecDeque;

use fastrand::Rng;

/// Times are in nanoseconds.
#[derive(Default)]
pub(super) struct Reps {
    /// The latest good labels, of which the last `fresh` have not been used since.
    good: VecDeque<u16>,
    fresh: usize,
    /// After a timeout it tries no new labels until then, since they may lead to a failed link.
    frozen_until: Option<u64>,
    to_explore: u8,
}

impl Reps {
    pub(super) fn next(&mut self, random: &mut Rng) -> u16 {
        if self.to_explore > 0 {
            self.to_explore -= 1;
        } else if self.fresh > 0 {
            self.fresh -= 1;
            return self.good[self.good.len() - 1 - self.fresh];
        } else if self.frozen_until.is_some() && !self.good.is_empty() {
            self.good.rotate_left(1);
            return self.good[self.good.len() - 1];
        }
        random.u16(..)
    }

    pub(super) fn on_ack(&mut self, now: u64, label: u16, is_congested: bool) {
        if self.frozen_until.is_some_and(|until| now > until) {
            *self = Self { to_explore: EXPLORED_AFTER_THAW, ..Self::default() };
        }
        if !is_congested {
            if self.good.len() == KEPT_LABELS {
                self.good.pop_front();
            }
            self.good.push_back(label);
            self.fresh = (self.fresh + 1).min(KEPT_LABELS);
        }
    }

    pub(super) fn on_timeout(&mut self, now: u64) {
        if self.to_explore == 0 {
            self.frozen_until.get_or_insert(now + FREEZE);
        }
    }
}

const KEPT_LABELS: usize = 8;
const FREEZE: u64 = 10_000_000;
const EXPLORED_AFTER_THAW: u8 = 16;
