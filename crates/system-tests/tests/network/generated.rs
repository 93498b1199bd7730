//! Seeded topologies with asymmetric routes, ECMP, parallel links, and routers without FALCON anywhere.

use std::collections::BTreeSet;

use falcon_lab::topology::Family;
use falcon_linux::netlink::{Link, Netlink};
use falcon_linux::socket::FrameSocket;
use falcon_testkit::{require_root, side_by_side};
use falcon_wire::ipv6;
use fastrand::Rng;
use serde_json::Value;

use crate::flows::{Flow, flow_of};
use crate::net::{FAMILIES, Net, number};

const ROUTERS: usize = 7;

/// A line of routers with short cuts and parallel links. On a third of them a burst in DSCP 10 stands.
/// With a hash `policy`, costs are so alike that many routes are equal.
fn generate(family: Family, random: &mut Rng, policy: Option<u64>) -> Net {
    let (hashing, costs) =
        policy.map_or((String::new(), 1..20), |policy| (format!(":hash_policy={policy}"), 1..3));
    let kinds = [
        "falcon",
        "falcon",
        "falcon",
        "falcon",
        "plain",
        if family == Family::Ipv4 { "plain" } else { "ioam" },
    ];
    let routers: String = (1..=ROUTERS)
        .map(|id| format!(" r{id}:{}:id={id}{hashing}", kinds[random.usize(..kinds.len())]))
        .collect();
    let mut pairs: Vec<_> = (1..ROUTERS).map(|id| (id, id + 1)).collect();
    pairs.extend(
        (0..6)
            .map(|_| random.usize(1..ROUTERS - 1))
            .collect::<Vec<_>>()
            .into_iter()
            .map(|id| (id, id + random.usize(1..=2))),
    );
    let mut links = vec!["s r1".to_owned(), format!("r{ROUTERS} d")];
    links.extend(pairs.into_iter().map(|(a, b)| {
        let slow =
            ", rate = '10Mbit', buffer = '1MB', classes = [{ dscp = 10, ceiling = '64kbit' }]";
        let [out, back] = [(); 2].map(|()| random.u8(costs.clone()));
        let costs = format!("cost_from = {{ r{a} = {out}, r{b} = {back} }}");
        format!("r{a} r{b}; {costs}{}", if random.u8(..3) == 0 { slow } else { "" })
    }));
    Net::over(
        family,
        &format!("s:host d:host{routers}"),
        &links.iter().map(String::as_str).collect::<Vec<_>>(),
    )
}

/// The router and ifindex at which the burst stands, if anywhere.
fn loaded_queue(net: &Net) -> Option<(u64, u64)> {
    (1..=ROUTERS).find_map(|id| {
        let node = format!("r{id}");
        let qdiscs: Vec<Value> =
            serde_json::from_str(&net.sh(&node, "tc -s -j qdisc show")).unwrap();
        let loaded = qdiscs.iter().find(|qdisc| number(&qdisc["backlog"]) > LOADED)?;
        Some((id as u64, net.ifindex(&node, loaded["dev"].as_str().unwrap()).into()))
    })
}

const LOADED: u64 = 100_000;

#[test]
fn a_loaded_queue_is_named_or_unobserved_and_never_another() {
    require_root!();
    assert_loaded_queues_are_named(Family::Ipv6);
}

#[test]
fn so_it_is_over_ipv4() {
    require_root!();
    assert_loaded_queues_are_named(Family::Ipv4);
}

