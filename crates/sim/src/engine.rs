//! The event loop. The clock counts nanoseconds, and links and pacers keep the fraction.
//!
//! [`Engine`] hands each event to the [`Switches`] or the [`Hosts`]. Those never call each other: they
//! meet in the [`Context`], which has the event queue, the links and the packets in flight.

mod audit;
mod calendar;
mod context;
mod control;
mod deadlock;
mod echo;
mod event;
mod flow;
mod hosts;
mod lockstep;
mod mail;
mod managed;
mod nic;
mod packet;
mod path_choice;
mod plb;
mod ports;
mod probes;
mod readings;
mod recorder;
mod recovery;
mod reps;
mod routing;
mod sampler;
mod send_path;
mod spraying;
mod switches;
mod trimming;
mod window;
mod wire;

use falcon_switch::Signal;

use self::context::{Context, Note, Wants};
pub use self::event::RunError;
use self::event::{Action, Ending, Rare};
use self::hosts::Hosts;
use self::mail::Side;
use self::ports::Ports;
use self::recorder::Cause;
use self::switches::Switches;
use crate::scenario::Failure;
use crate::{Observer, Port, Results, Scenario};

struct Engine<'a> {
    cx: Context<'a>,
    switches: Switches,
    hosts: Hosts,
    /// The events so far.
    handled: usize,
}

impl Scenario {
    /// Runs it to its end, on the cores that the process has. The same scenario always gives the same results.
    pub fn run(&self, observer: &mut dyn Observer) -> Result<Results, RunError> {
        self.run_on(std::thread::available_parallelism().map_or(1, usize::from), observer)
    }

    /// The same on at most so many cores. A network of 512 hosts or more can use two.
    pub fn run_on(&self, cores: usize, observer: &mut dyn Observer) -> Result<Results, RunError> {
        let results = match lockstep::window_of(self) {
            Some(window) => lockstep::run(self, observer, window, cores > 1)?,
            None => {
                let wants = Wants::of(observer);
                let mut engine = Engine::new(self, observer, wants, Side::Both)?;
                engine.run_until(u64::MAX);
                engine.into_results()?
            }
        };
        audit::check_bytes(&results.bytes).map_err(RunError::Inconsistent)?;
        Ok(results)
    }
}

impl<'a> Engine<'a> {
    fn new(
        scenario: &'a Scenario,
        observer: &'a mut dyn Observer,
        wants: Wants,
        side: Side,
    ) -> Result<Self, RunError> {
        let mut cx = Context::new(scenario, observer, wants, side);
        let switches = Switches::new(scenario, &mut cx.random)?;
        let hosts = Hosts::new(scenario, &mut cx.random);
        if side == Side::Fabric {
            cx.random = cx.random.fork();
        }
        let mut engine = Self { cx, switches, hosts, handled: 0 };
        // Links come up before the run, so their first credits arrive at once.
        for node in scenario.network.hosts as u16..scenario.network.nodes.len() as u16 {
            for credit in engine.switches.nodes[node].throttles().collect::<Vec<_>>() {
                let port = scenario.peer(Port { node, index: credit.port as u16 });
                engine.apply_signal(port, credit.class, credit.signal);
            }
        }
        schedule_scenario(&mut engine.cx);
        Ok(engine)
    }

    fn into_results(mut self) -> Result<Results, RunError> {
        let deadlock = match self.cx.events.ending.take() {
            None | Some(Ending::Finished) => None,
            Some(Ending::Deadlock(cycle)) => Some(cycle),
            Some(Ending::Failed(error)) => return Err(error),
        };
        audit::check(&mut self).map_err(RunError::Inconsistent)?;
        let Self { cx, switches, hosts, .. } = self;
        let scenario = cx.scenario;
        let ports =
            Ports { wires: &cx.wires, nics: &hosts.send_path.nics, switches: &switches.nodes };
        let mut results = cx.recorder.into_results(scenario, cx.events.time(), &ports);
        results.deadlock = deadlock
            .map(|cycle| cycle.into_iter().map(|port| scenario.network.port_name(port)).collect());
        hosts.add_results(scenario, &mut results);
        Ok(results)
    }

    /// Handles the events before `end`, unless the run ends sooner.
    fn run_until(&mut self, end: u64) {
        let mut since_progress = 0;
        while let Some(mut due) = self.cx.events.advance(end) {
            while let Some(event) = self.cx.events.calendar.take(&mut due) {
                since_progress += 1;
                match event.action() {
                    Action::Arrival(port, packet) if self.switches.nodes.is_host(port) => {
                        self.hosts.receive(&mut self.cx, port, packet)
                    }
                    Action::Arrival(port, packet) => {
                        self.switches.forward(&mut self.cx, port, packet)
                    }
                    Action::Ready(wire) => {
                        if self.cx.wires[wire].take_ready(self.cx.events.now) {
                            self.serve(wire);
                        }
                    }
                    Action::Rare(index) => self.handle_rare(index),
                }
            }
            if since_progress >= EVENTS_BETWEEN_PROGRESS {
                self.handled += std::mem::take(&mut since_progress);
                self.cx.report_progress();
            }
            if self.cx.events.ending.is_some() {
                break;
            }
        }
        self.handled += since_progress;
    }

