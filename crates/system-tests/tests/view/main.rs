//! `falcon replay` and `falcon report`, in a pipe, on a real terminal and in a real browser.

mod browser;
mod pages;
mod pipes;
#[expect(dead_code, reason = "only how it ends is tested here")]
#[path = "../../../cli/src/view/terminal.rs"]
mod terminal;
mod terminals;

use std::fs::File;
use std::process::Command;

use falcon_view::recording::Writer;
use falcon_view::sample::{Hop, Label, Queue, Reply, Run, Sample, Target};
use tempfile::{TempDir, tempdir};

const FALCON: &str = env!("CARGO_BIN_EXE_falcon-under-test");

/// A directory that holds `run.jsonl`: a minute of probes through a node of this name, whose queue
/// is empty for the first 30 s and then 8 ms long.
fn recorded(name: &str) -> TempDir {
    let address = "2001:db8::7".parse().unwrap();
    let run = Run {
        asks_for_talkers: false,
        timeout_ns: 0,
        utc_offset_s: 0,
        started_unix_ms: 1_800_000_000_000,
        interval_ns: 100_000_000,
        all_paths: false,
        synchronized_clocks: false,
        targets: vec![Target {
            reverse: false,
            name: Some(format!("to-{name}").into()),
            address,
            dscp: Some(10),
        }],
    };
    let here = tempdir().unwrap();
    let mut writer =
        Writer::new(File::create(here.path().join("run.jsonl")).unwrap(), &run).unwrap();
    for seq in 1..=600 {
        let is_full = seq > 300;
        let delay_ns = Some(if is_full { 8_000_000 } else { 0 });
        let hop = Hop {
            distance: 1,
            node: Label { id: Some(1), name: Some(name.into()) },
            egress: Label { id: Some(4), name: Some("eth2".into()) },
            queue: Queue {
                delay_ns,
                congested: is_full,
                utilization: Some(1.0),
                ..Queue::default()
            },
            bottleneck: is_full,
            ..Hop::default()
        };
        let path =
            Reply { dscp: 10, routers: 2, unobserved: 1, hops: vec![hop], ..Reply::default() };
        let reply = Some(Reply { rtt_ns: 60_000_000, queuing_ns: delay_ns, ..path });
        let time_ns = u64::from(seq) * run.interval_ns;
        writer
            .add(&Sample { routers: None, time_ns, target: 0, seq, limited: false, reply })
            .unwrap();
    }
    here
}

fn falcon(directory: &TempDir, arguments: &str) -> Command {
    let mut command = Command::new(FALCON);
    command.args(arguments.split_whitespace()).current_dir(directory);
    command
}
