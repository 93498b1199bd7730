//! What one reply says of each stretch of its path. Times are signed nanoseconds.

use std::ops::Range;
use std::time::Duration;

use falcon_wire::header::Header;
use falcon_wire::path_record::{self, PathRecord};
use falcon_wire::{Aggregate, Reading};

use crate::{HopReport, Time};

pub(super) const MICROSECOND: i64 = 1000;
pub(super) const MILLISECOND: i64 = 1000 * MICROSECOND;

/// A router's distance. The source is 0, and the receiver one more than the last router.
pub(super) type Distance = u16;

/// When a probe and its reply passed each node and host that says so.
#[derive(Debug)]
pub(in crate::source) struct Timestamps {
    pub(super) record: PathRecord,
    points: Vec<Point>,
    rtt: i64,
}

/// Both times are on that machine's own clock.
#[derive(Debug, Clone, Copy)]
struct Point {
    distance: Distance,
    probe_ns: u32,
    reply_ns: u32,
}

/// One probe's crossing of a stretch.
#[derive(Debug, Clone, Copy)]
pub(super) struct Timing {
    /// The one-way delay plus the offset between two clocks, so it wraps.
    pub(super) forward: u32,
    /// There and back, in which the offset cancels.
    pub(super) rtt: i64,
}

/// A queue's reading, as far as it can account for a check probe's outcome.
#[derive(Debug, Clone, Copy)]
pub(in crate::source) struct QueueRead {
    pub(super) distance: Distance,
    pub(super) delay: Option<i64>,
    /// How long a full frame takes to send, or 0 if that is unknown.
    pub(super) frame_time: i64,
    pub(super) is_congested: bool,
    /// Whether other flows wait there in queues of their own.
    pub(super) has_flow_backlog: bool,
}

impl Timestamps {
    /// `None` if the receiver has no clock, or the timestamps may have wrapped.
    pub(in crate::source) fn of(
        [sent, received]: [Time; 2],
        header: &Header<&[u8]>,
        payload: &[u8],
        record: PathRecord,
        hops: &[HopReport],
    ) -> Option<Self> {
        let rtt = Some(received - sent).filter(|&rtt| rtt < MAX_RTT)?;
        let arrivals = header.arrivals();
        let answered = path_record::timestamp_ns(payload)?;
        let source = Point {
            distance: 0,
            probe_ns: sent.as_nanos() as u32,
            reply_ns: received.as_nanos() as u32,
        };
        let nodes = hops.iter().filter_map(|hop| {
            Some(Point {
                distance: hop.hop.distance.into(),
                probe_ns: arrivals?.at_router(hop.hop.distance)?,
                reply_ns: hop.reading.timestamp_ns?,
            })
        });
        let receiver = Point {
            distance: Distance::from(record.routers()) + 1,
            probe_ns: arrivals.and_then(|arrivals| arrivals.at_receiver()).unwrap_or(answered),
            reply_ns: answered,
        };
        let points = [source].into_iter().chain(nodes).chain([receiver]).collect();
        Some(Self { record, points, rtt: nanos(rtt) })
    }

    /// In forward order.
    pub(super) fn distances(&self) -> impl Iterator<Item = Distance> {
        self.points.iter().map(|point| point.distance)
    }

    /// Whether a router at one of these distances has no FALCON. A digested record does not say where.
    pub(super) fn has_plain_router(&self, distances: Range<Distance>) -> bool {
        let hops = self.record.hops();
        let is_plain =
            |distance| distance > 0 && hops.iter().all(|hop| distance != hop.distance.into());
        self.record.unobserved() > 0 && distances.into_iter().any(is_plain)
    }

    pub(super) fn end_to_end(&self) -> Option<Timing> {
        self.between(0, self.distances().last()?)
    }

    /// `None` if a clock was set while the probe was beyond it, as far as that shows.
    pub(super) fn between(&self, from: Distance, to: Distance) -> Option<Timing> {
        let point = |distance| self.points.iter().find(|point| point.distance == distance);
        let beyond = |point: &Point| i64::from(point.reply_ns.wrapping_sub(point.probe_ns));
        let near = point(from)?;
        let far = point(to)?;
        let rtt = beyond(near) - beyond(far);
        (rtt > -MILLISECOND && beyond(near) < self.rtt + MILLISECOND)
            .then(|| Timing { forward: far.probe_ns.wrapping_sub(near.probe_ns), rtt })
    }
}

impl Timing {
    /// How much longer this one took on the forward path than `other`.
    pub(super) fn forward_over(self, other: Self) -> i64 {
        self.forward.wrapping_sub(other.forward).cast_signed().into()
    }
}

impl QueueRead {
    /// An aggregate counts as one queue at the first router, and so does a path without readings.
    pub(in crate::source) fn all(
        routers: u8,
        hops: &[HopReport],
        aggregate: Option<Aggregate>,
    ) -> Vec<Self> {
        let listed = hops.iter().map(|hop| Self {
            distance: hop.hop.distance.into(),
            delay: hop.queue_delay.map(nanos),
            frame_time: frame_time(hop.reading.capacity_kbps),
            is_congested: hop.reading.congested == Some(true),
            has_flow_backlog: has_flow_backlog(&hop.reading),
        });
        let whole = (hops.is_empty() && routers > 0).then(|| Self {
            distance: 1,
            delay: aggregate.and_then(|aggregate| aggregate.delay).map(nanos),
            frame_time: 0,
            is_congested: aggregate.is_some_and(|aggregate| aggregate.is_congested),
            has_flow_backlog: false,
        });
        listed.chain(whole).collect()
    }
}

pub(super) fn has_flow_backlog(reading: &Reading) -> bool {
    reading.queues_by_flow == Some(true) && reading.link_depth > Some(0)
}

pub(super) fn frame_time(capacity_kbps: Option<u32>) -> i64 {
    capacity_kbps.and_then(|kbps| (FRAME_BITS * MILLISECOND).checked_div(kbps.into())).unwrap_or(0)
}

/// Saturates at an hour, so that no sum overflows.
pub(super) fn nanos(span: Duration) -> i64 {
    span.min(Duration::from_secs(3600)).as_nanos() as i64
}

pub(super) fn duration(nanos: i64) -> Duration {
    Duration::from_nanos(nanos.max(0) as u64)
}

/// The lower one of an even count, and 0 of none.
pub(super) fn median(values: impl Iterator<Item = i64>) -> i64 {
    let mut values: Vec<_> = values.collect();
    values.sort_unstable();
    values.get(values.len().saturating_sub(1) / 2).copied().unwrap_or(0)
}

/// Timestamps wrap after 4.29 s.
pub(super) const MAX_RTT: Duration = Duration::from_secs(4);
const FRAME_BITS: i64 = 8 * 1514;
