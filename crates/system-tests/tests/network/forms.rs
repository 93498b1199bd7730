//! Long paths and aggregates, through the kernel's data plane.

use falcon_testkit::require_root;
use serde_json::json;

use crate::net::{Net, column, number};
use crate::on_the_wire::decode_with;

/// A line of FALCON routers. The links after the `slow` ones have a class in which a burst stands.
fn line(routers: usize, slow: &[usize]) -> Net {
    let names: Vec<_> = ["s".to_owned()]
        .into_iter()
        .chain((1..=routers).map(|n| format!("r{n}")))
        .chain(["d".to_owned()])
        .collect();
    let nodes: Vec<_> = names
        .iter()
        .map(|name| format!("{name}:{}", if name.len() == 1 { "host" } else { "falcon" }))
        .collect();
    let links: Vec<_> = (names.windows(2).enumerate())
        .map(|(index, ends)| {
            format!("{} {}{}", ends[0], ends[1], if slow.contains(&index) { STANDING } else { "" })
        })
        .collect();
    Net::up(&nodes.join(" "), &links.iter().map(String::as_str).collect::<Vec<_>>())
}

const STANDING: &str =
    "; rate = '10Mbit', buffer = '1MB', classes = [{ dscp = 10, ceiling = '64kbit' }]";

#[test]
fn thirty_routers_are_read_in_udp_with_valid_checksums_and_more_are_cut() {
    require_root!();
    let net = line(32, &[17]);
    net.sender("s", "d", 10).burst(700);
    let cut = net.answer("--dscp 10");
    assert_eq!((&cut["cut"], &cut["unobserved_hops"]), (&json!(true), &json!(2)));
    assert_eq!(column(&cut, "node"), json!((1..=30).collect::<Vec<_>>()));
    assert!(
        cut["hops"].as_array().unwrap().iter().all(|hop| hop["queue_delay_us"].is_u64()),
        "{cut}"
    );
    assert_eq!(cut["bottleneck"], 17);

    let trace = |flags| net.falcon("s", &format!("trace {} -c 1 {flags}", net.address("d")));
    let table = falcon_testkit::output_of(&mut trace("--dscp 12 --timeout 60s"));
    assert!(table.contains("too long") && !table.contains("No queue at any"), "{table}");

    for node in ["r9", "s"] {
        let [_, answer] = decode_with(
            "",
            &net,
            node,
            "eth0",
            &["ipv6.routing.srh.flags", "ipv6.opt.ioam.trace.ns"],
        );
        assert_eq!(answer, "0x20;", "the readings are not in the Hop-by-Hop header");
    }

    net.sh("r31", "ip -6 route del 5f00:0:1e::/48");
    assert_eq!(column(&net.answer(""), "node"), json!((1..=30).collect::<Vec<_>>()));
}

#[test]
fn an_aggregate_of_five_hops_fits_160_bytes_and_equals_the_hops() {
    require_root!();
    let net = line(5, &[2, 4]);
    net.sender("r1", "r3", 10).burst(300);
    net.sender("r3", "d", 10).burst(700);
    let [before, carried, after] =
        ["", "--aggregate", ""].map(|flag| net.answer(&format!("--dscp 10 {flag}")));
    assert_eq!(
        (&carried["aggregate"]["on_path"], &before["aggregate"]["on_path"]),
        (&json!(true), &json!(false))
    );
    assert_eq!(
        (&carried["hops"], &carried["bottleneck"], &carried["unobserved_hops"]),
        (&json!([]), &json!(4), &json!(0))
    );
    let depth = |line: &serde_json::Value| number(&line["aggregate"]["max_queue_bytes"]);
    assert_eq!(depth(&before), number(&before["hops"][3]["queue_bytes"]));
    // Each trace adds a packet or two of its own.
    assert!(
        (depth(&after) - 1200..=depth(&before) + 1200).contains(&depth(&carried)),
        "{before} {carried} {after}"
    );
    assert!(
        number(&carried["path_queue_delay_us"]) > number(&carried["aggregate"]["max_delay_us"]),
        "{carried}"
    );
    assert_eq!(
        (&carried["aggregate"]["congested"], &carried["aggregate"]["min_headroom_node"]),
        (&json!(true), &json!(null))
    );

    let [_, answer] = decode_with("--aggregate", &net, "s", "eth0", &["ipv6.plen"]);
    assert_eq!(answer, (156 - 40).to_string());
    let table = falcon_testkit::output_of(
        &mut net
            .falcon("s", &format!("trace {} --dscp 10 --aggregate --count 5", net.address("d"))),
    );
    assert!(
        table.contains(" path ") && table.contains("of queuing at node 4, class AF11."),
        "{table}"
    );
}
