//! The outcome of one probe, as it is shown and recorded. What is unavailable is `None`, never 0.

mod from_event;

pub use from_event::nanoseconds;

use std::net::IpAddr;
use std::time::{Duration, UNIX_EPOCH};

use falcon_config::Names;
use serde::{Deserialize, Serialize};

use crate::Name;

/// What holds for a whole run.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    /// When it began.
    pub started_unix_ms: u64,
    /// The time between the probes of each target.
    pub interval_ns: u64,
    /// How long after a probe it timed out.
    #[serde(default = "usual_timeout_ns")]
    pub timeout_ns: u64,
    /// The seconds by which its host's local time was ahead of UTC as it began.
    #[serde(default)]
    pub utc_offset_s: i32,
    /// Whether `--talkers` was given.
    #[serde(default)]
    pub asks_for_talkers: bool,
    /// Whether the probes were meant to take different paths.
    #[serde(default)]
    pub all_paths: bool,
    /// Whether readings have ages.
    #[serde(default)]
    pub synchronized_clocks: bool,
    /// What was probed: 1 to [`Self::MAX_TARGETS`].
    pub targets: Vec<Target>,
}

/// One class towards one destination.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Target {
    /// The host name that was typed, unless an address was.
    pub name: Option<Name>,
    /// The peer's address.
    pub address: IpAddr,
    /// The monitored class; `None` for that of a followed flow.
    pub dscp: Option<u8>,
    /// Whether the path is that from the peer to this host.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reverse: bool,
}

/// One probe.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    /// When it returned or timed out, since the run began.
    pub time_ns: u64,
    /// Its index in [`Run::targets`].
    pub target: usize,
    /// Its number among that target's probes.
    pub seq: u32,
    /// Whether the responder was at its limit.
    #[serde(default, skip_serializing_if = "is_default")]
    pub limited: bool,
    /// `None` if it timed out.
    #[serde(default, skip_serializing_if = "is_default")]
    #[serde(rename = "answer")]
    pub reply: Option<Reply>,
    /// The routers as ICMP shows them, if that has changed since the target's last sample.
    #[serde(default, skip_serializing_if = "is_default")]
    pub routers: Option<Vec<Router>>,
}

/// A flow that fills a queue, or without ports all that one host sends to another.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Talker {
    /// Its IP protocol.
    pub protocol: u8,
    /// Who sends it.
    pub source: IpAddr,
    /// From which port.
    pub source_port: Option<u16>,
    /// To whom.
    pub destination: IpAddr,
    /// To which port.
    pub destination_port: Option<u16>,
    /// Its share of the bytes that come to the queue.
    pub permille: u16,
}

/// Why pings go no further.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum End {
    /// They have arrived.
    Destination,
    /// The router has no way on.
    Unreachable,
    /// Its rules forbid it.
    Prohibited,
}

