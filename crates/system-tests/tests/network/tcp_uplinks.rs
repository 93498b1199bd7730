//! The manager's probes on a host with several uplinks.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use falcon_linux::socket::FrameSocket;
use falcon_testkit::{eventually, holds, require_root};
use nix::sys::socket::{setsockopt, sockopt};

use crate::net::Net;
use crate::tcp::{MANAGED, SLOW};

#[test]
fn probes_leave_by_their_sockets_uplink_on_a_host_with_two() {
    require_root!();
    let net =
        Net::up(&format!("{MANAGED} r:falcon d:host"), &["s r", "s r", &format!("r d; {SLOW}")]);
    for policy in [0, 1] {
        net.sh("s", &format!("echo {policy} >/proc/sys/net/ipv6/fib_multipath_hash_policy"));
        for peer in 1..=8 {
            let peer = format!("fd00:fa1c:9:{policy}::{peer}");
            net.sh("d", &format!("ip addr add {peer}/128 dev lo nodad"));
            net.sh("r", &format!("ip route add {peer} via fd00:fa1c:3::3"));
            let hops = "nexthop via fd00:fa1c:1::2 nexthop via fd00:fa1c:2::2";
            net.sh("s", &format!("ip route add {peer} src {} {hops}", net.address("s")));
            // A timeout may move a socket.
            eventually(|| {
                let [data, probes] = uplinks_of_a_transfer(&net, &peer);
                assert!(data.len() > 1 || probes.is_subset(&data), "{peer}: {data:?}, {probes:?}");
                holds(data.len() == 1 && !probes.is_empty(), (data, probes))
            });
        }
    }
}

/// The interfaces of `r` by which a socket's data comes, and its probes.
fn uplinks_of_a_transfer(net: &Net, peer: &str) -> [BTreeSet<&'static str>; 2] {
    let tap = |name| {
        (name, net.namespace("r").run(|| FrameSocket::open(name, 4 << 20)).unwrap().unwrap())
    };
    let taps = ["eth0", "eth1"].map(tap);
    let listener = net.namespace("d").run(|| TcpListener::bind((peer, 0))).unwrap().unwrap();
    let connect = || TcpStream::connect(listener.local_addr().unwrap());
    // The kernel installs a new address's local route in the background.
    let mut sending =
        eventually(|| net.namespace("s").run(connect).unwrap().map_err(|error| error.to_string()));
    setsockopt(&sending, sockopt::TcpCongestion, &"falcon".into()).unwrap();
    let mut receiving = listener.accept().unwrap().0;
    for _ in 0..8 {
        sending.write_all(&[0; 3000]).unwrap();
        receiving.read_exact(&mut [0; 3000]).unwrap();
    }
    let peer = peer.parse::<std::net::Ipv6Addr>().unwrap().octets();
    let mut seen = [BTreeSet::new(), BTreeSet::new()];
    for (name, tap) in &taps {
        while let Some(frame) = tap.receive(&mut [0; 64]) {
            if frame.get(38..54) == Some(&peer) {
                seen[usize::from(frame[20] == 0)].insert(*name);
            }
        }
    }
    seen
}
