//! What a P' carries in place of a path record, if its [`Handling`](crate::header::Handling) says so.
//!
//! ```text
//! | 1 | zero: 24 | when it arrived: 32 | a reply to a relayed probe ...
//! | 2 | zero: 8 | node id: 16 | ingress: 16 | egress: 16 | address: 128 |
//!     | three texts, each after its length: 8 | talkers: 8 | 40 bytes for each ...
//! ```

use core::net::Ipv6Addr;

use crate::bytes::{get_address, get_u16, get_u32, put, reserve, take};
use crate::{Error, InterfaceId, NodeId};

/// The most that a [`Description`] names.
pub const MAX_TALKERS: usize = 5;
/// The most bytes of each of its texts.
pub const MAX_TEXT_LEN: usize = 64;

/// A message, parsed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[expect(clippy::large_enum_variant, reason = "nothing here allocates")]
pub enum Message<'a> {
    /// The reply to a probe that a receiver has sent for its peer.
    Relayed {
        /// When it came to that receiver, as a reading's timestamp.
        arrived_ns: u32,
        /// The IPv6 packet.
        reply: &'a [u8],
    },
    /// The answer to a [query](crate::header::Query).
    Description(Description<'a>),
}

/// A node, as it lies on one path.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Description<'a> {
    /// Its id.
    pub node: NodeId,
    /// The probe's ingress and egress.
    pub interfaces: [InterfaceId; 2],
    /// An address of its own in the probe's family, mapped for IPv4. Unspecified if it has none.
    pub address: Ipv6Addr,
    /// Its host name, and the names of those interfaces.
    pub names: [&'a str; 3],
    /// Those who fill the queue, the largest first. `None` if they were not asked for, or are not told.
    pub talkers: Option<[Option<Talker>; MAX_TALKERS]>,
}

/// A flow, or with ports of zero all that one host sends to another.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Talker {
    /// Its source and its destination, mapped for IPv4.
    pub addresses: [Ipv6Addr; 2],
    /// Their ports.
    pub ports: [u16; 2],
    /// Its IP protocol.
    pub protocol: u8,
    /// Its share of the bytes that came to the queue.
    pub permille: u16,
}

impl<'a> Message<'a> {
    /// Reads a UDP payload.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Error> {
        match take(bytes, RELAYED_LEN, PART)?[0] {
            RELAYED => {
                Ok(Self::Relayed { arrived_ns: get_u32(bytes, 4), reply: &bytes[RELAYED_LEN..] })
            }
            DESCRIPTION => Description::parse(bytes).map(Self::Description),
            _ => Err(Error::BadUdp("its message is of an unknown kind")),
        }
    }

    /// Writes it at the start of `out`, and gives its length.
    pub fn emit(&self, out: &mut [u8]) -> Result<usize, Error> {
        match self {
            Self::Relayed { arrived_ns, reply } => {
                let out = reserve(out, RELAYED_LEN + reply.len())?;
                out[0] = RELAYED;
                put(out, 4, arrived_ns.to_be_bytes());
                out[RELAYED_LEN..].copy_from_slice(reply);
                Ok(out.len())
            }
            Self::Description(description) => description.emit(out),
        }
    }
}

impl<'a> Description<'a> {
    fn parse(bytes: &'a [u8]) -> Result<Self, Error> {
        let mut rest = &bytes[take(bytes, FIXED_LEN, PART)?.len()..];
        let mut next = |len: usize| take(rest, len, PART).inspect(|_| rest = &rest[len..]);
        let mut names = [""; 3];
        for name in &mut names {
            let len = next(1)?[0].into();
            *name = str::from_utf8(next(len)?).map_err(|_| Error::BadUdp("a name is no text"))?;
        }
        let count = next(1)?[0];
        let mut talkers = (count != UNTOLD).then_some([None; MAX_TALKERS]);
        for talker in talkers.iter_mut().flatten().take(count.into()) {
            let bytes = next(TALKER_LEN)?;
            *talker = Some(Talker {
                addresses: [get_address(bytes, 0), get_address(bytes, 16)],
                ports: [get_u16(bytes, 32), get_u16(bytes, 34)],
                protocol: bytes[36],
                permille: get_u16(bytes, 38).min(1000),
            });
        }
        Ok(Self {
            node: NodeId(get_u16(bytes, 2)),
            interfaces: [4, 6].map(|at| InterfaceId(get_u16(bytes, at))),
            address: get_address(bytes, 8),
            names,
            talkers,
        })
    }

    fn emit(&self, out: &mut [u8]) -> Result<usize, Error> {
        let fits = |name: &'a str| (0..=MAX_TEXT_LEN).rev().find_map(|len| name.get(..len));
        let names = self.names.map(|name| fits(name).unwrap_or_default());
        let talkers = || self.talkers.iter().flatten().flatten();
        let texts: usize = names.iter().map(|name| 1 + name.len()).sum();
        let out = reserve(out, FIXED_LEN + texts + 1 + TALKER_LEN * talkers().count())?;
        out[0] = DESCRIPTION;
        put(out, 2, self.node.0.to_be_bytes());
        put(out, 4, self.interfaces[0].0.to_be_bytes());
        put(out, 6, self.interfaces[1].0.to_be_bytes());
        put(out, 8, self.address.octets());
        let mut at = FIXED_LEN;
        for name in names {
            out[at] = name.len() as u8;
            out[at + 1..][..name.len()].copy_from_slice(name.as_bytes());
            at += 1 + name.len();
        }
        out[at] = self.talkers.map_or(UNTOLD, |_| talkers().count() as u8);
        for (talker, bytes) in talkers().zip(out[at + 1..].chunks_exact_mut(TALKER_LEN)) {
            put(bytes, 0, talker.addresses[0].octets());
            put(bytes, 16, talker.addresses[1].octets());
            put(bytes, 32, talker.ports[0].to_be_bytes());
            put(bytes, 34, talker.ports[1].to_be_bytes());
            bytes[36] = talker.protocol;
            put(bytes, 38, talker.permille.to_be_bytes());
        }
        Ok(out.len())
    }
}

const RELAYED: u8 = 1;
const DESCRIPTION: u8 = 2;
const RELAYED_LEN: usize = 8;
const FIXED_LEN: usize = 24;
const TALKER_LEN: usize = 40;
const UNTOLD: u8 = 0xff;
const PART: &str = "message";
