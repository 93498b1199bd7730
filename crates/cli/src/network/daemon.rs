//! What the daemons' command lines share: a configuration file, and a log on standard error.

use std::path::Path;

use falcon_config::File;
use serde::de::DeserializeOwned;

/// The version of the daemons' configuration format.
const CONFIG_VERSION: u32 = 1;

/// The settings in the file at `path`, or none without one.
pub(super) fn read_config<T: DeserializeOwned + Default>(
    path: Option<&Path>,
) -> Result<T, falcon_config::Error> {
    path.map_or_else(|| Ok(T::default()), |path| File::read(path)?.parse(CONFIG_VERSION))
}

/// A list from the flags replaces the file's.
pub(super) fn list_or<T>(flags: Vec<T>, file: Vec<T>) -> Vec<T> {
    if flags.is_empty() { file } else { flags }
}

pub(super) fn start_log() {
    // A log that nobody reads any more is no reason to stop serving.
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_target(false)
        .log_internal_errors(false)
        .init();
}
