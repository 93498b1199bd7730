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
#[derive(Debug, Clone)]
pub struct History {
    keep: Keep,
    slot_ns: u64,
    /// The start and the value of each slot that has one.
    slots: VecDeque<(u64, u64)>,
}

impl History {
    /// The most slots.
    pub const SLOTS: u64 = 600;

    pub(crate) fn new(keep: Keep, slot_ns: u64) -> Self {
        Self { keep, slot_ns, slots: VecDeque::new() }
    }

    /// The values of `count` columns of `width_ns`, from `start_ns` on, which may be before the run.
    pub fn columns(&self, start_ns: i64, width_ns: u64, count: usize) -> Vec<Option<u64>> {
        let mut columns = vec![None; count];
        for &(time, value) in &self.slots {
            let index = time.checked_add_signed(-start_ns).map(|since| since / width_ns);
            if let Some(column) =
                index.and_then(|index| columns.get_mut(usize::try_from(index).ok()?))
            {
                *column = Some(value).max(*column);
            }
        }
        columns
    }

    /// Times must not fall.
    pub(crate) fn add(&mut self, time_ns: u64, value: u64) {
        let slot_ns = self.slot_at(time_ns);
        if std::mem::replace(&mut self.slot_ns, slot_ns) != slot_ns {
            for (time, value) in std::mem::take(&mut self.slots) {
                self.merge(time, value);
            }
        }
        self.merge(time_ns, value);
    }

    pub(crate) fn keep(&self) -> Keep {
        self.keep
    }

    /// How long a slot is by that time.
    pub(crate) fn slot_at(&self, time_ns: u64) -> u64 {
        match self.keep {
            Keep::Recent => self.slot_ns,
            Keep::Whole => {
                self.slot_ns * (time_ns / self.slot_ns / Self::SLOTS + 1).next_power_of_two()
            }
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
