//! The part of `falcon manager` that needs privileges.

use falcon_host::daemon::Extension;

use super::Arguments;

/// The extension, or why the manager has to run without one.
pub(super) type Opened = Result<Box<dyn Extension>, String>;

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
    if flags.tcp || file.tcp {
        let mut services = Services::open(config)?;
        services.manage_tcp()?;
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
    Ok(Err("this build leaves out what needs clang and root".to_owned()))
}
