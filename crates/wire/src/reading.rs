//! What a node reports of its Forward Queue (F13) and Flow-Control Buffer (F15), as an IOAM opaque
//! state snapshot.
//!
//! ```text
//! | words of data: 8 | 0xFA | fields: 16 | one word for each field, lowest bit first |
//! ```
//!
//! A value that the node cannot give is all ones (F17).

use core::ops::BitOr;
use core::time::Duration;

use crate::bytes::{get_u32, put};
use crate::ioam::Snapshot;

/// The set of values that a source asks for. Each takes one word per hop.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Fields(pub u16);

impl Fields {
    /// [`Reading::depth`].
    pub const DEPTH: Self = Self(1 << 0);
    /// [`Reading::delay`].
    pub const DELAY: Self = Self(1 << 1);
    /// [`Reading::congested`], [`Reading::utilization`] and the state of throttling.
    pub const STATUS: Self = Self(1 << 2);
    /// [`Reading::capacity_kbps`].
    pub const CAPACITY: Self = Self(1 << 3);
    /// [`Reading::timestamp_ns`].
    pub const TIMESTAMP: Self = Self(1 << 4);
    /// [`Reading::link_sent`].
    pub const LINK_SENT: Self = Self(1 << 5);
    /// [`Reading::queue_sent`].
    pub const QUEUE_SENT: Self = Self(1 << 6);
    /// [`Reading::headroom`].
    pub const HEADROOM: Self = Self(1 << 7);
    /// [`Reading::buffered`].
    pub const BUFFERED: Self = Self(1 << 8);
    /// [`Reading::drops_per_second`].
    pub const DROPS: Self = Self(1 << 9);
    /// [`Reading::marks_per_second`].
    pub const MARKS: Self = Self(1 << 10);
    /// [`Reading::link_depth`].
    pub const LINK_DEPTH: Self = Self(1 << 11);
    /// [`Reading::queue_id`].
    pub const QUEUE_ID: Self = Self(1 << 12);
    /// [`Reading::share_bps`].
    pub const SHARE: Self = Self(1 << 13);
    /// [`Reading::senders`] and [`Reading::undeclared_permille`].
    pub const LOAD: Self = Self(1 << 14);
    /// What a node tells a source that [declares](crate::header::Declaration) its sending.
    pub const SHARING: Self = Self(Self::SHARE.0 | Self::LOAD.0);
    /// The Forward Queue's state and byte counters.
    pub const FORWARD_QUEUE: Self = Self(0x7f);
    /// What describes the Flow-Control Buffer, and is asked for only where there is one (F25).
    pub const FLOW_CONTROL: Self = Self(Self::HEADROOM.0 | Self::BUFFERED.0);
    /// What an operator wants to see beside [`Self::FORWARD_QUEUE`].
    pub const DIAGNOSTICS: Self = Self(Self::DROPS.0 | Self::MARKS.0 | Self::LINK_DEPTH.0);

    /// The schema ids of FALCON are this value plus the field bits.
    pub const SCHEMA_BASE: u32 = 0xfa_0000;

    /// The words of data that these fields take.
    pub const fn words(self) -> usize {
        self.0.count_ones() as usize
    }

    /// This set without its least important field. That is the highest bit, except that
    /// [`Self::DROPS`] outlasts the byte counters and flow control, and takes the room of
    /// [`Self::QUEUE_SENT`] first.
    pub const fn without_last(self) -> Self {
        let Some(highest) = self.0.checked_ilog2() else {
            return self;
        };
        if 1 << highest != Self::DROPS.0 {
            return Self(self.0 ^ 1 << highest);
        }
        let lesser = self.0 & (Self::LINK_SENT.0 | Self::FLOW_CONTROL.0);
        match lesser.checked_ilog2() {
            _ if self.0 & Self::QUEUE_SENT.0 != 0 => Self(self.0 ^ Self::QUEUE_SENT.0),
            Some(bit) => Self(self.0 ^ 1 << bit),
            None => Self(self.0 ^ Self::DROPS.0),
        }
    }

    fn each(self) -> impl Iterator<Item = Self> {
        (0..u16::BITS).map(|bit| Self(1 << bit)).filter(move |field| self.0 & field.0 != 0)
    }
}

impl BitOr for Fields {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// The share of a capacity in use, in units of 1/10,000.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Utilization(u16);

impl Utilization {
    const FULL: u16 = 10_000;

    /// Rounds a fraction, and keeps it within 0 and 1.
    pub fn of_fraction(fraction: f64) -> Self {
        Self(((fraction * f64::from(Self::FULL) + 0.5) as u16).min(Self::FULL))
    }

