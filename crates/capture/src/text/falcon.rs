//! The lines of the FALCON option, of a reading and of the path record.

use falcon_wire::{Aggregate, Reading};

use super::format::{BitsPerSec, Digits, Nanos, Percent, put};
use super::{count, flag};
use crate::packet::falcon::{Falcon, Path, Seal};
use crate::packet::json::Json;
use crate::packet::{Kind, nanos};

pub(super) fn option(out: &mut Vec<u8>, option: &Falcon) {
    put!(out, "\n  FALCON: reads DSCP ", option.monitored_dscp, ", returns as DSCP ");
    put!(out, option.return_dscp, ", form ", option.form, ", waited ", Nanos(option.waited_ns));
    put!(out, ", nonce ", option.nonce);
    put!(out, "\n    fields:", option.fields, "\n    capabilities:", option.capabilities);
    if !option.notices.is_empty() {
        put!(out, "\n    notices:", option.notices);
    }
    flag(out, option.unrecorded, "\n    nodes are to record nothing");
    if let Some(ranging) = &option.ranging {
        put!(out, "\n    ranging: router ", ranging.router);
        match (ranging.timestamp_ns, option.kind) {
            (Some(clock), _) => put!(out, " saw P at clock ", clock),
            (None, Kind::Probe) => put!(out, " has not answered yet"),
            (None, _) => put!(out, " did not answer"),
        }
    }
    if let Some(routers) = option.vouched {
        put!(out, "\n    vouched for by ");
        count(out, routers.into(), " router");
    }
    if let Some(arrivals) = &option.arrivals {
        put!(out, "\n    arrival times for ");
        count(out, arrivals.routers_ns.len(), " router");
        for (clock, router) in arrivals.routers_ns.iter().zip(1u8..).filter(|it| it.0.is_some()) {
            put!(out, "\n      router ", router, " at clock ", *clock);
        }
        if let Some(clock) = arrivals.receiver_ns {
            put!(out, "\n      receiver at clock ", clock);
        }
    }
    if let Some(declared) = &option.declaration {
        put!(out, "\n    declares ", declared.sent_bytes, " B in ", Nanos(declared.interval_ns));
        put!(out, ", control delay ", Nanos(declared.control_delay_ns), ", limited at ");
        put!(out, Digits(declared.limited_at.into(), 4));
        flag(out, declared.joins, ", joins");
    }
    if !option.handling.is_empty() {
        put!(out, "\n    handling:", option.handling);
    }
    if let Some(relay) = &option.relay {
        put!(out, "\n    relayed at clock ", relay.sent_ns);
        if relay.node != 0 {
            put!(out, " by node ", relay.node);
        }
    }
    if let Some(query) = &option.query {
        put!(out, "\n    asks node ", query.node, " for its names");
        flag(out, query.talkers, " and talkers");
    }
    if let Some(segments) = &option.supplied_segments {
        put!(out, "\n    supplied reverse path:");
        segments.iter().for_each(|segment| put!(out, " ", *segment));
    }
    if let Some([source, responder]) = option.own_ports {
        put!(out, "\n    follows a flow; its own ports are ", source, " > ", responder);
    }
    option.aggregate.iter().for_each(|Json(sums)| aggregate(out, sums));
    option.seal.iter().for_each(|tags| seal(out, tags));
}

fn aggregate(out: &mut Vec<u8>, sums: &Aggregate) {
    put!(out, "\n  Aggregate: delay ", sums.delay.map(nanos).map(Nanos));
    flag(out, sums.is_congested, ", congested");
    flag(out, sums.is_throttled, ", throttled");
    if let Some((node, delay)) = sums.longest {
        put!(out, "\n    longest delay: ", Nanos(nanos(delay)), " at node ", node.0);
    }
    if let Some((node, bytes)) = sums.deepest {
        put!(out, "\n    deepest queue: ", bytes, " B at node ", node.0);
    }
    if let Some((node, bytes)) = sums.least_headroom {
        put!(out, "\n    least headroom: ", bytes, " B at node ", node.0);
    }
}

