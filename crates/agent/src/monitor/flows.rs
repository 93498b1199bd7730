//! Bare probes for the paths that cross a router without FALCON.
//!
//! Each open watch slows every packet of the host a little, so the paths take turns at a few.

use std::net::SocketAddrV6;
use std::time::Duration;

use falcon_linux::clock;
use falcon_linux::socket::{FlowWatch, PacketSocket, ProbeSender, Traffic, Via};
use falcon_proto::{Source, Time};
use falcon_wire::Dscp;

use crate::flow_sampler::FlowSampler;

pub(super) struct Flows {
    link: PacketSocket,
    leases: Vec<Lease>,
}

struct Lease {
    path: (SocketAddrV6, Dscp),
    watch: FlowWatch,
    sampler: FlowSampler,
    /// The check probes left to it, unless its flow is late.
    turns: u8,
    /// When another path may take the watch.
    end: Time,
}

impl Flows {
    pub(super) fn open() -> Result<Self, falcon_linux::Error> {
        Ok(Self { link: PacketSocket::sender()?, leases: Vec::new() })
    }

    pub(super) fn update(&mut self, path: (SocketAddrV6, Dscp)) {
        if let Some(lease) = self.leases.iter_mut().find(|lease| lease.path == path) {
            lease.sampler.update(&lease.watch);
        }
    }

    /// Call it right after a check probe to `responder` has left.
    pub(super) fn check(&mut self, responder: SocketAddrV6, source: &mut Source, by: &ProbeSender) {
        let now = clock::now();
        let path = (responder, source.monitored());
        let Some(lease) = self.leases.iter_mut().find(|lease| lease.path == path) else {
            if source.has_plain_router() {
                source.check_flow(now, None);
                self.lease(now, path);
            }
            return;
        };
        lease.turns = if source.suspects_flow() { TURNS } else { lease.turns.saturating_sub(1) };
        lease.end = if lease.turns == 0 { now } else { now + SILENCE };
        lease.sampler.check(source, |probe, flow, departure| {
            by.send_to(responder, probe, Via::NextHop(&self.link, flow, departure.next_hop))
        });
    }

    fn lease(&mut self, now: Time, path: (SocketAddrV6, Dscp)) -> Option<()> {
        let ended = self.leases.iter().position(|lease| lease.end <= now);
        let reused = if self.leases.len() < MAX_LEASES { None } else { Some(ended?) };
        let (responder, class) = path;
        let local = ProbeSender::connect(responder, class).ok()?.local();
        let traffic = Traffic::Class(*local.ip(), class);
        let watch = match reused.map(|at| self.leases.remove(at).watch) {
            Some(watch) => watch.turn_to(*responder.ip(), traffic).map(|()| watch).ok()?,
            None => FlowWatch::open(*responder.ip(), traffic).ok()?,
        };
        let sampler = FlowSampler::default();
        self.leases.push(Lease { path, watch, sampler, turns: TURNS, end: now + SILENCE });
        Some(())
    }
}

const MAX_LEASES: usize = 8;
const TURNS: u8 = 4;
/// A path that has sent no check probe for so long is down or gone.
const SILENCE: Duration = Duration::from_secs(30);
