//! The extension by which a source knows that P' is as the receiver and the nodes wrote it (F36).
//!
//! ```text
//!  0 | 5 | 5 | key id: 16 |
//!  4 | the receiver's tag: 64 |      over all that no node changes
//! 12 | the nodes' tag: 64 |          a chain over their entries, or over the aggregate as it stands
//! 20 | trail: 32 |                   zero once every node has added to the aggregate
//! ```

use crate::bytes::{array, get_u32, put};
use crate::header::extension::SEAL_BODY_LEN as BODY_LEN;
use crate::header::{self, Capabilities, Form, Header};
use crate::ioam::{Entry, Trace};
use crate::path_record::Hop;
use crate::{Aggregate, Error, InterfaceId, Key, NodeId, Packet, Reading};
use crate::{ipv6, srh, udp, udp_trace};

/// The bytes that it adds to P'.
pub const LEN: usize = 4 + BODY_LEN;
/// What each kind of node's tag starts with. The receiver's starts with IPv6's version.
pub const OF_ENTRY: u8 = 1;
/// See [`OF_ENTRY`].
pub const OF_AGGREGATE: u8 = 2;

const NODES_AT: usize = 8;
const TRAIL_AT: usize = 16;

/// Seals a P' that has the extension, and that no node has seen. It is to be read at `hops`.
pub fn close(packet: &mut [u8], key: &Key, hops: &[Hop]) -> Result<(), Error> {
    let tag = receivers_tag(packet, key)?;
    let bytes = &mut packet[ipv6::HEADER_LEN..];
    let header = Header::new(&*bytes)?;
    let at = header.seal_at().ok_or(UNSEALED)?;
    let form = header.request().form;
    put(bytes, at, tag);
    if form == Form::Aggregate {
        let start = hops.iter().fold(0u32, |sum, hop| sum.wrapping_sub(step(hop.node, hop.egress)));
        put(bytes, at + TRAIL_AT, start.to_be_bytes());
        renew_aggregate(bytes, at, key);
    }
    Ok(())
}

/// Whether a P' that has reached its end is unchanged. In a list of readings, the caller still has to
/// see that none is missing.
pub fn is_intact(packet: &[u8], key: &Key) -> Result<bool, Error> {
    let parsed = Packet::parse(packet)?;
    let bytes = parsed.hop_by_hop.ok_or(UNSEALED)?;
    let header = Header::new(bytes)?;
    let at = header.seal_at().ok_or(UNSEALED)?;
    let request = header.request();
    let payload = parsed.udp()?.payload;
    let record = crate::path_record::PathRecord::parse(payload)?;
    let mut chain = Chain { tag: [0; 8], has_strangers: false };
    match request.form {
        Form::Aggregate => chain.tag = aggregate_tag(bytes, at, key),
        Form::Trace => chain.follow(header.trace(), bytes, at, key)?,
        Form::InUdp => udp_trace::traces(payload, request.namespace)
            .try_for_each(|trace| chain.follow(trace?, bytes, at, key))?,
    }
    let has_nodes = record.routers() > record.unobserved();
    let has_unerased = request.capabilities.contains(Capabilities::ANONYMOUS)
        && parsed.srh.is_some_and(|srh| srh.segments().skip(1).any(|sid| !sid.is_unspecified()));
    let has_trail = get_u32(bytes, at + TRAIL_AT) != 0;
    Ok(same(receivers_tag(packet, key)?, array(bytes, at))
        & same(chain.tag, array(bytes, at + NODES_AT))
        & (parsed.ip.destination == parsed.final_destination())
        & !((chain.has_strangers || has_unerased) && record.unobserved() == 0)
        & !(has_trail && (has_nodes || request.form != Form::Aggregate)))
}

/// The receiver's tag, the nodes' tag and the trail, of a Hop-by-Hop header that has a seal.
pub fn tags(header: &[u8]) -> Option<([u8; 8], [u8; 8], u32)> {
    let at = Header::new(header).ok()?.seal_at()?;
    Some((array(header, at), array(header, at + NODES_AT), get_u32(header, at + TRAIL_AT)))
}

/// Takes an entry that a node has just written into the chain.
pub(crate) fn add_entry(header: &mut [u8], at: usize, key: &Key, entry: &[u8]) {
    let before: [u8; 8] = array(header, at + NODES_AT);
    put(header, at + NODES_AT, key.tag(&[&context(header, at, OF_ENTRY), &before, entry]));
}

pub(crate) fn is_aggregate_intact(header: &[u8], at: usize, key: &Key) -> bool {
    same(aggregate_tag(header, at, key), array(header, at + NODES_AT))
}

/// Follows a node's change to an aggregate that was intact.
pub(crate) fn add_to_aggregate(header: &mut [u8], at: usize, key: &Key, by: &header::Reader) {
    let trail = get_u32(header, at + TRAIL_AT).wrapping_add(step(by.node, by.ingress));
    put(header, at + TRAIL_AT, trail.to_be_bytes());
    renew_aggregate(header, at, key);
}

