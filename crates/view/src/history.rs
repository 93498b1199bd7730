//! A value over time, in bounded memory. Each slot keeps its highest, so that no burst is lost.

use std::collections::VecDeque;

/// Which slots a history keeps once it has [`History::SLOTS`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Keep {
    /// The latest.
    Recent,
    /// All, merged in pairs whenever they become too many.
    Whole,
}

/// The highest value in each slot of time.
#[derive(Debug, Clone, Default)]
pub struct History {
    slot_ns: u64,
    /// The start and the value of each slot that has one.
    slots: VecDeque<(u64, u64)>,
}

/// A time in a run, and how the run's histories are kept by then.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Moment {
    pub(crate) time_ns: u64,
    pub(crate) slot_ns: u64,
    pub(crate) keep: Keep,
}

impl History {
    /// The most slots.
    pub const SLOTS: u64 = 600;

    /// The values of `count` columns of `width_ns`, from `start_ns` on, which may be before the run.
    pub fn columns(&self, start_ns: i64, width_ns: u64, count: usize) -> Vec<Option<u64>> {
        let mut columns = vec![None; count];
        for &(time, value) in &self.slots {
            let Some(since) = time.checked_add_signed(-start_ns) else { continue };
            if let Some(column) = columns.get_mut((since / width_ns) as usize) {
                *column = Some(value).max(*column);
            }
        }
        columns
    }

    /// Times must not fall.
    pub(crate) fn add(&mut self, Moment { time_ns, slot_ns, .. }: Moment, value: u64) {
        if std::mem::replace(&mut self.slot_ns, slot_ns) != slot_ns {
            for (time, value) in std::mem::take(&mut self.slots) {
                self.merge(time, value);
            }
        }
        self.merge(time_ns, value);
    }

    /// Raises the slot of an earlier time than that of the last [`Self::add`].
    pub(crate) fn raise(&mut self, time_ns: u64, value: u64) {
        let start = time_ns - time_ns % self.slot_ns;
        match self.slots.binary_search_by_key(&start, |slot| slot.0) {
            Ok(at) => self.slots[at].1 = self.slots[at].1.max(value),
            Err(at) => self.slots.insert(at, (start, value)),
        }
        if self.slots.len() as u64 > Self::SLOTS {
            self.slots.pop_front();
        }
    }

    fn merge(&mut self, time_ns: u64, value: u64) {
        let start = time_ns - time_ns % self.slot_ns;
        if let Some((_, highest)) = self.slots.back_mut().filter(|(last, _)| *last == start) {
            *highest = value.max(*highest);
            return;
        }
        if self.slots.len() as u64 == Self::SLOTS {
            self.slots.pop_front();
        }
        self.slots.push_back((start, value));
    }
}
