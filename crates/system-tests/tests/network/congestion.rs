//! `falcon perf` and `falcon manager` on real packets.

use falcon_testkit::{eventually, holds, output_of, require_root};
use nix::sys::signal::Signal;
use serde_json::Value;

use crate::bad_input::assert_refused;
use crate::net::{Net, Process, number};

const PATH: [&str; 2] =
    ["s r", "r d; rate = '4Mbit', delay = '10ms', buffer = '40ms', classes = [{ dscp = 10 }]"];

fn with_server() -> (Net, Process) {
    let net = Net::up("s:host r:plain d:host", &PATH);
    let server = net.perf_server();
    (net, server)
}

fn status(net: &Net) -> Vec<Value> {
    let status: Value =
        serde_json::from_str(&output_of(&mut net.falcon("s", "manager status --json"))).unwrap();
    status["macroflows"].as_array().unwrap().clone()
}

/// The lines of a client that goes on until it is dropped.
fn endless_perf(net: &Net, arguments: &str) -> (Process, impl Iterator<Item = Value> + use<>) {
    let mut perf =
        Process::spawn(&mut net.perf(&format!("--time 2min --interval 200ms {arguments}")));
    let lines = perf.output().map(|line| serde_json::from_str(&line).unwrap());
    (perf, lines)
}

#[test]
fn weights_hold_and_loss_is_counted_on_a_full_link() {
    require_root!();
    let (net, _server) = with_server();
    let (_perf, lines) = endless_perf(&net, "--streams 2 --weights 1,3 --cc aimd");
    let mut totals = [0; 3];
    let settled = lines.skip(5).find(|line| {
        let counts = [
            &line["streams"][0]["delivered_packets"],
            &line["streams"][1]["delivered_packets"],
            &line["lost_packets"],
        ];
        totals = [0, 1, 2].map(|at| totals[at] + number(counts[at]));
        totals[0] > 200
            && totals[2] > 0
            && (2.85..3.15).contains(&(totals[1] as f64 / totals[0] as f64))
    });
    assert!(number(&settled.expect("the weights never held")["rtt_us"]) >= 20_000);

    let table = output_of(
        &mut net.falcon("s", &format!("perf {} --streams 2 --bytes 20KB", net.address("d"))),
    );
    assert!(
        table.contains("with an embedded manager")
            && table.lines().last().unwrap().contains(" all "),
        "{table}"
    );
}

#[test]
fn packets_carry_their_class_and_are_ecn_capable() {
    require_root!();
    let (net, _server) = with_server();
    let mut tcpdump = net.namespace("d").command("tcpdump");
    let mut capture = Process::spawn(tcpdump.args([
        "--immediate-mode",
        "-nvl",
        "-i",
        "eth0",
        "udp dst port 31261",
    ]));
    capture.await_log("listening on");
    assert_eq!(net.perf_summary("--bytes 1KB --dscp 10")["delivered_bytes"], 1000);
    assert!(capture.output().next().unwrap().contains("class 0x2a"), "DSCP 10 and ECT(0)");
}

#[test]
fn a_smaller_path_mtu_is_discovered_and_passed_on() {
    require_root!();
    let (net, _server) = with_server();
    let (_perf, mut lines) = endless_perf(&net, "");
    let mut await_payload = |bytes| {
        lines.any(|line| {
            line["delivered_packets"] != 0
                && number(&line["delivered_bytes"]) == bytes * number(&line["delivered_packets"])
        })
    };
    assert!(await_payload(1500 - 40 - 24));
    net.sh("r", "ip link set eth1 mtu 1300");
    assert!(await_payload(1300 - 40 - 24));
}

#[test]
fn processes_share_the_hosts_manager_outlive_it_and_rejoin() {
    require_root!();
    let (net, _server) = with_server();
    let manager = net.daemon("s", "manager --cc aimd");
    let (mut clients, _rest): (Vec<_>, Vec<_>) = [(); 2]
        .map(|()| endless_perf(&net, ""))
        .into_iter()
        .map(|(perf, lines)| (lines, perf))
        .unzip();
    let await_both = || {
        eventually(|| {
            holds(
                matches!(&status(&net)[..], [only] if only["stream_count"] == 2 && only["rate_bps"].is_u64()),
                status(&net),
            )
        })
    };
    await_both();
    let table = output_of(&mut net.falcon("s", "manager status"));
    assert!(
        table.contains("to fd00:fa1c::3, DSCP 0, user 0, aimd")
            && table.contains("limit: ")
            && table.lines().count() == 5,
        "{table}"
    );

    manager.end(Signal::SIGKILL);
    let mut all_send_with = |manager: &str| {
        clients.iter_mut().all(|lines| {
            lines.any(|line| line["manager"] == manager && line["delivered_packets"] != 0)
        })
    };
    assert!(all_send_with("embedded"));
    let _manager = net.daemon("s", "manager");
    assert!(all_send_with("daemon"));
    await_both();
}

#[test]
fn users_share_a_macroflow_only_if_the_configuration_says_so() {
    require_root!();
    let (net, _server) = with_server();
    // The build directory may be closed to other users.
    let directory = tempfile::tempdir().unwrap();
    let falcon = directory.path().join("falcon");
    output_of(std::process::Command::new("install").arg(crate::net::FALCON).arg(&falcon));
    output_of(std::process::Command::new("chmod").arg("755").arg(directory.path()));
    let as_user = |uid: u32, arguments: &str| {
        let mut command = net.namespace("s").command("setpriv");
        command
            .args([format!("--reuid={uid}"), "--clear-groups".into()])
            .arg(&falcon)
            .args(arguments.split(' '));
        output_of(&mut command)
    };
    for (sharing, macroflows, visible) in [("none", 3, 1), ("1001,1002", 2, 1), ("all", 1, 1)] {
        let _manager = net.daemon("s", &format!("manager --share-users {sharing}"));
        for uid in [1001, 1002, 1003] {
            as_user(uid, "perf fd00:fa1c::3 --manager --bytes 1KB");
        }
        assert_eq!(
            (status(&net).len(), as_user(1003, "manager status").matches("Macroflow").count()),
            (macroflows, visible),
            "{sharing}"
        );
    }
}

#[test]
fn mistakes_get_one_sentence() {
    require_root!();
    let net = Net::up("s:host d:host", &["s d"]);
    for (arguments, cause, fix) in [
        ("perf fd00:fa1c::2", "Connection refused", "start `falcon perf --server`"),
        ("perf fd00:fa1c::2 --cc vegas", "no controller `vegas`", "aimd, bbr, cubic"),
        ("perf fd00:fa1c::2 --weights 0", "a weight", "1 to 255"),
        (
            "perf fd00:fa1c::2 --manager",
            "cannot use the manager at @falcon/manager",
            "start `falcon manager`",
        ),
        ("manager status", "cannot use the manager", "start `falcon manager`"),
        ("manager --initial-window 0", "the initial window", "1 to 1000"),
    ] {
        assert_refused(&mut net.falcon("s", arguments), cause, fix);
    }
    let _manager = net.daemon("s", "manager");
    assert_refused(&mut net.falcon("s", "manager"), "is in use", "stop that one");
}
