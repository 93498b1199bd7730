//! Starts, reloads, kills and flaps, and what a daemon keeps of its privileges.

use std::fs;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use falcon_lab::topology::link_mac;
use falcon_linux::dataplane::EmptyProgram;
use falcon_linux::socket::{Batch, FrameSocket, Neighbour, PacketSocket};
use falcon_testkit::{eventually, holds, require_root};
use falcon_wire::header::Request;
use nix::sys::signal::Signal;
use serde_json::json;

use crate::boundary::{NODE, programs};
use crate::net::{Net, Process, column, datagram};

/// One ordinary packet and one probe at a time, from one host to another across the router.
struct Crossing {
    socket: PacketSocket,
    batch: Batch,
    tap: FrameSocket,
    sent: usize,
    /// Ordinary packets, and probes.
    arrived: [usize; 2],
}

impl Crossing {
    const MARK: usize = 333;

    fn new(net: &Net, [from, to]: [&str; 2], router: [u8; 6]) -> Self {
        let [source, destination] = [from, to].map(|node| net.0.node(node).unwrap().1);
        let (router, mut batch) =
            (Neighbour { ifindex: net.ifindex(from, "eth0"), mac: router }, Batch::default());
        for header in [&[0, 0, 1, 4, 0, 0, 0, 0], Request::new(1, 1).probe_header(0).as_ref()] {
            batch
                .push(router, &datagram(source, &[destination], header, Self::MARK - header.len()));
        }
        let socket = net.namespace(from).run(PacketSocket::sender).unwrap().unwrap();
        let tap = net.namespace(to).run(|| FrameSocket::open("eth0", 16 << 20)).unwrap().unwrap();
        Self { socket, batch, tap, sent: 0, arrived: [0; 2] }
    }

    fn count(&mut self) -> [usize; 2] {
        while let Some(frame) = self.tap.receive(&mut [0; 512]) {
            if frame.len() == 14 + 48 + Self::MARK && frame[21] == 63 {
                self.arrived[usize::from(frame[56] == 0x3e)] += 1;
            }
        }
        self.arrived
    }
}

#[test]
fn a_hundred_kills_and_restarts_lose_no_packet_let_none_across_and_pile_nothing_up() {
    require_root!();
    let net = Net::up(
        "s:host a:plain d:host:responder=false o:host:responder=false",
        &["s a", "a d", "o a"],
    );
    net.sh("d", &format!("ping -c 1 {}", net.address("o")));
    let (foreign, outer) = (EmptyProgram::load().unwrap(), net.ifindex("a", "eth2"));
    let _foreign = net.namespace("a").run(|| foreign.attach(outer)).unwrap().unwrap();
    net.sh("a", "tc qdisc add dev eth2 clsact; tc filter add dev eth2 ingress u32 match u8 1 1 at 9999 flowid 1:1");
    let filters = net.sh("a", "tc filter show dev eth2 ingress");
    let mut node = net.daemon("a", NODE);
    let mut ways = [(["o", "d"], link_mac(2, 1)), (["d", "o"], link_mac(1, 1))]
        .map(|(ends, mac)| Crossing::new(&net, ends, mac));

    let is_over = AtomicBool::new(false);
    thread::scope(|scope| {
        let restarts = scope.spawn(|| {
            for round in 0..110 {
                if round % 11 == 10 {
                    node.reload("reloaded");
                    assert!(node.end(Signal::SIGTERM).0);
                } else {
                    node.end(Signal::SIGKILL);
                }
                // One that dies while it starts.
                drop((round % 11 == 5).then(|| Process::spawn(&mut net.falcon("a", NODE))));
                node = net.daemon("a", NODE);
            }
            is_over.store(true, Relaxed);
            node
        });
        while !is_over.load(Relaxed) && !restarts.is_finished() {
            for way in &mut ways {
                assert_eq!(way.socket.send(&mut way.batch), 0);
                way.sent += 1;
                way.count();
            }
            thread::sleep(Duration::from_micros(100));
        }
        let _node = restarts.join().unwrap();
        assert_eq!([programs(&net, "eth1"), programs(&net, "eth2")], [[1, 1], [2, 2]]);
    });
    for way in &mut ways {
        eventually(|| holds(way.count()[0] >= way.sent, (way.arrived, way.sent)));
        assert_eq!(way.arrived, [way.sent, 0]);
        println!("{} of each kind were sent", way.sent);
    }
    assert_eq!(net.sh("a", "tc filter show dev eth2 ingress"), filters);
}

