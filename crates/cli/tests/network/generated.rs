//! Seeded topologies with asymmetric routes, parallel links, and routers without FALCON anywhere.

use falcon_testkit::require_root;
use fastrand::Rng;
use serde_json::Value;

use crate::net::{Net, number};

const ROUTERS: usize = 7;

/// A line of routers with short cuts and parallel links. On a third of them a burst in DSCP 10 stands.
fn generate(random: &mut Rng) -> Net {
    let kinds = ["falcon", "falcon", "falcon", "falcon", "plain", "ioam"];
    let routers: String = (1..=ROUTERS)
        .map(|id| format!(" r{id}:{}:id={id}", kinds[random.usize(..kinds.len())]))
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
        let costs =
            format!("cost_from = {{ r{a} = {}, r{b} = {} }}", random.u8(1..20), random.u8(1..20));
        format!("r{a} r{b}; {costs}{}", if random.u8(..3) == 0 { slow } else { "" })
    }));
    Net::up(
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
    let (mut named, mut unobserved, mut withheld) = (0, 0, 0);
    for seed in 0..24 {
        let net = generate(&mut Rng::with_seed(seed));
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
                    "seed {seed}: P' did not retrace P: {line}"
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
    assert!(named >= 5 && unobserved >= 2 && withheld >= 1, "{named}, {unobserved}, {withheld}");
}
