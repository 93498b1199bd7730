//! Chooses between yielding to the queue and competing with loss-based flows that keep it full.
//!
//! Competing `falcon` senders look like such flows to each other. So they all slow down together
//! whenever the link's byte counter passes a round number, and see whether the queue remains.

use super::cross_traffic::{CrossTrafficDetector, MIN_STANDING_TIME, Observation};
use super::link::Link;
use crate::bottleneck::LinkId;
use crate::rtt::SECOND;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Mode {
    Yielding,
    /// CUBIC's window, up to this rate.
    Competing {
        rate: f64,
    },
    /// Held to this rate, to see what the others do.
    Testing {
        rate: f64,
    },
}

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct ModeSelector {
    detector: CrossTrafficDetector,
    competition: Option<Competition>,
    /// The sender's greatest recent part of the link.
    best_share: f64,
}

#[derive(Debug, Clone, Copy)]
struct Competition {
    link: LinkId,
    /// Against a rival, no fair share is more than half. That also bounds a stream that hides its losses.
    half: f64,
    /// When the link last was nearly full.
    last_full: u64,
    period: u32,
    test: Option<Test>,
    /// Whether the last test showed neither a rival nor only peers.
    was_unclear: bool,
    /// The cuts that the sender may pass over while rivals make room. Their time runs from the first.
    grace: (u8, Option<u64>),
}

#[derive(Debug, Clone, Copy)]
struct Test {
    rate: f64,
    /// The others' part of the link at its start, and the queue's delay over the RTT.
    others: f64,
    queued: f64,
    gives_up: u64,
    drained: Option<u64>,
}

impl ModeSelector {
    pub(super) fn mode(&self) -> Mode {
        match self.competition {
            None => Mode::Yielding,
            Some(Competition { test: Some(test), .. }) => Mode::Testing { rate: test.rate },
            Some(competition) => Mode::Competing { rate: competition.half },
        }
    }

    /// The rate of a yielding sender when the readings allow `rate`.
    pub(super) fn limit(&self, rate: f64) -> f64 {
        self.detector.limit(rate)
    }

    pub(super) fn watch(&mut self, links: &[Link], observation: &Observation<'_>) {
        let &Observation { now, link: fullest, .. } = observation;
        if let Some(competition) = &mut self.competition {
            let link = links.iter().find(|link| link.id == competition.link);
            if !link.is_some_and(|link| competition.goes_on(&Observation { link, ..*observation }))
            {
                self.competition = None;
            }
            return;
        }
        self.best_share =
            fullest.share().max(self.best_share - observation.elapsed / MEMORY as f64);
        if !fullest.is_lossless && self.detector.detects(observation) {
            // A rival with the whole link needs two cuts to give back half.
            let cuts = if self.best_share > SMALL_SHARE { 2 } else { 1 };
            self.competition = Some(Competition {
                link: fullest.id,
                half: fullest.capacity / 2.0,
                last_full: now,
                period: fullest.period(TEST_PERIOD),
                test: None,
                was_unclear: false,
                grace: (cuts, None),
            });
            self.best_share = 0.0;
            self.detector = CrossTrafficDetector::default();
        }
    }

    /// Whether the sender competes and has yet to lose anything. Until then it keeps its half, as the
    /// rivals' windows fill the buffer.
    pub(super) fn is_claiming(&self) -> bool {
        self.competition.is_some_and(|competition| competition.grace.1.is_none())
    }

    /// Notes a loss, and says whether it should leave CUBIC's window alone.
    pub(super) fn ignores_loss(&mut self, now: u64, rtt: f64) -> bool {
        if self.competition.is_none() {
            self.detector.note_loss();
        }
        let Some(Competition { grace: (cuts @ 1.., until), .. }) = &mut self.competition else {
            return false;
        };
        *cuts -= 1;
        now < *until.get_or_insert(now + (GRACE_RTTS * rtt) as u64)
    }
}

impl Competition {
    fn goes_on(&mut self, &Observation { now, link, rtt, long, .. }: &Observation<'_>) -> bool {
        let others = (link.leaving - link.sending) / link.capacity;
        let is_short = link.depth < long;
        self.half = link.capacity / 2.0;
        if self.test.is_some() || !is_short || link.leaving > NEARLY_FULL * link.capacity {
            self.last_full = now;
        }
        if let Some(test) = &mut self.test {
            // A window takes an RTT to make use of the drained queue.
            let settled = test.drained.map(|drained| drained + (2.0 * rtt) as u64);
            test.drained = test.drained.or(is_short.then_some(now));
            // Beside a steady load the sender drains the queue alone, which takes longer.
            let delay = test.queued * rtt;
            let respite = if link.delay < NEARLY_DRAINED * delay { 2.0 * delay } else { 0.0 };
            if now < settled.unwrap_or(test.gives_up.saturating_add(respite as u64)) {
                return true;
            }
            // A window's rate rises as its RTT falls. No other sender's does.
            let has_risen = others > test.others * (1.0 + RISE * test.queued.min(1.0));
            let stays = !is_short || (has_risen && test.queued >= CLEAR_QUEUE);
            // Only peers fall that far. A steady load looks like a rival that has just cut.
            let is_unclear = !stays && others > test.others * FALL;
            let was_unclear = std::mem::replace(&mut self.was_unclear, is_unclear);
            self.test = None;
            return stays || (is_unclear && !was_unclear);
        }
        if std::mem::replace(&mut self.period, link.period(TEST_PERIOD)) != self.period {
            self.test = Some(Test {
                rate: link.sending * TEST_SHARE,
                others,
                queued: link.delay / rtt,
                gives_up: now + (2.0 * (link.delay + rtt)) as u64,
                drained: None,
            });
        }
        ((now - self.last_full) as f64) < (3.0 * rtt).max(MIN_STANDING_TIME as f64)
    }
}

const TEST_PERIOD: u64 = 6 * SECOND;
const SMALL_SHARE: f64 = 0.4;
const MEMORY: u64 = 10 * SECOND;
const GRACE_RTTS: f64 = 5.0;
const NEARLY_FULL: f64 = 0.8;
const NEARLY_DRAINED: f64 = 0.4;
const TEST_SHARE: f64 = 0.25;
/// The part of a window's expected rise that counts as one, and what counts as a fall.
const RISE: f64 = 0.3;
const FALL: f64 = 0.55;
/// In RTTs.
const CLEAR_QUEUE: f64 = 0.15;
