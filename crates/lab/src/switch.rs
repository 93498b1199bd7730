//! The model switch as a router in real time, on the raw frames of its namespace's interfaces.

pub(crate) mod config;
mod port;
mod table;

use std::os::fd::AsFd;

use falcon_linux::socket::FrameSocket;
use falcon_linux::{Context, Error, NetworkNamespace, Stop, Worker, clock, wait_readable};
use falcon_proto::transit::Action;
use falcon_proto::{Time, Transit};
use falcon_switch::{Config, Frame, Next, Switch};
use falcon_wire::flow_control::Message;
use falcon_wire::{Dscp, InterfaceId, ipv6};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};

use self::port::Port;
use self::table::Table;
use crate::Topology;
use crate::delay_line::run_before_others;

/// Runs the switch that is `node` until the worker is dropped.
pub(crate) fn start(
    topology: &Topology,
    node: usize,
    namespace: &NetworkNamespace,
) -> Result<Worker, Error> {
    let config = config::of(topology, node);
    let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC).cannot("make an epoll set")?;
    let mut ports = Vec::new();
    for ((link, end), settings) in topology.ends_of(node).zip(&config.ports) {
        let socket = namespace.run(|| FrameSocket::open(&end.interface, SOCKET_BYTES))??;
        let event = EpollEvent::new(EpollFlags::EPOLLIN, ports.len() as u64);
        epoll.add(&socket, event).cannot("watch a port")?;
        ports.push(Port::new(socket, topology, [link, node], settings.rate, config.classes.len()));
    }
    let model = Switch::new(&config).map_err(std::io::Error::other).cannot("make a switch")?;
    let transit = Transit::new(topology.nodes[node].id);
    let table = Table::new(topology, node);
    let mut router = Router { model, config, transit, table, ports, epoll };
    Worker::spawn("switch", move |stop| router.run(stop))
}

struct Router {
    model: Switch<Held>,
    config: Config,
    transit: Transit,
    table: Table,
    ports: Vec<Port>,
    epoll: Epoll,
}

/// A whole frame.
struct Held {
    bytes: Vec<u8>,
    class: usize,
}

impl Frame for Held {
    fn size(&self) -> u32 {
        self.bytes.len() as u32
    }

    fn class(&self) -> usize {
        self.class
    }
}

impl Router {
    fn run(&mut self, stop: &Stop) {
        clock::sharpen_timers();
        run_before_others();
        let mut events = [EpollEvent::empty(); TURN];
        let mut buffer = [0; 2048];
        while !stop.is_given() {
            let ready = self.epoll.wait(&mut events, EpollTimeout::ZERO).unwrap_or(0);
            for port in events[..ready].iter().map(|event| event.data() as usize) {
                for _ in 0..TURN {
                    let Some(frame) = self.ports[port].socket.receive(&mut buffer) else { break };
                    self.receive(clock::now(), port, frame);
                }
            }
            let wake =
                (0..self.ports.len()).filter_map(|port| self.serve(clock::now(), port)).min();
            let sleep = wake.map(|wake| wake - clock::now());
            if wait_readable([self.epoll.0.as_fd(), stop.as_fd()], sleep).is_err() {
                return;
            }
        }
    }

    fn receive(&mut self, now: Time, ingress: usize, frame: &[u8]) {
        if let Some(message) = Message::parse(frame) {
            for (class, signal) in self.ports[ingress].receive_signals(now, message) {
                self.model.signal(now, ingress, class, signal);
            }
            return;
        }
        if !self.ports[ingress].is_addressed_by(frame)
            || frame.len() > self.config.max_frame as usize
        {
            return;
        }
        let Ok(ip) = ipv6::Header::parse(&frame[ETHERNET_LEN..]) else { return };
        let classes = &self.config.classes;
        let dscp = Dscp::of_traffic_class(ip.traffic_class);
        let class =
            classes.iter().position(|class| class.dscp == dscp).unwrap_or(classes.len() - 1);
        let mut held = Held { bytes: frame.to_vec(), class };
        match self.route(now, ingress, &ip, &mut held.bytes[ETHERNET_LEN..]) {
            Some(egress) => {
                self.ports[egress].set_macs(&mut held.bytes);
                drop(self.model.enqueue(now, ingress, egress, held));
            }
            None => self.model.discard(ingress, &held),
        }
        self.send_signals(now);
    }

    /// Does FALCON's part and a router's, and gives the port that the packet leaves by.
    fn route(
        &mut self,
        now: Time,
        ingress: usize,
        ip: &ipv6::Header,
        packet: &mut [u8],
    ) -> Option<usize> {
        let mut router = self.model.router(now);
        let id = |port: usize| InterfaceId(port as u16 + 1);
        let egress = match self.transit.arrive(packet, id(ingress), &mut router).0 {
            Action::Redirect(adjacency) => usize::from(adjacency.0) - 1,
            Action::Continue if ip.hop_limit > 1 => {
                packet[ipv6::HOP_LIMIT_AT] -= 1;
                self.table.port_to(ip.destination)?
            }
            _ => return None,
        };
        self.transit.depart(packet, id(egress), &router);
        Some(egress)
    }

    /// Sends what is due on a port, and says when more may be.
    fn serve(&mut self, now: Time, port: usize) -> Option<Time> {
        for class in self.ports[port].expired_pauses(now) {
            self.model.signal(now, port, class, falcon_switch::Signal::Resume);
        }
        let next = loop {
            if self.ports[port].free_at > now {
                break Some(self.ports[port].free_at);
            }
            match self.model.dequeue(now, port) {
                Next::Send(departure) => self.ports[port].send(now, &departure.packet.bytes),
                Next::Wait(until) => break Some(until),
                Next::Idle => break None,
            }
        };
        self.ports[port].is_backlogged = next.is_some();
        self.send_signals(now);
        next.into_iter().chain(self.ports[port].repeat_signals(now)).min()
    }

    fn send_signals(&mut self, now: Time) {
        self.model.throttles().for_each(|throttle| {
            self.ports[throttle.port].send_signal(now, throttle.class, throttle.signal)
        });
    }
}

const ETHERNET_LEN: usize = 14;
/// The frames taken from one port, before the others get their turn.
const TURN: usize = 16;
const SOCKET_BYTES: usize = 16 << 20;
