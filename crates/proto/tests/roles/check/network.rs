//! A line of routers with clocks of their own and queues that change, which many probes cross at once.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::net::Ipv6Addr;
use std::time::Duration;

use falcon_proto::receiver::{self, MAX_REPLY_LEN};
use falcon_proto::source::SeenFlow;
use falcon_proto::transit::{self, Action};
use falcon_proto::{PathReport, Receiver, Source, Time, Transit, source};
use falcon_wire::follow::{self, Flow, Protocol::Tcp};
use falcon_wire::header::HeaderBytes;
use falcon_wire::udp::Udp;
use falcon_wire::{Adjacency, Datagram, Dscp, InterfaceId, NodeId, Reading, ipv6};
use rand_chacha::ChaCha12Rng;
use rand_chacha::rand_core::{Rng, SeedableRng};

use crate::path::{DOWNSTREAM, RECEIVER, SOURCE, UPSTREAM, queue, receiver_config};

/// Milliseconds, by the second of the run.
pub(super) type Curve = fn(f64) -> f64;
/// What a node reports of a forward queue that holds so many milliseconds.
pub(super) type Sensor = fn(f64) -> Option<f64>;

#[derive(Clone, Copy)]
pub(super) struct Router {
    /// Its node id, by the second of the run; 0 for a router without FALCON.
    pub(super) id: fn(f64) -> u16,
    pub(super) forward: Curve,
    /// The queue of the flow from port 0, if a filter gives it one that no probe with a Hop-by-Hop
    /// header joins.
    pub(super) by_port: Option<Curve>,
    pub(super) queues_by_flow: bool,
    /// A queue of the ordinary probes' class, which the monitored class passes.
    pub(super) other_class: Curve,
    /// A delay line in the forward direction alone, in milliseconds.
    pub(super) one_way: f64,
    pub(super) reverse: Curve,
    /// Of the link to the next router, each way.
    pub(super) link: Curve,
    pub(super) reports: Sensor,
    pub(super) has_priority: bool,
    /// The range of a busy queue's delay in milliseconds, and the share of packets that it drops.
    pub(super) jitter: f64,
    pub(super) loss: f64,
    pub(super) reports_loss: bool,
    /// How far its clock is ahead.
    pub(super) clock: Curve,
}

pub(super) struct Network {
    pub(super) routers: Vec<Router>,
    pub(super) source: Source,
    pub(super) receiver: Receiver,
    pub(super) receiver_clock: Curve,
    pub(super) uplink: Curve,
    /// Every link adds up to so many milliseconds, and now and then 100 times that.
    pub(super) noise: f64,
    pub(super) interval: Duration,
    /// The routers of the monitored class, if they are others.
    pub(super) detour: Option<Vec<Router>>,
    /// How many flows send, if that is known, by the second of the run, for a source that looks out for
    /// them. The last has source port 0.
    pub(super) flows: Option<fn(f64) -> Option<u16>>,
    pub(super) checks: usize,
    pub(super) bare_probes: usize,
    pub(super) timeouts: usize,
    random: RefCell<ChaCha12Rng>,
}

/// The clocks of its routers are unrelated.
pub(super) fn line(kinds: &str) -> Network {
    let ids: [fn(f64) -> u16; 4] = [|_| 1, |_| 2, |_| 3, |_| 4];
    let clocks: [Curve; 4] = [|_| 1234.5, |_| 3456.7, |_| 567.8, |_| 2345.6];
    let router = |(place, kind): (usize, char)| Router {
        id: if kind == 'F' { ids[place % 4] } else { |_| 0 },
        forward: |_| 0.0,
        by_port: None,
        queues_by_flow: false,
        other_class: |_| 0.0,
        one_way: 0.0,
        reverse: |_| 0.0,
        link: |_| 5.0,
        reports: Some,
        has_priority: true,
        jitter: 0.6,
        loss: 0.0,
        reports_loss: false,
        clock: clocks[place % 4],
    };
    Network {
        routers: kinds.chars().enumerate().map(router).collect(),
        source: Source::new(source::Config::default(), [7; 32]),
        receiver: Receiver::new(receiver_config()),
        receiver_clock: |_| 4000.0,
        uplink: |_| 0.0,
        noise: 0.02,
        interval: Duration::from_millis(10),
        detour: None,
        flows: None,
        checks: 0,
        bare_probes: 0,
        timeouts: 0,
        random: RefCell::new(ChaCha12Rng::seed_from_u64(1)),
    }
}

