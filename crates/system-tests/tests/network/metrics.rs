//! `/metrics` on the node, the responder and the manager.

use std::fs;
use std::io::{Read, Write};
use std::time::{Duration, Instant};

use falcon_linux::boundary::Verdict;
use falcon_proto::{Reason, receiver, source, transit};
use falcon_testkit::{eventually, holds, require_root};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::net::Net;
use crate::scrape::{MANAGER, NODE, Page, RESPONDER};

const HOSTS: &str = "s:host:responder=false d:host:responder=false";

#[track_caller]
fn has_every_reason<R: Reason>(page: &Page, metric: &str) {
    for reason in R::ALL {
        assert_eq!(page.values(metric, &format!("reason={}", reason.name())).len(), 1, "{page:?}");
    }
}

#[test]
fn drops_are_counted_by_reason_at_the_node_its_boundary_and_the_responder() {
    require_root!();
    let net = Net::up(&format!("{HOSTS} a:plain o:host"), &["s a", "a d", "o a"]);
    let _node = net
        .daemon("a", "node --id 7 --interface eth0,eth1 --boundary eth2 --police 1kbit --metrics");
    let mut responder =
        net.daemon("d", &format!("responder --allow {} --metrics", net.address("s")));
    has_every_reason::<transit::Outcome>(&net.page("a", NODE), "falcon_node_packets_total");
    has_every_reason::<Verdict>(&net.page("a", NODE), "falcon_node_boundary_packets_total");
    has_every_reason::<receiver::Outcome>(
        &net.page("d", RESPONDER),
        "falcon_responder_packets_total",
    );

    // With these flags there are no check probes to count, and no trials of other ways.
    let probe = |from, count: u32| {
        let flags = format!(
            "trace {} --count {count} -i 1ms --timeout 1ms --all-paths --record-sids",
            net.address("d")
        );
        net.falcon(from, &flags).output().unwrap();
    };
    probe("o", 3);
    probe("a", 2);
    probe("s", 400);
    let page = net
        .page_where("d", RESPONDER, |page| page.sum("falcon_responder_packets_total", "") == 402.0);
    assert_eq!(page.sum("falcon_responder_packets_total", "reason=not_allowed"), 2.0);
    let page = net.page_where("a", NODE, |page| {
        page.sum("falcon_node_packets_total", "reason=policed") > 0.0
    });
    let queries = page.sum("falcon_node_packets_total", "reason=diverted");
    assert_eq!(page.sum("falcon_node_packets_total", "reason=recorded"), 400.0 + queries);
    assert!(page.sum("falcon_node_packets_total", "reason=demoted") > 0.0, "{page:?}");
    assert_eq!(page.sum("falcon_node_boundary_packets_total", "reason=falcon_option"), 3.0);
    assert_eq!(page.values("falcon_node_info", "node=7"), [1.0]);

    // More than its buffer holds come while it is stopped, and one check probe.
    let process = Pid::from_raw(responder.child.id() as i32);
    kill(process, Signal::SIGSTOP).unwrap();
    let flood = format!(
        "trace {} --count 12000 --interval 100us --timeout 1ms --record-sids",
        net.address("d")
    );
    net.falcon("a", &flood).output().unwrap();
    kill(process, Signal::SIGCONT).unwrap();
    responder.await_log("not_allowed=");
    net.page_where("d", RESPONDER, |page| {
        let overruns = page.sum("falcon_responder_overruns_total", "");
        overruns > 0.0 && overruns + page.sum("falcon_responder_packets_total", "") == 12_403.0
    });
}

