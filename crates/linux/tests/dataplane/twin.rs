//! BPF and `falcon_proto::Transit` give the same bytes, verdict and count for any packet.

mod packets;
mod pair;

use falcon_proto::Reason;
use falcon_proto::transit::Outcome;
use falcon_testkit::require_root;
use proptest::strategy::{Strategy, ValueTree};
use proptest::test_runner::TestRunner;

#[test]
fn bpf_and_rust_give_the_same_bytes() {
    require_root!();
    assert_alike(false);
}

#[test]
fn they_do_so_over_ipv4() {
    require_root!();
    assert_alike(true);
}

fn assert_alike(is_ipv4: bool) {
    let count = std::env::var("FALCON_TWIN_PACKETS").map_or(200_000, |set| set.parse().unwrap());
    let (mut pair, mut runner) = (pair::Pair::new(true), TestRunner::deterministic());
    let packets = packets::packets(pair.adjacencies());
    let packets = if is_ipv4 { packets::enveloped(packets).boxed() } else { packets.boxed() };
    for _ in 0..count {
        pair.compare(packets.new_tree(&mut runner).unwrap().current());
    }
    let counts = pair.rig.plane.counters().unwrap();
    assert_eq!(counts, pair.counts);
    // Over IPv4, only a long run has enough of these.
    let is_due = |kind| !is_ipv4 || count >= 100_000 || kind != Outcome::BadPayload;
    let is_rare = |kind| is_due(kind) && counts.get(kind) <= count as u64 / 10_000;
    let rare = Outcome::ALL.iter().filter(|&&kind| is_rare(kind));
    assert_eq!(
        rare.map(|kind| kind.name()).collect::<Vec<_>>(),
        [
            "neighbours_full",
            "no_memory",
            "policed",
            "demoted",
            "quote_withheld",
            "outside",
            "misrouted",
            "diverted",
            "overrun"
        ],
        "{counts}"
    );
    let (changed, untouched) = (pair.changed_at_egress, pair.untouched);
    assert!(changed.min(untouched) > count / 25, "{changed}, {untouched}");
}
