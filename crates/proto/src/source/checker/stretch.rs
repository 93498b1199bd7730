//! One stretch's delay, set against the readings of the same time.

use std::collections::VecDeque;
use std::time::Duration;

use super::floor::{Excess, Floor};
use super::standing::{Standing, StandingQueue};
use super::timing::{Distance, MICROSECOND, MILLISECOND, QueueRead, Timing, median};
use crate::Time;

#[derive(Debug)]
pub(super) struct StretchState {
    pub(super) from: Distance,
    pub(super) to: Distance,
    pub(super) has_plain_router: bool,
    floor: Option<Floor>,
    standing: StandingQueue,
    /// The newest first.
    recent: VecDeque<Sample>,
    /// While the delay keeps exceeding the readings.
    episode: Option<Episode>,
}

/// What the queues of a stretch were read to hold.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Read {
    delay: i64,
    /// By how much a probe may exceed that.
    pub(super) tolerance: i64,
    /// The time of the frames that readings leave out.
    frames: i64,
    is_partial: bool,
}

#[derive(Debug, Clone, Copy)]
struct Sample {
    /// The check probe's.
    excess: Excess,
    /// How much longer it took than the probe beside it.
    by_class: i64,
    read: Read,
}

#[derive(Debug, Clone, Copy)]
struct Episode {
    /// Whether it has behaved as only a queue does.
    is_queue: bool,
    /// Since when it has looked like a longer route, and whether in both directions.
    rerouted: Option<(Time, bool)>,
}

/// Delays are what the readings leave out.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Finding {
    Unknown,
    Pending,
    Clear(i64),
    Suspected { at_most: i64 },
    Found { delay: i64, is_estimate: bool, at_most: Option<i64> },
}

impl Finding {
    /// For a flow that is faster than the check probes by `lead`.
    pub(super) fn less(self, lead: i64) -> Self {
        match self {
            Self::Found { delay, is_estimate, at_most: None } if lead > 0 => {
                let rest = delay - lead;
                match rest > MIN_TOLERANCE + delay / 4 {
                    true => Self::Found { delay: rest, is_estimate, at_most: None },
                    false => Self::Clear(0),
                }
            }
            other => other,
        }
    }
}

impl Read {
    pub(super) fn of<'a>(queues: impl Iterator<Item = &'a QueueRead>) -> Self {
        let mut read = Self { tolerance: MIN_TOLERANCE, ..Self::default() };
        for queue in queues {
            let delay = queue.delay.unwrap_or(0);
            read.delay += delay;
            // A reading is a prediction, and leaves out the frame that is being sent.
            read.tolerance += delay / 4 + 2 * queue.frame_time;
            read.frames += 2 * queue.frame_time;
            read.is_partial |= queue.delay.is_none();
        }
        read
    }

    pub(super) fn delay(&self) -> i64 {
        self.delay
    }

    fn is_exceeded_by(&self, delay: i64) -> bool {
        delay > self.delay + self.tolerance
    }
}

impl Sample {
    fn is_late(&self) -> bool {
        self.read.is_exceeded_by(self.by_class.max(self.excess.forward - self.excess.drift))
    }

    fn is_late_by_class(&self) -> bool {
        self.read.is_exceeded_by(self.by_class)
    }
}

impl StretchState {
    pub(super) fn new(from: Distance, to: Distance, has_plain_router: bool) -> Self {
        Self {
            from,
            to,
            has_plain_router,
            floor: None,
            standing: StandingQueue::default(),
            recent: VecDeque::new(),
            episode: None,
        }
    }

    pub(super) fn read(&self, queues: &[QueueRead]) -> Read {
        Read::of(queues.iter().filter(|queue| (self.from..self.to).contains(&queue.distance)))
    }

    /// Takes in a check probe, and the ordinary probe that left with it. Gives the delay that was
    /// read and that the check probe did not meet.
    pub(super) fn add(
        &mut self,
        now: Time,
        [check, probe]: [Timing; 2],
        read: Read,
        is_lossy: bool,
    ) -> i64 {
        if self.recent.front().is_some_and(|last| last.read.is_partial != read.is_partial) {
            self.forget_recent();
        }
        // A queue that the check probe passed says nothing about the monitored class's floor.
        let quicker = if probe.forward_over(check) > MIN_TOLERANCE { check } else { probe };
        let floor = self.floor.get_or_insert_with(|| Floor::new(now, quicker));
        let is_near_floor = !read.is_exceeded_by(floor.update(now, quicker).forward);
        self.standing.is_direct = self.to == self.from + 1 && !read.is_partial;
        self.standing.has_unread_queue = self.has_plain_router || read.is_partial;
        self.standing.add(quicker, [read.delay, read.frames], is_near_floor, floor);
        let excess = floor.update(now, check);
        self.recent.truncate(KEPT - 1);
        self.recent.push_front(Sample { excess, by_class: check.forward_over(probe), read });
        self.standing.settle(floor, is_lossy);
        if self.count(|sample| sample.by_class > MIN_TOLERANCE) == CONFIRMATIONS {
            self.standing.rule_out();
        }
        match self.count(Sample::is_late) {
            CONFIRMATIONS => self.follow_episode(now, is_lossy),
            late if 2 * late < CONFIRMATIONS => self.episode = None,
            _ => {}
        }
        (read.delay - excess.forward).max(0)
    }

    /// Keeps the floor.
    pub(super) fn forget_recent(&mut self) {
        self.recent.clear();
        self.episode = None;
    }

