//! Ends the commands that were run in a lab and outlast it, and would keep its namespaces alive.

use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};
use std::{fs, thread};

use falcon_linux::socket::network_cookie;
use falcon_linux::{Context, Error, NetworkNamespace};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

/// Tells one namespace from all others, past and future. The inode alone would not: after a crash
/// it may belong to a stranger's namespace.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Identity {
    boot: String,
    inode: u64,
    cookie: u64,
}

impl Identity {
    pub(super) fn of(namespace: &NetworkNamespace) -> Result<Self, Error> {
        Ok(Self {
            boot: fs::read_to_string("/proc/sys/kernel/random/boot_id")
                .cannot("read the boot id")?,
            inode: nix::sys::stat::fstat(namespace).cannot("identify a namespace")?.st_ino,
            cookie: namespace.run(network_cookie)?.cannot("identify a namespace")?,
        })
    }
}

/// Ends every other process in these namespaces: first by asking, then by force.
pub(super) fn end(namespaces: &[&Identity]) {
    for signal in [Signal::SIGTERM, Signal::SIGKILL] {
        let strays = processes_in(namespaces);
        if strays.is_empty() {
            return;
        }
        for stray in strays {
            // It may have ended by itself just now.
            let _ = kill(stray, signal);
        }
        wait_until(GRACE, || processes_in(namespaces).is_empty());
    }
}

/// Whether `condition` came to hold within `limit`.
pub(super) fn wait_until(limit: Duration, condition: impl Fn() -> bool) -> bool {
    let deadline = Instant::now() + limit;
    while !condition() {
        if Instant::now() >= deadline {
            return false;
        }
        thread::sleep(CHECK_PERIOD);
    }
    true
}

fn processes_in(namespaces: &[&Identity]) -> Vec<Pid> {
    let stray = |entry: fs::DirEntry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?);
        let path = entry.path().join("ns/net");
        let inode = fs::metadata(&path).ok()?.ino();
        let ours = namespaces.iter().find(|namespace| namespace.inode == inode)?;
        (Identity::of(&NetworkNamespace::open(&path).ok()?).ok()? == **ours).then_some(pid)
    };
    fs::read_dir("/proc")
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(stray)
        .filter(|&pid| pid != Pid::this())
        .collect()
}

const GRACE: Duration = Duration::from_secs(2);
const CHECK_PERIOD: Duration = Duration::from_millis(10);
