//! How a sender's data gets through, whatever becomes of its in-band probes.

use std::io;

use super::Transmitter;
use crate::udp::in_band::Sample;
use crate::udp::queue::Queue;

impl Transmitter {
    /// Sends datagrams of `len` bytes each, or one with a probe. Says whether the data has left only
    /// with that probe.
    pub(super) fn transmit(
        &self,
        datagrams: &[u8],
        len: usize,
        sample: Option<&Sample>,
        errors: &mut Vec<io::Error>,
    ) -> bool {
        // An ICMP error about an earlier probe fails the next send, and is thereby cleared.
        let attempts = if self.prober.is_some() { 2 } else { 1 };
        let mut send = |attempt: &dyn Fn() -> io::Result<()>| {
            (0..attempts).any(|_| attempt().map_err(|error| errors.push(error)).is_ok())
        };
        let send_plain = || self.socket.send_run(datagrams, len);
        let Some(sample) = sample else {
            send(&send_plain);
            return false;
        };
        let send_sample = || sample.send(&self.socket.inner, datagrams);
        if sample.is_copy {
            send(&send_plain);
            send(&send_sample);
            return false;
        }
        let has_left = send(&send_sample);
        if !has_left {
            send(&send_plain);
        }
        has_left
    }

    /// Queues again the data that was lost with a probe. Says whether there was any.
    pub(super) fn requeue_lost_samples(&mut self, queue: &mut Queue) -> bool {
        let Some(prober) = &mut self.prober else { return false };
        let lost = std::mem::take(&mut self.flight.lost_samples);
        for datagram in lost.iter().rev() {
            prober.sampler.on_lost();
            queue.put_back(datagram);
        }
        !lost.is_empty()
    }
}
