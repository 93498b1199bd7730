//! The queue of events. Those of one nanosecond keep the order in which they were added.
//!
//! Nearly all events are due within a link's delay, so each coming nanosecond has a list of its own
//! and both operations take constant time. Later events wait in a heap.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use smart_default::SmartDefault;

#[derive(SmartDefault)]
pub(super) struct Calendar<E: Copy + Default> {
    now: u64,
    /// The first entries hold no event, but head the list of each nanosecond, by the time's low bits.
    /// So adding to an empty list takes no branch, which a processor could not predict.
    #[default(vec![Entry::default(); SLOTS])]
    entries: Vec<Entry<E>>,
    #[default(Box::new(std::array::from_fn(|slot| slot as u32)))]
    tails: Box<[u32; SLOTS]>,
    /// A bit for each list that has events.
    #[default([0; SLOTS / 64])]
    occupied: [u64; SLOTS / 64],
    /// The last to be freed is the next to be used, since the cache still has it.
    #[default(NONE)]
    free: u32,
    /// By time, then by the order of adding.
    later: BinaryHeap<Reverse<(u64, u64, u32)>>,
    /// The earliest time in `later`, less the span of the lists.
    #[default(u64::MAX)]
    later_comes_near: u64,
    added_later: u64,
}

#[derive(Clone, Copy, Default)]
#[repr(Rust, packed(4))]
struct Entry<E: Copy> {
    event: E,
    /// Or 0, at the end.
    next: u32,
}

/// What is left of one nanosecond's events.
pub(super) struct Due(u32);

impl<E: Copy + Default> Calendar<E> {
    /// A time that has passed counts as now.
    #[inline(always)]
    pub(super) fn add(&mut self, time: u64, event: E) {
        if self.free as usize >= self.entries.len() {
            self.grow();
        }
        let index = self.free;
        self.free =
            std::mem::replace(&mut self.entries[index as usize], Entry { event, next: 0 }).next;
        if time.wrapping_sub(self.now) < SLOTS as u64 {
            self.append(time, index)
        } else {
            self.add_far(time, index)
        }
    }

    /// The next nanosecond that has events, which may be this one again.
    #[inline(always)]
    pub(super) fn peek(&self) -> Option<u64> {
        match self.next_occupied() {
            Some(ahead) => Some(self.now + ahead as u64),
            None => Some(self.later.peek()?.0.0),
        }
    }

    /// Moves there, if that is before `end`, and gives its time.
    #[inline(always)]
    pub(super) fn advance(&mut self, end: u64) -> Option<(u64, Due)> {
        self.now = self.peek().filter(|&next| next < end)?;
        if self.now >= self.later_comes_near {
            self.bring_near();
        }
        let slot = self.now as usize % SLOTS;
        self.occupied[slot / 64] &= !(1 << (slot % 64));
        self.tails[slot] = slot as u32;
        Some((self.now, Due(self.entries[slot].next)))
    }

    #[inline(always)]
    pub(super) fn take(&mut self, due: &mut Due) -> Option<E> {
        let index = Some(due.0).filter(|&index| index != 0)?;
        let entry = &mut self.entries[index as usize];
        due.0 = entry.next;
        entry.next = self.free;
        self.free = index;
        Some(entry.event)
    }

    /// Every event that is still to come.
    pub(super) fn into_events(mut self) -> Vec<E> {
        let mut events = Vec::new();
        while let Some((_, mut due)) = self.advance(u64::MAX) {
            events.extend(std::iter::from_fn(|| self.take(&mut due)));
        }
        events
    }

    #[inline(always)]
    fn append(&mut self, time: u64, index: u32) {
        let slot = time as usize % SLOTS;
        self.entries[std::mem::replace(&mut self.tails[slot], index) as usize].next = index;
        self.occupied[slot / 64] |= 1 << (slot % 64);
    }

    #[cold]
    fn grow(&mut self) {
        self.free = self.entries.len() as u32;
        self.entries.push(Entry { event: E::default(), next: NONE });
    }

    #[inline(never)]
    fn add_far(&mut self, time: u64, index: u32) {
        if time < self.now {
            return self.append(self.now, index);
        }
        self.added_later += 1;
        self.later.push(Reverse((time, self.added_later, index)));
        self.later_comes_near = self.later_comes_near.min(time + 1 - SLOTS as u64);
    }

    #[inline(never)]
    fn bring_near(&mut self) {
        while let Some(&Reverse((time, _, index))) = self.later.peek()
            && time < self.now + SLOTS as u64
        {
            self.later.pop();
            self.append(time, index);
        }
        self.later_comes_near =
            self.later.peek().map_or(u64::MAX, |first| first.0.0 + 1 - SLOTS as u64);
    }

    /// The nanoseconds until the first slot that has entries.
    #[inline(always)]
    fn next_occupied(&self) -> Option<usize> {
        let word = self.now as usize % SLOTS / 64;
        let bit = self.now as usize % 64;
        let rest = self.occupied[word] >> bit;
        if rest != 0 {
            return Some(rest.trailing_zeros() as usize);
        }
        (1..=self.occupied.len()).find_map(|ahead| {
            let bits = self.occupied[(word + ahead) % self.occupied.len()];
            (bits != 0).then(|| 64 * ahead + bits.trailing_zeros() as usize - bit)
        })
    }
}

const SLOTS: usize = 4096;
const NONE: u32 = u32::MAX;

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
            #[test]
            fn events_come_by_time_and_then_in_the_order_of_adding(
                steps in prop::collection::vec(
                    prop::option::of(prop_oneof![0..3u64, 4090..4100u64, 0..20_000u64]),
                    0..300,
                ),
            ) {
                let mut calendar = Calendar::default();
                let mut sorted = BinaryHeap::new();
                let mut now = 0;
                for (id, step) in steps.into_iter().chain([None; 300]).enumerate() {
                    if let Some(delay) = step {
                        calendar.add(now + delay, id);
                        sorted.push(Reverse((now + delay, id)));
                    } else {
                        let mut due;
                        (now, due) = calendar.advance(u64::MAX).unwrap_or((now, Due(0)));
                        while let Some(id) = calendar.take(&mut due) {
                            prop_assert_eq!(Some(Reverse((now, id))), sorted.pop());
                        }
                        prop_assert!(sorted.peek().is_none_or(|next| next.0.0 > now));
    }
                }
                prop_assert!(sorted.is_empty());
            }
        }
}
