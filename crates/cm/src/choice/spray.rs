//! Spreads one stream's packets over its paths by their readings, for a transport that tolerates
//! reordering.
//!
//! Probes show which links each path crosses, so packets can take the links in turn rather than at
//! random. They travel with priority, which tells a path that has failed from one that is slow.

mod links;

use std::collections::VecDeque;
use std::time::Duration;

use falcon_proto::{PathReport, Time};
use falcon_wire::Fields;

use self::links::Links;
use super::Candidate;

/// What a sprayer asks of its owner.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SprayStep {
    /// Send one probe along this path, and pass its reply to [`Sprayer::report`].
    Probe(Candidate),
    /// What is still unacknowledged of a path's packets is lost, and not to congestion.
    Lost {
        /// The path.
        path: Candidate,
        /// When the last of those packets was sent.
        until: Time,
    },
}

/// How a packet has reached the receiver.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Arrival {
    /// As it was sent.
    Whole,
    /// With an ECN mark.
    Marked,
    /// As a header, which has gone ahead of the queue that it found full.
    Trimmed,
}

/// Chooses a path for each packet of one stream. Its owner drains [`Self::poll`] at
/// [`Self::deadline`], which any call may bring forward.
#[derive(Debug, Default)]
pub struct Sprayer {
    paths: Vec<Path>,
    links: Links,
    /// The next path in turn.
    turn: usize,
    /// The one for the controller's probes.
    own: usize,
    in_flight: usize,
    /// The paths that have been probed at least once.
    explored: usize,
    /// The packets that have not paid for a probe yet.
    unspent: u32,
    /// When the first of those probes left.
    start: Option<Time>,
    /// Until then, only a path that may have failed is probed.
    quiet_until: Time,
    /// The least RTT, and the highest of late.
    base_rtt: Option<Duration>,
    high_rtt: Duration,
    mean_rtt: Duration,
    /// Data takes longer than a probe to pass through a switch.
    least_data_rtt: Option<Duration>,
    deadline: Option<Time>,
    steps: VecDeque<SprayStep>,
}

#[derive(Debug, Default)]
struct Path {
    /// Empty until a reply has shown them.
    links: Vec<u16>,
    /// When each of its unacknowledged packets was sent.
    in_flight: VecDeque<Time>,
    /// When a probe left that has had no reply.
    probed: Option<Time>,
    is_explored: bool,
    has_lost: bool,
    state: State,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
enum State {
    #[default]
    Usable,
    /// No reading says why its packet was late.
    Avoided { until: Time },
    /// A packet is overdue, and a probe is to say why.
    Suspect,
    /// The probe has been answered. Packets that were sent up to `until` are lost at `due`.
    Draining { until: Time, due: Time },
    /// So many probes in a row have had no reply.
    Failed { probes: u32, retry: Time },
}

impl Sprayer {
    /// The paths that it uses are numbered below this.
    pub const PATHS: Candidate = 32;
    /// What its probes need to ask for.
    pub const FIELDS: Fields =
        Fields(Fields::DEPTH.0 | Fields::DELAY.0 | Fields::STATUS.0 | Fields::CAPACITY.0);

    /// The path for a packet that leaves now. It `is_urgent` if its loss would hold the stream up, as with the
    /// last few. It then avoids the paths that have ever lost one.
    pub fn next(&mut self, now: Time, is_urgent: bool) -> Candidate {
        let index = self.pick(is_urgent);
        let path = &mut self.paths[index];
        path.in_flight.push_back(now);
        self.links.charge(&path.links);
        self.in_flight += 1;
        self.unspent += 1;
        // A stream needs about as many paths as it has packets in flight.
        if now < self.quiet_until {
            self.unspent = 0;
        } else if !path.is_explored && self.explored < self.in_flight / 2 {
            self.probe(now, index);
        } else if self.unspent >= PACKETS_PER_PROBE {
            self.unspent = 0;
            // Acknowledgments keep the waits up to date, so a stream that has run for long needs few readings.
            self.quiet_until = now + ((now - *self.start.get_or_insert(now)) / 8).min(MAX_GAP);
            self.stalest().into_iter().for_each(|index| self.probe(now, index));
        }
        self.wake_by(self.base_rtt.map(|rtt| now + rtt.mul_f64(OVERDUE_RTTS)));
        index as Candidate
    }

