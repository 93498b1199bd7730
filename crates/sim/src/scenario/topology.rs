//! The network that a scenario describes, and the failures of its links.

use std::ops::Range;

use falcon_config::{Place, Span};
use falcon_proto::Rate;

use super::file;
use super::located::{Fault, Located, Optional, Result, time};
use super::reader::Reader;
use super::shapes::Builder;
use crate::formats::{hpcc, htsim, htsim_tiers};
use crate::network::{Link, Network, Port};

/// A link that loses whatever is sent on it for a while. Times are in nanoseconds.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Failure {
    pub(crate) port: Port,
    pub(crate) at: u64,
    pub(crate) until: Option<u64>,
    /// The period with which it comes again.
    pub(crate) every: Option<u64>,
    /// How long routing takes to notice either change.
    pub(crate) reroute_after: u64,
}

/// The network, the place to blame for a fault of the whole, and whether it is one of htsim's. A
/// connection matrix that comes without one gets htsim's fat tree.
pub(super) fn build(
    reader: &mut Reader<'_>,
    raw: &Optional<file::Topology>,
    matrix_nodes: Option<&(u64, Place)>,
) -> Result<(Network, Place, bool)> {
    let absent = file::Topology::default();
    let topology = raw.as_deref().unwrap_or(&absent);
    let rate = topology.rate.map_or(Rate::from_mbps(100_000), |rate| Rate::from_bps(rate.0));
    let fabric_rate = topology.fabric_rate.map_or(rate, |rate| Rate::from_bps(rate.0));
    let delay = topology.delay.map_or(1000, Span::nanos);
    let spans = [
        topology.fat_tree.as_ref().map(Located::span),
        topology.leaf_spine.as_ref().map(Located::span),
        topology.dumbbell.as_ref().map(Located::span),
        topology.parking_lot.as_ref().map(Located::span),
        topology.two_sites.as_ref().map(Located::span),
        topology.rails.as_ref().map(Located::span),
        topology.file.as_ref().map(Located::span),
        topology.hosts.iter().chain(&topology.switches).next().map(Located::span),
    ];
    let mut spans: Vec<_> = spans.into_iter().flatten().collect();
    spans.sort_by_key(|span| span.start);
    let place = match (&spans[..], matrix_nodes) {
        ([only], _) => reader.file.place(only.clone()),
        ([], Some((_, place))) => place.clone(),
        ([], None) => return Err(format!("there is no topology: give {SHAPES}").into()),
        ([_, second, ..], _) => {
            return Err(Fault::At(second.clone(), format!("a topology is just one of {SHAPES}")));
        }
    };

    let [access, fabric] = [rate, fabric_rate].map(|rate| Link::new(rate, delay, place.clone()));
    let builder = Builder { network: Network::default(), access, fabric };
    let mut is_htsims = raw.is_none();
    let mut network = if let Some(shape) = &topology.fat_tree {
        builder.fat_tree(shape)?
    } else if let Some(shape) = &topology.leaf_spine {
        builder.leaf_spine(shape)?
    } else if let Some(shape) = &topology.dumbbell {
        builder.dumbbell(shape)?
    } else if let Some(shape) = &topology.parking_lot {
        builder.parking_lot(shape)?
    } else if let Some(shape) = &topology.two_sites {
        builder.two_sites(shape)?
    } else if let Some(shape) = &topology.rails {
        builder.rails(shape)?
    } else if let Some(path) = &topology.file {
        let file = reader.read(path, path)?;
        is_htsims = htsim_tiers::is_one(&file);
        let read = if is_htsims { htsim_tiers::topology } else { hpcc::topology };
        read(&file, &mut reader.notes)?
    } else if let Some((hosts, _)) = matrix_nodes.filter(|_| spans.is_empty()) {
        builder.fat_tree_for(*hosts)?
    } else {
        named_nodes(reader, topology)?
    };
    if network.hosts < 2 {
        return Err(place.error("a network needs at least two hosts").into());
    }

    for link in &topology.link {
        let a = link.between[0].nodes(&network)?;
        let b = link.between[1].nodes(&network)?;
        for ends in a.flat_map(|a| b.clone().map(move |b| [a, b])) {
            let rate =
                if ends.iter().any(|&end| network.is_host(end)) { rate } else { fabric_rate };
            set_links(&mut network, ends, link, Link::new(rate, delay, reader.place(link)))?;
        }
    }
    for names in &topology.without_falcon {
        for node in names.nodes(&network)? {
            names.require(!network.is_host(node), "only a switch can be without FALCON")?;
            network.nodes[usize::from(node)].has_falcon = false;
        }
    }
    Ok((network, place, is_htsims))
}

