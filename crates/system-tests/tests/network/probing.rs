//! `falcon manager` probing for its clients' streams.

use std::collections::BTreeSet;
use std::net::UdpSocket;
use std::time::{Duration, Instant};

use falcon_host::blocking::Stream;
use falcon_host::{Address, Feedback, Flow, Manager, PathReport, Protocol, StreamOptions};
use falcon_linux::socket::FrameSocket;
use falcon_testkit::{eventually, holds, output_of, require_root};
use nix::sys::signal::Signal;
use serde_json::Value;

use crate::net::{FALCON, Net, Process, number};

pub(crate) fn status(net: &Net, node: &str) -> Value {
    // On a loaded machine the command may give up before the manager answers.
    eventually(|| {
        let output = net.falcon(node, "manager status --json").output().unwrap();
        serde_json::from_slice(&output.stdout).map_err(|_| format!("{output:?}"))
    })
}

pub(crate) fn macroflows(net: &Net, node: &str) -> Vec<Value> {
    status(net, node)["macroflows"].as_array().unwrap().clone()
}

/// Waits until a macroflow of `node` that has streams is in one of `regimes`.
#[track_caller]
pub(crate) fn await_regime(net: &Net, node: &str, regimes: &[&str]) {
    eventually(|| {
        let all = macroflows(net, node);
        let is_in = |macroflow: &Value| {
            number(&macroflow["stream_count"]) > 0
                && regimes.iter().any(|&regime| macroflow["regime"] == regime)
        };
        holds(all.iter().any(is_in), &all)
    });
}

/// A loaded machine can make the controller think that it has rivals.
pub(crate) const BY_READINGS: [&str; 2] = ["guided", "competing"];

pub(crate) fn open_stream(net: &Net) -> Stream {
    open_stream_to(net, &net.address("d"))
}

pub(crate) fn open_stream_to(net: &Net, peer: &str) -> Stream {
    let mut options = StreamOptions::to(peer.parse().unwrap());
    (options.controller, options.mtu) = (Some("falcon".to_owned()), Some(1000));
    let manager = net.namespace("s").run(|| Manager::connect(&Address::default()));
    Stream::open(&manager.unwrap().unwrap(), &options).unwrap()
}

/// Has the stream `send` until there is a report.
pub(crate) fn await_report(stream: &mut Stream, mut send: impl FnMut()) -> PathReport {
    eventually(|| {
        send();
        stream.notify(6000);
        stream.update(&Feedback::received(6000, Some(Duration::from_millis(2)))).unwrap();
        stream.query_path().ok_or("no report yet".to_owned())
    })
}

#[test]
fn perf_goes_by_readings_while_the_responder_runs() {
    require_root!();
    let links = ["s r", "r d; rate = '10Mbit', delay = '10ms', buffer = '100ms'"];
    let net = Net::up("s:host:manager=[] r:falcon d:host:responder=false", &links);
    let respond = || net.daemon("d", "responder --allow ::/0");
    let (_server, responder) = (net.perf_server(), respond());
    let _perf = Process::spawn(&mut net.perf("--cc falcon --time 3min --interval 1h"));
    await_regime(&net, "s", &BY_READINGS);
    let listing = output_of(&mut net.falcon("s", "manager status"));
    assert!(listing.contains("falcon, ") && listing.contains("]:31261 from port"), "{listing}");

    responder.end(Signal::SIGKILL);
    await_regime(&net, "s", &["blind"]);
    let _responder = respond();
    await_regime(&net, "s", &BY_READINGS);
}

#[test]
fn a_stream_without_a_flow_gets_the_report_of_a_path() {
    require_root!();
    let links = ["s a", "a b; rate = '10Mbit', delay = '1ms'", "b c", "c d"];
    let net = Net::up("s:host:manager=[] a:falcon:id=7 b:falcon:id=8 c:falcon:id=9 d:host", &links);
    let mut stream = open_stream(&net);
    assert_eq!(stream.query_path(), None);
    let report = await_report(&mut stream, || {});
    assert_eq!(report.hops.iter().map(|hop| hop.node).collect::<Vec<_>>(), [7, 8, 9]);
    assert_eq!((report.hops[0].capacity_bps, report.unobserved_hops), (Some(10_000_000), 0));
    assert!(report.rtt >= Duration::from_millis(2), "{report:?}");
    // Probes end with the traffic, so the report grows old.
    eventually(|| {
        let report = stream.query_path();
        holds(report.as_ref().is_none_or(|report| report.age > Duration::from_millis(500)), report)
    });
}

