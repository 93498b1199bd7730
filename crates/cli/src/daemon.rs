//! What the daemons' command lines share: a configuration file, keys, and a log on standard error.

mod flags;
pub(crate) mod metrics;
mod privileges;

use std::env;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::path::{Path, PathBuf};

use caps::Capability;
use falcon_config::File;
use falcon_wire::{Key, Keys};
use tracing::{info, warn};

pub(crate) use self::flags::{BadSetting, Flags, Sources, ensure_setting};

/// The version of the daemons' configuration format.
pub(crate) const CONFIG_VERSION: u32 = 1;

/// The keys in the file at `path`, or none without one.
pub(crate) fn read_keys(path: Option<&Path>) -> Result<Keys, falcon_config::Error> {
    let lines = path.map(|path| File::read_secret(path)?.keys(Keys::MAX)).transpose()?;
    let add = |keys: Keys, (id, secret)| keys.with(Key { id, secret }).unwrap_or(keys);
    Ok(lines.into_iter().flatten().fold(Keys::default(), add))
}

/// Runs a daemon that keeps one capability once it is ready. `configure` checks its settings, at the
/// start and at each SIGHUP.
#[cfg(feature = "linux")]
pub(crate) fn run<T, C: 'static>(
    flags: Flags<T>,
    configure: fn(T, &mut Sources) -> anyhow::Result<C>,
    capability: Capability,
    serve: impl FnOnce(C, &falcon_agent::Signals<C>, &dyn Fn()) -> Result<(), falcon_agent::Error>,
) -> anyhow::Result<()>
where
    T: clap::FromArgMatches + serde::de::DeserializeOwned + Default + 'static,
{
    let (config, sources) = flags.configure(configure)?;
    start_log();
    let signals = falcon_agent::Signals::new(flags.reloader(configure))?;
    serve(config, &signals, &|| announce_ready(&[capability], &sources.files))
        .map_err(|error| sources.locate(error.into()))
}

pub(crate) fn start_log() {
    // A log that nobody reads any more is no reason to stop serving.
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_target(false)
        .log_internal_errors(false)
        .init();
}

/// Drops all capabilities but the `needed` ones, and any that a reload of `files` needs. Then logs
/// readiness, and tells the supervisor that `NOTIFY_SOCKET` names, as systemd defines it.
pub(crate) fn announce_ready(needed: &[Capability], files: &[PathBuf]) {
    if let Err(error) = privileges::keep_only(needed, files) {
        warn!("cannot drop privileges: {error}");
    }
    info!("ready");
    let Some(path) = env::var_os("NOTIFY_SOCKET") else { return };
    let address = match path.as_bytes() {
        [b'@', name @ ..] => SocketAddr::from_abstract_name(name),
        _ => SocketAddr::from_pathname(&path),
    };
    let notify = |address| UnixDatagram::unbound()?.send_to_addr(b"READY=1", &address);
    if let Err(error) = address.and_then(notify) {
        warn!("cannot notify the supervisor: {error}");
    }
}
