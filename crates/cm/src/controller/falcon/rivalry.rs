//! Whether loss-based flows hold a queue full, so that giving way to it would only starve the sender.
//!
//! Senders that compete look like such flows to each other. So they all give way together now and then,
//! when the link's byte counter passes a round number, and see who is left.

use falcon_wire::{InterfaceId, NodeId};

use super::link::{Gains, Link};
use crate::rtt::{MILLISECOND, SECOND};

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
    /// A time for which a long queue has stood.
    siege: Option<Siege>,
    contest: Option<Contest>,
    /// When it last watched, and the sender's greatest recent part of the link.
    watched: u64,
    best_share: f64,
    /// When the sender last lost data, and the queue's depth times the time since.
    last_loss: Option<(u64, f64)>,
    has_new_loss: bool,
}

#[derive(Debug, Clone, Copy)]
struct Siege {
    since: u64,
    /// The queue's delay then.
    delay: f64,
    /// The sender's highest rate since the queue became long.
    rate: f64,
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

    /// `rate` is what the readings allow, and `rtt` is without queues.
    pub(super) fn watch(
        &mut self,
        now: u64,
        links: &[Link],
        fullest: &Link,
        rate: f64,
        rtt: f64,
        gains: &Gains,
    ) {
        let elapsed = (now - std::mem::replace(&mut self.watched, now)) as f64;
        if let Some(contest) = &mut self.contest {
            let link = links.iter().find(|link| link.id == contest.link);
            if !link.is_some_and(|link| contest.goes_on(now, link, rtt, gains)) {
                (self.contest, self.siege, self.last_loss) = (None, None, None);
            }
            return;
        }
        let share = fullest.sending / fullest.capacity;
        self.best_share = share.max(self.best_share - elapsed / MEMORY as f64);
        if !fullest.is_lossless
            && (self.is_starved(now, fullest, rate, rtt, gains)
                | (self.keeps_losing(now, fullest.depth * elapsed, rtt, gains)
                    && share < SMALL_SHARE))
        {
            // A rival with the whole link needs two cuts to give back half.
            let cuts = if self.best_share > SMALL_SHARE { 2 } else { 1 };
            self.contest = Some(Contest {
                link: fullest.id,
                half: fullest.capacity / 2.0,
                last_full: now,
                period: period(fullest),
                test: None,
                was_unclear: false,
                grace: (cuts, None),
            });
            self.best_share = 0.0;
        }
    }

    /// Whether the sender competes and has yet to lose anything. Until then it keeps its half, as the
    /// rivals' windows fill the buffer.
    pub(super) fn is_claiming(&self) -> bool {
        self.contest.is_some_and(|contest| contest.grace.1.is_none())
    }

    /// Notes a loss, and says whether it should leave CUBIC's window alone.
    pub(super) fn passes_over_loss(&mut self, now: u64, rtt: f64) -> bool {
        self.has_new_loss = self.contest.is_none();
        let Some(Contest { grace: (cuts @ 1.., until), .. }) = &mut self.contest else {
            return false;
        };
        *cuts -= 1;
        now < *until.get_or_insert(now + (GRACE_RTTS * rtt) as u64)
    }

    /// Whether a long queue has stood, however far the sender gave way.
    fn is_starved(&mut self, now: u64, link: &Link, rate: f64, rtt: f64, gains: &Gains) -> bool {
        if link.depth < LONG_QUEUE * gains.queue {
            self.siege = None;
            return false;
        }
        let new = Siege { since: now, delay: link.delay, rate };
        let siege = self.siege.get_or_insert(new);
        let patience = (SIEGE_LOOPS * (link.loop_delay + link.delay).max(rtt)) as u64;
        if now - siege.since < patience.max(SHORTEST_SIEGE) {
            return false;
        }
        let past = std::mem::replace(siege, Siege { rate: siege.rate.max(rate), ..new });
        rate < (past.rate / STARVED).max(FEW_BYTES / rtt) && link.delay > DRAINING * past.delay
    }

    /// Whether losses recur at a queue that stands between them. A small buffer shows its rivals so.
    fn keeps_losing(&mut self, now: u64, queued: f64, rtt: f64, gains: &Gains) -> bool {
        self.last_loss.iter_mut().for_each(|(_, sum)| *sum += queued);
        let is_same_event = |(then, _)| ((now - then) as f64) < LOSS_EVENT_RTTS * rtt;
        if !std::mem::take(&mut self.has_new_loss) || self.last_loss.is_some_and(is_same_event) {
            return false;
        }
        self.last_loss.replace((now, 0.0)).is_some_and(|(then, sum)| {
            (SHORTEST_SIEGE..MEMORY).contains(&(now - then))
                && sum / (now - then) as f64 > LONG_QUEUE * gains.queue
        })
    }
}

impl Contest {
    fn goes_on(&mut self, now: u64, link: &Link, rtt: f64, gains: &Gains) -> bool {
        let others = (link.leaving - link.sending) / link.capacity;
        let is_short = link.depth < LONG_QUEUE * gains.queue;
        self.half = link.capacity / 2.0;
        if self.test.is_some() || !is_short || link.leaving > NEARLY_FULL * link.capacity {
            self.last_full = now;
        }
        if let Some(test) = &mut self.test {
            // A window takes a round trip to make use of the drained queue.
            let settled = test.drained.map(|drained| drained + (2.0 * rtt) as u64);
            test.drained = test.drained.or(is_short.then_some(now));
            if now < settled.unwrap_or(test.gives_up) {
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
        if std::mem::replace(&mut self.period, period(link)) != self.period {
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

/// Changes at the same moment for all of a link's senders, after 6 to 12 s at its capacity.
fn period(link: &Link) -> u32 {
    let bytes = (link.capacity * (6 * SECOND) as f64) as u64;
    link.counter >> (bytes.max(1).ilog2() + 1).min(31)
}

/// In units of [`Gains::queue`].
const LONG_QUEUE: f64 = 2.0;
const SIEGE_LOOPS: f64 = 3.0;
/// A host's own hiccup is shorter.
const SHORTEST_SIEGE: u64 = 50 * MILLISECOND;
/// A sender is starved once its rate has fallen by this factor, or to a few bytes a round trip.
const STARVED: f64 = 16.0;
const FEW_BYTES: f64 = 3000.0;
/// A queue that keeps less of its delay over a siege is on its way down.
const DRAINING: f64 = 0.9;
const SMALL_SHARE: f64 = 0.4;
const MEMORY: u64 = 10 * SECOND;
const LOSS_EVENT_RTTS: f64 = 8.0;
const GRACE_RTTS: f64 = 5.0;
const NEARLY_FULL: f64 = 0.8;
const TEST_SHARE: f64 = 0.25;
/// The part of a window's expected rise that counts as one, and what counts as a fall.
const RISE: f64 = 0.3;
const FALL: f64 = 0.55;
/// In round trips.
const CLEAR_QUEUE: f64 = 0.15;
