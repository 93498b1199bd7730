//! Sends a connected socket's packets along the path that the manager has chosen.

use std::io;
use std::net::{Ipv6Addr, SocketAddr, SocketAddrV6};
use std::os::fd::{AsFd, AsRawFd};
use std::pin::Pin;
use std::task::Context;

use falcon_cm::Time;
use falcon_proto::address::mapped_socket;
use falcon_runtime::clock;
use falcon_wire::srh::{self, Srh, Style};
use tokio::time::{Instant, Sleep};

use super::HEADER_LEN;
use super::flight::Flight;
use super::queue::Queue;
use crate::{Detour, Flow, Protocol, Stream, pmtu};

pub(super) struct Steering {
    pub(super) last_send: Time,
    flow: Flow,
    receiver: SocketAddrV6,
    /// The one that has yet to be taken.
    detour: Option<Detour>,
    /// While it has segments, the number of the first packet that had them.
    first_steered: Option<u64>,
    timer: Pin<Box<Sleep>>,
}

impl Steering {
    /// Tells the manager of the flow, if it is one that can be probed.
    pub(super) fn new(
        stream: &Stream,
        ends: [SocketAddr; 2],
        can_move: bool,
    ) -> io::Result<Option<Self>> {
        let [source, receiver] = ends.map(mapped_socket);
        // IPv4 has no label to move by.
        let can_move = can_move && ends[1].is_ipv6();
        let mut flow = Flow::new(Protocol::Udp, [source.port(), receiver.port()]);
        flow.source = Some(*source.ip());
        flow.can_move = can_move;
        stream.set_flow(flow).map_err(io::Error::other)?;
        if ends[1].is_ipv4() {
            return Ok(None);
        }
        let timer = Box::pin(tokio::time::sleep_until(Instant::now()));
        let last_send = Time::ZERO;
        Ok(Some(Self { last_send, flow, receiver, detour: None, first_steered: None, timer }))
    }

    /// From now on the queue takes only datagrams that leave room for the segments.
    pub(super) fn prepare(&mut self, detour: Option<Detour>, queue: &mut Queue) {
        if let Some(len @ 1..) = detour.as_ref().map(header_len) {
            let to = (*self.receiver.ip()).into();
            let room = pmtu::or_minimum(to).saturating_sub(len as u32);
            queue.steered_mtu = Some(queue.steered_mtu.unwrap_or(room).min(room));
        }
        self.detour = detour;
    }

    /// Whether nothing may be sent. Datagrams that are too long for the new path still take the old.
    pub(super) fn holds(&self, queue: &Queue) -> bool {
        let fits = |&len: &u32| len as usize - HEADER_LEN <= queue.max_payload();
        self.detour.is_some() && queue.lengths.iter().all(fits)
    }

    /// Takes the detour once its gap has passed. If the kernel refuses, the stream stays where it is.
    pub(super) fn poll(
        &mut self,
        cx: &mut Context<'_>,
        socket: &impl AsFd,
        stream: &Stream,
        queue: &Queue,
        flight: &Flight,
    ) {
        let Some(detour) = self.detour.as_ref().filter(|_| self.holds(queue)) else { return };
        let left = self.last_send + detour.gap - clock::now();
        if !left.is_zero() {
            self.timer.as_mut().reset(Instant::now() + left);
            if self.timer.as_mut().poll(cx).is_pending() {
                return;
            }
        }
        match take(socket, self.receiver, detour) {
            Ok(()) => {
                self.first_steered = (!detour.segments.is_empty()).then(|| flight.next_number());
                self.flow.label = Some(detour.label);
                // The ports were checked with the first call, and the label by the manager.
                let _ = stream.set_flow(self.flow);
            }
            Err(error) => tracing::warn!("cannot take another path to {}: {error}", self.receiver),
        }
        self.detour = None;
        cx.waker().wake_by_ref();
    }

    /// A responder answers probes with an SRH even on a host that drops all other such packets. So a
    /// flow gives segments up for good if it times out before any packet has come through with them.
    pub(super) fn on_timeout(&mut self, flight: &Flight) {
        if self.first_steered.is_some_and(|first| !flight.has_reached(first)) {
            let receiver = self.receiver.ip();
            tracing::warn!("{receiver} takes no packets with segments; is its seg6_enabled set?");
            self.flow.can_move = false;
            self.detour =
                self.flow.label.map(|label| Detour::new(label, Vec::new(), Default::default()));
        }
    }
}

fn header_len(detour: &Detour) -> usize {
    match detour.segments.len() {
        0 => 0,
        count => srh::HEADER_LEN + 16 * (count + 1),
    }
}

/// A socket takes a flow label only as it connects, which it may do again without losing its port.
fn take(socket: &impl AsFd, to: SocketAddrV6, detour: &Detour) -> io::Result<()> {
    let mut header = vec![0; header_len(detour)];
    if !header.is_empty() {
        let segments: Vec<Ipv6Addr> = detour.segments.iter().chain([to.ip()]).copied().collect();
        Srh::emit(&mut header, 0, &segments, Style::default()).map_err(io::Error::other)?;
    }
    set_option(socket, libc::IPV6_FLOWINFO_SEND, &1i32.to_ne_bytes())?;
    let labelled = SocketAddrV6::new(*to.ip(), to.port(), detour.label.to_be(), to.scope_id());
    socket2::SockRef::from(socket).connect(&labelled.into())?;
    set_option(socket, libc::IPV6_RTHDR, &header)
}

fn set_option(socket: &impl AsFd, name: i32, value: &[u8]) -> io::Result<()> {
    let fd = socket.as_fd().as_raw_fd();
    let len = value.len() as libc::socklen_t;
    // SAFETY: the pointer and the length describe `value`, which outlives the call.
    let status =
        unsafe { libc::setsockopt(fd, libc::IPPROTO_IPV6, name, value.as_ptr().cast(), len) };
    Ok(nix::errno::Errno::result(status).map(drop)?)
}
