//! Classic BPF filters, which keep other traffic from waking a socket.

use std::net::Ipv6Addr;

use falcon_wire::follow::{self, Flow, Protocol};
use falcon_wire::header::{self, Kind};
use falcon_wire::{Dscp, Namespace, ipv6};
use ipnet::Ipv6Net;
use libc::{
    BPF_ABS, BPF_ALU, BPF_AND, BPF_B, BPF_H, BPF_JA, BPF_JEQ, BPF_JMP, BPF_LD, BPF_MEM, BPF_MISC,
    BPF_MUL, BPF_RET, BPF_ST, BPF_TAX, BPF_W, BPF_X, BPF_XOR,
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

/// Which of the TCP and UDP packets that leave are wanted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Traffic<'a> {
    /// Those of the flow to this address, with this source port and destination port.
    Flow(Ipv6Addr, Protocol, [u16; 2]),
    /// Those of flows that are not known yet. Each list has at most [`Self::MAX_KEYS`].
    Unseen {
        /// The wanted ones, by [`Self::path_key`].
        paths: &'a [u32],
        /// The known ones, by [`Self::flow_key`].
        flows: &'a [u32],
    },
}

impl Traffic<'_> {
    /// Within the reach of a filter's jump.
    pub const MAX_KEYS: usize = 128;

    /// A hash that a filter can compute too.
    pub fn path_key(source: Ipv6Addr, destination: Ipv6Addr, class: Dscp) -> u32 {
        let words = [source, destination].map(|it| [0, 1, 2, 3].map(|index| word_of(it, index)));
        words.into_iter().flatten().fold(u32::from(class.traffic_class()) << 4, mix)
    }

    /// The same for a flow of that path.
    pub fn flow_key(path_key: u32, flow: &Flow) -> u32 {
        mix(mix(path_key, ports_word(flow.ports)), flow.protocol as u32)
    }
}

fn mix(hash: u32, word: u32) -> u32 {
    (hash ^ word).wrapping_mul(GOLDEN_RATIO)
}

fn ports_word([from, to]: [u16; 2]) -> u32 {
    u32::from(from) << 16 | u32::from(to)
}

/// Accepts the first `bytes` of such frames, but of no bare probe.
pub(super) fn leaving(traffic: Traffic<'_>, bytes: u32) -> Vec<SockFilter> {
    let in_packet = |at: usize| (libc::SKF_NET_OFF + at as i32) as u32;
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
    let ports_at = in_packet(ipv6::HEADER_LEN);
    let protocol_at = in_packet(ipv6::NEXT_HEADER_AT);
    match traffic {
        Traffic::Flow(destination, protocol, ports) => {
            let word = |index| {
                (BPF_W, in_packet(ipv6::DESTINATION_AT + 4 * index), word_of(destination, index))
            };
            let mut checks = [0, 1, 2, 3].map(word).to_vec();
            checks.push((BPF_W, ports_at, ports_word(ports)));
            checks.push((BPF_B, protocol_at, protocol as u32));
            program.extend(all_of(&checks, bytes));
        }
        Traffic::Unseen { paths, flows } => {
            program.extend([load(BPF_H, in_packet(0)), and(DSCP_BITS)]);
            let addresses = (0..8).map(|index| in_packet(ipv6::SOURCE_AT + 4 * index));
            program.extend(addresses.flat_map(|at| mix_in(BPF_W, at)));
            program.extend(skip_one_if_among(paths).chain([keep(0)]));
            program.extend(mix_in(BPF_W, ports_at).into_iter().chain(mix_in(BPF_B, protocol_at)));
            program.extend(skip_one_if_among(flows).chain([keep(bytes), keep(0)]));
        }
    }
    program
}

/// [`mix`] of what was computed and a part of the packet.
fn mix_in(width: u32, at: u32) -> [SockFilter; 4] {
    [
        SockFilter::new((BPF_MISC | BPF_TAX) as u16, 0, 0, 0),
        load(width, at),
        SockFilter::new((BPF_ALU | BPF_XOR | BPF_X) as u16, 0, 0, 0),
        SockFilter::new((BPF_ALU | BPF_MUL) as u16, 0, 0, GOLDEN_RATIO),
    ]
}

fn skip_one_if_among(values: &[u32]) -> impl Iterator<Item = SockFilter> {
    values.iter().enumerate().map(|(done, &value)| skip_if(value, (values.len() - done) as u8, 0))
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
const GOLDEN_RATIO: u32 = 0x61c8_8647;
