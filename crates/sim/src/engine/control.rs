//! A flow's window and pace, and the controller that sets them.

use std::time::Duration;

use falcon_cm::controller::{
    Acknowledgment, Bbr, Congestion, Controller, Cubic, Path, Start, Update,
};
use falcon_cm::{Feedback, LossMode, StreamId, Time};
use falcon_proto::{PathReport, Rate};
use smart_default::SmartDefault;

use super::wire::TICKS;
use crate::formats::hpcc::truncated_nanos;
use crate::scenario::Model;
use crate::{Scenario, traffic};

#[derive(SmartDefault)]
pub(super) struct Control {
    /// A packet may start while less than this is outstanding.
    pub(super) window: u64,
    /// The packets of its first window, if it has its own instance of the scheme's controller.
    pub(super) first_packets: u32,
    /// When the next packet may start, in ticks.
    pub(super) release: u64,
    /// The gap after the last packet, and the frame and rate that it is for.
    gap: u64,
    gap_of: (u32, Option<u64>),
    /// Bits a second, or `None` for the link's.
    rate: Option<u64>,
    /// Whether gaps are rounded down to whole nanoseconds, as in HPCC's simulator.
    is_truncated: bool,
    /// Whether a new rate reschedules the packet that is already waiting.
    retimes: bool,
    /// When the window was last cut. Only data sent since can cause another cut, or let the window
    /// grow.
    last_cut: u64,
    #[default(Path::new(0))]
    pub(super) path: Path,
    pub(super) owner: Owner,
}

#[derive(Default)]
pub(super) enum Owner {
    /// A controller of its own, as in an RDMA NIC.
    Flow(Box<dyn Controller>),
    Manager(Stream),
    /// Cross traffic.
    #[default]
    Nobody,
}

/// A flow as its host's Congestion Manager knows it.
#[derive(Debug, Clone, Copy)]
pub(super) struct Stream {
    pub(super) id: StreamId,
    pub(super) has_requested: bool,
    /// When the grant that it holds expires.
    pub(super) grant: Option<Time>,
}

impl Control {
    /// `slowest` is the lowest link rate on the flow's path. A managed flow has no owner yet.
    pub(super) fn new(
        scenario: &Scenario,
        spec: &traffic::Flow,
        line_rate: Rate,
        slowest: Rate,
        base_rtt: u64,
    ) -> Self {
        let transport = &scenario.transport;
        let payload = transport.payload;
        let start = |packets: u32| Start::new((packets * payload).into(), payload);
        let mut first_packets = 0;
        let owner = if let Some(rival) = spec.rival {
            Owner::Flow(match rival {
                traffic::Rival::Cubic => Box::new(Cubic::new(start(RIVAL_PACKETS))),
                traffic::Rival::Bbr => Box::new(Bbr::new(start(RIVAL_PACKETS))),
            })
        } else if spec.rate.is_some() || transport.is_managed {
            Owner::Nobody
        } else {
            let (rtt, bdp) = match transport.has_own_rtt {
                true => (base_rtt, slowest.bytes_in(Duration::from_nanos(base_rtt))),
                false => (scenario.extent.rtt, scenario.extent.bdp),
            };
            first_packets = transport.initial_packets(bdp);
            let setting = transport.setting(start(first_packets), line_rate, rtt, bdp);
            Owner::Flow((transport.scheme.make)(&setting))
        };
        let mut control = Self {
            window: if spec.rate.is_some() { u64::MAX } else { 0 },
            first_packets,
            rate: spec.rate.map(Rate::bps),
            is_truncated: scenario.model == Model::Hpcc,
            retimes: transport.scheme.retimes,
            path: Path::new(payload),
            owner,
            ..Self::default()
        };
        control.ask_controller();
        control
    }

    #[inline]
    pub(super) fn is_managed(&self) -> bool {
        matches!(self.owner, Owner::Manager(_))
    }

