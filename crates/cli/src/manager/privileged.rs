//! The part of `falcon manager` that needs privileges.

use falcon_host::daemon::Extension;

use super::Arguments;

/// The extension, or why the manager has to run without one.
pub(super) type Opened = Result<Box<dyn Extension>, String>;

/// The segment lists to one prefix.
#[cfg(feature = "linux")]
#[derive(Debug, serde::Deserialize)]
#[serde(try_from = "SpelledPaths")]
pub(super) struct Paths(falcon_agent::manager::SegmentLists);

#[cfg(not(feature = "linux"))]
pub(super) type Paths = serde::de::IgnoredAny;

#[cfg(feature = "linux")]
#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct SpelledPaths {
    to: crate::values::Typed<ipnet::Ipv6Net>,
    segments: Vec<Vec<std::net::Ipv6Addr>>,
}

#[cfg(feature = "linux")]
impl TryFrom<SpelledPaths> for Paths {
    type Error = String;

    fn try_from(spelled: SpelledPaths) -> Result<Self, String> {
        falcon_agent::manager::SegmentLists::new(spelled.to.0, spelled.segments).map(Self)
    }
}

#[cfg(feature = "linux")]
pub(super) fn open(file: &Arguments, flags: &Arguments) -> anyhow::Result<Opened> {
    use falcon_agent::manager::{Config, Services};

    let mut config = Config::default();
    config.rate = flags.probe_rate.or(file.probe_rate).unwrap_or(config.rate);
    anyhow::ensure!(
        config.rate.get() <= Config::MAX_RATE,
        "--probe-rate must be 1 to {}",
        Config::MAX_RATE
    );
    config.is_synchronized = flags.synchronized_clocks || file.synchronized_clocks;
    config.paths.by_label = flags.choose_paths || file.choose_paths;
    config.paths.lists = file.paths.iter().map(|paths| paths.0.clone()).collect();
    let has_tcp = flags.tcp || file.tcp;
    if has_tcp || config.paths.by_label || !file.paths.is_empty() {
        let mut services = Services::open(config)?;
        if has_tcp {
            services.manage_tcp()?;
        }
        return Ok(Ok(Box::new(services)));
    }
    Ok(match Services::open(config) {
        Ok(services) => Ok(Box::new(services)),
        Err(error) => Err(error.to_string()),
    })
}

#[cfg(not(feature = "linux"))]
pub(super) fn open(file: &Arguments, flags: &Arguments) -> anyhow::Result<Opened> {
    anyhow::ensure!(
        !flags.tcp && !file.tcp,
        "this build leaves out --tcp; build without --no-default-features"
    );
    anyhow::ensure!(
        !flags.choose_paths && !file.choose_paths && file.paths.is_empty(),
        "this build leaves out path choice; build without --no-default-features"
    );
    Ok(Err("this build leaves out what needs clang and root".to_owned()))
}
