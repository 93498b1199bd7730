//! Check probes, with the bottleneck on a router that runs no FALCON.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::thread;
use std::time::Duration;

use falcon_linux::socket::FrameSocket;
use falcon_testkit::{eventually, holds, output_of, require_root};
use falcon_wire::Packet;
use falcon_wire::header::{Header, Kind};
use serde_json::{Value, json};

use crate::net::{Net, Process, number};
use crate::probing::{BY_READINGS, await_regime, await_report, open_stream};
use crate::scrape::MONITOR;

const LOAD: u64 = 12_000_000;
const LONG: Duration = Duration::from_secs(120);

/// Node 1, then `p` with a queue of 100 ms before a link of 10 ms, then node 2.
fn with_plain_bottleneck(sender: &str, has_priority: bool) -> Net {
    let slow = format!("p b; rate = '10Mbit', delay = '10ms', priority = {has_priority}");
    let nodes = format!("{sender} a:falcon:id=1 p:plain b:falcon:id=2 d:host");
    Net::up(&nodes, &["s a", "a p", &slow, "b d"])
}

fn await_full(net: &Net, has_priority: bool) {
    let handle = if has_priority { "20:" } else { "1:" };
    eventually(|| holds(net.backlog("p", "eth1", handle) > 115_000, "the queue is short"));
}

/// The answered lines of a trace that goes on.
fn watch(net: &Net, flags: &str) -> (Process, impl Iterator<Item = Value> + use<>) {
    let arguments = format!("trace {} --json --count 6000 {flags}", net.address("d"));
    let mut trace = Process::spawn(&mut net.falcon("s", &arguments));
    let lines = trace.output().map(|line| serde_json::from_str::<Value>(&line).unwrap());
    (trace, lines.filter(|line| line["status"] == "ok"))
}

#[track_caller]
fn await_line(lines: &mut impl Iterator<Item = Value>, wanted: impl Fn(&Value) -> bool) -> Value {
    let mut last = Value::Null;
    lines.inspect(|line| last = line.clone()).find(wanted).unwrap_or_else(|| panic!("{last}"))
}

fn is_placed(line: &Value) -> bool {
    let is_full = |field| line[field].as_u64().is_some_and(|us| (85_000..115_000).contains(&us));
    let stretch = json!({"from_node": 1, "from_distance": 1, "to_node": 2, "to_distance": 3});
    line["explained"] == false
        && line["unexplained_stretch"] == stretch
        && is_full("unexplained_delay_us")
        && is_full("path_queue_delay_us")
}

fn is_all_clear(line: &Value) -> bool {
    line["explained"] == true && line["path_queue_delay_us"] == 0
}

#[test]
fn a_queue_that_stands_before_the_trace_is_placed_and_never_called_clear() {
    require_root!();
    for has_priority in [true, false] {
        let net = with_plain_bottleneck("s:host", has_priority);
        let _load = net.sender("s", "d", 0).start(LOAD, LONG).unwrap();
        await_full(&net, has_priority);
        let (_trace, mut lines) = watch(&net, "");
        let line = await_line(&mut lines, |line| {
            assert!(line["explained"] != true && line["path_queue_delay_us"] != 0, "{line}");
            is_placed(line)
        });
        assert_eq!(line["unexplained_is_estimate"], !has_priority);
        assert!(number(&line["baseline_rtt_us"]) < 40_000, "{line}");
    }
}

#[test]
fn a_queue_that_builds_during_the_trace_is_placed_until_it_drains() {
    require_root!();
    for has_priority in [true, false] {
        let net = with_plain_bottleneck("s:host", has_priority);
        let (_trace, mut lines) = watch(&net, "");
        await_line(&mut lines, |line| number(&line["seq"]) > 60 && is_all_clear(line));
        let load = net.sender("s", "d", 0).start(LOAD, LONG).unwrap();
        assert_eq!(await_line(&mut lines, is_placed)["unexplained_is_estimate"], false);
        drop(load);
        await_line(&mut lines, is_all_clear);
    }
}

