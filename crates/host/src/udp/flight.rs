//! The packets in flight, and what feedback or its absence says of them. Loss is detected as in QUIC
//! (RFC 9002 §6.1).

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use falcon_cm::{Feedback, LossMode, Time};

use super::Stats;

#[derive(Debug, Default)]
pub(super) struct Flight {
    /// The number of the front of `packets`, which is never an acknowledged one.
    first: u64,
    packets: VecDeque<Packet>,
    /// One past the highest number that has been acknowledged.
    acknowledged_end: u64,
    latest_rtt: Duration,
    last_feedback: Time,
    timeouts: u32,
    /// Acknowledged bytes that wait for those of the packet that left with them.
    withheld: u32,
    /// The datagrams of lost samples, until they are taken.
    pub(super) lost_samples: Vec<Box<[u8]>>,
    pub(super) stats: Stats,
}

#[derive(Debug)]
struct Packet {
    sent: Time,
    /// As the manager counts it. Zero once acknowledged.
    bytes: u32,
    /// Its datagram, if that has left only with a probe. A firewall or the domain's edge may drop such a
    /// packet for its probe, which must not cost the stream its data.
    sample: Option<Box<[u8]>>,
}

impl Flight {
    pub(super) fn next_number(&self) -> u64 {
        self.first + self.packets.len() as u64
    }

    /// Whether this packet or a later one has arrived.
    pub(super) fn has_reached(&self, number: u64) -> bool {
        self.acknowledged_end > number
    }

    pub(super) fn is_empty(&self) -> bool {
        self.packets.is_empty()
    }

    pub(super) fn sent(&mut self, now: Time, bytes: u32, sample: Option<&[u8]>) {
        self.packets.push_back(Packet { sent: now, bytes, sample: sample.map(Box::from) });
        self.stats.sent_packets += 1;
    }

    /// Whether a packet is in flight that has left without a probe.
    pub(super) fn has_plain_packet(&self) -> bool {
        self.packets.iter().any(|packet| packet.bytes > 0 && packet.sample.is_none())
    }

    /// Takes in one feedback packet. One that names a packet never sent is ignored.
    pub(super) fn acknowledge(
        &mut self,
        now: Time,
        marked: u64,
        ranges: impl Iterator<Item = Range<u64>> + Clone,
    ) -> Option<Feedback> {
        let end = self.next_number();
        if marked > end || ranges.clone().any(|range| range.end > end) {
            return None;
        }
        let mut received = 0u32;
        let mut newest = None;
        let delivered = self.stats.delivered_packets;
        for number in ranges.flat_map(|range| range.start.max(self.first)..range.end) {
            let packet = &mut self.packets[(number - self.first) as usize];
            let sum = received.saturating_add(packet.bytes);
            if packet.bytes > 0 && sum < MAX_REPORTED {
                self.stats.delivered_packets += 1;
                self.stats.delivered_bytes += u64::from(packet.bytes) - super::OVERHEAD as u64;
                received = sum;
                packet.bytes = 0;
                newest = newest.max(Some((number, packet.sent)));
            }
        }
        let (number, sent) = newest?;
        self.last_feedback = now;
        self.timeouts = 0;
        let rtt = (number >= self.acknowledged_end).then(|| (now - sent).min(Feedback::MAX_RTT));
        if let Some(rtt) = rtt {
            self.acknowledged_end = number + 1;
            self.latest_rtt = rtt;
            self.stats.srtt = Some(self.stats.srtt.map_or(rtt, |srtt| (7 * srtt + rtt) / 8));
        }
        let mut feedback = self.detect_loss(now).unwrap_or(Feedback::received(0, None));
        feedback.received = received;
        feedback.rtt = rtt;
        if marked > self.stats.marked_packets {
            self.stats.marked_packets = marked;
            feedback.mode = feedback.mode | LossMode::EXPLICIT_CONGESTION;
            feedback.congestion_age = Some(now - sent);
        }
        // Reporting the two packets of a pair together frees room for the next pair, as TCP's delayed
        // acknowledgments do. Single packets would slip into a full queue that drops TCP's pairs.
        let is_lone = self.stats.delivered_packets == delivered + 1;
        let has_partner = self.packets.front().is_some_and(|next| next.sent == sent);
        if has_partner && self.withheld == 0 && !feedback.mode.is_congestion() && is_lone {
            self.withheld = received;
            return None;
        }
        Some(self.with_withheld(feedback))
    }

    fn with_withheld(&mut self, mut feedback: Feedback) -> Feedback {
        feedback.received += std::mem::take(&mut self.withheld);
        feedback
    }

    /// When [`Self::expire`] will have something to say.
    pub(super) fn deadline(&self) -> Option<Time> {
        let oldest = self.packets.front()?.sent;
        if self.first < self.acknowledged_end {
            return Some(oldest + self.reordering_window());
        }
        let rtt = self.stats.srtt.map(|srtt| srtt.max(self.latest_rtt));
        let timeout = rtt.map_or(FIRST_TIMEOUT, |rtt| (3 * rtt).max(MIN_TIMEOUT));
        Some(oldest.max(self.last_feedback) + timeout * (1 << self.timeouts))
    }

