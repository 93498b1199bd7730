//! Each mistake gets one sentence with the cause and the fix, and a non-zero exit.

use std::process::Command;

use falcon_testkit::{require_root, side_by_side};

use crate::net::{FALCON, Net};

#[track_caller]
pub(crate) fn assert_refused(command: &mut Command, cause: &str, fix: &str) {
    let output = command.output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert_eq!((output.status.code(), said.lines().count()), (Some(1), 1), "{command:?}: {said}");
    assert!(
        said.starts_with("falcon: ") && said.contains(cause) && said.contains(fix),
        "{command:?}: {said}"
    );
}

fn falcon(arguments: &str) -> Command {
    let mut command = Command::new(FALCON);
    command.args(arguments.split_whitespace());
    command
}

#[test]
fn arguments_that_cannot_work_are_refused_before_anything_is_sent() {
    for (arguments, cause, fix) in [
        ("trace 127.0.0.1 -6", "has no IPv6 address", "leave out -6"),
        ("trace 255.255.255.255", "not one host's address", "give the destination's"),
        ("trace ::", "not one host's address", "give the destination's"),
        ("node --boundary a --answer 10.0.0.0/8", "--answer has no effect", "--interface"),
        ("setup --role host --boundary lo", "are a router's", "leave them out"),
        ("trace ::1 --interval 1us", "--interval is 1 µs", "must be 100 µs to"),
        ("trace ::1 ::2 ::3 --dscp 0,1,2,3,4,5,6,7,8,9,10", "directions make 33", "at most 32"),
        ("trace ::1 --names /nonexistent.toml", "/nonexistent.toml: cannot be read", "No such"),
        ("node --id 1", "has no interface", "--interface"),
        (
            "node --id 1 --interface a --capacity b=1Gbit",
            "--capacity names `b`",
            "add it to --interface",
        ),
        ("node --config /nonexistent.toml", "/nonexistent.toml: cannot be read", "No such file"),
        ("responder", "would answer nobody", "--allow"),
        ("lab up /nonexistent.toml", "/nonexistent.toml: cannot be read", "No such file"),
    ] {
        assert_refused(&mut falcon(arguments), cause, fix);
    }
}

#[test]
fn a_wrong_interface_is_refused() {
    require_root!();
    let net = Net::up("s:host a:falcon d:host", &["s a", "a d"]);
    assert_refused(
        &mut net.falcon("s", "node --id 1 --interface eth0,eht1"),
        "no interface `eht1`",
        "one of: eth0",
    );
    assert_refused(
        &mut net.falcon("s", "node --id 1 --interface a-name-too-long-for-linux"),
        "no interface",
        "eth0",
    );
    assert_refused(
        &mut net.falcon("s", "node --id 1 --interface lo"),
        "carries neither Ethernet frames nor bare IP packets",
        "leave it out",
    );
    assert_refused(
        &mut net.falcon("a", "node --id 1 --interface eth1"),
        "already serves eth1",
        "stop that one",
    );
    assert_refused(&mut net.falcon("d", "responder --allow ::1"), "port 31260 is in use", "--port");
}

#[test]
fn a_missing_capability_or_an_old_kernel_is_named() {
    require_root!();
    let net = Net::up("s:host", &[]);
    net.sh("s", "ip link add eth0 type veth peer name eth1");
    let through = |wrapper: &str, arguments: &str| {
        let mut command = net.namespace("s").command("env");
        command.args(wrapper.split(' ')).arg(FALCON).args(arguments.split(' '));
        command
    };
    for (arguments, cause) in [
        ("node --id 1 --interface eth0", "needs CAP_BPF, CAP_PERFMON and CAP_NET_ADMIN"),
        ("responder --allow ::1", "needs CAP_NET_RAW"),
        ("trace ::1", "needs CAP_NET_RAW"),
        ("lab up", "needs CAP_SYS_ADMIN"),
        ("demo", "network namespaces and so needs CAP_SYS_ADMIN"),
    ] {
        assert_refused(
            &mut through("setpriv --bounding-set=-all --inh-caps=-all", arguments),
            cause,
            "sudo",
        );
    }
    let mut old = through("setarch --uname-2.6", "node --id 1 --interface eth0");
    assert_refused(&mut old, "needs Linux 6.6 or later, but this is 2.6", "boot a newer kernel");
}

#[test]
fn the_stated_capabilities_are_enough() {
    require_root!();
    let net = Net::up("s:host a:plain d:host:responder=false", &["s a", "a d"]);
    let with = |node, capabilities: &str, arguments: &str| {
        let mut command = net.namespace(node).command("setpriv");
        command
            .arg(format!("--bounding-set=-all,{capabilities}"))
            .args(["--inh-caps=-all", FALCON])
            .args(arguments.split(' '));
        command
    };
    let daemons = [
        ("a", "+bpf,+perfmon,+net_admin", "node --id 1 --interface eth0,eth1"),
        ("d", "+net_raw", "responder --allow ::/0"),
    ];
    let _running = daemons.map(|(node, capabilities, arguments)| {
        let mut daemon = crate::net::Process::spawn(&mut with(node, capabilities, arguments));
        daemon.await_log(" ready");
        daemon
    });
    let line = falcon_testkit::output_of(&mut with(
        "s",
        "+net_raw",
        "trace fd00:fa1c::3 --count 1 --timeout 60s --json",
    ));
    assert!(line.contains("\"node\":1"), "{line}");
}

#[test]
fn a_silent_responder_is_explained() {
    require_root!();
    let net = Net::up("s:host a:falcon d:host:responder=false", &["s a", "a d"]);
    let trace = |arguments: &str| net.falcon("s", &format!("trace {arguments}"));
    let fix = "`falcon responder --allow fd00:fa1c::1`";
    assert_refused(
        &mut trace("fd00:fa1c::3 --count 2"),
        "no responder listens on UDP port 31260 of fd00:fa1c::3",
        fix,
    );
    assert_refused(&mut trace("fd00:fa1c:9::9"), "no route to fd00:fa1c:9::9", "`ip route add`");

    let slow = Net::up("s:host d:host", &["s d; delay = '100ms'"]);
    let _responder = net.daemon("d", "responder --allow fd00:fa1c:9::/64");
    let late = slow.falcon("s", "trace fd00:fa1c::2 --timeout 50ms");
    side_by_side(
        [
            (late, "take longer than 50ms", "raise --timeout"),
            (trace("fd00:fa1c::3 --interval 1h"), "no reply from fd00:fa1c::3", fix),
            (trace("fd00:fa1c::3"), "no reply from fd00:fa1c::3", fix),
        ],
        |(mut command, cause, fix)| assert_refused(&mut command, cause, fix),
    );
}
