//! A packet is three words that switches work with, and a body that only hosts look at.

use std::ops::{Index, IndexMut};

use falcon_proto::HopReport;
use falcon_switch::Frame;
use slab::Slab;
use strum::{EnumCount, FromRepr};

#[derive(Debug, Clone, Copy)]
pub(super) struct Packet {
    /// Its index in [`Packets`].
    pub(super) body: u32,
    pub(super) route: Route,
    /// From the top: hops (6 bits), the mark (1), kind (4), class (6), size (15). Fields of their own
    /// would be written one by one and then copied whole, which stalls a processor.
    bits: u32,
}

/// The ports that a packet takes at its next switches, each plus one, the first in the low bits. Once
/// it is used up, the routing tables are asked.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Route(u32);

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Body {
    /// When the data started to leave its host. Its acknowledgment echoes it.
    pub(super) sent_at: u64,
    /// The flow's index in the table of flows.
    pub(super) flow: usize,
    /// The data's number in its flow, from 0. For a probe or reply, the probe's flow label.
    pub(super) sequence: u32,
    /// In an acknowledgment, the packets that the receiver has without a gap.
    pub(super) cumulative: u32,
    /// In an acknowledgment, which of the 32 packets before its own the receiver has beyond a gap.
    pub(super) received: u32,
    /// Where the bytes of a probe or reply are kept, or the reading of a notice. For data, its flow label.
    pub(super) attachment: u32,
}

/// What the packets in flight carry.
#[derive(Default)]
pub(super) struct Packets {
    bodies: Vec<Body>,
    /// The last to be freed is the next to be used, since the cache still has it.
    free: Vec<u32>,
    /// The bytes of probes and replies, by [`Body::attachment`].
    pub(super) probes: Slab<Vec<u8>>,
    /// The readings of notices, likewise.
    pub(super) notices: Slab<HopReport>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, EnumCount, FromRepr, strum::VariantNames)]
#[strum(serialize_all = "snake_case")]
pub(super) enum Kind {
    Data,
    /// Data for which each switch sends its reading back.
    Sampled,
    /// Cross traffic, which is not acknowledged.
    Datagram,
    Probe,
    /// The header of data that found its queue full.
    Trimmed,
    Ack,
    /// An acknowledgment of a trimmed packet, or one that asks the sender to go back.
    Nack,
    /// A switch's own report.
    Notice,
    /// The reply to a probe.
    Reply,
}

/// The class that goes before all others.
pub(super) const PRIORITY: u8 = 0;

impl Packet {
    #[inline]
    pub(super) fn new(kind: Kind, body: u32, class: u8, size: u32, route: Route) -> Self {
        Self { body, route, bits: (kind as u32) << KIND_AT | u32::from(class) << CLASS_AT | size }
    }

    /// All of it but its body's index. It is never 0, since its size is not.
    #[inline]
    pub(super) fn head(self) -> u64 {
        u64::from(self.route.0) << 32 | u64::from(self.bits)
    }

    #[inline]
    pub(super) fn from_parts(body: u32, head: u64) -> Self {
        Self { body, route: Route((head >> 32) as u32), bits: head as u32 }
    }

    /// The packet that acknowledges this one or is left of it, with its body, its mark and its count of hops.
    #[inline]
    pub(super) fn turned_into(self, kind: Kind, class: u8, size: u32, route: Route) -> Self {
        let ack = Self::new(kind, self.body, class, size, route);
        Self { bits: ack.bits | self.bits >> MARK_AT << MARK_AT, ..ack }
    }

    #[inline]
    pub(super) fn kind(&self) -> Kind {
        Kind::from_repr((self.bits >> KIND_AT & 15) as usize).unwrap_or(Kind::Reply)
    }

    #[inline]
    pub(super) fn is_marked(&self) -> bool {
        self.bits >> MARK_AT & 1 == 1
    }

    /// The switches that the data has left.
    #[inline]
    pub(super) fn hops(&self) -> u8 {
        (self.bits >> HOPS_AT) as u8
    }

