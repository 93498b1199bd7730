//! Link aggregation groups (F28), which only a distribution's kernel has.

use std::net::{Ipv6Addr, UdpSocket};

use falcon_linux::NetworkNamespace;
use falcon_linux::netlink::Netlink;
use falcon_linux::socket::{Batch, Neighbour, PacketSocket};
use falcon_testkit::{eventually, holds, output_of, require_root};
use serde_json::{Value, json};

use crate::net::{FALCON, Process, column, datagram};

const RECEIVER: &str = "fd00:9::1";
const FROZEN: &str = "tbf rate 80bit burst 1600 limit 1mb";

struct Machine(NetworkNamespace);

impl Machine {
    fn new() -> Self {
        let machine = Self(NetworkNamespace::new().unwrap());
        machine.sh("cd /proc/sys/net/ipv6/conf; echo 0 >default/accept_dad; echo 1 >all/forwarding
                    ip link set lo up");
        machine
    }

    #[track_caller]
    fn sh(&self, script: &str) -> String {
        output_of(self.0.command("sh").args(["-ec", script]))
    }

    fn spawn(&self, arguments: &str) -> Process {
        Process::spawn(self.0.command(FALCON).args(arguments.split_whitespace()))
    }

    fn daemon(&self, arguments: &str) -> Process {
        let mut daemon = self.spawn(arguments);
        daemon.await_log(" ready");
        daemon
    }

    fn ifindex(&self, name: &str) -> u32 {
        self.0.run(|| Netlink::open().unwrap().link_named(name).unwrap().unwrap().index).unwrap()
    }

    /// The bond `fore` is a round robin. The far end, `back`, hears all members but sends on the
    /// first, so that a reply which was left to it would come back on the wrong one.
    fn bond_to(&self, next: &Self, subnet: u8) {
        self.sh(&format!(
            "ip link add fore up type bond mode balance-rr
             ip address add fd00:{subnet}::1/64 dev fore
             tc qdisc add dev fore clsact
             tc filter add dev fore egress u32 match u32 0 0 action skbedit queue_mapping 1"
        ));
        next.sh(&format!(
            "ip link add back up type bond mode active-backup all_slaves_active 1
             ip address add fd00:{subnet}::2/64 dev back"
        ));
        (0..2).for_each(|member| self.add_member(next, member));
    }

    fn add_member(&self, next: &Self, member: u8) {
        self.sh(&format!(
            "ip link add fore{member} type veth peer name back{member} netns {}
             ip link set fore{member} master fore",
            next.0.path().display()
        ));
        next.sh(&format!("ip link set back{member} master back"));
    }

    /// Overrides the turns of `fore`: a packet's queue number picks the member that bears it.
    fn send_by(&self, member: &str) {
        self.sh(&format!(
            "for member in $(ip -br link show master fore | cut -d@ -f1); do
                 ip link set $member type bond_slave queue_id 0
             done
             ip link set fore{member} type bond_slave queue_id 1"
        ));
    }

    /// Freezes DSCP 10 on a member, in qdisc 13:, and fills that.
    fn load(&self, member: &str) {
        self.sh(&format!(
            "tc qdisc add dev {member} root handle 1: prio priomap 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0
             tc qdisc add dev {member} parent 1:3 handle 13: {FROZEN}
             tc filter add dev {member} parent 1: protocol ipv6 u32 match ip6 priority 0x28 0xfc flowid 1:3"
        ));
        let mut packet = datagram(Ipv6Addr::LOCALHOST, &[Ipv6Addr::LOCALHOST], &[0; 8], 1300);
        packet[..2].copy_from_slice(&[0x62, 0x80]);
        let nobody = Neighbour { ifindex: self.ifindex(member), mac: [2, 0, 0, 0, 0, 9] };
        let mut batch = Batch::default();
        (0..20).for_each(|_| batch.push(nobody, &packet));
        assert_eq!(self.0.run(|| PacketSocket::sender().unwrap().send(&mut batch)).unwrap(), 0);
    }

    fn backlog(&self, member: &str) -> Value {
        let shown = self.sh(&format!("tc -s -j qdisc show dev {member} root"));
        serde_json::from_str::<Value>(&shown).unwrap()[0]["backlog"].clone()
    }

    /// Traces until some answer's hops have these values in these fields.
    #[track_caller]
    fn sees(&self, expected: impl Fn() -> Value) {
        eventually(|| {
            let mut trace = self.spawn(&format!("trace {RECEIVER} --json -c 2 --dscp 10"));
            let lines: Vec<Value> =
                trace.output().map(|line| serde_json::from_str(&line).unwrap()).collect();
            let expected = expected();
            let matches = |line| {
                expected.as_object().unwrap().iter().all(|(key, all)| column(line, key) == *all)
            };
            holds(lines.iter().any(matches), (&expected, &lines))
        });
    }
}

/// `s - a = b = d`, with both nodes and the responder. `b` routes onward only what came by its bond.
fn bonded_line() -> ([Machine; 4], [Process; 3]) {
    let [s, a, b, d] = [(); 4].map(|()| Machine::new());
    s.sh(&format!(
        "ip link add eth up type veth peer name eth netns {}; ip address add fd00:1::1/64 dev eth",
        a.0.path().display()
    ));
    a.sh("ip link set eth up; ip address add fd00:1::2/64 dev eth");
    a.bond_to(&b, 2);
    b.bond_to(&d, 3);
    s.sh("ip route add default via fd00:1::2");
    a.sh("ip route add default via fd00:2::2");
    b.sh("ip route add default via fd00:2::1
          ip route add default via fd00:3::2 table 9; ip -6 rule add iif back to fd00:9::/64 table 9");
    d.sh(&format!("ip address add {RECEIVER} dev lo; ip route add default via fd00:3::1"));
    let daemons = [
        a.daemon("node --id 1 --interface eth,fore --queue fore:10=13:"),
        b.daemon("node --id 2 --interface back,fore"),
        d.daemon("responder --allow fd00::/16"),
    ];
    ([s, a, b, d], daemons)
}

#[test]
#[ignore = "needs a stock kernel: make test-stock-kernel"]
fn a_bond_reports_its_member_link() {
    require_root!();
    let ([s, a, b, _d], _daemons) = bonded_line();
    a.load("fore1");
    b.load("fore1");
    assert!(a.backlog("fore1").as_u64() > Some(20_000));
    for first in ["0", "1"] {
        let depth = |router: &Machine, member| match member {
            "0" => json!(0),
            _ => router.backlog("fore1"),
        };
        for second in ["0", "1"] {
            a.send_by(first);
            b.send_by(second);
            s.sees(|| {
                json!({
                    "ingress": [a.ifindex("eth"), b.ifindex(&format!("back{first}"))],
                    "egress": [a.ifindex(&format!("fore{first}")), b.ifindex(&format!("fore{second}"))],
                    "queue_bytes": [depth(&a, first), depth(&b, second)],
                })
            });
        }
    }

    let flow = s.0.run(|| UdpSocket::bind("[::]:4000")).unwrap().unwrap();
    let mut trace =
        s.spawn(&format!("trace {RECEIVER} --json -c 1 --timeout 30s --follow udp:4000:9"));
    eventually(|| {
        flow.send_to(&[0], (RECEIVER, 9)).unwrap();
        holds(trace.child.try_wait().unwrap().is_some(), "the trace runs on")
    });
    let line = serde_json::from_str(&trace.output().next().unwrap()).unwrap();
    assert_eq!(column(&line, "node"), json!([1, 2]), "a followed flow is routed as on the bond");
    assert_eq!(column(&line, "on_flows_path"), json!([null, null]), "the bond picks the member");
}

#[test]
#[ignore = "needs a stock kernel: make test-stock-kernel"]
fn a_node_follows_members_and_serves_a_bond_whole_while_it_has_a_qdisc() {
    require_root!();
    let ([s, a, b, _d], [mut node, _other, _responder]) = bonded_line();
    b.send_by("0");
    let leaves_by = |name| {
        s.sees(|| json!({ "node": [1, 2], "egress": [a.ifindex(name), b.ifindex("fore0")] }));
    };
    a.add_member(&b, 2);
    a.send_by("2");
    node.await_log("fore2: attached");
    leaves_by("fore2");

    a.sh("tc qdisc add dev fore root pfifo");
    node.await_log("served as one link");
    leaves_by("fore");

    a.sh("tc qdisc del dev fore root");
    leaves_by("fore2");
    node.await_log("fore2: attached");
    a.sh("ip link set fore2 nomaster");
    node.await_log("fore2: no longer served");
}

#[test]
#[ignore = "needs a stock kernel: make test-stock-kernel"]
fn a_responder_answers_in_a_vlan_over_a_bond_and_on_a_bridge() {
    require_root!();
    let [s, d] = [(); 2].map(|()| Machine::new());
    s.bond_to(&d, 2);
    d.sh(&format!("ip address add {RECEIVER} dev lo"));
    let _responder = d.daemon("responder --allow fd00::/16");
    s.sh("ip link add tagged up link fore type vlan id 5; ip address add fd00:5::1/64 dev tagged
          ip route add default via fd00:5::2");
    d.sh("ip link add tagged up link back type vlan id 5; ip address add fd00:5::2/64 dev tagged");
    // The source hears an answer on any interface, so one without its tag has to be dropped.
    s.sh("for member in fore0 fore1; do
              tc qdisc add dev $member clsact
              tc filter add dev $member ingress protocol ipv6 u32 match u32 0 0 action drop
          done");
    let is_answered = || {
        eventually(|| {
            let mut trace = s.spawn(&format!("trace {RECEIVER} --json -c 1"));
            let lines: Vec<_> = trace.output().collect();
            holds(lines.iter().any(|line| line.contains(r#""status":"ok""#)), lines)
        });
    };
    is_answered();
    d.sh("ip link add span up type bridge; ip address flush dev tagged
          ip link set tagged master span; ip address add fd00:5::2/64 dev span");
    is_answered();
}
