//! What is said of each of Falcon's packets.

use falcon_capture::Options;
use falcon_wire::header::Form;
use falcon_wire::{Block, Keys, Namespace, tunnel};
use serde_json::{Value, json};

use crate::files::{ETHERNET, RAW, Writer, pcap};
use crate::packets::{self, KEY, answer, probe};
use crate::{as_json, column, line_of, lines, lines_with, run};

#[test]
fn the_text_of_every_kind_is_as_it_was_checked() {
    let (text, counts) = run(&pcap(ETHERNET, &packets::frames()), &Options::default());
    assert!(text == include_str!("every-kind.txt"), "{text}");
    assert_eq!(counts.map(|it| (it.packets, it.explained, it.malformed)).unwrap(), (9, 9, 0));
}

#[test]
fn a_probe_is_one_line_of_json() {
    let fields = [
        "depth",
        "delay",
        "status",
        "capacity",
        "timestamp",
        "link_sent",
        "queue_sent",
        "headroom",
        "buffered",
        "drops",
        "marks",
        "link_depth",
    ];
    let expected = json!({
        "version": 1, "packet": 1, "kind": "probe", "time": "1700000000.250000000",
        "interface": 0, "interface_name": null, "length": 184, "captured": 184,
        "source": "2001:db8::1", "destination": "2001:db8::2",
        "dscp": 48, "ecn": 0, "flow_label": 0xabc, "hop_limit": 64,
        "falcon": {
            "namespace": 0x7a1c, "seq": 7, "nonce": "0123456789abcdef", "monitored_dscp": 10,
            "return_dscp": 48, "fields": fields, "waited_ns": 1000, "form": "trace",
            "capabilities": ["aggregate", "udp", "compressed_sids"], "notices": [],
            "initial_hop_limit": 64, "ranging": {"router": 2, "timestamp_ns": 555}, "vouched": 1,
            "arrivals": {"routers_ns": [null, 555, null], "receiver_ns": null},
        },
        "traces": [{
            "place": "hop_by_hop", "incremental": false, "namespace": 0x7a1c, "type": 0xc0_0000,
            "free_words": 2, "overflow": false,
            "entries": [
                {"node": 1, "hop_limit": 63, "ingress": 11, "egress": 21, "adjacency": 11, "sid": "5f00:0:1:b::"},
                {"node": 2, "hop_limit": 62, "ingress": 12, "egress": null, "adjacency": 12, "sid": "5f00:0:2:c::"},
            ],
        }],
        "payload": {"protocol": 17, "bytes": 8, "source_port": 40_000, "destination_port": 31_260, "checksum_ok": true},
        "snapped_in": null, "problems": [],
    });
    assert_eq!(line_of(&probe()), expected);
}

#[test]
fn readings_are_alike_in_the_header_and_in_udp() {
    let expected = json!({
        "queue_bytes": 2000, "queue_delay_ns": 5_000_001_000u64, "congested": true, "utilization": 0.99,
        "capacity_bps": 50_000_000, "timestamp_ns": 102, "link_sent_bytes": 202, "queue_sent_bytes": 302,
        "headroom_bytes": 402, "buffered_bytes": 502, "throttling": false, "throttled": true,
        "throttled_share": 0.125, "drops_per_second": 600, "marks_per_second": 702,
        "link_queue_bytes": 8002,
        "queues_by_flow": false,
        "queue_id": null,
        "share_bps": null,
        "senders": null,
        "undeclared_permille": null,
    });
    for (form, nodes, places) in
        [(Form::Trace, 3, json!(["hop_by_hop"])), (Form::InUdp, 7, json!(["udp", "udp"]))]
    {
        let line = line_of(&answer(form, nodes, true));
        assert_eq!(column(&line["traces"], "place"), places);
        let traces = line["traces"].as_array().unwrap().iter();
        let entries: Value =
            traces.flat_map(|it| it["entries"].as_array().unwrap().clone()).collect();
        assert_eq!(column(&entries, "node"), (1..=nodes).rev().collect::<Value>());
        let of_node = |node: u16| &entries[usize::from(nodes - node)]["reading"];
        assert_eq!(of_node(2), &expected);
        let known = of_node(3).as_object().unwrap().values().filter(|value| !value.is_null());
        assert_eq!(known.collect::<Vec<_>>(), [3000]);
        assert_eq!(
            line["path"]["hops"][1],
            json!({"router": 2, "node": 2, "ingress": 12, "egress": 22})
        );
        assert_eq!(
            (&line["payload"]["checksum_ok"], &line["path"]["data_bytes"]),
            (&json!(true), &json!(0))
        );
    }
}