    #[inline(never)]
    fn handle_rare(&mut self, index: usize) {
        let Self { cx, switches, hosts, .. } = self;
        match cx.events.rare.remove(index) {
            Rare::Loss(port, packet) if switches.nodes.is_host(port) => {
                cx.drop_packet(packet, Cause::Link)
            }
            Rare::Loss(port, packet) => switches.discard(cx, port, packet, Cause::Link),
            Rare::Throttle(port, class, signal) => {
                cx.note(Note::Throttle(port, signal));
                self.apply_signal(port, class, signal);
                self.serve(self.cx.wires.index_of(port));
            }
            Rare::Dropped(packet) => cx.forget(packet),
            Rare::Traffic(pattern) => hosts.wake_pattern(cx, pattern),
            Rare::Timeout(flow) => hosts.on_retransmission_timer(cx, flow),
            Rare::Probe(flow) => {
                hosts.send_path.probe(cx, flow);
                cx.flows.release(flow, &mut cx.events);
            }
            Rare::IdleProbe(flow) => hosts.on_idle_timer(cx, flow),
            Rare::Spray(flow) => spraying::on_timer(cx, &mut hosts.send_path, flow),
            Rare::Manager(host) => hosts.send_path.managers.on_timer(cx, host),
            Rare::Failure(index, is_down) => {
                let Failure { port, every, reroute_after, .. } = cx.scenario.failures[index];
                cx.wires.set_failed(port, is_down);
                cx.wires.set_failed(cx.scenario.peer(port), is_down);
                if let Some(every) = every {
                    let next = cx.events.now + every;
                    cx.events.schedule(next, Rare::Failure(index, is_down));
                    cx.events.schedule(next + reroute_after, Rare::Reroute(port, is_down));
                }
            }
            Rare::Reroute(port, is_down) => {
                cx.routing.note_failure(port, is_down);
                hosts.send_path.follow_routes(cx);
            }
            Rare::Sample => {
                let nics = &hosts.send_path.nics;
                let ports = Ports { wires: &cx.wires, nics, switches: &switches.nodes };
                cx.recorder.sample(cx.scenario, cx.events.time(), &ports);
                cx.events.schedule(cx.recorder.next_sample(), Rare::Sample);
            }
            Rare::Window => window::note_edge(cx),
            Rare::DeadlockCheck => switches.deadlocks.check(cx, &switches.nodes),
            Rare::End => switches.deadlocks.end_run(cx, &switches.nodes),
        }
    }

    /// Sends the port's next packet, now or as soon as its link is free.
    #[inline(always)]
    fn serve(&mut self, wire: usize) {
        if !self.cx.wires[wire].is_free(self.cx.events.now) {
            self.cx.wake(wire, self.cx.events.now);
        } else if wire < self.hosts.send_path.nics.len() {
            self.hosts.send_path.serve(&mut self.cx, wire);
        } else {
            self.switches.serve(&mut self.cx, wire);
        }
    }

    fn apply_signal(&mut self, port: Port, class: usize, signal: Signal) {
        let now = self.cx.events.time();
        let wire = self.cx.wires.index_of(port);
        self.cx.recorder.note_gate(port, wire, class);
        if self.switches.nodes.is_host(port) {
            self.hosts.send_path.nics[wire].signal(now, class, signal);
        } else {
            self.switches.nodes[port.node].signal(now, port.index.into(), class, signal);
        }
    }
}

fn schedule_scenario(Context { scenario, events, recorder, side, .. }: &mut Context) {
    for (index, failure) in scenario.failures.iter().enumerate() {
        let repair = failure.until.map(|until| (until, false));
        for (at, is_down) in [(failure.at, true)].into_iter().chain(repair) {
            events.schedule(at, Rare::Failure(index, is_down));
            events.schedule(at + failure.reroute_after, Rare::Reroute(failure.port, is_down));
        }
    }
    for edge in scenario.window.iter().flat_map(|window| [window.start, window.end]) {
        events.schedule(edge, Rare::Window);
    }
    events.schedule(recorder.next_sample(), Rare::Sample);
    events.schedule(scenario.end, Rare::End);
    for (pattern, index) in scenario.traffic.iter().zip(0..).filter(|_| *side != Side::Fabric) {
        events.schedule(pattern.start().unwrap_or(0), Rare::Traffic(index));
    }
}

const EVENTS_BETWEEN_PROGRESS: usize = 1 << 18;
