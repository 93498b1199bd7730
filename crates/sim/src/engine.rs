//! The event loop. The clock counts nanoseconds, and links and pacers keep the fraction.

mod audit;
mod calendar;
mod control;
mod deadlock;
mod echo;
mod flow;
mod forwarding;
mod host;
mod link;
mod managed;
mod packet;
mod probes;
mod recorder;
mod recovery;
mod reports;
mod transport;

use falcon_proto::Time;
use falcon_switch::{Signal, Switch};
use fastrand::Rng;
use slab::Slab;

use self::calendar::Calendar;
use self::packet::Packet;
use crate::network::Routes;
use crate::scenario::Model;
use crate::traffic::Pattern;
use crate::{Observer, Port, Results, Scenario, limits};

/// Why a run has no results.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum RunError {
    /// Its observer ended it.
    #[error("the run was stopped")]
    Stopped,
    /// Flows start faster than they end.
    #[error("more than {} flows are under way at once; lower the load", limits::ACTIVE_FLOWS)]
    Overloaded,
    /// The simulator's own books do not balance.
    #[error("the simulator has a bug, and its results would be wrong: {0}")]
    Inconsistent(String),
}

#[derive(Debug, Clone, Copy)]
enum Event {
    /// A packet's last bit reaches a port.
    Arrival(Port, Packet),
    /// It would have, had the link not lost it.
    Loss(Port, Packet),
    /// A port may have something to send.
    Ready(Port),
    /// A place in [`Engine::signals`].
    Throttle(Port, u32),
    Traffic(u32),
    Timeout(u32),
    Probe(u32),
    Manager(u16),
    /// A place in the scenario's failures, and whether the link goes down.
    Failure(u32, bool),
    Reroute(u32, bool),
    Sample,
    DeadlockCheck,
    End,
}

struct Engine<'a> {
    scenario: &'a Scenario,
    observer: &'a mut dyn Observer,
    traces_packets: bool,
    now: u64,
    calendar: Calendar<Event>,
    random: Rng,
    /// Why the loop is to end.
    ending: Option<Ending>,

    hosts: usize,
    routes: Routes,
    /// Where each node's ports start in `wires`, and for a host in `nics` too.
    first_wire: Vec<u32>,
    wires: Vec<link::Wire>,
    nics: Vec<host::Nic>,
    switches: Vec<Switch<Packet>>,
    /// The signals on their way, each with its class.
    signals: Slab<(usize, Signal)>,
    /// For each link, the failures of it that routing knows of.
    known_failures: Vec<u32>,

    traffic: Vec<Box<dyn Pattern>>,
    /// The patterns that will wake again.
    patterns_due: usize,
    flows: Slab<flow::Flow>,
    /// For each flow in turn, the way out and the way home.
    headers: Vec<flow::Header>,
    flows_under_way: usize,
    flows_started: u64,
    managers: Vec<Option<Box<managed::Host>>>,

    stamps: echo::Stamps,
    probes: probes::Probes,
    reports: reports::Reports,
    stalls: deadlock::Stalls,
    recorder: recorder::Recorder,
}

enum Ending {
    Finished,
    Deadlock(Vec<Port>),
    Failed(RunError),
}

pub(crate) fn run(scenario: &Scenario, observer: &mut dyn Observer) -> Result<Results, RunError> {
    let mut engine = Engine::new(scenario, observer)?;
    let deadlock = match engine.run_to_end() {
        Ending::Finished => None,
        Ending::Deadlock(cycle) => Some(cycle),
        Ending::Failed(error) => return Err(error),
    };
    engine.audit().map_err(RunError::Inconsistent)?;
    Ok(engine.results(deadlock))
}

