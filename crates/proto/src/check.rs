//! Whether a path's readings account for the delay that its traffic meets.

use std::time::Duration;

use falcon_wire::path_record::Hop;

use crate::PathReport;

/// What a source's [check probes](crate::Source::check) have shown. The default is "not checked".
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Check {
    /// Whether the hops explain the path. `None` if that is not checked, or is in doubt.
    pub explains_path: Option<bool>,
    /// The queuing that traffic meets beyond the readings. Beside [`Doubt::StandingQueue`] it is a
    /// lower bound.
    pub unexplained_delay: Option<Duration>,
    /// Where most of that is, if the hops do not explain the path.
    pub stretch: Option<Stretch>,
    /// Whether the delay rests on two clocks that seem to agree, since the queue was never seen empty.
    pub is_estimate: bool,
    /// What stands in the way of an all-clear, or of an exact figure.
    pub doubt: Option<Doubt>,
}

/// A part of a path. It includes the Forward Queue of the node at which it starts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stretch {
    /// `None` for the source.
    pub from: Option<Hop>,
    /// `None` for the receiver.
    pub to: Option<Hop>,
}

/// Evidence against the readings that gives no figure.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Doubt {
    /// A check probe is late, and the next ones will tell why.
    Pending,
    /// A queue may stand that no probe has passed or seen empty, and so looks like propagation delay.
    StandingQueue {
        /// Where.
        stretch: Stretch,
        /// The most that it can hold.
        at_most: Duration,
    },
    /// Check probes or their replies are lost, and no reading accounts for that.
    Loss {
        /// How many.
        lost: u8,
        /// Of the latest so many.
        of: u8,
    },
    /// The monitored class is routed another way than the probes, so the readings are of other queues.
    OtherPath,
}

impl PathReport {
    /// The queuing that the monitored traffic meets beyond the source's own uplink: the readings, plus
    /// what is unexplained. Until a check has a result, it is known only if every router gives its delay.
    pub fn total_queue_delay(&self) -> Option<Duration> {
        match (self.check.unexplained_delay, self.check.doubt) {
            _ if self.is_partial => None,
            (_, Some(Doubt::StandingQueue { .. })) | (None, Some(_)) => None,
            (None, None) => self.queue_delay().filter(|_| self.unobserved_hops == 0),
            (Some(unexplained), _) => {
                let carried = self.carried_aggregate.and_then(|aggregate| aggregate.delay);
                let read = self.hops.iter().filter_map(|hop| hop.queue_delay).chain(carried);
                Some(read.fold(unexplained, Duration::saturating_add))
            }
        }
    }
}
