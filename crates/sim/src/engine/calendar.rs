//! The queue of events. Those of one nanosecond keep the order in which they were added.
//!
//! Nearly all events are due within a link's delay, so each coming nanosecond has a list of its own
//! and both operations take constant time. Later events wait in a heap.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use slab::Slab;

pub(super) struct Calendar<E> {
    now: u64,
    /// The events of each nanosecond, by the time's low bits.
    slots: Box<[Vec<E>; SLOTS]>,
    /// A bit for each slot that has any.
    occupied: [u64; SLOTS / 64],
    /// Emptied lists. The last is used first, since the cache still has it.
    spare: Vec<Vec<E>>,
    /// By time, then by the order of adding, each with its place in `later_events`.
    later: BinaryHeap<Reverse<(u64, u64, usize)>>,
    later_events: Slab<E>,
    added_later: u64,
}

impl<E: Copy> Calendar<E> {
    pub(super) fn new() -> Self {
        Self {
            now: 0,
            slots: Box::new([const { Vec::new() }; SLOTS]),
            occupied: [0; SLOTS / 64],
            spare: Vec::new(),
            later: BinaryHeap::new(),
            later_events: Slab::new(),
            added_later: 0,
        }
    }

    /// A time that has passed counts as now.
    #[inline(always)]
    pub(super) fn add(&mut self, time: u64, event: E) {
        if time.wrapping_sub(self.now) >= SLOTS as u64 {
            return self.add_far(time, event);
        }
        let slot = time as usize % SLOTS;
        let events = &mut self.slots[slot];
        if events.is_empty() {
            self.occupied[slot / 64] |= 1 << (slot % 64);
            // An empty slot owns no memory, so nothing is lost with it.
            std::mem::forget(std::mem::replace(events, self.spare.pop().unwrap_or_default()));
        }
        events.push(event);
    }

    /// Replaces `events` with those of the next nanosecond that has any, which may be this one again,
    /// and gives its time.
    pub(super) fn advance(&mut self, events: &mut Vec<E>) -> Option<u64> {
        // Or every list would in time be as long as the longest burst.
        if (1..=8 * events.len().max(8)).contains(&events.capacity()) {
            events.clear();
            self.spare.push(std::mem::take(events));
        }
        *events = Vec::new();
        self.now = match self.next_occupied() {
            Some(ahead) => self.now + ahead as u64,
            None => self.later.peek()?.0.0,
        };
        while let Some(&Reverse((time, _, place))) = self.later.peek()
            && time < self.now + SLOTS as u64
        {
            self.later.pop();
            let event = self.later_events.remove(place);
            self.add(time, event);
        }
        let slot = self.now as usize % SLOTS;
        self.occupied[slot / 64] &= !(1 << (slot % 64));
        *events = std::mem::take(&mut self.slots[slot]);
        Some(self.now)
    }

    /// Every event that is still to come, in no order.
    pub(super) fn events(&self) -> impl Iterator<Item = &E> {
        self.slots.iter().flatten().chain(self.later_events.iter().map(|(_, event)| event))
    }

    #[inline(never)]
    fn add_far(&mut self, time: u64, event: E) {
        if time < self.now {
            return self.add(self.now, event);
        }
        self.added_later += 1;
        self.later.push(Reverse((time, self.added_later, self.later_events.insert(event))));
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
                    let mut due = Vec::new();
                    now = calendar.advance(&mut due).unwrap_or(now);
                    for id in due {
                        prop_assert_eq!(Some(Reverse((now, id))), sorted.pop());
                    }
                    prop_assert!(sorted.peek().is_none_or(|next| next.0.0 > now));
                    prop_assert_eq!(calendar.events().count(), sorted.len());
                }
            }
        }
    }
}
