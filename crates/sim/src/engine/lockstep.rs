//! A large network's hosts and its fabric as two engines, on one core or two.
//!
//! Nothing that one side sends reaches the other within a host link's delay, so both can run that far alone.
//! The scenario alone decides whether they are apart, so the cores cannot change the results.

use std::sync::mpsc::{self, Receiver, RecvError, TryRecvError};
use std::time::{Duration, Instant};

use itertools::Itertools;

use super::context::{Note, Wants};
use super::event::{Ending, RunError};
use super::mail::{Mail, Side};
use super::{EVENTS_BETWEEN_PROGRESS, Engine};
use crate::scenario::Model;
use crate::{Observer, Results, Scenario, Signal};

/// The nanoseconds that a side may run through, and what has come for it.
struct Window {
    start: u64,
    end: u64,
    mail: Mail,
}

struct Outcome {
    mail: Mail,
    /// The first instant at which it, or its mail, has anything to do.
    next: u64,
    is_over: bool,
    notes: Vec<(u64, Note)>,
}

/// The length of a window, if the scenario is one to run in two.
pub(super) fn window_of(scenario: &Scenario) -> Option<u64> {
    let network = &scenario.network;
    let of_hosts = network.ports().take_while(|port| network.is_host(port.node));
    let delay = of_hosts.map(|port| network.link_at(port).delay).min()?;
    // That model has its own order within a nanosecond, and under that signal switches make packets.
    let may_part = scenario.model == Model::Exact && scenario.transport.signal != Signal::Switch;
    (may_part && network.hosts >= MIN_HOSTS && delay >= MIN_WINDOW).then_some(delay)
}

pub(super) fn run(
    scenario: &Scenario,
    observer: &mut dyn Observer,
    length: u64,
    is_parallel: bool,
) -> Result<Results, RunError> {
    let wants = Wants::of(observer);
    let mut hosts = Engine::new(scenario, observer, wants, Side::Hosts)?;
    let of_fabric = if is_parallel {
        std::thread::scope(|scope| {
            let (windows, due) = mpsc::channel();
            let (done, outcomes) = mpsc::channel();
            let fabric = scope.spawn(move || {
                let mut unobserved = ();
                let mut fabric = Engine::new(scenario, &mut unobserved, wants, Side::Fabric)?;
                while let Ok(window) = wait_for(&due) {
                    _ = done.send(fabric.run_window(window));
                }
                fabric.into_results()
            });
            lead(&mut hosts, length, move |window, hosts| {
                windows.send(window).ok()?;
                Some([hosts(), wait_for(&outcomes).ok()?])
            });
            fabric.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    } else {
        let mut unobserved = ();
        let mut fabric = Engine::new(scenario, &mut unobserved, wants, Side::Fabric)?;
        lead(&mut hosts, length, |window, hosts| Some([hosts(), fabric.run_window(window)]));
        fabric.into_results()
    };
    let mut results = hosts.into_results()?;
    results.add_fabric(of_fabric?);
    Ok(results)
}

/// Runs windows until a side ends the run. `run_both` runs the fabric through the one that it is given, and
/// calls the function that runs the hosts.
fn lead(
    hosts: &mut Engine,
    length: u64,
    mut run_both: impl FnMut(Window, &mut dyn FnMut() -> Outcome) -> Option<[Outcome; 2]>,
) {
    let (mut to_hosts, mut to_fabric) = (Mail::default(), Mail::default());
    let mut start = 0;
    let mut end = length;
    let mut reported = 0;
    loop {
        let is_last = start == end;
        let mut run_hosts =
            || hosts.run_window(Window { start, end, mail: std::mem::take(&mut to_hosts) });
        let Some([own, other]) = run_both(Window { start, end, mail: to_fabric }, &mut run_hosts)
        else {
            return;
        };
        if is_last {
            return;
        }
        for (time, note) in
            own.notes.into_iter().merge_by(other.notes, |one, other| one.0 <= other.0)
        {
            note.tell(time, hosts.cx.observer);
        }
        if hosts.handled - reported >= EVENTS_BETWEEN_PROGRESS / 4 {
            reported = hosts.handled;
            hosts.cx.report_progress();
        }
        (to_fabric, to_hosts) = (own.mail, other.mail);
        // An empty window delivers what is still on the links, which the audit has to find.
        let is_over = own.is_over || other.is_over || hosts.cx.events.ending.is_some();
        start = own.next.min(other.next).max(end);
        end = if is_over { start } else { start + length };
    }
}

impl Engine<'_> {
    fn run_window(&mut self, Window { start, end, mut mail }: Window) -> Outcome {
        mail.deliver(&mut self.cx, start);
        if start < end {
            self.run_until(end);
        }
        let mail = mail.collect(&mut self.cx);
        let events = &mut self.cx.events;
        let next = events.calendar.peek().into_iter().chain(mail.earliest()).min();
        if next.is_none() {
            events.end(Ending::Finished);
        }
        let notes = std::mem::take(&mut self.cx.notes);
        Outcome { mail, next: next.unwrap_or(end), is_over: events.ending.is_some(), notes }
    }
}

/// A window can be over sooner than a sleeping thread would wake.
fn wait_for<T>(channel: &Receiver<T>) -> Result<T, RecvError> {
    let began = Instant::now();
    loop {
        match channel.try_recv() {
            Ok(message) => return Ok(message),
            Err(TryRecvError::Empty) if began.elapsed() < MAX_SPIN => std::thread::yield_now(),
            Err(_) => return channel.recv(),
        }
    }
}

/// With fewer, a window has too little work to pay for its mail.
const MIN_HOSTS: usize = 512;
const MIN_WINDOW: u64 = 100;
const MAX_SPIN: Duration = Duration::from_millis(2);
