//! Reads a topology file (`typed`, as the user typed it), and validates it before anything is built.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::time::Duration;

use falcon_config::{Error, File, Rate, Size, Span, closest};
use falcon_wire::{Dscp, Namespace, NodeId};
use toml::Spanned;

use super::file::{self, Buffer, span};
use super::{
    Class, End, Family, Kind, Link, NAME_RULE, Node, Shaping, Topology, VERSION, devices,
    is_valid_name, switches,
};
use crate::routes;

const MAX_NODES: usize = 128;
const MAX_LINKS: usize = 256;
const MAX_ENDS: usize = 32;
const MAX_CLASSES: usize = 8;
const RATES: RangeInclusive<Rate> = Rate(64_000)..=Rate(100_000_000_000);
const DELAYS: RangeInclusive<Span> = Span(Duration::ZERO)..=Span(Duration::from_secs(5));
/// The minimum is two full frames.
const BUFFERS: RangeInclusive<Size> = Size(3028)..=Size(1_000_000_000);
const DEFAULT_BUFFER: Buffer = Buffer::Time(Span(Duration::from_millis(100)));
const WEIGHTS: RangeInclusive<u32> = 1..=100;
const COSTS: RangeInclusive<u32> = 1..=65_535;
const GOES_WITH_A_RATE: &str =
    "this goes with a `rate`; with `tc`, its lines set up all the queues";
const HAS_NO_QUEUE: &str =
    "a link without a `rate` has no queue to set up; add one such as rate = \"100Mbit\"";

impl Topology {
    /// Reads and checks a topology file.
    pub fn parse(file: &File) -> Result<Self, Error> {
        let typed: file::Topology = file.parse(VERSION)?;
        let topology =
            Self { family: typed.family, nodes: Vec::new(), links: Vec::new(), is_punctual: true };
        let topology = Checker { file, topology }.topology(&typed)?;
        switches::check(file, &typed, &topology).map(|()| topology)
    }
}

struct Checker<'a> {
    file: &'a File,
    topology: Topology,
}

