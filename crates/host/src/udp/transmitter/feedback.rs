//! Passes the receiver's feedback, and timeouts, on to the manager.

use std::task::{Context, Poll};

use falcon_cm::{Feedback, LossMode};
use falcon_runtime::clock;
use quinn_udp::RecvMeta;
use tokio::time::Instant;

use super::Transmitter;
use crate::Stream;
use crate::udp::packet::{self, Kind};
use crate::udp::queue::Queue;
use crate::udp::socket::{self, BUFFERS};

impl Transmitter {
    pub(super) fn receive_feedback(&mut self, cx: &mut Context<'_>, queue: &mut Queue) {
        let mut metas = [RecvMeta::default(); BUFFERS];
        while let Poll::Ready(received) =
            self.socket.poll_receive(cx, &mut self.buffers, &mut metas)
        {
            let count = received.unwrap_or_else(|error| {
                self.note(error, queue);
                0
            });
            let now = clock::now();
            let filled = self.buffers.chunks(FEEDBACK_BUFFER_LEN).zip(&metas[..count]);
            let datagrams = filled.flat_map(|(buffer, meta)| socket::datagrams(buffer, meta));
            let packets = datagrams.filter_map(|datagram| packet::parse(Kind::Feedback, datagram));
            for (_, marked, ranges) in packets.filter(|&(token, ..)| token == self.token) {
                self.is_feedback_admitted = true;
                self.probe_error = None;
                report(&self.stream, self.flight.acknowledge(now, marked, packet::ranges(ranges)));
            }
        }
    }

    pub(super) fn receive_replies(&mut self, cx: &mut Context<'_>, queue: &mut Queue) {
        let Some(prober) = &mut self.prober else { return };
        let mut buffer = [0; falcon_wire::ipv6::MIN_MTU];
        while let Some((path, feedback)) = prober.poll_reply(cx, &mut buffer) {
            let now = clock::now();
            if let Some(path) = path {
                self.stream.report_path(&path);
                self.flight.stats.path_reports += 1;
                queue.path = Some((path, now));
            }
            // A reply is read ahead of this host's firewall, and must not bring what that keeps out.
            if let Some((token, marked, ranges)) = packet::parse(Kind::Feedback, feedback)
                && token == self.token
                && std::mem::take(&mut self.is_feedback_admitted)
            {
                report(&self.stream, self.flight.acknowledge(now, marked, packet::ranges(ranges)));
            }
        }
    }

    /// The timer is only ever moved earlier, since the deadline moves later with every feedback.
    pub(super) fn poll_loss_timer(&mut self, cx: &mut Context<'_>, queue: &mut Queue) {
        let now = clock::now();
        let is_data_refused = self.probe_error.is_some() && self.flight.has_plain_packet();
        let feedback = self.flight.expire(now);
        if feedback.is_some_and(|feedback| feedback.mode == LossMode::NO_FEEDBACK) {
            if is_data_refused {
                queue.error = self.probe_error.take();
            }
            self.steering.iter_mut().for_each(|steering| steering.on_timeout(&self.flight));
        }
        report(&self.stream, feedback);
        let Some(deadline) = self.flight.deadline() else { return };
        if self.timer_due.is_none_or(|due| deadline < due || due <= now) {
            self.timer_due = Some(deadline);
            self.timer.as_mut().reset(Instant::now() + (deadline - now));
        }
        if self.timer.as_mut().poll(cx).is_ready() {
            self.timer_due = None;
            cx.waker().wake_by_ref();
        }
    }
}

fn report(stream: &Stream, feedback: Option<Feedback>) {
    if let Some(feedback) = feedback {
        // A flight keeps its reports within range.
        let _ = stream.update(&feedback);
    }
}

/// The kernel may join up to 64 feedback packets in one buffer. Those beyond its end are lost.
pub(super) const FEEDBACK_BUFFER_LEN: usize = 2048;
