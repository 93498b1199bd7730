//! A source's check probes, which travel as the monitored traffic does.

use falcon_wire::header::{self, Arrivals, HeaderBytes, Kind};
use falcon_wire::{Packet, Reading, follow, ipv6};

use super::checker::{Checker, QueueRead, Timestamps};
use super::{Rejection, Source, UNNUMBERED};
use crate::{HopReport, Time, readings};

/// A flow of the monitored traffic.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SeenFlow {
    /// What tells it from the others.
    pub flow: follow::Flow,
    /// Whether it takes a long bare probe to stand for it.
    pub is_long: bool,
}

impl Source {
    /// Whether a check probe should go ahead of the next probe. The first is due at once; after it,
    /// about one in eight and four a second, and none while the receiver is silent or at its limit.
    pub fn is_check_due(&self, now: Time) -> bool {
        match &self.checker {
            Some(checker) => checker.is_due(now),
            None => !self.backoff.explains(now),
        }
    }

    /// The Hop-by-Hop header of a check probe. Send it as any other probe but in the monitored class,
    /// and follow it at once with a [`Self::probe`]. Reports then have a [`crate::Check`].
    ///
    /// `uplink` is the sending host's own queue for that class, as far as it is known. A check probe
    /// never times out, and its reply is for [`Self::receive_check`].
    pub fn check(&mut self, now: Time, uplink: &Reading) -> HeaderBytes {
        let request = self.request(UNNUMBERED);
        let sequence = self.next_sequence();
        let checker = self.checker.get_or_insert_with(|| Box::new(Checker::new(now)));
        checker.on_check(now, request.nonce, sequence, uplink);
        self.with_arrivals(self.header(&request))
    }

    /// For a caller that looks out for the monitored traffic, right after each [`Self::check`]. `flows`
    /// are those that are sending, or `None` while that is unknown. Gives the index of the one that a
    /// [bare probe](follow::make_bare) is to imitate now, and that probe's header.
    pub fn check_flow(
        &mut self,
        now: Time,
        flows: Option<&[SeenFlow]>,
    ) -> Option<(usize, HeaderBytes)> {
        let mut request = self.request(UNNUMBERED);
        // No node sees it, and yet they pass a reply only if it has their notices.
        request.capabilities = request.capabilities.with(self.notices);
        let is_followed = self.flows_class == Some(self.config.monitored);
        // NAT takes a bare probe for invalid, and no node answers one.
        let flows = if self.is_screened { Some(&[][..]) } else { flows };
        let index = self.checker.as_mut()?.on_flow(now, request.nonce, flows, is_followed)?;
        Some((index, follow::bare_header(request)))
    }

    /// Takes in an IPv6 packet if it is the reply to a check probe, and says whether it was. Any other
    /// packet is for [`Self::receive`].
    pub fn receive_check(&mut self, now: Time, packet: &[u8]) -> bool {
        if self.checker.is_none() || !header::is_claimed(packet, self.config.namespace) {
            return false;
        }
        let Ok((Kind::Return, request)) = header::peek(&packet[ipv6::HEADER_LEN..]) else {
            return false;
        };
        // An ordinary probe has that number when the count wraps.
        if request.sequence != UNNUMBERED || self.awaited(&request).is_some() {
            return false;
        }
        // A rejected reply counts as a lost check probe.
        let _ = self.accept_check(now, packet);
        true
    }

    pub(super) fn with_arrivals(&self, header: HeaderBytes) -> HeaderBytes {
        header.with_arrivals(Arrivals::for_routers(self.room))
    }

    fn accept_check(&mut self, now: Time, packet: &[u8]) -> Result<(), Rejection> {
        let reply = Packet::parse(packet)?;
        let header = self.reply_header(&reply)?;
        let request = header.request();
        let sent = (self.checker.as_ref().and_then(|checker| checker.awaited(request.nonce)))
            .ok_or(Rejection::NotAwaited)?;
        let payload = reply.udp()?.payload;
        self.check_seal(packet, request)?;
        let (record, readings) = readings::of(&header, payload, reply.ip.hop_limit)?;
        self.check_complete(&readings)?;
        let hops: Vec<_> = (record.hops().iter().zip(readings))
            .map(|(&hop, reading)| HopReport::new(hop, reading.unwrap_or_default()))
            .collect();
        let aggregate = header.aggregate().filter(|_| record.unobserved() < record.routers());
        let timestamps = Timestamps::of([sent, now], &header, payload, record, &hops);
        let queues = QueueRead::all(record.routers(), &hops, aggregate);
        if let Some(checker) = &mut self.checker {
            checker.on_check_reply(now, request.nonce, timestamps, &queues);
        }
        Ok(())
    }
}
