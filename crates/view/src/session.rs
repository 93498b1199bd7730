//! All that is known of a run so far.

use crate::history::Moment;
use crate::path::{Path, Route};
use crate::pings::Pings;
use crate::sample::{Reply, Router, Run, Sample, Target};
use crate::{Delays, History, Keep, words};

/// The statistics of a run.
#[derive(Debug, Clone)]
pub struct Session {
    run: Run,
    traces: Vec<Trace>,
    now_ns: u64,
    keep: Keep,
}

/// The statistics of one target.
#[derive(Debug, Clone)]
pub struct Trace {
    /// Its RTTs.
    pub rtt: Delays,
    /// 1 in each slot of time in which a probe left that then timed out, and else 0.
    pub losses: History,
    pub(crate) target: Target,
    pub(crate) answered: u64,
    pub(crate) lost: u64,
    /// Probes that the responder most likely refused.
    pub(crate) refused: u64,
    pub(crate) is_limited: bool,
    /// Probes after the latest answered one that have timed out.
    pub(crate) lost_in_a_row: u64,
    pub(crate) path_changes: u64,
    /// The queuing on whichever path each probe took.
    pub(crate) queuing: Delays,
    /// In the order in which they were found.
    pub(crate) paths: Vec<Path>,
    pub(crate) forgotten_paths: usize,
    /// As ICMP shows them.
    pub(crate) routers: Vec<Router>,
    pub(crate) pings: Pings,
    /// When the first probe that was lost left.
    pub(crate) first_loss_ns: Option<u64>,
    /// The latest reply's number, and the index of its path.
    latest: Option<(u32, usize)>,
}

impl Session {
    /// A run of which nothing is known yet.
    pub fn new(run: Run, keep: Keep) -> Self {
        Self { traces: run.targets.iter().map(Trace::new).collect(), run, now_ns: 0, keep }
    }

    /// Takes in a probe.
    pub fn add(&mut self, sample: Sample) {
        self.advance(sample.time_ns);
        let now = self.moment();
        let max_queues = MAX_QUEUES / self.traces.len().max(1);
        let Some(trace) = self.traces.get_mut(sample.target) else { return };
        trace.losses.add(now, 0);
        if sample.reply.is_none() && !sample.limited {
            let sent_ns = now.time_ns.saturating_sub(self.run.timeout_ns);
            trace.losses.raise(sent_ns, 1);
            trace.first_loss_ns.get_or_insert(sent_ns);
        }
        if let Some(routers) = sample.routers {
            trace.list(now, routers);
        }
        match sample.reply {
            Some(reply) if reply.outdated => trace.answered += 1,
            Some(mut reply) => {
                reply.reverse = trace.target.reverse;
                trace.is_limited = sample.limited;
                let index = trace.path_index(&reply, max_queues);
                trace.latest = Some((sample.seq, index));
                trace.add(now, index, reply);
            }
            None if sample.limited => trace.refused += 1,
            None => {
                let is_later = |(latest, _)| sample.seq.wrapping_sub(latest) as i32 > 0;
                trace.lost += 1;
                trace.lost_in_a_row += u64::from(trace.latest.is_some_and(is_later));
            }
        }
    }

    /// Takes in a target's routers, as a sample may have them.
    pub fn list(&mut self, target: usize, routers: Vec<Router>) {
        let now = self.moment();
        self.traces[target].list(now, routers);
    }

    /// Lets time pass. It never runs backwards.
    pub fn advance(&mut self, time_ns: u64) {
        self.now_ns = self.now_ns.max(time_ns);
    }

    /// Forgets every probe so far.
    pub fn reset(&mut self) {
        self.traces = self.run.targets.iter().map(Trace::new).collect();
    }

    /// What is probed.
    pub fn run(&self) -> &Run {
        &self.run
    }

    /// One for each of the run's targets.
    pub fn traces(&self) -> &[Trace] {
        &self.traces
    }

    /// The time since the run began.
    pub fn now_ns(&self) -> u64 {
        self.now_ns
    }

    fn moment(&self) -> Moment {
        Moment { time_ns: self.now_ns, slot_ns: self.slot_ns(), keep: self.keep }
    }

