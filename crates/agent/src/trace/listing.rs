//! Lists the routers by ICMP, while replies leave some of them out or do not come.

use std::net::{Ipv6Addr, SocketAddrV6};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use falcon_linux::clock;
use falcon_linux::socket::IcmpSocket;
use falcon_proto::traceroute::{Router, Traceroute};
use falcon_proto::{PathReport, Time};
use falcon_wire::Dscp;

use crate::Error;

#[derive(Debug)]
pub(super) struct Listing {
    socket: IcmpSocket,
    destination: SocketAddrV6,
    id: u16,
    traceroute: Option<Traceroute>,
    /// When it starts, unless a reply comes first.
    due: Option<Time>,
    rtt: Duration,
}

impl Listing {
    /// `id` is one that no other trace of this host has.
    pub(super) fn open(destination: SocketAddrV6, id: u16) -> Result<Self, Error> {
        let socket = IcmpSocket::open(destination)?;
        Ok(Self { socket, destination, id, traceroute: None, due: None, rtt: Duration::ZERO })
    }

    pub(super) fn on_probe(&mut self, now: Time) {
        self.due.get_or_insert(now + PATIENCE.max(3 * self.rtt));
    }

    pub(super) fn on_reply(&mut self, now: Time, report: &PathReport) {
        // A host that may see no routers is not shown them another way.
        let has_gaps = report.is_partial || report.unobserved_hops > 0 && !report.is_restricted;
        self.rtt = report.rtt;
        self.due = has_gaps.then_some(now);
        self.traceroute = self.traceroute.take().filter(|_| has_gaps);
    }

    pub(super) fn next_deadline(&self) -> Option<Time> {
        self.traceroute.as_ref().map(Traceroute::next_deadline).or(self.due)
    }

    pub(super) fn is_starting(&self, now: Time) -> bool {
        self.traceroute
            .as_ref()
            .map_or(self.due.is_some_and(|due| due <= now), |it| it.is_starting(now))
    }

    /// Reads what has come, and sends what is due.
    pub(super) fn serve(&mut self, is_readable: bool, class: Dscp) {
        let now = clock::now();
        if self.traceroute.is_none() && self.due.is_some_and(|due| due <= now) {
            self.traceroute = Some(Traceroute::new(now, *self.destination.ip(), self.id));
        }
        let mut buffer = [0; 1280];
        for _ in (0..MAX_AT_ONCE).filter(|_| is_readable) {
            let Some((from, message)) = self.socket.receive(&mut buffer) else { break };
            self.traceroute.iter_mut().for_each(|it| it.receive(clock::now(), from, message));
        }
        if let Some((hop_limit, echo)) =
            self.traceroute.as_mut().and_then(|it| it.poll(clock::now()))
        {
            // One that is not sent counts as lost.
            let _ = self.socket.send(&echo, class.traffic_class(), hop_limit);
        }
    }

    pub(super) fn refuser(&self) -> Option<Ipv6Addr> {
        self.traceroute.as_ref()?.refuser()
    }

    pub(super) fn routers(&self) -> Vec<Router> {
        self.traceroute.as_ref().map(Traceroute::routers).unwrap_or_default()
    }
}

impl AsFd for Listing {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

/// Just before the source's trials start, whose ICMP errors show how far probes get.
const PATIENCE: Duration = Duration::from_millis(240);
const MAX_AT_ONCE: usize = 64;
