//! Computed SIDs (F8), so that nobody types a table.
//!
//! ```text
//! | block: 32 | node id: 16 | adjacency: 16 | zero: 64 |
//! ```

use core::fmt;
use core::net::{Ipv4Addr, Ipv6Addr};

use crate::{Adjacency, NodeId};

/// The /32 prefix that holds a domain's SIDs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Block(pub u32);

/// An End.X SID without its block.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Sid {
    /// The node that serves the SID.
    pub node: NodeId,
    /// Where that node sends the packet.
    pub adjacency: Adjacency,
}

impl Block {
    /// `5f00::/32`, from the range that RFC 9602 sets aside for SIDs.
    pub const DEFAULT: Self = Self(0x5f00_0000);
    /// The length of a block's prefix.
    pub const PREFIX_LEN: u8 = 32;
    /// The length of the prefix that covers one node's SIDs.
    pub const LOCATOR_LEN: u8 = 48;

    /// The SIDs that one address holds after the block.
    pub const SIDS_IN_A_CONTAINER: usize = 3;

    /// The address of a SID in this block.
    pub fn address(self, sid: Sid) -> Ipv6Addr {
        self.container(&[sid])
    }

    /// A NEXT-CSID container (RFC 9800 §4.1) of the first three `sids`, in travel order.
    pub fn container(self, sids: &[Sid]) -> Ipv6Addr {
        let placed = sids.iter().zip([64, 32, 0]).map(|(sid, shift)| {
            (u128::from(sid.node.0) << 16 | u128::from(sid.adjacency.0)) << shift
        });
        Ipv6Addr::from(placed.fold(u128::from(self.0) << 96, |address, sid| address | sid))
    }

    /// A container without its first SID, or `None` if that was its last.
    pub fn shifted(self, container: Ipv6Addr) -> Option<Ipv6Addr> {
        let rest = container.to_bits() as u64;
        (rest >> 32 != 0).then(|| Ipv6Addr::from(u128::from(self.0) << 96 | u128::from(rest) << 32))
    }

    /// The SID that an address names, or `None` outside the block. Of a container it is the first.
    pub fn sid(self, address: Ipv6Addr) -> Option<Sid> {
        let [high, low, node, adjacency, ..] = address.segments();
        (u32::from(high) << 16 | u32::from(low) == self.0)
            .then_some(Sid { node: NodeId(node), adjacency: Adjacency(adjacency) })
    }

    /// A SID that ends with its node's IPv4 address, to which an [envelope](crate::ipv4) is then sent.
    pub fn address_with_ipv4(self, sid: Sid, node: Ipv4Addr) -> Ipv6Addr {
        Ipv6Addr::from(self.address(sid).to_bits() | u128::from(node.to_bits()))
    }

    /// The IPv4 address in such a SID.
    pub(crate) fn ipv4_of(self, address: Ipv6Addr) -> Option<Ipv4Addr> {
        let rest = u32::try_from(address.to_bits() as u64).ok().filter(|&rest| rest != 0)?;
        self.sid(address).map(|_| rest.into())
    }

    /// The first address of a node's locator, a prefix of [`Self::LOCATOR_LEN`] bits.
    pub fn locator(self, node: NodeId) -> Ipv6Addr {
        self.address(Sid { node, adjacency: Adjacency(0) })
    }
}

impl fmt::Display for Block {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.locator(NodeId(0)), Self::PREFIX_LEN)
    }
}
