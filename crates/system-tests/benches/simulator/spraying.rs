//! `falcon` with spraying against NSCC with REPS, on one fabric and with one first window.

use crate::figures::Target;
use crate::trials::{Run, figure, over_seeds, ratio};

const FABRIC: &str =
    "switch.trim = true\ntransport = { payload = '4000B', initial_window_bdp = 1.5 }";
const SEEDS: u64 = 3;

pub(crate) fn run() {
    let loads = [
        ("128 hosts, permutation of 2 MB", 8, "permutation = [{ size = '2MB' }]"),
        (
            "128 hosts, all-to-all of 64 kB",
            8,
            "collective = [{ kind = 'all-to-all', size = '8192kB' }]",
        ),
        (
            "16 hosts, all-to-all of 2 MB",
            4,
            "collective = [{ kind = 'all-to-all', size = '32MB' }]",
        ),
    ];
    let flapping = "failure = [{ link = 'edge0:agg0', at = '20us', until = '70us', every = '100us', reroute_after = '1s' }]";
    let faults = [
        ("healthy", "", 1.03),
        ("a slow link", "topology.link = [{ between = ['edge0', 'agg0'], rate = '25Gbit' }]", 0.8),
        ("a flapping link", flapping, 0.8),
    ];
    let end = |run: &Run| run.results.end_ns as f64 / 1e3;
    for (load, k, traffic) in loads {
        println!(" {load}");
        for (fault, keys, most) in faults {
            let text = format!("topology.fat_tree.k = {k}\n{FABRIC}\n{traffic}\n{keys}");
            let nscc = over_seeds(&text, SEEDS, &[("cc", "nscc")]);
            let falcon =
                over_seeds(&text, SEEDS, &[("cc", "falcon"), ("path_choice", "falcon-spray")]);
            figure(&format!("{fault}: NSCC"), &nscc, end, "us", Target::None);
            figure(&format!("{fault}: FALCON"), &falcon, end, "us", Target::None);
            ratio(&format!("{fault}: their ratio"), [&falcon, &nscc], end, Target::AtMost(most));
        }
    }
}
