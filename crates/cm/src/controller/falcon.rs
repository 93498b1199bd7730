//! The `falcon` controller: a rate from the routers' readings, with CUBIC behind it.

mod history;
mod link;
mod rivalry;

use std::time::Duration;

use falcon_proto::{HopReport, PathReport, Time};
use falcon_wire::Fields;

use self::history::History;
pub use self::link::Gains;
use self::link::{Link, Sender};
use self::rivalry::{Rivalry, Stance};
use super::{Allowance, Congestion, Controller, Cubic, Path, Probing, Regime, Start, Update};
use crate::rtt::{MILLISECOND, SECOND};

/// Keeps the queues that routers report short and their links full, and is CUBIC where they say
/// nothing or loss-based flows fill them.
///
/// Within it, times are in nanoseconds and rates in bytes a nanosecond.
#[derive(Debug, Clone)]
pub struct Falcon {
    gains: Gains,
    /// In charge unless readings guide. Then it is a ceiling, which only unexplained congestion lowers.
    cubic: Cubic,
    links: Vec<Link>,
    history: History,
    rivalry: Rivalry,
    /// What the readings allow, while there are any.
    rate: Option<f64>,
    /// The bytes that should be on their way.
    flight: f64,
    initial_window: f64,
    /// From the latest reports.
    baseline: f64,
    queuing: f64,
    answer_len: f64,
    is_partly_seen: bool,
    /// Whether there has been congestion that no reading showed.
    has_hidden_queue: bool,
    last_report: u64,
    last_queue: u64,
    /// The first send that no report has followed, and the last send.
    unheard_since: Option<u64>,
    last_send: u64,
}

impl Falcon {
    /// What probes must ask for. Flow-control readings are used too, where there are any.
    pub const FIELDS: Fields = Fields(Fields::FORWARD_QUEUE.0 & !Fields::QUEUE_SENT.0);

    /// A controller that has had no reading.
    pub fn new(start: Start) -> Self {
        Self::with_gains(start, Gains::default())
    }

    /// The same with other gains, for study.
    pub fn with_gains(start: Start, gains: Gains) -> Self {
        Self {
            gains,
            cubic: Cubic::new(start),
            links: Vec::new(),
            history: History::default(),
            rivalry: Rivalry::default(),
            rate: None,
            flight: 0.0,
            initial_window: start.initial_window as f64,
            baseline: 0.0,
            queuing: 0.0,
            answer_len: answer_len(3, false),
            is_partly_seen: true,
            has_hidden_queue: false,
            last_report: 0,
            last_queue: 0,
            unheard_since: None,
            last_send: 0,
        }
    }

    /// The round trip without the queues that readings show.
    fn empty_rtt(&self, path: &Path) -> f64 {
        self.baseline.max(path.rtt.smoothed as f64 - self.queuing).max(1.0)
    }

    fn full_rtt(&self, path: &Path) -> f64 {
        (self.baseline + self.queuing).max(path.rtt.smoothed as f64).max(1.0)
    }

    fn limiting_link(&self) -> Option<&Link> {
        self.links.iter().min_by(|one, other| one.allowed.total_cmp(&other.allowed))
    }

    /// On a path that is seen whole, only the host's own queue can surprise.
    fn ceiling(&self) -> f64 {
        let is_trusted = !self.is_partly_seen && !self.has_hidden_queue;
        self.cubic.window() * if is_trusted { TRUST } else { 1.0 }
    }

    /// Hands over to CUBIC at the present rate once readings have stopped.
    fn check_freshness(&mut self, now: u64, path: &Path) {
        let patience = (2.0 * self.full_rtt(path)) as u64 + 2 * self.interval(path);
        if let (Some(rate), Some(since)) = (self.rate, self.unheard_since)
            && now.saturating_sub(since) > patience
        {
            if self.rivalry.stance() == Stance::Yielding {
                self.cubic.resume(self.ceiling().min(rate * self.full_rtt(path)), path);
            }
            self.forget_readings();
        }
    }

    fn forget_readings(&mut self) {
        (self.rate, self.rivalry) = (None, Rivalry::default());
        self.links.clear();
    }

    /// The time in which the macroflow sends one probe's worth of data, within bounds.
    fn interval(&self, path: &Path) -> u64 {
        let Some(link) = self.limiting_link() else { return self.empty_rtt(path) as u64 };
        let longest = (self.empty_rtt(path) * if link.is_lossless { 4.0 } else { 1.0 })
            .max(SENDERS_IN_BUDGET * self.budget_gap());
        let rate = link.sending.min(link.allowed);
        ((self.gains.spacing * self.answer_len / rate).min(longest) as u64).max(self.least_gap())
    }

    fn least_gap(&self) -> u64 {
        let of_loop = self.limiting_link().map_or(0.0, |link| link.loop_delay / PROBES_A_LOOP);
        of_loop.max(self.budget_gap()) as u64
    }

