//! `falcon doctor`: each thing is broken, found, and mended by the command that was printed.

use std::fs;
use std::net::SocketAddrV6;
use std::os::unix::fs::PermissionsExt;
use std::process::Output;

use falcon_testkit::{eventually, holds, output_of, require_root};
use nix::net::if_::if_nametoindex;
use serde_json::{Value, json};
use socket2::{Domain, Protocol, Socket, Type};

use crate::net::{FALCON, Net, column};

pub(crate) struct Patient<'a> {
    pub(crate) net: &'a Net,
    pub(crate) node: &'a str,
    /// For a shell.
    pub(crate) flags: &'a str,
}

impl Patient<'_> {
    fn output(&self, script: &str) -> Output {
        let mut shell = self.net.namespace(self.node).command("sh");
        shell.env("FALCON", FALCON).env("FALCON_NAMES", "").args(["-c", script]).output().unwrap()
    }

    /// The JSON of one check. `program` is what a shell needs to start `falcon`.
    #[track_caller]
    fn check_by(&self, program: &str, name: &str) -> Value {
        let output = self.output(&format!("{program} doctor --json {}", self.flags));
        let report: Value =
            serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
        let code = ["ok", "", "", "warning", "error"].iter().position(|&it| report["status"] == it);
        assert_eq!(output.status.code(), code.map(|code| code as i32), "{report}");
        report["checks"].as_array().unwrap().iter().find(|it| it["check"] == name).unwrap().clone()
    }

    #[track_caller]
    pub(crate) fn check(&self, name: &str) -> Value {
        self.check_by(PROGRAM, name)
    }

    /// Expects one finding that `says` something. Its fix must end it, and its undo bring the same
    /// finding back. Leaves it fixed, and gives the fix.
    #[track_caller]
    pub(crate) fn cure(&self, name: &str, says: &str) -> String {
        let before = self.check(name);
        let [fix, undo] = fix_and_undo(&before, says);
        self.net.sh(self.node, &fix);
        assert_eq!(self.check(name)["status"], "ok", "{} after {fix}", self.check(name));
        self.net.sh(self.node, &undo);
        assert_eq!(self.check(name), before, "after {undo}");
        self.net.sh(self.node, &fix);
        fix
    }
}

const PROGRAM: &str = "\"$FALCON\"";

/// Of the one finding, which `says` something.
#[track_caller]
pub(crate) fn fix_and_undo(check: &Value, says: &str) -> [String; 2] {
    let [finding] = check["findings"].as_array().unwrap().as_slice() else { panic!("{check}") };
    assert!(finding["problem"].as_str().unwrap().contains(says), "{finding}");
    let commands = ["fix", "undo"].map(|key| finding[key].as_str().unwrap().to_owned());
    assert_eq!(commands[0].is_empty(), commands[1].is_empty(), "{finding}");
    commands
}

#[track_caller]
fn only_fix(check: &Value, says: &str) -> String {
    let [fix, _] = fix_and_undo(check, says);
    fix
}

fn line() -> Net {
    Net::up("s:host a:falcon d:host", &["s a", "a d; rate = '10Mbit'"])
}

fn is_silent(net: &Net) -> bool {
    net.trace("--count 1 --timeout 200ms").iter().all(|line| line["status"] != "ok")
}

/// A directory of programs that each run `script`.
fn stand_ins(names: &[&str], script: &str) -> tempfile::TempDir {
    let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let source = directory.path().join("source");
    fs::write(&source, format!("#!/bin/sh\n{script}\n")).unwrap();
    fs::set_permissions(&source, fs::Permissions::from_mode(0o755)).unwrap();
    // A copy by this process could still be open in a child of another test, and so not run.
    for name in names {
        output_of(std::process::Command::new("cp").arg(&source).arg(directory.path().join(name)));
    }
    directory
}

