//! What the tests of several crates share: honest skips, waiting for conditions, and commands.

#![forbid(unsafe_code)]

pub mod manual;
pub mod saved;
mod tmux;

pub use tmux::Tmux;

use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

/// Ends a test that needs root, saying so, if it does not have it. In CI that is a failure.
#[macro_export]
macro_rules! require_root {
    () => {
        if !$crate::has_root_or_skips() {
            return;
        }
    };
}

/// What [`require_root!`] calls.
pub fn has_root_or_skips() -> bool {
    if fs::metadata("/proc/self").is_ok_and(|own| own.uid() == 0) {
        return true;
    }
    assert!(
        env::var_os("CI").is_none_or(|ci| ci.is_empty()),
        "this test needs root, and CI may not skip it"
    );
    say_skipped("it needs root");
    false
}

/// A file of the reference material, which others made and this repository does not hold. Without it
/// the test is reported as skipped. `FALCON_REFERENCE_DIR` overrides where it is looked for.
pub fn reference_file(name: &str) -> Option<PathBuf> {
    let beside_checkout = || Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared");
    let path =
        env::var_os("FALCON_REFERENCE_DIR").map_or_else(beside_checkout, PathBuf::from).join(name);
    if !path.exists() {
        say_skipped(&format!("the reference file {name} is absent"));
        return None;
    }
    Some(path)
}

/// Tries until `attempt` gives a value.
///
/// # Panics
///
/// With the last complaint, after a minute, which no busy machine should need.
#[track_caller]
pub fn eventually<T>(mut attempt: impl FnMut() -> Result<T, String>) -> T {
    let deadline = Instant::now() + Duration::from_secs(60);
    loop {
        match attempt() {
            Ok(value) => return value,
            Err(complaint) if Instant::now() >= deadline => panic!("gave up waiting: {complaint}"),
            Err(_) => thread::sleep(Duration::from_millis(10)),
        }
    }
}

/// For [`eventually`]: fine if `condition` holds, else a complaint that shows `state`.
pub fn holds(condition: bool, state: impl std::fmt::Debug) -> Result<(), String> {
    if condition { Ok(()) } else { Err(format!("{state:?}")) }
}

/// Does `work` for every item, each on its own thread, for cases that mostly wait.
///
/// # Panics
///
/// If any of them does.
pub fn side_by_side<T: Send, R: Send>(
    items: impl IntoIterator<Item = T>,
    work: impl Fn(T) -> R + Sync,
) -> Vec<R> {
    thread::scope(|scope| {
        let threads: Vec<_> = items.into_iter().map(|item| scope.spawn(|| work(item))).collect();
        (threads.into_iter())
            .map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    })
}

/// Runs a command and gives its output.
///
/// # Panics
///
/// If it cannot be started or does not succeed.
#[track_caller]
pub fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    assert!(
        output.status.success(),
        "{command:?} failed: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8_lossy(&output.stdout).into_owned()
}

/// Written past the test harness's capture, which would hide it.
fn say_skipped(reason: &str) {
    let line = format!("SKIPPED {}: {reason}\n", thread::current().name().unwrap_or("a test"));
    let _ = std::io::stderr().write_all(line.as_bytes());
}
