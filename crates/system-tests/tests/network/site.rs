//! A site: the host `s` behind the NAT router `a`, whose `eth1` leads to strangers. The benchmarks use this
//! file too.

use falcon_linux::socket::FrameSocket;
use falcon_wire::ipv4::Envelope;
use falcon_wire::ipv6;

use crate::net::Net;

pub(crate) const NODE: &str =
    "node --name edge --interface eth0 --boundary eth1 --answer 172.16.0.1,fd00:fa1c::1";
pub(crate) const EVERYBODY: &str = "manager --tcp --probe 0.0.0.0/0,::/0";

/// With the firewall of a home router: only what the site has asked for comes in.
pub(crate) fn masquerade(net: &Net) {
    net.sh(
        "a",
        "nft 'table inet site {
            chain out { type nat hook postrouting priority srcnat; meta nfproto ipv4 oifname eth1 masquerade; }
            chain through {
                type filter hook forward priority filter; policy drop;
                ct state invalid drop; ct state established,related accept; iifname eth0 accept;
            }
        }'",
    );
}

/// Sees what has left the site.
pub(crate) struct Outside(FrameSocket);

impl Outside {
    /// On the `eth0` of `node`.
    pub(crate) fn watch(net: &Net, node: &str) -> Self {
        Self(net.namespace(node).run(|| FrameSocket::open("eth0", 64 << 20)).unwrap().unwrap())
    }

    /// The frames since the last call: Falcon's, and all others.
    pub(crate) fn count(&self) -> [usize; 2] {
        let mut counts = [0; 2];
        while let Some(frame) = self.0.receive(&mut [0; 64]) {
            let packet = &frame[14..];
            let has_option = ipv6::Header::parse(packet).is_ok_and(|ip| {
                ip.next_header == ipv6::HOP_BY_HOP && !ip.destination.is_multicast()
            });
            counts[usize::from(!has_option && Envelope::parse(packet).is_none())] += 1;
        }
        counts
    }
}
