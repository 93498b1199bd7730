//! What divides a macroflow among its streams (RFC 3124 §4.2).

mod priority;
mod weighted;

pub use priority::StrictPriority;
pub use weighted::{RoundRobin, SurplusRoundRobin, Weighted};

use crate::Error;

/// Picks which of a macroflow's streams sends next.
pub trait Scheduler: Send + 'static {
    /// A stream has joined, or has been given another policy. It is [`Demand::Idle`].
    fn join(&mut self, member: Member, policy: Policy);

    /// A stream's demand has changed. One that leaves becomes idle first.
    fn set_demand(&mut self, member: Member, demand: Demand);

    /// `bytes` may be sent now: gives the [`Demand::Waiting`] stream that gets the next grant.
    fn schedule(&mut self, bytes: u32) -> Option<Member>;

    /// A stream has been granted `bytes`, or has sent them without a grant. If negative, the packet that
    /// it sent was that much short of its grant.
    fn charge(&mut self, member: Member, bytes: i64);

    /// A stream's fraction of the macroflow's rate. For an idle one, what it would get.
    fn query_share(&self, member: Member) -> f32;

    /// A stream has just sent `bytes`.
    fn notify(&mut self, _member: Member, _bytes: u32) {}

    /// About an RTT has passed since the last call, in which the macroflow could have sent
    /// `capacity` bytes. Says whether shares have changed with that.
    fn end_round(&mut self, _capacity: u64) -> bool {
        false
    }
}

/// A stream's index in its macroflow. Indices are small, and are used again.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Member(pub u32);

impl Member {
    /// As a `usize`.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// What a stream wants of its macroflow.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Demand {
    /// Nothing, so that its share goes to the others.
    #[default]
    Idle,
    /// It has been sending lately, but can take no grant now.
    Active,
    /// It can take a grant.
    Waiting,
}

/// A stream's weight and priority within its macroflow. The default is weight 1 at priority 4.
#[derive(Debug, Clone, Copy, PartialEq, Eq, smart_default::SmartDefault)]
pub struct Policy {
    #[default(1)]
    weight: u8,
    #[default(4)]
    priority: u8,
}

impl Policy {
    /// How many priorities there are.
    pub const PRIORITIES: usize = 8;

    /// The weight is 1 to 255. The priority is 0 to 7, and 0 goes first.
    pub fn new(weight: u32, priority: u32) -> Result<Self, Error> {
        match (u8::try_from(weight), u8::try_from(priority)) {
            (Ok(weight @ 1..), Ok(priority @ 0..8)) => Ok(Self { weight, priority }),
            _ => Err(Error::Invalid("a weight must be 1 to 255, and a priority 0 to 7")),
        }
    }

    /// Its share, against the weights of its siblings.
    pub fn weight(self) -> u32 {
        self.weight.into()
    }

    /// Its rank under [`StrictPriority`].
    pub fn priority(self) -> u32 {
        self.priority.into()
    }
}
