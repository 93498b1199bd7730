//! The addresses of a lab's nodes and links. IPv4 ones are mapped.

use std::net::{Ipv4Addr, Ipv6Addr};

use ipnet::Ipv6Net;

/// The one IP version of a lab.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Family {
    /// IPv6 is switched off.
    Ipv4,
    /// Only tunnels have IPv4 under them.
    #[default]
    Ipv6,
}

impl Family {
    /// Covers every address in a lab.
    pub fn prefix(self) -> &'static str {
        match self {
            Self::Ipv4 => "172.16.0.0/15",
            Self::Ipv6 => "fd00:fa1c::/32",
        }
    }

    /// A node's own address, which does not depend on any link.
    pub fn node_address(self, node: usize) -> Ipv6Addr {
        match self {
            Self::Ipv4 => Ipv4Addr::new(172, 16, 0, node as u8 + 1).to_ipv6_mapped(),
            Self::Ipv6 => Ipv6Addr::new(0xfd00, 0xfa1c, 0, 0, 0, 0, 0, node as u16 + 1),
        }
    }

    /// A link's /24 or /64.
    pub fn link_prefix(self, link: usize) -> Ipv6Net {
        let (first, len) = match self {
            Self::Ipv4 => (Ipv4Addr::new(172, 17, link as u8, 0).to_ipv6_mapped(), 120),
            Self::Ipv6 => (Ipv6Addr::new(0xfd00, 0xfa1c, link as u16 + 1, 0, 0, 0, 0, 0), 64),
        };
        Ipv6Net::new_assert(first, len)
    }

    /// A node's address on a link.
    pub fn link_address(self, link: usize, node: usize) -> Ipv6Addr {
        self.link_prefix(link).addr() | Ipv6Addr::from_bits(node as u128 + 1)
    }

    /// The length of its IP header.
    pub fn header_len(self) -> usize {
        match self {
            Self::Ipv4 => 20,
            Self::Ipv6 => 40,
        }
    }
}

/// A prefix as `ip` takes it.
pub(crate) fn spelled(prefix: Ipv6Net) -> String {
    match prefix.addr().to_ipv4_mapped() {
        Some(address) => format!("{address}/{}", prefix.prefix_len() - 96),
        None => prefix.to_string(),
    }
}

/// A node's MAC address on a link.
pub fn link_mac(link: usize, node: usize) -> [u8; 6] {
    let [a, b] = (link as u16 + 1).to_be_bytes();
    let [c, d] = (node as u16 + 1).to_be_bytes();
    [0x02, 0xfa, a, b, c, d]
}