#[test]
fn an_aggregate_names_its_nodes() {
    let line = line_of(&answer(Form::Aggregate, 2, true));
    let expected = json!({
        "delay_ns": 5_008_121_000u64, "max_delay_ns": 5_000_001_000u64, "max_delay_node": 2,
        "max_queue_bytes": 2000, "max_queue_node": 2, "min_headroom_bytes": 401, "min_headroom_node": 1,
        "congested": true, "throttled": true,
    });
    assert_eq!((&line["falcon"]["aggregate"], &line["path"]["nodes"]), (&expected, &json!(2)));
    assert!(line["path"]["digest"].is_u64() && line["traces"].is_null(), "{line}");
}

#[test]
fn containers_are_opened_within_the_block_only() {
    let capture = pcap(RAW, &[answer(Form::InUdp, 7, false)]);
    let line = &lines(&capture)[0];
    assert_eq!(column(&line["destination_sids"], "node"), json!([7, 6, 5]));
    let sid = |node: u16| json!({"node": node, "adjacency": 10 + node});
    assert_eq!(
        column(&line["srh"]["segments"], "sids"),
        json!([[sid(4), sid(3), sid(2)], [sid(1)], []])
    );

    let mut options = as_json();
    options.block = Block(0xfcbb_bb00);
    assert_eq!(
        column(&lines_with(&capture, &options)[0]["srh"]["segments"], "sids"),
        json!([[], [], []])
    );
}

#[test]
fn compressed_sids_are_listed_without_an_srh() {
    let mut packet = packets::ipv6(41, &packets::ipv6(59, &[]));
    let sids: std::net::Ipv6Addr = "fc00:0:11:12:13:e001::".parse().unwrap();
    packet[24..40].copy_from_slice(&sids.octets());
    let capture = pcap(RAW, &[packet]);
    assert!(lines(&capture).is_empty());

    let mut options = as_json();
    options.block = Block(0xfc00_0000);
    let line = &lines_with(&capture, &options)[0];
    assert_eq!(line["kind"], "csid");
    assert_eq!(line["destination_csids"], json!([0x11, 0x12, 0x13, 0xe001]));
}

#[test]
fn a_seal_is_verified_with_its_key_and_at_the_end_of_its_way() {
    let mut options = as_json();
    options.keys = Keys::default().with(KEY).unwrap();
    for (form, nodes) in [(Form::Trace, 3), (Form::Aggregate, 2), (Form::InUdp, 7)] {
        let [whole, early] = [true, false].map(|has_arrived| answer(form, nodes, has_arrived));
        let mut changed = whole.clone();
        changed[40 + 15] ^= 1;
        let capture = pcap(RAW, &[whole, changed, early]);
        let verdicts = |options| -> Value {
            let lines = lines_with(&capture, options).into_iter();
            lines.map(|line| line["falcon"]["seal"]["intact"].clone()).collect()
        };
        assert_eq!(verdicts(&options), json!([true, false, null]), "{form:?}");
        assert_eq!(verdicts(&as_json()), json!([null, null, null]));
    }
}

#[test]
fn flow_control_is_read_with_or_without_padding() {
    let [pfc, credit, backpressure] = packets::flow_control();
    let pause = [&pfc[..14], &[0, 1, 1, 0]].concat();
    let said = Value::from(lines(&pcap(
        ETHERNET,
        &[&pfc, &pfc[..34], &credit[..28], &backpressure, &pause],
    )));
    assert_eq!(column(&said, "kind"), json!(["pfc", "pfc", "credit", "backpressure", "pause"]));
    let quanta = json!({"quanta": [null, null, null, 65_535, null, 0, null, null]});
    let credit = json!({"class": 1, "limit_bytes": 5_000_000_000u64});
    assert_eq!(
        column(&said, "flow_control"),
        json!([quanta, quanta, credit, {"class": 2, "eighths": 3}, {"quanta": 256}])
    );
}

