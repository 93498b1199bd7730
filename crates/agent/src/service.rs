//! What both daemons do beside their work: say that they are ready, and log what goes wrong.

use std::env;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::Duration;

use falcon_proto::{Counters, Reason, Time};
use tracing::{info, warn};

/// Logs readiness, and tells the supervisor that `NOTIFY_SOCKET` names, as systemd defines it.
pub(crate) fn announce_ready() {
    info!("ready");
    let Some(path) = env::var_os("NOTIFY_SOCKET") else {
        return;
    };
    let address = match path.as_bytes() {
        [b'@', name @ ..] => SocketAddr::from_abstract_name(name),
        _ => SocketAddr::from_pathname(&path),
    };
    if let Err(error) =
        address.and_then(|address| UnixDatagram::unbound()?.send_to_addr(b"READY=1", &address))
    {
        warn!("cannot notify the supervisor: {error}");
    }
}

/// Logs the counters when a fault has occurred, at a pace that no sender can raise.
#[derive(Debug)]
pub(crate) struct FaultLog<R: 'static> {
    harmless: &'static [R],
    faults_logged: u64,
    quiet_until: Time,
}

impl<R: Reason> FaultLog<R> {
    pub(crate) fn new(harmless: &'static [R]) -> Self {
        Self { harmless, faults_logged: 0, quiet_until: Time::ZERO }
    }

    pub(crate) fn update(&mut self, now: Time, counters: &Counters<R>) {
        let faults = counters
            .iter()
            .filter(|(reason, _)| !self.harmless.contains(reason))
            .map(|(_, count)| count)
            .sum();
        if faults != self.faults_logged && now >= self.quiet_until {
            warn!("packets: {counters}");
            (self.faults_logged, self.quiet_until) = (faults, now + QUIET);
        }
    }
}

const QUIET: Duration = Duration::from_secs(10);
