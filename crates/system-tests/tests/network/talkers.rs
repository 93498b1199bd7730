//! `trace --talkers`

use std::time::Duration;

use falcon_lab::topology::Family;
use falcon_testkit::{eventually, holds, output_of, require_root};

use crate::net::{FAMILIES, Net};
use crate::site;

const LIMIT: Duration = Duration::from_secs(300);

#[test]
fn three_flows_are_named_in_order_with_their_shares_and_another_class_is_not() {
    require_root!();
    for family in FAMILIES {
        let slow = "a d; rate = '20Mbit', classes = [{ dscp = 10 }]";
        let net = Net::over(
            family,
            "s:host a:falcon d:host x:host y:host z:host",
            &["s a", slow, "x a", "y a", "z a"],
        );
        let flows = [("y", 70), ("x", 20), ("z", 10)];
        let _loads = flows.map(|(from, percent)| {
            net.sender(from, "d", 0).start(300_000 * percent, LIMIT).unwrap()
        });
        let _other = net.sender("s", "d", 10).start(5_000_000, LIMIT).unwrap();
        eventually(|| {
            let line = net.trace("--talkers --interval 100ms --count 20").pop().unwrap();
            let talkers = line["hops"][0]["talkers"].as_array().cloned().unwrap_or_default();
            let is_right = |(talker, (from, percent)): (&serde_json::Value, (&str, u64))| {
                talker["source"] == net.address(from)
                    && (100.0 * talker["share"].as_f64().unwrap() - percent as f64).abs() < 10.0
            };
            holds(talkers.len() == 3 && talkers.iter().zip(flows).all(is_right), &line)
        });
    }
}

#[test]
fn only_the_sources_in_the_nodes_list_are_told() {
    require_root!();
    for family in FAMILIES {
        let net = Net::over(
            family,
            "s:host a:plain d:host x:host",
            &["s a", "a d; rate = '5Mbit'", "x a"],
        );
        let _node = net.daemon(
            "a",
            &format!("node --interface eth0,eth1,eth2 --talkers {}", net.address("x")),
        );
        let _load = net.sender("a", "d", 0).start(8_000_000, LIMIT).unwrap();
        let talker = format!("{}:", net.address("a"));
        let table = |from| {
            output_of(&mut net.falcon(
                from,
                &format!("trace {} --talkers --interval 100ms --count 12", net.address("d")),
            ))
            .replace(']', "")
        };
        eventually(|| {
            let told = table("x");
            holds(told.contains(&talker), told)
        });
        let untold = table("s");
        assert!(!untold.contains(&talker) && untold.contains("--talkers"), "{untold}");
    }
}

#[test]
fn probes_that_end_at_the_boundary_are_not_among_the_talkers() {
    require_root!();
    let nodes = "s:host a:plain d:host:responder=false";
    let net = Net::over(Family::Ipv4, nodes, &["s a", "a d; rate = '1Mbit'"]);
    let _node = net.daemon("a", &format!("{} --talkers {}", site::NODE, net.address("s")));
    let _load = net.sender("s", "d", 0).start(1_500_000, LIMIT).unwrap();
    let talkers = eventually(|| {
        let line = net.trace("--talkers --count 150").pop().unwrap();
        line["hops"][0]["talkers"].as_array().cloned().ok_or(line.to_string())
    });
    assert!(talkers[0]["share"].as_f64() > Some(0.9), "{talkers:?}");
}
