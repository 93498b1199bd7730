//! The lists below a path's table: who fills its queues, and its routers as ICMP shows them.

use std::net::{IpAddr, SocketAddr};

use falcon_proto::traceroute::find_loop;

use crate::findings::location;
use crate::sample::{End, Hop, Reply, Router, Talker};
use crate::words::{cell, share, span};
use crate::{Name, Trace};

/// A heading and its entries for each queue whose talkers are known.
pub(crate) fn talkers(reply: &Reply, says_refusals: bool) -> Vec<String> {
    let of_hop = |hop: &Hop| match &hop.talkers {
        _ if !hop.talkers_withheld && hop.talkers.is_empty() => Vec::new(),
        _ if hop.talkers_withheld => Vec::from_iter(says_refusals.then(|| {
            format!(
                "To see who fills {}, give that node --talkers with this host's address.",
                location(hop)
            )
        })),
        talkers => listed(&format!("Who fills {}:", location(hop)), talkers),
    };
    reply.hops.iter().flat_map(of_hop).collect()
}

pub(crate) fn listed(heading: &str, talkers: &[Talker]) -> Vec<String> {
    let line = |talker: &Talker| format!("{:>5}  {}", talker.percent(), talker.flow());
    [heading.to_owned()].into_iter().chain(talkers.iter().map(line)).collect()
}

impl Talker {
    pub(crate) fn percent(&self) -> String {
        share(self.permille.min(1000).into(), 1000)
    }

    /// Such as `tcp 192.0.2.1:40000 > 192.0.2.2:443`.
    pub(crate) fn flow(&self) -> String {
        let end = |address: IpAddr, port: Option<u16>| {
            port.map_or(address.to_string(), |port| SocketAddr::new(address, port).to_string())
        };
        let (protocol, has_ports) = match self.protocol {
            6 => ("tcp".to_owned(), true),
            17 => ("udp".to_owned(), true),
            1 | 58 => ("icmp".to_owned(), false),
            other => (format!("protocol {other}"), false),
        };
        let several = if has_ports && self.source_port.is_none() { ", several flows" } else { "" };
        let [from, to] =
            [end(self.source, self.source_port), end(self.destination, self.destination_port)];
        format!("{protocol} {from} > {to}{several}")
    }
}

/// The headings of [`router_cells`].
pub(crate) const ROUTER_HEADINGS: [&str; 7] =
    ["Hop", "Pings to", "", "Loss", "RTT", "Mean", "Worst"];

pub(crate) fn router_cells(trace: &Trace, router: &Router) -> Vec<String> {
    let hops = trace.path().map_or(&[][..], |path| &path.latest.hops);
    let node =
        hops.iter().find(|hop| hop.distance == router.distance && hop.address == router.address);
    let note = match router.end {
        Some(End::Destination) => "destination".into(),
        Some(End::Unreachable) => "unreachable".into(),
        Some(End::Prohibited) => "prohibited".into(),
        None => node.and_then(|hop| hop.node.name.clone()).unwrap_or_else(Name::default),
    };
    let (lost, all) = (u64::from(router.lost), u64::from(router.lost) + u64::from(router.answered));
    let mut cells = vec![
        router.distance.to_string(),
        router.address.map_or("no answer".to_owned(), |it| it.to_string()),
    ];
    cells.extend([note.to_string(), cell((all > 0).then(|| share(lost, all)))]);
    cells.extend(
        [router.rtt_ns, router.mean_rtt_ns, router.worst_rtt_ns].map(|rtt| cell(rtt.map(span))),
    );
    cells
}

/// Their table, with its headings first. Empty if none has answered.
pub(crate) fn routers(trace: &Trace) -> Vec<Vec<String>> {
    let headings = trace.has_routers().then(|| ROUTER_HEADINGS.map(str::to_owned).to_vec());
    let rows = trace.routers.iter().map(|router| router_cells(trace, router));
    headings.map(|headings| [headings].into_iter().chain(rows).collect()).unwrap_or_default()
}

/// The same as lines, and where the path ends.
pub(crate) fn router_lines(trace: &Trace) -> Vec<String> {
    let rows = routers(trace);
    let table = if rows.is_empty() { Vec::new() } else { crate::summary::lines(rows) };
    table.into_iter().chain(ending(trace)).collect()
}

/// Unless pings reach the destination.
pub(crate) fn ending(trace: &Trace) -> Option<String> {
    let last = trace.routers.iter().rfind(|router| router.address.is_some() && !router.silent)?;
    let hop = format!("hop {} ({})", last.distance, cell(last.address));
    let addresses: Vec<_> = trace.routers.iter().map(|router| router.address).collect();
    let circle = find_loop(&addresses).filter(|_| last.end.is_none());
    if let Some([first, again]) = circle.map(|places| places.map(|at| &trace.routers[at])) {
        let from = again.distance.saturating_sub(1);
        return Some(format!("Routes loop from hop {from} back to hop {}.", first.distance));
    }
    Some(match last.end {
        Some(End::Destination) => return None,
        Some(End::Unreachable) => {
            format!("The path ends at {hop}, which cannot reach the destination.")
        }
        Some(End::Prohibited) => format!("The path ends at {hop}, whose rules forbid it."),
        None => format!("Nothing answers pings beyond {hop}."),
    })
}
