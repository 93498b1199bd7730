//! Which losses and marks are congestion that the readings do not already answer.

use std::time::Duration;

use falcon_proto::{Rate, Time};

use crate::LossMode;
use crate::controller::{Path, Update};

/// Why CUBIC's window limits a macroflow that has readings.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Backoff {
    /// A queue that reports drops or marks while it is short.
    ShortQueue,
    /// A queue that drops where bursts meet, for as long as the macroflow sends in bursts.
    Bursts,
    /// A router that reports nothing.
    Hidden,
    /// Loss that stops below this rate.
    Policer(Rate),
}

/// What is known of the path as a loss is reported.
#[derive(Debug, Clone, Copy)]
pub(super) struct Circumstances<'a> {
    pub(super) now: Time,
    pub(super) path: &'a Path,
    pub(super) rtt: Duration,
    /// Without framing.
    pub(super) allowed: Rate,
    /// Whether the macroflow has lately had less to send than it may.
    pub(super) is_bursty: bool,
    pub(super) has_long_queue: bool,
    pub(super) has_dropping_hop: bool,
    pub(super) is_whole_path: bool,
}

/// Tells random loss from a policer's, by whether it stops when the rate is a little lower.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct LossTest {
    /// The part of the bytes that was found to be lost at any rate, and until when that is believed.
    random: (f64, Time),
    /// From a first loss on.
    count: Option<Count>,
    /// While the rate is lowered.
    trial: Option<Trial>,
    /// While a policer is presumed.
    policed: Option<Policed>,
}

#[derive(Debug, Clone, Copy)]
struct Policed {
    /// Without what was in flight when it was found.
    all: Count,
    recent: Count,
    /// A window of a few packets is too coarse for a slow policer.
    limit: Rate,
}

#[derive(Debug, Clone, Copy)]
struct Count {
    since: Time,
    sent: u64,
    lost: u64,
}

#[derive(Debug, Clone, Copy)]
struct Trial {
    before: Count,
    rate: Rate,
    /// What is still in flight from before the trial.
    earlier: u64,
}

impl LossTest {
    /// The most that may be sent for now, without framing.
    pub(super) fn limit(&self) -> Rate {
        self.trial.map(|it| it.rate).or(self.policed.map(|it| it.limit)).unwrap_or(Rate::MAX)
    }

    /// The part of the bytes that the path is known to lose at any rate.
    fn random_loss(&self, now: Time) -> f64 {
        if now < self.random.1 { self.random.0 } else { 0.0 }
    }

    /// Takes in any feedback, and says if it calls for a backoff.
    pub(super) fn judge(&mut self, update: &Update, seen: &Circumstances<'_>) -> Option<Backoff> {
        self.policed = None;
        let is_marked = update.mode.contains(LossMode::EXPLICIT_CONGESTION);
        if !update.mode.is_congestion() {
            return self.count(update, 0, seen);
        }
        // Bursts come and go between readings, and no share governs them.
        if seen.is_bursty && seen.has_dropping_hop && update.mode == LossMode::LOSS_FEEDBACK {
            *self = Self { random: self.random, ..Self::default() };
            return Some(Backoff::Bursts);
        }
        if !seen.has_long_queue && seen.is_whole_path && !seen.has_dropping_hop && !is_marked {
            return self.count(update, update.sent - update.received, seen);
        }
        self.count = None;
        self.trial = None;
        let backoff = if seen.has_dropping_hop || seen.is_whole_path {
            Backoff::ShortQueue
        } else {
            Backoff::Hidden
        };
        (!seen.has_long_queue).then_some(backoff)
    }

