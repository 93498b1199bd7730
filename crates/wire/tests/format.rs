//! The bytes that `docs/wire-format.md` specifies, and what is said of wrong ones.

use std::net::Ipv6Addr;
use std::time::Duration;

use falcon_wire::header::{self, Header, Request};
use falcon_wire::ioam::{Snapshot, Trace};
use falcon_wire::options::Options;
use falcon_wire::path_record::{Hop, PathRecord};
use falcon_wire::udp::Udp;
use falcon_wire::{
    Adjacency, Block, Datagram, Dscp, Error, Fields, InterfaceId, NodeId, Packet, Reading, Sid,
    Utilization,
};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn hex(bytes: &[u8]) -> String {
    let words: Vec<String> = bytes
        .chunks(4)
        .map(|word| word.iter().map(|byte| format!("{byte:02x}")).collect())
        .collect();
    words.join(" ")
}

fn request(fields: Fields) -> Request {
    let mut request = Request::new(7, 0x0123_4567_89ab_cdef);
    request.monitored = Dscp::new(10).unwrap();
    request.fields = fields;
    request
}

/// A P' header with one node's entry.
fn returned(fields: Fields, reading: &Reading) -> Vec<u8> {
    let mut bytes = request(fields).return_header(header::reading_words(fields)).as_ref().to_vec();
    let reader = header::Reader {
        hop_limit: 254,
        node: NodeId(1),
        ingress: InterfaceId(4),
        egress: InterfaceId(2),
    };
    assert_eq!(
        Header::new(&mut bytes[..]).unwrap().record_reading(&reader, reading, &mut []),
        Ok(true)
    );
    bytes
}

fn rtt(fields: Fields, reading: &Reading) -> Reading {
    let bytes = returned(fields, reading);
    let header = Header::new(&bytes[..]).unwrap();
    Reading::parse(header.trace().entries().next().unwrap().unwrap().snapshot().unwrap()).unwrap()
}

fn datagram(hop_by_hop: &[u8], segments: &[Ipv6Addr], payload: &[u8]) -> Vec<u8> {
    let udp = Udp { source_port: 31260, destination_port: 40000, payload };
    let source = "2001:db8::2".parse().unwrap();
    let mut out = vec![0; 2048];
    let len = Datagram {
        source,
        segments,
        dscp: Dscp::PRIORITY,
        flow_label: 5,
        hop_limit: 64,
        hop_by_hop,
        udp,
    }
    .emit(&mut out);
    out.truncate(len.unwrap());
    out
}

#[test]
fn a_probe_header_is_as_specified() {
    let mut bytes = request(Fields::FORWARD_QUEUE).probe_header(2).as_ref().to_vec();
    let mut header = Header::new(&mut bytes[..]).unwrap();
    assert!(header.record_arrival(63, NodeId(1), InterfaceId(2), Adjacency(2)));
    header.record_departure(63, NodeId(1), InterfaceId(4));
    header.add_wait(Duration::from_micros(1));
    assert_eq!(
        hex(&bytes),
        "11073e20 7a1c0101 0a30007f 000003e8 00000007 01234567 89abcdef 00074002 00000002 \
         311a0000 7a1c1002 c0000000 00000000 00000000 3f000001 00020004"
    );
}