    /// From 0 to 1.
    pub fn fraction(self) -> f64 {
        f64::from(self.0) / f64::from(Self::FULL)
    }

    /// The value as it travels.
    pub const fn units(self) -> u16 {
        self.0
    }
}

/// The state of one Forward Queue, and of the Flow-Control Buffer that feeds it, at one instant. `None`
/// is unavailable or not asked for.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Reading {
    /// The bytes that wait. Under flow queuing they are the monitored flow's own.
    pub depth: Option<u32>,
    /// How long they will take to leave.
    pub delay: Option<Duration>,
    /// Whether the queue is past the node's threshold, or drops packets.
    pub congested: Option<bool>,
    /// How busy the interface's transmit side has been, over all classes.
    pub utilization: Option<Utilization>,
    /// The most that this queue may send, in kb/s.
    pub capacity_kbps: Option<u32>,
    /// The low 32 bits of the node's TAI clock, in nanoseconds.
    pub timestamp_ns: Option<u32>,
    /// The low 32 bits of the bytes that the interface has sent, over all classes.
    pub link_sent: Option<u32>,
    /// The low 32 bits of the bytes that this queue has sent.
    pub queue_sent: Option<u32>,
    /// The bytes that the Flow-Control Buffer can take before it throttles its upstream neighbour.
    pub headroom: Option<u32>,
    /// The bytes in the Flow-Control Buffer.
    pub buffered: Option<u32>,
    /// Whether this node is stopping or slowing its upstream neighbour.
    pub throttling: Option<bool>,
    /// Whether the next node is stopping or slowing the Forward Queue.
    pub throttled: Option<bool>,
    /// How much of its recent time the Forward Queue has lost to that, from 0 to 1000.
    pub throttled_permille: Option<u16>,
    /// The packets a second that the queue has dropped, over about the last second.
    pub drops_per_second: Option<u32>,
    /// The packets a second that it has ECN-marked, over the same time.
    pub marks_per_second: Option<u32>,
    /// The bytes that wait on the whole link, over all classes and flows.
    pub link_depth: Option<u32>,
    /// Whether flows wait there in queues of their own, as under fq_codel. It comes with `link_depth`.
    pub queues_by_flow: Option<bool>,
    /// Tells the queue from the interface's other classes, such as another subscriber's.
    pub queue_id: Option<u32>,
    /// The bits per second of frames for each sender that the queue limits, if there are any.
    pub share_bps: Option<u64>,
    /// How many senders have declared that it limits them.
    pub senders: Option<u16>,
    /// How much of its service rate goes to traffic that nobody has declared, from 0 to 1000.
    pub undeclared_permille: Option<u16>,
}

impl Reading {
    /// Reads a snapshot, or gives `None` if it is not FALCON's, as a stock router's is not.
    pub fn parse(snapshot: Snapshot<'_>) -> Option<Self> {
        let fields = Fields(snapshot.schema as u16);
        if snapshot.schema & !0xffff != Fields::SCHEMA_BASE
            || snapshot.data.len() != 4 * fields.words()
        {
            return None;
        }
        let mut reading = Self::default();
        for (index, field) in fields.each().enumerate() {
            reading.set(field, get_u32(snapshot.data, 4 * index));
        }
        Some(reading)
    }

    /// What a source that asks for `fields` learns of it.
    pub fn only(&self, fields: Fields) -> Self {
        let mut carried = Self::default();
        fields.each().for_each(|field| carried.set(field, self.word(field, fields)));
        carried
    }

    /// Fills `snapshot`, which is one word longer than `fields`.
    pub(crate) fn emit(&self, fields: Fields, snapshot: &mut [u8]) {
        let header = (fields.words() as u32) << 24 | Fields::SCHEMA_BASE | u32::from(fields.0);
        put(snapshot, 0, header.to_be_bytes());
        for (index, field) in fields.each().enumerate() {
            put(snapshot, 4 + 4 * index, self.word(field, fields).to_be_bytes());
        }
    }

    fn word(&self, field: Fields, among: Fields) -> u32 {
        let value = match field {
            Fields::DEPTH => self.depth,
            Fields::DELAY => self.delay.map(encode_delay),
            Fields::STATUS => return self.status(among),
            Fields::CAPACITY => self.capacity_kbps,
            Fields::TIMESTAMP => self.timestamp_ns,
            Fields::LINK_SENT => self.link_sent,
            Fields::QUEUE_SENT => self.queue_sent,
            Fields::HEADROOM => self.headroom,
            Fields::BUFFERED => self.buffered,
            Fields::DROPS => self.drops_per_second,
            Fields::MARKS => self.marks_per_second,
            Fields::LINK_DEPTH => self.link_depth.map(|depth| {
                depth.min(!BY_FLOW - 1)
                    | if self.queues_by_flow == Some(true) { BY_FLOW } else { 0 }
            }),
            Fields::QUEUE_ID => self.queue_id,
            Fields::SHARE => self.share_bps.map(encode_rate),
            Fields::LOAD => {
                (self.senders.zip(self.undeclared_permille)).map(|(senders, permille)| {
                    u32::from(senders) << 16 | u32::from(permille.min(1000))
                })
            }
            _ => None,
        };
        value.map_or(UNAVAILABLE, |value| value.min(UNAVAILABLE - 1))
    }

