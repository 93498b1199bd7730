//! How a switch is set up. Ports and classes are numbered in order, from 0.

use std::ops::RangeInclusive;
use std::time::Duration;

use falcon_wire::Dscp;

use crate::Signal;

/// The most classes that a switch has: one for each DSCP.
pub const MAX_CLASSES: usize = 64;
/// The classes that PFC can pause, since its frame has eight timers.
pub const PFC_CLASSES: usize = 8;
/// The most ports that a switch has, which leaves each an interface id.
pub const MAX_PORTS: usize = 32_767;

/// The settings of a switch.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Config {
    /// The queues of each port. A DSCP that none of them has uses the last.
    pub classes: Vec<Class>,
    /// Its links.
    pub ports: Vec<Port>,
    /// All its memory, in bytes. What headroom and reserves leave is the shared pool.
    pub buffer: u64,
    /// The bytes that each port keeps for each lossless class, below any threshold.
    pub reserve: u64,
    /// The longest frame, in bytes.
    pub max_frame: u32,
    /// Decides the random marks.
    pub seed: u64,
}

/// One queue of each port: a priority, or a slice of a long link.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Class {
    /// The code point by which a probe names it.
    pub dscp: Dscp,
    /// A higher priority always goes first.
    pub priority: u8,
    /// Its share among the classes of its priority, at least 1.
    pub weight: u16,
    /// Whether flow control protects it, on the ports that have any.
    pub is_lossless: bool,
}

/// One link.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct Port {
    /// Bits a second, in each direction.
    pub rate: u64,
    /// The one-way delay.
    pub delay: Duration,
    /// How the neighbour is held back.
    pub flow_control: FlowControl,
    /// How much of the pool one queue may take, or with flow control one class of arrivals.
    pub threshold: Threshold,
    /// The bytes kept above the threshold for each lossless class. `None` is three times the bytes
    /// of the one-way delay, or what the link needs if that is more.
    pub headroom: Option<u64>,
    /// When departing packets are marked.
    pub ecn: Option<Ecn>,
    /// What takes the place of a FIFO and of `ecn`, in every class below priority 255.
    pub aqm: Option<Aqm>,
}

/// A queue that manages its delay or its flows. A switch with flow control has none.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Aqm {
    /// Which it is.
    pub discipline: Discipline,
    /// The delay that it aims at. Its other times keep their proportion to this.
    pub target: Duration,
}

/// Each is as Linux's qdisc of that name, with ECN on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Discipline {
    /// RFC 8289.
    Codel,
    /// RFC 8290.
    FqCodel,
    /// The same scheduler without CoDel. Unlike Linux's, it does not pace.
    Fq,
    /// RFC 9332.
    DualPi2,
}

/// How to keep the upstream neighbour from overflowing a buffer.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum FlowControl {
    /// Packets that do not fit are dropped.
    #[default]
    None,
    /// IEEE 802.1Qbb: pause a priority at the threshold, and resume it a little below.
    Pfc,
    /// The neighbour sends only what it has credit for. Each class has a buffer of its own.
    Credit,
    /// Slow one slice down in steps as it fills its headroom, so that a long link keeps flowing.
    Backpressure,
}

/// A limit on the use of the shared pool.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Threshold {
    /// This many bytes.
    Static(u64),
    /// This multiple of what is free in the pool.
    Dynamic(f64),
}

/// RED's curve, over the bytes that a departing packet leaves behind in its queue.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Ecn {
    /// No packet is marked up to here.
    pub min: u64,
    /// Every packet is marked beyond this.
    pub max: u64,
    /// The chance of a mark at `max`.
    pub probability: f64,
}

/// Settings that no switch can have.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A lossless class could overflow.
    #[error(
        "a headroom of {headroom} B is too small to keep this link lossless: it needs {needed} B"
    )]
    Headroom {
        /// The link.
        port: usize,
        /// What it has.
        headroom: u64,
        /// What may still arrive after the neighbour is told to stop.
        needed: u64,
    },
    /// Headroom and reserves leave no pool.
    #[error(
        "a buffer of {buffer} B is too small for the headroom of the lossless links: it needs {needed} B"
    )]
    Buffer {
        /// The link that takes the most.
        port: usize,
        /// What the switch has.
        buffer: u64,
        /// The least that would do.
        needed: u64,
    },
    /// A lossless class is past the eighth on a port with PFC.
    #[error(
        "PFC pauses only the first {PFC_CLASSES} classes; use backpressure or credits for more"
    )]
    PfcClasses {
        /// The link.
        port: usize,
    },
    /// A number is out of its range.
    #[error("{0}")]
    Invalid(&'static str),
}

impl Config {
    /// A switch with 32 MiB, reserves of 4 KiB and frames of up to 1514 bytes.
    pub fn new(classes: Vec<Class>, ports: Vec<Port>) -> Self {
        Self { classes, ports, buffer: 32 << 20, reserve: 4096, max_frame: 1514, seed: 0 }
    }

    /// The bytes that headroom and reserves take from the buffer.
    pub fn set_aside(&self) -> u64 {
        self.ports.iter().map(|port| self.set_aside_for(port)).fold(0, u64::saturating_add)
    }

