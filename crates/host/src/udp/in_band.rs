//! A sender's probe on a sample of its data packets (F3), and the replies that come back on feedback
//! (F11).

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::task::{Context, Poll};
use std::time::Duration;

use falcon_cm::{Dscp, Time};
use falcon_proto::probing::{self, Policy};
use falcon_proto::{PathReport, Sampler, Sampling, source};
use falcon_runtime::{clock, probes};
use falcon_wire::header::{self, HeaderBytes, Kind};
use falcon_wire::{Keys, Namespace, Packet, ipv6, udp_trace};
use socket2::SockRef;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::net::UdpSocket;

use super::OVERHEAD;
use super::tap::Tap;
use crate::protocol::Command;
use crate::{Stream, pmtu};

/// How a sender probes its path with its own data packets.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct InBand {
    /// How often.
    pub sampling: Sampling,
    /// The class in which replies should travel.
    pub return_class: Dscp,
    /// The domain's IOAM namespace.
    pub namespace: Namespace,
    /// With any, only sealed replies give reports.
    pub keys: Keys,
}

impl InBand {
    /// In the default namespace, with replies in the priority class.
    pub fn new(sampling: Sampling) -> Self {
        let namespace = Namespace::DEFAULT;
        Self { sampling, return_class: Dscp::PRIORITY, namespace, keys: Keys::default() }
    }
}

impl Stream {
    pub(super) fn report_path(&self, report: &PathReport) {
        let mut client = self.shared().lock();
        if client.report_path(self.handle(), report) {
            // The report may have opened the window, and any command makes the manager issue grants.
            self.shared().submit(client, Command::Ping);
        }
    }
}

pub(super) struct Prober {
    pub(super) sampler: Sampler,
    path: probing::Prober,
    tap: AsyncFd<Tap>,
    destination: IpAddr,
    /// The longest payload with room for the longest probe (F6), and when that was looked up. A
    /// stream's static MTU may be below the path's, and so leave room by itself.
    room: (usize, Time),
}

impl Prober {
    pub(super) fn open(settings: InBand, socket: &UdpSocket, class: Dscp) -> io::Result<Self> {
        let SocketAddr::V6(own) = socket.local_addr()? else {
            return Err(io::Error::other("in-band probes need IPv6"));
        };
        SockRef::from(socket).set_unicast_hops_v6(source::HOP_LIMIT.into())?;
        let tap = Tap::open(Kind::Return, settings.namespace, own.port())?;
        let mut config = source::Config::default();
        config.monitored = class;
        config.return_class = settings.return_class;
        config.namespace = settings.namespace;
        config.measures_feedback_delays = true;
        config.keys = settings.keys;
        let mut prober = Self {
            sampler: Sampler::new(settings.sampling),
            path: probing::Prober::new(probes::new_source(config)?, Policy::PLAIN),
            // SAFETY: a tap owns its one descriptor, and closes it only when dropped.
            tap: unsafe { AsyncFd::register_with_interest(tap, Interest::READABLE) }?,
            destination: socket.peer_addr()?.ip(),
            room: (0, Time::ZERO),
        };
        prober.measure_room();
        Ok(prober)
    }

    /// The longest payload that can carry the probe.
    pub(super) fn room(&self) -> usize {
        self.room.0
    }

    pub(super) fn measure_room(&mut self) {
        let mtu = pmtu::or_minimum(self.destination);
        self.room = ((mtu as usize).saturating_sub(OVERHEAD + header::MAX_PROBE_LEN), clock::now());
    }

    /// What the next datagram needs, if that is to be a sample. It must then leave alone.
    pub(super) fn sample(
        &mut self,
        now: Time,
        payload: usize,
        rtt: Option<Duration>,
    ) -> Option<Sample> {
        if !self.sampler.is_due(now, rtt) {
            return None;
        }
        if now - self.room.1 >= ROOM_LIFETIME {
            self.measure_room();
        }
        if payload > self.room() {
            return None;
        }
        let is_copy = self.sampler.needs_copy(now, rtt);
        self.sampler.on_sample(now);
        Some(Sample { header: self.path.probe(now, Duration::ZERO), is_copy })
    }

    /// The report of the next reply, if that was awaited and is of the present path, and the
    /// feedback that it carries.
    pub(super) fn poll_reply<'a>(
        &mut self,
        cx: &mut Context<'_>,
        buffer: &'a mut [u8; ipv6::MIN_MTU],
    ) -> Option<(Option<PathReport>, &'a [u8])> {
        let len = loop {
            let Poll::Ready(Ok(mut ready)) = self.tap.poll_read_ready(cx) else { return None };
            if let Ok(received) = ready.try_io(|tap| tap.get_ref().receive(buffer)) {
                break received.map_or(0, |(len, _)| len);
            }
        };
        let packet = &buffer[..len];
        let report =
            self.path.receive(clock::now(), packet).ok().flatten().map(|reply| reply.report);
        if report.is_some() {
            self.sampler.on_reply();
        }
        let udp = Packet::parse(packet).and_then(|packet| packet.udp()).ok();
        let feedback = udp.and_then(|udp| {
            udp_trace::data_after(udp.payload, self.path.source.config().namespace)
        });
        Some((report.filter(|report| !report.is_outdated), feedback.unwrap_or_default()))
    }
}

/// The probe for one datagram.
pub(super) struct Sample {
    header: HeaderBytes,
    /// Whether the datagram is also to be sent without the probe, which the path may drop.
    pub(super) is_copy: bool,
}

impl Sample {
    /// Sends the datagram with the probe, on a connected socket.
    pub(super) fn send(&self, socket: &UdpSocket, datagram: &[u8]) -> io::Result<()> {
        probes::send(socket, None, self.header.as_ref(), datagram)
    }
}

/// As often as a stream asks for its own MTU.
const ROOM_LIFETIME: Duration = Duration::from_millis(500);
