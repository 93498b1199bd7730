//! The `falcon` controller: the share that the routers give, with a loss-based controller behind it.

mod distrust;
mod gains;
mod guidance;
mod law;
mod loss;
mod mode;
mod partial;
mod probing;
mod usage;

use std::time::Duration;

use falcon_proto::{PathReport, Rate, Time};
use falcon_wire::Fields;
use falcon_wire::header::Declaration;

use self::distrust::Distrust;
pub use self::gains::Gains;
use self::guidance::{Guidance, QUEUED_RTT};
use self::law::{Link, Sender};
use self::loss::{Backoff, Circumstances, LossTest};
use self::mode::{Evidence, Mode};
use self::partial::LeastRtt;
use self::probing::{ProbeState, reply_len};
use self::usage::Usage;
use super::{Allowance, Bbr, Congestion, Controller, Cubic, Path, Probing, Regime, Start, Update};
use crate::loss::{LONG_QUEUE, LOSS_MEMORY, LastLongQueue};

/// Keeps the queues that routers report short and their links full. It is its [`Fallback`] where they
/// say nothing, and CUBIC where loss-based flows fill them.
#[derive(Debug, Clone)]
pub struct Falcon {
    gains: Gains,
    initial_window: u64,
    mtu: u32,
    /// As [`Start::is_ceiling`].
    is_ceiling: bool,
    latest_rtt: Duration,
    least_rtt: LeastRtt,
    last_delivery: Time,
    /// While readings guide, it is a ceiling that only a [`Backoff`] lowers.
    cubic: Cubic,
    /// The fallback, unless that is CUBIC.
    bbr: Option<Box<Bbr>>,
    /// `None` while there are no readings to go by.
    guidance: Option<Guidance>,
    /// With the time at which it last held.
    backoff: Option<(Backoff, Time)>,
    loss_test: LossTest,
    long_queue: LastLongQueue,
    distrust: Distrust,
    usage: Usage,
    probes: ProbeState,
    /// An RTT and a probe interval. Twice that without data is idleness, and without a reply a failure.
    pause: Duration,
    /// Since the last report.
    idle_periods: u32,
}

/// What `falcon` is on a path without readings.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fallback {
    /// [`Cubic`].
    #[default]
    Cubic,
    /// [`Bbr`].
    Bbr,
}

impl Falcon {
    /// What probes must ask for.
    pub const FIELDS: Fields = Fields(
        Fields::FORWARD_QUEUE.0 & !Fields::QUEUE_SENT.0
            | Fields::DROPS.0
            | Fields::QUEUE_ID.0
            | Fields::SHARING.0,
    );

    /// A controller that has had no reading.
    pub fn new(start: Start) -> Self {
        Self::with_gains(start, Gains::default())
    }

    /// The same with other gains, for study.
    pub fn with_gains(start: Start, gains: Gains) -> Self {
        Self {
            gains,
            initial_window: start.initial_window,
            mtu: start.mtu,
            is_ceiling: start.is_ceiling,
            latest_rtt: Duration::ZERO,
            least_rtt: LeastRtt::default(),
            last_delivery: Time::ZERO,
            cubic: Cubic::new(start),
            bbr: None,
            guidance: None,
            backoff: None,
            loss_test: LossTest::default(),
            long_queue: LastLongQueue::default(),
            distrust: Distrust::default(),
            usage: Usage::default(),
            probes: ProbeState::default(),
            pause: Duration::MAX,
            idle_periods: 0,
        }
    }

    /// A controller that has had no reading, and is `fallback` wherever it gets none.
    pub fn with_fallback(start: Start, fallback: Fallback) -> Self {
        let bbr = (fallback == Fallback::Bbr).then(|| Box::new(Bbr::new(start)));
        Self { bbr, ..Self::new(start) }
    }

    fn blind(&self, path: &Path) -> Allowance {
        self.bbr.as_ref().map_or_else(|| self.cubic.query(path), |bbr| bbr.query(path))
    }

    /// Without guidance it is what the streams take by themselves.
    fn ceiling(&self, path: &Path) -> Allowance {
        let taken = self
            .usage
            .rate
            .max(Rate::of(self.initial_window, self.full_rtt(path)).unwrap_or_default());
        let (regime, rate) = match &self.guidance {
            None => (Regime::Blind, taken),
            Some(guidance) if guidance.mode.is_competing() => (Regime::Competing, taken),
            Some(guidance) => (Regime::Guided, guidance.rate),
        };
        Allowance {
            regime,
            ..Allowance::new(NO_WINDOW, Some(rate.mul_f64(1.0 / framing(path)).bps()))
        }
    }

