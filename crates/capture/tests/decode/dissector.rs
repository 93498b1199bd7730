//! The Lua dissector, in tshark.

use falcon_testkit::output_of;
use falcon_wire::Fields;
use falcon_wire::header::Form;
use tempfile::NamedTempFile;

use crate::files::{ETHERNET, RAW, Writer, ethernet, pcap};
use crate::wireshark::{assert_agrees, tshark};
use crate::{lines, packets};

fn saved(capture: &[u8]) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, capture).unwrap();
    file
}

#[test]
fn it_shows_each_value_that_decode_gives() {
    let mut frames = packets::frames();
    frames.push(ethernet(&packets::answer(Form::InUdp, 7, true)));
    frames.push(ethernet(&packets::answer_with(
        Fields::QUEUE_ID | Fields::SHARING,
        Form::InUdp,
        2,
        true,
    )));
    frames.push(ethernet(&packets::declaring()));
    frames.extend(packets::over_ipv4());
    let capture = pcap(ETHERNET, &frames);
    let unseen = assert_agrees(saved(&capture).path(), &lines(&capture));
    assert!(unseen.is_empty(), "{unseen:?}");
}

#[test]
fn it_names_packets_in_the_list_and_filters_them() {
    let file = saved(&pcap(ETHERNET, &packets::frames()));
    let filter = "falcon.reading.queue_delay_ns > 1000000000 && falcon.fields.headroom == 1 \
        && falcon.capabilities.udp == 1 && falcon.capabilities.limited == 0 && falcon.kind == 2";
    let list = output_of(tshark(file.path()).args(["-Y", filter]));
    let words: Vec<_> = list.split_whitespace().collect();
    assert_eq!(
        (words[0], words[5], words[7..].join(" ")),
        ("4", "FALCON", "P' seq 7, DSCP 10".into())
    );
}

#[test]
fn its_preferences_name_the_domain() {
    let file = saved(&pcap(RAW, &[packets::answer(Form::InUdp, 7, false)]));
    for (preference, shown) in [
        ("falcon.block:5f00::/32", "7\t4,3,2,1\n"),
        ("falcon.block:5f00:1::/32", "7\t\n"),
        ("falcon.namespace:5", "\t\n"),
    ] {
        let fields = ["-o", preference, "-Tfields", "-efalcon.seq", "-efalcon.sid.node"];
        assert_eq!(output_of(tshark(file.path()).args(fields)), shown);
    }
}

#[test]
fn no_snapped_or_changed_packet_breaks_it() {
    let answers = [(Form::Trace, 3), (Form::Aggregate, 2), (Form::InUdp, 6)];
    let answers = answers.map(|(form, nodes)| packets::answer(form, nodes, true));
    let mut file = Writer::pcap(false, 0xa1b2_c3d4, RAW.into());
    let mut is_snapped = Vec::new();
    for packet in answers
        .into_iter()
        .chain([packets::probe(), packets::following_probe()])
        .chain(packets::messages())
    {
        for at in 40..packet.len().min(300) {
            file.record(0, &packet[..at], packet.len());
            for value in [0, 1, 0xff] {
                let changed = [&packet[..at], &[value], &packet[at + 1..]].concat();
                file.record(0, &changed, packet.len());
            }
            is_snapped.extend([true, false, false, false]);
        }
    }
    let file = saved(&file.bytes);
    let findings = ["_ws.lua.error", "falcon.malformed", "falcon.snapped"];
    let table =
        output_of(tshark(file.path()).arg("-Tfields").args(findings.map(|it| format!("-e{it}"))));
    assert_eq!(table.lines().count(), is_snapped.len());
    let mut counts = [[0; 3]; 2];
    for (row, is_snapped) in table.lines().zip(is_snapped) {
        let found = row.split('\t').map(|cell| usize::from(!cell.is_empty()));
        counts[usize::from(is_snapped)]
            .iter_mut()
            .zip(found)
            .for_each(|(count, one)| *count += one);
    }
    assert!(matches!(counts, [[0, (50..), 0], [0, 0, (500..)]]), "{counts:?}");
}
