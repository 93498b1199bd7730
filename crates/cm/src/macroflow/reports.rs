//! What streams report: checked against what they were granted and sent, then passed to the
//! controller.

use std::time::Duration;

use super::Macroflow;
use crate::controller::{Congestion, Update};
use crate::rates::Band;
use crate::rtt::MILLISECOND;
use crate::scheduler::Member;
use crate::stream::Stream;
use crate::{Feedback, LossMode, Time, audit};

/// What a macroflow remembers in order to judge a report.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct History {
    pub(super) cuts: u32,
    /// The streams' congestion events since the last audit.
    events: u32,
    last_cut: u64,
    /// The first moment at which data sent after the last cut can be reported.
    cut_felt: u64,
    last_delivery: u64,
    last_sample: (u64, Member),
    round_start: u64,
    /// The most that was outstanding in this round and in the one before.
    peaks: [u64; 2],
}

impl History {
    pub(super) fn new(now: u64) -> Self {
        Self { round_start: now, ..Self::default() }
    }
}

impl Macroflow {
    /// `cm_notify` with a count above zero.
    #[inline]
    pub(crate) fn sent(&mut self, now: u64, stream: &mut Stream, claimed: u32) {
        stream.recovery_ends(self.history.cuts);
        let ended = stream.grants.spend(claimed, stream.mtu);
        let covered = ended.min(claimed.into()) as u32;
        self.granted -= u64::from(covered);
        if ended > covered.into() {
            let tail = (ended - u64::from(covered)) as u32;
            self.take_back(tail);
            self.scheduler.charge(stream.member, -i64::from(tail));
        }
        self.count_sent(stream, covered);
        let beyond_grants =
            if claimed > covered { self.sent_without_grant(stream, claimed - covered) } else { 0 };

        self.history.peaks[0] = self.history.peaks[0].max(self.outstanding);
        self.last_send = now;
        stream.last_active = now;
        self.controller.notify(Time::from_nanos(now), covered + beyond_grants);
        self.scheduler.notify(stream.member, covered + beyond_grants);
    }

    /// A stream that goes by its rate sends without grants. It is believed up to twice its share, and
    /// little more than its share is held against its siblings. Gives the bytes believed.
    #[inline(never)]
    fn sent_without_grant(&mut self, stream: &mut Stream, claimed: u32) -> u32 {
        let part =
            |whole: u64| (whole as f32 * self.share_of(stream)) as u64 + u64::from(stream.mtu);
        let share = part(self.window);
        let burst = part(self.rate.unwrap_or_default().bytes_per_sec() / BURSTS_PER_SEC);
        let believed = (2 * share.max(burst)).saturating_sub(stream.sent - stream.reported);
        let bytes =
            if stream.is_self_paced { claimed } else { believed.min(claimed.into()) as u32 };
        stream.clamped += u64::from(claimed - bytes);
        let max_held = share.max(stream.outstanding());
        self.count_sent(stream, bytes);
        self.history.peaks[0] = self.history.peaks[0].max(self.outstanding);
        self.outstanding -= stream.write_off(stream.sent.saturating_sub(max_held));
        self.scheduler.charge(stream.member, bytes.into());
        bytes
    }

    #[inline]
    fn count_sent(&mut self, stream: &mut Stream, bytes: u32) {
        stream.sent += u64::from(bytes);
        self.outstanding += u64::from(bytes);
    }

    /// `cm_update`. Says whether an audit of the streams is due.
    #[inline]
    pub(crate) fn reported(&mut self, now: u64, stream: &mut Stream, feedback: &Feedback) -> bool {
        // Of too large a claim the losses are believed first, since that errs on the safe side.
        let unreported =
            u32::try_from(stream.sent - stream.reported + stream.forgiven).unwrap_or(u32::MAX);
        let lost = feedback.lost.min(unreported);
        let received = feedback.received.min(unreported - lost);
        stream.clamped += u64::from(feedback.received - received) + u64::from(feedback.lost - lost);
        if unreported == 0 && (feedback.received > 0 || feedback.lost > 0 || stream.sent == 0) {
            return false;
        }

        let is_congestion = feedback.mode.is_congestion();
        let congestion = if is_congestion {
            self.new_congestion(now, stream, feedback, [received, lost])
        } else {
            None
        };
        let is_recovered = stream.reported >= stream.recovery_ends(self.history.cuts);
        self.settle_bytes(now, stream, received + lost, feedback.mode);
        if received > 0 {
            self.history.last_delivery = now;
        }
        let rtt = feedback.rtt.filter(|&rtt| received > 0 && self.take_sample(now, stream, rtt));

        let is_used = 2 * self.history.peaks[0].max(self.history.peaks[1]) >= self.window;
        let may_grow = !is_congestion && is_recovered && is_used;
        let sent = received + lost;
        let update = Update { sent, received, rtt, mode: feedback.mode, congestion, may_grow };
        self.controller.update(Time::from_nanos(now), &update, &self.path());
        self.ask_controller();
        self.pacer.limit_wait(now, self.mtu);
        self.end_round_if_due(now);
        is_congestion && self.note_for_audit(now, stream)
    }

