//! The values that several parts of a scenario have: ports, hosts and the sizes of flows.

use std::ops::RangeInclusive;

use falcon_config::Size;

use super::located::{Located, Result};
use super::reader::Reader;
use crate::formats;
use crate::network::{Network, Port};
use crate::traffic::Sizes;

/// A size, the name of a file, or points of a distribution.
pub(super) fn sizes(reader: &mut Reader<'_>, raw: &Located<toml::Value>) -> Result<Sizes> {
    let points = match &**raw {
        toml::Value::String(text) => match text.parse::<Size>() {
            Ok(size) => vec![(size, 100.0)],
            Err(error) if reader.is_a_quantity(text) => return Err(raw.error(error)),
            Err(_) => return Ok(formats::sizes(&reader.read(raw, text)?, &mut reader.notes)?),
        },
        points => points.clone().try_into::<Vec<(Size, f64)>>().map_err(|error| {
            let fix =
                r#"write a size, a file's name, or points such as [["1KB", 0], ["1MB", 100]]"#;
            raw.error(format!("{}; {fix}", error.message()))
        })?,
    };
    Sizes::new(points.into_iter().map(|(size, share)| (size.0 as f64, share)).collect())
        .map_err(|(_, why)| raw.error(why))
}

impl Located<String> {
    pub(super) fn port(&self, network: &Network) -> Result<Port> {
        network.find_port(self).map_err(|why| self.error(why))
    }

    /// One node, or all from one to another as in `h0..h15`.
    pub(super) fn nodes(&self, network: &Network) -> Result<RangeInclusive<u16>> {
        network.find_range(self).map_err(|why| self.error(why))
    }

    /// Names and ranges with commas between them.
    pub(super) fn hosts(&self, network: &Network) -> Result<Vec<u16>> {
        let mut hosts = Vec::new();
        let mut is_named = vec![false; network.hosts];
        for part in self.split(',') {
            for host in network.find_range(part).map_err(|why| self.error(why))? {
                let name = &network.node(host).name;
                self.require(network.is_host(host), format!("`{name}` is a switch, not a host"))?;
                let is_new = !std::mem::replace(&mut is_named[usize::from(host)], true);
                self.require(is_new, format_args!("`{name}` is named twice"))?;
                hosts.push(host);
            }
        }
        Ok(hosts)
    }

    /// One host pairs with each of many, and two lists of a length pair off in order.
    pub(super) fn pairs(&self, to: &Self, network: &Network) -> Result<Vec<(u16, u16)>> {
        let senders = self.hosts(network)?;
        let receivers = to.hosts(network)?;
        let [few, many] = [usize::min, usize::max].map(|pick| pick(senders.len(), receivers.len()));
        let rule = "`from` and `to` must name as many hosts, or one of them one";
        to.require(few == 1 || few == many, rule)?;
        let pairs: Vec<_> =
            senders.into_iter().cycle().zip(receivers.into_iter().cycle()).take(many).collect();
        to.require(pairs.iter().all(|(from, to)| from != to), "a host cannot send to itself")?;
        Ok(pairs)
    }
}
