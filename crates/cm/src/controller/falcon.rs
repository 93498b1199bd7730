//! The `falcon` controller: a rate from the routers' readings, with CUBIC behind it.

mod cross_traffic;
mod distrust;
mod gains;
mod history;
mod link;
mod mode;
mod probing;

use std::time::Duration;

use falcon_proto::{HopReport, PathReport, Time};
use falcon_wire::Fields;

use self::cross_traffic::Observation;
use self::distrust::Distrust;
pub use self::gains::Gains;
use self::history::History;
use self::link::{Link, Sender};
use self::mode::{Mode, ModeSelector};
use self::probing::reply_len;
use super::{Allowance, Congestion, Controller, Cubic, Path, Probing, Regime, Start, Update};
use crate::loss::{LONG_QUEUE, LastLongQueue};
use crate::rtt::SECOND;

/// Keeps the queues that routers report short and their links full, and is CUBIC where they say
/// nothing or loss-based flows fill them.
///
/// Within it, times are in nanoseconds and rates in bytes per nanosecond.
#[derive(Debug, Clone)]
pub struct Falcon {
    gains: Gains,
    /// In charge unless readings guide. Then it is a ceiling, which only unexplained congestion lowers.
    cubic: Cubic,
    links: Vec<Link>,
    history: History,
    selector: ModeSelector,
    distrust: Distrust,
    /// What the readings allow, while there are any.
    rate: Option<f64>,
    /// The target for the bytes in flight.
    flight: f64,
    initial_window: f64,
    /// From the latest reports.
    baseline: f64,
    queuing: f64,
    reply_len: f64,
    is_partly_seen: bool,
    /// When congestion that no reading showed last held the macroflow back, if it has lately.
    hidden_queue: Option<u64>,
    /// Whether that was at a hop that said it was congested, and whether one says so now. Its readings
    /// still guide, and pacing spares a queue that drops while it is short.
    is_drop_reported: bool,
    has_congested_hop: bool,
    last_report: u64,
    long_queue: LastLongQueue,
    /// The first send since the latest report, and the last send.
    unheard_since: Option<u64>,
    last_send: u64,
}

