//! Stands in for `privileged.rs` in a build without the `linux` feature.

use super::Options;
use crate::daemon::{Flags, Sources, ensure_setting};

pub(super) type Peers = String;
pub(super) type Paths = serde::de::IgnoredAny;

pub(super) enum Services {}

impl falcon_host::daemon::Extension for Services {}

impl Services {
    pub(super) fn export(&mut self, _: &mut falcon_metrics::Page) {}
}

pub(super) fn open(
    options: &Options,
    _: &mut Sources,
    _: &Flags<Options>,
) -> anyhow::Result<Result<Services, String>> {
    for (key, is_wanted, what) in [
        ("tcp", options.tcp, "--tcp"),
        ("choose_paths", options.choose_paths || !options.paths.is_empty(), "path choice"),
        ("probe", options.directs_probes(), "probes"),
    ] {
        ensure_setting!(
            key,
            !is_wanted,
            "this build leaves out {what}; build without --no-default-features"
        );
    }
    Ok(Err("this build leaves out what needs clang and root".to_owned()))
}