/// As `with_plain_bottleneck`, but only packets that match these u32 keys join the queue.
fn with_filtered_bottleneck(keys: &str) -> Net {
    let net =
        Net::up("s:host a:falcon:id=1 p:plain b:falcon:id=2 d:host", &["s a", "a p", "p b", "b d"]);
    net.sh(
        "p",
        &format!(
            "tc qdisc replace dev eth1 root handle 1: htb
             tc class add dev eth1 parent 1: classid 1:10 htb rate 10mbit
             tc qdisc add dev eth1 parent 1:10 handle 10: bfifo limit 125000
             tc filter add dev eth1 parent 1: protocol ipv6 u32 {keys} flowid 1:10"
        ),
    );
    net
}

#[test]
fn a_queue_that_a_plain_router_picks_by_protocol_and_length_is_placed() {
    require_root!();
    let net = with_filtered_bottleneck("match ip6 protocol 17 0xff match u16 0x400 0x400 at 4");
    let _load = net.sender("s", "d", 0).start(LOAD, LONG).unwrap();
    eventually(|| holds(net.backlog("p", "eth1", "10:") > 115_000, "the queue is short"));
    let (_trace, mut lines) = watch(&net, "");
    await_line(&mut lines, |line| {
        assert!(!is_all_clear(line), "{line}");
        is_placed(line)
    });
}

#[test]
fn a_queue_that_it_picks_by_port_is_placed_and_the_flows_data_stays_whole() {
    require_root!();
    let net = with_filtered_bottleneck("match ip6 dport 7000 0xffff");
    let to = format!("[{}]:7000", net.address("d"));
    let scan = "exthdr hbh missing tcp flags == 0 counter";
    let chain = format!("chain c {{ type filter hook forward priority 0; {scan}; }}");
    net.sh("p", &format!("nft 'table inet t {{ {chain}; }}'"));
    let listener = net.namespace("d").run(|| TcpListener::bind(&to)).unwrap().unwrap();
    let sink = net.namespace("d").run(|| UdpSocket::bind(&to)).unwrap().unwrap();
    sink.set_nonblocking(true).unwrap();
    let mut stream = net.namespace("s").run(|| TcpStream::connect(&to)).unwrap().unwrap();
    stream.set_nodelay(true).unwrap();
    let mut accepted = listener.accept().unwrap().0;
    let datagrams = net.flow(0);
    let flood = net.flow(0);
    let mut sent = 0;
    for flow in [
        format!("tcp:{}", stream.local_addr().unwrap().port()),
        format!("udp:{}", datagrams.port()),
    ] {
        let (_trace, mut lines) = watch(&net, &format!("--follow {flow}:7000 --timeout 60s"));
        thread::scope(|scope| {
            let placed = scope.spawn(move || await_line(&mut lines, is_placed));
            while !placed.is_finished() {
                sent += stream.write(b"x").unwrap();
                datagrams.send(b"x");
                (0..20).for_each(|_| flood.send(&[b'x'; 1200]));
                let mut datagram = [0; 1200];
                while let Ok(len) = sink.recv(&mut datagram) {
                    assert!(len > 0 && datagram[..len].iter().all(|&byte| byte == b'x'));
                }
                thread::sleep(Duration::from_millis(10));
            }
        });
    }
    drop(stream);
    let mut received = Vec::new();
    accepted.read_to_end(&mut received).unwrap();
    assert_eq!(received, vec![b'x'; sent]);
    assert!(net.sh("p", "nft list ruleset").contains("packets 0 "), "it looks like a null scan");
}

#[test]
fn one_queued_flow_is_found_among_others_even_where_every_router_has_a_node() {
    require_root!();
    let among_others = with_filtered_bottleneck("match ip6 dport 7000 0xffff");
    let on_uplink = Net::up("s:host a:falcon d:host", &["s a", "a d"]);
    on_uplink.sh(
        "s",
        "tc qdisc replace dev eth0 root handle 1: htb
         tc class add dev eth0 parent 1: classid 1:10 htb rate 10mbit
         tc qdisc add dev eth0 parent 1:10 bfifo limit 40000
         tc filter add dev eth0 parent 1: protocol ipv6 u32 match ip6 dport 7000 0xffff flowid 1:10",
    );
    for (net, follows) in [(&among_others, false), (&on_uplink, false), (&on_uplink, true)] {
        let _other = net.sender("s", "d", 0).start(2 * LOAD, LONG).unwrap();
        let flow = net.flow(0);
        let follow = format!("--follow udp:{}:7000 --timeout 60s", flow.port());
        let (_trace, mut lines) = watch(net, if follows { &follow } else { "" });
        let is_found = |line: &Value| line["unexplained_delay_us"].as_u64() > Some(20_000);
        let found = thread::spawn(move || await_line(&mut lines, is_found));
        while !found.is_finished() {
            (0..3).for_each(|_| flow.send(&[0; 1200]));
            thread::sleep(Duration::from_millis(1));
        }
        assert_eq!(found.join().unwrap()["explained"], false);
    }
}