impl Falcon {
    /// What probes must ask for. Flow-control readings are used too, where there are any.
    pub const FIELDS: Fields =
        Fields(Fields::FORWARD_QUEUE.0 & !Fields::QUEUE_SENT.0 | Fields::QUEUE_ID.0);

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
            selector: ModeSelector::default(),
            distrust: Distrust::default(),
            rate: None,
            flight: 0.0,
            initial_window: start.initial_window as f64,
            baseline: 0.0,
            queuing: 0.0,
            reply_len: reply_len(3, false),
            is_partly_seen: true,
            hidden_queue: None,
            is_drop_reported: false,
            has_congested_hop: false,
            last_report: 0,
            long_queue: LastLongQueue::default(),
            unheard_since: None,
            last_send: 0,
        }
    }

    /// The RTT without the queues that readings show.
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
        let is_trusted = !self.is_partly_seen && self.hidden_queue.is_none();
        self.cubic.window() * if is_trusted { TRUST } else { 1.0 }
    }

    /// Hands over to CUBIC at the present rate once readings have stopped.
    fn check_freshness(&mut self, now: u64, path: &Path) {
        let patience = (2.0 * self.full_rtt(path)) as u64 + 2 * self.interval(path);
        if self.unheard_since.is_some_and(|since| now.saturating_sub(since) > patience) {
            self.fall_back(path);
        }
    }

    fn fall_back(&mut self, path: &Path) {
        let Some(rate) = self.rate else { return };
        if self.selector.mode() == Mode::Yielding {
            self.cubic.resume(self.ceiling().min(rate * self.full_rtt(path)), path);
        }
        self.forget_readings();
    }

    fn forget_readings(&mut self) {
        self.rate = None;
        self.selector = ModeSelector::default();
        self.links.clear();
    }

    fn take_readings(&mut self, now: u64, report: &PathReport, path: &Path) {
        let is_elsewhere = |link: &&Link| !report.hops.iter().any(|hop| link.is(hop));
        let paths = 1.0 + self.links.iter().filter(is_elsewhere).count() as f64;
        let drops_early = self.hidden_queue.is_some() && self.is_drop_reported;
        let gains = if drops_early { self.gains.for_short_queue() } else { self.gains };
        let sender = Sender {
            paths,
            memory: self.memory(),
            now,
            history: &self.history,
            gains: &gains,
            rtt: report.rtt.max(report.baseline_rtt),
        };
        for hop in &report.hops {
            match self.links.iter().position(|link| link.is(hop)) {
                Some(known) => self.links[known].read(hop, &sender),
                None if self.links.len() < MAX_LINKS => self.links.extend(Link::new(hop, &sender)),
                None => {}
            }
        }
        // The macroflow's other paths take turns with this one.
        let lifetime = self.full_rtt(path) as u64 + 4 * self.interval(path);
        self.links.retain(|link| now - link.seen <= lifetime);
    }

    fn update_mode(&mut self, now: u64, elapsed: f64, [least, rate]: [f64; 2], path: &Path) {
        let rtt = self.empty_rtt(path);
        let fullest = self.links.iter().max_by(|one, other| one.delay.total_cmp(&other.delay));
        let Some(link) = fullest else { return };
        let long = LONG_QUEUE * self.gains.queue;
        self.long_queue.on_reading(now, link.depth, self.gains.queue);
        let before = self.selector.mode();
        self.selector
            .watch(&self.links, &Observation { now, elapsed, link, least, rate, rtt, long });
        match (before, self.selector.mode()) {
            (_, Mode::Competing { rate }) if self.selector.is_claiming() => {
                self.cubic.resume(rate * (rtt + self.queuing), path);
            }
            (Mode::Competing { .. } | Mode::Testing { .. }, Mode::Yielding) => {
                self.cubic.restart_slow_start();
            }
            _ => {}
        }
    }

    /// What the macroflow is let send, whatever sets that.
    fn granted_rate(&self, allowance: &Allowance, path: &Path) -> f64 {
        let of_window = allowance.window as f64 / self.empty_rtt(path);
        allowance.rate.map_or(of_window, |bits| bits as f64 / BITS_PER_SEC)
    }
}

impl Controller for Falcon {
    fn query(&self, path: &Path) -> Allowance {
        let cubic = self.cubic.query(path);
        let Some(rate) = self.rate else { return cubic };
        let bits = |rate: f64| (rate * BITS_PER_SEC) as u64;
        let at_most = |known: Option<u64>, rate| Some(known.unwrap_or(u64::MAX).min(bits(rate)));
        let capped = |rate, window, regime| Allowance {
            window,
            rate: at_most(cubic.rate, rate),
            pacing_rate: at_most(cubic.pacing_rate, rate),
            regime,
        };
        if let Mode::Competing { rate } | Mode::Testing { rate } = self.selector.mode() {
            return capped(rate, cubic.window, Regime::Competing);
        }
        let rtt = self.empty_rtt(path);
        let ceiling = self.ceiling();
        let is_hidden = self.hidden_queue.map_or(self.is_partly_seen, |_| !self.is_drop_reported);
        if is_hidden && ceiling < rate * rtt {
            return capped(rate, cubic.window, Regime::Blind);
        }
        let window = self.gains.window * self.flight + SPARE_PACKETS * f64::from(path.mtu);
        let burstiness = if self.hidden_queue.is_some() { 1.0 } else { 2.0 };
        let rate = bits(rate.min(burstiness * ceiling / rtt));
        Allowance {
            regime: Regime::Guided,
            ..Allowance::new(window.min(ceiling) as u64, Some(rate))
        }
    }