    /// The packet that was sent on `path` at `sent_at` has arrived.
    pub fn acknowledged(&mut self, now: Time, path: Candidate, sent_at: Time, arrival: Arrival) {
        let is_congested = arrival != Arrival::Whole;
        let index = usize::from(path);
        let Some(path) = self.paths.get_mut(index) else { return };
        if let Ok(at) = path.in_flight.binary_search(&sent_at) {
            path.in_flight.remove(at);
            self.in_flight -= 1;
        }
        if matches!(path.state, State::Draining { until, .. } if path.in_flight.front().is_none_or(|&first| first > until))
        {
            path.state = State::Usable;
        }
        let is_unread = self.links.last_read(&path.links).is_none_or(|read| read < sent_at);
        if is_congested && is_unread && path.probed.is_none() && now >= self.quiet_until {
            self.probe(now, index);
        }
        let rtt = now - sent_at;
        let path = &mut self.paths[index];
        let is_late = is_congested
            || (self.least_data_rtt.is_some() && rtt > self.mean_rtt.mul_f64(OVERDUE_RTTS));
        if is_late && path.links.is_empty() && path.state == State::Usable {
            let until = now + AVOIDED_RTTS * rtt.max(self.mean_rtt);
            path.state = State::Avoided { until };
            self.wake_by(Some(until));
        }
        if arrival == Arrival::Trimmed {
            let full_queue = self.high_rtt.max(rtt);
            return self.links.correct(&self.paths[index].links, full_queue);
        }
        self.mean_rtt =
            if self.least_data_rtt.is_none() { rtt } else { (7 * self.mean_rtt + rtt) / 8 };
        let least = *self.least_data_rtt.insert(self.least_data_rtt.map_or(rtt, |it| it.min(rtt)));
        self.links.correct(&self.paths[index].links, rtt - least);
        self.high_rtt = rtt.max(self.high_rtt - self.high_rtt / 8);
        self.note_rtt(now, rtt);
    }

    /// Takes in the reply to any probe along `path`.
    pub fn report(&mut self, now: Time, path: Candidate, report: &PathReport) {
        self.note_rtt(now, report.rtt);
        let base_rtt = self.base_rtt.unwrap_or_default();
        let Some(path) = self.paths.get_mut(usize::from(path)) else { return };
        self.links.read(now, report, base_rtt, &mut path.links);
        let probed = path.probed.take();
        path.state = match path.state {
            State::Suspect if path.in_flight.is_empty() => State::Usable,
            State::Suspect => {
                let until = probed.unwrap_or(now);
                let drained = now + base_rtt / 2 + 2 * self.links.queuing(&path.links);
                State::Draining { until, due: drained.max(path.in_flight[0] + 2 * self.high_rtt) }
            }
            State::Failed { .. } | State::Avoided { .. } => State::Usable,
            other => other,
        };
        if let State::Draining { due, .. } = path.state {
            self.wake_by(Some(due));
        }
    }

    /// A probe that it asked for could not be sent, as when the host has had its share.
    pub fn withheld(&mut self, now: Time, path: Candidate) {
        let wait = WITHHELD_RTTS * self.high_rtt.max(self.base_rtt.unwrap_or_default());
        let Some(path) = self.paths.get_mut(usize::from(path)) else { return };
        self.quiet_until = now + MAX_GAP;
        path.probed = None;
        path.state = match path.state {
            State::Suspect => State::Draining { until: now, due: now + wait },
            State::Failed { probes, .. } => {
                State::Failed { probes, retry: now + wait.max(MAX_GAP) }
            }
            other => other,
        };
        self.wake_by(Some(now + wait));
    }

    /// The path for the controller's own probes. It changes only if that path has failed.
    pub fn own_path(&mut self) -> Candidate {
        if self.paths.get(self.own).is_some_and(|it| matches!(it.state, State::Failed { .. })) {
            let is_good = |path: &Path| path.state == State::Usable && !path.links.is_empty();
            self.own = self.paths.iter().position(is_good).unwrap_or(self.own);
        }
        self.own as Candidate
    }

    /// A report as the controller is to see it: where paths differ, a hop is all their links together.
    pub fn pooled(&self, report: &PathReport) -> PathReport {
        self.links.pooled(report)
    }

    /// Whether the readings show a way round whatever has marked or trimmed a packet.
    pub fn has_clear_path(&self) -> bool {
        self.paths
            .iter()
            .any(|path| path.state == State::Usable && self.links.are_clear(&path.links))
    }

    /// When [`Self::poll`] may next have something.
    pub fn deadline(&self) -> Option<Time> {
        if self.steps.is_empty() { self.deadline } else { Some(Time::ZERO) }
    }

    /// The next thing to do, if any.
    pub fn poll(&mut self, now: Time) -> Option<SprayStep> {
        if self.deadline.take_if(|deadline| *deadline <= now).is_some() {
            for index in 0..self.paths.len() {
                let due = self.review(now, index);
                self.wake_by(due);
            }
        }
        self.steps.pop_front()
    }

