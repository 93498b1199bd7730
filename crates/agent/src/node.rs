//! The router's daemon. It sees no packets: it keeps the data plane and the boundary filter attached,
//! and tells the first where each class's queue is and how fast that is served.

mod claims;
mod edge;
mod metrics;
mod port;

pub use edge::{attach, detach};

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::time::Duration;

use falcon_linux::boundary::Verdict;
use falcon_linux::dataplane::{DataPlane, NEIGHBOUR_LIFETIME, Policy};
use falcon_linux::netlink::{Changes, Link, Netlink, Qdisc};
use falcon_linux::queues::Settings;
use falcon_linux::{clock, wait_readable};
use falcon_metrics::Exporter;
use falcon_proto::Transit;
use falcon_proto::meter::Meter;
use falcon_proto::transit::Outcome;
use ipnet::Ipv6Net;
use tracing::{info, warn};

use self::claims::Claims;
use self::edge::Edge;
use self::port::{Port, Wanted};
use crate::fault_log::FaultLog;
use crate::{Error, Orders};

/// What a node is set to do. Its interfaces must exist when they are first named, and may come and go later.
#[derive(Debug, Clone)]
pub struct Config {
    /// Its id and its domain, which no reload can change.
    pub transit: Transit,
    /// The interfaces that it serves, unless they are boundaries. A bond is served by its members (F28),
    /// unless it has a qdisc of its own.
    pub interfaces: Vec<(String, Settings)>,
    /// The interfaces that lead out of the domain.
    pub boundary: Vec<String>,
    /// The domain's further blocks of SIDs, which the boundary closes too.
    pub other_blocks: Vec<Ipv6Net>,
    /// What it enforces.
    pub policy: Policy,
    /// Where it serves its metrics, which no reload can change.
    pub metrics: Option<SocketAddr>,
}

impl Config {
    fn inside(&self) -> impl Iterator<Item = &String> {
        self.interfaces.iter().map(|(name, _)| name)
    }
}

/// Serves until it is told to stop. The boundary filter stays.
pub fn run(config: Config, orders: &Orders<Config>, on_ready: fn()) -> Result<(), Error> {
    // Subscribed first, so that no change falls between the first look and the first wait.
    let changes = Changes::open()?;
    let mut exporter = Exporter::open("node", config.metrics)?;
    let (mut node, stop) = (Node::start(config)?, &orders.stop);
    exporter.iter().for_each(Exporter::announce);
    on_ready();

    let mut faults =
        FaultLog::new("packets", &[Outcome::Recorded, Outcome::Returned, Outcome::Unrecorded]);
    let mut drops = FaultLog::new("at the boundary", &[Verdict::Remarked]);
    let (mut measured, mut surveyed) = (clock::now(), clock::now());
    while !stop.is_given() {
        let until_due = (measured + Meter::SPAN) - clock::now();
        let scrapes = exporter.as_ref().map_or(stop.as_fd(), AsFd::as_fd);
        let fds = [changes.as_fd(), orders.hangup(), scrapes, stop.as_fd()];
        let [changed, hung_up, is_scraped, _] = wait_readable(fds, Some(until_due))?;
        if let Some(exporter) = exporter.as_mut().filter(|_| is_scraped) {
            exporter.serve(|page| node.export(orders, page));
            // A client's packets must not set the pace at which the kernel is asked.
            if !(changed || hung_up || until_due.is_zero()) {
                continue;
            }
        }
        if hung_up {
            orders.reload(|config| node.reconfigure(config));
        }
        if changed {
            stop.wait((surveyed + SURVEY_GAP) - clock::now())?;
            changes.clear();
        }
        let now = clock::now();
        let survey = changed || now - surveyed >= SURVEY_PERIOD;
        if let Err(error) = node.refresh(survey) {
            warn!("{error}");
        }
        if survey {
            surveyed = now;
        }
        if now - measured >= Meter::SPAN {
            measured = clock::now();
            faults.update(now, &node.plane.counters()?);
            drops.update(now, &node.edge.filter.counters()?);
        }
    }
    if !node.config.boundary.is_empty() {
        info!("the filter stays attached; at the boundary: {}", node.edge.filter.counters()?);
    }
    info!("stopping; packets: {}", node.plane.counters()?);
    Ok(())
}

struct Node {
    config: Config,
    plane: DataPlane,
    edge: Edge,
    netlink: Netlink,
    claims: Claims,
    /// By ifindex.
    ports: BTreeMap<u32, Port>,
}

impl Node {
    fn start(config: Config) -> Result<Self, Error> {
        let (mut netlink, mut claims, transit) =
            (Netlink::open()?, Claims::default(), config.transit);
        // A failure is the only line of output, so the interfaces are claimed before any is logged.
        let (served, _) = claim_all(&config, None, &mut netlink, &mut claims)?;
        let plane = DataPlane::load(transit, served + SPARE_PORTS, NEIGHBOUR_LIFETIME)?;
        let edge = Edge::load(&config, &mut netlink)?;
        let mut node = Self { config, plane, edge, netlink, claims, ports: BTreeMap::new() };
        node.enforce()?;
        node.refresh(true)?;
        node.edge.look_round(&mut node.netlink, |ifindex| node.ports.contains_key(&ifindex))?;
        let (locator, len) = (transit.block.locator(transit.id), falcon_wire::Block::LOCATOR_LEN);
        info!("node {} serves {locator}/{len}", transit.id);
        Ok(node)
    }