fn seal(out: &mut Vec<u8>, seal: &Seal) {
    let verdict = match seal.intact {
        Some(true) => ", intact",
        Some(false) => ", BROKEN",
        None => ", not verified",
    };
    put!(out, "\n  Seal: key ", seal.key, verdict, ", tags ", seal.receiver_tag, " ");
    put!(out, seal.nodes_tag, ", trail ", Digits(seal.trail, 8));
}

/// The queue is that of the interface by which the reply came. What a node has not given is left out.
pub(super) fn reading(out: &mut Vec<u8>, interface: Option<u16>, reading: &Reading) {
    put!(out, "\n      queue of interface ", interface, ": ", reading.depth, " B, delay ");
    put!(out, reading.delay.map(nanos).map(Nanos));
    reading.utilization.iter().for_each(|it| put!(out, ", ", Percent(it.fraction()), " busy"));
    let capacity = reading.capacity_kbps.map(|kbps| 1000 * u64::from(kbps));
    capacity.iter().for_each(|&bps| put!(out, ", capacity ", BitsPerSec(bps)));
    flag(out, reading.congested == Some(true), ", congested");
    flag(out, reading.throttled == Some(true), ", throttled");
    if let Some(permille @ 1..) = reading.throttled_permille {
        put!(out, ", lost ", Percent(f64::from(permille) / 1000.0), " of its time");
    }
    line_of(out, [("headroom ", reading.headroom, " B"), ("buffered ", reading.buffered, " B")]);
    flag(out, reading.throttling == Some(true), ", throttling upstream");
    let losses = [
        ("drops ", reading.drops_per_second, "/s"),
        ("marks ", reading.marks_per_second, "/s"),
        ("whole link holds ", reading.link_depth, " B"),
        ("queue id ", reading.queue_id, ""),
    ];
    line_of(out, losses);
    flag(out, reading.queues_by_flow == Some(true), ", queues by flow");
    let sharing = [
        ("senders ", reading.senders.map(u32::from), ""),
        ("undeclared ", reading.undeclared_permille.map(u32::from), "/1000"),
    ];
    line_of(out, sharing);
    reading.share_bps.iter().for_each(|&bps| put!(out, ", share ", BitsPerSec(bps)));
    let counters = [
        ("clock ", reading.timestamp_ns, ""),
        ("link has sent ", reading.link_sent, " B"),
        ("queue has sent ", reading.queue_sent, " B"),
    ];
    line_of(out, counters);
}

pub(super) fn path(out: &mut Vec<u8>, path: &Path) {
    put!(out, "\n  Path of P: ");
    count(out, path.routers.into(), " router");
    if path.unrecorded {
        put!(out, ", not recorded");
    } else {
        put!(out, ", ", path.nodes, " with FALCON");
    }
    flag(out, path.cut, ", cut");
    if path.vouched > 0 {
        put!(out, ", ", path.vouched, " vouched");
    }
    path.digest.iter().for_each(|&digest| put!(out, ", digest ", Digits(digest, 8)));
    path.timestamp_ns.iter().for_each(|&clock| put!(out, ", answered at clock ", clock));
    if let Some(bytes @ 1..) = path.data_bytes {
        put!(out, ", then ", bytes, " B of data");
    }
    for Json(hop) in &path.hops {
        put!(out, "\n    router ", hop.distance, ": node ", hop.node.0);
        put!(out, ", in ", hop.ingress.0, ", out ", hop.egress.0);
    }
}

/// A line of a reading's values, each with its name and unit, unless there is none.
fn line_of<const N: usize>(out: &mut Vec<u8>, values: [(&str, Option<u32>, &str); N]) {
    let given = values.into_iter().filter(|(_, value, _)| value.is_some());
    for (index, (name, value, unit)) in given.enumerate() {
        put!(out, if index == 0 { "\n      " } else { ", " }, name, value, unit);
    }
}
