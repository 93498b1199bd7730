//! Packets for the twins.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use falcon_wire::follow::Protocol;
use falcon_wire::header::{self, Arrivals, Capabilities, Form, Header, Ranging, Reader, Request};
use falcon_wire::ipv4::Envelope;
use falcon_wire::udp::Udp;
use falcon_wire::{
    Adjacency, Block, Datagram, Dscp, Fields, InterfaceId, NodeId, Reading, Sid, ipv6, seal,
    udp_trace,
};
use proptest::prelude::*;

use super::pair::{KEY, UNTRUSTED, UNTRUSTED_IPV4};
use crate::rig::{HOST, NODE, packet};

/// A probe or reply at any stage of its way, with up to three bytes changed and perhaps cut short or padded.
pub(crate) fn packets(adjacencies: Vec<Adjacency>) -> impl Strategy<Value = Vec<u8>> {
    let class =
        || prop::sample::select(vec![0, 10, 12, 48]).prop_map(|dscp| Dscp::new(dscp).unwrap());
    let fields = prop_oneof![Just(Fields::FORWARD_QUEUE.0), 0..128u16, any::<u16>()];
    let form = prop::sample::select(vec![Form::Trace, Form::Aggregate, Form::InUdp]);
    let request = (
        class(),
        fields,
        prop_oneof![Just(0), any::<u32>()],
        form,
        any::<u8>(),
        prop::option::of(0..3u16),
    )
        .prop_map(|(monitored, fields, waited, form, capabilities, ranged)| {
            let mut request = Request::new(1, 2);
            request.ranging = ranged.map(|distance| Ranging { distance, timestamp_ns: None });
            (request.monitored, request.fields, request.waited) =
                (monitored, Fields(fields), Duration::from_nanos(waited.into()));
            (request.form, request.capabilities) = (form, Capabilities(capabilities));
            request.sealed_with =
                [None, None, Some(KEY.id), Some(KEY.id), Some(9)][usize::from(fields % 5)];
            request
        });
    let node = prop_oneof![4 => Just(NODE), 1 => Just(NodeId(8))];
    let adjacency = prop_oneof![8 => prop::sample::select(adjacencies), 1 => any::<u16>().prop_map(Adjacency), 1 => Just(Adjacency::ROUTED)];
    let sid = (node.clone(), adjacency).prop_map(|(node, adjacency)| Sid { node, adjacency });
    let sid = prop::collection::vec(sid, 1..=3).prop_map(|sids| Block::DEFAULT.container(&sids));
    let amount = prop::option::of(prop_oneof![0..100_000u32, any::<u32>()]);
    let earlier = prop::collection::vec((node, 62..=64u8, 0..3u16, amount), 0..4);
    let host =
        || prop::sample::select([vec![HOST; 6], UNTRUSTED.map(|host| host.0).into()].concat());
    let whole = (
        request,
        any::<bool>(),
        0..=61usize,
        earlier,
        prop::collection::vec(sid, 0..4),
        class(),
        [host(), host()],
    )
        .prop_map(whole_packet);

    let place = prop_oneof![3 => 0..90usize, 2 => 0..500usize, 1 => Just(ipv6::HOP_LIMIT_AT)];
    let copy = Just((ipv6::HEADER_LEN + 2, header::COPY_OPTION_TYPE));
    let change = prop_oneof![100 => (place, prop_oneof![any::<u8>(), 0..5u8]), 1 => copy];
    let damage = prop::collection::vec(change, 0..=3);
    (whole, damage, prop::option::weighted(0.1, ipv6::HEADER_LEN..500)).prop_map(
        |(mut packet, damage, len)| {
            let whole_len = packet.len();
            damage.into_iter().for_each(|(at, value)| packet[at % whole_len] = value);
            packet.resize(len.unwrap_or(whole_len), 0xee);
            packet
        },
    )
}

