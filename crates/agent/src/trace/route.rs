//! Which path a trace's probes take: their own, many in turn, a followed flow's, or explicit segments.

use std::io;
use std::net::{Ipv6Addr, SocketAddrV6};
use std::os::fd::AsFd;
use std::time::Duration;

use falcon_linux::socket::{
    Departure, FlowWatch, PacketSocket, Probe, ProbeSender, RawSocket, Traffic, Via,
};
use falcon_linux::{Context, Stop, wait_readable};
use falcon_proto::Source;
use falcon_proto::trace::Route;
use falcon_wire::Dscp;
use falcon_wire::follow::Flow;

use super::Config;
use crate::Error;
use crate::flow_sampler::FlowSampler;

#[derive(Debug)]
pub(super) struct Routing {
    /// One for each flow of [`Route::All`], and else just one.
    senders: Vec<ProbeSender>,
    turn: usize,
    is_following: bool,
    /// Of the followed flow. Otherwise it is opened only for bare probes, since it slows every packet.
    watch: Option<FlowWatch>,
    link: PacketSocket,
    sampler: FlowSampler,
    segments: Option<(RawSocket, Vec<Ipv6Addr>)>,
    destination: Ipv6Addr,
}

impl Routing {
    pub(super) fn open(config: &Config) -> Result<Self, Error> {
        let destination = *config.destination.ip();
        let connect = |_| match ProbeSender::connect(config.destination, config.probe_class) {
            Err(error) if is_unreachable(&error) => Err(Error::NoRoute(destination)),
            connected => Ok(connected.cannot(format!("send to {}", config.destination))?),
        };
        let count = if config.route == Route::All { Route::VARIANTS } else { 1 };
        let senders = (0..count).map(connect).collect::<Result<_, _>>()?;
        let watch = match config.route {
            Route::Follow(protocol, ports) => {
                Some(FlowWatch::open(destination, Traffic::Flow(protocol, ports))?)
            }
            _ => None,
        };
        let raw = (!config.segments.is_empty()).then(RawSocket::open).transpose()?;
        let segments = raw.map(|raw| (raw, config.segments.clone()));
        Ok(Self {
            senders,
            turn: 0,
            is_following: watch.is_some(),
            watch,
            link: PacketSocket::sender()?,
            sampler: FlowSampler::default(),
            segments,
            destination,
        })
    }

    /// The followed flow, as last seen.
    pub(super) fn flow(&self) -> Option<(Flow, Departure)> {
        self.sampler
            .seen
            .filter(|_| self.is_following)
            .map(|(flow, departure, _)| (flow, departure))
    }

    /// Waits for the first packet of a followed flow.
    pub(super) fn await_flow(&mut self, timeout: Duration, stop: &Stop) -> Result<(), Error> {
        let is_awaited = self.is_following && self.sampler.seen.is_none();
        let Some(watch) = self.watch.as_ref().filter(|_| is_awaited) else { return Ok(()) };
        wait_readable([watch.as_fd(), stop.as_fd()], Some(timeout))?;
        if self.update_flow().is_none() && !stop.is_given() {
            return Err(Error::SilentFlow(self.destination, timeout));
        }
        Ok(())
    }

    /// Reads the monitored traffic's latest packet, and gives the followed flow's class.
    pub(super) fn update_flow(&mut self) -> Option<Dscp> {
        self.sampler.update(self.watch.as_ref()?);
        self.flow().map(|(_, departure)| departure.class)
    }

    /// Follows a check probe with a bare one, if the path and the traffic call for that.
    pub(super) fn check_flow(&mut self, source: &mut Source) {
        if self.segments.is_some() {
            return;
        }
        if self.watch.is_none() && source.has_plain_router() {
            let traffic = Traffic::Class(*self.local().ip(), source.monitored());
            self.watch = FlowWatch::open(self.destination, traffic).ok();
        }
        self.sampler.check(source, |probe, flow, departure| {
            self.senders[self.turn].send(probe, Via::NextHop(&self.link, flow, departure.next_hop))
        });
    }

    /// The source address and port of the probes.
    pub(super) fn local(&self) -> SocketAddrV6 {
        let own = self.senders[0].local();
        SocketAddrV6::new(self.flow().map_or(*own.ip(), |(flow, _)| flow.source), own.port(), 0, 0)
    }

    /// That of the latest probe.
    pub(super) fn sender(&self) -> &ProbeSender {
        &self.senders[self.turn]
    }

    /// Sends a probe, and gives any error about it or an earlier one.
    pub(super) fn send(&mut self, probe: Probe<'_>) -> Option<io::Error> {
        let via = match (&self.segments, self.is_following) {
            (Some((raw, segments)), _) => {
                Via::Segments { raw, source: *self.sender().local().ip(), label: 0, segments }
            }
            (None, true) => {
                let (flow, departure) = self.flow()?;
                Via::NextHop(&self.link, flow, departure.next_hop)
            }
            (None, false) => {
                self.turn = (self.turn + 1) % self.senders.len();
                Via::Own
            }
        };
        self.sender().send(probe, via).unwrap_or_else(Some)
    }
}

fn is_unreachable(error: &io::Error) -> bool {
    use io::ErrorKind::{AddrNotAvailable, HostUnreachable, NetworkUnreachable};
    matches!(error.kind(), NetworkUnreachable | HostUnreachable | AddrNotAvailable)
}
