//! `falcon trace` for one destination: probes at a fixed interval, whatever the RTT, and gives each
//! reply or timeout as it happens.

mod listing;
mod queries;
mod route;
mod silence;

use std::collections::VecDeque;
use std::io;
use std::net::{Ipv6Addr, SocketAddrV6};
use std::os::fd::AsFd;
use std::time::Duration;

use falcon_linux::netlink::Changes;
use falcon_linux::prerequisites::{self, Capability};
use falcon_linux::queues::Settings;
use falcon_linux::socket::{Batch, PacketSocket, Probe};
use falcon_linux::{Context, Stop, clock, wait_readable};
use falcon_proto::address::is_ipv4;
use falcon_proto::probing::{Policy, Prober};
use falcon_proto::source::{Rejection, ReversePath};
use falcon_proto::trace::{Event, Local, Reply, Route};
use falcon_proto::traceroute::Router;
use falcon_proto::{Counters, PathReport, Time, source};
use falcon_runtime::probes::new_source;
use falcon_wire::header::{HeaderBytes, Kind};
use falcon_wire::message::Message;
use falcon_wire::{Block, Dscp, Fields, Packet, ipv4};

use self::listing::Listing;
use self::queries::Queries;
use self::route::Routing;
use crate::Error;
use crate::mirror::Mirror;
use crate::uplinks::{Class, Uplinks};

/// What to probe, and how often.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Config {
    /// The responder. An IPv4 address is mapped.
    pub destination: SocketAddrV6,
    /// The time between probes.
    pub interval: Duration,
    /// Whether that time grows while the responder is at its limit (F30).
    pub slows_down: bool,
    /// How many to send; `None` for no end.
    pub count: Option<u64>,
    /// The class in which the probe travels. In the monitored class it waits in the queues that it
    /// measures.
    pub probe_class: Dscp,
    /// Which path they take.
    pub route: Route,
    /// Whether this host's TAI clock agrees with the destination's.
    pub is_synchronized: bool,
    /// What each probe asks for.
    pub source: source::Config,
    /// The layout of this host's own uplink.
    pub uplink: Settings,
    /// The segments that steer the probe, if any. They take the place of `route`.
    pub segments: Vec<Ipv6Addr>,
    /// How the responder finds the reverse path.
    pub reverse_path: ReversePath,
    /// Whether the class of a followed flow is monitored, in place of the one in `source`.
    pub monitors_flows_class: bool,
    /// Whether congested nodes are asked who fills their queues.
    pub wants_talkers: bool,
    /// The domain's SID block, which only a source in reverse needs.
    pub block: Block,
}

impl Config {
    /// Probes the default port of `destination` without end, in the priority class.
    pub fn new(destination: Ipv6Addr, interval: Duration) -> Self {
        let mut source = source::Config::default();
        source.fields = source.fields | Fields::DIAGNOSTICS;
        source.seeks_last_node = true;
        Self {
            destination: SocketAddrV6::new(destination, falcon_wire::DEFAULT_PORT, 0, 0),
            interval,
            slows_down: false,
            count: None,
            probe_class: Dscp::PRIORITY,
            route: Route::Own,
            is_synchronized: false,
            source,
            uplink: Settings::default(),
            segments: Vec::new(),
            reverse_path: ReversePath::default(),
            monitors_flows_class: false,
            wants_talkers: false,
            block: Block::DEFAULT,
        }
    }
}

/// Probes one destination.
#[derive(Debug)]
pub struct Tracer {
    config: Config,
    prober: Prober,
    routing: Routing,
    listener: PacketSocket,
    /// In reverse.
    mirror: Option<Mirror>,
    /// Unless echo requests would take another way than the probes.
    listing: Option<Listing>,
    queries: Queries,
    changes: Changes,
    uplinks: Uplinks,
    /// The ifindex of the route to the destination, and when that was looked up.
    route: (Option<u32>, Time),
    batch: Batch,
    replies: VecDeque<PathReport>,
    next_probe: Time,
    sent: u64,
    last_error: Option<io::Error>,
    /// Why the latest reply to this host was not accepted.
    rejection: Option<Rejection>,
    rejected: Counters<Rejection>,
}