    fn reconfigure(&mut self, config: Config) -> Result<(), Error> {
        if config.transit != self.config.transit {
            return Err(Error::NeedsRestart("the id, block or namespace"));
        }
        if config.metrics != self.config.metrics {
            return Err(Error::NeedsRestart("the metrics' address"));
        }
        let (served, boundary) =
            claim_all(&config, Some(&self.config), &mut self.netlink, &mut self.claims)?;
        if served > self.plane.room() {
            return Err(Error::NeedsRestart("so many interfaces"));
        }
        if config.interfaces != self.config.interfaces {
            self.ports.values_mut().for_each(|port| port.queues = None);
        }
        self.config = config;
        self.edge.keep_only(&boundary);
        // From here on the new settings hold, and a failure is tried again as any other is.
        if let Err(error) = self.enforce().and_then(|()| self.refresh(true)) {
            warn!("{error}");
        }
        Ok(())
    }

    fn enforce(&mut self) -> Result<(), Error> {
        let Config { policy, other_blocks, .. } = &self.config;
        self.edge.filter.enforce(&policy.return_classes, other_blocks)?;
        Ok(self.plane.enforce(policy)?)
    }

    /// Updates the gauges, and with `survey` the interfaces and their layouts too. One interface's
    /// failure does not hold up the others.
    fn refresh(&mut self, survey: bool) -> Result<(), Error> {
        let mut result = Ok(());
        if survey {
            result = self.edge.survey(&self.config.boundary, &mut self.netlink, &mut self.claims);
        }
        let (qdiscs, now) = (self.netlink.qdiscs()?, clock::now());
        if survey {
            result = result.and(self.survey(&qdiscs));
        }
        for queues in self.ports.values_mut().filter_map(|port| port.queues.as_mut()) {
            let described = queues
                .observe(&mut self.netlink, now, &qdiscs)
                .and_then(|()| self.plane.describe(queues));
            result = result.and(described.map(drop).map_err(Error::from));
        }
        result
    }

    fn survey(&mut self, qdiscs: &[Qdisc]) -> Result<(), Error> {
        self.plane.read_hash_policy();
        let boundary = &self.edge.links;
        let wanted = Wanted::all(&mut self.netlink, &self.config.interfaces, boundary, qdiscs)?;
        // Detaching comes first, or a bond and its member could both record one P.
        self.ports.retain(|ifindex, port| {
            let role = wanted.get(ifindex).map(|wanted| wanted.role);
            port.release_unless(role, &mut self.plane);
            role.is_some()
        });
        self.claims.keep(|ifindex| {
            wanted.contains_key(&ifindex) || boundary.iter().any(|link| link.index == ifindex)
        });
        let mut result = Ok(());
        for (ifindex, wanted) in wanted {
            result = result.and(self.claims.serve(&wanted.link).and_then(|()| {
                let port = self.ports.entry(ifindex).or_insert_with(|| Port::new(&wanted.link));
                port.survey(wanted, &mut self.netlink, &mut self.plane, qdiscs)
            }));
        }
        result
    }
}

/// Gives how many interfaces are to be served, and the boundary's. One that the `present` settings name
/// too may be away, or a tunnel that is down would hold up new keys.
fn claim_all(
    config: &Config,
    present: Option<&Config>,
    netlink: &mut Netlink,
    claims: &mut Claims,
) -> Result<(usize, Vec<Link>), Error> {
    let is_new = |name: &&String| {
        present.is_none_or(|old| !old.inside().chain(&old.boundary).any(|known| known == *name))
    };
    links_named(netlink, "--interface", config.inside().filter(is_new))?;
    links_named(netlink, "--boundary", config.boundary.iter().filter(is_new))?;
    let boundary = config.boundary.iter().filter_map(|name| netlink.link_named(name).transpose());
    let boundary: Vec<_> = boundary.collect::<Result<_, _>>()?;
    if let Some(link) = boundary.iter().find(|link| !link.is_ethernet && !link.is_bare) {
        return Err(Error::Unfilterable(link.name.clone()));
    }
    let qdiscs = netlink.qdiscs()?;
    let wanted = Wanted::all(netlink, &config.interfaces, &boundary, &qdiscs)?;
    wanted.values().try_for_each(|wanted| claims.serve(&wanted.link))?;
    boundary.iter().try_for_each(|link| claims.guard(link))?;
    Ok((wanted.len(), boundary))
}

fn links_named<'a>(
    netlink: &mut Netlink,
    flag: &'static str,
    names: impl Iterator<Item = &'a String>,
) -> Result<Vec<Link>, Error> {
    let find = |name: &String| {
        if let Some(link) = netlink.link_named(name)? {
            return Ok(link);
        }
        let links = netlink.links()?.into_iter().filter(|link| link.is_ethernet);
        let known: Vec<_> = links.map(|link| link.name).take(MOST_NAMES_SHOWN).collect();
        let known = if known.is_empty() {
            "(no Ethernet interface exists here)".to_owned()
        } else {
            known.join(", ")
        };
        Err(Error::NoSuchInterface { flag, name: name.clone(), known })
    };
    names.map(find).collect()
}

/// A script that builds a tree of classes causes one change for each.
const SURVEY_GAP: Duration = Duration::from_millis(10);
/// Linux announces no change of link speed that leaves the carrier up.
const SURVEY_PERIOD: Duration = Duration::from_secs(5);
/// Room for members that join a bond later, and for interfaces that a reload adds.
const SPARE_PORTS: usize = 16;
const MOST_NAMES_SHOWN: usize = 16;