#[test]
fn a_node_shows_its_queues_its_absent_interfaces_and_a_refused_reload() {
    require_root!();
    let link = "a d; rate = '1Mbit', buffer = '1s', classes = [{ dscp = 10 }]";
    let net = Net::up(&format!("{HOSTS} a:plain"), &["s a", link]);
    net.sh("a", r#"ip link add 'x"\' type veth peer name y"#);
    let file = tempfile::NamedTempFile::new().unwrap();
    let write = |metrics: &str| {
        let interfaces = r#"interface = ['eth0', 'eth1', 'x"\']"#;
        let text =
            format!("id = 1\n{interfaces}\nqueue = ['eth1:10=30:', 'eth1:12=99:']\n{metrics}");
        fs::write(&file, text).unwrap();
    };
    write("metrics = 9100");
    let mut node = net.daemon("a", &format!("node --config {}", file.path().display()));
    let _load = net.sender("s", "d", 10).start(2_000_000, Duration::from_secs(120)).unwrap();
    let page = net.page_where("a", 9100, |page| {
        page.sum("falcon_node_queue_delay_seconds", "interface=eth1 dscp=10") > 0.5
    });
    assert_eq!(page.values("falcon_node_capacity_bytes_per_second", "dscp=10"), [125_000.0]);
    assert_eq!(page.values("falcon_node_queue_bytes", "dscp=12"), [0.0; 0], "it is unavailable");
    assert_eq!(page.values("falcon_node_interface_problems", "interface=eth1"), [1.0]);

    let present = |page: &Page| page.values("falcon_node_interface_present", r#"interface=x\"\\"#);
    assert_eq!((present(&page), page.sum("falcon_last_reload_successful", "")), (vec![1.0], 1.0));
    write("metrics = true");
    node.reload("the metrics' address needs a restart");
    net.sh("a", "ip link del y");
    let page = net.page_where("a", 9100, |page| present(page) == [0.0]);
    assert_eq!(page.values("falcon_last_reload_successful", ""), [0.0]);
    assert_eq!(node.capabilities_by_thread(), [[1 << 12; 3]; 2]);
}

#[test]
fn a_manager_counts_its_probes_and_clients_and_names_no_destination() {
    require_root!();
    let net = Net::up("s:host a:falcon d:host", &["s a", "a d; rate = '20Mbit'"]);
    let manager = net.daemon("s", "manager --metrics");
    let _server = net.perf_server();
    let client =
        crate::net::Process::spawn(&mut net.perf("--manager --cc falcon --streams 2 --time 120s"));
    let page = net.page_where("s", MANAGER, |page| {
        page.sum("falcon_manager_answers_total", "") > 0.0
            && page.sum("falcon_manager_streams", "") == 2.0
    });
    has_every_reason::<source::Rejection>(&page, "falcon_manager_rejected_answers_total");
    assert!(page.sum("falcon_manager_probes_total", "reason=sent") > 0.0, "{page:?}");
    assert!(page.sum("falcon_manager_window_bytes", "controller=falcon") > 0.0, "{page:?}");
    assert_eq!(page.sum("falcon_manager_clients", ""), 1.0);
    assert!(!page.0.contains("fd00"), "{page:?}");
    assert_eq!(manager.capabilities_by_thread(), [[1 << 13; 3]; 2]);
    drop(client);
    net.page_where("s", MANAGER, |page| page.values("falcon_manager_clients", "") == [0.0]);
}

#[test]
fn only_a_daemon_that_is_asked_listens_and_only_on_loopback_unless_told() {
    require_root!();
    let net = Net::up(HOSTS, &["s d"]);
    let listening = || net.sh("d", "ss -Hltn | awk '{ print $4 }'");
    for (flags, address) in [
        ("", ""),
        ("--metrics", "127.0.0.1:31263\n"),
        ("--metrics 9100", "127.0.0.1:9100\n"),
        ("--metrics [fd00:fa1c::2]:9100", "[fd00:fa1c::2]:9100\n"),
    ] {
        let _responder = net.daemon("d", &format!("responder --allow ::1 {flags}"));
        assert_eq!(listening(), address);
    }
    let _manager = net.daemon("d", "manager --metrics 9100");
    let refusal = net.refusal("d", "responder --allow ::1 --metrics 9100");
    assert!(refusal.starts_with("falcon: cannot serve metrics on 127.0.0.1:9100"), "{refusal}");
    assert_eq!(refusal.lines().count(), 1, "{refusal}");
}

#[test]
fn bad_requests_and_idle_clients_are_bounded_and_keep_nobody_out() {
    require_root!();
    let net = Net::up(HOSTS, &["s d"]);
    let responder = net.daemon("d", "responder --allow ::/0 --metrics");
    let descriptors =
        || fs::read_dir(format!("/proc/{}/fd", responder.child.id())).unwrap().count();
    let before = descriptors();
    let long = format!("GET /metrics HTTP/1.1\r\nX: {}\r\n\r\n", "x".repeat(9000));
    for (request, status) in [
        ("GET / HTTP/1.1\r\n\r\n", "404"),
        ("POST /metrics HTTP/1.1\r\nContent-Length: 2\r\n\r\nab", "405"),
        ("\x16\x03\x01 hello", "400"),
        (&long, "431"),
    ] {
        let answer = net.ask("d", RESPONDER, request.as_bytes()).unwrap();
        assert!(answer.starts_with(&format!("HTTP/1.1 {status} ")), "{answer}");
    }
    let head = net.ask("d", RESPONDER, b"HEAD /metrics?x HTTP/1.1\r\n\r\n").unwrap();
    assert!(head.starts_with("HTTP/1.1 200 ") && head.contains("connection: close\r\n"), "{head}");
    assert_eq!(head.split_once("\r\n\r\n").unwrap().1, "");

    let started = Instant::now();
    let served = (0..100).filter(|_| net.get("d", RESPONDER, "/metrics").is_ok()).count() as u64;
    assert!(served > 0 && served <= 10 * (started.elapsed().as_secs() + 2), "{served}");

    let mut idle: Vec<_> = (0..100).map(|_| net.connect("d", RESPONDER).unwrap()).collect();
    idle[99].write_all(b"GET /met").unwrap();
    net.answer("");
    net.page_where("d", RESPONDER, |page| page.sum("falcon_responder_packets_total", "") > 0.0);
    assert!(descriptors() <= before + 16);
    assert_eq!(responder.capabilities_by_thread(), [[1 << 13; 3]; 2]);
    assert_eq!(idle[99].read(&mut [0]).unwrap(), 0, "it is closed for being slow");
    eventually(|| holds(descriptors() == before, descriptors()));
}
