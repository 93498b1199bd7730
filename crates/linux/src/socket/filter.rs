//! Classic BPF filters, which keep other traffic from waking a socket.

use std::net::Ipv6Addr;

use falcon_proto::address::{MAPPED_BITS, canonical_prefix};
use falcon_wire::follow::{self, Flow, Protocol};
use falcon_wire::header::{self, Kind};
use falcon_wire::{Aggregate, Dscp, Namespace, ipv4, ipv6};
use ipnet::Ipv6Net;
use libc::{
    BPF_ABS, BPF_ALU, BPF_AND, BPF_B, BPF_H, BPF_JA, BPF_JEQ, BPF_JMP, BPF_LD, BPF_MEM, BPF_MISC,
    BPF_MUL, BPF_RET, BPF_ST, BPF_TAX, BPF_W, BPF_X, BPF_XOR,
};
use socket2::SockFilter;

/// What a socket receives.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Family {
    Ipv6,
    Ipv4,
}

/// Accepts one kind of FALCON packet, in frames that are addressed to this host. Replies to relayed
/// probes count as probes too, since they are for a receiver.
pub(super) fn only(kind: Kind, namespace: Namespace, family: Family) -> Vec<SockFilter> {
    let ip_at = if family == Family::Ipv4 { ipv4::ENVELOPE_LEN } else { 0 };
    let in_payload = |at| (ip_at + ipv6::HEADER_LEN + at) as u32;
    let with_header_at = |start: usize| {
        let checks = [
            (BPF_B, in_payload(start + header::OPTION_AT), header::OPTION_TYPE.into()),
            (BPF_H, in_payload(start + header::NAMESPACE_AT), namespace.0.into()),
            (BPF_W, ancillary(libc::SKF_AD_PKTTYPE), libc::PACKET_HOST.into()),
        ];
        let mut program = checks.into_iter().flat_map(require).collect::<Vec<_>>();
        program.extend(accept_if(BPF_B, in_payload(start + header::KIND_AT), kind as u32));
        program
    };
    let mut bare = Vec::new();
    let mut whole = with_header_at(0);
    if kind == Kind::Probe {
        bare = with_header_at(follow::BARE_HEADER_AT);
        for at in [header::FIXED_LEN, header::FIXED_LEN + Aggregate::LEN] {
            whole.extend(accept_if(BPF_B, in_payload(at), header::extension::RELAY.into()));
        }
    }
    let mut program = if family == Family::Ipv4 { likely_probes(family) } else { Vec::new() };
    program.push(load(BPF_B, (ip_at + ipv6::NEXT_HEADER_AT) as u32));
    program.push(skip_if(ipv6::HOP_BY_HOP.into(), bare.len() as u8 + 1, 0));
    [program, bare, vec![keep(0)], whole, vec![keep(0)]].into_iter().flatten().collect()
}

fn require((width, at, value): (u32, u32, u32)) -> [SockFilter; 3] {
    [load(width, at), skip_if(value, 1, 0), keep(0)]
}

fn accept_if(width: u32, at: u32, value: u32) -> [SockFilter; 3] {
    [load(width, at), skip_if(value, 0, 1), keep(u32::MAX)]
}

