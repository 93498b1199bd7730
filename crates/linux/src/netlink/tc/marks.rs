//! Where each kind of qdisc counts its ECN marks. The layouts are those of `linux/pkt_sched.h`.

use netlink_packet_core::NlasIterator;

use super::shaping::netem_attribute;
use crate::netlink::{attribute, u32_at, u32_attribute, u64_at};

/// From a qdisc's options and its own statistics. `None` if it may mark and does not tell.
pub(super) fn of(kind: &str, options: &[u8], stats: &[u8]) -> Option<u32> {
    let sum = |bytes: &[u8], offsets: &[usize]| {
        offsets.iter().try_fold(0, |sum: u32, &at| Some(sum.wrapping_add(u32_at(bytes, at)?)))
    };
    match kind {
        // The second of each counts the marks of `ce_threshold`.
        "fq_codel" => sum(stats, &[12, 28]),
        "codel" => sum(stats, &[24, 32]),
        "fq" => u64_at(stats, 80).map(|marks| marks as u32),
        "red" | "choke" => sum(stats, &[12]),
        "fq_pie" => sum(stats, &[16]),
        "sfb" => sum(stats, &[20]),
        "dualpi2" => sum(stats, &[24]),
        "pie" => sum(stats, &[36]),
        "sfq" => sum(options, &[56, 60, 64, 68]),
        "cake" => NlasIterator::new(attribute(stats, TCA_CAKE_STATS_TIN_STATS)?)
            .map_while(Result::ok)
            .map(|tin| u32_attribute(tin.value(), TCA_CAKE_TIN_STATS_ECN_MARKED))
            .try_fold(0, |sum: u32, marks| Some(sum.wrapping_add(marks?))),
        "netem" => netem_attribute(options, TCA_NETEM_ECN).is_none().then_some(0),
        _ => NEVER_MARK.contains(&kind).then_some(0),
    }
}

pub(crate) const NEVER_MARK: [&str; 10] = [
    "bfifo",
    "etf",
    "hhf",
    "htb",
    "noqueue",
    "pfifo",
    "pfifo_fast",
    "pfifo_head_drop",
    "skbprio",
    "tbf",
];
const TCA_CAKE_STATS_TIN_STATS: u16 = 10;
const TCA_CAKE_TIN_STATS_ECN_MARKED: u16 = 8;
const TCA_NETEM_ECN: u16 = 7;
