//! `falcon decode` and the dissector, on what tcpdump captures in a lab.

#[path = "../../../capture/tests/decode/wireshark.rs"]
mod wireshark;

use std::process::Command;

use falcon_testkit::{eventually, holds, require_root};
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::net::{FALCON, Net, Process, column, number};

struct Capture(Process, NamedTempFile);

impl Capture {
    fn start(net: &Net, node: &str, flags: &str) -> Self {
        let (file, mut tcpdump) =
            (NamedTempFile::new().unwrap(), net.namespace(node).command("tcpdump"));
        tcpdump.args(["-Z", "root", "-U", "--immediate-mode", "-s", "1500", "-w"]).arg(file.path());
        let mut tcpdump = Process::spawn(tcpdump.args(flags.split(' ')));
        tcpdump.await_log("listening on");
        Self(tcpdump, file)
    }

    /// The lines of `decode` once `count` are of this kind. The dissector must agree with all of them,
    /// and those of check probes are then left out.
    fn lines_through(self, count: usize, kind: &str, flags: &[&str]) -> Vec<Value> {
        let Self(tcpdump, file) = self;
        let decode = || -> Vec<Value> {
            let output = Command::new(FALCON)
                .args(["decode", "--json"])
                .arg(file.path())
                .args(flags)
                .output();
            let text = String::from_utf8(output.unwrap().stdout).unwrap();
            text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
        };
        eventually(|| {
            let lines = decode();
            let wanted = lines.iter().filter(|line| line["kind"] == kind && !is_check(line));
            holds(wanted.count() >= count, &lines)
        });
        tcpdump.end(Signal::SIGINT);
        let lines = decode();
        lines.iter().for_each(|line| assert_eq!(line["problems"], json!([]), "{line}"));
        wireshark::assert_agrees(file.path(), &lines);
        lines.into_iter().filter(|line| !is_check(line)).collect()
    }
}

fn is_check(line: &Value) -> bool {
    line["falcon"]["seq"] == 0
}

/// The entries of all traces of a reply, in forward order.
fn entries(line: &Value) -> Vec<&Value> {
    let traces = line["traces"].as_array().unwrap().iter();
    traces.flat_map(|trace| trace["entries"].as_array().unwrap()).rev().collect()
}

#[test]
fn a_captured_answer_says_what_trace_says_and_its_seal_holds() {
    require_root!();
    let standing =
        "b d; rate = '10Mbit', buffer = '1MB', classes = [{ dscp = 10, ceiling = '64kbit' }]";
    let net = Net::up("s:host a:plain b:plain d:host:responder=false", &["s a", "a b", standing]);
    let keys = NamedTempFile::new().unwrap();
    std::fs::write(&keys, "5 000102030405060708090a0b0c0d0e0f").unwrap();
    let keys = format!("--keys={}", keys.path().display());
    let _daemons = [
        ("a", "node --id 1 --interface eth0,eth1"),
        ("b", "node --id 2 --interface eth0,eth1 --queue eth1:10=30:"),
        ("d", "responder --allow fd00:fa1c::/32"),
    ]
    .map(|(node, arguments)| net.daemon(node, &format!("{arguments} {keys}")));
    net.sender("s", "d", 10).burst(700);
    let captures =
        ["-i eth0 ip6[6]=0", "-i any -y LINUX_SLL ip6[6]=0", "-i any -y LINUX_SLL2 ip6[6]=0"]
            .map(|flags| Capture::start(&net, "s", flags));
    let [listed, summed] = ["--record-sids", "--aggregate"]
        .map(|form| net.trace(&format!("-c 1 --timeout 60s --dscp 10 {form} {keys}")).remove(0));
    assert!(number(&listed["hops"][1]["queue_bytes"]) > 0, "{listed}");

    for (capture, direction) in captures.into_iter().zip([json!(null), json!("in"), json!("in")]) {
        let lines = capture.lines_through(2, "return", &[&keys]);
        let [probe, answer, _, aggregate] = &lines[..] else { panic!("{lines:?}") };
        assert_eq!(probe["falcon"]["nonce"], answer["falcon"]["nonce"]);
        let of_entries = |path| {
            entries(answer).iter().map(|it| it.pointer(path).unwrap().clone()).collect::<Value>()
        };
        assert_eq!(of_entries("/reading/queue_bytes"), column(&listed, "queue_bytes"));
        assert_eq!(of_entries("/ingress"), column(&listed, "egress"));
        assert_eq!(column(&answer["path"], "node"), json!([1, 2]));
        for field in ["max_queue_bytes", "congested"] {
            assert_eq!(aggregate["falcon"]["aggregate"][field], summed["aggregate"][field]);
        }
        for line in [answer, aggregate] {
            assert_eq!(
                (&line["falcon"]["seal"]["intact"], &line["direction"]),
                (&json!(true), &direction)
            );
        }
    }
}

#[test]
fn a_long_path_is_read_from_udp_beside_a_stock_router() {
    require_root!();
    let names = ["s", "r1", "r2", "r3", "r4", "r5", "r6", "r7", "i", "d"];
    let nodes: String = names[1..8].iter().map(|name| format!("{name}:falcon ")).collect();
    let links: Vec<_> = names.windows(2).map(|ends| ends.join(" ")).collect();
    let links: Vec<_> = links.iter().map(String::as_str).collect();
    let net = Net::up(&format!("s:host {nodes} i:ioam:id=77 d:host"), &links);
    let [at_source, at_receiver] =
        ["s", "d"].map(|node| Capture::start(&net, node, "-i eth0 ip6[6]=0"));
    assert_eq!(net.trace("-c 1 --timeout 60s")[0]["status"], "ok");

    let answer = &at_source.lines_through(1, "return", &[])[1];
    assert_eq!(
        (&answer["falcon"]["form"], &answer["payload"]["checksum_ok"]),
        (&json!("udp"), &json!(true))
    );
    assert!(entries(answer).iter().map(|entry| number(&entry["node"])).eq(1..=7), "{answer}");
    let lines = at_receiver.lines_through(1, "return", &[]);
    let stock = entries(&lines[0])[0];
    assert_eq!((&stock["node"], &stock["adjacency"]), (&json!(77), &json!(null)));
    assert_eq!(lines[1]["destination_sids"][0]["node"], 7);
}

#[test]
fn the_frames_of_the_labs_switches_are_read() {
    require_root!();
    for mechanism in ["pfc", "credit", "backpressure"] {
        let held = format!("a b; rate = '20Mbit', buffer = '20KB', flow_control = '{mechanism}'");
        let links = ["s a; rate = '20Mbit'", &held, "b d; rate = '64kbit'"];
        let net = Net::up("s:host a:switch b:switch d:host", &links);
        let capture = Capture::start(&net, "a", "-i eth1 ether dst 01:80:c2:00:00:01");
        net.sender("s", "d", 0).burst(150);
        let lines = capture.lines_through(1, mechanism, &[]);
        assert!(lines.iter().all(|line| line["flow_control"].is_object()), "{lines:?}");
    }
}
