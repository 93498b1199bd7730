//! The metrics of the manager's probes.

use std::io;

use falcon_metrics::{Labels, Page};
use falcon_proto::Counters;
use falcon_proto::probing::Withheld;
use falcon_proto::source::Rejection;
use strum::VariantNames;

/// The outcome of a probe that a controller has asked for.
#[derive(Debug, Clone, Copy, strum::VariantNames)]
#[strum(serialize_all = "snake_case")]
pub(super) enum Outcome {
    Sent,
    NotSent,
    OverBudget,
    /// Its responder is at its limit.
    #[strum(serialize = "restrained")]
    BackingOff,
    /// Its peer is outside the domain. The stream then asks for no more.
    LeftOut,
}

#[derive(Debug, Default)]
pub(super) struct ProbeStats {
    outcomes: [u64; Outcome::VARIANTS.len()],
    pub(super) checks: u64,
    pub(super) replies: u64,
    pub(super) overruns: u64,
}

impl Outcome {
    pub(super) fn of(sent: &io::Result<()>) -> Self {
        if sent.is_ok() { Self::Sent } else { Self::NotSent }
    }
}

impl From<Withheld> for Outcome {
    fn from(reason: Withheld) -> Self {
        match reason {
            Withheld::BackingOff => Self::BackingOff,
            Withheld::OverBudget => Self::OverBudget,
        }
    }
}

impl ProbeStats {
    pub(super) fn count(&mut self, outcome: Outcome) {
        self.outcomes[outcome as usize] += 1;
    }

    pub(super) fn export(&self, rejected: &Counters<Rejection>, probed: usize, page: &mut Page) {
        page.counter("falcon_manager_probes_total", "Probes that controllers asked for.")
            .reasons(&Labels::default(), Outcome::VARIANTS.iter().copied().zip(self.outcomes));
        page.counter("falcon_manager_check_probes_total", "Check probes that it has sent.")
            .only(self.checks);
        page.counter("falcon_manager_answers_total", "Replies that were accepted.")
            .only(self.replies);
        page.counter("falcon_manager_rejected_answers_total", "Replies that were not.")
            .reasons(&Labels::default(), rejected);
        page.counter("falcon_manager_overruns_total", "Replies that came faster than it read.")
            .only(self.overruns);
        page.gauge("falcon_manager_probed_streams", "The streams that it probes.").only(probed);
    }
}
