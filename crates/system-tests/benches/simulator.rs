//! The speed and memory of `falcon sim`, as whole processes on one core.
//!
//! `HPCC` names the HPCC simulator's `third`, and `HTSIM` one or more of htsim's programs with colons
//! between them. Without those, the peers' figures are the ones recorded with the reference cases.

#[path = "simulator/control.rs"]
mod control;
#[allow(dead_code, reason = "the other benchmarks use the rest")]
#[path = "common/figures.rs"]
mod figures;
#[path = "simulator/grid.rs"]
mod grid;
#[path = "simulator/path_choice.rs"]
mod path_choice;
#[path = "common/plots.rs"]
mod plots;
#[path = "simulator/spraying.rs"]
mod spraying;
#[path = "simulator/trials.rs"]
mod trials;
#[path = "common/usage.rs"]
mod usage;

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;
use std::{env, fs};

use falcon_config::{File, Override};
use falcon_sim::{Results, Scenario, Schemes};
use falcon_testkit::reference_file;

use self::figures::{Target, median, report};

fn main() {
    let benchmarks: [(&str, fn()); 15] = [
        ("sim-against-ns3", against_ns3),
        ("sim-against-htsim", against_htsim),
        ("sim-scale", scale),
        ("sim-cores", cores),
        ("sim-own-controller", own_controller),
        ("sim-memory", memory),
        ("control-fat-tree", control::fat_tree),
        ("control-two-sites", control::two_sites),
        ("control-overload", control::overload),
        ("control-fabrics", control::fabrics),
        ("control-grid", grid::run),
        ("control-ablation", grid::ablation),
        ("control-distance", grid::distance),
        ("control-path-choice", path_choice::run),
        ("control-spraying", spraying::run),
    ];
    for (name, run) in benchmarks.into_iter().filter(|(name, _)| name.contains(&figures::wanted()))
    {
        println!("{name}");
        run();
    }
}

#[derive(Debug, Clone, Copy)]
struct Cost {
    hops_a_second: f64,
    peak_mib: f64,
}

fn against_ns3() {
    let Some(case) = reference_file("peer-cases/fat320-ws30-2ms") else { return };
    let own =
        |cc| falcon(&case, &["--topology", "topology.txt", "--flows", "flow.txt", "--cc", cc]);
    // The peer takes a minute or more, so ours runs on both sides of it.
    let mut ours = vec![own("hpcc"), own("hpcc")];
    let peer = env::var_os("HPCC").map(|third| {
        let copy = tempfile::tempdir().unwrap();
        for name in ["topology.txt", "flow.txt", "trace.txt", "config_hpcc.txt"] {
            fs::copy(case.join(name), copy.path().join(name)).unwrap();
        }
        measure(
            Command::new(third).arg("config_hpcc.txt").current_dir(&copy).stdout(Stdio::null()),
            || 12_420_208,
        )
    });
    ours.extend([own("hpcc"), own("hpcc"), own("hpcc")]);
    let (baseline, rate) =
        (peer.unwrap_or(Cost { hops_a_second: 70_000.0, peak_mib: 328.0 }), typical_rate(&ours));
    report(
        &format!("the HPCC simulator, {}", origin(peer.is_some())),
        baseline.hops_a_second / 1e6,
        "M/s",
        Target::None,
    );
    report("Falcon under HPCC", rate / 1e6, "M/s", Target::None);
    report("Falcon under DCQCN", own("dcqcn").hops_a_second / 1e6, "M/s", Target::None);
    report(
        "speed over the peer's, under HPCC",
        rate / baseline.hops_a_second,
        "x",
        Target::AtLeast(50.0),
    );
    report("the peer's peak memory", baseline.peak_mib, "MiB", Target::None);
    report(
        "memory over the peer's",
        ours[0].peak_mib / baseline.peak_mib,
        "x",
        Target::AtMost(0.25),
    );
}

fn against_htsim() {
    let Some(matrix) = reference_file("peer-cases/htsim/perm_128n_128c_2MB.cm") else { return };
    let (scratch, matrix) = (tempfile::tempdir().unwrap(), matrix.to_str().unwrap());
    let peers: Vec<PathBuf> = env::var_os("HTSIM").iter().flat_map(env::split_paths).collect();
    let run_peer = |program: &PathBuf| {
        // Its hops were counted once, by a build with a counter on its links.
        let (hops, options) = match program.file_name().unwrap().to_string_lossy() {
            name if name.contains("uec") => (365_542, ""),
            name if name.contains("roce") => (373_746, "-strat ecmp_host -paths 1 -q 1000"),
            _ => (373_000, "-strat ecmp_host -paths 1 -q 1000 -mtu 4000"),
        };
        let mut command = Command::new(program);
        command
            .args(["-nodes", "128", "-tm", matrix, "-end", "30000"])
            .args(options.split_whitespace());
        measure(command.current_dir(&scratch).stdout(Stdio::null()), || hops)
    };
    let (mut ours, mut theirs) = (Vec::new(), vec![Vec::new(); peers.len()]);
    for _ in 0..9 {
        ours.push(falcon(scratch.path(), &["--flows", matrix]));
        peers.iter().zip(&mut theirs).for_each(|(program, costs)| costs.push(run_peer(program)));
    }
    let fastest = theirs.iter().map(|costs| typical_rate(costs)).reduce(f64::max);
    let baseline = fastest.unwrap_or(320_000.0);
    report(
        &format!("htsim's fastest model, {}", origin(fastest.is_some())),
        baseline / 1e6,
        "M/s",
        Target::None,
    );
    report("Falcon under HPCC", typical_rate(&ours) / 1e6, "M/s", Target::None);
    report("speed over the peer's", typical_rate(&ours) / baseline, "x", Target::AtLeast(12.0));
}

