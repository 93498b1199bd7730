//! What starts flows. Each is made when it is due, so a long run takes no more memory than a short.

mod algorithms;
mod collective;
mod list;
mod random;
mod schedule;
mod sizes;

use std::fmt::Debug;

use dyn_clone::DynClone;
use falcon_proto::Rate;
use fastrand::Rng;
use smart_default::SmartDefault;

pub(crate) use self::algorithms::{Algorithm, Round};
pub(crate) use self::collective::{AllReduce, Burst, Repeats, Targets};
pub(crate) use self::list::{List, Trigger};
pub(crate) use self::random::{OnOff, Poisson};
pub(crate) use self::schedule::{Graph, Op, Schedule};
pub(crate) use self::sizes::Sizes;
use crate::results::Collective;

/// The size of a flow that sends until the run ends.
pub(crate) const ENDLESS: u64 = u64::MAX;
pub(crate) const FIRST_PORT: u16 = 10_000;

/// A flow that is to start. By default it is reliable, and in the first class after that of the probes.
#[derive(Debug, Clone, Copy, SmartDefault)]
pub(crate) struct Flow {
    pub(crate) from: u16,
    pub(crate) to: u16,
    pub(crate) size: u64,
    #[default(1)]
    pub(crate) class: u8,
    /// `None` for the next that is free.
    pub(crate) source_port: Option<u16>,
    #[default(100)]
    pub(crate) destination_port: u16,
    /// With a rate, it is cross traffic that nothing acknowledges or controls. Its rate and size
    /// then count whole frames.
    pub(crate) rate: Option<Rate>,
    /// A controller of its own that it runs, whatever the scenario's scheme.
    pub(crate) rival: Option<Rival>,
    /// What its pattern is told once the receiver has it all, and once the sender knows.
    pub(crate) when_received: Option<u32>,
    pub(crate) when_acknowledged: Option<u32>,
}

#[derive(Debug, Clone, Copy, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Rival {
    Cubic,
    Bbr,
}

/// A source of flows. Times are in nanoseconds.
pub(crate) trait Pattern: Debug + DynClone + Send + Sync {
    /// When its first flow may start, if it has any.
    fn start(&self) -> Option<u64>;

    /// Starts the flows that are due, and says when more will be.
    fn wake(&mut self, now: u64, random: &mut Rng, flows: &mut Vec<Flow>) -> Option<u64>;

    /// Starts the flows that have waited for another's [`Flow::when_received`] or the like. Gives a
    /// further time at which to wake it.
    fn reached(&mut self, _now: u64, _milestone: u32, _flows: &mut Vec<Flow>) -> Option<u64> {
        None
    }

    /// About how many bytes it will send, or infinity.
    fn expected_bytes(&self) -> f64;

    /// The flows that still wait for a milestone.
    fn waiting(&self) -> u64 {
        0
    }

    /// How long its collectives have taken.
    fn collectives(&self) -> &[Collective] {
        &[]
    }
}

dyn_clone::clone_trait_object!(Pattern);
