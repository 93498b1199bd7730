//! What one packet says. These types are the JSON lines, and the text is written from them too.

pub(crate) mod falcon;
pub(crate) mod flow_control;
pub(crate) mod ioam;
pub(crate) mod ip;
pub(crate) mod ipv4;
pub(crate) mod json;
pub(crate) mod message;
pub(crate) mod srh;

use std::fmt::{self, Display};
use std::time::Duration;

use serde::Serialize;
use serde_with::SerializeDisplay;

use self::flow_control::FlowControl;
use self::ip::Ip;
use crate::container::Frame;
use crate::link::{self, Envelope, number};
use crate::{JSON_VERSION, Options};

#[derive(Default, Serialize)]
pub(crate) struct Packet<'a> {
    version: u32,
    #[serde(rename = "packet")]
    pub(crate) number: u64,
    pub(crate) kind: Kind,
    pub(crate) time: Option<Time>,
    pub(crate) interface: usize,
    pub(crate) interface_name: Option<&'a str>,
    pub(crate) length: usize,
    pub(crate) captured: usize,
    #[serde(flatten)]
    pub(crate) envelope: Envelope,
    #[serde(flatten)]
    pub(crate) ip: Option<Ip>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) flow_control: Option<FlowControl>,
    #[serde(flatten)]
    pub(crate) faults: Faults,
}

/// In rising order of how much it says, so that a packet's kind is the greatest of its headers'.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Kind {
    #[default]
    Other,
    /// Compressed SIDs in the destination address alone.
    Csid,
    Srh,
    Ioam,
    /// An option of the domain's namespace that cannot be read.
    Falcon,
    Probe,
    Return,
    Pause,
    Pfc,
    Credit,
    Backpressure,
}

#[derive(Default, Serialize)]
pub(crate) struct Faults {
    #[serde(skip)]
    is_snapped: bool,
    /// The header in which the captured bytes end.
    pub(crate) snapped_in: Option<&'static str>,
    pub(crate) problems: Vec<String>,
}

/// Since 1970. It is text in JSON, whose numbers many readers round.
#[derive(Clone, Copy, derive_more::Display, SerializeDisplay)]
#[display("{}.{:09}", _0.as_secs(), _0.subsec_nanos())]
pub(crate) struct Time(pub(crate) Duration);

/// Bytes that show as hexadecimal digits.
#[derive(Default, SerializeDisplay)]
pub(crate) struct Hex<T>(pub(crate) T);

impl<'a> Packet<'a> {
    pub(crate) fn read(number: u64, frame: &Frame<'a>, options: &Options) -> Self {
        let captured = frame.bytes.len();
        let mut packet = Self {
            version: JSON_VERSION,
            number,
            time: frame.time.map(Time),
            interface: frame.interface.id,
            interface_name: frame.interface.name.as_deref(),
            length: frame.length.max(captured),
            captured,
            faults: Faults { is_snapped: frame.length > captured, ..Faults::default() },
            ..Self::default()
        };
        let Some(link) = frame.interface.link else { return packet };
        match link.open(&frame.bytes, &mut packet.envelope) {
            None => packet.faults.ends_in("link header"),
            Some((version @ (link::IPV4 | link::IPV6), bytes)) => {
                let read = if version == link::IPV4 { ipv4::read } else { ip::read };
                packet.ip = read(bytes, options, &mut packet.faults, 0);
                packet.kind = packet.ip.as_ref().map_or(Kind::Other, |ip| ip.kind);
            }
            Some((ether_type, bytes)) => {
                let (kind, message) = FlowControl::read(ether_type, bytes, &mut packet.faults);
                packet.kind = kind;
                packet.flow_control = message;
            }
        }
        packet
    }
}

impl Faults {
    /// The bytes end within `part`, which is no fault of the packet's if the capture has cut it.
    fn ends_in(&mut self, part: &'static str) {
        if self.is_snapped {
            self.snapped_in.get_or_insert(part);
        } else {
            self.add(format_args!("the packet ends within its {part}"));
        }
    }

    fn add(&mut self, problem: impl Display) {
        // A trace of Falcon's is checked both by itself and with its option.
        let problem = problem.to_string();
        if !self.problems.contains(&problem) {
            self.problems.push(problem);
        }
    }

    fn keep<T>(&mut self, outcome: Result<T, falcon_wire::Error>) -> Option<T> {
        outcome.map_err(|error| self.add(error)).ok()
    }
}

impl<T: AsRef<[u8]>> Display for Hex<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.as_ref().iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

pub(crate) fn nanos(span: Duration) -> u64 {
    span.as_nanos() as u64
}
