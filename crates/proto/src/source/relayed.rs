//! Probing the direction towards this host: the peer sends the source's probes, this host answers them
//! as a receiver, and the peer hands the replies back in messages.

use std::time::Duration;

use falcon_wire::header::{self, Handling, Header, HeaderBytes, Kind, Relay, Request};
use falcon_wire::message::Message;
use falcon_wire::{Dscp, Packet, ipv4, ipv6};

use super::{HOP_LIMIT, Rejection, Source};
use crate::Time;

/// The message in an IP packet, after the nonce that it answers.
pub fn message_in(packet: &[u8]) -> Option<(u64, Message<'_>)> {
    let packet = Packet::parse(ipv4::unwrapped(packet)).ok()?;
    let header = Header::new(packet.hop_by_hop?).ok()?;
    let is_message = header.kind() == Kind::Return && header.handling().contains(Handling::MESSAGE);
    let payload = is_message.then(|| packet.udp().ok())??.payload;
    Some((header.request().nonce, Message::parse(payload).ok()?))
}

impl Source {
    /// The header and the UDP payload of the packet that has the peer send `probe` in `class`.
    pub fn relay(&self, probe: &HeaderBytes, class: Dscp) -> (HeaderBytes, Vec<u8>) {
        let mut request = Request::new(0, 0);
        request.namespace = self.config.namespace;
        // It is the request that has to end at a node, where the peer is silent.
        request.initial_hop_limit = probe.as_ref()[header::INITIAL_HOP_LIMIT_AT];
        let handling = Handling::REFLECT.with(Handling::ANSWER, true);
        let mut payload = vec![class.value(), 0, 0, 0];
        let start = payload.len();
        payload.extend(probe.with_relay(Relay::default()).as_ref());
        payload[start + header::INITIAL_HOP_LIMIT_AT] = HOP_LIMIT;
        (request.probe_header(0).with_handling(handling), payload)
    }

    /// Whether an IP packet is one of this source's probes, which its peer has sent.
    pub fn is_relayed_probe(&self, packet: &[u8]) -> bool {
        let Some(Ok((Kind::Probe, request))) =
            ipv4::unwrapped(packet).get(ipv6::HEADER_LEN..).map(header::peek)
        else {
            return false;
        };
        self.awaited(&request).is_some()
            || self.reach.awaits(request.nonce)
            || self.checker.as_ref().is_some_and(|it| it.awaited(request.nonce).is_some())
    }

    /// The reply in a message, and when it came to the peer. Its probe then counts as sent when the peer
    /// sent it, so that the RTTs are the peer's.
    pub(super) fn open_message<'a>(
        &mut self,
        now: Time,
        packet: &'a [u8],
    ) -> Result<(Time, &'a [u8]), Rejection> {
        let Some((_, Message::Relayed { arrived_ns, reply })) = message_in(packet) else {
            return Err(Rejection::NotForUs);
        };
        let header = Header::new(reply.get(ipv6::HEADER_LEN..).ok_or(Rejection::Truncated)?)?;
        let sent_ns = header.relay().ok_or(Rejection::NotForUs)?.sent_ns;
        let offset = arrived_ns.wrapping_sub(now.as_nanos() as u32);
        // One offset for all keeps the messages' own delays out of the times.
        let error = |known: u32| offset.wrapping_sub(known).cast_signed();
        let known = self.peers_clock.filter(|&it| error(it).unsigned_abs() < MAX_CLOCK_ERROR);
        let known = *self.peers_clock.insert(known.unwrap_or(offset));
        let arrived = now.as_nanos().saturating_add_signed(error(known).into());
        let rtt = Duration::from_nanos(arrived_ns.wrapping_sub(sent_ns).into());
        let sent = Time::ZERO + Duration::from_nanos(arrived).saturating_sub(rtt);
        let request = header.request();
        if let Some((index, probe)) = self.awaited(request) {
            self.outstanding[index] = Some(super::Outstanding { sent, ..probe });
        }
        self.checker.iter_mut().for_each(|checker| checker.retime(request.nonce, sent));
        Ok((Time::from_nanos(arrived), reply))
    }
}

/// In nanoseconds. Beyond it, the peer's clock has drifted or been set.
const MAX_CLOCK_ERROR: u32 = 250_000_000;
