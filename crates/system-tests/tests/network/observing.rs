//! How a node finds the monitored traffic's queue where no filter's rule would tell it.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use falcon_linux::socket::FrameSocket;
use falcon_testkit::{eventually, holds, require_root};
use serde_json::Value;

use crate::doctor::Patient;
use crate::net::{Net, Process};

const LOAD_LIMIT: Duration = Duration::from_secs(120);

/// The classes `1:1` to `1:3` of `a`, of 1 to 3 Mb/s. A full one holds 100 ms, or `1:3` 1000 packets.
fn three_classes(default: u8) -> Net {
    let net = Net::up("s:host a:falcon d:host", &["s a", "a d"]);
    net.sh(
        "a",
        &format!(
            "tc qdisc add dev eth1 root handle 1: htb default {default}
             for n in 1 2 3; do
                 tc class add dev eth1 parent 1: classid 1:$n htb rate ${{n}}mbit
                 tc qdisc add dev eth1 parent 1:$n bfifo limit $((12500 * n))
             done"
        ),
    );
    net
}

fn set_priority(net: &Net, rule: &str) {
    let chain = format!("chain c {{ type filter hook forward priority 0; {rule}; }};");
    net.sh("a", &format!("nft flush ruleset; nft 'table inet t {{ {chain} }}'"));
}

/// Waits until the later half of a trace has the class of this rate, and a delay in this range.
#[track_caller]
fn await_class(net: &Net, flags: &str, megabits: u64, delay_ms: std::ops::Range<u64>) {
    let is_right = |line: &Value| {
        let hop = &line["hops"][0];
        hop["capacity_bps"] == megabits * 1_000_000
            && hop["queue_delay_us"].as_u64().is_some_and(|us| delay_ms.contains(&(us / 1000)))
    };
    eventually(|| {
        let lines = net.trace(&format!("--count 12 --interval 20ms {flags}"));
        let answered: Vec<_> = lines[6..].iter().filter(|line| line["status"] == "ok").collect();
        holds(!answered.is_empty() && answered.iter().all(|line| is_right(line)), &lines)
    });
}

#[test]
fn the_traffics_own_packets_overrule_a_probe_and_a_new_rule_is_noticed() {
    require_root!();
    let net = three_classes(1);
    // No probe has this length.
    set_priority(&net, "meta length > 1000 meta priority set \"1:2\"");
    await_class(&net, "", 1, 0..2);
    let _load = net.sender("s", "d", 0).start(5_000_000, LOAD_LIMIT).unwrap();
    await_class(&net, "", 2, 85..115);
    set_priority(&net, "meta length > 1000 meta priority set \"1:3\"");
    await_class(&net, "", 3, 85..115);
}

#[test]
fn of_two_hosts_flows_the_one_that_waits_counts_however_few_its_packets() {
    require_root!();
    let net = three_classes(3);
    net.sh("a", "tc class change dev eth1 parent 1: classid 1:1 htb rate 8kbit quantum 1500");
    set_priority(&net, "udp dport 7000 meta priority set \"1:1\"");
    let _load = net.sender("s", "d", 0).start(500_000, LOAD_LIMIT).unwrap();
    let mut trace =
        Process::spawn(&mut net.falcon("s", &format!("trace {} --json", net.address("d"))));
    let flow = net.flow(0);
    let delays = trace.output().take(6000).enumerate().map(|(count, line)| {
        if count % 5 == 0 {
            flow.send(&[0; 1000]);
        }
        serde_json::from_str::<Value>(&line).unwrap()["hops"][0]["queue_delay_us"].as_u64()
    });
    let mut in_a_row = delays.scan(0, |count, delay| {
        *count = if delay > Some(1_000_000) { *count + 1 } else { 0 };
        Some(*count)
    });
    assert!(in_a_row.any(|count| count == 200));
}

#[test]
fn a_check_probe_waits_where_the_traffic_does_although_a_port_filter_misses_it() {
    require_root!();
    let net = three_classes(1);
    net.sh(
        "a",
        "tc filter add dev eth1 parent 1: protocol ipv6 u32 match ip6 dport 7000 0xffff flowid 1:2",
    );
    let _load = net.sender("s", "d", 0).start(1_200_000, LOAD_LIMIT).unwrap();
    await_class(&net, "", 1, 85..115);
    let flow = net.flow(0);
    let follow =
        format!("trace {} --json -i 10ms --follow udp:{}:7000", net.address("d"), flow.port());
    let mut trace = Process::spawn(&mut net.falcon("s", &follow));
    let is_over = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(Relaxed) {
                flow.send(b"x");
                thread::sleep(Duration::from_millis(10));
            }
        });
        let lines =
            trace.output().take(3000).map(|line| serde_json::from_str::<Value>(&line).unwrap());
        let mut in_a_row = lines.scan(0, |count, line| {
            let is_clear =
                line["explained"] == true && line["hops"][0]["capacity_bps"] == 2_000_000;
            *count = if is_clear { *count + 1 } else { 0 };
            Some(*count)
        });
        let is_cleared = in_a_row.any(|count| count == 100);
        is_over.store(true, Relaxed);
        assert!(is_cleared);
    });
}

