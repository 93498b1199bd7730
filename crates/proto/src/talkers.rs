//! Who fills a queue, from samples of what comes to its link.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::net::Ipv6Addr;
use std::time::Duration;

use falcon_wire::message::{MAX_TALKERS, Talker};

use crate::Time;

/// How long a sample counts.
pub const WINDOW: Duration = Duration::from_secs(2);

/// One packet.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Sample {
    /// Its source and destination, mapped for IPv4. Unspecified if it is not IP.
    pub addresses: [Ipv6Addr; 2],
    /// Their ports, or zeros.
    pub ports: [u16; 2],
    /// Its IP protocol.
    pub protocol: u8,
    /// When it came.
    pub at: Time,
    /// How many bytes it stands for.
    pub bytes: u32,
    /// Whether it is known to have joined another queue. If not, other packets may have hidden that.
    pub has_missed: bool,
}

type Flow = ([Ipv6Addr; 2], u8, [u16; 2]);

/// The largest shares, in order. The small flows between two hosts count as one, without ports.
pub fn largest(samples: impl Iterator<Item = Sample>, now: Time) -> [Option<Talker>; MAX_TALKERS] {
    let mut seen = BTreeMap::<Flow, [u64; 2]>::new();
    for sample in samples.filter(|sample| now - sample.at <= WINDOW) {
        let sums = seen.entry((sample.addresses, sample.protocol, sample.ports)).or_default();
        sums[usize::from(sample.has_missed)] += u64::from(sample.bytes);
    }
    seen.retain(|_, &mut [joined, missed]| missed * MISS_FACTOR <= joined);
    let total: u64 = seen.values().map(|sums| sums[0]).sum();

    let mut groups = BTreeMap::<Flow, (Flow, u64)>::new();
    for (&flow @ (addresses, protocol, _), &[bytes, _]) in &seen {
        let key = if bytes * SMALL_FACTOR < total { (addresses, protocol, [0; 2]) } else { flow };
        (groups.entry(key).and_modify(|group| *group = (key, group.1 + bytes)))
            .or_insert((flow, bytes));
    }
    let mut groups: Vec<_> = groups.into_values().collect();
    groups.sort_by_key(|&(_, bytes)| Reverse(bytes));
    let mut talkers = groups.into_iter().filter_map(|((addresses, protocol, ports), bytes)| {
        let permille = (1000 * bytes).checked_div(total)? as u16;
        (!addresses[0].is_unspecified() && permille >= MIN_PERMILLE).then_some(Talker {
            addresses,
            ports,
            protocol,
            permille,
        })
    });
    std::array::from_fn(|_| talkers.next())
}

/// A flow of this queue misses only by a race with another CPU.
const MISS_FACTOR: u64 = 10;
/// A flow with less than this part of the bytes is small.
const SMALL_FACTOR: u64 = 20;
const MIN_PERMILLE: u16 = 10;