/// Declares structs whose fields a recording leaves out while they are absent, false or empty.
macro_rules! sparse {
    ($($(#[$about:meta])* struct $name:ident { $($(#[$doc:meta])* $field:ident: $type:ty,)* })*) => {$(
        $(#[$about])*
        #[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
        #[serde(default)]
        pub struct $name {
            $($(#[$doc])* #[serde(skip_serializing_if = "is_default")] pub $field: $type,)*
        }
    )*};
}

sparse! {
    /// What a probe found.
    struct Reply {
        /// The class whose queues were read.
        dscp: u8,
        /// The RTT.
        rtt_ns: u64,
        /// The RTT without queuing.
        baseline_ns: u64,
        /// The sum of the routers' queuing delays.
        queuing_ns: Option<u64>,
        /// How many routers the probe crossed.
        routers: u8,
        /// How many of those report nothing.
        unobserved: u8,
        /// The source's own uplink.
        local: Option<Local>,
        /// The FALCON nodes, by rising distance.
        hops: Vec<Hop>,
        /// What the nodes added up, in place of `hops`.
        aggregate: Option<Aggregate>,
        /// Whether readings are missing for lack of room.
        cut: bool,
        /// Whether the reply before came over another path.
        path_changed: bool,
        /// Whether a later probe has already come back over another path.
        outdated: bool,
        /// Whether a node allows this source an aggregate only.
        restricted: bool,
        /// Whether a flow was followed, and some router is not sure to be on its path.
        unverified: bool,
        /// Whether it is of the path from the peer to this host.
        reverse: bool,
        /// Whether a node has stood in for the peer, so that nothing beyond that node was read.
        partial: bool,
        /// What check probes have shown, in a run that sends any.
        check: Option<Check>,
    }

    /// The readings, set against the delay that the monitored class meets.
    struct Check {
        /// The routers' queuing, plus what is unexplained.
        total_ns: Option<u64>,
        /// Whether the readings explain the path, if that is known.
        explained: Option<bool>,
        /// The queuing that no reading shows.
        unexplained_ns: Option<u64>,
        /// Where most of that is.
        stretch: Option<Stretch>,
        /// Whether it rests on clocks that seem to agree.
        estimate: bool,
        /// Where a queue may stand that was never seen empty.
        standing: Option<Stretch>,
        /// The most that this can hold.
        at_most_ns: Option<u64>,
        /// How many of how many check probes were lost, where no reading accounts for that.
        lost: Option<[u8; 2]>,
        /// Whether the monitored class takes another path than the probes.
        other_path: bool,
        /// Whether a check probe is late, for a reason not yet known.
        pending: bool,
    }

    /// A part of the path.
    struct Stretch {
        /// The distance of the node at which it starts; `None` for the source.
        from: Option<u8>,
        /// That of the node at which it ends; `None` for the destination.
        to: Option<u8>,
    }

    /// The source's own uplink.
    struct Local {
        /// Its name.
        interface: Name,
        /// Its queue.
        queue: Queue,
    }

    /// A FALCON node on the path.
    struct Hop {
        /// Its position among all routers, from 1.
        distance: u8,
        /// The node.
        node: Label,
        /// The interface by which the probe came.
        ingress: Label,
        /// The interface by which it left.
        egress: Label,
        /// The queue of that interface.
        queue: Queue,
        /// Whether that is the path's longest.
        bottleneck: bool,
        /// Whether the next node holds it back.
        victim: bool,
        /// Whether congestion starts here, and how.
        root: Option<Root>,
        /// When its headroom will be gone.
        until_throttling_ns: Option<u64>,
        /// How old the reading was.
        age_ns: Option<u64>,
        /// Whether a flow was followed, and this node is not sure to be on its path.
        unverified: bool,
        /// The node's address that faces this host.
        address: Option<IpAddr>,
        /// Who fills its queue, the largest first.
        talkers: Vec<Talker>,
        /// Whether it was asked that, and did not tell.
        talkers_withheld: bool,
    }

    /// What answers pings at one distance.
    struct Router {
        /// From 1.
        distance: u8,
        /// Who answers.
        address: Option<IpAddr>,
        /// The pings that it has answered.
        answered: u32,
        /// Those that it has not.
        lost: u32,
        /// Whether the latest was lost.
        silent: bool,
        /// The latest RTT.
        rtt_ns: Option<u64>,
        /// The mean of all.
        mean_rtt_ns: Option<u64>,
        /// The longest.
        worst_rtt_ns: Option<u64>,
        /// Why the path ends here, if it does.
        end: Option<End>,
    }

    /// A node or an interface.
    struct Label {
        /// Its id in packets, if they tell it.
        id: Option<u16>,
        /// What the names file calls it, or else the node itself.
        name: Option<Name>,
    }

    /// One reading.
    struct Queue {
        /// Its depth.
        bytes: Option<u32>,
        /// How long that takes to leave.
        delay_ns: Option<u64>,
        /// Whether it is past its node's threshold, or drops packets.
        congested: bool,
        /// How busy the interface is, from 0 to 1.
        utilization: Option<f32>,
        /// The most that it may send.
        capacity_bps: Option<u64>,
        /// What the node can take before it throttles its upstream neighbour.
        headroom_bytes: Option<u32>,
        /// The packets that it drops.
        drops_per_second: Option<u32>,
        /// The packets that it ECN-marks.
        marks_per_second: Option<u32>,
        /// What waits on its whole link, over all classes and flows.
        link_bytes: Option<u32>,
    }

    /// The readings of a path, as its nodes added them up.
    struct Aggregate {
        /// The greatest depth, the least headroom, and whether any queue is congested.
        queue: Queue,
        /// The node with the longest queue, unless all are empty.
        bottleneck: Option<Label>,
        /// The delay of that queue.
        longest_ns: Option<u64>,
        /// The node with the least headroom.
        tightest: Label,
    }
}

/// Where congestion starts, as seen from a hop.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Root {
    /// In its queue.
    Queue,
    /// In a queue of its node that the path does not use.
    Beside,
    /// In what follows it, which reports nothing.
    Beyond,
}

impl Run {
    /// The most targets of one run.
    pub const MAX_TARGETS: usize = 32;

    /// The date and time in UTC, to the second, at `time_ns` into the run.
    pub fn date(&self, time_ns: u64) -> String {
        let since = Duration::from_millis(self.started_unix_ms) + Duration::from_nanos(time_ns);
        humantime::format_rfc3339_seconds(UNIX_EPOCH + since.min(LAST_DATE)).to_string()
    }

    /// The local time of day at which it began, in nanoseconds.
    pub fn start_of_day_ns(&self) -> u64 {
        let local_ms = i128::from(self.started_unix_ms) + 1000 * i128::from(self.utc_offset_s);
        local_ms.rem_euclid(24 * 3600 * 1000) as u64 * 1_000_000
    }

    /// The local time of day, to the second, at `time_ns` into the run.
    pub fn time_of_day(&self, time_ns: u64) -> String {
        falcon_report::time_of_day(self.start_of_day_ns() + time_ns, 1_000_000_000)
    }

    /// Such as `UTC+01:00`.
    pub fn zone(&self) -> String {
        let minutes = self.utc_offset_s.unsigned_abs() / 60;
        match self.utc_offset_s.signum() {
            0 => "UTC".to_owned(),
            sign => format!(
                "UTC{}{:02}:{:02}",
                if sign > 0 { '+' } else { '-' },
                minutes / 60,
                minutes % 60
            ),
        }
    }
}

impl Target {
    /// `forward` or `reverse`.
    pub fn direction(&self) -> &'static str {
        if self.reverse { "reverse" } else { "forward" }
    }
}

impl Sample {
    /// Gives each node and interface the name that `names` has for it, if any.
    pub fn label(&mut self, names: &Names) {
        let Some(reply) = &mut self.reply else { return };
        for hop in &mut reply.hops {
            hop.node.name_by(|id| names.node(id));
            for interface in [&mut hop.ingress, &mut hop.egress] {
                interface.name_by(|id| names.interface(hop.node.id?, id));
            }
        }
        if let Some(whole) = &mut reply.aggregate {
            for node in whole.bottleneck.iter_mut().chain([&mut whole.tightest]) {
                node.name_by(|id| names.node(id));
            }
        }
    }
}

impl Reply {
    /// The queuing on the whole path. A run without check probes has only the routers' sum.
    pub fn total_ns(&self) -> Option<u64> {
        self.check
            .as_ref()
            .map_or(self.queuing_ns.filter(|_| !self.partial), |check| check.total_ns)
    }

    /// The queuing that the readings miss and where it is, if they do not explain the path.
    pub(crate) fn unexplained(&self) -> Option<(u64, &Stretch)> {
        let check = self.check.as_ref()?;
        check.unexplained_ns.zip(check.stretch.as_ref())
    }
}

impl Queue {
    pub(crate) fn is_dropping(&self) -> bool {
        self.drops_per_second > Some(0)
    }

    /// What waits on its link, if others have more there than two frames.
    pub(crate) fn shared_link_bytes(&self) -> Option<u32> {
        self.link_bytes.filter(|&link| link > self.bytes.unwrap_or(0).saturating_add(2 * 1514))
    }
}

impl Label {
    fn name_by<'a>(&mut self, look_up: impl FnOnce(u16) -> Option<&'a str>) {
        self.name = self.id.and_then(look_up).map(Name::from).or(self.name.take());
    }
}

/// The default, for a recording that does not say.
fn usual_timeout_ns() -> u64 {
    2_000_000_000
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// RFC 3339 ends with the year 9999.
const LAST_DATE: Duration = Duration::from_secs(253_402_300_799);
