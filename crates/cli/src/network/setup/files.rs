//! The files that `falcon setup` writes. It adds its settings at a file's end, after a line of its own,
//! and never loses what somebody has typed.

use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, ensure};

use crate::daemon::CONFIG_VERSION;

pub(super) const DROP_IN: &str = "/etc/systemd/system/falcon-manager.service.d/falcon-setup.conf";
const MARKER: &str = "\n# From `falcon setup`. `falcon remove` takes out all that follows.\n";

pub(super) fn settings_of(daemon: &str) -> PathBuf {
    format!("/etc/falcon/{daemon}.toml").into()
}

pub(super) fn add_settings(daemon: &str, settings: &str) -> anyhow::Result<()> {
    let path = settings_of(daemon);
    let old = read(&path)?.unwrap_or_else(|| format!("version = {CONFIG_VERSION}\n"));
    let (own, added) = old.split_once(MARKER).unwrap_or((&old, ""));
    let table: toml::Table =
        falcon_config::File::new(path.to_string_lossy(), own).parse(CONFIG_VERSION)?;
    ensure!(
        table.keys().all(|key| key == "version"),
        "{} has settings already, so nothing has changed; add the lines above to it yourself",
        path.display()
    );
    if !added.is_empty() && added != settings {
        write(&copy_of(&path), &old)?;
    }
    write(&path, &format!("{own}{MARKER}{settings}"))
}

/// Gives the name of a copy of the file as it was, if it had such settings.
pub(super) fn remove_settings(daemon: &str) -> anyhow::Result<Option<PathBuf>> {
    let path = settings_of(daemon);
    let old = read(&path)?.unwrap_or_default();
    let Some((own, _)) = old.split_once(MARKER) else { return Ok(None) };
    let copy = copy_of(&path);
    write(&copy, &old)?;
    write(&path, own).map(|()| Some(copy))
}

pub(super) fn add_drop_in(text: &str) -> anyhow::Result<()> {
    // An earlier one knows what the default was before Falcon.
    if Path::new(DROP_IN).exists() { Ok(()) } else { write(Path::new(DROP_IN), text) }
}

/// Says whether there was one.
pub(super) fn remove_drop_in() -> anyhow::Result<bool> {
    let path = Path::new(DROP_IN);
    if !path.exists() {
        return Ok(false);
    }
    fs::remove_file(path).with_context(|| format!("cannot remove {DROP_IN}"))?;
    // It fails if the directory has other files.
    let _ = path.parent().map(fs::remove_dir);
    Ok(true)
}

/// A name that no earlier copy has.
fn copy_of(path: &Path) -> PathBuf {
    let mut names = (1..u32::MAX).map(|number| path.with_extension(format!("toml.{number}")));
    names.find(|name| !name.exists()).unwrap_or_default()
}

fn read(path: &Path) -> anyhow::Result<Option<String>> {
    match fs::read_to_string(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        text => text.map(Some).with_context(|| format!("cannot read {}", path.display())),
    }
}

fn write(path: &Path, text: &str) -> anyhow::Result<()> {
    (path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(path, text)))
        .with_context(|| format!("cannot write {}", path.display()))
}
