//! The router's daemon. It keeps the data plane and the boundary filter attached, tells the first which
//! queues there are and how fast each is served, and answers the few packets that are for the node itself.

mod answers;
mod claims;
mod edge;
mod metrics;
mod ports;
pub(crate) mod roles;

pub use edge::{attach, detach};

use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::time::Duration;

use falcon_linux::boundary::Verdict;
use falcon_linux::dataplane::{DataPlane, NEIGHBOUR_LIFETIME, Policy, Role};
use falcon_linux::netlink::{Changes, Link, Netlink};
use falcon_linux::queues::Settings;
use falcon_linux::{Context, NodeClaim, clock, wait_readable};
use falcon_metrics::Exporter;
use falcon_proto::transit::Outcome;
use falcon_proto::{Time, Transit, receiver};
use ipnet::Ipv6Net;
use tracing::{info, warn};

use self::answers::Answers;
use self::claims::Claims;
use self::edge::Edge;
use self::ports::Ports;
use self::roles::Assigned;
use crate::fault_log::FaultLog;
use crate::{Error, Signals};

/// What a node is set to do. Its interfaces may come and go.
#[derive(Debug, Clone)]
pub struct Config {
    /// Its id and its domain, which no reload can change.
    pub transit: Transit,
    /// Whether it derives its id from the machine, in the place of that one.
    pub derives_id: bool,
    /// What it calls itself, if not by its host name.
    pub name: Option<String>,
    /// The interfaces that it serves, unless they are boundaries. A bond is served by its members (F28),
    /// unless it has a qdisc of its own.
    pub interfaces: Vec<(String, Settings)>,
    /// The interfaces that lead out of the domain.
    pub boundary: Vec<String>,
    /// The domain's further blocks of SIDs, which the boundary closes too.
    pub other_blocks: Vec<Ipv6Net>,
    /// Whether an interface may be missing when it is first named, as before the network is up.
    pub awaits_interfaces: bool,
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
pub fn run(config: Config, signals: &Signals<Config>, on_ready: &dyn Fn()) -> Result<(), Error> {
    // Each interface takes up to four descriptors.
    falcon_linux::raise_descriptor_limit();
    // Subscribed first, so that no change falls between the first look and the first wait.
    let changes = Changes::open()?;
    let new_links = Changes::of_links()?;
    let mut exporter = Exporter::open("node", config.metrics)?;
    let mut node = Node::start(config)?;
    let stop = &signals.stop;
    exporter.iter().for_each(Exporter::announce);
    on_ready();

    let expected = &[
        Outcome::Recorded,
        Outcome::Returned,
        Outcome::Unrecorded,
        Outcome::CopyDiscarded,
        Outcome::Diverted,
    ];
    let mut refusals =
        FaultLog::new("answers", &[receiver::Outcome::Answered, receiver::Outcome::NotForUs]);
    let mut faults = FaultLog::new("packets", expected);
    let mut drops = FaultLog::new("at the boundary", &[Verdict::Remarked]);
    let [mut measuring, mut counting, mut guarding, mut surveying] = [clock::now(); 4];
    let mut resurveying = clock::now() + SURVEY_PERIOD;
    while !stop.is_given() {
        let now = clock::now();
        // While a task rests, its descriptor would only end each wait at once.
        let unless_resting = |fd, until: Time| if now < until { stop.as_fd() } else { fd };
        let fds = [
            unless_resting(changes.as_fd(), surveying),
            unless_resting(new_links.as_fd(), guarding),
            signals.hangup(),
            exporter.as_ref().map_or(stop.as_fd(), AsFd::as_fd),
            node.plane.diversions(),
            stop.as_fd(),
        ];
        let rests = [guarding, surveying].into_iter().filter(|&until| now < until);
        let due = rests.fold(measuring, Time::min);
        let [changed, has_new_links, hung_up, is_scraped, is_asked, _] =
            wait_readable(fds, Some(due - now))?;
        if is_asked {
            node.answers.serve(&node.plane);
        }
        if has_new_links {
            new_links.clear();
            let took = timed(|| node.guard());
            guarding = clock::now() + took.min(SURVEY_GAP);
        }
        if let Some(exporter) = exporter.as_mut().filter(|_| is_scraped) {
            exporter.serve(|page| node.export(signals, page));
        }
        if hung_up {
            signals.reload(|config| node.reconfigure(config));
        }
        if changed || clock::now() >= resurveying {
            changes.clear();
            let took = timed(|| node.survey());
            surveying = clock::now() + (took * SURVEY_REST).clamp(SURVEY_GAP, MAX_SURVEY_GAP);
            resurveying = clock::now() + SURVEY_PERIOD.max(took * SURVEY_REST * SURVEY_REST);
        }
        let now = clock::now();
        if now >= measuring {
            let gap = node.plane.measure(&mut node.netlink, now);
            measuring = now + gap.inspect_err(|error| warn!("{error}")).unwrap_or(RETRY_GAP);
        }
        if now >= counting {
            counting = now + COUNTING_GAP;
            faults.update(now, &node.plane.counters()?);
            refusals.update(now, &node.answers.counters);
            drops.update(now, &node.edge.filter.counters()?);
        }
    }
    if !node.config.boundary.is_empty() {
        info!("the filter stays attached; at the boundary: {}", node.edge.filter.counters()?);
    }
    info!("stopping; packets: {}", node.plane.counters()?);
    Ok(())
}

/// Runs a task whose failure is tried again later, and gives the CPU time that it took.
fn timed(task: impl FnOnce() -> Result<(), Error>) -> Duration {
    let began = clock::cpu_time();
    if let Err(error) = task() {
        warn!("{error}");
    }
    clock::cpu_time() - began
}

struct Node {
    config: Config,
    plane: DataPlane,
    answers: Answers,
    edge: Edge,
    netlink: Netlink,
    claims: Claims,
    _domain: [NodeClaim; 2],
    ports: Ports,
}

impl Node {
    fn start(mut config: Config) -> Result<Self, Error> {
        let mut netlink = Netlink::open()?;
        let mut claims = Claims::default();
        if config.derives_id {
            config.transit.id = falcon_linux::own_node_id(&netlink.links()?);
        }
        let transit = config.transit;
        // A failure is the only line of output, so the interfaces are claimed before any is logged.
        let boundary = claim_all(&config, None, &mut netlink, &mut claims)?;
        let served = netlink
            .links()?
            .into_iter()
            .filter(|link| config.inside().any(|name| *name == link.name));
        let served: Vec<_> = served.map(|link| link.index).collect();
        let _domain = NodeClaim::domain(transit.block, transit.namespace, &served)
            .cannot("claim the domain")?
            .ok_or(Error::DomainTaken)?;
        let plane = DataPlane::load(transit, NEIGHBOUR_LIFETIME)?;
        let mut edge = Edge::load(&config, &boundary)?;
        edge.filter.own_mark = plane.own_mark();
        let answers = Answers::new(&config)?;
        let mut node = Self {
            config,
            plane,
            answers,
            edge,
            netlink,
            claims,
            _domain,
            ports: Ports::default(),
        };
        node.enforce()?;
        node.survey()?;
        node.plane.measure(&mut node.netlink, clock::now())?;
        let is_served = |ifindex| node.plane.role_of(ifindex) == Some(Role::Served);
        node.edge.look_round(&mut node.netlink, is_served)?;
        for name in node.config.inside().chain(&node.config.boundary) {
            if node.netlink.link_named(name)?.is_none() {
                warn!("{}: there is no such interface yet", name.escape_debug());
            }
        }
        if !node.plane.can_time_packets() {
            warn!(
                "without CAP_NET_RAW at start, a backlog in fq_codel, CAKE and the like reads as unavailable"
            );
        }
        let locator = transit.block.locator(transit.id);
        info!("node {} serves {locator}/{}", transit.id, falcon_wire::Block::LOCATOR_LEN);
        Ok(node)
    }