    /// Takes in feedback while a policer is presumed, and says whether so little
    /// is lost that it may be random after all. A policer drops much of a small window.
    pub(super) fn may_be_random(&mut self, update: &Update, seen: &Circumstances<'_>) -> bool {
        let blank = Count { since: seen.now, sent: 0, lost: 0 };
        let Policed { all, recent, limit } =
            self.policed.get_or_insert(Policed { all: blank, recent: blank, limit: Rate::MAX });
        let lost = if update.mode.is_congestion() { update.sent - update.received } else { 0 };
        if seen.now - all.since > 2 * seen.rtt {
            for count in [&mut *all, recent] {
                count.sent += u64::from(update.sent);
                count.lost += u64::from(lost);
            }
        }
        if recent.sent as f64 >= 2.0 * EVIDENCE * f64::from(seen.path.mtu) {
            let part = std::mem::replace(recent, blank).part();
            let packets = seen.allowed.bytes_in(seen.rtt) / u64::from(seen.path.mtu.max(1));
            *limit = match () {
                () if packets >= FEW_PACKETS => Rate::MAX,
                () if part > MAX_RANDOM => seen.allowed.mul_f64((1.0 - part).max(0.5)),
                () if part > 0.0 => *limit,
                () => limit.mul_f64(LIMIT_RISE),
            };
        }
        all.sent > 0 && all.part() < MAX_MISTAKEN
    }

    /// The mean rate that has got through since then.
    pub(super) fn passing(&self, now: Time) -> Rate {
        let all = self.policed.map(|it| it.all);
        all.and_then(|it| Rate::of(it.sent - it.lost, now - it.since)).unwrap_or_default()
    }

    fn count(&mut self, update: &Update, lost: u32, seen: &Circumstances<'_>) -> Option<Backoff> {
        let Circumstances { now, path, rtt, .. } = *seen;
        if let Some(trial) = self.trial.as_mut().filter(|trial| trial.earlier > 0) {
            trial.earlier = trial.earlier.saturating_sub(update.sent.into());
            return None;
        }
        if lost > 0 || self.trial.is_some() {
            self.count.get_or_insert(Count { since: now, sent: 0, lost: 0 });
        }
        let count = self.count.as_mut()?;
        count.sent += u64::from(update.sent);
        count.lost += u64::from(lost);
        let count = *count;
        if let Some(Trial { before, rate, .. }) = self.trial {
            let has_stopped = 4 * count.lost < before.lost;
            if count.sent < before.sent {
                return None;
            }
            let random = if has_stopped { 0.0 } else { count.part() };
            *self = Self { random: (random, now + BELIEF), ..Self::default() };
            return has_stopped.then_some(Backoff::Policer(rate));
        }
        let expected = (2.0 * self.random_loss(now)).max(NEGLIGIBLE);
        let excess = count.lost as f64 - expected * count.sent as f64;
        if excess < 0.0 {
            self.count = None;
        } else if excess >= EVIDENCE * f64::from(path.mtu) && now - count.since >= rtt / 2 {
            let delivered = Rate::of(count.sent - count.lost, now - count.since)?;
            self.count = None;
            if count.part() > MAX_RANDOM {
                return Some(Backoff::Policer(delivered));
            }
            let rate = delivered.mul_f64(TRIAL_RATE - count.part());
            self.trial = Some(Trial { before: count, rate, earlier: path.outstanding });
        }
        None
    }
}

impl Count {
    fn part(self) -> f64 {
        self.lost as f64 / self.sent.max(1) as f64
    }
}

/// Packets. Chance alone seldom takes so many losses down to a quarter.
const EVIDENCE: f64 = 12.0;
/// Less than CUBIC loses on most paths.
const NEGLIGIBLE: f64 = 1e-4;
/// No working link loses more at random.
const MAX_RANDOM: f64 = 0.15;
/// Less than CUBIC loses behind a policer that holds it to a few packets.
const MAX_MISTAKEN: f64 = 0.03;
const FEW_PACKETS: u64 = 12;
const LIMIT_RISE: f64 = 1.125;
const TRIAL_RATE: f64 = 0.97;
const BELIEF: Duration = Duration::from_secs(10);
