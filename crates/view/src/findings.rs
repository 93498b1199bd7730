//! What there is to say of a path, in sentences.

mod check;

pub(crate) use self::check::{between, doubt};
use crate::sample::{Hop, Label, Local, Queue, Reply, Root};
use crate::words::{cell, class_name, label, size, span};
use crate::{Path, Trace};

/// Where backpressure starts and whom it holds up, in words.
#[derive(Debug, Clone)]
pub(crate) struct Backpressure {
    pub(crate) root: String,
    pub(crate) victims: String,
}

/// What to say of two routers with one id.
pub fn duplicate_warning(id: u16) -> String {
    format!("duplicate node id {id} on this path; give each router its own --id")
}

/// At least one sentence on the latest reply. The first says what is most wrong.
pub(crate) fn of(trace: &Trace, path: &Path) -> Vec<String> {
    let reply = &path.latest;
    let class = in_class(reply);
    let mut sentences = Vec::new();
    sentences.extend(match trace.lost_in_a_row {
        0 => None,
        1 => Some("The last probe was lost; these readings are old.".to_owned()),
        lost => Some(format!("The last {lost} probes were lost; these readings are old.")),
    });
    if let Some(Backpressure { root, victims }) = backpressure(reply) {
        let comma = if class.is_empty() { "" } else { "," };
        sentences.push(format!("Backpressure from {root}{class}{comma} holds up {victims}."));
    }
    sentences.extend(faults(reply));
    if trace.lost_in_a_row == 0 && longest_queue(reply).is_none() {
        sentences.extend(verdict_without_delay(reply).map(str::to_owned));
    }
    sentences.extend(shared_link(reply));
    sentences.extend(headroom(reply));
    sentences.extend(caveats(reply));
    sentences
}

/// What there is to say of a target's probes, whichever path they took.
pub(crate) fn of_probes(trace: &Trace) -> Vec<String> {
    let Trace { path_changes, refused, forgotten_paths, .. } = *trace;
    let mut sentences = Vec::new();
    if path_changes > 0 {
        sentences.push(format!("Path changes: {path_changes}. Each path has figures of its own."));
    }
    if forgotten_paths > 0 {
        sentences.push(format!("Paths that were forgotten for lack of room: {forgotten_paths}."));
    }
    if refused > 0 || trace.is_limited {
        sentences
            .push(format!("The responder is at its limit, and has refused {refused} more probes."));
    }
    sentences
}

/// What the readings leave out, or may have wrong.
pub(crate) fn caveats(reply: &Reply) -> Vec<String> {
    let Reply { unobserved, routers, .. } = *reply;
    let mut sentences = Vec::new();
    let is_measured = reply.check.as_ref().is_some_and(|check| check.unexplained_ns.is_some());
    if reply.aggregate.is_some() && unobserved > 0 {
        let start = if is_measured { "Only check probes see" } else { "The figures leave out" };
        sentences.push(format!("{start} the unobserved routers: {unobserved} of {routers}."));
    }
    if reply.partial {
        let last = if reply.reverse { reply.hops.first() } else { reply.hops.last() };
        let last = last.map_or("a node".to_owned(), |hop| node(&hop.node));
        sentences.push(match reply.reverse {
            true => format!("The path is read from {last} on, which stands in for the peer."),
            false => {
                format!("The path is read as far as {last}, which answers for the destination.")
            }
        });
    }
    if reply.restricted {
        sentences
            .push("The routers allow this host or its destination aggregates only.".to_owned());
    }
    if let Some(first) = reply.hops.iter().find(|hop| hop.unverified) {
        let node = node(&first.node);
        sentences.push(format!("From {node} on, the match with the flow is unverified."));
    } else if reply.aggregate.is_some() && reply.unverified {
        sentences.push("The match with the flow is unverified.".to_owned());
    }
    if reply.cut {
        sentences
            .push("The path is too long for one packet, so some readings are missing.".to_owned());
    }
    let mut ids: Vec<_> = reply.hops.iter().filter_map(|hop| hop.node.id).collect();
    ids.sort_unstable();
    let duplicates = ids.chunk_by(u16::eq).filter(|same| same.len() > 1);
    sentences.extend(duplicates.map(|same| format!("Warning: {}.", duplicate_warning(same[0]))));
    sentences
}

