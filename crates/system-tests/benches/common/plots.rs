//! Where benchmarks keep their plots.

use std::path::Path;
use std::{env, fs};

use falcon_report::Chart;

/// Writes into the directory that `FALCON_PLOTS` names from the repository's root, if it names one. For
/// `-` it prints the plot, since a virtual machine has nowhere to keep it.
pub(crate) fn save(name: &str, chart: &Chart) {
    let Some(directory) = env::var_os("FALCON_PLOTS") else { return };
    if directory == "-" {
        return println!("{}", chart.svg());
    }
    // Cargo runs a benchmark in its package's directory.
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(directory);
    fs::create_dir_all(&directory).expect("FALCON_PLOTS must name a directory");
    fs::write(directory.join(format!("{name}.svg")), chart.svg()).unwrap();
}
