//! Packets that others made: by the Linux kernel's IOAM, and from tcpdump's test suite.

use std::fs::File;
use std::net::Ipv6Addr;

use falcon_testkit::reference_file;
use falcon_wire::ioam::{Entry, Field, Snapshot, Trace, TraceType};
use falcon_wire::options::Options;
use falcon_wire::{InterfaceId, Namespace, Packet, Reading, header};
use pcap_file::pcap::PcapReader;

const ETHERNET_LEN: usize = 14;

fn capture(name: &str) -> Option<Vec<Vec<u8>>> {
    let mut reader =
        PcapReader::new(File::open(reference_file(&format!("captures/{name}"))?).unwrap()).unwrap();
    let mut packets = Vec::new();
    while let Some(frame) = reader.next_packet() {
        packets.push(frame.unwrap().data()[ETHERNET_LEN..].to_vec());
    }
    Some(packets)
}

fn traces<'a>(packet: &Packet<'a>) -> Vec<Trace<&'a [u8]>> {
    Options::new(packet.hop_by_hop.unwrap())
        .map(|option| Trace::new(option.unwrap()).unwrap())
        .collect()
}

fn entries<'a>(trace: &Trace<&'a [u8]>) -> Vec<Entry<'a>> {
    trace.entries().map(Result::unwrap).collect()
}

fn hop(entry: &Entry<'_>) -> (Option<u8>, Option<u32>, Option<InterfaceId>, Option<InterfaceId>) {
    (entry.hop_limit(), entry.node(), entry.ingress(), entry.egress())
}

fn addresses<const N: usize>(texts: [&str; N]) -> [Ipv6Addr; N] {
    texts.map(|text| text.parse().unwrap())
}

#[test]
fn reads_the_traces_that_linux_filled() {
    let Some(packets) = capture("linux-ioam-trace.pcap") else { return };
    assert!(packets.iter().all(|packet| !header::is_claimed(packet, Namespace::DEFAULT)));
    let packets: Vec<_> = packets.iter().map(|packet| Packet::parse(packet).unwrap()).collect();
    let names: Vec<_> = packets
        .iter()
        .map(|packet| str::from_utf8(packet.udp().unwrap().payload).unwrap())
        .collect();
    assert_eq!(names, ["ids", "bits0-11", "bit12", "oss", "overflow", "unknown-ns", "two-traces"]);
    let [ids, wide, undefined, snapshot, overflow, foreign, _] =
        [0, 1, 2, 3, 4, 5, 6].map(|case| traces(&packets[case])[0]);
    let a = (Some(63), Some(0xa), Some(InterfaceId(0xa1)), Some(InterfaceId(0xa2)));
    let b = (Some(62), Some(0xb), Some(InterfaceId(0xb1)), Some(InterfaceId(0xb2)));
    let hops = |trace| entries(trace).iter().map(hop).collect::<Vec<_>>();
    let shape = |trace: &Trace<_>| (trace.trace_type(), trace.node_words(), trace.free_words());

    assert_eq!((shape(&ids), ids.namespace()), ((TraceType(0xc0_0000), 2, 2), Namespace(123)));
    assert_eq!(hops(&ids), [b, a]);

    assert_eq!(shape(&wide), (TraceType(0xff_f000), 15, 0));
    assert_eq!(hops(&wide), [b, a]);
    for entry in entries(&wide) {
        let unpopulated = [Field::TransitDelay, Field::ChecksumComplement, Field::BufferOccupancy];
        assert_eq!(unpopulated.map(|field| entry.word(field)), [None; 3]);
        assert!(entry.word(Field::Fraction).unwrap() < 1_000_000);
    }

    assert_eq!((undefined.trace_type(), undefined.node_words()), (TraceType(0xc0_0800), 3));
    assert_eq!(
        entries(&undefined).iter().map(|entry| &entry.fields()[8..]).collect::<Vec<_>>(),
        [[0xff; 4]; 2]
    );

    assert_eq!((snapshot.trace_type(), snapshot.node_words()), (TraceType(0x80_0002), 1));
    let snapshots: Vec<_> =
        entries(&snapshot).iter().map(|entry| entry.snapshot().unwrap()).collect();
    assert_eq!(
        snapshots,
        [Snapshot { schema: 7, data: b"hello\0\0\0" }, Snapshot { schema: 0xff_ffff, data: b"" }]
    );
    assert!(snapshots.into_iter().all(|snapshot| Reading::parse(snapshot).is_none()));

    assert_eq!((hops(&overflow), overflow.overflowed(), overflow.free_words()), (vec![a], true, 1));
    assert_eq!((foreign.namespace(), hops(&foreign)), (Namespace(5), vec![]));

    let both: Vec<_> = traces(&packets[6])
        .iter()
        .map(|trace| (trace.trace_type().0, entries(trace).len()))
        .collect();
    assert_eq!(both, [(0xc0_0000, 2), (0x82_0000, 2)]);
}

#[test]
fn reads_a_trace_beside_an_srh() {
    let Some(packets) = capture("linux-ioam-srh.pcap") else { return };
    let packet = Packet::parse(&packets[0]).unwrap();
    let srh = packet.srh.unwrap();
    assert_eq!((srh.segments().len(), srh.segments_left(), srh.next_segment()), (3, 0, None));
    assert!(packet.udp().is_ok());
    let trace = traces(&packet)[0];
    assert_eq!(trace.trace_type(), TraceType(0xc2_0000));
    let seen: Vec<_> = entries(&trace)
        .iter()
        .map(|entry| (entry.node(), entry.egress(), entry.word(Field::QueueDepth)))
        .collect();
    assert_eq!(seen, [(Some(0xa), None, None), (Some(0xb), None, None)]);
}

#[test]
fn reads_the_srhs_of_tcpdumps_tests() {
    let names = ["ext-header", "insert-cksum", "ipproto-ether", "tlv-pad1-padn-5"];
    let Some(captures) = names
        .iter()
        .map(|name| capture(&format!("ipv6-srh-{name}.pcap")))
        .collect::<Option<Vec<_>>>()
    else {
        return;
    };
    let [tunnel, inserted, ethernet, padded] =
        [0, 1, 2, 3].map(|case| Packet::parse(&captures[case][0]).unwrap());
    let list = |packet: &Packet<'_>| packet.srh.unwrap().segments().collect::<Vec<_>>();
    let left = |packet: &Packet<'_>| packet.srh.unwrap().segments_left();

    assert_eq!(
        [tunnel.ip.source, tunnel.ip.destination],
        addresses(["a:b:c:12::1", "a:b:c:2::f1:0"])
    );
    assert_eq!(list(&tunnel), addresses(["a:b:c:3::d6", "a:b:c:2::f1:0"]));
    assert_eq!((left(&tunnel), tunnel.protocol), (1, 41));

    assert_eq!(list(&inserted), addresses(["b2::2", "3::d6", "2::f1:0"]));
    let udp = inserted.udp().expect("the checksum covers the final segment");
    assert_eq!(
        (left(&inserted), udp.source_port, udp.destination_port, udp.payload.len()),
        (2, 57745, 5001, 1024)
    );

    assert_eq!([ethernet.ip.source, ethernet.ip.destination], addresses(["a::1", "c::2"]));
    assert_eq!((left(&ethernet), list(&ethernet).len(), ethernet.protocol), (0, 1, 143));

    assert_eq!((list(&padded).len(), padded.protocol), (1, 59));
    assert_eq!(padded.srh.unwrap().tlvs()[..3], [0, 4, 5]);
}