/// What to say of routers whose queues are empty. Nothing, where that would be a false all-clear.
pub(crate) fn verdict_without_delay(reply: &Reply) -> Option<&'static str> {
    let is_congested = reply.hops.iter().any(|hop| hop.queue.congested)
        || reply.aggregate.as_ref().is_some_and(|whole| whole.queue.congested);
    let is_explained = reply.check.as_ref().is_some_and(|check| check.explained == Some(true));
    Some(match reply.aggregate {
        None if reply.restricted => {
            "No readings: past a router without FALCON, an aggregate might be of other links."
        }
        None if reply.hops.is_empty() => {
            "No router reports; a FALCON node must serve both of the path's interfaces."
        }
        _ if reply.unexplained().is_some() || doubt(reply).is_some() => return None,
        _ if queues(reply).any(|(queue, _)| queue.is_dropping()) => return None,
        _ if is_congested => "A node is congested, though its queue is empty at this instant.",
        _ if reply.queuing_ns.is_none() => "Some queues cannot be read; the others are empty.",
        _ if reply.cut || reply.partial => {
            "No queue at the nodes that were read; the others may have one."
        }
        _ if reply.unobserved > 0 && is_explained => {
            "No queue at any FALCON node, and check probes meet none elsewhere."
        }
        _ if reply.unobserved > 0 => "No queue at any FALCON node; the other routers may have one.",
        _ => "No queue at any FALCON node.",
    })
}

/// Queues, drops and doubts, the worst first.
fn faults(reply: &Reply) -> Vec<String> {
    let class = in_class(reply);
    let local = reply.local.iter().filter(|it| it.queue.congested && it.queue.bytes != Some(0));
    let queued = (local.map(|local| (local.queue.clone(), uplink_location(local))))
        .chain(longest_queue(reply))
        .map(|(queue, location)| {
            let amount =
                queue.delay_ns.map_or(cell(queue.bytes.map(size)), |ns| span(ns).to_string());
            (queue.delay_ns.unwrap_or(0), format!("{amount} of queuing at {location}{class}."))
        });
    let dropping =
        queues(reply).filter(|(queue, _)| queue.is_dropping()).map(|(queue, location)| {
            let rate = cell(queue.drops_per_second);
            (SHORT_QUEUE_NS, format!("Drops: {rate} a second at {location}{class}."))
        });
    let doubt = doubt(reply).map(|sentence| (SHORT_QUEUE_NS, sentence));
    let mut faults: Vec<_> =
        check::unexplained(reply).into_iter().chain(queued).chain(dropping).chain(doubt).collect();
    faults.sort_by_key(|&(weight, _)| std::cmp::Reverse(weight));
    faults.into_iter().map(|(_, sentence)| sentence).collect()
}

/// For text that has no column for the letters that mark rows.
pub(crate) fn marks(reply: &Reply) -> Vec<String> {
    let class = in_class(reply);
    let marking = queues(reply).filter(|(queue, _)| queue.marks_per_second > Some(0));
    let sentence = |(queue, location): (&Queue, String)| {
        format!("ECN marks: {} a second at {location}{class}.", cell(queue.marks_per_second))
    };
    marking.map(sentence).collect()
}

/// The link that holds most for other classes and flows.
fn shared_link(reply: &Reply) -> Option<String> {
    let shared =
        queues(reply).filter_map(|(queue, location)| Some((queue.shared_link_bytes()?, location)));
    let (bytes, location) = shared.max_by_key(|&(bytes, _)| bytes)?;
    Some(format!("All classes and flows together have {} queued at {location}.", size(bytes)))
}

