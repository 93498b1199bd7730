//! Segment lists that are supplied, derived, recorded or provisioned.

use std::fs;
use std::process::Command;

use falcon_testkit::{output_of, require_root};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::net::{FALCON, Net, Process, column, number};
use crate::on_the_wire::decode_with;

const STANDING: &str =
    "rate = '10Mbit', buffer = '1MB', classes = [{ dscp = 10, ceiling = '64kbit' }]";
const RESPONDER: &str = "responder --allow fd00:fa1c::/32";

#[test]
fn the_source_supplies_the_reverse_path_and_nothing_is_recorded() {
    require_root!();
    let net = Net::up(
        "s:host a:falcon:id=1 b:falcon:id=2 d:host:responder=false",
        &["s a", &format!("a b; {STANDING}"), "b d"],
    );
    let responder = net.daemon("d", RESPONDER);
    net.sender("s", "d", 10).burst(700);
    let [a, b] = ["a", "b"].map(|node| net.ifindex(node, "eth0"));
    let flag = format!("--return-segments 5f00:0:2:{b:x}::,5f00:0:1:{a:x}::");
    let supplied = net.answer(&format!("--dscp 10 {flag}"));
    let recorded = net.answer("--dscp 10");
    for field in ["node", "distance", "ingress", "egress"] {
        assert_eq!(column(&supplied, field), column(&recorded, field));
    }
    assert_eq!(
        (&supplied["bottleneck"], &supplied["recorded"], &recorded["recorded"]),
        (&json!(1), &json!(false), &json!(true))
    );
    let [probe, _] = decode_with(&flag, &net, "d", "eth0", &["ipv6.opt.ioam.trace.node.id"]);
    assert_eq!(probe, "", "the probe reaches the receiver without an entry");

    let routed = net.answer(&format!("--dscp 10 --return-segments 5f00:0:2:{b:x}:1::"));
    assert_eq!((&routed["bottleneck"], column(&routed, "ingress")), (&json!(1), json!([null, b])));

    let outside =
        format!("--count 1 --timeout 50ms --return-segments 5f00:0:2:{b:x}::,{}", net.address("a"));
    assert_eq!(net.trace(&outside)[0]["status"], "timeout");
    net.answer("");
    assert!(responder.end(Signal::SIGTERM).1.contains("bad_sid="));
}

/// Router `b` is a FALCON node in a block of its own.
fn two_blocks() -> (Net, Process) {
    let net =
        Net::up("s:host a:falcon:id=1 b:plain:id=2 d:host:responder=false", &["s a", "a b", "b d"]);
    let node = net.daemon("b", "node --id 2 --interface eth0,eth1 --block fcbb:bb00::/32");
    (net, node)
}

#[test]
fn nodes_record_sids_that_the_responder_could_not_compute() {
    require_root!();
    let (net, _node) = two_blocks();
    let _responder = net.daemon("d", &format!("{RESPONDER} --other-blocks fcbb:bb00::/32"));
    assert_eq!(column(&net.answer("--record-sids"), "queue_bytes"), json!([0, 0]));
    assert_eq!(net.trace("--count 1 --timeout 200ms")[0]["status"], "timeout");
}

#[test]
fn a_table_is_reloaded_and_a_bad_file_keeps_the_old_one() {
    require_root!();
    let (net, _node) = two_blocks();
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("sids.toml");
    fs::write(&file, "router = []").unwrap();
    let mut responder = net.daemon(
        "d",
        &format!("{RESPONDER} --other-blocks fcbb:bb00::/32 --sids {}", file.display()),
    );
    assert_eq!(net.trace("--count 1 --timeout 200ms")[0]["status"], "timeout");

    let id = net.ifindex("b", "eth0");
    let table = |sid: &str| {
        format!("[[router]]\nid = 2\ninterface = [{{ id = {id}, end_x = [{{ sid = '{sid}' }}] }}]")
    };
    fs::write(&file, table(&format!("fcbb:bb00:2:{id:x}::"))).unwrap();
    responder.await_log("provisioned SIDs: 1");
    assert_eq!(column(&net.answer(""), "queue_bytes"), json!([0, 0]));

    fs::write(&file, table("2001:db8::1")).unwrap();
    responder.await_log("2001:db8::1 is outside the domain's SIDs");
    assert_eq!(column(&net.answer(""), "queue_bytes"), json!([0, 0]));
}

