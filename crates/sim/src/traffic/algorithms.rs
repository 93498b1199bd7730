//! One round of each collective, as the sends that it consists of.

use serde::Deserialize;

use super::{Graph, Op};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub(crate) enum Algorithm {
    AllToAll,
    AllGather,
    ReduceScatter,
    RingAllReduce,
    TreeAllReduce,
}

pub(crate) struct Round<'a> {
    pub(crate) graph: &'a mut Graph,
    pub(crate) hosts: &'a [u16],
    /// Each host's beginning and end.
    pub(crate) marks: &'a [[Op; 2]],
    pub(crate) class: u8,
}

impl Algorithm {
    /// The flows of one round.
    pub(crate) fn sends(self, hosts: u64, chunks: u64) -> u64 {
        match self {
            Self::AllToAll | Self::AllGather | Self::ReduceScatter => hosts * (hosts - 1),
            Self::RingAllReduce => 2 * hosts * (hosts - 1),
            Self::TreeAllReduce => 2 * chunks * (hosts - 1),
        }
    }
}

impl Round<'_> {
    /// `size` is that of the whole buffer at one host.
    pub(crate) fn add(&mut self, algorithm: Algorithm, size: u64, chunks: u64) {
        let hosts = self.hosts.len();
        let part = size.div_ceil(hosts as u64);
        match algorithm {
            Algorithm::AllToAll => {
                for (shift, from) in itertools::iproduct!(1..hosts, 0..hosts) {
                    self.send(from, (from + shift) % hosts, part, []);
                }
            }
            Algorithm::AllGather | Algorithm::ReduceScatter => self.ring(hosts - 1, part),
            Algorithm::RingAllReduce => self.ring(2 * (hosts - 1), part),
            Algorithm::TreeAllReduce => self.tree(size.div_ceil(chunks), chunks),
        }
    }

    /// Each host passes a part to the next, once the last has come in.
    fn ring(&mut self, steps: usize, part: u64) {
        let hosts = self.hosts.len();
        let mut arrivals = vec![None; hosts];
        for _ in 0..steps {
            arrivals = (0..hosts)
                .map(|from| Some(self.send(from, (from + 1) % hosts, part, arrivals[from])))
                .collect();
            arrivals.rotate_right(1);
        }
    }

    /// Each chunk goes up a binary tree whose root is the first host, and down again. A link carries them in turn.
    fn tree(&mut self, chunk: u64, chunks: u64) {
        let hosts = self.hosts.len();
        // By the child: the latest arrival at its parent, and the latest from there.
        let (mut up, mut down) = (vec![None; hosts], vec![None; hosts]);
        let from_children = |up: &[Option<Op>], host: usize| {
            [1, 2].map(|nth| up.get(2 * host + nth).copied().flatten())
        };
        for _ in 0..chunks {
            for child in (1..hosts).rev() {
                let needs = from_children(&up, child).into_iter().chain([up[child]]).flatten();
                up[child] = Some(self.send(child, (child - 1) / 2, chunk, needs));
            }
            for child in 1..hosts {
                let parent = (child - 1) / 2;
                let result = if parent == 0 { from_children(&up, 0) } else { [down[parent], None] };
                let needs = result.into_iter().chain([down[child]]).flatten();
                down[child] = Some(self.send(parent, child, chunk, needs));
            }
        }
    }

    /// Gives its arrival. A host's part in the round ends once it has all that is sent to it.
    fn send(
        &mut self,
        from: usize,
        to: usize,
        size: u64,
        needs: impl IntoIterator<Item = Op>,
    ) -> Op {
        let [send, arrival] = self.graph.send([self.hosts[from], self.hosts[to]], size, self.class);
        needs.into_iter().chain([self.marks[from][0]]).for_each(|op| self.graph.after(send, op));
        self.graph.after(self.marks[to][1], arrival);
        arrival
    }
}
