//! The packets in flight and the lost ones, for a sender that repairs losses one by one.

use std::collections::{BTreeSet, VecDeque};

use crate::engine::packet::Body;

#[derive(Default)]
pub(super) struct Scoreboard {
    /// In the order of sending.
    pub(super) in_flight: VecDeque<Sent>,
    pub(super) lost: BTreeSet<u32>,
    /// Whether paths keep their order, so that a packet is lost once a later one has arrived.
    pub(super) is_ordered: bool,
    /// When the latest acknowledgment came.
    pub(super) last_ack: u64,
}

#[derive(Debug, Clone, Copy)]
pub(in crate::engine) struct Sent {
    pub(in crate::engine) at: u64,
    pub(in crate::engine) sequence: u32,
    pub(in crate::engine) label: u32,
}

pub(super) enum Fate {
    Received,
    Lost,
    Unknown,
}

impl Scoreboard {
    /// What an acknowledgment says of a packet that was sent no later than the one that it answers.
    #[inline]
    pub(super) fn fate(is_ordered: bool, packet: Sent, ack: &Body, is_trimmed: bool) -> Fate {
        let back = ack.sequence.wrapping_sub(packet.sequence);
        if back == 0 && packet.at == ack.sent_at {
            if is_trimmed { Fate::Lost } else { Fate::Received }
        } else if packet.sequence < ack.cumulative
            || ((1..=u32::BITS).contains(&back) && ack.received >> (back - 1) & 1 == 1)
        {
            Fate::Received
        } else if is_ordered && !is_trimmed && packet.at < ack.sent_at {
            // A trimmed packet's header goes ahead of the others.
            Fate::Lost
        } else {
            Fate::Unknown
        }
    }

    /// Takes out the packets sent up to `until` whose fate is known, and shows each to `settle` with
    /// whether it is lost.
    #[inline]
    pub(super) fn settle(
        &mut self,
        until: u64,
        fate: impl Fn(Sent) -> Fate,
        mut settle: impl FnMut(u32, bool),
    ) {
        let mut index = 0;
        while let Some(&packet) = self.in_flight.get(index).filter(|packet| packet.at <= until) {
            let is_lost = match fate(packet) {
                Fate::Received => false,
                Fate::Lost => true,
                Fate::Unknown => {
                    index += 1;
                    continue;
                }
            };
            self.in_flight.remove(index);
            self.lost.extend(is_lost.then_some(packet.sequence));
            settle(packet.sequence, is_lost);
        }
    }
}
