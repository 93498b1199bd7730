//! One of the kernel's sockets as a stream.

use std::time::Duration;

use falcon_cm::{Feedback, LossMode, StreamId, StreamInfo};
use falcon_host::daemon::Streams;
use falcon_host::{Flow, Protocol};
use falcon_linux::tcp::{Counts, Description, Guidance};
use falcon_proto::Time;

#[derive(Debug)]
pub(super) struct Socket {
    pub(super) stream: StreamId,
    pub(super) description: Description,
    /// As the manager has been told.
    counts: Counts,
    /// [`Self::lately_sent`], as of a time.
    sent: (f64, Time),
    pub(super) last_active: Time,
    pub(super) last_congestion: Option<Time>,
    /// Since when it has had data waiting at every look.
    pub(super) busy_since: Option<Time>,
    /// The least time between its packets, while it waits to change paths.
    pub(super) spacing: Option<Duration>,
}

impl Socket {
    /// A new stream inherits only the socket's bytes in flight, not its earlier totals.
    pub(super) fn open(
        now: Time,
        streams: &mut Streams,
        description: Description,
        counts: Counts,
        has_own_window: bool,
    ) -> Result<Self, falcon_cm::Error> {
        let mut info = StreamInfo::new((*description.destination.ip()).into(), mtu(&description));
        info.dscp = description.dscp;
        info.user = description.uid;
        info.controller = Some("falcon".to_owned());
        info.is_self_paced = true;
        info.has_own_window = has_own_window;
        let stream = streams.open(now, info)?;
        // Only a socket that is closing has no ports, and its flow no longer matters.
        let _ = streams.set_flow(stream, flow(&description));
        let counts = Counts { sent: counts.settled, ..counts };
        Ok(Self {
            stream,
            description,
            counts,
            last_active: now,
            spacing: None,
            busy_since: None,
            sent: (0.0, now),
            last_congestion: None,
        })
    }

    /// Whether it has had data waiting for longer than a request's answer takes.
    pub(super) fn is_bulk(&self, now: Time) -> bool {
        let rounds = BULK_ROUNDS * self.counts.rtt.unwrap_or_default();
        self.busy_since.is_some_and(|since| now - since >= rounds.max(MIN_BULK))
    }

    /// The bytes that it has sent, of which the older count for less.
    pub(super) fn lately_sent(&self, now: Time) -> f64 {
        self.sent.0 * (-(now - self.sent.1).div_duration_f64(SENT_MEMORY)).exp()
    }

    /// Its own part of its macroflow's allowance.
    pub(super) fn guidance(
        &self,
        now: Time,
        streams: &mut Streams,
        expires: Time,
    ) -> Option<Guidance> {
        let allowance = streams.core.allowance(now, self.stream).ok()?;
        let bits = 8.0 * f64::from(mtu(&self.description));
        let spaced = self.spacing.map(|gap| (bits / gap.as_secs_f64()) as u64);
        let rate = allowance.pacing_rate.into_iter().chain(spaced).min()?;
        Some(Guidance { window: Some(allowance.window), rate, expires })
    }

    pub(super) fn update(
        &mut self,
        now: Time,
        streams: &mut Streams,
        description: Description,
        counts: Counts,
        has_unsent: bool,
    ) -> Result<(), falcon_cm::Error> {
        self.busy_since = has_unsent.then(|| self.busy_since.unwrap_or(now));
        let has_mtu_fallen = description.mtu < self.description.mtu;
        if std::mem::replace(&mut self.description, description) != description {
            streams.core.set_mtu(now, self.stream, mtu(&description))?;
            streams.set_flow(self.stream, flow(&description))?;
        }
        let before = std::mem::replace(&mut self.counts, counts);
        if before != counts {
            self.last_active = now;
        }
        if counts.sent != before.sent {
            let bytes = counts.sent.wrapping_sub(before.sent);
            self.sent = (self.lately_sent(now) + f64::from(bytes), now);
            streams.core.notify(now, self.stream, bytes)?;
        }
        let Some(feedback) = feedback(&before, &counts, mtu(&description), has_mtu_fallen) else {
            return Ok(());
        };
        if feedback.mode.is_congestion() {
            self.last_congestion = Some(now);
        }
        streams.core.update(now, self.stream, &feedback)
    }
}

fn mtu(description: &Description) -> u32 {
    description.mtu.clamp(*StreamInfo::MTUS.start(), *StreamInfo::MTUS.end())
}

fn flow(description: &Description) -> Flow {
    let Description { source, destination, label, .. } = description;
    let mut flow = Flow::new(Protocol::Tcp, [source.port(), destination.port()]);
    flow.source = Some(*source.ip());
    flow.label = Some(*label);
    flow
}

/// What the receiver has said between two polls, if anything. What is lost as the MTU falls was too
/// long, which is no congestion.
fn feedback(before: &Counts, after: &Counts, mtu: u32, has_mtu_fallen: bool) -> Option<Feedback> {
    let settled = after.settled.wrapping_sub(before.settled);
    let lost = after.lost.wrapping_sub(before.lost).saturating_mul(mtu).min(settled);
    let mode = match () {
        () if after.timeouts != before.timeouts => LossMode::NO_FEEDBACK,
        () if after.lost != before.lost && !has_mtu_fallen => LossMode::LOSS_FEEDBACK,
        () if after.marked != before.marked => LossMode::EXPLICIT_CONGESTION,
        () => LossMode::NO_CONGESTION,
    };
    let rtt = after.rtt.filter(|&rtt| rtt <= Feedback::MAX_RTT);
    (settled > 0 || mode.is_congestion()).then(|| Feedback::new(settled - lost, lost, mode, rtt))
}

const SENT_MEMORY: Duration = Duration::from_millis(250);
const BULK_ROUNDS: u32 = 4;
const MIN_BULK: Duration = Duration::from_millis(50);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_that_wrap_become_bytes_received_and_lost() {
        let before = Counts { settled: u32::MAX - 999, lost: u32::MAX, ..Counts::default() };
        assert_eq!(feedback(&before, &before, 1000, false), None);
        let after = Counts { settled: 4000, lost: 1, marked: 1, ..before };
        let lossy = Feedback::new(3000, 2000, LossMode::LOSS_FEEDBACK, None);
        assert_eq!(feedback(&before, &after, 1000, false), Some(lossy));
        let too_long = Feedback::new(3000, 2000, LossMode::NO_CONGESTION, None);
        assert_eq!(feedback(&before, &Counts { marked: 0, ..after }, 1000, true), Some(too_long));
        let mode = |after| feedback(&before, &after, 1000, false).unwrap().mode;
        assert_eq!(mode(Counts { marked: 1, ..before }), LossMode::EXPLICIT_CONGESTION);
        assert_eq!(mode(Counts { timeouts: 1, ..after }), LossMode::NO_FEEDBACK);
    }
}
