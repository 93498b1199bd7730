//! The leaves and their rates, for trees of qdiscs that this kernel need not have.

use falcon_linux::netlink::{Handle, Qdisc, ShapedClass};
use falcon_linux::queues::{Order, Tree};
use falcon_proto::meter::Limits;

const MEGABIT: u64 = 1_000_000;

fn handle(text: &str) -> Handle {
    match text {
        "root" => Handle::ROOT,
        "0:" => Handle(0),
        _ => text.parse().unwrap(),
    }
}

fn qdisc(kind: &str, own: &str, parent: &str) -> Qdisc {
    Qdisc { kind: kind.to_owned(), handle: handle(own), parent: handle(parent), ..Qdisc::default() }
}

fn class(id: &str, parent: &str, rate: u64, ceiling: u64) -> ShapedClass {
    ShapedClass {
        id: handle(id),
        parent: handle(parent),
        rate: rate * MEGABIT,
        ceiling: Some(ceiling * MEGABIT),
        ..ShapedClass::default()
    }
}

fn tree(qdiscs: Vec<Qdisc>, classes: Vec<ShapedClass>) -> Tree {
    Tree { qdiscs, classes, speed: Some(1000 * MEGABIT) }
}

/// An HTB of 50 Mb/s with the leaves `10:` and `20:`.
fn htb(parent: &str, default: &str) -> Tree {
    let root = Qdisc { default_class: Some(handle(default)), ..qdisc("htb", "1:", parent) };
    tree(
        vec![root, qdisc("bfifo", "10:", "1:10"), qdisc("pfifo", "20:", "1:20")],
        vec![
            class("1:1", "root", 50, 50),
            class("1:10", "1:1", 10, 20),
            class("1:20", "1:1", 40, 80),
        ],
    )
}

fn limits_of(tree: &Tree) -> Vec<Limits> {
    tree.leaves().iter().map(|leaf| leaf.limits).collect()
}

fn limits(link: u64, ceiling: u64, guaranteed: u64) -> Limits {
    Limits {
        link: Some(link * MEGABIT),
        ceiling: Some(ceiling * MEGABIT),
        guaranteed: guaranteed * MEGABIT,
        is_shaped: ceiling < 1000,
        ..Limits::default()
    }
}

#[test]
fn capacity_is_the_lowest_limit_above_the_queue() {
    let plain = htb("root", "1:20");
    assert_eq!(limits_of(&plain), [limits(50, 20, 10), limits(50, 50, 40)]);
    assert_eq!(
        plain.leaves().iter().map(|leaf| leaf.is_default).collect::<Vec<_>>(),
        [false, true]
    );

    let mut shaped = htb("5:1", "1:20");
    shaped.qdiscs.push(Qdisc { rate: Some(30 * MEGABIT), ..qdisc("tbf", "5:", "root") });
    assert_eq!(limits_of(&shaped)[1], limits(30, 30, 30));

    let fast_shaper =
        tree(vec![Qdisc { rate: Some(5000 * MEGABIT), ..qdisc("tbf", "1:", "root") }], vec![]);
    assert_eq!(limits_of(&fast_shaper), [limits(1000, 1000, 1000)]);
}

#[test]
fn the_kernels_own_multi_queue_root_has_a_queue_for_each_ring() {
    let rings = (1..=300).rev().map(|ring| qdisc("fq_codel", "0:", &format!(":{ring:x}")));
    let rings = tree(rings.chain([qdisc("mq", "0:", "root")]).collect(), vec![]);
    assert_eq!(limits_of(&rings), [limits(1000, 1000, 0); 300]);
    assert!(rings.leaves().iter().map(|leaf| leaf.parent.0).eq(1..=300));
}

#[test]
fn a_class_whose_qdisc_is_not_listed_is_timed_at_the_qdisc_above_it() {
    let mut tree = htb("root", "1:20");
    tree.qdiscs.remove(1);
    assert_eq!(
        leaves(&tree),
        [("1:20".into(), Order::Arrival, 50), (Handle::ROOT.to_string(), Order::Hidden, 20)]
    );
}

/// The parent, the order and the ceiling in Mb/s of each leaf.
fn leaves(tree: &Tree) -> Vec<(String, Order, u64)> {
    let leaves = tree.leaves().into_iter();
    leaves
        .map(|it| (it.parent.to_string(), it.order, it.limits.ceiling.unwrap() / MEGABIT))
        .collect()
}

#[test]
fn an_htb_class_has_its_rate_and_what_it_can_really_borrow() {
    let ceiling = |classes| {
        let mut tree = htb("root", "1:20");
        tree.qdiscs.remove(1);
        tree.classes = classes;
        leaves(&tree)[0].2
    };
    assert_eq!(ceiling(vec![class("1:20", "root", 10, 100)]), 10, "nobody lends to it");
    assert_eq!(ceiling(vec![class("1:1", "root", 10, 10), class("1:20", "1:1", 50, 50)]), 50);
    let nested = |middle| vec![class("1:1", "root", 30, 90), middle, class("1:20", "1:2", 1, 80)];
    assert_eq!(ceiling(nested(class("1:2", "1:1", 5, 20))), 20);
    assert_eq!(ceiling(nested(class("1:2", "1:1", 5, 70))), 30);
    assert_eq!(ceiling(nested(class("1:2", "1:1", 60, 70))), 60);
}

#[test]
fn an_hfsc_class_fills_the_link_up_to_the_limits_above_it() {
    let hfsc = |id, parent, ceiling: Option<u64>| ShapedClass {
        ceiling: ceiling.map(|rate| rate * MEGABIT),
        fills_link: true,
        ..class(id, parent, 0, 0)
    };
    let qdiscs = [
        ("hfsc", "1:", "root"),
        ("pfifo", "0:", "1:10"),
        ("sfq", "2:", "1:20"),
        ("pfifo", "0:", "1:"),
        ("pfifo", "0:", "1:1"),
    ];
    let classes = vec![
        hfsc("1:", "root", None),
        hfsc("1:1", "1:", Some(10)),
        hfsc("1:10", "1:1", None),
        hfsc("1:20", "1:", None),
    ];
    let tree = tree(qdiscs.map(|(kind, own, parent)| qdisc(kind, own, parent)).into(), classes);
    assert_eq!(
        leaves(&tree),
        [("1:10".into(), Order::Arrival, 10), ("1:20".into(), Order::Scheduled, 1000)]
    );
}

#[test]
fn netem_is_read_with_what_is_under_it_and_an_htb_without_a_default_has_a_bypass() {
    let mut tree = htb("root", "1:");
    tree.qdiscs[1].kind = "netem".into();
    tree.qdiscs.push(Qdisc { rate: Some(5 * MEGABIT), ..qdisc("tbf", "11:", "10:1") });
    tree.qdiscs.push(qdisc("bfifo", "0:", "11:1"));
    assert_eq!(
        leaves(&tree),
        [
            ("1:10".into(), Order::Arrival, 5),
            ("1:20".into(), Order::Arrival, 50),
            (Handle::ROOT.to_string(), Order::Bypass, 1000)
        ]
    );
}

#[test]
fn a_bypass_under_a_shaper_is_a_queue_at_that_shapers_rate() {
    let mut tree = htb("2:1", "1:");
    tree.qdiscs.push(Qdisc { rate: Some(5 * MEGABIT), ..qdisc("tbf", "2:", "root") });
    assert_eq!(leaves(&tree)[2], ("2:1".into(), Order::Hidden, 5));
}
