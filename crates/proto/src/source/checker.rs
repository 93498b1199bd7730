//! Checks the readings against the delay that the monitored class really meets.
//!
//! A check probe travels in that class, just ahead of an ordinary probe. Each node stamps both, so
//! the pair gives each stretch's delay in both classes, and no clocks need agree.

mod floor;
mod flow;
mod schedule;
mod standing;
mod stretch;
mod timing;
mod verdict;

pub(super) use timing::{QueueRead, Timestamps};

use std::collections::VecDeque;
use std::time::Duration;

use falcon_wire::Reading;
use falcon_wire::path_record::PathRecord;

use self::flow::{FlowCheck, Reference};
use self::schedule::Schedule;
use self::stretch::{Finding, Read, StretchState};
use self::timing::{Distance, MAX_RTT, duration, frame_time, has_flow_backlog, nanos};
use super::SeenFlow;
use crate::{Check, Doubt, PathReport, Time};

#[derive(Debug)]
pub(super) struct Checker {
    schedule: Schedule,
    /// Oldest first.
    pairs: VecDeque<Pair>,
    /// The path of the ordinary probes, to which all below belongs.
    record: Option<PathRecord>,
    /// As of the latest report.
    queues: Vec<QueueRead>,
    stretches: Vec<StretchState>,
    /// Whether each of the latest check probes was lost, newest first.
    losses: VecDeque<bool>,
    /// How many in a row took another path.
    strays: u8,
    /// If the caller looks out for the monitored flow.
    flow: Option<FlowCheck>,
}

/// A check probe and the ordinary probe behind it.
#[derive(Debug)]
struct Pair {
    nonce: u64,
    sent: Time,
    /// The ordinary probe's.
    sequence: u32,
    /// When the reply to that probe, or to a later one, came.
    overtaken: Option<Time>,
    is_answered: bool,
    check: Option<Timestamps>,
    probe: Option<Timestamps>,
    uplink: QueueRead,
    /// The most that each queue was read to hold, from just before the pair left.
    peaks: Vec<QueueRead>,
    is_limited: bool,
}

impl Checker {
    pub(super) fn new(now: Time) -> Self {
        Self {
            schedule: Schedule::new(now),
            pairs: VecDeque::new(),
            record: None,
            queues: Vec::new(),
            stretches: Vec::new(),
            losses: VecDeque::new(),
            strays: 0,
            flow: None,
        }
    }

    pub(super) fn is_due(&self, now: Time) -> bool {
        self.schedule.is_due(now)
    }

    /// `sequence` is that of the next ordinary probe.
    pub(super) fn on_check(&mut self, now: Time, nonce: u64, sequence: u32, uplink: &Reading) {
        self.schedule.on_check(now);
        self.pairs.drain(..self.pairs.len().saturating_sub(MAX_PAIRS - 1));
        self.pairs.push_back(Pair {
            nonce,
            sent: now,
            sequence,
            overtaken: None,
            is_answered: false,
            check: None,
            probe: None,
            uplink: QueueRead {
                distance: 0,
                delay: Some(uplink.delay.map_or(0, nanos)),
                frame_time: frame_time(uplink.capacity_kbps),
                is_congested: uplink.congested == Some(true),
                has_flow_backlog: has_flow_backlog(uplink),
            },
            peaks: self.queues.clone(),
            is_limited: false,
        });
    }

    /// Gives the flow, if any, whose bare probe is to follow the latest check probe with this nonce.
    pub(super) fn on_flow(
        &mut self,
        now: Time,
        nonce: u64,
        flows: Option<&[SeenFlow]>,
        is_followed: bool,
    ) -> Option<usize> {
        let check = self.flow.get_or_insert_default();
        check.is_followed = is_followed;
        // Until a reply has come, the responder may be a stranger.
        self.record?;
        check.on_probe(now, [nonce, self.pairs.back()?.nonce], flows?)
    }

    pub(super) fn retime(&mut self, nonce: u64, sent: Time) {
        self.pairs.iter_mut().filter(|pair| pair.nonce == nonce).for_each(|pair| pair.sent = sent);
    }

    pub(super) fn on_probe(&mut self) {
        self.schedule.on_probe();
    }

    /// Whether this ordinary probe is one of a pair.
    pub(super) fn is_paired(&self, sequence: u32) -> bool {
        self.pairs.iter().any(|pair| pair.sequence == sequence)
    }

