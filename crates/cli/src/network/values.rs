//! The values that only the network's commands take.

use std::num::NonZeroU32;

use falcon_config::{Rate, Size, Span};
use falcon_linux::dataplane::Allotment;
use falcon_linux::netlink::Handle;
use falcon_proto::address::{canonical_prefix, is_ipv4};
use falcon_proto::meter::Threshold;
use falcon_proto::trace::Route;
use falcon_wire::follow::Protocol;
use falcon_wire::{Dscp, NodeId};
use ipnet::Ipv6Net;

use crate::daemon::ensure_setting;
pub(super) use crate::values::Typed;
use crate::values::{at_most, spelling, untyped, wrong};

/// `[IF:]DSCP=QDISC_HANDLE`
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct QueueName {
    pub(super) interface: Option<String>,
    pub(super) dscp: Dscp,
    pub(super) handle: Handle,
}

/// `IF=RATE`
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Capacity {
    pub(super) interface: String,
    pub(super) rate: Rate,
}

/// Probes a second.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct ProbeRate(pub(super) NonZeroU32);

/// `PREFIX=PER_SECOND`
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Reserve(pub(super) Ipv6Net, pub(super) NonZeroU32);

/// Checks `--other-blocks`.
pub(super) fn other_blocks(blocks: &[Typed<Ipv6Net>]) -> anyhow::Result<Vec<Ipv6Net>> {
    at_most("other_blocks", blocks.len(), MAX_OTHER_BLOCKS, "prefixes")?;
    for Typed(block) in blocks {
        let is_unicast = !block.addr().is_multicast()
            && !block.network().is_unspecified()
            && !is_ipv4(block.addr());
        ensure_setting!(
            "other_blocks",
            is_unicast && block.prefix_len() >= 16,
            "{} is not a SID block; give --other-blocks unicast IPv6 prefixes of at least 16 bits",
            canonical_prefix(*block)
        );
    }
    Ok(untyped(blocks))
}

const MAX_OTHER_BLOCKS: usize = 64;

pub(super) const fn seconds(count: u64) -> Span {
    Span(std::time::Duration::from_secs(count))
}

/// The classes that are named, each once and in rising order, or else `default`.
pub(super) fn classes_or(named: &[Typed<Dscp>], default: Dscp) -> Vec<Dscp> {
    list_or(Dscp::all().filter(|&class| named.contains(&Typed(class))).collect(), vec![default])
}

/// The list, or `default` if it is empty.
pub(super) fn list_or<T>(list: Vec<T>, default: Vec<T>) -> Vec<T> {
    if list.is_empty() { default } else { list }
}

spelling!(Reserve, |text| {
    let (prefix, rate) = text
        .split_once('=')
        .ok_or_else(|| wrong(text, "a reserve", "PREFIX=PER_SECOND, such as 2001:db8::7=100"))?;
    let Typed(prefix) = prefix.parse()?;
    let Typed(ProbeRate(rate)) = rate.parse()?;
    Ok(Reserve(prefix, rate))
});

spelling!(Allotment, |text| match text.strip_suffix('%') {
    Some(percent) => (percent.trim().parse::<f64>().ok())
        .filter(|percent| (0.01..=100.0).contains(percent))
        .map(|percent| Allotment::Share(percent / 100.0))
        .ok_or_else(|| wrong(text, "a part of a link", "0.01% to 100%")),
    None =>
        text.parse().map(|Rate(bits)| Allotment::Rate(bits)).map_err(|error| format!("{error}")),
});

spelling!(Route, |text| {
    let flow = || {
        let (protocol, ports) = text.split_once(':')?;
        let (from, to) = ports.split_once(':')?;
        let ports = [from.parse().ok()?, to.parse().ok()?];
        match &*protocol.to_ascii_lowercase() {
            "udp" => Some(Route::Follow(Protocol::Udp, ports)),
            "tcp" => Some(Route::Follow(Protocol::Tcp, ports)),
            _ => None,
        }
    };
    flow().ok_or_else(|| wrong(text, "a flow", "udp or tcp and both ports, such as tcp:40000:443"))
});

spelling!(NodeId, |text| match text.parse() {
    Ok(id @ 1..) => Ok(NodeId(id)),
    _ => Err(wrong(text, "a node id", "a number from 1 to 65535")),
});

spelling!(Threshold, |text| {
    let delay = text.parse().ok().map(|Span(delay)| Threshold::Delay(delay));
    let depth = text.parse().ok().and_then(|Size(bytes)| bytes.try_into().ok());
    let fix = "a delay such as 5ms, or a depth under 4 GiB such as 30KB";
    delay.or(depth.map(Threshold::Depth)).ok_or_else(|| wrong(text, "a threshold", fix))
});

spelling!(ProbeRate, |text| {
    const MAX: u32 = 1_000_000_000;
    (text.parse().ok().filter(|rate: &NonZeroU32| rate.get() <= MAX).map(ProbeRate))
        .ok_or_else(|| wrong(text, "a rate of probes", &format!("a whole number from 1 to {MAX}")))
});

spelling!(QueueName, |text| {
    let (class, handle) = text
        .split_once('=')
        .ok_or_else(|| wrong(text, "a queue", "[IF:]DSCP=HANDLE, such as eth1:10=20:"))?;
    let (interface, dscp) =
        class.rsplit_once(':').map_or((None, class), |(interface, dscp)| (Some(interface), dscp));
    let Typed(dscp) = dscp.parse()?;
    let interface = interface.map(|name| name.trim().to_owned());
    Ok(QueueName { interface, dscp, handle: handle.trim().parse()? })
});

spelling!(Capacity, |text| {
    let (interface, rate) = text
        .split_once('=')
        .ok_or_else(|| wrong(text, "a capacity", "IF=RATE, such as eth1=100Mbit"))?;
    let rate = rate.parse::<Rate>().map_err(|error| error.to_string())?;
    Ok(Capacity { interface: interface.trim().to_owned(), rate })
});

#[cfg(test)]
mod tests {
    use falcon_wire::Block;

    use super::*;
    use crate::values::tests::parse;

    #[test]
    fn a_queue_may_name_its_interface_and_a_class() {
        let queue = |interface: Option<&str>, handle| {
            Ok(QueueName {
                interface: interface.map(str::to_owned),
                dscp: Dscp::new(10).unwrap(),
                handle: Handle(handle),
            })
        };
        assert_eq!(parse("10=20:"), queue(None, 0x20_0000));
        assert_eq!(parse("10=20"), queue(None, 0x20_0000));
        assert_eq!(parse("eth1.7:AF11=1:a"), queue(Some("eth1.7"), 0x1_000a));
        assert!(parse::<QueueName>("10=root").unwrap_err().contains("not a qdisc handle"));
    }

    #[test]
    fn a_block_has_32_bits() {
        assert_eq!(parse("fcbb:bb00::/32"), Ok(Block(0xfcbb_bb00)));
        for text in ["5f00::/16", "5f00::1/32", "ff02::/32", "::/32", "5f00::"] {
            assert!(parse::<Block>(text).is_err(), "{text}");
        }
    }
}
