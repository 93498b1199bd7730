//! Surplus round robin: fair in bytes, at a constant cost for each packet.

use std::collections::VecDeque;

use super::{Demand, Member, Policy, Scheduler};

/// Shares in proportion to weights. With equal weights it is [`RoundRobin`].
pub type Weighted = SurplusRoundRobin<true>;

/// The RFC's own scheduler (§5.3): equal shares, whatever the weights.
pub type RoundRobin = SurplusRoundRobin<false>;

/// The algorithm of both.
#[derive(Debug, Clone, Default)]
pub struct SurplusRoundRobin<const IS_WEIGHTED: bool> {
    slots: Vec<Slot>,
    /// Every waiting stream, and some that have stopped waiting and are dropped at their turn.
    rotation: VecDeque<Member>,
    active_weight: u32,
}

#[derive(Debug, Clone, Copy, Default)]
struct Slot {
    /// The bytes left of its turn. A grant may overdraw them.
    credit: i32,
    weight: u8,
    demand: Demand,
    is_in_rotation: bool,
}

impl Slot {
    fn quantum(&self) -> i32 {
        i32::from(self.weight) * QUANTUM
    }
}

impl<const IS_WEIGHTED: bool> Scheduler for SurplusRoundRobin<IS_WEIGHTED> {
    fn join(&mut self, member: Member, policy: Policy) {
        if self.slots.len() <= member.index() {
            self.slots.resize(member.index() + 1, Slot::default());
        }
        let slot = &mut self.slots[member.index()];
        slot.credit = 0;
        slot.weight = if IS_WEIGHTED { policy.weight } else { 1 };
    }

    fn set_demand(&mut self, member: Member, demand: Demand) {
        let slot = &mut self.slots[member.index()];
        let weight_of = |demand| if demand == Demand::Idle { 0 } else { u32::from(slot.weight) };
        self.active_weight = self.active_weight - weight_of(slot.demand) + weight_of(demand);
        slot.demand = demand;
        if demand == Demand::Waiting && !std::mem::replace(&mut slot.is_in_rotation, true) {
            // A stream that asks for one grant at a time is between requests for much of its turn.
            if slot.credit > 0 {
                self.rotation.push_front(member);
            } else {
                slot.credit += slot.quantum();
                self.rotation.push_back(member);
            }
        }
    }

    fn schedule(&mut self, _: u32) -> Option<Member> {
        loop {
            let member = *self.rotation.front()?;
            let slot = &mut self.slots[member.index()];
            if slot.demand != Demand::Waiting {
                slot.is_in_rotation = false;
                self.rotation.pop_front();
            } else if slot.credit > 0 {
                return Some(member);
            } else if self.rotation.len() == 1 {
                slot.credit = slot.quantum();
            } else {
                slot.credit += slot.quantum();
                self.rotation.rotate_left(1);
            }
        }
    }

    fn charge(&mut self, member: Member, bytes: i64) {
        let slot = &mut self.slots[member.index()];
        slot.credit =
            (i64::from(slot.credit) - bytes).clamp(-MAX_DEBT, slot.quantum().into()) as i32;
    }

    fn query_share(&self, member: Member) -> f32 {
        let slot = &self.slots[member.index()];
        let joining = if slot.demand == Demand::Idle { u32::from(slot.weight) } else { 0 };
        f32::from(slot.weight) / (self.active_weight + joining) as f32
    }
}

/// Just under a full packet, so that a turn is one packet for each unit of weight.
const QUANTUM: i32 = 1200;
/// Covers the largest grant at 30 Gb/s, and bounds what a stream without grants can run up.
const MAX_DEBT: i64 = 4 << 20;