    /// A timeout covers all outstanding data, so it settles all of it.
    #[inline]
    fn settle_bytes(&mut self, now: u64, stream: &mut Stream, bytes: u32, mode: LossMode) {
        let on_time = (stream.sent - stream.reported).min(bytes.into());
        stream.forgiven -= u64::from(bytes) - on_time;
        stream.reported += on_time;
        let is_timeout = mode.contains(LossMode::NO_FEEDBACK);
        self.outstanding -= if is_timeout {
            stream.forgive(stream.sent)
        } else {
            stream.write_off(stream.reported)
        };
        if stream.lapses > 0 && (bytes > 0 || is_timeout) {
            stream.lapses = 0;
            stream.owes_report = false;
            self.activate(now, stream);
        }
    }

    /// An RTT far from what a sibling has just measured is more likely in the wrong unit than
    /// true. If the path has changed, the siblings' samples soon stop contradicting it.
    #[inline]
    fn take_sample(&mut self, now: u64, stream: &Stream, rtt: Duration) -> bool {
        let sample = rtt.as_nanos() as u64;
        let srtt = self.rtt.smoothed;
        let (sampled, sampler) = self.history.last_sample;
        let is_far = sample.max(srtt) > 8 * sample.min(srtt) && sample.abs_diff(srtt) > MIN_ROUND;
        let is_fresh = || srtt > 0 && now.saturating_sub(sampled) < self.idle_timeout();
        if sample == 0 || (is_far && is_fresh() && sampler != stream.member) {
            return false;
        }
        self.rtt.add(sample);
        self.history.last_sample = (now, stream.member);
        true
    }

    /// One loss event is one cut, however many streams report it: only data sent after the last cut
    /// can bring the next.
    #[inline(never)]
    fn new_congestion(
        &mut self,
        now: u64,
        stream: &mut Stream,
        feedback: &Feedback,
        [received, lost]: [u32; 2],
    ) -> Option<Congestion> {
        let history = self.history;
        // A timeout while siblings still get feedback is a tail loss, not a dead path.
        let is_delivering = history.last_delivery > 0
            && now.saturating_sub(history.last_delivery) < self.rtt.timeout(0);
        let is_timeout = feedback.mode.contains(LossMode::NO_FEEDBACK)
            && (self.stream_count() == 1 || !is_delivering);
        let is_new = history.cuts == 0
            || match feedback.congestion_age {
                Some(age) => (Time::from_nanos(now) - Time::from_nanos(history.last_cut)) > age,
                None => {
                    let concerned = if lost > 0 { lost } else { received };
                    now >= history.cut_felt
                        && stream.reported + u64::from(concerned)
                            > stream.recovery_ends(history.cuts)
                }
            };
        if !is_new && !is_timeout {
            return None;
        }
        self.history = History {
            cuts: history.cuts.wrapping_add(1).max(1),
            last_cut: now,
            cut_felt: now + self.rtt.smoothed / 2,
            ..history
        };
        Some(if is_timeout { Congestion::Timeout } else { Congestion::Signalled })
    }

    #[inline]
    fn end_round_if_due(&mut self, now: u64) {
        let length = now.saturating_sub(self.history.round_start);
        if length >= self.rtt.smoothed.max(MIN_ROUND) {
            self.history.round_start = now;
            self.history.peaks = [self.outstanding, self.history.peaks[0]];
            let capacity = self.rate.unwrap_or_default().bps() as f64 * length as f64 / 8e9;
            if self.scheduler.end_round(capacity as u64) {
                self.band = Band::NONE;
            }
        }
    }

    #[inline(never)]
    fn note_for_audit(&mut self, now: u64, stream: &mut Stream) -> bool {
        self.history.events += u32::from(stream.evidence.note_congestion(now, self.rtt.smoothed));
        let is_due = audit::is_due(self.history.events, self.stream_count());
        if is_due {
            self.history.events = 0;
        }
        is_due
    }
}

/// A stream may send a tenth of a second's worth at once, as a frame of video is.
const BURSTS_PER_SEC: u64 = 10;
const MIN_ROUND: u64 = 10 * MILLISECOND;