impl Network {
    /// Probes for so many seconds, and gives each report with its time.
    pub(super) fn run(&mut self, seconds: f64) -> Vec<(f64, PathReport)> {
        let mut replies = BTreeMap::<Time, Vec<u8>>::new();
        let mut reports = Vec::new();
        let mut now = Time::ZERO;
        while now < time(seconds) {
            while let Some(reply) = replies.first_entry().filter(|reply| *reply.key() <= now) {
                let (arrival, packet) = reply.remove_entry();
                if !self.source.receive_check(arrival, &packet) {
                    reports.push((second(arrival), self.source.receive(arrival, &packet).unwrap()));
                }
            }
            self.timeouts += std::iter::from_fn(|| self.source.poll_timeout(now)).count();
            if self.source.is_check_due(now) {
                let uplink = reading(Some((self.uplink)(second(now))));
                let header = self.source.check(now, &uplink);
                self.checks += 1;
                replies.extend(self.carry(now, probe(&header, Dscp::BEST_EFFORT)));
                let flows = self.flows.map(|flows| flows(second(now)).map(flows_from));
                if let Some(flows) = flows
                    && let Some((index, header)) = self.source.check_flow(now, flows.as_deref())
                {
                    self.bare_probes += 1;
                    replies
                        .extend(self.carry(now, bare_probe(flows.unwrap()[index].flow, &header)));
                }
            }
            let just_after = now + Duration::from_micros(30);
            let header = self.source.probe(just_after, Duration::ZERO);
            replies.extend(self.carry(just_after, probe(&header, Dscp::PRIORITY)));
            now = now + self.interval;
        }
        reports
    }

    fn carry(&mut self, sent: Time, mut packet: Vec<u8>) -> Option<(Time, Vec<u8>)> {
        let ip = ipv6::Header::parse(&packet).unwrap();
        let is_data = ip.traffic_class == 0;
        let is_filtered =
            ip.next_header != ipv6::HOP_BY_HOP && packet[ipv6::HEADER_LEN..][..2] == [0, 0];
        let routers = self.detour.as_ref().filter(|_| is_data).unwrap_or(&self.routers).clone();
        let mut now = second(sent);
        now += self.crossing(1.0 + if is_data { (self.uplink)(now) } else { 0.0 });
        let ids: Vec<_> = routers.iter().map(|router| (router.id)(now)).collect();
        for (router, &id) in routers.iter().zip(&ids) {
            let mut node = At(router, now);
            let transit = (id > 0).then(|| Transit::new(NodeId(id)));
            transit.inspect(|it| {
                assert_eq!(it.arrive(&mut packet, UPSTREAM, &mut node).0, Action::Continue)
            });
            packet[ipv6::HOP_LIMIT_AT] -= 1;
            transit.inspect(|transit| transit.depart(&mut packet, DOWNSTREAM, &node));
            if let Some(queue) = router.by_port.filter(|_| is_filtered) {
                now += self.wait(router, queue(now))?;
            } else if is_data || !router.has_priority {
                now += self.wait(router, (router.forward)(now))?;
            } else {
                now += self.wait(router, (router.other_class)(now))?;
            }
            now += self.crossing((router.link)(now) + router.one_way);
        }
        let mut host = Host(clock(now, self.receiver_clock));
        let mut reply = [0; MAX_REPLY_LEN];
        let len = self.receiver.answer(sent, &packet, &mut host, &mut reply).ok()?;
        let mut reply = reply[..len].to_vec();
        for (router, &id) in routers.iter().zip(&ids).rev() {
            now += self.crossing((router.link)(now));
            if id > 0 {
                Transit::new(NodeId(id)).arrive(&mut reply, DOWNSTREAM, &mut At(router, now));
            } else {
                reply[ipv6::HOP_LIMIT_AT] -= 1;
            }
            now += self.wait(router, (router.reverse)(now))?;
        }
        Some((time(now + self.crossing(1.0)), reply))
    }