    /// Whether the next check probe could change the finding.
    pub(super) fn is_unsettled(&self) -> bool {
        let may_be_route = self.episode.is_some_and(|episode| episode.rerouted.is_some());
        self.recent.len() < CONFIRMATIONS
            || self.recent[0].is_late() != self.episode.is_some()
            || may_be_route && !self.recent.iter().all(Sample::is_late)
            || self.floor.as_ref().is_some_and(|floor| self.standing.needs_samples(floor))
    }

    /// Its RTT without queues, as far as that is known.
    pub(super) fn baseline_rtt(&self, is_lossy: bool) -> Option<i64> {
        let floor = self.floor.as_ref()?;
        Some(match self.standing.assess(floor, is_lossy) {
            Standing::Estimated(delay) => floor.rtt() - delay,
            _ => floor.rtt(),
        })
    }

    /// `read` is of this moment.
    pub(super) fn assess(&self, read: Read, is_lossy: bool) -> Finding {
        let (Some(floor), Some(last)) = (&self.floor, self.recent.front()) else {
            return Finding::Unknown;
        };
        if last.read.is_partial != read.is_partial {
            return Finding::Unknown;
        }
        // What a node has only now begun to read must not count twice.
        let unread = |sample: &Sample| sample.excess.forward - sample.read.delay.max(read.delay);
        let delay = median(self.latest().map(unread)).max(0);
        let is_late = self.episode.is_some() && delay > MIN_TOLERANCE;
        let is_found = is_late && self.episode.is_some_and(|it| it.rerouted.is_none());
        let is_rerouted = self.episode.is_some_and(|it| matches!(it.rerouted, Some((_, true))));
        let may_be_drift = self.episode.is_none()
            && self.count(|it| it.read.is_exceeded_by(it.excess.forward)) == CONFIRMATIONS;
        let is_pending = self.episode.is_none()
            && (last.is_late_by_class()
                || last.is_late() && self.recent.get(1).is_some_and(Sample::is_late));
        let at_most = floor.rtt() + delay;
        match self.standing.assess(floor, is_lossy) {
            Standing::Estimated(standing) => {
                Finding::Found { delay: standing + delay, is_estimate: true, at_most: None }
            }
            standing if is_found => {
                let at_most = (standing != Standing::No).then_some(at_most);
                Finding::Found { delay, is_estimate: false, at_most }
            }
            Standing::Suspected => Finding::Suspected { at_most },
            Standing::Pending => Finding::Pending,
            _ if is_pending || is_rerouted => Finding::Pending,
            _ if is_late || may_be_drift => Finding::Suspected { at_most: delay },
            Standing::Unknown => Finding::Unknown,
            Standing::No if !read.is_partial => Finding::Clear(0),
            Standing::No if self.recent.len() < CONFIRMATIONS => Finding::Unknown,
            Standing::No => Finding::Clear(delay),
        }
    }

    /// A route can grow longer below IP, where no hop changes. Its delay then is steady, loses nothing,
    /// and is the same in every class.
    fn follow_episode(&mut self, now: Time, is_lossy: bool) {
        let late = || self.recent.iter().take_while(|sample| sample.is_late());
        let jitter = |of: fn(&Sample) -> i64| {
            let middle = median(late().map(of));
            median(late().map(|sample| (of(sample) - middle).abs()))
        };
        let forward = jitter(|sample| sample.excess.forward);
        let reverse = jitter(|sample| sample.excess.reverse);
        let may_be_route = !is_lossy && self.count(Sample::is_late_by_class) == 0;
        let is_both_ways = may_be_route
            && forward.max(reverse) < STEADY_BOTH_WAYS
            && late().all(|sample| 4 * sample.excess.reverse > sample.excess.forward);

        let episode = self.episode.get_or_insert(Episode { is_queue: false, rerouted: None });
        episode.is_queue |= !may_be_route || forward >= STEADY_ONE_WAY;
        if episode.is_queue && !is_both_ways {
            episode.rerouted = None;
            return;
        }
        let since = episode.rerouted.filter(|it| it.1 == is_both_ways).map_or(now, |it| it.0);
        episode.rerouted = Some((since, is_both_ways));
        if now - since >= if is_both_ways { REROUTE_BOTH_WAYS } else { REROUTE_ONE_WAY } {
            *self = Self::new(self.from, self.to, self.has_plain_router);
        }
    }

    fn latest(&self) -> impl Iterator<Item = &Sample> {
        self.recent.iter().take(CONFIRMATIONS)
    }

    fn count(&self, holds: impl Fn(&Sample) -> bool) -> usize {
        self.latest().filter(|sample| holds(sample)).count()
    }
}

/// Above the scheduling noise of hosts and software routers.
const MIN_TOLERANCE: i64 = 2 * MILLISECOND;
/// So many probes in a row must be late. One or two may have met a burst or a stalled CPU.
pub(super) const CONFIRMATIONS: usize = 3;
const KEPT: usize = 8;
const STEADY_ONE_WAY: i64 = 20 * MICROSECOND;
const STEADY_BOTH_WAYS: i64 = 50 * MICROSECOND;
const REROUTE_BOTH_WAYS: Duration = Duration::from_secs(2);
/// A flooded queue on a fast link is steady too, so one direction alone stays in doubt for long.
const REROUTE_ONE_WAY: Duration = Duration::from_secs(300);
