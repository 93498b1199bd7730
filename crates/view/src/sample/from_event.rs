//! Turns a path report into its recorded form.

use std::ptr;
use std::time::Duration;

use falcon_proto::trace::{self, Event, Route};
use falcon_proto::{Doubt, HopReport, PathReport, traceroute};
use falcon_wire::{InterfaceId, Reading, message};

use super::{
    Aggregate, Check, End, Hop, Label, Local, Queue, Reply, Root, Router, Sample, Stretch, Talker,
};

impl Sample {
    /// The sample of a probe that returned or timed out at `time` into the run.
    pub fn of(event: &Event, target: usize, time: Duration, with_ages: bool) -> Self {
        let (seq, limited, reply) = match event {
            Event::Reply(found) => {
                (found.report.sequence, found.report.is_limited, Some(reply(found, with_ages)))
            }
            Event::Timeout(probe) => (probe.sequence, probe.is_limited, None),
        };
        Self { time_ns: nanoseconds(time), target, seq, limited, reply, routers: None }
    }
}

impl Root {
    /// The hop from which a path's congestion starts, and how.
    pub(crate) fn of(report: &PathReport) -> Option<(&HopReport, Self)> {
        match report.root()? {
            falcon_proto::Root::Queue(hop) => Some((hop, Self::Queue)),
            falcon_proto::Root::Beside(hop) => Some((hop, Self::Beside)),
            falcon_proto::Root::Beyond(hop) => Some((hop, Self::Beyond)),
            _ => None,
        }
    }
}

impl From<&traceroute::Router> for Router {
    fn from(router: &traceroute::Router) -> Self {
        Self {
            distance: router.distance,
            address: router.address.map(|address| address.to_canonical()),
            answered: router.answered,
            lost: router.lost,
            silent: router.is_silent,
            rtt_ns: router.rtt.map(nanoseconds),
            mean_rtt_ns: router.mean_rtt().map(nanoseconds),
            worst_rtt_ns: router.worst_rtt.map(nanoseconds),
            end: router.end.map(|end| match end {
                traceroute::End::Destination => End::Destination,
                traceroute::End::Unreachable => End::Unreachable,
                traceroute::End::Prohibited => End::Prohibited,
            }),
        }
    }
}

impl From<&message::Talker> for Talker {
    fn from(talker: &message::Talker) -> Self {
        let [source, destination] = talker.addresses.map(|address| address.to_canonical());
        let [source_port, destination_port] =
            talker.ports.map(|port| (talker.ports != [0; 2]).then_some(port));
        Self {
            protocol: talker.protocol,
            source,
            source_port,
            destination,
            destination_port,
            permille: talker.permille,
        }
    }
}

/// A span as recordings have it.
pub fn nanoseconds(span: Duration) -> u64 {
    span.as_nanos().try_into().unwrap_or(u64::MAX)
}