fn renew_aggregate(header: &mut [u8], at: usize, key: &Key) {
    put(header, at + NODES_AT, aggregate_tag(header, at, key));
}

fn aggregate_tag(header: &[u8], at: usize, key: &Key) -> [u8; 8] {
    let trail = &header[at + TRAIL_AT..][..4];
    let aggregate = &header[header::FIXED_LEN..];
    key.tag(&[&context(header, at, OF_AGGREGATE), trail, &[0; 4], &aggregate[..Aggregate::LEN]])
}

/// Ties a node's tag to this P', and to what the node was asked.
fn context(header: &[u8], at: usize, kind: u8) -> [u8; 16] {
    let mut context = [0; 16];
    put(&mut context, 0, [kind, header[header::CAPABILITIES_AT]]);
    put(&mut context, 4, array::<4>(header, header::MONITORED_AT));
    put(&mut context, 8, array::<8>(header, at));
    context
}

/// Scatters the ids, so that no other nodes are likely to add up to the same.
fn step(node: NodeId, queue: InterfaceId) -> u32 {
    let ids = u32::from(node.0) << 16 | u32::from(queue.0);
    ids.wrapping_mul(0x9e37_79b1).rotate_left(15).wrapping_mul(0x85eb_ca6b)
}

struct Chain {
    tag: [u8; 8],
    /// Whether a router without FALCON has written an entry, which no tag covers.
    has_strangers: bool,
}

impl Chain {
    fn follow(
        &mut self,
        trace: Trace<&[u8]>,
        header: &[u8],
        at: usize,
        key: &Key,
    ) -> Result<(), Error> {
        let mut entries: [Option<Entry<'_>>; MAX_ENTRIES] = [None; MAX_ENTRIES];
        for (place, entry) in entries.iter_mut().zip(trace.entries()) {
            *place = Some(entry?);
        }
        for entry in entries.iter().rev().flatten() {
            let Some(snapshot) = entry.snapshot().filter(|&it| Reading::parse(it).is_some()) else {
                self.has_strangers = true;
                continue;
            };
            let head = ((snapshot.data.len() as u32 / 4) << 24 | snapshot.schema).to_be_bytes();
            let context = context(header, at, OF_ENTRY);
            self.tag = key.tag(&[&context, &self.tag, entry.fields(), &head, snapshot.data]);
        }
        Ok(())
    }
}

/// The tag of the packet without what changes on its way.
fn receivers_tag(packet: &[u8], key: &Key) -> Result<[u8; 8], Error> {
    let parsed = Packet::parse(packet)?;
    let header = Header::new(parsed.hop_by_hop.ok_or(UNSEALED)?)?;
    let at = header.seal_at().ok_or(UNSEALED)?;
    let request = header.request();
    parsed.udp()?;
    let len = ipv6::HEADER_LEN + usize::from(parsed.ip.payload_len);
    let mut copy = [0; ipv6::MIN_MTU];
    let copy = copy.get_mut(..len).ok_or(Error::NoRoom { needed: len, room: ipv6::MIN_MTU })?;
    copy.copy_from_slice(&packet[..len]);

    let destination = parsed.final_destination();
    put(
        copy,
        0,
        ipv6::Header { traffic_class: 0, hop_limit: 0, destination, ..parsed.ip }.to_bytes(),
    );
    let (options, rest) = copy[ipv6::HEADER_LEN..].split_at_mut(header.header_len());
    let (route, datagram) = rest.split_at_mut(rest.len() - parsed.payload.len());
    options[at..at + BODY_LEN].fill(0);
    put(datagram, udp::CHECKSUM_AT, [0; 2]);
    match request.form {
        Form::Aggregate => options[header::FIXED_LEN..][..Aggregate::LEN].fill(0),
        Form::Trace => {
            let at = header::trace_at(options);
            Trace::already_checked(&mut options[at..]).empty();
        }
        Form::InUdp => {
            for at in udp_trace::places(&parsed.payload[udp::HEADER_LEN..], request.namespace) {
                Trace::already_checked(&mut datagram[udp::HEADER_LEN + at?..]).empty();
            }
        }
    }
    if !route.is_empty() {
        route[srh::SEGMENTS_LEFT_AT] = 0;
        if request.capabilities.contains(Capabilities::ANONYMOUS) {
            srh::erase_visited(route);
        }
    }
    Ok(key.tag(&[copy]))
}

/// In one comparison, whose time does not tell where they differ.
fn same(one: [u8; 8], other: [u8; 8]) -> bool {
    u64::from_ne_bytes(one) == u64::from_ne_bytes(other)
}

const UNSEALED: Error = Error::BadOption("it has no seal");
/// And one more, which is the error of a trace that does not end with an entry.
const MAX_ENTRIES: usize = crate::ioam::MAX_WORDS / header::reading_words(crate::Fields(0)) + 1;
