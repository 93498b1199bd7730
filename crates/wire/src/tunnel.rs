//! A reply where there is a route to its source, but none to the SID block: across a router without
//! FALCON, or a link that picks and admits packets by their addresses, as WireGuard and tun do.
//!
//! It travels with its destination address and Segment List\[0\] swapped, and says so in the SRH's tag. Seals and checksums
//! are over the unswapped form.

use core::net::Ipv6Addr;

use crate::bytes::{array, get_address, put};
use crate::header::{self, Capabilities, Header, Kind};
use crate::srh::{self, Srh};
use crate::{Block, Namespace, ipv6};

/// The SRH tag of a swapped reply.
pub const SWAPPED_TAG: u16 = 1;

/// Readies an IPv6 packet for such a link. Says whether it was a reply on its way to a SID; any other
/// packet stays as it is.
pub fn swap(packet: &mut [u8], namespace: Namespace, block: Block) -> bool {
    let Some((srh_at, srh)) = srh_of_reply(packet, namespace) else {
        return false;
    };
    let is_due = srh.segments_left() > 0
        && srh.tag() != SWAPPED_TAG
        && block.sid(get_address(packet, ipv6::DESTINATION_AT)).is_some();
    if is_due {
        exchange(packet, srh_at, SWAPPED_TAG);
    }
    is_due
}

/// Undoes [`swap`]. Says whether the packet was a swapped reply; any other stays as it is.
pub fn restore(packet: &mut [u8], namespace: Namespace) -> bool {
    let swapped = srh_of_reply(packet, namespace).filter(|(_, srh)| srh.tag() == SWAPPED_TAG);
    let Some((srh_at, _)) = swapped else {
        return false;
    };
    exchange(packet, srh_at, 0);
    true
}

/// Whether [`restore`] would change the packet.
pub fn is_swapped(packet: &[u8], namespace: Namespace) -> bool {
    srh_of_reply(packet, namespace).is_some_and(|(_, srh)| srh.tag() == SWAPPED_TAG)
}

/// The SID that a swapped reply is on its way to, if it is [direct](Capabilities::DIRECT). Only that
/// SID's node restores it.
pub fn direct_sid(packet: &[u8], namespace: Namespace) -> Option<Ipv6Addr> {
    let (_, srh) = srh_of_reply(packet, namespace).filter(|(_, srh)| srh.tag() == SWAPPED_TAG)?;
    is_direct(packet).then(|| srh.final_segment())
}

/// Whether a probe or reply is [direct](Capabilities::DIRECT).
pub fn is_direct(packet: &[u8]) -> bool {
    let capabilities = packet.get(ipv6::HEADER_LEN + header::CAPABILITIES_AT);
    capabilities.is_some_and(|&bits| Capabilities(bits).contains(Capabilities::DIRECT))
}

/// The SRH of a well-formed reply, and its offset.
fn srh_of_reply(packet: &[u8], namespace: Namespace) -> Option<(usize, Srh<'_>)> {
    if !header::is_claimed(packet, namespace) {
        return None;
    }
    let payload = ipv6::Header::parse(packet).ok()?.payload(packet).ok()?;
    let header = Header::new(payload).ok()?;
    if header.kind() != Kind::Return || header.next_header() != ipv6::ROUTING {
        return None;
    }
    let srh = Srh::new(&payload[header.header_len()..]).ok()?;
    Some((ipv6::HEADER_LEN + header.header_len(), srh))
}

fn exchange(packet: &mut [u8], srh_at: usize, tag: u16) {
    let segment_at = srh_at + srh::HEADER_LEN;
    let destination = array::<16>(packet, ipv6::DESTINATION_AT);
    let segment = array::<16>(packet, segment_at);
    put(packet, ipv6::DESTINATION_AT, segment);
    put(packet, segment_at, destination);
    put(packet, srh_at + srh::TAG_AT, tag.to_be_bytes());
}
