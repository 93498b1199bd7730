//! The headers below IP.

use serde::Serialize;
use serde_with::{SerializeDisplay, skip_serializing_none};

pub(crate) const IPV4: u16 = 0x0800;
pub(crate) const IPV6: u16 = 0x86dd;

#[derive(Debug, Clone, Copy)]
pub(crate) enum Link {
    Ethernet,
    Raw,
    /// Four bytes of address family, as on the loopback of the BSDs.
    Loopback,
    Cooked,
    Cooked2,
}

/// What those headers say.
#[skip_serializing_none]
#[derive(Default, Serialize)]
pub(crate) struct Envelope {
    pub(crate) source_mac: Option<Mac>,
    /// The outermost comes first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) vlans: Vec<u16>,
    pub(crate) direction: Option<&'static str>,
    pub(crate) ifindex: Option<u32>,
}

#[derive(Clone, Copy, SerializeDisplay)]
pub(crate) struct Mac([u8; 6]);

impl Link {
    /// By the numbers of tcpdump.org. Some systems write raw IP as 12 or 14.
    pub(crate) fn of(link_type: u16) -> Option<Self> {
        match link_type {
            1 => Some(Self::Ethernet),
            12 | 14 | 101 | 228 | 229 => Some(Self::Raw),
            0 | 108 => Some(Self::Loopback),
            113 => Some(Self::Cooked),
            276 => Some(Self::Cooked2),
            _ => None,
        }
    }

    /// The EtherType and what follows it, past any VLAN tags. `None` if the frame ends before that.
    pub(crate) fn open<'a>(
        self,
        frame: &'a [u8],
        envelope: &mut Envelope,
    ) -> Option<(u16, &'a [u8])> {
        let (header, mut rest) = frame.split_at_checked(self.header_len())?;
        let mac = |at: usize| header[at..].first_chunk().copied().map(Mac);
        let direction = |packet_type| Some(if packet_type == OUTGOING { "out" } else { "in" });
        let mut ether_type = match self {
            Self::Raw | Self::Loopback => {
                return Some((if rest.first()? >> 4 == 6 { IPV6 } else { IPV4 }, rest));
            }
            Self::Ethernet => {
                envelope.source_mac = mac(6);
                &header[12..]
            }
            Self::Cooked => {
                envelope.source_mac = mac(6).filter(|_| header[5] == 6);
                envelope.direction = direction(header[1]);
                &header[14..]
            }
            Self::Cooked2 => {
                envelope.source_mac = mac(12).filter(|_| header[11] == 6);
                envelope.direction = direction(header[10]);
                envelope.ifindex = Some(number(&header[4..8]) as u32);
                &header[..2]
            }
        };
        while VLAN_TYPES.contains(&number(ether_type)) && envelope.vlans.len() < MAX_VLANS {
            let (tag, inner) = rest.split_at_checked(4)?;
            envelope.vlans.push(number(&tag[..2]) as u16 & 0xfff);
            ether_type = &tag[2..];
            rest = inner;
        }
        Some((number(ether_type) as u16, rest))
    }

    fn header_len(self) -> usize {
        match self {
            Self::Ethernet => 14,
            Self::Raw => 0,
            Self::Loopback => 4,
            Self::Cooked => 16,
            Self::Cooked2 => 20,
        }
    }
}

impl std::fmt::Display for Mac {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let [a, b, c, d, e, f] = self.0;
        write!(out, "{a:02x}:{b:02x}:{c:02x}:{d:02x}:{e:02x}:{f:02x}")
    }
}

/// 802.1Q, 802.1ad and the latter's forerunner.
const VLAN_TYPES: [u64; 3] = [0x8100, 0x88a8, 0x9100];
const MAX_VLANS: usize = 8;
const OUTGOING: u8 = 4;

/// The big-endian number in up to eight bytes.
pub(crate) fn number(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |number, &byte| number << 8 | u64::from(byte))
}
