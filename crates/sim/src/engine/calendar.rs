//! The queue of events. Those of one nanosecond keep the order in which they were added.
//!
//! Nearly all events are due within a link's delay, so each coming nanosecond has a list of its own
//! and both operations take constant time. Later events wait in a heap.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

pub(super) struct Calendar<E> {
    now: u64,
    /// The first and last entry of each nanosecond, by the time's low bits.
    slots: Box<[(u32, u32); SLOTS]>,
    /// A bit for each slot that has entries.
    occupied: [u64; SLOTS / 64],
    /// The rest of the present nanosecond's list, which has left its slot.
    due: u32,
    entries: Vec<Entry<E>>,
    free: u32,
    /// By time, then by the order of adding.
    later: BinaryHeap<Reverse<(u64, u64, u32)>>,
    added_later: u64,
}

#[derive(Clone, Copy)]
struct Entry<E> {
    event: E,
    next: u32,
}

impl<E: Copy> Calendar<E> {
    pub(super) fn new() -> Self {
        Self {
            now: 0,
            slots: Box::new([(NONE, NONE); SLOTS]),
            occupied: [0; SLOTS / 64],
            due: NONE,
            entries: Vec::new(),
            free: NONE,
            later: BinaryHeap::new(),
            added_later: 0,
        }
    }

    /// A time that has passed counts as now.
    #[inline]
    pub(super) fn add(&mut self, time: u64, event: E) {
        let mut index = self.free;
        if let Some(entry) = self.entries.get_mut(index as usize) {
            self.free = entry.next;
            *entry = Entry { event, next: NONE };
        } else {
            index = self.entries.len() as u32;
            self.entries.push(Entry { event, next: NONE });
        }
        if time < self.now + SLOTS as u64 {
            self.append(time.max(self.now), index);
        } else {
            self.added_later += 1;
            self.later.push(Reverse((time, self.added_later, index)));
        }
    }

    /// The next event, with its time.
    #[inline]
    pub(super) fn pop(&mut self) -> Option<(u64, E)> {
        if self.due == NONE {
            self.advance()?;
        }
        let index = self.due;
        let entry = &mut self.entries[index as usize];
        self.due = std::mem::replace(&mut entry.next, self.free);
        self.free = index;
        Some((self.now, entry.event))
    }

    #[inline]
    fn append(&mut self, time: u64, index: u32) {
        let slot = time as usize % SLOTS;
        let (first, last) = &mut self.slots[slot];
        match self.entries.get_mut(*last as usize) {
            Some(entry) => entry.next = index,
            None => {
                *first = index;
                self.occupied[slot / 64] |= 1 << (slot % 64);
            }
        }
        *last = index;
    }

    /// Moves to the next nanosecond that has events, which may be this one again.
    fn advance(&mut self) -> Option<()> {
        self.now = match self.next_occupied() {
            Some(ahead) => self.now + ahead as u64,
            None => self.later.peek()?.0.0,
        };
        while let Some(&Reverse((time, _, index))) = self.later.peek()
            && time < self.now + SLOTS as u64
        {
            self.later.pop();
            self.append(time, index);
        }
        let slot = self.now as usize % SLOTS;
        self.occupied[slot / 64] &= !(1 << (slot % 64));
        self.due = std::mem::replace(&mut self.slots[slot], (NONE, NONE)).0;
        Some(())
    }

    /// The nanoseconds until the first slot that has entries.
    fn next_occupied(&self) -> Option<usize> {
        let (word, bit) = (self.now as usize % SLOTS / 64, self.now as usize % 64);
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
            let (mut calendar, mut sorted, mut now) = (Calendar::new(), BinaryHeap::new(), 0);
            for (id, step) in steps.into_iter().chain([None; 300]).enumerate() {
                if let Some(delay) = step {
                    calendar.add(now + delay, id);
                    sorted.push(Reverse((now + delay, id)));
                } else {
                    let next = calendar.pop();
                    prop_assert_eq!(next, sorted.pop().map(|entry| entry.0));
                    now = next.map_or(now, |(time, _)| time);
                }
            }
        }
    }
}
