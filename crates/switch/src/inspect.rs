//! Questions that look at every packet: whether the counters add up, and what is stuck.

use std::collections::BTreeMap;

use crate::{Frame, Switch};

impl<P: Frame> Switch<P> {
    /// The bytes that a queue has ever sent, if it has packets and may send none until a signal comes.
    pub fn stalled_at(&self, port: usize, class: usize) -> Option<u64> {
        let queue = &self.queues[port * self.classes.len() + class];
        (queue.depth > 0 && queue.gate.opens().is_none()).then_some(queue.sent)
    }

    /// The bytes in a queue, by the port that they came from.
    pub fn origins(&self, port: usize, class: usize) -> BTreeMap<usize, u64> {
        let mut origins = BTreeMap::new();
        for (packet, ingress) in self.queues[port * self.classes.len() + class].iter() {
            *origins.entry(usize::from(ingress)).or_default() += u64::from(packet.size());
        }
        origins
    }

    /// The bytes in the Flow-Control Buffer of the arrivals on a port.
    pub fn buffered(&self, ingress: usize, class: usize) -> u64 {
        self.accounts[ingress * self.classes.len() + class].occupancy()
    }

    /// Whether every counter of bytes agrees with the packets that are really there.
    pub fn is_balanced(&self) -> bool {
        let classes = self.classes.len();
        let mut charged = vec![0; self.accounts.len()];
        let mut pooled = 0;
        for (port, queues) in self.ports.iter().zip(self.queues.chunks(classes)) {
            for (class, queue) in queues.iter().enumerate() {
                let mut depth = 0;
                for (packet, ingress) in queue.iter() {
                    let account = usize::from(ingress) * classes + class;
                    let is_lossless = self.accounts[account].is_lossless();
                    *(if is_lossless { &mut charged[account] } else { &mut pooled }) +=
                        u64::from(packet.size());
                    depth += u64::from(packet.size());
                }
                if depth != queue.depth {
                    return false;
                }
            }
            if port.depth != queues.iter().map(|queue| queue.depth).sum::<u64>() {
                return false;
            }
        }
        pooled += self.accounts.iter().map(|account| self.buffer.held_by(account)).sum::<u64>();
        pooled == self.buffer.used
            && self.accounts.iter().map(|account| account.occupancy()).eq(charged)
    }
}
