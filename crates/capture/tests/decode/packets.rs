//! Packets of every kind, whose values follow from their nodes' ids.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use falcon_wire::flow_control::Message;
use falcon_wire::follow::{Flow, Protocol};
use falcon_wire::header::{
    self, Arrivals, Form, Handling, Header, HeaderBytes, Query, Ranging, Reader, Relay, Request,
};
use falcon_wire::ipv4::Envelope;
use falcon_wire::message::{self, Description, Talker};
use falcon_wire::path_record::{self, Hop, PathRecord};
use falcon_wire::srh::Style;
use falcon_wire::udp::Udp;
use falcon_wire::{
    Adjacency, Block, Datagram, Dscp, Fields, InterfaceId, Key, NodeId, Packet, Reading, Sid,
    Utilization, ipv6, seal, udp_trace,
};

use super::files::ethernet;

pub(crate) const SOURCE: Ipv6Addr = Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 1);
pub(crate) const RECEIVER: Ipv6Addr = Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 2);
pub(crate) const KEY: Key = Key { id: 9, secret: [7; 16] };

fn request() -> Request {
    let mut request = Request::new(7, 0x0123_4567_89ab_cdef);
    request.monitored = Dscp::new(10).unwrap();
    request.waited = Duration::from_micros(1);
    request.fields = Fields::FORWARD_QUEUE | Fields::FLOW_CONTROL | Fields::DIAGNOSTICS;
    request
}

fn hop(node: u16) -> Hop {
    let ingress = InterfaceId(10 + node);
    let egress = InterfaceId(20 + node);
    Hop { distance: node as u8, node: NodeId(node), ingress, egress }
}

fn sid(node: u16) -> Sid {
    Sid { node: NodeId(node), adjacency: Adjacency(10 + node) }
}

/// Node 2 is congested and throttled, with a delay too long for nanoseconds. Node 3 knows only its depth.
fn reading(node: u16) -> Reading {
    let mut reading = Reading::default();
    let id = u32::from(node);
    reading.depth = Some(1000 * id);
    if node != 3 {
        reading.delay = Some(Duration::from_micros(if node == 2 { 5_000_001 } else { 8120 }));
        reading.congested = Some(node == 2);
        reading.throttled = Some(node == 2);
        reading.throttling = Some(node == 1);
        reading.throttled_permille = Some(125 * (node - 1));
        reading.utilization = Some(Utilization::of_fraction(0.99));
        reading.capacity_kbps = Some(50_000);
        [reading.timestamp_ns, reading.link_sent, reading.queue_sent] =
            [100, 200, 300].map(|base| Some(base + id));
        reading.headroom = Some(400 + id);
        reading.buffered = Some(500 + id);
        reading.drops_per_second = Some(if node == 2 { 600 } else { 0 });
        reading.marks_per_second = Some(700 + id);
        reading.link_depth = Some(8000 + id);
        reading.queue_id = Some(9000 + id);
        reading.share_bps = Some(u64::from(id) << 30);
        reading.senders = Some(7);
        reading.undeclared_permille = Some(250);
    }
    reading
}

fn datagram(ends: (Ipv6Addr, &[Ipv6Addr]), header: &[u8], style: Style, payload: &[u8]) -> Vec<u8> {
    let [source_port, destination_port] =
        if ends.0 == SOURCE { [40_000, 31_260] } else { [31_260, 40_000] };
    let (udp, mut packet) = (Udp { source_port, destination_port, payload }, vec![0; 1500]);
    let (source, segments) = ends;
    let dscp = Dscp::PRIORITY;
    let whole = Datagram {
        source,
        segments,
        dscp,
        flow_label: 0xabc,
        hop_limit: 64,
        hop_by_hop: header,
        udp,
    };
    let len = whole.emit_with(style, &mut packet).unwrap();
    packet[..len].to_vec()
}

fn sent(header: HeaderBytes) -> Vec<u8> {
    datagram((SOURCE, &[RECEIVER]), header.as_ref(), Style::default(), &[])
}

pub(crate) fn declaring() -> Vec<u8> {
    let mut declaration = falcon_wire::header::Declaration::default();
    declaration.limited_at = 0x12;
    declaration.joins = true;
    declaration.sent = 18_000;
    declaration.interval = Duration::from_secs(3);
    declaration.control_delay = Duration::from_micros(1500);
    sent(request().probe_header(2).with_declaration(&declaration))
}

