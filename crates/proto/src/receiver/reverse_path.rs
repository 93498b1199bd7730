//! The reverse path, and the form of the reply that suits it.

use falcon_wire::header::{
    self, Capabilities, Form, Header, HeaderBytes, MAX_HOPS, Ranging, Request, reading_words,
};
use falcon_wire::path_record::{self, Hop, PathRecord};
use falcon_wire::{Block, Fields, NodeId, Packet, Sid, ioam, ipv6, seal, srh, udp, udp_trace};

use super::segments::Segments;
use super::{Config, MAX_REPLY_LEN, Outcome, unrecorded};
use crate::sid_table::Interface;

/// The probe's path, and the segments that retrace it (F7).
pub(super) struct ReversePath {
    pub(super) path: PathRecord,
    pub(super) segments: Segments,
    /// The routers that may report.
    pub(super) nodes: usize,
    /// Whether the reply is sure to be read by each node, on the link that the probe left it by.
    /// The source cannot check that in an aggregate, and after a router without a SID it is up to
    /// routing.
    is_pinned: bool,
    /// Whether a router without a SID lies before a node, and all SIDs are the nodes' own.
    pub(super) needs_locators: bool,
}

impl ReversePath {
    pub(super) fn of(
        probe: &Packet<'_>,
        header: &Header<&[u8]>,
        config: &Config,
    ) -> Result<Self, Outcome> {
        let request = header.request();
        let routers =
            request.initial_hop_limit.checked_sub(probe.ip.hop_limit).ok_or(Outcome::BadPath)?;
        let mut segments = Segments::to(
            probe.ip.source,
            request.capabilities.contains(Capabilities::COMPRESSED_SIDS),
        );
        if !header.is_unrecorded() {
            return Self::recorded(header, routers, segments, config);
        }
        match header.supplied_segments() {
            _ if usize::from(routers) > MAX_HOPS => return Err(Outcome::BadPath),
            Some(supplied) => unrecorded::adopt(supplied, routers, config, &mut segments)?,
            None => unrecorded::derive(probe.srh, routers, config, &mut segments)?,
        }
        Ok(Self {
            path: PathRecord::unrecorded(routers),
            segments,
            nodes: routers.into(),
            is_pinned: false,
            needs_locators: false,
        })
    }

    /// F8: a router's SID is the one that it has recorded, else the table's, else the computed one.
    fn recorded(
        header: &Header<&[u8]>,
        routers: u8,
        mut segments: Segments,
        config: &Config,
    ) -> Result<Self, Outcome> {
        let initial = header.request().initial_hop_limit;
        let mut hops = [None; MAX_HOPS];
        let mut nodes = 0;
        let mut latest = u16::from(routers) + 1;
        let mut has_gap = false;
        let mut is_pinned = true;
        let mut needs_locators = false;
        let mut has_stock_sids = false;
        for (age, (entry, mark)) in header.marked_entries().enumerate() {
            let distance = entry.hop_limit().and_then(|left| initial.checked_sub(left));
            let node = entry.node().and_then(|id| id.try_into().ok()).map(NodeId);
            let provisioned = (node.zip(entry.ingress()))
                .and_then(|(node, ingress)| config.table.interface(node, ingress))
                .filter(|interface| !interface.is_falcon)
                .and_then(Interface::sole_sid);
            // A stock router serves none of our SIDs. Nor does a node that the probe left by an
            // interface without FALCON, or never left, since that is where the reply would arrive.
            let (Some(adjacency), Some(egress)) = (mark, entry.egress()) else {
                let distance = distance.filter(|&distance| (1..latest).contains(&distance.into()));
                if let (Some(sid), Some(distance)) = (provisioned, distance)
                    && !is_falcons_too(header, age, entry.hop_limit())
                {
                    segments.push(sid, config)?;
                    has_stock_sids = true;
                    has_gap |= u16::from(distance) + 1 != latest;
                    latest = distance.into();
                }
                continue;
            };
            let hop = Hop {
                distance: distance.ok_or(Outcome::BadPath)?,
                node: node.ok_or(Outcome::BadPath)?,
                ingress: entry.ingress().ok_or(Outcome::BadPath)?,
                egress,
            };
            let follows_gap = u16::from(hop.distance) + 1 != latest;
            let own = Sid { node: hop.node, adjacency };
            // A probe must not have its reply sent to just any address.
            let address = (header.recorded_address(age))
                .filter(|address| follows_gap && config.allows(address.to_ipv6_mapped()));
            needs_locators |= follows_gap;
            has_stock_sids |= provisioned.is_some();
            match (header.recorded_sid(age), provisioned) {
                (Some(sid), _) => segments.push_own(sid, config)?,
                (None, Some(sid)) => {
                    segments.push(sid, config)?;
                    is_pinned = false;
                }
                (None, None) => match address {
                    Some(node) => {
                        segments.push(config.block.address_with_ipv4(own, node), config)?
                    }
                    None => segments.push_own(config.block.address(own), config)?,
                },
            }
            is_pinned &= !has_gap && !follows_gap;
            hops[nodes] = Some(hop);
            latest = hop.distance.into();
            nodes += 1;
        }
        let mut path = PathRecord::new(routers, header.trace().overflowed());
        for hop in hops.into_iter().rev().flatten() {
            path.push(hop).map_err(|_| Outcome::BadPath)?;
        }
        let is_pinned = is_pinned && nodes > 0 && !path.is_cut();
        Ok(Self {
            path,
            segments,
            nodes,
            is_pinned,
            needs_locators: needs_locators && !has_stock_sids,
        })
    }

