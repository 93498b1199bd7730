//! `falcon trace` for one destination: probes at a fixed interval, whatever the RTT, and gives each
//! reply or timeout as it happens.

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
use falcon_proto::probing::{Policy, Prober};
use falcon_proto::source::{Rejection, ReversePath};
use falcon_proto::trace::{Event, Local, Reply, Route};
use falcon_proto::{Counters, PathReport, Time, source};
use falcon_runtime::probes::new_source;
use falcon_wire::header::Kind;
use falcon_wire::{Dscp, Fields, Packet};

use self::route::Routing;
use crate::Error;
use crate::uplinks::Uplinks;

/// What to probe, and how often.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Config {
    /// The responder.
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
}

impl Config {
    /// Probes the default port of `destination` without end, in the priority class.
    pub fn new(destination: Ipv6Addr, interval: Duration) -> Self {
        let mut source = source::Config::default();
        source.fields = source.fields | Fields::DIAGNOSTICS;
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
    pub fn open(config: Config) -> Result<Self, Error> {
        prerequisites::require("probing", &[Capability::NetRaw])?;
        let routing = Routing::open(&config)?;
        clock::sharpen_timers();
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
                return Ok(Some(Event::Reply(Box::new(Reply {
                    report,
                    local,
                    timestamp_ns: clock::timestamp_ns(),
                    route: self.config.route,
                }))));
            }
            let now = clock::now();
            if let Some(probe) = self.prober.source.poll_unanswered(now) {
                return Ok(Some(Event::Timeout(probe)));
            }
            if self.config.slows_down {
                self.next_probe = self.next_probe.max(self.prober.source.next_probe());
            }
            let next_probe =
                self.config.count.is_none_or(|count| self.sent < count).then_some(self.next_probe);
            let Some(deadline) = next_probe
                .into_iter()
                .chain(self.prober.source.next_timeout())
                .min()
                .filter(|_| !stop.is_given())
            else {
                return Ok(None);
            };
            self.await_replies(deadline - now, stop)?;
            if self.replies.is_empty() && next_probe.is_some_and(|due| due <= clock::now()) {
                self.send_probe()?;
            }
        }
    }

    /// The packets to this prober's port that were no acceptable reply.
    pub fn rejected(&self) -> &Counters<Rejection> {
        &self.rejected
    }

    fn await_replies(&mut self, timeout: Duration, stop: &Stop) -> Result<(), Error> {
        let fds = [
            self.listener.as_fd(),
            self.routing.sender().as_fd(),
            self.changes.as_fd(),
            stop.as_fd(),
        ];
        let [has_packets, has_error, changed, _] = wait_readable(fds, Some(timeout))?;
        if has_packets {
            self.listener.receive(&mut self.batch)?;
            let now = clock::now();
            if self.config.is_synchronized {
                self.prober.source.synchronize(now, clock::timestamp_ns());
            }
            for (packet, _) in self.batch.iter() {
                match self.prober.receive(now, packet) {
                    Ok(reply) => self.replies.extend(reply.map(|reply| reply.report)),
                    Err(reason) if is_for(packet, self.routing.local()) => {
                        self.rejection = Some(reason);
                        self.rejected.add(reason, 1);
                    }
                    Err(_) => {}
                }
            }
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

    fn send_probe(&mut self) -> Result<(), Error> {
        if let Some(class) = self.routing.update_flow()? {
            self.prober.source.follow(class);
            if self.config.monitors_flows_class {
                self.prober.source.monitor(class);
            }
        }
        let wait =
            self.uplink().and_then(|ifindex| self.uplinks.wait(ifindex, self.config.probe_class));
        if self.prober.is_check_due(clock::now()) {
            let class = self.prober.source.monitored();
            let uplink = self.read_uplink(class).map(|local| local.reading).unwrap_or_default();
            let header = self.prober.source.check(clock::now(), &uplink);
            self.send(Probe::check(&header, &self.prober.source));
            self.routing.check_flow(&mut self.prober.source);
        }
        let now = clock::now();
        let header = self.prober.probe(now, wait.unwrap_or_default());
        self.send(Probe::ordinary(&header, &self.prober.source, self.config.probe_class));
        self.sent += 1;
        // After a stall the missed probes are skipped, since a burst would all read the same instant.
        let on_schedule = self.next_probe + self.config.interval;
        self.next_probe = if on_schedule > now { on_schedule } else { now + self.config.interval };
        Ok(())
    }

    fn send(&mut self, probe: Probe<'_>) {
        self.last_error = self.routing.send(probe).or(self.last_error.take());
    }

    fn read_uplink(&mut self, class: Dscp) -> Option<Local> {
        let ifindex = self.uplink()?;
        let queues = self.uplinks.read(ifindex)?;
        Some(Local { interface: queues.link().name.clone(), reading: queues.read(class) })
    }

    fn uplink(&mut self) -> Option<u32> {
        let destination = self.config.destination;
        let now = clock::now();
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
fn is_for(packet: &[u8], source: SocketAddrV6) -> bool {
    let port =
        Packet::parse(packet).and_then(|packet| packet.udp()).map(|udp| udp.destination_port);
    port == Ok(source.port())
}

/// Asking again is cheaper than hearing of every change to a full routing table.
const ROUTE_LIFETIME: Duration = Duration::from_millis(250);