    fn guided(&self, guidance: &Guidance, path: &Path) -> Allowance {
        let rtt = guidance.empty_rtt.as_secs_f64();
        let per_rtt = |rate: Rate| rate.bytes_per_sec() as f64 * rtt;
        let rate = guidance.rate.mul_f64(1.0 / framing(path)).min(self.loss_test.limit());
        let is_hidden = self.backoff.map_or(!guidance.is_whole_path, |it| it.0 == Backoff::Hidden);
        if is_hidden
            && let blind = self.blind(path)
            && (blind.window as f64) < per_rtt(rate)
        {
            let capped = |known: Option<u64>| Some(known.unwrap_or(u64::MAX).min(rate.bps()));
            return Allowance {
                rate: capped(blind.rate),
                pacing_rate: capped(blind.pacing_rate),
                ..blind
            };
        }
        let ceiling = match self.backoff {
            _ if is_hidden => self.blind(path).window as f64,
            Some(_) => self.cubic.window(),
            None => TRUST * self.cubic.window(),
        };
        let peak = guidance.peaks[0].max(guidance.peaks[1]);
        let window = self.gains.window * per_rtt(peak) + SPARE_PACKETS * f64::from(path.mtu);
        let rate = rate.bps().min((self.gains.window * 8.0 * ceiling / rtt) as u64);
        Allowance {
            regime: Regime::Guided,
            ..Allowance::new(window.min(ceiling) as u64, Some(rate))
        }
    }

    fn full_rtt(&self, path: &Path) -> Duration {
        let read = self.guidance.as_ref().map(|it| it.baseline_rtt + it.queuing);
        read.max(path.srtt()).unwrap_or(UNKNOWN_RTT).max(Duration::from_nanos(1))
    }

    /// What the macroflow may send, in whole frames.
    fn allowed(&self, path: &Path) -> Rate {
        let allowance = self.query(path);
        let of_window = Rate::of(allowance.window, self.full_rtt(path)).unwrap_or_default();
        allowance.rate.map_or(of_window, Rate::from_bps).mul_f64(framing(path))
    }

    fn spacing(&self) -> u64 {
        let reply_len = self.guidance.as_ref().map_or(reply_len(3), |it| it.reply_len);
        (self.gains.spacing * reply_len as f64) as u64
    }

    fn probe_interval(&self, path: &Path) -> Duration {
        match &self.guidance {
            Some(guidance) => self.probes.interval(guidance, self.allowed(path), self.spacing()),
            None => self.probes.blind_interval(self.full_rtt(path)),
        }
    }

    /// Hands over to the fallback once readings have stopped.
    fn check_freshness(&mut self, now: Time, path: &Path) {
        let silence = self.probes.unanswered_since.map_or(Duration::ZERO, |since| now - since);
        if self.guidance.is_some() && silence > self.pause.saturating_mul(2) {
            self.probes.on_silence();
            self.fall_back(path);
        }
    }

    /// CUBIC goes on from the present rate.
    fn fall_back(&mut self, path: &Path) {
        let allowance = self.query(path);
        let in_rtt = Rate::from_bps(allowance.rate.unwrap_or(0)).bytes_in(self.full_rtt(path));
        if self.guidance.take().is_some() && allowance.regime == Regime::Guided {
            self.cubic.resume(in_rtt.min(allowance.window) as f64, path);
        }
        self.backoff = None;
    }

    /// Gives the congestion that is to cut CUBIC's window.
    fn judge_loss(&mut self, now: Time, update: &Update, path: &Path) -> Option<Congestion> {
        let rtt = self.full_rtt(path);
        let guidance = self.guidance.as_ref()?;
        // A loss takes up to two RTTs to be reported, or else a timeout.
        let memory = self.pause.saturating_mul(2).max(if guidance.has_dropping_hop {
            LOSS_MEMORY
        } else {
            Duration::ZERO
        });
        let seen = Circumstances {
            now,
            path,
            rtt,
            allowed: Rate::from_bps(self.guided(guidance, path).rate.unwrap_or(u64::MAX)),
            is_bursty: self.usage.has_had_slack(now, LOSS_MEMORY),
            has_long_queue: self.long_queue.is_within(now, memory),
            has_dropping_hop: guidance.has_dropping_hop,
            is_whole_path: guidance.is_whole_path,
        };
        let in_use = (path.outstanding + u64::from(update.sent)) as f64;
        let found = match self.backoff {
            Some((Backoff::Policer(rate), _)) => {
                let may_be_random = self.loss_test.may_be_random(update, &seen);
                let is_lossy = update.congestion.is_some();
                // Loss at half the rate that used to pass does not depend on the rate.
                if is_lossy
                    && may_be_random
                    && 2.0 * self.cubic.window() <= rate.bytes_in(rtt) as f64
                {
                    self.backoff = None;
                    self.cubic.restart_slow_start();
                }
                self.backoff.filter(|_| is_lossy).map(|it| it.0)
            }
            _ => self.loss_test.judge(update, &seen),
        };
        let Some(backoff) = found else {
            // One stream's lost tail is no outage while the others' data arrives.
            let is_outage = now - self.last_delivery > 2 * rtt;
            return update.congestion.filter(|&it| it == Congestion::Timeout && is_outage);
        };
        if self.backoff.replace((backoff, now)).is_some() {
            return update.congestion;
        }
        let passed =
            if let Backoff::Policer(rate) = backoff { rate.bytes_in(rtt) as f64 } else { in_use };
        self.cubic.resume(passed, path);
        update.congestion.or(Some(Congestion::Signalled))
    }

