//! Finds this host's flows on the monitored paths, so that bare probes can imitate each.
//!
//! One watch serves all paths. It leaves out the flows that it has already seen, so a light flow is
//! found as soon as a heavy one.

use std::collections::HashMap;
use std::net::{Ipv6Addr, SocketAddrV6};
use std::num::NonZeroU32;
use std::time::Duration;

use falcon_linux::clock;
use falcon_linux::socket::{FlowWatch, Probe, ProbeSender, RawSocket, Traffic, Via};
use falcon_proto::source::SeenFlow;
use falcon_proto::{Source, Time};
use falcon_wire::Dscp;

use crate::Error;

#[derive(Debug)]
pub(crate) struct FlowSurvey {
    watch: FlowWatch,
    raw: RawSocket,
    paths: Vec<Path>,
    places: HashMap<(Ipv6Addr, Dscp), usize>,
    /// The paths take turns, a batch for each round.
    round: usize,
    round_start: Time,
    /// The keys of the round's paths that may show more flows, each with its place.
    watched: Vec<(u32, usize)>,
    /// The keys of the flows that the round has shown.
    known: Vec<u32>,
}

#[derive(Debug)]
struct Path {
    responder: SocketAddrV6,
    class: Dscp,
    flows: Vec<Sighting>,
    is_surveyed: bool,
}

#[derive(Debug)]
struct Sighting {
    seen: SeenFlow,
    uplink: Option<NonZeroU32>,
    round: usize,
}

impl FlowSurvey {
    pub(crate) fn open() -> Result<Self, Error> {
        Ok(Self {
            watch: FlowWatch::open(Traffic::Unseen { paths: &[], flows: &[] })?,
            raw: RawSocket::open()?,
            paths: Vec::new(),
            places: HashMap::new(),
            round: 0,
            round_start: Time::ZERO,
            watched: Vec::new(),
            known: Vec::new(),
        })
    }

    pub(crate) fn set_paths(
        &mut self,
        paths: impl Iterator<Item = (SocketAddrV6, Dscp)>,
    ) -> Result<(), Error> {
        let new =
            |(responder, class)| Path { responder, class, flows: Vec::new(), is_surveyed: false };
        self.paths = paths.map(new).collect();
        let places = self.paths.iter().enumerate();
        self.places = places.map(|(at, path)| ((*path.responder.ip(), path.class), at)).collect();
        self.start_round(clock::now(), 0)
    }

    /// Call it every few milliseconds, or with each probe.
    pub(crate) fn update(&mut self, now: Time) -> Result<(), Error> {
        let sightings = self.watch.take();
        let is_over = now - self.round_start >= ROUND;
        if is_over || sightings.is_empty() && now - self.round_start >= FIRST_LOOK {
            let batch = self.batch();
            self.paths[batch].iter_mut().for_each(|path| path.is_surveyed = true);
        }
        for (flow, departure) in &sightings {
            let key = Traffic::path_key(flow.source, flow.destination, departure.class);
            let Some(&(_, place)) = self.watched.iter().find(|it| it.0 == key) else { continue };
            let flows = &mut self.paths[place].flows;
            flows.retain(|it| it.seen.flow != *flow);
            flows.push(Sighting {
                seen: SeenFlow { flow: *flow, is_long: departure.is_long },
                uplink: NonZeroU32::new(departure.next_hop.ifindex),
                round: self.round,
            });
            self.known.push(Traffic::flow_key(key, flow));
            if flows.iter().filter(|it| it.round == self.round).count() >= MAX_FLOWS {
                self.watched.retain(|it| it.0 != key);
            }
        }
        if self.known.len() > Traffic::MAX_KEYS {
            // The paths that have shown nothing yet come first.
            let is_silent = |path: &Path| path.flows.iter().all(|it| it.round != self.round);
            self.watched.retain(|&(_, place)| is_silent(&self.paths[place]));
            self.known.clear();
        }
        if is_over {
            self.start_round(now, self.round + 1)?;
        } else if !sightings.is_empty() {
            self.turn_watch()?;
        }
        Ok(())
    }

    /// Sends the bare probe that follows a check probe, if any. One that is not sent counts as lost.
    pub(crate) fn check(&self, responder: SocketAddrV6, source: &mut Source, by: &ProbeSender) {
        let path = &self.paths[self.places[&(*responder.ip(), source.monitored())]];
        let flows: Vec<_> = path.flows.iter().map(|it| it.seen).collect();
        let flows = path.is_surveyed.then_some(&flows[..]);
        let Some((index, header)) = source.check_flow(clock::now(), flows) else { return };
        let Sighting { seen, uplink, .. } = path.flows[index];
        let probe = Probe::bare(&header, source, seen.is_long);
        // The port under a VLAN or a bridge shows packets too, and has no route.
        let _ = (by.send_to(responder, probe, Via::Flow(&self.raw, seen.flow, uplink)))
            .or_else(|_| by.send_to(responder, probe, Via::Flow(&self.raw, seen.flow, None)));
    }

    fn batches(&self) -> usize {
        self.paths.len().div_ceil(Traffic::MAX_KEYS).max(1)
    }

    fn batch(&self) -> std::ops::Range<usize> {
        let start = self.round % self.batches() * Traffic::MAX_KEYS;
        start..self.paths.len().min(start + Traffic::MAX_KEYS)
    }

    fn start_round(&mut self, now: Time, round: usize) -> Result<(), Error> {
        self.round = round;
        self.round_start = now;
        self.known.clear();
        self.watched.clear();
        let oldest = round.saturating_sub(REMEMBERED_TURNS * self.batches());
        for place in self.batch() {
            let path = &mut self.paths[place];
            path.flows.retain(|it| it.round >= oldest);
            // Without a route there is no traffic.
            let Ok(routed) = ProbeSender::connect(path.responder, path.class) else { continue };
            let key = Traffic::path_key(*routed.local().ip(), *path.responder.ip(), path.class);
            self.watched.push((key, place));
        }
        self.turn_watch()
    }

    fn turn_watch(&self) -> Result<(), Error> {
        let paths: Vec<_> = self.watched.iter().map(|it| it.0).collect();
        Ok(self.watch.turn_to(Traffic::Unseen { paths: &paths, flows: &self.known })?)
    }
}

const ROUND: Duration = Duration::from_millis(500);
/// A flow that can fill a queue has shown itself by then.
const FIRST_LOOK: Duration = Duration::from_millis(50);
/// A flow that its path's last two turns have not shown has ended.
const REMEMBERED_TURNS: usize = 2;
/// Of one path in one round.
const MAX_FLOWS: usize = 8;