    /// Counts a switch that data leaves. Other kinds stay as they are.
    #[inline]
    pub(super) fn count_hop(&mut self) {
        self.bits = self.bits.wrapping_add(u32::from(self.kind().is_data()) << HOPS_AT);
    }

    /// Only data takes a mark.
    #[inline]
    pub(super) fn mark(&mut self, is_marked: bool) {
        self.bits |= u32::from(self.kind().is_data() & is_marked) << MARK_AT;
    }
}

impl Frame for Packet {
    #[inline]
    fn size(&self) -> u32 {
        self.bits % (1 << CLASS_AT)
    }

    #[inline]
    fn class(&self) -> usize {
        (self.bits >> CLASS_AT & 63) as usize
    }
}

impl Route {
    /// Of as many of `ports` as fit, at `width` bits each.
    pub(super) fn new(ports: impl Iterator<Item = u16>, width: u32) -> Self {
        let shifts = (0..u32::BITS / width).map(|hop| hop * width);
        Self(ports.zip(shifts).map(|(port, shift)| (u32::from(port) + 1) << shift).sum())
    }

    #[inline]
    pub(super) fn next(&mut self, width: u32) -> Option<u16> {
        let port = self.0 & ((1 << width) - 1);
        self.0 >>= width;
        (port as u16).checked_sub(1)
    }
}

impl Kind {
    /// Whether it carries a reliable flow's payload.
    #[inline]
    pub(super) fn is_data(self) -> bool {
        matches!(self, Self::Data | Self::Sampled)
    }

    /// Whether it travels from the receiver's side to the sender.
    #[inline]
    pub(super) fn is_reverse(self) -> bool {
        self as u8 >= Self::Ack as u8
    }

    /// Whether a switch does nothing for it but send it on.
    #[inline]
    pub(super) fn is_plain(self) -> bool {
        !self.is_telemetry() && self != Self::Sampled
    }

    #[inline]
    pub(super) fn is_telemetry(self) -> bool {
        matches!(self, Self::Probe | Self::Notice | Self::Reply)
    }

    /// Whether it carries the bytes of a FALCON packet.
    #[inline]
    pub(super) fn is_falcon(self) -> bool {
        matches!(self, Self::Probe | Self::Reply)
    }
}

impl Packets {
    pub(super) fn probe_bytes(&self, body: &Body) -> &[u8] {
        &self.probes[body.attachment as usize]
    }

    #[inline]
    pub(super) fn insert(&mut self, body: Body) -> u32 {
        let Some(index) = self.free.pop() else {
            self.bodies.push(body);
            return self.bodies.len() as u32 - 1;
        };
        self.bodies[index as usize] = body;
        index
    }

    /// Keeps a copy of a body that another engine owns.
    #[inline]
    pub(super) fn mirror(&mut self, packet: Packet, body: Body) {
        if self.bodies.len() <= packet.body as usize {
            self.bodies.resize(packet.body as usize + 1, body);
        }
        self[packet] = body;
    }

    /// Frees a packet's body and attachment, and gives its flow.
    #[inline(always)]
    pub(super) fn remove(&mut self, packet: Packet) -> usize {
        self.free.push(packet.body);
        let body = self[packet];
        match packet.kind() {
            Kind::Probe | Kind::Reply => drop(self.probes.remove(body.attachment as usize)),
            Kind::Notice => drop(self.notices.remove(body.attachment as usize)),
            _ => {}
        }
        body.flow
    }
}

impl Index<Packet> for Packets {
    type Output = Body;

    #[inline]
    fn index(&self, packet: Packet) -> &Body {
        &self.bodies[packet.body as usize]
    }
}

impl IndexMut<Packet> for Packets {
    #[inline]
    fn index_mut(&mut self, packet: Packet) -> &mut Body {
        &mut self.bodies[packet.body as usize]
    }
}

const CLASS_AT: u32 = 15;
const KIND_AT: u32 = 21;
const MARK_AT: u32 = 25;
const HOPS_AT: u32 = 26;
