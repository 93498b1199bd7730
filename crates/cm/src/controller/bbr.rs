use std::time::Duration;

use falcon_proto::{Rate, Time};

use super::{Allowance, Congestion, Controller, Path, Start, Update};

/// BBR, version 1 (draft-cardwell-iccrg-bbr-congestion-control-00). The manager keeps no record of single
/// packets, so a sample of the delivery rate is what one round delivers.
#[derive(Debug, Clone)]
pub struct Bbr {
    state: State,
    /// The delivery rates of the latest rounds, newest first.
    rates: [Rate; RATE_ROUNDS],
    /// With the time at which it was measured.
    min_rtt: Option<(Duration, Time)>,
    round: Round,
    window: u64,
    initial_window: u64,
}

#[derive(Debug, Clone, Copy)]
enum State {
    /// The last rate that was a quarter above the one before, and the rounds since.
    Startup {
        rate: Rate,
        rounds: u8,
    },
    Drain,
    ProbeBandwidth {
        phase: usize,
        since: Time,
    },
    /// The end is known once the flight has shrunk.
    ProbeRtt {
        until: Option<Time>,
    },
}

/// It ends when all that was in flight at its start has been reported.
#[derive(Debug, Clone, Copy, Default)]
struct Round {
    start: Option<Time>,
    remaining: u64,
    delivered: u64,
    was_app_limited: bool,
}

impl Bbr {
    /// A controller in its start-up.
    pub fn new(start: Start) -> Self {
        Self {
            state: State::Startup { rate: Rate::ZERO, rounds: 0 },
            rates: Default::default(),
            min_rtt: None,
            round: Round::default(),
            window: start.initial_window,
            initial_window: start.initial_window,
        }
    }

    fn bandwidth(&self) -> Rate {
        self.rates.into_iter().max().unwrap_or_default()
    }

    fn bdp(&self, gain: f64) -> u64 {
        self.min_rtt.map_or(0, |(rtt, _)| self.bandwidth().mul_f64(gain).bytes_in(rtt))
    }

    /// §4.1.1 and §4.3.2.2.
    fn end_round(&mut self, now: Time, path: &Path) {
        let Round { start, delivered, was_app_limited, .. } = self.round;
        let sample = start.and_then(|start| Rate::of(delivered, now - start));
        let was_app_limited = was_app_limited || matches!(self.state, State::ProbeRtt { .. });
        if let Some(rate) = sample.filter(|&rate| !was_app_limited || rate > self.bandwidth()) {
            self.rates.rotate_right(1);
            self.rates[0] = rate;
        }
        let bandwidth = self.bandwidth();
        if let State::Startup { rate, rounds } = self.state
            && !was_app_limited
        {
            self.state = match rounds {
                _ if bandwidth >= rate.mul_f64(1.25) => {
                    State::Startup { rate: bandwidth, rounds: 0 }
                }
                2.. => State::Drain,
                _ => State::Startup { rate, rounds: rounds + 1 },
            };
        }
        let remaining = path.outstanding;
        self.round = Round { start: Some(now), remaining, delivered: 0, was_app_limited: true };
    }

    /// §4.3.3 to §4.3.5.
    fn next_state(&self, now: Time, has_loss: bool, path: &Path) -> State {
        let rtt = self.min_rtt.map_or(Duration::ZERO, |(rtt, _)| rtt);
        // Flows that start together must not probe together.
        let cruising = State::ProbeBandwidth { phase: 2 + now.as_nanos() as usize % 6, since: now };
        match self.state {
            State::Drain if path.outstanding <= self.bdp(1.0) => cruising,
            State::ProbeBandwidth { phase, since } => {
                let is_whole = now - since > rtt;
                let is_over = match phase {
                    0 => {
                        is_whole
                            && (has_loss
                                || path.outstanding >= self.bdp(CYCLE[0])
                                || now - since > 4 * rtt)
                    }
                    1 => is_whole || path.outstanding <= self.bdp(1.0),
                    _ => is_whole,
                };
                let next = State::ProbeBandwidth { phase: (phase + 1) % CYCLE.len(), since: now };
                if is_over { next } else { self.state }
            }
            State::ProbeRtt { until: None } if path.outstanding <= min_window(path) => {
                State::ProbeRtt { until: Some(now + PROBE_RTT.max(rtt)) }
            }
            State::ProbeRtt { until: Some(until) } if now >= until => cruising,
            state => state,
        }
    }
}

impl Controller for Bbr {
    fn query(&self, path: &Path) -> Allowance {
        let of_window = Rate::from_bps(path.rate_of(self.initial_window).unwrap_or(0));
        let (rate, gain, window) = match self.state {
            State::Startup { .. } => (self.bandwidth().max(of_window), HIGH_GAIN, self.window),
            State::Drain => (self.bandwidth(), 1.0 / HIGH_GAIN, self.window),
            State::ProbeBandwidth { phase, .. } => (self.bandwidth(), CYCLE[phase], self.window),
            State::ProbeRtt { .. } => (self.bandwidth(), 1.0, min_window(path)),
        };
        let known = |rate: Rate| Some(rate.bps()).filter(|&bps| bps > 0);
        Allowance { pacing_rate: known(rate.mul_f64(gain)), ..Allowance::new(window, known(rate)) }
    }

    fn update(&mut self, now: Time, update: &Update, path: &Path) {
        if let Some(rtt) = update.rtt {
            let is_expired = self.min_rtt.is_some_and(|(_, at)| now - at > RTT_WINDOW);
            if is_expired || self.min_rtt.is_none_or(|(least, _)| rtt <= least) {
                self.min_rtt = Some((rtt, now));
            }
            if is_expired {
                self.state = State::ProbeRtt { until: None };
            }
        }
        let in_use = path.outstanding + u64::from(update.sent);
        self.round.was_app_limited &= 2 * in_use < self.bdp(1.0).min(self.window);
        self.round.delivered += u64::from(update.received);
        self.round.remaining = self.round.remaining.saturating_sub(update.sent.into());
        if self.round.remaining == 0 {
            self.end_round(now, path);
        }
        self.state = self.next_state(now, update.received < update.sent, path);

        // §4.2.3.
        let is_starting = matches!(self.state, State::Startup { .. });
        let target = self.bdp(if is_starting { HIGH_GAIN } else { 2.0 }) + 3 * u64::from(path.mtu);
        let grown = self.window + u64::from(update.received);
        self.window = match update.congestion {
            Some(Congestion::Timeout) => 0,
            _ if is_starting && self.window >= target.max(2 * self.initial_window) => self.window,
            _ if is_starting => grown,
            _ => grown.min(target),
        }
        .max(min_window(path));
    }

    /// The rate and the RTT age by rounds and by time.
    fn on_idle(&mut self, _: u32, _: &Path) {
        self.round = Round::default();
    }
}

fn min_window(path: &Path) -> u64 {
    4 * u64::from(path.mtu)
}

/// 2/ln 2, which doubles the rate each round.
const HIGH_GAIN: f64 = 2.885;
const CYCLE: [f64; 8] = [1.25, 0.75, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0];
const RATE_ROUNDS: usize = 10;
const RTT_WINDOW: Duration = Duration::from_secs(10);
const PROBE_RTT: Duration = Duration::from_millis(200);