#[test]
fn a_bad_table_or_list_is_refused_with_its_cause() {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("sids.toml");
    let refusal = |arguments: &str| {
        let output = Command::new(FALCON).args(arguments.split_whitespace()).output().unwrap();
        assert!(!output.status.success(), "{arguments}");
        String::from_utf8(output.stderr).unwrap()
    };
    let router = |interfaces: &str| format!("[[router]]\nid = 1\ninterface = [{interfaces}]");
    for (text, cause) in [
        (String::new(), "missing field `router`"),
        ("version = 2".to_owned(), "format version 2"),
        (format!("```toml\n{}\n```", router("")), ":1: this is a Markdown code fence"),
        (router("").replace("= 1", "=\u{a0}1"), ":2: U+00A0 only looks like a space"),
        (router("").replace('1', "'1'"), "leave the quotes out"),
        (router("{ id = 1 }, { id = 1 }"), "interface 1 of router 1 is listed twice"),
        (router("{ id = 1, end_x = [{ sid = '10.0.0.1' }] }"), "`10.0.0.1` is not an IPv6 address"),
        (
            router(
                "{ id = 1, end_x = [{ sid = '5f00::1/128' }] }, { id = 2, end_x = [{ sid = '5f00::1' }] }",
            ),
            "the SID 5f00::1 is listed twice",
        ),
    ] {
        fs::write(&file, text).unwrap();
        let said = refusal(&format!("responder --allow ::1 --sids {}", file.display()));
        assert!(said.contains(cause) && said.contains("sids.toml"), "{said}");
    }
    for (flags, cause) in [
        ("--derive-return".to_owned(), "--segments"),
        ("--record-sids --return-segments 5f00::1".to_owned(), "cannot be used with"),
        ("--segments ff02::1".to_owned(), "cannot be a segment"),
        (format!("--return-segments {}", ["5f00::1"; 14].join(",")), "at most 13"),
    ] {
        let said = refusal(&format!("trace ::1 {flags}"));
        assert!(said.contains(cause), "{said}");
    }
}

/// Routing takes the probe out by the second link from `a` to `i`, and would take the reply back by the first.
#[test]
#[ignore = "needs a stock kernel: make test-stock-kernel"]
fn imported_sids_pin_a_stock_router_and_turn_a_segment_list_round() {
    require_root!();
    let net = Net::up(
        "s:host a:falcon:id=1 i:ioam:id=2 b:falcon:id=3 d:host:responder=false",
        &[
            "s a",
            "a i; cost_from = { a = 9 }",
            "a i; rate = '3Mbit', cost_from = { i = 9 }",
            "i b",
            "b d",
        ],
    );
    // Each SID is named for its router and link, and the lab numbers nodes and links from 1.
    let directory = tempfile::tempdir().unwrap();
    let routers = [
        ("a", "--falcon --id 1", &[(2, 3), (3, 3)][..]),
        ("i", "", &[(2, 2), (3, 2), (4, 4)]),
        ("b", "--falcon --id 3", &[(5, 5)]),
    ];
    let files = routers.map(|(node, flags, links)| {
        let routes = links.iter().map(|(link, peer)| {
            let sid = format!("fcbb:0:{}:{link}::/64", node.replace('i', "1"));
            format!("ip route add {sid} encap seg6local action End.X nh6 fd00:fa1c:{link}::{peer} dev eth0\n")
        });
        net.sh(node, &routes.collect::<String>());
        let file = directory.path().join(node);
        fs::write(&file, output_of(&mut net.falcon(node, &format!("sids {flags}")))).unwrap();
        file.display().to_string()
    });
    net.sh("s", "ip route add fcbb::/32 via fd00:fa1c:1::2");
    let capacity = |line: &Value| line["hops"][0]["capacity_bps"].clone();

    let responder = net.daemon("d", RESPONDER);
    assert_eq!(capacity(&net.answer("")), json!(null), "the reply has come by the other link");
    responder.end(Signal::SIGTERM);

    let _responder = net
        .daemon("d", &format!("{RESPONDER} --other-blocks fcbb::/32 --sids {}", files.join(",")));
    assert_eq!(capacity(&net.answer("")), 3_000_000);
    assert_eq!(net.answer("--aggregate")["aggregate"]["on_path"], true);
    for (link, interface) in [(2, "eth1"), (3, "eth2")] {
        for (flag, is_recorded) in [("", true), ("--derive-return", false)] {
            let line = net
                .answer(&format!("--segments fcbb:0:a:{link}::,fcbb:0:1:4::,fcbb:0:b:5:: {flag}"));
            assert_eq!(
                (column(&line, "node"), column(&line, "distance")),
                (json!([1, 3]), json!([1, 3]))
            );
            assert_eq!(
                (&line["recorded"], &line["unobserved_hops"]),
                (&json!(is_recorded), &json!(1))
            );
            assert_eq!(line["hops"][0]["egress"], net.ifindex("a", interface));
            assert_eq!(number(&capacity(&line)) == 3_000_000, link == 3, "{line}");
        }
    }
}
