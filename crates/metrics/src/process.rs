//! What every daemon says of itself, under the names that other exporters use.

use std::time::Duration;

use nix::time::ClockId;

use crate::{Labels, Page};

/// `started` is in Unix time.
pub(crate) fn export(daemon: &str, started: Duration, page: &mut Page) {
    let build = Labels::of("daemon", daemon).with("version", env!("CARGO_PKG_VERSION"));
    page.gauge("falcon_build_info", "Which daemon this is, and its release.")
        .sample(&build, Some(true));
    page.gauge("process_start_time_seconds", "When the daemon started, in Unix time.")
        .only(started.as_secs());
    let busy = ClockId::CLOCK_PROCESS_CPUTIME_ID.now().ok().map(Duration::from);
    page.counter("process_cpu_seconds_total", "The user and system time that it has taken.")
        .sample(&Labels::default(), busy);
    page.gauge("process_resident_memory_bytes", "The memory that it holds.")
        .sample(&Labels::default(), resident_bytes());
}

fn resident_bytes() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:"))?;
    line.split_whitespace().next()?.parse::<u64>().ok()?.checked_mul(1024)
}