#[test]
fn a_packet_snapped_anywhere_is_not_malformed_and_keeps_what_is_there() {
    for frame in packets::frames() {
        let whole = lines(&pcap(ETHERNET, &[&frame])).remove(0);
        let mut file = Writer::pcap(false, 0xa1b2_c3d4, ETHERNET.into());
        (0..frame.len()).for_each(|kept| file.record(0, &frame[..kept], frame.len()));
        let mut options = as_json();
        options.shows_all = true;
        for (kept, line) in lines_with(&file.bytes, &options).iter().enumerate() {
            assert_eq!(line["problems"], json!([]), "{line}");
            assert_ne!(line["payload"]["checksum_ok"], false, "{line}");
            let parts = ["falcon", "traces", "srh", "path", "flow_control"];
            let is_all_there = parts.iter().all(|part| line[part] == whole[part]);
            // The first four bytes of a frame of flow control tell it from others.
            if line["kind"] != "other" || kept >= 14 + 4 {
                assert_eq!(line["snapped_in"].is_null(), is_all_there, "{line}");
            }
            if kept >= 14 + 40 + 32 {
                assert_eq!(
                    (&line["kind"], &line["falcon"]["nonce"]),
                    (&whole["kind"], &whole["falcon"]["nonce"])
                );
            }
        }
    }
}

#[test]
fn a_malformed_packet_says_what_is_wrong_and_the_next_is_read() {
    let whole = answer(Form::Trace, 3, true);
    let srh = whole.len() - 24 - 8 - 32;
    let record = whole.len() - 32;
    for (at, value, problem) in [
        (40 + 6, 2, "has version 2"),
        (40 + 7, 3, "neither P nor P'"),
        (40 + 3, 6, "bad FALCON option"),
        (40 + 68 + 7, 0x7f, "RemainingLen exceeds"),
        (srh + 3, 9, "Segments Left exceeds"),
        (record + 8, 9, "out of order"),
        (4, 9, "bytes more than there are"),
    ] {
        let mut packet = whole.clone();
        packet[at] = value;
        let capture = pcap(RAW, &[packet, probe()]);
        let said = lines(&capture);
        let problems = said[0]["problems"].as_array().unwrap();
        assert_eq!(
            problems.iter().filter(|it| it.to_string().contains(problem)).count(),
            1,
            "{}",
            said[0]
        );
        assert_eq!(said[1]["problems"], json!([]));
        assert_eq!(run(&capture, &as_json()).1.unwrap().malformed, 1);
    }
}

#[test]
fn another_namespace_is_falcons_only_if_the_packet_is_well_formed() {
    let mut packet = probe();
    packet[44] = 0;
    let line = line_of(&packet);
    assert_eq!((&line["kind"], &line["problems"]), (&json!("ioam"), &json!([])));

    let mut options = as_json();
    options.namespace = Namespace(5);
    assert_eq!(lines_with(&pcap(RAW, &[probe()]), &options)[0]["kind"], "probe");
}

#[test]
fn a_swapped_reply_is_shown_restored_and_marked() {
    let mut reply = answer(Form::Trace, 4, false);
    let mut expected = line_of(&reply);
    assert_eq!(expected["payload"]["checksum_ok"], true);
    expected["srh"]["tag"] = json!(1);
    expected["srh"]["swapped"] = json!(true);
    assert!(tunnel::swap(&mut reply, Namespace::DEFAULT, Block::DEFAULT));
    assert_eq!(line_of(&reply), expected);
    let (text, _) = run(&pcap(RAW, &[reply]), &Options::default());
    assert!(text.contains("tag 1: on the wire, the destination and the last segment"), "{text}");
}

#[test]
fn an_envelope_shows_both_pairs_of_addresses_and_a_message_what_it_holds() {
    let capture = pcap(ETHERNET, &packets::over_ipv4());
    let [query, description, relayed] = &lines(&capture)[..] else { panic!() };
    assert_eq!([&query["source"], &query["ipv4"]["source"]], ["192.0.2.1", "192.0.2.101"]);
    assert_eq!(query["falcon"]["handling"], json!(["answer"]));
    assert_eq!(description["message"]["talkers"][0]["source"], "192.0.2.8");
    assert_eq!(relayed["inner"]["traces"][0]["entries"][0]["reading"]["queue_bytes"], 1000);
    let (text, counts) = run(&capture, &Options::default());
    assert_eq!(counts.map(|it| (it.explained, it.malformed)).unwrap(), (3, 0));
    for said in [
        " 192.0.2.101 > 192.0.2.7 P seq 7",
        "IPv4 envelope: UDP 61000 > 31260, then to 192.0.2.2; within, 192.0.2.1 > 192.0.2.2",
        "asks node 2 for its names and talkers",
        ", address 192.0.2.7",
        "Node 2 is édge at 192.0.2.9, in 12 lan, out 22 wan",
        "70% from 192.0.2.8:873 to [2001:db8::2]:50000, protocol 6",
    ] {
        assert!(text.contains(said), "{said}: {text}");
    }
}
