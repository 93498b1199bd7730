//! Flow control on real packets, through the lab's model switches.

use std::ops::Range;
use std::process::Command;
use std::time::Duration;

use falcon_linux::socket::FrameSocket;
use falcon_testkit::{eventually, holds, output_of, require_root};
use falcon_wire::header::{Header, Kind};
use falcon_wire::{Dscp, Fields, Packet};
use serde_json::{Value, json};

use crate::net::{Net, Process, column};

const LOAD_LIMIT: Duration = Duration::from_secs(120);

/// The example topology, with its hosts named as the tests do.
fn lossless(mechanism: &str) -> Net {
    let text = include_str!("../../../cli/labs/lossless.toml")
        .replace("\"sender", "\"s")
        .replace("\"receiver", "\"d");
    Net::of(&text.replace("pfc", mechanism))
}

/// The last line of a short trace, by which the source has learned what to ask for.
fn settled(net: &Net, condition: impl Fn(&Value) -> bool) -> Value {
    eventually(|| {
        let last = net.trace("--count 5").pop().unwrap_or_default();
        holds(last["status"] == "ok" && condition(&last), &last).map(|()| last)
    })
}

#[test]
fn trace_shows_headroom_root_and_victims_under_each_mechanism() {
    require_root!();
    for mechanism in ["pfc", "credit", "backpressure"] {
        let net = lossless(mechanism);
        let idle = settled(&net, |line| line["hops"][1]["headroom_bytes"].as_u64() > Some(200_000));
        assert_eq!((&idle["root"], &idle["victims"]), (&json!(null), &json!([])), "{idle}");
        assert_eq!(
            idle["hops"][0]["headroom_bytes"],
            json!(null),
            "the host's link has no flow control"
        );

        let _load = net.sender("s", "d", 0).start(15_000_000, LOAD_LIMIT).unwrap();
        let loaded = settled(&net, |line| {
            line["victims"] == json!([1, 2]) && line["hops"][2]["throttling"] == true
        });
        assert_eq!(loaded["root"], json!({ "node": 3, "kind": "queue" }), "{mechanism}: {loaded}");
        assert_eq!(loaded["aggregate"]["min_headroom_bytes"], 0);
        let table =
            output_of(&mut net.falcon("s", &format!("trace {} --count 5", net.address("d"))));
        assert!(
            table.contains("Backpressure from node 3, interface 2 holds up nodes 1, 2."),
            "{table}"
        );

        assert_estimates_what_probes_meet(&net, 0, 1_000_000..4_000_000);
    }
}

/// A probe in the monitored class waits in the queues that it reports, unless a full one drops it.
fn assert_estimates_what_probes_meet(net: &Net, class: u8, expected_us: Range<u64>) {
    eventually(|| {
        let lines = net.trace(&format!(
            "--count 150 --interval 3ms --timeout {}us --dscp {class} --probe-dscp {class}",
            expected_us.end
        ));
        let pairs: Vec<_> = (lines.iter().filter(|line| line["status"] == "ok"))
            .filter_map(|line| line["path_queue_delay_us"].as_u64().zip(line["rtt_us"].as_u64()))
            .collect();
        let is_near = |&(estimate, met): &(u64, u64)| {
            expected_us.contains(&met) && estimate.abs_diff(met) * 100 < 15 * met
        };
        holds(pairs.len() >= 10 && pairs.iter().all(is_near), &pairs)
    });
}

#[test]
fn a_pause_is_a_real_802_1qbb_frame() {
    require_root!();
    let (net, directory) = (lossless("pfc"), tempfile::tempdir().unwrap());
    let file = directory.path().join("capture.pcap");
    let mut tcpdump = net.namespace("second").command("tcpdump");
    tcpdump
        .args(["-Z", "root", "--immediate-mode", "-c", "20", "-i", "eth1", "-w"])
        .arg(&file)
        .arg("ether proto 0x8808");
    let mut capture = Process::spawn(&mut tcpdump);
    capture.await_log("listening on");
    let _load = net.sender("s", "d", 0).start(15_000_000, LOAD_LIMIT).unwrap();
    capture.await_log("20 packets captured");
    let fields = "-T fields -e macc.cbfc.enbv -e macc.cbfc.pause_time.c1 -e _ws.expert.message";
    let frames = output_of(Command::new("tshark").arg("-r").arg(&file).args(fields.split(' ')));
    assert_eq!(
        frames.lines().collect::<std::collections::BTreeSet<_>>(),
        ["0x0002\t0\t", "0x0002\t65535\t"].into()
    );
}

#[test]
fn a_linux_node_says_that_it_knows_nothing_of_flow_control() {
    require_root!();
    let links = [
        "s a",
        "a b; rate = '10Mbit'",
        "b c; rate = '10Mbit', flow_control = 'credit'",
        "c d; rate = '10Mbit'",
    ];
    let net = Net::up("s:host a:falcon b:switch c:switch d:host", &links);
    let line = settled(&net, |line| line["hops"][2]["buffered_bytes"] == 0);
    assert_eq!(column(&line, "throttled"), json!([null, false, false]));
    assert_eq!(column(&line, "buffered_bytes"), json!([null, null, 0]));
}

#[test]
fn the_delay_of_classes_that_share_a_link_is_what_their_packets_meet() {
    require_root!();
    for kind in ["falcon", "switch"] {
        let shared = "r d; rate = '8Mbit', buffer = '200KB', classes = [{ dscp = 10, weight = 3 }]";
        let net = Net::up(&format!("s:host r:{kind} d:host"), &["s r; rate = '100Mbit'", shared]);
        let _loads =
            [0, 10].map(|class| net.sender("s", "d", class).start(8_000_000, LOAD_LIMIT).unwrap());
        // 200 kB at a quarter of the link, and at three quarters.
        assert_estimates_what_probes_meet(&net, 0, 700_000..1_000_000);
        assert_estimates_what_probes_meet(&net, 10, 230_000..330_000);
    }
}

#[test]
fn flow_control_is_asked_about_only_where_it_runs_and_congestion_marks_no_answer() {
    require_root!();
    let standing =
        "a d; rate = '10Mbit', buffer = '1MB', classes = [{ dscp = 10, ceiling = '64kbit' }]";
    let lossy = Net::up("s:host a:falcon d:host", &["s a", standing]);
    lossy.sender("s", "d", 10).burst(700);
    lossy.answer_where("--dscp 10", |line| line["hops"][0]["congested"] == true);
    for (net, has_flow_control) in [(lossy, false), (lossless("pfc"), true)] {
        let capture =
            net.namespace("s").run(|| FrameSocket::open("eth0", 8 << 20)).unwrap().unwrap();
        let (mut buffer, mut is_asked, mut seen) = ([0; 2048], false, 0);
        eventually(|| {
            net.trace("--dscp 10 --count 10");
            while let Some(frame) = capture.receive(&mut buffer) {
                let Ok(packet) = Packet::parse(&frame[14..]) else { continue };
                let Some(Ok(header)) = packet.hop_by_hop.map(Header::new) else { continue };
                let is_unnumbered = header.kind() == Kind::Probe && header.request().sequence == 0;
                let is_check = is_unnumbered && header.query().is_none();
                let class = if is_check { header.request().monitored } else { Dscp::PRIORITY };
                assert_eq!(packet.ip.traffic_class, class.traffic_class());
                is_asked |= header.request().fields.0 & Fields::FLOW_CONTROL.0 != 0;
                seen += 1;
            }
            holds(seen >= 20 && is_asked == has_flow_control, (seen, is_asked))
        });
    }
}