    #[inline]
    pub(super) fn on_send(&mut self, now: u64, payload: u32, frame: u32, outstanding: u64) {
        self.path.outstanding = outstanding;
        if let Owner::Flow(controller) = &mut self.owner {
            controller.notify(Time::from_nanos(now), payload);
            self.ask_controller();
        }
        if (frame, self.rate) != self.gap_of {
            self.find_gap(frame);
        }
        self.release = self.release.max(now * TICKS) + self.gap;
    }

    /// Sends nothing before `time`. If the scheme retimes, the last packet's gap is added, since a
    /// new rate may yet shorten it.
    pub(super) fn hold_until(&mut self, time: u64) {
        self.release = self.release.max(time * TICKS + if self.retimes { self.gap } else { 0 });
    }

    /// Applies the controller's current window and rate.
    #[inline]
    pub(super) fn refresh(&mut self) {
        self.ask_controller();
        if self.retimes && self.rate != self.gap_of.1 {
            self.release -= self.gap;
            self.find_gap(self.gap_of.0);
            self.release += self.gap;
        }
    }

    #[inline]
    fn ask_controller(&mut self) {
        if let Owner::Flow(controller) = &self.owner {
            let allowance = controller.query(&self.path);
            self.window = allowance.window.max(1);
            self.rate = allowance.pacing_rate;
        }
    }

    #[inline]
    fn find_gap(&mut self, frame: u32) {
        let bits = 8 * u64::from(frame);
        let rate = self.rate.map_or(u64::MAX, |rate| rate.max(MIN_RATE_BPS));
        self.gap = bits * 1_000_000_000 * TICKS / rate;
        if self.is_truncated && self.gap.is_multiple_of(TICKS) {
            // A whole number of nanoseconds, as at the lowest rate, may come out one less through a double.
            self.gap = truncated_nanos(bits as f64 / rate as f64).unwrap_or(0) * TICKS;
        } else if self.is_truncated {
            self.gap -= self.gap % TICKS;
        }
        self.gap_of = (frame, self.rate);
    }

    /// Does for one flow what the manager does for a macroflow: at most one cut per RTT.
    #[inline]
    fn classify(&mut self, now: u64, feedback: &Feedback) -> Update {
        let mut update = Update::new(feedback);
        let sent_at = feedback.congestion_age.map_or(now, |age| now - age.as_nanos() as u64);
        let is_new = sent_at >= self.last_cut;
        if is_new && feedback.mode.is_congestion() {
            let is_timeout = feedback.mode == LossMode::NO_FEEDBACK;
            update.congestion =
                Some(if is_timeout { Congestion::Timeout } else { Congestion::Signalled });
            self.last_cut = now;
        }
        let was_used = self.path.outstanding + u64::from(update.sent) >= self.window / 2;
        update.may_grow = is_new && was_used && !feedback.mode.is_congestion();
        update
    }

    /// Takes an RTT sample, and tells the flow's own controller if it has one.
    #[inline(always)]
    pub(super) fn update(
        &mut self,
        now: u64,
        outstanding: u64,
        feedback: &Feedback,
        acknowledgment: Option<&Acknowledgment>,
    ) {
        self.path.outstanding = outstanding;
        if let Some(rtt) = feedback.rtt {
            self.path.add_rtt(rtt);
        }
        let update = self.classify(now, feedback);
        let Owner::Flow(controller) = &mut self.owner else { return };
        let now = Time::from_nanos(now);
        controller.update(now, &update, &self.path);
        if let Some(acknowledgment) = acknowledgment {
            controller.on_acknowledgment(now, acknowledgment, &self.path);
        }
    }

    #[inline(always)]
    pub(super) fn on_report(&mut self, now: Time, report: &PathReport) {
        if let Owner::Flow(controller) = &mut self.owner {
            controller.on_path_report(now, report, &self.path);
        }
    }
}

/// The initial window of a competing CUBIC flow (RFC 6928).
const RIVAL_PACKETS: u32 = 10;
/// The floor under any pacing rate, as in the manager.
const MIN_RATE_BPS: u64 = 1000;
