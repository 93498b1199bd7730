//! What the boundary filter drops, however it is wrapped (F31).

use std::net::Ipv6Addr;

use falcon_linux::boundary::{Filter, Verdict};
use falcon_linux::dataplane::Hook;
use falcon_proto::Counters;
use falcon_testkit::require_root;
use falcon_wire::follow::Protocol;
use falcon_wire::header::Request;
use falcon_wire::ipv4::Envelope;
use falcon_wire::{Block, Dscp, Namespace, ipv6};
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;

use crate::rig::{DROP, HOST, PASS, Rig};

/// An extension header's type, and its bytes after the Next Header.
type Header = (u8, Vec<u8>);

fn options(kind: u8, options: &[u8]) -> Header {
    let mut bytes = [&[0], options].concat();
    bytes.resize((bytes.len() + 1).next_multiple_of(8) - 1, 0);
    bytes[0] = (bytes.len() / 8) as u8;
    (kind, bytes)
}

fn fragment(offset: u8) -> Header {
    (44, vec![0, 0, offset << 3 | 1, 0, 0, 0, 7])
}

fn routing(kind: u8) -> Header {
    (43, [&[2, kind, 0, 0, 0, 0, 0][..], &HOST.octets()].concat())
}

fn ioam(kind: u8, namespace: Namespace) -> Vec<u8> {
    [&[kind, 10, 0, 0][..], &namespace.0.to_be_bytes(), &[0; 6]].concat()
}

fn falcon(namespace: Namespace) -> Vec<u8> {
    let mut request = Request::new(1, 1);
    request.namespace = namespace;
    request.probe_header(0).as_ref()[2..32].to_vec()
}

fn frame(tags: usize, destination: Ipv6Addr, headers: &[Header]) -> Vec<u8> {
    let (mut next_header, mut payload) = (ipv6::UDP, vec![0; 8]);
    for (kind, bytes) in headers.iter().rev() {
        payload = [&[std::mem::replace(&mut next_header, *kind)][..], bytes, &payload].concat();
    }
    let (payload_len, source) = (payload.len() as u16, HOST);
    let ip = ipv6::Header {
        traffic_class: 0,
        flow_label: 0,
        payload_len,
        next_header,
        hop_limit: 9,
        source,
        destination,
    };
    let tags = [[0x88, 0xa8, 0, 5], [0x81, 0, 0, 6]].into_iter().cycle().take(tags).flatten();
    [2; 12]
        .into_iter()
        .chain(tags)
        .chain([0x86, 0xdd])
        .chain(ip.to_bytes())
        .chain(payload)
        .collect()
}

struct Bench(Filter, u32, Counters<Verdict>);

impl Bench {
    fn new() -> Self {
        let (link, filter) = (
            Rig::new().add_veth("outer", ""),
            Filter::load(Block::DEFAULT, Namespace::DEFAULT).unwrap(),
        );
        filter.enforce(&[Dscp::PRIORITY], &["fcbb:bb00::/24".parse().unwrap()]).unwrap();
        Self(filter, link, Counters::default())
    }

    #[track_caller]
    fn expect(&mut self, frame: &[u8], drop: Option<Verdict>) {
        for hook in [Hook::Ingress, Hook::Egress] {
            let run = self.0.test_run(hook, self.1, frame, 1).unwrap();
            assert_eq!(
                (run.verdict, &run.frame[..]),
                (drop.map_or(PASS, |_| DROP), frame),
                "{drop:?}"
            );
            drop.into_iter().for_each(|reason| self.2.add(reason, 1));
        }
        assert_eq!(self.0.counters().unwrap(), self.2, "{frame:02x?}");
    }
}

