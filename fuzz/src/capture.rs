//! Captures, for `falcon decode`.

#[allow(dead_code, reason = "the decoder's tests use the rest")]
#[path = "../../crates/capture/tests/decode/files.rs"]
mod files;
#[allow(dead_code, reason = "the decoder's tests use the rest")]
#[path = "../../crates/capture/tests/decode/packets.rs"]
mod packets;

use std::io::BufRead;

use falcon_capture::{Options, decode};
use falcon_wire::Keys;

use self::files::{ETHERNET, RAW, Writer, gzip, pcap};
use crate::Feed;

/// Each packet gives one line of JSON, and text without control characters.
pub(crate) fn start() -> Feed {
    Box::new(|bytes| {
        let mut options = Options::default();
        (options.shows_all, options.keys) =
            (true, Keys::default().with(packets::KEY).unwrap_or_default());
        let [(text, as_text), (json, as_json)] = [false, true].map(|is_json| {
            let mut output = Vec::new();
            options.is_json = is_json;
            let outcome = decode(bytes, &mut output, &options).map_err(|error| error.to_string());
            (output, outcome)
        });
        assert_eq!(as_text, as_json);
        let text = String::from_utf8(text).expect("it is text");
        assert!(text.chars().all(|c| c == '\n' || !c.is_control()));
        let is_json = |line: String| serde_json::from_str::<serde_json::Value>(&line).is_ok();
        assert!(json.lines().all(|line| line.is_ok_and(is_json)));
        assert_eq!(json.lines().count(), text.lines().filter(|it| !it.starts_with(' ')).count());
        as_text.is_ok_and(|counts| counts.explained > 0)
    })
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let mut seeds = Vec::new();
    for (case, frame) in packets::frames().iter().enumerate() {
        let mut blocks = Writer::pcapng(case % 2 == 0);
        blocks.interface(ETHERNET, &[(2, b"eth0"), (9, &[9]), (14, &[0; 8])]);
        blocks.packet(0, 1 << 60, &[&frame[..12], &[0x81, 0, 0, 7], &frame[12..]].concat());
        let cooked = [&frame[12..14], &[0, 0, 0, 0, 0, 3, 0, 1, 0, 6], &frame[6..]].concat();
        seeds.extend([pcap(ETHERNET, &[frame]), pcap(276, &[cooked]), blocks.bytes]);
    }
    // A trace with every field, and a snapshot.
    let trace = [0x31, 118, 0, 0, 0, 5, 25 << 3, 0, 0xff, 0xff, 0xfe, 0];
    let options = [&[59, 15, 1, 0][..], &trace, &[7; 100], &[1, 0, 0, 7], &[0; 8]].concat();
    let tunnelled = packets::ipv6(41, &packets::probe());
    seeds.extend([packets::ipv6(0, &options), tunnelled].map(|packet| pcap(RAW, &[packet])));
    seeds.push(gzip(&seeds[0]));
    seeds
}
