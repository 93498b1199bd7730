//! An interface's layout and gauges, in the form that the programs read.

use falcon_proto::meter::Gauge;
use falcon_wire::{Dscp, InterfaceId, Utilization};

use super::Allotment;
use super::skeleton::types;
use crate::queues::{InterfaceQueues, Place, Queue};

pub(super) struct Interface(types::interface);

impl Interface {
    pub(super) fn new(
        id: InterfaceId,
        queues: &InterfaceQueues,
        hashing: types::hashing,
        allotment: Allotment,
    ) -> Self {
        let (link, layout) = (queues.link(), queues.layout());
        let capacity = queues.gauges().filter_map(|gauge| gauge.capacity_kbps).max();
        let rate = allotment.of(capacity.map(|kbps| 1000 * u64::from(kbps)));
        let mut table = types::interface {
            id: id.0.into(),
            hashing,
            routed_as: link.bond.unwrap_or(link.index),
            byte_time: 8_000_000_000_000u64.div_ceil(rate.max(1)).try_into().unwrap_or(u32::MAX),
            ..types::interface::default()
        };
        for (entry, class) in
            table.classes.iter_mut().zip(Dscp::all().map(|dscp| layout.class(dscp)))
        {
            *entry = types::traffic_class {
                first: class.queues.start as u16,
                count: class.queues.len() as u16,
                waits_in: class.waits_in.map_or(u32::MAX, |index| index as u32),
            };
        }
        for (entry, (queue, gauge)) in
            table.queues.iter_mut().zip(layout.queues.iter().zip(queues.gauges()))
        {
            *entry = queue_entry(queue, &gauge);
        }
        Self(table)
    }

    pub(super) fn as_bytes(&self) -> &[u8] {
        // SAFETY: the type is made of integers, and the skeleton spells any padding out as a field,
        // so every byte is initialized.
        unsafe {
            std::slice::from_raw_parts((&raw const self.0).cast(), size_of::<types::interface>())
        }
    }
}

fn queue_entry(queue: &Queue, gauge: &Gauge) -> types::queue {
    let (place, handle) = match queue.place {
        Place::Root => (types::place::PLACE_ROOT, 0),
        Place::Ring(ring) => (types::place::PLACE_RING, ring.into()),
        Place::Child => (types::place::PLACE_CHILD, queue.handle.0),
    };
    let word = |value: Option<u32>| value.map_or(u32::MAX, |value| value.min(u32::MAX - 1));
    types::queue {
        service_rate: gauge.service_rate.unwrap_or(0),
        place,
        handle,
        parent: queue.parent.0,
        congested_above: word(gauge.congested_above),
        capacity_kbps: word(gauge.capacity_kbps),
        utilization: gauge.utilization.map_or(u16::MAX, Utilization::units).into(),
    }
}