fn scale() {
    let permutation = |k| {
        of_scenario(&format!(
            "topology.fat_tree.k = {k}\ntransport.payload = '4000B'\n[[permutation]]\nsize = '2MB'"
        ))
    };
    let (small, large): (Vec<_>, Vec<_>) =
        (0..5).map(|_| (permutation(8), permutation(16))).unzip();
    let (small, large, largest) = (typical_rate(&small), typical_rate(&large), permutation(32));
    report("128 hosts", small / 1e6, "M/s", Target::None);
    report("1024 hosts", large / 1e6, "M/s", Target::None);
    report("1024 hosts over 128", large / small, "x", Target::AtLeast(0.5));
    report("8192 hosts", largest.hops_a_second / 1e6, "M/s", Target::None);
    report("peak memory of 8192 hosts", largest.peak_mib * 1.048_576, "MB", Target::AtMost(2000.0));
}

/// By the clock on the wall, and within this process.
fn cores() {
    let text =
        "topology.fat_tree.k = 16\ntransport.payload = '4000B'\n[[permutation]]\nsize = '2MB'";
    for cc in ["hpcc", "falcon", "nscc"] {
        let file = File::new("case", text).with(Override::new("transport.cc", cc, cc));
        let scenario = Scenario::parse(&file, Path::new("."), &Schemes::default()).unwrap();
        let timed = |cores| {
            let began = Instant::now();
            (scenario.run_on(cores, &mut ()).unwrap(), began.elapsed())
        };
        let gains = (0..5).map(|_| {
            let [one, two] = [1, 2].map(timed);
            assert!(one.0 == two.0, "the cores have changed the results");
            one.1.div_duration_f64(two.1)
        });
        report(
            &format!("1024 hosts under {cc}: two cores over one"),
            median(gains),
            "x",
            Target::AtLeast(1.6),
        );
    }
}

fn own_controller() {
    let cases = [
        ("peer-cases/fat320-ws30-2ms", &["--topology", "topology.txt", "--flows", "flow.txt"][..]),
        ("peer-cases/htsim", &["--flows", "perm_128n_128c_2MB.cm"]),
    ];
    for (name, files) in cases {
        let Some(case) = reference_file(name) else { return };
        let speed = |cc| falcon(&case, &[files, &["--cc", cc]].concat()).hops_a_second;
        let cost = median((0..5).map(|_| speed("hpcc") / speed("falcon")));
        report(&format!("{name}: CPU time of falcon over HPCC"), cost, "x", Target::AtMost(1.5));
    }
}

fn memory() {
    let peak = |duration| {
        let traffic = "[[poisson]]\nload = 0.4\nsizes = [['1KB', 0], ['20KB', 90], ['500KB', 100]]";
        of_scenario(&format!("duration = '{duration}'\ntopology.fat_tree.k = 4\n{traffic}"))
            .peak_mib
    };
    let (short, long) = (peak("10ms"), peak("100ms"));
    report("peak memory of 10 ms of Poisson flows", short, "MiB", Target::None);
    report("that of 100 ms over it", long / short, "x", Target::AtMost(1.1));
}

fn origin(is_measured: bool) -> &'static str {
    if is_measured { "measured now" } else { "as recorded on another machine" }
}

fn typical_rate(costs: &[Cost]) -> f64 {
    median(costs.iter().map(|cost| cost.hops_a_second))
}

fn of_scenario(text: &str) -> Cost {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("scenario.toml"), text).unwrap();
    falcon(directory.path(), &["scenario.toml"])
}

fn falcon(directory: &Path, arguments: &[&str]) -> Cost {
    let json = tempfile::NamedTempFile::new().unwrap();
    let mut command = Command::new("taskset");
    command.args(["--cpu-list", "0", env!("CARGO_BIN_EXE_falcon-under-test")]);
    command.args(["sim", "run", "--json"]).args(arguments).current_dir(directory);
    command.stdout(json.reopen().unwrap()).stderr(Stdio::null());
    measure(&mut command, || Results::read(json.path()).unwrap().data_packet_hops)
}

/// Counts user and system time, from the process's start to its end.
fn measure(command: &mut Command, hops: impl FnOnce() -> u64) -> Cost {
    let (seconds, peak_mib) = usage::of(command);
    Cost { hops_a_second: hops() as f64 / seconds, peak_mib }
}
