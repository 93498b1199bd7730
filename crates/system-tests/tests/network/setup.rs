//! `falcon setup` and `falcon remove`, on a machine that is a lab's node with files and a systemd of its own.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Output;

use falcon_lab::topology::Family;
use falcon_testkit::{output_of, require_root};
use nix::sys::signal::Signal;
use tempfile::TempDir;

use crate::boundary::programs;
use crate::net::{FALCON, Net};
use crate::site;

/// Only notes what it is asked, and which units are enabled.
const SYSTEMCTL: &str = r#"#!/bin/sh
cd /etc/systemd
case $1 in
    is-*) exec test -e "$2" ;;
    enable) touch "$2" ;;
    disable) rm "$3" ;;
esac
echo "$*" >>calls
"#;

struct Machine<'a>(&'a Net, &'a str, TempDir);

impl<'a> Machine<'a> {
    fn new(net: &'a Net, node: &'a str) -> Self {
        let root = TempDir::new().unwrap();
        for directory in ["etc/falcon", "etc/systemd", "run/systemd/system"] {
            fs::create_dir_all(root.path().join(directory)).unwrap();
        }
        for daemon in ["node", "manager"] {
            fs::write(root.path().join(format!("etc/falcon/{daemon}.toml")), packaged(daemon))
                .unwrap();
        }
        let systemctl = root.path().join("systemctl");
        fs::write(&systemctl, SYSTEMCTL).unwrap();
        fs::set_permissions(systemctl, fs::Permissions::from_mode(0o755)).unwrap();
        Self(net, node, root)
    }

    fn run(&self, arguments: &str) -> Output {
        let script = format!(
            "mount -n --bind run /run; mount -n --bind etc /etc; PATH=$PWD:$PATH exec {FALCON} {arguments}"
        );
        let mut command = self.0.namespace(self.1).command("unshare");
        command
            .args(["--pid", "--fork", "--mount-proc", "sh", "-ec", &script])
            .current_dir(&self.2)
            .output()
            .unwrap()
    }

    #[track_caller]
    fn says(&self, arguments: &str) -> String {
        let output = self.run(arguments);
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    fn path(&self, name: &str) -> String {
        format!("{}/etc/{name}", self.2.path().display())
    }

    fn file(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }
}

fn packaged(daemon: &str) -> String {
    fs::read_to_string(format!("{}/../../packaging/etc/{daemon}.toml", env!("CARGO_MANIFEST_DIR")))
        .unwrap()
}

fn site() -> Net {
    let net = Net::over(Family::Ipv4, "s:host a:plain d:host:responder=false", &["s a", "a d"]);
    net.sh("s", "ip route add default via 172.17.0.2");
    net.sh("a", "ip route add default via 172.17.1.3");
    site::masquerade(&net);
    net
}

#[test]
fn a_site_is_set_up_by_one_command_on_each_machine_and_cleared_by_another() {
    require_root!();
    let net = site();
    let [router, host] = ["a", "s"].map(|node| Machine::new(&net, node));
    assert!(host.says("setup").contains("No router answers for the outside"));
    let proposal = router.says("setup");
    for line in [
        "interface = [\"eth0\"]",
        "boundary = [\"eth1\"]",
        "answer = [\"172.16.0.1/32\", \"172.17.0.0/24\"]",
    ] {
        assert!(proposal.contains(line), "{proposal}");
    }
    assert_eq!(
        [router.file("falcon/node.toml"), router.file("systemd/calls")],
        [packaged("node"), String::new()]
    );

    router.says("setup --apply");
    assert!(
        router
            .file("systemd/calls")
            .ends_with("enable falcon-node.service\nrestart falcon-node.service\n")
    );
    let node = net.daemon("a", &format!("node --config {}", router.path("falcon/node.toml")));
    assert_eq!(net.answer("")["partial"], true);
    host.says("setup --apply");
    assert!(
        host.file("falcon/manager.toml")
            .ends_with("probe = [\"private\", \"on-link\", \"0.0.0.0/0\"]\n")
    );
    let drop_in = "systemd/system/falcon-manager.service.d/falcon-setup.conf";
    assert!(host.file(drop_in).contains("tcp_congestion_control=falcon\n"));
    net.daemon("s", &format!("manager --config {}", host.path("falcon/manager.toml")));

    node.end(Signal::SIGTERM);
    let written = router.file("falcon/node.toml");
    assert!(router.says("remove").contains("The boundary filter is off eth1."));
    assert!(host.says("remove").contains("falcon-manager is stopped"));
    assert_eq!(programs(&net, "eth1"), [0, 0]);
    assert_eq!(
        [router.file("falcon/node.toml"), router.file("falcon/node.toml.1")],
        [packaged("node"), written]
    );
    assert_eq!(
        [host.file("falcon/manager.toml"), host.file(drop_in)],
        [packaged("manager"), String::new()]
    );
    assert!(router.says("remove").starts_with("Nothing is left."));
}

#[test]
fn what_somebody_has_typed_is_kept_and_a_lab_is_not_taken_for_the_machine() {
    require_root!();
    let net = site();
    let router = Machine::new(&net, "a");
    fs::write(router.path("falcon/node.toml"), "id = 7\n").unwrap();
    let refusal = String::from_utf8(router.run("setup --apply").stderr).unwrap();
    assert!(refusal.contains("has settings already"), "{refusal}");
    router.says("remove");
    assert_eq!(router.file("falcon/node.toml"), "id = 7\n");

    let inner = output_of(&mut net.falcon("a", "setup --interface eth0,eth1 --talkers 10.0.0.1"));
    assert!(
        !inner.contains("boundary =") && inner.contains("talkers = [\"10.0.0.1/32\"]"),
        "{inner}"
    );
    assert!(net.refusal("a", "setup --boundary eht1").contains("no interface `eht1`"));
    // The same files, but the machine's own first process.
    let script = format!(
        "mount -n --bind run /run; mount -n --bind etc /etc; PATH=$PWD:$PATH exec {FALCON} remove"
    );
    let output = net
        .namespace("a")
        .command("unshare")
        .args(["-m", "sh", "-ec", &script])
        .current_dir(&router.2)
        .output();
    assert!(String::from_utf8(output.unwrap().stderr).unwrap().contains("is a network namespace"));
}

#[test]
fn nothing_is_proposed_that_would_let_probes_out() {
    require_root!();
    let net = site();
    net.sh("a", "ip route del default");
    assert!(net.refusal("a", "setup").contains("name the uplink with --boundary"));
    net.sh("a", "ip address add 100.64.0.2/24 dev eth1");
    let proposal = output_of(&mut net.falcon("a", "setup"));
    assert!(
        proposal.contains("boundary = [\"eth1\"]") && !proposal.contains("100.64"),
        "{proposal}"
    );

    net.sh("a", "ip route add default via 172.17.1.3");
    let _node = net.daemon("a", "node --interface eth0,eth1 --answer 172.16.0.0/12");
    assert!(output_of(&mut net.falcon("s", "setup")).contains("No router answers for the outside"));
}