impl Tracer {
    /// Opens the sockets. The first probe leaves with the first [`Self::next_event`].
    pub fn open(mut config: Config) -> Result<Self, Error> {
        prerequisites::require("probing", &[Capability::NetRaw])?;
        let routing = Routing::open(&config)?;
        clock::sharpen_timers();
        config.source.is_ipv4 = is_ipv4(*config.destination.ip());
        config.source.is_standalone = config.segments.is_empty();
        let port = routing.local().port();
        let is_reverse = config.source.is_reverse;
        let mirror = is_reverse.then(|| Mirror::open(&config.source, config.block, port));
        let is_listed = !is_reverse && config.segments.is_empty() && config.route != Route::All;
        let listing = is_listed.then(|| Listing::open(config.destination, port));
        let mut source = new_source(config.source).cannot("get random bytes")?;
        source.set_reverse_path(config.reverse_path.clone());
        // A check takes many probes of the same path.
        let policy = Policy {
            checks_after: (config.route != Route::All).then_some(0),
            ..Policy::DIAGNOSTIC
        };
        Ok(Self {
            prober: Prober::new(source, policy),
            routing,
            listener: PacketSocket::listen(Kind::Return, config.source.namespace)?,
            mirror: mirror.transpose()?,
            listing: listing.transpose()?,
            queries: Queries::default(),
            changes: Changes::open()?,
            uplinks: Uplinks::open(config.uplink.clone())?,
            route: (None, Time::ZERO),
            batch: Batch::default(),
            replies: VecDeque::new(),
            next_probe: clock::now(),
            sent: 0,
            last_error: None,
            rejection: None,
            rejected: Counters::default(),
            config,
        })
    }

    /// Probes until something happens. Gives `None` on `stop`, or once every probe has been
    /// answered or timed out.
    pub fn next_event(&mut self, stop: &Stop) -> Result<Option<Event>, Error> {
        self.routing.await_flow(self.config.source.timeout, stop)?;
        loop {
            if let Some(report) = self.replies.pop_front() {
                let local = self.read_uplink(report.monitored);
                let nodes = self.queries.nodes(clock::now(), &report);
                return Ok(Some(Event::Reply(Box::new(Reply {
                    report,
                    local,
                    timestamp_ns: clock::timestamp_ns(),
                    route: self.config.route,
                    nodes,
                }))));
            }
            let now = clock::now();
            if let Some(probe) = self.prober.source.poll_unanswered(now) {
                return Ok(Some(Event::Timeout(probe)));
            }
            if self.config.slows_down {
                self.next_probe = self.next_probe.max(self.prober.source.next_probe());
            }
            let counted = self.sent - self.prober.source.withdrawn();
            let next_probe =
                self.config.count.is_none_or(|count| counted < count).then_some(self.next_probe);
            let awaited = next_probe.into_iter().chain(self.prober.source.next_timeout()).min();
            let Some(deadline) = awaited.filter(|_| !stop.is_given()) else { return Ok(None) };
            let deadline =
                self.prober.source.next_trial().map_or(deadline, |due| due.min(deadline));
            self.await_replies(deadline - now, stop)?;
            if let Some(header) = self.prober.source.trial(clock::now()) {
                self.send(&header, self.config.probe_class.traffic_class());
            }
            if self.replies.is_empty() && next_probe.is_some_and(|due| due <= clock::now()) {
                self.send_probe()?;
            }
        }
    }

    /// Whether it reads the path towards this host.
    pub fn is_reverse(&self) -> bool {
        self.config.source.is_reverse
    }

    /// The routers as ICMP shows them, while replies leave some out or do not come.
    pub fn routers(&self) -> Vec<Router> {
        self.listing.as_ref().map(Listing::routers).unwrap_or_default()
    }

    /// Waits for those, if the last probe has come back before them.
    pub fn await_routers(&mut self, stop: &Stop) -> Result<(), Error> {
        while !stop.is_given()
            && self.listing.as_ref().is_some_and(|it| it.is_starting(clock::now()))
        {
            self.await_replies(Duration::from_millis(10), stop)?;
        }
        Ok(())
    }

    /// The packets to this prober's port that were no acceptable reply.
    pub fn rejected(&self) -> &Counters<Rejection> {
        &self.rejected
    }

    fn await_replies(&mut self, timeout: Duration, stop: &Stop) -> Result<(), Error> {
        let [a, b] = self.mirror.as_ref().map_or([stop.as_fd(); 2], |it| it.listener.descriptors());
        let fds = [
            self.listener.as_fd(),
            self.routing.sender().as_fd(),
            self.changes.as_fd(),
            self.listing.as_ref().map_or(stop.as_fd(), AsFd::as_fd),
            a,
            b,
            stop.as_fd(),
        ];
        let listing_due = self.listing.as_ref().and_then(Listing::next_deadline);
        let timeout = listing_due.map_or(timeout, |due| timeout.min(due - clock::now()));
        let [has_packets, has_error, changed, has_icmp, a, b, _] =
            wait_readable(fds, Some(timeout))?;
        if let Some(mirror) = self.mirror.as_mut().filter(|_| a || b) {
            mirror.answer(|packet| self.prober.source.is_relayed_probe(packet))?;
        }
        if has_packets {
            self.receive()?;
        }
        if let Some(listing) = &mut self.listing {
            listing.serve(has_icmp, self.prober.source.monitored());
        }
        if has_error {
            self.last_error = self.routing.sender().take_error().or(self.last_error.take());
        }
        if changed {
            self.changes.clear();
            self.uplinks.resurvey();
        }
        Ok(())
    }

