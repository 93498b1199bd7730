//! Path choice for one stream: when to probe other paths, and when to move to one.
//!
//! A [`Chooser`] knows paths only by number. Its owner decides what a number stands for, such as a
//! flow label or a segment list, and drains [`Chooser::poll`] after each report.

mod judge;
mod spray;

use std::collections::VecDeque;
use std::time::Duration;

use falcon_proto::{PathReport, Time};
use fastrand::Rng;

use self::judge::Obstacle;
pub use self::spray::{Arrival, SprayStep, Sprayer};

/// A path's number. A stream starts on 0.
pub type Candidate = u16;

/// What a chooser asks of its owner.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Step {
    /// Send one probe along this candidate, and pass its reply to [`Chooser::candidate_report`].
    Probe(Candidate),
    /// Send all further packets along another path.
    Move {
        /// The new path.
        to: Candidate,
        /// The silence after the last packet on the old path that keeps the next from overtaking it.
        gap: Duration,
        /// When that silence ends, by the sends that the chooser was told of. Hold the stream until then.
        at: Time,
    },
}

/// Chooses among the paths of one stream. The default has no other path to choose.
#[derive(Debug, smart_default::SmartDefault)]
pub struct Chooser {
    candidates: Candidate,
    current: Candidate,
    /// The last to have been probed in turn.
    turn: Candidate,
    packet: u32,
    #[default(Rng::with_seed(0))]
    random: Rng,
    round: Round,
    last_send: Time,
    /// The stream's bits per second over the last rounds.
    rate: Option<f64>,
    /// The stream's own path, as last reported.
    path: Option<PathReport>,
    obstacle: Option<Obstacle>,
    /// The longest queuing of the last round, and of this one.
    queuing: [Duration; 2],
    /// The best candidate so far, which a second probe must confirm.
    favourite: Option<Favourite>,
    /// The rounds until the next search, and how many searches in a row found nothing.
    rest: u32,
    failed_searches: u32,
    steps: VecDeque<Step>,
}

/// At least an RTT and [`ROUND_PACKETS`].
#[derive(Debug, Default)]
struct Round {
    start: Option<Time>,
    bytes: u64,
}

#[derive(Debug)]
struct Favourite {
    candidate: Candidate,
    report: PathReport,
    offer: f64,
    is_probed_again: bool,
}

impl Chooser {
    /// For a stream with this many paths, counting its own, whose packets have up to `packet` bytes.
    /// Streams must differ in `seed`, or they would all move at once.
    pub fn new(candidates: Candidate, packet: u32, seed: u64) -> Self {
        Self { candidates, packet, random: Rng::with_seed(seed), ..Self::default() }
    }

    /// The path that the stream is on.
    pub fn current(&self) -> Candidate {
        self.current
    }

    /// The stream has sent `bytes`.
    #[inline]
    pub fn sent(&mut self, now: Time, bytes: u64) {
        self.round.start.get_or_insert(now);
        self.round.bytes = self.round.bytes.saturating_add(bytes);
        self.last_send = now;
    }

    /// Takes in a report of the stream's own path.
    pub fn report(&mut self, now: Time, report: &PathReport) {
        if report.is_outdated {
            return;
        }
        self.queuing[1] = self.queuing[1].max(judge::queuing(report));
        let span = now - self.round.start.unwrap_or(now);
        let is_over =
            span > report.rtt && self.round.bytes >= ROUND_PACKETS * u64::from(self.packet);
        if self.obstacle == Some(Obstacle::Silence) {
            self.obstacle = None;
            self.favourite = None;
        }
        if !is_over {
            return;
        }
        let latest = self.round.bytes as f64 * 8.0 / span.as_secs_f64();
        let rate = self.rate.map_or(latest, |before| before.midpoint(latest));
        self.rate = Some(rate);
        self.round = Round { start: Some(now), bytes: 0 };
        self.queuing = [self.queuing[1], judge::queuing(report)];
        self.obstacle = Obstacle::of(report, rate);
        self.path = Some(report.clone());
        self.end_round();
    }

