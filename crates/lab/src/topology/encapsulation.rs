//! The devices that a link can stack on its ports.

use std::fmt;

/// One device of a stack.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Encapsulation {
    /// An 802.1Q VLAN.
    Vlan,
    /// A bridge with one port.
    Bridge,
    /// A macvlan.
    Macvlan,
    /// A bond with one member.
    Bond,
    /// Ethernet in UDP over IPv4.
    Vxlan,
    /// Ethernet in GRE over IPv4.
    Gretap,
    /// IP in GRE over IPv4.
    Gre,
    /// IPv6 in IPv6.
    Ip6tnl,
    /// WireGuard over IPv4.
    Wireguard,
    /// PPP over Ethernet.
    Pppoe,
    /// A tun device. The lab carries its packets, so it has no port.
    Tun,
}

impl Encapsulation {
    pub(super) const ALL: [Self; 11] = [
        Self::Vlan,
        Self::Bridge,
        Self::Macvlan,
        Self::Bond,
        Self::Vxlan,
        Self::Gretap,
        Self::Gre,
        Self::Ip6tnl,
        Self::Wireguard,
        Self::Pppoe,
        Self::Tun,
    ];

    /// As the topology file spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Vlan => "vlan",
            Self::Bridge => "bridge",
            Self::Macvlan => "macvlan",
            Self::Bond => "bond",
            Self::Vxlan => "vxlan",
            Self::Gretap => "gretap",
            Self::Gre => "gre",
            Self::Ip6tnl => "ip6tnl",
            Self::Wireguard => "wireguard",
            Self::Pppoe => "pppoe",
            Self::Tun => "tun",
        }
    }

    pub(crate) fn is_ethernet(self) -> bool {
        !matches!(self, Self::Gre | Self::Ip6tnl | Self::Wireguard | Self::Pppoe | Self::Tun)
    }

    pub(crate) fn is_tunnel(self) -> bool {
        !matches!(self, Self::Vlan | Self::Bridge | Self::Macvlan | Self::Bond)
    }
}

impl fmt::Display for Encapsulation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
