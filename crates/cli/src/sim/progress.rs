//! A bar on standard error, with the time that is left. It shows only on a terminal.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

pub(super) fn bar(runs: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{wide_bar} {percent:>3}%  {eta} left  {msg}");
    let bar = ProgressBar::new(steps(runs as f64)).with_finish(ProgressFinish::AndClear);
    bar.with_style(style.expect("the template is valid"))
}

/// The steps of a bar that stand for this many runs, or this fraction of one.
pub(super) fn steps(runs: f64) -> u64 {
    (runs * 1e6) as u64
}
