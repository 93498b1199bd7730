//! The files of the daemons and of the lab, as people type and save them.

use std::fmt::Debug;
use std::path::Path;

use falcon_config::{Error, File};
use falcon_proto::receiver;
use falcon_proto::sid_table::SidTable;
use falcon_testkit::saved::{WRONG_RATES, mistyped, variants};

use crate::daemon::CONFIG_VERSION;

const NODE: &str = "version = 1\nid = 7\ninterface = ['eth0', 'eth1']\nqueue = ['eth1:AF11 = 30:']\n\
    capacity = ['eth1=100Mbit']\ncongested_above = '5ms'\n";
const RESPONDER: &str = "allow = ['2001:db8::/32']\nrate = 500\nbandwidth = '100Mbit'\n";
const MANAGER: &str = "scheduler = 'priority'\nuplink_rate = '100Mbit'\ntcp = true\n";
const KEYS: &str =
    "version 1\n7 000102030405060708090a0b0c0d0e0f # old\n8 F00102030405060708090A0B0C0D0E0F\n";
const SIDS: &str = "[[router]]\nid = 2\n[[router.interface]]\nid = 4\naddresses = ['fe80::3/64']\n\
    end_x = [{ sid = '5f00:0:2:3::' }]\n";
const MONITOR: &str = "interval = '250ms'\ndscp = ['AF11']\n";
const NAMES: &str = "[[node]]\nid = 1\nname = 'edge1'\ninterfaces = { 2 = 'eth0' }\n";
const LAB: &str = "[[node]]\nname = 'left'\nkind = 'host'\n[[node]]\nname = 'right'\nkind = 'falcon'\n\
    [[link]]\nbetween = ['left', 'right']\nrate = '100Mbit'\ndelay = '10ms'\nbuffer = '64KB'\n";

/// All that is read from a file of the same kind as `sample`.
fn read(sample: &str, bytes: &[u8]) -> Result<String, String> {
    fn shown(read: Result<impl Debug, Error>) -> Result<String, Error> {
        read.map(|value| format!("{value:?}"))
    }
    let directory = tempfile::tempdir().unwrap();
    let path: &Path = &directory.path().join("file");
    std::fs::write(path, bytes).unwrap();
    let outcome = File::read(path).and_then(|file| match sample {
        NODE => shown(file.parse::<super::node::Arguments>(CONFIG_VERSION)),
        RESPONDER => shown(file.parse::<super::responder::Arguments>(CONFIG_VERSION)),
        MANAGER => shown(file.parse::<crate::manager::Options>(CONFIG_VERSION)),
        MONITOR => shown(file.parse::<super::monitor::Arguments>(CONFIG_VERSION)),
        NAMES => shown(falcon_config::Names::parse(&file)),
        KEYS => shown(file.keys(4)),
        LAB => shown(falcon_lab::Topology::parse(&file)),
        _ => {
            let mut table = SidTable::default();
            let domain = receiver::Config::new(Vec::new());
            shown(falcon_agent::sid_files::add(&mut table, &file, &domain).map(|()| table))
        }
    });
    outcome.map_err(|error| error.to_string().replace(&path.display().to_string(), "file"))
}

#[test]
fn each_reads_the_same_however_it_is_saved() {
    let rate = "100000000";
    for (sample, value) in [
        (NODE, rate),
        (RESPONDER, rate),
        (MANAGER, rate),
        (LAB, rate),
        (MONITOR, "250ms"),
        (NAMES, "edge1"),
        (KEYS, "(8, [240, 1"),
        (SIDS, "5f00:0:2:3::"),
    ] {
        let expected = read(sample, sample.as_bytes());
        assert!(expected.as_ref().unwrap().contains(value), "{expected:?}");
        for (variant, bytes) in variants(sample) {
            assert_eq!(read(sample, &bytes), expected, "{variant}");
        }
    }
}

#[test]
fn each_mistake_is_refused_with_its_line_and_the_likely_fix() {
    let rates = [NODE, RESPONDER, MANAGER, LAB]
        .into_iter()
        .flat_map(|sample| WRONG_RATES.map(|(wrong, fix)| (sample, "100Mbit", wrong, fix)));
    let others = [
        (NODE, "congested_above", "congested-above", "did you mean `congested_above`?"),
        (NODE, "['eth0', 'eth1']", "'eth0'", "put it in [brackets]"),
        (NODE, "['eth0', 'eth1']", "['eth0', eth1]", "`eth1` needs quotes"),
        (NODE, "'5ms'", "5ms", "`5ms` needs quotes; write \"5ms\""),
        (NODE, "'5ms'", "“5ms”", "“ only looks like a quote"),
        (NODE, "id", "\u{feff}id", "U+FEFF is here but cannot be seen"),
        (NODE, "AF11", "AF51", "a name such as AF11"),
        (RESPONDER, "allow", "alow", "did you mean `allow`?"),
        (RESPONDER, "'100Mbit'", "100 Mbit", "write \"100 Mbit\""),
        (RESPONDER, "2001:db8::/32", "10.0.0/8", "such as 192.0.2.0/24"),
        (MANAGER, "'priority'", "'Priorty'", "did you mean `priority`?"),
        (MANAGER, "true", "yes", "did you mean `true`?"),
        (MANAGER, "true", "'true'", "without quotes"),
        (MONITOR, "interval", "intervall", "did you mean `interval`?"),
        (NAMES, "interfaces", "interface", "did you mean `interfaces`?"),
        (KEYS, "8 F0", "8 0xF0", "32 hexadecimal digits"),
        (KEYS, "8 F0", "7 F0", "give each its own"),
        (KEYS, "version 1", "version=2", "only version 1"),
        (SIDS, "addresses", "adresses", "did you mean `addresses`?"),
        (SIDS, "id = 4", "id = '4'", "leave the quotes out"),
        (SIDS, "fe80::3", "fe80:::3", "is not an IPv6 address"),
        (LAB, "[[link]]", "[link]", "write [[name]]"),
        (LAB, "'falcon'", "'flacon'", "did you mean `falcon`?"),
        (LAB, "'right']", "'rihgt']", "did you mean `right`?"),
        (LAB, "10ms", "10m", "did you mean `10ms` or `10min`?"),
        (LAB, "10ms", "10 seconds", "did you mean `10s`?"),
        (LAB, "64KB", "64K", "a size such as"),
        (LAB, "'left'", "'a;reboot'", "cannot name a node"),
        (LAB, "'left'", "'$(id)'", "cannot name a node"),
        (LAB, "'left'", "'../a'", "cannot name a node"),
        (LAB, "'left'", "'--help'", "cannot name a node"),
        (LAB, "'left'", r#""a\nlink del eth0""#, r"`a\nlink del eth0` cannot name"),
        (LAB, "delay", r#""\u001b[2J\u202e""#, r"\u{1b}[2J\u{202e}"),
        (LAB, "'falcon'", r#""\u009b2J""#, r"\u{9b}2J"),
        (LAB, "delay", "d\0e\0", "has a NUL byte"),
    ];
    for (sample, right, wrong, fix) in rates.chain(others) {
        let (text, line) = mistyped(sample, right, wrong);
        for ends in ["\n", "\r\n", "\r"] {
            let error = read(sample, text.replace('\n', ends).as_bytes()).expect_err(wrong);
            assert!(
                error.starts_with(&format!("file:{line}: ")) && error.contains(fix),
                "{wrong}: {error}"
            );
            assert!(!error.contains(char::is_control), "{error:?}");
        }
    }
}