#[test]
fn a_healthy_lab_has_nothing_to_fix_and_bad_flags_are_no_findings() {
    require_root!();
    let net = line();
    let run = |node, flags| {
        Patient { net: &net, node, flags }.output(&format!("{PROGRAM} doctor {flags}"))
    };
    for (node, heading) in
        [("a", "Checked as node 1, with the settings of process"), ("s", "Checked as a host")]
    {
        let output = run(node, "");
        let text = String::from_utf8(output.stdout).unwrap();
        assert!(output.status.success() && text.starts_with(heading), "{text}");
        assert!(text.ends_with("\nNothing to fix.\n") && !text.contains('\x1b'), "{text}");
    }
    let report: Value = serde_json::from_slice(&run("a", "--json").stdout).unwrap();
    assert_eq!([&report["version"], &report["role"]], [&json!(1), &json!("node")]);
    for (flags, code, cause) in [
        ("--interface eht0", 1, "no interface `eht0`; is it eth0?"),
        ("--config /absent", 1, "/absent: cannot be read"),
        ("--nodes 0", 2, "not a node id"),
    ] {
        let output = run("a", flags);
        assert!(String::from_utf8_lossy(&output.stderr).contains(cause), "{output:?}");
        assert_eq!(output.status.code(), Some(code));
    }
}

#[test]
fn an_old_kernel_and_a_lack_of_btf() {
    require_root!();
    let net = line();
    let a = Patient { net: &net, node: "a", flags: "" };
    let old = a.check_by(&format!("setarch --uname-2.6 {PROGRAM}"), "kernel");
    assert_eq!(only_fix(&old, "is Linux 2.6"), "", "nothing undoes a new kernel");
    // No test can boot another kernel, so the package managers only say what they were asked.
    let advice = old["findings"][0]["problem"].as_str().unwrap().split('`').nth(1).unwrap();
    let managers = stand_ins(&["apt-get", "dpkg", "dnf", "pacman", "apk", "zypper"], "echo \"$@\"");
    let asked = net.sh("a", &format!("PATH='{}'; {advice}", managers.path().display()));
    assert!(asked.contains(" linux") || asked.contains(" kernel"), "{asked}");

    let without = |directory: &str, then: &str| {
        let script = format!("mount -t tmpfs none {directory}; {then}; exec \"$0\" \"$@\"");
        a.check_by(&format!("unshare --mount sh -ec '{script}' {PROGRAM}"), "btf")
    };
    assert_eq!(only_fix(&without("/sys/kernel/btf", ":"), "CONFIG_DEBUG_INFO_BTF"), "");
    let [mount, undo] = fix_and_undo(&without("/sys", ":"), "not mounted");
    assert_eq!(without("/sys", &mount)["status"], "ok");
    assert_eq!(without("/sys", &format!("{mount}; {undo}"))["status"], "error");
    let unstarted = Patient { net: &net, node: "s", flags: "--role node" };
    assert!(
        unstarted.check("kernel")["note"].as_str().unwrap().ends_with("accepts the data plane")
    );
}

#[test]
fn missing_capabilities() {
    require_root!();
    let (net, directory) = (line(), stand_ins(&["sudo"], "exec \"$@\""));
    let home = directory.path().display();
    net.sh("s", &format!("cp '{FALCON}' '{home}/my falcon'"));
    let powerless = format!("setpriv --securebits +noroot --inh-caps -all '{home}/my falcon'");
    let s = Patient { net: &net, node: "s", flags: "" };
    let trace = format!("{powerless} trace {} --count 1 --timeout 60s", net.address("d"));
    assert!(!s.output(&trace).status.success());
    let bounded = powerless.replace("--inh-caps", "--bounding-set -net_raw --inh-caps");
    assert!(!only_fix(&s.check_by(&bounded, "capabilities"), "must be granted").contains("setcap"));
    let [fix, undo] = fix_and_undo(&s.check_by(&powerless, "capabilities"), "lacks CAP_NET_RAW");
    net.sh("s", &fix);
    assert_eq!(s.check_by(&powerless, "capabilities")["status"], "ok");
    net.sh("s", &trace);
    net.sh("s", &undo);
    assert!(!s.output(&trace).status.success());

    let a = Patient { net: &net, node: "a", flags: "--interface eth0,eth1" };
    let fix = only_fix(&a.check_by(&powerless, "capabilities"), "lacks CAP_BPF, CAP_PERFMON and");
    let report: Value =
        serde_json::from_str(&net.sh("a", &format!("PATH='{home}'; {fix}"))).unwrap();
    assert_eq!(report["status"], "ok");
}

