//! The daemons' systemd units, and the default congestion control.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, ensure};
use falcon_linux::prerequisites::{self, Capability};

pub(super) const DEFAULT_CONTROL: &str = "/proc/sys/net/ipv4/tcp_congestion_control";

pub(super) fn has_systemd() -> bool {
    Path::new("/run/systemd/system").is_dir()
}

/// Services run in the machine's own network namespace, whichever this process has looked at.
pub(super) fn require_own_machine() -> anyhow::Result<()> {
    prerequisites::require(
        "changing this machine's set-up",
        &[Capability::NetAdmin, Capability::SysAdmin],
    )?;
    let [own, first] = ["self", "1"].map(|it| fs::read_link(format!("/proc/{it}/ns/net")).ok());
    ensure!(
        own == first,
        "this is a network namespace, such as a lab's, but the files and services are the machine's; run it outside"
    );
    Ok(())
}

pub(super) fn start(daemon: &str) -> anyhow::Result<()> {
    let unit = unit(daemon);
    reload()?;
    systemctl(&["enable", &unit])?;
    systemctl(&["restart", &unit])
}

/// Stops and disables it. Says whether it ran or was enabled.
pub(super) fn stop(daemon: &str) -> anyhow::Result<bool> {
    let unit = unit(daemon);
    let is_in_use =
        ["is-active", "is-enabled"].iter().any(|verb| systemctl(&[verb, &unit]).is_ok());
    is_in_use.then(|| systemctl(&["disable", "--now", &unit])).transpose().map(|_| is_in_use)
}

pub(super) fn reload() -> anyhow::Result<()> {
    systemctl(&["daemon-reload"])
}

pub(super) fn default_control() -> Option<String> {
    Some(fs::read_to_string(DEFAULT_CONTROL).ok()?.trim().to_owned())
}

/// The command that does so.
pub(super) fn set_default(control: &str) -> String {
    format!("sysctl -w net.ipv4.tcp_congestion_control={control}")
}

fn unit(daemon: &str) -> String {
    format!("falcon-{daemon}.service")
}

fn systemctl(arguments: &[&str]) -> anyhow::Result<()> {
    let output = Command::new("systemctl").args(arguments).stdin(Stdio::null()).output();
    let output = output.context("cannot run systemctl")?;
    let said = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "`systemctl {}` failed: {}", arguments.join(" "), said.trim());
    Ok(())
}
