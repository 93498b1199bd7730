//! The sentences below the table of `falcon trace`.

use std::fmt;
use std::time::Duration;

use falcon_agent::prober::{Answer, Route};
use falcon_config::{Size, Span};
use falcon_proto::{PathReport, Root};
use falcon_wire::{NodeId, Reading};

use super::table::cell;

/// `lost_since` counts the later probes that have timed out.
pub(super) fn write(f: &mut fmt::Formatter<'_>, answer: &Answer, lost_since: u64) -> fmt::Result {
    let report = &answer.report;
    if let Some(local) = answer.local.as_ref().filter(|local| local.reading.congested == Some(true))
    {
        let interface = local.interface.escape_debug();
        writeln!(
            f,
            "{} of queuing at this host's own {interface}.",
            amount(&local.reading, local.reading.delay)
        )?;
    }
    let whole = report.aggregate();
    match report.bottleneck() {
        _ if lost_since > 0 => {
            writeln!(f, "The last {lost_since} probes were lost; these readings are old.")?
        }
        Some(worst) => {
            let amount = amount(&worst.reading, worst.queue_delay);
            writeln!(
                f,
                "{amount} of queuing at node {}, interface {}.",
                worst.hop.node, worst.hop.egress
            )?;
        }
        None if whole.bottleneck().is_some() => {
            let by_delay = whole.delay.and(whole.longest).map(|(_, delay)| Span(delay).to_string());
            let amount = by_delay
                .unwrap_or_else(|| cell(whole.deepest.map(|(_, bytes)| Size(bytes.into()))));
            writeln!(
                f,
                "{amount} of queuing at {}.",
                cell(whole.bottleneck().map(|node| name(report, node)))
            )?;
        }
        None if report.is_restricted && report.carried_aggregate.is_none() => writeln!(
            f,
            "No readings: past a router without FALCON, an aggregate might be of other links."
        )?,
        None if report.hops.is_empty() && report.carried_aggregate.is_none() => writeln!(
            f,
            "No router reports; a FALCON node must serve both of the path's interfaces."
        )?,
        None if report.queue_delay().is_none() => {
            writeln!(f, "Some queues cannot be read; the others are empty.")?
        }
        None if report.cut => {
            writeln!(f, "No queue at the nodes that were read; the others may have one.")?
        }
        None => writeln!(f, "No queue at any FALCON node.")?,
    }
    if report.carried_aggregate.is_some() && report.unobserved_hops > 0 {
        let (unobserved, routers) = (report.unobserved_hops, report.routers);
        writeln!(f, "The figures leave out the unobserved routers: {unobserved} of {routers}.")?;
    }
    if report.is_restricted {
        writeln!(f, "The routers allow this host or its destination aggregates only.")?;
    }
    flow_control(f, report)?;
    if matches!(answer.route, Route::Follow(..)) {
        match_with_flow(f, answer)?;
    }
    if report.cut {
        writeln!(f, "The path is too long for one packet, so some readings are missing.")?;
    }
    report
        .duplicate_nodes()
        .into_iter()
        .try_for_each(|id| writeln!(f, "Warning: {}.", duplicate_warning(id)))
}

fn match_with_flow(f: &mut fmt::Formatter<'_>, answer: &Answer) -> fmt::Result {
    let report = &answer.report;
    if let Some(first) = report.hops.iter().find(|hop| !answer.is_on_flows_path(hop)) {
        writeln!(f, "From node {} on, the match with the flow is unverified.", first.hop.node)
    } else if report.carried_aggregate.is_some() && !answer.is_all_on_flows_path() {
        writeln!(f, "The match with the flow is unverified.")
    } else {
        Ok(())
    }
}

fn flow_control(f: &mut fmt::Formatter<'_>, report: &PathReport) -> fmt::Result {
    let victims: Vec<_> = report.victims().map(|hop| hop.hop.node.to_string()).collect();
    let root = match report.root().filter(|_| !victims.is_empty()) {
        Some(Root::Queue(root)) => {
            Some(format!("node {}, interface {}", root.hop.node, root.hop.egress))
        }
        Some(Root::Beside(root)) => Some(format!("another interface of node {}", root.hop.node)),
        Some(Root::Beyond(last)) => Some(format!("beyond node {}", last.hop.node)),
        _ => None,
    };
    if let Some(root) = root {
        let plural = if victims.len() > 1 { "s" } else { "" };
        writeln!(f, "Backpressure from {root} holds up node{plural} {}.", victims.join(", "))?;
    }
    let Some((node, bytes)) = report.aggregate().least_headroom else { return Ok(()) };
    let until =
        report.hops.iter().find(|hop| hop.hop.node == node).and_then(|hop| hop.until_throttling);
    let trend = until.filter(|_| bytes > 0).map(|until| format!(", enough for {}", Span(until)));
    writeln!(
        f,
        "The least headroom is {} at {}{}.",
        Size(bytes.into()),
        name(report, node),
        trend.unwrap_or_default()
    )
}

fn name(report: &PathReport, node: NodeId) -> String {
    if report.is_anonymous { "one of the nodes".to_owned() } else { format!("node {node}") }
}

pub(super) fn duplicate_warning(id: NodeId) -> String {
    format!("duplicate node id {id} on this path; give each router its own --id")
}

fn amount(reading: &Reading, delay: Option<Duration>) -> String {
    delay.map_or_else(
        || cell(reading.depth.map(|bytes| Size(bytes.into()))),
        |delay| Span(delay).to_string(),
    )
}