#[test]
fn a_reload_takes_a_good_file_whole_and_nothing_of_a_bad_one() {
    require_root!();
    let net = Net::up("s:host a:plain d:host:responder=false o:host", &["s a", "a d", "o a"]);
    let directory = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &str| fs::write(directory.path().join(name), text).unwrap();
    let start = |host, name: &str| {
        net.daemon(host, &format!("{name} --config {}", directory.path().join(name).display()))
    };
    let inside = "interface = ['eth0', 'eth1']";
    write("node", &format!("id = 1\n{inside}"));
    write("responder", "allow = ['fd00:fa1c::/32']");
    write("manager", "");
    let [mut node, mut responder, mut manager] =
        [start("a", "node"), start("d", "responder"), start("s", "manager")];
    let capacities = || column(&net.answer(""), "capacity_bps");

    write("node", &format!("id = 1\n{inside}\nboundary = ['eth2']\ncapacity = ['eth1=1Gbit']"));
    node.reload("reloaded");
    for (text, fault) in [
        ("id = 1\ninterfaces = ['eth0']", "node:2: `interfaces` is unknown"),
        ("id = 1\ninterface = ['eth0', 'eth9']", "no interface `eth9`"),
        ("id = 2\ninterface = ['eth0']", "needs a restart"),
        ("id = 1\ninterface = ['eth0']\nkeys = 'absent'", "absent: cannot be read"),
    ] {
        write("node", text);
        node.reload(fault);
        assert_eq!((capacities(), programs(&net, "eth2")), (json!([1_000_000_000]), [1, 1]));
    }
    write("node", &format!("id = 1\n{inside}"));
    node.reload("reloaded");
    assert_eq!((capacities(), programs(&net, "eth2")), (json!([10_000_000_000u64]), [1, 1]));
    assert!(node.end(Signal::SIGTERM).0);
    assert_eq!(programs(&net, "eth2"), [0, 0], "that was the node's own program, not the filter");
    let _node = start("a", "node");

    write("responder", "allow = []");
    responder.reload("responder:1: the responder would answer nobody");
    net.answer("");
    write("responder", "allow = ['2001:db8::/32']");
    responder.reload("reloaded");
    // With --all-paths there is no check probe to count.
    net.trace("--count 1 --timeout 1ms --all-paths");
    responder.await_log("not_allowed=1");
    write("manager", "probe_rate = 5");
    manager.reload("reloaded");
    write("manager", "cc = 'aimd'");
    manager.reload("needs a restart");
}

#[test]
fn a_flap_and_a_neighbours_new_address_heal_by_themselves() {
    require_root!();
    let net = Net::up("s:host a:falcon b:falcon d:host", &["s a", "a b", "b d"]);
    let is_whole =
        || net.answer_where("--timeout 100ms", |line| column(line, "queue_bytes") == json!([0, 0]));
    is_whole();
    let routes = net.sh(
        "a",
        "sysctl -q net.ipv6.conf.eth1.keep_addr_on_down=1; ip -6 route show proto boot dev eth1",
    );
    let restore: String =
        routes.lines().map(|route| format!("; ip -6 route replace {route} dev eth1")).collect();
    net.sh("a", &format!("ip link set eth1 down; ip link set eth1 up{restore}"));
    is_whole();
    net.sh("a", "ip link set eth1 address 02:99:00:00:00:01");
    net.sh("b", "ip neighbour flush dev eth0 nud all");
    is_whole();
}

#[test]
fn each_daemon_keeps_one_capability_at_most() {
    require_root!();
    let net = Net::up("s:host a:plain d:host:responder=false o:host", &["s a", "a d", "o a"]);
    // Any user could take these names.
    let squat = |name: &str| {
        UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(name).unwrap()).unwrap()
    };
    let _names = net
        .namespace("a")
        .run(|| ["falcon/node/2", "falcon/node/3", "falcon/node/4"].map(squat))
        .unwrap();
    let (net_admin, net_raw) = (1 << 12, 1 << 13);
    for (host, command, kept) in [
        ("a", NODE, net_admin),
        ("d", "responder --allow ::/0", net_raw),
        ("s", "manager --tcp", net_raw),
    ] {
        let daemon = net.daemon(host, command);
        let sets = ["CapEff", "CapPrm", "CapBnd", "CapInh", "CapAmb"]
            .map(|set| u64::from_str_radix(&daemon.status(set), 16).unwrap());
        assert_eq!(sets, [kept, kept, kept, 0, 0], "{command}");
        assert_eq!([daemon.status("NoNewPrivs"), daemon.status("Threads")], ["1", "1"]);
    }
}

#[test]
fn files_that_only_privilege_opens_are_still_read_again() {
    require_root!();
    let net = Net::up("s:host d:host:responder=false", &["s d"]);
    let home = tempfile::tempdir().unwrap();
    let (net_raw, read_any) = (1 << 13, 1 << 2);
    for (flag, text) in [
        ("keys", format!("1 {:032}", 7)),
        ("sids", "router = []".to_owned()),
        ("config", String::new()),
    ] {
        let path = home.path().join(flag).display().to_string();
        fs::write(&path, text).unwrap();
        for (owner, kept) in [(0, net_raw), (1234, net_raw | read_any)] {
            net.sh("d", &format!("chmod 600 {path}; chown {owner} {path}"));
            let mut responder = net.daemon("d", &format!("responder --allow ::/0 --{flag} {path}"));
            assert_eq!(u64::from_str_radix(&responder.status("CapPrm"), 16), Ok(kept), "{flag}");
            responder.reload("reloaded");
        }
    }
}
