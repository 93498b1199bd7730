//! What tshark makes of probes and replies.

use std::process::Command;

use falcon_testkit::{output_of, require_root};
use falcon_wire::{Namespace, tunnel};
use nix::sys::signal::Signal;

use crate::net::{Net, Process};

/// The fields of one probe and one reply, as they pass `interface` of `node`. Fails on any finding of tshark's.
fn decode(net: &Net, node: &str, interface: &str, fields: &[&str]) -> [String; 2] {
    decode_with("", net, node, interface, fields)
}

pub(crate) fn decode_with(
    flags: &str,
    net: &Net,
    node: &str,
    interface: &str,
    fields: &[&str],
) -> [String; 2] {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("capture.pcap");
    let mut tcpdump = net.namespace(node).command("tcpdump");
    tcpdump
        .args(["-Z", "root", "--immediate-mode", "-c", "2", "-i", interface, "-w"])
        .arg(&file)
        // Check probes have the sequence number 0.
        .arg("ip6[6] == 0 and ip6[42] == 0x3e and ip6[56:4] != 0");
    let mut capture = Process::spawn(&mut tcpdump);
    capture.await_log("listening on");
    assert_eq!(net.trace(&format!("--count 1 --timeout 60s --dscp 10 {flags}"))[0]["status"], "ok");
    capture.await_log("2 packets captured");
    capture.end(Signal::SIGINT);

    // tshark takes a swapped reply's hidden SID for its destination, and so miscounts its checksum.
    let mut bytes = std::fs::read(&file).unwrap();
    let second = 24 + 16 + u32::from_ne_bytes(bytes[32..36].try_into().unwrap()) as usize;
    let is_swapped = tunnel::restore(&mut bytes[second + 16 + 14..], Namespace::DEFAULT);
    assert_eq!(is_swapped, node != "s" && !flags.contains("--return-segments"));
    std::fs::write(&file, bytes).unwrap();

    let mut tshark = Command::new("tshark");
    // Otherwise the source's random port may happen to name another protocol.
    tshark.arg("-r").arg(&file).args([
        "-o",
        "udp.check_checksum:TRUE",
        "-d",
        "udp.port==31260,data",
        "-T",
        "fields",
        "-E",
        "separator=;",
    ]);
    tshark.args(
        ["_ws.expert.message", "_ws.malformed", "udp.checksum.status"]
            .iter()
            .chain(fields)
            .flat_map(|field| ["-e", field]),
    );
    let lines = output_of(&mut tshark);
    let clean = |line: &str| {
        let line = line
            .strip_prefix("Possible traceroute")
            .map_or(line, |rest| &rest[rest.find(';').unwrap()..]);
        line.strip_prefix(";;1;").unwrap_or_else(|| panic!("tshark objects: {line}")).to_owned()
    };
    lines.lines().map(clean).collect::<Vec<_>>().try_into().unwrap()
}

#[test]
fn tshark_decodes_both_packets_without_a_warning() {
    require_root!();
    let net =
        Net::up("s:host a:falcon i:ioam:id=77 b:falcon d:host", &["s a", "a i", "i b", "b d"]);
    let node = |field| format!("ipv6.opt.ioam.trace.node.{field}");
    let [id, hop_limit, ingress, egress, schema] =
        ["id", "hlim", "iif", "eif", "oss.scid"].map(node);

    let fields = [
        &id,
        &hop_limit,
        &ingress,
        &egress,
        "ipv6.opt.ioam.trace.ns",
        "ipv6.routing.srh.addr",
        "ipv6.dst",
    ];
    let [probe, answer] = decode(&net, "d", "eth0", &fields);
    assert_eq!(
        probe,
        "0x000002,0x00004d,0x000001;61,62,63;0x0002,0x0002,0x0002;0x0003,0x0003,0x0003;31260;;fd00:fa1c::5",
        "the stock router is there too"
    );
    assert_eq!(answer, ";;;;31260;fd00:fa1c::1;5f00:0:2:2:1:2::");

    let [probe, answer] = decode(
        &net,
        "s",
        "eth0",
        &[&id, &schema, "ipv6.tclass.dscp", "ipv6.tclass.ecn", "ipv6.routing.segleft"],
    );
    assert_eq!(probe, ";;48;0;");
    assert_eq!(answer, "0x000001,0x00004d,0x000002;0xfa0e7f,0xffffff,0xfa0e7f;48;0;0");
}

#[test]
fn a_node_sends_one_packet_for_each_that_it_gets() {
    require_root!();
    let net = Net::up("s:host a:falcon d:host", &["s a", "a d"]);
    let sysctls = || {
        ["s", "a", "d"].map(|node| {
            net.sh(node, "cd /proc/sys/net/ipv6; grep -rs . conf auto_flowlabels max_hbh* || true")
        })
    };
    let before = sysctls();
    assert!(before[0].contains("conf/all/seg6_enabled:0"));
    let mut tcpdump = net.namespace("a").command("tcpdump");
    let mut capture = Process::spawn(tcpdump.args([
        "--immediate-mode",
        // At the default length, the ring holds so few frames that a burst overruns it.
        "--snapshot-length=512",
        "-nl",
        "-Q",
        "out",
        "-i",
        "any",
        "not ip6 multicast",
    ]));
    capture.await_log("listening on");

    // It sends no check probes, whose number depends on timing.
    assert_eq!(net.trace("--count 20 --timeout 60s --all-paths").len(), 20);
    net.sh("a", "ping -c 1 -W 60 fd00:fa1c::1");
    let sent: Vec<_> = capture.output().take_while(|line| !line.contains("echo request")).collect();
    let count = |words| sent.iter().filter(|line| line.contains(words)).count();
    assert_eq!([count("eth1  Out"), count("RT6")], [20, 20], "{sent:#?}");
    // The rest tell the node's name, for which a slow machine asks again.
    assert!((41..=46).contains(&sent.len()), "{sent:#?}");
    assert_eq!(sysctls(), before);
}
