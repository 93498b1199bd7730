//! Ids, and the table behind them. An id fits the RFC's `i32` and is never negative.

use std::collections::VecDeque;
use std::ops::{Index, IndexMut};

use derive_more::Display;
use smart_default::SmartDefault;

/// Names an open stream.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
pub struct StreamId(pub u32);

/// Names a macroflow.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
pub struct MacroflowId(pub u32);

/// An id is a slot's index below the count of that slot's uses, so a stale id finds nothing.
#[derive(Debug, SmartDefault)]
pub(crate) struct Table<T> {
    slots: Vec<(u32, Option<T>)>,
    free: VecDeque<u32>,
}

impl<T> Table<T> {
    pub(crate) const CAPACITY: usize = 1 << INDEX_BITS;

    pub(crate) fn is_full(&self) -> bool {
        self.free.is_empty() && self.slots.len() == Self::CAPACITY
    }

    /// The table must not be full.
    pub(crate) fn insert(&mut self, value: T) -> u32 {
        let may_reuse = self.free.len() > RESTING_SLOTS || self.slots.len() == Self::CAPACITY;
        let id = may_reuse.then(|| self.free.pop_front()).flatten().unwrap_or_else(|| {
            // Growing by a quarter wastes less than doubling would.
            if self.slots.len() == self.slots.capacity() {
                self.slots.reserve_exact(self.slots.len() / 4 + 4);
            }
            self.slots.push((0, None));
            self.slots.len() as u32 - 1
        });
        self.slots[index(id)] = (id, Some(value));
        id
    }

    pub(crate) fn remove(&mut self, id: u32) -> Option<T> {
        let value = self.slots.get_mut(index(id)).filter(|slot| slot.0 == id)?.1.take()?;
        self.free.push_back((id + (1 << INDEX_BITS)) & i32::MAX as u32);
        Some(value)
    }

    #[inline]
    pub(crate) fn get(&self, id: u32) -> Option<&T> {
        self.slots.get(index(id)).filter(|slot| slot.0 == id)?.1.as_ref()
    }

    #[inline]
    pub(crate) fn get_mut(&mut self, id: u32) -> Option<&mut T> {
        self.slots.get_mut(index(id)).filter(|slot| slot.0 == id)?.1.as_mut()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (u32, &T)> {
        self.slots.iter().filter_map(|(id, value)| Some((*id, value.as_ref()?)))
    }
}

impl<T> Index<u32> for Table<T> {
    type Output = T;

    #[inline]
    fn index(&self, id: u32) -> &T {
        self.get(id).expect("an id that the manager holds is live")
    }
}

impl<T> IndexMut<u32> for Table<T> {
    #[inline]
    fn index_mut(&mut self, id: u32) -> &mut T {
        self.get_mut(id).expect("an id that the manager holds is live")
    }
}

#[inline]
fn index(id: u32) -> usize {
    (id & ((1 << INDEX_BITS) - 1)) as usize
}

const INDEX_BITS: u32 = 20;
/// A slot can be used 2048 times before its ids repeat. With this many resting, an id comes back
/// only after half a million others.
const RESTING_SLOTS: usize = 256;