/// The uplink's queue and the routers', each with its location.
fn queues(reply: &Reply) -> impl Iterator<Item = (&Queue, String)> {
    let local = reply.local.iter().map(|local| (&local.queue, uplink_location(local)));
    local.chain(reply.hops.iter().map(|hop| (&hop.queue, location(hop))))
}

/// Where the longest queue is, read or not.
pub(crate) fn bottleneck(reply: &Reply) -> Option<String> {
    match reply.unexplained().filter(|_| is_mostly_unread(reply)) {
        Some((_, stretch)) => Some(between(reply, stretch)),
        None => longest_queue(reply).map(|(_, location)| location),
    }
}

/// Whether more is unexplained than the longest queue that was read holds.
pub(crate) fn is_mostly_unread(reply: &Reply) -> bool {
    let longest = longest_queue(reply).and_then(|(queue, _)| queue.delay_ns);
    reply.unexplained().is_some_and(|(delay_ns, _)| Some(delay_ns) > longest)
}

/// The routers' longest queue and its location, unless all are empty.
fn longest_queue(reply: &Reply) -> Option<(Queue, String)> {
    if let Some(whole) = &reply.aggregate {
        let queue = Queue { delay_ns: whole.longest_ns, ..whole.queue.clone() };
        return Some((queue, node(whole.bottleneck.as_ref()?)));
    }
    reply.hops.iter().find(|hop| hop.bottleneck).map(|hop| (hop.queue.clone(), location(hop)))
}

pub(crate) fn backpressure(reply: &Reply) -> Option<Backpressure> {
    let victims: Vec<_> = reply.hops.iter().filter(|hop| hop.victim).map(|hop| &hop.node).collect();
    let victims = match victims[..] {
        [] => return None,
        [_, _, ..] if victims.iter().all(|victim| victim.name.is_none()) => {
            format!("nodes {}", victims.into_iter().map(label).collect::<Vec<_>>().join(", "))
        }
        _ => victims.into_iter().map(node).collect::<Vec<_>>().join(", "),
    };
    let root = reply.hops.iter().find_map(|hop| match hop.root? {
        Root::Queue => Some(location(hop)),
        Root::Beside => Some(format!("another interface of {}", node(&hop.node))),
        Root::Beyond => Some(format!("beyond {}", node(&hop.node))),
    })?;
    Some(Backpressure { root, victims })
}

/// The default class is not named.
pub(crate) fn in_class(reply: &Reply) -> String {
    if reply.dscp == 0 { String::new() } else { format!(", class {}", class_name(reply.dscp)) }
}

/// Such as `edge1 eth2`, or `node 1, interface 3`.
pub(crate) fn location(hop: &Hop) -> String {
    match &hop.egress.name {
        Some(interface) => format!("{} {interface}", node(&hop.node)),
        None => format!("{}, interface {}", node(&hop.node), cell(hop.egress.id)),
    }
}

fn uplink_location(local: &Local) -> String {
    format!("this host's own {}", local.interface)
}

fn node(node: &Label) -> String {
    match (&node.name, node.id) {
        (Some(name), _) => name.to_string(),
        (None, Some(id)) => format!("node {id}"),
        (None, None) => "one of the nodes".to_owned(),
    }
}

fn headroom(reply: &Reply) -> Option<String> {
    let of_hops = (reply.hops.iter())
        .filter_map(|hop| Some((hop.queue.headroom_bytes?, &hop.node, hop.until_throttling_ns)));
    let carried = (reply.aggregate.iter())
        .filter_map(|whole| Some((whole.queue.headroom_bytes?, &whole.tightest, None)));
    let (bytes, at, until) = of_hops.chain(carried).min_by_key(|(bytes, ..)| *bytes)?;
    let trend = until.filter(|_| bytes > 0).map(|until| format!(", enough for {}", span(until)));
    let trend = trend.unwrap_or_default();
    Some(format!("The least headroom is {} at {}{trend}.", size(bytes), node(at)))
}

/// Drops and doubts rank above a queue that is shorter than this.
const SHORT_QUEUE_NS: u64 = 1_000_000;
