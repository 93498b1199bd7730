//! A running trace: a thread probes each target, and this one shows and records what they find.

use std::io::{self, Write};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::time::{Duration, Instant};
use std::{panic, thread};

use anyhow::bail;
use falcon_agent::trace::Tracer;
use falcon_config::Names;
use falcon_linux::Stop;
use falcon_proto::source::Rejection;
use falcon_proto::trace::Event;
use falcon_view::sample::{self, Router, Run, Sample};
use falcon_view::screen::Command;
use falcon_view::{Keep, Session, Trace, duplicate_warning, json};

use super::Arguments;
use super::recorder::Recorder;
use crate::view::{Live, Printer};

struct Watch<'a> {
    arguments: &'a Arguments,
    names: &'a Names,
    started: Instant,
    session: Session,
    recorder: Option<Recorder<'a>>,
    printer: Printer,
    /// For each target. Unlike the session, it outlasts a reset.
    has_reply: Vec<bool>,
}

/// Stops the tracers when dropped, so that joining their threads cannot hang.
struct StopAtEnd<'a>(Option<&'a Stop>);

pub(super) fn run(
    arguments: &Arguments,
    (run, mut tracers): (Run, Vec<Tracer>),
    names: &Names,
    stop: &Stop,
) -> anyhow::Result<()> {
    let recorder = arguments.record.as_deref().map(|path| Recorder::create(path, &run));
    let mut watch = Watch {
        arguments,
        names,
        recorder: recorder.transpose()?,
        started: Instant::now(),
        session: Session::new(run.clone(), Keep::Recent),
        printer: Printer::default(),
        has_reply: vec![false; tracers.len()],
    };
    let run = &run;
    let started = watch.started;
    let outcome = thread::scope(|scope| {
        let (sender, samples) = mpsc::sync_channel(WAITING_SAMPLES);
        let spawn = |(target, tracer)| {
            let sender = sender.clone();
            scope
                .spawn(move || probe(tracer, (run, target, started), arguments.json, &sender, stop))
        };
        let threads: Vec<_> = tracers.iter_mut().enumerate().map(spawn).collect();
        drop(sender);
        let shown = watch.follow(samples, stop);
        let probed = threads.into_iter().map(|thread| thread.join());
        probed.fold(shown, |first, next| {
            first.and(next.unwrap_or_else(|it| panic::resume_unwind(it)))
        })
    });
    watch.finish(outcome, &tracers)
}

/// JSON is written here, so that no other thread's work ages a line.
fn probe(
    tracer: &mut Tracer,
    (run, target, started): (&Run, usize, Instant),
    prints_json: bool,
    samples: &SyncSender<Sample>,
    stop: &Stop,
) -> anyhow::Result<()> {
    let mut unless_done = StopAtEnd(Some(stop));
    let among_several = run.targets.get(target).filter(|_| run.targets.len() > 1);
    let mut known_duplicates = Vec::new();
    let mut listed = Vec::new();
    while let Some(event) = tracer.next_event(stop)? {
        let routers = tracer.routers();
        if prints_json {
            // Standard output flushes at each line's end, in a pipe too.
            io::stdout().write_all(&json::line(
                &event,
                &routers,
                run.synchronized_clocks,
                among_several,
            )?)?;
            warn_of_duplicates(&event, &mut known_duplicates);
        }
        let mut sample = Sample::of(&event, target, started.elapsed(), run.synchronized_clocks);
        if routers != listed {
            sample.routers = Some(routers.iter().map(Router::from).collect());
            listed = routers;
        }
        if samples.send(sample).is_err() {
            break;
        }
    }
    tracer.await_routers(stop)?;
    unless_done.0 = None;
    Ok(())
}

