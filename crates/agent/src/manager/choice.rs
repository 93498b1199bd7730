//! Path choice for this host's streams: a chooser for each, whose steps become probes and moves.

mod settings;
mod steered;

pub use self::settings::{PathSettings, SegmentLists};

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use falcon_cm::StreamId;
use falcon_cm::choice::Step;
use falcon_host::Detour;
use falcon_host::daemon::Streams;
use falcon_linux::clock;
use falcon_linux::relabel::Relabeller;
use falcon_proto::Time;
use falcon_proto::probing::Reply;
use tracing::{info, warn};

use self::steered::{Move, Steered};
use super::flow::Target;
use super::probes::Probes;
use super::tcp::Tcp;
use crate::Error;

#[derive(Debug, Default)]
pub(super) struct Paths {
    settings: PathSettings,
    steered: HashMap<StreamId, Steered>,
    /// Present if the kernel's TCP sockets can move.
    relabeller: Option<Relabeller>,
    /// The TCP sockets that are slowed until their data pauses, and when to poll them again.
    held: HashSet<StreamId>,
    next_poll: Time,
    quiet_until: Time,
}

impl Paths {
    pub(super) fn new(settings: PathSettings) -> Self {
        Self { settings, ..Self::default() }
    }

    pub(super) fn include_tcp(&mut self) -> Result<(), Error> {
        self.relabeller = self.settings.by_label.then(Relabeller::load).transpose()?;
        Ok(())
    }

    /// Sends a probe along the path that a stream is on, and looks for another if that has gone silent.
    pub(super) fn probe(&mut self, streams: &mut Streams, probes: &mut Probes, id: StreamId) {
        let now = clock::now();
        self.check_flow(streams, id);
        if self.steered.get_mut(&id).is_some_and(|steered| steered.falls_silent(now)) {
            self.take_steps(now, streams, probes, id);
        }
        let Some(&origin) = streams.origin(id) else { return };
        let target = self.steered.get_mut(&id).and_then(|steered| steered.present(&origin));
        probes.send(&mut streams.core, id, &origin, target);
    }

    /// Takes in the reply to a probe of the stream's own path, or of a candidate.
    pub(super) fn report(
        &mut self,
        streams: &mut Streams,
        probes: &mut Probes,
        id: StreamId,
        reply: Reply,
    ) {
        let now = clock::now();
        let Some(origin) = streams.origin(id) else { return };
        let Ok(sent) = streams.core.sent(id) else { return };
        let Ok(mtu) = streams.core.mtu(id) else { return };
        self.check_flow(streams, id);
        if !self.steered.contains_key(&id) {
            let has_tcp = self.relabeller.is_some();
            let steered = Steered::new(origin, &self.settings, has_tcp, mtu, sent);
            self.steered.extend(steered.map(|steered| (id, steered)));
        }
        if let Some(steered) = self.steered.get_mut(&id) {
            steered.report(now, sent, &reply);
            self.take_steps(now, streams, probes, id);
        }
    }

    pub(super) fn forget(&mut self, id: StreamId) {
        let flow = self.steered.remove(&id).and_then(|steered| steered.tcp);
        if let Some((relabeller, flow)) = self.relabeller.as_mut().zip(flow) {
            relabeller.forget(&flow);
        }
    }

    pub(super) fn next_deadline(&self) -> Option<Time> {
        (!self.held.is_empty()).then_some(self.next_poll)
    }

    /// A socket cannot be stopped, so it is paced so slowly that one gap between its packets is long
    /// enough. Once that gap has begun, the rate can be its own again.
    pub(super) fn hold_tcp(&mut self, now: Time, streams: &mut Streams, tcp: &mut Tcp) {
        if now < self.next_poll {
            return;
        }
        self.next_poll = now + POLL_PERIOD;
        self.held.retain(|&id| {
            let moving = self.steered.get_mut(&id).zip(self.relabeller.as_ref());
            let pause =
                moving.and_then(|(steered, relabeller)| steered.follow_tcp(now, relabeller));
            let is_needed = |&(gap, silence): &(Duration, Duration)| silence < gap * 3 / 4;
            let gap = pause.filter(is_needed).map(|(gap, _)| gap * 5 / 4);
            tcp.space_packets(streams, id, gap);
            pause.is_some()
        });
    }

    /// Drops a stream's state if it now declares another flow.
    fn check_flow(&mut self, streams: &Streams, id: StreamId) {
        let known = self.steered.get(&id).zip(streams.origin(id));
        if known.is_some_and(|(steered, origin)| !steered.is_for(origin)) {
            self.forget(id);
        }
    }

    fn take_steps(&mut self, now: Time, streams: &mut Streams, probes: &mut Probes, id: StreamId) {
        let Some(steered) = self.steered.get_mut(&id) else { return };
        let Some(&origin) = streams.origin(id) else { return };
        while let Some(step) = steered.chooser.poll() {
            let (to, gap) = match step {
                Step::Move { to, gap, .. } => (to, gap),
                Step::Probe(candidate) => {
                    probes.send_candidate(id, candidate, &steered.target(candidate));
                    continue;
                }
            };
            let Target { label, segments } = steered.target(to);
            let gap = if steered.tcp.is_some() { gap.min(steered.longest_tcp_gap()) } else { gap };
            steered.moving = Some(Move { to, gap, since: now });
            let outcome = match steered.tcp.zip(self.relabeller.as_mut()) {
                Some((flow, relabeller)) => {
                    self.held.insert(id);
                    relabeller.relabel(&falcon_wire::follow::Flow { label, ..flow }, gap)
                }
                None => {
                    streams.send_detour(id, Detour::new(label, segments.clone(), gap));
                    Ok(())
                }
            };
            if now >= self.quiet_until {
                self.quiet_until = now + QUIET;
                let id = id.0;
                let to = origin.destination;
                match outcome {
                    Ok(()) if segments.is_empty() => {
                        info!("stream {id} to {to} moves to flow label {label:#x}")
                    }
                    Ok(()) => info!("stream {id} to {to} moves to the segments {segments:?}"),
                    Err(error) => warn!("stream {id} to {to} cannot move: {error}"),
                }
            }
        }
    }
}

const POLL_PERIOD: Duration = Duration::from_millis(1);
/// The minimum time between two log lines, however many streams move.
const QUIET: Duration = Duration::from_secs(1);
