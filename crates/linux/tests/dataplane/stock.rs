//! What only a distribution's kernel has: its qdiscs, bonding and SRv6.

mod end_x;

use falcon_linux::queues::Settings;
use falcon_testkit::{eventually, holds, require_root};

use crate::qdiscs::{counts, link_counts, naming, tc_shows};
use crate::rig::{FROZEN, Rig, enqueue, sh};

/// The depth and the bytes sent that a reply reads for `class`, once `tc -s` shows the same of `qdisc`.
#[track_caller]
fn agreed(rig: &Rig, ifindex: u32, class: u8, (device, qdisc): (&str, &str)) -> (u32, u32) {
    eventually(|| {
        let (read, shown) = (counts(rig.read(ifindex, class)), tc_shows(device, qdisc));
        holds([read] == shown[..], (qdisc, read, shown)).map(|()| read)
    })
}

/// The same of the whole link, which needs no knowledge of classes or flows.
#[track_caller]
fn agreed_on_link(rig: &Rig, ifindex: u32, (device, qdisc): (&str, &str)) -> (u32, u32) {
    eventually(|| {
        let (read, shown) = (link_counts(rig.read(ifindex, 0)), tc_shows(device, qdisc));
        holds([read] == shown[..], (qdisc, read, shown)).map(|()| read)
    })
}

/// A frozen TBF lets the first of `frames` go, and on a slow machine one more.
#[track_caller]
fn assert_holds_back(depth: u32, frames: u32) {
    assert!([1, 2].map(|gone| (frames - gone) * 1000).contains(&depth), "{depth} of {frames}");
}

#[test]
#[ignore = "needs a stock kernel: make test-stock-kernel"]
fn prio_is_read_whole_or_by_the_band_that_is_named() {
    require_root!();
    let mut rig = Rig::new();
    let ifindex = rig.add_veth("out", "");
    sh(&format!(
        "tc qdisc add dev out root handle 1: prio
         for band in 1 2; do tc qdisc add dev out parent 1:$band handle 1$band: tbf {FROZEN} limit 1mb; done
         tc filter add dev out parent 1: protocol ipv6 u32 match ip6 priority 0x28 0xfc flowid 1:1"
    ));
    rig.describe(ifindex, &naming(&[(10, "11:"), (12, "1:2"), (14, "1:3")]));
    enqueue(ifindex, 10, 0, 10);
    enqueue(ifindex, 0, 0, 30);

    assert_holds_back(agreed(&rig, ifindex, 10, ("out", "tbf 11:")).0, 10);
    assert_holds_back(agreed(&rig, ifindex, 12, ("out", "tbf 12:")).0, 30);
    assert_eq!(agreed(&rig, ifindex, 14, ("out", "pfifo 0: 1:3")), (0, 0));
    let (depth, sent) = agreed_on_link(&rig, ifindex, ("out", "prio"));
    assert!(depth >= 36_000 && depth + sent == 40_000, "{depth} + {sent}");
}

#[test]
#[ignore = "needs a stock kernel: make test-stock-kernel"]
fn fq_fq_codel_and_pfifo_fast_give_only_the_links_backlog_until_a_packet_is_timed() {
    require_root!();
    let mut rig = Rig::new();
    for kind in ["fq", "fq_codel", "pfifo_fast"] {
        let ifindex = rig.add_veth(kind, "");
        sh(&format!(
            "tc qdisc add dev {kind} root handle 1: tbf {FROZEN} limit 1mb
             tc qdisc add dev {kind} parent 1:1 handle 2: {kind}"
        ));
        rig.describe(ifindex, &naming(&[(10, "2:")]));
        (1..=4).for_each(|flow| enqueue(ifindex, 0, flow, 5));
        assert_holds_back(agreed_on_link(&rig, ifindex, (kind, "tbf")).0, 20);
        let untimed = rig.read(ifindex, 10);
        assert_eq!((untimed.depth, untimed.delay), (None, None), "{kind}: other flows' backlog");
    }
}