#[test]
fn probes_take_the_path_of_a_flow_whose_label_linux_picked() {
    require_root!();
    let nodes = "s:host:manager=[] a:falcon:hash_policy=0 b:falcon d:host";
    let (net, mut links) = (Net::up(nodes, &["s a", "a b", "a b", "b d"]), BTreeSet::new());
    let tap = |name| {
        let socket = net.namespace("b").run(|| FrameSocket::open(name, 1 << 20));
        (net.ifindex("b", name), socket.unwrap().unwrap())
    };
    let (taps, to) = (["eth0", "eth1"].map(tap), format!("[{}]:7000", net.address("d")));
    let _sink = net.namespace("d").run(|| UdpSocket::bind(&to)).unwrap().unwrap();
    for _ in 0..24 {
        let socket = net.namespace("s").run(|| UdpSocket::bind("[::]:0")).unwrap().unwrap();
        socket.connect(&to).unwrap();
        let (port, mut stream) = (socket.local_addr().unwrap().port(), open_stream(&net));
        stream.set_flow(Flow::new(Protocol::Udp, [port, 7000])).unwrap();
        // Until its own first report, a stream has that of the last path to its destination.
        let opened = Instant::now();
        let mut send = || assert_eq!(socket.send(b"x").unwrap(), 1);
        send();
        let has_seen = |tap: &FrameSocket| {
            let is_flows = |frame: &[u8]| frame[20] == 17 && frame[54..56] == port.to_be_bytes();
            std::iter::from_fn(|| tap.receive(&mut [0; 64]).map(&is_flows)).any(|is| is)
        };
        let taken =
            eventually(|| Ok(taps.iter().find(|(_, tap)| has_seen(tap)).ok_or("unseen")?.0));
        eventually(|| {
            let (open_for, report) = (opened.elapsed(), await_report(&mut stream, &mut send));
            holds(report.age < open_for && u32::from(report.hops[1].ingress) == taken, report)
        });
        links.insert(taken);
    }
    assert_eq!(links.len(), 2);
}

#[test]
fn probes_never_bear_the_address_of_another_host() {
    require_root!();
    let net = Net::up("s:host r:falcon d:host", &["s r", "r d"]);
    let (mut manager, mut stream) = (net.daemon("s", "manager"), open_stream(&net));
    let mut flow = Flow::new(Protocol::Udp, [7000, 7000]);
    (flow.source, flow.label) = (Some(net.address("r").parse().unwrap()), Some(1));
    stream.set_flow(flow).unwrap();
    stream.notify(6000);
    assert_eq!(stream.query_path(), None);
    manager.await_log("cannot probe the path");

    flow.source = None;
    stream.set_flow(flow).unwrap();
    assert_eq!(await_report(&mut stream, || {}).hops.len(), 1);
}

#[test]
fn the_manager_probes_in_the_domains_namespace_and_to_its_port() {
    require_root!();
    let net = Net::up("s:host r:plain d:host:responder=false", &["s r", "r d"]);
    let _node = net.daemon("r", "node --id 3 --interface eth0,eth1 --namespace 77");
    let _responder = net.daemon("d", "responder --allow ::/0 --namespace 77 --port 4000");
    let _manager = net.daemon("s", "manager --namespace 77 --port 4000");
    assert_eq!(await_report(&mut open_stream(&net), || {}).hops[0].node, 3);
    // A probe that follows a flow names the port in an option.
    let mut flow = Flow::new(Protocol::Udp, [7000, 7000]);
    flow.label = Some(1);
    let mut stream = open_stream(&net);
    stream.set_flow(flow).unwrap();
    let opened = Instant::now();
    eventually(|| {
        let open_for = opened.elapsed();
        let report = await_report(&mut stream, || {});
        holds(report.age < open_for, report)
    });
}

#[test]
fn without_privileges_the_manager_says_that_falcon_is_cubic() {
    require_root!();
    let net = Net::up("s:host d:host", &["s d"]);
    let mut command = net.namespace("s").command("setpriv");
    let mut manager = Process::spawn(command.args(["--bounding-set=-net_raw", FALCON, "manager"]));
    manager.await_log("its fallback: probing needs CAP_NET_RAW");
    let _server = net.perf_server();
    net.perf_summary("--cc falcon --bytes 100KB --manager=default");
    assert_eq!(macroflows(&net, "s")[0]["regime"], "blind");
}
