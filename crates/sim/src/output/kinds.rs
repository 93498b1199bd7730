//! How an earlier output of each format is recognized, so that only its like replaces it.

use falcon_output::Kind;

use crate::network::host_address;

pub(super) const FLOW_COLUMNS: &str = "flow,from,to,size_bytes,start_ns,fct_ns,ideal_ns,slowdown";
pub(super) const REPORT_COLUMNS: &str =
    "time_ns,flow,hop,port,queue_bytes,delay_ns,headroom_bytes,until_throttling_ns,role";

/// What [`series_csv`](super::series_csv) gives.
pub const SERIES: Kind = Kind {
    name: "the series of a run",
    recognizes: |head| head.starts_with(b"time_ns,deepest_queue_bytes,goodput_bps,"),
};

pub(super) const FLOWS: Kind =
    Kind { name: "a table of flows", recognizes: |head| first_line(head) == FLOW_COLUMNS };

pub(super) const REPORTS: Kind =
    Kind { name: "a table of reports", recognizes: |head| first_line(head) == REPORT_COLUMNS };

pub(super) const FCT: Kind = Kind {
    name: "a list of completion times",
    recognizes: |head| {
        let is_address = |word: &str| word.len() == 8 && u32::from_str_radix(word, 16).is_ok();
        matches!(words(head)[..], [from, to, ref rest @ ..]
            if is_address(from) && is_address(to) && rest.len() == 6 && are_numbers(rest))
    },
};

pub(super) const PFC: Kind = Kind {
    name: "a list of PFC frames",
    recognizes: |head| {
        matches!(words(head)[..], [time, node, "0" | "1", port, "1"]
            if are_numbers(&[time, node, port]))
    },
};

/// A capture of a real network is another kind: its first packet is not from a simulated host.
pub(super) const CAPTURE: Kind = Kind {
    name: "a capture of a simulation",
    recognizes: |head| {
        let prefix = &host_address(0).octets()[..14];
        head.starts_with(&PCAP_NANOSECOND_MAGIC.to_ne_bytes())
            && (head.len() == PCAP_HEADER_LEN
                || head.get(FIRST_SOURCE_AT..).is_some_and(|source| source.starts_with(prefix)))
    },
};

pub(crate) fn first_line(head: &[u8]) -> &str {
    let line = head.split(|&byte| byte == b'\n').next().unwrap_or_default();
    str::from_utf8(line).unwrap_or_default()
}

fn words(head: &[u8]) -> Vec<&str> {
    first_line(head).split(' ').collect()
}

fn are_numbers(words: &[&str]) -> bool {
    words.iter().all(|word| word.parse::<u64>().is_ok())
}

const PCAP_NANOSECOND_MAGIC: u32 = 0xa1b2_3c4d;
const PCAP_HEADER_LEN: usize = 24;
/// Past the record's header, Ethernet's, and eight bytes of IPv6.
const FIRST_SOURCE_AT: usize = PCAP_HEADER_LEN + 16 + 14 + 8;
