//! A monitor's destinations, from its flags, its settings and its list.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use anyhow::{anyhow, bail, ensure};
use falcon_agent::monitor::Destination;
use falcon_config::{File, Place};

use crate::network::trace::destination;
use crate::values::{Typed, spelling, wrong};

/// `[NAME=]DEST`
#[derive(Debug, Clone)]
pub(super) struct Entry {
    name: String,
    host: String,
    /// Its line of a list.
    place: Option<Place>,
}

spelling!(Entry, |text| {
    let (name, host) = text.rsplit_once('=').unwrap_or((text, text));
    let name = name.trim();
    let host = host.trim();
    let is_word =
        |host: &str| !host.contains(|it: char| it.is_whitespace() || ",;\"'".contains(it));
    if name.is_empty() || host.is_empty() || !is_word(host) || text.contains(is_unprintable) {
        let fix = "one address or host name, perhaps with a name first, as in web=2001:db8::7";
        return Err(wrong(text, "a destination", fix));
    }
    if name.len().max(host.len()) > MAX_NAME_BYTES {
        return Err(format!("a destination's name has at most {MAX_NAME_BYTES} bytes"));
    }
    Ok(Entry { name: name.to_owned(), host: host.to_owned(), place: None })
});

/// Adds those of the file, in which a `#` starts a comment.
pub(super) fn gather(mut entries: Vec<Entry>, list: Option<&Path>) -> anyhow::Result<Vec<Entry>> {
    if let Some(file) = list.map(File::read).transpose()? {
        for (number, line) in (1..).zip(file.text().lines()) {
            let text = line.split('#').next().unwrap_or(line);
            let place = file.line(number);
            if !text.trim().is_empty() {
                let Typed::<Entry>(entry) = text.parse().map_err(|why| place.error(why))?;
                entries.push(Entry { place: Some(place), ..entry });
            }
        }
    }
    Ok(entries)
}

pub(super) fn resolve(entries: &[Entry], port: u16) -> anyhow::Result<Vec<Destination>> {
    let mut names = HashSet::new();
    let mut addresses = HashMap::new();
    let mut resolve = |Entry { name, host, .. }: &Entry| {
        let shown = name.escape_debug().to_string();
        ensure!(names.insert(name.clone()), "`{shown}` is listed twice; keep one");
        let address = destination::resolve(host, port, destination::Family::default())?;
        if let Some(other) = addresses.insert(*address.ip(), shown.clone()) {
            bail!("`{other}` and `{shown}` are both {}; keep one", address.ip().to_canonical());
        }
        Ok(Destination { name: name.clone(), address })
    };
    let placed = |entry: &Entry| match &entry.place {
        Some(place) => resolve(entry).map_err(|why| anyhow!(place.error(why))),
        None => resolve(entry),
    };
    entries.iter().map(placed).collect()
}

fn is_unprintable(character: char) -> bool {
    character.is_control() && character != '\t'
}

/// As for a host name.
const MAX_NAME_BYTES: usize = 253;
