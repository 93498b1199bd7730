//! The classes of a scenario, and the settings of each of its switches.

use std::time::Duration;

use falcon_config::suggest;
use falcon_proto::Rate;
use falcon_switch::Config;
use falcon_switch::config::Error::{Buffer, Headroom, PfcClasses};
use falcon_switch::config::{self, Class, Ecn, FlowControl, MAX_CLASSES, Threshold};
use falcon_wire::Dscp;

use super::located::{Located, Result};
use super::queuing::Queuing;
use super::reader::Reader;
use super::{Model, Transport, file};
use crate::limits;
use crate::network::{Extent, Link, Network};
use crate::schemes::{Fabric, STEP_MARKING};

/// The classes by name. The first is that of the probes, which no scenario declares.
pub(super) struct Classes(Vec<(String, Class)>);

impl Classes {
    pub(super) fn new(raw: &[Located<file::Class>]) -> Result<Self> {
        let mut probes = Class::new(Dscp::PRIORITY);
        probes.priority = u8::MAX;
        let mut classes = Self(vec![(String::new(), probes)]);
        for class in raw {
            class.require(class.priority < u8::MAX, "a priority is from 0 to 254")?;
            class.require(class.weight.0 <= 10_000, "a weight is from 1 to 10000")?;
            class.require(classes.index(&class.name).is_none(), "two classes have this name")?;
            let index = classes.find_or_add(&class.name).ok_or_else(|| class.error(too_many()))?;
            let added = &mut classes.0[usize::from(index)].1;
            added.priority = class.priority;
            added.weight = class.weight.0 as u16;
            added.is_lossless = class.lossless.unwrap_or(true);
        }
        Ok(classes)
    }

    /// The class that some traffic names, or else the first.
    pub(super) fn find(&mut self, name: &Option<Located<String>>) -> Result<u8> {
        let Some(name) = name else {
            return Ok(if self.0.len() == 1 { self.find_or_add("data").unwrap_or(1) } else { 1 });
        };
        self.index(name).ok_or_else(|| {
            let hint = suggest(name, self.names(), "add a `[[class]]` with that name".to_owned());
            name.error(format!("there is no class `{}`; {hint}", name.escape_debug()))
        })
    }

    /// `None` if there are [`too_many`].
    pub(super) fn find_or_add(&mut self, name: &str) -> Option<u8> {
        if self.index(name).is_none() {
            let dscp = Dscp::all().filter(|&dscp| dscp != Dscp::PRIORITY).nth(self.0.len() - 1)?;
            let mut class = Class::new(dscp);
            class.is_lossless = true;
            self.0.push((name.to_owned(), class));
        }
        self.index(name)
    }

    pub(super) fn configs(&self) -> Vec<Class> {
        self.0.iter().map(|&(_, class)| class).collect()
    }

    fn names(&self) -> impl Iterator<Item = &str> {
        self.0[1..].iter().map(|(name, _)| name.as_str())
    }

    fn index(&self, name: &str) -> Option<u8> {
        self.names().position(|known| known == name).map(|index| index as u8 + 1)
    }
}

pub(super) fn too_many() -> String {
    format!("there may be {} classes at most", MAX_CLASSES - 1)
}

/// Whether any class has flow control on any link.
pub(super) fn is_lossless(queuing: Queuing, network: &Network, classes: &Classes) -> bool {
    classes.0.iter().any(|(_, class)| class.is_lossless)
        && network.links.iter().any(|link| queuing.flow_control(link) != FlowControl::None)
}

