//! The flows whose rates a scenario asks for.

use super::file::Watched;
use super::located::{Located, Result};
use crate::limits;
use crate::network::Network;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum WatchedFlow {
    Number(u64),
    /// All from one host to another, together.
    Between(u16, u16),
}

pub(super) fn flows(raw: &[Located<Watched>], network: &Network) -> Result<Vec<WatchedFlow>> {
    if let Some(excess) = raw.get(limits::WATCHED) {
        return Err(excess.error(format!("at most {} flows can be watched", limits::WATCHED)));
    }
    let flow = |raw: &Located<Watched>| {
        let text = match &**raw {
            Watched::Number(number) => return Ok(WatchedFlow::Number(*number)),
            Watched::Between(text) => text,
        };
        let rule = "a flow is its number, or two hosts such as \"h0:h1\"";
        let (from, to) = text.split_once(':').ok_or_else(|| raw.error(rule))?;
        let [from, to] = [from, to].map(|name| network.find(name).map_err(|why| raw.error(why)));
        let (from, to) = (from?, to?);
        raw.require(from != to && network.is_host(from) && network.is_host(to), rule)?;
        Ok(WatchedFlow::Between(from, to))
    };
    raw.iter().map(flow).collect()
}