    /// How long the slots of its histories are by now.
    pub fn slot_ns(&self) -> u64 {
        // With two probes to a slot, jitter leaves none empty.
        let finest = (2 * self.run.interval_ns).max(1);
        match self.keep {
            Keep::Recent => finest.max(FINEST_LIVE_SLOT_NS),
            Keep::Whole => finest * (self.now_ns / finest / History::SLOTS + 1).next_power_of_two(),
        }
    }
}

impl Trace {
    /// Such as `receiver (2001:db8::7), class AF11`.
    pub fn title(&self) -> String {
        self.destination() + &self.class_suffix()
    }

    /// Whether any router has answered a ping.
    pub fn has_routers(&self) -> bool {
        self.routers.iter().any(|router| router.address.is_some())
    }

    /// `To`, or in reverse `From`.
    pub(crate) fn preposition(&self) -> &'static str {
        if self.target.reverse { "From" } else { "To" }
    }

    /// Such as `from receiver`.
    pub(crate) fn way(&self) -> String {
        format!("{} {}", self.preposition().to_lowercase(), self.host())
    }

    /// Such as `, class AF11`, once the class is known.
    pub(crate) fn class_suffix(&self) -> String {
        self.dscp().map(|dscp| format!(", class {}", words::class_name(dscp))).unwrap_or_default()
    }

    /// Its paths, those with the most replies first.
    pub fn busiest_paths(&self) -> Vec<&Path> {
        let mut paths: Vec<_> = self.paths.iter().collect();
        paths.sort_by_key(|path| std::cmp::Reverse(path.replies));
        paths
    }

    /// The path of the latest reply.
    pub fn path(&self) -> Option<&Path> {
        self.paths.get(self.latest?.1)
    }

    /// The host name if there is one, else the address.
    pub fn host(&self) -> String {
        let Target { name, address, .. } = &self.target;
        name.as_ref().map_or_else(|| address.to_string(), ToString::to_string)
    }

    pub(crate) fn destination(&self) -> String {
        let Target { name, address, .. } = &self.target;
        name.as_ref().map_or_else(|| address.to_string(), |name| format!("{name} ({address})"))
    }

    pub(crate) fn dscp(&self) -> Option<u8> {
        self.path().map(|path| path.latest.dscp).or(self.target.dscp)
    }

    fn new(target: &Target) -> Self {
        Self {
            rtt: Delays::default(),
            losses: History::default(),
            target: target.clone(),
            answered: 0,
            lost: 0,
            refused: 0,
            is_limited: false,
            lost_in_a_row: 0,
            path_changes: 0,
            queuing: Delays::default(),
            paths: Vec::new(),
            forgotten_paths: 0,
            routers: Vec::new(),
            pings: Pings::default(),
            first_loss_ns: None,
            latest: None,
        }
    }

    fn list(&mut self, now: Moment, routers: Vec<Router>) {
        self.pings.add(now, &routers);
        self.routers = routers;
    }

    fn add(&mut self, now: Moment, index: usize, reply: Reply) {
        self.answered += 1;
        self.lost_in_a_row = 0;
        self.path_changes += u64::from(reply.path_changed);
        self.rtt.add(now, Some(reply.rtt_ns));
        self.queuing.add(now, reply.total_ns());
        self.paths[index].add(now, reply);
    }

    /// A new path may push out those that have been unused for longest.
    fn path_index(&mut self, reply: &Reply, max_queues: usize) -> usize {
        let route = Route::of(reply);
        if let Some(index) = self.paths.iter().position(|path| path.route == route) {
            return index;
        }
        let new = Path::new(self.paths.len() + self.forgotten_paths + 1, route, reply);
        let mut queues: usize = self.paths.iter().chain([&new]).map(Path::queues).sum();
        while queues > max_queues || self.paths.len() >= MAX_PATHS {
            let oldest = (0..self.paths.len()).min_by_key(|&index| self.paths[index].seen_ns);
            let Some(oldest) = oldest else { break };
            queues -= self.paths.remove(oldest).queues();
            self.forgotten_paths += 1;
        }
        self.paths.push(new);
        self.paths.len() - 1
    }
}

const FINEST_LIVE_SLOT_NS: u64 = 100_000_000;
/// Of one target.
const MAX_PATHS: usize = 1024;
/// Of all paths. The targets have equal shares.
const MAX_QUEUES: usize = 8192;