    fn reconfigure(&mut self, mut config: Config) -> Result<(), Error> {
        if config.derives_id && self.config.derives_id {
            config.transit.id = self.config.transit.id;
        }
        if config.transit != self.config.transit {
            return Err(Error::NeedsRestart("the id, block or namespace"));
        }
        if config.metrics != self.config.metrics {
            return Err(Error::NeedsRestart("the metrics' address"));
        }
        let boundary = claim_all(&config, Some(&self.config), &mut self.netlink, &mut self.claims)?;
        self.answers.reconfigure(&config);
        self.config = config;
        // From here on the new settings hold, and a failure is tried again as any other is.
        let opened = self.edge.links.clone();
        timed(|| self.enforce().and_then(|()| self.survey()));
        // Last, so that an interface that is no longer a boundary is never open.
        self.edge.keep_only(opened, &boundary);
        Ok(())
    }

    fn enforce(&mut self) -> Result<(), Error> {
        let Config { policy, other_blocks, .. } = &self.config;
        self.edge.filter.enforce(&policy.return_classes, other_blocks)?;
        Ok(self.plane.enforce(policy)?)
    }

    /// Closes new interfaces at once. A survey may take far longer, and rests in between.
    fn guard(&mut self) -> Result<(), Error> {
        let mut result =
            self.edge.survey(&self.config.boundary, &mut self.netlink, &mut self.claims);
        let all = roles::assign(&mut self.netlink, &self.config.interfaces, &self.edge.links, &[])?;
        for Assigned { link, role, .. } in all.values() {
            if *role == Role::Outside && self.plane.role_of(link.index).is_none() {
                let attached = self.plane.attach(link, *role);
                if attached.is_err() && self.netlink.link_at(link.index)?.is_some() {
                    result = result.and(attached.map_err(Error::from));
                }
            }
        }
        result
    }

