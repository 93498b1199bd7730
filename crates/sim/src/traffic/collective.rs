//! Flows that many hosts start together.

use fastrand::Rng;

use super::{Flow, Pattern};

/// An incast or a permutation, once or at intervals.
#[derive(Debug, Clone)]
pub(crate) struct Burst {
    pub(crate) hosts: Vec<u16>,
    pub(crate) targets: Targets,
    /// All but its ends.
    pub(crate) flow: Flow,
    pub(crate) during: std::ops::Range<u64>,
    pub(crate) every: Option<u64>,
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
}

impl Pattern for Burst {
    fn start(&self) -> Option<u64> {
        Some(self.during.start)
    }

    fn wake(&mut self, now: u64, random: &mut Rng, flows: &mut Vec<Flow>) -> Option<u64> {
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
        Some(now + self.every?).filter(|next| self.during.contains(next))
    }

    fn expected_bytes(&self) -> f64 {
        let flows = match self.targets {
            Targets::Incast { senders, .. } => senders,
            Targets::Permutation => self.hosts.len(),
        };
        let bursts =
            self.every.map_or(1, |every| (self.during.end - self.during.start).div_ceil(every));
        flows as f64 * bursts as f64 * self.flow.size as f64
    }
}

impl AllReduce {
    pub(crate) fn new(ring: Vec<u16>, size: u64, rounds: u64, class: u8, start: u64) -> Self {
        let hosts = ring.len() as u64;
        let steps_left = vec![2 * (hosts - 1) * rounds; ring.len()];
        // One connection carries all the parts, and so they all take one path.
        let source_port = Some(super::FIRST_PORT - 1);
        let part = Flow { size: size.div_ceil(hosts), class, source_port, ..Flow::default() };
        Self { ring, part, start, steps_left }
    }
}

impl Pattern for AllReduce {
    fn start(&self) -> Option<u64> {
        Some(self.start)
    }

    fn wake(&mut self, _: u64, _: &mut Rng, flows: &mut Vec<Flow>) -> Option<u64> {
        (0..self.ring.len() as u32).for_each(|index| self.reached(index, flows));
        None
    }

    /// The milestone is the index in the ring of the host that has received a part.
    fn reached(&mut self, index: u32, flows: &mut Vec<Flow>) {
        let here = index as usize;
        let next = (here + 1) % self.ring.len();
        if let Some(left) = self.steps_left[here].checked_sub(1) {
            self.steps_left[here] = left;
            let [from, to] = [self.ring[here], self.ring[next]];
            flows.push(Flow { from, to, when_received: Some(next as u32), ..self.part });
        }
    }

    fn expected_bytes(&self) -> f64 {
        self.waiting() as f64 * self.part.size as f64
    }

    fn waiting(&self) -> u64 {
        self.steps_left.iter().sum()
    }
}