fn named_nodes(reader: &Reader<'_>, topology: &file::Topology) -> Result<Network> {
    let mut network = Network::default();
    for (names, is_host) in [(&topology.hosts, true), (&topology.switches, false)] {
        for name in names {
            let is_plain = |c: char| c.is_alphanumeric() || "-_".contains(c);
            let is_fit = (1..=32).contains(&name.len()) && name.chars().all(is_plain);
            name.require(is_fit, "a name has 1 to 32 letters, digits, `-` and `_`")?;
            network.add_node(name.to_string(), is_host, &reader.place(name))?;
        }
    }
    Ok(network)
}

/// Changes the links that two nodes have, after adding any that `count` calls for.
fn set_links(network: &mut Network, [a, b]: [u16; 2], raw: &file::Link, new: Link) -> Result<()> {
    let existing = network.ports_between(a, b).count() as u64;
    let count = raw.count.map_or(existing.max(1), |count| count.0);
    if count < existing {
        let fault =
            format!("these nodes have {existing} links already, which is more than `count`");
        return Err(new.place.error(fault).into());
    }
    let model = network.ports_between(a, b).next().map_or(&new, |port| network.link_at(port));
    let model = Link { place: new.place.clone(), ..model.clone() };
    (existing..count).try_for_each(|_| network.add_link([a, b], model.clone()))?;
    for port in network.ports_between(a, b).collect::<Vec<_>>() {
        let index = network.end(port).link as usize;
        let link = &mut network.links[index];
        link.rate = raw.rate.map_or(link.rate, |rate| Rate::from_bps(rate.0));
        link.delay = raw.delay.map_or(link.delay, Span::nanos);
        link.loss = raw.loss.unwrap_or(link.loss);
        link.flow_control = raw.flow_control.or(link.flow_control);
        link.headroom = raw.headroom.map(|size| size.0).or(link.headroom);
        link.limit = raw.limit.map(|size| size.0).or(link.limit);
        link.place = new.place.clone();
        link.check()?;
    }
    Ok(())
}

impl Failure {
    pub(super) fn new(network: &Network, raw: &file::Failure) -> Result<Self> {
        let at = time(&raw.at, 0)?.unwrap_or(0);
        let until = time(&raw.until, at + 1)?;
        if let Some(every) = &raw.every {
            every.require(until.is_some(), "a failure that comes again needs an `until`")?;
        }
        Ok(Self {
            port: raw.link.port(network)?,
            at,
            until,
            every: time(&raw.every, until.map_or(0, |until| (until - at + 1).max(1000)))?,
            reroute_after: time(&raw.reroute_after, 0)?.unwrap_or(0),
        })
    }

    /// Whether the link or its routes may change within a time.
    pub(crate) fn changes_within(&self, time: &Range<u64>) -> bool {
        let last = self.until.unwrap_or(self.at) + self.reroute_after;
        self.at < time.end && (self.every.is_some() || last > time.start)
    }

    /// One of a connection matrix.
    pub(super) fn in_tier(network: &Network, failure: &htsim::Failure) -> Result<Self> {
        let htsim::Failure { name, nth, place } = failure;
        let not_a_tree = |why| place.error(format!("a `failure` needs a fat tree, but {why}"));
        let node = network.find(name).map_err(not_a_tree)?;
        let is_uplink = |port: &Port| network.end(*port).peer.node > node;
        let is_top = !network.ports_of(node).any(|port| is_uplink(&port));
        let port = (network.ports_of(node).filter(|port| is_top || is_uplink(port)).nth(*nth))
            .ok_or_else(|| place.error(format!("`{name}` has no link {nth} to the next tier")))?;
        Ok(Self { port, at: 0, until: None, every: None, reroute_after: 0 })
    }
}

const SHAPES: &str = "`fat_tree`, `leaf_spine`, `dumbbell`, `parking_lot`, `two_sites`, `rails`, `file`, or `hosts` with `switches`";
