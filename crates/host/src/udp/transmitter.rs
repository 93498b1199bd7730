//! The task behind a sender: it requests, and sends on grants.

mod feedback;
mod samples;

use std::io;
use std::net::{SocketAddr, UdpSocket};
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};

use falcon_cm::{Dscp, Time};
use falcon_runtime::clock;
use quinn_udp::EcnCodepoint;
use tokio::time::{Instant, Sleep};

use self::feedback::FEEDBACK_BUFFER_LEN;
use super::flight::Flight;
use super::in_band::{InBand, Prober};
use super::packet::{self, Kind};
use super::queue::{MAX_DATAGRAM, MAX_QUEUED, Queue, lock};
use super::socket::{self, BUFFERS, Socket};
use super::steering::Steering;
use super::{HEADER_LEN, OVERHEAD};
use crate::{Event, Grant, Stream, pmtu};

pub(super) struct Transmitter {
    stream: Stream,
    socket: Socket,
    /// The datagrams that leave in one call: 1 without segmentation offload.
    max_segments: usize,
    /// Random, so that feedback from off the path is not believed.
    token: u32,
    queue: Arc<Mutex<Queue>>,
    flight: Flight,
    /// Present over IPv6.
    steering: Option<Steering>,
    requests: usize,
    timer: Pin<Box<Sleep>>,
    timer_due: Option<Time>,
    buffers: Vec<u8>,
    prober: Option<Prober>,
    /// An error that may be about a probe alone, until the data's fate tells.
    probe_error: Option<io::Error>,
    /// Feedback has come through the IP stack since a reply's was last used.
    is_feedback_admitted: bool,
}

impl Transmitter {
    pub(super) fn new(
        stream: Stream,
        receiver: SocketAddr,
        dscp: Dscp,
        in_band: Option<InBand>,
        queue: Arc<Mutex<Queue>>,
    ) -> io::Result<Self> {
        let socket = socket::unbound(receiver)?;
        socket.connect(&receiver.into())?;
        let source = socket.local_addr()?.as_socket().ok_or(io::ErrorKind::AddrNotAvailable)?;
        // The header of an in-band probe would replace an SRH.
        let steering = Steering::new(&stream, [source, receiver], in_band.is_none())?;
        let traffic_class = u32::from(dscp.traffic_class() | EcnCodepoint::Ect0 as u8);
        if receiver.is_ipv4() {
            socket.set_tos_v4(traffic_class)
        } else {
            socket.set_tclass_v6(traffic_class)
        }?;
        let socket = Socket::new(UdpSocket::from(socket))?;
        pmtu::discover_on(&socket.inner, receiver.is_ipv4())?;
        let prober =
            in_band.map(|settings| Prober::open(settings, &socket.inner, dscp)).transpose()?;
        lock(&queue).sample_room = prober.as_ref().map(Prober::room);
        Ok(Self {
            prober,
            probe_error: None,
            is_feedback_admitted: false,
            stream,
            max_segments: socket.state.max_gso_segments(),
            socket,
            token: getrandom::u32().map_err(io::Error::other)?,
            queue,
            flight: Flight::default(),
            steering,
            requests: 0,
            timer: Box::pin(tokio::time::sleep_until(Instant::now())),
            timer_due: None,
            buffers: vec![0; BUFFERS * FEEDBACK_BUFFER_LEN],
        })
    }

    /// Never ready: the task ends with its sender.
    pub(super) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let queue = self.queue.clone();
        let mut queue = lock(&queue);
        self.receive_feedback(cx, &mut queue);
        self.receive_replies(cx, &mut queue);
        self.request(&queue);
        for turn in 1.. {
            match self.stream.poll_event(cx) {
                Poll::Ready(Event::Grant(grant)) => self.spend(grant, &mut queue),
                Poll::Ready(Event::Rate(estimate)) => self.flight.stats.estimate = Some(estimate),
                Poll::Ready(Event::Mtu(mtu)) => self.set_mtu(mtu, &mut queue),
                Poll::Ready(Event::Detour) => {
                    if let Some(steering) = &mut self.steering {
                        steering.prepare(self.stream.detour(), &mut queue);
                    }
                }
                Poll::Pending => break,
            }
            if turn == EVENTS_PER_TURN {
                cx.waker().wake_by_ref();
                break;
            }
        }
        self.poll_loss_timer(cx, &mut queue);
        if self.requeue_lost_samples(&mut queue) {
            cx.waker().wake_by_ref();
        }
        if let Some(steering) = &mut self.steering {
            steering.poll(cx, &self.socket.inner, &self.stream, &queue, &self.flight);
        }

