//! Qdiscs and HTB classes.

use std::fmt;
use std::str::FromStr;

use netlink_packet_route::RouteNetlinkMessage;
use netlink_packet_route::tc::{TcAttribute, TcHeader, TcMessage, TcStatsBasic, TcStatsQueue};

use super::{Netlink, attribute, text, u32_at, u64_at};
use crate::{Context, Error};

/// Names a qdisc, as in `10:`, or a class, as in `1:10`. The numbers are hexadecimal, as in `tc`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Handle(pub u32);

impl Handle {
    /// The parent of a root qdisc, and of a top-level class.
    pub const ROOT: Self = Self(u32::MAX);

    /// The qdisc that a class belongs to.
    pub fn qdisc(self) -> Self {
        Self(self.0 & 0xffff_0000)
    }

    /// A class's number within its qdisc.
    pub fn minor(self) -> u16 {
        self.0 as u16
    }
}

impl FromStr for Handle {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (major, minor) = text.split_once(':').unwrap_or((text, ""));
        let number = |hex: &str| {
            u16::from_str_radix(if hex.is_empty() { "0" } else { hex }, 16).map(u32::from)
        };
        match (number(major), number(minor)) {
            (Ok(major), Ok(minor)) if major | minor != 0 => Ok(Self(major << 16 | minor)),
            _ => Err(format!(
                "`{text}` is not a qdisc handle; write it as `tc qdisc show` does, such as `10:`"
            )),
        }
    }
}

impl fmt::Display for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.minor() {
            0 => write!(f, "{:x}:", self.0 >> 16),
            minor => write!(f, "{:x}:{minor:x}", self.0 >> 16),
        }
    }
}

/// An egress qdisc with its counters.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Qdisc {
    /// The interface that it is on.
    pub ifindex: u32,
    /// Zero for one that the kernel made.
    pub handle: Handle,
    /// The class that it serves, or [`Handle::ROOT`].
    pub parent: Handle,
    /// Such as `htb`.
    pub kind: String,
    /// A TBF's rate in bits a second.
    pub rate: Option<u64>,
    /// An HTB's class for unclassified traffic.
    pub default_class: Option<Handle>,
    /// The bytes that wait.
    pub depth: u32,
    /// The bytes that have left.
    pub sent: u64,
}

/// A class of an HTB qdisc. Rates are in bits a second.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct HtbClass {
    /// Its class id.
    pub id: Handle,
    /// The class above it, or [`Handle::ROOT`].
    pub parent: Handle,
    /// What it is guaranteed.
    pub rate: u64,
    /// The most that it may borrow up to.
    pub ceiling: u64,
}

impl Netlink {
    /// The egress qdiscs of every interface, with those that `tc` hides.
    pub fn qdiscs(&mut self) -> Result<Vec<Qdisc>, Error> {
        let mut request = TcMessage::default();
        request.attributes.push(TcAttribute::DumpInvisible(true));
        self.dump(RouteNetlinkMessage::GetQueueDiscipline(request), parse_qdisc)
            .cannot("list the qdiscs")
    }

    /// The HTB classes of one interface.
    pub fn htb_classes(&mut self, ifindex: u32) -> Result<Vec<HtbClass>, Error> {
        let request = TcMessage::with_index(ifindex as i32);
        self.dump(RouteNetlinkMessage::GetTrafficClass(request), parse_class)
            .cannot("list the traffic classes")
    }
}

fn parse_qdisc(payload: &[u8]) -> Option<Qdisc> {
    let (header, kind, attributes) = split(payload)?;
    let (handle, parent) = (Handle(header.handle.into()), Handle(header.parent.into()));
    if parent == INGRESS {
        return None;
    }
    let options = |wanted| attribute(attributes, libc::TCA_OPTIONS).filter(|_| kind == wanted);
    let stats = |kind| attribute(attribute(attributes, libc::TCA_STATS2)?, kind);
    Some(Qdisc {
        ifindex: header.index as u32,
        handle,
        parent,
        rate: options("tbf").and_then(|options| rate(options, 0, TCA_TBF_RATE64)),
        default_class: options("htb")
            .and_then(|options| u32_at(attribute(options, TCA_HTB_INIT)?, HTB_DEFAULT_CLASS_AT))
            .map(|minor| Handle(handle.0 | minor & 0xffff)),
        depth: TcStatsQueue::parse(stats(TCA_STATS_QUEUE)?).ok()?.backlog,
        sent: TcStatsBasic::parse(stats(TCA_STATS_BASIC)?).ok()?.bytes,
        kind,
    })
}

fn parse_class(payload: &[u8]) -> Option<HtbClass> {
    let (header, _, attributes) = split(payload).filter(|(_, kind, _)| kind == "htb")?;
    let options = attribute(attributes, libc::TCA_OPTIONS)?;
    Some(HtbClass {
        id: Handle(header.handle.into()),
        parent: Handle(header.parent.into()),
        rate: rate(options, 0, TCA_HTB_RATE64)?,
        ceiling: rate(options, 1, TCA_HTB_CEIL64)?,
    })
}

pub(super) fn split(payload: &[u8]) -> Option<(TcHeader, String, &[u8])> {
    let attributes = payload.get(TC_HEADER_LEN..)?;
    Some((TcHeader::parse(payload).ok()?, text(attribute(attributes, libc::TCA_KIND)?), attributes))
}

/// TBF's and HTB's parameters both start with `struct tc_ratespec`s. Past 34 Gb/s, the rate is in
/// the attribute `wide` instead.
fn rate(options: &[u8], ratespec: usize, wide: u16) -> Option<u64> {
    let narrow = || {
        u32_at(attribute(options, TCA_PARMS)?, RATESPEC_LEN * ratespec + RATESPEC_RATE_AT)
            .map(u64::from)
    };
    attribute(options, wide)
        .and_then(|value| u64_at(value, 0))
        .or_else(narrow)
        .map(|bytes| bytes.saturating_mul(8))
}

const INGRESS: Handle = Handle(0xffff_fff1);
const TC_HEADER_LEN: usize = 20;
const TCA_STATS_BASIC: u16 = 1;
const TCA_STATS_QUEUE: u16 = 3;
const TCA_PARMS: u16 = 1;
const TCA_TBF_RATE64: u16 = 4;
const TCA_HTB_INIT: u16 = 2;
const TCA_HTB_RATE64: u16 = 6;
const TCA_HTB_CEIL64: u16 = 7;
const RATESPEC_LEN: usize = 12;
const RATESPEC_RATE_AT: usize = 8;
const HTB_DEFAULT_CLASS_AT: usize = 8;