/// Goes before another filter, and leaves to it the packets that have an envelope, a Hop-by-Hop header,
/// or the length of a bare probe.
pub(super) fn likely_probes(family: Family) -> Vec<SockFilter> {
    if family == Family::Ipv4 {
        return require((BPF_W, ipv4::MAGIC_AT as u32, ipv4::MAGIC)).into();
    }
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
pub(super) fn by_source(prefixes: &[Ipv6Net], among: bool, family: Family) -> Vec<SockFilter> {
    let is_ipv4 = family == Family::Ipv4;
    let prefixes = prefixes.iter().filter(|&&it| canonical_prefix(it).addr().is_ipv4() == is_ipv4);
    let first_word = if is_ipv4 { usize::from(MAPPED_BITS / 32) } else { 0 };
    // Built from its end, so that each jump knows how far it goes.
    let mut program: Vec<_> = among.then(|| keep(0)).into_iter().collect();
    for prefix in prefixes.clone() {
        let next_prefix = program.len();
        let pass = SockFilter::new((BPF_JMP | BPF_JA) as u16, 0, 0, program.len() as u32);
        program.push(if among { pass } else { keep(0) });
        for word in first_word..usize::from(prefix.prefix_len().div_ceil(32)) {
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
    for word in (first_word..4).filter(|_| prefixes.clone().next().is_some()) {
        let at = if is_ipv4 { ipv4::SOURCE_AT } else { ipv6::SOURCE_AT + 4 * word };
        program.push(SockFilter::new(BPF_ST as u16, 0, 0, word as u32));
        program.push(load(BPF_W, at as u32));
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
        let class = u32::from(class.traffic_class());
        match destination.to_ipv4_mapped() {
            Some(_) => words.map(|words| words[3]).into_iter().fold(class, mix),
            None => words.into_iter().flatten().fold(class << 4, mix),
        }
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

/// Accepts the first `bytes` of such frames, but of no probe that imitates them.
pub(super) fn leaving(traffic: Traffic<'_>, bytes: u32) -> Vec<SockFilter> {
    let [ipv6, ipv4] = [Family::Ipv6, Family::Ipv4].map(|it| leaving_in(it, traffic, bytes));
    let mut program: Vec<_> =
        require((BPF_W, ancillary(libc::SKF_AD_PKTTYPE), libc::PACKET_OUTGOING.into())).into();
    program.extend([
        load(BPF_W, ancillary(libc::SKF_AD_PROTOCOL)),
        skip_if(libc::ETH_P_IP as u32, 0, 1),
        SockFilter::new((BPF_JMP | BPF_JA) as u16, 0, 0, ipv6.len() as u32 + 2),
        skip_if(libc::ETH_P_IPV6 as u32, 1, 0),
        keep(0),
    ]);
    [program, ipv6, ipv4].into_iter().flatten().collect()
}

fn leaving_in(family: Family, traffic: Traffic<'_>, bytes: u32) -> Vec<SockFilter> {
    let in_packet = |at: usize| (libc::SKF_NET_OFF + at as i32) as u32;
    let (protocol_at, source_at, words, ports_at) = match family {
        Family::Ipv6 => (ipv6::NEXT_HEADER_AT, ipv6::SOURCE_AT, 4, ipv6::HEADER_LEN),
        Family::Ipv4 => (ipv4::PROTOCOL_AT, ipv4::SOURCE_AT, 1, ipv4::HEADER_LEN),
    };
    let [protocol_at, ports_at] = [protocol_at, ports_at].map(in_packet);
    let mut program = vec![
        load(BPF_B, protocol_at),
        skip_if(Protocol::Tcp as u32, 2, 0),
        skip_if(Protocol::Udp as u32, 1, 0),
        keep(0),
    ];
    match family {
        Family::Ipv6 => program.extend([
            load(BPF_H, in_packet(ipv6::PAYLOAD_LEN_AT)),
            skip_if(follow::BARE_PAYLOAD_LENS[0] as u32, 1, 0),
            skip_if(follow::BARE_PAYLOAD_LENS[1] as u32, 0, 3),
            load(BPF_W, in_packet(ipv6::HEADER_LEN + follow::BARE_HEADER_AT)),
            skip_if(follow::BARE_SIGNATURE, 0, 1),
            keep(0),
        ]),
        Family::Ipv4 => program.extend([
            // A load beyond a short packet's end would refuse it.
            load(BPF_H, in_packet(ipv4::TOTAL_LEN_AT)),
            SockFilter::new((BPF_JMP | libc::BPF_JGE) as u16, 0, 3, ipv4::ENVELOPE_LEN as u32),
            load(BPF_W, in_packet(ipv4::MAGIC_AT)),
            skip_if(ipv4::MAGIC, 0, 1),
            keep(0),
        ]),
    }
    match traffic {
        Traffic::Flow(destination, ..)
            if destination.to_ipv4_mapped().is_some() != (words == 1) =>
        {
            program.push(keep(0));
        }
        Traffic::Flow(destination, protocol, ports) => {
            let word = |index| {
                let at = in_packet(source_at + 4 * (words + index));
                (BPF_W, at, word_of(destination, 4 - words + index))
            };
            let mut checks: Vec<_> = (0..words).map(word).collect();
            checks.push((BPF_W, ports_at, ports_word(ports)));
            checks.push((BPF_B, protocol_at, protocol as u32));
            program.extend(checks.into_iter().flat_map(require).chain([keep(bytes)]));
        }
        Traffic::Unseen { paths, flows } => {
            let class_bits = if family == Family::Ipv4 { DSCP_BITS >> 4 } else { DSCP_BITS };
            program.extend([load(BPF_H, in_packet(0)), and(class_bits)]);
            let addresses = (0..2 * words).map(|index| in_packet(source_at + 4 * index));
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