#[test]
fn the_extensions_are_as_specified() {
    let mut request = request(Fields::FORWARD_QUEUE);
    request.ranging = Some(header::Ranging { distance: 1, timestamp_ns: None });
    let sid: Ipv6Addr = "5f00:0:1:2::".parse().unwrap();
    let mut bytes = request.probe_header_for_sids(1).as_ref().to_vec();
    assert_eq!(hex(&bytes[32..56]), "00000000 01010001 ffffffff 02020000 00000000 00000000");
    let mut probe = Header::new(&mut bytes[..]).unwrap();
    probe.record_arrival(63, NodeId(1), InterfaceId(2), Adjacency(2));
    probe.record_sid(sid);
    probe.record_passing(Some(1000));
    assert_eq!(hex(&bytes[32..56]), "00020000 01010001 000003e8 02020000 5f000000 00010002");

    let supplying = request.probe_header_supplying(&[sid]);
    assert_eq!(hex(&supplying.as_ref()[40..60]), "03040000 5f000000 00010002 00000000 00000000");
    assert_eq!(request.probe_header(99).as_ref().len(), header::MAX_PROBE_LEN);
    for longest in [request.probe_header_for_sids(99), request.probe_header_supplying(&[sid; 99])] {
        assert_eq!(Header::new(longest.as_ref()).unwrap().request(), &request);
    }
}

#[test]
fn a_return_header_is_as_specified() {
    let mut reading = Reading::default();
    reading.depth = Some(50_750);
    reading.delay = Some(Duration::from_micros(8120));
    reading.congested = Some(true);
    reading.utilization = Some(Utilization::of_fraction(0.99));
    assert_eq!(
        hex(&returned(Fields::DEPTH | Fields::DELAY | Fields::STATUS | Fields::CAPACITY, &reading)),
        "11083e1c 7a1c0102 0a30000f 00000000 00000007 01234567 89abcdef 00074000 \
         31260000 7a1c1000 c0000200 fe000001 00040002 04fa000f 0000c63e 007be6c0 26acfffd ffffffff"
    );
}

#[test]
fn a_path_record_and_a_sid_are_as_specified() {
    let mut record = PathRecord::new(3, true);
    record
        .push(Hop { distance: 2, node: NodeId(1), ingress: InterfaceId(2), egress: InterfaceId(4) })
        .unwrap();
    let mut bytes = [0; 16];
    assert_eq!(record.emit(&mut bytes), Ok(16));
    assert_eq!(hex(&bytes), "03018000 ffffffff 02000001 00020004");
    assert_eq!(PathRecord::parse(&bytes), Ok(record));

    let sid = Sid { node: NodeId(1), adjacency: Adjacency(2) };
    assert_eq!(Block::DEFAULT.address(sid).to_string(), "5f00:0:1:2::");
    assert_eq!(Block::DEFAULT.sid(Block::DEFAULT.address(sid)), Some(sid));
    assert_eq!(Block(0x5f00_0001).sid(Block::DEFAULT.address(sid)), None);
}

#[test]
fn an_unavailable_value_keeps_its_place_and_is_never_zero() {
    let every_bit = Fields(u16::MAX);
    let bytes = returned(every_bit, &Reading::default());
    assert_eq!(bytes[56..56 + 4 * 16], [0xff; 64]);
    assert_eq!(rtt(every_bit, &Reading::default()), Reading::default());

    let mut reading = Reading::default();
    reading.depth = Some(0);
    reading.congested = Some(false);
    reading.link_sent = Some(u32::MAX);
    let read = rtt(every_bit, &reading);
    assert_eq!((read.depth, read.congested, read.utilization), (Some(0), Some(false), None));
    assert_eq!(
        read.link_sent,
        Some(u32::MAX - 1),
        "a counter that is all ones by chance stays available"
    );
    assert_eq!(
        Reading::parse(Snapshot { schema: 0xfa_0003, data: &[0; 4] }),
        None,
        "too short for its schema"
    );
}

#[test]
fn a_delay_spans_nanoseconds_to_minutes() {
    let longest = Duration::from_micros(0x7fff_fffe);
    for (delay, read) in [
        (Duration::from_nanos(17), Duration::from_nanos(17)),
        (Duration::from_nanos(0x7fff_ffff), Duration::from_nanos(0x7fff_ffff)),
        (Duration::new(12, 345_678_900), Duration::new(12, 345_678_000)),
        (Duration::MAX, longest),
    ] {
        let mut reading = Reading::default();
        reading.delay = Some(delay);
        assert_eq!(rtt(Fields::DELAY, &reading).delay, Some(read));
    }
}

