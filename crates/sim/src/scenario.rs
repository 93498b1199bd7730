//! A scenario that has been read and checked, so that it can run.

mod collectives;
mod file;
mod host;
mod located;
mod queuing;
mod reader;
mod shapes;
mod switches;
mod topology;
mod traffic;
mod transport;
mod unused;
mod values;
mod watched;

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};

use falcon_config::{Error, File};
use sha2::Digest;

pub(crate) use self::file::{Model, PathChoice, PlbSettings, Recovery};
use self::located::{Fault, time};
use self::queuing::Queuing;
use self::reader::Reader;
pub(crate) use self::topology::Failure;
pub(crate) use self::transport::{DEFAULT_SCHEME, Transport};
pub(crate) use self::unused::is_within;
pub(crate) use self::watched::WatchedFlow;
use crate::network::{Extent, Network, Routes};
use crate::traffic::Pattern;
use crate::{Port, Schemes, limits};

/// A network, its traffic and its congestion control.
#[derive(Debug)]
pub struct Scenario {
    pub(crate) name: String,
    pub(crate) description: String,
    pub(crate) seed: u64,
    /// The instant at which the run ends at the latest.
    pub(crate) end: u64,
    pub(crate) model: Model,
    pub(crate) network: Network,
    pub(crate) routes: Routes,
    pub(crate) extent: Extent,
    /// The first is the priority class of the probes.
    pub(crate) classes: Vec<falcon_switch::config::Class>,
    pub(crate) switches: Vec<falcon_switch::Config>,
    pub(crate) transport: Transport,
    pub(crate) traffic: Vec<Box<dyn Pattern>>,
    pub(crate) failures: Vec<Failure>,
    pub(crate) watched: Vec<Port>,
    pub(crate) watched_flows: Vec<WatchedFlow>,
    pub(crate) sample: Option<u64>,
    /// The flows that start within it are measured.
    pub(crate) window: Option<Range<u64>>,
    pub(crate) unused_keys: BTreeMap<String, String>,
    /// What was left out of its files, or assumed.
    pub(crate) notes: Vec<String>,
    files: Vec<PathBuf>,
    /// Of all the files that it was read from.
    pub(crate) digest: [u8; 32],
}

/// The scenarios that need no file, by name. The first is the one to see first.
pub const BUILT_IN: &[(&str, &str)] = &[
    ("leaf-spine", include_str!("../scenarios/leaf-spine.toml")),
    ("fat-tree", include_str!("../scenarios/fat-tree.toml")),
    ("incast", include_str!("../scenarios/incast.toml")),
    ("all-reduce", include_str!("../scenarios/all-reduce.toml")),
    ("backpressure", include_str!("../scenarios/backpressure.toml")),
    ("long-path", include_str!("../scenarios/long-path.toml")),
    ("two-sites", include_str!("../scenarios/two-sites.toml")),
    ("link-failure", include_str!("../scenarios/link-failure.toml")),
    ("slow-link", include_str!("../scenarios/slow-link.toml")),
    ("spraying", include_str!("../scenarios/spraying.toml")),
    ("deadlock", include_str!("../scenarios/deadlock.toml")),
];

impl Scenario {
    /// The version of the scenario format.
    pub const VERSION: u32 = 1;

    /// Checks a scenario, and reads the files that it names from `directory`.
    pub fn parse(file: &File, directory: &Path, schemes: &Schemes) -> Result<Self, Error> {
        let raw = file.parse(Self::VERSION)?;
        let checked = Self::check(&raw, Reader::new(file, directory), schemes);
        let scenario = checked.map_err(|fault| fault.in_file(file))?;
        Ok(Self { unused_keys: unused::find(&raw, &scenario), ..scenario })
    }