/// A veth never pushes back, so at its root only a qdisc that paces holds anything.
#[test]
#[ignore = "needs a stock kernel: make test-stock-kernel"]
fn fq_fq_codel_and_pfifo_fast_are_read_at_the_root() {
    require_root!();
    let mut rig = Rig::new();
    let ifindex = rig.add_veth("out", "");
    for kind in ["fq", "fq_codel", "pfifo_fast"] {
        sh(&format!("tc qdisc replace dev out root {kind}"));
        rig.describe(ifindex, &Settings::default());
        enqueue(ifindex, 0, 0, 7);
        assert_eq!(agreed(&rig, ifindex, 0, ("out", kind)), (0, 7000), "{kind}");
    }

    // At its slowest, fq sends a frame each second.
    sh("tc qdisc replace dev out root fq maxrate 8kbit");
    rig.describe(ifindex, &Settings::default());
    enqueue(ifindex, 0, 0, 60);
    let (depth, sent) = agreed_on_link(&rig, ifindex, ("out", "fq"));
    assert!(depth > 0 && depth + sent == 60_000, "{depth} + {sent}");
}

#[test]
#[ignore = "needs a stock kernel: make test-stock-kernel"]
fn mq_is_read_with_the_kernels_own_children_and_with_loaded_ones() {
    require_root!();
    let mut rig = Rig::new();
    let ifindex = rig.add_veth("out", "numtxqueues 3 numrxqueues 3");
    let load = || (0..48).for_each(|flow| enqueue(ifindex, 0, flow, 2));
    sh("tc qdisc add dev out root handle 1: mq");
    rig.describe(ifindex, &Settings::default());
    load();
    assert_eq!(tc_shows("out", "mq"), [(0, 96_000)]);
    let idle = rig.read(ifindex, 0);
    assert_eq!((idle.depth, idle.link_sent), (Some(0), Some(96_000)));

    for (ring, kind) in (1..).zip(["fq", "fq_codel", "pfifo_fast"]) {
        sh(&format!(
            "tc qdisc add dev out parent 1:{ring} handle 1{ring}: tbf {FROZEN} limit 1mb
             tc qdisc add dev out parent 1{ring}:1 handle 2{ring}: {kind}"
        ));
    }
    rig.describe(ifindex, &Settings::default());
    load();
    assert!(agreed_on_link(&rig, ifindex, ("out", "mq")).0 >= 90_000);
}

#[test]
#[ignore = "needs a stock kernel: make test-stock-kernel"]
fn a_bond_knows_its_members_and_has_no_reading_before_a_packet_has_shown_which_it_uses() {
    require_root!();
    let mut rig = Rig::new();
    sh(&format!(
        "ip link add bond address 02:00:00:00:00:01 type bond mode active-backup
         for member in first second; do
             ip link add $member type veth peer name $member-peer
             ip link set $member-peer up; ip link set $member master bond
         done
         ip link set bond up
         tc qdisc add dev first root tbf {FROZEN} limit 1mb"
    ));
    let [bond, member, peer] =
        ["bond", "first", "first-peer"].map(|name| rig.netlink.link_named(name).unwrap().unwrap());
    let ifindex = bond.index;
    assert_eq!((bond.is_bond, member.is_bond), (true, false));
    assert_eq!((member.bond, peer.bond), (Some(ifindex), None));
    eventually(|| {
        let shown = sh("ip -d link show bond");
        holds(shown.contains("state UP") && shown.contains("active_slave first"), shown)
    });
    rig.describe(ifindex, &Settings::default());
    enqueue(ifindex, 0, 0, 20);
    assert_holds_back(tc_shows("first", "tbf")[0].0, 20);
    assert_eq!(rig.read(ifindex, 0).depth, None);

    sh(&format!("tc qdisc add dev bond root tbf {FROZEN} limit 1mb"));
    rig.describe(ifindex, &Settings::default());
    enqueue(ifindex, 0, 0, 30);
    assert_holds_back(agreed(&rig, ifindex, 0, ("bond", "tbf")).0, 30);
}