    /// The time in which the slowest link carries one probe's worth of data.
    fn budget_gap(&self) -> f64 {
        let capacity = self.links.iter().map(|link| link.capacity).fold(f64::INFINITY, f64::min);
        self.gains.spacing * self.answer_len / capacity
    }

    fn take_readings(&mut self, now: u64, report: &PathReport, path: &Path) {
        let is_elsewhere = |link: &&Link| !report.hops.iter().any(|hop| link.is(hop));
        let paths = 1.0 + self.links.iter().filter(is_elsewhere).count() as f64;
        let sender = Sender {
            paths,
            now,
            history: &self.history,
            gains: &self.gains,
            rtt: report.rtt.max(report.baseline_rtt),
        };
        for hop in &report.hops {
            match self.links.iter().position(|link| link.is(hop)) {
                Some(known) => self.links[known].read(hop, &sender),
                None if self.links.len() < MOST_LINKS => self.links.extend(Link::new(hop, &sender)),
                None => {}
            }
        }
        // The macroflow's other paths take turns with this one.
        let lifetime = self.full_rtt(path) as u64 + 4 * self.interval(path);
        self.links.retain(|link| now - link.seen <= lifetime);
    }

    fn watch_rivals(&mut self, now: u64, rate: f64, path: &Path) {
        let rtt = self.empty_rtt(path);
        let fullest = self.links.iter().max_by(|one, other| one.delay.total_cmp(&other.delay));
        let Some(link) = fullest else { return };
        if link.depth > 2.0 * self.gains.queue {
            self.last_queue = now;
        }
        let before = self.rivalry.stance();
        self.rivalry.watch(now, &self.links, link, rate, rtt, &self.gains);
        match (before, self.rivalry.stance()) {
            (_, Stance::Competing { rate }) if self.rivalry.is_claiming() => {
                self.cubic.resume(rate * (rtt + self.queuing), path);
            }
            (Stance::Competing { .. } | Stance::Testing { .. }, Stance::Yielding) => {
                self.cubic.restart_slow_start();
            }
            _ => {}
        }
    }

    /// What the macroflow is let send, whatever sets that.
    fn granted_rate(&self, allowance: &Allowance, path: &Path) -> f64 {
        let of_window = allowance.window as f64 / self.empty_rtt(path);
        allowance.rate.map_or(of_window, |bits| bits as f64 / BITS_A_SECOND)
    }
}

impl Controller for Falcon {
    fn query(&self, path: &Path) -> Allowance {
        let cubic = self.cubic.query(path);
        let Some(rate) = self.rate else { return cubic };
        let bits = |rate: f64| (rate * BITS_A_SECOND) as u64;
        let at_most = |known: Option<u64>, rate| Some(known.unwrap_or(u64::MAX).min(bits(rate)));
        let capped = |rate, window, regime| Allowance {
            window,
            rate: at_most(cubic.rate, rate),
            pacing_rate: at_most(cubic.pacing_rate, rate),
            regime,
        };
        if let Stance::Competing { rate } | Stance::Testing { rate } = self.rivalry.stance() {
            return capped(rate, cubic.window, Regime::Competing);
        }
        let (rtt, ceiling) = (self.empty_rtt(path), self.ceiling());
        if (self.is_partly_seen || self.has_hidden_queue) && ceiling < rate * rtt {
            return capped(rate, cubic.window, Regime::Blind);
        }
        let window = self.gains.window * self.flight + SPARE_PACKETS * f64::from(path.mtu);
        let rate = bits(rate.min(2.0 * ceiling / rtt));
        Allowance {
            regime: Regime::Guided,
            ..Allowance::new(window.min(ceiling) as u64, Some(rate))
        }
    }

    fn notify(&mut self, now: Time, bytes: u32) {
        let now = now.as_nanos();
        if let Some(rate) = &mut self.rate
            && now.saturating_sub(self.last_send.max(self.last_report)) as f64
                > IDLE_RTTS * self.baseline
        {
            // The queues have moved on, and the last rate is no worse a guess than a cold start.
            *rate = rate.max(self.initial_window / self.baseline.max(1.0));
            (self.flight, self.unheard_since) = (*rate * self.baseline, None);
        }
        self.last_send = now;
        self.unheard_since.get_or_insert(now);
        self.history.add_sent(bytes);
    }

    fn update(&mut self, now: Time, update: &Update, path: &Path) {
        self.check_freshness(now.as_nanos(), path);
        let mut update = *update;
        update.may_grow &=
            2 * (path.outstanding + u64::from(update.sent)) >= self.cubic.window() as u64;
        if update.congestion == Some(Congestion::Signalled)
            && self.rivalry.passes_over_loss(now.as_nanos(), self.full_rtt(path))
        {
            update.congestion = None;
        }
        if self.rate.is_some() && self.rivalry.stance() == Stance::Yielding {
            let is_explained = self.last_queue > 0
                && (now.as_nanos().saturating_sub(self.last_queue) as f64)
                    < 2.0 * self.full_rtt(path);
            match update.congestion {
                Some(Congestion::Signalled) if is_explained => update.congestion = None,
                Some(_) => {
                    let in_use = (path.outstanding + u64::from(update.sent)) as f64;
                    if !std::mem::replace(&mut self.has_hidden_queue, true) {
                        self.cubic.resume(in_use, path);
                    }
                }
                None => {}
            }
        }
        self.cubic.update(now, &update, path);
    }

