//! The way back, and the form of P' that suits it.

use std::net::Ipv6Addr;

use falcon_wire::header::{self, Capabilities, Form, Header, MAX_HOPS, Request, reading_words};
use falcon_wire::path_record::{self, Hop, PathRecord};
use falcon_wire::{Adjacency, Block, Fields, NodeId, Sid, ioam, ipv6, srh, udp, udp_trace};

use super::{MAX_ANSWER_LEN, Outcome};

/// P's path, and the segments that retrace it (F7).
pub(super) struct WayBack {
    pub(super) path: PathRecord,
    segments: [Ipv6Addr; MAX_HOPS + 1],
    segment_count: usize,
    pub(super) is_compressed: bool,
}

impl WayBack {
    /// Every SID is computed inside `block`, so that P cannot name one outside the domain (F33).
    pub(super) fn of(
        ip: &ipv6::Header,
        header: &Header<&[u8]>,
        block: Block,
    ) -> Result<Self, Outcome> {
        let initial = header.request().initial_hop_limit;
        let routers = initial.checked_sub(ip.hop_limit).ok_or(Outcome::BadPath)?;
        let mut hops = [None; MAX_HOPS];
        let mut sids = [Sid { node: NodeId(0), adjacency: Adjacency(0) }; MAX_HOPS];
        let mut count = 0;
        for (entry, mark) in header.marked_entries() {
            // A stock router serves none of our SIDs. Nor does a node that P left by an interface
            // without FALCON, or never left, since that is where P' would arrive.
            let (Some(adjacency), Some(egress)) = (mark, entry.egress()) else {
                continue;
            };
            let hop = Hop {
                distance: (entry.hop_limit().and_then(|left| initial.checked_sub(left)))
                    .ok_or(Outcome::BadPath)?,
                node: (entry.node().and_then(|id| id.try_into().ok()).map(NodeId))
                    .ok_or(Outcome::BadPath)?,
                ingress: entry.ingress().ok_or(Outcome::BadPath)?,
                egress,
            };
            (sids[count], hops[count]) = (Sid { node: hop.node, adjacency }, Some(hop));
            count += 1;
        }
        let mut path = PathRecord::new(routers, header.trace().overflowed());
        for hop in hops.into_iter().rev().flatten() {
            path.push(hop).map_err(|_| Outcome::BadPath)?;
        }

        let is_compressed = header.request().capabilities.contains(Capabilities::COMPRESSED_SIDS);
        let containers =
            sids[..count].chunks(if is_compressed { Block::SIDS_IN_A_CONTAINER } else { 1 });
        let (mut segments, segment_count) = ([ip.source; MAX_HOPS + 1], containers.len() + 1);
        segments
            .iter_mut()
            .zip(containers)
            .for_each(|(segment, sids)| *segment = block.container(sids));
        Ok(Self { path, segments, segment_count, is_compressed })
    }

    pub(super) fn segments(&self) -> &[Ipv6Addr] {
        &self.segments[..self.segment_count]
    }

    /// Turns P's request into that of P', with the form and the fields that this path allows. Gives
    /// the words of the trace in its Hop-by-Hop header.
    pub(super) fn fit(&self, request: &mut Request) -> usize {
        let can = |capability| request.capabilities.contains(capability);
        if request.form == Form::Aggregate && can(Capabilities::AGGREGATE) && self.is_pinned() {
            return 0;
        }
        // An unobserved router may be a stock IOAM node, whose empty entry takes room too. The way back
        // across such a stretch is up to routing, and may be longer than the way out.
        let (nodes, unobserved) = (self.path.hops().len(), usize::from(self.path.unobserved()));
        let words =
            |fields, stock: usize| nodes * reading_words(fields) + stock * reading_words(Fields(0));
        let fits_the_header = |fields| words(fields, unobserved) <= ioam::MAX_WORDS;
        let is_in_udp = !fits_the_header(request.fields) && nodes > 0 && can(Capabilities::UDP);
        let fits = |fields| match is_in_udp {
            true => fits_in_udp(fields, nodes, self.segment_count),
            false => fits_the_header(fields),
        };
        while request.fields.words() > 1 && !fits(request.fields) {
            request.fields = request.fields.without_last();
        }
        request.form = if is_in_udp && fits(request.fields) { Form::InUdp } else { Form::Trace };
        words(request.fields, 2 * unobserved)
    }

    /// Whether P' is sure to reach each node by the link that P left it by. The source cannot check
    /// that in an aggregate, and after an unobserved router it is up to routing.
    fn is_pinned(&self) -> bool {
        let hops = self.path.hops();
        let distances = (0..=self.path.routers()).rev();
        !self.path.is_cut()
            && !hops.is_empty()
            && hops.iter().rev().zip(distances).all(|(hop, distance)| hop.distance == distance)
    }
}

/// Those of `wanted` that every node reports on a path of this many, all with every capability.
pub fn fitting_fields(mut wanted: Fields, nodes: usize) -> Fields {
    let segments = nodes.div_ceil(Block::SIDS_IN_A_CONTAINER) + 1;
    while wanted.words() > 0 && (nodes > MAX_HOPS || !fits_in_udp(wanted, nodes, segments)) {
        wanted = wanted.without_last();
    }
    wanted
}

fn fits_in_udp(fields: Fields, nodes: usize, segments: usize) -> bool {
    let headers =
        ipv6::HEADER_LEN + header::FIXED_LEN + srh::HEADER_LEN + 16 * segments + udp::HEADER_LEN;
    let record = path_record::HEADER_LEN + path_record::HOP_LEN * nodes;
    headers + record + udp_trace::len(nodes, reading_words(fields)) <= MAX_ANSWER_LEN
}