    /// Probes of the stream's own path get no reply. Any other path that replies will then do.
    pub fn silence(&mut self) {
        self.obstacle = Some(Obstacle::Silence);
        self.favourite = None;
        self.search();
    }

    /// Takes in the reply to a [`Step::Probe`].
    pub fn candidate_report(&mut self, now: Time, candidate: Candidate, report: &PathReport) {
        let Some(obstacle) = self.obstacle else { return };
        if candidate == self.current || candidate >= self.candidates {
            return;
        }
        if obstacle == Obstacle::Silence {
            return self.move_to(now, candidate, Duration::ZERO);
        }
        let (Some(path), Some(rate)) = (&self.path, self.rate) else { return };
        let first =
            self.favourite.take_if(|known| known.candidate == candidate && known.is_probed_again);
        let earlier = first.as_ref().map(|first| &first.report);
        let Some(offer) = obstacle.offer(path, rate, report, earlier) else { return };
        self.failed_searches = 0;
        if first.is_some() && self.random.f64() < offer.share {
            let queuing = self.queuing[0].max(self.queuing[1]);
            let gap = obstacle.gap(path, queuing, report, self.packet);
            return self.move_to(now, candidate, gap);
        }
        let is_best = |known: &Favourite| !known.is_probed_again && offer.rate > known.offer;
        if self.favourite.as_ref().is_none_or(is_best) {
            let report = report.clone();
            let offer = offer.rate;
            self.favourite = Some(Favourite { candidate, report, offer, is_probed_again: false });
        }
    }

    /// The next thing to do, if any.
    pub fn poll(&mut self) -> Option<Step> {
        self.steps.pop_front()
    }

    fn end_round(&mut self) {
        self.rest = self.rest.saturating_sub(1);
        match &mut self.favourite {
            _ if self.obstacle.is_none() => self.favourite = None,
            Some(favourite) if !favourite.is_probed_again => {
                favourite.is_probed_again = true;
                self.steps.push_back(Step::Probe(favourite.candidate));
                // Its RTT may be longer than the stream's own.
                let rtt = self.path.as_ref().map_or(1, |path| path.rtt.as_nanos().max(1));
                self.rest = 1 + favourite.report.rtt.as_nanos().div_ceil(rtt).min(1000) as u32;
            }
            _ if self.rest > 0 => {}
            _ => {
                self.favourite = None;
                self.search();
                let min = 1 << (self.failed_searches / SEARCHES_PER_DOUBLING).min(MAX_DOUBLINGS);
                self.rest = self.random.u32(min..=min + min / 2);
                self.failed_searches = self.failed_searches.saturating_add(1);
            }
        }
    }

    fn search(&mut self) {
        self.steps.retain(|step| !matches!(step, Step::Probe(_)));
        for _ in 0..SEARCH_WIDTH.min(self.candidates.saturating_sub(1)) {
            self.turn = (self.turn + 1) % self.candidates;
            if self.turn == self.current {
                self.turn = (self.turn + 1) % self.candidates;
            }
            self.steps.push_back(Step::Probe(self.turn));
        }
    }

    fn move_to(&mut self, now: Time, to: Candidate, gap: Duration) {
        let at = now.max(self.last_send + gap);
        self.current = to;
        self.obstacle = None;
        self.favourite = None;
        self.rate = None;
        self.round = Round::default();
        self.rest = SETTLING_ROUNDS;
        self.failed_searches = 0;
        self.steps.clear();
        self.steps.push_back(Step::Move { to, gap, at });
    }
}

/// Enough to measure a rate by. It also keeps the candidates' probes to a share of the data.
const ROUND_PACKETS: u64 = 32;
/// Two choices give most of what many would, and streams that see different ones do not herd.
const SEARCH_WIDTH: Candidate = 2;
/// After a move, the controller must find its rate before that rate can be judged.
const SETTLING_ROUNDS: u32 = 8;
/// Searches that find nothing grow rarer, down to one in 32 to 48 rounds.
const SEARCHES_PER_DOUBLING: u32 = 8;
const MAX_DOUBLINGS: u32 = 5;
