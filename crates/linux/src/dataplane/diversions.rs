//! The packets that the programs hand to the daemon, and the way back for its answers.

use std::io;
use std::mem::offset_of;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::mpsc;

use libbpf_rs::{Map, MapHandle, RingBuffer, RingBufferBuilder};

use super::DataPlane;
use super::skeleton::types::diverted;
use super::test_run::run_with;
use crate::socket::ethertype_of;

/// A packet that has ended at this node, as it would have left.
#[derive(Debug, Clone)]
pub struct Diverted {
    /// The IP packet.
    pub packet: Vec<u8>,
    /// When, as a reading's timestamp.
    pub arrived_ns: u32,
    ifindex: u32,
    /// Where it was going, and where from.
    macs: [[u8; 6]; 2],
    /// The samples that its sender may see.
    pub(super) ask: Option<u32>,
}

#[derive(Debug)]
pub(super) struct Diversions {
    ring: RingBuffer<'static>,
    map: MapHandle,
    consumed: mpsc::Receiver<Diverted>,
    inject: OwnedFd,
}

impl Diversions {
    pub(super) fn open(map: &Map<'_>, inject: OwnedFd) -> libbpf_rs::Result<Self> {
        let map = MapHandle::try_from(map)?;
        let (sender, consumed) = mpsc::channel();
        let mut builder = RingBufferBuilder::new();
        builder
            .add(&map, move |record| i32::from(sender.send(Diverted::parse(record)).is_err()))?;
        Ok(Self { ring: builder.build()?, map, consumed, inject })
    }
}

impl Diverted {
    fn parse(record: &[u8]) -> Self {
        let word = |at: usize| u32::from_ne_bytes(std::array::from_fn(|byte| record[at + byte]));
        let mac = |at: usize| std::array::from_fn(|byte| record[at + byte]);
        let len = word(offset_of!(diverted, len)) as usize;
        Self {
            packet: record[offset_of!(diverted, packet)..][..len].to_vec(),
            arrived_ns: word(offset_of!(diverted, arrived_ns)),
            ifindex: word(offset_of!(diverted, ifindex)),
            macs: [0, 6].map(|at| mac(offset_of!(diverted, macs) + at)),
            ask: Some(word(offset_of!(diverted, ask))).filter(|&ask| ask != u32::MAX),
        }
    }
}

impl DataPlane {
    /// Readable while [`Self::take_diverted`] has something.
    pub fn diversions(&self) -> BorrowedFd<'_> {
        self.diversions.map.as_fd()
    }

    /// Some of the packets that wait.
    pub fn take_diverted(&self) -> Vec<Diverted> {
        self.diversions.ring.consume_raw_n(MAX_AT_ONCE);
        self.diversions.consumed.try_iter().collect()
    }

    /// Has an IP packet arrive from where `diverted` was going, or if it `goes_on` leave in its place.
    pub fn inject(&self, diverted: &Diverted, packet: &[u8], goes_on: bool) -> io::Result<()> {
        let mut macs = diverted.macs;
        macs.rotate_left(usize::from(!goes_on));
        let frame = [macs.as_flattened(), &ethertype_of(packet).to_be_bytes(), packet].concat();
        let program = self.diversions.inject.as_fd();
        match run_with(program, diverted.ifindex, &frame, [(!goes_on).into(), 0], 1)?.verdict {
            0 => Ok(()),
            code => Err(io::Error::from_raw_os_error(code.abs())),
        }
    }
}

/// Keeps a flood from holding up the daemon's measuring.
const MAX_AT_ONCE: usize = 64;
