//! `falcon node --boundary` on real packets. The outside is `o`, behind `eth2` of the router `a`.

use std::net::{IpAddr, UdpSocket};
use std::time::Duration;

use falcon_lab::topology::Family;
use falcon_linux::dataplane::Hook;
use falcon_linux::socket::FrameSocket;
use falcon_testkit::{eventually, holds, output_of, require_root};
use nix::sys::signal::Signal;
use nix::sys::socket::{setsockopt, sockopt};
use serde_json::json;

use crate::net::{FAMILIES, Net, column};

pub(crate) const NODE: &str = "node --id 1 --interface eth0,eth1 --boundary eth2";

fn domain() -> Net {
    domain_over(Family::Ipv6)
}

fn domain_over(family: Family) -> Net {
    Net::over(family, "s:host a:plain d:host o:host", &["s a", "a d", "o a"])
}

/// How many programs each hook of one of the router's interfaces has.
pub(crate) fn programs(net: &Net, interface: &str) -> [usize; 2] {
    let ifindex = net.ifindex("a", interface);
    net.namespace("a")
        .run(|| [Hook::Ingress, Hook::Egress].map(|hook| hook.programs(ifindex).unwrap().len()))
        .unwrap()
}

fn is_answered(net: &Net, from: &str, to: &str, timeout: &str) -> bool {
    let mut trace =
        net.falcon(from, &format!("trace {} --count 1 --timeout {timeout}", net.address(to)));
    trace.output().unwrap().status.success()
}

/// The traffic class with which a datagram that is sent with this one reaches `tap`.
fn class_on_arrival(net: &Net, from: &str, to: IpAddr, tap: [&str; 2], class: i32) -> u8 {
    let tap = net.namespace(tap[0]).run(|| FrameSocket::open(tap[1], 1 << 20)).unwrap().unwrap();
    let socket = net.namespace(from).run(|| UdpSocket::bind("[::]:0")).unwrap().unwrap();
    setsockopt(&socket, sockopt::Ipv6TClass, &class).unwrap();
    setsockopt(&socket, sockopt::Ipv4Tos, &class).unwrap();
    eventually(|| {
        socket.send_to(b"marked", (to, 9)).unwrap();
        while let Some(frame) = tap.receive(&mut [0; 128]) {
            match frame[14..] {
                [0x45, class, .., b'm', b'a', b'r', b'k', b'e', b'd'] if frame[23] == 17 => {
                    let sum: u32 = frame[14..34]
                        .chunks(2)
                        .map(|pair| u32::from(pair[0]) << 8 | u32::from(pair[1]))
                        .sum();
                    assert_eq!(sum % 0xffff, 0, "the header's checksum");
                    return Ok(class);
                }
                [high, low, _, _, _, _, 17, .., b'm', b'a', b'r', b'k', b'e', b'd'] => {
                    return Ok(high << 4 | low >> 4);
                }
                _ => {}
            }
        }
        Err("nothing has arrived".to_owned())
    })
}

#[test]
fn no_probe_crosses_either_way_until_the_filter_is_detached() {
    require_root!();
    FAMILIES.map(domain_over).iter().for_each(assert_no_probe_crosses);
}

fn assert_no_probe_crosses(net: &Net) {
    let node = net.daemon("a", &NODE.replace("eth0,eth1", "eth0,eth1,eth2"));
    assert_eq!(column(&net.answer(""), "node"), json!([1]));
    assert!(!is_answered(net, "o", "d", "100ms") && !is_answered(net, "s", "o", "100ms"));
    assert!(net.refusal("a", "node --detach").contains("still guards eth2"));
    assert!(net.refusal("a", "node --id 2 --boundary eth2").contains("already serves eth2"));
    let (is_clean, log) = node.end(Signal::SIGTERM);
    assert!(is_clean && log.contains("at the boundary: falcon_option="), "{log}");

    assert_eq!([programs(net, "eth1"), programs(net, "eth2")], [[0, 0], [1, 1]]);
    assert!(!is_answered(net, "o", "d", "100ms"));
    let mut forgetful =
        crate::net::Process::spawn(&mut net.falcon("a", "node --id 1 --interface eth2"));
    forgetful.await_log("eth2: an earlier boundary filter");
    forgetful.end(Signal::SIGTERM);
    let detach = || output_of(&mut net.falcon("a", "node --detach"));
    assert_eq!(
        [detach(), detach()],
        ["The boundary filter is off eth2.\n", "No boundary filter is attached.\n"]
    );
    assert!(is_answered(net, "o", "d", "60s") && is_answered(net, "s", "o", "60s"));
}

