//! The router's daemon. It sees no packets: it keeps the data plane attached, and tells it where
//! each class's queue is and how fast that is served.

mod port;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::os::fd::AsFd;
use std::time::Duration;

use falcon_linux::dataplane::{DataPlane, NEIGHBOUR_LIFETIME};
use falcon_linux::netlink::{Changes, Netlink, Qdisc};
use falcon_linux::queues::Settings;
use falcon_linux::{Stop, clock, wait_readable};
use falcon_proto::Transit;
use falcon_proto::meter::Meter;
use falcon_proto::transit::Outcome;
use tracing::{info, warn};

use self::port::{Port, Wanted};
use crate::Error;
use crate::fault_log::FaultLog;

/// Serves the named interfaces until `stop`. They must exist now, and may come and go later.
/// A bond is served by its members (F28), unless it has a qdisc of its own.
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

    let mut faults = FaultLog::new(&[Outcome::Recorded, Outcome::Returned, Outcome::Unrecorded]);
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
    named: Vec<(String, Settings)>,
    /// By ifindex.
    ports: BTreeMap<u32, Port>,
}

impl Node {
    fn start(transit: Transit, named: Vec<(String, Settings)>) -> Result<Self, Error> {
        let mut netlink = Netlink::open()?;
        for (name, _) in &named {
            if netlink.link_named(name)?.is_none() {
                return Err(no_such_interface(&mut netlink, name)?);
            }
        }
        let qdiscs = netlink.qdiscs()?;
        let wanted = Wanted::all(&mut netlink, &named, &qdiscs)?;
        let plane = DataPlane::load(transit, wanted.len() + SPARE_PORTS, NEIGHBOUR_LIFETIME)?;
        // A failure is the only line of output, so the interfaces are claimed before any is logged.
        let ports = (wanted.iter())
            .map(|(&ifindex, wanted)| Ok((ifindex, Port::claim(&wanted.link)?)))
            .collect::<Result<_, Error>>()?;
        let mut node = Self { plane, netlink, named, ports };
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
        let mut result = if survey { self.survey(&qdiscs) } else { Ok(()) };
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
        let wanted = Wanted::all(&mut self.netlink, &self.named, qdiscs)?;
        // Detaching comes first, or a bond and its member could both record one P.
        self.ports.retain(|ifindex, port| {
            let role = wanted.get(ifindex).map(|wanted| wanted.role);
            port.release_unless(role, &mut self.plane);
            role.is_some()
        });
        let mut result = Ok(());
        for (ifindex, wanted) in wanted {
            let port = match self.ports.entry(ifindex) {
                Entry::Occupied(known) => Ok(known.into_mut()),
                Entry::Vacant(new) => Port::claim(&wanted.link).map(|port| new.insert(port)),
            };
            result =
                result.and(port.and_then(|port| {
                    port.survey(wanted, &mut self.netlink, &mut self.plane, qdiscs)
                }));
        }
        result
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
/// Room for members that join a bond later.
const SPARE_PORTS: usize = 16;
const MOST_NAMES_SHOWN: usize = 16;
