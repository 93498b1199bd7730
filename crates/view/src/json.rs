//! The lines of `falcon trace --json`. An unavailable value is `null`, never 0.

#![allow(non_camel_case_types, reason = "`object!` names each field's type after its key")]

use std::time::Duration;

use falcon_proto::trace::{Event, Reply};
use falcon_proto::traceroute::Router;
use falcon_proto::{HopReport, PathReport};
use falcon_wire::{InterfaceId, Reading, Utilization};
use serde::Serialize;

use crate::sample::{self, Root, Target};

/// Rises only if a field changes its meaning or goes; new ones may appear at any time.
const VERSION: u32 = 1;

/// Like `serde_json::json!`, but it keeps the keys in order and builds no tree.
macro_rules! object {
    ($($(#[$attribute:meta])* $key:ident: $value:expr,)*) => {{
        #[derive(Serialize)]
        struct Object<$($key),*> {
            $($(#[$attribute])* $key: $key,)*
        }
        Object { $($key: $value,)* }
    }};
}

/// One probe's line, with its newline. It names its target if that is one `among_several`.
pub fn line(
    event: &Event,
    routers: &[Router],
    with_ages: bool,
    among_several: Option<&Target>,
) -> serde_json::Result<Vec<u8>> {
    let (reply, seq, limited) = match event {
        Event::Reply(reply) => (Some(&**reply), reply.report.sequence, reply.report.is_limited),
        Event::Timeout(probe) => (None, probe.sequence, probe.is_limited),
    };
    let report = reply.map(|reply| &reply.report);
    let check = report.map(|report| report.check).unwrap_or_default();
    let hops = reply.iter().flat_map(|it| it.report.hops.iter().map(|of| hop(it, of, with_ages)));
    let victims = report.into_iter().flat_map(PathReport::victims);
    let duplicates = report.into_iter().flat_map(PathReport::duplicate_nodes);
    let mut bytes = serde_json::to_vec(&object! {
        version: VERSION,
        seq: seq,
        status: if reply.is_some() { "ok" } else { "timeout" },
        rtt_us: report.map(|it| micros(it.rtt)),
        baseline_rtt_us: report.map(|it| micros(it.baseline_rtt)),
        baseline_one_way_us: report.and_then(|it| it.baseline_one_way).map(micros),
        path_queue_delay_us: report.and_then(PathReport::total_queue_delay).map(micros),
        path_delay_us: reply.and_then(Reply::path_delay).map(micros),
        bottleneck: report.and_then(|it| it.node_id(it.aggregate().bottleneck()?)),
        root: report.and_then(Root::of).map(|(at, kind)| object! { node: at.hop.node.0, kind: kind, }),
        victims: Vec::from_iter(victims.map(|victim| victim.hop.node.0)),
        unobserved_hops: report.map(|it| it.unobserved_hops),
        cut: report.map(|it| it.cut),
        path_changed: reply.map(Reply::is_path_change),
        recorded: report.map(|it| !it.is_unrecorded),
        duplicate_nodes: Vec::from_iter(duplicates.map(|id| id.0)),
        local: reply.and_then(|it| it.local.as_ref()).map(|local| object! {
            interface: &local.interface,
            #[serde(flatten)]
            queue: queue(&local.reading, local.reading.delay),
        }),
        aggregate: report.map(aggregate),
        hops: Vec::from_iter(hops),
        dscp: report.map(|it| it.monitored.value()).or(among_several.and_then(|it| it.dscp)),
        outdated: reply.map(Reply::is_outdated),
        on_flows_path: reply.is_some_and(Reply::is_all_on_flows_path).then_some(true),
        limited: limited,
        restricted: report.map(|it| it.is_restricted),
        key: report.and_then(|it| it.sealed_with),
        explained: check.explains_path,
        unexplained_delay_us: check.unexplained_delay.map(micros),
        unexplained_stretch: report.zip(check.stretch).map(|(it, part)| stretch(it, part)),
        unexplained_is_estimate: check.unexplained_delay.map(|_| check.is_estimate),
        doubt: report.and_then(doubt),
        partial: report.map(|it| it.is_partial),
        translated: report.map(|it| it.is_translated),
        routers: Vec::from_iter(routers.iter().map(router)),
        #[serde(flatten)]
        target: among_several.map(|target| object! {
            destination: target.address,
            direction: target.direction(),
        }),
    })?;
    bytes.push(b'\n');
    Ok(bytes)
}

fn hop(reply: &Reply, report: &HopReport, with_ages: bool) -> impl Serialize {
    let HopReport { hop, reading, .. } = report;
    let node = reply.node(report);
    let name = |index: usize| node.map(|node| &node.names[index]).filter(|name| !name.is_empty());
    let talkers = node.and_then(|node| node.talkers.as_ref());
    object! {
        node: hop.node.0,
        distance: hop.distance,
        ingress: (hop.ingress != InterfaceId::UNKNOWN).then_some(hop.ingress.0),
        egress: hop.egress.0,
        on_flows_path: reply.is_on_flows_path(report).then_some(true),
        #[serde(flatten)]
        queue: queue(reading, report.queue_delay),
        age_us: reply.age(report).filter(|_| with_ages).map(micros),
        loop_us: report.feedback_delay.map(micros),
        buffered_bytes: reading.buffered,
        headroom_bytes: reading.headroom,
        until_throttling_us: report.until_throttling.map(micros),
        throttling: reading.throttling,
        throttled: reading.throttled,
        throttled_share: reading.throttled_permille.map(|share| f64::from(share) / 1000.0),
        name: name(0),
        address: node.and_then(|node| node.address),
        ingress_name: name(1),
        egress_name: name(2),
        talkers: talkers.map(|all| Vec::from_iter(all.iter().map(|it| talker(it.into())))),
    }
}

fn talker(talker: sample::Talker) -> impl Serialize {
    object! {
        protocol: talker.protocol,
        source: talker.source,
        source_port: talker.source_port,
        destination: talker.destination,
        destination_port: talker.destination_port,
        share: f64::from(talker.permille) / 1000.0,
    }
}

fn router(router: &Router) -> impl Serialize {
    let listed = sample::Router::from(router);
    object! {
        distance: listed.distance,
        address: listed.address,
        answered: listed.answered,
        lost: listed.lost,
        rtt_us: router.rtt.map(micros),
        mean_rtt_us: router.mean_rtt().map(micros),
        worst_rtt_us: router.worst_rtt.map(micros),
        end: listed.end,
    }
}

fn queue(reading: &Reading, delay: Option<Duration>) -> impl Serialize {
    object! {
        queue_bytes: reading.depth,
        queue_delay_us: delay.map(micros),
        congested: reading.congested,
        utilization: reading.utilization.map(Utilization::fraction),
        capacity_bps: reading.capacity_kbps.map(|kbps| u64::from(kbps) * 1000),
        drops_per_second: reading.drops_per_second,
        marks_per_second: reading.marks_per_second,
        link_queue_bytes: reading.link_depth,
    }
}

fn aggregate(report: &PathReport) -> impl Serialize {
    let whole = report.aggregate();
    object! {
        on_path: report.carried_aggregate.is_some(),
        max_delay_us: whole.longest.map(|(_, delay)| micros(delay)),
        max_delay_node: whole.longest.and_then(|(node, _)| report.node_id(node)),
        max_queue_bytes: whole.deepest.map(|(_, bytes)| bytes),
        max_queue_node: whole.deepest.and_then(|(node, _)| report.node_id(node)),
        min_headroom_bytes: whole.least_headroom.map(|(_, bytes)| bytes),
        min_headroom_node: whole.least_headroom.and_then(|(node, _)| report.node_id(node)),
        congested: whole.is_congested,
        throttled: whole.is_throttled,
    }
}

/// A host's node is `null`.
fn stretch(report: &PathReport, stretch: falcon_proto::Stretch) -> impl Serialize {
    object! {
        from_node: stretch.from.map(|hop| hop.node.0),
        from_distance: stretch.from.map_or(0, |hop| hop.distance),
        to_node: stretch.to.map(|hop| hop.node.0),
        to_distance: stretch.to.map_or(u16::from(report.routers) + 1, |hop| hop.distance.into()),
    }
}

fn doubt(report: &PathReport) -> Option<impl Serialize> {
    #[derive(Serialize)]
    #[serde(tag = "kind", rename_all = "snake_case")]
    enum Doubt<S> {
        Pending,
        StandingQueue { stretch: S, at_most_us: u64 },
        Loss { lost: u8, of: u8 },
        OtherPath,
    }
    Some(match report.check.doubt? {
        falcon_proto::Doubt::StandingQueue { stretch: within, at_most } => {
            Doubt::StandingQueue { stretch: stretch(report, within), at_most_us: micros(at_most) }
        }
        falcon_proto::Doubt::Loss { lost, of } => Doubt::Loss { lost, of },
        falcon_proto::Doubt::OtherPath => Doubt::OtherPath,
        _ => Doubt::Pending,
    })
}

fn micros(span: Duration) -> u64 {
    (span.as_nanos().saturating_add(500) / 1000).try_into().unwrap_or(u64::MAX)
}