impl<'a> Engine<'a> {
    fn new(scenario: &'a Scenario, observer: &'a mut dyn Observer) -> Result<Self, RunError> {
        let (network, mut random) = (&scenario.network, Rng::with_seed(scenario.seed));
        let (mut routes, salt) = (scenario.routes.clone(), random.u32(..));
        if scenario.model == Model::Exact {
            routes.salt(salt);
        }
        let switches = scenario.switches.iter().map(|config| {
            let mut config = config.clone();
            config.seed = random.u64(..);
            Switch::new(&config).map_err(|error| RunError::Inconsistent(error.to_string()))
        });
        let (first_wire, wires) = link::lay_wires(scenario);
        let mut engine = Self {
            scenario,
            traces_packets: observer.wants_packets(),
            observer,
            now: 0,
            calendar: Calendar::new(),
            ending: None,
            hosts: network.hosts,
            routes,
            first_wire,
            wires,
            nics: host::make_nics(scenario),
            switches: switches.collect::<Result<_, _>>()?,
            signals: Slab::new(),
            known_failures: vec![0; network.links.len()],
            // Each has a generator of its own, so that all schemes meet the same flows.
            traffic: scenario.traffic.iter().map(|pattern| pattern.copy(random.fork())).collect(),
            patterns_due: scenario.traffic.len(),
            flows: Slab::new(),
            headers: Vec::new(),
            flows_under_way: 0,
            flows_started: 0,
            managers: std::iter::repeat_with(|| None).take(network.hosts).collect(),
            stamps: echo::Stamps::new(scenario),
            probes: probes::Probes::new(),
            reports: reports::Reports::default(),
            stalls: deadlock::Stalls::new(scenario),
            recorder: recorder::Recorder::new(scenario),
            random,
        };
        engine.grant_first_credits();
        engine.schedule_scenario();
        Ok(engine)
    }

    fn schedule_scenario(&mut self) {
        for (failure, index) in self.scenario.failures.iter().zip(0..) {
            for (at, is_down) in
                [(failure.at, true)].into_iter().chain(failure.until.map(|until| (until, false)))
            {
                self.calendar.add(at, Event::Failure(index, is_down));
                self.calendar.add(at + failure.reroute_after, Event::Reroute(index, is_down));
            }
        }
        self.calendar.add(self.recorder.next_sample(), Event::Sample);
        self.calendar.add(self.scenario.end, Event::End);
        for (pattern, index) in self.traffic.iter().zip(0..) {
            self.calendar.add(pattern.start().unwrap_or(0), Event::Traffic(index));
        }
    }

    fn run_to_end(&mut self) -> Ending {
        loop {
            for _ in 0..EVENTS_BETWEEN_PROGRESS {
                let Some((now, event)) = self.calendar.pop() else { return Ending::Finished };
                self.now = now;
                match event {
                    Event::Arrival(port, packet) if self.is_host(port) => {
                        self.receive(port, packet)
                    }
                    Event::Arrival(port, packet) => self.forward(port, packet),
                    Event::Ready(port) => self.on_ready(port),
                    rare => self.handle_rare(rare),
                }
                if self.ending.is_some() {
                    return self.ending.take().unwrap_or(Ending::Finished);
                }
            }
            let done = self.recorder.progress(self.now);
            if self.observer.on_progress(self.time(), done).is_break() {
                return Ending::Failed(RunError::Stopped);
            }
        }
    }

    #[inline(never)]
    fn handle_rare(&mut self, event: Event) {
        match event {
            Event::Loss(port, packet) => self.discard(port, packet, recorder::Cause::Link),
            Event::Throttle(port, signal) => self.on_throttle(port, signal),
            Event::Traffic(pattern) => self.wake_pattern(pattern),
            Event::Timeout(flow) => self.on_timer(flow),
            Event::Probe(flow) => self.send_probe(flow),
            Event::Manager(host) => self.on_manager_timer(host),
            Event::Failure(failure, is_down) => self.set_link(failure, is_down),
            Event::Reroute(failure, is_down) => self.reroute(failure, is_down),
            Event::Sample => self.sample(),
            Event::DeadlockCheck => self.check_for_deadlock(),
            Event::End => self.end(Ending::Finished),
            Event::Arrival(..) | Event::Ready(_) => {}
        }
    }

    fn end(&mut self, ending: Ending) {
        self.ending.get_or_insert(ending);
    }

    #[inline]
    fn time(&self) -> Time {
        Time::from_nanos(self.now)
    }

    #[inline]
    fn is_host(&self, port: Port) -> bool {
        usize::from(port.node) < self.hosts
    }

    #[inline]
    fn wire_index(&self, port: Port) -> usize {
        self.first_wire[usize::from(port.node)] as usize + usize::from(port.index)
    }

    #[inline]
    fn switch(&mut self, node: u16) -> &mut Switch<Packet> {
        &mut self.switches[usize::from(node) - self.hosts]
    }
}

const EVENTS_BETWEEN_PROGRESS: u32 = 1 << 18;
