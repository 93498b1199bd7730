//! Segment lists, and the SIDs in their addresses.

use std::net::Ipv6Addr;

use falcon_wire::{Block, srh};
use serde::{Serialize, Serializer};

use super::{Faults, Hex};

#[derive(Serialize)]
pub(crate) struct Srh {
    pub(crate) segments_left: u8,
    pub(crate) flags: u8,
    pub(crate) tag: u16,
    /// It is a reply on a link that goes by addresses, and is shown as a node will restore it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) swapped: bool,
    /// In travel order, which is the reverse of the header's.
    pub(crate) segments: Vec<Segment>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) tlvs: Vec<Tlv>,
}

#[derive(Serialize)]
pub(crate) struct Segment {
    pub(crate) address: Ipv6Addr,
    pub(crate) sids: Sids,
}

#[derive(Serialize)]
pub(crate) struct Tlv {
    #[serde(rename = "type")]
    pub(crate) tlv_type: u8,
    pub(crate) data: Hex<Vec<u8>>,
}

/// The SIDs in one address: none outside the block, and several in a container.
#[derive(Clone, Copy, Default)]
pub(crate) struct Sids(Option<(Ipv6Addr, Block)>);

#[derive(Serialize)]
pub(crate) struct Sid {
    pub(crate) node: u16,
    pub(crate) adjacency: u16,
}

impl Srh {
    pub(super) fn new(srh: &srh::Srh<'_>, block: Block, faults: &mut Faults) -> Self {
        let segment = |address| Segment { address, sids: Sids::of(address, block) };
        let mut segments: Vec<_> = srh.segments().map(segment).collect();
        segments.reverse();
        let segments_left = srh.segments_left();
        let tlvs = tlvs(srh.tlvs(), faults);
        Self { segments_left, flags: srh.flags(), tag: srh.tag(), swapped: false, segments, tlvs }
    }
}

impl Sids {
    pub(super) fn of(address: Ipv6Addr, block: Block) -> Self {
        Self(block.sid(address).map(|_| (address, block)))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub(crate) fn iter(self) -> impl Iterator<Item = Sid> {
        std::iter::successors(self.0, |&(address, block)| Some((block.shifted(address)?, block)))
            .filter_map(|(address, block)| block.sid(address))
            .map(|sid| Sid { node: sid.node.0, adjacency: sid.adjacency.0 })
    }
}

impl Serialize for Sids {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.iter())
    }
}

/// All but the padding (RFC 8754 §2.1).
fn tlvs(mut rest: &[u8], faults: &mut Faults) -> Vec<Tlv> {
    let mut tlvs = Vec::new();
    loop {
        rest = match *rest {
            [] => return tlvs,
            [PAD1, ref after @ ..] => after,
            [tlv_type, len, ref after @ ..] if usize::from(len) <= after.len() => {
                let (data, after) = after.split_at(len.into());
                tlvs.extend((tlv_type != PADN).then(|| Tlv { tlv_type, data: Hex(data.to_vec()) }));
                after
            }
            _ => {
                faults.add("bad SRH: a TLV runs past the header");
                &[]
            }
        };
    }
}

const PAD1: u8 = 0;
const PADN: u8 = 4;
