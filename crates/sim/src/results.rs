//! What a run found, as it is written to JSON. Its size does not depend on the run's length.

mod fairness;
mod series;
mod slowdown;

use std::collections::BTreeMap;
use std::path::Path;

use falcon_config::{Error, File};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use self::fairness::Fairness;
pub(crate) use self::fairness::Share;
pub use self::series::{Line, Series};
pub use self::slowdown::Bucket;
pub(crate) use self::slowdown::{COARSE, FINE, Slowdowns};
use crate::Signal;

/// The results of one run. Times are in nanoseconds.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Results {
    /// The version of this format.
    pub version: u32,
    /// The scenario's name.
    pub scenario: String,
    /// The congestion control.
    pub cc: String,
    /// How readings reached it.
    pub signal: Signal,
    /// The seed.
    pub seed: u64,
    /// The keys of the scenario that cannot apply to this run, each with the reason.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub unused_keys: BTreeMap<String, String>,
    /// What was left out of the scenario's files, or assumed of them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    /// The hosts in the network.
    pub hosts: usize,
    /// The switches.
    pub switches: usize,
    /// When the first traffic was due.
    pub start_ns: u64,
    /// When the run ended.
    pub end_ns: u64,
    /// If a deadlock ended it, the ports of one cycle. Each waits for the next.
    pub deadlock: Option<Vec<String>>,
    /// The reliable flows.
    pub flows: Flows,
    /// The time that is measured, if that is not the whole run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub window: Option<Window>,
    /// In the scenario's order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub collectives: Vec<Collective>,
    /// Of all completed flows that started in the measured time.
    pub slowdown: Bucket,
    /// Of those up to 10 kB, 100 kB, 1 MB and beyond, where there are any.
    pub slowdown_by_size: Vec<Bucket>,
    /// The same in steps of about three.
    pub slowdown_by_fine_size: Vec<Bucket>,
    /// How long the data packets that arrived in the measured time had waited in switches.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub queuing_delay: Option<Delays>,
    /// Data packets times the links that they crossed.
    pub data_packet_hops: u64,
    /// Where all bytes went.
    pub bytes: Bytes,
    /// The packets that were lost, by cause.
    pub drops: BTreeMap<String, u64>,
    /// The same by the kind of packet.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub drops_by_kind: BTreeMap<String, u64>,
    /// How often any class of any port was stopped or slowed.
    pub pauses: u64,
    /// The time that they lost to it, summed.
    pub paused_ns: u64,
    /// The most bytes that ever waited for one port, with the packet that had just arrived.
    pub peak_queue_bytes: u64,
    /// That port.
    pub peak_queue_port: Option<String>,
    /// How old readings were when they reached a sender, by hop.
    pub staleness: Vec<Staleness>,
    /// How many reports with backpressure in them named each port or node as its root.
    pub roots: BTreeMap<String, u64>,
    /// Queues and rates over time.
    pub series: Series,
}

/// Counts of reliable flows.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Flows {
    /// Those that started.
    pub started: u64,
    /// Those whose last byte was acknowledged.
    pub completed: u64,
    /// Those that gave up after timeouts in a row.
    pub failed: u64,
    /// Those that were still waiting for other flows at the end.
    pub never_started: u64,
    /// The packets that were sent again.
    pub retransmissions: u64,
    /// How often a flow took another flow label.
    #[serde(default)]
    pub moves: u64,
    /// The probes that went along other paths than their flow's.
    #[serde(default)]
    pub candidate_probes: u64,
    /// The packets that arrived after one that was sent later.
    #[serde(default)]
    pub reordered: u64,
}

/// The measured time. Loads are payload over the rate of all hosts' links.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Window {
    /// Its start.
    pub from_ns: u64,
    /// Its end.
    pub until_ns: u64,
    /// The reliable flows that started in it.
    pub flows: u64,
    /// Their bytes, unless one has no end.
    pub offered_load: Option<f64>,
    /// What any reliable flows delivered in it.
    pub delivered_load: f64,
    /// Given two flows that ran throughout it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fairness: Option<Fairness>,
}

/// Percentiles, to within 1%.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Delays {
    /// The packets that were measured.
    pub packets: u64,
    /// The median.
    pub p50_ns: u64,
    /// The 90th percentile.
    pub p90_ns: u64,
    /// The 99th.
    pub p99_ns: u64,
    /// The 99.9th.
    pub p999_ns: u64,
    /// The most.
    pub max_ns: u64,
}

/// A round lasts from its first host's start to its last host's end.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Collective {
    /// What the scenario calls it.
    pub name: String,
    /// Those that take part.
    pub hosts: usize,
    /// The rounds that it is to have.
    pub rounds: u64,
    /// Those that have ended.
    pub completed: u64,
    /// Their mean time.
    pub mean_ns: Option<f64>,
    /// The longest.
    pub max_ns: Option<u64>,
    /// When the last ended, if all have.
    pub end_ns: Option<u64>,
}