    fn survey(&mut self) -> Result<(), Error> {
        let guarded = self.edge.survey(&self.config.boundary, &mut self.netlink, &mut self.claims);
        self.plane.read_hash_policy();
        let qdiscs = self.netlink.qdiscs()?;
        let boundary = &self.edge.links;
        let mut all = roles::assign(&mut self.netlink, &self.config.interfaces, boundary, &qdiscs)?;
        // The filter does the rest, so a boundary needs programs only to show its queue.
        if !roles::has_tunnels(&all) && !self.plane.answers() {
            all.retain(|_, assigned| assigned.role != Role::Boundary);
        }
        self.claims.keep(|ifindex| {
            all.get(&ifindex).is_some_and(|assigned| assigned.is_named)
                || boundary.iter().any(|link| link.index == ifindex)
        });
        guarded.and(self.ports.survey(
            all,
            qdiscs,
            &mut self.netlink,
            &mut self.plane,
            &mut self.claims,
        ))
    }
}

/// Gives the boundary's interfaces. One that the `present` settings name too may be away, or a tunnel
/// that is down would hold up new keys.
fn claim_all(
    config: &Config,
    present: Option<&Config>,
    netlink: &mut Netlink,
    claims: &mut Claims,
) -> Result<Vec<Link>, Error> {
    let must_exist = |name: &&String| match present {
        Some(old) => !old.inside().chain(&old.boundary).any(|known| known == *name),
        None => !config.awaits_interfaces,
    };
    let inside = links_named(netlink, "--interface", config.inside().filter(must_exist))?;
    inside.iter().filter(|link| link.is_loopback).try_for_each(|link| claims.serve(link))?;
    links_named(netlink, "--boundary", config.boundary.iter().filter(must_exist))?;
    let boundary = config.boundary.iter().filter_map(|name| netlink.link_named(name).transpose());
    let boundary: Vec<_> = boundary.collect::<Result<_, _>>()?;
    if let Some(link) = boundary.iter().find(|link| !link.is_ethernet && !link.is_bare) {
        return Err(Error::Unreadable { flag: "--boundary", name: link.name.clone() });
    }
    let qdiscs = netlink.qdiscs()?;
    let all = roles::assign(netlink, &config.interfaces, &boundary, &qdiscs)?;
    all.values().filter(|it| it.is_named).try_for_each(|it| claims.serve(&it.link))?;
    boundary.iter().try_for_each(|link| claims.guard(link))?;
    Ok(boundary)
}

pub(crate) fn links_named<'a>(
    netlink: &mut Netlink,
    flag: &'static str,
    names: impl Iterator<Item = &'a String>,
) -> Result<Vec<Link>, Error> {
    let find = |name: &String| {
        if let Some(link) = netlink.link_named(name)? {
            return Ok(link);
        }
        let links = netlink.links()?.into_iter().filter(|link| link.is_ethernet || link.is_bare);
        let known: Vec<_> = links.map(|link| link.name).take(MAX_NAMES_SHOWN).collect();
        let known = if known.is_empty() {
            "(no interface that it could serve exists here)".to_owned()
        } else {
            known.join(", ")
        };
        Err(Error::NoSuchInterface { flag, name: name.clone(), known })
    };
    names.map(find).collect()
}

/// A script that builds a tree of classes causes one change for each.
const SURVEY_GAP: Duration = Duration::from_millis(10);
/// After a survey of a large tree, the next waits so many times as long as it took, up to a limit.
const SURVEY_REST: u32 = 15;
const MAX_SURVEY_GAP: Duration = Duration::from_secs(2);
/// Linux announces no change of link speed that leaves the carrier up.
const SURVEY_PERIOD: Duration = Duration::from_secs(5);
const COUNTING_GAP: Duration = Duration::from_millis(100);
const RETRY_GAP: Duration = Duration::from_secs(1);
const MAX_NAMES_SHOWN: usize = 16;