#[test]
fn a_class_that_the_router_remarks_is_read_where_it_ends_up() {
    require_root!();
    let net = three_classes(1);
    net.sh("a", "tc filter add dev eth1 parent 1: protocol ipv6 u32 match ip6 priority 0x50 0xfc flowid 1:2");
    set_priority(&net, "ip6 dscp 10 ip6 dscp set 20");
    let _load = net.sender("s", "d", 20).start(5_000_000, LOAD_LIMIT).unwrap();
    await_class(&net, "--dscp 10", 2, 85..115);
    await_class(&net, "--dscp 12", 1, 0..2);
}

#[test]
fn traffic_that_htb_lets_past_its_classes_meets_no_queue() {
    require_root!();
    let net = three_classes(0);
    set_priority(&net, "ip6 dscp 10 meta priority set \"1:2\"");
    let _load = net.sender("s", "d", 10).start(5_000_000, LOAD_LIMIT).unwrap();
    await_class(&net, "--dscp 10", 2, 85..115);
    await_class(&net, "", 10_000, 0..1);
}

#[test]
fn a_queue_that_the_kernel_does_not_list_is_timed() {
    require_root!();
    let net = three_classes(1);
    net.sh("a", "ip link set eth1 txqueuelen 30; tc qdisc del dev eth1 parent 1:3");
    set_priority(&net, "ip6 dscp 0 meta priority set \"1:3\"");
    let _load = net.sender("s", "d", 0).start(5_000_000, LOAD_LIMIT).unwrap();
    await_class(&net, "", 3, 85..115);
}

#[test]
fn an_ifb_counts_for_the_traffic_that_is_sent_through_it_whatever_the_probes_do() {
    require_root!();
    let net = Net::up("s:host a:falcon d:host", &["s a", "a d"]);
    // A probe's first Next Header is Hop-by-Hop, so the first rule lets it by.
    let redirect = |rule: &str| {
        format!(
            "tc filter add dev eth0 ingress protocol ipv6 u32 match ip6 {rule} action mirred egress redirect dev inbound"
        )
    };
    net.sh(
        "a",
        &format!(
            "ip link add inbound up type ifb; tc qdisc add dev eth0 ingress
             tc qdisc add dev inbound root tbf rate 2mbit burst 2k limit 25000
             {}; {}",
            redirect("protocol 17 0xff"),
            redirect("priority 0xc0 0xfc")
        ),
    );
    let _load = net.sender("s", "d", 0).start(2_500_000, LOAD_LIMIT).unwrap();
    await_class(&net, "", 2, 85..115);
    await_class(&net, "--dscp 46", 10_000, 0..1);
}

#[test]
fn a_copy_of_a_probe_leaves_only_where_it_shows_something_and_ends_at_the_next_node() {
    require_root!();
    let links = ["s a", "a b; rate = '10Mbit', shaped_from = ['a']", "b d"];
    let net = Net::up("s:host a:falcon b:falcon d:host", &links);
    let taps = ["b", "d"].map(|node| {
        net.namespace(node).run(|| FrameSocket::open("eth0", 1 << 20)).unwrap().unwrap()
    });
    let lines = net.trace("--count 20 --interval 1ms");
    assert!(lines.iter().all(|line| line["hops"][0]["capacity_bps"] == 10_000_000), "{lines:?}");
    let copies = taps.each_ref().map(|tap| {
        let is_copy = |frame: &[u8]| frame[20] == 0 && frame[56] == 0x7e;
        std::iter::from_fn(|| tap.receive(&mut [0; 64]).map(is_copy)).filter(|&is| is).count()
    });
    assert!((1..10).contains(&copies[0]) && copies[1] == 0, "{copies:?}");
}

#[test]
fn the_doctor_says_which_queues_it_finds_and_how_each_is_read() {
    require_root!();
    let net = three_classes(0);
    net.sh(
        "a",
        "ip link add inbound up type ifb; tc qdisc add dev inbound root tbf rate 7mbit burst 4k limit 9k
         tc class change dev eth1 classid 1:2 htb rate 1mbit ceil 9mbit",
    );
    let check = Patient { net: &net, node: "a", flags: "" }.check("queues");
    let details: Vec<_> =
        check["details"].as_array().unwrap().iter().map(Value::to_string).collect();
    for (line, said) in [
        (0, "eth0: no queue, at 10 Gb/s by the driver"),
        (1, "under 1:1, 1:2, bfifo shaped to 1 Mb/s, read by its backlog"),
        (1, "no queue for unclassified traffic"),
        (2, "inbound, for traffic that is redirected to it: under "),
        (2, "bfifo shaped to 7 Mb/s"),
    ] {
        assert!(details[line].contains(said), "{said}: {details:#?}");
    }
}