    /// Refuses settings under which the switch could not keep lossless classes lossless.
    pub fn check(&self) -> Result<(), Error> {
        let aqms = || self.ports.iter().filter_map(|port| port.aqm);
        let rules = [
            ((1..=MAX_CLASSES).contains(&self.classes.len()), "a switch has 1 to 64 classes"),
            (self.ports.len() <= MAX_PORTS, "a switch has at most 32767 ports"),
            (self.classes.iter().all(|class| class.weight > 0), "a weight is at least 1"),
            (self.ports.iter().all(|port| port.rate > 0), "a port's rate is above 0"),
            ((64..=65_535).contains(&self.max_frame), "the longest frame is 64 to 65535 bytes"),
            (self.buffer <= 1 << 40, "a buffer is at most 1 TiB"),
            (
                aqms().all(|aqm| Aqm::TARGETS.contains(&aqm.target)),
                "a target is from 100 ns to 10 s",
            ),
            (aqms().count() == 0 || self.set_aside() == 0, "an AQM cannot go with flow control"),
        ];
        if let Some((_, rule)) = rules.into_iter().find(|(is_kept, _)| !is_kept) {
            return Err(Error::Invalid(rule));
        }
        let last_lossless = self.classes.iter().rposition(|class| class.is_lossless);
        for (index, port) in self.ports.iter().enumerate().filter(|_| last_lossless.is_some()) {
            if port.flow_control == FlowControl::Pfc && last_lossless >= Some(PFC_CLASSES) {
                return Err(Error::PfcClasses { port: index });
            }
            let headroom = self.headroom(port);
            let needed = self.needed_headroom(port);
            if headroom < needed {
                return Err(Error::Headroom { port: index, headroom, needed });
            }
        }
        let needed = self.set_aside().saturating_add(self.max_frame.into());
        if self.buffer < needed {
            let largest = |&index: &usize| self.set_aside_for(&self.ports[index]);
            let port = (0..self.ports.len()).rev().max_by_key(largest).unwrap_or(0);
            return Err(Error::Buffer { port, buffer: self.buffer, needed });
        }
        Ok(())
    }

    pub(crate) fn headroom(&self, port: &Port) -> u64 {
        port.headroom
            .unwrap_or_else(|| (3 * port.bytes_in_flight()).max(self.needed_headroom(port)))
    }

    /// What can arrive once the switch has decided to stop its neighbour: the cable's bytes in both directions,
    /// the frame that tipped it over, one being sent at each end and one being received, and a signal
    /// of each class ahead of this one.
    pub(crate) fn overshoot(&self, port: &Port) -> u64 {
        2 * port.bytes_in_flight()
            + 4 * u64::from(self.max_frame)
            + self.classes.len() as u64 * u64::from(Signal::FRAME_LEN)
    }

    /// Stepwise backpressure is stable only if its steps span at least its feedback delay.
    fn needed_headroom(&self, port: &Port) -> u64 {
        match port.flow_control {
            FlowControl::None => 0,
            FlowControl::Pfc | FlowControl::Credit => self.overshoot(port),
            FlowControl::Backpressure => 2 * self.overshoot(port),
        }
    }

    fn set_aside_for(&self, port: &Port) -> u64 {
        let lossless = self.classes.iter().filter(|class| class.is_lossless).count() as u64;
        match port.flow_control {
            FlowControl::None => 0,
            _ => lossless.saturating_mul(self.headroom(port).saturating_add(self.reserve)),
        }
    }
}

impl Class {
    /// A lossy class of priority 0 and weight 1.
    pub fn new(dscp: Dscp) -> Self {
        Self { dscp, priority: 0, weight: 1, is_lossless: false }
    }
}

impl Port {
    /// A port without flow control or ECN, whose queues may each take an eighth of the free pool.
    pub fn new(rate: u64, delay: Duration) -> Self {
        Self {
            rate,
            delay,
            flow_control: FlowControl::None,
            threshold: Threshold::Dynamic(0.125),
            headroom: None,
            ecn: None,
            aqm: None,
        }
    }

    fn bytes_in_flight(&self) -> u64 {
        let bits = u128::from(self.rate).saturating_mul(self.delay.as_nanos());
        bits.div_ceil(8_000_000_000).min(1 << 50) as u64
    }
}

impl Aqm {
    /// The targets that it may have.
    pub const TARGETS: RangeInclusive<Duration> =
        Duration::from_nanos(100)..=Duration::from_secs(10);

    /// With Linux's target: 15 ms for DualPI2, and otherwise 5 ms.
    pub fn new(discipline: Discipline) -> Self {
        let millis = if discipline == Discipline::DualPi2 { 15 } else { 5 };
        Self { discipline, target: Duration::from_millis(millis) }
    }
}

impl Ecn {
    /// The chance that a packet is marked when it leaves `depth` bytes behind.
    #[inline]
    pub fn chance(&self, depth: u64) -> f64 {
        if depth > self.max {
            1.0
        } else if depth > self.min {
            self.probability * (depth - self.min) as f64 / (self.max - self.min) as f64
        } else {
            0.0
        }
    }
}