impl Collective {
    pub(crate) fn add_round(&mut self, start_ns: u64, end_ns: u64) {
        let (time, mean) = (end_ns - start_ns, self.mean_ns.unwrap_or(0.0));
        self.completed += 1;
        self.mean_ns = Some(mean + (time as f64 - mean) / self.completed as f64);
        self.max_ns = self.max_ns.max(Some(time));
        self.end_ns = (self.completed == self.rounds).then_some(end_ns);
    }
}

/// The first four count whole frames, and `created` is the sum of the next three.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Bytes {
    /// Put into the network.
    pub created: u64,
    /// Taken out by hosts.
    pub arrived: u64,
    /// Lost.
    pub dropped: u64,
    /// In queues and on links at the end.
    pub in_network: u64,
    /// The payload that reliable flows delivered in order.
    pub goodput: u64,
    /// All frames, once for each link that they crossed.
    pub on_links: u64,
    /// The part of that in stamps, probes and switches' notices.
    pub telemetry_on_links: u64,
    /// The part in flow-control signals.
    pub signals_on_links: u64,
}

/// The age of one hop's readings.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Staleness {
    /// The switch's position on the path, from 1 at the sender.
    pub hop: u8,
    /// The readings that were measured: of echoes every 64th, and otherwise all.
    pub readings: u64,
    /// Their mean age.
    pub mean_ns: f64,
    /// The greatest.
    pub max_ns: u64,
    /// The mean delay of the links between that switch and the sender, which no signal can beat.
    pub bound_ns: f64,
}

impl Flows {
    /// Those that failed, were under way at the end, or were still waiting for others.
    pub fn unfinished(&self) -> u64 {
        self.started.saturating_sub(self.completed).saturating_add(self.never_started)
    }
}

impl Results {
    /// The version that this release writes.
    pub const VERSION: u32 = 1;

    /// Reads what [`Self::to_json`] wrote.
    pub fn read(path: &Path) -> Result<Self, Error> {
        parse_json(&read_json(path)?, Self::VERSION, "the results of a simulation")
    }

    /// One line of JSON.
    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("results have only strings as keys") + "\n"
    }

    /// Adds to the hosts' results those of the switches, which have run apart.
    pub(crate) fn add_fabric(&mut self, fabric: Self) {
        if fabric.deadlock.is_some() {
            (self.deadlock, self.end_ns) = (fabric.deadlock, fabric.end_ns);
        }
        self.data_packet_hops += fabric.data_packet_hops;
        self.bytes.dropped += fabric.bytes.dropped;
        self.bytes.in_network += fabric.bytes.in_network;
        self.bytes.on_links += fabric.bytes.on_links;
        self.bytes.telemetry_on_links += fabric.bytes.telemetry_on_links;
        self.bytes.signals_on_links += fabric.bytes.signals_on_links;
        for (all, own) in
            [(&mut self.drops, fabric.drops), (&mut self.drops_by_kind, fabric.drops_by_kind)]
        {
            own.into_iter().for_each(|(name, count)| *all.entry(name).or_default() += count);
        }
        self.pauses += fabric.pauses;
        self.paused_ns += fabric.paused_ns;
        (self.peak_queue_bytes, self.peak_queue_port) =
            (fabric.peak_queue_bytes, fabric.peak_queue_port);
        self.series.add(fabric.series);
    }

    /// The bits per second of goodput, over the whole run.
    pub fn goodput(&self) -> f64 {
        self.bytes.goodput as f64 * 8e9 / self.end_ns.saturating_sub(self.start_ns).max(1) as f64
    }

    /// The share of the bytes on links that is telemetry.
    pub fn telemetry_share(&self) -> f64 {
        self.bytes.telemetry_on_links as f64 / self.bytes.on_links.max(1) as f64
    }
}

pub(crate) fn read_json(path: &Path) -> Result<File, Error> {
    File::read_up_to(path, MAX_JSON_MIB)
}

const MAX_JSON_MIB: u64 = 64;

/// Parses a JSON file of ours, and checks its version first.
pub(crate) fn parse_json<T: DeserializeOwned>(
    file: &File,
    version: u32,
    what: &str,
) -> Result<T, Error> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    let wrong = |error| file.error(format!("is not {what}: {error}"));
    match serde_json::from_str::<Versioned>(file.text()).map_err(wrong)?.version {
        found if found == version => serde_json::from_str(file.text()).map_err(wrong),
        found => Err(file
            .error(format!("is format version {found}, but this release reads version {version}"))),
    }
}
