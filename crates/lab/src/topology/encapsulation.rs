//! The devices that a link can stack on its ports.

/// One device of a stack. It displays as the topology file spells it.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, strum::Display, strum::EnumString, strum::VariantNames,
)]
#[strum(serialize_all = "lowercase")]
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
    /// IP in IPv6.
    Ip6tnl,
    /// WireGuard over IPv4.
    Wireguard,
    /// PPP over Ethernet.
    Pppoe,
    /// A tun device. The lab carries its packets, so it has no port.
    Tun,
}

impl Encapsulation {
    pub(crate) fn is_ethernet(self) -> bool {
        !matches!(self, Self::Gre | Self::Ip6tnl | Self::Wireguard | Self::Pppoe | Self::Tun)
    }

    pub(crate) fn is_tunnel(self) -> bool {
        !matches!(self, Self::Vlan | Self::Bridge | Self::Macvlan | Self::Bond)
    }
}
