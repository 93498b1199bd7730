//! The JSON of the types that `falcon-wire` has parsed already.

use falcon_wire::path_record::Hop;
use falcon_wire::{Aggregate, Reading};
use serde::ser::{Serialize, SerializeMap, Serializer};

use super::nanos;

pub(crate) struct Json<T>(pub(crate) T);

impl Serialize for Json<Reading> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self(reading) = self;
        let capacity_bps = reading.capacity_kbps.map(|kbps| 1000 * u64::from(kbps));
        let throttled_share = reading.throttled_permille.map(|share| f64::from(share) / 1000.0);
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("queue_bytes", &reading.depth)?;
        map.serialize_entry("queue_delay_ns", &reading.delay.map(nanos))?;
        map.serialize_entry("congested", &reading.congested)?;
        map.serialize_entry("utilization", &reading.utilization.map(|share| share.fraction()))?;
        map.serialize_entry("capacity_bps", &capacity_bps)?;
        map.serialize_entry("timestamp_ns", &reading.timestamp_ns)?;
        map.serialize_entry("link_sent_bytes", &reading.link_sent)?;
        map.serialize_entry("queue_sent_bytes", &reading.queue_sent)?;
        map.serialize_entry("headroom_bytes", &reading.headroom)?;
        map.serialize_entry("buffered_bytes", &reading.buffered)?;
        map.serialize_entry("throttling", &reading.throttling)?;
        map.serialize_entry("throttled", &reading.throttled)?;
        map.serialize_entry("throttled_share", &throttled_share)?;
        map.serialize_entry("drops_per_second", &reading.drops_per_second)?;
        map.serialize_entry("marks_per_second", &reading.marks_per_second)?;
        map.serialize_entry("link_queue_bytes", &reading.link_depth)?;
        map.serialize_entry("queues_by_flow", &reading.queues_by_flow)?;
        map.serialize_entry("queue_id", &reading.queue_id)?;
        map.serialize_entry("share_bps", &reading.share_bps)?;
        map.serialize_entry("senders", &reading.senders)?;
        map.serialize_entry("undeclared_permille", &reading.undeclared_permille)?;
        map.end()
    }
}

impl Serialize for Json<Aggregate> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self(sums) = self;
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("delay_ns", &sums.delay.map(nanos))?;
        map.serialize_entry("max_delay_ns", &sums.longest.map(|(_, delay)| nanos(delay)))?;
        map.serialize_entry("max_delay_node", &sums.longest.map(|(node, _)| node.0))?;
        map.serialize_entry("max_queue_bytes", &sums.deepest.map(|(_, bytes)| bytes))?;
        map.serialize_entry("max_queue_node", &sums.deepest.map(|(node, _)| node.0))?;
        map.serialize_entry("min_headroom_bytes", &sums.least_headroom.map(|(_, bytes)| bytes))?;
        map.serialize_entry("min_headroom_node", &sums.least_headroom.map(|(node, _)| node.0))?;
        map.serialize_entry("congested", &sums.is_congested)?;
        map.serialize_entry("throttled", &sums.is_throttled)?;
        map.end()
    }
}

impl Serialize for Json<Hop> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self(Hop { distance, node, ingress, egress }) = *self;
        let values = [distance.into(), node.0, ingress.0, egress.0];
        serializer.collect_map(["router", "node", "ingress", "egress"].into_iter().zip(values))
    }
}