fn reply(reply: &trace::Reply, with_ages: bool) -> Reply {
    let report = &reply.report;
    let follows = matches!(reply.route, Route::Follow(..));
    let root = Root::of(report);
    let bottleneck = report.bottleneck();
    let known = |id: InterfaceId| (id != InterfaceId::UNKNOWN).then_some(id.0);
    let named = |hop: &HopReport, index: usize, id: Option<u16>| {
        let name = reply.node(hop).map(|node| &node.names[index]).filter(|name| !name.is_empty());
        // Routers that have kept their default host name must still be told apart.
        let is_shared = |name: &String| {
            index == 0
                && reply.nodes.iter().any(|it| it.hop.node != hop.hop.node && it.names[0] == *name)
        };
        let unique = |name: &String| {
            if is_shared(name) { format!("{name}#{}", hop.hop.node) } else { name.clone() }
        };
        Label { id, name: name.map(unique).map(Into::into) }
    };
    let hop = |hop: &HopReport| Hop {
        distance: hop.hop.distance,
        node: named(hop, 0, Some(hop.hop.node.0)),
        ingress: named(hop, 1, known(hop.hop.ingress)),
        egress: named(hop, 2, known(hop.hop.egress)),
        address: reply.node(hop).and_then(|node| node.address),
        talkers: reply
            .node(hop)
            .iter()
            .flat_map(|node| &node.talkers)
            .flatten()
            .map(Talker::from)
            .collect(),
        talkers_withheld: reply.node(hop).is_some_and(|node| node.withholds_talkers)
            && hop.reading.congested == Some(true),
        queue: queue(&hop.reading, hop.queue_delay),
        bottleneck: bottleneck.is_some_and(|worst| ptr::eq(worst, hop)),
        victim: report.victims().any(|victim| ptr::eq(victim, hop)),
        root: root.filter(|&(root, _)| ptr::eq(root, hop)).map(|(_, kind)| kind),
        until_throttling_ns: hop.until_throttling.map(nanoseconds),
        age_ns: reply.age(hop).filter(|_| with_ages).map(nanoseconds),
        unverified: follows && !reply.is_on_flows_path(hop),
    };
    Reply {
        reverse: false,
        dscp: report.monitored.value(),
        rtt_ns: nanoseconds(report.rtt),
        baseline_ns: nanoseconds(report.baseline_rtt),
        queuing_ns: report.queue_delay().map(nanoseconds),
        routers: report.hops.iter().map(|hop| hop.hop.distance).fold(report.routers, u8::max),
        unobserved: report.unobserved_hops,
        local: reply.local.as_ref().map(|local| Local {
            interface: local.interface.as_str().into(),
            queue: queue(&local.reading, local.reading.delay),
        }),
        hops: report.hops.iter().map(hop).collect(),
        aggregate: aggregate(report),
        cut: report.cut,
        path_changed: reply.is_path_change(),
        outdated: reply.is_outdated(),
        restricted: report.is_restricted,
        unverified: follows && !reply.is_all_on_flows_path(),
        partial: report.is_partial,
        check: (reply.route != Route::All).then(|| check(report)),
    }
}

fn check(report: &PathReport) -> Check {
    let found = &report.check;
    let stretch = |stretch: falcon_proto::Stretch| Stretch {
        from: stretch.from.map(|hop| hop.distance),
        to: stretch.to.map(|hop| hop.distance),
    };
    let mut check = Check {
        total_ns: report.total_queue_delay().map(nanoseconds),
        explained: found.explains_path,
        unexplained_ns: found.unexplained_delay.map(nanoseconds),
        stretch: found.stretch.map(stretch),
        estimate: found.is_estimate,
        ..Check::default()
    };
    match found.doubt {
        None => {}
        Some(Doubt::StandingQueue { stretch: within, at_most }) => {
            check.standing = Some(stretch(within));
            check.at_most_ns = Some(nanoseconds(at_most));
        }
        Some(Doubt::Loss { lost, of }) => check.lost = Some([lost, of]),
        Some(Doubt::OtherPath) => check.other_path = true,
        Some(_) => check.pending = true,
    }
    check
}

fn aggregate(report: &PathReport) -> Option<Aggregate> {
    let whole = report.carried_aggregate?;
    let node = |node| label(report.node_id(node));
    Some(Aggregate {
        queue: Queue {
            bytes: whole.deepest.map(|(_, bytes)| bytes).or(whole.delay.map(|_| 0)),
            congested: whole.is_congested,
            headroom_bytes: whole.least_headroom.map(|(_, bytes)| bytes),
            ..Queue::default()
        },
        bottleneck: whole.bottleneck().map(node),
        longest_ns: whole.delay.and(whole.longest).map(|(_, delay)| nanoseconds(delay)),
        tightest: whole.least_headroom.map(|(id, _)| node(id)).unwrap_or_default(),
    })
}

fn queue(reading: &Reading, delay: Option<Duration>) -> Queue {
    Queue {
        bytes: reading.depth,
        delay_ns: delay.map(nanoseconds),
        congested: reading.congested == Some(true) || reading.drops_per_second > Some(0),
        utilization: reading.utilization.map(|share| share.fraction() as f32),
        capacity_bps: reading.capacity_kbps.map(|kbps| u64::from(kbps) * 1000),
        headroom_bytes: reading.headroom,
        drops_per_second: reading.drops_per_second,
        marks_per_second: reading.marks_per_second,
        link_bytes: reading.link_depth,
    }
}

fn label(id: Option<u16>) -> Label {
    Label { id, name: None }
}