impl Watch<'_> {
    /// Returns when the tracers have ended, or should.
    fn follow(&mut self, samples: Receiver<Sample>, stop: &Stop) -> anyhow::Result<()> {
        let _stop = StopAtEnd(Some(stop));
        let Arguments { json, view, .. } = self.arguments;
        let is_live = !json && view.is_live();
        let mut live = None;
        let mut flushed = Instant::now();
        loop {
            let wait = if live.is_some() { Live::TURN } else { FLUSH_PERIOD };
            let is_new = match samples.recv_timeout(wait) {
                Ok(sample) => self.add(sample).map(|()| true)?,
                Err(RecvTimeoutError::Timeout) => false,
                Err(RecvTimeoutError::Disconnected) => return Ok(()),
            };
            if flushed.elapsed() >= FLUSH_PERIOD {
                self.recorder.as_mut().map_or(Ok(()), Recorder::flush)?;
                flushed = Instant::now();
            }
            let is_listed = self.session.traces().iter().any(Trace::has_routers);
            let goes_on = live.is_some() || is_listed && (is_live || self.recorder.is_some());
            if !self.has_reply.contains(&true) && !goes_on {
                let next_outcome = self.started.elapsed() + self.arguments.interval().0;
                if is_new && self.arguments.count.is_none() && next_outcome >= SILENCE_LIMIT {
                    return Ok(());
                }
            } else if is_live {
                // The clock advances only when no sample is waiting, since samples carry their own times.
                if !is_new {
                    self.session.advance(sample::nanoseconds(self.started.elapsed()));
                }
                let live = match &mut live {
                    Some(live) => live,
                    None => live.insert(Live::open(&self.session)?),
                };
                if live.turn(&mut self.session)? == Some(Command::Quit) {
                    stop.give();
                }
            } else if is_new && !json && view.report.is_none() {
                self.printer.print_if_due(&self.session)?;
            }
        }
    }

    fn add(&mut self, mut sample: Sample) -> anyhow::Result<()> {
        self.has_reply[sample.target] |= sample.reply.is_some();
        // Threads can overtake each other, and a recording's times must not fall.
        sample.time_ns = sample.time_ns.max(self.session.now_ns());
        sample.label(self.names);
        self.recorder.as_mut().map_or(Ok(()), |recorder| recorder.add(&sample))?;
        self.session.add(sample);
        Ok(())
    }

    fn finish(mut self, outcome: anyhow::Result<()>, tracers: &[Tracer]) -> anyhow::Result<()> {
        for (target, tracer) in tracers.iter().enumerate() {
            self.session.list(target, tracer.routers().iter().map(Router::from).collect());
        }
        let has_any =
            self.has_reply.contains(&true) || self.session.traces().iter().any(Trace::has_routers);
        match self.recorder.take() {
            Some(mut recorder) if has_any => recorder.flush()?,
            Some(recorder) => recorder.discard(),
            None => {}
        }
        outcome?;
        match self.arguments.view.report {
            _ if !has_any || self.arguments.json => {}
            Some(format) => format.print(&self.session)?,
            None => self.printer.print_last(&self.session)?,
        }
        let mut silences = Vec::new();
        let mut is_out_silent = false;
        for (tracer, has_reply) in tracers.iter().zip(self.has_reply) {
            // The direction out says why.
            let is_explained = tracer.is_reverse() && is_out_silent;
            if !has_reply && !is_explained {
                silences.push(tracer.explain_silence());
            } else if tracer.rejected().iter().any(|(reason, _)| reason != Rejection::NotAwaited) {
                eprintln!("falcon: warning: rejected replies: {}", tracer.rejected());
            }
            is_out_silent = !has_reply;
        }
        silences.dedup();
        if silences.is_empty() { Ok(()) } else { bail!(silences.join("\nfalcon: ")) }
    }
}

impl Drop for StopAtEnd<'_> {
    fn drop(&mut self) {
        self.0.inspect(|stop| stop.give());
    }
}

fn warn_of_duplicates(event: &Event, known: &mut Vec<u16>) {
    let Event::Reply(reply) = event else { return };
    for id in reply.report.duplicate_nodes() {
        if !known.contains(&id.0) {
            eprintln!("falcon: warning: {}", duplicate_warning(id.0));
            known.push(id.0);
        }
    }
}

/// Beyond this, the tracers wait for a slow terminal or disk.
const WAITING_SAMPLES: usize = 4096;
/// About as much of a recording is lost if the process is killed.
const FLUSH_PERIOD: Duration = Duration::from_millis(100);
/// Without `--count`, destinations of which none has answered are given up at the last timeout
/// within this time.
const SILENCE_LIMIT: Duration = Duration::from_secs(3);
