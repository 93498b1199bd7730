//! Classic BPF filters, which keep other traffic from waking a socket.

use std::net::Ipv6Addr;

use falcon_wire::follow::{self, Protocol};
use falcon_wire::header::{self, Kind};
use falcon_wire::{Dscp, Namespace, ipv6};
use ipnet::Ipv6Net;
use libc::{
    BPF_ABS, BPF_ALU, BPF_AND, BPF_B, BPF_H, BPF_JA, BPF_JEQ, BPF_JMP, BPF_LD, BPF_MEM, BPF_RET,
    BPF_ST, BPF_W,
};
use socket2::SockFilter;

/// Accepts one kind of FALCON packet, in frames that are addressed to this host.
pub(super) fn only(kind: Kind, namespace: Namespace) -> Vec<SockFilter> {
    let with_header_at = |start: usize| {
        let in_option = |at| (ipv6::HEADER_LEN + start + at) as u32;
        let checks = [
            (BPF_B, in_option(header::OPTION_AT), header::OPTION_TYPE.into()),
            (BPF_H, in_option(header::NAMESPACE_AT), namespace.0.into()),
            (BPF_B, in_option(header::KIND_AT), kind as u32),
            (BPF_W, ancillary(libc::SKF_AD_PKTTYPE), libc::PACKET_HOST.into()),
        ];
        all_of(&checks, u32::MAX)
    };
    let bare = match kind {
        Kind::Probe => with_header_at(follow::BARE_HEADER_AT),
        _ => vec![keep(0)],
    };
    let fork = [
        load(BPF_B, ipv6::NEXT_HEADER_AT as u32),
        skip_if(ipv6::HOP_BY_HOP.into(), bare.len() as u8, 0),
    ];
    fork.into_iter().chain(bare).chain(with_header_at(0)).collect()
}

/// Goes before another filter, and leaves to it the packets that have a Hop-by-Hop header, or the
/// length of a bare probe.
pub(super) fn likely_probes() -> Vec<SockFilter> {
    vec![
        load(BPF_B, ipv6::NEXT_HEADER_AT as u32),
        skip_if(ipv6::HOP_BY_HOP.into(), 4, 0),
        load(BPF_H, ipv6::PAYLOAD_LEN_AT as u32),
        skip_if(follow::BARE_PAYLOAD_LENS[0] as u32, 2, 0),
        skip_if(follow::BARE_PAYLOAD_LENS[1] as u32, 1, 0),
        keep(0),
    ]
}

/// Goes before another filter, and leaves to it the packets whose interface is among `interfaces`,
/// or with `among` false the others. The interface is the one on top of any stack.
pub(super) fn by_interface(interfaces: &[u32], among: bool) -> Vec<SockFilter> {
    let mut program = vec![load(BPF_W, ancillary(libc::SKF_AD_IFINDEX))];
    for (done, &interface) in interfaces.iter().enumerate() {
        let to_next_filter = 2 * (interfaces.len() - done) - 1;
        let pass = SockFilter::new((BPF_JMP | BPF_JA) as u16, 0, 0, to_next_filter as u32);
        program.push(skip_if(interface, 0, 1));
        program.push(if among { pass } else { keep(0) });
    }
    program.extend(among.then(|| keep(0)));
    program
}

/// The same for the packets whose source is in one of `prefixes`.
pub(super) fn by_source(prefixes: &[Ipv6Net], among: bool) -> Vec<SockFilter> {
    // Built from its end, so that each jump knows how far it goes.
    let mut program: Vec<_> = among.then(|| keep(0)).into_iter().collect();
    for prefix in prefixes {
        let next_prefix = program.len();
        let pass = SockFilter::new((BPF_JMP | BPF_JA) as u16, 0, 0, program.len() as u32);
        program.push(if among { pass } else { keep(0) });
        for word in 0..usize::from(prefix.prefix_len().div_ceil(32)) {
            let missed = (program.len() - next_prefix) as u8;
            let [wanted, mask] = [prefix.network(), prefix.netmask()].map(|it| word_of(it, word));
            program.push(skip_if(wanted, 0, missed));
            if mask != u32::MAX {
                program.push(and(mask));
            }
            program.push(SockFilter::new((BPF_LD | BPF_MEM) as u16, 0, 0, word as u32));
        }
    }
    // Each word is loaded once: the kernel makes a dozen instructions of a load from the packet, and
    // before Linux 6.8 a socket has only 20 KiB for its old filter and its new one.
    for word in (0..4).filter(|_| !prefixes.is_empty()) {
        program.push(SockFilter::new(BPF_ST as u16, 0, 0, word));
        program.push(load(BPF_W, ipv6::SOURCE_AT as u32 + 4 * word));
    }
    program.reverse();
    program
}

