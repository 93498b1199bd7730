//! PLB (Qureshi et al., SIGCOMM 2022): a flow takes a random new label after congested rounds in a row.

use crate::scenario::PlbSettings;

/// Times are in nanoseconds.
#[derive(Default)]
pub(super) struct Plb {
    pub(super) last_send: u64,
    settings: PlbSettings,
    base_rtt: u64,
    /// The round ends with the first acknowledgment of data that was sent from then on.
    round_start: u64,
    acks: u32,
    congested_acks: u32,
    congested_rounds: u32,
    /// After a timeout, a new label might lead back to the link that has failed.
    pub(super) is_suspended: bool,
}

impl Plb {
    pub(super) fn new(settings: PlbSettings, base_rtt: u64) -> Self {
        Self { settings, base_rtt, ..Self::default() }
    }

    /// If the flow is to take a new label, gives when it may send again.
    pub(super) fn on_ack(
        &mut self,
        now: u64,
        sent_at: u64,
        marked: bool,
        idle: bool,
    ) -> Option<u64> {
        let Self { settings, base_rtt, .. } = *self;
        let rtt = now - sent_at;
        let is_late = rtt as f64 > base_rtt as f64 * (1.0 + settings.delay);
        self.acks += 1;
        self.congested_acks += u32::from(marked || is_late);
        if sent_at >= self.round_start {
            let is_congested =
                f64::from(self.congested_acks) >= settings.share * f64::from(self.acks);
            self.congested_rounds = if is_congested { self.congested_rounds + 1 } else { 0 };
            self.start_round(now);
        }
        let needed = if idle { settings.idle_rounds } else { settings.rounds };
        if self.is_suspended || self.congested_rounds < needed.min(settings.rounds) {
            return None;
        }
        self.start_round(now);
        self.congested_rounds = 0;
        let pause = if settings.pauses && !idle { 2 * rtt.saturating_sub(base_rtt) } else { 0 };
        Some(self.last_send + pause.min(rtt))
    }

    fn start_round(&mut self, now: u64) {
        self.round_start = now;
        self.acks = 0;
        self.congested_acks = 0;
    }
}