        queue.sample_room = self.prober.as_ref().map(Prober::room);
        queue.stats = self.flight.stats;
        queue.is_settled = queue.lengths.is_empty() && self.flight.is_empty();
        if queue.error.is_some() || queue.bytes.len() - queue.start <= MAX_QUEUED / 2 {
            queue.application.take().into_iter().for_each(Waker::wake);
        }
        queue.transmitter = (self.requests < REQUESTS_AHEAD).then(|| cx.waker().clone());
        Poll::Pending
    }

    fn set_mtu(&mut self, mtu: u32, queue: &mut Queue) {
        queue.mtu = mtu;
        self.prober.iter_mut().for_each(Prober::measure_room);
    }

    /// A second request waits behind the first, so that the stream keeps its turn meanwhile.
    fn request(&mut self, queue: &Queue) {
        if self.is_held(queue) {
            return;
        }
        let packets = (queue.bytes.len() - queue.start + 8 * queue.lengths.len())
            .div_ceil(queue.mtu as usize);
        while self.requests < packets.min(REQUESTS_AHEAD)
            && self.stream.request(packets.min(SEGMENTS) as u32).is_ok()
        {
            self.requests += 1;
        }
    }

    fn is_held(&self, queue: &Queue) -> bool {
        self.steering.as_ref().is_some_and(|steering| steering.holds(queue))
    }

    fn spend(&mut self, grant: Grant, queue: &mut Queue) {
        self.requests -= 1;
        if !grant.time_left().is_zero() {
            let mut sent = 0;
            while !self.is_held(queue)
                && let Some(bytes) = self.send_run(queue, grant.bytes - sent)
            {
                sent += bytes;
            }
            if sent > 0 {
                self.stream.notify(sent);
            }
            // The manager itself ends a grant of which less than a packet is left.
            if sent == 0 || grant.bytes - sent >= queue.mtu {
                self.stream.notify(0);
            }
        }
        self.request(queue);
    }

    /// Sends the next datagrams of one length in one call, and gives the bytes that they count for.
    fn send_run(&mut self, queue: &mut Queue, allowed: u32) -> Option<u32> {
        let len = *queue.lengths.front()? as usize;
        if len - HEADER_LEN > Queue::payload_within(queue.mtu) {
            queue.start += len;
            queue.lengths.pop_front();
            self.flight.stats.oversized_packets += 1;
            return Some(0);
        }
        let counted = len - HEADER_LEN + OVERHEAD;
        let limit = (allowed as usize / counted).min(self.max_segments).min(MAX_DATAGRAM / counted);
        let now = clock::now();
        let srtt = self.flight.stats.srtt;
        let prober = self.prober.as_mut().filter(|_| limit > 0);
        let probe = prober.and_then(|prober| prober.sample(now, len - HEADER_LEN, srtt));
        let limit = match self.prober.as_ref().and_then(|prober| prober.sampler.bytes_until_due()) {
            // Segmentation would repeat the header in every packet.
            _ if probe.is_some() => 1,
            Some(bytes) => limit.min((bytes as usize).div_ceil(counted)),
            None => limit,
        };
        let count =
            queue.lengths.iter().take(limit).take_while(|&&next| next as usize == len).count();
        let contents = &mut queue.bytes[queue.start..][..count * len];
        for (datagram, number) in contents.chunks_exact_mut(len).zip(self.flight.next_number()..) {
            datagram[..HEADER_LEN].copy_from_slice(&packet::header(Kind::Data, self.token, number));
        }
        if count == 0 {
            return None;
        }
        let mut errors = Vec::new();
        let is_only_with_probe = self.transmit(contents, len, probe.as_ref(), &mut errors);
        let sample = is_only_with_probe.then_some(&*contents);
        (0..count).for_each(|_| self.flight.sent(now, counted as u32, sample));
        // Whatever this host refuses is lost, which slows the stream as a full queue should.
        errors.into_iter().for_each(|error| self.note(error, queue));
        self.flight.stats.samples += u64::from(probe.is_some());
        self.prober.iter_mut().for_each(|prober| prober.sampler.on_sent((count * counted) as u64));
        self.steering.iter_mut().for_each(|steering| steering.last_send = now);
        queue.lengths.drain(..count);
        queue.start += count * len;
        Some((count * counted) as u32)
    }

    fn note(&mut self, error: io::Error, queue: &mut Queue) {
        match error.raw_os_error() {
            Some(libc::EMSGSIZE | libc::EINVAL) => self.set_mtu(self.stream.refresh_mtu(), queue),
            // The interface cannot segment.
            Some(libc::EIO) => self.max_segments = 1,
            Some(libc::EAGAIN | libc::ENOBUFS) => {}
            // A firewall may have rejected only a probe.
            _ if self.prober.is_some() => self.probe_error = Some(error),
            _ => queue.error = Some(error),
        }
    }
}

const REQUESTS_AHEAD: usize = 2;
/// What segmentation offload takes in one call.
const SEGMENTS: usize = 64;
/// Then the feedback and the runtime's other tasks get their turn.
const EVENTS_PER_TURN: usize = 16;