/// Which of the TCP and UDP packets that leave for a destination are wanted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Traffic {
    /// Those of the flow with this source port and destination port.
    Flow(Protocol, [u16; 2]),
    /// Those from this address in this class.
    Class(Ipv6Addr, Dscp),
}

/// Accepts the first `bytes` of such frames, but of no bare probe.
pub(super) fn leaving(destination: Ipv6Addr, traffic: Traffic, bytes: u32) -> Vec<SockFilter> {
    let in_packet = |at: usize| (libc::SKF_NET_OFF + at as i32) as u32;
    let words = |at: usize, address: Ipv6Addr| {
        [0, 1, 2, 3].map(|index| (BPF_W, in_packet(at + 4 * index), word_of(address, index)))
    };
    let mut program = vec![
        load(BPF_W, ancillary(libc::SKF_AD_PKTTYPE)),
        skip_if(libc::PACKET_OUTGOING.into(), 0, 10),
        load(BPF_W, ancillary(libc::SKF_AD_PROTOCOL)),
        skip_if(libc::ETH_P_IPV6 as u32, 0, 8),
        load(BPF_B, in_packet(ipv6::NEXT_HEADER_AT)),
        skip_if(Protocol::Tcp as u32, 1, 0),
        skip_if(Protocol::Udp as u32, 0, 5),
        load(BPF_H, in_packet(ipv6::PAYLOAD_LEN_AT)),
        skip_if(follow::BARE_PAYLOAD_LENS[0] as u32, 1, 0),
        skip_if(follow::BARE_PAYLOAD_LENS[1] as u32, 0, 3),
        load(BPF_W, in_packet(ipv6::HEADER_LEN + follow::BARE_HEADER_AT)),
        skip_if(follow::BARE_SIGNATURE, 0, 1),
        keep(0),
    ];
    let mut checks = words(ipv6::DESTINATION_AT, destination).to_vec();
    match traffic {
        Traffic::Flow(protocol, [from, to]) => checks.extend([
            (BPF_W, in_packet(ipv6::HEADER_LEN), u32::from(from) << 16 | u32::from(to)),
            (BPF_B, in_packet(ipv6::NEXT_HEADER_AT), protocol as u32),
        ]),
        Traffic::Class(source, class) => {
            let class = skip_if(u32::from(class.traffic_class()) << 4, 1, 0);
            program.extend([load(BPF_H, in_packet(0)), and(DSCP_BITS), class, keep(0)]);
            checks.extend(words(ipv6::SOURCE_AT, source));
        }
    }
    program.extend(all_of(&checks, bytes));
    program
}

/// Keeps `bytes` of a packet that has each value, of its width, at its place.
fn all_of(checks: &[(u32, u32, u32)], bytes: u32) -> Vec<SockFilter> {
    let mut program = Vec::new();
    for (done, &(width, at, expected)) in checks.iter().enumerate() {
        let to_reject = 2 * (checks.len() - done) - 1;
        program.push(load(width, at));
        program.push(skip_if(expected, 0, to_reject as u8));
    }
    program.extend([keep(bytes), keep(0)]);
    program
}

/// Accepts nothing.
pub(super) fn nothing() -> [SockFilter; 1] {
    [keep(0)]
}

fn keep(bytes: u32) -> SockFilter {
    SockFilter::new(BPF_RET as u16, 0, 0, bytes)
}

fn word_of(address: Ipv6Addr, index: usize) -> u32 {
    (address.to_bits() >> (96 - 32 * index)) as u32
}

fn load(width: u32, at: u32) -> SockFilter {
    SockFilter::new((BPF_LD | width | BPF_ABS) as u16, 0, 0, at)
}

fn ancillary(field: libc::c_int) -> u32 {
    (libc::SKF_AD_OFF + field) as u32
}

fn and(mask: u32) -> SockFilter {
    SockFilter::new((BPF_ALU | BPF_AND) as u16, 0, 0, mask)
}

/// Skips so many instructions if what was loaded is `value`, and so many otherwise.
fn skip_if(value: u32, equal: u8, unequal: u8) -> SockFilter {
    SockFilter::new((BPF_JMP | BPF_JEQ) as u16, equal, unequal, value)
}

/// Of an IPv6 header's first 16.
const DSCP_BITS: u32 = 0x0fc0;
