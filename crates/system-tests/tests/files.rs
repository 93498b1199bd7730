//! The files of the simulator as people type them, and the names in them, through the command.

use std::fs;
use std::path::Path;
use std::process::{Command, Output};

use falcon_testkit::saved::{WRONG_RATES, mistyped, variants};
use tempfile::{TempDir, tempdir};

const SCENARIO: &str = "description = 'two to one'\nflows = 'flows'\n[topology]\nfile = 'topology'\n\
    link = [{ between = ['2', '3'], rate = '100Mbit' }]\n[transport]\ncc = 'dctcp'\n\
    [[poisson]]\nload = 0.5\nsizes = 'sizes'\nuntil = '1ms'\n";
const TOPOLOGY: &str = "4 1 3\n3\n0 3 100Mbit 1000ns 0\n1 3 100Mbit 1000ns 0\n2 3 1Gbps 1000ns 0\n";
const FLOWS: &str = "2\n0 2 3 100 10000 0\n1 2 3 100 20000 0.0001\n";
const SIZES: &str = "0 0\n1000 50.5\n3000 100\n";
const MATRIX: &str = "Nodes 2\nConnections 2\nTriggers 1\n0->1 id 1 start 0 size 9000 send_done_trigger 1\n\
    1->0 trigger 1 size 9000\ntrigger id 1 oneshot\n";
const SWEEP: &str = "topology.dumbbell = { hosts_per_side = 1 }\ntopology.rate = '100Mbit'\n\
    flow = [{ from = 'h0', to = 'h1', size = '9KB' }]\n[sweep]\nseeds = 1\n[sweep.vary]\n\
    transport.cc = ['hpcc', 'dctcp']\n'switch.buffer' = ['1MB']\n";

/// Each file's name, its text, and the command that reads it.
const FILES: [(&str, &str, &str); 6] = [
    ("scenario", SCENARIO, "sim run scenario --json"),
    ("topology", TOPOLOGY, "sim run scenario --json"),
    ("flows", FLOWS, "sim run scenario --json"),
    ("sizes", SIZES, "sim run scenario --json"),
    ("matrix", MATRIX, "sim run --flows matrix --json"),
    ("sweep", SWEEP, "sim sweep sweep --out out --jobs 1"),
];

fn falcon(directory: &TempDir, arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_falcon-under-test"));
    command.args(arguments.split(' ')).current_dir(directory);
    command
}

/// Runs the command of `name`, with that file in place of the usual one.
fn run_with(name: &str, bytes: &[u8]) -> Output {
    let here = tempdir().unwrap();
    FILES.iter().for_each(|(name, text, _)| fs::write(here.path().join(name), text).unwrap());
    fs::write(here.path().join(name), bytes).unwrap();
    falcon(&here, FILES.iter().find(|file| file.0 == name).unwrap().2).output().unwrap()
}

