//! Classic BPF filters, which keep other traffic from waking a socket.

use falcon_wire::header::{self, Kind};
use falcon_wire::{Namespace, ipv6};
use libc::{BPF_ABS, BPF_B, BPF_H, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W};
use socket2::SockFilter;

/// Accepts one kind of FALCON packet, in frames that are addressed to this host.
pub(super) fn only(kind: Kind, namespace: Namespace) -> Vec<SockFilter> {
    let in_option = |at| (ipv6::HEADER_LEN + at) as u32;
    let checks = [
        (BPF_B, ipv6::NEXT_HEADER_AT as u32, ipv6::HOP_BY_HOP.into()),
        (BPF_B, in_option(header::OPTION_AT), header::OPTION_TYPE.into()),
        (BPF_H, in_option(header::NAMESPACE_AT), namespace.0.into()),
        (BPF_B, in_option(header::KIND_AT), kind as u32),
        (BPF_W, (libc::SKF_AD_OFF + libc::SKF_AD_PKTTYPE) as u32, libc::PACKET_HOST.into()),
    ];
    let mut program = Vec::new();
    for (done, (width, at, expected)) in checks.into_iter().enumerate() {
        let to_reject = 2 * (checks.len() - done) - 1;
        program.push(SockFilter::new((BPF_LD | width | BPF_ABS) as u16, 0, 0, at));
        program.push(SockFilter::new((BPF_JMP | BPF_JEQ) as u16, 0, to_reject as u8, expected));
    }
    program.extend([keep(u32::MAX), keep(0)]);
    program
}

/// Accepts nothing.
pub(super) fn nothing() -> [SockFilter; 1] {
    [keep(0)]
}

fn keep(bytes: u32) -> SockFilter {
    SockFilter::new(BPF_RET as u16, 0, 0, bytes)
}
