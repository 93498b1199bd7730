//! UDP traffic between two nodes, to fill a queue with.

use std::net::{Ipv6Addr, UdpSocket};
use std::time::{Duration, Instant};

use falcon_linux::socket::{PortGuard, set_buffers, set_class};
use falcon_linux::{Context, Stop, Worker};
use falcon_wire::Dscp;

use crate::{Error, Lab, delay_line};

/// The length of each frame, as a qdisc counts it.
pub const FRAME_LEN: u32 = 1262;

/// Sends from one node to another. The receiver discards it all.
#[derive(Debug)]
pub struct Sender {
    socket: UdpSocket,
    payload_len: usize,
    _sink: PortGuard,
}

impl Sender {
    /// Connects `from` to `to`, in `class`.
    pub fn new(lab: &Lab, from: &str, to: &str, class: Dscp) -> Result<Self, Error> {
        let (to_namespace, address) = lab.node(to)?;
        let sink = to_namespace.run(|| PortGuard::bind(0))?.cannot("bind the load's port")?;
        let connect = || {
            let socket = UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0))?;
            socket.connect((address, sink.port()?))?;
            socket.set_nonblocking(true)?;
            // Over veth, a packet counts against its socket until it leaves the last queue.
            set_buffers(&socket, SOCKET_BYTES);
            set_class(&socket, class).map(|()| socket)
        };
        let socket = lab.node(from)?.0.run(connect)?.cannot("open the load's socket")?;
        let payload_len = FRAME_LEN as usize - HEADERS_LEN - lab.topology.family.header_len();
        Ok(Self { socket, payload_len, _sink: sink })
    }

    /// Sends `frames` back to back.
    pub fn burst(&self, frames: u64) {
        for _ in 0..frames {
            // A full queue drops the frame, as intended.
            let _ = self.socket.send(&[0; FRAME_LEN as usize][..self.payload_len]);
        }
    }

    /// Sends `rate` bits a second, for at most `limit`, or until the worker is dropped.
    pub fn start(self, rate: u64, limit: Duration) -> Result<Worker, Error> {
        Ok(Worker::spawn("load", move |stop| self.send(rate, Instant::now() + limit, stop))?)
    }

    /// The same, but off and on by turns for a `phase` each.
    pub fn start_square_wave(
        self,
        rate: u64,
        phase: Duration,
        limit: Duration,
    ) -> Result<Worker, Error> {
        let start = Instant::now();
        let send = move |stop: &Stop| {
            // What a late thread catches up on would be a burst.
            delay_line::run_before_others();
            let mut on = start + phase;
            while on < start + limit
                && stop.wait(on.saturating_duration_since(Instant::now())).is_ok_and(|given| !given)
            {
                self.send(rate, on + phase, stop);
                on += 2 * phase;
            }
        };
        Ok(Worker::spawn("load", send)?)
    }

    fn send(&self, rate: u64, until: Instant, stop: &Stop) {
        let start = Instant::now();
        let mut sent = 0;
        while Instant::now() < until && stop.wait(TICK).is_ok_and(|given| !given) {
            let due =
                (start.elapsed().as_secs_f64() * rate as f64 / f64::from(8 * FRAME_LEN)) as u64;
            self.burst((due - sent).min(MAX_BURST));
            sent = due;
        }
    }
}

/// Ethernet and UDP.
const HEADERS_LEN: usize = 14 + 8;
const TICK: Duration = Duration::from_micros(500);
const MAX_BURST: u64 = 1000;
const SOCKET_BYTES: usize = 16 << 20;
