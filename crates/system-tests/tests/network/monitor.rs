//! `falcon monitor`

use std::fs;
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use falcon_testkit::require_root;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::net::Net;
use crate::scrape::{MONITOR, Page};

const DELAYS: &str = "falcon_hop_queue_delay_seconds_count";
const PROBES: &str = "falcon_path_probes_total";

fn page_where(net: &Net, condition: impl Fn(&Page) -> bool) -> Page {
    net.page_where("s", MONITOR, condition)
}

#[test]
fn each_hop_and_class_has_a_histogram_under_its_name() {
    require_root!();
    let slow = "b d; rate = '1Mbit', buffer = '200ms', classes = [{ dscp = 10 }]";
    let net = Net::up(
        "s:host a:falcon b:falcon d:host e:host",
        &["s a", "a b; delay = '10ms'", slow, "a e"],
    );
    let names = tempfile::NamedTempFile::new().unwrap();
    let egress = net.ifindex("b", "eth1");
    fs::write(
        &names,
        format!(r#"node = [{{ id = 2, name = 'b"}}\', interfaces = {{ {egress} = "wan" }} }}]"#),
    )
    .unwrap();
    let _load = net.sender("s", "d", 10).start(2_000_000, Duration::from_secs(120)).unwrap();
    net.answer_where("--dscp 10", |line| line["path_queue_delay_us"].as_u64() > Some(150_000));
    let (d, e, names) = (net.address("d"), net.address("e"), names.path().display());
    let monitor =
        net.daemon("s", &format!("monitor far={d} {e} --dscp 0,AF11 -i 20ms --names {names}"));

    let full = r#"destination=far dscp=10 hop=2 node=b\"}\\ interface=wan"#;
    let up_to = |page: &Page, labels, bound| {
        page.sum("falcon_hop_queue_delay_seconds_bucket", &format!("{labels} le={bound}"))
    };
    let page = page_where(&net, |page| {
        let count = page.sum(DELAYS, full);
        count >= 20.0
            && up_to(page, full, "0.25") - up_to(page, full, "0.1") > count / 2.0
            && page.values("falcon_path_up", "") == [1.0; 4]
    });
    assert_eq!(page.values(DELAYS, "").len(), 2 * (2 + 1));
    assert_eq!(up_to(&page, "node=1", "0"), page.sum(DELAYS, "node=1"));
    assert!(page.sum("falcon_hop_congested_total", full) > 10.0, "{page:?}");
    assert_eq!(page.values("falcon_hop_capacity_bytes_per_second", full), [125_000.0]);
    assert_eq!(page.values("falcon_hop_throttled_total", ""), [0.0; 0], "Linux cannot tell");
    assert_eq!(page.values("falcon_path_routers", "dscp=0"), [2.0, 1.0]);
    assert_eq!(page.sum("falcon_path_rtt_seconds_bucket", "destination=far le=0.01"), 0.0);
    assert_eq!(
        page.values("falcon_path_rtt_seconds_count", ""),
        page.values(PROBES, "reason=answered")
    );
    assert_eq!(page.values("falcon_path_info", &format!("destination=far address={d}")), [1.0; 2]);

    assert_eq!(monitor.capabilities_by_thread(), [[1 << 13; 3]; 2]);
    let (is_success, log) = monitor.end(Signal::SIGTERM);
    assert!(is_success && log.contains("stopping; probes: answered="), "{log}");
}

#[test]
fn a_silent_destination_is_down_and_is_probed_once_a_second_until_it_is_back() {
    require_root!();
    let net = Net::up("s:host a:falcon d:host:responder=false", &["s a", "a d"]);
    let started = std::time::Instant::now();
    let flags =
        format!("monitor unrouted=fd00:dead::1 d={} -i 10ms --timeout 500ms", net.address("d"));
    let mut monitor = net.daemon("s", &flags);
    monitor.await_log("such as unrouted, for which no probe can leave");
    let page = page_where(&net, |page| page.sum(PROBES, "destination=d reason=lost") >= 2.0);
    assert_eq!(page.values("falcon_path_up", ""), [0.0, 0.0]);
    assert!(page.sum(PROBES, "destination=d") <= started.elapsed().as_secs_f64() + 1.0, "{page:?}");
    assert_eq!(page.sum(PROBES, "reason=not_sent"), page.sum(PROBES, "destination=unrouted"));

    let settings = tempfile::NamedTempFile::new().unwrap();
    let flags = format!("responder --allow ::/0 --config {}", settings.path().display());
    let mut responder = net.daemon("d", &flags);
    page_where(&net, |page| {
        page.sum(PROBES, "reason=answered") > 100.0
            && page.values("falcon_hop_queue_bytes", "") == [0.0]
    });
    fs::write(&settings, "rate = 1").unwrap();
    responder.reload("reloaded");
    page_where(&net, |page| page.sum(PROBES, "reason=limited") > 0.0);
    drop(responder);
    let page = page_where(&net, |page| page.sum("falcon_path_up", "") == 0.0);
    assert!(page.values("falcon_hop_queue_bytes", "").is_empty(), "an old depth is no depth");
}

#[test]
fn an_answer_counts_from_its_arrival_though_the_monitor_is_held_up() {
    require_root!();
    let net = Net::up("s:host d:host", &["s d; delay = '200ms'"]);
    let monitor = net.daemon("s", &format!("monitor {} --timeout 4s", net.address("d")));
    let answered = |page: &Page| page.sum(PROBES, "reason=answered");
    let before = answered(&page_where(&net, |page| answered(page) >= 3.0));
    let process = Pid::from_raw(monitor.child.id() as i32);
    kill(process, Signal::SIGSTOP).unwrap();
    std::thread::sleep(Duration::from_millis(4500));
    kill(process, Signal::SIGCONT).unwrap();
    let page = page_where(&net, |page| answered(page) >= before + 8.0);
    assert_eq!(page.sum(PROBES, ""), answered(&page), "{page:?}");
    assert!(page.sum("falcon_monitor_skipped_probes_total", "") >= 30.0, "{page:?}");
}

#[test]
fn series_are_bounded_and_those_of_an_old_path_make_room() {
    require_root!();
    let net = Net::up("s:host a:falcon b:falcon d:host", &["s a", "a b", "a b", "b d"]);
    let d = net.address("d");
    let route = |link| net.sh("a", &format!("ip route replace {d} via fd00:fa1c:{link}::3"));
    route(2);
    let _monitor = net.daemon("s", &format!("monitor {d} -i 20ms --max-hops 2 --forget-after 1s"));
    page_where(&net, |page| page.sum("falcon_monitor_hops", "") == 2.0);
    route(3);
    let detour = format!("node=1 interface={}", net.ifindex("a", "eth2"));
    let page = page_where(&net, |page| {
        assert!(page.values(DELAYS, "").len() <= 2, "{page:?}");
        page.sum(DELAYS, &detour) > 0.0
    });
    assert!(page.sum("falcon_monitor_unlisted_readings_total", "") > 0.0, "{page:?}");
    assert_eq!(page.sum("falcon_path_changes_total", ""), 1.0);
}

#[test]
fn a_reload_renews_the_list_and_the_keys_and_keeps_the_counts() {
    require_root!();
    let net = Net::up("s:host d:host:responder=false e:host", &["s d e"]);
    let (directory, d, e) = (tempfile::tempdir().unwrap(), net.address("d"), net.address("e"));
    let path = |name: &str| directory.path().join(name);
    let write = |name: &str, text: &str| {
        fs::write(path(name), text).unwrap();
        fs::set_permissions(path(name), fs::Permissions::from_mode(0o600)).unwrap();
    };
    write("keys", &format!("1 {}", "5e".repeat(16)));
    write("list", &format!("\u{feff}\r\n# Hosts\r\tfirst = {d}  # sealed\r\n"));
    write("monitor", "list = 'list'\ninterval = '20ms'\ntimeout = '500ms'");
    let _responder =
        net.daemon("d", &format!("responder --allow ::/0 --keys {}", path("keys").display()));
    let mut monitor = net.daemon("s", &format!("monitor --config {}", path("monitor").display()));
    let first = |page: &Page| page.sum(PROBES, "destination=first reason=answered");
    let before = first(&page_where(&net, |page| first(page) >= 50.0));

    write(
        "monitor",
        &format!("list = 'list'\ndestinations = ['second={e}']\nkeys = 'keys'\ntimeout = '500ms'"),
    );
    monitor.reload("reloaded");
    let after = first(&net.page("s", MONITOR));
    assert!(after >= before);
    page_where(&net, |page| {
        page.sum("falcon_monitor_rejected_answers_total", "reason=unsealed") > 0.0
            && page.values("falcon_path_up", "") == [0.0, 1.0]
            && first(page) > after + 5.0
    });

    write("list", &format!("{d}\nagain={d}"));
    monitor.reload("list:2: `fd00:fa1c::2` and `again` are both");
    let page = net.page("s", MONITOR);
    assert!(first(&page) > after && page.values("falcon_last_reload_successful", "") == [0.0]);
    write("monitor", &format!("destinations = ['{e}']"));
    monitor.reload("reloaded");
    let page = page_where(&net, |page| page.values("falcon_path_up", "") == [1.0]);
    assert!(!page.0.contains("first") && page.sum("falcon_last_reload_successful", "") == 1.0);
}

#[test]
fn a_long_page_is_whole_beside_a_stalled_reader_whom_a_reload_cuts_off() {
    require_root!();
    let net = Net::up("s:host d:host", &["s d"]);
    let list = tempfile::NamedTempFile::new().unwrap();
    fs::write(&list, (1..10_000).map(|host| format!("fd00:dead::{host}\n")).collect::<String>())
        .unwrap();
    let flags = format!("monitor {} --list {} -i 1s", net.address("d"), list.path().display());
    let mut monitor = net.daemon("s", &flags);
    let mut stalled = net.connect("s", MONITOR).unwrap();
    stalled.write_all(b"GET /metrics HTTP/1.1\r\n\r\n").unwrap();
    stalled.read_exact(&mut [0; 1000]).unwrap();

    let page = net.page("s", MONITOR);
    assert!(page.0.len() > 20_000_000);
    assert_eq!(page.values("falcon_path_queue_delay_seconds_count", "").len(), 10_000);
    assert_eq!(page.0.matches("# TYPE falcon_path_rtt_seconds ").count(), 1);
    monitor.reload("reloaded");
    let mut rest = Vec::new();
    stalled.read_to_end(&mut rest).unwrap();
    assert!(rest.len() < page.0.len() / 2 && !rest.ends_with(b"\r\n0\r\n\r\n"));
}

#[test]
fn bad_settings_are_refused_with_their_cause() {
    require_root!();
    let net = Net::up("s:host d:host", &["s d"]);
    let list = tempfile::NamedTempFile::new().unwrap();
    fs::write(&list, "::1\n\nweb ::2\n").unwrap();
    let many: String = (1..=1001).map(|host| format!("fd00:dead::{host} ")).collect();
    for (flags, cause) in [
        ("", "has no destination"),
        ("a=::1 a=::2", "`a` is listed twice"),
        ("::1,::2", "is not a destination"),
        (&format!("--list {}", list.path().display()), ":3: `web ::2` is not a destination"),
        ("::1 -i 1ms", "--interval is 1 ms, but must be 10 ms to"),
        ("::1 --timeout 1min", "--timeout is 60 s"),
        ("::1 --max-hops 200001", "0 to 200000"),
        ("::1 --metrics false", "no other output"),
        ("::1 --metrics :9100", "[::]:9100"),
        (&format!("{many} -i 10ms"), "more than 100000 probes a second"),
        (&format!("{many} --dscp 0,1,2,3,4,5,6,7,8,9"), "one monitor takes 10000"),
    ] {
        let output = net.falcon("s", &format!("monitor {flags}")).output().unwrap();
        let said = String::from_utf8(output.stderr).unwrap();
        assert!(!output.status.success() && said.contains(cause), "{cause}: {said}");
    }
}
