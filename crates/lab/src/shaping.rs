//! An interface's queues, as `tc` commands.
//!
//! One queue is a TBF. Several are the leaves of an HTB: `10:` for the priority class, `20:` for
//! unclassified traffic and `30:` onward for the link's classes.

use falcon_wire::Dscp;

use crate::topology::{Class, Family, Shaping};

/// The lines for `tc -batch`. A port has no one `family`: it sees packets with a tag, or in a tunnel.
pub(crate) fn commands(interface: &str, shaping: &Shaping, family: Option<Family>) -> Vec<String> {
    let Shaping { rate, buffer, .. } = *shaping;
    let burst = burst_at(rate);
    if !shaping.priority && shaping.classes.is_empty() {
        return vec![format!(
            "qdisc add dev {interface} root handle 1: tbf rate {rate}bit burst {burst} limit {buffer}"
        )];
    }
    let mut commands = vec![
        format!("qdisc add dev {interface} root handle 1: htb default {DEFAULT_LEAF:x}"),
        format!(
            "class add dev {interface} parent 1: classid 1:1 htb rate {rate}bit burst {burst} cburst {burst} quantum {FRAME}"
        ),
    ];
    for Leaf { minor, class, rate, prio } in leaves(shaping) {
        let Class { dscp, weight, ceiling, buffer } = class;
        let burst = burst_at(ceiling);
        let quantum = u64::from(weight) * FRAME;
        commands.push(format!(
            "class add dev {interface} parent 1:1 classid 1:{minor:x} htb rate {rate}bit ceil {ceiling}bit \
             burst {burst} cburst {burst} prio {prio} quantum {quantum}"
        ));
        commands.push(format!(
            "qdisc add dev {interface} parent 1:{minor:x} handle {minor:x}: bfifo limit {buffer}"
        ));
        let tos = u16::from(dscp.traffic_class());
        let selectors = match family {
            _ if minor == DEFAULT_LEAF => Vec::new(),
            // The IP version and the DSCP are in the first two bytes of either header.
            None => vec![
                format!("all prio 1 u32 match u16 {:#x} 0xffc0 at 0", 0x6000 | tos << 4),
                format!("all prio 1 u32 match u16 {:#x} 0xf0fc at 0", 0x4000 | tos),
            ],
            Some(Family::Ipv4) => vec![format!("ip prio 1 u32 match ip dsfield {tos:#x} 0xfc")],
            Some(Family::Ipv6) => vec![format!("ipv6 prio 1 u32 match ip6 priority {tos:#x} 0xfc")],
        };
        commands.extend(selectors.iter().map(|selector| {
            format!("filter add dev {interface} parent 1: protocol {selector} flowid 1:{minor:x}")
        }));
    }
    commands
}

struct Leaf {
    minor: u32,
    class: Class,
    rate: u64,
    /// 0 goes first.
    prio: u8,
}

/// HTB lets a leaf send at its own rate whatever its parent's, so the rates must sum to the link's.
fn leaves(shaping: &Shaping) -> Vec<Leaf> {
    let whole_link =
        |dscp| Class { dscp, weight: 1, ceiling: shaping.rate, buffer: shaping.buffer };
    let reserved = if shaping.priority { shaping.rate / PRIORITY_DIVISOR } else { 0 };
    let mut shared = vec![(DEFAULT_LEAF, whole_link(Dscp::BEST_EFFORT))];
    shared.extend((FIRST_CLASS_LEAF..).zip(shaping.classes.iter().copied()));
    let weights: u64 = shared.iter().map(|(_, class)| u64::from(class.weight)).sum();
    let weighted = shared.into_iter().map(|(minor, class)| {
        let share = (shaping.rate - reserved) * u64::from(class.weight) / weights;
        Leaf { minor, class, rate: share.min(class.ceiling), prio: 1 }
    });
    let class = whole_link(Dscp::PRIORITY);
    let first = Leaf { minor: PRIORITY_LEAF, class, rate: reserved, prio: 0 };
    weighted.chain(shaping.priority.then_some(first)).collect()
}

/// A millisecond's worth, so that a late timer costs no throughput.
fn burst_at(rate: u64) -> u64 {
    (rate / 8 / 1000).max(2 * FRAME)
}

const FRAME: u64 = 1514;
pub(crate) const PRIORITY_LEAF: u32 = 0x10;
pub(crate) const DEFAULT_LEAF: u32 = 0x20;
const FIRST_CLASS_LEAF: u32 = 0x30;
/// HTB puts the priority class first only within its own rate, the link's over this.
const PRIORITY_DIVISOR: u64 = 4;
