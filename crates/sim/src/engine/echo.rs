//! The echoed signal: each switch stamps data as it leaves, and the acknowledgment brings that back.

use std::hint::select_unpredictable;
use std::num::NonZeroU32;
use std::time::Duration;

use falcon_proto::{HopReport, PathReport};
use falcon_switch::{Frame, Switch};
use falcon_wire::Reading;

use super::packet::Packet;
use super::wire::Wire;
use crate::scenario::Model;
use crate::{Port, Scenario};

/// The stamps of all packets, by body and then by hop, after one that is never read.
pub(super) struct Stamps {
    all: Vec<Stamp>,
    room: usize,
    /// By wire, the port with its kb/s and nanoseconds a byte, unless its switch gives no readings.
    ports: Vec<Option<(Port, NonZeroU32, f32)>>,
    /// What the bytes sent and queued are floored to.
    sent_mask: u32,
    depth_unit: NonZeroU32,
}

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Stamp {
    time: u32,
    sent: u32,
    depth: u32,
    wire: u32,
}

impl Stamps {
    /// HPCC's eight bytes a hop count in units that grow with the hosts' rate.
    pub(super) fn new(scenario: &Scenario) -> Self {
        let network = &scenario.network;
        let multiple = (network.host_rate().bps() / 25_000_000_000).max(1) as u32;
        let (sent_unit, depth_unit) = match scenario.model {
            Model::Hpcc => (128 << multiple.ilog2(), 80 * multiple),
            Model::Exact => (1, 1),
        };
        let ports = network.ports().map(|port| {
            let kbps = NonZeroU32::new((network.link_at(port).rate.bps() / 1000) as u32)?;
            network.node(port.node).has_falcon.then_some((port, kbps, 8e6 / kbps.get() as f32))
        });
        Self {
            all: vec![Stamp::default()],
            room: scenario.transport.stamps.into(),
            ports: ports.collect(),
            sent_mask: !(sent_unit - 1),
            depth_unit: NonZeroU32::new(depth_unit).unwrap_or(NonZeroU32::MIN),
        }
    }

    #[inline]
    pub(super) fn make_room(&mut self, data: Packet) {
        let end = 1 + (data.body as usize + 1) * self.room;
        if self.all.len() < end {
            self.all.resize(end, Stamp::default());
        }
    }

    /// Starts to bring a packet's stamps into the cache, so that the wait overlaps that for its body.
    #[inline(always)]
    pub(super) fn prefetch(&self, packet: Packet) {
        let first = 1 + packet.body as usize * self.room;
        let [first, last] =
            [first, first + self.room - 1].map(|at| self.all.get(at).map(|it| it.time));
        std::hint::black_box(first.unwrap_or(0) ^ last.unwrap_or(0));
    }

    /// Those that a packet has got so far.
    #[inline]
    pub(super) fn of(&mut self, packet: Packet) -> &mut [Stamp] {
        &mut self.all[1 + packet.body as usize * self.room..][..self.room.min(packet.hops().into())]
    }

    /// Stamps a packet that leaves a port, if it is data with room left. The bytes sent do not count it
    /// yet, and the queue no longer does.
    #[inline(always)]
    pub(super) fn add(&mut self, packet: Packet, now: u64, switch: &Switch<Packet>, wire: &Wire) {
        let port = usize::from(wire.port.index);
        let hop = usize::from(packet.hops());
        if self.room > 0 {
            // Data and acknowledgments come in no order that a processor could predict.
            let is_stamped = packet.kind().is_data() & (hop < self.room);
            let index =
                select_unpredictable(is_stamped, 1 + packet.body as usize * self.room + hop, 0);
            self.all[index] = Stamp {
                time: now as u32,
                sent: (switch.sent(port) as u32).wrapping_sub(packet.size()),
                depth: switch.depth(port).try_into().unwrap_or(u32::MAX),
                wire: wire.index,
            };
        }
    }

    /// Fills in the hops of `report` from an acknowledgment's stamps.
    #[inline(always)]
    pub(super) fn read(&self, packet: Packet, report: &mut PathReport) {
        let Self { sent_mask, depth_unit, room, .. } = *self;
        let stamps = &self.all[1 + packet.body as usize * room..][..room.min(packet.hops().into())];
        if report.hops.len() < stamps.len() {
            let blank = HopReport::new(Port::default().hop(0, None), Reading::default());
            report.hops.resize(stamps.len(), blank);
        }
        let mut hops = report.hops.iter_mut();
        let ports = &self.ports[..];
        for (stamp, distance) in stamps.iter().zip(1..) {
            if let Some((port, kbps, byte_ns)) = ports[stamp.wire as usize]
                && let Some(hop) = hops.next()
            {
                let reading = &mut hop.reading;
                let mut depth = 0;
                let mut delay = Duration::ZERO;
                if stamp.depth >= depth_unit.get() {
                    depth = stamp.depth - stamp.depth % depth_unit;
                    delay = Duration::from_nanos((depth as f32 * byte_ns) as u64);
                }
                reading.timestamp_ns = Some(stamp.time);
                reading.link_sent = Some(stamp.sent & sent_mask);
                reading.depth = Some(depth);
                reading.capacity_kbps = Some(kbps.get());
                hop.hop = port.hop(distance, None);
                hop.queue_delay = Some(delay);
            }
        }
        let unused = hops.len();
        let count = report.hops.len() - unused;
        report.hops.truncate(count);
        report.unobserved_hops = packet.hops() - count as u8;
        report.cut = stamps.len() < packet.hops().into();
    }
}