    /// While a reading is overdue, as when the host has run out of probes, the RTT stands in for it.
    fn follow_delay(&mut self, now: Time, path: &Path) {
        let rtt = self.latest_rtt;
        if self.guidance.as_ref().is_none_or(|it| now - it.adjusted < rtt) {
            return;
        }
        let due = rtt + 2 * self.probe_interval(path);
        if let Some(guidance) = self.guidance.as_mut().filter(|it| now - it.bottleneck.seen > due) {
            guidance.follow_delay(now, rtt);
        }
    }

    fn review_backoff(&mut self, now: Time) {
        let Some((guidance, (backoff, held))) = self.guidance.as_ref().zip(self.backoff.as_mut())
        else {
            return;
        };
        let holds = match backoff {
            Backoff::ShortQueue => guidance.has_dropping_hop,
            Backoff::Bursts => {
                guidance.has_dropping_hop && self.usage.has_had_slack(now, LOSS_MEMORY)
            }
            _ => self.cubic.window() < guidance.rate.bytes_in(guidance.baseline_rtt) as f64,
        };
        if holds {
            *held = now;
        }
        // No policer lets twice its rate pass for long.
        let is_disproved = matches!(backoff, Backoff::Policer(rate)
            if self.loss_test.passing(now) > rate.mul_f64(2.0) && self.cubic.window() > 2.0 * rate.bytes_in(guidance.empty_rtt) as f64);
        if is_disproved || now - *held > BACKOFF_MEMORY {
            self.backoff = None;
            self.cubic.restart_slow_start();
        }
    }

    fn change_mode(&mut self, now: Time, before: &Link, path: &Path) {
        let rtt = self.full_rtt(path);
        let Some(guidance) = &mut self.guidance else { return };
        let link = &guidance.bottleneck;
        let own_queue = link.allowed.bytes_in(link.delay) as f64;
        let clock = |link: &Link| link.reading.timestamp_ns.unwrap_or(link.seen.as_nanos() as u32);
        let left = link.undeclared().map(|undeclared| 1.0 - undeclared);
        let is_overfull = guidance.deepest > LONG_QUEUE || guidance.has_dropping_hop;
        let evidence = Evidence {
            now,
            elapsed: now - before.seen,
            rtt,
            left,
            is_overfull,
            is_squeezed: is_overfull
                && match left {
                    Some(left) => left < 2.0 * self.gains.floor,
                    None => link.delay > STANDING_DELAY && own_queue < 2.0 * self.gains.queue,
                },
            is_starved: is_overfull && link.is_at_floor(&self.gains),
            has_wrapped: link.id == before.id && clock(link) < clock(before),
        };
        let next = guidance.mode.next(&evidence);
        let equal_part = link.capacity.map(|all| all.mul_f64(1.0 / (link.senders() + 1.0)));
        match std::mem::replace(&mut guidance.mode, next) {
            Mode::Competing { .. } => self.backoff = None,
            // CUBIC's window says nothing of a queue that it has never filled.
            Mode::Yielding { .. } if next.is_competing() => {
                equal_part
                    .into_iter()
                    .for_each(|it| self.cubic.resume(it.bytes_in(rtt) as f64, path));
            }
            _ => {}
        }
    }
}

impl Controller for Falcon {
    fn query(&self, path: &Path) -> Allowance {
        match &self.guidance {
            _ if self.is_ceiling => self.ceiling(path),
            None => self.blind(path),
            Some(guidance) if guidance.mode.is_competing() => {
                Allowance { regime: Regime::Competing, ..self.cubic.query(path) }
            }
            Some(guidance) => self.guided(guidance, path),
        }
    }

