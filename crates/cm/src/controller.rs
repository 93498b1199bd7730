//! What decides how much a macroflow may send (RFC 3124 §4.1).
//!
//! The manager does what all controllers would repeat: it estimates the RTT, counts the
//! outstanding bytes, turns many streams' reports of one loss event into one, and calls the
//! scheduler whenever [`Controller::query`] leaves room for a packet.

mod aimd;
mod bbr;
mod cubic;
mod falcon;
mod window;

pub use aimd::Aimd;
pub use bbr::Bbr;
pub use cubic::Cubic;
pub use falcon::{Falcon, Fallback, Gains};

use std::time::Duration;

use falcon_proto::{PathReport, Time};
use falcon_wire::header::Declaration;

use crate::Feedback;
use crate::rtt::Rtt;

/// A congestion-control algorithm for one macroflow. It must be TCP-friendly.
pub trait Controller: Send + 'static {
    /// What the macroflow may send now. It is asked again after every other call but `notify`.
    fn query(&self, path: &Path) -> Allowance;

    /// A stream has just sent `bytes`.
    fn notify(&mut self, _now: Time, _bytes: u32) {}

    /// A stream has learned the fate of some bytes.
    fn update(&mut self, now: Time, update: &Update, path: &Path);

    /// The macroflow has sent nothing for `periods` timeouts of at least a second each, so what is
    /// known of the path has aged.
    fn on_idle(&mut self, periods: u32, path: &Path);

    /// Data from one acknowledgment, for a controller that acts on each. It follows that
    /// acknowledgment's [`Self::update`].
    fn on_acknowledgment(&mut self, _now: Time, _acknowledgment: &Acknowledgment, _path: &Path) {}

    /// Readings from the routers on the macroflow's path, however they came. Those that an
    /// acknowledgment echoes follow its [`Self::on_acknowledgment`].
    fn on_path_report(&mut self, _now: Time, _report: &PathReport, _path: &Path) {}

    /// How often the macroflow's paths should be probed. A controller that returns `Some` must always
    /// do so, and its streams are grouped by their bottleneck.
    fn probing(&self, _path: &Path) -> Option<Probing> {
        None
    }

    /// A probe is about to leave. Gives what it should tell the nodes.
    fn declare(&mut self, _now: Time, _path: &Path) -> Option<Declaration> {
        None
    }

    /// The macroflow is new, and its streams had this much in the one that they have left.
    fn take_over(&mut self, _allowance: &Allowance, _path: &Path) {}
}

/// When a macroflow that is sending gets its next probe.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Probing {
    /// Once it has sent this many bytes since the last.
    pub spacing: u64,
    /// But no sooner than this after the last.
    pub least_gap: Duration,
    /// And no later than this.
    pub interval: Duration,
    /// But only for as long as it has sent this many bytes for each probe.
    pub price: u64,
}

impl Probing {
    /// At a steady pace, whatever is sent.
    pub fn every(interval: Duration) -> Self {
        Self { spacing: u64::MAX, least_gap: interval, interval, price: 0 }
    }
}

/// The signal that a controller is using.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
#[non_exhaustive]
pub enum Regime {
    /// Loss and RTTs alone: there are no readings, or they do not show the bottleneck.
    #[default]
    Blind,
    /// The routers' readings.
    Guided,
    /// Loss, since the readings show flows that keep the queue full.
    Competing,
}

impl Regime {
    /// One word for it, such as `guided`.
    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// What a controller is made from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Start {
    /// The window to begin with, in bytes.
    pub initial_window: u64,
    /// The first stream's MTU.
    pub mtu: u32,
    /// Whether only its rate will count, as a ceiling over streams that have
    /// [windows of their own](crate::StreamInfo::has_own_window). Their RTTs and losses are then of many
    /// different paths.
    pub is_ceiling: bool,
}

impl Start {
    /// For whoever runs a controller without a manager, as a simulated NIC does.
    pub fn new(initial_window: u64, mtu: u32) -> Self {
        Self { initial_window, mtu, is_ceiling: false }
    }
}

