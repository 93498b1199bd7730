//! From an accepted reply to a report, by what has been learned of its path.

use std::time::Duration;

use falcon_wire::Reading;
use falcon_wire::header::{Capabilities, Handling, Header, MAX_HOPS};
use falcon_wire::path_record::{self, PathRecord};

use super::Source;
use super::checker::Timestamps;
use crate::backpressure::HeadroomTrend;
use crate::baseline::Baseline;
use crate::feedback_delay::FeedbackDelays;
use crate::report::{HopReport, PathReport};
use crate::service_rate::ServiceRate;
use crate::{Check, Time};

/// What has been learned of one path, and is dropped with it (F27).
#[derive(Debug)]
pub(super) struct PathState {
    record: PathRecord,
    /// The latest probe that has taken it.
    newest: u32,
    baseline: Baseline,
    reverse_path: Baseline,
    pub(super) hops: Vec<(ServiceRate, HeadroomTrend)>,
    pub(super) feedback_delays: FeedbackDelays,
}

impl PathState {
    fn new(record: PathRecord, sequence: u32) -> Self {
        Self {
            record,
            newest: sequence,
            baseline: Baseline::default(),
            reverse_path: Baseline::default(),
            hops: vec![Default::default(); record.hops().len()],
            feedback_delays: FeedbackDelays::default(),
        }
    }

    fn has_later_than(&self, sequence: u32) -> bool {
        self.newest.wrapping_sub(sequence).cast_signed() > 0
    }
}

impl Source {
    pub(super) fn report(
        &mut self,
        now: Time,
        sent: Time,
        header: &Header<&[u8]>,
        payload: &[u8],
        record: PathRecord,
        readings: Vec<Option<Reading>>,
    ) -> PathReport {
        let request = header.request();
        let has_notice = |notice| request.capabilities.contains(notice);
        // After a move to a shorter path, the old one's replies still come between the new one's.
        let is_outdated = (self.path.as_ref())
            .is_some_and(|path| path.record != record && path.has_later_than(request.sequence));
        if !is_outdated {
            self.fit_room(&record);
            self.has_flow_control =
                readings.iter().flatten().any(|reading| reading.throttled.is_some());
        }
        let is_new_path = !is_outdated
            && self.path.as_ref().is_some_and(|path| path.record.differs_from(&record));
        let path = match &mut self.path {
            Some(path) if path.record == record => path,
            _ if is_outdated => &mut PathState::new(record, request.sequence),
            path => path.insert(PathState::new(record, request.sequence)),
        };
        if !path.has_later_than(request.sequence) {
            path.newest = request.sequence;
        }
        let rtt = now - sent;
        let cut = record.is_cut() || (header.trace().overflowed() && readings.contains(&None));
        let age_of = |timestamp: Option<u32>| {
            let own = (now.as_nanos() as u32).wrapping_add(self.clock_offset?);
            Some(Duration::from_nanos(own.wrapping_sub(timestamp?).into()))
                .filter(|&age| age <= rtt)
        };
        let mut hops: Vec<_> = (record.hops().iter().zip(readings).zip(&mut path.hops))
            .map(|((&hop, reading), (service_rate, trend))| {
                let reading = reading.unwrap_or_default();
                HopReport {
                    hop,
                    reading,
                    queue_delay: service_rate.delay(now, &reading),
                    until_throttling: trend.until_throttling(now, &reading),
                    feedback_delay: age_of(reading.timestamp_ns).map(|age| (2 * age).min(rtt)),
                }
            })
            .collect();
        if self.config.measures_feedback_delays {
            path.feedback_delays.update(rtt, request.ranging, &mut hops);
        }
        let baseline_rtt = path.baseline.update(now, rtt, request.waited);
        // The reverse path is the one to measure, since the reply is sure to have the priority class.
        let reverse_path = age_of(path_record::timestamp_ns(payload))
            .map(|reverse_path| path.reverse_path.update(now, reverse_path, Duration::ZERO));
        let mut report = PathReport {
            sequence: request.sequence,
            rtt,
            baseline_rtt,
            baseline_one_way: None,
            hops,
            unobserved_hops: record.unobserved(),
            cut,
            is_new_path,
            carried_aggregate: header
                .aggregate()
                .filter(|_| record.unobserved() < record.routers()),
            is_unrecorded: record.is_unrecorded(),
            is_outdated,
            monitored: request.monitored,
            vouched_hops: path_record::vouched(payload),
            routers: record.routers(),
            is_limited: has_notice(Capabilities::LIMITED),
            is_restricted: has_notice(Capabilities::RESTRICTED),
            is_anonymous: has_notice(Capabilities::ANONYMOUS),
            sealed_with: request.sealed_with.filter(|_| !self.config.keys.is_empty()),
            is_partial: header.is_partial(),
            is_translated: header.handling().contains(Handling::TRANSLATED),
            check: Check::default(),
        };
        if let Some(checker) = self.checker.as_mut().filter(|_| !is_outdated) {
            let timestamps = (checker.is_paired(request.sequence))
                .then(|| Timestamps::of([sent, now], header, payload, record, &report.hops));
            checker.on_report(now, &mut report, record, timestamps.flatten());
        }
        // No check probe has gone further than the node that answers.
        if report.is_partial && report.check.explains_path == Some(true) {
            report.check = Check::default();
        }
        report.baseline_one_way =
            reverse_path.and_then(|reverse_path| report.baseline_rtt.checked_sub(reverse_path));
        report
    }

    /// Once the path is known, the probe need not carry room for the longest one.
    fn fit_room(&mut self, record: &PathRecord) {
        // A router that runs kernel IOAM beside FALCON writes two entries.
        let entries = 2 * usize::from(record.routers()) - usize::from(record.unobserved());
        self.room = if record.is_cut() { MAX_HOPS } else { entries + SPARE_HOPS };
    }
}

/// Room for a detour, so that the first probe after a reroute is usually whole.
const SPARE_HOPS: usize = 4;
