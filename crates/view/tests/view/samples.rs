//! Probes to show.

use falcon_view::sample::{
    Check, Hop, Label, Local, Queue, Reply, Root, Run, Sample, Stretch, Target,
};
use falcon_view::{Keep, Session};

pub(crate) const MS: u64 = 1_000_000;

pub(crate) fn run(targets: &[(&str, u8)]) -> Run {
    let target = |&(name, dscp): &(&str, u8)| Target {
        reverse: false,
        name: Some(name.into()),
        address: format!("2001:db8::{}", name.len()).parse().unwrap(),
        dscp: Some(dscp),
    };
    Run {
        asks_for_talkers: false,
        timeout_ns: 2_000_000_000,
        utc_offset_s: 0,
        started_unix_ms: 1_800_000_000_000,
        interval_ns: 10 * MS,
        all_paths: false,
        synchronized_clocks: false,
        targets: targets.iter().map(target).collect(),
    }
}

/// On a link of 50 Mb/s.
fn queue(delay_ns: u64) -> Queue {
    Queue {
        bytes: Some((delay_ns / 160) as u32),
        delay_ns: Some(delay_ns),
        congested: delay_ns > MS,
        utilization: Some(if delay_ns > 0 { 1.0 } else { 0.25 }),
        capacity_bps: Some(50_000_000),
        ..Queue::default()
    }
}

/// Each router's name and delay. One without a name is unobserved.
pub(crate) fn reply(routers: &[(&str, u64)]) -> Reply {
    let label = |id: u16, name: &str| Label { id: Some(id), name: Some(name.into()) };
    let worst = routers.iter().map(|router| router.1).max().filter(|&delay| delay > 0);
    let hop = |(&(name, delay), distance): (&(&str, u64), u8)| Hop {
        distance,
        node: label(distance.into(), name),
        ingress: label(2, "eth0"),
        egress: label(4, "eth2"),
        queue: queue(delay),
        bottleneck: Some(delay) == worst,
        root: (Some(delay) == worst && delay > MS).then_some(Root::Queue),
        ..Hop::default()
    };
    let hops: Vec<_> =
        routers.iter().zip(1..).filter(|(router, _)| !router.0.is_empty()).map(hop).collect();
    Reply {
        dscp: 10,
        rtt_ns: 60_700_000,
        baseline_ns: 60_300_000,
        queuing_ns: Some(routers.iter().map(|router| router.1).sum()),
        routers: routers.len() as u8,
        unobserved: (routers.len() - hops.len()) as u8,
        local: Some(Local { interface: "eth0".into(), queue: queue(0) }),
        hops,
        ..Reply::default()
    }
}

/// Idle for 4 s, then a sawtooth at `edge1` that is at 8 ms in tick 1499.
pub(crate) fn congested(tick: u64) -> Reply {
    let delay = if tick < 400 { 0 } else { (tick % 300 + 1) * 8 * MS / 300 };
    reply(&[("edge1", delay), ("", 0), ("", 0), ("core", tick % 7 * 2000), ("far", 0)])
}

pub(crate) fn backpressure() -> Reply {
    let mut reply = reply(&[("leaf1", 30 * MS), ("spine", 42 * MS), ("leaf2", 12 * MS)]);
    for (hop, headroom) in reply.hops.iter_mut().zip([48_000, 1500, 0]) {
        hop.victim = hop.distance < 3;
        hop.root = (hop.distance == 3).then_some(Root::Queue);
        hop.queue.headroom_bytes = Some(headroom);
    }
    reply
}

/// A probe of each target in each tick of 10 ms.
pub(crate) fn samples(
    run: &Run,
    ticks: u64,
    outcome: impl Fn(usize, u64) -> Option<Reply>,
) -> Vec<Sample> {
    let probes = (0..ticks).flat_map(|tick| (0..run.targets.len()).map(move |at| (at, tick)));
    let sample = |(target, tick): (usize, u64)| Sample {
        routers: None,
        time_ns: tick * 10 * MS,
        target,
        seq: tick as u32 + 1,
        limited: false,
        reply: outcome(target, tick)
            .map(|reply| Reply { dscp: run.targets[target].dscp.unwrap(), ..reply }),
    };
    probes.map(sample).collect()
}

pub(crate) fn session(
    run: Run,
    ticks: u64,
    outcome: impl Fn(usize, u64) -> Option<Reply>,
) -> Session {
    let mut session = Session::new(run.clone(), Keep::Recent);
    samples(&run, ticks, outcome).into_iter().for_each(|sample| session.add(sample));
    session
}

/// The only target is `receiver`, in class AF11.
pub(crate) fn single(ticks: u64, outcome: impl Fn(u64) -> Reply) -> Session {
    session(run(&[("receiver", 10)]), ticks, |_, tick| Some(outcome(tick)))
}

/// Two classes to three destinations: one congested in AF11, one that has fallen silent, and one
/// that never answered.
pub(crate) fn several() -> Session {
    let targets = ["receiver", "backup", "dark"].map(|name| [(name, 10), (name, 46)]);
    session(run(targets.as_flattened()), 1500, |target, tick| match target {
        0 => Some(congested(tick)),
        1 => Some(congested(0)),
        2 | 3 => (tick < 1200).then(|| reply(&[("edge1", tick % 200 * 1000), ("west", 0)])),
        _ => None,
    })
}

/// Both nodes are empty, and the plain router between them holds 110 ms from tick 400 on.
pub(crate) fn unexplained(tick: u64) -> Reply {
    let delay_ns = if tick < 400 { 0 } else { 110 * MS };
    let check = Check {
        total_ns: Some(delay_ns),
        explained: Some(delay_ns == 0),
        unexplained_ns: Some(delay_ns),
        stretch: (delay_ns > 0).then_some(Stretch { from: Some(1), to: Some(3) }),
        ..Check::default()
    };
    Reply { check: Some(check), ..reply(&[("edge1", 0), ("", 0), ("core", 0)]) }
}

/// `edge1` drops though it is empty, and `core` marks on a link that others fill.
pub(crate) fn dropping() -> Reply {
    let mut reply = reply(&[("edge1", 0), ("core", 0)]);
    for (hop, [drops, marks, link]) in reply.hops.iter_mut().zip([[1650, 0, 0], [0, 37, 180_000]]) {
        hop.queue.congested = drops > 0;
        hop.queue.drops_per_second = Some(drops);
        hop.queue.marks_per_second = Some(marks);
        hop.queue.link_bytes = Some(link);
    }
    reply
}