    /// When the check probe or bare probe with this nonce left, if its reply is awaited.
    pub(super) fn awaited(&self, nonce: u64) -> Option<Time> {
        let pair = self.pairs.iter().find(|pair| pair.nonce == nonce && !pair.is_answered);
        pair.map(|pair| pair.sent).or_else(|| self.flow.as_ref()?.awaited(nonce))
    }

    pub(super) fn on_check_reply(
        &mut self,
        now: Time,
        nonce: u64,
        timestamps: Option<Timestamps>,
        queues: &[QueueRead],
    ) {
        if let Some(pair) = self.pairs.iter_mut().find(|pair| pair.nonce == nonce) {
            self.schedule.on_check_reply();
            pair.is_answered = true;
            pair.check = timestamps;
            pair.note_readings(queues);
        } else if let Some(flow) = &mut self.flow {
            flow.on_reply(nonce, timestamps.and_then(|timestamps| timestamps.end_to_end()));
        }
        self.settle(now);
    }

    /// Takes in a report of the present path, and gives it its check.
    pub(super) fn on_report(
        &mut self,
        now: Time,
        report: &mut PathReport,
        record: PathRecord,
        mut timestamps: Option<Timestamps>,
    ) {
        if self.record.replace(record).is_some_and(|known| known != record) {
            self.pairs.clear();
            self.stretches.clear();
            self.losses.clear();
            self.strays = 0;
            self.flow = self.flow.take().map(|_| FlowCheck::default());
        }
        self.schedule.on_reply(now, report.is_limited);
        self.queues = QueueRead::all(report.routers, &report.hops, report.carried_aggregate);
        for pair in &mut self.pairs {
            if pair.sequence == report.sequence {
                pair.probe = timestamps.take();
            }
            if report.sequence.wrapping_sub(pair.sequence).cast_signed() >= 0 {
                pair.overtaken.get_or_insert(now);
            }
            pair.is_limited |= report.is_limited;
            pair.note_readings(&self.queues);
        }
        self.settle(now);
        if self.schedule.has_lapsed(now) {
            self.stretches.iter_mut().for_each(StretchState::forget_recent);
        }

        report.check = self.check(now, &record);
        let is_open = report.check.explains_path.is_none()
            && matches!(report.check.doubt, None | Some(Doubt::Pending));
        self.schedule.is_urgent = is_open || self.stretches.iter().any(StretchState::is_unsettled);
        // The windowed minimum would soon mistake a standing queue for propagation delay.
        if report.check.explains_path == Some(false) {
            let is_lossy = self.loss().is_some();
            let least: Option<i64> =
                self.stretches.iter().map(|it| it.baseline_rtt(is_lossy)).sum();
            report.baseline_rtt = least.map_or(report.rtt, duration).min(report.baseline_rtt);
        }
    }

    fn check(&self, now: Time, record: &PathRecord) -> Check {
        if self.strays > 1 {
            return Check { doubt: Some(Doubt::OtherPath), ..Check::default() };
        }
        let loss = self.loss();
        let is_first = self.stretches.is_empty();
        let lead = self.flow.as_ref().map_or(0, FlowCheck::lead);
        let is_overdue = lead == 0 && self.pairs.iter().any(|pair| pair.is_overdue(now, is_first));
        if is_first {
            return verdict::of([([0, 0], Finding::Unknown)].into_iter(), record, loss, is_overdue);
        }
        let findings = self.stretches.iter().map(|stretch| {
            let finding = stretch.assess(stretch.read(&self.queues), loss.is_some());
            let lead = if stretch.has_plain_router { lead } else { 0 };
            ([stretch.from, stretch.to], finding.less(lead))
        });
        let whole = self.stretches.last().map(|last| [0, last.to]);
        let flow = self.flow.as_ref().zip(self.plain_span().or(whole));
        let flows_loss = flow.and_then(|(flow, _)| loss_among(flow.losses(now)));
        let of_flow = flow.map(|(flow, span)| (span, flow.assess(flows_loss.is_some())));
        verdict::of(findings.chain(of_flow), record, loss.or(flows_loss), is_overdue)
    }

    /// From before the first router without FALCON to after the last.
    fn plain_span(&self) -> Option<[Distance; 2]> {
        let plain = || self.stretches.iter().filter(|stretch| stretch.has_plain_router);
        Some([plain().next()?.from, plain().next_back()?.to])
    }

    fn loss(&self) -> Option<Doubt> {
        loss_among(self.losses.iter().copied())
    }

