//! The interfaces that a node's names stand for, and its hold on each.

use std::collections::BTreeMap;

use falcon_linux::dataplane::DataPlane;
use falcon_linux::netlink::{Link, Netlink, Qdisc};
use falcon_linux::queues::{InterfaceQueues, Settings};
use tracing::{info, warn};

use crate::Error;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    /// An interface that was named, and is no bond.
    Plain,
    /// A bond whose members are served in its place. It is only claimed.
    Bond,
    /// A bond with a qdisc of its own, which its members' readings would miss.
    ShapedBond,
    Member,
}

/// An interface that the node should hold now.
pub(super) struct Wanted<'a> {
    pub(super) link: Link,
    pub(super) role: Role,
    settings: &'a Settings,
}

impl<'a> Wanted<'a> {
    /// By ifindex. A member that is named itself keeps its own settings. No P crosses a `boundary`, and
    /// nothing may run before its filter.
    pub(super) fn all(
        netlink: &mut Netlink,
        named: &'a [(String, Settings)],
        boundary: &[Link],
        qdiscs: &[Qdisc],
    ) -> Result<BTreeMap<u32, Self>, Error> {
        let mut all = BTreeMap::new();
        for (name, settings) in named {
            let Some(link) = netlink.link_named(name)? else { continue };
            let queues = |qdisc: &Qdisc| qdisc.ifindex == link.index && qdisc.kind != "noqueue";
            let role = match link.is_bond {
                false => Role::Plain,
                true if qdiscs.iter().any(queues) => Role::ShapedBond,
                true => Role::Bond,
            };
            all.insert(link.index, Self { link, role, settings });
        }
        if all.values().any(|wanted| wanted.role == Role::Bond) {
            for link in netlink.links()? {
                let bond = link.bond.and_then(|bond| all.get(&bond));
                if let Some(&Self { role: Role::Bond, settings, .. }) = bond {
                    all.entry(link.index).or_insert(Self { link, role: Role::Member, settings });
                }
            }
        }
        all.retain(|_, Self { link, .. }| {
            boundary.iter().all(|edge| edge.index != link.index && Some(edge.index) != link.bond)
        });
        Ok(all)
    }
}

/// An interface that the node holds.
pub(super) struct Port {
    /// Present while the programs are attached.
    pub(super) queues: Option<InterfaceQueues>,
    ifindex: u32,
    pub(super) name: String,
    /// As of the last survey.
    role: Option<Role>,
}

impl Port {
    pub(super) fn new(link: &Link) -> Self {
        Self { queues: None, ifindex: link.index, name: link.name.clone(), role: None }
    }

    /// Detaches, unless the interface's next `role` is one that is served.
    pub(super) fn release_unless(&mut self, role: Option<Role>, plane: &mut DataPlane) {
        match (self.role, role) {
            (Some(Role::Member), None) => info!("{}: no longer served for its bond", self.name),
            (_, None) => warn!(
                "{}: gone, or no longer named; it will be served again when it is back",
                self.name
            ),
            (_, Some(Role::Bond)) => {}
            (_, Some(_)) => return,
        }
        plane.detach(self.ifindex);
        self.queues = None;
    }

    pub(super) fn survey(
        &mut self,
        Wanted { link, role, settings }: Wanted<'_>,
        netlink: &mut Netlink,
        plane: &mut DataPlane,
        qdiscs: &[Qdisc],
    ) -> Result<(), Error> {
        self.name.clone_from(&link.name);
        let name = &self.name;
        match (self.role.replace(role) != Some(role)).then_some(role) {
            Some(Role::Bond) => info!("{name}: a bond; its members are served in its place"),
            Some(Role::ShapedBond) => warn!(
                "{name}: this bond has a qdisc, so it is served as one link, and its members' queues are not read"
            ),
            _ => {}
        }
        if role == Role::Bond {
            return Ok(());
        }
        let known_problems = self.queues.as_ref().map(|queues| queues.layout().problems.clone());
        let queues = InterfaceQueues::find(netlink, link, qdiscs, settings, self.queues.take())?;
        let id = plane.attach(&queues)?;
        if known_problems.is_none() {
            info!("{name}: attached as interface {id}");
        }
        for problem in &queues.layout().problems {
            if !known_problems.iter().flatten().any(|known| known == problem) {
                warn!("{name}: {problem}");
            }
        }
        self.queues = Some(queues);
        Ok(())
    }
}
