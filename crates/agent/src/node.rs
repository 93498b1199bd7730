//! The router's daemon. It sees no packets: it keeps the data plane attached, and tells it where
//! each class's queue is and how fast that is served.

use std::io;
use std::os::fd::AsFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::Duration;

use falcon_linux::dataplane::{DataPlane, NEIGHBOUR_LIFETIME};
use falcon_linux::netlink::{Changes, Link, Netlink, Qdisc};
use falcon_linux::queues::{InterfaceQueues, Settings};
use falcon_linux::{Context, Stop, clock, wait_readable};
use falcon_proto::Transit;
use falcon_proto::meter::Meter;
use falcon_proto::transit::Outcome;
use tracing::{info, warn};

use crate::Error;
use crate::fault_log::FaultLog;

/// Serves the named interfaces until `stop`. They must exist now, and may come and go later.
pub fn run(
    transit: Transit,
    interfaces: Vec<(String, Settings)>,
    stop: &Stop,
    on_ready: fn(),
) -> Result<(), Error> {
    // Subscribed first, so that no change falls between the first look and the first wait.
    let changes = Changes::open()?;
    let mut node = Node::start(transit, interfaces)?;
    on_ready();

    let mut faults = FaultLog::new(&[Outcome::Recorded, Outcome::Returned]);
    let (mut measured, mut surveyed) = (clock::now(), clock::now());
    while !stop.is_given() {
        let until_due = (measured + Meter::SPAN) - clock::now();
        let [changed, _] = wait_readable([changes.as_fd(), stop.as_fd()], Some(until_due))?;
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
        }
    }
    info!("stopping; packets: {}", node.plane.counters()?);
    Ok(())
}

struct Node {
    plane: DataPlane,
    netlink: Netlink,
    ports: Vec<Port>,
}

/// An interface name, and whatever bears it now.
struct Port {
    name: String,
    settings: Settings,
    queues: Option<InterfaceQueues>,
    claim: Option<Claim>,
}

/// Keeps a second node off an interface, where it would record each P twice. An abstract socket
/// name belongs to its network namespace, and is freed however its process ends.
struct Claim {
    ifindex: u32,
    _socket: UnixDatagram,
}

impl Node {
    fn start(transit: Transit, interfaces: Vec<(String, Settings)>) -> Result<Self, Error> {
        let mut netlink = Netlink::open()?;
        for (name, _) in &interfaces {
            if netlink.link_named(name)?.is_none() {
                return Err(no_such_interface(&mut netlink, name)?);
            }
        }
        let plane = DataPlane::load(transit, interfaces.len(), NEIGHBOUR_LIFETIME)?;
        let ports = interfaces.into_iter().map(|(name, settings)| Port {
            name,
            settings,
            queues: None,
            claim: None,
        });
        let mut node = Self { plane, netlink, ports: ports.collect() };
        // A failure is the only line of output, so the interfaces are claimed before any is logged.
        for port in &mut node.ports {
            if let Some(link) = node.netlink.link_named(&port.name)? {
                port.claim = Some(Claim::on(&link)?);
            }
        }
        node.refresh(true)?;
        info!(
            "node {} serves {}/{}",
            transit.id,
            transit.block.locator(transit.id),
            falcon_wire::Block::LOCATOR_LEN
        );
        Ok(node)
    }

    /// Updates the gauges, and with `survey` the interfaces and their layouts too. One interface's
    /// failure does not hold up the others.
    fn refresh(&mut self, survey: bool) -> Result<(), Error> {
        let qdiscs = self.netlink.qdiscs()?;
        let now = clock::now();
        let mut result = Ok(());
        if survey {
            self.plane.read_hash_policy();
        }
        for port in &mut self.ports {
            let mut refresh = || {
                if survey {
                    port.survey(&mut self.netlink, &mut self.plane, &qdiscs)?;
                }
                if let Some(queues) = &mut port.queues {
                    queues.observe(&mut self.netlink, now, &qdiscs)?;
                    self.plane.describe(queues)?;
                }
                Ok(())
            };
            result = result.and(refresh());
        }
        result
    }
}

impl Port {
    fn survey(
        &mut self,
        netlink: &mut Netlink,
        plane: &mut DataPlane,
        qdiscs: &[Qdisc],
    ) -> Result<(), Error> {
        let link = netlink.link_named(&self.name)?;
        if let Some(gone) =
            self.claim.take_if(|claim| link.as_ref().is_none_or(|link| link.index != claim.ifindex))
        {
            plane.detach(gone.ifindex);
            self.queues = None;
            warn!("{}: gone; it will be served again when it is back", self.name);
        }
        let Some(link) = link else {
            return Ok(());
        };
        if self.claim.is_none() {
            self.claim = Some(Claim::on(&link)?);
        }
        let known_problems = self.queues.as_ref().map(|queues| queues.layout().problems.clone());
        let queues =
            InterfaceQueues::find(netlink, link, qdiscs, &self.settings, self.queues.take())?;
        let id = plane.attach(&queues)?;
        if known_problems.is_none() {
            info!("{}: attached as interface {id}", self.name);
        }
        for problem in &queues.layout().problems {
            if !known_problems.iter().flatten().any(|known| known == problem) {
                warn!("{}: {problem}", self.name);
            }
        }
        self.queues = Some(queues);
        Ok(())
    }
}

impl Claim {
    fn on(link: &Link) -> Result<Self, Error> {
        if !link.is_ethernet {
            return Err(Error::NotEthernet(link.name.clone()));
        }
        let address = SocketAddr::from_abstract_name(format!("falcon/node/{}", link.index));
        match address.and_then(|address| UnixDatagram::bind_addr(&address)) {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => {
                Err(Error::InterfaceTaken(link.name.clone()))
            }
            bound => Ok(Self {
                ifindex: link.index,
                _socket: bound.cannot(format!("claim {}", link.name))?,
            }),
        }
    }
}

fn no_such_interface(netlink: &mut Netlink, name: &str) -> Result<Error, Error> {
    let links = netlink.links()?.into_iter().filter(|link| link.is_ethernet);
    let known: Vec<_> = links.map(|link| link.name).take(MOST_NAMES_SHOWN).collect();
    let known = if known.is_empty() {
        "(no Ethernet interface exists here)".to_owned()
    } else {
        known.join(", ")
    };
    Ok(Error::NoSuchInterface { name: name.to_owned(), known })
}

/// A script that builds a tree of classes causes one change for each.
const SURVEY_GAP: Duration = Duration::from_millis(10);
/// Linux announces no change of link speed that leaves the carrier up.
const SURVEY_PERIOD: Duration = Duration::from_secs(5);
const MOST_NAMES_SHOWN: usize = 16;