#[test]
fn every_size_of_header_suits_a_stock_kernel() {
    for hops in 0..=header::MAX_HOPS {
        let header = request(Fields::FORWARD_QUEUE).probe_header(hops);
        let options: Vec<_> = Options::new(header.as_ref()).map(Result::unwrap).collect();
        let [falcon, trace] = options[..] else { panic!("{} options", options.len()) };
        assert_eq!((2 + falcon.len()) % 4, 0, "Linux drops a trace that is not aligned");
        assert!(
            header.as_ref().len() - 2 - falcon.len() - trace.len() < 8,
            "Linux drops 8 bytes of padding"
        );
        assert_eq!(Trace::new(trace).unwrap().free_words(), 2 * hops);
    }
}

#[test]
fn a_fault_is_named() {
    let good = request(Fields::FORWARD_QUEUE).probe_header(2);
    for (at, value, message) in [
        (1, 9, "the Hop-by-Hop header needs 80 bytes, but only 64 are there"),
        (1, 2, "the FALCON option needs 32 bytes, but only 24 are there"),
        (6, 2, "the FALCON option has version 2, but only version 1 is known"),
        (7, 3, "bad FALCON option: the kind is neither P nor P'"),
        (8, 64, "bad FALCON option: a DSCP is above 63"),
        (31, 3, "bad FALCON option: its length disagrees with its marks or its header"),
        (31, 1, "bad IOAM trace: it does not hold one entry for each mark"),
        (37, 30, "bad IOAM trace: it runs past the Hop-by-Hop header"),
        (42, 0x18, "bad IOAM trace: NodeLen disagrees with the trace type"),
        (43, 6, "bad IOAM trace: RemainingLen exceeds the option"),
    ] {
        let mut bytes = good.as_ref().to_vec();
        bytes[at] = value;
        assert_eq!(Header::new(&bytes[..]).unwrap_err().to_string(), message);
    }
}

#[test]
fn the_checksum_covers_the_final_segment_and_every_byte() {
    let segments = ["5f00:0:1:2::", "2001:db8::1"].map(|text| text.parse().unwrap());
    let mut bytes = datagram(request(Fields::DEPTH).return_header(4).as_ref(), &segments, b"odd");
    let packet = Packet::parse(&bytes).unwrap();
    assert_eq!([packet.ip.destination, packet.final_destination()], segments);
    assert_eq!(packet.udp().unwrap().payload, b"odd");
    *bytes.last_mut().unwrap() ^= 1;
    assert_eq!(Packet::parse(&bytes).unwrap().udp(), Err(Error::BadUdp("the checksum is wrong")));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 20_000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn what_is_read_of_a_damaged_packet_lies_within_it(
        is_probe: bool,
        damage in prop::collection::vec((0..200usize, any::<u8>()), 0..6),
        keep in 0..600usize,
    ) {
        let probe = request(Fields::DEPTH).probe_header(4).as_ref().to_vec();
        let header = if is_probe { probe } else { returned(Fields::FORWARD_QUEUE, &Reading::default()) };
        let mut bytes = datagram(&header, &[Ipv6Addr::LOCALHOST; 2], &[1, 1, 0, 0, 0, 0, 0, 0, 1, 0, 0, 1, 0, 2, 0, 3]);
        for (at, value) in damage {
            let at = at % bytes.len();
            bytes[at] = value;
        }
        bytes.truncate(keep);
        let Ok(packet) = Packet::parse(&bytes) else { return Ok(()) };
        if let Ok(record) = PathRecord::parse(packet.payload.get(8..).unwrap_or_default()) {
            let listed = usize::from(record.routers() - record.unobserved());
            prop_assert_eq!(record.hops().len(), if record == record.digested() { 0 } else { listed });
        }
        let data = falcon_wire::udp_trace::data_after(packet.payload.get(8..).unwrap_or_default(), falcon_wire::Namespace::DEFAULT);
        prop_assert!(data.map_or(0, <[u8]>::len) < bytes.len());
        prop_assert!(packet.udp().map_or(0, |udp| udp.payload.len()) < bytes.len());
        prop_assert!(packet.srh.map_or(0, |srh| 16 * srh.segments().count() + srh.tlvs().len()) < bytes.len());
        let hop_by_hop = packet.hop_by_hop.unwrap_or_default();
        for trace in Options::new(hop_by_hop).flatten().filter_map(|option| Trace::new(option).ok()) {
            prop_assert!(trace.entries().count() <= trace.words());
        }
        if let Ok(header) = Header::new(hop_by_hop) {
            prop_assert!(header.marked_entries().count() <= header::MAX_HOPS);
            prop_assert!(header.supplied_segments().map_or(0, Iterator::count) < 16);
            prop_assert!((0..40).filter_map(|age| header.recorded_sid(age)).count() < 32);
        }
    }
}