    /// Turns the probe's request into that of the reply, with the form and the fields that this
    /// path allows. Gives its Hop-by-Hop header. The whole packet has `room` bytes.
    pub(super) fn fit(&mut self, request: &mut Request, room: usize) -> HeaderBytes {
        let capabilities = request.capabilities;
        let can = |capability| capabilities.contains(capability);
        let can_aggregate = can(Capabilities::AGGREGATE) && self.is_pinned;
        if can(Capabilities::RESTRICTED) || can(Capabilities::ANONYMOUS) {
            request.form = Form::Aggregate;
            request.ranging = None;
            // The reply may cross other links than the probe, so an aggregate could be wrong: send none.
            if !can_aggregate {
                self.path = PathRecord::new(self.path.routers(), self.path.is_cut());
            }
            return request.return_header(0);
        }
        if request.form == Form::Aggregate && can_aggregate {
            return request.return_header(0);
        }
        let room = room - request.sealed_with.map_or(0, |_| seal::LEN);
        // An unobserved router may be a stock IOAM node, whose empty entry takes room too. The
        // reverse path across such a stretch is up to routing, and may be longer than the forward
        // path.
        let nodes = self.nodes;
        let unobserved = usize::from(self.path.routers()) - self.nodes;
        let words =
            |fields, stock: usize| nodes * reading_words(fields) + stock * reading_words(Fields(0));
        let fits_the_header = |fields| words(fields, unobserved) <= ioam::MAX_WORDS;
        let is_in_udp = !fits_the_header(request.fields) && nodes > 0 && can(Capabilities::UDP);
        let segments = self.segments.as_slice().len();
        let fits = |fields| match is_in_udp {
            true => len_in_udp(fields, nodes, segments) <= room,
            false => fits_the_header(fields),
        };
        while request.fields.words() > 1 && !fits(request.fields) {
            request.fields = request.fields.without_last();
        }
        request.form = if is_in_udp && fits(request.fields) { Form::InUdp } else { Form::Trace };
        // A reduced SRH leaves one segment out.
        let spared = 16 * usize::from(self.segments.is_compressed);
        if request.form == Form::InUdp
            && len_in_udp(request.fields, nodes, segments) + Ranging::LEN > room + spared
        {
            request.ranging = None;
        }
        request.return_header(words(request.fields, 2 * unobserved))
    }
}

/// Whether the stock entry of this age is from the kernel of a FALCON node, which has written just before.
fn is_falcons_too(header: &Header<&[u8]>, age: usize, hop_limit: Option<u8>) -> bool {
    (header.marked_entries().nth(age + 1)).is_some_and(|(entry, mark)| {
        mark.is_some() && entry.egress().is_some() && entry.hop_limit() == hop_limit
    })
}

/// Those of `wanted` that every node reports on a path of this many, all with every capability.
pub fn fitting_fields(mut wanted: Fields, nodes: usize) -> Fields {
    let segments = nodes.div_ceil(Block::SIDS_IN_A_CONTAINER) + 1;
    while wanted.words() > 0
        && (nodes > MAX_HOPS || len_in_udp(wanted, nodes, segments) > MAX_REPLY_LEN)
    {
        wanted = wanted.without_last();
    }
    wanted
}

fn len_in_udp(fields: Fields, nodes: usize, segments: usize) -> usize {
    let headers =
        ipv6::HEADER_LEN + header::FIXED_LEN + srh::HEADER_LEN + 16 * segments + udp::HEADER_LEN;
    let record = path_record::HEADER_LEN + path_record::HOP_LEN * nodes;
    headers + record + udp_trace::len(nodes, reading_words(fields))
}
