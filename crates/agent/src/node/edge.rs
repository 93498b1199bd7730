//! The node's part of the domain's boundary (F31).

use falcon_linux::boundary::{Attached, Filter};
use falcon_linux::netlink::{Link, Netlink};
use falcon_linux::prerequisites::{self, Capability};
use tracing::{info, warn};

use super::claims::Claims;
use super::{Config, claim_all, links_named};
use crate::Error;

/// Puts the filter on the boundary of `config`, where it stays with no daemon.
pub fn attach(config: Config) -> Result<(), Error> {
    prerequisites::require("attaching", &[Capability::Bpf, Capability::NetAdmin])?;
    prerequisites::require_kernel()?;
    let mut netlink = Netlink::open()?;
    let mut claims = Claims::default();
    let config = Config { interfaces: Vec::new(), ..config };
    let boundary = claim_all(&config, None, &mut netlink, &mut claims)?;
    let mut edge = Edge::load(&config, &boundary)?;
    edge.filter.enforce(&config.policy.return_classes, &config.other_blocks)?;
    edge.survey(&config.boundary, &mut netlink, &mut claims)
}

/// Takes the boundary filter off the named interfaces, or without names off all. Gives those that had it.
pub fn detach(names: &[String]) -> Result<Vec<String>, Error> {
    prerequisites::require("detaching", &[Capability::NetAdmin, Capability::SysAdmin])?;
    let mut netlink = Netlink::open()?;
    let links = match names {
        [] => netlink.links()?,
        names => links_named(&mut netlink, "--boundary", names.iter())?,
    };
    let mut attached = Attached::default();
    let mut claims = Claims::default();
    let mut guarded = Vec::new();
    for link in links {
        if attached.find_on(&link)? {
            claims.guard(&link).map_err(|error| match error {
                Error::InterfaceTaken(name) => Error::StillGuarded(name),
                other => other,
            })?;
            guarded.push(link);
        }
    }
    guarded.into_iter().map(|link| Ok(attached.detach(&link).map(|()| link.name)?)).collect()
}

pub(super) struct Edge {
    pub(super) filter: Filter,
    /// Those that an earlier node has left. They are found while the daemon still may.
    earlier: Attached,
    /// As of the last survey.
    pub(super) links: Vec<Link>,
}

impl Edge {
    /// Attaches nothing yet.
    pub(super) fn load(config: &Config, boundary: &[Link]) -> Result<Self, Error> {
        let filter = Filter::load(config.transit.block, config.transit.namespace)?;
        let mut edge = Self { filter, earlier: Attached::default(), links: Vec::new() };
        for link in boundary {
            edge.earlier.find_on(link)?;
        }
        Ok(edge)
    }

    /// Lets go of the filters that have been replaced, and takes hold of those that a reload may replace.
    pub(super) fn look_round(
        &mut self,
        netlink: &mut Netlink,
        is_served: impl Fn(u32) -> bool,
    ) -> Result<(), Error> {
        self.earlier = Attached::default();
        for link in netlink.links()? {
            let is_own = self.links.iter().any(|own| own.index == link.index);
            // A node without a boundary need not have the right to look.
            if !is_own && self.earlier.find_on(&link).unwrap_or(false) && is_served(link.index) {
                let name = &link.name;
                warn!(
                    "{name}: an earlier boundary filter drops all probes here; stop the node, and run `falcon node --detach --boundary {name}`"
                );
            }
        }
        Ok(())
    }

    /// An interface that has lost its name keeps its filter. One's failure does not hold up the others.
    pub(super) fn survey(
        &mut self,
        names: &[String],
        netlink: &mut Netlink,
        claims: &mut Claims,
    ) -> Result<(), Error> {
        let mut links = Vec::new();
        let mut result = Ok(());
        for name in names {
            let Some(link) = netlink.link_named(name)? else { continue };
            match claims.guard(&link).and_then(|()| Ok(self.filter.attach(&link, &self.earlier)?)) {
                Ok(true) => info!("{name}: guarded as a boundary"),
                Ok(false) => {}
                Err(error) => result = Err(error),
            }
            links.push(link);
        }
        self.links = links;
        result
    }

    /// Opens those of the `earlier` interfaces that are not among `wanted`.
    pub(super) fn keep_only(&self, earlier: Vec<Link>, wanted: &[Link]) {
        for link in earlier.iter().filter(|link| wanted.iter().all(|kept| kept.index != link.index))
        {
            self.filter.detach(link);
            info!("{}: no longer a boundary", link.name);
        }
    }
}
