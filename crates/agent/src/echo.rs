//! The baseline that FALCON is measured against: stock kernel IOAM stamps a packet
//! on its forward path, and the receiver sends the stamps back.
//!
//! Both directions travel in the priority class, so that the echo is as fresh as an echo can be.

use std::net::{Ipv6Addr, SocketAddrV6, UdpSocket};
use std::os::fd::AsFd;
use std::time::{Duration, SystemTime};

use falcon_linux::{Context, Error, Stop, clock, socket, wait_readable};
use falcon_wire::ioam::{self, Field, Trace, TraceType};
use falcon_wire::options::Options;
use falcon_wire::{Dscp, Namespace};

/// One router's stamp, as it came back.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Stamp {
    /// The router's IOAM node id.
    pub node: u32,
    /// The bytes in its egress qdisc (trace bit 6).
    pub depth: u32,
    /// The time since it was stamped, if the router shares this host's clock.
    pub age: Duration,
}

/// The receiver's end.
#[derive(Debug)]
pub struct Reflector(UdpSocket);

impl Reflector {
    /// Binds `address`.
    pub fn bind(address: SocketAddrV6) -> Result<Self, Error> {
        let socket = priority_socket(address)?;
        socket::keep_hop_by_hop(&socket).cannot("receive Hop-by-Hop headers")?;
        Ok(Self(socket))
    }

    /// Sends each datagram's Hop-by-Hop header back as data, until `stop`.
    pub fn serve(&self, stop: &Stop) -> Result<(), Error> {
        while !stop.is_given() {
            wait_readable([self.0.as_fd(), stop.as_fd()], None)?;
            if let Ok((sender, hop_by_hop)) = socket::receive_with_hop_by_hop(&self.0) {
                // A lost echo is one sample fewer.
                let _ = self.0.send_to(&hop_by_hop, sender);
            }
        }
        Ok(())
    }
}

/// Probes a [`Reflector`] every `interval` until `stop`, and hands over each stamp as it comes back.
pub fn probe(
    reflector: SocketAddrV6,
    namespace: Namespace,
    interval: Duration,
    stop: &Stop,
    mut on_stamp: impl FnMut(Stamp),
) -> Result<(), Error> {
    let socket = priority_socket(SocketAddrV6::new(Ipv6Addr::UNSPECIFIED, 0, 0, 0))?;
    socket.connect(reflector).cannot(format!("send to {reflector}"))?;
    let header = empty_trace(namespace);
    let mut echo = [0; HEADER_LEN];
    let mut next_probe = clock::now();
    clock::sharpen_timers();
    while !stop.is_given() {
        if clock::now() >= next_probe {
            // The socket's own class is the priority class.
            let _ = falcon_runtime::probes::send(&socket, None, &header, &[]);
            next_probe = (next_probe + interval).max(clock::now());
        }
        wait_readable([socket.as_fd(), stop.as_fd()], Some(next_probe - clock::now()))?;
        if let Ok(len) = socket.recv(&mut echo) {
            stamps(&echo[..len]).for_each(&mut on_stamp);
        }
    }
    Ok(())
}

fn priority_socket(address: SocketAddrV6) -> Result<UdpSocket, Error> {
    let socket = UdpSocket::bind(address).cannot(format!("bind {address}"))?;
    socket::set_class(&socket, Dscp::PRIORITY)
        .and_then(|()| socket.set_nonblocking(true))
        .cannot("set up a UDP socket")?;
    Ok(socket)
}

fn empty_trace(namespace: Namespace) -> [u8; HEADER_LEN] {
    let mut header = [0; HEADER_LEN];
    // The two zeros after the length are padding, which aligns the trace.
    header[1] = (HEADER_LEN / 8 - 1) as u8;
    Trace::emit(&mut header[4..], namespace, TRACE_TYPE, WORDS)
        .expect("the header is sized for this trace");
    header
}

fn stamps(hop_by_hop: &[u8]) -> impl Iterator<Item = Stamp> {
    let now = SystemTime::now();
    let traces = Options::new(hop_by_hop).flatten().filter_map(|option| Trace::new(option).ok());
    traces.flat_map(|trace| trace.entries().flatten()).filter_map(move |entry| {
        let seconds = Duration::from_secs(entry.word(Field::Seconds)?.into());
        let micros = Duration::from_micros(entry.word(Field::Fraction)?.into());
        let age = now.duration_since(SystemTime::UNIX_EPOCH + seconds + micros).ok()?;
        Some(Stamp { node: entry.node()?, depth: entry.word(Field::QueueDepth)?, age })
    })
}

const TRACE_TYPE: TraceType =
    TraceType::of(&[Field::HopLimitAndNode, Field::Seconds, Field::Fraction, Field::QueueDepth]);
const MAX_ROUTERS: usize = 8;
const WORDS: usize = MAX_ROUTERS * TRACE_TYPE.node_words();
const HEADER_LEN: usize = 4 + ioam::HEADER_LEN + 4 * WORDS;