#[test]
fn a_queue_on_the_reverse_path_is_not_blamed() {
    require_root!();
    let net = with_plain_bottleneck("s:host", false);
    let (_trace, mut lines) = watch(&net, "");
    await_line(&mut lines, |line| number(&line["seq"]) > 60 && is_all_clear(line));
    let overload = net.sender("d", "s", 0).start(LOAD, LONG).unwrap();
    await_line(&mut lines, |line| number(&line["rtt_us"]) > 110_000);
    for line in lines.by_ref().take(150) {
        assert!(line["unexplained_delay_us"].as_u64() < Some(50_000), "{line}");
    }
    drop(overload);
    await_line(&mut lines, |line| number(&line["rtt_us"]) < 30_000);

    // Lost replies leave a doubt, so only a queue that stands without overflowing can be cleared.
    let to = net.socket_address("s", 7000);
    let sink = net.namespace("s").run(|| UdpSocket::bind(to)).unwrap().unwrap();
    sink.set_read_timeout(Some(Duration::from_secs(1))).unwrap();
    let source = net.namespace("d").run(|| UdpSocket::bind("[::]:0")).unwrap().unwrap();
    let send = || assert_eq!(source.send_to(&[0; 1400], to).unwrap(), 1400);
    (0..75).for_each(|_| send());
    let is_queued = |line: &Value| number(&line["rtt_us"]) > 80_000;
    let cleared = thread::spawn(move || {
        let mut queued = lines.filter(is_queued).skip(300);
        await_line(&mut queued, is_all_clear)
    });
    while !cleared.is_finished() {
        if sink.recv(&mut [0; 1400]).is_ok() {
            send();
        }
    }
    cleared.join().unwrap();
}

#[test]
fn check_probes_that_a_plain_router_drops_are_no_timeouts_and_no_all_clear() {
    require_root!();
    let net = with_plain_bottleneck("s:host", true);
    let leaf = net.qdisc("p", "eth1", "20:")["parent"].as_str().unwrap().to_owned();
    net.sh("p", &format!("tc qdisc replace dev eth1 parent {leaf} handle 21: pfifo limit 1"));
    let _load = net.sender("s", "d", 0).start(3 * LOAD, LONG).unwrap();
    let lines = eventually(|| {
        let lines = net.trace("--count 100");
        holds(lines.last().is_some_and(|line| line["doubt"]["kind"] == "loss"), lines.last())?;
        Ok(lines)
    });
    assert!(lines.iter().map(|line| number(&line["seq"])).eq(1..=100));
    assert!(lines.iter().all(|line| line["status"] == "ok"));
    assert!(lines[99]["explained"].is_null());
}

#[test]
fn the_text_the_recording_and_the_monitor_place_the_delay() {
    require_root!();
    let net = with_plain_bottleneck("s:host", true);
    let _load = net.sender("s", "d", 0).start(LOAD, LONG).unwrap();
    await_full(&net, true);
    let directory = tempfile::tempdir().unwrap();
    let recording = directory.path().join("run.jsonl").display().to_string();
    let trace = format!("trace {} --count 100 --record {recording}", net.address("d"));
    let text = output_of(&mut net.falcon("s", &trace));
    let replayed = output_of(&mut net.falcon("s", &format!("replay {recording}")));
    for text in [text, replayed] {
        let sentence = " ms between a and b is in no queue that we can read.\n";
        assert!(text.contains(sentence) && !text.contains("No queue"), "{text}");
    }

    let _monitor = net.daemon("s", &format!("monitor {} -i 20ms", net.address("d")));
    let page = net.page_where("s", MONITOR, |page| {
        (0.085..0.115).contains(&page.sum("falcon_path_unexplained_delay_seconds", ""))
    });
    assert_eq!(page.values("falcon_path_explained", ""), [0.0]);
    assert_eq!(page.values("falcon_path_unexplained_info", "from=1 to=2"), [1.0]);
    assert_eq!(page.sum("falcon_path_probes_total", "reason=lost"), 0.0);
    assert_eq!(
        page.values("falcon_path_rtt_seconds_count", ""),
        page.values("falcon_path_probes_total", "reason=answered")
    );
}