/// What the manager knows of a macroflow's path.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Path {
    /// The largest MTU of its streams.
    pub mtu: u32,
    /// The bytes sent and not yet reported.
    pub outstanding: u64,
    /// Whether a stream waits for a grant, or holds one.
    pub has_requests: bool,
    pub(crate) rtt: Rtt,
}

impl Path {
    /// A path with nothing outstanding and no sample of its RTT.
    pub fn new(mtu: u32) -> Self {
        Self { mtu, outstanding: 0, has_requests: false, rtt: Rtt::default() }
    }

    /// Smooths a sample of the RTT in, as the manager does.
    #[inline]
    pub fn add_rtt(&mut self, sample: Duration) {
        self.rtt.add(sample.min(Feedback::MAX_RTT).as_nanos() as u64);
    }

    /// The smoothed RTT, once there has been a sample.
    pub fn srtt(&self) -> Option<Duration> {
        (self.rtt.smoothed > 0).then(|| Duration::from_nanos(self.rtt.smoothed))
    }

    /// Its smoothed deviation.
    pub fn rttdev(&self) -> Duration {
        Duration::from_nanos(self.rtt.deviation)
    }

    /// The bits per second of `window` bytes each RTT.
    #[inline]
    pub fn rate_of(&self, window: u64) -> Option<u64> {
        (self.rtt.smoothed > 0)
            .then(|| (window as i64 as f64 * 8e9 / self.rtt.smoothed as i64 as f64) as i64 as u64)
    }
}

/// What a macroflow may send.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Allowance {
    /// The most bytes outstanding or granted. The manager raises it to one MTU.
    pub window: u64,
    /// The bits per second that streams are told they share, once known.
    pub rate: Option<u64>,
    /// The bits per second at which grants are spaced; `None` for no pacing.
    pub pacing_rate: Option<u64>,
    /// What these come from.
    pub regime: Regime,
}

impl Allowance {
    /// A window whose grants are paced at `rate`.
    pub fn new(window: u64, rate: Option<u64>) -> Self {
        Self { window, rate, pacing_rate: rate, regime: Regime::Blind }
    }

    pub(crate) fn part(self, share: f32) -> Self {
        let part = |whole: u64| (whole as f64 * f64::from(share)) as u64;
        let rate = self.rate.map(part);
        let pacing_rate = self.pacing_rate.map(part);
        Self { window: part(self.window), rate, pacing_rate, ..self }
    }
}

/// One stream's report, checked and set against those of its siblings.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Update {
    /// The bytes received plus those lost: the RFC's `nsent`.
    pub sent: u32,
    /// The bytes received.
    pub received: u32,
    /// The sample of the RTT, if any.
    pub rtt: Option<Duration>,
    /// The loss mode as the stream gave it.
    pub mode: crate::LossMode,
    /// Congestion that the controller has not been told of yet.
    pub congestion: Option<Congestion>,
    /// Whether these bytes say that the window could be larger: they were sent after the last cut,
    /// met no congestion, and at least half the window was in use.
    pub may_grow: bool,
}

impl Update {
    /// Feedback as it stands, which neither cuts the window nor lets it grow.
    #[inline]
    pub fn new(feedback: &Feedback) -> Self {
        Self {
            sent: feedback.received.saturating_add(feedback.lost),
            received: feedback.received,
            rtt: feedback.rtt,
            mode: feedback.mode,
            congestion: None,
            may_grow: false,
        }
    }
}

/// A new congestion event.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Congestion {
    /// Data was lost or marked.
    Signalled,
    /// No stream has had feedback for a whole timeout.
    Timeout,
}

/// What a transport can tell of one acknowledgment beyond the RFC's counts.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Acknowledgment {
    /// The bytes that it acknowledges.
    pub bytes: u32,
    /// Those of them that were marked by ECN.
    pub marked: u32,
    /// When the newest of them was sent.
    pub sent_at: Time,
}
