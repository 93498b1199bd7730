//! The echoed signal: each switch stamps data as it leaves, and the acknowledgment brings that back.

use std::time::Duration;

use falcon_proto::HopReport;
use falcon_wire::path_record::Hop;
use falcon_wire::{InterfaceId, NodeId, Reading};

use super::Engine;
use super::packet::Packet;
use crate::scenario::Model;
use crate::{Port, Scenario};

/// The stamps of all packets, with the same room for each.
pub(super) struct Stamps {
    all: Vec<Stamp>,
    free: Vec<u32>,
    room: u8,
    /// What the bytes sent and queued are floored to.
    sent_mask: u32,
    depth_unit: u32,
    echoes: u64,
}

#[derive(Debug, Clone, Copy)]
struct Stamp {
    time: u32,
    sent: u32,
    depth: u32,
    kbps: u32,
    port: Port,
    distance: u8,
}

impl Stamps {
    /// HPCC's eight bytes a hop count in units that grow with the hosts' rate.
    pub(super) fn new(scenario: &Scenario) -> Self {
        let multiple = (scenario.network.host_rate() / 25_000_000_000).max(1) as u32;
        let (sent_unit, depth_unit) = match scenario.model {
            Model::Hpcc => (128 << multiple.ilog2(), 80 * multiple),
            Model::Exact => (1, 1),
        };
        let room = scenario.transport.stamps;
        Self {
            all: Vec::new(),
            free: Vec::new(),
            room,
            sent_mask: !(sent_unit - 1),
            depth_unit,
            echoes: 0,
        }
    }

    #[inline]
    pub(super) fn allocate(&mut self) -> u32 {
        self.free.pop().unwrap_or_else(|| {
            let port = Port { node: 0, index: 0 };
            let start = self.all.len();
            self.all.resize(
                start + usize::from(self.room),
                Stamp { time: 0, sent: 0, depth: 0, kbps: 0, port, distance: 0 },
            );
            start as u32
        })
    }

    #[inline]
    pub(super) fn free(&mut self, start: u32) {
        self.free.push(start);
    }
}

impl Engine<'_> {
    /// The bytes sent do not count this packet yet, and the queue no longer does.
    #[inline]
    pub(super) fn stamp(&mut self, port: Port, wire: usize, packet: &mut Packet) {
        if packet.stamps == self.stamps.room || !self.wires[wire].has_falcon {
            return;
        }
        let switch = &self.switches[usize::from(port.node) - self.hosts];
        self.stamps.all[packet.cargo as usize + usize::from(packet.stamps)] = Stamp {
            time: self.now as u32,
            sent: (switch.sent(port.index.into()) - u64::from(packet.size)) as u32,
            depth: switch.depth(port.index.into()).try_into().unwrap_or(u32::MAX),
            kbps: self.wires[wire].kbps,
            port,
            distance: packet.hops,
        };
        packet.stamps += 1;
    }

    #[inline]
    pub(super) fn read_stamps(&mut self, ack: &Packet) {
        let mut report = std::mem::take(&mut self.reports.echoed);
        let Stamps { sent_mask, depth_unit, .. } = self.stamps;
        let stamps = &self.stamps.all[ack.cargo as usize..][..ack.stamps.into()];
        let nowhere = Hop {
            distance: 0,
            node: NodeId(0),
            ingress: InterfaceId::UNKNOWN,
            egress: InterfaceId::UNKNOWN,
        };
        report.hops.resize(stamps.len(), HopReport::new(nowhere, Reading::default()));
        for (hop, stamp) in report.hops.iter_mut().zip(stamps) {
            hop.hop = Hop {
                distance: stamp.distance,
                node: NodeId(stamp.port.node),
                egress: InterfaceId(stamp.port.index + 1),
                ..nowhere
            };
            let (mut depth, mut nanos) = (0, 0);
            if stamp.depth > 0 {
                depth = stamp.depth - stamp.depth % depth_unit;
                nanos = u64::from(depth) * 8_000_000 / u64::from(stamp.kbps);
            }
            let reading = &mut hop.reading;
            (reading.timestamp_ns, reading.link_sent) =
                (Some(stamp.time), Some(stamp.sent & sent_mask));
            (reading.depth, reading.capacity_kbps) = (Some(depth), Some(stamp.kbps));
            hop.queue_delay = Some(Duration::from_nanos(nanos));
        }
        report.sequence = ack.sequence;
        report.rtt = Duration::from_nanos(self.now - ack.sent_at);
        report.baseline_rtt = Duration::from_nanos(self.flows[ack.flow as usize].base_rtt);
        (report.unobserved_hops, report.cut) =
            (ack.hops - ack.stamps, ack.stamps == self.stamps.room && ack.hops > ack.stamps);
        if self.stamps.echoes.is_multiple_of(MEASURE_EVERY) {
            self.measure_staleness(ack.flow, &report.hops);
        }
        self.stamps.echoes += 1;
        self.report_to_controller(ack.flow, &report);
        self.reports.echoed = report;
    }
}

/// Measuring an echo's age takes a walk along its path.
const MEASURE_EVERY: u64 = 64;
