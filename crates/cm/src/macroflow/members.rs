//! The streams of a macroflow as they come and go.

use super::Macroflow;
use crate::rates::Band;
use crate::scheduler::{Demand, Member};
use crate::stream::Stream;
use crate::table::Table;

const VACANT: u32 = u32::MAX;

impl Macroflow {
    pub(crate) fn stream_count(&self) -> usize {
        self.slots.len() - self.vacant.len()
    }

    pub(crate) fn streams(&self) -> impl Iterator<Item = u32> {
        self.slots.iter().copied().filter(|&id| id != VACANT)
    }

    pub(crate) fn stream_at(&self, member: Member) -> Option<u32> {
        self.slots.get(member.index()).copied().filter(|&id| id != VACANT)
    }

    /// The stream brings its outstanding bytes along, since they are still in the network.
    pub(crate) fn add_stream(&mut self, id: u32, stream: &mut Stream) {
        stream.member = self.vacant.pop().unwrap_or_else(|| {
            self.slots.push(VACANT);
            Member(self.slots.len() as u32 - 1)
        });
        self.slots[stream.member.index()] = id;
        self.scheduler.join(stream.member, stream.policy);
        self.outstanding += stream.outstanding();
        self.granted += stream.grants.bytes();
        self.watchers += u32::from(stream.watch.is_some());
        if self.streams_at_mtu == 0 || stream.mtu > self.mtu {
            self.mtu = stream.mtu;
            self.streams_at_mtu = 0;
        }
        self.streams_at_mtu += u32::from(stream.mtu == self.mtu);
        self.pacer.is_held_up |= self.stream_count() == 1;
        self.band = Band::NONE;
        self.division.add_stream(stream);
        stream.begin_recovery(self.history.cuts);
        stream.evidence = crate::evidence::Evidence::starting_at(stream.reported);
        self.ask_controller();
    }

    pub(crate) fn remove_stream(&mut self, stream: &mut Stream) {
        self.set_demand(stream, Demand::Idle);
        self.slots[stream.member.index()] = VACANT;
        self.vacant.push(stream.member);
        self.streams_at_mtu -= u32::from(stream.mtu == self.mtu);
        self.outstanding -= stream.outstanding();
        self.granted -= stream.grants.bytes();
        self.watchers -= u32::from(stream.watch.is_some());
        self.division.self_paced -= u32::from(stream.is_self_paced);
    }

    /// Finds the largest MTU anew, which visits every stream.
    pub(crate) fn find_mtu(&mut self, streams: &Table<Stream>) {
        self.mtu = self.streams().map(|id| streams[id].mtu).max().unwrap_or(self.mtu);
        self.streams_at_mtu =
            self.streams().filter(|&id| streams[id].mtu == self.mtu).count() as u32;
        self.ask_controller();
    }
}