    fn status(&self, among: Fields) -> u32 {
        // No reading may show drops beside "not congested".
        let shows_drops = among.0 & Fields::DROPS.0 != 0 && self.drops_per_second > Some(0);
        let utilization = self.utilization.map_or(u16::MAX, Utilization::units);
        let permille =
            self.throttled_permille.map_or(PERMILLE_MASK, |share| share.min(1000).into());
        let flag = |flag: Option<bool>| flag.map_or(FLAG_MASK, u32::from);
        u32::from(utilization) << 16
            | permille << 6
            | flag(self.throttling) << 4
            | flag(self.throttled) << 2
            | flag(if shows_drops { Some(true) } else { self.congested })
    }

    fn set(&mut self, field: Fields, word: u32) {
        let value = (word != UNAVAILABLE).then_some(word);
        match field {
            Fields::DEPTH => self.depth = value,
            Fields::DELAY => self.delay = value.map(decode_delay),
            Fields::STATUS => {
                let units = (word >> 16) as u16;
                self.utilization = (units <= Utilization::FULL).then_some(Utilization(units));
                let permille = (word >> 6 & PERMILLE_MASK) as u16;
                self.throttled_permille = (permille <= 1000).then_some(permille);
                let flag = |bits: u32| (bits & FLAG_MASK <= 1).then_some(bits & FLAG_MASK == 1);
                self.throttling = flag(word >> 4);
                self.throttled = flag(word >> 2);
                self.congested = flag(word);
            }
            Fields::CAPACITY => self.capacity_kbps = value,
            Fields::TIMESTAMP => self.timestamp_ns = value,
            Fields::LINK_SENT => self.link_sent = value,
            Fields::QUEUE_SENT => self.queue_sent = value,
            Fields::HEADROOM => self.headroom = value,
            Fields::BUFFERED => self.buffered = value,
            Fields::DROPS => self.drops_per_second = value,
            Fields::MARKS => self.marks_per_second = value,
            Fields::LINK_DEPTH => {
                self.link_depth = value.map(|word| word & !BY_FLOW);
                self.queues_by_flow = value.map(|word| word & BY_FLOW != 0);
            }
            Fields::QUEUE_ID => self.queue_id = value,
            Fields::SHARE => self.share_bps = value.map(decode_rate),
            Fields::LOAD => {
                self.senders = value.map(|word| (word >> 16) as u16);
                self.undeclared_permille = value.map(|word| (word as u16).min(1000));
            }
            _ => {}
        }
    }
}

/// A fabric needs nanoseconds and a bloated buffer needs many seconds, so the top bit picks the unit.
pub(crate) fn encode_delay(delay: Duration) -> u32 {
    if delay.as_nanos() < u128::from(LARGE_UNIT) {
        delay.as_nanos() as u32
    } else {
        LARGE_UNIT | delay.as_micros().min(u128::from(!LARGE_UNIT)) as u32
    }
}

pub(crate) fn decode_delay(word: u32) -> Duration {
    let count = u64::from(word & !LARGE_UNIT);
    if word & LARGE_UNIT == 0 { Duration::from_nanos(count) } else { Duration::from_micros(count) }
}

/// In bits per second, or with the top bit set in units of 2048 of those.
fn encode_rate(bps: u64) -> u32 {
    if bps < LARGE_UNIT.into() {
        bps as u32
    } else {
        LARGE_UNIT | (bps >> RATE_SHIFT).min(u64::from(!LARGE_UNIT)) as u32
    }
}

fn decode_rate(word: u32) -> u64 {
    u64::from(word & !LARGE_UNIT) << if word & LARGE_UNIT == 0 { 0 } else { RATE_SHIFT }
}

const RATE_SHIFT: u32 = 11;
pub(crate) const UNAVAILABLE: u32 = u32::MAX;
const LARGE_UNIT: u32 = 1 << 31;
const BY_FLOW: u32 = 1 << 31;
/// A flag takes two bits, so that it can be unavailable too.
const FLAG_MASK: u32 = 0b11;
const PERMILLE_MASK: u32 = 0x3ff;