fn assert_loaded_queues_are_named(family: Family) {
    let (mut named, mut unobserved, mut withheld) = (0, 0, 0);
    for seed in 0..24 {
        let net = generate(family, &mut Rng::with_seed(seed), None);
        net.sender("s", "d", 10).burst(700);
        let (line, loaded) = (net.answer("--dscp 10"), loaded_queue(&net));
        let hops = line["hops"].as_array().unwrap();
        let routers = hops.len() as u64 + number(&line["unobserved_hops"]);
        for (index, hop) in hops.iter().enumerate() {
            let next = hops.get(index + 1).map_or(routers + 1, |next| number(&next["distance"]));
            let is_loaded = loaded == Some((number(&hop["node"]), number(&hop["egress"])));
            match hop["queue_bytes"].as_u64() {
                Some(bytes) => assert_eq!(bytes > LOADED, is_loaded, "seed {seed}: {line}"),
                None => assert!(
                    next > number(&hop["distance"]) + 1,
                    "seed {seed}: the reply did not retrace the probe: {line}"
                ),
            }
            withheld += usize::from(hop["queue_bytes"].is_null());
        }
        let Some((router, _)) = loaded else { continue };
        match hops.iter().find(|hop| hop["node"] == router && !hop["queue_bytes"].is_null()) {
            Some(_) => {
                assert_eq!(line["bottleneck"], router, "seed {seed}: {line}");
                named += 1;
            }
            None => {
                assert!(routers > hops.len() as u64, "seed {seed}: {line}");
                unobserved += 1;
            }
        }
    }
    assert!(
        named >= 5 && unobserved >= 2 && (withheld >= 1 || family == Family::Ipv4),
        "{named}, {unobserved}, {withheld}"
    );
}

/// Each router's id, one of its ifindexes, and the source port of a UDP flow that has come by that.
type Arrivals = BTreeSet<(u64, u64, u16)>;

/// The answers that follow some flows, each with its flow's port, and where the flows themselves went.
fn follow_flows(net: &Net) -> (Vec<(u16, Value)>, Arrivals) {
    let tap = |id: usize| {
        let open = || {
            let links = Netlink::open().unwrap().links().unwrap().into_iter();
            let socket = |link: &Link| FrameSocket::open(&link.name, 1 << 20).unwrap();
            links.map(|link| (id as u64, link.index.into(), socket(&link))).collect::<Vec<_>>()
        };
        net.namespace(&format!("r{id}")).run(open).unwrap()
    };
    let (taps, flows) = (side_by_side(1..=ROUTERS, tap), [(); 12].map(|()| net.flow(0)));
    let flags = flows.iter().map(|flow| format!("--json --follow udp:{}:7000", flow.port()));
    let lines = net.traces_while("s", flags, || flows.iter().for_each(|flow| flow.send(b"x")));
    let mut arrivals = Arrivals::new();
    for (id, ifindex, socket) in taps.iter().flatten() {
        while let Some(frame) = socket.receive(&mut [0; 64]) {
            if let Some((ipv6::UDP, port)) = flow_of(frame) {
                arrivals.insert((*id, *ifindex, port));
            }
        }
    }
    // Closing a packet socket waits for the kernel.
    side_by_side(taps.into_iter().flatten(), drop);
    let lines = lines.iter().map(|line| serde_json::from_str(line).unwrap());
    (flows.iter().map(Flow::port).zip(lines).collect(), arrivals)
}

#[test]
fn under_ecmp_a_hop_that_is_said_to_be_the_flows_is() {
    require_root!();
    FAMILIES.into_iter().for_each(assert_vouched_hops_are_the_flows);
}

fn assert_vouched_hops_are_the_flows(family: Family) {
    let (mut forks, mut unverified) = (0, 0);
    // These seeds give equal routes before the first router without FALCON.
    for (seed, policy) in [(0, 0), (0, 1), (12, 2), (12, 3)] {
        let net = generate(family, &mut Rng::with_seed(seed), Some(policy));
        let (lines, arrivals) = follow_flows(&net);
        let mut links = BTreeSet::new();
        for (port, line) in lines {
            // A hop's word covers its egress, and so the link by which the next node is reached.
            for pair in line["hops"].as_array().unwrap().windows(2) {
                let (node, ingress) = (number(&pair[1]["node"]), number(&pair[1]["ingress"]));
                if pair[0]["on_flows_path"] != true {
                    unverified += 1;
                } else if number(&pair[1]["distance"]) == number(&pair[0]["distance"]) + 1 {
                    assert!(arrivals.contains(&(node, ingress, port)), "policy {policy}: {line}");
                    links.insert((number(&pair[0]["node"]), number(&pair[0]["egress"])));
                }
            }
        }
        forks += links.iter().zip(links.iter().skip(1)).filter(|(a, b)| a.0 == b.0).count();
    }
    assert!(forks >= 1 && unverified >= 1, "{forks}, {unverified}");
}
