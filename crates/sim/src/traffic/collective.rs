//! Flows that many hosts start together.

use fastrand::Rng;

use super::random::exponential;
use super::{Flow, Pattern};
use crate::results::Collective;

/// An incast or a permutation, once or at intervals.
#[derive(Debug, Clone)]
pub(crate) struct Burst {
    pub(crate) hosts: Vec<u16>,
    pub(crate) targets: Targets,
    /// All but its ends.
    pub(crate) flow: Flow,
    pub(crate) during: std::ops::Range<u64>,
    pub(crate) repeats: Repeats,
}

/// Times are in nanoseconds.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Repeats {
    Never,
    Every(u64),
    /// A Poisson process, whose first gap has yet to be drawn or not.
    AtRandom {
        mean_gap: f64,
        has_begun: bool,
    },
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Targets {
    /// This many hosts send to one, which is drawn anew each time unless it is named.
    Incast { senders: usize, receiver: Option<u16> },
    /// Each host sends to one other and receives from one other.
    Permutation,
}

/// Each host passes a part of the data to the next 2(n − 1) times, each when the last has come in.
#[derive(Debug, Clone)]
pub(crate) struct AllReduce {
    ring: Vec<u16>,
    /// The flow that carries one part, but for its ends.
    part: Flow,
    start: u64,
    /// For each host.
    steps_left: Vec<u64>,
    /// The parts that have arrived, and when those of a whole round last had.
    arrivals: (u64, u64),
    times: Collective,
}

impl Pattern for Burst {
    fn start(&self) -> Option<u64> {
        Some(self.during.start)
    }

    fn wake(&mut self, now: u64, random: &mut Rng, flows: &mut Vec<Flow>) -> Option<u64> {
        if !matches!(self.repeats, Repeats::AtRandom { has_begun: false, .. }) {
            self.fire(random, flows);
        }
        let gap = match &mut self.repeats {
            Repeats::Never => return None,
            Repeats::Every(gap) => *gap,
            Repeats::AtRandom { mean_gap, has_begun } => {
                *has_begun = true;
                (*mean_gap * exponential(random)).round() as u64
            }
        };
        Some(now.saturating_add(gap)).filter(|next| self.during.contains(next))
    }

    fn expected_bytes(&self) -> f64 {
        let flows = match self.targets {
            Targets::Incast { senders, .. } => senders,
            Targets::Permutation => self.hosts.len(),
        };
        let span = self.during.end - self.during.start;
        let bursts = match self.repeats {
            Repeats::Never => 1.0,
            Repeats::Every(gap) => span.div_ceil(gap) as f64,
            Repeats::AtRandom { mean_gap, .. } => span as f64 / mean_gap,
        };
        flows as f64 * bursts * self.flow.size as f64
    }
}

impl Burst {
    fn fire(&self, random: &mut Rng, flows: &mut Vec<Flow>) {
        let flow = |from, to| Flow { from, to, ..self.flow };
        let mut drawn = self.hosts.clone();
        random.shuffle(&mut drawn);
        match self.targets {
            Targets::Incast { senders, receiver } => {
                let to = receiver.unwrap_or(drawn[0]);
                drawn.retain(|&host| host != to);
                drawn[..senders].sort_unstable();
                flows.extend(drawn[..senders].iter().map(|&from| flow(from, to)));
            }
            Targets::Permutation => {
                while self.hosts.iter().zip(&drawn).any(|(from, to)| from == to) {
                    random.shuffle(&mut drawn);
                }
                flows.extend(self.hosts.iter().zip(drawn).map(|(&from, to)| flow(from, to)));
            }
        }
    }
}

impl AllReduce {
    pub(crate) fn new(ring: Vec<u16>, size: u64, rounds: u64, class: u8, start: u64) -> Self {
        let hosts = ring.len() as u64;
        let steps_left = vec![2 * (hosts - 1) * rounds; ring.len()];
        // One connection carries all the parts, and so they all take one path.
        let source_port = Some(super::FIRST_PORT - 1);
        let part = Flow { size: size.div_ceil(hosts), class, source_port, ..Flow::default() };
        let times = Collective {
            name: "all_reduce".to_owned(),
            hosts: ring.len(),
            rounds,
            ..Collective::default()
        };
        Self { ring, part, start, steps_left, arrivals: (0, start), times }
    }

    fn pass_on(&mut self, here: usize, flows: &mut Vec<Flow>) {
        let next = (here + 1) % self.ring.len();
        if let Some(left) = self.steps_left[here].checked_sub(1) {
            self.steps_left[here] = left;
            let [from, to] = [self.ring[here], self.ring[next]];
            flows.push(Flow { from, to, when_received: Some(next as u32), ..self.part });
        }
    }
}

impl Pattern for AllReduce {
    fn start(&self) -> Option<u64> {
        Some(self.start)
    }

    fn wake(&mut self, _: u64, _: &mut Rng, flows: &mut Vec<Flow>) -> Option<u64> {
        (0..self.ring.len()).for_each(|index| self.pass_on(index, flows));
        None
    }

    /// The milestone is the index in the ring of the host that has received a part.
    fn reached(&mut self, now: u64, index: u32, flows: &mut Vec<Flow>) -> Option<u64> {
        self.pass_on(index as usize, flows);
        let hosts = self.ring.len() as u64;
        self.arrivals.0 += 1;
        if self.arrivals.0.is_multiple_of(2 * hosts * (hosts - 1)) {
            self.times.add_round(std::mem::replace(&mut self.arrivals.1, now), now);
        }
        None
    }

    fn collectives(&self) -> &[Collective] {
        std::slice::from_ref(&self.times)
    }

    fn expected_bytes(&self) -> f64 {
        self.waiting() as f64 * self.part.size as f64
    }

    fn waiting(&self) -> u64 {
        self.steps_left.iter().sum()
    }
}
