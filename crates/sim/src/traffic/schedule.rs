//! Sends, receives and computing that wait for each other, as in a collective or a training step.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap, VecDeque};
use std::sync::Arc;

use fastrand::Rng;

use super::{FIRST_PORT, Flow, Pattern};
use crate::results::Collective;

/// The index of an operation.
pub(crate) type Op = u32;

/// Operations, and what each waits for. Times are in nanoseconds.
#[derive(Debug, Default)]
pub(crate) struct Graph {
    nodes: Vec<Node>,
    /// Each round's collective and hosts.
    rounds: Vec<(usize, u32)>,
    collectives: Vec<Collective>,
    cpus: usize,
}

#[derive(Debug)]
struct Node {
    work: Work,
    /// The operations that it waits for.
    needs: u32,
    /// Those that wait for its start, and for its end.
    followers: [Vec<Op>; 2],
}

#[derive(Debug, Clone, Copy)]
enum Work {
    /// It ends once it is acknowledged.
    Send { ends: [u16; 2], size: u64, class: u8, arrival: Op },
    /// The data of a send has come.
    Arrival,
    /// It ends with the operation after it, which waits for its start and for an arrival.
    Receive,
    /// Those of one CPU take turns.
    Compute { span: u64, cpu: Option<usize> },
    /// A host begins or ends its part in a round.
    Mark { round: usize, is_end: bool },
}

/// A run of a [`Graph`].
#[derive(Debug, Clone)]
pub(crate) struct Schedule {
    graph: Arc<Graph>,
    needs: Vec<u32>,
    computing: BinaryHeap<Reverse<(u64, Op)>>,
    /// When the engine will wake it.
    timers: BTreeSet<u64>,
    cpu_free: Vec<u64>,
    /// Each round's start, and the hosts that have yet to end it.
    rounds: Vec<(Option<u64>, u32)>,
    collectives: Vec<Collective>,
    unsent: u64,
}

impl Graph {
    pub(crate) fn len(&self) -> usize {
        self.nodes.len()
    }

    /// Gives the send, and the arrival of its data.
    pub(crate) fn send(&mut self, ends: [u16; 2], size: u64, class: u8) -> [Op; 2] {
        let arrival = self.add(Work::Arrival);
        self.nodes[arrival as usize].needs = 1;
        [self.add(Work::Send { ends, size, class, arrival }), arrival]
    }

    pub(crate) fn receive(&mut self) -> Op {
        let [receive, _] = [Work::Receive, Work::Arrival].map(|work| self.add(work));
        self.order(receive + 1, receive, false);
        receive
    }

    pub(crate) fn deliver(&mut self, receive: Op, arrival: Op) {
        self.after(receive + 1, arrival);
    }

    pub(crate) fn compute(&mut self, span: u64, cpu: Option<usize>) -> Op {
        self.cpus = self.cpus.max(cpu.map_or(0, |cpu| cpu + 1));
        self.add(Work::Compute { span, cpu })
    }

    pub(crate) fn add_collective(&mut self, name: String, hosts: usize, rounds: u64) {
        self.collectives.push(Collective { name, hosts, rounds, ..Collective::default() });
    }

    /// Adds a round to the latest collective, and gives each host's beginning and end in it.
    pub(crate) fn add_round(&mut self, hosts: usize) -> Vec<[Op; 2]> {
        let round = self.rounds.len();
        self.rounds.push((self.collectives.len() - 1, hosts as u32));
        let marks = |_| {
            let [begin, end] = [false, true].map(|is_end| self.add(Work::Mark { round, is_end }));
            self.after(end, begin);
            [begin, end]
        };
        (0..hosts).map(marks).collect()
    }

    pub(crate) fn after(&mut self, op: Op, ended: Op) {
        self.order(op, ended, true);
    }

    pub(crate) fn order(&mut self, op: Op, earlier: Op, awaits_end: bool) {
        let is_receive = matches!(self.nodes[earlier as usize].work, Work::Receive);
        let earlier = earlier + Op::from(is_receive && awaits_end);
        self.nodes[op as usize].needs += 1;
        self.nodes[earlier as usize].followers[usize::from(awaits_end)].push(op);
    }

    /// The operations that can never start, since they are in a cycle or wait for one.
    pub(crate) fn stuck(&self) -> BTreeSet<Op> {
        let mut needs: Vec<_> = self.nodes.iter().map(|node| node.needs).collect();
        let mut ready: Vec<_> = (0..needs.len()).filter(|&op| needs[op] == 0).collect();
        while let Some(op) = ready.pop() {
            let Node { work, followers, .. } = &self.nodes[op];
            let arrival = if let Work::Send { arrival, .. } = work { Some(arrival) } else { None };
            for &next in followers.iter().flatten().chain(arrival) {
                needs[next as usize] -= 1;
                ready.extend((needs[next as usize] == 0).then_some(next as usize));
            }
        }
        (0..).zip(needs).filter(|&(_, needs)| needs > 0).map(|(op, _)| op).collect()
    }

