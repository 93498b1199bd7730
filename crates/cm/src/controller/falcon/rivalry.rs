//! Whether loss-based flows hold a queue full, so that giving way to it would only starve the sender.
//!
//! Senders that compete look like such flows to each other. So they all give way together now and then,
//! when the link's byte counter passes a round number, and see who is left.

use falcon_wire::{InterfaceId, NodeId};

use super::link::Link;
use super::lookout::{Look, Lookout, SHORTEST_SIEGE};
use crate::rtt::SECOND;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Stance {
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
pub(super) struct Rivalry {
    lookout: Lookout,
    contest: Option<Contest>,
    /// The sender's greatest recent part of the link.
    best_share: f64,
}

#[derive(Debug, Clone, Copy)]
struct Contest {
    link: (NodeId, InterfaceId),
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
    /// The others' part of the link at its start, and the queue's delay over the round trip.
    others: f64,
    queued: f64,
    gives_up: u64,
    drained: Option<u64>,
}

impl Rivalry {
    pub(super) fn stance(&self) -> Stance {
        match self.contest {
            None => Stance::Yielding,
            Some(Contest { test: Some(test), .. }) => Stance::Testing { rate: test.rate },
            Some(contest) => Stance::Competing { rate: contest.half },
        }
    }

    /// What a sender that gives way sends when readings allow `rate`.
    pub(super) fn bend(&self, rate: f64) -> f64 {
        self.lookout.bend(rate)
    }

    pub(super) fn watch(&mut self, links: &[Link], look: &Look<'_>) {
        let &Look { now, link: fullest, .. } = look;
        if let Some(contest) = &mut self.contest {
            let link = links.iter().find(|link| link.id == contest.link);
            if !link.is_some_and(|link| contest.goes_on(&Look { link, ..*look })) {
                self.contest = None;
            }
            return;
        }
        self.best_share = fullest.share().max(self.best_share - look.elapsed / MEMORY as f64);
        if !fullest.is_lossless && self.lookout.sees_rival(look) {
            // A rival with the whole link needs two cuts to give back half.
            let cuts = if self.best_share > SMALL_SHARE { 2 } else { 1 };
            self.contest = Some(Contest {
                link: fullest.id,
                half: fullest.capacity / 2.0,
                last_full: now,
                period: fullest.period(TEST_PERIOD),
                test: None,
                was_unclear: false,
                grace: (cuts, None),
            });
            (self.best_share, self.lookout) = (0.0, Lookout::default());
        }
    }

    /// Whether the sender competes and has yet to lose anything. Until then it keeps its half, as the
    /// rivals' windows fill the buffer.
    pub(super) fn is_claiming(&self) -> bool {
        self.contest.is_some_and(|contest| contest.grace.1.is_none())
    }

    /// Notes a loss, and says whether it should leave CUBIC's window alone.
    pub(super) fn passes_over_loss(&mut self, now: u64, rtt: f64) -> bool {
        if self.contest.is_none() {
            self.lookout.note_loss();
        }
        let Some(Contest { grace: (cuts @ 1.., until), .. }) = &mut self.contest else {
            return false;
        };
        *cuts -= 1;
        now < *until.get_or_insert(now + (GRACE_RTTS * rtt) as u64)
    }
}

impl Contest {
    fn goes_on(&mut self, &Look { now, link, rtt, long, .. }: &Look<'_>) -> bool {
        let others = (link.leaving - link.sending) / link.capacity;
        let is_short = link.depth < long;
        self.half = link.capacity / 2.0;
        if self.test.is_some() || !is_short || link.leaving > NEARLY_FULL * link.capacity {
            self.last_full = now;
        }
        if let Some(test) = &mut self.test {
            // A window takes a round trip to make use of the drained queue.
            let settled = test.drained.map(|drained| drained + (2.0 * rtt) as u64);
            test.drained = test.drained.or(is_short.then_some(now));
            // Beside a steady load the sender drains the queue alone, which takes longer.
            let delay = test.queued * rtt;
            let respite = if link.delay < NEARLY_DRAINED * delay { 2.0 * delay } else { 0.0 };
            if now < settled.unwrap_or(test.gives_up.saturating_add(respite as u64)) {
                return true;
            }
            // A window's rate rises as its round trip falls. No other sender's does.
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
        ((now - self.last_full) as f64) < (3.0 * rtt).max(SHORTEST_SIEGE as f64)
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
/// In round trips.
const CLEAR_QUEUE: f64 = 0.15;
