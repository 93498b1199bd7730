//! Whether a stretch's least delay is that of empty queues.
//!
//! A queue that stood before the first probe, and that no class passes, is part of the least delay.
//! On a slow link it shows as jitter. On a fast one it can be as steady as a cable, so where a queue is
//! not read, only clocks that agree can rule it out.

use std::collections::VecDeque;

use super::floor::Floor;
use super::timing::{MICROSECOND, MILLISECOND, Timing, median};

#[derive(Debug, Default)]
pub(super) struct StandingQueue {
    is_ruled_out: bool,
    samples: usize,
    /// The latest probes that were near the floor, each with what was read then.
    lowest: VecDeque<(Timing, i64)>,
    varies: Option<bool>,
    /// What was read when the floor was set.
    read_at_floor: i64,
    /// Whether the stretch is one link whose queue is read. Its own delay may well differ by direction.
    pub(super) is_direct: bool,
    pub(super) has_unread_queue: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Standing {
    No,
    /// Too few probes to tell.
    Unknown,
    /// The same, but the first ones speak for it.
    Pending,
    Suspected,
    Estimated(i64),
}

impl StandingQueue {
    /// A priority class has passed the queue, so the floor does not hold it.
    pub(super) fn rule_out(&mut self) {
        self.is_ruled_out = true;
    }

    /// `read` is the delay that was read, and `frames` what a reading may leave out.
    pub(super) fn add(
        &mut self,
        timing: Timing,
        [read, frames]: [i64; 2],
        is_near_floor: bool,
        floor: &Floor,
    ) {
        if !self.is_open(floor) {
            return;
        }
        self.samples = self.samples.saturating_add(1);
        if timing.rtt == floor.rtt() {
            self.read_at_floor = read;
        }
        if is_near_floor {
            self.lowest.truncate(WINDOW - 1);
            self.lowest.push_front((timing, read + if self.is_direct { frames } else { 0 }));
        }
        self.varies = match self.lowest.len() {
            MIN_SAMPLES.. => self.judge_jitter(),
            _ => (self.samples >= WINDOW).then_some(true),
        };
    }

    /// Remembers a period without jitter, so that later load does not invalidate the floor.
    pub(super) fn settle(&mut self, floor: &Floor, is_lossy: bool) {
        self.is_ruled_out |=
            self.lowest.len() == WINDOW && self.assess(floor, is_lossy) == Standing::No;
    }

    pub(super) fn needs_samples(&self, floor: &Floor) -> bool {
        self.is_open(floor) && self.samples < WINDOW
    }

    pub(super) fn assess(&self, floor: &Floor, is_lossy: bool) -> Standing {
        if !self.is_open(floor) {
            return Standing::No;
        }
        let has_other_sign = is_lossy || self.varies == Some(true);
        let asymmetry = floor.asymmetry(self.read_at_floor);
        match (asymmetry.filter(|_| has_other_sign || !self.is_direct), self.varies) {
            (Some(_), _) if self.samples < WINDOW => Standing::Pending,
            (Some(delay), Some(varies)) if varies || is_lossy => Standing::Estimated(delay),
            (Some(_), _) | (None, Some(true)) => Standing::Suspected,
            (None, Some(false)) if !is_lossy => {
                let is_seen = !self.has_unread_queue || floor.is_symmetric(self.read_at_floor);
                if is_seen { Standing::No } else { Standing::Suspected }
            }
            (None, _) => Standing::Unknown,
        }
    }

    fn is_open(&self, floor: &Floor) -> bool {
        !self.is_ruled_out && floor.rtt() > SHORT
    }

    /// Goes by the median difference between any two probes, which a few stalled ones do not move.
    /// Scheduling noise is alike in both directions, so the reverse path is the control.
    fn judge_jitter(&self) -> Option<bool> {
        let pairs = || {
            let with_earlier =
                |(index, &one)| self.lowest.range(..index).map(move |&it| jitter(one, it));
            self.lowest.iter().enumerate().flat_map(with_earlier)
        };
        let [forward, reverse] = [0, 1].map(|direction| median(pairs().map(|it| it[direction])));
        let limit = (3 * reverse).clamp(MIN_JITTER, MAX_NOISE);
        match self.varies {
            _ if forward > limit => Some(true),
            _ if 2 * forward < limit => Some(false),
            None if self.samples >= WINDOW => Some(4 * forward > 3 * limit),
            before => before,
        }
    }
}

/// Between two probes, forward and reverse. A queue that was read accounts for as much as it held.
fn jitter((one, read): (Timing, i64), (other, other_read): (Timing, i64)) -> [i64; 2] {
    let forward = one.forward_over(other);
    let rtt = one.rtt - other.rtt;
    // Drift shows in each direction, but not in the RTT.
    let [forward, reverse] = [forward, rtt - forward].map(|change| change.abs().min(rtt.abs()));
    [forward - read.max(other_read), reverse]
}

/// A stretch with no longer an RTT has no room for a queue that matters.
const SHORT: i64 = 2 * MILLISECOND;
/// A full FIFO's delay ranges over one frame's time, which gives this much at about 35 Mb/s. Bursts
/// give it at any rate.
const MIN_JITTER: i64 = 100 * MICROSECOND;
const MAX_NOISE: i64 = 400 * MICROSECOND;
const MIN_SAMPLES: usize = 7;
const WINDOW: usize = 12;
