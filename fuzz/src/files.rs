//! The files that people write.

use std::fs;
use std::path::Path;

use falcon_config::{File, Rate, Size, Span};
use falcon_proto::receiver;
use falcon_proto::sid_table::SidTable;
use falcon_sim::sweep::Plan;
use falcon_sim::{Scenario, Schemes};

use crate::Feed;

/// A scenario, and after each zero byte one of the files `a`, `b` and `c` that it may name.
pub(crate) fn scenario() -> Feed {
    let (directory, schemes) = (tempfile::tempdir().expect("there is room"), Schemes::default());
    Box::new(move |bytes| {
        let mut parts = bytes.split(|&byte| byte == 0);
        let text = String::from_utf8_lossy(parts.next().unwrap_or_default());
        // It must name no file outside its directory.
        if ["'/", "\"/", "'..", "\"..", "\\"].iter().any(|start| text.contains(start)) {
            return false;
        }
        for (name, part) in ["a", "b", "c"].into_iter().zip(parts) {
            fs::write(directory.path().join(name), part).expect("there is room");
        }
        let file = File::new("scenario", &text);
        let _ = Plan::new(&file, directory.path()).map(|plan| plan.runs());
        Scenario::parse(&file, directory.path(), &schemes).is_ok()
    })
}

pub(crate) fn scenario_seeds() -> Vec<Vec<u8>> {
    let hpcc = "topology.file = 'a'\nflows = 'b'\npoisson = [{ load = 0.1, sizes = 'c', until = '1ms' }]\0\
        3 1 2\n2\n0 2 100Gbps 0.001ms 0\n1 2 100Gbps 1000ns 0\n\0\
        1\n0 1 3 100 20000 2.0\n\0\
        0 0\n1000 50\n20000 100\n";
    let htsim = "flows = 'a'\n\0Nodes 16\nConnections 2\nTriggers 1\n0->1 id 1 start 0 size 9000 send_done_trigger 1\n\
        2->3 id 2 trigger 1 size 9000\ntrigger id 1 oneshot\n";
    let sweep = "topology.dumbbell = {}\nflow = [{ from = 'h0', to = 'h1', size = '1MB' }]\n\
        [sweep]\nseeds = 2\nvary = { 'transport.cc' = ['hpcc', 'falcon'] }";
    files_in("sim/scenarios").chain([hpcc, htsim, sweep].map(Vec::from)).collect()
}

/// A lab's topology, a table of SIDs, a file of keys, or quantities.
pub(crate) fn settings() -> Feed {
    Box::new(|bytes| {
        let (file, config) = (
            File::new("settings", &String::from_utf8_lossy(bytes)),
            receiver::Config::new(Vec::new()),
        );
        let is_quantity = |line: &str| {
            line.parse::<Rate>().is_ok()
                | line.parse::<Size>().is_ok()
                | line.parse::<Span>().is_ok()
        };
        let keys = file.keys(4);
        if let Err(error) = &keys {
            let secret = file.text().split_whitespace().find(|word| word.len() >= 32);
            assert!(secret.is_none_or(|secret| !error.to_string().contains(secret)));
        }
        falcon_lab::Topology::parse(&file).is_ok()
            | falcon_agent::sid_files::add(&mut SidTable::default(), &file, &config).is_ok()
            | keys.is_ok()
            | (file.text().lines().filter(|line| is_quantity(line)).count() > 0)
    })
}

pub(crate) fn settings_seeds() -> Vec<Vec<u8>> {
    let table = "[[router]]\nid = 2\nfalcon = false\n[[router.interface]]\nid = 4\naddresses = ['fe80::3/64']\n\
        end_x = [{ sid = '5f00:0:2:3::', via = '2001:db8::2' }]";
    let keys = "version 1\n7 000102030405060708090a0b0c0d0e0f # old\n";
    files_in("cli/labs").chain([table, keys, "0.1Gb/s\n32MiB\n1.5e3us\n"].map(Vec::from)).collect()
}

fn files_in(directory: &str) -> impl Iterator<Item = Vec<u8>> {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("../crates").join(directory);
    let mut paths: Vec<_> = fs::read_dir(directory)
        .expect("it is in the repository")
        .flatten()
        .map(|entry| entry.path())
        .collect();
    paths.sort();
    paths.into_iter().map(|path| fs::read(path).expect("it is in the repository"))
}
