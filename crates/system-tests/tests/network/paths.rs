//! Paths that are not a plain line of FALCON nodes.

use falcon_testkit::require_root;
use serde_json::json;

use crate::net::{FAMILIES, Net, column, number};

#[test]
fn the_answer_takes_the_parallel_link_that_the_probe_took() {
    require_root!();
    let slow = "a b; rate = '3Mbit', cost_from = { b = 9 }";
    for family in FAMILIES {
        let net = Net::over(
            family,
            "s:host a:falcon b:falcon d:host",
            &["s a", "a b; cost_from = { a = 9 }", slow, "b d"],
        );
        let line = net.answer("");
        let ends = [&line["hops"][0]["egress"], &line["hops"][1]["ingress"]];
        assert_eq!(ends, [net.ifindex("a", "eth2"), net.ifindex("b", "eth1")]);
        assert_eq!(line["hops"][0]["capacity_bps"], 3_000_000);
    }
}

#[test]
fn plain_and_stock_routers_are_unobserved_wherever_they_stand() {
    require_root!();
    let nodes = "s:host i:ioam a:falcon p:plain b:falcon:ioam_namespace=0x7A1C j:ioam d:host";
    let line = Net::up(nodes, &["s i", "i a", "a p", "p b", "b j", "j d"]).answer("");
    assert_eq!((column(&line, "node"), column(&line, "distance")), (json!([2, 4]), json!([2, 4])));
    assert_eq!(
        (column(&line, "queue_bytes"), &line["unobserved_hops"], &line["cut"]),
        (json!([0, 0]), &json!(3), &json!(false))
    );
}

#[test]
fn a_path_without_falcon_nodes_still_answers() {
    require_root!();
    let net = Net::up("s:host p:plain d:host", &["s p", "p d"]);
    let line = net.answer("");
    assert_eq!(
        (&line["hops"], &line["unobserved_hops"], &line["path_queue_delay_us"]),
        (&json!([]), &json!(1), &json!(null))
    );
    let own = falcon_testkit::output_of(
        &mut net.falcon("d", &format!("trace {} --count 1 --timeout 60s", net.address("d"))),
    );
    assert!(own.contains("1 answered") && own.contains("No router reports"), "{own}");
}

#[test]
fn routers_can_be_the_source_and_the_destination() {
    require_root!();
    let line = Net::up("s:falcon a:falcon d:falcon:responder=true", &["s a", "a d"]).answer("");
    assert_eq!((column(&line, "node"), &line["unobserved_hops"]), (json!([2]), &json!(0)));
}

#[test]
fn two_nodes_with_one_id_are_reported_and_not_merged() {
    require_root!();
    let slow =
        "b d; rate = '10Mbit', buffer = '1MB', classes = [{ dscp = 10, ceiling = '64kbit' }]";
    let net = Net::up("s:host a:falcon:id=5 b:falcon:id=5 d:host", &["s a", "a b", slow]);
    net.sender("s", "d", 10).burst(700);
    let line = net.answer("--dscp 10");
    assert_eq!((column(&line, "node"), &line["duplicate_nodes"]), (json!([5, 5]), &json!([5])));
    assert!(
        line["hops"][0]["queue_bytes"] == 0 && number(&line["hops"][1]["queue_bytes"]) > 0,
        "{line}"
    );

    let output = net
        .falcon("s", &format!("trace {} --count 2 --json --timeout 60s", net.address("d")))
        .output()
        .unwrap();
    let warning =
        "falcon: warning: duplicate node id 5 on this path; give each router its own --id\n";
    assert_eq!(String::from_utf8_lossy(&output.stderr), warning);
}

#[test]
fn twelve_hops_report_depth_and_delay() {
    require_root!();
    let names: Vec<_> = ["s".to_owned()]
        .into_iter()
        .chain((1..=12).map(|hop| format!("r{hop}")))
        .chain(["d".to_owned()])
        .collect();
    let nodes: Vec<_> = names
        .iter()
        .map(|name| format!("{name}:{}", if name.len() == 1 { "host" } else { "falcon" }))
        .collect();
    let links: Vec<_> = names.windows(2).map(|pair| pair.join(" ")).collect();
    let line =
        Net::up(&nodes.join(" "), &links.iter().map(String::as_str).collect::<Vec<_>>()).answer("");
    assert_eq!(column(&line, "node"), json!((1..=12).collect::<Vec<_>>()));
    assert_eq!(
        (column(&line, "queue_delay_us"), &line["cut"]),
        (json!(vec![0; 12]), &json!(false))
    );
}

#[test]
fn silence_through_segments_names_them() {
    require_root!();
    let net = Net::up("s:host a:falcon d:host", &["s a", "a d"]);
    let flags = format!("trace {} -c 1 --timeout 50ms --segments 5f00:0:1:9::", net.address("d"));
    let said = String::from_utf8(net.falcon("s", &flags).output().unwrap().stderr).unwrap();
    assert!(said.contains("through 5f00:0:1:9::; check that each of --segments"), "{said}");
}
