//! Which manager a stream has, what its controller goes by, and why.

use std::fmt;
use std::time::Duration;

use falcon_cm::controller::Regime;
use falcon_cm::{Error, StreamId, Time};
use serde::{Deserialize, Serialize};

/// What steers a stream at this moment. It displays as one sentence.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct State {
    /// Where its manager runs.
    pub manager: ManagerKind,
    /// The controller that runs. Under the fallback it is `aimd`, whatever was asked for.
    pub controller: String,
    /// What that goes by.
    pub mode: Regime,
    /// Why.
    pub reason: Reason,
    /// The reason in words, with the remedy if there is one.
    pub explanation: String,
}

/// Where a stream's manager runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ManagerKind {
    /// In this process.
    Embedded = 0,
    /// In the host's `falcon manager`.
    Daemon = 1,
    /// In this process, with a cautious controller, until the daemon is back.
    Fallback = 2,
}

/// Why a stream is in its mode. The numbers are those of the daemon's protocol and of `cm.h`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Reason {
    /// Readings guide it.
    Readings = 0,
    /// Other traffic keeps the queue full, so it competes.
    Rivals = 1,
    /// Its controller uses no readings.
    Controller = 2,
    /// There is no daemon to send probes.
    NoDaemon = 3,
    /// The daemon cannot send probes.
    NoProber = 4,
    /// The daemon does not probe this peer.
    NotProbed = 5,
    /// It has not sent enough to earn a probe.
    TooLittleSent = 6,
    /// No probe has been answered lately.
    NoReply = 7,
    /// The readings do not show its bottleneck.
    Unexplained = 8,
}

impl ManagerKind {
    /// One word for it, such as `daemon`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Embedded => "embedded",
            Self::Daemon => "daemon",
            Self::Fallback => "fallback",
        }
    }
}

impl Reason {
    /// A stable name for it, such as `no_reply`.
    pub fn name(self) -> &'static str {
        self.words().0
    }

    /// With the name of the stream's controller.
    pub(crate) fn of(
        core: &falcon_cm::Manager,
        now: Time,
        stream: StreamId,
        has_prober: bool,
    ) -> Result<(Self, String), Error> {
        let guidance = core.guidance(stream)?;
        let is_answered = (core.query_path(now, stream)?)
            .is_some_and(|(report, age)| age < STALE_REPLY.max(4 * report.rtt));
        let reason = match guidance.regime {
            Regime::Guided => Self::Readings,
            Regime::Competing => Self::Rivals,
            _ if !guidance.wants_probes => Self::Controller,
            _ if is_answered => Self::Unexplained,
            _ if !has_prober => Self::NoProber,
            _ if !guidance.gets_probes => Self::NotProbed,
            _ if !guidance.has_been_probed => Self::TooLittleSent,
            _ => Self::NoReply,
        };
        Ok((reason, guidance.controller.to_owned()))
    }

    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Readings => ("readings", "the routers' readings set its rate"),
            Self::Rivals => ("rivals", "loss-based traffic keeps the bottleneck's queue full"),
            Self::Controller => ("controller", "its controller uses no readings; ask for `falcon`"),
            Self::NoDaemon => ("no_daemon", "only `falcon manager` sends probes"),
            Self::NoProber => ("no_prober", "the daemon cannot send probes; its log says why"),
            Self::NotProbed => (
                "not_probed",
                "the daemon does not probe this peer, which is local or outside its --probe",
            ),
            Self::TooLittleSent => ("too_little_sent", "it has not sent enough for a probe yet"),
            Self::NoReply => (
                "no_reply",
                "no probe has been answered lately; if it is sending, try `falcon trace` to the peer",
            ),
            Self::Unexplained => ("unexplained", "the readings do not show its bottleneck"),
        }
    }
}

impl State {
    /// `absence` is why the daemon is not in use, if it has been looked for.
    pub(crate) fn new(
        manager: ManagerKind,
        controller: String,
        reason: Reason,
        absence: Option<&str>,
    ) -> Self {
        let (controller, reason) = match (manager, reason) {
            (ManagerKind::Fallback, _) => ("aimd".to_owned(), Reason::NoDaemon),
            (ManagerKind::Embedded, Reason::NoProber) => (controller, Reason::NoDaemon),
            _ => (controller, reason),
        };
        let mode = match reason {
            Reason::Readings => Regime::Guided,
            Reason::Rivals => Regime::Competing,
            _ => Regime::Blind,
        };
        let explanation = match absence.filter(|_| reason == Reason::NoDaemon) {
            Some(absence) => format!("{}, and {absence}", reason.words().1),
            None => reason.words().1.to_owned(),
        };
        Self { manager, controller, mode, reason, explanation }
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { manager, controller, mode, explanation, .. } = self;
        write!(
            f,
            "{controller} under the {} manager is {}: {explanation}",
            manager.name(),
            mode.name()
        )
    }
}

/// Probes of a silent peer slow down to one in this time.
const STALE_REPLY: Duration = Duration::from_secs(2);