    /// Takes in the pairs whose outcome is known. Check probes do not overtake each other.
    fn settle(&mut self, now: Time) {
        while let Some(pair) = self.pairs.front() {
            let is_done = match pair.overtaken {
                Some(_) if self.pairs.iter().any(|pair| pair.is_answered) => true,
                Some(overtaken) => now - overtaken >= TIMEOUT,
                None => now - pair.sent >= MAX_RTT,
            };
            let Some(pair) = is_done.then(|| self.pairs.pop_front()).flatten() else { return };
            if pair.overtaken.is_some() {
                self.note_outcome(&pair);
                let reference = self.measure(now, &pair);
                if let Some(flow) = &mut self.flow {
                    let queues = || pair.peaks.iter().chain([&pair.uplink]);
                    let has_flow_backlog = queues().any(|queue| queue.has_flow_backlog);
                    flow.on_check(
                        pair.nonce,
                        reference,
                        pair.is_loss_explained(),
                        has_flow_backlog,
                    );
                }
            }
        }
    }

    fn note_outcome(&mut self, pair: &Pair) {
        self.losses.truncate(LOSS_WINDOW - 1);
        self.losses.push_front(!pair.is_answered && !pair.is_loss_explained());
        if self.losses.iter().take_while(|&&is_lost| is_lost).count() >= LOSS_WINDOW / 2 {
            self.stretches.iter_mut().for_each(StretchState::forget_recent);
        }
    }

    fn measure(&mut self, now: Time, pair: &Pair) -> Option<Reference> {
        let check = pair.check.as_ref()?;
        if self.record != Some(check.record) {
            self.strays = self.strays.saturating_add(1);
            return None;
        }
        self.strays = 0;
        let probe = pair.probe.as_ref().unwrap_or(check);
        // A node that gives no time is part of a longer stretch.
        let distances: Vec<_> =
            check.distances().filter(|&at| probe.distances().any(|it| it == at)).collect();
        let ends = || distances.windows(2).map(|ends| (ends[0], ends[1]));
        if !self.stretches.iter().map(|stretch| (stretch.from, stretch.to)).eq(ends()) {
            if pair.probe.is_none() && !self.stretches.is_empty() {
                return None;
            }
            let stretch =
                |(from, to)| StretchState::new(from, to, check.has_plain_router(from..to));
            self.stretches = ends().map(stretch).collect();
        }
        let timings: Option<Vec<_>> = ends()
            .map(|(from, to)| Some([check.between(from, to)?, probe.between(from, to)?]))
            .collect();
        let is_lossy = self.loss().is_some();
        let queues = [&pair.peaks[..], &[pair.uplink]].concat();
        let mut unmet = 0;
        for (stretch, timings) in self.stretches.iter_mut().zip(timings?) {
            unmet += stretch.add(now, timings, stretch.read(&queues), is_lossy);
        }
        let tolerance = Read::of(queues.iter()).tolerance;
        Some(Reference { timing: check.end_to_end()?, unmet, tolerance })
    }
}

fn loss_among(outcomes: impl Iterator<Item = bool>) -> Option<Doubt> {
    let (lost, of) =
        outcomes.fold((0, 0), |(lost, of), is_lost| (lost + u8::from(is_lost), of + 1));
    (lost >= MIN_LOST).then_some(Doubt::Loss { lost, of })
}

impl Pair {
    fn note_readings(&mut self, queues: &[QueueRead]) {
        if self.peaks.is_empty() {
            return self.peaks.extend(queues);
        }
        for (peak, queue) in self.peaks.iter_mut().zip(queues) {
            peak.delay = peak.delay.max(queue.delay);
            peak.is_congested |= queue.is_congested;
            peak.has_flow_backlog |= queue.has_flow_backlog;
        }
    }

    fn is_loss_explained(&self) -> bool {
        self.is_limited || self.peaks.iter().chain([&self.uplink]).any(|queue| queue.is_congested)
    }

    /// The first report of a path has no earlier result to go by, so it allows no time for noise.
    fn is_overdue(&self, now: Time, is_first: bool) -> bool {
        let read = Read::of(self.peaks.iter().chain([&self.uplink]));
        let allowed = if is_first && read.delay() == 0 { 0 } else { read.delay() + read.tolerance };
        !self.is_answered
            && !self.is_loss_explained()
            && self.overtaken.is_some_and(|overtaken| nanos(now - overtaken) >= allowed)
    }
}

/// A check probe that is this far behind counts as lost.
const TIMEOUT: Duration = Duration::from_secs(2);
const MAX_PAIRS: usize = 64;
const LOSS_WINDOW: usize = 16;
/// With 1% of random loss, only one window in 2,000 has this many losses.
const MIN_LOST: u8 = 3;
