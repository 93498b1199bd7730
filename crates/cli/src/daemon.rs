//! What the daemons' command lines share: a configuration file, and a log on standard error.

use std::env;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::path::Path;

use falcon_config::File;
use serde::de::DeserializeOwned;
use tracing::{info, warn};

/// The version of the daemons' configuration format.
const CONFIG_VERSION: u32 = 1;

/// The settings in the file at `path`, or none without one.
pub(crate) fn read_config<T: DeserializeOwned + Default>(
    path: Option<&Path>,
) -> Result<T, falcon_config::Error> {
    path.map_or_else(|| Ok(T::default()), |path| File::read(path)?.parse(CONFIG_VERSION))
}

/// A list from the flags replaces the file's.
#[cfg(feature = "linux")]
pub(crate) fn list_or<T>(flags: Vec<T>, file: Vec<T>) -> Vec<T> {
    if flags.is_empty() { file } else { flags }
}

pub(crate) fn start_log() {
    // A log that nobody reads any more is no reason to stop serving.
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_target(false)
        .log_internal_errors(false)
        .init();
}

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
