//! The two ends of a packet, over IPv6 or in an IPv4 envelope.

use std::net::Ipv6Addr;

use falcon_wire::ipv4::{ENVELOPE_LEN, Envelope};
use falcon_wire::udp::Udp;
use falcon_wire::{Block, Datagram, Dscp, Error, Namespace, Packet, ipv6, tunnel};

use super::MAX_REPLY_LEN;

/// Whom to send to, as a packet from there shows it.
#[derive(Debug, Clone, Copy)]
pub(super) struct Peer {
    /// The sender's address and port, and then the peer's.
    ends: [(Ipv6Addr, u16); 2],
    /// The same as NAT has left them.
    outer: Option<[(Ipv6Addr, u16); 2]>,
    label: u32,
}

/// The IPv6 packet of either family, with the TTL and the class that it has arrived with.
pub(super) fn open<'a>(
    packet: &'a [u8],
    namespace: Namespace,
    buffer: &'a mut [u8],
) -> (&'a [u8], Option<Envelope>) {
    let Some(envelope) = Envelope::parse(packet) else {
        // A relayed reply that has missed a node still has its last segment swapped.
        let room = buffer.get_mut(..packet.len()).filter(|_| tunnel::is_swapped(packet, namespace));
        let Some(restored) = room else { return (packet, None) };
        restored.copy_from_slice(packet);
        tunnel::restore(restored, namespace);
        return (restored, None);
    };
    let inner = &packet[ENVELOPE_LEN..];
    let len = inner.len().min(buffer.len());
    buffer[..len].copy_from_slice(&inner[..len]);
    envelope.copy_into(buffer);
    (&buffer[..len], Some(envelope))
}

impl Peer {
    /// The source of a packet that has these ports of its own.
    pub(super) fn of(packet: &Packet<'_>, envelope: Option<Envelope>, ports: [u16; 2]) -> Self {
        let back = |[from, to]: [Ipv6Addr; 2], ports: [u16; 2]| [(to, ports[1]), (from, ports[0])];
        let outer = |it: Envelope| back(it.ends(), it.imitates.map_or(it.ports, |_| ports));
        Self {
            ends: back([packet.ip.source, packet.final_destination()], ports),
            outer: envelope.map(outer),
            label: packet.ip.flow_label,
        }
    }

    /// The destination of the same packet.
    pub(super) fn reversed(self) -> Self {
        let flip = |[one, other]: [(Ipv6Addr, u16); 2]| [other, one];
        Self { ends: flip(self.ends), outer: self.outer.map(flip), ..self }
    }

    pub(super) fn overhead(&self) -> usize {
        self.outer.map_or(0, |_| ENVELOPE_LEN)
    }

    /// Writes a packet that routing takes there, and gives its length.
    pub(super) fn send(
        &self,
        (dscp, hop_limit): (Dscp, u8),
        hop_by_hop: &[u8],
        payload: &[u8],
        out: &mut [u8; MAX_REPLY_LEN],
    ) -> Result<usize, Error> {
        let [(source, source_port), (destination, destination_port)] = self.ends;
        let datagram = Datagram {
            source,
            segments: &[destination],
            dscp,
            flow_label: self.label,
            hop_limit,
            hop_by_hop,
            udp: Udp { source_port, destination_port, payload },
        };
        let len = datagram.emit(out)?;
        self.wrap(out, len, Block::DEFAULT)
    }

    /// Puts the IPv6 packet in `out` into an envelope, if it needs one, and gives the new length.
    pub(super) fn wrap(
        &self,
        out: &mut [u8; MAX_REPLY_LEN],
        len: usize,
        block: Block,
    ) -> Result<usize, Error> {
        let Some(ends) = self.outer else { return Ok(len) };
        let packet = *out;
        let mut envelope = Envelope::between(&packet, ends)?;
        envelope.aim(ipv6::Header::parse(&packet)?.destination, block);
        envelope.emit(&packet[..len], out)
    }
}