/// A P past two nodes, with its SIDs recorded and a ranging answered. It has not left the second.
pub(crate) fn probe() -> Vec<u8> {
    let mut request = request();
    request.ranging = Some(Ranging { distance: 2, timestamp_ns: None });
    request.vouched = Some(1);
    let mut packet = sent(request.probe_header_for_sids(3).with_arrivals(Arrivals::for_routers(3)));
    let mut header = Header::new(&mut packet[ipv6::HEADER_LEN..]).unwrap();
    for node in [1, 2] {
        header.record_arrival(
            64 - node as u8,
            NodeId(node),
            hop(node).ingress,
            sid(node).adjacency,
        );
        header.record_sid(Block::DEFAULT.address(sid(node)));
        header.record_departure(63, NodeId(1), hop(1).egress);
    }
    header.record_passing(Some(555));
    header.record_arrival_time(2, || Some(555));
    packet
}

pub(crate) fn supplying_probe() -> Vec<u8> {
    sent(request().probe_header_supplying(&[2, 1].map(|node| Block::DEFAULT.address(sid(node)))))
}

pub(crate) fn following_probe() -> Vec<u8> {
    let source = SOURCE;
    let destination = RECEIVER;
    let protocol = Protocol::Tcp;
    let flow = Flow { source, destination, label: 5, protocol, ports: [50_000, 443] };
    let (header, mut packet) = (request().probe_header(2), vec![0; 1500]);
    let len = flow.emit_probe(header.as_ref(), Dscp::PRIORITY, 64, [40_000, 31_260], &mut packet);
    packet[..len.unwrap()].to_vec()
}

/// A sealed P' with compressed SIDs, which has passed all of its `nodes`, or is yet to leave.
pub(crate) fn answer(form: Form, nodes: u16, has_arrived: bool) -> Vec<u8> {
    answer_with(request().fields, form, nodes, has_arrived)
}

pub(crate) fn answer_with(fields: Fields, form: Form, nodes: u16, has_arrived: bool) -> Vec<u8> {
    let mut request = request();
    request.fields = fields;
    request.form = form;
    request.sealed_with = Some(KEY.id);
    let hops = (1..=nodes).map(hop).collect::<Vec<_>>();
    let words = header::reading_words(request.fields);
    let (mut record, mut payload) = (PathRecord::new(nodes as u8, false), vec![0; 1200]);
    hops.iter().for_each(|&hop| record.push(hop).unwrap());
    let record = if form == Form::Aggregate { record.digested() } else { record };
    let mut len = record.emit(&mut payload).unwrap();
    path_record::stamp(&mut payload, Some(99));
    if form == Form::InUdp {
        len = udp_trace::emit(&mut payload, len, request.namespace, hops.len(), words).unwrap();
    }
    let sids: Vec<_> = (1..=nodes).rev().map(sid).collect();
    let way: Vec<_> =
        sids.chunks(3).map(|it| Block::DEFAULT.container(it)).chain([SOURCE]).collect();
    let style = Style { is_reduced: true, is_oam: form == Form::InUdp };
    let hop_by_hop = request.return_header(words * hops.len());
    let hop_by_hop = match form {
        Form::Trace => hop_by_hop.with_arrivals(Arrivals::for_routers(1).completed(1, Some(98))),
        _ => hop_by_hop,
    };
    let mut packet = datagram((RECEIVER, &way), hop_by_hop.as_ref(), style, &payload[..len]);
    seal::close(&mut packet, &KEY, &hops).unwrap();
    if has_arrived {
        travel(&mut packet, &hops);
    }
    packet
}

fn travel(packet: &mut [u8], hops: &[Hop]) {
    let parsed = Packet::parse(packet).unwrap();
    let srh_at = ipv6::HEADER_LEN + parsed.hop_by_hop.unwrap().len();
    let (headers, udp) = packet.split_at_mut(packet.len() - parsed.payload.len());
    let mut header = Header::new(&mut headers[ipv6::HEADER_LEN..]).unwrap();
    for (hop, hop_limit) in hops.iter().rev().zip((0..64).rev()) {
        let by = Reader { hop_limit, node: hop.node, ingress: hop.egress, egress: hop.ingress };
        header.record_sealed(&by, &reading(hop.node.0), udp, Some(&KEY)).unwrap();
    }
    headers[srh_at + falcon_wire::srh::SEGMENTS_LEFT_AT] = 0;
    headers[ipv6::DESTINATION_AT..][..16].copy_from_slice(&SOURCE.octets());
}

