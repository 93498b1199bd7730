//! The queues that are more than a FIFO: they serve flows in turn, or drop and mark by delay.

mod codel;
mod dualpi2;
mod flows;

use fastrand::Rng;

use self::dualpi2::DualPi2;
use self::flows::FlowQueues;
use crate::Frame;
use crate::config::{Aqm, Discipline};

/// What such a queue reads of a packet.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Header {
    /// Flows whose numbers differ by a multiple of 1024 share a queue.
    pub flow: u32,
    /// What its sender does about marks.
    pub ect: Ect,
}

/// The ECN code point of a packet as it was sent.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Ect {
    /// It can only be dropped.
    #[default]
    None,
    /// ECT(0): a mark counts as a loss.
    Classic,
    /// ECT(1): its sender yields in proportion to the marks.
    Scalable,
}

#[derive(Debug)]
pub(crate) struct Waiting<P> {
    pub(crate) packet: P,
    pub(crate) ingress: u16,
    pub(crate) header: Header,
    pub(crate) since: u64,
    pub(crate) is_marked: bool,
}

#[derive(Debug)]
pub(crate) enum Managed<P> {
    Flows(FlowQueues<P>),
    Dual(DualPi2<P>),
}

impl<P: Frame> Managed<P> {
    pub(crate) fn new(aqm: Aqm, max_frame: u32) -> Self {
        let target = aqm.target.as_nanos() as u64;
        let flows = |count, target| Self::Flows(FlowQueues::new(count, target, max_frame));
        match aqm.discipline {
            Discipline::Codel => flows(1, Some(target)),
            Discipline::FqCodel => flows(BUCKETS, Some(target)),
            Discipline::Fq => flows(BUCKETS, None),
            Discipline::DualPi2 => Self::Dual(DualPi2::new(target, max_frame)),
        }
    }

    pub(crate) fn push(&mut self, waiting: Waiting<P>) {
        match self {
            Self::Flows(flows) => flows.push(waiting),
            Self::Dual(dual) => dual.push(waiting),
        }
    }

    /// The next packet to send. Any that are dropped on the way join `dropped`.
    pub(crate) fn pop(
        &mut self,
        now: u64,
        random: &mut Rng,
        dropped: &mut Vec<P>,
    ) -> Option<Waiting<P>> {
        match self {
            Self::Flows(flows) => flows.pop(now, dropped),
            Self::Dual(dual) => dual.pop(now, random, dropped),
        }
    }

    /// Its flows' queues, if it keeps them apart.
    pub(crate) fn flows(&self) -> Option<&FlowQueues<P>> {
        match self {
            Self::Flows(flows) if flows.are_apart() => Some(flows),
            _ => None,
        }
    }

    /// Takes out a packet to make room for one of `flow`, unless that is the one to go.
    pub(crate) fn evict_for(&mut self, flow: u32) -> Option<P> {
        match self {
            Self::Flows(flows) => flows.evict_for(flow),
            Self::Dual(_) => None,
        }
    }

    pub(crate) fn iter(&self) -> Box<dyn Iterator<Item = &Waiting<P>> + '_> {
        match self {
            Self::Flows(flows) => Box::new(flows.iter()),
            Self::Dual(dual) => Box::new(dual.iter()),
        }
    }
}

/// As in Linux.
const BUCKETS: u32 = 1024;
