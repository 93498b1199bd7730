//! A packet, small enough to be copied from queue to event to queue.

use falcon_switch::Frame;

/// Packed, so that an event needs no padding.
#[derive(Debug, Clone, Copy)]
#[repr(C, packed(4))]
pub(super) struct Packet {
    /// When the data started to leave its host. Its acknowledgment echoes it.
    pub(super) sent_at: u64,
    /// The flow's place in the engine's table.
    pub(super) flow: u32,
    /// The data's number in its flow, from 0.
    pub(super) sequence: u32,
    /// In an acknowledgment, the packets that the receiver has without a gap.
    pub(super) cumulative: u32,
    /// Where its stamps, bytes or reading are kept, or [`NO_CARGO`].
    pub(super) cargo: u32,
    pub(super) size: u16,
    pub(super) class: u8,
    pub(super) kind: Kind,
    /// The switches that the data has left, and those of them that have stamped it.
    pub(super) hops: u8,
    pub(super) stamps: u8,
    pub(super) is_marked: bool,
    /// Whether each switch is to send its reading back.
    pub(super) is_sampled: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Data,
    /// Cross traffic, which is not acknowledged.
    Datagram,
    /// P.
    Probe,
    Ack,
    /// An acknowledgment that asks the sender to go back.
    Nack,
    /// A switch's own report.
    Notice,
    /// P'.
    Answer,
}

pub(super) const NO_CARGO: u32 = u32::MAX;
/// The class that goes before all others.
pub(super) const PRIORITY: u8 = 0;

impl Packet {
    #[inline]
    pub(super) fn new(kind: Kind, flow: u32, class: u8, size: u32, now: u64) -> Self {
        Self {
            sent_at: now,
            flow,
            sequence: 0,
            cumulative: 0,
            cargo: NO_CARGO,
            size: size as u16,
            class,
            kind,
            hops: 0,
            stamps: 0,
            is_marked: false,
            is_sampled: false,
        }
    }
}

impl Kind {
    pub(super) const COUNT: usize = Self::Answer as usize + 1;

    /// Whether it travels from the receiver's side to the sender.
    #[inline]
    pub(super) fn is_homeward(self) -> bool {
        self as u8 >= Self::Ack as u8
    }

    /// Whether it carries the bytes of a FALCON packet.
    #[inline]
    pub(super) fn is_falcon(self) -> bool {
        matches!(self, Self::Probe | Self::Answer)
    }
}

impl Frame for Packet {
    #[inline]
    fn size(&self) -> u32 {
        self.size.into()
    }

    #[inline]
    fn class(&self) -> usize {
        self.class.into()
    }
}