#[test]
fn the_monitor_finds_a_queue_picked_by_protocol_among_more_paths_than_it_watches_at_once() {
    require_root!();
    let net = with_filtered_bottleneck("match ip6 protocol 17 0xff");
    let _load = net.sender("s", "d", 0).start(LOAD, LONG).unwrap();
    eventually(|| holds(net.backlog("p", "eth1", "10:") > 115_000, "the queue is short"));
    let classes: Vec<_> = (0..48).rev().map(|class| class.to_string()).collect();
    let destinations = ["a", "b", "d"].map(|name| net.address(name).to_string()).join(" ");
    let _monitor =
        net.daemon("s", &format!("monitor {destinations} -i 50ms --dscp {}", classes.join(",")));
    let page = net.page_where("s", MONITOR, |page| {
        (0.085..0.115).contains(&page.sum("falcon_path_unexplained_delay_seconds", "dscp=0"))
            && page.values("falcon_path_explained", "dscp=11") == [1.0]
    });
    assert_eq!(page.values("falcon_path_explained", "dscp=0"), [0.0]);
}

#[test]
fn the_manager_stops_going_by_readings_that_do_not_explain_the_path() {
    require_root!();
    let links =
        ["s a", "a p; rate = '5Mbit', delay = '5ms'", "p d; rate = '20Mbit', buffer = '2s'", "x p"];
    let net = Net::up("s:host:manager=[] a:falcon p:plain d:host x:host", &links);
    let _server = net.perf_server();
    let _perf = Process::spawn(&mut net.perf("--cc falcon --time 120s"));
    await_regime(&net, "s", &BY_READINGS);
    // Too little to overflow the buffer soon, so no loss tells the controller.
    let _load = net.sender("x", "d", 0).start(21_000_000, LONG).unwrap();
    await_regime(&net, "s", &["blind"]);
    let mut stream = open_stream(&net);
    eventually(|| {
        let report = await_report(&mut stream, || ());
        holds(report.queue_delay > Some(Duration::from_millis(100)), report)
    });
}

#[test]
fn a_check_probe_differs_from_the_others_only_in_its_class() {
    require_root!();
    let net = Net::up("s:host a:falcon d:host", &["s a", "a d"]);
    for command in ["trace", "monitor"] {
        let capture =
            net.namespace("d").run(|| FrameSocket::open("eth0", 8 << 20)).unwrap().unwrap();
        let arguments = format!("{command} {} --dscp 10", net.address("d"));
        let _source = Process::spawn(&mut net.falcon("s", &arguments));
        let mut buffer = [0; 2048];
        let mut probes = Vec::new();
        eventually(|| {
            while let Some(frame) = capture.receive(&mut buffer) {
                let Ok(packet) = Packet::parse(&frame[14..]) else { continue };
                let Some(Ok(header)) = packet.hop_by_hop.map(Header::new) else { continue };
                let request = header.request();
                let key =
                    (packet.udp().unwrap().source_port, packet.ip.flow_label, request.monitored);
                if header.kind() == Kind::Probe {
                    probes.push((request.sequence, packet.ip.traffic_class >> 2, key));
                }
            }
            holds(probes.iter().any(|probe| probe.0 == 2), &probes)
        });
        let key = probes[0].2;
        assert_eq!(probes[..2], [(0, 10, key), (1, 48, key)], "{command}");
    }
}

#[test]
fn a_short_queue_that_drops_is_congested_and_says_how_many() {
    require_root!();
    let links = ["s a; rate = '20Mbit'", "a d; rate = '2Mbit', buffer = '4KB'"];
    let net = Net::up("s:host a:switch d:host", &links);
    let _load = net.sender("s", "d", 0).start(6_000_000, LONG).unwrap();
    // Two thirds of about 500 packets a second.
    let line = net.answer_where("", |line| {
        line["hops"][0]["drops_per_second"].as_u64().is_some_and(|rate| (280..380).contains(&rate))
    });
    assert_eq!(line["hops"][0]["congested"], true);
    assert_eq!(line["hops"][0]["marks_per_second"], 0);
    let text = output_of(&mut net.falcon("s", &format!("trace {} --count 5", net.address("d"))));
    assert!(text.contains("\nDrops: ") && !text.contains("No queue"), "{text}");
}