    fn receive(&mut self) -> Result<(), Error> {
        self.listener.receive(&mut self.batch)?;
        let now = clock::now();
        if self.config.is_synchronized {
            self.prober.source.synchronize(now, clock::timestamp_ns());
        }
        let mut latest_port = None;
        for (packet, _) in self.batch.iter() {
            if let Some((nonce, Message::Description(node))) = source::message_in(packet) {
                self.queries.receive(now, nonce, &node);
                continue;
            }
            match self.prober.receive(now, packet) {
                Ok(None) => {}
                Ok(Some(reply)) => {
                    self.replies.push_back(reply.report);
                    latest_port = Some(port_of(packet));
                }
                Err(reason) if port_of(packet) == Some(self.routing.local().port()) => {
                    self.rejection = Some(reason);
                    self.rejected.add(reason, 1);
                }
                Err(_) => {}
            }
        }
        let Some((report, port)) = self.replies.back().zip(latest_port) else { return Ok(()) };
        if self.routing.on_reply(now, report) {
            self.sent -= self.replies.drain(..).count() as u64;
            self.prober.source.withdraw();
            self.next_probe = now;
            return Ok(());
        }
        self.listing.iter_mut().for_each(|listing| listing.on_reply(now, report));
        let source = &mut self.prober.source;
        for query in self.queries.after(now, report, self.config.wants_talkers, source) {
            self.routing.send_next_from(port);
            self.send(&query, self.config.probe_class.traffic_class());
        }
        Ok(())
    }

    fn send_probe(&mut self) -> Result<(), Error> {
        if self.routing.on_probe(clock::now()) {
            self.prober.source.withdraw();
        }
        self.listing.iter_mut().for_each(|listing| listing.on_probe(clock::now()));
        if let Some(class) = self.routing.update_flow()? {
            self.prober.source.follow(class);
            if self.config.monitors_flows_class {
                self.prober.source.monitor(class);
            }
        }
        let class = Class { dscp: self.config.probe_class, is_ipv4: self.config.source.is_ipv4 };
        let wait = self.uplink().and_then(|ifindex| self.uplinks.wait(ifindex, class));
        if self.prober.is_check_due(clock::now()) {
            let class = self.prober.source.monitored();
            let uplink = self.read_uplink(class).map(|local| local.reading).unwrap_or_default();
            let header = self.prober.source.check(clock::now(), &uplink);
            self.send(&header, class.traffic_class());
            self.routing.check_flow(&mut self.prober.source);
        }
        let now = clock::now();
        let header = self.prober.probe(now, wait.unwrap_or_default());
        self.send(&header, self.prober.source.traffic_class(self.config.probe_class));
        self.sent += 1;
        // After a stall the missed probes are skipped, since a burst would all read the same instant.
        let on_schedule = self.next_probe + self.config.interval;
        self.next_probe = if on_schedule > now { on_schedule } else { now + self.config.interval };
        Ok(())
    }

    fn send(&mut self, header: &HeaderBytes, traffic_class: u8) {
        let class = Dscp::of_traffic_class(traffic_class);
        let request = self.mirror.as_ref().map(|_| self.prober.source.relay(header, class));
        let probe = match &request {
            Some((header, payload)) => {
                Probe { payload, ..Probe::new(header, self.config.probe_class.traffic_class()) }
            }
            None => Probe::new(header, traffic_class),
        };
        self.last_error = self.routing.send(probe).or(self.last_error.take());
    }

    fn read_uplink(&mut self, dscp: Dscp) -> Option<Local> {
        let class = Class { dscp, is_ipv4: self.config.source.is_ipv4 };
        let ifindex = self.uplink()?;
        let queues = self.uplinks.read(ifindex)?;
        Some(Local { interface: queues.link().name.clone(), reading: queues.read(class) })
    }

    fn uplink(&mut self) -> Option<u32> {
        let destination = self.config.destination;
        let now = clock::now();
        if self.config.source.is_reverse {
            return None;
        }
        if let Some((_, departure)) = self.routing.flow() {
            return Some(departure.next_hop.ifindex);
        }
        if destination.scope_id() != 0 {
            return Some(destination.scope_id());
        }
        if self.route.0.is_none() || now - self.route.1 >= ROUTE_LIFETIME {
            let first = *self.config.segments.first().unwrap_or(destination.ip());
            self.route = (self.uplinks.netlink.route_to(first), now);
        }
        self.route.0
    }
}

/// Every source on a host sees the replies to all the others too.
fn port_of(packet: &[u8]) -> Option<u16> {
    Some(Packet::parse(ipv4::unwrapped(packet)).ok()?.udp().ok()?.destination_port)
}

/// Asking again is cheaper than hearing of every change to a full routing table.
const ROUTE_LIFETIME: Duration = Duration::from_millis(250);