    pub(super) fn expire(&mut self, now: Time) -> Option<Feedback> {
        self.deadline().filter(|&deadline| deadline <= now)?;
        let feedback = if self.first < self.acknowledged_end {
            self.detect_loss(now)
        } else {
            self.last_feedback = now;
            self.timeouts = (self.timeouts + 1).min(MAX_DOUBLINGS);
            self.lose_while(now, LossMode::NO_FEEDBACK, |_, _| true)
        };
        feedback.map(|feedback| self.with_withheld(feedback))
    }

    fn detect_loss(&mut self, now: Time) -> Option<Feedback> {
        let end = self.acknowledged_end;
        let window = self.reordering_window();
        self.lose_while(now, LossMode::LOSS_FEEDBACK, |number, sent| {
            number < end && (end - number > REORDERING || now - sent >= window)
        })
    }

    /// Drops acknowledged packets from the front, and those that `is_lost`.
    fn lose_while(
        &mut self,
        now: Time,
        mode: LossMode,
        is_lost: impl Fn(u64, Time) -> bool,
    ) -> Option<Feedback> {
        let mut feedback = Feedback::new(0, 0, mode, None);
        while let Some(packet) = self.packets.front_mut() {
            if packet.bytes > 0 {
                if feedback.lost >= MAX_REPORTED || !is_lost(self.first, packet.sent) {
                    break;
                }
                feedback.lost += packet.bytes;
                feedback.congestion_age = Some(now - packet.sent);
                self.stats.lost_packets += 1;
                self.lost_samples.extend(packet.sample.take());
            }
            self.packets.pop_front();
            self.first += 1;
        }
        (feedback.lost > 0).then_some(feedback)
    }

    fn reordering_window(&self) -> Duration {
        (self.latest_rtt.max(self.stats.srtt.unwrap_or_default()) * 9 / 8)
            .max(Duration::from_millis(1))
    }
}

/// A packet is lost once this many later ones have arrived.
const REORDERING: u64 = 3;
const FIRST_TIMEOUT: Duration = Duration::from_secs(1);
/// As in Linux's TCP.
const MIN_TIMEOUT: Duration = Duration::from_millis(200);
const MAX_DOUBLINGS: u32 = 4;
/// Keeps the two counts of one report within 32 bits together.
const MAX_REPORTED: u32 = 1 << 30;

#[cfg(test)]
mod tests {
    use super::*;

    fn at(millis: u64) -> Time {
        Time::ZERO + Duration::from_millis(millis)
    }

    fn flight(packets: u32) -> Flight {
        let mut flight = Flight::default();
        (0..packets).for_each(|_| flight.sent(at(0), 1000, None));
        flight
    }

    fn acknowledge(
        flight: &mut Flight,
        millis: u64,
        marked: u64,
        ranges: &[(u64, u64)],
    ) -> Option<(u32, u32, bool)> {
        let ranges = ranges.iter().map(|&(start, end)| start..end);
        let feedback = flight.acknowledge(at(millis), marked, ranges)?;
        Some((feedback.received, feedback.lost, feedback.mode.is_congestion()))
    }

    #[test]
    fn a_packet_is_lost_after_three_later_ones_or_an_rtt_and_an_eighth() {
        let mut flight = flight(8);
        assert_eq!(acknowledge(&mut flight, 80, 0, &[(1, 3)]), Some((2000, 0, false)));
        assert_eq!(acknowledge(&mut flight, 80, 0, &[(1, 4), (5, 6)]), Some((2000, 1000, true)));
        assert_eq!((flight.deadline(), flight.expire(at(89))), (Some(at(90)), None));
        assert_eq!(
            flight.expire(at(90)).map(|feedback| (feedback.lost, feedback.mode)),
            Some((1000, LossMode::LOSS_FEEDBACK))
        );
        assert_eq!(
            flight.expire(at(320)).map(|feedback| (feedback.lost, feedback.mode)),
            Some((2000, LossMode::NO_FEEDBACK))
        );
        assert!(flight.is_empty());
    }

    #[test]
    fn a_new_mark_is_congestion_and_repeated_or_impossible_feedback_is_nothing() {
        let mut flight = flight(4);
        assert_eq!(acknowledge(&mut flight, 10, 1, &[(0, 1)]), Some((1000, 0, true)));
        assert_eq!(acknowledge(&mut flight, 10, 1, &[(0, 2)]), None, "it waits for its partner");
        assert_eq!(acknowledge(&mut flight, 10, 1, &[(0, 3)]), Some((2000, 0, false)));
        for (marked, ranges) in [(1, [(0, 3)]), (1, [(0, u64::MAX)]), (9, [(0, 4)]), (1, [(3, 2)])]
        {
            assert_eq!(acknowledge(&mut flight, 10, marked, &ranges), None);
        }
    }
}
