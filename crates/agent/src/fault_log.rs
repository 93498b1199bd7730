//! The log of what goes wrong with packets.

use std::time::Duration;

use falcon_proto::source::Rejection;
use falcon_proto::{Counters, Reason, Time};
use tracing::warn;

/// Logs the counters after a fault, rate-limited so that no sender can flood the log.
#[derive(Debug)]
pub(crate) struct FaultLog<R: 'static> {
    subject: &'static str,
    harmless: &'static [R],
    faults_logged: u64,
    quiet_until: Time,
}

impl FaultLog<Rejection> {
    pub(crate) fn of_replies() -> Self {
        Self::new("rejected replies", &[Rejection::NotForUs, Rejection::NotAwaited])
    }
}

impl<R: Reason> FaultLog<R> {
    pub(crate) fn new(subject: &'static str, harmless: &'static [R]) -> Self {
        Self { subject, harmless, faults_logged: 0, quiet_until: Time::ZERO }
    }

    pub(crate) fn update(&mut self, now: Time, counters: &Counters<R>) {
        let harmful = counters.iter().filter(|(reason, _)| !self.harmless.contains(reason));
        let faults = harmful.map(|(_, count)| count).sum();
        if faults != self.faults_logged && now >= self.quiet_until {
            warn!("{}: {counters}", self.subject);
            self.faults_logged = faults;
            self.quiet_until = now + QUIET;
        }
    }
}

const QUIET: Duration = Duration::from_secs(10);