    fn on_idle(&mut self, periods: u32, path: &Path) {
        self.cubic.on_idle(periods, path);
    }

    fn on_path_report(&mut self, now: Time, report: &PathReport, path: &Path) {
        let now = now.as_nanos().max(self.last_report);
        let elapsed = (now - self.last_report) as f64;
        // Of several paths the longest counts, until it has not been heard of for a while.
        let baseline = report.baseline_rtt.as_nanos().max(1) as f64;
        self.baseline = baseline.max(self.baseline - elapsed / 4.0);
        self.queuing =
            report.hops.iter().filter_map(|hop| hop.queue_delay).sum::<Duration>().as_nanos()
                as f64;
        if self.links.is_empty() || self.links.iter().all(|link| link.is_outdated(now, baseline)) {
            self.links.clear();
            self.history.restart(now, self.granted_rate(&self.query(path), path));
        }
        self.history.advance(now);
        self.take_readings(now, report, path);
        (self.last_report, self.unheard_since) = (now, None);
        // An interface without a queue counts no bytes, and holds nothing back.
        let is_read = |hop: &HopReport| {
            self.links.iter().any(|link| link.is(hop))
                || (hop.reading.depth == Some(0) && hop.reading.link_sent.is_none())
        };
        self.is_partly_seen =
            report.unobserved_hops > 0 || report.cut || !report.hops.iter().all(is_read);
        let Some(link) = self.limiting_link() else { return self.forget_readings() };

        let rtt = self.empty_rtt(path);
        // A window that leaves no room for a queue stops it at once, and so spares pauses. Elsewhere it
        // would only favour long round trips.
        let in_flight = if link.is_lossless { rtt } else { self.full_rtt(path) };
        let packets = if link.is_lossless { 1.0 / LOSSLESS_SLOWER } else { 1.0 };
        let least = (packets * f64::from(path.mtu) / in_flight).min(LEAST_SHARE * link.capacity);
        let rate = link.allowed.max(least);
        self.answer_len = answer_len(report.hops.len(), link.is_lossless);
        self.watch_rivals(now, rate, path);
        self.rate = Some(rate);
        self.flight = (rate * in_flight).max(self.history.granted_within(in_flight));
        self.history.set_rate(self.granted_rate(&self.query(path), path));
    }

    fn probing(&self, path: &Path) -> Option<Probing> {
        let spacing = (self.gains.spacing * self.answer_len) as u64;
        let silence = self.last_send.saturating_sub(self.unheard_since.unwrap_or(u64::MAX));
        let rtt = if path.rtt.smoothed > 0 { self.full_rtt(path) as u64 } else { UNKNOWN_RTT };
        let (least_gap, interval) = match self.query(path).regime {
            Regime::Guided => (self.least_gap(), self.interval(path)),
            Regime::Competing => (rtt / 8, rtt / 4),
            Regime::Blind if self.rate.is_some() => (rtt / 4, rtt / 2),
            Regime::Blind if silence < 2 * rtt && self.last_report == 0 => (0, rtt / 2),
            // Nobody answers, or no router reports.
            Regime::Blind => (rtt.max((silence / 4).min(SECOND / 4)), rtt.max(SECOND / 4)),
        };
        let floor = self.budget_gap() as u64;
        let [least_gap, interval] =
            [least_gap, interval].map(|gap| Duration::from_nanos(gap.max(floor)));
        Some(Probing { spacing, least_gap, interval })
    }

    fn take_over(&mut self, allowance: &Allowance, path: &Path) {
        self.cubic.take_over(allowance, path);
        self.cubic.restart_slow_start();
    }
}

/// The bytes of a P' on the wire, roughly.
fn answer_len(hops: usize, is_lossless: bool) -> f64 {
    150.0 + hops as f64 * if is_lossless { 58.0 } else { 50.0 }
}

const BITS_A_SECOND: f64 = 8e9;
/// More readings than this within one loop would say the same.
const PROBES_A_LOOP: f64 = 8.0;
/// How far beyond CUBIC's window, which is up to twice what is in use, a trusted path may jump.
const TRUST: f64 = 4.0;
/// For delayed acknowledgments.
const SPARE_PACKETS: f64 = 4.0;
/// An incast has more flows than its path holds packets.
const LOSSLESS_SLOWER: f64 = 16.0;
/// The floor of the rate, where a round trip holds less than a packet.
const LEAST_SHARE: f64 = 1.0 / 64.0;
/// So many can share a link before their probes take more of it than one sender's would.
const SENDERS_IN_BUDGET: f64 = 8.0;
const IDLE_RTTS: f64 = 8.0;
const UNKNOWN_RTT: u64 = 100 * MILLISECOND;
/// Of all the paths of one macroflow.
const MOST_LINKS: usize = 128;