    /// In seconds, or `None` for a drop.
    fn wait(&self, router: &Router, queued: f64) -> Option<f64> {
        if queued == 0.0 {
            return Some(0.0);
        }
        (self.uniform() >= router.loss).then(|| (queued + router.jitter * self.uniform()) / 1e3)
    }

    fn crossing(&self, delay: f64) -> f64 {
        let stall = if self.uniform() < 0.01 { 100.0 } else { 1.0 };
        (delay + stall * self.noise * self.uniform()) / 1e3
    }

    fn uniform(&self) -> f64 {
        f64::from(self.random.borrow_mut().next_u32()) / 2f64.powi(32)
    }
}

fn probe(header: &HeaderBytes, dscp: Dscp) -> Vec<u8> {
    let mut packet = vec![0; ipv6::MIN_MTU];
    let datagram = Datagram {
        source: SOURCE,
        segments: &[RECEIVER],
        dscp,
        flow_label: 9,
        hop_limit: source::HOP_LIMIT,
        hop_by_hop: header.as_ref(),
        udp: Udp { source_port: 40_000, destination_port: falcon_wire::DEFAULT_PORT, payload: &[] },
    };
    let len = datagram.emit(&mut packet).unwrap();
    packet.truncate(len);
    packet
}

fn flows_from(count: u16) -> Vec<SeenFlow> {
    let flow = |port| Flow {
        source: SOURCE,
        destination: RECEIVER,
        label: 3,
        protocol: Tcp,
        ports: [port, 443],
    };
    (0..count).rev().map(|port| SeenFlow { flow: flow(port), is_long: false }).collect()
}

fn bare_probe(flow: Flow, header: &HeaderBytes) -> Vec<u8> {
    let mut packet = [0; ipv6::MIN_MTU];
    let ports = [40_000, falcon_wire::DEFAULT_PORT];
    flow.emit_probe(header.as_ref(), Dscp::BEST_EFFORT, source::HOP_LIMIT, ports, &mut packet)
        .unwrap();
    let len = follow::make_bare(&mut packet, false);
    packet[..len].to_vec()
}

/// A router at one second of the run.
struct At<'a>(&'a Router, f64);

impl transit::Router for At<'_> {
    fn arrival_adjacency(&mut self, arrival: InterfaceId) -> Option<Adjacency> {
        Some(Adjacency(arrival.0))
    }

    fn interface_of(&self, adjacency: Adjacency) -> Option<InterfaceId> {
        Some(InterfaceId(adjacency.0))
    }

    fn read_queue(&self, _: InterfaceId, _: InterfaceId, _: Dscp) -> Reading {
        let At(router, now) = *self;
        let mut reading = reading((router.reports)(router.by_port.unwrap_or(router.forward)(now)));
        reading.congested =
            Some(router.reports_loss || reading.delay > Some(Duration::from_millis(1)));
        reading.link_depth = router.by_port.map(|queue| (2500.0 * queue(now)) as u32);
        reading.queues_by_flow = Some(router.queues_by_flow);
        reading.timestamp_ns = Some(clock(now, router.clock));
        reading
    }

    fn wait(&self, _: InterfaceId, _: Dscp) -> Option<Duration> {
        None
    }
}

struct Host(u32);

impl receiver::Host for Host {
    fn owns(&self, address: Ipv6Addr) -> bool {
        address == RECEIVER
    }

    fn wait(&mut self, _: Dscp) -> Option<Duration> {
        None
    }

    fn timestamp_ns(&self) -> Option<u32> {
        Some(self.0)
    }
}

fn reading(millis: Option<f64>) -> Reading {
    millis.map_or_else(Reading::default, |millis| {
        queue((2500.0 * millis) as u32, Some(Duration::from_secs_f64(millis / 1e3)))
    })
}

fn clock(now: f64, ahead: Curve) -> u32 {
    ((now + ahead(now) / 1e3) * 1e9) as i64 as u32
}

fn time(second: f64) -> Time {
    Time::ZERO + Duration::from_secs_f64(second)
}

fn second(time: Time) -> f64 {
    (time - Time::ZERO).as_secs_f64()
}