#[test]
fn what_is_falcons_is_dropped_behind_any_headers_tags_and_fragments_and_nothing_else_is() {
    require_root!();
    let (own, foreign) = (Namespace::DEFAULT, Namespace(7));
    let harmless = vec![
        vec![0],
        vec![1, 3, 0x3e, 0x31, 4],
        vec![5, 2, 0, 0],
        vec![0x3e, 4, 1, 2, 3, 4],
        ioam(0x31, foreign),
    ];
    let some_options = || {
        prop::collection::vec(prop::sample::select(harmless.clone()), 0..3)
            .prop_map(|all| all.concat())
    };
    let kind = || prop::sample::select(vec![0, 60]);
    let others = vec![fragment(0), routing(2), (51, vec![2; 15]), (140, vec![0; 7])];
    let cover = prop_oneof![
        (kind(), some_options()).prop_map(|(kind, some)| options(kind, &some)),
        prop::sample::select(others)
    ];
    let forbidden = prop::sample::select(vec![
        (falcon(own), Verdict::FalconOption),
        (falcon(foreign), Verdict::FalconOption),
        (ioam(0x31, own), Verdict::Ioam),
        (ioam(0x11, own), Verdict::Ioam),
    ]);
    let hidden =
        (kind(), some_options(), forbidden).prop_map(|(kind, before, (option, verdict))| {
            (options(kind, &[before, option].concat()), verdict)
        });
    let contraband = prop::option::of(prop_oneof![hidden, Just((routing(4), Verdict::Srh))]);
    let cases = (0..=4usize, prop::collection::vec(cover, 0..5), contraband);

    let (mut bench, mut runner) = (Bench::new(), TestRunner::deterministic());
    for _ in 0..3000 {
        let (tags, mut headers, contraband) = cases.new_tree(&mut runner).unwrap().current();
        let (header, verdict) = contraband.unzip();
        headers.extend(header);
        bench.expect(&frame(tags, HOST, &headers), verdict);
    }
    assert!(
        bench.2.iter().count() == 3 && bench.2.iter().all(|(_, count)| count > 500),
        "{}",
        bench.2
    );
}

#[test]
fn sids_are_closed_and_what_cannot_be_seen_through_is_dropped() {
    require_root!();
    let mut bench = Bench::new();
    for (address, drop) in [
        ("5f00:0:1:2::", true),
        ("fcbb:bbff::1", true),
        ("5f00:1::", false),
        ("fcbb:bc00::", false),
    ] {
        bench.expect(
            &frame(1, address.parse().unwrap(), &[fragment(3)]),
            drop.then_some(Verdict::Sid),
        );
    }
    bench.expect(&frame(0, HOST, &[fragment(1), routing(4)]), None);
    let split = frame(0, HOST, &[fragment(0), options(60, &[0; 20]), routing(4)]);
    for len in [14 + 40 + 8, 14 + 40 + 16, 14 + 40 + 32] {
        bench.expect(&split[..len], Some(Verdict::Truncated));
    }
    bench.expect(&frame(5, HOST, &[]), Some(Verdict::TooDeep));
    bench.expect(&frame(0, HOST, &vec![fragment(0); 64]), None);
    bench.expect(&frame(0, HOST, &vec![fragment(0); 65]), Some(Verdict::TooDeep));
}

#[test]
fn an_ipv4_envelope_is_dropped_behind_tags_and_in_fragments_and_other_udp_is_not() {
    require_root!();
    let mut bench = Bench::new();
    let inner =
        crate::rig::packet(Request::new(1, 1).probe_header(1).as_ref(), &[HOST], Dscp::BEST_EFFORT);
    let ends = [1, 2].map(|host| (std::net::Ipv4Addr::new(192, 0, 2, host).to_ipv6_mapped(), 7));
    for (tags, imitates) in
        [(0, None), (2, None), (0, Some(Protocol::Tcp)), (1, Some(Protocol::Udp))]
    {
        let (mut envelope, mut packet) = (Envelope::between(&inner, ends).unwrap(), [0; 200]);
        envelope.imitates = imitates;
        let len = envelope.emit(&inner, &mut packet).unwrap();
        let link = [&frame(tags, HOST, &[])[..12 + 4 * tags], &[8, 0]].concat();
        let changed = |changes: &[(usize, u8)], len| {
            let mut packet = packet;
            changes.iter().for_each(|&(at, value)| packet[at] = value);
            [&link, &packet[..len]].concat()
        };
        let more_fragments = (6, 0x20);
        bench.expect(&changed(&[], len), Some(Verdict::FalconOption));
        bench.expect(&changed(&[more_fragments], len), Some(Verdict::FalconOption));
        bench.expect(&changed(&[more_fragments, (3, 28)], 28), Some(Verdict::Truncated));
        bench.expect(&changed(&[(28, 0)], len), None);
    }
}
