//! Qdiscs, and the classes of those that shape.

mod marks;
pub(super) mod shaping;

pub(crate) use marks::NEVER_MARK;

use std::fmt;
use std::str::FromStr;

use falcon_proto::meter::{Discipline, Framing};
use netlink_packet_route::RouteNetlinkMessage;
use netlink_packet_route::tc::{TcAttribute, TcHeader, TcMessage, TcStatsBasic, TcStatsQueue};

use super::{Netlink, attribute, text};
use crate::{Context, Error};

/// Names a qdisc, as in `10:`, or a class, as in `1:10`. The numbers are hexadecimal, as in `tc`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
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
    /// The rate of a TBF, CAKE or netem in bits a second.
    pub rate: Option<u64>,
    /// How it counts a packet against that rate.
    pub framing: Framing,
    /// How it differs from a FIFO.
    pub discipline: Discipline,
    /// An HTB's or HFSC's class for unclassified traffic.
    pub default_class: Option<Handle>,
    /// The bytes that wait.
    pub depth: u32,
    /// The bytes that have left.
    pub sent: u64,
    /// The packets that have left. It wraps, as do the next two.
    pub packets: u32,
    /// The packets that it has dropped.
    pub drops: u32,
    /// The packets that it has ECN-marked, unless it may mark and does not tell.
    pub marks: Option<u32>,
}

/// A class of an HTB or HFSC qdisc. Rates are in bits a second.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct ShapedClass {
    /// Its class id.
    pub id: Handle,
    /// The class above it, or [`Handle::ROOT`].
    pub parent: Handle,
    /// What it may send whatever the classes above it say.
    pub rate: u64,
    /// The most that it may borrow up to, if it has a limit of its own.
    pub ceiling: Option<u64>,
    /// Whether it may pass its rate with no class above to borrow from, as under HFSC.
    pub fills_link: bool,
    /// How it counts a packet against those rates.
    pub framing: Framing,
}

/// A qdisc, a class or a filter, as the kernel lists it.
pub(super) struct Object<'a> {
    pub(super) ifindex: u32,
    pub(super) handle: Handle,
    pub(super) parent: Handle,
    /// A filter's priority and protocol.
    pub(super) info: u32,
    pub(super) kind: String,
    pub(super) attributes: &'a [u8],
}

impl Netlink {
    /// The egress qdiscs of every interface, with those that `tc` hides.
    pub fn qdiscs(&mut self) -> Result<Vec<Qdisc>, Error> {
        self.dump_qdiscs(parse_qdisc)
    }

    /// The HTB and HFSC classes of one interface.
    pub(crate) fn shaped_classes(&mut self, ifindex: u32) -> Result<Vec<ShapedClass>, Error> {
        self.dump_classes(ifindex, shaping::class_of)
    }

    pub(super) fn dump_qdiscs<T>(&mut self, parse: Parse<T>) -> Result<Vec<T>, Error> {
        let mut request = TcMessage::default();
        request.attributes.push(TcAttribute::DumpInvisible(true));
        let request = RouteNetlinkMessage::GetQueueDiscipline(request);
        self.dump(request, |bytes| parse(Object::parse(bytes)?)).cannot("list the qdiscs")
    }

    pub(super) fn dump_classes<T>(
        &mut self,
        ifindex: u32,
        parse: Parse<T>,
    ) -> Result<Vec<T>, Error> {
        let request = RouteNetlinkMessage::GetTrafficClass(TcMessage::with_index(ifindex as i32));
        self.dump(request, |bytes| parse(Object::parse(bytes)?)).cannot("list the traffic classes")
    }
}

type Parse<T> = fn(Object<'_>) -> Option<T>;

impl<'a> Object<'a> {
    pub(super) fn parse(bytes: &'a [u8]) -> Option<Self> {
        let header = TcHeader::parse(bytes).ok()?;
        let attributes = bytes.get(TC_HEADER_LEN..)?;
        Some(Self {
            ifindex: header.index as u32,
            handle: Handle(header.handle.into()),
            parent: Handle(header.parent.into()),
            info: header.info,
            kind: text(attribute(attributes, libc::TCA_KIND)?),
            attributes,
        })
    }

    pub(super) fn options(&self) -> Option<&'a [u8]> {
        attribute(self.attributes, libc::TCA_OPTIONS)
    }
}

fn parse_qdisc(qdisc: Object<'_>) -> Option<Qdisc> {
    let options = qdisc.options().unwrap_or_default();
    let Object { ifindex, handle, parent, kind, attributes, .. } = qdisc;
    if parent == INGRESS {
        return None;
    }
    let stats = |kind| attribute(attribute(attributes, libc::TCA_STATS2)?, kind);
    let queue = TcStatsQueue::parse(stats(TCA_STATS_QUEUE)?).ok()?;
    let basic = TcStatsBasic::parse(stats(TCA_STATS_BASIC)?).ok()?;
    let (rate, framing) = shaping::rate_of(&kind, options).unzip();
    Some(Qdisc {
        ifindex,
        handle,
        parent,
        rate,
        framing: framing.unwrap_or_default(),
        discipline: shaping::discipline_of(&kind, options),
        default_class: shaping::default_minor(&kind, options)
            .map(|minor| Handle(handle.0 | u32::from(minor))),
        depth: queue.backlog,
        sent: basic.bytes,
        packets: basic.packets,
        drops: queue.drops,
        marks: marks::of(&kind, options, stats(TCA_STATS_APP).unwrap_or_default()),
        kind,
    })
}

const INGRESS: Handle = Handle(0xffff_fff1);
const TC_HEADER_LEN: usize = 20;
const TCA_STATS_BASIC: u16 = 1;
const TCA_STATS_QUEUE: u16 = 3;
const TCA_STATS_APP: u16 = 4;
