//! Both ends of congestion-controlled UDP for the fuzzer, without sockets.

use std::time::Duration;

use falcon_cm::Time;

use super::flight::Flight;
use super::packet::{self, Kind};
use super::receiver::Arrivals;

/// Takes `bytes` as packets, each after its length in one byte. Gives how many have been acknowledged.
pub fn feedback(mut bytes: &[u8]) -> u64 {
    let mut flight = Flight::default();
    let mut arrivals = Arrivals::default();
    let mut now = Time::ZERO;
    while let Some((&len, rest)) = bytes.split_first() {
        let (packet, rest) = rest.split_at(rest.len().min(len.into()));
        bytes = rest;
        (0..4).for_each(|_| flight.sent(now, 1000, None));
        now = now + Duration::from_millis(len.into());
        if let Some((_, number, _)) = packet::parse(Kind::Data, packet) {
            arrivals.add(number, true);
            assert!(arrivals.ranges.len() <= packet::MAX_RANGES);
        }
        let acknowledged = packet::parse(Kind::Feedback, packet).and_then(|(_, marked, ranges)| {
            flight.acknowledge(now, marked, packet::ranges(ranges))
        });
        for feedback in acknowledged.into_iter().chain(flight.expire(now)) {
            assert_eq!(feedback.check(), Ok(()));
        }
        let stats = &flight.stats;
        assert!(stats.delivered_packets + stats.lost_packets <= stats.sent_packets);
    }
    flight.stats.delivered_packets
}