impl Checker<'_> {
    fn topology(mut self, typed: &file::Topology) -> Result<Topology, Error> {
        if typed.node.is_empty() {
            return Err(self
                .file
                .error("there is no node; add a [[node]] with a `name` and a `kind`"));
        }
        if let Some(extra) = typed.node.get(MAX_NODES) {
            return self.refuse(&extra.name, format!("a lab has at most {MAX_NODES} nodes"));
        }
        if let Some(extra) = typed.link.get(MAX_LINKS) {
            return self.refuse(&extra.between, format!("a lab has at most {MAX_LINKS} links"));
        }
        for node in &typed.node {
            self.topology.nodes.push(self.node(node, &typed.node)?);
        }
        for link in &typed.link {
            self.topology.links.push(self.link(link)?);
        }
        if let Some(pair) = routes::unreachable_pair(&self.topology) {
            let [from, to] = pair.map(|node| &typed.node[node].name);
            let fix = "add a link, and mind that hosts forward nothing";
            return self.refuse(from, format!("no route leads from {from} to {to}; {fix}"));
        }
        Ok(self.topology)
    }

    fn node(&self, typed: &file::Node, all: &[file::Node]) -> Result<Node, Error> {
        let name = typed.name.get_ref();
        if !is_valid_name(name) {
            let name = name.escape_debug();
            return self.refuse(&typed.name, format!("`{name}` cannot name a node: {NAME_RULE}"));
        }
        // Host names ignore case.
        if self.topology.nodes.iter().any(|node| node.name.eq_ignore_ascii_case(name)) {
            let message = format!("there is already a node named {name}; rename one");
            return self.refuse(&typed.name, message);
        }
        let is_host = typed.kind == Kind::Host;
        if let Some(setting) =
            typed.id.as_ref().or(typed.ioam_namespace.as_ref()).filter(|_| is_host)
        {
            let message =
                "a host has no `id` or `ioam_namespace`; remove it, or make the node a router";
            return self.refuse(setting, message);
        }
        let needs_ipv6 =
            matches!(typed.kind, Kind::Ioam | Kind::Switch) || typed.ioam_namespace.is_some();
        if needs_ipv6 && self.topology.family == Family::Ipv4 {
            let message = "kernel IOAM and the model switch have no IPv4; make the node `falcon` or `plain`, without an `ioam_namespace`";
            return self.refuse(&typed.name, message);
        }
        let is_free = |id: &u16| {
            self.topology.nodes.iter().all(|node| node.id.0 != *id)
                && all.iter().all(|node| node.id.as_ref().map(Spanned::get_ref) != Some(id))
        };
        let id = match self.within(&typed.id, "id", 1..=u16::MAX)? {
            Some(id) => id,
            None if is_host => 0,
            None => (1..=u16::MAX).find(is_free).unwrap_or(u16::MAX),
        };
        let namespace = typed.ioam_namespace.as_ref().map(|id| Namespace(*id.get_ref()));
        Ok(Node {
            name: name.clone(),
            kind: typed.kind,
            id: NodeId(id),
            ioam_namespace: namespace.or((typed.kind == Kind::Ioam).then_some(Namespace::DEFAULT)),
            hash_policy: self.within(&typed.hash_policy, "hash policy", 0..=3)?,
            responder: typed.responder.unwrap_or(is_host),
            manager: typed.manager.clone(),
        })
    }

    fn link(&self, typed: &file::Link) -> Result<Link, Error> {
        let members = typed.between.get_ref();
        if !(2..=MAX_ENDS).contains(&members.len()) {
            return self.refuse(&typed.between, format!("a link joins 2 to {MAX_ENDS} nodes"));
        }
        let shaped_from = typed.shaped_from.as_ref().map_or(members, Spanned::get_ref);
        let mut named = shaped_from.iter().chain(typed.cost_from.keys());
        if let Some(stranger) = named.find(|name| !members.contains(name)) {
            let name = stranger.get_ref().escape_debug();
            let message = format!("`{name}` is not on this link; name one of `between`");
            return self.refuse(stranger, message);
        }
        let shaping = self.shaping(typed)?;
        let tc = devices::tc_lines(self.file, typed)?;
        let nft = devices::nft_rules(self.file, typed)?;
        let mut ends: Vec<End> = Vec::new();
        for name in members {
            let node = self.node_named(name)?;
            if ends.iter().any(|end| end.node == node) {
                return self
                    .refuse(name, format!("{name} is on this link twice; name each node once"));
            }
            let is_shaped = shaped_from.contains(name);
            ends.push(End {
                node,
                interface: format!("eth{}", self.topology.ends_of(node).count()),
                cost: self.within(&typed.cost_from.get(name).cloned(), "cost", COSTS)?.unwrap_or(1),
                shaping: shaping.clone().filter(|_| is_shaped),
                tc: if is_shaped { tc.clone() } else { Vec::new() },
                nft: if is_shaped { nft.clone() } else { Vec::new() },
            });
        }
        let link = Link {
            ends,
            delay: self.within(&typed.delay, "delay", DELAYS)?.map_or(Duration::ZERO, |it| it.0),
            flow_control: typed.flow_control,
            encapsulation: devices::encapsulation(self.file, typed)?,
            shape_on: typed.shape_on.as_ref().map(|it| *it.get_ref()).unwrap_or_default(),
            rings: typed.rings.as_ref().map_or(1, |rings| *rings.get_ref()),
        };
        devices::check(self.file, typed, &link).map(|()| link)
    }

    fn shaping(&self, typed: &file::Link) -> Result<Option<Shaping>, Error> {
        let Some(rate) = self.within(&typed.rate, "rate", RATES)? else {
            let needs_rate = span(&typed.buffer).or(span(&typed.priority)).or(span(&typed.classes));
            let needs_queue =
                span(&typed.shaped_from).or(span(&typed.shape_on)).or(span(&typed.nft));
            let (stray, message) = match typed.tc {
                Some(_) => (needs_rate, GOES_WITH_A_RATE),
                None => (needs_rate.or(needs_queue), HAS_NO_QUEUE),
            };
            return stray.map_or(Ok(None), |span| Err(self.file.error_at(span, message)));
        };
        let priority = typed.priority.as_ref().is_none_or(|priority| *priority.get_ref());
        let buffer = self.buffer(typed.buffer.as_ref(), rate)?;
        let mut shaping = Shaping { rate: rate.0, buffer, priority, classes: Vec::new() };
        for class in typed.classes.iter().flat_map(Spanned::get_ref) {
            let ceiling =
                self.within(&class.ceiling, "ceiling", *RATES.start()..=rate)?.unwrap_or(rate);
            shaping.classes.push(Class {
                dscp: self.class_dscp(&class.dscp, &shaping)?,
                weight: self.within(&class.weight, "weight", WEIGHTS)?.unwrap_or(1),
                ceiling: ceiling.0,
                buffer: self.buffer(class.buffer.as_ref().or(typed.buffer.as_ref()), ceiling)?,
            });
        }
        Ok(Some(shaping))
    }

    fn class_dscp(&self, typed: &Spanned<u8>, shaping: &Shaping) -> Result<Dscp, Error> {
        let problem = match Dscp::new(*typed.get_ref()) {
            _ if shaping.classes.len() == MAX_CLASSES => {
                format!("a link has at most {MAX_CLASSES} classes")
            }
            None => format!("a DSCP is 0 to 63, not {typed}"),
            Some(Dscp::BEST_EFFORT) => {
                "DSCP 0 is the link's default class already; remove this one".to_owned()
            }
            Some(Dscp::PRIORITY) if shaping.priority => {
                "DSCP 48 is the priority class; set priority = false to use it otherwise".to_owned()
            }
            Some(dscp) if shaping.classes.iter().any(|class| class.dscp == dscp) => {
                format!("DSCP {dscp} has a class already; remove one")
            }
            Some(dscp) => return Ok(dscp),
        };
        self.refuse(typed, problem)
    }

    fn buffer(&self, typed: Option<&Spanned<Buffer>>, rate: Rate) -> Result<u64, Error> {
        let bytes = |buffer| match buffer {
            Buffer::Size(size) => size,
            Buffer::Time(span) => Size((span.0.as_secs_f64() * rate.0 as f64 / 8.0).round() as u64),
        };
        let size = typed.map(|typed| Spanned::new(typed.span(), bytes(*typed.get_ref())));
        let default = bytes(DEFAULT_BUFFER).clamp(*BUFFERS.start(), *BUFFERS.end());
        Ok(self.within(&size, "buffer", BUFFERS)?.unwrap_or(default).0)
    }

    fn node_named(&self, typed: &Spanned<String>) -> Result<usize, Error> {
        let name = typed.get_ref();
        if let Some(index) = self.topology.index_of(name) {
            return Ok(index);
        }
        let fix = match closest(name, self.topology.nodes.iter().map(|node| node.name.as_str())) {
            Some(known) => format!("did you mean `{known}`?"),
            None => "add a [[node]] for it".to_owned(),
        };
        self.refuse(typed, format!("there is no node `{}`; {fix}", name.escape_debug()))
    }

    /// The value of a setting, if it is given.
    fn within<T: Copy + PartialOrd + Display>(
        &self,
        typed: &Option<Spanned<T>>,
        what: &str,
        range: RangeInclusive<T>,
    ) -> Result<Option<T>, Error> {
        if let Some(value) = typed.as_ref().filter(|typed| !range.contains(typed.get_ref())) {
            let (min, max) = range.into_inner();
            return self
                .refuse(value, format!("the {what} is {value}, but must be {min} to {max}"));
        }
        Ok(typed.as_ref().map(|typed| *typed.get_ref()))
    }

    fn refuse<T, U>(&self, setting: &Spanned<T>, message: impl Display) -> Result<U, Error> {
        Err(self.file.error_at(setting.span(), message))
    }
}
