//! What a receiver sends beside replies: a peer's probe of the other direction, and messages.
//!
//! It keeps no state for that. The peer makes the probe, answers it, and gets its own reply back with
//! the readings.

use falcon_wire::header::{
    self, Capabilities, Form, Handling, Header, HeaderBytes, Kind, Relay, Request,
};
use falcon_wire::message::{Description, Message};
use falcon_wire::{Dscp, Namespace, Packet, follow, ipv6};

use super::peer::{self, Peer};
use super::{Config, MAX_AMPLIFICATION, MAX_REPLY_LEN, Outcome, RETURN_HOP_LIMIT};

/// What a message adds to the reply that it carries.
pub(super) const OVERHEAD: usize = 96;

/// The request's payload is a DSCP, three zeros and the probe's header, so the probe is the shorter.
pub(super) fn reflect(
    request: &Packet<'_>,
    peer: &Peer,
    timestamp_ns: Option<u32>,
    config: &Config,
    out: &mut [u8; MAX_REPLY_LEN],
) -> Result<usize, Outcome> {
    let ([class, ..], bytes) =
        request.udp()?.payload.split_first_chunk::<4>().ok_or(Outcome::Truncated)?;
    let mut bytes = bytes.to_vec();
    let mut header = Header::new(&mut bytes[..])?;
    let relay = Relay {
        node: config.node.map_or(0, |node| node.0),
        sent_ns: timestamp_ns.ok_or(Outcome::NotForUs)?,
    };
    let asked = *header.request();
    if header.kind() != Kind::Probe
        || asked.namespace != config.namespace
        || !header.stamp_relay(relay)
    {
        return Err(Outcome::BadOption);
    }
    let class = Dscp::new(*class).ok_or(Outcome::BadOption)?;
    Ok(peer.send((class, asked.initial_hop_limit), &bytes, &[], out)?)
}

/// Returns the reply to such a probe to the peer that made it.
pub(super) fn pass_on(
    reply: &[u8],
    header: &Header<&[u8]>,
    peer: &Peer,
    arrived_ns: Option<u32>,
    config: &Config,
    out: &mut [u8; MAX_REPLY_LEN],
) -> Result<usize, Outcome> {
    let len = ipv6::HEADER_LEN + usize::from(ipv6::Header::parse(reply)?.payload_len);
    let arrived_ns = arrived_ns.ok_or(Outcome::NotForUs)?;
    let message = Message::Relayed { arrived_ns, reply: &reply[..len] };
    // What a restricted source may learn is within, where no node could check it.
    let is_restricted = header.request().capabilities.contains(Capabilities::RESTRICTED);
    if is_restricted {
        return Err(Outcome::NotAllowed);
    }
    send(&message, header.request(), config.return_class, peer, out)
}

/// Writes a node's answer to the IP packet `query`, and gives its length. It goes back to the source,
/// or on to the peer that has had the query relayed.
pub fn describe(
    query: &[u8],
    description: Description<'_>,
    class: Dscp,
    out: &mut [u8; MAX_REPLY_LEN],
) -> Result<usize, Outcome> {
    let mut opened = [0; MAX_REPLY_LEN];
    let (packet, envelope) = peer::open(query, Namespace::DEFAULT, &mut opened);
    let probe = Packet::parse(packet)?;
    let header = Header::new(probe.hop_by_hop.ok_or(Outcome::NotForUs)?)?;
    let source = Peer::of(&probe, envelope, follow::own_ports(&probe)?);
    let peer = if header.relay().is_some() { source.reversed() } else { source };
    let len = send(&Message::Description(description), header.request(), class, &peer, out)?;
    if len <= MAX_AMPLIFICATION * query.len() { Ok(len) } else { Err(Outcome::RateLimited) }
}

fn send(
    message: &Message<'_>,
    asked: &Request,
    class: Dscp,
    peer: &Peer,
    out: &mut [u8; MAX_REPLY_LEN],
) -> Result<usize, Outcome> {
    let mut payload = [0; MAX_REPLY_LEN];
    let len = message.emit(&mut payload)?;
    Ok(peer.send((class, RETURN_HOP_LIMIT), header_for(asked).as_ref(), &payload[..len], out)?)
}

/// It has no segment list, so nodes only police it and keep it inside the domain.
fn header_for(asked: &Request) -> HeaderBytes {
    let mut request = Request::new(0, asked.nonce);
    request.namespace = asked.namespace;
    request.monitored = asked.monitored;
    request.form = Form::InUdp;
    request.return_header(0).with_handling(Handling::MESSAGE)
}

const _: () = assert!(OVERHEAD >= ipv6::HEADER_LEN + header::FIXED_LEN + 3 * 8);