#[test]
fn settings_that_stop_probes_or_mislead_them() {
    require_root!();
    let net = line();
    let a = Patient { net: &net, node: "a", flags: "" };
    for (setting, check, says, stops_probes) in [
        ("conf.all.forwarding=0", "forwarding", "forwarding is off", true),
        ("conf.eth0.forwarding=0", "forwarding", "eth0 has forwarding off", false),
        ("max_hbh_opts_number=1", "forwarding", "max_hbh_opts_number is 1", true),
        ("max_hbh_length=8", "forwarding", "max_hbh_length is 8", true),
        ("fib_multipath_hash_policy=1", "ecmp", "policy 1", false),
    ] {
        net.sh("a", &format!("sysctl net.ipv6.{setting}"));
        assert_eq!(a.check(check)["status"], if stops_probes { "error" } else { "warning" });
        assert!(!stops_probes || is_silent(&net), "{setting}");
        a.cure(check, says);
        net.answer("");
    }
}

#[test]
fn turning_forwarding_on_keeps_advertised_routes_and_its_undo_each_interfaces_value() {
    require_root!();
    let net = Net::up("s:host a:plain d:host", &["s a", "a d"]);
    net.sh("a", "sysctl net.ipv6.conf.all.forwarding=0 net.ipv6.conf.eth1.forwarding=1");
    net.sh("a", "sysctl net.ipv6.conf.eth0.accept_ra=1");
    // A router advertisement with a lifetime of 600 s. The kernel fills in its checksum.
    net.namespace("s")
        .run(|| {
            let all_nodes = SocketAddrV6::new(
                "ff02::1".parse().unwrap(),
                0,
                0,
                if_nametoindex("eth0").unwrap(),
            );
            let socket = Socket::new(Domain::IPV6, Type::RAW, Some(Protocol::ICMPV6)).unwrap();
            socket.set_multicast_hops_v6(255).unwrap();
            socket.set_multicast_loop_v6(false).unwrap();
            socket
                .send_to(&[134, 0, 0, 0, 0, 0, 2, 88, 0, 0, 0, 0, 0, 0, 0, 0], &all_nodes.into())
                .unwrap();
        })
        .unwrap();
    let has_route = || net.sh("a", "ip -6 route show default proto ra").contains("eth0");
    eventually(|| holds(has_route(), "no advertised route"));

    let settings = || {
        net.sh(
            "a",
            "grep . /proc/sys/net/ipv6/conf/*/forwarding /proc/sys/net/ipv6/conf/*/accept_ra",
        )
    };
    let before = settings();
    let a = Patient { net: &net, node: "a", flags: "--role router" };
    let [fix, undo] = fix_and_undo(&a.check("forwarding"), "forwarding is off");
    net.sh("a", &fix);
    assert!(has_route() && a.check("forwarding")["status"] == "ok", "{fix}");
    net.sh("a", &undo);
    assert!(has_route(), "{undo}");
    assert_eq!(settings(), before);
}

#[test]
fn an_interfaces_name_stays_one_word_in_every_fix() {
    require_root!();
    let net = line();
    let name = r#"-"'"'$(x).=*`'"$(printf '\033')""#;
    net.sh("a", &format!("ip link add name {name} up mtu 1000 type veth peer name peer"));
    let flags = format!("--interface=eth0,eth1,{name}");
    let a = Patient { net: &net, node: "a", flags: &flags };
    let text = a.output(&format!("{PROGRAM} doctor {flags}")).stdout;
    assert!(!text.contains(&0x1b) && String::from_utf8(text).unwrap().contains("\n1 error. Run"));
    a.cure("mtu", "has an MTU of 1000");
    net.sh("a", &format!("echo 1 > /proc/sys/net/ipv6/conf/{name}/disable_ipv6"));
    a.cure("forwarding", "IPv6 switched off");
    net.sh("a", &format!("tc qdisc add dev {name} root pfifo"));
    a.cure("priority", "in a pfifo");
    let flags = format!("--interface=eth0,eth1 --boundary={name}");
    Patient { flags: &flags, ..a }.cure("interfaces", "is a boundary, but has no filter");
}