/// The same in IPv4 envelopes, some of which are addressed to a node or follow a flow.
pub(crate) fn enveloped(packets: impl Strategy<Value = Vec<u8>>) -> impl Strategy<Value = Vec<u8>> {
    let plain = Ipv4Addr::new(192, 0, 2, 1).to_ipv6_mapped();
    let host =
        || prop::sample::select([vec![plain; 6], UNTRUSTED_IPV4.map(|it| it.0).into()].concat());
    let imitates = prop::sample::select(vec![None, None, Some(Protocol::Tcp), Some(Protocol::Udp)]);
    let header = packet(&[0; 8], &[HOST], Dscp::PRIORITY);
    (packets, [host(), host()], imitates, any::<bool>(), any::<u8>()).prop_map(
        move |(mut packet, [from, to], imitates, has_addresses, traffic_class)| {
            let mut envelope = Envelope::between(&header, [(from, 1), (to, 2)]).unwrap();
            (envelope.imitates, envelope.traffic_class) = (imitates, traffic_class & 0xeb);
            envelope.ttl = packet[ipv6::HOP_LIMIT_AT];
            if has_addresses {
                // Each SID that has room for one gets its node's address.
                let block = Block::DEFAULT.0.to_be_bytes();
                let starts: Vec<_> = (24..packet.len().saturating_sub(16)).step_by(8).collect();
                for at in starts {
                    if packet[at..at + 4] == block && packet[at + 8..at + 16] == [0; 8] {
                        packet[at + 12..at + 16].copy_from_slice(&[192, 0, 2, 100 + at as u8 % 64]);
                    }
                }
                envelope.aim(
                    ipv6::Header::parse(&packet).map_or(HOST, |it| it.destination),
                    Block::DEFAULT,
                );
            }
            let mut out = vec![0; 2000];
            let len = envelope.emit(&packet, &mut out).unwrap();
            out[..len].to_vec()
        },
    )
}

type Parts =
    (Request, bool, usize, Vec<(NodeId, u8, u16, Option<u32>)>, Vec<Ipv6Addr>, Dscp, [Ipv6Addr; 2]);

fn whole_packet(
    (request, is_probe, words, earlier, mut segments, dscp, [source, last]): Parts,
) -> Vec<u8> {
    let fresh = match (is_probe, words % 5) {
        (false, _) => request.return_header(words),
        (true, 0) => request.probe_header_for_sids(words / header::HOP_WORDS),
        (true, 1) => request.probe_header_supplying(&segments),
        (true, _) => request.probe_header(words / header::HOP_WORDS),
    };
    let fresh = match words % 3 {
        0 => fresh.with_arrivals(Arrivals::for_routers(words % 4)),
        _ => fresh,
    };
    // A path record of one hop, and a UDP header before it.
    let (mut bytes, mut datagram) = (fresh.as_ref().to_vec(), [0; 1000]);
    datagram[9] = 1;
    let entries = header::reading_words(request.fields);
    let len =
        udp_trace::emit(&mut datagram[8..], 16, request.namespace, words % 8, entries).unwrap();
    let mut header = Header::new(&mut bytes[..]).unwrap();
    for (node, hop_limit, mark, amount) in earlier {
        header.record_arrival(hop_limit, node, InterfaceId(1), Adjacency(mark));
        let mut reading = Reading::default();
        (reading.depth, reading.delay) =
            (amount, amount.map(|micros| Duration::from_micros(micros.into())));
        let reader = Reader { hop_limit, node, ingress: InterfaceId(1), egress: InterfaceId(2) };
        header.record_reading(&reader, &reading, &mut datagram).unwrap();
    }
    segments.push(last);
    let udp = Udp { source_port: 1, destination_port: 2, payload: &datagram[8..][..len] };
    let whole = Datagram {
        source,
        segments: &segments,
        dscp,
        flow_label: 0,
        hop_limit: 64,
        hop_by_hop: &bytes,
        udp,
    };
    let mut packet = vec![0; 1500];
    let len = whole.emit(&mut packet).unwrap();
    packet.truncate(len);
    // Most have no seal to close.
    let _ = seal::close(&mut packet, &KEY, &[]);
    packet
}