    fn add(&mut self, work: Work) -> Op {
        self.nodes.push(Node { work, needs: 0, followers: Default::default() });
        self.nodes.len() as Op - 1
    }

    fn sizes(&self) -> impl Iterator<Item = u64> {
        self.nodes.iter().filter_map(|node| match node.work {
            Work::Send { size, .. } => Some(size),
            _ => None,
        })
    }
}

impl Schedule {
    /// All that waits for nothing else waits for one of `starts`, each of which ends at its time.
    pub(crate) fn new(graph: Graph, starts: &[(u64, Op)]) -> Self {
        let computing: BinaryHeap<_> = starts.iter().copied().map(Reverse).collect();
        Self {
            needs: graph.nodes.iter().map(|node| node.needs).collect(),
            timers: computing.peek().map(|first| first.0.0).into_iter().collect(),
            computing,
            cpu_free: vec![0; graph.cpus],
            rounds: graph.rounds.iter().map(|&(_, hosts)| (None, hosts)).collect(),
            collectives: graph.collectives.clone(),
            unsent: graph.sizes().count() as u64,
            graph: Arc::new(graph),
        }
    }

    /// Starts all that has waited only for `op`, and all that follows from that at once.
    fn end(&mut self, now: u64, op: Op, flows: &mut Vec<Flow>) {
        let graph = self.graph.clone();
        let mut happened = VecDeque::from([(op, true)]);
        while let Some((op, has_ended)) = happened.pop_front() {
            for &next in &graph.nodes[op as usize].followers[usize::from(has_ended)] {
                self.needs[next as usize] -= 1;
                if self.needs[next as usize] == 0 {
                    happened.push_back((next, false));
                    let is_over = self.begin(now, next, flows);
                    happened.extend(is_over.then_some((next, true)));
                }
            }
        }
    }

    /// Says whether it has also ended.
    fn begin(&mut self, now: u64, op: Op, flows: &mut Vec<Flow>) -> bool {
        match self.graph.nodes[op as usize].work {
            Work::Send { ends: [from, to], size, class, arrival } => {
                self.unsent -= 1;
                let (when_received, when_acknowledged) = (Some(arrival), Some(op));
                // One connection carries all that two hosts exchange, and so it takes one path.
                let source_port = Some(FIRST_PORT - 1);
                flows.push(Flow {
                    from,
                    to,
                    size,
                    class,
                    source_port,
                    when_received,
                    when_acknowledged,
                    ..Flow::default()
                });
                false
            }
            Work::Compute { span: 0, .. } | Work::Arrival | Work::Receive => true,
            Work::Compute { span, cpu } => {
                let end = cpu.map_or(now, |cpu| self.cpu_free[cpu].max(now)).saturating_add(span);
                cpu.into_iter().for_each(|cpu| self.cpu_free[cpu] = end);
                self.computing.push(Reverse((end, op)));
                false
            }
            Work::Mark { round, is_end } => {
                let (start, left) = &mut self.rounds[round];
                let start = *start.get_or_insert(now);
                *left -= u32::from(is_end);
                if *left == 0 {
                    self.collectives[self.graph.rounds[round].0].add_round(start, now);
                }
                true
            }
        }
    }

    fn next_timer(&mut self) -> Option<u64> {
        let due = self.computing.peek()?.0.0;
        (self.timers.first().is_none_or(|&first| due < first) && self.timers.insert(due))
            .then_some(due)
    }
}

impl Pattern for Schedule {
    fn start(&self) -> Option<u64> {
        self.timers.first().copied()
    }

    fn wake(&mut self, now: u64, _: &mut Rng, flows: &mut Vec<Flow>) -> Option<u64> {
        self.timers.remove(&now);
        while let Some(&Reverse((_, op))) = self.computing.peek().filter(|first| first.0.0 <= now) {
            self.computing.pop();
            self.end(now, op, flows);
        }
        self.next_timer()
    }

    fn reached(&mut self, now: u64, op: Op, flows: &mut Vec<Flow>) -> Option<u64> {
        self.end(now, op, flows);
        self.next_timer()
    }

    fn expected_bytes(&self) -> f64 {
        self.graph.sizes().map(|size| size as f64).sum()
    }

    fn waiting(&self) -> u64 {
        self.unsent
    }

    fn collectives(&self) -> &[Collective] {
        &self.collectives
    }
}
