//! `falcon doctor` on whether P' has priority, with the kernel as the judge of each fix.

use std::time::Duration;

use falcon_testkit::require_root;

use crate::doctor::Patient;
use crate::net::{Net, number};

const HTB: &str = "qdisc add dev eth1 root handle 1: htb default 20
    class add dev eth1 parent 1: classid 1:1 htb rate 100mbit
    class add dev eth1 parent 1:1 classid 1:20 htb rate 50mbit ceil 100mbit prio 1";
const FILTER: &str = "filter add dev eth1 parent 1: prio 1 protocol";
const TO_OWN_CLASS: &str = "ipv6 u32 match ip6 priority 0xc0 0xfc flowid 1:10";

fn line() -> Net {
    Net::up("s:host a:falcon d:host", &["s a", "a d"])
}

fn set_up(net: &Net, commands: &str) {
    net.sh("a", &format!("tc qdisc del dev eth1 root || :; echo '{commands}' | tc -batch -"));
}

/// Probes, which travel in the class of P', must then be counted in the class that the fix names.
#[track_caller]
fn cure(net: &Net, commands: &str, says: &str) {
    set_up(net, commands);
    let fix = Patient { net, node: "a", flags: "" }.cure("priority", says);
    let class = fix.rsplit_once("id ").unwrap().1.split_whitespace().next().unwrap();
    net.answer("");
    let counts = net.sh("a", "tc -s class show dev eth1");
    let own = counts.split("class ").find(|it| it.split(' ').nth(1) == Some(class));
    assert!(own.is_some_and(|own| !own.contains("Sent 0 bytes")), "{fix}\n{counts}");
}

#[test]
fn after_the_fix_probes_pass_a_full_queue_that_is_still_shaped_and_read() {
    require_root!();
    let link = "a d; rate = '1Mbit', buffer = '1s', priority = false";
    let net = Net::up("s:host a:falcon d:host", &["s a", link]);
    let _load = net.sender("s", "d", 0).start(2_000_000, Duration::from_secs(120)).unwrap();
    let is_full = |line: &serde_json::Value| line["path_queue_delay_us"].as_u64() > Some(800_000);
    assert!(number(&net.answer_where("", is_full)["rtt_us"]) > 400_000);
    Patient { net: &net, node: "a", flags: "" }
        .cure("priority", "eth1 queues DSCP 48 with all other");
    let line = net.answer_where("", |line| is_full(line) && number(&line["rtt_us"]) < 100_000);
    assert_eq!(line["hops"][0]["capacity_bps"], 1_000_000);
}

#[test]
fn a_class_must_exist_be_reached_go_first_and_have_room() {
    require_root!();
    let net = line();
    let own = |parameters| format!("class add dev eth1 parent 1:1 classid 1:10 htb {parameters}");
    let shared = "ahead of class 1:20";
    for (more, says) in [
        (String::new(), shared),
        (own("rate 20mbit prio 0"), shared),
        (
            format!("{}\n{FILTER} ip u32 match ip tos 0xc0 0xfc flowid 1:10", own("rate 20mbit")),
            shared,
        ),
        (format!("{FILTER} ipv6 u32 match u32 0 0 flowid 1:20"), shared),
        (format!("{FILTER} all u32 match u32 0 0 flowid 1:20"), shared),
        (format!("{}\n{FILTER} {TO_OWN_CLASS}", own("rate 20mbit prio 3")), "prio of 3"),
        (format!("{}\n{FILTER} {TO_OWN_CLASS}", own("rate 8kbit prio 0")), "sure of 8 kb/s"),
        (
            format!("{}\n{FILTER} {TO_OWN_CLASS}", own("rate 1mbit ceil 99mbit prio 1")),
            "sure of 1 Mb/s",
        ),
    ] {
        cure(&net, &format!("{HTB}\n{more}"), says);
    }
    cure(&net, "qdisc add dev eth1 root handle 1: pfifo_fast", "in a pfifo_fast");

    set_up(&net, &format!("{HTB}\n{FILTER} ipv6 u32 match ip6 dst fd00::/16 flowid 1:20"));
    let check = Patient { net: &net, node: "a", flags: "" }.check("priority");
    assert!(
        check["status"] == "skipped" && check["note"].as_str().unwrap().contains("eth1"),
        "{check}"
    );
    set_up(&net, HTB);
    Patient { net: &net, node: "a", flags: "--return-dscp 48,EF" }
        .cure("priority", "DSCP 46 and 48");
}

#[test]
fn each_transmit_ring_gets_the_class() {
    require_root!();
    let net = line();
    net.sh("a", "ip link add name many up numtxqueues 17 type veth; tc qdisc add dev many root mq");
    Patient { net: &net, node: "a", flags: "--interface many" }
        .cure("priority", "many queues DSCP 48");
    // The root that the kernel gives a NIC has no handle.
    net.sh("a", "ip tuntap add name nic mode tap multi_queue; ip link set nic up");
    Patient { net: &net, node: "a", flags: "--interface nic" }.cure("priority", "nic ");
}

#[test]
#[ignore = "needs a stock kernel: make test-stock-kernel"]
fn a_priomap_and_a_fair_queue_are_no_priority() {
    require_root!();
    let net = line();
    cure(&net, "qdisc add dev eth1 root handle 1: prio", "ahead of class 1:2");
    cure(&net, "qdisc add dev eth1 root fq_codel", "only while answers are sparse");
    let qdiscs = net.sh("a", "tc qdisc show dev eth1");
    assert!(qdiscs.contains("qdisc prio") && qdiscs.contains("qdisc fq_codel"), "{qdiscs}");
}
