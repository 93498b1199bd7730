//! Which path a trace's probes take: their own, many in turn, a followed flow's, or explicit segments.

use std::io;
use std::net::{Ipv6Addr, SocketAddrV6};
use std::os::fd::AsFd;
use std::time::Duration;

use falcon_linux::socket::{
    Departure, FlowWatch, PacketSocket, Probe, ProbeSender, RawSocket, Traffic, Via,
};
use falcon_linux::{Context, Stop, clock, wait_readable};
use falcon_proto::address::is_ipv4;
use falcon_proto::source::SeenFlow;
use falcon_proto::trace::Route;
use falcon_proto::{PathReport, Source, Time};
use falcon_wire::Dscp;
use falcon_wire::follow::Flow;

use super::Config;
use crate::Error;
use crate::disguise::Disguise;
use crate::flow_survey::FlowSurvey;

#[derive(Debug)]
pub(super) struct Routing {
    /// One for each flow of [`Route::All`], and else just one.
    senders: Vec<ProbeSender>,
    turn: usize,
    /// The one that the next packet leaves by, out of turn.
    chosen: Option<usize>,
    kind: Kind,
    responder: SocketAddrV6,
    /// Over IPv4. Over IPv6, a probe that follows a flow always looks like it.
    disguise: Option<Disguise>,
}

#[derive(Debug)]
enum Kind {
    /// The probes are a flow of their own, and bare probes imitate the host's flows.
    Own(Option<FlowSurvey>),
    Following {
        watch: FlowWatch,
        link: PacketSocket,
        seen: Option<(Flow, Departure, Time)>,
    },
    Segments(RawSocket, Vec<Ipv6Addr>),
}

impl Routing {
    pub(super) fn open(config: &Config) -> Result<Self, Error> {
        let destination = *config.destination.ip();
        let connect = |_| match ProbeSender::connect(config.destination, config.probe_class) {
            Err(error) if is_unreachable(&error) => Err(Error::NoRoute(destination.to_canonical())),
            connected => Ok(connected.cannot(format!("send to {}", destination.to_canonical()))?),
        };
        let count = if config.route == Route::All { Route::VARIANTS } else { 1 };
        let senders = (0..count).map(connect).collect::<Result<_, _>>()?;
        let kind = match config.route {
            _ if !config.segments.is_empty() => {
                Kind::Segments(RawSocket::open()?, config.segments.clone())
            }
            Route::Follow(protocol, ports) => Kind::Following {
                watch: FlowWatch::open(Traffic::Flow(destination, protocol, ports))?,
                link: PacketSocket::sender()?,
                seen: None,
            },
            _ if config.route == Route::All || config.source.is_reverse => Kind::Own(None),
            _ => {
                let mut survey = FlowSurvey::open()?;
                survey.set_paths([(config.destination, config.source.monitored)].into_iter())?;
                Kind::Own(Some(survey))
            }
        };
        let disguise = is_ipv4(destination).then(|| Disguise::new(true));
        Ok(Self { senders, turn: 0, chosen: None, kind, responder: config.destination, disguise })
    }

    /// Says whether the probes that are outstanding have been lost for looking like their flow.
    pub(super) fn on_probe(&mut self, now: Time) -> bool {
        self.turn = (self.turn + 1) % self.senders.len();
        self.changes_disguise(|disguise| disguise.on_probe(now))
    }

    /// Says whether it came too early to count, since only now can probes take the flow's path.
    pub(super) fn on_reply(&mut self, now: Time, report: &PathReport) -> bool {
        self.changes_disguise(|disguise| _ = disguise.on_reply(now, report))
    }

    fn changes_disguise(&mut self, event: impl FnOnce(&mut Disguise)) -> bool {
        let Some(disguise) = &mut self.disguise else { return false };
        let was_worn = disguise.is_worn();
        event(disguise);
        disguise.is_worn() != was_worn && matches!(self.kind, Kind::Following { .. })
    }

    /// The followed flow, as last seen.
    pub(super) fn flow(&self) -> Option<(Flow, Departure)> {
        let Kind::Following { seen, .. } = self.kind else { return None };
        seen.map(|(flow, departure, _)| (flow, departure))
    }

    /// Waits for the first packet of a followed flow.
    pub(super) fn await_flow(&mut self, timeout: Duration, stop: &Stop) -> Result<(), Error> {
        let Kind::Following { watch, seen: None, .. } = &self.kind else { return Ok(()) };
        wait_readable([watch.as_fd(), stop.as_fd()], Some(timeout))?;
        if self.update_flow()?.is_none() && !stop.is_given() {
            return Err(Error::SilentFlow(self.responder.ip().to_canonical(), timeout));
        }
        Ok(())
    }

    /// Reads the monitored traffic's latest packets, and gives the followed flow's class.
    pub(super) fn update_flow(&mut self) -> Result<Option<Dscp>, Error> {
        let now = clock::now();
        match &mut self.kind {
            Kind::Own(Some(survey)) => survey.update(now)?,
            Kind::Following { watch, seen, .. } => {
                *seen =
                    watch.take().pop().map(|(flow, departure)| (flow, departure, now)).or(*seen);
            }
            _ => {}
        }
        Ok(self.flow().map(|(_, departure)| departure.class))
    }

    /// Follows a check probe with a bare one, if there is traffic.
    pub(super) fn check_flow(&self, source: &mut Source) {
        let now = clock::now();
        match &self.kind {
            Kind::Own(Some(survey)) => survey.check(self.responder, source, self.sender()),
            &Kind::Following { ref link, seen: Some((flow, departure, at)), .. } => {
                let live = (now - at < FLOW_MEMORY)
                    .then_some(SeenFlow { flow, is_long: departure.is_long });
                if let Some((_, header)) = source.check_flow(now, Some(live.as_slice())) {
                    let probe = Probe::bare(&header, source, departure.is_long);
                    // One that is not sent counts as lost.
                    let _ = self.sender().send(probe, Via::NextHop(link, flow, departure.next_hop));
                }
            }
            _ => {}
        }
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

    /// Has the next packet take the path of the probes from this port.
    pub(super) fn send_next_from(&mut self, port: Option<u16>) {
        self.chosen = self.senders.iter().position(|sender| Some(sender.local().port()) == port);
    }

    /// Sends a probe, and gives any error about it or an earlier one.
    pub(super) fn send(&mut self, probe: Probe<'_>) -> Option<io::Error> {
        let via = match &self.kind {
            Kind::Segments(raw, segments) => {
                Via::Segments { raw, source: *self.sender().local().ip(), label: 0, segments }
            }
            Kind::Following { link, .. } => {
                let (flow, departure) = self.flow()?;
                Via::NextHop(link, flow, departure.next_hop)
            }
            Kind::Own(_) => Via::Own,
        };
        let imitates = self.disguise.as_ref().is_none_or(Disguise::is_worn);
        let sender = self.chosen.take().unwrap_or(self.turn);
        self.senders[sender].send(Probe { imitates, ..probe }, via).unwrap_or_else(Some)
    }
}

fn is_unreachable(error: &io::Error) -> bool {
    use io::ErrorKind::{AddrNotAvailable, HostUnreachable, NetworkUnreachable};
    matches!(error.kind(), NetworkUnreachable | HostUnreachable | AddrNotAvailable)
}

/// After so long without a packet, a flow has ended.
const FLOW_MEMORY: Duration = Duration::from_secs(1);