#[test]
fn flow_control_frames_are_as_specified() {
    use falcon_wire::flow_control::Message;
    let mut times = [None; 8];
    times[0] = Some(0);
    times[3] = Some(0xffff);
    let frames = [
        (Message::Pause(times), "88080101 00090000 00000000 ffff0000"),
        (Message::Credit(3, 0x1_0000_0002), "88b5fa1c 01010300 00000001 00000002"),
        (Message::Backpressure(40, 5), "88b5fa1c 01022800 00000000 00000005"),
    ];
    for (message, spelled) in frames {
        let frame = message.to_frame([2; 6]);
        assert_eq!(hex(&frame[..28]), format!("0180c200 00010202 02020202 {spelled}"));
        assert_eq!((Message::parse(&frame), Message::parse(&frame[..59])), (Some(message), None));
    }
}

#[test]
fn drops_marks_and_the_links_depth_follow_the_other_fields() {
    let mut reading = Reading::default();
    reading.drops_per_second = Some(0x11);
    reading.marks_per_second = Some(0);
    reading.link_depth = Some(0x3344);
    reading.queues_by_flow = Some(true);
    let bytes = returned(Fields::DIAGNOSTICS, &reading);
    assert_eq!(bytes[52..68], [3, 0xfa, 0x0e, 0, 0, 0, 0, 0x11, 0, 0, 0, 0, 0x80, 0, 0x33, 0x44]);
    assert_eq!(rtt(Fields::DIAGNOSTICS, &reading), reading);
}

#[test]
fn arrivals_have_a_place_for_each_router_that_the_option_has_room_for() {
    let request = request(Fields::DEPTH);
    let timed = request.probe_header(2).with_arrivals(header::Arrivals::for_routers(2));
    let mut bytes = timed.as_ref().to_vec();
    let mut probe = Header::new(&mut bytes[..]).unwrap();
    for distance in [0, 2, 3] {
        probe.record_arrival_time(distance, || Some(0x0102_0304));
    }
    let arrivals = probe.arrivals().unwrap();
    assert_eq!([1, 2, 3].map(|place| arrivals.at_router(place)), [None, Some(0x0102_0304), None]);
    assert_eq!(arrivals.at_receiver(), None);
    assert_eq!(bytes[36..52], [6, 3, 0, 0, 255, 255, 255, 255, 255, 255, 255, 255, 1, 2, 3, 4]);

    let room_in = |fresh: header::HeaderBytes| {
        let timed = fresh.with_arrivals(header::Arrivals::for_routers(30));
        Header::new(timed.as_ref()).unwrap().arrivals().map(|arrivals| arrivals.routers())
    };
    assert_eq!(room_in(request.probe_header(30)), Some(30));
    assert_eq!(room_in(request.probe_header_for_sids(18)), Some(8));
    assert_eq!(room_in(request.probe_header_for_sids(21)), Some(0));
}
