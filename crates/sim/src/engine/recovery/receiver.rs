//! What a receiver has, and how it answers a packet.

use std::collections::VecDeque;

use crate::engine::packet::Kind;

#[derive(Default)]
pub(in crate::engine) struct Receiver {
    /// The packets that it has without a gap.
    pub(in crate::engine) expected: u32,
    /// A bit for each later one that it has, from the word of `expected` on.
    beyond: VecDeque<u64>,
    /// Until then it does not ask again for the same gap.
    nack_after: u64,
    /// When the youngest packet that it has was sent.
    latest: u64,
}

impl Receiver {
    /// Whether a packet that was sent later has come before this one.
    #[inline]
    pub(in crate::engine) fn is_overtaken(&mut self, sent_at: u64) -> bool {
        self.latest = self.latest.max(sent_at);
        sent_at < self.latest
    }

    /// Takes in a packet, and gives the kind of its acknowledgment if it gets one.
    #[inline]
    pub(in crate::engine) fn on_data(
        &mut self,
        now: u64,
        sequence: u32,
        is_selective: bool,
    ) -> Option<Kind> {
        if sequence == self.expected && self.beyond.is_empty() {
            self.expected = sequence + 1;
            self.nack_after = 0;
        } else if sequence >= self.expected && is_selective {
            self.keep(sequence);
        } else if sequence > self.expected {
            let is_due = now >= self.nack_after;
            self.nack_after = if is_due { now + NACK_INTERVAL } else { self.nack_after };
            return is_due.then_some(Kind::Nack);
        }
        Some(Kind::Ack)
    }

    /// Which of the 32 packets before `sequence` it has beyond a gap, the nearest in the lowest bit.
    #[inline]
    pub(in crate::engine) fn received_before(&self, sequence: u32) -> u32 {
        if sequence <= self.expected {
            return 0;
        }
        let word = |index: u32| {
            let index = index.checked_sub(self.expected / 64);
            index
                .and_then(|index| self.beyond.get(index as usize))
                .map_or(0, |&bits| u128::from(bits))
        };
        let both = word(sequence / 64) << 64 | word((sequence / 64).wrapping_sub(1));
        ((both >> (32 + sequence % 64)) as u32).reverse_bits()
    }

    #[inline(never)]
    fn keep(&mut self, sequence: u32) {
        let index = (sequence / 64 - self.expected / 64) as usize;
        if self.beyond.len() <= index {
            self.beyond.resize(index + 1, 0);
        }
        self.beyond[index] |= 1 << (sequence % 64);
        while let Some(&bits) = self.beyond.front() {
            let bit = self.expected % 64;
            let run = (bits >> bit).trailing_ones();
            self.expected += run;
            if bit + run < 64 && (self.beyond.len() > 1 || bits >> (bit + run) != 0) {
                break;
            }
            self.beyond.pop_front();
        }
    }
}

const NACK_INTERVAL: u64 = 500_000;

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn it_knows_what_it_has_in_any_order(order in Just((0..200u32).chain(50..70).collect::<Vec<_>>()).prop_shuffle()) {
            let mut receiver = Receiver::default();
            let mut seen = BTreeSet::new();
            for sequence in order {
                receiver.on_data(0, sequence, true);
                seen.insert(sequence);
                prop_assert_eq!(Some(receiver.expected), (0..).find(|it| !seen.contains(it)));
                for back in (1..=32).take_while(|back| sequence >= receiver.expected + back) {
                    let is_told = receiver.received_before(sequence) >> (back - 1) & 1 == 1;
                    prop_assert_eq!(is_told, seen.contains(&(sequence - back)));
                }
            }
        }
    }
}