    fn check(raw: &file::Scenario, mut reader: Reader, schemes: &Schemes) -> Result<Self, Fault> {
        let end = time(&raw.duration, 1)?;
        let flows = raw.flows.as_ref().map(|path| reader.read(path, path)).transpose()?;
        let matrix_nodes = flows.as_ref().map(crate::formats::htsim::nodes).transpose()?.flatten();
        let (network, place, is_htsims) =
            topology::build(&mut reader, &raw.topology, matrix_nodes.as_ref())?;
        if let Some(unit) = &raw.start_unit {
            unit.require(
                matrix_nodes.is_some(),
                "`start_unit` is for a connection matrix of htsim in `flows`",
            )?;
        }
        let mut classes = switches::Classes::new(&raw.class)?;
        let failure = |raw: &located::Located<_>| Failure::new(&network, raw);
        let mut failures: Vec<_> = raw.failure.iter().map(failure).collect::<Result<_, _>>()?;

        let mut traffic = traffic::Builder::new(&network, &mut classes, end);
        if let Some(flows) = &flows {
            failures.extend(traffic.add_file(&mut reader, raw, flows, matrix_nodes.as_ref())?);
        }
        let end = traffic.duration;
        let traffic = traffic.finish(&mut reader, raw)?;

        let fabric = transport::scheme(&raw.transport, schemes)?.fabric;
        let queuing = Queuing::new(&raw.switch, &network, fabric)?;
        let is_lossless = switches::is_lossless(queuing, &network, &classes);
        let is_htsim = matrix_nodes.is_some() && is_htsims;
        let mut transport =
            Transport::new(&raw.transport, schemes, queuing, is_lossless, is_htsim)?;
        let (routes, extent) = Routes::new(&network, transport.payload, raw.model, &place)?;
        transport.fit_to(&raw.transport, extent);
        let fields_place =
            raw.transport.fields.as_ref().map_or(place, |fields| reader.place(fields));
        transport.check_fields(extent.switches).map_err(|why| fields_place.error(why))?;
        let switches = switches::configure(&reader, raw, &network, &classes, &transport, extent)?;

        if let Some(excess) = raw.output.watch.get(limits::WATCHED) {
            return Err(excess.error(format!("at most {} ports can be watched", limits::WATCHED)));
        }
        if transport.is_managed || transport.reads_feedback_delay {
            // Release 0.1.0 had other defaults for these hosts, so a sweep must not mix in its runs.
            reader.add_to_digest("the daemon's defaults");
        }
        let window = raw.output.window(end)?;
        let watched = raw.output.watch.iter().map(|name| name.port(&network));
        Ok(Self {
            name: reader.file.name().to_owned(),
            unused_keys: BTreeMap::new(),
            seed: raw.seed.unwrap_or(1),
            end: end.unwrap_or(limits::TIME_NS),
            model: raw.model,
            watched: watched.collect::<Result<_, _>>()?,
            watched_flows: watched::flows(&raw.output.flows, &network)?,
            sample: time(&raw.output.sample, 1)?,
            window,
            description: raw.description.split_whitespace().collect::<Vec<_>>().join(" "),
            classes: classes.configs(),
            files: reader.paths,
            notes: reader.notes,
            digest: reader.digest.finalize().into(),
            network,
            routes,
            extent,
            switches,
            transport,
            traffic,
            failures,
        })
    }

    pub(crate) fn is_lossless(&self, class: u8) -> bool {
        self.transport.is_lossless && self.classes[usize::from(class)].is_lossless
    }

    pub(crate) fn acknowledges_while_paused(&self) -> bool {
        self.model == Model::Hpcc && self.transport.scheme.acknowledges_while_paused
    }

    pub(crate) fn recovery(&self, class: u8, is_sprayed: bool) -> Recovery {
        let usual = match is_sprayed {
            true => Recovery::Unordered,
            false if self.is_lossless(class) => Recovery::GoBackN,
            false => Recovery::Selective,
        };
        self.transport.recovery.unwrap_or(usual)
    }

    /// What the scenario says of itself.
    pub fn description(&self) -> &str {
        &self.description
    }

    /// If the scenario has this dotted key and it cannot apply to the run, the reason.
    pub fn why_unused(&self, key: &str) -> Option<&str> {
        let unused = self.unused_keys.iter().find(|(unused, _)| is_within(key, unused));
        unused.map(|(_, why)| why.as_str())
    }

    /// The other files that it was read from.
    pub fn files(&self) -> &[PathBuf] {
        &self.files
    }

    /// Whether its senders send probes.
    pub fn has_probes(&self) -> bool {
        self.transport.signal == crate::Signal::Falcon
    }

    /// The port that `FROM:TO` names, or `FROM:TO:2` among parallel links. An error says what is wrong.
    pub fn find_port(&self, name: &str) -> Result<Port, String> {
        self.network.find_port(name)
    }

    /// The other end of a port's link.
    pub fn peer(&self, port: Port) -> Port {
        self.network.end(port).peer
    }

    /// The name of the port whose queue a hop has read, as `FROM:TO`.
    pub fn egress_name(&self, hop: &falcon_proto::HopReport) -> String {
        self.network.port_name(Port::egress_of(hop))
    }

    /// The name of a node, by its id.
    pub fn node_name(&self, node: u16) -> &str {
        &self.network.node(node).name
    }
}
