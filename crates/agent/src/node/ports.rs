//! The node's hold on the machine's interfaces: their programs, and what the data plane knows of each.

use std::collections::{BTreeMap, HashMap};
use std::net::Ipv6Addr;

use falcon_linux::dataplane::{DataPlane, Role};
use falcon_linux::netlink::{Netlink, Qdisc};
use tracing::{info, warn};

use super::claims::Claims;
use super::roles::{Assigned, has_tunnels};
use crate::Error;

/// By ifindex: the interfaces that the settings name, or whose bond they name.
#[derive(Default)]
pub(super) struct Ports(BTreeMap<u32, Port>);

struct Port {
    name: String,
    is_member: bool,
    role: Role,
    problems: Vec<String>,
}

impl Ports {
    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        self.0.values().map(|port| port.name.as_str())
    }

    /// Gives each interface its programs and its queues. One's failure does not hold up the others.
    pub(super) fn survey(
        &mut self,
        all: BTreeMap<u32, Assigned>,
        qdiscs: Vec<Qdisc>,
        netlink: &mut Netlink,
        plane: &mut DataPlane,
        claims: &mut Claims,
    ) -> Result<(), Error> {
        self.0.retain(|ifindex, port| {
            let is_kept = all.get(ifindex).is_some_and(|assigned| assigned.is_named);
            match port.is_member {
                _ if is_kept => {}
                true => info!("{}: no longer served for its bond", port.name),
                false => warn!(
                    "{}: gone, or no longer named; it will be served again when it is back",
                    port.name
                ),
            }
            is_kept
        });
        plane.retain(|ifindex| all.contains_key(&ifindex));
        let mut by_link: HashMap<u32, Vec<Qdisc>> = HashMap::new();
        qdiscs.into_iter().for_each(|qdisc| by_link.entry(qdisc.ifindex).or_default().push(qdisc));
        let reads_all = has_tunnels(&all) || plane.answers();
        let addresses = netlink.addresses()?;

        // Those that are served come last, or a probe could be recorded and then leak, or be
        // recorded by both a bond and its member.
        let (served, others): (Vec<_>, Vec<_>) =
            all.into_values().partition(|it| it.role == Role::Served);
        let mut result = Ok(());
        for assigned in others.into_iter().chain(served) {
            let qdiscs = by_link.remove(&assigned.link.index).unwrap_or_default();
            let is_read = assigned.role != Role::Outside || reads_all;
            let claimed = if assigned.is_named { claims.serve(&assigned.link) } else { Ok(()) };
            let held = claimed.and_then(|()| {
                self.hold(&assigned, is_read.then_some(&qdiscs[..]), &addresses, netlink, plane)
            });
            // One that has gone meanwhile needs nothing.
            if held.is_err() && netlink.link_at(assigned.link.index)?.is_some() {
                result = result.and(held);
            }
        }
        result
    }

    fn hold(
        &mut self,
        assigned: &Assigned,
        qdiscs: Option<&[Qdisc]>,
        addresses: &[(u32, Ipv6Addr)],
        netlink: &mut Netlink,
        plane: &mut DataPlane,
    ) -> Result<(), Error> {
        let Assigned { link, role, .. } = assigned;
        let Some(qdiscs) = qdiscs else {
            plane.attach(link, *role)?;
            plane.forget(link.index);
            return Ok(());
        };
        let mut interface = assigned.survey(netlink, qdiscs)?;
        let own = addresses.iter().filter(|it| it.0 == link.bond.unwrap_or(link.index));
        interface.addresses = own.map(|it| it.1).take(MAX_ADDRESSES).collect();
        let problems = interface.problems.clone();
        let described = plane.describe(interface);
        plane.attach(link, *role)?;
        let id = described?;
        if !assigned.is_named {
            return Ok(());
        }

        let name = &link.name;
        let earlier = self.0.remove(&link.index);
        if earlier.as_ref().is_none_or(|earlier| earlier.role != *role) {
            match (id, link.is_bond) {
                (Some(_), true) => {
                    info!("{name}: this bond has a qdisc, so it is served as one link")
                }
                (None, true) => info!("{name}: a bond; its members are served in its place"),
                (None, false) => info!(
                    "{name}: an IFB; its queue counts for the traffic that is sent through it"
                ),
                (Some(_), false) => {}
            }
            id.inspect(|id| info!("{name}: attached as interface {id}"));
        }
        let known = earlier.map(|earlier| earlier.problems).unwrap_or_default();
        for problem in problems.iter().filter(|problem| !known.contains(problem)) {
            warn!("{name}: {problem}");
        }
        let is_member = link.bond.is_some();
        self.0.insert(link.index, Port { name: name.clone(), is_member, role: *role, problems });
        Ok(())
    }
}

/// Of one interface. One of each family is used.
const MAX_ADDRESSES: usize = 256;
