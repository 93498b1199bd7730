//! The small numbers that packets carry, as types.

use core::fmt;

/// Names a FALCON node within its domain.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(pub u16);

/// Names an interface within its node.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct InterfaceId(pub u16);

impl InterfaceId {
    /// IOAM's "not populated": the packet did not leave by an interface that records.
    pub const UNKNOWN: Self = Self(u16::MAX);
}

/// Names one neighbour on one interface within its node: the function of an End.X SID.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Adjacency(pub u16);

impl Adjacency {
    /// No neighbour has it: the node routes the packet to its next segment, as End does.
    pub const ROUTED: Self = Self(0);
}

/// An IOAM Namespace-ID (RFC 9197 §4.3).
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Namespace(pub u16);

impl Namespace {
    /// The namespace of a domain that configures none.
    pub const DEFAULT: Self = Self(0x7a1c);
}

/// A Differentiated Services code point, 0 to 63. The default is best effort.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Dscp(u8);

impl Dscp {
    /// How many code points there are.
    pub const COUNT: usize = 64;
    /// Unclassified traffic.
    pub const BEST_EFFORT: Self = Self(0);
    /// CS6, the class of P' unless configured otherwise.
    pub const PRIORITY: Self = Self(48);

    /// `None` above 63.
    pub const fn new(value: u8) -> Option<Self> {
        if (value as usize) < Self::COUNT { Some(Self(value)) } else { None }
    }

    /// The code point of a Traffic Class byte, without its ECN bits.
    pub const fn of_traffic_class(byte: u8) -> Self {
        Self(byte >> 2)
    }

    /// Every code point in rising order.
    pub fn all() -> impl Iterator<Item = Self> {
        (0..Self::COUNT as u8).map(Self)
    }

    /// The code point as a number.
    pub const fn value(self) -> u8 {
        self.0
    }

    /// The Traffic Class byte with this code point and Not-ECT.
    pub const fn traffic_class(self) -> u8 {
        self.0 << 2
    }
}

macro_rules! display_as_number {
    ($($id:ty),*) => {$(
        impl fmt::Display for $id {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    )*};
}

display_as_number!(NodeId, InterfaceId, Dscp);