    fn notify(&mut self, now: Time, bytes: u32) {
        let frames = u64::from(bytes) + HEADERS * u64::from(bytes.div_ceil(self.mtu.max(1)));
        self.probes.now = now;
        self.probes.sent += frames;
        // A pacer's gap is no idleness.
        let is_silence = |gap: Duration| {
            let rate = self.guidance.as_ref().map_or(Rate::MAX, |it| it.rate);
            gap / 2 >= self.pause && rate.bytes_in(gap / 2) > self.mtu.into()
        };
        if self.usage.on_send(now, frames, is_silence) {
            self.probes.disturb();
            self.probes.unanswered_since = None;
            // The queues have moved on, and no start is colder than a new macroflow's.
            if let Some(guidance) = &mut self.guidance {
                let cold = Rate::of(self.initial_window, guidance.baseline_rtt).unwrap_or_default();
                guidance.rate = guidance.rate.max(cold).min(guidance.bottleneck.max_rate(false));
                guidance.peaks = [guidance.rate; 2];
            }
        }
        if !self.probes.declares() {
            self.probes.unanswered_since.get_or_insert(now);
        }
    }

    fn update(&mut self, now: Time, update: &Update, path: &Path) {
        self.probes.now = now;
        self.mtu = path.mtu;
        self.latest_rtt = update.rtt.unwrap_or(self.latest_rtt);
        if update.received > 0 {
            self.last_delivery = now;
        }
        self.usage.on_feedback(now, path.has_requests);
        self.check_freshness(now, path);
        if self.is_ceiling {
            return;
        }
        update.rtt.into_iter().for_each(|sample| self.least_rtt.add(sample));
        self.bbr.iter_mut().for_each(|bbr| bbr.update(now, update, path));
        let mut update = *update;
        let is_used = 2 * (path.outstanding + u64::from(update.sent)) >= self.cubic.window() as u64;
        let Some(guidance) = self.guidance.as_ref().filter(|it| !it.mode.is_competing()) else {
            update.may_grow &= is_used;
            // What was lost while yielding was not sent by CUBIC's window.
            if self.guidance.as_ref().is_some_and(|it| it.mode.was_yielding(now, self.latest_rtt)) {
                update.congestion = update.congestion.filter(|&it| it == Congestion::Timeout);
            }
            return self.cubic.update(now, &update, path);
        };
        if update.rtt > Some(guidance.empty_rtt.mul_f64(QUEUED_RTT) + guidance.queuing) {
            self.probes.disturb();
        }
        self.follow_delay(now, path);
        update.congestion = self.judge_loss(now, &update, path);
        update.may_grow = match self.backoff {
            Some((Backoff::Bursts, _)) => is_used && update.may_grow,
            // The window limits by way of the rate, however little of it is in flight at one instant.
            Some(_) if !is_used => self.usage.is_backlogged,
            Some(_) => update.may_grow,
            None => is_used,
        };
        self.cubic.update(now, &update, path);
        if update.congestion.is_some() && self.backoff.is_none() {
            self.cubic.restart_slow_start();
        }
    }

    fn on_idle(&mut self, periods: u32, path: &Path) {
        self.idle_periods = self.idle_periods.saturating_add(periods);
        if self.idle_periods >= MAX_IDLE_PERIODS {
            self.fall_back(path);
        }
        if self.guidance.is_none() || self.backoff.is_some() {
            self.cubic.on_idle(periods, path);
        }
        self.bbr.iter_mut().for_each(|bbr| bbr.on_idle(periods, path));
    }