    /// While all known links are alike, a path that has not been probed is as good as any.
    fn pick(&mut self, is_urgent: bool) -> usize {
        let turn = self.turn;
        self.turn = (turn + 1) % usize::from(Self::PATHS);
        if turn == self.paths.len() {
            self.paths.push(Path::default());
        }
        let is_fit = |path: &Path| path.state == State::Usable && !(is_urgent && path.has_lost);
        if is_fit(&self.paths[turn]) && self.paths[turn].links.is_empty() && self.links.are_alike()
        {
            return turn;
        }
        let mut best = (f32::INFINITY, turn);
        for index in (turn..self.paths.len()).chain(0..turn) {
            let path = &self.paths[index];
            let cost = if is_fit(path) { self.links.cost(&path.links) } else { f32::INFINITY };
            best = if cost < best.0 { (cost, index) } else { best };
        }
        if is_urgent && best.0.is_infinite() { self.pick(false) } else { best.1 }
    }

    fn stalest(&self) -> Option<usize> {
        let free = |&index: &usize| {
            self.paths[index].state == State::Usable && self.paths[index].probed.is_none()
        };
        let last_read = |&index: &usize| self.links.last_read(&self.paths[index].links);
        (0..self.paths.len()).filter(free).min_by_key(last_read)
    }

    fn probe(&mut self, now: Time, index: usize) {
        let path = &mut self.paths[index];
        path.probed = Some(now);
        self.explored += usize::from(!std::mem::replace(&mut path.is_explored, true));
        self.steps.push_back(SprayStep::Probe(index as Candidate));
        self.wake_by(self.base_rtt.map(|rtt| now + rtt.mul_f64(OVERDUE_RTTS)));
    }

    /// Acts on what is overdue on a path, and gives when to look again.
    fn review(&mut self, now: Time, index: usize) -> Option<Time> {
        let base_rtt = self.base_rtt?;
        let path = &mut self.paths[index];
        let unanswered =
            path.probed.map(|probed| probed + base_rtt.mul_f64(OVERDUE_RTTS).max(self.mean_rtt));
        if unanswered.is_some_and(|due| due <= now) {
            let before = if let State::Failed { probes, .. } = path.state { probes } else { 0 };
            let retry = now + base_rtt * (1 << before.min(MAX_DOUBLINGS));
            path.state = State::Failed { probes: before + 1, retry };
            path.probed = None;
            self.give_up(index, now);
            return Some(retry);
        }
        let due = match path.state {
            State::Usable => path.in_flight.front().map(|&sent| {
                sent + base_rtt.mul_f64(OVERDUE_RTTS).max(self.high_rtt)
                    + self.links.queuing(&path.links)
            }),
            State::Draining { due, .. } | State::Avoided { until: due } => Some(due),
            State::Failed { retry, .. } if path.probed.is_none() => Some(retry),
            _ => None,
        };
        if due.is_none_or(|due| now < due) {
            return due.into_iter().chain(unanswered).min();
        }
        match path.state {
            State::Draining { until, .. } => {
                path.state = State::Usable;
                self.give_up(index, until);
            }
            State::Avoided { .. } => path.state = State::Usable,
            State::Usable if path.probed.is_some() => path.state = State::Suspect,
            State::Usable => {
                path.state = State::Suspect;
                self.probe(now, index);
            }
            _ => self.probe(now, index),
        }
        self.review(now, index)
    }

    fn give_up(&mut self, index: usize, until: Time) {
        let in_flight = &mut self.paths[index].in_flight;
        let lost = in_flight.drain(..in_flight.partition_point(|&sent| sent <= until)).count();
        self.in_flight -= lost;
        self.paths[index].has_lost |= lost > 0;
        self.steps
            .extend((lost > 0).then_some(SprayStep::Lost { path: index as Candidate, until }));
    }

    fn note_rtt(&mut self, now: Time, rtt: Duration) {
        if self.base_rtt.is_none() {
            self.deadline = Some(now);
        }
        let rtt = rtt.max(Duration::from_nanos(1));
        self.base_rtt = Some(self.base_rtt.map_or(rtt, |base| base.min(rtt)));
    }

    fn wake_by(&mut self, time: Option<Time>) {
        self.deadline = self.deadline.into_iter().chain(time).min();
    }
}

/// Keeps probes and replies under 1% of 4 kB packets.
const PACKETS_PER_PROBE: u32 = 32;
/// A probe is overdue after so many base RTTs, and data after those and the queuing.
const OVERDUE_RTTS: f64 = 1.5;
/// Without a probe, only a long wait tells a lost packet from a late one.
const WITHHELD_RTTS: u32 = 4;
const AVOIDED_RTTS: u32 = 32;
const MAX_GAP: Duration = Duration::from_millis(1);
const MAX_DOUBLINGS: u32 = 10;