#[track_caller]
fn printed(output: Output) -> String {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
fn assert_refused(output: Output, place: &str, fix: &str) {
    let said = String::from_utf8(output.stderr).unwrap();
    let is_placed = said
        .strip_prefix(&format!("falcon: {place}"))
        .is_some_and(|rest| rest.starts_with([':', ' ']));
    assert!(
        output.status.code() == Some(1) && is_placed && said.contains(fix),
        "{place}, {fix}: {said}"
    );
    assert!(!said.trim_end().contains(char::is_control), "{said:?}");
}

#[test]
fn each_gives_the_same_results_however_it_is_saved() {
    let units = [
        ("topology", "1000ns", "1 us"),
        ("flows", "10000", "10 kB"),
        ("sizes", "1000 50.5", "1KB 50.5%"),
        ("sizes", "3000 100", "3e3 100 %"),
        ("matrix", "9000", "9 KB"),
    ];
    for (name, text, _) in FILES {
        let expected = printed(run_with(name, text.as_bytes()));
        let spelt = (units.iter().filter(|unit| unit.0 == name))
            .map(|&(_, plain, other)| (other, text.replace(plain, other).into_bytes()));
        for (way, bytes) in variants(text).into_iter().chain(spelt) {
            assert!(printed(run_with(name, &bytes)) == expected, "{name} with {way}");
        }
        let other = text.replace("100Mbit", "90Mbit").replace("000 ", "900 ");
        assert!(printed(run_with(name, other.as_bytes())) != expected, "{name} has no effect");
    }
}

#[test]
fn each_mistake_is_refused_with_its_line_and_the_likely_fix() {
    let rates = ["scenario", "topology"]
        .into_iter()
        .flat_map(|name| WRONG_RATES.map(|(wrong, fix)| (name, "100Mbit", wrong, fix)));
    let others = [
        ("scenario", "[transport]", "[transprot]", "did you mean `transport`?"),
        ("scenario", "'dctcp'", "dctcp", "`dctcp` needs quotes"),
        ("scenario", "'flows'", r#""C:\data""#, "put a path in 'single quotes'"),
        ("sweep", "{ hosts_per_side = 1 }", "2", "this is a table"),
        ("scenario", "0.5", ".5", "did you mean `0.5`?"),
        ("scenario", "0.5", "'50%'", "such as 0.5"),
        ("scenario", "'2'", "2", "put it in quotes"),
        ("scenario", "'sizes'", "'64K'", "did you mean `64kB` or `64KiB`?"),
        ("scenario", "'sizes'", r#""\u001b[2J""#, r"cannot read \u{1b}[2J"),
        ("topology", "1000ns", "1000", "a unit such as"),
        ("topology", "0 3 100Mbit 1000ns 0", "0,3,100Mbit,1000ns,0", "separate fields with blanks"),
        ("topology", "4 1 3", "nodes switches links\n4 1 3", "start a heading with `#`"),
        ("flows", "10000", "10K", "did you mean `10kB` or `10KiB`?"),
        ("flows", "10000", "10,000", "nothing between thousands"),
        ("flows", "10000", "\u{1b}[31m1", r"\u{1b}[31m1"),
        ("sizes", "50.5", "50,5", "without commas"),
        ("sizes", "0 0", "size cdf\n0 0", "start a heading with `#`"),
        ("matrix", "Nodes", "nodes", "did you mean `Nodes`?"),
        ("matrix", "Connections", "Conections", "did you mean `Connections`?"),
        ("matrix", "trigger id", "triger id", "did you mean `trigger`?"),
        ("matrix", "size", "szie", "did you mean `size`?"),
        ("matrix", "start 0", "start 0 start 5", "`start` twice"),
        ("matrix", "Triggers 1", "Nodes 3", "an earlier `Nodes` line differs"),
        ("sweep", "seeds", "seed", "did you mean `seeds`?"),
        ("sweep", "'dctcp'", "'dtcp'", "did you mean `dctcp`?"),
        ("sweep", "switch.buffer", "switch.bufer", "did you mean `buffer`?"),
        ("sweep", "1MB", "1M", "did you mean `1MB` or `1MiB`?"),
    ];
    for (name, right, wrong, fix) in rates.chain(others) {
        let (text, line) =
            mistyped(FILES.iter().find(|file| file.0 == name).unwrap().1, right, wrong);
        assert_refused(run_with(name, text.as_bytes()), &format!("{name}:{line}"), fix);
    }
}

#[test]
fn a_setting_that_cannot_work_is_refused_at_its_line() {
    let lab = "[[node]]\nname = 'a'\nkind = 'host'\nmanager = ['--tpc']";
    for (command, text, place, fix) in [
        (
            "node",
            "id = 1\ninterface = ['absent0']\ncapacity = ['absent1=1Gbit']",
            "f:3",
            "add it to",
        ),
        ("responder", "allow = ['::1']\nbandwidth = '1kbit'", "f:2", "at least 16 kb/s"),
        (
            "responder --bandwidth 2kbit",
            "allow = ['::1']\nbandwidth = '1Gbit'",
            "--bandwidth",
            "at least",
        ),
        ("manager", "socket = 'absent/s'\ncc = 'cubik'", "f:2", "aimd, bbr, cubic, falcon"),
        ("manager", "socket = 'absent/s'\n\ninitial_window = 0", "f:3", "1 to 1000"),
        ("lab up --name=!", lab, "f:4", "'--tpc' found; `falcon manager --help`"),
    ] {
        let here = tempdir().unwrap();
        fs::write(here.path().join("f"), text).unwrap();
        let file = if text == lab { "f" } else { "--config f" };
        assert_refused(falcon(&here, &format!("{command} {file}")).output().unwrap(), place, fix);
    }
}

/// Markup, a formula, shell and an escape sequence.
const NAME: &str = "=1+<b>'\"$(touch owned)`touch owned`\u{1b}[2J\n&";

/// What `out` holds, and what was printed, has the name as text only.
fn assert_inert(out: &Path, printed: &str) {
    assert!(printed.contains(r"\u{1b}[2J\n&") && !printed.contains('\u{1b}'), "{printed:?}");
    let files = [out.to_owned(), out.join("charts")].map(|it| fs::read_dir(it).unwrap());
    let mut kinds = std::collections::BTreeSet::new();
    for path in files.into_iter().flatten().map(|entry| entry.unwrap().path()) {
        let Some(kind @ ("html" | "svg" | "csv")) = path.extension().and_then(|it| it.to_str())
        else {
            continue;
        };
        let text = fs::read_to_string(&path).unwrap();
        assert!(!text.contains('\u{1b}'), "{path:?}");
        if kind == "csv" {
            let mut cells = text.split([',', '\n']).map(|cell| cell.trim_start_matches('"'));
            assert!(!cells.any(|cell| cell.starts_with(['=', '+', '-', '@'])), "{text}");
        } else {
            assert!(!text.contains("<b>"), "{path:?}");
        }
        if text.contains("&lt;b&gt;") || text.contains("'=1+<b>") || text.contains("'-A1") {
            kinds.insert(kind.to_owned());
        }
    }
    assert!(kinds.contains("html") && kinds.contains("csv"), "{kinds:?}");
}

#[test]
fn names_stay_text_in_a_run_and_in_its_report() {
    let (here, description) = (tempdir().unwrap(), toml::Value::from(NAME));
    let scenario = format!(
        "description = {description}\ntransport.signal = 'falcon'\noutput.watch = ['-S1:b']\n\
         topology = {{ hosts = ['-A1', 'b'], switches = ['-S1'], link = [{{ between = ['-A1..b', '-S1'] }}] }}\n\
         flow = [{{ from = '-A1', to = 'b', size = '1MB' }}]"
    );
    fs::write(here.path().join(NAME), scenario).unwrap();
    let outputs = "sim run --html r.html --svg charts --csv f.csv --reports r.csv --series s.csv";
    assert_inert(here.path(), &printed(falcon(&here, outputs).arg(NAME).output().unwrap()));

    let json = printed(falcon(&here, "sim run --json").arg(NAME).output().unwrap());
    let quoted = serde_json::to_string(NAME).unwrap();
    fs::write(
        here.path().join("r.json"),
        json.replace("\"hpcc\"", &quoted).replace("\"-S1:b\"", &quoted),
    )
    .unwrap();
    let report = falcon(&here, "sim report r.json --html r.html --svg charts").output();
    assert_inert(here.path(), &printed(report.unwrap()));
}

#[test]
fn names_stay_text_in_a_sweep_and_in_its_scripts() {
    let here = tempdir().unwrap();
    let vary = format!("description = [{}, '@SUM(A1)']", toml::Value::from(NAME));
    fs::write(here.path().join("sweep"), format!("{SWEEP}{vary}")).unwrap();
    // It stands in for sbatch, and submits nothing.
    std::os::unix::fs::symlink("/bin/false", here.path().join("sbatch")).unwrap();
    let mut submit = falcon(&here, "sim sweep sweep --slurm --tasks 1 --out");
    let said = submit.arg(NAME).env("PATH", here.path()).output().unwrap().stderr;
    let said = String::from_utf8(said).unwrap();
    assert!(said.contains("sbatch failed") && !said.contains('\u{1b}'), "{said:?}");

    let out = here.path().join(NAME);
    let run = |script: &str| {
        let mut shell = Command::new("sh");
        shell
            .arg(out.join("slurm").join(script))
            .env("SLURM_ARRAY_TASK_ID", "0")
            .current_dir(&here);
        printed(shell.output().unwrap())
    };
    assert_inert(&out, &(run("work.sh") + &run("merge.sh")));
    assert!(!here.path().join("owned").exists());
}