fn mapped(host: u8) -> Ipv6Addr {
    Ipv4Addr::new(192, 0, 2, host).to_ipv6_mapped()
}

/// A node's description, and a relayed reply.
pub(crate) fn messages() -> [Vec<u8>; 2] {
    let talker = Talker {
        addresses: [mapped(8), RECEIVER],
        ports: [873, 50_000],
        protocol: 6,
        permille: 700,
    };
    let description = message::Message::Description(Description {
        node: NodeId(2),
        interfaces: [InterfaceId(12), InterfaceId(22)],
        address: mapped(9),
        names: ["édge", "lan", "wan"],
        talkers: Some([Some(talker), None, None, None, None]),
    });
    let reply = answer(Form::Trace, 1, true);
    [description, message::Message::Relayed { arrived_ns: 77, reply: &reply }].map(|message| {
        let (mut request, mut payload) = (request(), [0; 1000]);
        request.form = Form::InUdp;
        let header = request.return_header(0).with_handling(Handling::MESSAGE);
        let len = message.emit(&mut payload).unwrap();
        datagram((RECEIVER, &[SOURCE]), header.as_ref(), Style::default(), &payload[..len])
    })
}

/// The frames of a relayed query that has passed a node, and of the messages, all on their way to a node.
pub(crate) fn over_ipv4() -> Vec<Vec<u8>> {
    let query = (request().probe_header(1).with_handling(Handling::ANSWER))
        .with_query(Query { node: NodeId(2), wants_talkers: true })
        .with_relay(Relay { node: 3, sent_ns: 44 })
        .with_addresses();
    let mut query = datagram((mapped(1), &[mapped(2)]), query.as_ref(), Style::default(), &[]);
    let option_end = ipv6::HEADER_LEN + 4 + usize::from(query[ipv6::HEADER_LEN + 3]);
    query[option_end - 4..option_end].copy_from_slice(&[192, 0, 2, 7]);
    Header::new(&mut query[ipv6::HEADER_LEN..]).unwrap().record_arrival(
        63,
        NodeId(1),
        InterfaceId(11),
        Adjacency(11),
    );
    let frame = |packet: Vec<u8>| {
        let mut envelope =
            Envelope::between(&packet, [(mapped(101), 61_000), (mapped(2), 31_260)]).unwrap();
        envelope.aim(
            Block::DEFAULT.address_with_ipv4(sid(1), Ipv4Addr::new(192, 0, 2, 7)),
            Block::DEFAULT,
        );
        let mut out = [0; 1500];
        let len = envelope.emit(&packet, &mut out).unwrap();
        let mut frame = ethernet(&out[..len]);
        frame[12..14].copy_from_slice(&[8, 0]);
        frame
    };
    [query].into_iter().chain(messages()).map(frame).collect()
}

/// A pause of priority 3 with a resume of 5, a credit, and backpressure.
pub(crate) fn flow_control() -> [Vec<u8>; 3] {
    let pause = Message::Pause([None, None, None, Some(65_535), None, Some(0), None, None]);
    [pause, Message::Credit(1, 5_000_000_000), Message::Backpressure(2, 3)]
        .map(|message| message.to_frame([2, 0, 0, 0, 0, 1]).to_vec())
}

/// One Ethernet frame of each kind.
pub(crate) fn frames() -> Vec<Vec<u8>> {
    let answers = [(Form::Trace, 3, true), (Form::Aggregate, 2, true), (Form::InUdp, 7, false)]
        .map(|(form, nodes, has_arrived)| answer(form, nodes, has_arrived));
    let packets = [probe(), supplying_probe(), following_probe()].into_iter().chain(answers);
    packets.map(|packet| ethernet(&packet)).chain(flow_control()).collect()
}

/// An IPv6 packet of these extension headers and payload.
pub(crate) fn ipv6(next_header: u8, payload: &[u8]) -> Vec<u8> {
    let source = SOURCE;
    let destination = RECEIVER;
    let payload_len = payload.len() as u16;
    let header = ipv6::Header {
        traffic_class: 0,
        flow_label: 0,
        payload_len,
        next_header,
        hop_limit: 64,
        source,
        destination,
    };
    [&header.to_bytes(), payload].concat()
}
