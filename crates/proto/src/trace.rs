//! What a trace learns from each probe: a [`PathReport`] with what the host adds, or a timeout.

use std::net::IpAddr;
use std::time::Duration;

use falcon_wire::Reading;
use falcon_wire::follow::Protocol;
use falcon_wire::message::{Description, Talker};
use falcon_wire::path_record::Hop;

use crate::source::Unanswered;
use crate::{HopReport, PathReport};

/// Which of the paths to a destination the probes take.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Route {
    /// Whichever ECMP gives them.
    #[default]
    Own,
    /// That of the flow with this source port and destination port, which this machine sends or
    /// forwards (F4).
    Follow(Protocol, [u16; 2]),
    /// As many as [`Route::VARIANTS`] flows find, in turn.
    All,
}

impl Route {
    /// The flows among which [`Route::All`] takes turns. They miss one of 32 equal paths once in a hundred.
    pub const VARIANTS: usize = 256;
}

/// The outcome of one probe.
#[derive(Debug, Clone)]
pub enum Event {
    /// It was answered.
    Reply(Box<Reply>),
    /// It was not answered in time.
    Timeout(Unanswered),
}

/// An answered probe.
#[derive(Debug, Clone)]
pub struct Reply {
    /// What it says of the path.
    pub report: PathReport,
    /// This host's own queue towards the destination, as the reply came.
    pub local: Option<Local>,
    /// When the reply was handed out, on the clock of the readings' timestamps.
    pub timestamp_ns: u32,
    /// Which path the probe was to take.
    pub route: Route,
    /// What some of its nodes have said of themselves.
    pub nodes: Vec<Node>,
}

/// A node, as it has described itself.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Node {
    /// Where the probes cross it.
    pub hop: Hop,
    /// The address of its that faces this host, if it has one in the path's family.
    pub address: Option<IpAddr>,
    /// Its host name, and those of the ingress and the egress. An unknown one is empty.
    pub names: [String; 3],
    /// Who fills its queue, the largest first, if it has lately been asked.
    pub talkers: Option<Vec<Talker>>,
    /// Whether it was asked that, and did not tell.
    pub withholds_talkers: bool,
}

impl Node {
    /// From its answer to a query.
    pub fn of(hop: Hop, description: &Description<'_>) -> Self {
        Self {
            hop,
            address: Some(description.address.to_canonical()).filter(|it| !it.is_unspecified()),
            names: description.names.map(str::to_owned),
            talkers: description.talkers.map(|all| all.into_iter().flatten().collect()),
            withholds_talkers: false,
        }
    }
}

/// The sender's own uplink.
#[derive(Debug, Clone)]
pub struct Local {
    /// The interface's name.
    pub interface: String,
    /// Its queue for the monitored class.
    pub reading: Reading,
}

impl Reply {
    /// What a hop's node has said of itself.
    pub fn node(&self, hop: &HopReport) -> Option<&Node> {
        self.nodes.iter().find(|node| node.hop == hop.hop)
    }

    /// The total queuing, plus the one-way baseline or else half the baseline RTT.
    pub fn path_delay(&self) -> Option<Duration> {
        let baseline = self.report.baseline_one_way.unwrap_or(self.report.baseline_rtt / 2);
        Some(baseline.saturating_add(self.report.total_queue_delay()?))
    }

    /// Whether a hop and its egress are known to be on the followed flow's path. Every router up to it
    /// must be observed, and have vouched for that.
    pub fn is_on_flows_path(&self, hop: &HopReport) -> bool {
        let observed =
            self.report.hops.iter().filter(|other| other.hop.distance <= hop.hop.distance);
        hop.hop.distance <= self.report.vouched_hops
            && observed.count() == usize::from(hop.hop.distance)
    }

    /// The same for every router of the path, which is all that an aggregate can tell.
    pub fn is_all_on_flows_path(&self) -> bool {
        let report = &self.report;
        matches!(self.route, Route::Follow(..))
            && report.unobserved_hops == 0
            && report.vouched_hops == report.routers
    }

    /// Whether the path is another than the last reply's, though the probes were not meant to differ.
    pub fn is_path_change(&self) -> bool {
        self.report.is_new_path && self.route != Route::All
    }

    /// Whether a later probe has come back over another path, though the probes were not meant to differ.
    pub fn is_outdated(&self) -> bool {
        self.report.is_outdated && self.route != Route::All
    }

    /// How old a hop's reading was when handed out (F24). It means something only if that node's
    /// clock agrees with this host's, and is `None` if the node's is plainly ahead.
    pub fn age(&self, hop: &HopReport) -> Option<Duration> {
        let age =
            Duration::from_nanos(self.timestamp_ns.wrapping_sub(hop.reading.timestamp_ns?).into());
        (age < HALF_TIMESTAMP_PERIOD).then_some(age)
    }
}

const HALF_TIMESTAMP_PERIOD: Duration = Duration::from_nanos(1 << 31);
