//! The IPv4 envelope of a probe or reply.

use std::net::Ipv4Addr;

use falcon_wire::ipv4::{self, ENVELOPE_LEN, Envelope};
use serde::Serialize;

use super::Faults;
use super::ip::{self, Ip};
use crate::Options;

/// As on the wire, and so after any NAT.
#[derive(Serialize)]
pub(crate) struct Ipv4 {
    pub(crate) source: Ipv4Addr,
    pub(crate) destination: Ipv4Addr,
    pub(crate) protocol: u8,
    pub(crate) source_port: u16,
    pub(crate) destination_port: u16,
    pub(crate) follows_flow: bool,
    pub(crate) displaced: Option<Ipv4Addr>,
}

/// The IPv6 packet within, with the envelope's TTL and class. `None` for any other IPv4 packet.
pub(super) fn read(
    bytes: &[u8],
    options: &Options,
    faults: &mut Faults,
    depth: usize,
) -> Option<Ip> {
    let envelope = Envelope::parse(bytes)?;
    let mut inner = bytes[ENVELOPE_LEN..].to_vec();
    envelope.copy_into(&mut inner);
    let ipv4 = Some(Ipv4 {
        source: envelope.source,
        destination: envelope.destination,
        protocol: bytes[ipv4::PROTOCOL_AT],
        source_port: envelope.ports[0],
        destination_port: envelope.ports[1],
        follows_flow: envelope.imitates.is_some(),
        displaced: envelope.displaced,
    });
    ip::read(&inner, options, faults, depth).map(|ip| Ip { ipv4, ..ip })
}
