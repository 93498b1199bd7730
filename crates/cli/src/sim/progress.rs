//! A bar on standard error, with the time that is left. It shows only on a terminal.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

pub(super) struct Progress {
    bar: ProgressBar,
}

impl Progress {
    /// Of `whole` units of work.
    pub(super) fn new(whole: usize) -> Self {
        let style = ProgressStyle::with_template("{wide_bar} {percent:>3}%  {eta} left  {msg}");
        let bar = ProgressBar::new(whole as u64 * STEPS).with_finish(ProgressFinish::AndClear);
        Self { bar: bar.with_style(style.expect("the template is valid")) }
    }

    pub(super) fn set(&self, done: f64, message: String) {
        self.bar.set_position((done * STEPS as f64) as u64);
        self.bar.set_message(message);
    }

    pub(super) fn add(&self, done: f64) {
        self.bar.inc((done * STEPS as f64) as u64);
    }
}

const STEPS: u64 = 1_000_000;