#[test]
fn a_router_without_falcon_is_told_of_routes_to_the_locators() {
    require_root!();
    let net = Net::up("s:host a:falcon p:plain d:host", &["s a", "a p", "p d"]);
    let names = tempfile::NamedTempFile::new().unwrap();
    fs::write(&names, "node = [{ id = 1, name = 'edge' }]").unwrap();
    let by_names = format!("--names {}", names.path().display());
    let p = Patient { net: &net, node: "p", flags: &by_names };
    p.cure("ecmp", "policy 0");
    let unroute = || net.sh("p", "ip route del 5f00:0:1::/48");
    unroute();
    let by_address = format!("--nodes 1={}", net.address("a"));
    Patient { flags: &by_address, ..p }
        .cure("locators", "5f00:0:1::/48, the locator of node 1, has no route");
    assert_eq!(column(&net.answer(""), "node"), json!([1]));

    unroute();
    let fix = only_fix(&p.check("locators"), "(edge), has no route");
    assert!(!p.output(&fix).status.success(), "of two neighbours, it cannot know the right one");
    net.sh("p", &format!("VIA=fd00:fa1c:2::2; {fix}"));
    assert_eq!(p.check("locators")["status"], "ok");
    net.answer("");

    net.sh("a", "ip route add default via fd00:fa1c:1::1");
    let a = Patient { net: &net, node: "a", flags: "--nodes 9 --interface eth1 --boundary eth0" };
    assert!(a.cure("locators", "is routed out of the domain").ends_with("fd00:fa1c:2::3 dev eth1"));

    // An interface that is not named leads out too, and the operator's route stays.
    net.sh("a", "ip route add 5f00:0:8::/48 via fd00:fa1c:1::1 metric 20");
    Patient { flags: "--nodes 8 --interface eth1", ..a }.cure("locators", "is routed out");
    assert_eq!(net.sh("a", "ip -6 route show 5f00:0:8::/48").lines().count(), 2);
}

#[test]
fn a_boundary_has_its_filter_and_an_inside_interface_has_none() {
    require_root!();
    let net = Net::up("s:host a:plain d:host", &["s a", "a d"]);
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "id = 3\ninterface = ['eth1']\nnamespace = 0x7A1C\nblock = '5f00::/32'")
        .unwrap();
    let config = format!("--config {}", file.path().display());
    let a = Patient { net: &net, node: "a", flags: &config };
    assert_eq!(
        a.check("interfaces")["note"],
        "inside: eth1; boundary: none; closed to probes: eth0"
    );

    let guarded = format!("{config} --boundary eth0");
    let fix = Patient { flags: &guarded, ..a }
        .cure("interfaces", "eth0 is a boundary, but has no filter");
    assert!(is_silent(&net) && fix.ends_with("--block 5f00::/32 --namespace 0x7a1c"), "{fix}");
    let both = format!("{config} --interface eth0,eth1");
    Patient { flags: &both, ..a }.cure("interfaces", "eth0 is inside the domain, but an earlier");
    net.answer("");
}

#[test]
fn no_boundary_is_advised_where_probes_cross() {
    require_root!();
    let net = Net::up("s:host a:plain d:host", &["s a", "a d"]);
    net.sh(
        "a",
        "for name in port parent underlay; do ip link add name $name up type veth; done
        ip link add name bridge up type bridge; ip link set port master bridge
        ip link add link parent name child up type macvlan
        ip link add name tunnel up type vxlan id 1 dev underlay dstport 4789
        ip link add name shaper up type ifb; tc qdisc add dev eth0 ingress
        tc filter add dev eth0 ingress u32 match u32 0 0 action mirred egress redirect dev shaper",
    );
    let inside = "--interface eth0,eth1,bridge,child,tunnel";
    let a = Patient { net: &net, node: "a", flags: inside };
    assert_eq!(a.check("interfaces")["status"], "ok");
    for name in ["port", "parent", "shaper"] {
        let flags = format!("{inside} --boundary {name}");
        let misled = Patient { flags: &flags, ..a };
        assert_eq!(only_fix(&misled.check("interfaces"), "Take it out of"), "");
        net.sh("a", &format!("'{FALCON}' node --attach --boundary {name}"));
        a.cure("interfaces", "an earlier boundary filter");
    }
}
