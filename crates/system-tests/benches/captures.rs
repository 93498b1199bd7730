//! `falcon decode` against tshark, as whole processes, on the probes and answers of a simulated fat tree.
//!
//! `PACKETS` changes the size of the capture.

#[allow(dead_code, reason = "the other benchmarks use the rest")]
#[path = "common/figures.rs"]
mod figures;
#[path = "common/usage.rs"]
mod usage;

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use falcon_testkit::output_of;
use flate2::Compression;
use flate2::write::GzEncoder;

use self::figures::{Target, report, report_spread};

const FALCON: &str = env!("CARGO_BIN_EXE_falcon-under-test");
const PCAP_HEADER_LEN: usize = 24;

fn main() {
    if !"decode-against-tshark".contains(&figures::wanted()) {
        return;
    }
    println!("decode-against-tshark");
    let packets = std::env::var("PACKETS").map_or(200_000, |count| count.parse().unwrap());
    let directory = tempfile::tempdir().unwrap();
    let sample = sample(directory.path());
    let [short, usual, long] =
        [packets / 10, packets, packets * 10].map(|count| repeated(&sample, count));
    let zipped = usual.with_extension("gz");
    let mut zipper = GzEncoder::new(File::create(&zipped).unwrap(), Compression::default());
    io::copy(&mut File::open(&usual).unwrap(), &mut zipper).and_then(|_| zipper.finish()).unwrap();

    let at_least_tenfold = Target::AtLeast(10.0);
    // tshark's time for a packet in full is so long that a tenth of them tells it.
    for (what, ours, theirs, their_share, target) in [
        ("text against tshark -V", "", "-V", 10.0, at_least_tenfold),
        ("JSON against tshark -T ek", "--json", "-Tek", 10.0, at_least_tenfold),
        ("text against tshark's one line a packet", "", "", 1.0, at_least_tenfold),
        ("JSON against tshark's one line a packet", "--json", "", 1.0, Target::None),
    ] {
        let their_file = if their_share > 1.0 { &short } else { &usual };
        compare(what, (&usual, ours), (their_file, theirs), their_share, target);
    }
    compare("the same as text, gzipped", (&zipped, ""), (&zipped, ""), 1.0, Target::None);
    for (what, flag) in [("text", ""), ("JSON", "--json")] {
        let rate = packets as f64 * 10.0 / decode(&long, flag).0 / 1e6;
        report(&format!("{what}: packets a second"), rate, "M", Target::None);
    }

    let [few, many] = [&short, &long].map(|file| peak_mib(file));
    report(&format!("memory for {} packets", packets / 10), few, "MiB", Target::None);
    report("memory for a hundred times as many, over that", many / few, "x", Target::AtMost(1.1));
    report(
        &format!("tshark's memory for {packets} packets"),
        tshark(&usual, "").1,
        "MiB",
        Target::None,
    );
}

/// tshark's start is not counted against it, but ours is.
fn compare(what: &str, ours: (&Path, &str), theirs: (&Path, &str), share: f64, target: Target) {
    let ratio = || {
        let start = tshark(theirs.0, "-c1").0;
        (tshark(theirs.0, theirs.1).0 - start) * share / decode(ours.0, ours.1).0
    };
    report_spread(what, &[ratio(), ratio(), ratio()], "x", target);
}

fn decode(capture: &Path, flag: &str) -> (f64, f64) {
    cost(Command::new(FALCON).arg("decode").arg(capture), flag)
}

fn tshark(capture: &Path, flag: &str) -> (f64, f64) {
    cost(Command::new("tshark").args(["-n", "-r"]).arg(capture), flag)
}

fn cost(command: &mut Command, flags: &str) -> (f64, f64) {
    usage::of(command.args(flags.split_whitespace()).stdout(Stdio::null()).stderr(Stdio::null()))
}

/// Read while the decoder waits for the end of its input. `wait4` would count this process's memory too.
fn peak_mib(capture: &Path) -> f64 {
    let mut command = Command::new(FALCON);
    command.args(["decode", "--json"]).stdin(Stdio::piped()).stdout(Stdio::null());
    let mut child = command.spawn().unwrap();
    io::copy(&mut File::open(capture).unwrap(), child.stdin.as_mut().unwrap()).unwrap();
    let status = fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap();
    assert!(child.wait().unwrap().success());
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    peak.trim_end_matches("kB").trim().parse::<f64>().unwrap() / 1024.0
}

/// What crosses one host's link: as many probes as replies, over one, three or five switches.
fn sample(directory: &Path) -> PathBuf {
    let run =
        "sim run fat-tree --signal falcon --duration 1ms --json --pcap sample --link h0:edge0";
    output_of(Command::new(FALCON).args(run.split(' ')).current_dir(directory));
    directory.join("sample")
}

fn repeated(sample: &Path, count: usize) -> PathBuf {
    let (bytes, path) = (fs::read(sample).unwrap(), sample.with_file_name(count.to_string()));
    let (header, mut rest) = bytes.split_at(PCAP_HEADER_LEN);
    let number = if header[0] == 0xa1 { u32::from_be_bytes } else { u32::from_le_bytes };
    let records = std::iter::from_fn(|| {
        rest.split_off(..16 + number(*rest.get(8..)?.first_chunk()?) as usize)
    });
    let records: Vec<_> = records.collect();
    assert!(records.len() >= 100, "{}", records.len());
    let mut file = BufWriter::new(File::create(&path).unwrap());
    let mut parts = [&header].into_iter().chain(records.iter().cycle().take(count));
    parts.try_for_each(|part| file.write_all(part)).and_then(|()| file.flush()).unwrap();
    path
}
