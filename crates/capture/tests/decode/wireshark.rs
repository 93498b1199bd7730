//! Compares what the Lua dissector shows with what `decode` says.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use falcon_testkit::output_of;
use serde_json::Value;

/// Each group of the dissector's fields, and where a line of JSON has their values. `*` is each item.
const GROUPS: [(&str, &str, &str); 16] = [
    (
        "falcon",
        "falcon",
        "namespace monitored_dscp return_dscp waited_ns seq nonce initial_hop_limit vouched",
    ),
    ("falcon.ranging", "falcon/ranging", "router timestamp_ns"),
    ("falcon.seal", "falcon/seal", "key receiver_tag nodes_tag trail"),
    (
        "falcon.aggregate",
        "falcon/aggregate",
        "delay_ns max_delay_ns max_delay_node max_queue_bytes max_queue_node min_headroom_bytes \
         min_headroom_node congested throttled",
    ),
    ("falcon.entry", "traces/*/entries/*", "node hop_limit ingress egress adjacency sid address"),
    (
        "falcon.reading",
        "traces/*/entries/*/reading",
        "queue_bytes queue_delay_ns utilization throttled_share throttling throttled congested \
         timestamp_ns link_sent_bytes queue_sent_bytes headroom_bytes buffered_bytes \
         drops_per_second marks_per_second link_queue_bytes queues_by_flow queue_id share_bps senders undeclared_permille",
    ),
    (
        "falcon.declaration",
        "falcon/declaration",
        "limited_at joins sent_bytes interval_ns control_delay_ns",
    ),
    ("falcon.relay", "falcon/relay", "node sent_ns"),
    ("falcon.query", "falcon/query", "node talkers"),
    ("falcon.ipv4", "ipv4", "displaced"),
    (
        "falcon.message",
        "message",
        "arrived_ns node ingress egress address name ingress_name egress_name",
    ),
    (
        "falcon.talker",
        "message/talkers/*",
        "permille source destination source_port destination_port protocol",
    ),
    ("falcon.sid", "srh/segments/*/sids/*", "node adjacency"),
    ("falcon.path", "path", "routers nodes cut unrecorded vouched timestamp_ns digest"),
    ("falcon.path.hop", "path/hops/*", "router node ingress egress"),
    ("falcon_flow", "flow_control", "class limit_bytes eighths"),
];
const RENAMED: [(&str, &str); 8] = [
    ("falcon.arrivals.routers_ns", "falcon/arrivals/routers_ns/*"),
    ("falcon.arrivals.receiver_ns", "falcon/arrivals/receiver_ns"),
    ("falcon.supplied_segment", "falcon/supplied_segments/*"),
    ("falcon.own_port", "falcon/own_ports/*"),
    ("falcon.reading.capacity_kbps", "traces/*/entries/*/reading/capacity_bps"),
    ("falcon.malformed", "nothing"),
    ("_ws.malformed", "nothing"),
    ("_ws.lua.error", "nothing"),
];

/// tshark with the dissector, and without the user's own settings and plugins.
pub(crate) fn tshark(capture: &Path) -> Command {
    let mut tshark = Command::new("tshark");
    let script =
        concat!("lua_script:", env!("CARGO_MANIFEST_DIR"), "/../../packaging/wireshark/falcon.lua");
    tshark.env("HOME", "/nonexistent").args(["-n", "-X", script, "-r"]).arg(capture);
    tshark
}

/// Asserts that every field of each of `lines` agrees, and gives the fields that no packet had.
pub(crate) fn assert_agrees(capture: &Path, lines: &[Value]) -> BTreeSet<String> {
    let grouped = GROUPS.iter().flat_map(|(group, path, names)| {
        names.split(' ').map(move |name| (format!("{group}.{name}"), format!("{path}/{name}")))
    });
    let fields: Vec<_> =
        grouped.chain(RENAMED.map(|(name, path)| (name.into(), path.into()))).collect();
    let mut command = tshark(capture);
    command.args(["-T", "fields"]).args(fields.iter().flat_map(|(name, _)| ["-e", name]));
    let table = output_of(&mut command);
    let rows: Vec<_> = table.lines().collect();
    let mut unseen: BTreeSet<_> =
        fields.iter().filter(|it| it.1 != "nothing").map(|it| it.0.clone()).collect();
    for line in lines {
        let cells: Vec<_> =
            rows[line["packet"].as_u64().unwrap() as usize - 1].split('\t').collect();
        assert_eq!(cells.len(), fields.len());
        for ((name, path), cell) in fields.iter().zip(cells) {
            let mut values = values_at(line, path);
            // tshark shows a swapped reply as it is, with its active SID as the last segment.
            if let Some(part) = name.strip_prefix("falcon.sid.")
                && line["srh"]["swapped"] == true
            {
                values.extend(values_at(line, &format!("destination_sids/*/{part}")));
            }
            let values = values.into_iter().map(|value| as_tshark_shows(name, value));
            assert_eq!(cell, values.collect::<Vec<_>>().join(","), "{name} of {line}");
            if !cell.is_empty() {
                unseen.remove(name);
            }
        }
    }
    unseen
}

fn values_at<'a>(line: &'a Value, path: &str) -> Vec<&'a Value> {
    let step = |value: &'a Value, key| match (key, value) {
        ("*", Value::Array(items)) => items.iter().collect(),
        _ => vec![&value[key]],
    };
    let ends = path.split('/').fold(vec![line, &line["inner"]], |values, key| {
        values.into_iter().flat_map(|value| step(value, key)).collect()
    });
    ends.into_iter().filter(|value| !value.is_null()).collect()
}

fn as_tshark_shows(name: &str, value: &Value) -> String {
    match (value, value.as_u64()) {
        (_, Some(id)) if name == "falcon.namespace" => format!("{id:#06x}"),
        (_, Some(bits)) if name.ends_with("kbps") => (bits / 1000).to_string(),
        (Value::Bool(is_set), _) => u8::from(*is_set).to_string(),
        (Value::String(text), _) => text.clone(),
        _ => value.as_f64().unwrap().to_string(),
    }
}
