//! `trace --reverse`

use falcon_lab::topology::Family;
use falcon_testkit::{eventually, holds, require_root};
use serde_json::{Value, json};

use crate::net::{FAMILIES, Net, column};
use crate::site;

const STANDING: &str =
    "rate = '10Mbit', buffer = '1MB', classes = [{ dscp = 10, ceiling = '64kbit' }]";

/// The latest answers of the forward and of the reverse direction, once the latter names `bottleneck`.
fn both_ways(net: &Net, bottleneck: u16) -> [Value; 2] {
    eventually(|| {
        let lines = net.trace("--reverse --count 5 --dscp 10");
        let latest = |direction| {
            lines.iter().rfind(|it| it["direction"] == direction && it["status"] == "ok").cloned()
        };
        let both = ["forward", "reverse"].map(|it| latest(it).unwrap_or_default());
        holds(both[0].is_object() && both[1]["bottleneck"] == bottleneck, &lines).map(|()| both)
    })
}

#[test]
fn each_direction_has_its_own_routers_and_queues() {
    require_root!();
    for family in FAMILIES {
        let links =
            ["s a", "a b; cost_from = { b = 9 }", "b d", "b c", &format!("c a; {STANDING}")];
        let net =
            Net::over(family, "s:host:responder=false a:falcon b:falcon c:falcon d:host", &links);
        net.sender("d", "s", 10).burst(700);
        let [forward, reverse] = both_ways(&net, 3);
        assert_eq!(
            (column(&forward, "node"), column(&forward, "queue_bytes")),
            (json!([1, 2]), json!([0, 0]))
        );
        assert_eq!(column(&reverse, "name"), json!(["b", "c", "a"]));
    }
}

#[test]
fn a_download_is_read_from_behind_nat() {
    require_root!();
    let links = ["s a", &format!("a b; {STANDING}"), "b d"];
    let net = Net::over(Family::Ipv4, "s:host a:falcon b:falcon d:host", &links);
    site::masquerade(&net);
    net.sender("d", "a", 10).burst(700);
    let [_, reverse] = both_ways(&net, 2);
    assert_eq!(column(&reverse, "node"), json!([2, 1]));
}

#[test]
fn an_answering_node_reads_the_way_in_from_its_boundary() {
    require_root!();
    for family in FAMILIES {
        let nodes = "s:host a:plain d:host:responder=false x:host";
        let net = Net::over(
            family,
            nodes,
            &[&format!("a s; shaped_from = ['a'], {STANDING}"), "a d", "x a"],
        );
        site::masquerade(&net);
        net.sh("a", "nft insert rule inet site through iifname eth2 accept");
        let _node = net.daemon("a", &format!("{} --id 1", site::NODE));
        let outside = site::Outside::watch(&net, "d");
        net.sender("x", "s", 10).burst(700);
        let [forward, reverse] = both_ways(&net, 1);
        assert_eq!([&forward["partial"], &reverse["partial"]], [true, true]);
        assert_eq!(outside.count()[0], 0);
    }
}
