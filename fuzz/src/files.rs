//! The files that people write.

use std::fs;
use std::path::Path;

use falcon_config::{File, Rate, Size, Span};
use falcon_proto::receiver;
use falcon_proto::sid_table::SidTable;
use falcon_sim::sweep::Plan;
use falcon_sim::{Scenario, Schemes, scenario_of_hpcc_config};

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

/// The first byte picks which kind of another simulator's file the rest is taken for.
pub(crate) fn forms() -> Feed {
    let (directory, schemes) = (tempfile::tempdir().expect("there is room"), Schemes::default());
    let write = move |name, bytes: &[u8]| {
        fs::write(directory.path().join(name), bytes).expect("there is room");
        directory.path().to_owned()
    };
    write("topology", FORMS[1].1.as_bytes());
    write("flows", FORMS[3].1.as_bytes());
    Box::new(move |bytes| {
        let Some((kind, bytes)) = bytes.split_first() else { return false };
        let directory = write("a", bytes);
        let file = match FORMS[usize::from(*kind) % FORMS.len()].0 {
            // It must name no file outside its directory.
            "" if bytes.contains(&b'/') => return false,
            "" => File::read(&directory.join("a"))
                .and_then(|it| scenario_of_hpcc_config(&it, &directory)),
            scenario => Ok(File::new("scenario", scenario)),
        };
        file.and_then(|file| Scenario::parse(&file, &directory, &schemes)).is_ok()
    })
}

pub(crate) fn form_seeds() -> Vec<Vec<u8>> {
    FORMS.iter().zip(0..).map(|((_, text), kind)| [&[kind], text.as_bytes()].concat()).collect()
}

const AS_TOPOLOGY: &str = "topology.file = 'a'\nflow = [{ from = '0', to = '1', size = '9KB' }]";
const AS_FLOWS: &str = "topology.file = 'topology'\nflows = 'a'";
const AS_SIZES: &str =
    "topology.file = 'topology'\npoisson = [{ load = 0.1, sizes = 'a', until = '1ms' }]";

/// The scenario that names the file, or none for a `config.txt`, and an example.
const FORMS: [(&str, &str); 10] = [
    (
        "",
        "ENABLE_QCN 1\nCC_MODE 3\nPACKET_PAYLOAD_SIZE 1000\nTOPOLOGY_FILE topology\nFLOW_FILE flows\n\
        SIMULATOR_STOP_TIME 2.01\nRATE_AI 50Mb/s\nU_TARGET 0.95\nBUFFER_SIZE 32\nHAS_WIN 1\nLINK_DOWN 0 0 0\n\
        KMAX_MAP 1 100000000000 1600\nKMIN_MAP 1 100000000000 400\nPMAX_MAP 1 100000000000 0.2\n",
    ),
    (AS_TOPOLOGY, "3 1 2\n2\n0 2 100Gbps 0.001ms 0\n1 2 100000000000 1000ns 0\n"),
    (
        AS_TOPOLOGY,
        "4 2 1 1 4 A100\n2 3\n0 2 2880Gbps 0.000025ms 0\n1 2 2880Gbps 0.000025ms 0\n\
        0 3 100Gbps 0.0005ms 0\n1 3 100Gbps 0.0005ms 0\n",
    ),
    (AS_FLOWS, "2\n0 1 3 100 20000 2.0\n1 0 3 100 9000 2.001\n"),
    (AS_FLOWS, "1\n0 1 3 20000 2.0\n"),
    (
        AS_FLOWS,
        "num_ranks 2\nrank 0 {\nl1: calc 100\nl2: send 9000b to 1 tag 1\nl2 requires l1\n}\n\
        rank 1 {\nl1: recv 9000b from 0 tag 1\nl2: calc 50 cpu 1\nl2 irequires l1\n}\n",
    ),
    (
        "topology.file = 'a'\nflow = [{ from = 'h0', to = 'h1', size = '9KB' }]",
        "Nodes 16\nTiers 2\nPodsize 16\n\nTier 0\nDownlink_speed_Gbps 100\nRadix_Down 4\nRadix_Up 4\n\
        Downlink_Latency_ns 1000\nSwitch_Latency_ns 0\n\nTier 1\nDownlink_speed_Gbps 100\nRadix_Down 4\n\
        Downlink_Latency_ns 1000\nSwitch_Latency_ns 0\nBundle 1\n",
    ),
    (AS_SIZES, "0 0\n1000 0.5\n2e4 1\n"),
    (AS_SIZES, "1 1 0\n6 1 0.15\n20 1 1\n"),
    (AS_SIZES, "2927.354\n32 0.06\n400 0.7\n20000 1\n"),
];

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