pub(super) fn configure(
    reader: &Reader<'_>,
    scenario: &file::Scenario,
    network: &Network,
    classes: &Classes,
    transport: &Transport,
    extent: Extent,
) -> Result<Vec<Config>> {
    let raw = &scenario.switch;
    let queues = 2 * network.links.len() * classes.0.len();
    if queues as u64 > limits::QUEUES {
        let limit = limits::QUEUES;
        return Err(
            format!("links and classes make {queues} queues, but the limit is {limit}").into()
        );
    }
    let queuing = transport.queuing;
    // Ultra Ethernet's queues hold one bandwidth-delay product, and mark from a fifth of it.
    let bdp = extent.bdp.max(MIN_TRIMMING_FRAMES * u64::from(transport.max_frame()));
    let threshold = threshold(raw)?.or(queuing.trims.then_some(Threshold::Static(bdp)));
    let host_rate = network.host_rate();
    let published = match transport.scheme.fabric {
        Fabric::UltraEthernet => Some(Ecn { min: bdp / 5, max: bdp * 4 / 5, probability: 1.0 }),
        fabric => {
            let is_marked =
                fabric == Fabric::L4s || (transport.scheme.is_managed && transport.is_lossless);
            let published = transport.scheme.ecn.or(is_marked.then_some(STEP_MARKING));
            published.map(|ecn| scaled(ecn, host_rate, Rate::from_mbps(100_000)))
        }
    };
    let ecn = ecn(raw, published)?.filter(|_| queuing.aqm.is_none());
    let port = |link: &Link| {
        let mut port = config::Port::new(link.rate.bps(), Duration::from_nanos(link.delay));
        port.flow_control = queuing.flow_control(link);
        port.aqm = queuing.aqm;
        port.headroom = link.headroom.or(raw.headroom.as_ref().map(|size| size.0));
        // An eighth of the free pool, and twice that for each doubling of the hosts' rate.
        let doublings = link.rate.bps().div_ceil(host_rate.bps()).next_power_of_two().min(8);
        let by_rate = Threshold::Dynamic(doublings as f64 / 8.0);
        port.threshold = link.limit.map(Threshold::Static).or(threshold).unwrap_or(by_rate);
        port.ecn = ecn.map(|ecn| scaled(ecn, link.rate, host_rate));
        port
    };

    let configure = |node: &crate::network::Node| {
        let links: Vec<_> = node.ends.iter().map(|end| &network.links[end.link as usize]).collect();
        let mut config = Config::new(classes.configs(), links.iter().copied().map(port).collect());
        config.max_frame = transport.max_frame();
        let limits = config.ports.iter().filter_map(|port| match port.threshold {
            Threshold::Static(bytes) => Some(bytes),
            Threshold::Dynamic(_) => None,
        });
        config.buffer = match (&raw.buffer, scenario.model) {
            (Some(size), _) => size.0,
            (None, Model::Hpcc) => config.buffer,
            (None, Model::Exact) => {
                let wanted = config.set_aside().saturating_add(limits.max().unwrap_or(0));
                config.buffer.max(wanted.saturating_mul(2)).min(1 << 40)
            }
        };
        let Err(error) = config.check() else { return Ok(config) };
        let place = match (&error, &raw.headroom) {
            (&Headroom { port, .. }, Some(size)) if links[port].headroom.is_none() => {
                reader.place(size)
            }
            (&(Headroom { port, .. } | Buffer { port, .. } | PfcClasses { port }), _) => {
                links[port].place.clone()
            }
            _ => node.place.clone(),
        };
        let origin = match (&error, &raw.buffer) {
            (Buffer { .. }, Some(size)) => format!(" (the buffer is from {})", reader.place(size)),
            _ => String::new(),
        };
        Err(place.error(format!("at switch `{}`, {error}{origin}", node.name)).into())
    };
    network.nodes[network.hosts..].iter().map(configure).collect()
}

fn threshold(raw: &file::Switch) -> Result<Option<Threshold>> {
    match (&raw.alpha, &raw.limit) {
        (Some(alpha), Some(_)) => {
            Err(alpha.error("a threshold is either dynamic, by `alpha`, or static, by `limit`"))
        }
        (Some(alpha), None) => Ok(Some(Threshold::Dynamic(alpha.within(0.001..=1000.0, "alpha")?))),
        (None, limit) => Ok(limit.as_ref().map(|size| Threshold::Static(size.0))),
    }
}

/// For a port at the hosts' rate. What the file leaves out is the scheme's.
fn ecn(raw: &file::Switch, published: Option<Ecn>) -> Result<Option<Ecn>> {
    let Some(given) = &raw.ecn else { return Ok(published) };
    if given.probability == Some(0.0) && given.max.is_none() {
        return Ok(None);
    }
    let min = given.min.map(|size| size.0).or(published.map(|ecn| ecn.min));
    let min = min.ok_or_else(|| given.error("ECN needs a `min`"))?;
    let usual_max = published.filter(|ecn| ecn.max > ecn.min).map_or(min, |ecn| ecn.max.max(min));
    let max = given.max.map_or(usual_max, |size| size.0);
    let probability = given.probability.or(published.map(|ecn| ecn.probability)).unwrap_or(1.0);
    given.require(min <= max, "ECN's `min` is above its `max`")?;
    given.require((0.0..=1.0).contains(&probability), "a probability is from 0 to 1")?;
    Ok(Some(Ecn { min, max, probability }))
}

fn scaled(ecn: Ecn, rate: Rate, given_for: Rate) -> Ecn {
    let scale = |bytes| {
        (u128::from(bytes) * u128::from(rate.bps()) / u128::from(given_for.bps())).min(1 << 60)
            as u64
    };
    Ecn { min: scale(ecn.min), max: scale(ecn.max), ..ecn }
}

const MIN_TRIMMING_FRAMES: u64 = 10;