#[test]
fn transit_traffic_loses_the_priority_class_and_the_routers_own_keeps_it() {
    require_root!();
    let net = domain();
    net.sh("a", "ip address add 192.0.2.1/25 dev eth2; ip address add 192.0.2.129/25 dev eth1; sysctl net.ipv4.ip_forward=1");
    net.sh("o", "ip address add 192.0.2.2/25 dev eth0; ip route add default via 192.0.2.1");
    net.sh("d", "ip address add 192.0.2.130/25 dev eth0; ip route add default via 192.0.2.129");
    let _node = net.daemon("a", NODE);
    let v6 = ["o", "a", "d"].map(|node| net.address(node).parse().unwrap());
    let v4 =
        [2, 1, 130].map(|host| std::net::Ipv4Addr::new(192, 0, 2, host).to_ipv6_mapped().into());
    // DSCP 48 and 46, each with ECT(1).
    let (priority, other) = (0xc1, 0xb9);
    for [outside, router, inside] in [v6, v4] {
        for (from, to, tap) in [("o", inside, "d"), ("d", outside, "o")] {
            let arrives = |class| class_on_arrival(&net, from, to, [tap, "eth0"], class);
            assert_eq!([priority, other].map(arrives), [1, 0xb9], "to {to}");
        }
        assert_eq!(class_on_arrival(&net, "a", outside, ["o", "eth0"], priority), 0xc1);
        assert_eq!(class_of_own(&net, router), 0xc1);
    }
    // As on an uplink that takes router advertisements. Linux goes on forwarding.
    net.sh("a", "sysctl net.ipv6.conf.eth2.forwarding=0");
    assert_eq!(class_on_arrival(&net, "o", v6[2], ["d", "eth0"], priority), 1);
    assert_eq!(class_of_own(&net, v6[1]), 0xc1);
}

/// As the router's own socket sees it, since a tap comes before the filter.
fn class_of_own(net: &Net, router: IpAddr) -> u8 {
    use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg};
    use std::os::fd::AsRawFd;

    let [sender, receiver] = ["o", "a"]
        .map(|node| net.namespace(node).run(|| UdpSocket::bind("[::]:179")).unwrap().unwrap());
    setsockopt(&sender, sockopt::Ipv6TClass, &0xc1)
        .and(setsockopt(&sender, sockopt::Ipv4Tos, &0xc1))
        .unwrap();
    setsockopt(&receiver, sockopt::Ipv6RecvTClass, &true)
        .and(setsockopt(&receiver, sockopt::IpRecvTos, &true))
        .unwrap();
    receiver.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    sender.send_to(b"", (router, 179)).unwrap();
    let mut control = [0; 128];
    let message =
        recvmsg::<()>(receiver.as_raw_fd(), &mut [], Some(&mut control), MsgFlags::empty())
            .unwrap();
    match message.cmsgs().unwrap().next() {
        Some(ControlMessageOwned::Ipv6TClass(class)) => class as u8,
        Some(ControlMessageOwned::Ipv4Tos(class)) => class,
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_tunnel_can_be_a_boundary_and_is_guarded_again_when_it_comes_back() {
    require_root!();
    let net = domain();
    let add = "ip tuntap add dev tunnel mode tun; ip link set tunnel up";
    net.sh("a", add);
    let mut node = net.daemon("a", "node --id 1 --boundary tunnel");
    assert_eq!(programs(&net, "tunnel"), [1, 1]);
    net.sh("a", &format!("ip link del tunnel; {add}; ip route add 2001:db8::/32 dev tunnel"));
    eventually(|| holds(programs(&net, "tunnel") == [1, 1], "unguarded"));
    net.refusal("a", "trace 2001:db8::1 --count 1 --timeout 1ms");
    // The probe, and the check probe before it.
    node.await_log("at the boundary: falcon_option=2");
}

#[test]
fn a_link_whose_frames_the_filter_cannot_read_is_refused() {
    require_root!();
    let net = domain();
    assert!(net.refusal("a", "node --id 1 --boundary eth2,lo").contains("lo carries neither"));
    assert_eq!([programs(&net, "lo"), programs(&net, "eth2")], [[0, 0]; 2]);
}

#[test]
fn a_reload_works_while_a_named_interface_is_away() {
    require_root!();
    let net = domain();
    let add = "ip tuntap add dev tunnel mode tun; ip tuntap add dev inner mode tap";
    net.sh("a", add);
    let mut node = net.daemon("a", "node --id 1 --interface inner --boundary tunnel,eth2");
    net.sh("a", "ip link del tunnel; ip link del inner");
    node.reload("reloaded");
    net.sh("a", add);
    let counts = || ["tunnel", "inner", "eth2"].map(|name| programs(&net, name));
    eventually(|| holds(counts() == [[1, 1]; 3], counts()));
}

#[test]
fn detaching_opens_no_more_than_was_named() {
    require_root!();
    let (net, file) = (domain(), tempfile::NamedTempFile::new().unwrap());
    net.daemon("a", "node --id 1 --boundary eth1,eth2").end(Signal::SIGKILL);
    assert!(net.refusal("a", "node --detach --interface eth2").contains("name no boundary"));
    std::fs::write(&file, "boundary = ['eth2']").unwrap();
    output_of(&mut net.falcon("a", &format!("node --detach --config {}", file.path().display())));
    assert_eq!([programs(&net, "eth1"), programs(&net, "eth2")], [[1, 1], [0, 0]]);
}