    fn on_path_report(&mut self, now: Time, report: &PathReport, path: &Path) {
        self.probes.now = now;
        self.probes.on_reply();
        self.idle_periods = 0;
        if self.distrust.update(now, report.check.explains_path) {
            return self.fall_back(path);
        }
        let completed =
            (report.is_partial && !self.is_ceiling).then(|| self.least_rtt.complete(report));
        let Some(report) = completed.as_ref().map_or(Some(report), Option::as_ref) else { return };
        let rtt = report.rtt.max(report.baseline_rtt).max(Duration::from_nanos(1));
        let allowed = self.allowed(path);
        // Slow start has allowed less than it now does: a few packets in each RTT, at least.
        let at_first = Rate::of(self.initial_window / 4, self.full_rtt(path)).unwrap_or_default();
        let expected = if self.guidance.is_some() { allowed } else { at_first };
        let interval = self.guidance.as_ref().map_or(Duration::ZERO, |_| self.probe_interval(path));
        // A crowd of sockets takes longer than a short RTT for one turn each.
        let turn = self.guidance.as_ref().map_or(rtt, |it| it.bottleneck.feedback_delay.max(rtt));
        let has_round_ended = self.usage.advance(now, expected, turn.max(interval / 2), path);
        self.usage.is_backlogged |=
            path.outstanding + u64::from(path.mtu) > self.query(path).window;
        let sender = Sender {
            gains: &self.gains,
            now,
            rate: allowed,
            used: self.usage.rate,
            initial_rate: Rate::of(self.initial_window, rtt).unwrap_or_default(),
            is_backlogged: self.usage.is_backlogged,
            rtt,
            probe_interval: interval,
        };
        let before = self.guidance.clone();
        let Some(mut guidance) = Guidance::of(report, before, &sender) else {
            return self.fall_back(path);
        };
        // The hosts' own delays count, and the queues that readings show do not.
        let queuing =
            self.guidance.as_ref().map_or(Duration::ZERO, |it| it.queuing).max(guidance.queuing);
        let measured = path.srtt().unwrap_or_default().min(self.latest_rtt);
        // It rises slowly, since a pause or a stall that no reading shows is soon over.
        let most = self.guidance.as_ref().map_or(guidance.baseline_rtt, |it| it.empty_rtt) * 9 / 8;
        guidance.empty_rtt = guidance.baseline_rtt.max(measured.saturating_sub(queuing).min(most));
        if has_round_ended {
            guidance.peaks = [guidance.rate, guidance.peaks[0]];
        }
        self.long_queue.on_reading(now, guidance.deepest);
        if !(0.8..1.25)
            .contains(&guidance.rate.ratio(self.guidance.as_ref().map_or(Rate::ZERO, |it| it.rate)))
        {
            self.probes.disturb();
        }
        let is_whole_path = guidance.is_whole_path;
        match self.guidance.replace(guidance) {
            Some(before) => self.change_mode(now, &before.bottleneck, path),
            None if is_whole_path => self.cubic.restart_slow_start(),
            None => {}
        }
        self.review_backoff(now);
        self.pause = self.full_rtt(path) + self.probe_interval(path).max(interval);
    }

    fn probing(&self, path: &Path) -> Option<Probing> {
        // A path that has failed lets no data earn a probe, and must be noticed all the same.
        if let Some(silence) = self.probes.silence().filter(|_| self.guidance.is_none()) {
            let least_gap = self.probe_interval(path);
            let every = Probing::every(least_gap.max(self.pause).max(silence / 4));
            return Some(Probing { least_gap, spacing: self.spacing(), price: 0, ..every });
        }
        // One that other traffic has pressed down to the floor must still learn when that ends.
        // No reading ends a backoff from bursts.
        let is_counted = self.guidance.is_some()
            && self.usage.is_backlogged
            && !matches!(self.backoff, Some((Backoff::Bursts, _)));
        let price =
            (self.spacing() as f64 * if is_counted { self.gains.floor } else { 1.0 }) as u64;
        Some(Probing { price, ..Probing::every(self.probe_interval(path)) })
    }

    fn declare(&mut self, now: Time, path: &Path) -> Option<Declaration> {
        self.probes.now = now;
        self.check_freshness(now, path);
        let guidance = self.guidance.as_ref();
        let limited_at =
            guidance.map(|it| if self.usage.is_backlogged { it.limited_at() } else { 0 });
        let delay = guidance.map(|it| it.bottleneck.feedback_delay + self.probe_interval(path) / 2);
        Some(self.probes.declare(limited_at, self.allowed(path), delay.unwrap_or_default()))
    }

    fn take_over(&mut self, allowance: &Allowance, path: &Path) {
        self.cubic.take_over(allowance, path);
        self.cubic.restart_slow_start();
    }
}

/// Frames over payload.
fn framing(path: &Path) -> f64 {
    1.0 + HEADERS as f64 / f64::from(path.mtu.max(1))
}

/// IPv6 and Ethernet.
const HEADERS: u64 = 54;
/// How far beyond CUBIC's window, which is up to twice what is in use, a path that is seen whole may jump.
const TRUST: f64 = 4.0;
/// For delayed acknowledgments.
const SPARE_PACKETS: f64 = 4.0;
/// Without a node's count, a longer queue that is not the sender's own is taken for a rival's.
const STANDING_DELAY: Duration = Duration::from_millis(20);
/// More than any streams have in flight.
const NO_WINDOW: u64 = 1 << 40;
const UNKNOWN_RTT: Duration = Duration::from_millis(100);
const BACKOFF_MEMORY: Duration = Duration::from_millis(500);
const MAX_IDLE_PERIODS: u32 = 10;