    fn notify(&mut self, now: Time, bytes: u32) {
        let now = now.as_nanos();
        let silence = now.saturating_sub(self.last_send.max(self.last_report)) as f64;
        if silence > self.baseline
            && silence > self.memory()
            && let Some(rate) = &mut self.rate
        {
            // The queues have moved on, and the last rate is no worse a guess than a cold start.
            *rate = rate.max(self.initial_window / self.baseline.max(1.0));
            self.flight = *rate * self.baseline;
            self.unheard_since = None;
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
            && self.selector.ignores_loss(now.as_nanos(), self.full_rtt(path))
        {
            update.congestion = None;
        }
        if self.rate.is_some() && self.selector.mode() == Mode::Yielding {
            let is_explained = self.long_queue.explains_loss(now.as_nanos(), self.full_rtt(path));
            match update.congestion {
                Some(Congestion::Signalled) if is_explained => update.congestion = None,
                Some(_) => {
                    self.is_drop_reported = self.has_congested_hop && !self.is_partly_seen;
                    let in_use = (path.outstanding + u64::from(update.sent)) as f64;
                    if self.hidden_queue.replace(now.as_nanos()).is_none() {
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
        if self.distrust.update(now, report.check.explains_path) {
            self.last_report = now;
            self.unheard_since = None;
            return self.fall_back(path);
        }
        let elapsed = (now - self.last_report) as f64;
        // Of several paths the longest counts, until it has not been heard of for a while.
        let baseline = report.baseline_rtt.as_nanos().max(1) as f64;
        self.baseline = baseline.max(self.baseline - elapsed / 4.0);
        self.queuing =
            report.hops.iter().filter_map(|hop| hop.queue_delay).sum::<Duration>().as_nanos()
                as f64;
        if self.links.is_empty()
            || self.links.iter().all(|link| link.is_outdated(now, self.memory()))
        {
            self.links.clear();
            self.history.restart(now, self.granted_rate(&self.query(path), path));
        }
        self.history.advance(now);
        self.take_readings(now, report, path);
        self.last_report = now;
        self.unheard_since = None;
        // An interface without a queue counts no bytes, and holds nothing back.
        let is_read = |hop: &HopReport| {
            self.links.iter().any(|link| link.is(hop))
                || (hop.reading.depth == Some(0) && hop.reading.link_sent.is_none())
        };
        self.has_congested_hop = report.hops.iter().any(|hop| hop.reading.congested == Some(true));
        self.is_partly_seen =
            report.unobserved_hops > 0 || report.cut || !report.hops.iter().all(is_read);
        let Some(link) = self.limiting_link() else { return self.forget_readings() };

        let rtt = self.empty_rtt(path);
        // A window that leaves no room for a queue stops it at once, and so spares pauses. Elsewhere it
        // would only favour long RTTs.
        let in_flight = if link.is_lossless { rtt } else { self.full_rtt(path) };
        let packets = if link.is_lossless { 1.0 / LOSSLESS_SLOWER } else { 1.0 };
        let least = (packets * f64::from(path.mtu) / in_flight).min(MIN_SHARE * link.capacity);
        let rate = link.allowed.max(least);
        self.reply_len = reply_len(report.hops.len(), link.is_lossless);
        self.update_mode(now, elapsed, [least, rate], path);
        let rate = self.selector.limit(rate).max(least);
        self.rate = Some(rate);
        self.flight = (rate * in_flight).max(self.history.granted_within(in_flight));
        let allowance = self.query(path);
        self.history.set_rate(self.granted_rate(&allowance, path));
        self.hidden_queue = (self.hidden_queue)
            .map(|then| if allowance.regime == Regime::Blind { now } else { then })
            .filter(|&then| now.saturating_sub(then) < HIDDEN_MEMORY);
    }

    fn probing(&self, path: &Path) -> Option<Probing> {
        Some(self.probes_wanted(path))
    }

    fn take_over(&mut self, allowance: &Allowance, path: &Path) {
        self.cubic.take_over(allowance, path);
        self.cubic.restart_slow_start();
    }
}

const BITS_PER_SEC: f64 = 8e9;
/// How far beyond CUBIC's window, which is up to twice what is in use, a trusted path may jump.
const TRUST: f64 = 4.0;
/// For delayed acknowledgments.
const SPARE_PACKETS: f64 = 4.0;
/// An incast has more flows than its path holds packets.
const LOSSLESS_SLOWER: f64 = 16.0;
/// The floor of the rate, where an RTT holds less than a packet.
const MIN_SHARE: f64 = 1.0 / 256.0;
const HIDDEN_MEMORY: u64 = 10 * SECOND;
/// Of all the paths of one macroflow.
const MAX_LINKS: usize = 128;
